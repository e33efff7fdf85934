//! Takes each drain a step further: taint, read afresh, evict, read afresh again.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Drain, EvictionStatus, Found, Stage, State};

use super::{
    candidate::disabled_by,
    eviction::Evictions,
    pacing,
    rules::{self, Role},
    upkeep,
};
use crate::{
    ClusterStatus, NodeView, Output,
    manager::is_pinning,
    planned::{PlannedPodStatus, new_nodes_are_ready},
};

/// A machine is removed only on a read of its node that is younger than this.
pub const INSPECTION_LIFE: Span = Span::secs(10);
const INSPECTION_GAP: Span = Span::millis(200);
/// How long an evicted pod's successor may be without a node before the drain counts as a miss.
const SUCCESSOR_PATIENCE: Span = Span::secs(45);
/// How long a Deployment gets to bring up a new pod before the old one goes.
const SURGE_PATIENCE: Span = Span::minutes(10);

/// `Break(None)` waits, and `Break(Some(_))` gives the drain up.
type Step = ControlFlow<Option<AbandonReason>>;
const GO_ON: Step = ControlFlow::Continue(());
const WAIT: Step = ControlFlow::Break(None);

fn give_up(reason: AbandonReason) -> Step {
    ControlFlow::Break(Some(reason))
}

fn wait_unless(done: bool) -> Step {
    if done { GO_ON } else { WAIT }
}

pub fn drain(view: &crate::View, out: &mut Output) {
    let (state, status) = (&**view.state(), view.status());
    let drains = state.work.drains.iter().filter(|(_, drain)| drain.stage < Stage::Removing);
    let busy = drains.clone().filter(|(_, drain)| {
        takes_a_turn(drain) && has_begun(drain) && drain.stage < Stage::Drained
    });
    let cap = if state.work.drains.is_empty() { 0 } else { pacing::drain_cap(state, out).nodes() };
    let mut drainer = Drainer { status, evictions: Evictions::new(state), cap, busy: busy.count() };
    for (name, drain) in drains {
        if let Some(ControlFlow::Break(Some(reason))) =
            status.node(name).map(|view| drainer.tend(view, drain, out))
        {
            out.emit(Event::DrainAbandoned { node: name.clone(), reason });
        }
    }
    upkeep::propose_urgent(status, out);
    upkeep::tidy_taints(status, out);
}

fn takes_a_turn(drain: &Drain) -> bool {
    !drain.planned.is_empty() && drain.kind != DisruptionReason::Interruption
}

fn has_begun(drain: &Drain) -> bool {
    drain.stage > Stage::Tainted || drain.inspection.is_some()
}

/// Whether both the last read and the watch show nothing on the node that must not be lost.
pub fn is_vacant(state: &State, name: &NodeName, drain: &Drain) -> bool {
    let Some(Found { node: Some(node), pods }) =
        drain.inspection.as_ref().and_then(|read| read.found.as_ref())
    else {
        return false;
    };
    let is_lost_safely = |pod: &Arc<Pod>| {
        rules::role(state, pod) == Role::Stays && rules::blocker(state, pod, drain.kind).is_none()
    };
    let watched = state.cluster.nodes.get(name).map(|entry| &entry.node);
    node.has_taint(DRAIN_TAINT)
        && [node].into_iter().chain(watched).all(|node| node.marks.protected_by.is_none())
        && pods.iter().chain(state.cluster.pods_on(name)).all(is_lost_safely)
}

struct Drainer<'a> {
    status: &'a ClusterStatus<'a>,
    evictions: Evictions<'a>,
    /// How many nodes may have their pods evicted at once, and how many do.
    cap: usize,
    busy: usize,
}

