//! Plays a history in the simulator, and measures it.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_config::Settings;
use plimsoll_cost::floor;
use plimsoll_decide::commitments_saving;
use plimsoll_event::Action;
use plimsoll_model::*;
use plimsoll_sim::{Controller, Sim, SimGroup};

use super::{
    Figures,
    history::{History, Row},
    scene::Scene,
};
use crate::{Error, Result, phrase};

/// How long the first replicas get to be running before the clock starts, besides a few boots.
const WARM_UP: Span = Span::minutes(10);
const SAMPLE_INTERVAL: Span = Span::minutes(1);
const PODS_MAX: u32 = 150_000;

/// Also returns a word on pods that waited for long. They cost nothing, so a policy that strands
/// them would look cheap.
pub fn play(
    scene: &mut Scene,
    settings: Settings,
    history: &History,
    (boot, warm_up): (Span, Span),
    progress: &dyn Fn(f64),
) -> Result<(Figures, Option<String>)> {
    let rows = &history.rows;
    let (from, to) = (rows[0].at, rows[rows.len() - 1].at);
    cast(scene, history)?;
    let lead = (WARM_UP.0 + boot.times(3).0).as_millis() as i64;
    let mut sim = Sim::starting_at(Timestamp(from.0 - lead), settings, 0);
    sim.hurry();
    set_scene(&mut sim, scene, boot);
    sim.run_to(from);

    let start = from + warm_up;
    let mut before = None;
    let mut meter = Meter { patience: Span(boot.0 + WARM_UP.0), ..Meter::default() };
    let mut revisions = BTreeMap::new();
    for moment in rows.chunk_by(|one, next| one.at == next.at) {
        if before.is_none() {
            sim.run_to(moment[0].at.min(start));
            before = (start <= moment[0].at).then(|| sim.totals());
        }
        meter.run_to(&mut sim, scene, moment[0].at);
        progress(sim.now().since(from).0.div_duration_f64(to.since(from).0));
        for row in moment {
            let Some(workload) = scene.workloads.get_mut(&row.workload) else { continue };
            let name = row.workload.to_string();
            if std::mem::replace(&mut workload.replicas, row.replicas) != row.replicas {
                sim.scale(&name, row.replicas);
                meter.floor_rate = None;
            }
            if !row.revision.is_empty()
                && revisions
                    .insert(&row.workload, &row.revision)
                    .is_some_and(|r| *r != row.revision)
                && workload.controller == Controller::Deployment
            {
                sim.roll(&name);
            }
        }
        if scene.workloads.values().map(|w| u64::from(w.replicas)).sum::<u64>() > PODS_MAX.into() {
            let place = &moment[0].place;
            return Err(Error::Invalid(format!("{place}: there are over {PODS_MAX} pods then")));
        }
    }
    if !sim.is_running() {
        return Err(Error::Failed("the deciders did not come to rest".into()));
    }

    let (before, after) = (before.unwrap_or_default(), sim.totals());
    let seconds = to.since(start).0.as_secs_f64();
    let evictions = after.evictions - before.evictions;
    let waiting_seconds = (after.pod_waiting.0 - before.pod_waiting.0).as_secs_f64();
    let orders = sim.actions().filter_map(|(at, action)| match action {
        Action::Grow { from: size, to: more, .. } if start <= at => Some(more - size),
        _ => None,
    });
    let figures = Figures {
        cost: after.cost - before.cost - meter.saved_by_commitments,
        floor: meter.floor,
        evictions,
        evictions_per_pod_day: ratio(f64::from(evictions) * 86_400.0, meter.pod_seconds),
        mean_pods: meter.pod_seconds / seconds,
        waiting_seconds,
        // A rollout's surge pods wait too, and are not counted among the replicas.
        waiting_percent: ratio(100.0 * waiting_seconds, meter.pod_seconds).min(100.0),
        single_node_share: meter.single_node_seconds / seconds,
        machines_bought: orders.sum(),
    };
    Ok((figures, meter.stranded.map(|(_, words)| words)))
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// Gives each workload its first replicas. One whose first row comes later starts as its manifest says.
fn cast(scene: &mut Scene, history: &History) -> Result<()> {
    let rows = &history.rows;
    let (named, unknown): (BTreeSet<_>, BTreeSet<_>) =
        rows.iter().map(|row| &row.workload).partition(|key| scene.workloads.contains_key(key));
    if let Some(Row { place, workload, .. }) =
        rows.iter().find(|row| unknown.contains(&row.workload))
    {
        if !history.lists_whole_cluster || named.is_empty() {
            let known = phrase::some(scene.workloads.keys()).join(", ");
            let cause = format!("{place}: no manifest describes {workload}; there are: {known}");
            return Err(Error::Invalid(cause));
        }
        let names = phrase::some(&unknown).join(", ");
        scene.notes.push(format!("Left out, as no pod or manifest describes them: {names}."));
    }
    for row in rows.iter().take_while(|row| row.at == rows[0].at) {
        scene.workloads.entry(row.workload.clone()).and_modify(|one| one.replicas = row.replicas);
    }
    let steady = scene.workloads.len() - named.len();
    if steady > 0 {
        let count = phrase::count(steady, "workload");
        scene
            .notes
            .push(format!("The history does not name {count}, whose replicas stay as they are."));
    }
    Ok(())
}

fn set_scene(sim: &mut Sim, scene: &Scene, boot: Span) {
    sim.world.cloud.catalog.clone_from(&scene.cloud.catalog);
    sim.world.cloud.gpu_label.clone_from(&scene.cloud.cloud.gpu_label);
    for group in &scene.groups {
        let definition = Group { template: Some(group.node.clone()), ..group.group.clone() };
        // A node registers when most of its boot is over.
        let (boot, startup) = (Span(boot.0 * 4 / 5), Span(boot.0 / 5));
        sim.add_group(SimGroup { group: definition, boot, startup, ..group.clone() });
        sim.add_nodes(&group.group.id, group.group.min);
    }
    for workload in scene.daemon_sets.iter().chain(scene.workloads.values()) {
        sim.add(workload.clone());
    }
    for (key, selector, availability) in scene.budgets.iter().cloned() {
        sim.world.cluster.add_budget(key, selector, availability);
    }
}

/// Sums over time.
#[derive(Default)]
struct Meter {
    /// An hour's floor for the present replicas, once it is worked out.
    floor_rate: Option<f64>,
    floor: f64,
    pod_seconds: f64,
    single_node_seconds: f64,
    saved_by_commitments: f64,
    /// How long a pod may wait before it counts as stranded.
    patience: Span,
    /// The most pods that were stranded at once, and words for it.
    stranded: Option<(usize, String)>,
}

impl Meter {
    fn run_to(&mut self, sim: &mut Sim, scene: &Scene, end: Timestamp) {
        let seconds = end.since(sim.now()).0.as_secs_f64();
        let rate = *self.floor_rate.get_or_insert_with(|| floor_rate(scene));
        self.floor += rate * seconds / 3600.0;
        let pods: f64 = scene.workloads.values().map(|w| f64::from(w.replicas)).sum();
        self.pod_seconds += pods * seconds;
        while sim.now() < end {
            let start = sim.now();
            sim.run_to(end.min(start + SAMPLE_INTERVAL));
            let passed = sim.now().since(start).0.as_secs_f64();
            self.single_node_seconds += sim.world.cluster.single_node_share() * passed;
            self.saved_by_commitments += commitments_saving(sim.state()) * passed / 3600.0;
            self.note_stranded(sim);
        }
    }

    fn note_stranded(&mut self, sim: &Sim) {
        let is_overdue =
            |pod: &Pod| !pod.is_node_local() && pod.created + self.patience < sim.now();
        let stranded: Vec<_> = sim.world.cluster.pending().filter(|pod| is_overdue(pod)).collect();
        if stranded.len() > self.stranded.as_ref().map_or(0, |(most, _)| *most) {
            let (count, key) = (phrase::count(stranded.len(), "pod"), &stranded[0].key);
            let why = sim.state().cluster.unbound.get(key).map(phrase::waiting).unwrap_or_default();
            let words = format!("{count} had long had no node at {}. Of {key}: {why}", sim.now());
            self.stranded = Some((stranded.len(), words));
        }
    }
}

/// A pod that fits no machine has no price.
fn floor_rate(scene: &Scene) -> f64 {
    let mut requested = Resources::default();
    for workload in scene.workloads.values() {
        if scene.offers.iter().any(|offer| offer.room.holds(&workload.spec.requests)) {
            requested.add_times(&workload.spec.requests, workload.replicas.into());
        }
    }
    floor::hourly(&scene.offers, &scene.commitments, &requested)
}
