//! Reads a group's instance template.

use std::sync::Arc;

use plimsoll_model::Template;
use serde::Deserialize;

use super::{
    Google,
    api::quoted,
    kube_env::KubeEnv,
    machine::{Gpus, LOCAL_SSD_GIB, MachineType, usable_storage},
    mig::Zone,
    site::project_path,
};
use crate::{common::last_segment, support::CallError};

/// What an instance template says about a node. Its metadata holds secrets, and is not kept.
pub struct Blueprint {
    pub machine_type: String,
    pub spot: bool,
    pub env: KubeEnv,
    accelerators: Vec<Accelerator>,
    boot_disk_gib: i64,
}

#[derive(Deserialize)]
struct InstanceTemplate {
    properties: Properties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    machine_type: String,
    #[serde(default)]
    guest_accelerators: Vec<Accelerator>,
    #[serde(default)]
    disks: Vec<Disk>,
    #[serde(default)]
    scheduling: Scheduling,
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Accelerator {
    #[serde(default)]
    accelerator_type: String,
    accelerator_count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Disk {
    boot: bool,
    initialize_params: DiskSize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskSize {
    #[serde(deserialize_with = "quoted")]
    disk_size_gb: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    preemptible: bool,
    provisioning_model: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    items: Vec<Item>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    key: String,
    value: String,
}

impl Blueprint {
    fn new(properties: Properties) -> Result<Self, CallError> {
        let text = properties.metadata.items.iter().find(|item| item.key == "kube-env");
        let boot_disk = properties.disks.iter().find(|disk| disk.boot);
        let Scheduling { preemptible, provisioning_model } = properties.scheduling;
        Ok(Self {
            machine_type: last_segment(&properties.machine_type).into(),
            spot: preemptible || provisioning_model == "SPOT",
            env: text.map(|item| KubeEnv::parse(&item.value)).transpose()?.unwrap_or_default(),
            accelerators: properties.guest_accelerators,
            boot_disk_gib: boot_disk.map_or(0, |disk| disk.initialize_params.disk_size_gb),
        })
    }

    pub fn gpus(&self) -> Option<Gpus<'_>> {
        let model = last_segment(&self.accelerators.first()?.accelerator_type);
        let count = self.accelerators.iter().map(|gpu| i64::from(gpu.accelerator_count)).sum();
        Some(Gpus { model, count })
    }

    fn storage_gib(&self) -> i64 {
        let local = self.env.get("ephemeral_storage_local_ssd_count");
        match local.and_then(|count| count.parse::<u16>().ok()) {
            Some(count @ 1..) => i64::from(count) * LOCAL_SSD_GIB,
            _ if self.env.get("BLOCK_EPH_STORAGE_BOOT_DISK") == Some("true") => 0,
            _ => self.boot_disk_gib,
        }
    }

    /// For a plain instance group.
    pub fn template(&self, machine: &MachineType, zone: &Zone) -> Result<Template, CallError> {
        let mut template = machine.template(zone, self.gpus().map(|gpus| gpus.count));
        template.labels = template.labels.with(self.env.labels());
        template.taints = self.env.taints()?;
        template.capacity.storage = usable_storage(self.storage_gib());
        template.capacity.extended.extend(self.env.resources("extended_resources")?.extended);
        template.allocatable = self.env.allocatable(&template.capacity)?;
        Ok(template)
    }
}

impl Google {
    pub(super) async fn blueprint(&self, link: &str) -> Result<Arc<Blueprint>, CallError> {
        let path = project_path(link);
        let Some((project, rest @ [.., "instanceTemplates", _])) = path.split_first() else {
            return Err(CallError::invalid("it has no instance template"));
        };
        let url = self.api.compute(project, rest);
        let read = async {
            let found: InstanceTemplate = self.api.get(&url).await?;
            Blueprint::new(found.properties).map(Arc::new)
        };
        self.blueprints.get(&link.to_owned(), read).await
    }
}
