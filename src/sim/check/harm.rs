//! Invariants 1 and 2: what a call would do to running work.

use std::collections::BTreeMap;

use plimsoll_config::Settings;
use plimsoll_event::Action;
use plimsoll_model::*;

use super::{Invariant, lifecycle};
use crate::{Host, World};

/// The oldest that a last read may be, and the longest that a removal is then on its way.
const CALLS_LAG_MAX: Span = Span::secs(20);

type Harm = (Invariant, String);

/// The harm that the action does if it succeeds now.
pub(super) fn of(
    action: &Action,
    world: &World,
    settings: &Settings,
    clock_jump: Option<Timestamp>,
) -> Option<Harm> {
    // A machine that is about to be reclaimed takes its pods with it whatever is done.
    let is_saveable = |host: &&Host| {
        world.cloud.machine(&host.machine).is_some_and(|m| m.is_member() && !m.interrupted)
    };
    match action {
        Action::Remove { machines, .. } => {
            let hosts = machines.iter().filter_map(|machine| world.cluster.host_of(machine));
            let hosts: Vec<_> = hosts.filter(is_saveable).collect();
            let pods = || hosts.iter().flat_map(|host| &host.pods).filter(|p| !p.is_node_local());
            broken_budget(pods().map(|pod| &**pod), world)
                .or_else(|| hosts.iter().find_map(|host| killed(host, world, settings, clock_jump)))
        }
        Action::Evict { pod, .. } | Action::Restart { pod, .. } => {
            let pod = world.cluster.exactly(pod).filter(|pod| pod.deleting.is_none())?;
            let is_budgeted = match action {
                Action::Evict { bypass_pdb, node, .. } => {
                    !(*bypass_pdb && lifecycle::may_bypass(node, world, settings))
                }
                _ => false,
            };
            broken_budget(is_budgeted.then_some(&**pod).into_iter(), world).or_else(|| {
                pod.node().and_then(|node| world.cluster.host(node)).filter(is_saveable)?;
                let why = must_stay(pod, world, settings)?;
                Some((Invariant::Work, format!("pod {} {why}", pod.key)))
            })
        }
        _ => None,
    }
}

fn killed(
    host: &Host,
    world: &World,
    settings: &Settings,
    clock_jump: Option<Timestamp>,
) -> Option<Harm> {
    let matters = |pod: &Pod| match pod.deleting {
        Some(deadline) => {
            // A clock that jumps while a pod is stopping makes it look stuck.
            let is_mistimed = clock_jump.is_some_and(|jump| deadline <= jump + pod.spec.grace());
            host.node.ready && world.now() < deadline && !is_mistimed
        }
        None => {
            // Nothing can keep such a pod from landing between the last read and the removal.
            let has_slipped_in = pod.spec.tolerations.iter().any(|any| any.key.is_empty())
                && world.now() < host.last_bound + CALLS_LAG_MAX;
            pod.spec.priority >= settings.expendable_pods_priority_cutoff && !has_slipped_in
        }
    };
    let pod = host.pods.iter().find(|pod| !pod.is_node_local() && matters(pod))?;
    Some((Invariant::Work, format!("pod {} is still on {}", pod.key, host.node.name)))
}

fn broken_budget<'a>(lost: impl Iterator<Item = &'a Pod>, world: &'a World) -> Option<Harm> {
    let mut spare = BTreeMap::new();
    for pod in lost.filter(|pod| pod.ready) {
        for (budget, left) in world.cluster.budgets_of(pod) {
            *spare.entry(budget).or_insert(left) -= 1;
        }
    }
    let (budget, _) = spare.into_iter().find(|(_, left)| *left < 0)?;
    Some((Invariant::Budgets, format!("too few pods are left for budget {budget}")))
}

pub(super) fn must_stay(pod: &Pod, world: &World, settings: &Settings) -> Option<&'static str> {
    let marks = &pod.spec.marks;
    let is_expendable = pod.spec.priority < settings.expendable_pods_priority_cutoff;
    let is_unguarded_system_pod = pod.key.namespace == "kube-system"
        && settings.skip_nodes_with_system_pods
        && settings.blocking_system_pod_distruption_timeout.is_none()
        && world.cluster.budgets_of(pod).next().is_none();
    if pod.is_node_local() {
        None
    } else if pod.protected_until.is_some_and(|until| world.now() < until) {
        Some("is marked do-not-disrupt")
    } else if matches!(marks.safe_to_evict, Some(SafeToEvict::No | SafeToEvict::OnCompletion)) {
        Some("is marked as not safe to evict")
    } else if marks.safe_to_evict.is_some() || marks.disposable || is_expendable {
        None
    } else if pod.owner.is_none() {
        Some("has no controller")
    } else if marks.local_volume.is_some() && settings.skip_nodes_with_local_storage {
        Some("has local storage")
    } else {
        is_unguarded_system_pod.then_some("is a system pod with no budget")
    }
}
