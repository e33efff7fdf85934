//! The text of `drain_priority_config`.

use crate::Settings;

/// Pods of this priority and above, up to the next tier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DrainTier {
    pub priority: i32,
    pub grace_seconds: u32,
}

/// Each entry, or its text if that is malformed.
pub(crate) fn parse(text: &str) -> impl Iterator<Item = Result<DrainTier, &str>> + Clone {
    let tier = |entry: &str| {
        let (priority, grace) = entry.split_once(':')?;
        let (priority, grace_seconds) = (priority.trim().parse().ok()?, grace.trim().parse().ok()?);
        Some(DrainTier { priority, grace_seconds })
    };
    text.split(',').map(move |entry| tier(entry).ok_or(entry))
}

impl Settings {
    /// A pod that is below every tier joins the lowest, as in the kubelet's graceful shutdown.
    /// Without the setting, all pods are in one tier.
    pub fn drain_tier(&self, priority: i32) -> DrainTier {
        let tiers = self.drain_priority_config.iter().flat_map(|text| parse(text)).flatten();
        let reached = tiers.clone().filter(|tier| tier.priority <= priority).max();
        let only = DrainTier { priority: 0, grace_seconds: self.max_graceful_termination_sec };
        reached.or_else(|| tiers.min()).unwrap_or(only)
    }
}
