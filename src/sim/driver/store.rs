//! The journal as a disk holds it, and what a crash leaves of it.

use fastrand::Rng;
use plimsoll_decide::View;
use plimsoll_event::Record;
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::{Input, State};

/// The journal that the next process finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// All of it, as after `kill -9`.
    Whole,
    /// Without some of what was not yet synced, as after a power cut.
    UnsyncedLost,
    /// A standby's copy, which lacks up to this many of the last commits.
    Behind(usize),
    Empty,
}

#[derive(Default)]
pub struct Store {
    pub state: State,
    pub records: Vec<Record>,
    /// The last record that is on disk.
    pub durable: Seq,
    /// Rises whenever records that were on disk are lost.
    pub history: u32,
    /// Where each commit ends. A commit survives whole or not at all.
    commits: Vec<Seq>,
    snapshot: State,
    /// Of `state`, for every decider that looks before the next record.
    view: Option<View>,
}

impl Store {
    /// Returns the records that were added.
    pub fn accept(&mut self, input: Input, clock: Timestamp) -> &[Record] {
        self.view = None;
        let known = self.records.len();
        self.records.extend(self.state.accept(input, clock));
        if self.records.len() > known {
            self.commits.push(self.state.seq);
        }
        &self.records[known..]
    }

    pub fn view(&mut self) -> &View {
        self.view.get_or_insert_with(|| View::new(self.state.clone()))
    }

    pub fn sync(&mut self) {
        self.durable = self.state.seq;
    }

    /// Rebuilds the state as a new process does: from a stored snapshot and the records after it.
    pub fn recover(&mut self, recovery: Recovery, rng: &mut Rng) -> Result<(), String> {
        self.view = None;
        let synced = self.commits.partition_point(|end| *end <= self.durable);
        let kept = match recovery {
            Recovery::Whole => self.commits.len(),
            Recovery::UnsyncedLost => rng.u64(synced as u64..=self.commits.len() as u64) as usize,
            Recovery::Behind(most) => synced.saturating_sub(rng.u64(..=most as u64) as usize),
            Recovery::Empty => 0,
        };
        self.history += u32::from(kept < synced);
        self.commits.truncate(kept);
        self.durable = self.commits.last().copied().unwrap_or(0);
        self.records.truncate(self.durable as usize);
        if self.snapshot.seq > self.durable {
            self.snapshot = State::default();
        }
        let tail = &self.records[self.snapshot.seq as usize..];
        let (before, after) = tail.split_at(rng.u64(..=tail.len() as u64) as usize);
        before.iter().for_each(|record| self.snapshot.apply(record));
        let mut bytes = vec![];
        plimsoll_codec::encode_state(&self.snapshot, &mut bytes)
            .map_err(|error| error.to_string())?;
        self.state =
            plimsoll_codec::decode_state(&mut &*bytes).map_err(|error| error.to_string())?;
        after.iter().for_each(|record| self.state.apply(record));
        Ok(())
    }
}
