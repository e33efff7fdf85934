//! Keeps a workload serving while its pods are moved by choice, with or without a budget.

use std::collections::BTreeSet;

use plimsoll_event::Terms;
use plimsoll_fit::admits;
use plimsoll_model::{
    NodeName, Object, ObjectKey, ObjectRef, OwnerKind, Pod, PreferredRule, Text, WorkloadId,
    ZONE_LABEL,
};
use plimsoll_state::{Drain, NodeState, State};

use super::{
    drainability::{Role, as_owner, owner_id, owner_of, role},
    method::Method,
    methods::REPAIR,
    successors::siblings,
};
use crate::simulation::{released, replicas::zones_asked};

/// The most nodes that are held to keep one pod in its zone.
const GUARDS_MAX: usize = 25;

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
    let has_siblings =
        |workload: &WorkloadId| wanted(state, workload) > 1 || has_other_revision(state, pod);
    pod.workload().filter(|workload| is_guarded && has_siblings(workload))
}

/// Whether another ReplicaSet of the pod's Deployment wants pods. In a rollout that is stuck, the
/// old one may be down to a single pod, and that the only one which works.
fn has_other_revision(state: &State, pod: &Pod) -> bool {
    let Some(((own, _), id)) = owner_of(state, pod).zip(owner_id(pod)) else { return false };
    let Some(parent) = own.deployment.as_ref().or(own.parent.as_ref()) else { return false };
    // A revision's name starts with its parent's.
    let first = ObjectRef { kind: id.kind, key: pod.key.sibling(parent) };
    let alike = state.cluster.objects.range(first..).take_while(|(other, _)| {
        (other.kind, &other.key.namespace) == (id.kind, &id.key.namespace)
            && other.key.name.starts_with(parent.as_str())
    });
    let mut others = alike.filter(|(other, _)| **other != id).filter_map(|(_, e)| as_owner(e));
    others.any(|(other, _)| {
        other.desired > 0 && (&other.deployment, &other.parent) == (&own.deployment, &own.parent)
    })
}

/// An earlier pod of the same StatefulSet that is not Ready. Until it is, the controller makes no
/// successor for this one.
pub fn unready_predecessor(state: &State, pod: &Pod, workload: &WorkloadId) -> Option<Text> {
    let count = state.cluster.count(workload);
    if workload.1.kind != OwnerKind::StatefulSet || count.ready == count.all {
        return None;
    }
    let (set, ordinal) = pod.key.name.rsplit_once('-')?;
    let ordinal: u32 = ordinal.parse().ok()?;
    let earlier = (ordinal.saturating_sub(count.all)..ordinal).map(|n| format!("{set}-{n}").into());
    let mut earlier = earlier.filter_map(|name| state.cluster.pods.get(&pod.key.sibling(&name)));
    earlier.find(|other| !other.ready).map(|other| other.key.name.clone())
}

fn has_room(entry: &NodeState, pod: &Pod) -> bool {
    let free = entry.free();
    free.holds(&pod.spec.requests)
}

fn may_guard(state: &State) -> bool {
    state.settings.policy.unschedulable_pods.pod_pinner.enabled && !state.settings.dry_run
}

/// The nodes that must be held while a pod moves to `destination`, because the scheduler could send
/// the successor to one of them and so leave its workload on one node, or in too few zones.
pub fn nodes_to_guard<'a>(
    state: &'a State,
    pod: &Pod,
    terms: Terms,
    destination: Option<&NodeName>,
) -> Vec<&'a NodeState> {
    if !may_guard(state) || !terms.is_by_choice() {
        return vec![];
    }
    let mut nodes = in_taken_zones(state, pod);
    if nodes.len() > GUARDS_MAX || nodes.iter().any(|entry| Some(&entry.node.name) == destination) {
        nodes.clear();
    }
    nodes.extend(only_sibling_node(state, pod, destination));
    nodes
}

