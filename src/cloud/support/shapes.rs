//! Which machines a catalogue should list, and what their nodes will offer.

use std::collections::BTreeSet;

use plimsoll_config::Settings;
use plimsoll_model::{Effect, Taint};
use serde::{Deserialize, Serialize};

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

/// The millicores that EKS and GKE alike keep from pods.
pub fn reserved_cpu(cpu: i64) -> i64 {
    tiered(cpu, &[(1000, 600), (1000, 100), (2000, 50), (i64::MAX, 25)])
}

/// Roughly what never shows in a node's capacity.
pub fn kernel_memory(memory: i64) -> i64 {
    memory / 32
}

/// Each tier is a width, and the hundredths of a percent that are taken of it.
pub fn tiered(mut amount: i64, tiers: &[(i64, i64)]) -> i64 {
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

/// A taint as the APIs of EKS and GKE spell it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedTaint {
    key: String,
    value: Option<String>,
    effect: String,
}

const EFFECTS: [(&str, Effect); 3] = [
    ("NO_SCHEDULE", Effect::NoSchedule),
    ("PREFER_NO_SCHEDULE", Effect::PreferNoSchedule),
    ("NO_EXECUTE", Effect::NoExecute),
];

impl From<&Taint> for NamedTaint {
    fn from(taint: &Taint) -> Self {
        let effect = EFFECTS.iter().filter(|(_, own)| *own == taint.effect).map(|(word, _)| *word);
        Self {
            key: taint.key.to_string(),
            value: Some(taint.value.to_string()),
            effect: effect.collect(),
        }
    }
}

impl NamedTaint {
    pub fn taint(&self) -> Option<Taint> {
        let &(_, effect) = EFFECTS.iter().find(|(word, _)| *word == self.effect)?;
        let value = self.value.as_deref().unwrap_or_default().into();
        Some(Taint { key: self.key.as_str().into(), value, effect })
    }
}
