//! What a pool's next node will be like, with the labels, taints and reservations that GKE adds.

use plimsoll_model::*;

use super::{
    kube_env::KubeEnv,
    machine::{GPU_LABEL, LOCAL_SSD_GIB, MachineType, usable_storage},
    mig::Zone,
    pool::{Accelerator, NodePool},
};
use crate::support::{CallError, NamedTaint, reserved_cpu, tiered};

const TPU: &str = "google.com/tpu";
const SANDBOX: &str = "sandbox.gke.io/runtime";

impl Accelerator {
    /// Each partition, and each client that may share it, is a GPU to the scheduler.
    fn devices(&self) -> i64 {
        let partitions = match self.gpu_partition_size.as_deref() {
            Some("1g.20gb" | "1g.35gb" | "1g.45gb" | "1g.47gb") => 4,
            // The RTX PRO 6000 has four slices, and the others seven.
            Some(size) if size.starts_with("1g.24gb") => 4,
            Some(size) if size.starts_with("2g.48gb") => 2,
            Some(size) if size.starts_with("1g.") => 7,
            Some(size) if size.starts_with("2g.") => 3,
            Some(size) if size.starts_with("3g.") => 2,
            _ => 1,
        };
        let clients = self.gpu_sharing_config.max_shared_clients_per_gpu.max(1);
        self.accelerator_count.saturating_mul(partitions).saturating_mul(clients)
    }

    fn labels(&self) -> [(&'static str, Option<String>); 4] {
        let word = |name: &String| name.to_lowercase().replace('_', "-");
        let sharing = &self.gpu_sharing_config;
        let clients = Some(sharing.max_shared_clients_per_gpu).filter(|clients| *clients > 0);
        let driver = self.gpu_driver_installation_config.gpu_driver_version.as_ref();
        let driver = driver.filter(|version| matches!(version.as_str(), "DEFAULT" | "LATEST"));
        [
            ("cloud.google.com/gke-gpu-partition-size", self.gpu_partition_size.clone()),
            (
                "cloud.google.com/gke-gpu-sharing-strategy",
                sharing.gpu_sharing_strategy.as_ref().map(word),
            ),
            ("cloud.google.com/gke-max-shared-clients-per-gpu", clients.map(|n| n.to_string())),
            ("cloud.google.com/gke-gpu-driver-version", driver.map(word)),
        ]
    }
}

fn tpu_model(machine: &MachineType) -> Option<&'static str> {
    Some(match machine.family() {
        "ct3" => "tpu-v3-device",
        "ct3p" => "tpu-v3-slice",
        "ct4l" => "tpu-v4-lite-device",
        "ct4p" => "tpu-v4-podslice",
        "ct5l" => "tpu-v5-lite-device",
        "ct5lp" => "tpu-v5-lite-podslice",
        "ct5p" => "tpu-v5p-slice",
        "ct6e" => "tpu-v6e-slice",
        "tpu7x" => "tpu7x",
        _ => return None,
    })
}

impl NodePool {
    /// From the pool's settings alone, which is all there is of a pool that does not exist yet.
    pub fn estimate(&self, machine: &MachineType, zone: &Zone) -> Template {
        let config = &self.config;
        let mut template =
            machine.template(zone, config.accelerators.first().map(Accelerator::devices));
        let capacity = &mut template.capacity;
        let disk_gib = match config.ephemeral_storage_local_ssd_config.local_ssd_count {
            0 => config.disk_size_gb.unwrap_or(100).into(),
            count => i64::from(count) * LOCAL_SSD_GIB,
        };
        capacity.storage = usable_storage(disk_gib);
        let max_pods = self.max_pods_constraint.map(|limit| limit.max_pods_per_node);
        capacity.pods = max_pods.filter(|pods| *pods > 0).unwrap_or(capacity.pods);
        capacity.set(TPU, self.tpu_chips().unwrap_or(0).into());
        template.allocatable = self.allocatable(machine, capacity);
        template.labels =
            template.labels.with(self.added_labels(machine, capacity)).with(&config.labels);

        let has = |key| template.labels.get(key).is_some();
        let is_arm_tainted = config.taint_config.architecture_taint_behavior != "NONE";
        let added = [
            (has(GPU_LABEL), NVIDIA_GPU, "present"),
            (self.tpu_chips().is_some(), TPU, "present"),
            (config.sandbox_config.kind == "GVISOR", SANDBOX, "gvisor"),
            (machine.is_arm() && is_arm_tainted, ARCH_LABEL, "arm64"),
            (self.has_image("WINDOWS"), "node.kubernetes.io/os", "windows"),
        ];
        let added = added.into_iter().filter(|(applies, ..)| *applies);
        template.taints =
            self.taints_with(added.map(|(_, key, value)| Taint::no_schedule(key, value)));
        template
    }

