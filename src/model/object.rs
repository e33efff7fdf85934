//! The Kubernetes objects besides pods and nodes that decisions depend on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    CapacityObject, ClaimSpec, DeviceClaim, DeviceClass, DeviceSlice, Labels, NodeName, NodeTerm,
    ObjectKey, OwnerKind, PodSpec, PodTemplate, ResourceAmounts, Selector, Shared, Text,
};

/// Each kind of object that is watched.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
pub enum Kind {
    Pod,
    Node,
    DaemonSet,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    Job,
    /// Watched only for the forecast.
    CronJob,
    PodDisruptionBudget,
    Namespace,
    /// The annotations of [`super::PAUSE_NAMESPACE`].
    Pause,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    CsiNode,
    /// The priority expander's ConfigMap.
    Priorities,
    PodTemplate,
    ResourceQuota,
    CapacityBuffer,
    CapacityQuota,
    ProvisioningRequest,
    CsiDriver,
    CsiStorageCapacity,
    DeviceClass,
    ResourceSlice,
    ResourceClaim,
    ResourceClaimTemplate,
}

impl OwnerKind {
    /// The kind to look such an owner up under, if it is watched.
    pub fn watched(self) -> Option<Kind> {
        match self {
            Self::ReplicaSet => Some(Kind::ReplicaSet),
            Self::ReplicationController => Some(Kind::ReplicationController),
            Self::StatefulSet => Some(Kind::StatefulSet),
            Self::Job => Some(Kind::Job),
            Self::DaemonSet => Some(Kind::DaemonSet),
            Self::Custom => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    DaemonSet(DaemonSet),
    /// A ReplicaSet, ReplicationController, StatefulSet or Job.
    Owner(Owner),
    CronJob(super::CronJob),
    Budget(Budget),
    Namespace(Labels),
    Pause(super::Pause),
    Claim(Claim),
    Volume(Volume),
    StorageClass(StorageClass),
    /// From a CSINode: how many volumes each driver can attach.
    AttachLimits(BTreeMap<Text, u32>),
    DeviceClass(DeviceClass),
    DeviceSlice(DeviceSlice),
    DeviceClaim(DeviceClaim),
    /// From a ResourceClaimTemplate.
    ClaimTemplate(Shared<ClaimSpec>),
    Priorities(Priorities),
    PodTemplate(PodTemplate),
    ResourceQuota {
        /// What new pods may still request.
        left: ResourceAmounts,
    },
    Capacity(Box<CapacityObject>),
    CsiDriver {
        /// The scheduler is to heed its CSIStorageCapacity objects.
        publishes_capacity: bool,
    },
    StorageCapacity(StorageCapacity),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonSet {
    /// The labels and spec of its pods.
    pub labels: Labels,
    pub spec: Shared<PodSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    /// The pods that it wants at once. For a Job, its parallelism while it has work left.
    pub desired: u32,
    /// The Deployment that owns this ReplicaSet.
    pub deployment: Option<Text>,
    /// Any other controller that does, such as an Argo Rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Text>,
    /// A StatefulSet that is between two revisions.
    pub updating: bool,
    /// Its pod template sets `nodeName`, so every successor goes to the same node.
    #[serde(skip_serializing_if = "super::is_default")]
    pub names_node: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub selector: Selector,
    /// `disruptionsAllowed`, or 0 while the status lags behind the spec.
    pub allowed: u32,
    /// A pod that is not Ready can be evicted now, and uses up no disruption.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub spares_unready: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    /// The PersistentVolume, once binding is complete.
    pub volume: Option<Text>,
    pub class: Option<Text>,
    /// The node that the scheduler chose for a volume that is being provisioned.
    pub selected_node: Option<NodeName>,
    pub bytes: i64,
    pub access_modes: Vec<Text>,
    /// `volumeMode: Block`.
    pub block: bool,
    pub selector: Selector,
    pub deleting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    /// The CSI driver that attaches it.
    pub driver: Option<Text>,
    /// Required terms, of which one must match. Empty means no requirement.
    pub affinity: Vec<NodeTerm>,
    pub labels: Labels,
    pub class: Option<Text>,
    pub bytes: i64,
    pub access_modes: Vec<Text>,
    /// `volumeMode: Block`.
    pub block: bool,
    /// In phase Available, and reserved for no claim.
    pub free: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StorageClass {
    /// `None` for `kubernetes.io/no-provisioner`.
    pub provisioner: Option<Text>,
    /// `WaitForFirstConsumer`.
    pub waits_for_pod: bool,
    /// `allowedTopologies`, of which one must match. Empty means any.
    pub topologies: Vec<Selector>,
}

/// The largest volume of a class that can be provisioned for some nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct StorageCapacity {
    pub class: Text,
    pub nodes: Selector,
    pub bytes: i64,
}

/// The priority expander's table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Priorities {
    /// Each priority with its regular expressions on the group id.
    pub tiers: Vec<(i64, Vec<Text>)>,
    /// Why the ConfigMap could not be read, in which case there are no tiers.
    pub invalid: Option<Text>,
}

/// Names an object of any kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub kind: Kind,
    pub key: ObjectKey,
}

/// Where what the API server lets us do differs from Cluster Autoscaler's own role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rights {
    pub bind_pods: bool,
    pub restart_deployments: bool,
    pub patch_pods: bool,
    #[serde(skip_serializing_if = "super::is_default")]
    pub delete_pods: bool,
    pub cannot_taint: bool,
    /// DeviceClasses, ResourceSlices or ResourceClaims are not served, not allowed, or turned off.
    #[serde(skip_serializing_if = "super::is_default")]
    pub cannot_read_devices: bool,
    #[serde(skip_serializing_if = "super::is_default")]
    pub cannot_read_claim_templates: bool,
    #[serde(skip_serializing_if = "super::is_default")]
    pub cannot_read_pod_templates: bool,
    /// CapacityQuotas are turned on, and are not served or not allowed.
    #[serde(skip_serializing_if = "super::is_default")]
    pub cannot_read_quotas: bool,
    /// ProvisioningRequests are turned on, and their status may not be written.
    #[serde(skip_serializing_if = "super::is_default")]
    pub cannot_answer_requests: bool,
    pub cannot_evict: bool,
}

impl Rights {
    /// The right that a node's drain would fail for lack of.
    pub fn drain_obstacle(self, has_pods: bool) -> Option<&'static str> {
        if self.cannot_taint {
            Some("no node can be drained without the rights to get and update nodes")
        } else if self.cannot_evict && has_pods {
            Some("only empty nodes can go without the right to create pods/eviction")
        } else {
            None
        }
    }
}
