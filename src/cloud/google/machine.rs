//! Machine types, and the part of a node's template that follows from one.

use plimsoll_model::*;
use serde::Deserialize;

use super::{mig::Zone, site::region_of};
use crate::support::kernel_memory;

pub const GPU_LABEL: &str = "cloud.google.com/gke-accelerator";

pub const LOCAL_SSD_GIB: i64 = 375;

/// The GPUs that a group asks for.
#[derive(Clone, Copy)]
pub struct Gpus<'a> {
    pub model: &'a str,
    pub count: i64,
}

/// The image's own partitions and the file system take some of a disk.
pub fn usable_storage(disk_gib: i64) -> i64 {
    disk_gib.max(0).saturating_mul(GIB) / 100 * 94
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineType {
    pub name: String,
    pub guest_cpus: u32,
    pub memory_mb: u32,
    #[serde(default)]
    pub is_shared_cpu: bool,
    pub architecture: Option<String>,
    /// The GPUs that come with it.
    #[serde(default)]
    pub accelerators: Vec<BuiltIn>,
    pub deprecated: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BuiltIn {
    pub guest_accelerator_type: String,
    pub guest_accelerator_count: u32,
}

impl MachineType {
    pub fn family(&self) -> &str {
        match self.name.split('-').next().unwrap_or_default() {
            "custom" => "n1",
            family => family,
        }
    }

    pub fn is_arm(&self) -> bool {
        // Not every type states its architecture.
        self.architecture.as_deref() == Some("ARM64")
            || matches!(self.family(), "t2a" | "c4a" | "n4a")
    }

    /// With no reservations. `gpus` are those that were asked for, if any.
    pub fn template(&self, zone: &Zone, gpus: Option<i64>) -> Template {
        let memory = i64::from(self.memory_mb) * MIB;
        let mut capacity = Resources {
            cpu: i64::from(self.guest_cpus) * 1000,
            memory: memory - kernel_memory(memory),
            pods: 110,
            ..Resources::default()
        };
        let built_in = self.accelerators.iter().map(|gpu| i64::from(gpu.guest_accelerator_count));
        capacity.set(NVIDIA_GPU, gpus.unwrap_or(built_in.sum()));
        let labels = [
            (OS_LABEL, "linux"),
            (ARCH_LABEL, if self.is_arm() { "arm64" } else { "amd64" }),
            (INSTANCE_TYPE_LABEL, &self.name),
            (REGION_LABEL, region_of(&zone.name)),
            (ZONE_LABEL, &zone.name),
            ("topology.gke.io/zone", &zone.name),
        ];
        Template {
            labels: labels.into_iter().collect(),
            allocatable: capacity.clone(),
            capacity,
            ..Template::default()
        }
    }
}
