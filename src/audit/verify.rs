//! Checks that a journal is unaltered, and that each decision follows from the records before it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
};

use plimsoll_decide::{View, decide};
use plimsoll_event::{Action, Basis, Decider, Event, LOGIC, Marking, Record};
use plimsoll_journal::{Head, JournalError, Snapshot};
use plimsoll_model::{Seq, Text};
use plimsoll_state::State;
use serde::Serialize;

use super::{Error, History, Result, Waypoint};

/// What was checked, up to the first difference if there is one.
#[derive(Debug, Default, Serialize)]
pub struct Verification {
    pub records: u64,
    pub decisions: u64,
    /// Decisions that read a state from before the oldest snapshot, and so cannot be recomputed.
    pub decisions_skipped: u64,
    /// Decisions that another version's logic made, or that rest on its records. This one may
    /// rightly decide otherwise.
    pub decisions_of_other_logic: u64,
    pub snapshots: u64,
    /// Snapshots that cannot be compared, since another logic folded them or they cannot be read.
    pub snapshots_skipped: u64,
    /// Snapshots whose files are damaged.
    pub snapshots_damaged: u64,
    /// Damaged files among those that keep the older decisions.
    pub decision_files_damaged: u64,
    /// Records that are sound, and that only a newer version can read.
    pub records_unknown: u64,
    /// The versions that wrote it, other than this one.
    pub other_versions: BTreeSet<Text>,
    pub difference: Option<Difference>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub seq: Seq,
    #[serde(flatten)]
    pub fault: Fault,
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Fault {
    /// The record is altered, missing or out of place.
    Chain { cause: String },
    /// `None` on either side means that its decision had ended.
    Decision {
        basis: Basis,
        #[serde(serialize_with = "event_as_json")]
        recorded: Option<Box<Event>>,
        #[serde(serialize_with = "event_as_json")]
        recomputed: Option<Box<Event>>,
    },
    /// The snapshot after the record is not the fold of the records.
    Snapshot {},
}

fn event_as_json<S: serde::Serializer>(
    event: &Option<Box<Event>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    event.as_deref().map(Event::to_json).serialize(serializer)
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seq = self.seq;
        match &self.fault {
            Fault::Chain { cause } => write!(f, "record {seq} breaks the chain: {cause}"),
            Fault::Decision { basis: Basis { decider, read }, .. } => {
                write!(f, "record {seq} is not what the {decider} decides after record {read}")
            }
            Fault::Snapshot {} => {
                write!(f, "the snapshot at record {seq} is not the fold of the records")
            }
        }
    }
}

/// Why a check ended early.
enum Stop {
    Differs(Difference),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Journal(JournalError::Damaged { seq: Some(seq), cause }) => broken(seq, cause),
            other => Self::Failed(other),
        }
    }
}

impl From<JournalError> for Stop {
    fn from(error: JournalError) -> Self {
        Error::from(error).into()
    }
}

fn broken(seq: Seq, cause: impl Into<String>) -> Stop {
    Stop::Differs(Difference { seq, fault: Fault::Chain { cause: cause.into() } })
}

/// A first pass checks the chain and notes which states were read, so that the second can ask each
/// decider in passing, and needs to hold only one state.
pub fn verify(history: &dyn History) -> Result<Verification> {
    let mut waypoints = VecDeque::from(history.waypoints());
    let base = waypoints.pop_front().map_or(0, |base| base.head.seq);
    let Snapshot { head, state } = history.snapshot(base)?;
    let mut replay = Replay {
        history,
        state,
        waypoints,
        last_foreign_start: 0,
        readings: BTreeSet::new(),
        expected: BTreeMap::new(),
        report: Verification::default(),
    };
    if let Some(journal) = history.journal() {
        replay.report.snapshots_damaged = journal.count_damaged_snapshots() as u64;
        replay.report.decision_files_damaged = journal.count_damaged_decision_files() as u64;
    }
    let last = history.last();
    let chain = replay.check_chain(head, last);
    let sound = match &chain {
        Err(Stop::Differs(difference)) => difference.seq.saturating_sub(1),
        _ => last,
    };
    match replay.recompute(sound).and(chain) {
        Ok(()) => {}
        Err(Stop::Differs(difference)) => replay.report.difference = Some(difference),
        Err(Stop::Failed(error)) => return Err(error),
    }
    Ok(replay.report)
}

struct Replay<'a> {
    history: &'a dyn History,
    state: State,
    waypoints: VecDeque<Waypoint>,
    /// The last `started` of another logic. That version may have taken any snapshot before it.
    last_foreign_start: Seq,
    /// The decisions that are still to be recomputed.
    readings: BTreeSet<(Seq, Decider)>,
    /// What has been recomputed, and not yet met in the journal. `None` for another logic's decision.
    expected: BTreeMap<(Seq, Decider), Option<VecDeque<Event>>>,
    report: Verification,
}

