//! When a reservation ends, and why.

use plimsoll_event::{Event, FilterFailure, Pinning, Purpose, ReservationEnd, ReservationId};
use plimsoll_model::{GroupId, NodeName, Pod, Span};
use plimsoll_state::{Reservation, Stage, State};

use crate::{
    ClusterStatus, Condition, NodeView, Output,
    disruption::cooldown,
    scale_up::retries::wait_after,
    simulation::planned_pod::PlannedPodStatus,
    status::{template::declared, template_node::spans_zones},
};

/// How long a ready node's room stays reserved with nothing happening.
const IDLE_MAX: Span = Span::minutes(1);

pub fn close(state: &State, id: ReservationId, reason: ReservationEnd, out: &mut Output) {
    out.emit(Event::ReservationClosed { reservation: id, reason });
    // Until now, the reservation itself has kept its node.
    if let Some(reservation) = state.work.reservations.get(&id)
        && reservation.purpose == Purpose::Replacement
        && let Some(entry) =
            reservation.node.as_ref().and_then(|node| state.cluster.nodes.get(node))
    {
        cooldown::after_receiving_pods(state, &entry.node.name, entry.born(), out);
    }
}

/// Closes the reservations for which no machine is on its way any more. The oldest get the machines
/// that still are.
pub fn close_unanswered(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    let mut coming: Vec<u32> = status.groups.iter().map(|g| g.upcoming - g.unordered).collect();
    for (&id, reservation) in &state.work.reservations {
        let Some(group) = reservation.group.as_ref().filter(|_| reservation.node.is_none()) else {
            continue;
        };
        // A group can go between a proposal's grant and that being folded.
        let Some(group) = status.group_index(group) else {
            close(state, id, ReservationEnd::NoMachine {}, out);
            continue;
        };
        if reservation.order.is_none() {
            continue;
        }
        // The machine of a dry run never comes, so it is pretended for as long as a real one is
        // waited for, and only while a pod wants it and the dry run lasts.
        let is_outlived = reservation.dry_run && {
            let is_wanted = reservation.planned_pods.is_empty()
                || PlannedPodStatus::all(state, id, reservation).next().is_some();
            let timeout = status.groups[group].provision_time(&state.settings);
            !is_wanted
                || !state.settings.dry_run
                || out.due_or_requeue(reservation.progressed + timeout)
        };
        if is_outlived || coming[group] == 0 {
            close(state, id, ReservationEnd::NoMachine {}, out);
        }
        coming[group] = coming[group].saturating_sub(1);
    }
}

/// Whether the node may still take the reservation's pods. One that never became ready times out.
pub fn is_viable(
    status: &ClusterStatus<'_>,
    reservation: &Reservation,
    view: &NodeView<'_>,
    out: &mut Output,
) -> bool {
    if status.is_draining(view.node) || status.is_of_partial_group(view) {
        return false;
    }
    match view.condition {
        Condition::Ready => true,
        Condition::Starting => !out.due_or_requeue(status.startup_deadline(view)),
        Condition::Unready
            if !view.startup_timed_out
                && (view.is_unused(status.state) || view.has_never_worked(status.state)) =>
        {
            if let Some(group) = reservation.group.clone() {
                let machines = vec![view.node.machine.clone()];
                out.emit(Event::ScaleUpTimedOut { group, machines, unnamed: 0 });
            }
            false
        }
        _ => false,
    }
}

/// Whether it is part of a pinned disruption that is going on, and has pods still to move elsewhere.
pub fn awaits_others(state: &State, id: ReservationId, reservation: &Reservation) -> bool {
    let mut drains = state.work.drains.values().filter(|drain| drain.proposal == id.proposal);
    let mut others = state.work.reservations_of(id.proposal).filter(|(other, _)| **other != id);
    reservation.terms().is_some_and(|terms| terms.pinning == Pinning::All)
        && drains.any(|drain| drain.stage < Stage::Drained)
        && others.any(|(&id, other)| PlannedPodStatus::all(state, id, other).next().is_some())
}

