//! Empties wasteful nodes without evictions: scale-in takes their pods first, and new pods go elsewhere.

mod soft_taints;

use plimsoll_event::{Action, Event, KeepReason, Terms};
use plimsoll_model::{
    DeletionCost, Kind, NodeName, OwnerKind, Pod, Resources, Timestamp, ZONE_LABEL,
};
use plimsoll_state::State;
use rustc_hash::FxHashMap;

use super::{
    candidate::check_enabled,
    drainability::{as_owner, blocker, owner_of},
};
use crate::{ClusterStatus, Condition, NodeView, Output};

/// One in so many of a ReplicaSet's pods gets the cost.
const RANKED_ONE_IN: usize = 5;
/// What is marked already counts as this efficient, so that close rivals do not trade places.
const STICKINESS: f64 = 0.97;
/// The most pods whose annotation is changed in one pass.
const WRITES_MAX: usize = 20;

/// The golden ratio in 64 bits, which spreads evenly spaced record numbers over the whole range.
const SCATTER: u64 = 0x9E37_79B9_7F4A_7C15;

/// For each node that could be emptied, what its pods are worth for each unit of its price.
type Efficiencies<'a> = FxHashMap<&'a NodeName, f64>;

pub fn steer(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    let downscaler = &state.settings.policy.node_downscaler;
    let policy = &downscaler.steering;
    let may_steer = check_enabled(state).is_ok() && !state.settings.dry_run;
    let may_mark = state.cluster.rights.patch_pods && !state.settings.dry_run;
    let last = &state.work.steering;
    let is_on = may_steer && (policy.soft_taints || policy.pod_deletion_cost);
    // Marks may be left from a journal that is lost.
    if !(is_on || last.is_active || (may_mark && marked_pods(state) > 0))
        || !out.due_or_requeue(last.at + downscaler.evictor.cycle_interval)
    {
        return;
    }
    let is_lively = |changed: Timestamp| is_on && state.now < changed + policy.idle_after;
    let owners = state.cluster.objects.iter().filter(|(id, _)| id.kind == Kind::ReplicaSet);
    let any_lively = owners.filter_map(|(_, entry)| as_owner(entry)).any(|(_, at)| is_lively(at));
    let efficiencies = if any_lively { efficiencies(status) } else { Efficiencies::default() };

    let avoided =
        if policy.soft_taints { soft_taints::avoided(status, &efficiencies) } else { vec![] };
    let mut writes = vec![];
    for pods in replica_sets(state).iter().filter(|_| may_mark) {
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
    // Each pass starts elsewhere, or pods whose writes are refused could use up every pass.
    if writes.len() > WRITES_MAX {
        let first = (state.seq.wrapping_mul(SCATTER) >> 32) % writes.len() as u64;
        writes.rotate_left(first as usize);
    }
    writes.into_iter().take(WRITES_MAX).for_each(|write| out.emit(write));
}

/// How many running pods have our deletion cost.
pub fn marked_pods(state: &State) -> usize {
    state.cluster.pods.values().filter(|pod| is_marked(pod) && is_steerable(pod)).count()
}

fn is_steerable(pod: &Pod) -> bool {
    let is_owned = pod.owner.as_ref().is_some_and(|owner| owner.kind == OwnerKind::ReplicaSet);
    is_owned && pod.node().is_some() && pod.deleting.is_none()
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
            // A busy node's reason hides such a pod. One of a ReplicaSet can still go by scale-in.
            if !is_steerable(pod) && blocker(state, pod, Terms::PINNED).is_some() {
                return None;
            }
            if !pod.is_node_local() && pod.deleting.is_none() {
                requested += &pod.spec.requests;
            }
        }
        let worth = state.settings.prices.at_rates(&requested);
        Some((&view.node.name, worth / group.price.0.max(1) as f64))
    };
    status.nodes.iter().filter_map(efficiency).collect()
}

fn sticky(efficiency: f64, is_marked: bool) -> f64 {
    if is_marked { efficiency * STICKINESS } else { efficiency }
}

/// The running pods of each ReplicaSet.
fn replica_sets(state: &State) -> Vec<Vec<&Pod>> {
    let mut indexes = FxHashMap::default();
    let mut all = Vec::<Vec<_>>::new();
    for pod in state.cluster.pods.values().filter(|pod| is_steerable(pod)) {
        if let Some(owner) = &pod.owner {
            let index = *indexes.entry((&pod.key.namespace, &owner.name)).or_insert(all.len());
            all.resize_with(all.len().max(index + 1), Vec::new);
            all[index].push(&**pod);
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
    let zone = |pod: &Pod| state.cluster.nodes.get(pod.node()?)?.node.labels.get(ZONE_LABEL);
    let rank =
        |&pod: &&'p Pod| Some((sticky(*efficiencies.get(pod.node()?)?, is_marked(pod)), pod));
    let mut ranked: Vec<_> = pods.iter().filter_map(rank).collect();
    ranked.sort_by(|one, other| one.0.total_cmp(&other.0));
    let wanted = pods.len().div_ceil(RANKED_ONE_IN).min(WRITES_MAX);
    let mut first = Vec::<&Pod>::new();
    for (_, pod) in ranked.into_iter().take(wanted * 2) {
        let is_going =
            |other: &Pod| other.uid == pod.uid || first.iter().any(|f| f.uid == other.uid);
        let staying = || pods.iter().filter(|other| !is_going(other));
        let some_node = staying().next().map(|other| other.node());
        let keeps_spread = staying().any(|other| Some(other.node()) != some_node)
            && staying().any(|other| zone(other) == zone(pod));
        if keeps_spread && first.len() < wanted {
            first.push(pod);
        }
    }
    first
}
