//! A journal, wherever it is kept.

use std::{ops::RangeInclusive, path::Path, sync::Arc};

use plimsoll_event::{Event, Record, Subject};
use plimsoll_journal::{Envelope, Hash, Head, JournalError, Reader, Snapshot};
use plimsoll_model::{Seq, Span, Timestamp};
use plimsoll_state::State;

use super::{Error, Moment, Result, moment};

pub type Envelopes<'a> = Box<dyn Iterator<Item = Result<Envelope>> + 'a>;

/// A snapshot, and every record after it.
pub trait History: Sync {
    /// The number of the newest record.
    fn last(&self) -> Seq;

    /// Where the snapshots are, oldest first. There is at least one.
    fn waypoints(&self) -> Vec<Waypoint>;

    /// The newest readable snapshot at or before `seq`.
    fn snapshot(&self, seq: Seq) -> Result<Snapshot>;

    /// The chain is not checked.
    fn envelopes(&self, range: RangeInclusive<Seq>) -> Envelopes<'_>;

    /// The parts of a range that may name a subject, other than as the node that a pod is on.
    fn mentions(&self, _: &Subject, range: RangeInclusive<Seq>) -> Vec<RangeInclusive<Seq>> {
        vec![range]
    }

    /// Every record after this one is kept. Any before it are decisions that outlasted the rest.
    fn whole_after(&self) -> Seq {
        0
    }

    /// The journal that holds it, which may have older decisions too.
    fn journal(&self) -> Option<&Reader> {
        None
    }

    /// The state after the newest record, if it is at hand.
    fn present(&self) -> Option<State> {
        None
    }

    /// The time, if the history is still being written. A quiet cluster adds no records for hours.
    fn clock(&self) -> Option<Timestamp> {
        None
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Waypoint {
    pub head: Head,
    pub at: Timestamp,
}

impl dyn History + '_ {
    /// The oldest snapshot.
    pub fn base(&self) -> Waypoint {
        self.waypoints().swap_remove(0)
    }

    pub fn records(&self, range: RangeInclusive<Seq>) -> impl Iterator<Item = Result<Record>> {
        self.envelopes(range).map(|envelope| self.decode(&envelope?))
    }

    /// A body that makes no sense is a newer version's if its hash is sound, and else is damaged.
    pub fn decode(&self, envelope: &Envelope) -> Result<Record> {
        let record = envelope.record()?;
        if matches!(record.event, Event::Unknown(_))
            && !envelope.is_lost()
            && envelope.seq > self.whole_after()
        {
            let before = envelope.seq - 1;
            let waypoint = self.waypoints().into_iter().find(|point| point.head.seq == before);
            let head = match waypoint {
                Some(waypoint) => Some(waypoint.head),
                None => self
                    .envelopes(before..=before)
                    .next()
                    .transpose()?
                    .map(|previous| previous.head()),
            };
            if let Some(mut head) = head.filter(|head| head.hash != Hash::NONE || head.seq == 0) {
                head.admit(envelope)?;
            }
        }
        Ok(record)
    }

    /// `None` if it is no longer kept, or still to come.
    pub fn record(&self, seq: Seq) -> Result<Option<Record>> {
        if seq <= self.base().head.seq {
            return Ok(None);
        }
        self.records(seq..=seq).next().transpose()
    }

    pub fn snapshot_at(&self, seq: Seq) -> Result<Snapshot> {
        let mut snapshot = self.snapshot(seq)?;
        let rest = snapshot.head.seq + 1..=seq;
        if seq < self.whole_after() {
            self.records(rest)
                .try_for_each(|record| record.map(|record| snapshot.state.apply(&record)))?;
            (snapshot.head.seq, snapshot.state.seq) = (seq, seq);
        } else {
            snapshot.advance(self.envelopes(rest))?;
        }
        Ok(snapshot)
    }

    pub fn state_at(&self, seq: Seq) -> Result<State> {
        match self.present().filter(|state| state.seq == seq) {
            Some(state) => Ok(state),
            None => Ok(self.snapshot_at(seq)?.state),
        }
    }

    /// For a record that did not outlast the rest, it is the time of the next that did.
    pub fn time_of(&self, seq: Seq) -> Result<Timestamp> {
        let base = self.base();
        if seq <= base.head.seq {
            return Ok(base.at);
        }
        let whole_after = self.whole_after();
        Ok(match self.records(seq..=seq.max(whole_after)).next().transpose()? {
            Some(record) => record.at,
            None => self.waypoints().iter().find(|point| point.head.seq >= seq).unwrap_or(&base).at,
        })
    }

    /// The present, or the end of a history that is no longer written.
    pub fn now(&self) -> Result<Timestamp> {
        Ok(self.time_of(self.last())?.max(self.clock().unwrap_or(Timestamp(i64::MIN))))
    }

    /// The state once the time has passed from record `seq` to `at`.
    pub(super) fn state_as_of(&self, (seq, at): (Seq, Timestamp)) -> Result<State> {
        let mut state = self.state_at(seq)?;
        state.now = state.now.max(at);
        Ok(state)
    }

    /// The last record at or before a moment, and that moment's time. With none, it is now.
    pub fn locate(&self, moment: Option<Moment>) -> Result<(Seq, Timestamp)> {
        let base = self.base().head.seq;
        let last = self.last();
        let time = match moment {
            None => return Ok((last, self.now()?)),
            Some(Moment::Record(seq)) if (base..=last).contains(&seq) => {
                return Ok((seq, self.time_of(seq)?));
            }
            Some(Moment::Record(seq)) => {
                let cause = format!("there is no record {seq}: the journal has {}", self.extent()?);
                return Err(Error::Unknown(cause));
            }
            Some(Moment::Time(time)) => moment::extent(time).1,
            Some(Moment::Ago(span)) => self.ago(span)?,
        };
        let seq = self.seq_at(time)?;
        if seq == 0 || time < self.base().at {
            let cause = format!("{time} is too early: the journal has {}", self.extent()?);
            return Err(Error::Unknown(cause));
        }
        Ok((seq, time.min(self.now()?)))
    }

    pub fn up_to(&self, moment: Option<Moment>) -> Result<Seq> {
        Ok(self.locate(moment)?.0)
    }

    /// The last record before a moment, or the base if that is later.
    pub fn just_before(&self, moment: Option<Moment>) -> Result<Seq> {
        let base = self.base().head.seq;
        let time = match moment {
            None => return Ok(base),
            Some(Moment::Record(seq)) => {
                return Ok(seq.saturating_sub(1).min(self.last()).max(base));
            }
            Some(Moment::Time(time)) => moment::extent(time).0,
            Some(Moment::Ago(span)) => self.ago(span)?,
        };
        self.seq_at(Timestamp(time.0.saturating_sub(1)))
    }

    /// What is kept, for messages.
    pub(super) fn extent(&self) -> Result<String> {
        let first = self.base().head.seq + 1;
        let last = self.last();
        if first > last {
            return Ok("no records".into());
        }
        let from = self.time_of(first)?;
        let to = self.time_of(last)?;
        Ok(format!("records {first} to {last}, from {from} to {to}"))
    }

    pub(super) fn ago(&self, span: Span) -> Result<Timestamp> {
        let millis = i64::try_from(span.0.as_millis()).unwrap_or(i64::MAX);
        Ok(Timestamp(self.now()?.0.saturating_sub(millis)))
    }

    /// The last record at or before `time`, or the base if every record is later.
    pub(super) fn seq_at(&self, time: Timestamp) -> Result<Seq> {
        let mut low = self.base().head.seq;
        let mut high = self.last();
        while low < high {
            let middle = high - (high - low) / 2;
            if self.time_of(middle)? <= time { low = middle } else { high = middle - 1 }
        }
        Ok(low)
    }
}

/// Opens the journal of a stopped daemon.
pub fn open_directory(dir: &Path) -> Result<Reader> {
    Reader::open(dir).map_err(|error| match error {
        JournalError::InUse { .. } => Error::Failed(format!(
            "{error}: ask the running daemon with --server, whose address is its --api-address"
        )),
        other => other.into(),
    })
}

impl History for Reader {
    fn last(&self) -> Seq {
        self.head().seq
    }

