//! Cluster Autoscaler's timers: how long a node must be unneeded, and the pauses after a change.

use plimsoll_config::AutoscalingProfile;
use plimsoll_model::{Span, Timestamp};

use crate::{ClusterStatus, Condition, GroupView, NodeView, trend};

/// Until when scale-down pauses for a group, and the setting that says so. With no group, the pause
/// that holds for all.
pub fn scale_down_delay(
    status: &ClusterStatus<'_>,
    group: Option<&GroupView<'_>>,
) -> Option<(Timestamp, &'static str)> {
    let settings = &status.state.settings;
    let groups = match settings.scale_down_delay_type_local {
        true => group.map_or(&[][..], std::slice::from_ref),
        false => &status.groups,
    };
    let waits_after_add = !settings.policy.node_downscaler.evictor.prices_real_moves();
    let pauses = groups.iter().flat_map(|GroupView { state, .. }| {
        [
            (
                state.last_added.filter(|_| waits_after_add),
                settings.scale_down_delay_after_add,
                "scale_down_delay_after_add",
            ),
            (
                state.last_removed,
                settings.scale_down_delay_after_delete,
                "scale_down_delay_after_delete",
            ),
            (
                state.last_drain_failed,
                settings.scale_down_delay_after_failure,
                "scale_down_delay_after_failure",
            ),
        ]
    });
    let peak = trend::peak_awaited_until(status.state)
        .map(|until| (until, "policy.node_downscaler.evictor.payback_period"));
    let longest = pauses.filter_map(|(at, delay, key)| Some((at? + delay, key))).chain(peak).max();
    longest.filter(|(until, _)| status.state.now < *until)
}

/// When an unneeded node may go, and the setting that holds it up longest.
pub fn removal_due(
    status: &ClusterStatus<'_>,
    view: &NodeView<'_>,
) -> Option<(Timestamp, &'static str)> {
    let since = view.state.unneeded_since?;
    let group = status.group_of(view)?;
    let settings = &status.state.settings;
    let options = &group.state.group.options;
    let mut pods = status.state.cluster.pods_on(&view.node.name).iter();
    let (wait, key) = if view.condition == Condition::Unready {
        (
            options.unready_time.unwrap_or(settings.scale_down_unready_time),
            "scale_down_unready_time",
        )
    } else if let Some(seconds) = settings.policy.node_downscaler.empty_nodes.delay_seconds
        && pods.all(|pod| pod.is_node_local() || pod.deleting.is_some())
    {
        (Span::secs(seconds.into()), "policy.node_downscaler.empty_nodes.delay_seconds")
    } else {
        let mut wait = options.unneeded_time.unwrap_or(settings.scale_down_unneeded_time);
        let profile = settings.policy.cluster_autoscaling.autoscaling_profile;
        if profile == AutoscalingProfile::OptimizeUtilization {
            wait.0 /= 2;
        }
        (wait, "scale_down_unneeded_time")
    };
    Some((since + wait, key)).max(scale_down_delay(status, Some(group)))
}
