//! Clusters that behave as real ones do: things come late, pods are slow, and others interfere.

mod availability;
mod drains;
mod holds;
mod preferences;
mod scale_up;

use std::collections::BTreeSet;

use super::*;

const FEATURE: &str = "example.com/feature";

impl Case {
    fn ready(&self, workload: &str) -> usize {
        self.world.cluster.pods_of(workload).iter().filter(|pod| pod.ready).count()
    }

    /// The values that the nodes of a workload's pods have for a label.
    fn domains(&self, workload: &str, key: &str) -> BTreeSet<Text> {
        let pods = self.world.cluster.pods_of(workload);
        let hosts = pods.iter().filter_map(|pod| self.world.cluster.host(pod.node()?));
        hosts.filter_map(|host| host.node.labels.get(key).cloned()).collect()
    }

    pub(super) fn nodes_of(&self, workload: &str) -> usize {
        self.domains(workload, HOSTNAME_LABEL).len()
    }

    fn zones_of(&self, workload: &str) -> usize {
        self.domains(workload, ZONE_LABEL).len()
    }

    fn run_until_ready(&mut self, workload: &str, pods: usize, limit: Span) {
        let is_up = |sim: &Sim| {
            sim.world.cluster.pods_of(workload).iter().filter(|pod| pod.ready).count() == pods
        };
        assert!(self.run_until(limit, is_up), "{workload} lacks Ready pods after {limit}");
    }

    fn abandoned(&self) -> Vec<&AbandonReason> {
        let reasons = self.events().filter_map(|event| match event {
            Event::DrainAbandoned { reason, .. } => Some(reason),
            _ => None,
        });
        reasons.collect()
    }

    /// Adds a node that stays, with one pod of this size that nothing would recreate.
    fn anchor(&mut self, group: &str, millicores: i64) -> NodeName {
        let name = format!("anchor{}", self.world.cluster.workloads().count());
        self.fill(group, 1, 1, &Workload::bare(&name, 0).cpu(millicores)).remove(0)
    }
}

fn one_group() -> [SimGroup; 1] {
    [SimGroup::new("w", 0..=10)]
}

fn three_zones(cpus: i64) -> [SimGroup; 3] {
    ["a", "b", "c"].map(|zone| {
        SimGroup::new(zone, 0..=10).cpus(cpus).label(INSTANCE_TYPE_LABEL, "m").zone(zone)
    })
}

/// Compaction, of replicated workloads only.
fn compaction(settings: &mut Settings) {
    settings.policy.node_downscaler.evictor.enabled = true;
}
