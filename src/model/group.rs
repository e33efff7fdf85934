//! Node groups and their machines, as a provider reports them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Device, Failure, GroupId, HostPort, Labels, MachineId, ObjectKey, Offering, Price, PriceBasis,
    Resources, Shared, Span, Taint, Text, is_default,
};

/// One complete look at the cloud.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub groups: Vec<GroupStatus>,
    /// Groups that exist but could not be read this time. What was known of them is kept.
    pub unreadable: Vec<(GroupId, Text)>,
    /// Groups of which this look says nothing, not even whether they exist.
    pub unread: Vec<GroupId>,
    pub cloud: CloudInfo,
    /// What new groups can be made of. Empty where the provider creates none.
    pub catalog: Vec<Offering>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupStatus {
    pub group: Group,
    /// The size that the cloud is aiming for. It does not count machines that are being deleted.
    pub target: u32,
    /// There may be fewer than `target`, when the cloud has not named the rest yet.
    pub machines: Vec<Machine>,
    /// Why the unnamed rest will not come, if the cloud has said so since the last resize.
    pub shortfall: Option<Failure>,
}

/// A group's definition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    pub id: GroupId,
    pub min: u32,
    pub max: u32,
    /// Set when the group is one of several that form a pool, as GKE's zones do.
    pub pool: Option<Pool>,
    /// What a new node would be like, if the provider can tell.
    pub template: Option<Template>,
    /// Changes whenever new machines would differ from earlier ones.
    pub revision: Text,
    /// Each [`Machine::revision`] that a new machine could have. Empty if the provider cannot tell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<Text>,
    /// What the platform is itself doing to replace the group's machines, such as an instance refresh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolled_by: Option<Text>,
    /// Of one machine.
    pub price: Option<Price>,
    /// Meaningless without `price`.
    #[serde(skip_serializing_if = "is_default")]
    pub price_basis: PriceBasis,
    pub spot: bool,
    /// The zones that new machines may land in, if known.
    pub zones: Vec<Text>,
    pub server_group: Option<ServerGroup>,
    /// Why none but failed machines may be removed from this group, with the remedy.
    pub removal_refused: Option<Text>,
    /// Who last set the target, where the cloud records that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resized_by: Option<Text>,
    /// Set on groups that we created, read back from a mark in the cloud: their [`super::GroupSpec::name`].
    pub created_as: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub options: GroupOptions,
}

impl Group {
    /// Whether the machine is known to differ from what the group would launch now.
    pub fn is_drifted(&self, machine: &Machine) -> bool {
        self.no_longer_launches(&machine.revision)
    }

    pub fn no_longer_launches(&self, revision: &Text) -> bool {
        !revision.is_empty() && !self.launches.is_empty() && !self.launches.contains(revision)
    }
}

/// Groups that share a name, and perhaps bounds on their total size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub name: Text,
    pub total_min: Option<u32>,
    pub total_max: Option<u32>,
}

/// Settings that a group overrides for its own nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupOptions {
    pub utilization_threshold: Option<f64>,
    pub gpu_utilization_threshold: Option<f64>,
    pub unneeded_time: Option<Span>,
    pub unready_time: Option<Span>,
    pub provision_time: Option<Span>,
    pub startup_time: Option<Span>,
    pub ignore_daemonsets_utilization: Option<bool>,
    /// The group is either empty or at its maximum.
    pub all_or_nothing: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Template {
    /// Without a hostname.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// How many volumes each CSI driver can attach.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attach_limits: BTreeMap<Text, u32>,
    /// What its drivers publish for Dynamic Resource Allocation, driver by driver.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Shared<Device>>,
    /// The static and DaemonSet pods seen on real nodes. Providers leave it empty.
    #[serde(rename = "residents", skip_serializing_if = "Vec::is_empty")]
    pub node_local_pods: Vec<NodeLocalPod>,
}

/// A pod that comes with every node of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeLocalPod {
    pub daemon_set: Option<ObjectKey>,
    pub requests: Resources,
    pub host_ports: Vec<HostPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub id: MachineId,
    pub state: MachineState,
    /// What it was launched from, in the terms of [`Group::launches`]. Empty if that is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Text,
}

impl Machine {
    pub fn new(id: MachineId, state: MachineState) -> Self {
        Self { id, state, revision: Text::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineState {
    Creating,
    Running,
    Deleting,
    /// It will never become a node, or its server has vanished.
    Failed(Failure),
}

/// An OpenStack server group. Its ceilings are shared by every node group in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerGroup {
    pub id: Text,
    pub name: Text,
    pub policy: ServerGroupPolicy,
    /// The member quota, less the members that belong to no group of ours.
    pub members_max: Option<u32>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ServerGroupPolicy {
    Affinity,
    SoftAffinity,
    AntiAffinity,
    SoftAntiAffinity,
}

impl ServerGroupPolicy {
    pub fn is_hard(self) -> bool {
        matches!(self, Self::Affinity | Self::AntiAffinity)
    }
}

/// What holds for all groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CloudInfo {
    /// The node label whose value is the type of GPU.
    pub gpu_label: Option<Text>,
    pub quota: Quota,
}

/// What the project's quota has left. Machines that a group has already named count as used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quota {
    pub machines: Option<i64>,
    pub cores: Option<i64>,
    /// Bytes.
    pub memory: Option<i64>,
}

/// The cloud's warning that a machine may soon be taken away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub machine: MachineId,
    pub kind: NoticeKind,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NoticeKind {
    /// The risk has risen, but an interruption may never follow.
    Rebalance,
    Interruption,
}
