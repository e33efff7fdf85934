//! Replaces nodes that have had a bad condition for too long, unless many have one.

use plimsoll_event::{Due, KeepReason};
use plimsoll_model::{GroupId, Timestamp};
use plimsoll_state::State;

use crate::{
    ClusterStatus, Condition, NodeView, Output,
    disruption::{method::Motive, roll::Roll},
};

pub const REPAIR: Roll = Roll {
    motive: &[Motive { reason: "unhealthy", because: "it had been unhealthy for too long" }],
    is_on: |lifecycle| lifecycle.repairs(),
    due: |status, view, out| {
        let (at, due) = sickness(status.state, view)?;
        out.due_or_requeue(at).then_some(due)
    },
    holds,
};

/// The bad condition that has the node replaced first, and when it does.
pub fn sickness(state: &State, view: &NodeView<'_>) -> Option<(Timestamp, Due)> {
    if matches!(view.condition, Condition::Starting | Condition::Leaving) {
        return None;
    }
    let bad = view.node.conditions.iter().filter_map(|(condition, status)| {
        let after = state.settings.policy.node_lifecycle.repair_after(condition, status)?;
        let since = view.state.condition_since(condition);
        Some((
            since + after,
            Due::Unhealthy { condition: condition.clone(), status: status.clone(), since },
        ))
    });
    bad.min_by_key(|(at, _)| *at)
}

/// Nodes count from when they fall sick, so that an outage stops repair before the first is due.
fn holds(status: &ClusterStatus<'_>, _: &mut Output) -> Vec<Option<KeepReason>> {
    let state = status.state;
    let percentage = state.settings.policy.node_lifecycle.max_unhealthy_percentage;
    let is_sick: Vec<_> = status.nodes.iter().map(|view| sickness(state, view).is_some()).collect();
    let too_many = |group: Option<&GroupId>, unhealthy: usize, nodes: usize| {
        let (unhealthy, nodes) = (unhealthy as u32, nodes as u32);
        (unhealthy > (nodes * percentage).div_ceil(100)).then(|| KeepReason::TooManyUnhealthy {
            group: group.cloned(),
            unhealthy,
            nodes,
        })
    };
    let in_all = too_many(None, is_sick.iter().filter(|&&sick| sick).count(), is_sick.len());
    let of_groups = status.groups.iter().map(|group| {
        let sick = group.nodes.iter().filter(|&&index| is_sick[index]).count();
        too_many(Some(group.id), sick, group.nodes.len()).or_else(|| in_all.clone())
    });
    of_groups.collect()
}
