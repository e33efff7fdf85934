//! Buffers, quotas, requests and all-or-nothing groups, for one seed in three.

use std::sync::Arc;

use fastrand::Rng;
use plimsoll_config::NodePool;
use plimsoll_model::*;

use super::one_of;
use crate::{Sim, Workload};

/// Has a generator of its own, so that it leaves the other draws of a seed as they are.
pub(super) struct CapacityDraws(Option<Rng>);

impl CapacityDraws {
    pub fn begin(seed: u64, sim: &mut Sim) -> Self {
        let mut rng = Rng::with_seed(seed ^ 0x6361_7061_6369_7479);
        if rng.u8(..3) > 0 {
            return Self(None);
        }
        let settings = Arc::make_mut(&mut sim.driver.settings);
        // The checker counts each kind of spare room alone, so a seed has only one.
        let has_buffer = rng.bool() && !settings.policy.unschedulable_pods.headroom.enabled;
        settings.capacity_buffer_controller_enabled = has_buffer;
        settings.capacity_buffer_pod_injection_enabled = has_buffer;
        settings.capacity_quotas_enabled = rng.bool();
        settings.enable_provisioning_requests = rng.u8(..4) > 0;
        if rng.u8(..4) == 0 && sim.world.cloud.group("g1").is_some_and(|one| one.group.min == 0) {
            let whole =
                NodePool { name: "g1".into(), all_or_nothing: Some(true), ..Default::default() };
            settings.policy.node_pools.push(whole);
        }
        let cluster = &mut sim.world.cluster;
        for (name, cpu) in [("small", 500), ("large", 1500)] {
            cluster.add_pod_template(&Workload::bare(name, 0).cpu(cpu));
        }
        if settings.capacity_quotas_enabled {
            let nodes =
                if rng.bool() { Selector::default() } else { Selector::equals(ZONE_LABEL, "a") };
            let (resource, most) = one_of(&mut rng, [("nodes", 3), ("nodes", 6), ("cpu", 20_000)]);
            let spec = QuotaSpec { nodes, limits: [(resource.into(), most)].into() };
            cluster.create_object(Kind::CapacityQuota, "cap", "", CapacitySpec::Quota(spec));
        }
        Self(Some(rng))
    }

    /// Perhaps creates, replaces or deletes a buffer or a request.
    pub fn change(&mut self, sim: &mut Sim) {
        let Some(rng) = &mut self.0 else { return };
        let (settings, cluster) = (&sim.driver.settings, &mut sim.world.cluster);
        let template = Text::from(one_of(rng, ["small", "large"]));
        let request = one_of(rng, ["r0", "r1"]);
        match rng.u8(..16) {
            0 | 1 if settings.capacity_buffer_controller_enabled => {
                let spec = CapacitySpec::Buffer(BufferSpec {
                    shape: BufferShape::Template { name: template },
                    replicas: Some(rng.u32(..=4)),
                    percentage: None,
                    limits: ResourceAmounts::new(),
                });
                cluster.create_object(Kind::CapacityBuffer, "spare", ACTIVE_CAPACITY, spec);
            }
            2..=4 if settings.enable_provisioning_requests => {
                let claims = cluster.pod_like("default/train0".into()).is_some() && rng.bool();
                let template = if claims { "train0".into() } else { template };
                let mut pod_sets = vec![(template, one_of(rng, [1, 3, 6, 12]))];
                pod_sets.extend(rng.bool().then(|| ("small".into(), 1)));
                let spec = CapacitySpec::Request(RequestSpec { pod_sets, no_retry: rng.bool() });
                let class = one_of(rng, [ATOMIC_SCALE_UP, ATOMIC_SCALE_UP, CHECK_CAPACITY]);
                cluster.create_object(Kind::ProvisioningRequest, request, class, spec);
            }
            5 => cluster.delete_object(Kind::ProvisioningRequest, request),
            _ => {}
        }
    }
}
