//! The entries of `policy.node_pools`, and the groups that they are for.

use plimsoll_config::NodePool;
use plimsoll_model::Group;
use plimsoll_state::Link;

use crate::ClusterStatus;

pub(super) fn is_for(entry: &NodePool, group: &Group) -> bool {
    entry.name == *group.id || group.pool.as_ref().is_some_and(|pool| pool.name == entry.name)
}

/// The names that are no group's, once the cloud has been read.
pub fn unknown_pools<'a>(status: &ClusterStatus<'a>) -> Vec<&'a str> {
    let state = status.state;
    let is_unknown = |entry: &&NodePool| {
        state.cloud.link == Link::Synced
            && !status.groups.iter().any(|group| is_for(entry, &group.state.group))
    };
    let entries = state.settings.policy.node_pools.iter();
    entries.filter(is_unknown).map(|entry| entry.name.as_str()).collect()
}
