//! The pod pinner: holds a node back from the scheduler, binds its planned pods, and lets it go.

use std::collections::BTreeSet;

use plimsoll_event::*;
use plimsoll_fit::{ClusterSnapshot, NodeIndex};
use plimsoll_model::*;
use plimsoll_state::{Reservation, Stage, State};

use crate::{
    ClusterStatus, Condition, NodeView, Output,
    planned::{PlannedPodStatus, new_nodes_are_ready},
    simulation::released,
    status::{is_schedulable, startup_time},
    template_node::{reserve_daemons, spans_zones},
};

/// How long the scheduler gets to notice our bindings before a release, and at least to notice a hold.
const SCHEDULER_LAG: Span = Span::secs(1);
/// How long a ready node's room stays set aside with nothing happening.
const PATIENCE: Span = Span::minutes(1);

pub fn is_pinning(state: &State) -> bool {
    state.settings.policy.unschedulable_pods.pod_pinner.enabled
        && state.cluster.rights.bind_pods
        && !state.settings.dry_run
}

pub fn tend_reservations(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    close_unanswered(status, out);
    let mut holds = BTreeSet::new();
    let reservations: Vec<_> = state
        .work
        .reservations
        .iter()
        .filter_map(|(&id, reservation)| {
            Some((id, &**reservation, status.node(reservation.node.as_ref()?)?))
        })
        .collect();
    if !reservations.is_empty() {
        let mut pinner = Pinner::new(status, &reservations);
        holds.extend(
            reservations
                .iter()
                .filter(|&&(id, reservation, view)| pinner.tend(id, reservation, view, out))
                .map(|(.., view)| &view.node.name),
        );
    }
    for view in status.nodes.iter().filter(|_| !state.settings.dry_run) {
        let releasing = matches!(view.state.marked, Some((Marking::Release, _)));
        match (holds.contains(&view.node.name), view.node.marks.held) {
            (true, held) if !held || releasing => _ = out.mark(state, view.state, Marking::Hold),
            (false, true) => _ = out.mark(state, view.state, Marking::Release),
            _ => {}
        }
    }
}

/// Closes the slots for which no machine is on its way any more, the newest first.
fn close_unanswered(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    let mut coming: Vec<u32> =
        status.groups.iter().map(|group| group.upcoming - group.unordered).collect();
    for (&id, reservation) in state
        .work
        .reservations
        .iter()
        .filter(|(_, reservation)| reservation.node.is_none() && reservation.order.is_some())
    {
        let Some(group) = reservation.group.as_ref().and_then(|group| status.group_index(group))
        else {
            continue;
        };
        let outlived = reservation.dry_run && {
            let wanted = reservation.planned_pods.is_empty()
                || reservation
                    .planned_pods
                    .iter()
                    .any(|planned| PlannedPodStatus::of(state, id, planned).is_some());
            !wanted
                || out.due_or_requeue(
                    reservation.progressed + status.groups[group].provision_time(&state.settings),
                )
        };
        if outlived || coming[group] == 0 {
            out.emit(Event::ReservationClosed {
                reservation: id,
                reason: ReservationEnd::NoMachine {},
            });
        }
        coming[group] = coming[group].saturating_sub(1);
    }
}

/// Sees the cluster as the scheduler does, but for our holds and bindings.
struct Pinner<'a> {
    status: &'a ClusterStatus<'a>,
    snapshot: ClusterSnapshot<'a>,
    bound: BTreeSet<&'a ObjectKey>,
}