    fn waypoints(&self) -> Vec<Waypoint> {
        self.snapshots().into_iter().map(|info| Waypoint { head: info.head, at: info.at }).collect()
    }

    fn snapshot(&self, seq: Seq) -> Result<Snapshot> {
        Ok(Reader::snapshot(self, seq)?)
    }

    fn mentions(&self, subject: &Subject, range: RangeInclusive<Seq>) -> Vec<RangeInclusive<Seq>> {
        Reader::mentions(self, subject, range)
    }

    fn envelopes(&self, range: RangeInclusive<Seq>) -> Envelopes<'_> {
        let stored = Reader::envelopes(self, *range.start());
        Box::new(range.zip(stored).map(|(_, envelope)| Ok(envelope?)))
    }

    fn journal(&self) -> Option<&Reader> {
        Some(self)
    }
}

/// A running daemon's journal, held still at a state that the daemon has already folded.
pub struct Live {
    pub reader: Reader,
    pub state: Arc<State>,
    pub clock: Option<Timestamp>,
}

impl History for Live {
    fn last(&self) -> Seq {
        self.state.seq.min(self.reader.head().seq).max(self.reader.base().head.seq)
    }

    fn waypoints(&self) -> Vec<Waypoint> {
        self.reader.waypoints()
    }

    fn snapshot(&self, seq: Seq) -> Result<Snapshot> {
        History::snapshot(&self.reader, seq)
    }

    fn mentions(&self, subject: &Subject, range: RangeInclusive<Seq>) -> Vec<RangeInclusive<Seq>> {
        self.reader.mentions(subject, range)
    }

    fn envelopes(&self, range: RangeInclusive<Seq>) -> Envelopes<'_> {
        History::envelopes(&self.reader, *range.start()..=self.last().min(*range.end()))
    }

    fn journal(&self) -> Option<&Reader> {
        Some(&self.reader)
    }

    fn present(&self) -> Option<State> {
        Some(State::clone(&self.state))
    }

    fn clock(&self) -> Option<Timestamp> {
        self.clock
    }
}
