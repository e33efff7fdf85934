//! Which pods may have spot machines, and which spot machines are worth having.

use plimsoll_config::PredictionSource;
use plimsoll_model::*;
use plimsoll_state::{GroupState, MachineRecord, State};

use super::expansion::ExpansionOption;

/// A pod opts in by tolerating this key, and insists by selecting it as a label.
pub const SPOT_KEY: &str = "scheduling.cast.ai/spot";
/// Labels on-demand nodes that stand in for spot ones.
pub const FALLBACK_LABEL: &str = "scheduling.cast.ai/spot-fallback";

/// Fewer launches than this say nothing about a rate.
const LAUNCHES_MIN: usize = 5;
/// Reclaims come in waves: this many in one group within this time put the rest at risk.
const WAVE: (usize, Span) = (2, Span::minutes(10));
const MONTH: Span = Span::minutes(30 * 24 * 60);

pub fn wants_spot(state: &State, spec: &PodSpec) -> bool {
    state.settings.policy.spot_instances.enabled == Some(true)
        && spec.tolerations.iter().any(|toleration| toleration.key == SPOT_KEY)
}

pub fn may_use_spot(state: &State, spec: &PodSpec) -> bool {
    state.settings.policy.spot_instances.enabled.is_none() || wants_spot(state, spec)
}

/// The policy key that rules an offer out for every pod.
pub fn unavailable(state: &State, option: &ExpansionOption<'_>) -> Option<&'static str> {
    let policy = &state.settings.policy.spot_instances;
    let is_fallback = option.template_node.node.labels.get(FALLBACK_LABEL).is_some();
    let group = option.group().map(|group| group.state);
    if is_fallback && policy.enabled.is_some() && !policy.spot_backups.enabled {
        Some("spot_instances.spot_backups")
    } else if !option.spot {
        None
    } else if policy.enabled == Some(false) {
        Some("spot_instances.enabled")
    } else if policy.max_reclaim_rate > 0
        && reclaim_rate(state, option) >= Some(policy.max_reclaim_rate)
    {
        Some("spot_instances.max_reclaim_rate")
    } else if group.is_some_and(|group| in_reclaim_wave(state, group)) {
        Some("spot_instances.spot_interruption_predictions")
    } else {
        None
    }
}

/// The percentage reclaimed in a month: as configured, else as seen.
fn reclaim_rate(state: &State, option: &ExpansionOption<'_>) -> Option<u32> {
    let rates = &state.settings.policy.spot_instances.reclaim_rates;
    let names = [Some(&option.id.0), option.template_node.node.labels.get(INSTANCE_TYPE_LABEL)];
    names.into_iter().flatten().find_map(|name| rates.get(name.as_str()).copied()).or_else(|| {
        let group = option.group()?.state;
        let launches = within(state, &group.launches, MONTH);
        (launches >= LAUNCHES_MIN)
            .then(|| (within(state, &group.reclaims, MONTH) * 100 / launches) as u32)
    })
}

fn within(state: &State, times: &imbl::Vector<Timestamp>, span: Span) -> usize {
    times.iter().rev().take_while(|&&time| state.now < time + span).count()
}

fn predicts_from(state: &State, source: PredictionSource) -> bool {
    let predictions = &state.settings.policy.spot_instances.spot_interruption_predictions;
    predictions.enabled && predictions.spot_interruption_predictions_type == source
}

fn in_reclaim_wave(state: &State, group: &GroupState) -> bool {
    predicts_from(state, PredictionSource::History)
        && within(state, &group.reclaims, WAVE.1) >= WAVE.0
}

pub fn is_at_risk(state: &State, group: &GroupState, machine: &MachineRecord) -> bool {
    let advised = machine.notice == Some(NoticeKind::Rebalance)
        && predicts_from(state, PredictionSource::Rebalance);
    advised || in_reclaim_wave(state, group)
}
