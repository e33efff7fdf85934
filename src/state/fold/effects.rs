//! Folds intents and their outcomes.

use plimsoll_event::{AbandonReason, Action, Marking, Outcome, Overtaking, PodRef};
use plimsoll_model::{Failure, FailureClass, GroupId, MachineId, NodeName, ObjectKey, Seq};

use crate::{EvictionStatus, Found, Stage, State, drains::Step};

impl State {
    pub(super) fn intend(&mut self, action: &Action) {
        if let Action::Remove { machines, .. } = action
            && let Some(node) = machines.iter().find_map(|machine| self.undrained_node(machine))
        {
            // A pod can arrive after the decider's read. With no open intent, no call is made.
            return self.overtake(Overtaking::NotDrained { node });
        }
        self.work.intents.insert(self.seq, action.clone());
        match action {
            Action::Grow { group, .. }
            | Action::Cancel { group, .. }
            | Action::Remove { group, .. }
            | Action::DeleteGroup { group } => self.begin_write(group, action),
            Action::CreateGroup { spec } => {
                if let Some(creation) = self.work.creations.get_mut(&spec.name) {
                    creation.asked = Some(self.now);
                }
            }
            Action::Mark { node, marking } => self.note_marking(node, *marking),
            Action::Label { node, .. } => self.note_labelling(node),
            Action::Bind { node, pods } => self.assume(pods, Some(node)),
            Action::Rank { .. } => {}
            Action::Report { object, uid, status } => self.begin_report(object, uid, status),
            Action::Inspect { node } => self.step_drain(node, Step::InspectionAsked),
            Action::Evict { node, pod, .. } => {
                let watched = self.cluster.pods.get(&pod.key);
                if watched.is_some_and(|seen| seen.uid == pod.uid && seen.deleting.is_none()) {
                    self.cluster.evicting.insert(pod.key.clone(), self.now);
                }
                self.ask_to_leave(node, pod, None);
            }
            Action::Restart { node, pod, deployment } => {
                self.ask_to_leave(node, pod, Some(deployment));
            }
        }
    }

    fn undrained_node(&self, machine: &MachineId) -> Option<NodeName> {
        let name = &self.node_of(machine)?.node.name;
        let mut pods = self.cluster.pods_on(name).iter();
        let is_drained = self.work.drains.get(name).is_some_and(|d| d.stage == Stage::Drained)
            && pods.all(|pod| pod.is_node_local() || pod.deleting.is_some());
        (!is_drained).then(|| name.clone())
    }

    fn ask_to_leave(&mut self, node: &NodeName, pod: &PodRef, rolled: Option<&ObjectKey>) {
        self.step_drain(node, Step::Eviction(&pod.uid, EvictionStatus::Asked));
        if let Some(drain) = self.work.drains.get(node) {
            self.work.vacate(drain.proposal, &pod.uid, rolled);
        }
    }

    pub(super) fn conclude(&mut self, intent: Seq, outcome: &Outcome) {
        let Some(action) = self.work.intents.remove(&intent) else { return };
        let done = *outcome == Outcome::Done {};
        let failed = || {
            let message = format!("{action}: {outcome}").into();
            match outcome {
                Outcome::DryRun {} => Step::CallFailed(AbandonReason::DryRun {}),
                _ if outcome.may_pass() => Step::CallUnanswered(message),
                _ => Step::CallFailed(AbandonReason::CallFailed { message }),
            }
        };
        match &action {
            Action::Grow { group, .. }
            | Action::Cancel { group, .. }
            | Action::Remove { group, .. }
            | Action::DeleteGroup { group } => self.answer_write(intent, group, &action, outcome),
            Action::CreateGroup { spec } => {
                if !done && *outcome != (Outcome::DryRun {}) {
                    self.work.creations.remove(&spec.name);
                    self.fail(&GroupId(spec.name.clone()), as_failure(outcome));
                }
            }
            Action::Mark { node, marking } => {
                self.note_marking(node, *marking);
                match marking {
                    Marking::Taint { .. } if done => self.step_drain(node, Step::Tainted),
                    Marking::Taint { .. } => self.step_drain(node, failed()),
                    _ if marking.holds() && !done => self.work.unpin(node),
                    _ => {}
                }
            }
            Action::Label { node, .. } => self.note_labelling(node),
            // After a conflict too, the watch is about to show each pod bound or gone.
            Action::Bind { node, .. } if done || matches!(outcome, Outcome::Conflict { .. }) => {
                self.work.note_progress(node, self.now);
            }
            Action::Bind { node, pods } => {
                self.assume(pods, None);
                self.work.unpin(node);
            }
            Action::Rank { .. } => {}
            Action::Report { object, .. } => self.end_report(object, intent, outcome),
            Action::Inspect { node: name } => match outcome {
                Outcome::Inspected { node, pods } => {
                    let found = Found { node: node.clone(), pods: pods.clone() };
                    self.step_drain(name, Step::Inspected(found));
                }
                _ => self.step_drain(name, failed()),
            },
            Action::Evict { node, pod, .. } | Action::Restart { node, pod, .. } => {
                if !done && !matches!(outcome, Outcome::Unknown { .. }) {
                    self.cluster.forget_eviction(&pod.key);
                }
                let status = match outcome {
                    Outcome::Done {} => EvictionStatus::Accepted,
                    _ => EvictionStatus::Refused(outcome.to_string().into()),
                };
                self.step_drain(node, Step::Eviction(&pod.uid, status));
            }
        }
    }

    fn assume(&mut self, pods: &[PodRef], node: Option<&NodeName>) {
        for pod in pods {
            if let Some(waiting) = self.cluster.unbound.get_mut(&pod.key)
                && waiting.pod.uid == pod.uid
            {
                waiting.assumed = node.cloned();
            }
        }
    }

    fn note_labelling(&mut self, node: &NodeName) {
        if let Some(node) = self.cluster.node_mut(node) {
            node.labelled = Some(self.now);
        }
    }

    fn note_marking(&mut self, node: &NodeName, marking: Marking) {
        if let Some(node) = self.cluster.node_mut(node) {
            node.marked = Some((marking, self.now));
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
