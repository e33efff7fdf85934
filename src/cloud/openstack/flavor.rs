//! What a node of a Nova flavor is like.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use plimsoll_model::*;
use regex::Regex;
use serde::Deserialize;

/// A PCI alias is any name that the operator chose, and may as well be a network card's.
static GPU_ALIAS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)gpu|nvidia|tesla|quadro|[rg]tx|^g?[abhklptv]\d{1,4}")
        .expect("the pattern is valid")
});

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Flavor {
    id: String,
    pub name: String,
    pub vcpus: u32,
    /// MiB.
    pub ram: u32,
    /// GiB; 0 where the root disk is a volume.
    disk: u32,
    #[serde(default)]
    extra_specs: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Flavors(pub Arc<[Flavor]>);

impl Flavors {
    pub fn find(&self, name_or_id: &str) -> Option<&Flavor> {
        let by_id = self.0.iter().find(|flavor| flavor.id == name_or_id);
        by_id.or_else(|| self.0.iter().find(|flavor| flavor.name == name_or_id))
    }
}

impl Flavor {
    /// `volume_gib` is the size of the root volume, or 0 for the flavor's own disk.
    pub fn template(&self, volume_gib: u32) -> Template {
        let disk = if volume_gib > 0 { volume_gib } else { self.disk };
        let mut capacity = Resources {
            cpu: i64::from(self.vcpus) * 1000,
            memory: i64::from(self.ram) * MIB,
            storage: i64::from(disk) * GIB,
            pods: 110,
            ..Resources::default()
        };
        capacity.set(NVIDIA_GPU, self.gpus());
        // An estimate of what the kernel, the file system and the eviction thresholds take.
        let allocatable = Resources {
            memory: (capacity.memory - capacity.memory / 40 - 228 * MIB).max(0),
            storage: capacity.storage / 100 * 85,
            ..capacity.clone()
        };
        let arch = match self.spec(&["hw:architecture", "capabilities:cpu_info:arch"]) {
            Some("aarch64") => "arm64",
            _ => "amd64",
        };
        let labels = [(OS_LABEL, "linux"), (ARCH_LABEL, arch), (INSTANCE_TYPE_LABEL, &self.name)];
        Template {
            labels: labels.into_iter().collect(),
            capacity,
            allocatable,
            ..Template::default()
        }
    }

    /// `template` is what a node of the new group would be like.
    pub fn offering(&self, zone: Option<Text>, template: Template) -> Offering {
        Offering {
            machine_type: self.name.as_str().into(),
            family: self.name.split(['.', '-', '_']).next().unwrap_or_default().into(),
            zone,
            template,
            ..Offering::default()
        }
    }

    /// Nova boots a flavor with no disk only from a volume.
    pub fn can_boot(&self, volume_gib: u32) -> bool {
        self.disk > 0 || volume_gib > 0
    }

    fn spec(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.extra_specs.get(*key)).map(String::as_str)
    }

    fn gpus(&self) -> i64 {
        let count = |text: &str| text.trim().parse::<u16>().map_or(0, i64::from);
        let aliases = self.spec(&["pci_passthrough:alias"]).unwrap_or_default().split(',');
        let passed = aliases
            .map(|request| request.trim().split_once(':').unwrap_or((request.trim(), "1")))
            .filter(|(alias, _)| GPU_ALIAS.is_match(alias))
            .map(|(_, devices)| count(devices));
        passed.sum::<i64>() + self.spec(&["resources:VGPU", "resources:PGPU"]).map_or(0, count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_devices_that_are_gpus_count_as_gpus() {
        for (key, value, gpus) in [
            ("pci_passthrough:alias", "t4:2", 2),
            ("pci_passthrough:alias", "mlx5:1, A100-80:4", 4),
            ("pci_passthrough:alias", "nvme:1", 0),
            ("pci_passthrough:alias", "gpu:many", 0),
            ("resources:VGPU", "1", 1),
        ] {
            let extra_specs = [(key.into(), value.into())].into();
            let flavor = Flavor { extra_specs, ..Flavor::default() };
            assert_eq!(flavor.template(0).allocatable.gpus(), gpus, "{value}");
        }
    }
}
