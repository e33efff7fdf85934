//! Nodes and their taints.

use serde::{Deserialize, Serialize};

use super::{Labels, MachineId, NodeName, Resources, Text, Timestamp, is_default};

/// Keeps pods off a node that is being drained. Shared with Cluster Autoscaler.
pub const DRAIN_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// Steers pods away from an unneeded node. Shared with Cluster Autoscaler.
pub const CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
/// Keeps the scheduler off a node while the pod pinner binds pods to it.
pub const HOLD_TAINT: &str = "plimsoll.dev/hold";
/// Set to `true` on a node, it asks for the node to be replaced.
pub const RETIRE_ANNOTATION: &str = "plimsoll.dev/retire";
pub const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";
/// The taint that mirrors a cordon.
pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: NodeName,
    /// `spec.providerID`, or the node's name while that is unset.
    pub machine: MachineId,
    pub created: Timestamp,
    pub labels: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    #[serde(skip_serializing_if = "is_default")]
    pub cordoned: bool,
    /// The Ready condition is true, and neither DiskPressure nor NetworkUnavailable is.
    pub ready: bool,
    /// The status of each condition, less those that [`is_usual_condition`].
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub conditions: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// `status.volumesAttached` or `status.volumesInUse` lists a volume.
    #[serde(skip_serializing_if = "is_default")]
    pub has_volumes: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub marks: NodeMarks,
}

impl Node {
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether the pod pinner keeps the scheduler off it, by a cordon or by its taint.
    pub fn is_held(&self) -> bool {
        self.marks.held || self.has_taint(HOLD_TAINT)
    }

    /// Whether it stands for a service that runs pods, and has no machine of its own.
    pub fn is_virtual(&self) -> bool {
        let says = |key, value| self.labels.get(key).is_some_and(|own| own == value);
        says("type", "virtual-kubelet")
            || says("eks.amazonaws.com/compute-type", "fargate")
            || self.has_taint("virtual-kubelet.io/provider")
    }

    /// Whether it has started far enough for the scheduler to use it.
    pub fn is_open(&self) -> bool {
        self.ready && !self.has_taint(NOT_READY_TAINT)
    }

    pub fn is_control_plane(&self) -> bool {
        ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"]
            .iter()
            .any(|key| self.labels.get(key).is_some())
    }
}

/// Whether every healthy node has this condition, so that it need not be journalled.
pub fn is_usual_condition(name: &str, status: &str) -> bool {
    match name {
        "Ready" => status == "True",
        "MemoryPressure" | "DiskPressure" | "PIDPressure" | "NetworkUnavailable" => {
            status == "False"
        }
        _ => false,
    }
}

/// What a node's annotations and conditions say to an autoscaler.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeMarks {
    /// The annotation or label that forbids removing the node.
    pub protected_by: Option<Text>,
    /// A `delay-deletion.cluster-autoscaler.kubernetes.io/*` annotation is present.
    pub delay_deletion: bool,
    /// The condition `Suspended` is true.
    pub suspended: bool,
    /// It has [`RETIRE_ANNOTATION`].
    #[serde(skip_serializing_if = "is_default")]
    pub retire: bool,
    /// Its cordon is a hold of ours.
    pub held: bool,
    /// Its drain taint is ours.
    pub draining: bool,
    /// The key of a label that we put on it, which its group's next node will not come with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labelled: Option<Text>,
    /// Why part of the node could not be read.
    pub unreadable: Option<Text>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    strum::Display,
    strum::EnumString,
)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Taint {
    /// The key that a pod must tolerate.
    #[schemars(with = "String")]
    pub key: Text,
    /// The value that goes with the key, if any.
    #[serde(default)]
    #[schemars(with = "String")]
    pub value: Text,
    /// What happens to pods that do not tolerate it.
    pub effect: Effect,
}

impl Taint {
    pub fn no_schedule(key: impl Into<Text>, value: impl Into<Text>) -> Self {
        Self { key: key.into(), value: value.into(), effect: Effect::NoSchedule }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    /// Empty matches every key.
    pub key: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub value: Tolerated,
    /// `None` matches every effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
}

/// The values of a taint that a toleration accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tolerated {
    #[default]
    Any,
    Equal(Text),
    Above(i64),
    Below(i64),
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && self.effect.is_none_or(|effect| effect == taint.effect)
            && match &self.value {
                Tolerated::Any => true,
                Tolerated::Equal(value) => *value == taint.value,
                Tolerated::Above(bound) => taint.value.parse().is_ok_and(|n: i64| n > *bound),
                Tolerated::Below(bound) => taint.value.parse().is_ok_and(|n: i64| n < *bound),
            }
    }
}
