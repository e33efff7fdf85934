//! A write to a group in the cloud, from its intent until it has settled.

use plimsoll_event::{AbandonReason, Action, Outcome};
use plimsoll_model::{Failure, FailureClass, GroupId, MachineId, NodeName, Seq, Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{GroupState, State, drains::Step};

/// The one write to a group that is in flight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub intent: Seq,
    pub action: Action,
    pub answer: Option<(Answer, Timestamp)>,
    /// The cloud has been seen to have done it.
    pub confirmed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Accepted,
    /// The call timed out, or its reply made no sense.
    Lost,
    /// The process that made the call is gone.
    Orphaned,
}

/// When a group's writes were last rejected or skipped, so that retries can be spaced out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rejections {
    pub any: Option<Timestamp>,
    pub cancel: Option<(Timestamp, Outcome)>,
    /// Of machines, or of the group itself.
    pub removal: Option<(Timestamp, Outcome)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedRemoval {
    pub at: Timestamp,
    pub message: Text,
    /// How many have failed in a row.
    pub count: u32,
}

impl GroupState {
    pub fn is_being_deleted(&self) -> bool {
        self.write.as_ref().is_some_and(|write| matches!(write.action, Action::DeleteGroup { .. }))
    }
}

impl State {
    pub(crate) fn begin_write(&mut self, id: &GroupId, action: &Action) {
        let intent = self.seq;
        // One is still open only if its end was in a record that this version cannot read.
        if let Some(last) = self.cloud.groups.get(id).and_then(|group| group.write.as_ref()) {
            self.settle_write(last.intent, id, false);
        }
        if let Some(group) = self.cloud.group_mut(id) {
            group.write =
                Some(Write { intent, action: action.clone(), answer: None, confirmed: false });
            group.note_resize(action, self.now);
        }
        match action {
            Action::Grow { from, to, .. } => {
                self.work.note_order(intent, id, to.saturating_sub(*from), self.now);
            }
            Action::Remove { machines, .. } => {
                for node in self.nodes_of(machines) {
                    self.step_drain(&node, Step::RemovalAsked);
                    self.set_deleting(&node, true);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn answer_write(
        &mut self,
        intent: Seq,
        id: &GroupId,
        action: &Action,
        outcome: &Outcome,
    ) {
        let now = self.now;
        let Some(group) = self.cloud.group_mut(id) else { return };
        let Some(write) = group.write.as_mut().filter(|write| write.intent == intent) else {
            return;
        };
        match (outcome, action) {
            (Outcome::Done {}, _) => {
                write.answer = Some((Answer::Accepted, now));
                if let Action::Remove { machines, .. } = action {
                    group.set_removed(machines, Some(now), now);
                }
            }
            (Outcome::Unknown { .. } | Outcome::Inspected { .. }, _) => {
                write.answer = Some((Answer::Lost, now));
            }
            (Outcome::DryRun {}, Action::Grow { .. }) => {
                group.write = None;
                group.forget_resize();
                self.work.note_dry_run(intent);
            }
            (Outcome::DryRun {} | Outcome::Conflict { .. } | Outcome::Failed { .. }, _) => {
                group.write = None;
                group.rejected.any = Some(now);
                match action {
                    Action::Grow { .. } => {}
                    Action::Cancel { .. } => group.rejected.cancel = Some((now, outcome.clone())),
                    _ => group.rejected.removal = Some((now, outcome.clone())),
                }
                let failure = match outcome {
                    Outcome::Failed { failure } => Some(failure.clone()),
                    _ => None,
                };
                self.undo_write(intent, id, action, failure);
            }
        }
    }

    /// For each write in flight for which `answer` returns one, records that answer as given now.
    /// This restarts the wait for the cloud to show the write.
    pub(crate) fn restamp_writes(&mut self, answer: impl Fn(&Write) -> Option<Answer>) {
        let now = self.now;
        for (id, group) in &self.cloud.groups.clone() {
            if let Some(answer) = group.write.as_ref().and_then(&answer)
                && let Some(write) = self.cloud.group_mut(id).and_then(|g| g.write.as_mut())
            {
                write.answer = Some((answer, now));
            }
        }
    }

    pub(crate) fn restamp_write(&mut self, id: &GroupId) {
        let write = self.cloud.group_mut(id).and_then(|group| group.write.as_mut());
        if let Some((_, at)) = write.and_then(|write| write.answer.as_mut()) {
            *at = self.now;
        }
    }

    pub(crate) fn settle_write(&mut self, intent: Seq, id: &GroupId, confirmed: bool) {
        let now = self.now;
        let Some(group) = self.cloud.group_mut(id) else { return };
        let Some(write) = group.write.take_if(|write| write.intent == intent) else { return };
        match (&write.action, confirmed || write.confirmed) {
            (Action::Grow { .. }, true) => group.last_added = Some(now),
            (Action::Remove { .. }, true) => {
                group.last_removed = Some(now);
                group.removal_failed = None;
            }
            (_, true) => {}
            (action, false) => {
                // An orphaned call may never have been made, which is no fault of the cloud's.
                let was_made = matches!(write.answer, Some((Answer::Accepted | Answer::Lost, _)));
                let failure =
                    || Failure::new(FailureClass::Timeout, format!("the cloud did not {action}"));
                self.undo_write(intent, id, action, was_made.then(failure));
            }
        }
    }

    pub(crate) fn lapse_removal(&mut self, id: &GroupId, machines: &[MachineId]) {
        let now = self.now;
        let Some(group) = self.cloud.group_mut(id) else { return };
        group.set_removed(machines, None, now);
        let failure = Failure::new(FailureClass::Timeout, "the cloud did not remove the machine");
        self.undo_removal(id, machines, Some(failure));
    }

    /// Takes back what depended on a write that did not happen.
    fn undo_write(&mut self, intent: Seq, id: &GroupId, action: &Action, failure: Option<Failure>) {
        if let Some(group) = self.cloud.group_mut(id) {
            group.forget_resize();
        }
        match action {
            Action::Grow { .. } => {
                self.drop_reservations(|r| r.order == Some(intent) && r.node.is_none());
                if let Some(failure) = failure {
                    self.fail(id, failure);
                }
            }
            Action::Remove { machines, .. } => self.undo_removal(id, machines, failure),
            _ => {}
        }
    }

    fn undo_removal(&mut self, id: &GroupId, machines: &[MachineId], failure: Option<Failure>) {
        let lasting = failure.filter(|failure| failure.class != FailureClass::Throttled);
        let nodes = self.nodes_of(machines);
        if let Some(failure) = lasting.as_ref().filter(|f| f.class == FailureClass::Misconfigured)
            && !nodes.is_empty()
            && let Some(group) = self.cloud.group_mut(id)
        {
            let count =
                group.removal_failed.as_ref().map_or(1, |last| last.count.saturating_add(1));
            let message = failure.message.clone();
            group.removal_failed = Some(FailedRemoval { at: self.now, message, count });
        }
        let reason = lasting.map(|failure| AbandonReason::CallFailed { message: failure.message });
        for node in nodes {
            self.set_deleting(&node, false);
            self.step_drain(&node, Step::RemovalFailed(reason.clone()));
        }
    }

    fn nodes_of(&self, machines: &[MachineId]) -> Vec<NodeName> {
        let nodes = machines.iter().filter_map(|machine| self.node_of(machine));
        nodes.map(|entry| entry.node.name.clone()).collect()
    }

    fn set_deleting(&mut self, node: &NodeName, deleting: bool) {
        if let Some(node) = self.cluster.node_mut(node) {
            node.deleting = deleting;
        }
    }
}
