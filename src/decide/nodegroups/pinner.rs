//! The pod pinner: keeps the scheduler off a node (a *hold*), binds the pods planned for it, and lets
//! the scheduler back (the *release*). Left to itself, the scheduler would undo the packing.
//!
//! A new node is held by a cordon while it is empty, since DaemonSets' pods pass through that. Any
//! other is held by our taint, since database operators fail over when their node is cordoned.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use plimsoll_event::{
    Action, Event, FilterFailure, Marking, Pinning, PodRef, ReservationEnd, ReservationId,
};
use plimsoll_fit::{ClusterSnapshot, NodeIndex, PodClassId};
use plimsoll_model::{HOLD_TAINT, NodeName, ObjectKey, Placement, Pod, Span, Taint};
use plimsoll_state::{Drain, NodeState, Reservation, Stage, State, Unbound};

use super::{
    reservations,
    rivals::{Claim, Rivals},
};
use crate::{
    ClusterStatus, Condition, NodeView, Output,
    disruption::{availability::nodes_to_guard, preemption},
    simulation::{
        planned_pod::{PlannedPodStatus, new_nodes_are_ready},
        released,
    },
    status::{
        is_schedulable,
        template_node::{missing_daemons, reserve_daemons},
    },
};

/// How long the scheduler's cache gets to see our bindings before a release, or it could overfill
/// the node. It is also the least time that it gets to see a hold.
pub const SCHEDULER_LAG: Span = Span::secs(1);
/// How long DaemonSets' pods get to reach a node that has just opened, before it is filled.
const DAEMON_WAIT: Span = Span::secs(2);
/// How long bindings wait for the machine of a pod that outranks them, before that pod gets the node.
const PRIORITY_WAIT: Span = Span::secs(5);

/// Advances each reservation whose node has registered. Holds the nodes that still await a binding,
/// and releases all others.
pub fn advance_all(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    let with_nodes: Vec<_> = (state.work.reservations.iter())
        .filter_map(|(&id, r)| Some((id, &**r, status.node(r.node.as_ref()?)?)))
        .collect();
    let mut to_hold = BTreeMap::new();
    if !with_nodes.is_empty() {
        let mut pinner = Pinner::new(status, &with_nodes);
        for &(id, reservation, view) in &with_nodes {
            if let Some(hold) = pinner.advance(id, reservation, view, out)
                && to_hold.get(&view.node.name) != Some(&Marking::HoldByTaint)
            {
                to_hold.insert(&view.node.name, hold);
            }
            for guarded in pinner.guards(id, reservation) {
                to_hold.insert(guarded, Marking::HoldByTaint);
            }
        }
    }
    for (node, drain) in &state.work.drains {
        if drain.stage == Stage::Waiting
            && drain.terms().holds_source
            && awaits_machine(state, drain)
        {
            to_hold.insert(node, Marking::HoldByTaint);
        }
    }
    if state.settings.dry_run {
        return;
    }
    for view in &status.nodes {
        match to_hold.get(&view.node.name) {
            Some(&hold) if hold_on(view) != Some(hold) => out.mark(state, view.state, hold),
            None if view.node.is_held() => out.mark(state, view.state, Marking::Release),
            _ => continue,
        };
    }
}

fn awaits_machine(state: &State, drain: &Drain) -> bool {
    state.work.reservations_of(drain.proposal).any(|(_, reservation)| reservation.group.is_some())
}

/// No pod can be bound on a stale view, so once that has lasted the scheduler gets the nodes back.
pub fn release_all(state: &State, out: &mut Output) {
    let mut held = state.cluster.nodes.values().filter(|entry| entry.node.is_held()).peekable();
    if held.peek().is_some()
        && !state.settings.dry_run
        && out.due_or_requeue(state.cluster.link_lost + state.settings.settling_time)
    {
        for entry in held {
            out.mark(state, entry, Marking::Release);
        }
    }
}

/// The intents that end every hold, those that the watch has yet to show included.
pub fn releases_on_stop(state: &State) -> Vec<Event> {
    let is_held = |entry: &NodeState| {
        entry.node.is_held() || entry.marked.is_some_and(|(marking, _)| marking.holds())
    };
    let held = state.cluster.nodes.iter().filter(|(_, e)| is_held(e) && !state.settings.dry_run);
    held.map(|(node, _)| Action::Mark { node: node.clone(), marking: Marking::Release }.into())
        .collect()
}

/// The hold that is on a node, and is not being lifted.
fn hold_on(view: &NodeView<'_>) -> Option<Marking> {
    if matches!(view.state.marked, Some((Marking::Release, _))) {
        None
    } else if view.node.marks.held {
        Some(Marking::Hold)
    } else {
        view.node.has_taint(HOLD_TAINT).then_some(Marking::HoldByTaint)
    }
}

