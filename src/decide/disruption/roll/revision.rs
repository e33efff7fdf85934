//! Tries what a group launches now on one machine, before any more nodes are replaced by it.

use plimsoll_event::KeepReason;

use crate::{ClusterStatus, Condition, GroupView, Output, scale_up::options::unavailable};

/// Whether the group has drifted nodes, and no ready one of what it launches now.
fn is_unproven(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> bool {
    let nodes = || group.nodes.iter().map(|&index| &status.nodes[index]);
    nodes().any(|view| view.drifted.is_some())
        && !nodes().any(|view| {
            view.drifted.is_none()
                && view.condition == Condition::Ready
                && group.state.is_current(&view.node.machine)
        })
}

/// Fails while no replacement may be bought from the group.
pub fn check(
    status: &ClusterStatus<'_>,
    group: &GroupView<'_>,
    out: &mut Output,
) -> Result<(), KeepReason> {
    if !is_unproven(status, group) {
        return Ok(());
    }
    let retry = status.state.settings.policy.unschedulable_pods.max_retry_interval;
    if let Some(until) = group.state.launch_failed.map(|at| at + retry)
        && !out.due_or_requeue(until)
    {
        return Err(KeepReason::RevisionFailed { until });
    }
    let is_coming = group.upcoming > 0 || status.count(Some(group), Condition::Starting) > 0;
    if is_coming { Err(KeepReason::RevisionOnTrial {}) } else { Ok(()) }
}

/// What holds each group's nodes from a replacement that can wait. Without it, a bad image would
/// send a whole group's pods to dearer groups.
pub fn holds(status: &ClusterStatus<'_>, out: &mut Output) -> Vec<Option<KeepReason>> {
    let hold = |group: &GroupView<'_>| {
        if let Some(by) = group.state.group.rolled_by.clone() {
            return Some(KeepReason::PlatformRolling { by });
        }
        check(status, group, out).err().or_else(|| {
            let exclusion = unavailable(status, group).filter(|_| is_unproven(status, group))?;
            Some(KeepReason::GroupCannotGrow { exclusion: Box::new(exclusion) })
        })
    };
    status.groups.iter().map(hold).collect()
}