/// Whether the pod's workload could lose a zone that it asks for, and no holds can prevent it.
///
/// While the pod stops it still repels its successor, so by preferred anti-affinity its own zone looks
/// no better than its siblings'. A spread rule does not count pods that are stopping.
pub fn cannot_keep_zone(state: &State, pod: &Pod, terms: Terms) -> bool {
    let repels = pod.spec.preferences.iter().any(|preference| {
        matches!(&preference.rule, PreferredRule::AntiAffinity(term) if term.topology_key.ends_with("/zone"))
    });
    let most =
        if state.settings.policy.unschedulable_pods.pod_pinner.enabled { GUARDS_MAX } else { 0 };
    repels && terms.is_by_choice() && in_taken_zones(state, pod).len() > most
}

/// The nodes with room for the pod in zones that its other replicas are in, if those are fewer than
/// it prefers.
fn in_taken_zones<'a>(state: &'a State, pod: &Pod) -> Vec<&'a NodeState> {
    let is_free =
        pod.spec.preferences.is_empty() || state.settings.policy.availability.allow_fewer_zones;
    let Some(workload) = pod.workload().filter(|_| !is_free) else { return vec![] };
    let zone_of = |node: &NodeName| state.cluster.nodes.get(node)?.node.labels.get(ZONE_LABEL);
    let stays =
        |node: &&NodeName| Some(*node) != pod.node() && !state.work.drains.contains_key(*node);
    let homes = state.cluster.nodes_of(&workload).iter().map(|(node, _)| node);
    let taken: BTreeSet<_> = homes.filter(stays).filter_map(zone_of).collect();
    let is_needed = pod.node().and_then(zone_of).is_some_and(|own| !taken.contains(own));
    if !is_needed || taken.len() as u32 >= zones_asked(pod, wanted(state, &workload)) {
        return vec![];
    }
    let could_take = |entry: &&NodeState| {
        entry.node.labels.get(ZONE_LABEL).is_some_and(|zone| taken.contains(zone))
            && has_room(entry, pod)
            && admits(&released(&entry.node), &pod.spec)
    };
    state.cluster.nodes.values().map(|entry| &**entry).filter(could_take).collect()
}

/// The only node that the pod's workload is on, besides those being drained.
fn only_sibling_node<'a>(
    state: &'a State,
    pod: &Pod,
    destination: Option<&NodeName>,
) -> Option<&'a NodeState> {
    if state.settings.policy.availability.allow_single_node {
        return None;
    }
    let nodes = state.cluster.nodes_of(&pod.workload()?).iter().map(|(node, _)| node);
    let mut staying = nodes.filter(|node| !state.work.drains.contains_key(*node));
    let only =
        staying.next().filter(|&only| staying.next().is_none() && Some(only) != destination)?;
    state.cluster.nodes.get(only).map(|entry| &**entry).filter(|entry| has_room(entry, pod))
}

/// A workload of the drain's pods that has fewer Ready pods than before the drain, and wants them.
pub fn warming_workload(state: &State, drain: &Drain) -> Option<ObjectKey> {
    if !drain.terms().is_by_choice() || drain.evictions.is_empty() {
        return None;
    }
    let ((namespace, owner), _) = drain.ready_before.iter().find(|(workload, before)| {
        let ready = state.cluster.count(workload).ready;
        let due = wanted(state, workload).min(*before);
        ready < due && ready + stuck_on_sick_node(state, drain, workload) < due
    })?;
    Some(ObjectKey::new(namespace.clone(), owner.name.clone()))
}

/// A StatefulSet's pod that cannot stop gets no successor until its machine has gone.
fn stuck_on_sick_node(state: &State, drain: &Drain, workload: &WorkloadId) -> u32 {
    if workload.1.kind != OwnerKind::StatefulSet || drain.reason != REPAIR.name() {
        return 0;
    }
    let pods = siblings(state, drain).flat_map(|(node, _)| state.cluster.pods_on(node));
    let own = pods.filter(|pod| pod.workload().as_ref() == Some(workload));
    own.filter(|pod| role(state, pod) == Role::Stays).count() as u32
}
