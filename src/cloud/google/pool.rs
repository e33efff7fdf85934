//! A GKE cluster and its node pools, as the GKE API describes them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{api::quoted, machine::Gpus, mig::MigId};
use crate::support::NamedTaint;

/// Resource labels that mark a pool as ours. The first holds its name, so that a copy is not ours.
pub const CREATED_AS_LABEL: &str = "plimsoll-created-as";
pub const MAX_LABEL: &str = "plimsoll-max";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: String,
    #[serde(default)]
    pub locations: Vec<String>,
    #[serde(default)]
    pub node_pools: Vec<NodePool>,
    #[serde(default)]
    pub autopilot: Switch,
    #[serde(default)]
    pub autoscaling: ClusterAutoscaling,
    pub default_max_pods_constraint: Option<MaxPods>,
    #[serde(default)]
    pub workload_identity_config: WorkloadIdentity,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadIdentity {
    pub workload_pool: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Switch {
    pub enabled: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterAutoscaling {
    pub autoprovisioning_node_pool_defaults: NodeConfig,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePool {
    pub name: String,
    pub status: String,
    pub config: NodeConfig,
    pub autoscaling: Switch,
    pub max_pods_constraint: Option<MaxPods>,
    pub instance_group_urls: Vec<String>,
    pub update_info: UpdateInfo,
    pub queued_provisioning: Switch,
    pub placement_policy: Placement,
    pub network_config: Network,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub tpu_topology: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    pub enable_private_nodes: Option<bool>,
    pub pod_range: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateInfo {
    blue_green_info: BlueGreen,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BlueGreen {
    phase: String,
    blue_instance_group_urls: Vec<String>,
    green_instance_group_urls: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MaxPods {
    #[serde(default, deserialize_with = "quoted")]
    pub max_pods_per_node: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeConfig {
    pub machine_type: String,
    pub disk_size_gb: Option<u32>,
    pub image_type: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<NamedTaint>,
    pub accelerators: Vec<Accelerator>,
    pub spot: bool,
    pub preemptible: bool,
    pub resource_labels: BTreeMap<String, String>,
    /// Network tags, which firewall rules go by.
    pub tags: Vec<String>,
    pub service_account: Option<String>,
    pub oauth_scopes: Option<Vec<String>>,
    pub boot_disk_kms_key: Option<String>,
    pub shielded_instance_config: Option<Shielding>,
    pub flex_start: bool,
    /// Image streaming.
    pub gcfs_config: Switch,
    pub ephemeral_storage_local_ssd_config: LocalSsds,
    pub workload_metadata_config: WorkloadMetadata,
    pub sandbox_config: Sandbox,
    pub taint_config: TaintConfig,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Shielding {
    pub enable_secure_boot: bool,
    pub enable_integrity_monitoring: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalSsds {
    pub local_ssd_count: u16,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadMetadata {
    pub mode: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sandbox {
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaintConfig {
    pub architecture_taint_behavior: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Accelerator {
    pub accelerator_type: String,
    #[serde(deserialize_with = "quoted")]
    pub accelerator_count: i64,
    pub gpu_partition_size: Option<String>,
    pub gpu_sharing_config: GpuSharing,
    pub gpu_driver_installation_config: GpuDriver,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuSharing {
    pub gpu_sharing_strategy: Option<String>,
    #[serde(deserialize_with = "quoted")]
    pub max_shared_clients_per_gpu: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuDriver {
    pub gpu_driver_version: Option<String>,
}

impl Cluster {
    pub fn pool(&self, name: &str) -> Option<&NodePool> {
        self.node_pools.iter().find(|pool| pool.name == name)
    }

    pub fn pool_of(&self, id: &MigId) -> Option<&NodePool> {
        self.node_pools.iter().find(|pool| pool.groups().any(|own| own == *id))
    }
}

impl NodePool {
    pub fn groups(&self) -> impl Iterator<Item = MigId> {
        self.instance_group_urls.iter().filter_map(|link| MigId::parse(link))
    }

    /// Its maximum size, if it carries our mark.
    pub fn created_with_max(&self) -> Option<u32> {
        let labels = &self.config.resource_labels;
        labels.get(CREATED_AS_LABEL).filter(|name| **name == self.name)?;
        labels.get(MAX_LABEL)?.parse().ok()
    }

    pub fn is_upgrading(&self) -> bool {
        self.status == "RECONCILING"
    }

    /// Whether a blue-green upgrade, or its rollback, is emptying this group.
    pub fn is_retiring(&self, id: &MigId) -> bool {
        let upgrade = &self.update_info.blue_green_info;
        let retiring = match upgrade.phase.as_str() {
            "ROLLBACK_STARTED" => &upgrade.green_instance_group_urls,
            _ => &upgrade.blue_instance_group_urls,
        };
        retiring.iter().any(|link| MigId::parse(link).as_ref() == Some(id))
    }

    pub fn gpus(&self) -> Option<Gpus<'_>> {
        let first = self.config.accelerators.first()?;
        Some(Gpus { model: &first.accelerator_type, count: first.accelerator_count })
    }

    /// On each node. A TPU type's name ends in their number, as in `ct5lp-hightpu-4t`.
    pub fn tpu_chips(&self) -> Option<u32> {
        self.config.machine_type.rsplit('-').next()?.strip_suffix('t')?.parse().ok()
    }

    /// Whether its nodes come only through resize requests, and not one by one.
    pub fn grows_by_request(&self) -> bool {
        let sides = self.placement_policy.tpu_topology.iter().flat_map(|shape| shape.split('x'));
        let chips = sides.filter_map(|side| side.parse().ok()).fold(1, u32::saturating_mul);
        let spans_hosts = self.tpu_chips().is_some_and(|on_each| chips > on_each);
        self.config.flex_start || self.queued_provisioning.enabled || spans_hosts
    }
}
