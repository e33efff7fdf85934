//! The machines that the estimator asks the nodegroup manager for.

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

/// Room set aside on one node. A proposal's new nodes come first, then its transfers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReservationId {
    #[serde(rename = "claim")]
    pub proposal: Seq,
    pub index: u32,
}
