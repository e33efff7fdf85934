//! Runs a recorded workload through the simulator, under other settings.

mod machines;
mod recording;
mod stage;
mod workloads;

pub(crate) use machines::sim_group;

use plimsoll_config::Settings;
use plimsoll_event::{Actor, Event, Record};
use plimsoll_model::{Seq, Timestamp};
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
    let start = history.snapshot(history.base().head.seq)?.state;
    let records = history.records(start.seq + 1..=history.last());
    compare(start, records, State::is_synced, change, progress)
}

/// A dry run's own settings, from record `start` until `now`.
pub(crate) fn of_dry_run(history: &dyn History, start: Seq, now: Timestamp) -> Result<Comparison> {
    let last = history.last();
    // A quiet cluster adds no records, and is paid for all the same.
    let end =
        Record { seq: last + 1, at: now, actor: Actor::Daemon, basis: None, event: Event::Tick {} };
    let records = history.records(start + 1..=last).chain([Ok(end)]);
    let may_start = |state: &State| state.is_synced() && state.settings.dry_run;
    compare(history.state_at(start)?, records, may_start, &|same| Ok(same.clone()), &|_| {})
}

fn compare(
    mut start: State,
    mut records: impl Iterator<Item = Result<Record>>,
    may_start: fn(&State) -> bool,
    change: &dyn Fn(&Settings) -> Result<Settings>,
    progress: &dyn Fn(f64),
) -> Result<Comparison> {
    while !may_start(&start) {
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
