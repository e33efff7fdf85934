//! Which of the groups that cannot take a pod comes nearest to it.

use plimsoll_model::GroupId;

use crate::{Exclusion, FilterFailure, WaitReason};

impl Exclusion {
    /// Lower is nearer. A pod's own rules are checked first, so any other exclusion means that the
    /// group's machines would suit it.
    pub fn distance(&self) -> u8 {
        match self {
            Self::Limit(_) => 0,
            Self::BackedOff { .. } => 1,
            Self::FilterFailure(FilterFailure::Insufficient { .. }) => 4,
            Self::FilterFailure(FilterFailure::NodeLabel { .. }) => 5,
            Self::FilterFailure(FilterFailure::NodeAffinity {}) => 5,
            // A taint says that the group is meant for other pods.
            Self::FilterFailure(FilterFailure::Taint { .. }) => 6,
            Self::FilterFailure(_) => 3,
            Self::NoTemplate {} => 7,
            _ => 2,
        }
    }
}

impl WaitReason {
    /// The groups that rule the pod out, the nearest miss first.
    pub fn misses(&self) -> Vec<&(GroupId, Exclusion)> {
        let Self::NoGroup { groups } = self else { return vec![] };
        let mut misses: Vec<_> = groups.iter().collect();
        misses.sort_by_key(|(_, why)| why.distance());
        misses
    }

    pub fn nearest_miss(&self) -> Option<&Exclusion> {
        let Self::NoGroup { groups } = self else { return None };
        groups.iter().map(|(_, why)| why).min_by_key(|why| why.distance())
    }
}
