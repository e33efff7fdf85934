//! Groups that are below their minimum.

use super::{Demand, Source, Want};
use crate::ClusterStatus;

pub fn demands(status: &ClusterStatus<'_>) -> Vec<Demand> {
    if !status.state.settings.enforce_node_group_min_size {
        return vec![];
    }
    let short = status.groups.iter().filter(|group| group.size < group.min);
    short
        .map(|group| Demand {
            source: Source::GroupMinimum,
            want: Want::Nodes { group: group.id.clone(), count: group.min - group.size },
        })
        .collect()
}
