//! The reasons to remove a node, a file each.

mod consolidation;
mod emptiness;
mod interruption;
mod never_ready;
mod spot_restore;
mod spot_risk;
mod underutilized;
mod unready;

use super::method::Method;

/// The most pressing first. Once a method proposes to move pods, the rest wait for the next round.
pub const METHODS: &[&dyn Method] = &[
    &never_ready::NeverReady,
    &interruption::Interruption,
    &spot_risk::SpotRisk,
    &spot_restore::SpotRestore,
    &unready::Unready,
    &emptiness::Emptiness,
    &consolidation::Consolidation,
    &underutilized::Underutilized,
];
