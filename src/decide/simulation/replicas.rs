//! Over how many nodes and zones each workload's replicas stand.

use std::{hash::Hash, rc::Rc, sync::Arc};

use plimsoll_event::KeepReason;
use plimsoll_fit::{ClusterSnapshot, NodeIndex};
use plimsoll_model::{Pod, PreferredRule, Selector, Text, WorkloadId, ZONE_LABEL};
use plimsoll_state::State;
use rustc_hash::FxHashMap;

use super::{SchedulingSimulation, planned_pod::is_running};

/// An index into [`Replicas`].
pub type Workload = usize;

/// The counts for some workloads. Whoever moves one of their pods in the simulation calls
/// [`Self::add`].
#[derive(Clone, Default)]
pub struct Replicas {
    ids: Rc<FxHashMap<WorkloadId, Workload>>,
    reach: Vec<Reach>,
    on_node: FxHashMap<(Workload, NodeIndex), u32>,
    in_zone: FxHashMap<(Workload, Text), u32>,
}

#[derive(Clone, Copy, Default)]
pub struct Reach {
    pub pods: u32,
    pub nodes: u32,
    pub zones: u32,
}

/// What a disruption must leave a workload.
pub struct Floor<'a> {
    pub workload: Workload,
    /// One of its pods that are to move.
    pub pod: &'a Pod,
    pub nodes: u32,
    pub zones: u32,
}

pub fn zone_of<'s>(snapshot: &'s ClusterSnapshot<'_>, host: NodeIndex) -> Option<&'s Text> {
    snapshot.node(host).labels.get(ZONE_LABEL)
}

impl Replicas {
    /// Counts the workloads of these pods that have several, as they will stand once what is under
    /// way has finished.
    pub fn of<'p>(
        simulation: &SchedulingSimulation<'_>,
        pods: impl IntoIterator<Item = &'p Arc<Pod>>,
    ) -> Self {
        let state = simulation.status.state;
        let snapshot = &simulation.snapshot;
        let mut ids = FxHashMap::default();
        for workload in pods.into_iter().filter_map(|pod| pod.workload()) {
            if !ids.contains_key(&workload) && state.cluster.count(&workload).all > 1 {
                ids.insert(workload, ids.len());
            }
        }
        let reach = vec![Reach::default(); ids.len()];
        let mut all = Self { ids: Rc::new(ids), reach, ..Self::default() };
        // The counts are sums, so the order of this map does not matter.
        for (id, &workload) in all.ids.clone().iter() {
            for (node, pods) in state.cluster.nodes_of(id) {
                if let Some(host) = snapshot.find(node) {
                    all.add(snapshot, workload, host, *pods as i32);
                }
            }
        }
        for &(host, pod) in &simulation.planned {
            let source = pod.node().filter(|_| is_running(state, pod));
            if let Some(source) = source.and_then(|node| snapshot.find(node)) {
                all.put(snapshot, pod, source, -1);
            }
            all.put(snapshot, pod, host, 1);
        }
        all
    }

    pub fn workload(&self, pod: &Pod) -> Option<Workload> {
        self.ids.get(&pod.workload()?).copied()
    }

    pub fn reach(&self, workload: Workload) -> Reach {
        self.reach[workload]
    }

    pub fn on_node(&self, workload: Workload, host: NodeIndex) -> u32 {
        self.on_node.get(&(workload, host)).copied().unwrap_or(0)
    }

    pub fn in_zone(&self, workload: Workload, zone: &Text) -> u32 {
        self.in_zone.get(&(workload, zone.clone())).copied().unwrap_or(0)
    }

    /// Does nothing for a pod whose workload is not counted.
    pub fn put(&mut self, snapshot: &ClusterSnapshot<'_>, pod: &Pod, host: NodeIndex, pods: i32) {
        if let Some(workload) = self.workload(pod) {
            self.add(snapshot, workload, host, pods);
        }
    }

    pub fn add(
        &mut self,
        snapshot: &ClusterSnapshot<'_>,
        workload: Workload,
        host: NodeIndex,
        pods: i32,
    ) {
        let reach = &mut self.reach[workload];
        reach.pods = reach.pods.saturating_add_signed(pods);
        tally(&mut self.on_node, (workload, host), pods, &mut reach.nodes);
        if let Some(zone) = zone_of(snapshot, host) {
            tally(&mut self.in_zone, (workload, zone.clone()), pods, &mut reach.zones);
        }
    }

    /// What the workloads of these pods have now and must keep. Call it before they move.
    pub fn floors<'p>(
        &self,
        state: &State,
        movers: impl IntoIterator<Item = &'p Arc<Pod>>,
    ) -> Vec<Floor<'p>> {
        let policy = &state.settings.policy.availability;
        let mut floors = Vec::<Floor>::new();
        for pod in movers {
            if let Some(workload) = self.workload(pod)
                && floors.iter().all(|floor| floor.workload != workload)
            {
                let now = self.reach(workload);
                let nodes = if policy.allow_single_node { 0 } else { now.nodes.min(2) };
                let asked = if policy.allow_fewer_zones { 0 } else { zones_asked(pod, now.pods) };
                floors.push(Floor { workload, pod, nodes, zones: asked.min(now.zones) });
            }
        }
        floors
    }

    pub fn check(&self, floor: &Floor<'_>) -> Result<(), KeepReason> {
        let now = self.reach(floor.workload);
        let pod = || floor.pod.key.clone();
        if now.nodes < floor.nodes {
            Err(KeepReason::SingleNode { pod: pod() })
        } else if now.zones < floor.zones {
            Err(KeepReason::FewerZones { pod: pod() })
        } else {
            Ok(())
        }
    }

    /// Whether one more pod on this host adds whatever the workload is short of.
    pub fn helps(
        &self,
        snapshot: &ClusterSnapshot<'_>,
        floor: &Floor<'_>,
        host: NodeIndex,
    ) -> bool {
        let now = self.reach(floor.workload);
        let is_new_zone = |zone| self.in_zone(floor.workload, zone) == 0;
        (now.nodes >= floor.nodes || self.on_node(floor.workload, host) == 0)
            && (now.zones >= floor.zones || zone_of(snapshot, host).is_some_and(is_new_zone))
    }
}

/// Changes a count, and keeps `distinct` at the number of counts above zero.
fn tally<K: Eq + Hash>(counts: &mut FxHashMap<K, u32>, key: K, change: i32, distinct: &mut u32) {
    let count = counts.entry(key).or_default();
    let before = std::mem::replace(count, count.saturating_add_signed(change));
    *distinct = *distinct + u32::from(*count > 0) - u32::from(before > 0);
}

/// The zones that the pod's own rules, required or preferred, would spread so many replicas over.
pub fn zones_asked(pod: &Pod, replicas: u32) -> u32 {
    let spec = &pod.spec;
    let ask = |key: &Text, selector: &Selector, skew: u32| {
        let is_own = key.ends_with("/zone") && selector.matches(&pod.labels);
        if is_own { replicas.div_ceil(skew.max(1)) } else { 0 }
    };
    let spread = spec.spread.iter().map(|r| ask(&r.topology_key, &r.selector, r.max_skew));
    let apart = spec.anti_affinity.iter().map(|term| ask(&term.topology_key, &term.selector, 1));
    let preferred = spec.preferences.iter().map(|preference| match &preference.rule {
        PreferredRule::Spread(rule) => ask(&rule.topology_key, &rule.selector, rule.max_skew),
        PreferredRule::AntiAffinity(term) => ask(&term.topology_key, &term.selector, 1),
        _ => 0,
    });
    spread.chain(apart).chain(preferred).max().unwrap_or(0)
}
