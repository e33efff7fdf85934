//! What the estimator and the evictor ask the nodegroup manager for.

use plimsoll_model::*;
use serde::{Deserialize, Serialize};

use super::Exclusion;

/// One order, across all groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    #[serde(rename = "purchases")]
    pub new_nodes: Vec<NewNode>,
    pub price: Price,
    /// No set of machines from the groups on offer could hold the same pods for less.
    pub lower_bound: Price,
    /// What else could have been done for the most numerous kind of pod in the plan.
    pub alternatives: Vec<Alternative>,
}

/// One machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewNode {
    pub group: GroupId,
    pub price: Price,
    pub purpose: Purpose,
    /// The pods that it is to hold.
    pub pods: Vec<ObjectKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Pods,
    /// On-demand, for pods that wanted spot when there was none.
    SpotBackup,
    /// For pods that a move takes off other nodes.
    Replacement,
    Headroom,
    GroupMinimum,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alternative {
    pub group: GroupId,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// One machine costs this much, and holds this many such pods.
    Usable {
        price: Price,
        pods: u32,
    },
    RuledOut(Exclusion),
}

/// Nodes to drain and remove, and where their pods are to go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disruption {
    pub kind: DisruptionReason,
    pub nodes: Vec<NodeName>,
    /// Machines that must be ready before the first eviction.
    #[serde(rename = "purchases")]
    pub new_nodes: Vec<NewNode>,
    /// Room on nodes that stay.
    pub transfers: Vec<Transfer>,
    pub saving: Price,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub node: NodeName,
    pub pods: Vec<ObjectKey>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DisruptionReason {
    Empty,
    Underutilized,
    Unready,
    Compaction,
    Replacement,
    /// From an on-demand backup to spot.
    SpotRestore,
    /// It was bought, and never became ready.
    NeverReady,
    /// The machine is predicted to be reclaimed.
    AtRisk,
    /// The machine is about to be reclaimed, so the drain waits for nothing.
    Interruption,
}

impl DisruptionReason {
    /// Whether it goes on even while scaling has halted.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::NeverReady | Self::Interruption)
    }

    /// Whether it is the evictor's own, as opposed to one that Cluster Autoscaler would make.
    pub fn is_steered(self) -> bool {
        matches!(self, Self::Compaction | Self::Replacement | Self::SpotRestore | Self::AtRisk)
    }
}

/// Room set aside on one node. A claim's purchases come first, then its transfers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReservationId {
    #[serde(rename = "claim")]
    pub proposal: Seq,
    pub index: u32,
}
