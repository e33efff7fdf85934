//! Folds intents and their outcomes.

use plimsoll_event::*;
use plimsoll_model::*;

use crate::{Answer, Eviction, EvictionStatus, Found, Inspection, Stage, State, Write};

/// Long enough for the next poll to show what a write ran into.
const REST_AFTER_CONFLICT: Span = Span::secs(1);
const REST_AFTER_THROTTLING: Span = Span::secs(10);

impl State {
    pub(super) fn intend(&mut self, action: &Action) {
        let (seq, now) = (self.seq, self.now);
        if let Action::Remove { machines, .. } = action
            && !machines.iter().all(|machine| self.may_remove(machine))
        {
            // The decision was overtaken. With no open intent, no call is made.
            return;
        }
        self.work.intents.insert(seq, action.clone());
        if let Some(group) = action.group().and_then(|id| self.cloud.group_mut(id)) {
            group.write =
                Some(Write { intent: seq, action: action.clone(), answer: None, confirmed: false });
        }
        match action {
            Action::Grow { group, from, to } => {
                self.order_reservations(group, to.saturating_sub(*from))
            }
            Action::Remove { machines, .. } => {
                for node in self.nodes_of(machines) {
                    self.advance_drain(&node, Stage::Removing);
                    self.set_deleting(&node, true);
                }
            }
            Action::CreateGroup { spec } => {
                if let Some(creation) = self.work.creations.get_mut(&spec.name) {
                    creation.asked = Some(now);
                }
            }
            Action::Mark { node, marking } => self.note_marking(node, *marking),
            Action::Bind { node, pods } => self.assume(pods, Some(node)),
            Action::Inspect { node } => {
                if let Some(drain) = self.work.drain_mut(node) {
                    // The time that it waited for its turn does not count against its evictions.
                    if drain.inspection.is_none() {
                        drain.progressed = now;
                    }
                    drain.inspection = Some(Inspection { asked: now, found: None });
                }
            }
            Action::Evict { node, pod, .. } | Action::Restart { node, pod, .. } => {
                self.advance_drain(node, Stage::Evicting);
                if let Some(proposal) = self.note_eviction(node, &pod.uid, EvictionStatus::Asked) {
                    let rolled = if let Action::Restart { deployment, .. } = action {
                        Some(deployment)
                    } else {
                        None
                    };
                    self.work.vacate(proposal, &pod.uid, rolled);
                }
            }
            Action::Cancel { .. } | Action::DeleteGroup { .. } => {}
        }
    }

    /// A machine with a node may go only while that node is drained.
    fn may_remove(&self, machine: &MachineId) -> bool {
        self.node_of(machine).is_none_or(|node| {
            let name = &node.node.name;
            self.work.drains.get(name).is_some_and(|drain| drain.stage == Stage::Drained)
                && self
                    .cluster
                    .pods_on(name)
                    .iter()
                    .all(|pod| pod.is_node_local() || pod.deleting.is_some())
        })
    }

    pub(super) fn conclude(&mut self, intent: Seq, outcome: &Outcome) {
        let Some(action) = self.work.intents.remove(&intent) else { return };
        let (now, done) = (self.now, *outcome == Outcome::Done {});
        let failure = || match outcome {
            Outcome::DryRun {} => AbandonReason::DryRun {},
            _ => AbandonReason::CallFailed { message: format!("{action}: {outcome}").into() },
        };
        match &action {
            Action::CreateGroup { spec } => match outcome {
                Outcome::Done {} | Outcome::DryRun {} => {}
                _ => {
                    self.work.creations.remove(&spec.name);
                    self.fail(&GroupId(spec.name.clone()), as_failure(outcome));
                }
            },
            Action::Mark { node, marking } => {
                self.note_marking(node, *marking);
                match marking {
                    Marking::Taint { .. } if done => self.advance_drain(node, Stage::Tainted),
                    Marking::Taint { .. } => self.fail_drain(node, failure()),
                    Marking::Hold if !done => self.unpin(node),
                    _ => {}
                }
            }
            Action::Bind { node, .. } if done => {
                self.work.update_reservations(
                    |_, reservation| reservation.node.as_ref() == Some(node),
                    |reservation| reservation.progressed = now,
                );
            }
            Action::Bind { node, pods } => {
                self.assume(pods, None);
                self.unpin(node);
            }
            Action::Inspect { node: name } => match (outcome, self.work.drain_mut(name)) {
                (Outcome::Inspected { node, pods }, Some(drain)) => {
                    if let Some(inspection) = &mut drain.inspection {
                        inspection.found = Some(Found { node: node.clone(), pods: pods.clone() });
                    }
                }
                _ => self.fail_drain(name, failure()),
            },
            Action::Evict { node, pod, .. } | Action::Restart { node, pod, .. } => {
                let refused = || EvictionStatus::Refused(outcome.to_string().into());
                self.note_eviction(
                    node,
                    &pod.uid,
                    if done { EvictionStatus::Accepted } else { refused() },
                );
            }
            Action::Grow { group, .. }
            | Action::Cancel { group, .. }
            | Action::Remove { group, .. }
            | Action::DeleteGroup { group } => self.answer_write(intent, group, &action, outcome),
        }
    }

