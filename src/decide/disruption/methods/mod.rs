//! The reasons to remove a node, a file each.

mod consolidation;
mod daemon_sets;
mod drift;
mod emptiness;
mod expiration;
mod interruption;
mod never_ready;
mod partial_group;
mod repair;
mod retirement;
mod spot_restore;
mod spot_risk;
mod underutilized;
mod unready;
mod unused_order;

pub use repair::{REPAIR, sickness};

use super::{method::Method, roll::Roll};

/// The most pressing first. Once a method proposes to move pods, the rest wait for the next round.
pub const METHODS: &[&dyn Method] = &[
    &never_ready::NeverReady,
    &partial_group::PartialGroup,
    &interruption::Interruption,
    &spot_risk::SpotRisk,
    &repair::REPAIR,
    &retirement::RETIREMENT,
    // Before emptiness, which would count the empty nodes as gone and so have new ones bought.
    &drift::DRIFT,
    &daemon_sets::DAEMON_SETS,
    &expiration::EXPIRATION,
    &spot_restore::SpotRestore,
    &unready::Unready,
    &unused_order::UnusedOrder,
    &emptiness::Emptiness,
    &consolidation::Consolidation,
    &underutilized::Underutilized,
];

/// Those of them that replace a node for what it is, in the same order.
pub const ROLLS: &[&Roll] = &[
    &repair::REPAIR,
    &retirement::RETIREMENT,
    &drift::DRIFT,
    &daemon_sets::DAEMON_SETS,
    &expiration::EXPIRATION,
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_budget_can_name_every_reason_that_can_wait() {
        let patient = METHODS.iter().filter(|method| !method.terms().urgent);
        let reasons = patient.flat_map(|method| method.motives()).map(|motive| motive.reason);
        assert_eq!(reasons.collect::<BTreeSet<_>>(), plimsoll_config::BUDGET_REASONS.into());
    }
}
