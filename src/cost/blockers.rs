//! Nodes that would go but for a mark, a rule or a fault that somebody could lift.

use std::cmp::Reverse;

use plimsoll_decide::{ClusterStatus, NodeView, blocking_pods, price_basis};
use plimsoll_event::KeepReason;
use plimsoll_model::{NodeName, Price, PriceBasis};
use serde::{Deserialize, Serialize};

const BLOCKERS_MAX: usize = 10;
/// The page asks every second, so a large cluster's pods are not all looked at.
const BUSY_NODES_EXAMINED: usize = 500;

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
        BlockedNode::of(status, view, reason)
    };
    let mut blockers: Vec<_> = status.nodes.iter().filter_map(blocker).collect();
    blockers.sort_by_key(|blocker| Reverse(blocker.price));
    blockers.truncate(BLOCKERS_MAX);
    blockers
}

/// The same for nodes whose recorded reason is their load, which hides a pod that keeps them.
pub fn blocked_busy_nodes(status: &ClusterStatus<'_>) -> Vec<BlockedNode> {
    let is_busy = |view: &&NodeView<'_>| matches!(view.state.kept, Some(KeepReason::Busy { .. }));
    let mut busy: Vec<_> = status.nodes.iter().filter(is_busy).collect();
    busy.sort_by_key(|view| Reverse(view.committed.or(status.group_of(view).map(|g| g.price))));
    let mut blockers_on = blocking_pods(status);
    (busy.into_iter().take(BUSY_NODES_EXAMINED))
        .filter_map(|view| BlockedNode::of(status, view, blockers_on(&view.node.name).first()?))
        .take(BLOCKERS_MAX)
        .collect()
}

impl BlockedNode {
    fn of(status: &ClusterStatus<'_>, view: &NodeView<'_>, reason: &KeepReason) -> Option<Self> {
        let group = status.group_of(view)?;
        Some(Self {
            node: view.node.name.clone(),
            price: view.committed.unwrap_or(group.price),
            price_basis: match view.committed {
                Some(_) => PriceBasis::Setting,
                None => price_basis(status.state, group.state),
            },
            reason: reason.clone(),
            text: reason.to_string(),
        })
    }
}
