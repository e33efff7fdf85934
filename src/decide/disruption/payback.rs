//! Whether a move saves enough, for long enough, to pay for the pods that it disturbs.

use plimsoll_event::{Disruption, KeepReason};
use plimsoll_model::{Kind, Price, Span};
use plimsoll_state::State;

use super::drainability::as_owner;
use crate::{ClusterStatus, Output, trend};

/// Where no workload has been rescaled for a payback period, a saving is taken to last so many.
const STEADY_PERIODS: u32 = 24;

/// Even a free eviction costs money: the room that it squeezes out is soon bought back in small, dear
/// machines, and scale-in might have removed the pod anyway. In backtests the bill is lowest when that
/// counts as running the pod for this part of the payback period.
const REPACKING_COST: f64 = 0.4;

/// A move that must pay for its evictions needs fewer waits to keep it from churning.
pub fn is_priced(state: &State) -> bool {
    let evictor = &state.settings.policy.node_downscaler.evictor;
    evictor.enabled && evictor.eviction_cost.is_some()
}

#[derive(Clone, Copy, Default)]
pub struct Payback {
    /// The hourly saving that pays for one eviction.
    per_eviction: f64,
    /// The share of a new machine's hourly price that pays for its running beside the old ones.
    overlap: f64,
    /// The hourly price of the capacity that rising load will want early in the payback period.
    wanted_soon: f64,
}

impl Payback {
    pub fn new(status: &ClusterStatus<'_>, out: &mut Output) -> Self {
        let state = status.state;
        let policy = &state.settings.policy.node_downscaler.evictor;
        let Some(cost) = policy.eviction_cost else { return Self::default() };
        let owners = state.cluster.objects.iter().filter(|(id, _)| id.kind != Kind::Job);
        let rescaled = owners.filter_map(|(_, entry)| Some(as_owner(entry)?.1)).max();
        let is_steady = rescaled.is_none_or(|at| out.due_or_requeue(at + policy.payback_period));
        let lasts = policy.payback_period.times(if is_steady { STEADY_PERIODS } else { 1 });
        let share = |span: Span| span.0.div_duration_f64(lasts.0);

        let pods = state.cluster.pods.values().filter(|pod| !pod.is_node_local()).count();
        let average_pod = status.hourly_cost().per_hour() / pods.max(1) as f64;
        let boots = status.groups.iter().filter_map(|group| group.state.last_boot);
        let growth = trend::expected_growth(state, Span(policy.payback_period.0 / 4));
        Self {
            per_eviction: average_pod
                * share(Span(
                    cost.0.saturating_add(policy.payback_period.0.mul_f64(REPACKING_COST)),
                )),
            // The new machine boots, and then the old ones are drained and end.
            overlap: boots.min().map_or(0.0, |boot| share(boot.times(2))),
            wanted_soon: growth.map_or(0.0, |growth| state.settings.prices.at_rates(&growth)),
        }
    }

    /// What is left of an hourly saving once the move is paid for.
    pub fn net(self, present: Price, bought: Price, evictions: usize) -> f64 {
        let saving = present.per_hour() - bought.per_hour();
        // While load rises, room that is given up is soon bought again.
        let lasting = saving * saving.abs() / (saving.abs() + self.wanted_soon).max(1e-9);
        lasting - self.overlap * bought.per_hour() - self.per_eviction * evictions as f64
    }

    pub fn net_of(self, disruption: &Disruption) -> f64 {
        let moved = disruption.transfers.iter().map(|to| to.pods.len());
        let evictions = moved.chain(disruption.new_nodes.iter().map(|new| new.pods.len())).sum();
        let bought: Price = disruption.new_nodes.iter().map(|new| new.price).sum();
        self.net(disruption.saving + bought, bought, evictions)
    }

    pub fn check(self, present: Price, bought: Price, evictions: usize) -> Result<(), KeepReason> {
        let pays = self.net(present, bought, evictions) >= 0.0;
        pays.then_some(()).ok_or(KeepReason::NotWorthEvictions {})
    }
}
