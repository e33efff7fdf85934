//! The objects of `autoscaling.x-k8s.io`: CapacityBuffers, CapacityQuotas and ProvisioningRequests.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{GIB, Kind, Labels, Object, PodSpec, Selector, Shared, Text, Timestamp, Uid};

/// The only strategy of a CapacityBuffer that is ours to serve.
pub const ACTIVE_CAPACITY: &str = "buffer.x-k8s.io/active-capacity";
pub const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
pub const ATOMIC_SCALE_UP: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
/// The most pods that one buffer or request is planned for.
pub const IMAGINED_PODS_MAX: u32 = 100_000;

/// Amounts by resource name, with `cpu` in millicores. Unlike in `Resources`, a zero is kept.
pub type ResourceAmounts = BTreeMap<Text, i64>;

/// An amount as a Kubernetes quantity.
pub fn quantity_of(resource: &str, amount: i64) -> String {
    match resource {
        "cpu" if amount % 1000 == 0 => (amount / 1000).to_string(),
        "cpu" => format!("{amount}m"),
        _ if amount != 0 && amount % GIB == 0 => format!("{}Gi", amount / GIB),
        _ => amount.to_string(),
    }
}

impl Kind {
    /// Whether its objects are [`CapacityObject`]s, which a CRD defines.
    pub fn is_capacity(self) -> bool {
        matches!(self, Self::CapacityBuffer | Self::CapacityQuota | Self::ProvisioningRequest)
    }
}

impl Object {
    pub fn as_capacity(&self) -> Option<&CapacityObject> {
        if let Self::Capacity(object) = self { Some(object) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    pub generation: i64,
    pub labels: Labels,
    pub spec: Shared<PodSpec>,
    /// The PersistentVolumeClaims that all its pods mount.
    pub claims: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CapacityObject {
    pub uid: Uid,
    pub generation: i64,
    pub created: Timestamp,
    /// A buffer's strategy or a request's class, which says whose object it is.
    pub class: Text,
    /// The one autoscaler that a request is addressed to, if any.
    pub instance: Text,
    pub spec: CapacitySpec,
    pub status: CapacityStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CapacitySpec {
    Buffer(BufferSpec),
    Quota(QuotaSpec),
    Request(RequestSpec),
    Malformed { message: Text },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BufferSpec {
    pub shape: BufferShape,
    pub replicas: Option<u32>,
    /// Of the workload's replicas.
    pub percentage: Option<u32>,
    /// On what all its chunks request together.
    pub limits: ResourceAmounts,
}

/// What one chunk of a buffer is like.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BufferShape {
    Template { name: Text },
    Workload { kind: Text, name: Text, is_custom: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaSpec {
    pub nodes: Selector,
    /// On the capacity of those nodes, and under `nodes` on their number.
    pub limits: ResourceAmounts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestSpec {
    /// The name of each PodTemplate, and how many such pods are wanted.
    pub pod_sets: Vec<(Text, u32)>,
    pub no_retry: bool,
}

/// The status of any of the three. In one that is to be written, what is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CapacityStatus {
    pub conditions: Vec<StatusCondition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffer: Option<BufferStatus>,
    /// Of a quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<ResourceAmounts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BufferStatus {
    pub replicas: Option<u32>,
    /// The PodTemplate's name and generation.
    pub template: Option<(Text, i64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StatusCondition {
    pub name: Text,
    pub holds: bool,
    pub reason: Text,
    pub message: Text,
    /// Of the object, when this was found.
    pub generation: i64,
    /// `lastTransitionTime`. Whoever writes the condition sets it.
    #[serde(skip_serializing_if = "super::is_default")]
    pub since: Timestamp,
}

impl CapacityStatus {
    /// The condition of this name, if it is true.
    pub fn holding(&self, name: &str) -> Option<&StatusCondition> {
        self.conditions.iter().find(|condition| condition.name == name && condition.holds)
    }

    /// Whether writing `wanted` would change nothing.
    pub fn shows(&self, wanted: &Self) -> bool {
        let has = |wanted: &StatusCondition| {
            let mut own = self.conditions.iter();
            own.any(|own| *own == StatusCondition { since: own.since, ..wanted.clone() })
        };
        wanted.conditions.iter().all(has)
            && (wanted.buffer.is_none() || wanted.buffer == self.buffer)
            && (wanted.used.is_none() || wanted.used == self.used)
    }
}
