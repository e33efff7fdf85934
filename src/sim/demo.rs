//! A day in the life of a small shop's cluster.

use std::{collections::BTreeMap, panic, thread};

use plimsoll_config::Settings;
use plimsoll_event::*;
use plimsoll_model::*;
use serde::Serialize;

use super::{Availability, Recovery, START, Sim, SimGroup, Supply, Totals, Workload};

/// What happens to the cluster, by the minute of the day.
type ScriptStep = (u64, &'static str, fn(&mut Sim));

const SCRIPT: &[ScriptStep] = &[
    (2 * 60, "The nightly reports start: 6 jobs of 3 CPUs", |sim| sim.scale("shop/reports", 6)),
    (8 * 60, "The morning's customers arrive: 16 web and 8 API pods", |sim| traffic(sim, 16, 8)),
    (12 * 60, "A flash sale: 60 web and 24 API pods at once", |sim| traffic(sim, 60, 24)),
    (13 * 60 + 30, "The sale ends", |sim| traffic(sim, 16, 8)),
    (15 * 60, "The quota for large machines runs out, as 24 imports start", |sim| {
        sim.world.cloud.set_supply("large", Supply::Fails(FailureClass::Quota));
        sim.scale("shop/imports", 24);
    }),
    (17 * 60, "The quota is raised", |sim| sim.world.cloud.set_supply("large", Supply::Plenty)),
    (18 * 60, "The evening peak: 36 web and 14 API pods", |sim| traffic(sim, 36, 14)),
    (18 * 60 + 1, "Plimsoll is killed while its order is on the way", |sim| {
        sim.crash(Recovery::Whole);
        sim.run_for(Span::secs(5));
        sim.start();
    }),
    (22 * 60, "A quiet night: 4 web and 2 API pods", |sim| traffic(sim, 4, 2)),
];

fn traffic(sim: &mut Sim, web: u32, api: u32) {
    sim.scale("shop/web", web);
    sim.scale("shop/api", api);
}

/// The day, as it is told.
#[derive(Serialize)]
pub struct Day {
    pub chapters: Vec<Chapter>,
    #[serde(flatten)]
    pub totals: Totals,
    /// What the same day costs by Cluster Autoscaler's rules for scale-down: with no compaction.
    pub cost_without_compaction: f64,
    /// What a fixed cluster of the day's highest hourly bill would have cost.
    pub cost_at_peak_size: f64,
    pub records: usize,
}

/// One thing that happened to the cluster, and what the autoscaler did until the next.
#[derive(Serialize)]
pub struct Chapter {
    pub at: Timestamp,
    pub title: &'static str,
    pub steps: Vec<Step>,
    /// At the chapter's end.
    pub nodes: BTreeMap<GroupId, u32>,
    pub cost_per_hour: f64,
}

#[derive(Serialize)]
pub struct Step {
    pub at: Timestamp,
    pub seq: Seq,
    pub text: String,
}

pub fn play_a_day() -> (Sim, Day) {
    let mut settings = Settings { max_drain_parallelism: 3, ..Default::default() };
    let plain = settings.clone();
    settings.policy.node_downscaler.evictor.enabled = true;
    settings.policy.node_downscaler.evictor.replace_nodes = true;
    let plain = thread::spawn(|| play_under(plain).0.totals().cost);
    let (sim, chapters) = play_under(settings);
    let totals = sim.totals();
    let day = Day {
        chapters,
        totals,
        cost_without_compaction: plain.join().unwrap_or_else(|cause| panic::resume_unwind(cause)),
        cost_at_peak_size: totals.hourly_peak * 24.0,
        records: sim.records().len(),
    };
    (sim, day)
}

fn play_under(settings: Settings) -> (Sim, Vec<Chapter>) {
    let mut sim = shop(settings);
    let opening: ScriptStep = (0, "Midnight: 4 web pods, 2 API pods and a database", |_| {});
    let ends = SCRIPT.iter().map(|(minute, ..)| *minute).chain([24 * 60]);
    let steps = [&opening].into_iter().chain(SCRIPT).zip(ends);
    let chapters = steps.map(|(step, end)| play(&mut sim, step, end)).collect();
    (sim, chapters)
}

fn shop(settings: Settings) -> Sim {
    let mut sim = Sim::new(settings);
    for (name, cpus, price) in [("small", 2, 0.10), ("medium", 4, 0.19), ("large", 16, 0.68)] {
        let mut group = SimGroup::new(name, 0..=20).cpus(cpus).memory_gib(cpus * 4).price(price);
        group = group.shaped(|node| node.allocatable.cpu -= 100);
        sim.add_group(group);
    }
    let nodes = sim.add_nodes("medium", 2);
    sim.add(Workload::daemon_set("kube-system/log-agent").cpu(100).memory_mib(128));
    let database = Workload::stateful_set("shop/database", 0).cpu(1500).memory_mib(6144);
    sim.add(database.with(|db| db.spec.marks.safe_to_evict = Some(SafeToEvict::No)));
    sim.place("shop/database", &nodes[0]);
    sim.add(Workload::deployment("shop/web", 4).cpu(500).memory_mib(768));
    sim.add(Workload::deployment("shop/api", 2).cpu(900).memory_mib(2048));
    sim.add_budget("shop/api", Availability::MaxUnavailable(1));
    sim.add(Workload::job("shop/reports", 0, Span::minutes(50)).cpu(3000).memory_mib(8192));
    sim.add(Workload::job("shop/imports", 0, Span::minutes(40)).cpu(1200).memory_mib(2048));
    sim
}

fn play(sim: &mut Sim, &(_, title, happen): &ScriptStep, end: u64) -> Chapter {
    let at = sim.now();
    let known = sim.records().len();
    let mut steps = vec![];
    let end = START + Span::minutes(end);
    happen(sim);
    let mut is_waiting = sim.world.cluster.pending().any(|pod| !pod.is_daemon());
    let mut since = at;
    let has_waiting = |sim: &Sim| {
        let mut pending = sim.world.cluster.pending();
        pending.any(|pod| pod.placement == Placement::Unschedulable && !pod.is_daemon())
    };
    while sim.run_until(end.since(sim.now()), |sim| has_waiting(sim) != is_waiting) {
        is_waiting = !is_waiting;
        // An evicted pod's successor waits a moment to be bound, which is not worth a line.
        let lasted = sim.now().since(std::mem::replace(&mut since, sim.now()));
        if !is_waiting && lasted > Span::secs(5) {
            let at = sim.now();
            let seq = sim.state().seq;
            steps.push(Step { at, seq, text: "every pod has a node".into() });
        }
    }
    let told = sim.records()[known..].iter().filter_map(|record| {
        Some(Step { at: record.at, seq: record.seq, text: tell(&record.event)? })
    });
    steps.extend(told);
    steps.sort_by_key(|step| step.seq);
    let cloud = &sim.world.cloud;
    let sizes = cloud.groups().map(|g| (g.group.id.clone(), cloud.target(&g.group.id)));
    let nodes = sizes.filter(|(_, size)| *size > 0).collect();
    Chapter { at, title, steps, nodes, cost_per_hour: cloud.hourly().per_hour() }
}

/// The journal's own words, for the events that a person would ask about.
fn tell(event: &Event) -> Option<String> {
    let is_notable = matches!(
        event,
        Event::Started { .. }
            | Event::Planned { .. }
            | Event::DisruptionProposed { .. }
            | Event::BackedOff { .. }
            | Event::DrainAbandoned { .. }
            | Event::ProposalRefused { .. }
    );
    is_notable.then(|| event.to_string())
}
