//! Keeps a workload serving while its pods are moved by choice, with or without a budget.

use plimsoll_event::Terms;
use plimsoll_model::{NodeName, Object, ObjectKey, Pod, WorkloadId};
use plimsoll_state::{Drain, NodeState, State};

/// How many pods its controller wants. One that is not watched is taken to want what it has.
fn wanted(state: &State, workload: &WorkloadId) -> u32 {
    let (namespace, owner) = workload;
    let key = ObjectKey::new(namespace.clone(), owner.name.clone());
    match owner.kind.watched().and_then(|kind| state.cluster.object(kind, key)) {
        Some(Object::Owner(owner)) => owner.desired,
        _ => state.cluster.count(workload).all,
    }
}

/// The pod's workload, if one of its replicas must stay Ready and this pod is one that is.
pub fn guarded_workload(state: &State, pod: &Pod, terms: Terms) -> Option<WorkloadId> {
    let is_guarded = terms.is_by_choice() && pod.ready && !state.settings.is_expendable(pod);
    pod.workload().filter(|workload| is_guarded && wanted(state, workload) > 1)
}

/// The node that must be held while a pod moves to `destination`: the only one that its workload is
/// on besides those being drained. The scheduler could otherwise send the successor there too.
pub fn node_to_guard<'a>(
    state: &'a State,
    pod: &Pod,
    terms: Terms,
    destination: Option<&NodeName>,
) -> Option<&'a NodeState> {
    let policy = &state.settings.policy;
    let is_on = policy.unschedulable_pods.pod_pinner.enabled && !state.settings.dry_run;
    if !is_on || policy.availability.allow_single_node || !terms.is_by_choice() {
        return None;
    }
    let nodes = state.cluster.nodes_of(&pod.workload()?).iter().map(|(node, _)| node);
    let mut staying = nodes.filter(|node| !state.work.drains.contains_key(*node));
    let only =
        staying.next().filter(|&only| staying.next().is_none() && Some(only) != destination)?;
    let entry = state.cluster.nodes.get(only)?;
    let mut free = entry.node.allocatable.clone();
    free -= &entry.requested;
    free.holds(&pod.spec.requests).then_some(entry)
}

/// A workload of the drain's pods that has fewer Ready pods than before the drain, and wants them.
pub fn warming_workload(state: &State, drain: &Drain) -> Option<ObjectKey> {
    if !drain.terms().is_by_choice() || drain.evictions.is_empty() {
        return None;
    }
    let ((namespace, owner), _) = drain.ready_before.iter().find(|(workload, before)| {
        state.cluster.count(workload).ready < wanted(state, workload).min(*before)
    })?;
    Some(ObjectKey::new(namespace.clone(), owner.name.clone()))
}
