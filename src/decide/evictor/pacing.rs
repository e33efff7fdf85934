//! When nodes may go, and how many at once.

use plimsoll_config::{AutoscalingProfile, DisruptionBudget};
use plimsoll_model::*;
use plimsoll_state::State;

use crate::{ClusterStatus, Condition, GroupView, NodeView, Output};

const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;
/// The Unix epoch was a Thursday.
const EPOCH_WEEKDAY: i64 = 3;

impl ClusterStatus<'_> {
    /// Until when scale-down pauses, for one group or for any, and the setting that says so.
    pub fn cooldown(&self, group: Option<&GroupView<'_>>) -> Option<(Timestamp, &'static str)> {
        let settings = &self.state.settings;
        let own = group.filter(|_| settings.scale_down_delay_type_local).map(|group| group.id);
        let groups = self.groups.iter().filter(|other| own.is_none_or(|own| own == other.id));
        let pauses = groups.flat_map(|GroupView { state, .. }| {
            [
                (
                    state.last_added,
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
        pauses
            .filter_map(|(at, delay, key)| Some((at? + delay, key)))
            .max()
            .filter(|(until, _)| self.state.now < *until)
    }

    /// When an unneeded node may go, and the setting that holds it up longest.
    pub fn due(&self, view: &NodeView<'_>) -> Option<(Timestamp, &'static str)> {
        let (since, group) = (view.state.unneeded_since?, self.group_of(view)?);
        let (settings, options) = (&self.state.settings, &group.state.group.options);
        let is_empty = || {
            self.state
                .cluster
                .pods_on(&view.node.name)
                .iter()
                .all(|pod| pod.is_node_local() || pod.deleting.is_some())
        };
        let (wait, key) = match settings.policy.node_downscaler.empty_nodes.delay_seconds {
            _ if view.condition == Condition::Unready => (
                options.unready_time.unwrap_or(settings.scale_down_unready_time),
                "scale_down_unready_time",
            ),
            Some(seconds) if is_empty() => {
                (Span::secs(seconds.into()), "policy.node_downscaler.empty_nodes.delay_seconds")
            }
            _ => {
                let eager = settings.policy.cluster_autoscaling.autoscaling_profile
                    == AutoscalingProfile::OptimizeUtilization;
                let wait = options.unneeded_time.unwrap_or(settings.scale_down_unneeded_time);
                (if eager { Span(wait.0 / 2) } else { wait }, "scale_down_unneeded_time")
            }
        };
        Some((since + wait, key)).max(self.cooldown(Some(group)))
    }
}

/// How many nodes may have their pods evicted at once.
#[derive(Clone, Copy)]
pub enum DrainCap {
    Flag(u32),
    Budget(u32),
}

impl DrainCap {
    pub fn nodes(self) -> usize {
        let (Self::Flag(nodes) | Self::Budget(nodes)) = self;
        nodes as usize
    }

    pub fn budgeted(self) -> Option<usize> {
        matches!(self, Self::Budget(_)).then(|| self.nodes())
    }
}

pub fn drain_cap(state: &State, out: &mut Output) -> DrainCap {
    let budgets = state.settings.policy.node_downscaler.evictor.disruption_budgets.iter();
    let caps = budgets
        .filter(|budget| is_open(budget, out))
        .map(|budget| budget.cap(state.cluster.nodes.len() as u32).unwrap_or(0));
    caps.min().map_or(DrainCap::Flag(state.settings.max_drain_parallelism), DrainCap::Budget)
}

fn is_open(budget: &DisruptionBudget, out: &mut Output) -> bool {
    if budget.days.is_empty() && budget.start.is_none() && budget.duration.is_none() {
        return true;
    }
    let today = out.now.0.div_euclid(DAY_MILLIS);
    let listed = |day: &i64| {
        budget.days.is_empty()
            || budget
                .days
                .iter()
                .any(|&listed| listed as i64 == (day + EPOCH_WEEKDAY).rem_euclid(7))
    };
    let mut openings = (today - 7..=today + 7).filter(listed).map(|day| {
        Timestamp(day.saturating_mul(DAY_MILLIS)) + budget.opens_after().unwrap_or_default()
    });
    openings.any(|opens| {
        out.due_or_requeue(opens)
            && !out.due_or_requeue(opens + budget.duration.unwrap_or(Span::minutes(24 * 60)))
    })
}
