//! Which of Cluster Autoscaler's Events each record stands for.

use plimsoll_cluster::PRIORITIES_NAME;
use plimsoll_config::Expander;
use plimsoll_decide::{ClusterStatus, unknown_pools};
use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Link, State};
use regex::Regex;

use super::recorder::{
    Queue,
    Severity::{self, Normal, Warning},
    Subject,
};

pub struct Notes {
    queue: Queue,
    /// `None` if there is no status ConfigMap to record Events on.
    status: Option<ObjectKey>,
    priorities: ObjectKey,
}

impl Notes {
    pub fn new(queue: Queue, status: Option<ObjectKey>, namespace: &str) -> Self {
        Self { queue, status, priorities: ObjectKey::new(namespace, PRIORITIES_NAME) }
    }

    /// `before` and `state` are the states on either side of the event's batch.
    pub fn take(&self, event: &Event, before: &State, state: &State) {
        if matches!(
            event,
            Event::Configured { .. } | Event::CloudSynced {} | Event::GroupGone { .. }
        ) {
            self.check_pools(state);
        }
        let warn = |reason| self.on_cluster(Warning, reason, &event.to_string());
        match event {
            Event::PodsWaiting { pods, reason } => self.waiting(pods, reason, state),
            Event::Planned { .. } => self.check_priorities(state),
            Event::ObjectSeen { id, .. } if id.kind == Kind::Priorities => {
                self.check_priorities(state)
            }
            Event::Outcome { intent, action, outcome: Outcome::Done {} } => {
                self.done(*intent, action, before)
            }
            Event::Outcome {
                action,
                outcome: Outcome::Failed { .. } | Outcome::Unknown { .. } | Outcome::Conflict { .. },
                ..
            } => {
                self.failed(event, action, before);
            }
            Event::DrainAbandoned { node, .. } => {
                self.on_node(node, Warning, "ScaleDownFailed", &event.to_string())
            }
            Event::ConfigRejected { message: Some(_) } => warn("ConfigRejected"),
            Event::ConfigRejected { message: None } => {
                self.on_cluster(Normal, "ConfigAccepted", &event.to_string());
            }
            Event::Configured { changes, .. } if !changes.is_empty() => {
                self.on_cluster(Normal, "ConfigAccepted", &event.to_string());
            }
            Event::DrainOverdue { node, .. } => {
                self.on_node(node, Warning, "DrainOverdue", &event.to_string());
                warn("DrainOverdue");
            }
            Event::MachinesOrphaned { .. } => warn("NodeDeleted"),
            Event::ObjectSeen { id, .. } if id.kind == Kind::Pause && state.pause().is_some() => {
                warn("ScalingPaused")
            }
            Event::ObjectGone { id } if id.kind == Kind::Pause => {
                self.on_cluster(Normal, "ScalingResumed", &event.to_string())
            }
            Event::BackedOff { .. } => warn("ScaleUpFailed"),
            Event::ScaleUpTimedOut { .. } => warn("ScaleUpTimedOut"),
            Event::Halted { .. } => warn("ClusterUnhealthy"),
            Event::CloudLost { .. } => warn("GracefulDegradationStarted"),
            Event::CloudSynced {} if matches!(before.cloud.link, Link::Lost(_)) => {
                self.on_cluster(Normal, "GracefulDegradationStopped", &event.to_string());
            }
            _ => {}
        }
    }

    fn waiting(&self, pods: &[ObjectKey], reason: &WaitReason, state: &State) {
        match reason {
            WaitReason::NoGroup { groups } => {
                let full = groups
                    .iter()
                    .find(|(_, why)| matches!(why, Exclusion::Limit(Limit::Nodes { .. })));
                if let Some((_, why)) = full {
                    self.on_cluster(
                        Warning,
                        "MaxNodesTotalReached",
                        &format!("Max total nodes in cluster reached: {why}"),
                    );
                }
            }
            WaitReason::Unplaceable(_)
            | WaitReason::Disabled { .. }
            | WaitReason::Paused { .. }
            | WaitReason::SchedulerRefuses { .. } => {}
            _ => return,
        }
        let pods = pods.iter().filter_map(|key| state.cluster.pods.get(key)).map(|pod| &**pod);
        self.on_pods(pods, "NotTriggerScaleUp", &format!("pod didn't trigger scale-up: {reason}"));
    }

