//! The waits that keep scale-down from churning.

use plimsoll_model::{GroupId, NodeName, ObjectRef, Timestamp};
use serde::{Deserialize, Serialize};

use crate::DisruptionClass;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CooldownSubject {
    /// No node is disrupted.
    Cluster,
    /// No replacement is bought from the group.
    Group(GroupId),
    /// The node is not disrupted.
    Node(NodeName),
    /// No node is disrupted that has one of this controller's pods.
    Owner(ObjectRef),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cooldown {
    pub cause: CooldownCause,
    pub until: Timestamp,
    /// The first class of disruption that it holds.
    pub holds: DisruptionClass,
    /// How often the subject has had a cooldown for this cause, this one included.
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CooldownCause {
    DrainFailed,
    /// The node would have been drained and removed, were this not a dry run.
    #[serde(rename = "shadowed")]
    DryRun,
    /// Evicted pods did not end up where the plan needed them.
    PlanMissed,
    /// The node was bought for a disruption's pods, or took some.
    ReceivedPods,
    /// The owner has just changed, or one of the node's pods is new.
    WorkloadChanged,
    /// A quarter of all workloads have changed lately.
    WorkloadsRescaling,
}
