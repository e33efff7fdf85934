//! A history with the older decisions in front of it, where a journal has kept those.

use std::ops::RangeInclusive;

use plimsoll_event::Subject;
use plimsoll_journal::{Reader, Snapshot};
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::State;
use serde::{Deserialize, Serialize};

use super::{Envelopes, History, Result, Waypoint};

/// Up to [`History::whole_after`] most records are missing, and the states have no pods.
pub(super) struct Extended<'a> {
    recent: &'a dyn History,
    whole_after: Seq,
    /// `None` if it has nothing older.
    journal: Option<&'a Reader>,
    older: Vec<Waypoint>,
}

/// How far back a history goes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reach {
    pub records_since: Timestamp,
    pub decisions_since: Timestamp,
}

impl<'a> Extended<'a> {
    pub fn of(recent: &'a dyn History) -> Self {
        let whole_after = recent.base().head.seq;
        let snapshots = recent.journal().into_iter().flat_map(Reader::decision_snapshots);
        let older: Vec<_> = (snapshots.filter(|info| info.head.seq < whole_after))
            .map(|info| Waypoint { head: info.head, at: info.at })
            .collect();
        Self { recent, whole_after, journal: recent.journal().filter(|_| !older.is_empty()), older }
    }

    pub fn history(&self) -> &dyn History {
        if self.journal.is_some() { self } else { self.recent }
    }

    pub fn reach(&self) -> Result<Reach> {
        let since = |history: &dyn History| match history.base() {
            // Before the first record there is no time.
            base if base.head.seq == 0 => history.time_of(history.last().min(1)),
            base => Ok(base.at),
        };
        Ok(Reach { records_since: since(self.recent)?, decisions_since: since(self.history())? })
    }

    /// The part of a range that has only decisions, and the rest.
    fn split(&self, range: RangeInclusive<Seq>) -> [RangeInclusive<Seq>; 2] {
        let (first, last) = range.into_inner();
        [first..=last.min(self.whole_after), first.max(self.whole_after + 1)..=last]
    }
}

impl History for Extended<'_> {
    fn last(&self) -> Seq {
        self.recent.last()
    }

    fn waypoints(&self) -> Vec<Waypoint> {
        [self.older.clone(), self.recent.waypoints()].concat()
    }

    fn snapshot(&self, seq: Seq) -> Result<Snapshot> {
        match self.journal.filter(|_| seq < self.whole_after) {
            Some(journal) => Ok(journal.decision_snapshot(seq)?),
            None => self.recent.snapshot(seq),
        }
    }

    fn envelopes(&self, range: RangeInclusive<Seq>) -> Envelopes<'_> {
        let [old, recent] = self.split(range);
        let old = self.journal.into_iter().flat_map(move |journal| journal.decisions(old.clone()));
        Box::new(old.map(|envelope| Ok(envelope?)).chain(self.recent.envelopes(recent)))
    }

    fn mentions(&self, subject: &Subject, range: RangeInclusive<Seq>) -> Vec<RangeInclusive<Seq>> {
        let [old, recent] = self.split(range);
        let old = self.journal.map(|journal| journal.decision_mentions(subject, old));
        [old.unwrap_or_default(), self.recent.mentions(subject, recent)].concat()
    }

    fn whole_after(&self) -> Seq {
        self.whole_after
    }

    fn present(&self) -> Option<State> {
        self.recent.present()
    }

    fn clock(&self) -> Option<Timestamp> {
        self.recent.clock()
    }
}
