//! A GKE cluster and its node pools, as the GKE API describes them.

use std::collections::BTreeMap;

use plimsoll_model::*;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{
    machine::{GPU_LABEL, MachineType},
    mig::{MigId, Zone},
};
use crate::support::allocatable_after_reservations;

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
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Switch {
    pub enabled: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterAutoscaling {
    pub autoprovisioning_node_pool_defaults: Identity,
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
    max_pods_per_node: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeConfig {
    pub machine_type: String,
    pub disk_size_gb: Option<u32>,
    pub image_type: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<NodeTaint>,
    pub accelerators: Vec<Accelerator>,
    pub spot: bool,
    pub preemptible: bool,
    pub resource_labels: BTreeMap<String, String>,
    /// Network tags, which firewall rules go by.
    pub tags: Vec<String>,
    #[serde(flatten)]
    pub identity: Identity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub service_account: Option<String>,
    pub oauth_scopes: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTaint {
    key: String,
    value: String,
    effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Accelerator {
    accelerator_type: String,
    #[serde(deserialize_with = "quoted")]
    accelerator_count: i64,
}

/// Google's JSON carries 64-bit numbers as strings.
fn quoted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

const EFFECTS: [(&str, Effect); 3] = [
    ("NO_SCHEDULE", Effect::NoSchedule),
    ("PREFER_NO_SCHEDULE", Effect::PreferNoSchedule),
    ("NO_EXECUTE", Effect::NoExecute),
];

impl From<&Taint> for NodeTaint {
    fn from(taint: &Taint) -> Self {
        let effect = EFFECTS.iter().filter(|(_, own)| *own == taint.effect).map(|(word, _)| *word);
        Self {
            key: taint.key.to_string(),
            value: taint.value.to_string(),
            effect: effect.collect(),
        }
    }
}

impl NodeTaint {
    fn taint(&self) -> Option<Taint> {
        let &(_, effect) = EFFECTS.iter().find(|(word, _)| *word == self.effect)?;
        Some(Taint { key: self.key.as_str().into(), value: self.value.as_str().into(), effect })
    }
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

    /// A node of this pool, with the labels and taints that GKE adds by itself.
    pub fn template(&self, machine: &MachineType, zone: &Zone) -> Template {
        let config = &self.config;
        let attached = config.accelerators.first();
        let mut template = machine.template(zone, attached.map(|gpu| gpu.accelerator_count));
        let gpu = attached.map(|gpu| &gpu.accelerator_type);
        let gpu = gpu.or(machine.accelerators.first().map(|gpu| &gpu.guest_accelerator_type));
        let windows = config.image_type.to_uppercase().starts_with("WINDOWS");

        let added = [
            ("cloud.google.com/gke-nodepool", Some(&*self.name).filter(|name| !name.is_empty())),
            ("cloud.google.com/machine-family", Some(machine.family())),
            ("cloud.google.com/gke-spot", config.spot.then_some("true")),
            ("cloud.google.com/gke-preemptible", config.preemptible.then_some("true")),
            (GPU_LABEL, gpu.map(String::as_str)),
            (OS_LABEL, windows.then_some("windows")),
        ];
        let added = added.into_iter().filter_map(|(key, value)| Some((key, value?)));
        template.labels = template.labels.with(added).with(&config.labels);

        template.taints = config.taints.iter().filter_map(NodeTaint::taint).collect();
        for (applies, key, value) in [
            (gpu.is_some(), NVIDIA_GPU, "present"),
            (machine.is_arm(), ARCH_LABEL, "arm64"),
            (windows, "node.kubernetes.io/os", "windows"),
        ] {
            if applies && template.taints.iter().all(|taint| taint.key != key) {
                template.taints.push(Taint::no_schedule(key, value));
            }
        }

        let capacity = &mut template.capacity;
        // The image's own partitions take some of the disk.
        capacity.storage = i64::from(config.disk_size_gb.unwrap_or(100)) * GIB / 100 * 94;
        let max_pods = self.max_pods_constraint.map(|limit| limit.max_pods_per_node);
        capacity.pods = max_pods.filter(|pods| *pods > 0).unwrap_or(capacity.pods);
        template.allocatable = allocatable_after_reservations(capacity);
        if machine.is_shared_cpu && machine.family() == "e2" {
            template.allocatable.cpu = (capacity.cpu - 1060).max(0);
        }
        template
    }
}
