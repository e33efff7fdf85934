//! The schedules and forecasts that a machine was bought or is kept for.

use plimsoll_decide::schedules_in_force;
use plimsoll_event::{Evidence, KeepReason, Purpose};
use plimsoll_model::Rise;
use plimsoll_state::State;
use serde_json::json;

use super::Finding;
use crate::phrase;

const FORECASTS_MAX: usize = 20;

/// All that were open in `state`, since one order serves them together.
pub(super) fn findings(state: &State, purpose: Purpose) -> Vec<Finding> {
    match purpose {
        Purpose::Schedule => schedules(state),
        Purpose::Forecast => forecasts(state),
        _ => vec![],
    }
}

pub(super) fn keeping(state: &State, reason: &KeepReason) -> Vec<Finding> {
    match reason {
        KeepReason::Schedule {} => schedules(state),
        KeepReason::Forecast {} => forecasts(state),
        _ => vec![],
    }
}

fn schedules(state: &State) -> Vec<Finding> {
    let all = schedules_in_force(state).map(|(schedule, window)| {
        let room = match (schedule.workload_ref(), schedule.cpu_cores, schedule.memory_gb) {
            (Some(workload), ..) => {
                format!("{} of {workload}", phrase::count(schedule.pods, "pod"))
            }
            (None, cores, 0) => phrase::count(cores, "core"),
            (None, 0, gib) => format!("{gib} GiB"),
            (None, cores, gib) => format!("{} and {gib} GiB", phrase::count(cores, "core")),
        };
        let (name, ready_by, until) = (&schedule.name, window.opens, window.closes);
        let text = format!("Schedule {name} asks for room for {room}, from {ready_by} to {until}.");
        let boot = state.ahead.schedules.get(name.as_str()).and_then(|opening| opening.boot);
        let data =
            json!({"schedule": schedule, "ready_by": ready_by, "until": until, "boot": boot});
        let early = boot.map(|boot| format!("Machines had taken up to {boot} to be Ready."));
        Finding::new("schedule", text, data).details(early.into_iter().collect())
    });
    all.collect()
}

fn forecasts(state: &State) -> Vec<Finding> {
    let forecaster = &state.ahead.forecaster;
    let all = forecaster.open.values().map(|(open, _)| open);
    let mut bought_for: Vec<_> = all.filter(|open| open.withheld.is_none()).collect();
    bought_for.sort_by_key(|open| std::cmp::Reverse(open.stake));
    let all = bought_for.into_iter().take(FORECASTS_MAX).map(|open| {
        let forecast = &open.forecast;
        let (grounds, mut details) = match &forecast.evidence {
            Evidence::CronJob { schedule } => {
                (format!("its CronJob's schedule, {schedule}"), vec![])
            }
            Evidence::Days { rises } => {
                let line = |Rise { at, from, to, .. }: &Rise| {
                    format!("At {at} it rose from {from} to {to}.")
                };
                (phrase::count(rises.len(), "earlier day"), rises.iter().map(line).collect())
            }
        };
        let history = forecaster.histories.get(&forecast.workload);
        let scores: Vec<_> = history.iter().flat_map(|history| &history.scores).collect();
        if !scores.is_empty() {
            let hits = scores.iter().filter(|score| score.is_hit).count();
            let last = phrase::count(scores.len(), "forecast");
            details.push(format!("Of its last {last}, {hits} came true."));
        }
        let text = format!(
            "The forecast expects {} of {} at {}, going by {grounds}.",
            phrase::count(open.pods, "more pod"),
            forecast.workload,
            forecast.at
        );
        Finding::new("forecast", text, json!({"open": open, "scores": scores})).details(details)
    });
    all.collect()
}
