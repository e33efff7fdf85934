//! Nodes that would go but for a mark, a rule or a fault that somebody could lift.

use std::cmp::Reverse;

use plimsoll_decide::{ClusterStatus, NodeView, price_basis};
use plimsoll_event::KeepReason;
use plimsoll_model::{NodeName, Price, PriceBasis};
use serde::{Deserialize, Serialize};

const BLOCKERS_MAX: usize = 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct BlockedNode {
    pub node: NodeName,
    pub price: Price,
    #[serde(default)]
    pub price_basis: PriceBasis,
    pub reason: KeepReason,
    pub text: String,
}

/// The costliest of them, the costliest first.
pub fn blocked_nodes(status: &ClusterStatus<'_>) -> Vec<BlockedNode> {
    let blocker = |view: &NodeView<'_>| {
        let reason = view.state.kept.as_ref().filter(|reason| {
            matches!(
                reason,
                KeepReason::Blocked { .. }
                    | KeepReason::Protected { .. }
                    | KeepReason::RemovalRefused { .. }
                    | KeepReason::Unreadable { .. }
            )
        })?;
        let group = status.group_of(view)?;
        Some(BlockedNode {
            node: view.node.name.clone(),
            price: view.committed.unwrap_or(group.price),
            price_basis: match view.committed {
                Some(_) => PriceBasis::Setting,
                None => price_basis(status.state, group.state),
            },
            reason: reason.clone(),
            text: reason.to_string(),
        })
    };
    let mut blockers: Vec<_> = status.nodes.iter().filter_map(blocker).collect();
    blockers.sort_by_key(|blocker| Reverse(blocker.price));
    blockers.truncate(BLOCKERS_MAX);
    blockers
}
