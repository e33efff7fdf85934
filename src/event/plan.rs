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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub given_up: Vec<GivenUp>,
    /// The ProvisioningRequest that all its machines are for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<ObjectKey>,
}

/// A preference that a plan does not meet for all of these pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GivenUp {
    pub preference: PreferenceKind,
    pub pods: Vec<ObjectKey>,
    /// What the order would have cost with it, if a way to meet it was found.
    pub price: Option<Price>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PreferenceKind {
    NodeAffinity { keys: Vec<Text> },
    Affinity { topology_key: Text },
    AntiAffinity { topology_key: Text },
    Spread { topology_key: Text },
}

impl From<&PreferredRule> for PreferenceKind {
    fn from(rule: &PreferredRule) -> Self {
        match rule.clone() {
            PreferredRule::NodeAffinity(term) => {
                Self::NodeAffinity { keys: term.labels.keys().cloned().collect() }
            }
            PreferredRule::Affinity(term) => Self::Affinity { topology_key: term.topology_key },
            PreferredRule::AntiAffinity(term) => {
                Self::AntiAffinity { topology_key: term.topology_key }
            }
            PreferredRule::Spread(rule) => Self::Spread { topology_key: rule.topology_key },
        }
    }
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
    /// For a ProvisioningRequest.
    Request,
    /// For a CapacityBuffer.
    Buffer,
    Headroom,
    Schedule,
    Forecast,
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

impl Purpose {
    pub fn is_spare_room(self) -> bool {
        matches!(self, Self::Buffer | Self::Headroom | Self::Schedule | Self::Forecast)
    }
}
