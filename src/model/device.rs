//! Dynamic Resource Allocation: the devices that drivers publish, and the claims on them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{NodeName, NodeTerm, Shared, Text, Uid, is_default};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub driver: Text,
    pub name: Text,
    /// By `domain/name`. The driver's name stands in where a slice gives no domain.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<Text, Attribute>,
    /// In thousandths, and named as the attributes are.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<Text, i64>,
    /// Why no claim is planned onto it, such as its being a partition of another device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmodelled: Option<Text>,
}

impl Device {
    /// Going by its driver's name, such as `gpu.nvidia.com`.
    pub fn is_gpu(&self) -> bool {
        self.driver.starts_with("gpu.") && self.unmodelled.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attribute {
    Bool(bool),
    Int(i64),
    String(Text),
    Version(Text),
}

/// A ResourceSlice: some or all of the devices in one driver's pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceSlice {
    pub driver: Text,
    pub pool: Text,
    /// Only the slices of a pool's newest generation count.
    pub generation: i64,
    /// How many slices the pool has in this generation.
    pub slices: u32,
    /// `None` for devices that several nodes can reach.
    pub node: Option<NodeName>,
    pub devices: Vec<Shared<Device>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceClass {
    /// CEL expressions, all of which a device must meet.
    pub selectors: Vec<Text>,
    /// What about it is not modelled, or why it could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmodelled: Option<Text>,
}

/// One entry of a pod's `resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimSource {
    /// The pod gets a claim of its own, which names the entry that it was made for.
    Template { entry: Text, template: Text },
    /// A claim that outlives the pod, and that other pods may share.
    Named(Text),
}

/// What a ResourceClaim asks for, or each claim that is made from a ResourceClaimTemplate.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimSpec {
    /// Each request's alternatives, of which the first that can be met is taken.
    pub requests: Vec<Vec<DeviceRequest>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<MatchAttribute>,
    /// What about it is not modelled, or why it could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmodelled: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceRequest {
    /// `request`, or `request/subrequest` under `firstAvailable`.
    pub name: Text,
    pub class: Text,
    /// CEL expressions, besides those of the class.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selectors: Vec<Text>,
    /// `None` for all of the node's devices that match.
    pub count: Option<u32>,
    /// `adminAccess`: it may have devices that are in use, and keeps them from no one.
    #[serde(skip_serializing_if = "is_default")]
    pub admin: bool,
}

/// The devices of some requests must agree in an attribute.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct MatchAttribute {
    pub attribute: Text,
    /// Empty means all.
    pub requests: Vec<Text>,
}

impl MatchAttribute {
    pub fn covers(&self, request: &DeviceRequest) -> bool {
        let parent = request.name.split('/').next().unwrap_or_default();
        self.requests.is_empty()
            || self.requests.iter().any(|name| *name == request.name || name == parent)
    }
}

/// A ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    pub spec: Shared<ClaimSpec>,
    /// The pod, and the entry of its `resourceClaims`, for a claim that came from a template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_for: Option<(Uid, Text)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Allocation>,
    /// The length of `status.reservedFor`.
    #[serde(skip_serializing_if = "is_default")]
    pub users: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub deleting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocation {
    /// Without those that it has only admin access to.
    pub devices: Vec<DeviceId>,
    /// The nodes that reach them: terms of which one must match. Empty means all.
    pub nodes: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceId {
    pub driver: Text,
    pub pool: Text,
    pub device: Text,
}
