//! The machine types that new pools can have.

use std::sync::Arc;

use http::Method;
use plimsoll_config::ClusterAutoscaling;
use plimsoll_model::Offering;

use super::{
    Google,
    api::List,
    gke::Gke,
    machine::MachineType,
    mig::Zone,
    pool::{Accelerator, Cluster, GpuDriver, NodeConfig, NodePool},
};
use crate::support::{CallError, CatalogFilter, priced};

/// Those that take every type of persistent disk.
const GENERAL_PURPOSE: [&str; 5] = ["e2", "n2", "n2d", "t2a", "t2d"];

fn is_wanted(catalog_filter: &CatalogFilter, machine: &MachineType) -> bool {
    let family = machine.family();
    let known = match machine.accelerators.first() {
        Some(gpu) => catalog_filter.gpus.contains(&gpu.guest_accelerator_type),
        None => GENERAL_PURPOSE.contains(&family) || catalog_filter.families.contains(family),
    };
    known
        && !machine.is_shared_cpu
        && machine.deprecated.is_none()
        && !machine.name.ends_with("-metal")
        && (catalog_filter.arm || !machine.is_arm())
}

/// E2 shapes that fill the gaps between the predefined ones.
fn custom_shapes(predefined: &[MachineType]) -> Vec<MachineType> {
    const MEMORY_MB_MAX: u32 = 128 * 1024;
    let e2: Vec<_> = predefined.iter().filter(|machine| machine.family() == "e2").collect();
    let mut shapes = vec![];
    for guest_cpus in [2, 4, 6, 8, 10, 12, 16, 20, 24, 28, 32] {
        for memory_mb in [1, 2, 3, 4, 6, 8].map(|gib_per_core| guest_cpus * gib_per_core * 1024) {
            let taken =
                e2.iter().any(|one| (one.guest_cpus, one.memory_mb) == (guest_cpus, memory_mb));
            if !e2.is_empty() && !taken && memory_mb <= MEMORY_MB_MAX {
                let name = format!("e2-custom-{guest_cpus}-{memory_mb}");
                shapes.push(MachineType { name, guest_cpus, memory_mb, ..MachineType::default() });
            }
        }
    }
    shapes
}

/// The pool that GKE will describe once we have created it.
fn foreseen(
    machine: &MachineType,
    spot: bool,
    cluster: &Cluster,
    policy: &ClusterAutoscaling,
) -> NodePool {
    let accelerators = machine.accelerators.iter().map(|gpu| Accelerator {
        accelerator_type: gpu.guest_accelerator_type.clone(),
        accelerator_count: gpu.guest_accelerator_count.into(),
        gpu_driver_installation_config: GpuDriver { gpu_driver_version: Some("DEFAULT".into()) },
        ..Accelerator::default()
    });
    let mut config = NodeConfig {
        machine_type: machine.name.clone(),
        spot,
        disk_size_gb: policy.disk_size,
        image_type: policy.image_type.clone().unwrap_or_default(),
        accelerators: accelerators.collect(),
        ..NodeConfig::default()
    };
    if !cluster.workload_identity_config.workload_pool.is_empty() {
        config.workload_metadata_config.mode = "GKE_METADATA".into();
    }
    NodePool {
        config,
        max_pods_constraint: cluster.default_max_pods_constraint,
        ..NodePool::default()
    }
}

impl Google {
    /// Empty unless pools are to be created. Trouble with it never holds up plain scaling.
    pub(super) async fn catalog(&self, gke: &Gke, cluster: &Cluster) -> Vec<Offering> {
        let settings = self.settings();
        let Some(catalog_filter) = CatalogFilter::of(&settings) else { return vec![] };
        let mut offerings = vec![];
        for name in &cluster.locations {
            let zone = Zone { project: gke.project.clone(), name: name.clone() };
            let sold = self.sold_in(&zone).await.unwrap_or_else(|error| {
                self.warnings.once(format!("no pools are created in {name}: {error}"));
                Arc::default()
            });
            let custom = if catalog_filter.custom { custom_shapes(&sold) } else { vec![] };
            for machine in
                sold.iter().filter(|machine| is_wanted(&catalog_filter, machine)).chain(&custom)
            {
                offerings.extend(catalog_filter.markets().iter().map(|&spot| {
                    let pool =
                        foreseen(machine, spot, cluster, &settings.policy.cluster_autoscaling);
                    let (price, price_basis) = priced(self.price(&zone, machine, None, spot));
                    Offering {
                        machine_type: machine.name.as_str().into(),
                        family: machine.family().into(),
                        zone: Some(name.into()),
                        spot,
                        custom: machine.name.contains("-custom-"),
                        price,
                        price_basis,
                        template: pool.estimate(machine, &zone),
                    }
                }));
            }
        }
        offerings
    }

    async fn sold_in(&self, zone: &Zone) -> Result<Arc<[MachineType]>, CallError> {
        let read = async {
            let url = zone.url(&self.api, &["machineTypes"]);
            let mut sold = self.api.list::<List<MachineType>>(Method::GET, &url).await?;
            sold.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(sold.into())
        };
        self.sold.get(zone, read).await
    }
}
