//! Lists records, a page at a time.

use plimsoll_event::{Actor, Event, Record};
use plimsoll_model::{Seq, Text, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, History, Moment, Result, Subject, extended::Extended, search::Search};

const ENTRIES_MAX: usize = 10_000;
const ENTRIES_DEFAULT: usize = 1_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    /// Only records with a higher number.
    pub after: Seq,
    pub actor: Option<Actor>,
    pub object: Option<Subject>,
    /// Only what the deciders said, and the outcomes.
    pub decisions: bool,
    /// The first so many matches.
    pub limit: Option<usize>,
    /// The last so many matches.
    pub tail: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LogPage {
    pub entries: Vec<LogEntry>,
    /// The last record that was looked at. The next page is `after` it.
    pub read: Seq,
    /// The last record of the range.
    pub end: Seq,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LogEntry {
    pub text: String,
    pub seq: Seq,
    pub at: Timestamp,
    pub actor: Text,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub basis: Value,
    /// As JSON, so that a client can pass on the events of a newer daemon.
    pub event: Value,
}

impl LogEntry {
    fn of(record: Record) -> Self {
        let mut json = record.to_json();
        Self {
            text: record.event.to_string(),
            seq: record.seq,
            at: record.at,
            actor: json["actor"].as_str().unwrap_or_default().into(),
            basis: json["basis"].take(),
            event: json["event"].take(),
        }
    }
}

impl LogQuery {
    fn admits(&self, record: &Record) -> bool {
        // An unknown record may be a decision, so it is not hidden.
        let decided = record.basis.is_some()
            || matches!(record.event, Event::Outcome { .. } | Event::Unknown(_));
        (decided || !self.decisions)
            && self.actor.is_none_or(|actor| actor == record.actor)
            && self.object.as_ref().is_none_or(|object| object.is_in(record))
    }

    fn count(&self) -> Result<usize> {
        match (self.limit, self.tail) {
            (Some(_), Some(_)) => Err(Error::Invalid("give limit or tail, not both".into())),
            (Some(0), _) => Err(Error::Invalid("the limit must be at least 1".into())),
            (Some(count), _) | (_, Some(count)) if count > ENTRIES_MAX => {
                Err(Error::Invalid(format!("at most {ENTRIES_MAX} records can be asked for")))
            }
            (limit, tail) => Ok(limit.or(tail).unwrap_or(ENTRIES_DEFAULT)),
        }
    }
}

pub fn log(history: &dyn History, query: &LogQuery) -> Result<LogPage> {
    let count = query.count()?;
    // Only a question that they can answer reaches the old decisions. A plain log has no gaps.
    let extended = Extended::of(history);
    let reaches_back =
        query.decisions || query.object.is_some() || query.since.is_some() || query.until.is_some();
    let history = if reaches_back { extended.history() } else { history };
    let end = history.up_to(query.until)?;
    let range = history.just_before(query.since)?.max(query.after.min(end)) + 1..=end;
    let name = query.object.as_ref().and_then(Subject::name);
    let search = Search::new(history, name.as_deref().as_slice(), |record| query.admits(record))?;
    let (records, read) = if query.tail.is_some() {
        (search.newest(range, count)?, end)
    } else {
        let records: Vec<_> = search.forward(range).take(count).collect::<Result<_>>()?;
        let read = records.get(count - 1).map_or(end, |last| last.seq);
        (records, read)
    };

    Ok(LogPage { entries: records.into_iter().map(LogEntry::of).collect(), read, end })
}
