//! Takes each drain a step further: taint, read afresh, evict, read afresh again.

use std::{cell::OnceCell, collections::BTreeMap, ops::ControlFlow, sync::Arc};

use plimsoll_event::{
    AbandonReason, Action, Blocker, DisruptionClass, Event, Marking, Pinning, PodRef,
};
use plimsoll_model::{DRAIN_TAINT, Node, NodeName, Pod, Span};
use plimsoll_state::{Drain, EvictionStatus, Found, Stage, State};

use super::{
    availability::{nodes_to_guard, warming_workload},
    budget::{Budgets, Disrupted},
    candidate::check_enabled,
    cooldown,
    drainability::{Role, blocker, check_evictable, grace, overdue_at, role},
    eviction::Evictions,
    preemption,
    priority::Turn,
    roll,
    successors::{self, siblings},
};
use crate::{
    ClusterStatus, Condition, NodeView, Output,
    simulation::planned_pod::{
        PlannedPodStatus, barred, first_without_devices, new_nodes_are_ready,
    },
    status::limits::ResourceLimits,
};

/// A machine is removed only on a read of its node that is younger than this.
pub const INSPECTION_LIFE: Span = Span::secs(10);
const GUARD_WAIT: Span = Span::secs(5);
const INSPECTION_GAP: Span = Span::millis(200);
/// The pause before a read is made again that the API server did not answer.
const RETRY_GAP: Span = Span::secs(1);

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

pub fn advance_all(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    if state.work.drains.is_empty() {
        return;
    }
    let drains = state.work.drains.iter().filter(|(_, drain)| drain.stage < Stage::Removing);
    let is_evicting =
        |drain: &Drain| needs_a_turn(drain) && has_begun(drain) && drain.stage < Stage::Drained;
    let caps = Budgets::now(status, is_evicting, out);
    let mut drainer =
        Drainer { state, status, evictions: Evictions::new(state), caps, floors: OnceCell::new() };
    for (name, drain) in drains {
        let Some(view) = status.node(name) else { continue };
        if let ControlFlow::Break(Some(reason)) = drainer.advance(view, drain, out) {
            abandon(state, name, drain, reason, out);
        }
    }
}

pub fn abandon(
    state: &State,
    node: &NodeName,
    drain: &Drain,
    reason: AbandonReason,
    out: &mut Output,
) {
    out.emit(Event::DrainAbandoned { node: node.clone(), reason: reason.clone() });
    // The drain was not at fault, and may start again as soon as the pause is over.
    if reason != (AbandonReason::Paused {}) {
        cooldown::after_abandoning(state, node, drain, &reason, out);
    }
}

/// A pause of scale-down spares only the drain of a machine that goes whatever is done.
pub fn is_paused(state: &State, drain: &Drain) -> bool {
    let is_forced = drain.terms().class == DisruptionClass::Forced;
    if is_forced { state.full_pause() } else { state.pause() }.is_some()
}

/// Whether it must wait until few enough nodes are having their pods evicted.
fn needs_a_turn(drain: &Drain) -> bool {
    !drain.planned.is_empty() && drain.terms().counts_against_budget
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
        role(state, pod) == Role::Stays && blocker(state, pod, drain.terms()).is_none()
    };
    let watched = state.cluster.nodes.get(name).map(|entry| &entry.node);
    node.has_taint(DRAIN_TAINT)
        && [node].into_iter().chain(watched).all(|node| node.marks.protected_by.is_none())
        && pods.iter().chain(state.cluster.pods_on(name)).all(is_lost_safely)
}

struct Drainer<'a> {
    state: &'a State,
    status: &'a ClusterStatus<'a>,
    evictions: Evictions<'a>,
    /// With the nodes counted whose pods are being evicted.
    caps: Budgets<'a>,
    floors: OnceCell<ResourceLimits>,
}