impl Replay<'_> {
    fn check_chain(&mut self, mut head: Head, last: Seq) -> Result<(), Stop> {
        let (base, mut time) = (head.seq, self.state.now);
        self.note_version(&self.state.version.clone());
        for envelope in self.history.envelopes(base + 1..=last) {
            let envelope = envelope?;
            head.admit(&envelope)?;
            let record = envelope.record()?;
            if let Some(cause) = misplaced(&record, head.seq, time) {
                return Err(broken(head.seq, cause));
            }
            time = time.max(record.at);
            if let Event::Started { version, logic } = &record.event {
                self.note_version(version);
                if *logic != LOGIC {
                    self.last_foreign_start = head.seq;
                }
            }
            match record.basis {
                Some(basis) if basis.read >= base => {
                    self.readings.insert((basis.read, basis.decider));
                }
                Some(_) if envelope.continues => {}
                Some(_) if self.state.is_exact() => self.report.decisions_skipped += 1,
                Some(_) => self.report.decisions_of_other_logic += 1,
                _ => {}
            }
        }
        Ok(())
    }

    fn note_version(&mut self, version: &Text) {
        if !version.is_empty() && version != env!("CARGO_PKG_VERSION") {
            self.report.other_versions.insert(version.clone());
        }
    }

    fn recompute(&mut self, last: Seq) -> Result<(), Stop> {
        let base = self.state.seq;
        for envelope in self.history.envelopes(base + 1..=last) {
            self.ask_deciders();
            let envelope = envelope?;
            let record = envelope.record()?;
            if let Some(basis) = record.basis.filter(|basis| basis.read >= base) {
                self.compare(&record, basis, envelope.continues)?;
            }
            self.state.apply(&record);
            self.report.records += 1;
            self.report.records_unknown += u64::from(matches!(record.event, Event::Unknown(_)));
            if self.waypoints.pop_front_if(|next| next.head.seq == record.seq).is_some() {
                self.check_snapshot(&envelope.head())?;
            }
        }
        Ok(())
    }

    /// Recomputes the decisions that read the present state, if this logic made them.
    fn ask_deciders(&mut self) {
        let mut view = None;
        while let Some(&(read, decider)) = self.readings.first()
            && read == self.state.seq
        {
            self.readings.pop_first();
            let events = self.state.is_exact().then(|| {
                let view = view.get_or_insert_with(|| View::new(self.state.clone()));
                decide(decider, view).events.into()
            });
            self.expected.insert((read, decider), events);
        }
    }

    fn compare(&mut self, record: &Record, basis: Basis, continues: bool) -> Result<(), Stop> {
        let differs = |recorded: Option<&Event>, recomputed: Option<Event>| {
            let recorded = recorded.cloned().map(Box::new);
            let recomputed = recomputed.map(Box::new);
            let fault = Fault::Decision { basis, recorded, recomputed };
            Err(Stop::Differs(Difference { seq: record.seq, fault }))
        };
        let reading = (basis.read, basis.decider);
        let Some(mut rest) = self.expected.remove(&reading).unwrap_or(Some(VecDeque::new())) else {
            if continues {
                self.expected.insert(reading, None);
            } else {
                self.report.decisions_of_other_logic += 1;
            }
            return Ok(());
        };
        let recomputed = rest.pop_front();
        if recomputed.as_ref() != Some(&record.event) {
            return differs(Some(&record.event), recomputed);
        }
        if continues {
            self.expected.insert(reading, Some(rest));
        } else if let Some(missing) = rest.pop_front() {
            return differs(None, Some(missing));
        } else {
            self.report.decisions += 1;
        }
        Ok(())
    }

    fn check_snapshot(&mut self, head: &Head) -> Result<(), Stop> {
        let digest = |state: &State| {
            let mut hasher = blake3::Hasher::new();
            plimsoll_codec::encode_state(state, &mut hasher).ok().map(|()| hasher.finalize())
        };
        let stored = self.history.snapshot(head.seq)?;
        let is_readable = stored.head.seq == head.seq;
        let is_own = stored.state.is_exact();
        if is_readable && self.state.is_exact() {
            // A snapshot is outside the chain, so its own word on who folded it is not enough.
            let as_own = State { logic: LOGIC, ..stored.state };
            if stored.head == *head && digest(&as_own) == digest(&self.state) {
                self.report.snapshots += 1;
                return Ok(());
            }
            if is_own || self.last_foreign_start <= head.seq {
                return Err(Stop::Differs(Difference { seq: head.seq, fault: Fault::Snapshot {} }));
            }
        } else if is_own && stored.head == *head {
            // A leader of this logic started from it, after records that another one wrote.
            self.state = stored.state;
        }
        self.report.snapshots_skipped += 1;
        Ok(())
    }
}

fn misplaced(record: &Record, seq: Seq, time: plimsoll_model::Timestamp) -> Option<&'static str> {
    match record.basis {
        _ if matches!(record.event, Event::Unknown(_)) => None,
        _ if record.seq != seq => Some("it holds another number"),
        _ if record.at < time => Some("it is earlier than the record before"),
        Some(basis) if basis.read >= seq => Some("its decider read a record that comes later"),
        // A daemon that is stopping ends its holds after its deciders have stopped.
        None if matches!(
            record.event,
            Event::Intent { action: Action::Mark { marking: Marking::Release, .. } }
        ) =>
        {
            None
        }
        None if matches!(record.event, Event::Intent { .. }) => Some("no decider made this intent"),
        _ => None,
    }
}
