//! How many nodes may have their pods evicted at once.

use plimsoll_config::DisruptionBudget;
use plimsoll_event::KeepReason;
use plimsoll_model::{Span, Timestamp};
use plimsoll_state::State;

use crate::Output;

const DAY: Span = Span::minutes(24 * 60);
const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;
/// The Unix epoch was a Thursday.
const EPOCH_WEEKDAY: i64 = 3;

#[derive(Clone, Copy)]
pub struct DrainCap {
    pub nodes: usize,
    /// It comes from a disruption budget, and not from `max_drain_parallelism`.
    pub is_budget: bool,
}

impl DrainCap {
    /// The cap in force. It asks for another look when a budget's window opens or closes.
    pub fn now(state: &State, out: &mut Output) -> Self {
        let budgets = state.settings.policy.node_downscaler.evictor.disruption_budgets.iter();
        let open = budgets.filter(|budget| is_open(budget, state.now, out));
        let total = state.cluster.nodes.len() as u32;
        let lowest = open.map(|budget| budget.cap(total).unwrap_or(0)).min();
        let nodes = lowest.unwrap_or(state.settings.max_drain_parallelism) as usize;
        Self { nodes, is_budget: lowest.is_some() }
    }

    pub fn reached(self) -> KeepReason {
        KeepReason::DisruptionBudget { nodes: self.nodes as u32 }
    }
}

/// How many drains run under the evictor's options and budgets.
pub fn evictor_drains(state: &State) -> usize {
    state.work.drains.values().filter(|drain| drain.terms().evictor_options).count()
}

fn is_open(budget: &DisruptionBudget, now: Timestamp, out: &mut Output) -> bool {
    if budget.days.is_empty() && budget.start.is_none() && budget.duration.is_none() {
        return true;
    }
    let today = now.0.div_euclid(DAY_MILLIS);
    for day in today - 7..=today + 7 {
        let weekday = (day + EPOCH_WEEKDAY).rem_euclid(7);
        if !budget.days.is_empty() && !budget.days.iter().any(|&listed| listed as i64 == weekday) {
            continue;
        }
        let midnight = Timestamp(day.saturating_mul(DAY_MILLIS));
        let opens = midnight + budget.opens_after().unwrap_or_default();
        let closes = opens + budget.duration.unwrap_or(DAY);
        if now < opens {
            out.requeue_at(opens);
        } else if now < closes {
            out.requeue_at(closes);
            return true;
        }
    }
    false
}
