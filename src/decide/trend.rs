//! How fast the pods' requests have been rising.

use plimsoll_event::Event;
use plimsoll_model::{Resources, Span};
use plimsoll_state::State;

use crate::Output;

const SAMPLES_PER_WINDOW: u32 = 6;
/// A machine is sized for the growth in this part of the window. Looking further ahead buys fewer
/// machines, and costs more: they stand half empty while the load catches up.
const LOOKAHEADS_PER_WINDOW: u32 = 12;

fn window(state: &State) -> Option<Span> {
    state.settings.policy.unschedulable_pods.trend_window.filter(|span| *span > Span::ZERO)
}

/// What the pods on nodes request. A pod that fits nowhere must not make machines larger.
fn requested(state: &State) -> Resources {
    let mut all = Resources::default();
    state.cluster.nodes.values().for_each(|node| all += &node.requested);
    Resources { cpu: all.cpu, memory: all.memory, ..Resources::default() }
}

/// Journals the total when it is due and has changed.
pub fn sample(state: &State, out: &mut Output) {
    let Some(window) = window(state) else { return };
    let last = state.work.samples.back();
    let requested = requested(state);
    let is_due = |at| at + Span(window.0 / SAMPLES_PER_WINDOW);
    if last.is_none_or(|(at, last)| *last != requested && out.due_or_requeue(is_due(*at))) {
        out.emit(Event::RequestsSampled { requested });
    }
}

pub fn growth_to_buy_for(state: &State) -> Option<Resources> {
    expected_growth(state, Span(window(state)?.0 / LOOKAHEADS_PER_WINDOW))
}

/// How much more the pods will request after `span`, if they go on as they have. A rise
/// that did not last through both halves of the window is a step, and no trend.
pub fn expected_growth(state: &State, span: Span) -> Option<Resources> {
    let window = window(state)?;
    let half = Span(window.0 / 2);
    let samples = &state.work.samples;
    let ago = |span: Span| samples.iter().rfind(|(at, _)| *at + span <= state.now).map(|(_, r)| r);
    let (first, middle) = (ago(window)?, ago(half)?);
    let now = requested(state);
    let growth = |of: fn(&Resources) -> i64| {
        let rises = [of(middle).saturating_sub(of(first)), of(&now).saturating_sub(of(middle))];
        let mean = rises[0].saturating_add(rises[1]) / 2;
        let steady = mean.min(rises[0].min(rises[1]).saturating_mul(3)).max(0);
        (steady as f64 * span.0.div_duration_f64(half.0)) as i64
    };
    let growth =
        Resources { cpu: growth(|r| r.cpu), memory: growth(|r| r.memory), ..Resources::default() };
    (growth.cpu > 0 || growth.memory > 0).then_some(growth)
}