impl<'a> Drainer<'a> {
    fn tend(&mut self, view: &'a NodeView<'a>, drain: &'a Drain, out: &mut Output) -> Step {
        let (state, name) = (self.status.state, &view.node.name);
        drain.failure.clone().map_or(GO_ON, give_up)?;
        let stopped = state.halted
            || disabled_by(state).is_some()
            || (takes_a_turn(drain) && !has_begun(drain) && self.cap == 0);
        if !state.settings.policy.enabled || (stopped && !drain.kind.is_urgent()) {
            return give_up(AbandonReason::Stopped {});
        }
        check(state, drain, view.node, state.cluster.pods_on(name))?;
        if drain.stage == Stage::Waiting {
            if drain.kind == DisruptionReason::Interruption
                || new_nodes_are_ready(self.status, drain.proposal)
            {
                out.mark(
                    state,
                    view.state,
                    Marking::Taint { cordon: state.settings.cordon_node_before_terminating },
                );
            }
            return WAIT;
        }
        self.check_successors(drain, out)?;
        if !has_begun(drain) {
            self.check_new_nodes(drain)?;
            self.await_turn(drain, out)?;
        }
        let Some(inspection) = &drain.inspection else { return inspect(name, out) };
        let Some(Found { node: Some(node), pods }) = &inspection.found else { return WAIT };
        if !node.has_taint(DRAIN_TAINT) {
            return give_up(AbandonReason::TaintLost {});
        }
        check(state, drain, node, pods)?;
        self.evict_workload(name, drain, pods, out)?;
        wait_unless(self.successors(drain).all(|(source, _)| source != Some(name)))?;
        self.evict_daemons(name, drain, out)?;
        if view.node.marks.delay_deletion && drain.stage < Stage::Drained {
            wait_unless(
                out.due_or_requeue(drain.progressed + state.settings.node_deletion_delay_timeout),
            )?;
        }
        let is_current = drain.evictions.values().all(|eviction| eviction.at <= inspection.asked);
        if !is_current
            || !is_vacant(state, name, drain)
            || out.due_or_requeue(inspection.asked + INSPECTION_LIFE)
        {
            wait_unless(out.due_or_requeue(inspection.asked + INSPECTION_GAP))?;
            return inspect(name, out);
        }
        if drain.stage < Stage::Drained {
            out.emit(Event::NodeDrained { node: name.clone() });
        }
        WAIT
    }

    /// The move's evicted pods whose successors have no node yet: where each was, and its successor.
    fn successors(
        &self,
        drain: &'a Drain,
    ) -> impl Iterator<Item = (Option<&'a NodeName>, &'a plimsoll_state::Unbound)> {
        let state = self.status.state;
        let reservations = state
            .work
            .reservations_of(drain.proposal)
            .filter(|_| drain.kind != DisruptionReason::Interruption);
        let planned_pods = reservations.flat_map(|(&id, reservation)| {
            reservation.planned_pods.iter().map(move |planned| (id, planned))
        });
        planned_pods.filter_map(move |(id, planned)| {
            match PlannedPodStatus::of(state, id, planned)? {
                PlannedPodStatus::Waiting(waiting) => Some((planned.pod.node(), waiting)),
                PlannedPodStatus::Moving(_) => None,
            }
        })
    }

    /// A successor that finds no node gets the drained ones back, which is quicker than a new one.
    fn check_successors(&self, drain: &'a Drain, out: &mut Output) -> Step {
        let stranded = self
            .successors(drain)
            .find(|(_, waiting)| out.due_or_requeue(waiting.since + SUCCESSOR_PATIENCE));
        stranded.map_or(GO_ON, |(_, waiting)| {
            give_up(AbandonReason::PlanMissed { pod: waiting.pod.key.clone() })
        })
    }

    /// Other pods may have taken a machine that the move bought, while it was not held.
    fn check_new_nodes(&self, drain: &Drain) -> Step {
        let state = self.status.state;
        // Once pods move they may take each other's places, and the sums no longer hold.
        let mut siblings =
            state.work.drains.values().filter(|other| other.proposal == drain.proposal);
        if !takes_a_turn(drain) || siblings.any(|other| has_begun(other)) {
            return GO_ON;
        }
        for (&id, reservation) in state
            .work
            .reservations_of(drain.proposal)
            .filter(|(_, reservation)| reservation.group.is_some())
        {
            let Some(entry) =
                reservation.node.as_ref().and_then(|node| state.cluster.nodes.get(node))
            else {
                continue;
            };
            let mut free = entry.node.allocatable.clone();
            free -= &entry.requested;
            for pod in reservation
                .planned_pods
                .iter()
                .filter_map(|planned| Some(PlannedPodStatus::of(state, id, planned)?.pod()))
            {
                if !free.holds(&pod.spec.requests) {
                    return give_up(AbandonReason::PlanMissed { pod: pod.key.clone() });
                }
                free -= &pod.spec.requests;
            }
        }
        GO_ON
    }

    fn await_turn(&mut self, drain: &Drain, out: &mut Output) -> Step {
        let state = self.status.state;
        wait_unless(
            out.due_or_requeue(drain.progressed + state.settings.node_delete_delay_after_taint),
        )?;
        // Until every node of the move is tainted or held, a successor could land on one of them.
        let mut siblings =
            state.work.drains.values().filter(|other| other.proposal == drain.proposal);
        wait_unless(drain.kind.is_urgent() || siblings.all(|other| other.stage > Stage::Waiting))?;
        if drain.kind.is_steered() && is_pinning(state) {
            let asked = |node: &NodeName| {
                let entry = state.cluster.nodes.get(node);
                entry.is_some_and(|entry| {
                    matches!(entry.marked, Some((Marking::Hold, _))) && !entry.node.marks.held
                })
            };
            wait_unless(!state.work.reservations_of(drain.proposal).any(|(_, reservation)| {
                !reservation.unpinned && reservation.node.as_ref().is_some_and(asked)
            }))?;
        }
        if takes_a_turn(drain) {
            wait_unless(self.busy < self.cap)?;
            self.busy += 1;
        }
        GO_ON
    }

