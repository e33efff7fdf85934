//! Runs a recorded workload through the simulator, under other settings.

mod machines;
mod recording;
mod stage;
mod workloads;

pub(crate) use machines::sim_group;

use plimsoll_config::Settings;
use plimsoll_model::Timestamp;
use plimsoll_state::State;
use serde::Serialize;

use super::{
    Error, History, Result,
    meter::{Meter, Totals},
};

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub from: Timestamp,
    pub to: Timestamp,
    pub recorded: Totals,
    pub simulated: Totals,
    /// What happened and could not be simulated, and what was assumed.
    pub notes: Vec<String>,
}

/// `change` is applied to each of the settings that were recorded. `progress` is given the share
/// of the time that has been simulated.
pub fn what_if(
    history: &dyn History,
    change: &dyn Fn(&Settings) -> Result<Settings>,
    progress: &dyn Fn(f64),
) -> Result<Comparison> {
    let mut start = history.snapshot(history.base().head.seq)?.state;
    let mut records = history.records(start.seq + 1..=history.last());
    while !start.is_synced() {
        let never = || Error::Unknown("the journal has no full view of cluster and cloud".into());
        start.apply(&records.next().ok_or_else(never)??);
    }
    let recording = recording::Recording::of(start, records)?;
    let from = recording.start.now;
    let to = recording.end;
    let sim = stage::perform(&recording, change, progress)?;

    let mut meter = Meter::new(State::default());
    sim.records().iter().for_each(|record| meter.apply(record));
    meter.pass_to(to);
    let mut notes = recording.notes;
    if sim.state().settings.prices != recording.prices {
        notes.push("The two sides have different prices settings.".into());
    }
    Ok(Comparison { from, to, recorded: recording.totals, simulated: meter.totals, notes })
}
