//! Which pods may have spot machines, and which spot machines are worth having.

use plimsoll_config::PredictionSource;
use plimsoll_model::{GroupId, INSTANCE_TYPE_LABEL, Labels, NoticeKind, PodSpec, Span, Timestamp};
use plimsoll_state::{GroupState, RECLAIM_HISTORY, State};

use crate::{ClusterStatus, NodeView};

/// A pod opts in by tolerating this key, and insists by selecting it as a label.
pub const SPOT_KEY: &str = "scheduling.cast.ai/spot";
/// Labels on-demand nodes that stand in for spot ones.
pub const FALLBACK_LABEL: &str = "scheduling.cast.ai/spot-fallback";

/// With fewer launches than this, the observed reclaim rate is too noisy to use.
const LAUNCHES_MIN: usize = 5;
/// Reclaims come in waves: this many in one group within `reclaim_window` put the rest at risk.
const WAVE: usize = 2;

pub fn wants_spot(state: &State, spec: &PodSpec) -> bool {
    state.settings.policy.spot_instances.enabled == Some(true)
        && (spec.tolerations.iter().any(|toleration| toleration.key == SPOT_KEY)
            || spec.selects_spot())
}

pub fn may_use_spot(state: &State, spec: &PodSpec) -> bool {
    state.settings.policy.spot_instances.enabled.is_none() || wants_spot(state, spec)
}

/// The policy key that rules a kind of machine out for every pod. `group` is `None` for a group
/// that would have to be created.
pub fn ruled_out_by(
    state: &State,
    id: &GroupId,
    labels: &Labels,
    spot: bool,
    group: Option<&GroupState>,
) -> Option<&'static str> {
    let policy = &state.settings.policy.spot_instances;
    let is_fallback = labels.get(FALLBACK_LABEL).is_some();
    if is_fallback && policy.enabled.is_some() && !policy.spot_backups.enabled {
        Some("spot_instances.spot_backups")
    } else if !spot {
        None
    } else if policy.enabled == Some(false) {
        Some("spot_instances.enabled")
    } else if policy.max_reclaim_rate > 0
        && reclaim_rate(state, id, labels, group) >= Some(policy.max_reclaim_rate)
    {
        Some("spot_instances.max_reclaim_rate")
    } else if group.is_some_and(|group| in_reclaim_wave(state, group)) {
        Some("spot_instances.spot_interruption_predictions")
    } else {
        None
    }
}

/// The percentage of machines reclaimed in a month: the configured figure, else the observed one.
fn reclaim_rate(
    state: &State,
    id: &GroupId,
    labels: &Labels,
    group: Option<&GroupState>,
) -> Option<u32> {
    let rates = &state.settings.policy.spot_instances.reclaim_rates;
    let names = [Some(&id.0), labels.get(INSTANCE_TYPE_LABEL)];
    names.into_iter().flatten().find_map(|name| rates.get(name.as_str()).copied()).or_else(|| {
        let group = group?;
        let launches = within(state, &group.launches, RECLAIM_HISTORY);
        (launches >= LAUNCHES_MIN)
            .then(|| (within(state, &group.reclaims, RECLAIM_HISTORY) * 100 / launches) as u32)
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
    let window = state.settings.policy.spot_instances.spot_interruption_predictions.reclaim_window;
    predicts_from(state, PredictionSource::History)
        && within(state, &group.reclaims, window) >= WAVE
}

pub fn is_node_at_risk(status: &ClusterStatus<'_>, view: &NodeView<'_>) -> bool {
    let state = status.state;
    let Some(group) = status.group_of(view).map(|group| group.state) else { return false };
    let machine = &view.node.machine;
    let advised = predicts_from(state, PredictionSource::Rebalance)
        && group.machines.get(machine).is_some_and(|m| m.notice == Some(NoticeKind::Rebalance));
    advised || in_reclaim_wave(state, group)
}
