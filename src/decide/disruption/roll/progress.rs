//! How far the replacement of each node has got.

use plimsoll_event::{DisruptionReason, Due, KeepReason};

use super::dues;
use crate::{ClusterStatus, NodeView};

pub struct Progress<'a> {
    pub method: DisruptionReason,
    pub due: Due,
    pub standing: Standing<'a>,
}

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Standing<'a> {
    UnderWay,
    /// For its turn, or for a time that the operator has chosen. With no reason, for its first look.
    Waiting(Option<&'a KeepReason>),
    Blocked(&'a KeepReason),
}

/// `None` unless the node is to be replaced. If several methods want that, it is the progress of
/// the first that is not blocked.
pub fn progress<'a>(status: &ClusterStatus<'_>, view: &NodeView<'a>) -> Option<Progress<'a>> {
    let is_draining = status.state.work.drains.contains_key(&view.node.name);
    let all = dues(status, view).map(|(method, due)| {
        let standing = match view.state.passed_over_by(&method) {
            _ if is_draining => Standing::UnderWay,
            Some(reason) if !passes_by_itself(reason) => Standing::Blocked(reason),
            reason => Standing::Waiting(reason),
        };
        Progress { method, due, standing }
    });
    all.min_by_key(|progress| matches!(progress.standing, Standing::Blocked(_)))
}

fn passes_by_itself(reason: &KeepReason) -> bool {
    use KeepReason::*;
    matches!(
        reason,
        Queued {}
            | DisruptionBudget { .. }
            | OutsideWindow { .. }
            | Paused { .. }
            | PlatformRolling { .. }
            | RevisionOnTrial {}
            | MachineOnItsWay { .. }
            | Starting {}
            | Reserved {}
    )
}
