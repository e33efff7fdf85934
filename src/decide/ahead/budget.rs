//! What the forecast has spent, and may still spend.

use plimsoll_event::{Event, KeepReason, Purpose};
use plimsoll_model::{Price, Span};

use crate::{ClusterStatus, NodeView, Output};

const READING_INTERVAL: Span = Span::minutes(30);
/// A ledger that is younger than this is taken to have billed the present rate for this long.
const FIRST_CREDIT: Span = Span::minutes(24 * 60);

/// Journals the bill and the forecast's part of it, when either changes.
pub fn meter(status: &ClusterStatus<'_>, out: &mut Output) {
    let ledger = &status.state.ahead.forecaster.ledger;
    let (bill, spend) = (status.hourly_cost(), spend(status));
    if (bill, spend) != (ledger.bill, ledger.spend)
        || ledger.read.is_none_or(|read| out.due_or_requeue(read + READING_INTERVAL))
    {
        out.emit(Event::ForecastMetered { bill, spend });
    }
}

/// The price of the machines that were bought for a forecast and have had no pod yet, and of those
/// that would be unneeded without one.
fn spend(status: &ClusterStatus<'_>) -> Price {
    let reservations = status.state.work.reservations.values();
    let booting = reservations.filter(|r| r.purpose == Purpose::Forecast && r.node.is_none());
    let booting = booting.filter_map(|reservation| status.group(reservation.group.as_ref()?));
    let waits = |NodeView { state: node, .. }: &&NodeView<'_>| {
        (matches!(node.bought, Some((_, Purpose::Forecast))) && !node.was_used)
            || node.kept == Some(KeepReason::Forecast {})
    };
    let waiting = status.nodes.iter().filter(waits).filter_map(|view| status.group_of(view));
    booting.chain(waiting).map(|group| group.price).sum()
}

/// In millionths of the currency unit. What open forecasts may yet lose is set aside.
pub fn left(status: &ClusterStatus<'_>) -> u64 {
    let forecaster = &status.state.ahead.forecaster;
    let (billed, spent) = forecaster.ledger.totals();
    let billed = billed.max(status.hourly_cost().over(FIRST_CREDIT));
    let share = status.state.settings.policy.forecast.max_cost_percentage / 100.0;
    let bought_for = forecaster.open.values().filter(|(open, _)| open.withheld.is_none());
    let committed = bought_for.map(|(open, _)| open.stake).fold(spent, u64::saturating_add);
    ((billed as f64 * share) as u64).saturating_sub(committed)
}