    /// The estimate, corrected by what GKE wrote for the nodes themselves.
    pub fn corrected(&self, mut template: Template, env: &KubeEnv) -> Result<Template, CallError> {
        if env.get("node_labels").is_some() {
            template.labels = template.labels.with(env.labels()).with(&self.config.labels);
            template.taints = self.taints_with(env.taints()?);
        }
        if env.get("kube_reserved").is_some() {
            template.allocatable = env.allocatable(&template.capacity)?;
        }
        Ok(template)
    }

    fn has_image(&self, family: &str) -> bool {
        self.config.image_type.to_uppercase().starts_with(family)
    }

    fn taints_with(&self, added: impl IntoIterator<Item = Taint>) -> Vec<Taint> {
        let own: Vec<_> = self.config.taints.iter().filter_map(NamedTaint::taint).collect();
        let added = added.into_iter().filter(|taint| own.iter().all(|one| one.key != taint.key));
        own.iter().cloned().chain(added).collect()
    }

    fn added_labels(
        &self,
        machine: &MachineType,
        capacity: &Resources,
    ) -> Vec<(&'static str, String)> {
        let config = &self.config;
        let gpu = self.gpus().map(|gpus| gpus.model);
        let gpu = gpu.or(machine.accelerators.first().map(|gpu| &*gpu.guest_accelerator_type));
        let provisioning = match (config.spot, config.preemptible) {
            (true, _) => "spot",
            (_, true) => "preemptible",
            _ => "standard",
        };
        let distributions =
            [("UBUNTU", "ubuntu"), ("WINDOWS_SAC", "windows_sac"), ("WINDOWS", "windows_ltsc")];
        let distribution = distributions.iter().find(|(image, _)| self.has_image(image));
        let has_local_ssd = config.ephemeral_storage_local_ssd_config.local_ssd_count > 0;
        let has_identity = config.workload_metadata_config.mode == "GKE_METADATA";
        let pods = capacity.pods.to_string();
        let labels = [
            ("cloud.google.com/gke-nodepool", Some(&*self.name).filter(|name| !name.is_empty())),
            ("cloud.google.com/machine-family", Some(machine.family())),
            ("cloud.google.com/gke-provisioning", Some(provisioning)),
            ("cloud.google.com/gke-spot", config.spot.then_some("true")),
            ("cloud.google.com/gke-preemptible", config.preemptible.then_some("true")),
            (
                "cloud.google.com/gke-os-distribution",
                Some(distribution.map_or("cos", |(_, name)| name)),
            ),
            ("cloud.google.com/gke-max-pods-per-node", Some(&*pods)),
            ("cloud.google.com/gke-ephemeral-storage-local-ssd", has_local_ssd.then_some("true")),
            ("cloud.google.com/gke-tpu-accelerator", tpu_model(machine)),
            ("cloud.google.com/gke-tpu-topology", self.placement_policy.tpu_topology.as_deref()),
            ("iam.gke.io/gke-metadata-server-enabled", has_identity.then_some("true")),
            (SANDBOX, (config.sandbox_config.kind == "GVISOR").then_some("gvisor")),
            (GPU_LABEL, gpu),
            (OS_LABEL, self.has_image("WINDOWS").then_some("windows")),
        ];
        let labels = labels.into_iter().map(|(key, value)| (key, value.map(String::from)));
        let labels = labels.chain(config.accelerators.iter().take(1).flat_map(Accelerator::labels));
        labels.filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// What is left after GKE's reservations and the kubelet's thresholds for evictions.
    fn allocatable(&self, machine: &MachineType, capacity: &Resources) -> Resources {
        const MEMORY: [(i64, i64); 5] =
            [(4 * GIB, 2500), (4 * GIB, 2000), (8 * GIB, 1000), (112 * GIB, 600), (i64::MAX, 200)];
        let is_shared = machine.is_shared_cpu && machine.family() == "e2";
        let cpu = if is_shared { 1060 } else { reserved_cpu(capacity.cpu) };
        let for_many_pods = if capacity.pods > 110 { 400 } else { 0 };
        let memory = tiered(capacity.memory, &MEMORY).max(255 * MIB);
        let for_image_streaming = if self.config.gcfs_config.enabled { memory / 25 } else { 0 };
        let disk = capacity.storage;
        let storage = match self.config.ephemeral_storage_local_ssd_config.local_ssd_count {
            0 => (disk / 2).min(6 * GIB + disk / 100 * 35).min(100 * GIB),
            1 => 50 * GIB,
            2 => 75 * GIB,
            _ => 100 * GIB,
        };
        Resources {
            cpu: (capacity.cpu - cpu - for_many_pods).max(0),
            memory: (capacity.memory - memory - for_image_streaming - 100 * MIB).max(0),
            storage: disk - storage - disk / 10,
            ..capacity.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_follow_the_tiers() {
        let capacity = Resources { cpu: 8000, memory: 32 * GIB, ..Resources::default() };
        let left = NodePool::default().allocatable(&MachineType::default(), &capacity);
        assert_eq!(left.cpu, 7910);
        // 1 + 0.8 + 0.8 + 0.96 GiB reserved, and 100 MiB for evictions.
        assert_eq!(left.memory / MIB, 29_022);
    }
}