impl<'a> Pinner<'a> {
    fn new(
        status: &'a ClusterStatus<'a>,
        reservations: &[(ReservationId, &'a Reservation, &NodeView<'_>)],
    ) -> Self {
        let state = status.state;
        let planned_pods = reservations
            .iter()
            .flat_map(|(_, reservation, _)| &reservation.planned_pods)
            .map(|planned| &*planned.pod);
        let mut snapshot = ClusterSnapshot::new(
            &state.cluster,
            status.nodes.iter().map(|view| released(view.node)),
            planned_pods,
        );
        for waiting in state.cluster.unbound.values() {
            if let Some(host) = waiting.assumed.as_ref().and_then(|node| snapshot.find(node)) {
                let class = snapshot.class_of(&waiting.pod);
                snapshot.place(class, host, 1);
            }
        }
        for (.., view) in
            reservations.iter().filter(|(_, reservation, _)| reservation.group.is_some())
        {
            if let Some(host) = snapshot.find(&view.node.name) {
                reserve_daemons(
                    state,
                    &mut snapshot,
                    host,
                    status.group_of(view).and_then(|group| group.template.as_deref()),
                );
            }
        }
        Self { status, snapshot, bound: BTreeSet::new() }
    }

    /// Moves one slot along, and returns whether its node is to be held.
    fn tend(
        &mut self,
        id: ReservationId,
        reservation: &'a Reservation,
        view: &NodeView<'_>,
        out: &mut Output,
    ) -> bool {
        let (status, state, node) = (self.status, self.status.state, view.node);
        let Some(host) =
            self.snapshot.find(&node.name).filter(|_| self.is_viable(reservation, view, out))
        else {
            out.emit(Event::ReservationClosed {
                reservation: id,
                reason: ReservationEnd::NoMachine {},
            });
            return false;
        };
        let occupants: Vec<_> = reservation
            .planned_pods
            .iter()
            .filter_map(|planned| PlannedPodStatus::of(state, id, planned))
            .collect();
        let pinnable: Vec<_> = (occupants.iter())
            .filter(|taken_by| {
                let class = self.snapshot.class_of(taken_by.pod());
                !self.snapshot.class(class).needs_scheduler()
            })
            .collect();
        let steers = match reservation.serves {
            None | Some(DisruptionReason::Interruption) => reservation.group.is_some(),
            // A pod that we cannot bind would wait for the release, and the move for that pod.
            Some(kind) => {
                kind.is_steered()
                    && pinnable.len() == occupants.len()
                    && (reservation.group.is_some() || new_nodes_are_ready(status, id.proposal))
            }
        };
        // The scheduler already has these pods in hand, and binding beside it could overfill the node.
        let too_late =
            if node.marks.held { view.state.held_late.is_some() } else { node.is_open() };
        let pins = steers
            && is_pinning(state)
            && !reservation.unpinned
            && !(too_late && reservation.serves.is_none());
        if pins && is_schedulable(node, &state.settings) && self.is_held(view, out) {
            self.bind(&node.name, host, &pinnable, out);
        }
        // When watches lag, the scheduler's does too, so its time runs from when ours caught up.
        let lingers = node.marks.held
            && !out.due_or_requeue(reservation.progressed.max(view.state.pinned) + SCHEDULER_LAG);
        let end = (view.condition == Condition::Ready && !lingers)
            .then(|| self.end(id, reservation, view, host, &occupants, out))
            .flatten();
        let ended = end
            .map(|reason| out.emit(Event::ReservationClosed { reservation: id, reason }))
            .is_some();
        lingers || (pins && !ended && !pinnable.is_empty())
    }

    /// Whether the node may still take the slot's pods. One that never became ready is written off.
    fn is_viable(&self, reservation: &Reservation, view: &NodeView<'_>, out: &mut Output) -> bool {
        let (state, group) = (self.status.state, self.status.group_of(view));
        match view.condition {
            _ if self.status.is_draining(view.node) => false,
            Condition::Ready => true,
            Condition::Starting => !out.due_or_requeue(
                view.state.born()
                    + startup_time(&state.settings, group.map(|group| &*group.state.group)),
            ),
            Condition::Unready
                if !view.startup_timed_out
                    && state
                        .cluster
                        .pods_on(&view.node.name)
                        .iter()
                        .all(|pod| pod.is_node_local()) =>
            {
                let timed_out = |group: &GroupId| Event::ScaleUpTimedOut {
                    group: group.clone(),
                    machines: vec![view.node.machine.clone()],
                    unnamed: 0,
                };
                reservation.group.iter().for_each(|group| out.emit(timed_out(group)));
                false
            }
            _ => false,
        }
    }

