//! How the pods' requests have been moving: a steady rise, or peaks that keep coming back.

use plimsoll_event::Event;
use plimsoll_model::{Resources, Span, Timestamp};
use plimsoll_state::State;

use crate::Output;

const SAMPLES_PER_WINDOW: u32 = 6;
/// A machine is sized for the growth in this part of the window. Looking further ahead buys fewer
/// machines, and costs more: they stand half empty while the load catches up.
const LOOKAHEADS_PER_WINDOW: u32 = 12;

/// Requests that are this many times others are a peak beside them, and no noise.
const PEAK: f64 = 1.15;
/// Giving room up and buying it back does not pay within this part of the payback period.
const SHORT_DIPS_PER_PAYBACK: u32 = 3;

fn window(state: &State) -> Option<Span> {
    state.settings.policy.unschedulable_pods.trend_window
}

fn payback_period(state: &State) -> Option<Span> {
    let evictor = &state.settings.policy.node_downscaler.evictor;
    evictor.prices_real_moves().then_some(evictor.payback_period)
}

fn towers_over(high: &Resources, low: &Resources, ratio: f64) -> bool {
    high.cpu as f64 > low.cpu as f64 * ratio || high.memory as f64 > low.memory as f64 * ratio
}

/// What the pods on nodes request. A pod that fits nowhere must not make machines larger.
fn requested(state: &State) -> Resources {
    let mut all = Resources::default();
    state.cluster.nodes.values().for_each(|node| all += &node.requested);
    Resources { cpu: all.cpu, memory: all.memory, ..Resources::default() }
}

/// Journals the total when it is due and has changed, or at once when it has changed by half a peak.
pub fn sample(state: &State, out: &mut Output) {
    let Some(window) = window(state).or(payback_period(state)) else { return };
    let last = state.work.samples.back();
    let requested = requested(state);
    let is_due = |at| at + Span(window.0 / SAMPLES_PER_WINDOW);
    let has_jumped = |last| {
        towers_over(last, &requested, PEAK.sqrt()) || towers_over(&requested, last, PEAK.sqrt())
    };
    if last.is_none_or(|(at, last)| {
        *last != requested && (has_jumped(last) || out.due_or_requeue(is_due(*at)))
    }) {
        out.emit(Event::RequestsSampled { requested });
    }
}

/// If the requests have dropped from a peak that itself ended a short dip: until when the next peak
/// is waited for. Removing nodes meanwhile would mean buying them back, with pods waiting each time.
pub fn peak_awaited_until(state: &State) -> Option<Timestamp> {
    let short = Span(payback_period(state)?.0 / SHORT_DIPS_PER_PAYBACK);
    let mut newest_first = state.work.samples.iter().rev();
    let (mut ended, present) = newest_first.next().map(|(at, requested)| (*at, requested))?;
    // A sample holds until the next is taken.
    let mut levels = newest_first.map(|(at, level)| (std::mem::replace(&mut ended, *at), level));
    let (peak_ended, peak) = levels.find(|(_, level)| towers_over(level, present, PEAK))?;
    let (dip_ended, dip) = levels.find(|(_, level)| towers_over(peak, level, PEAK.sqrt()))?;
    let (dip_began, _) = levels.find(|(_, level)| towers_over(level, dip, PEAK.sqrt()))?;
    let is_cycle = dip_ended < dip_began + short && peak_ended < dip_ended + short;
    is_cycle.then_some(peak_ended + short)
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
