//! Everything that is done to the cloud or the cluster, and how it can end.

use std::sync::Arc;

use plimsoll_model::*;
use serde::{Deserialize, Serialize};

use crate::Actor;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    Grow {
        group: GroupId,
        from: u32,
        to: u32,
    },
    /// Give up machines that the cloud has not named.
    Cancel {
        group: GroupId,
        from: u32,
        to: u32,
    },
    Remove {
        group: GroupId,
        machines: Vec<MachineId>,
    },
    CreateGroup {
        spec: Arc<GroupSpec>,
    },
    DeleteGroup {
        group: GroupId,
    },

    Mark {
        node: NodeName,
        marking: Marking,
    },
    /// Put a label on a node that has none of that key, and note that it is ours.
    Label {
        node: NodeName,
        key: Text,
        value: Text,
    },
    /// Bind each pod that is still there and unbound, in order.
    Bind {
        node: NodeName,
        pods: Vec<PodRef>,
    },
    /// Set our deletion cost on a pod, so that scale-in takes it first, or take that cost off.
    Rank {
        node: NodeName,
        pod: PodRef,
        first: bool,
    },
    /// Write these parts of the status of a CapacityBuffer, CapacityQuota or ProvisioningRequest.
    Report {
        object: ObjectRef,
        uid: Uid,
        status: Arc<CapacityStatus>,
    },
    /// Read a node and its pods from the API server, past every cache.
    Inspect {
        node: NodeName,
    },
    /// Evict through the Eviction API. A pod that is already gone counts as done.
    Evict {
        node: NodeName,
        pod: PodRef,
        grace_seconds: u32,
        /// Delete the pod instead, which no PodDisruptionBudget can refuse.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        bypass_pdb: bool,
    },
    /// Roll a Deployment, so that the successor of `pod` is ready before it goes.
    Restart {
        node: NodeName,
        pod: PodRef,
        deployment: ObjectKey,
    },
}

impl Action {
    /// Who carries it out. The evictor drains; the nodegroup manager calls the cloud, holds and binds.
    pub fn actor(&self) -> Actor {
        match self {
            Self::Bind { .. } | Self::Label { .. } => Actor::NodegroupManager,
            Self::Mark { marking, .. } if marking.holds() || *marking == Marking::Release => {
                Actor::NodegroupManager
            }
            _ if self.node().is_some() => Actor::Evictor,
            _ => Actor::NodegroupManager,
        }
    }

    /// The existing group that it writes to.
    pub fn group(&self) -> Option<&GroupId> {
        match self {
            Self::Grow { group, .. }
            | Self::Cancel { group, .. }
            | Self::Remove { group, .. }
            | Self::DeleteGroup { group } => Some(group),
            _ => None,
        }
    }

    /// Whether it goes to the cloud. All others go to Kubernetes.
    pub fn is_for_cloud(&self) -> bool {
        self.group().is_some() || matches!(self, Self::CreateGroup { .. })
    }

    /// The node that it concerns.
    pub fn node(&self) -> Option<&NodeName> {
        match self {
            Self::Mark { node, .. }
            | Self::Label { node, .. }
            | Self::Bind { node, .. }
            | Self::Rank { node, .. }
            | Self::Inspect { node }
            | Self::Evict { node, .. }
            | Self::Restart { node, .. } => Some(node),
            _ => None,
        }
    }
}

/// A change to a node. Each can be repeated, and each undoing takes back only what we set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Marking {
    /// Hold it by a cordon, which lets DaemonSets' pods in. Refused if someone else has cordoned it.
    Hold,
    /// Hold it by our own taint, in place of any cordon of ours.
    HoldByTaint,
    /// End either kind of hold.
    Release,
    /// Add the drain taint and note that it is ours, and whether the cordon is too.
    Taint {
        cordon: bool,
    },
    /// Lift the drain taint, and the cordon if it is ours.
    Untaint,
    /// Add the PreferNoSchedule taint of an unneeded node.
    SoftTaint,
    SoftUntaint,
}

impl Marking {
    pub fn holds(self) -> bool {
        matches!(self, Self::Hold | Self::HoldByTaint)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodRef {
    pub key: ObjectKey,
    pub uid: Uid,
}

impl From<&Pod> for PodRef {
    fn from(pod: &Pod) -> Self {
        Self { key: pod.key.clone(), uid: pod.uid.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Done {},
    /// A dry run: nothing was touched.
    #[serde(rename = "shadowed")]
    #[strum(serialize = "shadowed")]
    DryRun {},
    /// The answer to [`Action::Inspect`]. `node` is `None` if it is gone.
    Inspected {
        node: Option<Arc<Node>>,
        pods: Vec<Arc<Pod>>,
    },
    /// Nothing changed, because the world was not as the decider saw it, or a budget forbade it.
    /// Of a binding: some of its pods had gone, or had been bound elsewhere.
    Conflict {
        message: Text,
    },
    /// Nothing changed, because the call was refused.
    Failed {
        failure: Failure,
    },
    /// It may or may not have taken effect.
    Unknown {
        message: Text,
    },
}

impl Outcome {
    /// Whether it shows only that the server was busy or out of reach.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Failed { failure } => failure.class == FailureClass::Throttled,
            _ => matches!(self, Self::Unknown { .. }),
        }
    }
}
