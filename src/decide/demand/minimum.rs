//! Groups that are below their minimum, or would be without their machines that have lost their Node.

use plimsoll_state::{GroupState, State};

use super::{Demand, Source, Want};
use crate::{ClusterStatus, GroupView};

pub fn demands(status: &ClusterStatus<'_>) -> Vec<Demand> {
    let state = status.state;
    let demand = |group: &GroupView<'_>| {
        let orphans = orphans(state, group.state);
        let short = (group.min.saturating_add(orphans)).saturating_sub(group.size);
        let count =
            if state.settings.enforce_node_group_min_size { short } else { short.min(orphans) };
        let want = Want::Nodes { group: group.id.clone(), count };
        (count > 0).then_some(Demand { source: Source::GroupMinimum, want })
    };
    status.groups.iter().filter_map(demand).collect()
}

pub fn has_orphans(state: &State) -> bool {
    state.cloud.groups.values().any(|group| orphans(state, group) > 0)
}

/// How many machines have lost their Node for good. At a minimum, another must come before one can go.
pub fn orphans(state: &State, group: &GroupState) -> u32 {
    if group.node_lost.is_none() || state.settings.force_delete_unregistered_nodes {
        return 0;
    }
    let given_up = group.members().filter(|(_, machine)| machine.has_worked() && machine.timed_out);
    given_up.filter(|(id, _)| !state.cluster.has_node(id)).count() as u32
}