impl<'a> Drainer<'a> {
    fn advance(&mut self, view: &'a NodeView<'a>, drain: &'a Drain, out: &mut Output) -> Step {
        let state = self.state;
        let name = &view.node.name;
        self.check_may_go_on(view, drain, out)?;
        check_as_planned(state, drain, view.node, state.cluster.pods_on(name))?;
        if drain.stage == Stage::Waiting {
            self.check_admission(drain, out)?;
            if !drain.terms().replacement_first || new_nodes_are_ready(self.status, drain.proposal)
            {
                self.check_floors(view, drain)?;
                let cordon = state.settings.cordon_node_before_terminating;
                out.mark(state, view.state, Marking::Taint { cordon });
            }
            return WAIT;
        }
        successors::check(state, drain, out).map_or_else(give_up, ControlFlow::Continue)?;
        if !has_begun(drain) {
            self.check_floors(view, drain)?;
            self.check_new_nodes(drain)?;
            self.await_turn(drain, out)?;
        }

        let Some(inspection) = &drain.inspection else { return inspect(name, out) };
        if let Some(calls) =
            drain.unanswered.as_ref().filter(|calls| inspection.asked <= calls.last)
        {
            wait_unless(out.due_or_requeue(calls.last + RETRY_GAP))?;
            return inspect(name, out);
        }
        let Some(Found { node: Some(node), pods }) = &inspection.found else { return WAIT };
        if !node.has_taint(DRAIN_TAINT) {
            return give_up(AbandonReason::TaintLost {});
        }
        check_as_planned(state, drain, node, pods)?;
        self.evict_workload(name, drain, pods, out)?;
        if drain.stage < Stage::Drained {
            wait_unless(warming_workload(state, drain).is_none())?;
            // Unmounting needs the CSI driver's pod, so the DaemonSets' pods stay until it is done.
            if view.node.has_volumes && view.node.ready {
                let timeout = state.settings.policy.node_downscaler.volume_detach_timeout;
                wait_unless(out.due_or_requeue(drain.pod_left + timeout))?;
            }
        }
        wait_unless(successors::unbound(state, drain).iter().all(|(from, _)| *from != Some(name)))?;
        self.evict_daemons(name, drain, out)?;
        if view.node.marks.delay_deletion && drain.stage < Stage::Drained {
            let timeout = state.settings.node_deletion_delay_timeout;
            wait_unless(out.due_or_requeue(drain.progressed + timeout))?;
        }

        let predates_evictions = drain.evictions.values().any(|last| inspection.asked < last.at);
        let is_stale = predates_evictions || inspection.asked + INSPECTION_LIFE <= state.now;
        if is_stale || !is_vacant(state, name, drain) {
            wait_unless(out.due_or_requeue(inspection.asked + INSPECTION_GAP))?;
            return inspect(name, out);
        }
        out.requeue_at(inspection.asked + INSPECTION_LIFE);
        if drain.stage < Stage::Drained {
            out.emit(Event::NodeDrained { node: name.clone() });
        }
        WAIT
    }

    fn check_may_go_on(&self, view: &NodeView<'_>, drain: &'a Drain, out: &mut Output) -> Step {
        let state = self.state;
        if let Some(failure) = &drain.failure {
            return give_up(failure.clone());
        }
        if is_paused(state, drain) {
            return give_up(AbandonReason::Paused {});
        }
        let is_shut_out = |node: Disrupted<'_>| !node.is_cleanup && self.caps.cap(node).nodes == 0;
        let is_stopped = state.halted
            || check_enabled(state).is_err()
            || (!has_begun(drain) && Disrupted::of(self.status, drain).is_some_and(is_shut_out));
        if !state.settings.policy.enabled || (is_stopped && !drain.terms().urgent) {
            return give_up(AbandonReason::Stopped {});
        }
        if !has_begun(drain) && roll::is_called_off(self.status, view, &drain.reason) {
            return give_up(AbandonReason::NoLongerDue {});
        }
        let patience = state.settings.max_pod_eviction_time.max(INSPECTION_LIFE);
        if let Some(calls) = &drain.unanswered
            && out.due_or_requeue(calls.since + patience)
        {
            return give_up(AbandonReason::CallFailed { message: calls.message.clone() });
        }
        if state.is_synced() || drain.terms().urgent {
            GO_ON
        } else if out.due_or_requeue(state.cloud.link_lost + patience) {
            give_up(AbandonReason::CloudLost {})
        } else {
            wait_unless(has_begun(drain))
        }
    }

