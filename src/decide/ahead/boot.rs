//! How long machines take, and what they cost, for pods that have yet to come.

use plimsoll_fit::admits;
use plimsoll_model::{PodSpec, Price, Span};

use crate::{ClusterStatus, GroupView, next_node, room_on_next_node, spot};

fn groups_for<'s, 'a>(
    status: &'s ClusterStatus<'a>,
    spec: &'s PodSpec,
) -> impl Iterator<Item = &'s GroupView<'a>> {
    status.groups.iter().filter(move |group| {
        (!group.state.group.spot || spot::may_use_spot(status.state, spec))
            && next_node(status, group).is_some_and(|(node, _)| {
                admits(&node, spec) && node.allocatable.holds(&spec.requests)
            })
    })
}

/// The slowest recent boot of any group that could be bought from.
pub fn slowest(status: &ClusterStatus<'_>, spec: &PodSpec) -> Option<Span> {
    groups_for(status, spec).flat_map(|group| &group.state.boots).copied().max()
}

/// The median recent boot of the slowest such group.
pub fn usual(status: &ClusterStatus<'_>, spec: &PodSpec) -> Option<Span> {
    let median = |group: &GroupView<'_>| {
        let mut boots = group.state.boots.clone();
        boots.sort_unstable();
        boots.get(boots.len() / 2).copied()
    };
    groups_for(status, spec).filter_map(median).max()
}

/// The price of new machines for so many pods, all from the group that is cheapest for them.
pub fn price(status: &ClusterStatus<'_>, spec: &PodSpec, pods: u32) -> Option<Price> {
    let of_group = |group: &GroupView<'_>| {
        let room = room_on_next_node(status, group)?;
        let each = spec.requests.iter().map(|(name, size)| room.get(name) / size).min()?;
        let each = u32::try_from(each).ok().filter(|&each| each > 0)?;
        Some(group.price.times(pods.div_ceil(each)))
    };
    groups_for(status, spec).filter_map(of_group).min()
}