    fn answer_write(&mut self, intent: Seq, id: &GroupId, action: &Action, outcome: &Outcome) {
        let now = self.now;
        let rest = match outcome {
            Outcome::Conflict { .. } => REST_AFTER_CONFLICT,
            Outcome::Failed { failure } if failure.class == FailureClass::Throttled => {
                REST_AFTER_THROTTLING
            }
            _ => self.settings.scale_down_delay_after_failure.max(REST_AFTER_THROTTLING),
        };
        let Some(group) = self.cloud.group_mut(id) else { return };
        let Some(write) = group.write.as_mut().filter(|write| write.intent == intent) else {
            return;
        };
        let answer = match outcome {
            Outcome::Done {} => Answer::Accepted,
            Outcome::Unknown { .. } | Outcome::Inspected { .. } => Answer::Lost,
            Outcome::DryRun {} if matches!(action, Action::Grow { .. }) => {
                group.write = None;
                return self.work.update_reservations(
                    |_, reservation| reservation.order == Some(intent),
                    |reservation| reservation.dry_run = true,
                );
            }
            Outcome::DryRun {} | Outcome::Conflict { .. } | Outcome::Failed { .. } => {
                (group.write, group.rest_until) = (None, now + REST_AFTER_CONFLICT);
                match action {
                    Action::Grow { .. } => {}
                    Action::Cancel { .. } => group.cancel_after = now + rest,
                    _ => group.remove_after = now + rest,
                }
                let failure =
                    matches!(outcome, Outcome::Failed { .. }).then(|| as_failure(outcome));
                return self.undo_write(intent, id, action, failure);
            }
        };
        write.answer = Some((answer, now));
        if let (Action::Remove { machines, .. }, Answer::Accepted) = (action, answer) {
            for machine in machines {
                if let Some(machine) = group.machines.get_mut(machine) {
                    machine.removed = Some(now);
                }
            }
            group.reconcile(now);
        }
    }

    /// Time that passed in one leap, as when the clock jumped or the process was frozen, gave the
    /// cloud no chance to be seen, and so does not count against a write.
    pub(super) fn restart_settling(&mut self, now: Timestamp) {
        let groups = self.cloud.groups.iter();
        let writing = groups.filter(|(_, group)| group.write.is_some()).map(|(id, _)| id.clone());
        for id in writing.collect::<Vec<_>>() {
            let write = self.cloud.group_mut(&id).and_then(|group| group.write.as_mut());
            if let Some((_, at)) = write.and_then(|write| write.answer.as_mut()) {
                *at = now;
            }
        }
    }

    pub(super) fn settle(&mut self, intent: Seq, id: &GroupId, confirmed: bool) {
        let now = self.now;
        let Some(group) = self.cloud.group_mut(id) else { return };
        let Some(write) = group.write.take_if(|write| write.intent == intent) else { return };
        match (&write.action, confirmed || write.confirmed) {
            (Action::Grow { .. }, true) => group.last_added = Some(now),
            (Action::Remove { .. }, true) => group.last_removed = Some(now),
            (_, true) => {}
            (action, false) => {
                let blamed = matches!(write.answer, Some((Answer::Accepted | Answer::Lost, _)));
                let failure =
                    || Failure::new(FailureClass::Timeout, format!("the cloud did not {action}"));
                self.undo_write(intent, id, action, blamed.then(failure));
            }
        }
    }

