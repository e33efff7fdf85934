//! A drain, and every way in which it begins, moves on and ends.
//!
//! ```text
//! Waiting ─► Tainted ─► Evicting ─► Drained ─► Removing ─► (its node or machine is gone)
//!    │          │          │  ▲        │ │        │
//!    │          │          │  └────────┼─┴────────┘  a restart, or a removal that failed
//!    └──────────┴──────────┴───────────┴─► (abandoned)
//! ```

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdMap;
use plimsoll_event::{AbandonReason, Disruption, DisruptionReason, Overtaking, Terms};
use plimsoll_model::{
    GroupId, MachineId, Node, NodeName, Pod, Seq, Text, Timestamp, Uid, WorkloadId,
};
use serde::{Deserialize, Serialize};

use crate::State;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drain {
    /// The disruption that it is part of.
    #[serde(rename = "claim")]
    pub proposal: Seq,
    #[serde(rename = "kind")]
    pub reason: DisruptionReason,
    /// `None` in a snapshot of logic 0.
    #[serde(default)]
    terms: Option<Terms>,
    pub group: GroupId,
    pub machine: MachineId,
    pub stage: Stage,
    /// When the stage began or, while evicting, when an eviction was last accepted.
    pub progressed: Timestamp,
    /// The pods that were on the node when the disruption was granted, and that it has room for.
    pub planned: Vec<Uid>,
    /// Its DaemonSets' pods at that time. Those made to replace them are not evicted in turn.
    pub daemons: Vec<Uid>,
    /// The workloads of the planned pods, and how many Ready pods each had at that time.
    #[serde(default)]
    pub ready_before: Vec<(WorkloadId, u32)>,
    /// When a pod of one of those workloads last became Ready.
    #[serde(default)]
    pub warmed: Timestamp,
    /// How often that has counted.
    #[serde(default)]
    warmings: usize,
    /// When a pod last left the node.
    #[serde(default)]
    pub pod_left: Timestamp,
    /// Set while the API server turns its taint or its reads away, or does not answer.
    #[serde(default)]
    pub unanswered: Option<Unanswered>,
    pub evictions: OrdMap<Uid, Eviction>,
    pub inspection: Option<Inspection>,
    /// Why it cannot go on. The evictor answers this by abandoning it.
    pub failure: Option<AbandonReason>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// For the room that its pods need, and then for its taint.
    Waiting,
    Tainted,
    Evicting,
    Drained,
    /// The cloud has been asked to remove the machine.
    Removing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unanswered {
    pub since: Timestamp,
    /// The last such call, and how it ended.
    pub last: Timestamp,
    pub message: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Eviction {
    pub at: Timestamp,
    pub status: EvictionStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvictionStatus {
    Asked,
    Accepted,
    Refused(Text),
}

/// A node and its pods, as read past every cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspection {
    /// When the read was asked for: it is no older than this.
    pub asked: Timestamp,
    /// `None` until the answer has come.
    pub found: Option<Found>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub node: Option<Arc<Node>>,
    pub pods: Vec<Arc<Pod>>,
}

/// Something that happens to a drain.
pub(crate) enum Step<'a> {
    Tainted,
    InspectionAsked,
    Inspected(Found),
    Eviction(&'a Uid, EvictionStatus),
    /// The room that a proposal had reserved for a pod is gone.
    RoomLost(Seq, &'a Uid),
    CallFailed(AbandonReason),
    /// The call is worth making again.
    CallUnanswered(Text),
    PodLeft,
    Warmed,
    Drained,
    RemovalAsked,
    /// With no reason, the removal is worth asking for again.
    RemovalFailed(Option<AbandonReason>),
    /// A new leader has started, and the answers to open calls will never come.
    LeaderChanged,
    /// Some records could not be read, and one of them may have ended it.
    RecordsSkipped,
}

impl Drain {
    pub fn terms(&self) -> Terms {
        self.terms.unwrap_or_else(|| Terms::implied_by(&self.reason))
    }

    pub fn has_evicted(&self, pod: &Uid) -> bool {
        self.evictions.get(pod).is_some_and(|eviction| eviction.status == EvictionStatus::Accepted)
    }

    fn take(&mut self, step: Step<'_>, now: Timestamp) {
        match step {
            Step::Tainted => {
                self.unanswered = None;
                self.reach(Stage::Tainted, now);
            }
            Step::CallUnanswered(message) => {
                let since = self.unanswered.as_ref().map_or(now, |calls| calls.since);
                self.unanswered = Some(Unanswered { since, last: now, message });
            }
            Step::PodLeft => self.pod_left = now,
            // Once for each eviction, so that a pod that flaps cannot keep a drain going for ever.
            Step::Warmed if self.warmings < self.evictions.len() => {
                self.warmings += 1;
                self.warmed = now;
            }
            Step::Warmed => {}
            Step::InspectionAsked => {
                // The time that it waited for its turn does not count against its evictions.
                if self.inspection.is_none() {
                    self.progressed = now;
                }
                self.inspection = Some(Inspection { asked: now, found: None });
            }
            Step::Inspected(found) => {
                self.unanswered = None;
                if let Some(inspection) = &mut self.inspection {
                    inspection.found = Some(found);
                }
            }
            Step::Eviction(pod, status) => {
                match status {
                    EvictionStatus::Asked => self.reach(Stage::Evicting, now),
                    EvictionStatus::Accepted => self.progressed = now,
                    EvictionStatus::Refused(_) => {}
                }
                self.evictions.insert(pod.clone(), Eviction { at: now, status });
            }
            Step::RoomLost(proposal, pod) => {
                let was_needed = self.terms().replacement_first
                    && self.proposal == proposal
                    && self.stage < Stage::Drained
                    && !self.has_evicted(pod);
                if was_needed {
                    self.failure.get_or_insert(AbandonReason::RoomLost {});
                }
            }
            Step::CallFailed(reason) => {
                self.failure.get_or_insert(reason);
            }
            Step::RecordsSkipped => {
                self.failure.get_or_insert(AbandonReason::Stopped {});
            }
            Step::Drained => self.reach(Stage::Drained, now),
            Step::RemovalAsked => self.reach(Stage::Removing, now),
            Step::RemovalFailed(reason) => {
                self.stage = Stage::Evicting;
                self.inspection = None;
                self.failure = reason;
            }
            Step::LeaderChanged => {
                crate::retain(&mut self.evictions, |last| last.status != EvictionStatus::Asked);
                self.inspection = None;
                self.progressed = now;
                self.unanswered = None;
                if self.stage == Stage::Drained {
                    self.stage = Stage::Evicting;
                }
            }
        }
    }

    fn reach(&mut self, stage: Stage, now: Timestamp) {
        if self.stage < stage {
            self.stage = stage;
            self.progressed = now;
        }
    }
}

impl State {
    pub(crate) fn open_drain(&mut self, proposal: Seq, disruption: &Disruption, name: &NodeName) {
        let Some(node) = self.cluster.nodes.get(name).map(|entry| &entry.node) else { return };
        let Some(group) = self.group_of(node) else { return };
        let on_new_nodes = disruption.new_nodes.iter().flat_map(|new| &new.pods);
        let transferred = disruption.transfers.iter().flat_map(|transfer| &transfer.pods);
        let with_room: BTreeSet<_> = on_new_nodes.chain(transferred).collect();
        let pods = |wanted: &dyn Fn(&Pod) -> bool| {
            let pods = self.cluster.pods_on(name).iter().filter(|pod| wanted(pod));
            pods.map(|pod| pod.uid.clone()).collect()
        };
        let moving = self.cluster.pods_on(name).iter().filter(|pod| with_room.contains(&pod.key));
        let workloads: BTreeSet<_> = moving.filter_map(|pod| pod.workload()).collect();
        let with_count = |workload| {
            let ready = self.cluster.count(&workload).ready;
            (workload, ready)
        };
        let drain = Drain {
            proposal,
            reason: disruption.reason.clone(),
            terms: Some(disruption.terms),
            group: group.group.id.clone(),
            machine: node.machine.clone(),
            stage: Stage::Waiting,
            progressed: self.now,
            planned: pods(&|pod| with_room.contains(&pod.key)),
            daemons: pods(&Pod::is_daemon),
            ready_before: workloads.into_iter().map(with_count).collect(),
            warmed: self.now,
            warmings: 0,
            pod_left: self.now,
            unanswered: None,
            evictions: OrdMap::new(),
            inspection: None,
            failure: None,
        };
        self.work.drains.insert(name.clone(), Arc::new(drain));
    }

    /// Tells the drains that wait for successors of this workload that one has become Ready.
    pub(crate) fn note_warmed(&mut self, workload: &WorkloadId) {
        let ready = self.cluster.count(workload).ready;
        let awaits = |(other, before): &(WorkloadId, u32)| other == workload && ready <= *before;
        for (node, drain) in &self.work.drains.clone() {
            if drain.stage == Stage::Evicting && drain.ready_before.iter().any(awaits) {
                self.step_drain(node, Step::Warmed);
            }
        }
    }

    /// Does nothing if the node is not being drained.
    pub(crate) fn step_drain(&mut self, node: &NodeName, step: Step<'_>) {
        if let Some(drain) = self.work.drains.get_mut(node) {
            Arc::make_mut(drain).take(step, self.now);
        }
    }

    pub(crate) fn abandon_drain(&mut self, node: &NodeName, reason: &AbandonReason) {
        let Some(drain) = self.work.drains.get(node).cloned() else { return };
        if drain.stage == Stage::Removing {
            return self.overtake(Overtaking::RemovalUnderWay { node: node.clone() });
        }
        self.work.drains.remove(node);
        if let Some(entry) = self.cluster.node_mut(node) {
            entry.drain_abandoned = Some(self.now);
            entry.unneeded_since = None;
        }
        if !matches!(reason, AbandonReason::DryRun {} | AbandonReason::Paused {})
            && let Some(group) = self.cloud.group_mut(&drain.group)
        {
            group.last_drain_failed = Some(self.now);
        }
    }

    /// The node, or its machine, is gone.
    pub(crate) fn end_drain(&mut self, node: &NodeName) {
        self.work.drains.remove(node);
    }

    pub(crate) fn end_drains_of(&mut self, group: &GroupId) {
        crate::retain(&mut self.work.drains, |drain| drain.group != *group);
    }
}
