//! The scheduling rules that a pod would like to have met, and can run without.

use serde::{Deserialize, Serialize};

use super::{AffinityTerm, NodeTerm, Selector, Spread};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Preference {
    /// From 1 to 100. A spread has none of its own, and counts as 100.
    pub weight: u32,
    pub rule: PreferredRule,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PreferredRule {
    NodeAffinity(NodeTerm),
    Affinity(AffinityTerm),
    AntiAffinity(AffinityTerm),
    /// A `ScheduleAnyway` constraint.
    Spread(Spread),
}

impl PreferredRule {
    /// The pods that it is about, unless it is about nodes.
    pub fn selector(&self) -> Option<&Selector> {
        match self {
            Self::NodeAffinity(_) => None,
            Self::Affinity(term) | Self::AntiAffinity(term) => Some(&term.selector),
            Self::Spread(spread) => Some(&spread.selector),
        }
    }
}