/// Works on a snapshot that has our holds lifted and our bindings in flight applied.
struct Pinner<'a> {
    status: &'a ClusterStatus<'a>,
    snapshot: ClusterSnapshot<'a>,
    bound: BTreeSet<&'a ObjectKey>,
    rivals: Rivals<'a>,
    /// The nodes that pods are being bound to.
    filling: BTreeSet<&'a NodeName>,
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
        let filling = state.cluster.unbound.values().filter_map(|w| w.assumed.as_ref()).collect();
        let may_hold = status.can_pin() || !state.work.drains.is_empty();
        let rivals = if may_hold { Rivals::new(status, &mut snapshot) } else { Rivals::default() };
        Self { status, snapshot, bound: BTreeSet::new(), rivals, filling }
    }

    /// Returns the hold that the reservation's node is to have.
    fn advance(
        &mut self,
        id: ReservationId,
        reservation: &'a Reservation,
        view: &NodeView<'a>,
        out: &mut Output,
    ) -> Option<Marking> {
        let status = self.status;
        let state = status.state;
        let node = view.node;
        let is_viable = reservations::is_viable(status, reservation, view, out);
        let (true, Some(host)) = (is_viable, self.snapshot.find(&node.name)) else {
            reservations::close(state, id, ReservationEnd::NoMachine {}, out);
            return None;
        };
        let wanted: Vec<_> = PlannedPodStatus::all(state, id, reservation).collect();
        let pinnable: Vec<_> = wanted.iter().filter(|planned| self.may_bind(planned)).collect();
        let pins = self.pins(id, reservation, view, pinnable.len() == wanted.len());
        // Released early, it would be the only node open to the disruption's later successors.
        let lingers = pins && reservations::awaits_others(state, id, reservation);
        let hold = if lingers || (pins && !pinnable.is_empty()) {
            self.steer(reservation, view, host, &pinnable, out)
        } else {
            self.must_await_driver(view, &wanted).then_some(Marking::Hold)
        };
        // If our watch lags, the scheduler's probably does too. So the wait starts when our watch
        // showed the last binding, and not when we made it.
        let last_binding = reservation.progressed.max(view.state.pinned);
        let is_filling = self.filling.contains(&node.name);
        if node.is_held() && (is_filling || !out.due_or_requeue(last_binding + SCHEDULER_LAG)) {
            return hold.or(hold_on(view));
        }
        if view.condition == Condition::Ready && !lingers {
            let failures = self.failures(host, &wanted);
            let end =
                reservations::end(status, (id, reservation), view, wanted.len(), &failures, out);
            if let Some(reason) = end {
                reservations::close(state, id, reason, out);
                return None;
            }
        }
        hold
    }

    /// Whether expendable pods would take the node while the pods with claims cannot yet, and keep it.
    /// Those that claim devices too have no such head start, and a hold would put them first.
    fn must_await_driver(&self, view: &NodeView<'_>, wanted: &[PlannedPodStatus<'_>]) -> bool {
        let state = self.status.state;
        let has_claims = |pod: &Pod| !pod.spec.device_claims.is_empty();
        let mut waiting = state.cluster.unbound.values().map(|waiting| &waiting.pod);
        wanted.iter().any(|one| has_claims(one.pod()) && one.pod().spec.marks.never_preempts)
            && view.condition == Condition::Starting
            && view.is_unused(state)
            && self.status.awaited_devices(view).is_some()
            && waiting.any(|pod| state.settings.is_expendable(pod) && !has_claims(pod))
    }

    /// The other nodes that must be held for the reservation's pods to end up apart from their replicas.
    fn guards(
        &mut self,
        id: ReservationId,
        reservation: &'a Reservation,
    ) -> BTreeSet<&'a NodeName> {
        let state = self.status.state;
        let is_under_way =
            |drain: &Arc<Drain>| drain.proposal == id.proposal && drain.stage > Stage::Waiting;
        let Some(terms) =
            reservation.terms().filter(|_| state.work.drains.values().any(is_under_way))
        else {
            return BTreeSet::new();
        };
        let planned = PlannedPodStatus::all(state, id, reservation);
        let nodes =
            planned.flat_map(|p| nodes_to_guard(state, p.pod(), terms, reservation.node.as_ref()));
        let mut nodes: BTreeSet<_> = nodes.map(|entry| &entry.node.name).collect();
        nodes.retain(|&node| {
            let Some((view, host)) = self.status.node(node).zip(self.snapshot.find(node)) else {
                return false;
            };
            self.rivals.claim(&mut self.snapshot, host, &[]).is_none()
                && !self.taint_would_bar_daemons(view, host)
        });
        nodes
    }

    /// Binds what can be bound. Returns the hold that the node needs, or `None` if that would keep
    /// out a pod that the scheduler should have.
    fn steer(
        &mut self,
        reservation: &Reservation,
        view: &NodeView<'a>,
        host: NodeIndex,
        planned: &[&PlannedPodStatus<'a>],
        out: &mut Output,
    ) -> Option<Marking> {
        let state = self.status.state;
        let is_open = is_schedulable(view.node, &state.settings);
        // A pod that tolerates what start-up taints are left may be the one that lifts them.
        if !is_open && self.rivals.any_fits(&self.snapshot, host) {
            return None;
        }
        let is_free = |planned: &&&PlannedPodStatus<'a>| !matches!(planned, PlannedPodStatus::Waiting(waiting) if waiting.assumed.is_some());
        let planned: Vec<_> = planned.iter().filter(is_free).collect();
        let classes: Vec<_> = planned.iter().map(|p| self.snapshot.class_of(p.pod())).collect();
        let mut queue: Vec<_> = planned.iter().filter_map(|planned| planned.waiting()).collect();
        let mut can_bind = is_open && queue.iter().any(|pod| self.bindable(pod, host).is_some());
        match is_open.then(|| self.rivals.claim(&mut self.snapshot, host, &classes)).flatten() {
            None => {}
            // A scale-up's hold is about to end anyway.
            Some(Claim::Spare) if can_bind && reservation.terms().is_none() => {}
            Some(Claim::Spare) => return None,
            Some(Claim::OutranksForNow)
                if !out.due_or_requeue(reservation.progressed + PRIORITY_WAIT) =>
            {
                can_bind = false;
            }
            // A release would not do: the scheduler may have that pod in its backoff, and the others not.
            Some(Claim::OutranksForNow | Claim::Outranks) => {
                queue.extend(self.rivals.outranking(&self.snapshot, host, &classes)?);
                queue.sort_by_key(|waiting| Reverse(waiting.pod.spec.priority));
                can_bind = true;
            }
        }
        let is_filling = self.filling.contains(&view.node.name);
        let is_tainted = hold_on(view) == Some(Marking::HoldByTaint);
        let is_empty = reservation.group.is_some() && view.is_unused(state) && !is_filling;
        let lacks_daemons = !(can_bind && is_tainted) && self.taint_would_bar_daemons(view, host);
        let awaits_daemons = lacks_daemons
            && !(can_bind && out.due_or_requeue(reservation.progressed + DAEMON_WAIT));
        if is_empty && (awaits_daemons || !can_bind) {
            return Some(Marking::Hold);
        }
        if lacks_daemons && !can_bind && !is_filling {
            return None;
        }
        let notice = SCHEDULER_LAG.max(state.settings.node_delete_delay_after_taint);
        // If the scheduler could use the node before the hold, it gets time to notice.
        if can_bind
            && is_tainted
            && view.state.held_late.is_none_or(|at| out.due_or_requeue(at + notice))
        {
            self.bind(&view.node.name, host, &queue, out);
        }
        Some(Marking::HoldByTaint)
    }

    fn taint_would_bar_daemons(&self, view: &NodeView<'_>, host: NodeIndex) -> bool {
        let free = view.state.free();
        let taint = Taint::no_schedule(HOLD_TAINT, "");
        missing_daemons(self.status.state, self.snapshot.node(host), None)
            .any(|pod| !pod.spec.tolerates(&taint) && free.holds(&pod.spec.requests))
    }

    /// The pod and its class, if it waits for a node and fits this one.
    fn bindable(&mut self, waiting: &'a Unbound, host: NodeIndex) -> Option<(&'a Pod, PodClassId)> {
        let pod = &waiting.pod;
        let class = self.snapshot.class_of(pod);
        let is_free = matches!(pod.placement, Placement::Untried | Placement::Unschedulable)
            && !self.bound.contains(&pod.key);
        (is_free && self.snapshot.fits(class, host)).then_some((pod, class))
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
        // Only the scheduler preempts.
        let must_preempt = preemption::clears_the_node(self.status.state, reservation);
        if !self.status.can_pin() || reservation.unpinned || must_preempt {
            return false;
        }
        let is_new = reservation.group.is_some();
        match reservation.terms().map(|terms| terms.pinning) {
            // A scale-up's pods are already with the scheduler. If it could use the node before the
            // hold, binding beside it could overfill the node.
            None if view.node.is_held() => is_new && view.state.held_late.is_none(),
            None => is_new && !view.node.is_open(),
            Some(Pinning::None) => false,
            Some(Pinning::NewNodes) => is_new,
            // A pod that we cannot bind would wait for the release, and the release for that pod.
            Some(Pinning::All) => {
                may_bind_all && (is_new || new_nodes_are_ready(self.status, id.proposal))
            }
        }
    }

    fn bind(
        &mut self,
        node: &'a NodeName,
        host: NodeIndex,
        queue: &[&'a Unbound],
        out: &mut Output,
    ) {
        let mut pods = vec![];
        for waiting in queue {
            if let Some((pod, class)) = self.bindable(waiting, host) {
                self.filling.insert(node);
                self.bound.insert(&pod.key);
                self.snapshot.place(class, host, 1);
                pods.push(PodRef::from(pod));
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