/// Why the reservation of a ready node is over, if it is. `wanted` pods still need their room, and
/// `failures` are those of them that wait and do not fit the node.
pub fn end(
    status: &ClusterStatus<'_>,
    (id, reservation): (ReservationId, &Reservation),
    view: &NodeView<'_>,
    wanted: usize,
    failures: &[(&Pod, FilterFailure)],
    out: &mut Output,
) -> Option<ReservationEnd> {
    if wanted == 0 {
        return Some(ReservationEnd::Filled {});
    }
    let drains = || status.state.work.drains.values().filter(|drain| drain.proposal == id.proposal);
    let is_moving = drains().next().is_some();
    // A drain that can still give its node back needs the reservation to see a stranded successor.
    if drains().any(|drain| drain.stage < Stage::Removing && drain.terms().replacement_first) {
        return None;
    }
    // Labels, taints, devices and other pods may yet change, but the node will not grow.
    let is_too_small = |(_, failure): &(_, FilterFailure)| matches!(failure, FilterFailure::Insufficient { resource } if !resource.contains('/'));
    let is_hopeless = failures.len() == wanted && failures.iter().all(is_too_small);
    let settling_until = view.settling_until.filter(|_| !failures.is_empty()).unwrap_or_default();
    let mut due = settling_until.max(reservation.progressed + IDLE_MAX);
    if !failures.is_empty() && may_get_devices(status, view) {
        due = due.max(status.startup_deadline(view));
    }
    if !is_hopeless && (is_moving || !out.due_or_requeue(due)) {
        return None;
    }
    let blamed =
        failures.iter().filter(|(pod, failure)| is_groups_fault(status, view, pod, failure));
    let blamed: Vec<_> = blamed.collect();
    let Some(group) = reservation.group.as_ref().filter(|_| !blamed.is_empty()) else {
        return Some(ReservationEnd::Expired {});
    };
    ban(status.state, group, &view.node.name, &blamed, out);
    Some(ReservationEnd::DidNotHelp { pods: blamed.iter().map(|(p, _)| p.key.clone()).collect() })
}

/// Whether a driver that the provider promises has yet to publish. If earlier nodes went without it,
/// this one does not count as starting, and yet was bought to see whether it comes.
fn may_get_devices(status: &ClusterStatus<'_>, view: &NodeView<'_>) -> bool {
    let promised = status.group_of(view).and_then(|group| declared(status.state, group));
    promised.is_some_and(|own| status.state.cluster.awaits_driver(&view.node.name, &own.devices))
}

/// Each time that a group fails a pod, it is left alone for that pod for twice as long.
fn ban(
    state: &State,
    group: &GroupId,
    node: &NodeName,
    failures: &[&(&Pod, FilterFailure)],
    out: &mut Output,
) {
    let count = |pod: &Pod| {
        let mut bans = state.cluster.unbound.get(&pod.key).into_iter().flat_map(|w| &w.bans);
        bans.find(|ban| ban.group == *group).map_or(1, |ban| ban.count.saturating_add(1))
    };
    for alike in failures.chunk_by(|one, next| one.1 == next.1 && count(one.0) == count(next.0)) {
        let (first, failure) = alike[0];
        out.emit(Event::GroupBanned {
            group: group.clone(),
            node: node.clone(),
            pods: alike.iter().map(|(pod, _)| pod.key.clone()).collect(),
            failure: failure.clone(),
            until: state.now + wait_after(state, count(first)),
            count: count(first),
        });
    }
}

/// Whether another machine of the node's group would fail the pod as well.
fn is_groups_fault(
    status: &ClusterStatus<'_>,
    view: &NodeView<'_>,
    pod: &Pod,
    failure: &FilterFailure,
) -> bool {
    use FilterFailure::*;
    match failure {
        Insufficient { .. } => !view.node.allocatable.holds(&pod.spec.requests),
        Taint { .. } | NodeLabel { .. } | NodeAffinity {} | VolumeTopology { .. } => true,
        StorageCapacity { .. } => true,
        NoDevices { .. } | DeviceClaimUnusable { .. } => true,
        // The cloud picks the zone of such a group's next machine.
        Spread { .. } | PodAffinity { .. } | AntiAffinity { .. } => {
            status.group_of(view).is_some_and(|group| spans_zones(status, group))
        }
        _ => false,
    }
}
