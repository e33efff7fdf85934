//! Decides when capacity is wanted before its pods, by a schedule or by a forecast. What is open is
//! then a source of demand like any other.

mod boot;
mod budget;
pub mod forecasts;
mod recurrence;
mod rises;
pub mod schedules;
pub mod workloads;

use std::sync::Arc;

use plimsoll_event::Event;
use plimsoll_model::Pod;
use plimsoll_state::State;

use crate::{Output, View};

pub fn decide(view: &View, out: &mut Output) {
    let state = &**view.state();
    schedules::open(view, out);
    if state.settings.policy.forecast.enabled {
        return forecasts::decide(view.status(), out);
    }
    if state.ahead.forecaster.counted.is_some() {
        out.emit(Event::ForecastStopped {});
    }
    workloads::forget(state, [], out);
}

/// The pods that room may be wanted for now. A simulation must know their rules from its start.
pub fn templates(state: &State) -> Vec<Arc<Pod>> {
    let scheduled = schedules::in_force(state).filter_map(|(schedule, _)| schedule.workload_ref());
    let forecast = state.ahead.forecaster.open.keys().map(|(workload, _)| workload.clone());
    scheduled.chain(forecast).filter_map(|workload| workloads::template(state, &workload)).collect()
}

/// Whether a schedule or a forecast may want room now.
pub fn is_open(state: &State) -> bool {
    !state.ahead.forecaster.open.is_empty() || schedules::in_force(state).next().is_some()
}