    fn evict_workload(
        &mut self,
        name: &NodeName,
        drain: &'a Drain,
        read: &'a [Arc<Pod>],
        out: &mut Output,
    ) -> Step {
        let (state, watched) = (self.status.state, self.status.state.cluster.pods_on(name));
        let status = |pod: &Pod| drain.evictions.get(&pod.uid).map(|eviction| &eviction.status);
        let unseen = read
            .iter()
            .filter(|pod| pod.deleting.is_none() && status(pod) != Some(&EvictionStatus::Accepted));
        let pods: BTreeMap<_, _> =
            unseen.chain(watched).map(|pod| ((&pod.key, &pod.uid), pod)).collect();
        let longest_grace = Span::secs(state.settings.max_graceful_termination_sec.into());
        let mut clear = true;
        for pod in pods.into_values() {
            let lingered = || AbandonReason::PodLingered { pod: pod.key.clone() };
            let (deadline, reason) = match (rules::role(state, pod), status(pod)) {
                (Role::Stays, _) if rules::blocker(state, pod, drain.kind).is_none() => continue,
                (Role::Terminating(overdue), _) => {
                    out.due_or_requeue(overdue);
                    (drain.progressed + longest_grace.times(2) + Span::minutes(1), lingered())
                }
                (_, Some(EvictionStatus::Accepted)) => {
                    (drain.progressed + SURGE_PATIENCE, lingered())
                }
                (_, status) => {
                    if rules::blocker(state, pod, drain.kind).is_none() {
                        self.evictions.ask(name, drain, pod, out);
                    }
                    let refused = |message: &Text| AbandonReason::EvictionRefused {
                        pod: pod.key.clone(),
                        message: message.clone(),
                    };
                    let reason = if let Some(EvictionStatus::Refused(message)) = status {
                        refused(message)
                    } else {
                        lingered()
                    };
                    (
                        drain.progressed
                            + state.settings.max_pod_eviction_time.max(INSPECTION_LIFE),
                        reason,
                    )
                }
            };
            if out.due_or_requeue(deadline) {
                return give_up(reason);
            }
            clear = false;
        }
        wait_unless(clear)
    }

    /// DaemonSets' pods go last, since the others may need them. One try each is enough.
    fn evict_daemons(&mut self, name: &NodeName, drain: &Drain, out: &mut Output) -> Step {
        let (state, settings) = (self.status.state, &self.status.state.settings);
        let by_default = if drain.planned.is_empty() {
            settings.daemonset_eviction_for_empty_nodes
        } else {
            settings.daemonset_eviction_for_occupied_nodes
        };
        let daemons = state
            .cluster
            .pods_on(name)
            .iter()
            .filter(|pod| pod.is_daemon() && drain.stage < Stage::Drained);
        let mut clear = true;
        for pod in daemons.filter(|pod| {
            drain.daemons.contains(&pod.uid) && pod.spec.marks.evict_daemon.unwrap_or(by_default)
        }) {
            clear &= match (drain.evictions.get(&pod.uid), rules::overdue_at(state, pod)) {
                (_, Some(overdue)) => out.due_or_requeue(overdue),
                (None, None) => {
                    let grace_seconds = rules::grace(state, pod).0.as_secs() as u32;
                    out.emit(Action::Evict {
                        node: name.clone(),
                        pod: PodRef::from(&**pod),
                        grace_seconds,
                    });
                    false
                }
                (Some(asked), None) => {
                    matches!(asked.status, EvictionStatus::Refused(_))
                        || out.due_or_requeue(asked.at + INSPECTION_LIFE)
                }
            };
        }
        wait_unless(clear)
    }
}

fn inspect(node: &NodeName, out: &mut Output) -> Step {
    out.emit(Action::Inspect { node: node.clone() });
    WAIT
}

/// Gives up if the node or one of its pods is not what the move was planned for.
fn check(state: &State, drain: &Drain, node: &Node, pods: &[Arc<Pod>]) -> Step {
    if let Some(mark) = node.marks.protected_by.clone() {
        return give_up(AbandonReason::Protected { mark });
    }
    for pod in pods.iter().filter(|_| drain.kind != DisruptionReason::Interruption) {
        if drain
            .evictions
            .get(&pod.uid)
            .is_some_and(|eviction| eviction.status == EvictionStatus::Accepted)
        {
            continue;
        }
        if let Some(blocker) = rules::blocker(state, pod, drain.kind) {
            return give_up(AbandonReason::Blocked { pod: pod.key.clone(), blocker });
        }
        if rules::role(state, pod) == Role::Mover && !drain.planned.contains(&pod.uid) {
            return give_up(AbandonReason::PodArrived { pod: pod.key.clone() });
        }
    }
    GO_ON
}