    fn done(&self, intent: Seq, action: &Action, state: &State) {
        match action {
            Action::Grow { group, from, to } => {
                let max = state.cloud.groups.get(group).map_or(*to, |known| known.group.max);
                let message = format!(
                    "Scale-up: group {group} size set to {to} instead of {from} (max: {max})"
                );
                self.on_cluster(Normal, "ScaledUpGroup", &message);
                let reservations = state.work.reservations.values().filter(|reservation| {
                    reservation.order == Some(intent) && reservation.terms().is_none()
                });
                let pods = reservations
                    .flat_map(|reservation| &reservation.planned_pods)
                    .filter_map(|planned| state.cluster.pods.get(&planned.pod.key));
                let message =
                    format!("pod triggered scale-up: [{{{group} {from}->{to} (max: {max})}}]");
                self.on_pods(pods.map(|pod| &**pod), "TriggeredScaleUp", &message);
            }
            Action::Mark { node, marking: Marking::Taint { .. } } => {
                self.on_node(
                    node,
                    Normal,
                    "ScaleDown",
                    "marked the node as toBeDeleted/unschedulable",
                );
                match state.work.drains.get(node).map(|drain| &drain.reason) {
                    Some(reason) if reason == "empty" => {
                        self.on_cluster(
                            Normal,
                            "ScaleDownEmpty",
                            &format!("Scale-down: removing empty node {node}"),
                        );
                    }
                    Some(reason) => self.on_cluster(
                        Normal,
                        "ScaleDown",
                        &format!("Scale-down: removing node {node} ({reason})"),
                    ),
                    None => {}
                }
            }
            Action::Mark { node, marking: Marking::Untaint } => {
                self.on_node(
                    node,
                    Normal,
                    "ClusterAutoscalerCleanup",
                    "marking the node as schedulable",
                );
            }
            Action::Evict { pod, bypass_pdb: true, .. } => {
                let message = "deleted past its PodDisruptionBudget, by the drain deadline";
                self.queue.push(subject(pod), Warning, "DisruptionBudgetBypassed", message);
            }
            Action::Evict { pod, .. } | Action::Restart { pod, .. } => {
                self.queue.push(
                    subject(pod),
                    Normal,
                    "ScaleDown",
                    "deleting pod for node scale down",
                );
            }
            Action::Remove { machines, .. } => {
                for machine in machines {
                    match state.node_of(machine) {
                        Some(entry) => self.on_node(
                            &entry.node.name,
                            Normal,
                            "ScaleDown",
                            "node removed by cluster autoscaler",
                        ),
                        None if state.cloud.machine(machine).is_some_and(|known| !known.joined) => {
                            self.on_cluster(
                                Normal,
                                "DeleteUnregistered",
                                &format!("Removed unregistered node {machine}"),
                            );
                        }
                        None => {}
                    }
                }
            }
            _ => {}
        }
    }

    fn failed(&self, event: &Event, action: &Action, state: &State) {
        let message = &event.to_string();
        match action {
            Action::Grow { .. } => self.on_cluster(Warning, "FailedToScaleUpGroup", message),
            Action::Cancel { .. } => self.on_cluster(Warning, "FailedToRevertScaleUp", message),
            Action::Mark { node, marking: Marking::Untaint } => {
                self.on_node(node, Warning, "ClusterAutoscalerCleanup", message)
            }
            Action::Evict { pod, .. } | Action::Restart { pod, .. } => {
                self.queue.push(subject(pod), Warning, "ScaleDownFailed", message);
            }
            Action::Remove { machines, .. }
                if !machines.iter().all(|id| state.cluster.has_node(id)) =>
            {
                self.on_cluster(Warning, "DeleteUnregisteredFailed", message);
            }
            _ => {}
        }
    }

    fn check_pools(&self, state: &State) {
        if state.settings.policy.node_pools.is_empty() {
            return;
        }
        for name in unknown_pools(&ClusterStatus::of(state)) {
            let message = format!("the entry {name} of policy.node_pools matches no group");
            self.on_cluster(Warning, "UnknownNodePool", &message);
        }
    }

    fn check_priorities(&self, state: &State) {
        if !state.settings.expander.contains(&Expander::Priority) {
            return;
        }
        let table = state.cluster.object(Kind::Priorities, self.priorities.clone());
        let Some(Object::Priorities(table)) = table else { return };
        let warn = |reason, message: String| {
            self.queue.push(Subject::ConfigMap(self.priorities.clone()), Warning, reason, &message);
        };
        if let Some(why) = &table.invalid {
            return warn("PriorityConfigMapInvalid", format!("the priorities are ignored: {why}"));
        }
        let patterns = table.tiers.iter().flat_map(|(_, patterns)| patterns);
        let patterns: Vec<_> = patterns.filter_map(|pattern| Regex::new(pattern).ok()).collect();
        let groups = state.cloud.groups.keys();
        let unranked: Vec<&str> =
            groups.map(|id| &**id).filter(|id| !patterns.iter().any(|p| p.is_match(id))).collect();
        match unranked.len() {
            0 => {}
            all if all == state.cloud.groups.len() => {
                warn("PriorityConfigMapNoGroupMatched", "no priority matches any group".into());
            }
            _ => warn(
                "PriorityConfigMapNotMatchedGroup",
                format!("no priority matches {}", unranked.join(", ")),
            ),
        }
    }

    fn on_pods<'a>(
        &self,
        pods: impl Iterator<Item = &'a Pod>,
        reason: &'static str,
        message: &str,
    ) {
        for pod in pods {
            if !self.queue.push(subject(&pod.into()), Normal, reason, message) {
                return;
            }
        }
    }

    fn on_node(&self, node: &NodeName, severity: Severity, reason: &'static str, message: &str) {
        self.queue.push(Subject::Node(node.clone()), severity, reason, message);
    }

    fn on_cluster(&self, severity: Severity, reason: &'static str, message: &str) {
        if let Some(status) = &self.status {
            self.queue.push(Subject::StatusMap(status.clone()), severity, reason, message);
        }
    }
}

fn subject(pod: &PodRef) -> Subject {
    Subject::Pod(pod.key.clone(), pod.uid.clone())
}
