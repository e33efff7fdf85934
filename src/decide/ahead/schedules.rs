//! Opens each schedule early enough for its machines to boot.

use std::sync::Arc;

use plimsoll_config::{Opening, Schedule};
use plimsoll_event::{Event, ScheduleOpening};
use plimsoll_model::Span;
use plimsoll_state::State;

use super::{boot, workloads};
use crate::{Output, View};

const LEAD_MAX: Span = Span::minutes(60);
/// While the journal has seen no boot.
const LEAD_DEFAULT: Span = Span::minutes(10);
/// A schedule is a promise, so it allows for a boot that is slower than any of late.
const LEAD_FACTOR: f64 = 1.25;
const LEAD_MARGIN: Span = Span::secs(30);

/// The lead changes with each boot, so the opening is journalled and does not move afterwards.
pub fn open(view: &View, out: &mut Output) {
    let state = &**view.state();
    for schedule in &state.settings.policy.schedules {
        let workload = schedule.workload_ref();
        let has_pod = workload.iter().any(|named| workloads::note_template(state, named, out));
        let Some(next) = schedule.window().current_or_next(state.now) else { continue };
        out.requeue_at(next.closes);
        if is_journalled(state, schedule, next) || !out.due_or_requeue(next.opens - LEAD_MAX) {
            continue;
        }
        let template = workload.as_ref().and_then(|named| workloads::template(state, named));
        let unseen = workload.filter(|_| template.is_none() && !has_pod);
        let boot = boot::slowest(view.status(), &template.unwrap_or_default().spec);
        let lead = boot.map_or(LEAD_DEFAULT, |boot| {
            Span(boot.min(LEAD_MAX).0.mul_f64(LEAD_FACTOR) + LEAD_MARGIN.0)
        });
        if out.due_or_requeue(next.opens - lead) {
            let name = schedule.name.as_str().into();
            let (ready_by, until) = (next.opens, next.closes);
            let opening = Arc::new(ScheduleOpening { name, ready_by, until, boot, unseen });
            out.emit(Event::ScheduleOpened { opening });
        }
    }
}

fn is_journalled(state: &State, schedule: &Schedule, opening: Opening) -> bool {
    let last = state.ahead.schedules.get(schedule.name.as_str());
    last.is_some_and(|last| (last.ready_by, last.until) == (opening.opens, opening.closes))
}

/// The schedules that want their capacity now, each with its window.
pub fn in_force(state: &State) -> impl Iterator<Item = (&Schedule, Opening)> {
    state.settings.policy.schedules.iter().filter_map(|schedule| {
        let next = schedule.window().current_or_next(state.now)?;
        (next.opens <= state.now || is_journalled(state, schedule, next))
            .then_some((schedule, next))
    })
}
