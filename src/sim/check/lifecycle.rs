//! What is promised about pauses, and about nodes that are to be replaced.

use plimsoll_config::Settings;
use plimsoll_event::Action;
use plimsoll_model::*;

use super::{BLIND_SPELL, limits, surplus};
use crate::{Host, SimGroup, World, cluster::pinned_to};

/// The bad condition that the fault simulation gives to nodes.
pub(crate) const SICKNESS: &str = "KernelDeadlock";

/// Part of invariant 2.
pub(super) fn broken_pause(action: &Action, world: &World) -> Option<String> {
    let (pause, since) = world.cluster.paused.as_ref()?;
    if world.now() < *since + BLIND_SPELL || pause.until <= world.now() {
        return None;
    }
    let is_all = pause.scope == PauseScope::All;
    let is_stopped = match action {
        Action::Grow { .. } | Action::CreateGroup { .. } => is_all,
        Action::Remove { .. } => is_all || limits::takes_capacity(action, world),
        Action::Evict { node, .. } | Action::Restart { node, .. } => {
            let machine = world.cluster.host(node).and_then(|h| world.cloud.machine(&h.machine));
            is_all || machine.is_some_and(|machine| !machine.interrupted)
        }
        _ => false,
    };
    is_stopped.then(|| format!("there has been a pause of {} since {since}", pause.scope))
}

/// Whether the settings let the node's pods be deleted past their budgets at all.
pub(super) fn may_bypass(node: &NodeName, world: &World, settings: &Settings) -> bool {
    let deadline = &settings.policy.node_lifecycle.drain_deadline;
    deadline.bypass_pod_disruption_budgets_after.is_some() && world.cluster.host(node).is_some()
}

/// Part of invariant 6. A node counts only if one machine of its own group would take its pods,
/// and that group alone could keep the minimums.
pub(super) fn node_that_could_be_replaced(world: &World, settings: &Settings) -> Option<String> {
    world.cluster.hosts().find_map(|host| {
        let why = why_it_is_due(host, world, settings)?;
        let group = world.group_of(host)?;
        let pods = surplus::movers(host, settings);
        let next = world.next_host(group);
        let daemons = world.cluster.pending().filter(|pod| pinned_to(pod) == Some(&host.node.name));
        let daemons = daemons.count() + host.pods.iter().filter(|pod| pod.is_daemon()).count();
        let could_go = host.node.marks.protected_by.is_none()
            && group.group.rolled_by.is_none()
            && !limits::is_sold_whole(&group.group, settings)
            && limits::may_replace(host, group, world, settings)
            && daemons <= next.pods.len()
            && !would_be_lost(group, &next, &pods, world, settings)
            && surplus::may_be_evicted(host, world, settings)
            && surplus::takes_all(&next, Some(group), host, &pods, world, settings);
        could_go.then(|| format!("node {} is not replaced, though {why}", host.node.name))
    })
}

/// Whether an expendable pod would get the new node before any hold, and could not safely be preempted.
fn would_be_lost(
    group: &SimGroup,
    next: &Host,
    pods: &[&Pod],
    world: &World,
    settings: &Settings,
) -> bool {
    let is_held = world.cluster.rights.bind_pods
        && settings.policy.unschedulable_pods.pod_pinner.enabled
        && group.late.provider_id.is_none();
    let takes_it = |pod: &Pod| {
        pod.spec.priority < settings.expendable_pods_priority_cutoff
            && world.cluster.filter(pod, Some(next)).admits(next)
            && (pods.iter().any(|pod| pod.spec.marks.never_preempts)
                || world.cluster.budgets_of(pod).next().is_some())
    };
    !is_held && world.cluster.pending().any(|pod| takes_it(pod))
}

fn why_it_is_due(host: &Host, world: &World, settings: &Settings) -> Option<&'static str> {
    let policy = &settings.policy.node_lifecycle;
    let launches = &world.group_of(host)?.group.launches;
    let revision = &world.cloud.machine(&host.machine)?.revision;
    let is_sick = |host: &Host| host.node.conditions.get(SICKNESS).is_some() || !host.node.ready;
    let mut room = host.node.allocatable.clone();
    room -= &host.requested;
    let lacks_room =
        |pod: &Pod| pinned_to(pod) == Some(&host.node.name) && !room.holds(&pod.spec.requests);
    if host.node.marks.retire {
        Some("it is retired")
    } else if policy.replace_drifted && !revision.is_empty() && !launches.contains(revision) {
        Some("it has drifted")
    } else if policy.replace_for_daemonsets && world.cluster.pending().any(|pod| lacks_room(pod)) {
        Some("a DaemonSet has no room on it")
    } else {
        // One sick node is never too many.
        let is_alone = world.cluster.hosts().filter(|other| is_sick(other)).count() == 1;
        (policy.repair_defaults && host.node.conditions.get(SICKNESS).is_some() && is_alone)
            .then_some("it is sick")
    }
}
