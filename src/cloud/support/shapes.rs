//! Which machines a catalogue should list, and what their nodes will offer.

use std::collections::BTreeSet;

use plimsoll_config::Settings;
use plimsoll_model::{GIB, MIB, Resources, Taint};

/// What the policy could ever choose. A whole catalogue would bloat the journal, and without
/// prices its exotic families would look as cheap as the common ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CatalogFilter {
    /// Beyond the provider's general-purpose ones.
    pub families: BTreeSet<String>,
    pub gpus: BTreeSet<String>,
    pub spot: bool,
    pub arm: bool,
    pub custom: bool,
}

impl CatalogFilter {
    /// `None` while no groups are to be created.
    pub fn of(settings: &Settings) -> Option<Self> {
        let policy = &settings.policy;
        let constraints = || policy.node_templates.iter().map(|template| &template.constraints);
        let gpus = policy.cluster_autoscaling.gpu_resources.iter();
        policy.cluster_autoscaling.enabled.then(|| Self {
            families: constraints().flat_map(|one| one.instance_families.include.clone()).collect(),
            gpus: gpus.map(|gpu| gpu.resource_type.clone()).collect(),
            spot: policy.spot_instances.enabled == Some(true) || constraints().any(|one| one.spot),
            arm: constraints().any(|one| {
                one.architectures.is_empty() || one.architectures.iter().any(|arch| arch == "arm64")
            }),
            custom: policy.unschedulable_pods.custom_instances_enabled,
        })
    }

    /// The values of `spot` to list each machine with.
    pub fn markets(&self) -> &'static [bool] {
        if self.spot { &[false, true] } else { &[false] }
    }
}

/// What is left for pods after GKE's reservations and the eviction threshold.
pub fn allocatable_after_reservations(capacity: &Resources) -> Resources {
    const CPU: [(i64, i64); 4] = [(1000, 600), (1000, 100), (2000, 50), (i64::MAX, 25)];
    const MEMORY: [(i64, i64); 5] =
        [(4 * GIB, 2500), (4 * GIB, 2000), (8 * GIB, 1000), (112 * GIB, 600), (i64::MAX, 200)];
    let memory = tiered(capacity.memory, &MEMORY).max(255 * MIB) + 100 * MIB;
    let disk = capacity.storage;
    let storage = (disk / 2).min(6 * GIB + disk / 100 * 35).min(100 * GIB) + disk / 10;
    Resources {
        cpu: capacity.cpu - tiered(capacity.cpu, &CPU),
        memory: (capacity.memory - memory).max(0),
        storage: disk - storage,
        ..capacity.clone()
    }
}

/// Roughly what never shows in a node's capacity.
pub fn kernel_memory(memory: i64) -> i64 {
    memory / 32
}

/// Each tier is a width, and the hundredths of a percent that are taken of it.
fn tiered(mut amount: i64, tiers: &[(i64, i64)]) -> i64 {
    let taken = tiers.iter().map(|&(width, rate)| {
        let part = amount.min(width);
        amount -= part;
        part.saturating_mul(rate) / 10_000
    });
    taken.sum()
}

/// Reads `value:Effect`.
pub fn parse_taint(key: &str, rest: &str) -> Option<Taint> {
    let (value, effect) = rest.rsplit_once(':')?;
    Some(Taint { key: key.into(), value: value.into(), effect: effect.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_follow_the_tiers() {
        let capacity = Resources { cpu: 8000, memory: 32 * GIB, ..Resources::default() };
        let left = allocatable_after_reservations(&capacity);
        assert_eq!(left.cpu, 7910);
        // 1 + 0.8 + 0.8 + 0.96 GiB reserved, and 100 MiB for evictions.
        assert_eq!(left.memory / MIB, 29_022);
    }
}
