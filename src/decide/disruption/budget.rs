//! How many nodes may have their pods evicted at once.

use plimsoll_config::DisruptionBudget;
use plimsoll_event::KeepReason;
use plimsoll_model::Timestamp;
use plimsoll_state::State;

use crate::Output;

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
    let window = budget.window();
    if window.is_always_open() {
        return true;
    }
    window.current_or_next(now).is_some_and(|opening| {
        let is_open = opening.opens <= now;
        out.requeue_at(if is_open { opening.closes } else { opening.opens });
        is_open
    })
}
