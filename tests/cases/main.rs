//! Failures that people who run node autoscalers have met, played against the real deciders.
//!
//! Nodes have 4 CPUs, pods ask for 1, and Cluster Autoscaler's default timers apply, unless stated.

mod ahead;
mod behaviour;
mod capacity;
mod checker;
mod churn;
mod commitments;
mod cooldowns;
mod devices;
mod faults;
mod guards;
mod harm;
mod lifecycle;
mod money;
mod passed_over;
mod policy;
mod requests;
mod rough;
mod savings;
mod scale;
mod templates;

use std::ops::{Deref, DerefMut};

use plimsoll::{
    config::{Headroom, Settings},
    event::*,
    model::*,
    sim::*,
};

/// A simulation that checks the invariants when its test ends, and tells its story if that fails.
struct Case(Sim);

impl Case {
    fn new(groups: impl IntoIterator<Item = SimGroup>) -> Self {
        Self::with(groups, |_| {})
    }

    fn with(groups: impl IntoIterator<Item = SimGroup>, change: impl Fn(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        change(&mut settings);
        let mut sim = Sim::new(settings);
        groups.into_iter().for_each(|group| sim.add_group(group));
        Self(sim)
    }

    /// Adds nodes that each run this many of the workload's replicas, and the workload if it is new.
    fn fill(&mut self, group: &str, nodes: u32, each: u32, workload: &Workload) -> Vec<NodeName> {
        if self.world.cluster.workloads().all(|other| other.key != workload.key) {
            self.add(workload.clone().with(|workload| workload.replicas = 0));
        }
        let nodes = self.add_nodes(group, nodes);
        for node in &nodes {
            (0..each).for_each(|_| drop(self.place(&workload.key.to_string(), node)));
        }
        nodes
    }

    fn run_minutes(&mut self, minutes: u64) {
        self.run_for(Span::minutes(minutes));
    }

    /// Stops as soon as such an intent is journalled, before it takes effect.
    fn run_to_intent(&mut self, limit: Span, wanted: impl Fn(&Action) -> bool) {
        let is_open = |sim: &Sim| sim.state().work.intents.values().any(&wanted);
        assert!(self.run_until(limit, is_open), "no such intent within {limit}");
    }

    fn size(&self, group: &str) -> u32 {
        self.world.cloud.target(group)
    }

    fn pending(&self) -> usize {
        self.world.cluster.pending().len()
    }

    fn has_node(&self, node: &NodeName) -> bool {
        self.world.cluster.host(node).is_some()
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        self.records().iter().map(|record| &record.event)
    }

    /// Each order, as its time, its group and its number of machines.
    fn orders(&self) -> Vec<(Timestamp, &str, u32)> {
        let orders = self.actions().filter_map(|(at, action)| match action {
            Action::Grow { group, from, to } => Some((at, &**group, to - from)),
            _ => None,
        });
        orders.collect()
    }

    fn bought(&self, group: &str) -> u32 {
        self.orders().iter().filter(|order| order.1 == group).map(|order| order.2).sum()
    }

    fn moves(&self, reason: &str) -> usize {
        let is_such = |e: &&Event| matches!(e, Event::DisruptionProposed { disruption } if disruption.reason == *reason);
        self.events().filter(is_such).count()
    }

    fn first_eviction(&self) -> Option<Timestamp> {
        self.actions().find(|(_, action)| matches!(action, Action::Evict { .. })).map(|(at, _)| at)
    }

    /// When each of a group's nodes was first seen ready.
    fn ready_times(&self, group: &str) -> Vec<Timestamp> {
        let ready = |machine: &SimMachine| {
            let shows = |r: &&Record| matches!(&r.event, Event::NodeSeen { node } if node.ready && node.machine == machine.id);
            Some(self.records().iter().find(shows)?.at)
        };
        self.world.cloud.machines(group).filter_map(ready).collect()
    }

    fn why_kept(&self, node: &NodeName) -> KeepReason {
        self.state().cluster.nodes[node].kept.clone().expect("a reason for keeping the node")
    }

    fn why_waiting(&self, workload: &str) -> WaitReason {
        let pods = self.world.cluster.pods_of(workload);
        let waiting = pods.iter().find_map(|pod| self.state().cluster.unbound.get(&pod.key));
        let reason = waiting.expect("a pod without a node").reason.as_deref();
        reason.expect("a reason for its waiting").clone()
    }
}

impl Deref for Case {
    type Target = Sim;
    fn deref(&self) -> &Sim {
        &self.0
    }
}

impl DerefMut for Case {
    fn deref_mut(&mut self) -> &mut Sim {
        &mut self.0
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        let verdict = if std::thread::panicking() { None } else { Some(self.verify()) };
        if verdict != Some(Ok(())) {
            let story = self.story();
            let lines: Vec<_> = story.lines().collect();
            eprintln!("{}", lines[lines.len().saturating_sub(200)..].join("\n"));
        }
        if let Some(Err(violation)) = verdict {
            panic!("{violation}");
        }
    }
}

/// Compaction and replacement, of single replicas too.
fn eager_evictor(settings: &mut Settings) {
    let evictor = &mut settings.policy.node_downscaler.evictor;
    (evictor.enabled, evictor.aggressive_mode, evictor.replace_nodes) = (true, true, true);
}

fn allow_single_node(settings: &mut Settings) {
    settings.policy.availability.allow_single_node = true;
}

/// Spare on-demand room for this share of the requested CPU.
fn headroom(cpu_percentage: u32) -> impl Fn(&mut Settings) {
    move |settings| {
        let headroom = Headroom { enabled: true, cpu_percentage, memory_percentage: 0 };
        settings.policy.unschedulable_pods.headroom = headroom;
    }
}

/// Reclaims the group's first machine. Its replacement is ordered, and then someone lifts its taint.
fn interrupt_and_fail_the_drain(case: &mut Case, group: &str) {
    let interrupted = case.world.cloud.machines(group).next().unwrap().id.clone();
    case.world.cloud.reclaim(&interrupted);
    case.run_to_intent(Span::secs(15), |action| matches!(action, Action::Grow { .. }));
    case.run_for(Span::secs(1));
    let node = case.world.cluster.host_of(&interrupted).unwrap().node.name.clone();
    case.world
        .cluster
        .edit_node(&node, |node| node.taints.retain(|taint| taint.key != DRAIN_TAINT));
    case.run_for(Span::secs(20));
}

/// The gaps between the times.
fn gaps(times: impl IntoIterator<Item = Timestamp>) -> Vec<Span> {
    let times: Vec<_> = times.into_iter().collect();
    times.windows(2).map(|pair| pair[1].since(pair[0])).collect()
}
