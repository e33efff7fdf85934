//! Caps on the nodes that are disrupted at once.

use plimsoll_model::Span;

use crate::{Weekday, Window};

/// The reasons that a budget can be scoped to.
pub const BUDGET_REASONS: [&str; 13] = [
    "empty",
    "unused_order",
    "underutilized",
    "unready",
    "compaction",
    "replacement",
    "at_risk",
    "spot_restore",
    "retired",
    "unhealthy",
    "drifted",
    "daemonsets",
    "expired",
];

block!(DisruptionBudget {
    /// A count such as `3`, or a percentage such as `10%` of the nodes of its groups, rounded up.
    nodes: String = "10%".into(),
    /// The reasons that it applies to, such as `drifted`. Empty is all but the removal of empty nodes.
    reasons: Vec<String>,
    /// The groups that it applies to, together: ids, pools' names or node templates' names. Empty is all.
    groups: Vec<String>,
    /// What it applies to is disrupted only while this window, or another such, is open.
    maintenance_window: bool,
    /// The days on which the window opens, `mon` to `sun`. Empty is every day.
    days: Vec<Weekday>,
    /// When the window opens, as `HH:MM`. Left out, midnight.
    start: Option<String>,
    /// How long the window stays open. Left out, 24h.
    duration: Option<Span>,
    /// The IANA time zone of `days` and `start`, such as `Europe/Berlin`. Left out, UTC.
    time_zone: Option<String>,
});

impl DisruptionBudget {
    /// The cap among `total` nodes, or `None` if `nodes` is malformed.
    pub fn cap(&self, total: u32) -> Option<u32> {
        match self.nodes.strip_suffix('%') {
            Some(percent) => {
                let percent = percent.parse().ok().filter(|&percent: &u32| percent <= 100)?;
                Some(total.saturating_mul(percent).div_ceil(100))
            }
            None => self.nodes.parse().ok(),
        }
    }

    pub fn window(&self) -> Window<'_> {
        Window {
            days: &self.days,
            start: self.start.as_deref(),
            duration: self.duration,
            time_zone: self.time_zone.as_deref(),
        }
    }
}
