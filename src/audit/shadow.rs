//! What a dry run would have saved, beside the autoscaler that is in charge.

use plimsoll_model::{Price, Span, Timestamp};
use plimsoll_state::State;
use serde::{Deserialize, Serialize};

use super::{Comparison, History, Result, phrase, plan, status::cost_basis, whatif};

/// A shorter replay would show little but the timers that a scale-down waits for.
const REPLAY_MIN: Span = Span::minutes(60);
/// Most workloads repeat by the week.
const REPLAY_MAX: Span = Span::minutes(7 * 24 * 60);
/// The simulator holds its whole journal in memory.
const RECORDS_MAX: u64 = 200_000;

/// Amounts are for a month, in the provider's currency.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saving {
    /// Negative if Plimsoll would have cost more.
    pub monthly: f64,
    pub recorded_monthly: f64,
    pub simulated_monthly: f64,
    pub method: SavingMethod,
    pub from: Timestamp,
    pub to: Timestamp,
    /// The saving in one sentence.
    pub text: String,
    /// What it rests on, and what it would have cost the pods.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SavingMethod {
    /// As `plan`, on the cluster as it is.
    Plan,
    /// As `replay --config`, with the recorded settings.
    Replay,
}

/// `None` unless the history is of a dry run that has read its cluster and cloud. It runs the
/// simulator, so it may take many seconds.
pub fn shadow_saving(history: &dyn History) -> Result<Option<Saving>> {
    let (last, now) = history.locate(None)?;
    let state = history.state_as_of((last, now))?;
    if !state.settings.dry_run || !state.is_synced() {
        return Ok(None);
    }
    let start = history.seq_at(history.ago(REPLAY_MAX)?)?.max(last.saturating_sub(RECORDS_MAX));
    if now.since(history.time_of(start.max(1))?) >= REPLAY_MIN {
        let comparison = whatif::of_dry_run(history, start, now)?;
        if comparison.to.since(comparison.from) >= REPLAY_MIN {
            return Ok(Some(replayed(&comparison).qualified(&state)));
        }
    }
    Ok(Some(planned(&state).qualified(&state)))
}

fn replayed(Comparison { from, to, recorded, simulated, .. }: &Comparison) -> Saving {
    let months = to.since(*from).0.as_secs_f64() / 3600.0 / Price::HOURS_PER_MONTH;
    let [waited, would_wait] =
        [recorded, simulated].map(|totals| Span::secs(totals.waiting_seconds as u64));
    let detail = format!(
        "That is from a simulation of the last {}, with {}. Pods would have waited {would_wait} in \
         all, against {waited}.",
        phrase::elapsed(*to, *from),
        phrase::count(simulated.evictions, "eviction"),
    );
    let costs = [recorded.cost / months, simulated.cost / months];
    Saving::new(costs, SavingMethod::Replay, (*from, *to), detail)
}

fn planned(state: &State) -> Saving {
    let plan = plan::of_state(state);
    let mut detail = format!(
        "That is a first estimate, for the cluster as it is now: Plimsoll would add {}, move {} and \
         remove {}.",
        phrase::count(plan.add.len(), "node"),
        phrase::count(plan.r#move.len(), "pod"),
        phrase::count(plan.remove.len(), "node"),
    );
    if plan.after.waiting_count > 0 {
        detail += &format!(" {} would still wait.", phrase::count(plan.after.waiting_count, "pod"));
    }
    let costs = [plan.cost_before, plan.cost_after].map(Price::per_month);
    Saving::new(costs, SavingMethod::Plan, (state.now, state.now), detail)
}

impl Saving {
    /// Says so if the prices are not the user's or the cloud's own.
    fn qualified(mut self, state: &State) -> Self {
        self.text = phrase::qualified(self.text.trim_end_matches('.'), cost_basis(state)) + ".";
        self
    }

    fn new(
        [recorded, simulated]: [f64; 2],
        method: SavingMethod,
        (from, to): (Timestamp, Timestamp),
        detail: String,
    ) -> Self {
        let monthly = recorded - simulated;
        let outcome = if monthly >= 0.5 {
            format!("saved ${monthly:.0} a month ({:.0}%)", 100.0 * monthly / recorded)
        } else if monthly <= -0.5 {
            format!("cost ${:.0} a month more", -monthly)
        } else {
            "cost the same".into()
        };
        let text = format!(
            "Plimsoll would have {outcome}: ${simulated:.0}, against ${recorded:.0} with the \
             autoscaler in charge."
        );
        let (recorded_monthly, simulated_monthly) = (recorded, simulated);
        Self { monthly, recorded_monthly, simulated_monthly, method, from, to, text, detail }
    }
}
