//! Plays a history in the simulator, and measures it.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_config::Settings;
use plimsoll_event::Action;
use plimsoll_model::*;
use plimsoll_sim::{Controller, Sim, SimGroup};

use super::{Figures, floor, history::Row, scene::Scene};
use crate::{Error, Result, phrase};

/// How long the first replicas get to be running before the clock starts, besides a few boots.
const WARM_UP: Span = Span::minutes(10);
const SAMPLE_INTERVAL: Span = Span::minutes(1);
const PODS_MAX: u32 = 150_000;

pub fn play(
    scene: &mut Scene,
    settings: Settings,
    rows: &[Row],
    boot: Span,
    progress: &dyn Fn(f64),
) -> Result<Figures> {
    let (from, to) = (rows[0].at, rows[rows.len() - 1].at);
    cast(scene, rows)?;
    if !settings.prices.commitments.is_empty() {
        let note = "Commitments steer the decisions, but cost and floor are at list prices.";
        scene.notes.push(note.into());
    }
    let lead = (WARM_UP.0 + boot.times(3).0).as_millis() as i64;
    let mut sim = Sim::starting_at(Timestamp(from.0 - lead), settings, 0);
    sim.hurry();
    set_scene(&mut sim, scene, boot);
    sim.run_to(from);
    let before = sim.totals();

    let mut meter = Meter::default();
    let mut revisions = BTreeMap::new();
    for moment in rows.chunk_by(|one, next| one.at == next.at) {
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
    note_stranded(&sim, boot, &mut scene.notes);

    let after = sim.totals();
    let seconds = to.since(from).0.as_secs_f64();
    let evictions = after.evictions - before.evictions;
    let waiting_seconds = (after.pod_waiting.0 - before.pod_waiting.0).as_secs_f64();
    let orders = sim.actions().filter_map(|(at, action)| match action {
        Action::Grow { from: size, to: more, .. } if from <= at => Some(more - size),
        _ => None,
    });
    Ok(Figures {
        cost: after.cost - before.cost,
        floor: meter.floor,
        evictions,
        evictions_per_pod_day: ratio(f64::from(evictions) * 86_400.0, meter.pod_seconds),
        mean_pods: meter.pod_seconds / seconds,
        waiting_seconds,
        waiting_percent: ratio(100.0 * waiting_seconds, meter.pod_seconds),
        single_node_share: meter.single_node_seconds / seconds,
        machines_bought: orders.sum(),
    })
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// Gives each workload its first replicas. One whose first row comes later starts as its manifest says.
fn cast(scene: &mut Scene, rows: &[Row]) -> Result<()> {
    for row in rows {
        let Some(workload) = scene.workloads.get_mut(&row.workload) else {
            let known = phrase::some(scene.workloads.keys().map(ToString::to_string)).join(", ");
            let Row { place, workload, .. } = row;
            let cause = format!("{place}: no manifest describes {workload}; there are: {known}");
            return Err(Error::Invalid(cause));
        };
        if row.at == rows[0].at {
            workload.replicas = row.replicas;
        }
    }
    let named: BTreeSet<_> = rows.iter().map(|row| &row.workload).collect();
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

/// Pods that wait cost nothing, so a policy that strands them would look cheap.
fn note_stranded(sim: &Sim, boot: Span, notes: &mut Vec<String>) {
    let is_overdue = |pod: &Pod| !pod.is_node_local() && pod.created + boot + WARM_UP < sim.now();
    let stranded: Vec<_> = sim.world.cluster.pending().filter(|pod| is_overdue(pod)).collect();
    let Some(first) = stranded.first() else { return };
    let count = phrase::count(stranded.len(), "pod");
    let why = sim.state().cluster.unbound.get(&first.key).map(phrase::waiting).unwrap_or_default();
    notes.push(format!("At the end, {count} had long had no node. Of {}: {why}.", first.key));
}

/// Sums over time.
#[derive(Default)]
struct Meter {
    /// An hour's floor for the present replicas, once it is worked out.
    floor_rate: Option<f64>,
    floor: f64,
    pod_seconds: f64,
    single_node_seconds: f64,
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
        }
    }
}

/// A pod that fits no machine has no price.
fn floor_rate(scene: &Scene) -> f64 {
    let mut requested = Resources::default();
    for workload in scene.workloads.values() {
        if scene.offers.iter().any(|(_, room)| room.holds(&workload.spec.requests)) {
            requested.add_times(&workload.spec.requests, workload.replicas.into());
        }
    }
    floor::hourly(&scene.offers, &requested)
}
