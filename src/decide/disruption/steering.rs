//! Empties wasteful nodes without evictions: scale-in takes their pods first, and new pods go elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_event::{Action, Event, KeepReason};
use plimsoll_model::{
    DeletionCost, Kind, NodeName, OwnerKind, Pod, Resources, Timestamp, WorkloadId, ZONE_LABEL,
};
use plimsoll_state::State;

use super::{
    candidate::disabled_by,
    drainability::{as_owner, owner_of},
};
use crate::{ClusterStatus, Condition, NodeView, Output, knob};

/// The scheduler ranks a soft taint above spreading, so it must keep this many nodes to spread over.
const UNTAINTED_MIN: usize = 4;
/// The most pods whose annotation is changed in one pass.
const WRITES_MAX: usize = 20;

/// For each node that could be emptied, what its pods are worth for each unit of its price.
type Efficiencies<'a> = BTreeMap<&'a NodeName, f64>;

pub fn steer(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    let downscaler = &state.settings.policy.node_downscaler;
    let policy = &downscaler.steering;
    let may_steer = disabled_by(state).is_none() && !state.settings.dry_run;
    let may_mark = state.cluster.rights.patch_pods && !state.settings.dry_run;
    let last = &state.work.steering;
    let is_on = may_steer && (policy.soft_taints || policy.pod_deletion_cost);
    if !(is_on || last.is_active)
        || !out.due_or_requeue(last.at + downscaler.evictor.cycle_interval)
    {
        return;
    }
    let is_lively = |changed: Timestamp| is_on && state.now < changed + policy.idle_after;
    let owners = state.cluster.objects.iter().filter(|(id, _)| id.kind == Kind::ReplicaSet);
    let any_lively = owners.filter_map(|(_, entry)| as_owner(entry)).any(|(_, at)| is_lively(at));
    let efficiencies = if any_lively { efficiencies(status) } else { Efficiencies::new() };

    let avoided = if policy.soft_taints { avoided(state, &efficiencies) } else { vec![] };
    let mut writes = vec![];
    for pods in replica_sets(state).values().filter(|_| may_mark) {
        let is_steered = policy.pod_deletion_cost
            && owner_of(state, pods[0]).is_some_and(|(_, changed)| is_lively(changed));
        let first = if is_steered { first_to_go(state, pods, &efficiencies) } else { vec![] };
        for pod in pods {
            let is_first = first.iter().any(|other| other.uid == pod.uid);
            if let Some(node) = pod.node().filter(|_| is_first != is_marked(pod)) {
                writes.push(Action::Rank {
                    node: node.clone(),
                    pod: (*pod).into(),
                    first: is_first,
                });
            }
        }
    }
    let is_active = any_lively || !writes.is_empty();
    if is_active || last.is_active {
        out.emit(Event::Steered { avoided, is_active });
    }
    writes.into_iter().take(WRITES_MAX).for_each(|write| out.emit(write));
}

fn is_marked(pod: &Pod) -> bool {
    pod.deletion_cost == DeletionCost::Ours
}

fn efficiencies<'a>(status: &ClusterStatus<'a>) -> Efficiencies<'a> {
    let state = status.state;
    let efficiency = |view: &NodeView<'a>| {
        let group = status.group_of(view)?;
        let is_stuck = view.state.kept.as_ref().is_some_and(|why| {
            use KeepReason::*;
            matches!(
                why,
                Blocked { .. }
                    | Protected { .. }
                    | OwnNode {}
                    | Disabled { .. }
                    | RemovalRefused { .. }
            )
        });
        if is_stuck
            || view.condition != Condition::Ready
            || view.committed.is_some()
            || group.members <= group.min
        {
            return None;
        }
        let mut requested = Resources::default();
        for pod in state.cluster.pods_on(&view.node.name) {
            if !pod.is_node_local() && pod.deleting.is_none() {
                requested += &pod.spec.requests;
            }
        }
        let worth = state.settings.prices.at_rates(&requested);
        let of = if knob("EFF", 0.0) > 0.0 {
            state.settings.prices.at_rates(&view.node.capacity)
        } else {
            group.price.per_hour()
        };
        Some((&view.node.name, worth / of.max(1e-6)))
    };
    status.nodes.iter().filter_map(efficiency).collect()
}

/// What is marked already counts as this much worse, so that close rivals do not trade places.
fn sticky(efficiency: f64, is_marked: bool) -> f64 {
    if is_marked { efficiency * knob("STICKY", 0.95) } else { efficiency }
}

/// The nodes that new pods should keep off.
fn avoided(state: &State, efficiencies: &Efficiencies<'_>) -> Vec<NodeName> {
    let before = &state.work.steering.avoided;
    let ranked = efficiencies
        .iter()
        .map(|(&name, &efficiency)| (sticky(efficiency, before.binary_search(name).is_ok()), name));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by(|one, other| one.0.total_cmp(&other.0));
    let count = ((ranked.len() as f64 * knob("AVOID", 0.25)).ceil() as usize)
        .min(ranked.len().saturating_sub(UNTAINTED_MIN));
    let mut names: Vec<_> = ranked[..count].iter().map(|(_, name)| (*name).clone()).collect();
    names.sort();
    names
}

/// The running pods of each ReplicaSet.
fn replica_sets(state: &State) -> BTreeMap<WorkloadId, Vec<&Pod>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for pod in state.cluster.pods.values().filter(|p| p.node().is_some() && p.deleting.is_none()) {
        if let Some(workload) = pod.workload().filter(|(_, o)| o.kind == OwnerKind::ReplicaSet) {
            all.entry(workload).or_default().push(&**pod);
        }
    }
    all
}

/// The few pods that the ReplicaSet's next scale-in should take. The others still stand on two nodes,
/// and in as many zones.
fn first_to_go<'p>(
    state: &State,
    pods: &[&'p Pod],
    efficiencies: &Efficiencies<'_>,
) -> Vec<&'p Pod> {
    // A user's costs state an order of their own, and scale-in could upset a spread rule.
    let has_own_order =
        |pod: &&Pod| pod.deletion_cost == DeletionCost::Theirs || !pod.spec.spread.is_empty();
    if pods.iter().any(has_own_order) {
        return vec![];
    }
    let reach = |pods: &[&Pod]| {
        let nodes: BTreeSet<_> = pods.iter().filter_map(|pod| pod.node()).collect();
        let zone = |node: &&NodeName| state.cluster.nodes.get(*node)?.node.labels.get(ZONE_LABEL);
        (nodes.len().min(2), nodes.iter().filter_map(zone).collect::<BTreeSet<_>>().len())
    };
    let rank =
        |pod: &&'p Pod| Some((sticky(*efficiencies.get(pod.node()?)?, is_marked(pod)), *pod));
    let mut ranked: Vec<_> = pods.iter().filter_map(rank).collect();
    ranked.sort_by(|one, other| one.0.total_cmp(&other.0));
    let wanted = (pods.len() as f64 * knob("SHED", 0.2)).ceil() as usize;
    let needed = reach(pods);
    let mut staying = pods.to_vec();
    let mut first = vec![];
    for (_, pod) in ranked.into_iter().take(wanted.min(WRITES_MAX) * 2) {
        let without: Vec<_> =
            staying.iter().copied().filter(|other| other.uid != pod.uid).collect();
        if first.len() < wanted && needed.0 > 1 && reach(&without) == needed {
            staying = without;
            first.push(pod);
        }
    }
    first
}