    fn is_held(&self, view: &NodeView<'_>, out: &mut Output) -> bool {
        let notice = SCHEDULER_LAG.max(self.status.state.settings.node_delete_delay_after_taint);
        view.node.marks.held
            && view.node.cordoned
            && !matches!(view.state.marked, Some((Marking::Release, _)))
            && view.state.held_late.is_none_or(|at| out.due_or_requeue(at + notice))
    }

    fn bind(
        &mut self,
        node: &NodeName,
        host: NodeIndex,
        occupants: &[&PlannedPodStatus<'a>],
        out: &mut Output,
    ) {
        let mut pods = vec![];
        for taken_by in occupants {
            let PlannedPodStatus::Waiting(waiting) = taken_by else { continue };
            let is_free =
                matches!(waiting.pod.placement, Placement::Untried | Placement::Unschedulable)
                    && waiting.assumed.is_none();
            let class = self.snapshot.class_of(&waiting.pod);
            if is_free && self.snapshot.fits(class, host) && self.bound.insert(&waiting.pod.key) {
                self.snapshot.place(class, host, 1);
                pods.push(PodRef::from(&*waiting.pod));
            }
        }
        if !pods.is_empty() {
            out.emit(Action::Bind { node: node.clone(), pods });
        }
    }

    /// Why the slot of a ready node is over, if it is.
    fn end(
        &mut self,
        id: ReservationId,
        reservation: &Reservation,
        view: &NodeView<'_>,
        host: NodeIndex,
        occupants: &[PlannedPodStatus<'a>],
        out: &mut Output,
    ) -> Option<ReservationEnd> {
        if occupants.is_empty() {
            return Some(ReservationEnd::Filled {});
        }
        let mut failures = vec![];
        for taken_by in occupants {
            if let PlannedPodStatus::Waiting(waiting) = taken_by
                && waiting.assumed.is_none()
                && !self.bound.contains(&waiting.pod.key)
            {
                let class = self.snapshot.class_of(&waiting.pod);
                failures.extend(
                    self.snapshot.check(class, host).err().map(|failure| (&waiting.pod, failure)),
                );
            }
        }
        // Labels, taints, devices and other pods may yet change, but the node will not grow.
        let too_small = |failure: &FilterFailure| matches!(failure, FilterFailure::Insufficient { resource } if !resource.contains('/'));
        let hopeless = failures.len() == occupants.len()
            && failures.iter().all(|(_, failure)| too_small(failure));
        let drains =
            || self.status.state.work.drains.values().filter(|drain| drain.proposal == id.proposal);
        let moving = drains().next().is_some();
        // A drain that can still give its node back must see that a successor is stranded.
        let is_watched = drains().any(|drain| {
            drain.stage < Stage::Removing && drain.kind != DisruptionReason::Interruption
        });
        if is_watched
            || (!hopeless && (moving || !out.due_or_requeue(reservation.progressed + PATIENCE)))
        {
            return None;
        }
        let unsteerable =
            self.status.group_of(view).is_some_and(|group| spans_zones(self.status, group));
        let blames_group = |(pod, failure): &&(&std::sync::Arc<Pod>, FilterFailure)| match failure {
            FilterFailure::Insufficient { .. } => !view.node.allocatable.holds(&pod.spec.requests),
            FilterFailure::Taint { .. }
            | FilterFailure::NodeLabel { .. }
            | FilterFailure::NodeAffinity {}
            | FilterFailure::VolumeTopology { .. } => true,
            FilterFailure::Spread { .. }
            | FilterFailure::PodAffinity { .. }
            | FilterFailure::AntiAffinity { .. } => unsteerable,
            _ => false,
        };
        let pods: Vec<_> =
            failures.iter().filter(blames_group).map(|(pod, _)| pod.key.clone()).collect();
        Some(if pods.is_empty() || reservation.group.is_none() {
            ReservationEnd::Expired {}
        } else {
            ReservationEnd::DidNotHelp { pods }
        })
    }
}