    /// A node at a minimum was to have a successor bought first. If that did not come, or does not
    /// work, the node cannot be spared.
    fn check_floors(&self, view: &NodeView<'_>, drain: &Drain) -> Step {
        let terms = drain.terms();
        if !(terms.may_pass_floor && terms.replacement_first) {
            return GO_ON;
        }
        let mut floors = (self.floors)
            .get_or_init(|| ResourceLimits::working_floors(self.status, Stage::Tainted))
            .clone();
        if drain.stage >= Stage::Tainted {
            floors.give_back_node(self.status, view);
        }
        let is_successor = |other: &NodeView<'_>| {
            other.condition == Condition::Ready
                && other.state.bought.is_some_and(|(id, _)| id.proposal == drain.proposal)
        };
        let mut peers = self.status.group_of(view).into_iter().flat_map(|group| &group.nodes);
        if peers.any(|&index| is_successor(&self.status.nodes[index])) {
            floors.count_all_nodes();
        }
        let passed = floors.passed_by_node(self.status, view);
        passed.map_or(GO_ON, |limit| give_up(AbandonReason::AtMinimum(limit)))
    }

    /// A new node gets its start-up time to lose the taints and gain the labels that its pods need.
    fn check_admission(&self, drain: &Drain, out: &mut Output) -> Step {
        let reservations = self.state.work.reservations_of(drain.proposal).map(|(_, r)| r);
        for reservation in
            reservations.filter(|r| r.group.is_some() && drain.terms().replacement_first)
        {
            if let Some(view) = reservation.node.as_ref().and_then(|node| self.status.node(node))
                && view.condition == Condition::Ready
                && let Some(pod) = barred(view, reservation)
                && out.due_or_requeue(self.status.startup_deadline(view))
            {
                return give_up(AbandonReason::PlanMissed { pod: pod.key.clone() });
            }
        }
        GO_ON
    }

    /// Other pods may have taken a machine that the disruption bought, while it was not held.
    fn check_new_nodes(&self, drain: &Drain) -> Step {
        let state = self.state;
        // Once pods move they may take each other's places, and the sums no longer hold.
        if !needs_a_turn(drain) || siblings(state, drain).any(|(_, other)| has_begun(other)) {
            return GO_ON;
        }
        for (&id, reservation) in state.work.reservations_of(drain.proposal) {
            let (Some(_), Some(node)) = (&reservation.group, &reservation.node) else { continue };
            let Some(entry) = state.cluster.nodes.get(node) else { continue };
            let mut free = entry.free();
            let planned: Vec<_> = PlannedPodStatus::all(state, id, reservation).collect();
            if preemption::clears_the_node(state, reservation) {
                preemption::squatters(state, reservation)
                    .for_each(|pod| free += &pod.spec.requests);
            }
            if let Some(pod) = first_without_devices(state, node, &planned) {
                return give_up(AbandonReason::PlanMissed { pod: pod.key.clone() });
            }
            for planned in planned {
                let pod = planned.pod();
                if !free.holds(&pod.spec.requests) {
                    return give_up(AbandonReason::PlanMissed { pod: pod.key.clone() });
                }
                free -= &pod.spec.requests;
            }
        }
        GO_ON
    }

    fn await_turn(&mut self, drain: &'a Drain, out: &mut Output) -> Step {
        let state = self.state;
        let terms = drain.terms();
        let delay = state.settings.node_delete_delay_after_taint;
        wait_unless(out.due_or_requeue(drain.progressed + delay))?;
        // Until every node of the disruption is tainted or held, a successor could land on one.
        wait_unless(
            terms.urgent || siblings(state, drain).all(|(_, other)| other.stage > Stage::Waiting),
        )?;
        if terms.pinning == Pinning::All && self.status.can_pin() {
            let is_being_held = |node: &NodeName| {
                state.cluster.nodes.get(node).is_some_and(|entry| {
                    entry.marked.is_some_and(|(last, _)| last.holds()) && !entry.node.is_held()
                })
            };
            let mut reservations = state.work.reservations_of(drain.proposal);
            wait_unless(
                !reservations
                    .any(|(_, r)| !r.unpinned && r.node.as_ref().is_some_and(is_being_held)),
            )?;
        }
        if let Some(node) = Disrupted::of(self.status, drain).filter(|_| needs_a_turn(drain)) {
            wait_unless(self.caps.check(node).is_ok())?;
            self.caps.spend(node);
        }
        GO_ON
    }

    /// `read` are the pods that the last inspection found.
    fn evict_workload(
        &mut self,
        name: &NodeName,
        drain: &'a Drain,
        read: &'a [Arc<Pod>],
        out: &mut Output,
    ) -> Step {
        let state = self.state;
        let settings = &state.settings;
        let not_yet_evicted =
            read.iter().filter(|pod| pod.deleting.is_none() && !drain.has_evicted(&pod.uid));
        // Where both have a pod, the watch's version is the later.
        let pods = not_yet_evicted.chain(state.cluster.pods_on(name));
        let pods: BTreeMap<_, _> = pods.map(|pod| ((&pod.key, &pod.uid), pod)).collect();
        // A budget, or the rule of the last Ready pod, gives way only once successors are Ready.
        let patience = match warming_workload(state, drain) {
            Some(_) => settings.policy.node_downscaler.rollout_timeout,
            None => Span::ZERO,
        };
        let turn = Turn::of(state, drain, pods.values().map(|&pod| &**pod));
        let mut is_clear = true;
        for pod in pods.into_values() {
            let may_go = blocker(state, pod, drain.terms()).is_none();
            let mut reason = AbandonReason::PodLingered { pod: pod.key.clone() };
            let timeout = match role(state, pod) {
                Role::Stays if may_go => continue,
                Role::Terminating(overdue) => {
                    out.requeue_at(overdue);
                    let longest = settings.drain_tier(pod.spec.priority).grace_seconds;
                    Span::secs(u64::from(longest) * 2 + 60)
                }
                // Its Deployment is being rolled, and the new pod is not ready yet.
                _ if drain.has_evicted(&pod.uid) => {
                    settings.policy.node_downscaler.rollout_timeout.max(INSPECTION_LIFE)
                }
                // A pod of a lower tier is still there, and its own time is running.
                _ if turn.is_later(state, pod) => continue,
                _ => {
                    if self.evictions.is_last_ready(pod, drain.terms()) {
                        let blocker = Blocker::LastReadyPod {};
                        reason = AbandonReason::Blocked { pod: pod.key.clone(), blocker };
                    } else if may_go && is_guarded(state, drain, pod, out) {
                        self.evictions.ask(name, drain, pod, out);
                    }
                    let last = drain.evictions.get(&pod.uid).map(|last| last.status.clone());
                    if let Some(EvictionStatus::Refused(message)) = last {
                        reason = AbandonReason::EvictionRefused { pod: pod.key.clone(), message };
                    }
                    settings.max_pod_eviction_time.max(INSPECTION_LIFE).max(patience)
                }
            };
            if out.due_or_requeue(drain.progressed.max(drain.warmed).max(turn.since) + timeout) {
                return give_up(reason);
            }
            is_clear = false;
        }
        wait_unless(is_clear)
    }

    /// DaemonSets' pods go last, since the others may need them. One try each is enough.
    fn evict_daemons(&mut self, name: &NodeName, drain: &Drain, out: &mut Output) -> Step {
        let state = self.state;
        if drain.stage >= Stage::Drained {
            return GO_ON;
        }
        let by_default = if drain.planned.is_empty() {
            state.settings.daemonset_eviction_for_empty_nodes
        } else {
            state.settings.daemonset_eviction_for_occupied_nodes
        };
        let is_to_go = |pod: &&Arc<Pod>| {
            drain.daemons.contains(&pod.uid) && pod.spec.marks.evict_daemon.unwrap_or(by_default)
        };
        let mut is_clear = true;
        for pod in state.cluster.pods_on(name).iter().filter(is_to_go) {
            is_clear &= match (drain.evictions.get(&pod.uid), overdue_at(state, pod)) {
                (_, Some(overdue)) => out.due_or_requeue(overdue),
                (Some(last), None) if matches!(last.status, EvictionStatus::Refused(_)) => true,
                (Some(last), None) => out.due_or_requeue(last.at + INSPECTION_LIFE),
                (None, None) => {
                    let grace_seconds = grace(state, pod).0.as_secs() as u32;
                    let pod = PodRef::from(&**pod);
                    out.emit(Action::Evict {
                        node: name.clone(),
                        pod,
                        grace_seconds,
                        bypass_pdb: false,
                    });
                    false
                }
            };
        }
        wait_unless(is_clear)
    }
}