    pub(super) fn lapse(&mut self, id: &GroupId, machines: &[MachineId]) {
        let now = self.now;
        let Some(group) = self.cloud.group_mut(id) else { return };
        for machine in machines {
            if let Some(machine) = group.machines.get_mut(machine) {
                machine.removed = None;
            }
        }
        group.reconcile(now);
        let failure = Failure::new(FailureClass::Timeout, "the cloud did not remove the machine");
        self.undo_write(
            self.seq,
            id,
            &Action::Remove { group: id.clone(), machines: machines.into() },
            Some(failure),
        );
    }

    /// Takes back what rested on a write that did not happen.
    fn undo_write(
        &mut self,
        intent: Seq,
        group: &GroupId,
        action: &Action,
        failure: Option<Failure>,
    ) {
        match action {
            Action::Grow { .. } => {
                self.work.drop_reservations(|_, reservation| {
                    reservation.order == Some(intent) && reservation.node.is_none()
                });
                if let Some(failure) = failure {
                    self.fail(group, failure);
                }
            }
            Action::Remove { machines, .. } => {
                let lasting = failure.filter(|failure| failure.class != FailureClass::Throttled);
                for node in self.nodes_of(machines) {
                    self.set_deleting(&node, false);
                    let Some(drain) = self.work.drain_mut(&node) else { continue };
                    (drain.stage, drain.inspection) = (Stage::Evicting, None);
                    drain.failure = lasting
                        .as_ref()
                        .map(|f| AbandonReason::CallFailed { message: f.message.clone() });
                }
            }
            _ => {}
        }
    }

    fn order_reservations(&mut self, group: &GroupId, count: u32) {
        let unordered = self.work.reservations.iter().filter(|(_, reservation)| {
            reservation.order.is_none() && reservation.group.as_ref() == Some(group)
        });
        let (seq, now) = (self.seq, self.now);
        for id in unordered.map(|(id, _)| *id).take(count as usize).collect::<Vec<_>>() {
            if let Some(reservation) = self.work.reservation_mut(&id) {
                (reservation.order, reservation.progressed) = (Some(seq), now);
            }
        }
    }

    fn nodes_of(&self, machines: &[MachineId]) -> Vec<NodeName> {
        machines
            .iter()
            .filter_map(|machine| Some(self.node_of(machine)?.node.name.clone()))
            .collect()
    }

    fn assume(&mut self, pods: &[PodRef], node: Option<&NodeName>) {
        for pod in pods {
            if let Some(waiting) =
                self.cluster.unbound.get_mut(&pod.key).filter(|w| w.pod.uid == pod.uid)
            {
                waiting.assumed = node.cloned();
            }
        }
    }

    fn set_deleting(&mut self, node: &NodeName, deleting: bool) {
        if let Some(node) = self.cluster.node_mut(node) {
            node.deleting = deleting;
        }
    }

    fn unpin(&mut self, node: &NodeName) {
        self.work.update_reservations(
            |_, reservation| reservation.node.as_ref() == Some(node),
            |reservation| reservation.unpinned = true,
        );
    }

    fn note_marking(&mut self, node: &NodeName, marking: Marking) {
        let now = self.now;
        if let Some(node) = self.cluster.node_mut(node) {
            node.marked = Some((marking, now));
        }
    }

    /// Returns the move that the eviction is part of.
    fn note_eviction(&mut self, node: &NodeName, pod: &Uid, status: EvictionStatus) -> Option<Seq> {
        let now = self.now;
        let drain = self.work.drain_mut(node)?;
        if status == EvictionStatus::Accepted {
            drain.progressed = now;
        }
        drain.evictions.insert(pod.clone(), Eviction { at: now, status });
        Some(drain.proposal)
    }

    fn fail_drain(&mut self, node: &NodeName, reason: AbandonReason) {
        if let Some(drain) = self.work.drain_mut(node) {
            drain.failure.get_or_insert(reason);
        }
    }
}

fn as_failure(outcome: &Outcome) -> Failure {
    match outcome {
        Outcome::Failed { failure } => failure.clone(),
        Outcome::Conflict { message } => Failure::new(FailureClass::Throttled, message),
        _ => Failure::new(FailureClass::Timeout, outcome.to_string()),
    }
}
