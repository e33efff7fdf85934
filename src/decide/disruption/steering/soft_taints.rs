//! Which nodes new pods should keep off.
//!
//! The scheduler ranks a soft taint above spreading, so the nodes without one must be enough to
//! spread over, for every kind of pod.

use std::{collections::BTreeSet, ptr};

use plimsoll_fit::admits;
use plimsoll_model::{MIB, Node, NodeName, PodSpec, Resources, Text, ZONE_LABEL};
use rustc_hash::FxHashSet;

use super::{Efficiencies, sticky};
use crate::{ClusterStatus, Condition, NodeView, disruption::drainability::is_replicated};

const AVOIDED_ONE_IN: usize = 4;
const UNTAINTED_MIN: usize = 4;
/// Pods of these sizes, in millicores, stand in for the workloads that are yet to be deployed.
const UNKNOWN_SIZES: [i64; 6] = [50, 100, 250, 500, 1000, 2000];

struct Host<'a> {
    node: &'a Node,
    free: Resources,
}

impl<'a> Host<'a> {
    fn of(view: &NodeView<'a>) -> Self {
        Self { node: view.node, free: view.state.free() }
    }

    fn takes(&self, spec: &PodSpec) -> bool {
        self.free.holds(&spec.requests) && admits(self.node, spec)
    }

    fn takes_two(&self, spec: &PodSpec) -> bool {
        let mut two = spec.requests.clone();
        two += &spec.requests;
        self.free.holds(&two)
    }

    fn zone(&self) -> Option<&'a Text> {
        self.node.labels.get(ZONE_LABEL)
    }
}

pub(super) fn avoided(
    status: &ClusterStatus<'_>,
    efficiencies: &Efficiencies<'_>,
) -> Vec<NodeName> {
    let state = status.state;
    let before = &state.work.steering.avoided;
    let ranked = efficiencies
        .iter()
        .map(|(&name, &efficiency)| (sticky(efficiency, before.binary_search(name).is_ok()), name));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by(|one, other| one.0.total_cmp(&other.0).then(one.1.cmp(other.1)));
    ranked.truncate(
        ranked.len().div_ceil(AVOIDED_ONE_IN).min(ranked.len().saturating_sub(UNTAINTED_MIN)),
    );
    if ranked.is_empty() {
        return vec![];
    }

    let worst: BTreeSet<_> = ranked.iter().map(|(_, name)| *name).collect();
    // An unneeded node has the taint whatever is decided here.
    let is_steered = |view: &&NodeView<'_>| {
        view.condition == Condition::Ready && view.state.unneeded_since.is_none()
    };
    let others = status.nodes.iter().filter(|view| !worst.contains(&view.node.name));
    let mut open: Vec<_> = others.filter(is_steered).map(Host::of).collect();
    let views = ranked.iter().filter_map(|(_, name)| status.node(name));
    let mut tainted: Vec<_> = views.filter(is_steered).map(Host::of).collect();

    let unknown = UNKNOWN_SIZES.map(|cpu| PodSpec {
        requests: Resources { cpu, memory: cpu * 2 * MIB, pods: 1, ..Resources::default() },
        ..PodSpec::default()
    });
    // Replicas share one spec, and its address is quicker to compare.
    let mut seen = FxHashSet::default();
    let known = state.cluster.pods.values().filter(|pod| is_replicated(pod));
    let known = known.map(|pod| &*pod.spec).filter(|&spec| seen.insert(ptr::from_ref(spec)));
    let specs: Vec<_> = known.chain(&unknown).collect();
    // Opening a roomy node for one kind of pod can make it the only choice of a larger kind.
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for spec in &specs {
            while let Some(index) = needed_for_spread(spec, &open, &tainted) {
                open.push(tainted.remove(index));
                has_changed = true;
            }
        }
    }
    let mut names: Vec<_> = tainted.iter().map(|host| host.node.name.clone()).collect();
    names.sort();
    names
}

/// The least wasteful tainted node without which such pods would crowd into one node, or leave a
/// zone out. Where no open node has room, the scheduler spreads them over the tainted ones.
fn needed_for_spread(spec: &PodSpec, open: &[Host<'_>], tainted: &[Host<'_>]) -> Option<usize> {
    let takers: Vec<_> = open.iter().filter(|host| host.takes(spec)).collect();
    match takers[..] {
        [] => None,
        [only] if !only.takes_two(spec) => None,
        [_] => tainted.iter().rposition(|host| host.takes(spec)),
        _ => {
            let zones: FxHashSet<_> = takers.iter().map(|host| host.zone()).collect();
            tainted.iter().rposition(|host| !zones.contains(&host.zone()) && host.takes(spec))
        }
    }
}