/// Whether the holds that keep the pod's successor apart from its siblings are on, or not to be had.
fn is_guarded(state: &State, drain: &Drain, pod: &Pod, out: &mut Output) -> bool {
    let mut reservations = state.work.reservations_of(drain.proposal).map(|(_, r)| r);
    let own =
        reservations.find(|r| r.planned_pods.iter().any(|planned| planned.pod.uid == pod.uid));
    let guarded = own.map(|own| nodes_to_guard(state, pod, drain.terms(), own.node.as_ref()));
    guarded.iter().flatten().all(|entry| entry.node.is_held())
        || out.due_or_requeue(drain.progressed.max(drain.warmed) + GUARD_WAIT)
}

fn inspect(node: &NodeName, out: &mut Output) -> Step {
    out.emit(Action::Inspect { node: node.clone() });
    WAIT
}

/// Gives up if the node or one of its pods is not what the disruption was planned for.
fn check_as_planned(state: &State, drain: &Drain, node: &Node, pods: &[Arc<Pod>]) -> Step {
    if let Some(mark) = node.marks.protected_by.clone() {
        return give_up(AbandonReason::Protected { mark });
    }
    if drain.terms().best_effort {
        return GO_ON;
    }
    for pod in pods.iter().filter(|pod| !drain.has_evicted(&pod.uid)) {
        if let Some(blocker) = blocker(state, pod, drain.terms()) {
            return give_up(AbandonReason::Blocked { pod: pod.key.clone(), blocker });
        }
        let is_unplanned = match role(state, pod) {
            Role::Mover => !drain.planned.contains(&pod.uid),
            // Each that is evicted would be followed by another.
            Role::Expendable => check_evictable(state, pod).is_err(),
            _ => false,
        };
        if is_unplanned {
            return give_up(AbandonReason::PodArrived { pod: pod.key.clone() });
        }
    }
    GO_ON
}
