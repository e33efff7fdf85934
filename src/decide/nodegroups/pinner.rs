//! The pod pinner: cordons a node (a *hold*), binds the pods planned for it, and uncordons it (the
//! *release*). Left to itself, the scheduler would spread the pods and undo the packing.

use std::collections::BTreeSet;

use plimsoll_event::{
    Action, FilterFailure, Marking, Pinning, PodRef, ReservationEnd, ReservationId,
};
use plimsoll_fit::{ClusterSnapshot, NodeIndex};
use plimsoll_model::{NodeName, ObjectKey, Placement, Pod, Span};
use plimsoll_state::Reservation;

use super::reservations;
use crate::{
    ClusterStatus, Condition, NodeView, Output,
    simulation::{
        planned_pod::{PlannedPodStatus, new_nodes_are_ready},
        released,
    },
    status::{is_schedulable, template_node::reserve_daemons},
};

/// How long the scheduler's cache gets to see our bindings before a release, or it could overfill
/// the node. It is also the least time that it gets to see a hold.
const SCHEDULER_LAG: Span = Span::secs(1);

/// Advances each reservation whose node has registered. Holds the nodes that still await a binding,
/// and releases all others.
pub fn advance_all(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    let with_nodes: Vec<_> = (state.work.reservations.iter())
        .filter_map(|(&id, r)| Some((id, &**r, status.node(r.node.as_ref()?)?)))
        .collect();
    let mut to_hold = BTreeSet::new();
    if !with_nodes.is_empty() {
        let mut pinner = Pinner::new(status, &with_nodes);
        for &(id, reservation, view) in &with_nodes {
            if pinner.advance(id, reservation, view, out) {
                to_hold.insert(&view.node.name);
            }
        }
    }
    if state.settings.dry_run {
        return;
    }
    for view in &status.nodes {
        let is_held = view.node.marks.held;
        if !to_hold.contains(&view.node.name) {
            if is_held {
                out.mark(state, view.state, Marking::Release);
            }
        } else if !is_held || is_being_released(view) {
            out.mark(state, view.state, Marking::Hold);
        }
    }
}

fn is_being_released(view: &NodeView<'_>) -> bool {
    matches!(view.state.marked, Some((Marking::Release, _)))
}

/// Works on a snapshot that has our holds lifted and our bindings in flight applied.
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
        let planned = reservations.iter().flat_map(|(_, reservation, _)| &reservation.planned_pods);
        let nodes = status.nodes.iter().map(|view| released(view.node));
        let mut snapshot = ClusterSnapshot::new(&state.cluster, nodes, planned.map(|p| &*p.pod));
        for waiting in state.cluster.unbound.values() {
            if let Some(host) = waiting.assumed.as_ref().and_then(|node| snapshot.find(node)) {
                let class = snapshot.class_of(&waiting.pod);
                snapshot.place(class, host, 1);
            }
        }
        for (.., view) in reservations.iter().filter(|(_, r, _)| r.group.is_some()) {
            if let Some(host) = snapshot.find(&view.node.name) {
                let template = status.group_of(view).and_then(|group| group.template.as_deref());
                reserve_daemons(state, &mut snapshot, host, template);
            }
        }
        Self { status, snapshot, bound: BTreeSet::new() }
    }

    /// Returns whether the reservation's node is to be held.
    fn advance(
        &mut self,
        id: ReservationId,
        reservation: &'a Reservation,
        view: &NodeView<'_>,
        out: &mut Output,
    ) -> bool {
        let status = self.status;
        let state = status.state;
        let node = view.node;
        let is_viable = reservations::is_viable(status, reservation, view, out);
        let (true, Some(host)) = (is_viable, self.snapshot.find(&node.name)) else {
            reservations::close(state, id, ReservationEnd::NoMachine {}, out);
            return false;
        };
        let wanted: Vec<_> = PlannedPodStatus::all(state, id, reservation).collect();
        let pinnable: Vec<_> = wanted.iter().filter(|planned| self.may_bind(planned)).collect();
        let pins = self.pins(id, reservation, view, pinnable.len() == wanted.len());
        if pins && is_schedulable(node, &state.settings) && self.is_held(view, out) {
            self.bind(&node.name, host, &pinnable, out);
        }
        // If our watch lags, the scheduler's probably does too. So the wait starts when our watch
        // showed the last binding, and not when we made it.
        let last_binding = reservation.progressed.max(view.state.pinned);
        if node.marks.held && !out.due_or_requeue(last_binding + SCHEDULER_LAG) {
            return true;
        }
        if view.condition == Condition::Ready {
            let failures = self.failures(host, &wanted);
            let end =
                reservations::end(status, (id, reservation), view, wanted.len(), &failures, out);
            if let Some(reason) = end {
                reservations::close(state, id, reason, out);
                return false;
            }
        }
        pins && !pinnable.is_empty()
    }

    fn may_bind(&mut self, planned: &PlannedPodStatus<'_>) -> bool {
        let class = self.snapshot.class_of(planned.pod());
        !self.snapshot.class(class).needs_scheduler()
    }

    /// Whether the reservation's pods are ours to bind, and not the scheduler's.
    fn pins(
        &self,
        id: ReservationId,
        reservation: &Reservation,
        view: &NodeView<'_>,
        may_bind_all: bool,
    ) -> bool {
        if !self.status.can_pin() || reservation.unpinned {
            return false;
        }
        let is_new = reservation.group.is_some();
        match reservation.terms().map(|terms| terms.pinning) {
            // A scale-up's pods are already with the scheduler. If it could use the node before the
            // hold, binding beside it could overfill the node.
            None if view.node.marks.held => is_new && view.state.held_late.is_none(),
            None => is_new && !view.node.is_open(),
            Some(Pinning::None) => false,
            Some(Pinning::NewNodes) => is_new,
            // A pod that we cannot bind would wait for the release, and the release for that pod.
            Some(Pinning::All) => {
                may_bind_all && (is_new || new_nodes_are_ready(self.status, id.proposal))
            }
        }
    }

    /// Whether the scheduler can be trusted to keep off the node.
    fn is_held(&self, view: &NodeView<'_>, out: &mut Output) -> bool {
        if !view.node.marks.held || !view.node.cordoned || is_being_released(view) {
            return false;
        }
        let notice = SCHEDULER_LAG.max(self.status.state.settings.node_delete_delay_after_taint);
        view.state.held_late.is_none_or(|at| out.due_or_requeue(at + notice))
    }

    fn bind(
        &mut self,
        node: &NodeName,
        host: NodeIndex,
        planned: &[&PlannedPodStatus<'a>],
        out: &mut Output,
    ) {
        let mut pods = vec![];
        for planned in planned {
            let PlannedPodStatus::Waiting(waiting) = planned else { continue };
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

    /// The pods that are not being bound, and do not fit the host.
    fn failures(
        &mut self,
        host: NodeIndex,
        planned: &[PlannedPodStatus<'a>],
    ) -> Vec<(&'a Pod, FilterFailure)> {
        let mut failures = vec![];
        for planned in planned {
            if let PlannedPodStatus::Waiting(waiting) = *planned
                && waiting.assumed.is_none()
                && !self.bound.contains(&waiting.pod.key)
            {
                let class = self.snapshot.class_of(&waiting.pod);
                if let Err(failure) = self.snapshot.check(class, host) {
                    failures.push((&*waiting.pod, failure));
                }
            }
        }
        failures
    }
}
