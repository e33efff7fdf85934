//! Explains a pod, a node, a group or a record in short sentences.

mod bases;
mod departure;
mod group;
mod node;
mod pod;
mod record;
mod replacement;

use plimsoll_event::{Event, Record};
use plimsoll_model::{Seq, Span, Text, Timestamp};
use plimsoll_state::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, History, Moment, Result, Subject, extended::Extended, phrase};

const STORY_MAX: usize = 15;
const RELATED_MAX: usize = 12;
/// How long before its creation time an object is looked for, as clocks differ.
const SKEW: Span = Span::minutes(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WhyQuery {
    pub subject: Subject,
    pub at: Option<Moment>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub subject: Subject,
    pub seq: Seq,
    pub at: Timestamp,
    pub findings: Vec<Finding>,
    /// The latest records that led here, oldest first.
    pub story: Vec<Step>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Text,
    pub text: String,
    pub details: Vec<String>,
    /// What to ask about next.
    pub related: Vec<Subject>,
    /// The same facts for programs, with no list cut short.
    pub data: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub seq: Seq,
    pub at: Timestamp,
    pub text: String,
}

pub fn why(history: &dyn History, query: &WhyQuery) -> Result<Explanation> {
    let extended = Extended::of(history);
    let history = extended.history();
    let (seq, at) = history.locate(query.at)?;
    let inquiry = Inquiry { history, first: history.base().head.seq + 1, seq, at };
    let (mut findings, records) = match &query.subject {
        Subject::Pod(_) if inquiry.lacks_pods(seq) => {
            return Err(Error::Unknown(phrase::WITHOUT_PODS.into()));
        }
        Subject::Pod(key) => inquiry.pod(key)?,
        Subject::Node(name) => inquiry.node(name)?,
        Subject::Group(id) => inquiry.group(id)?,
        Subject::Record(seq) => inquiry.record(*seq)?,
    };
    if inquiry.lacks_pods(seq) {
        findings.push(without_pods());
    }
    Ok(Explanation { subject: query.subject.clone(), seq, at, findings, story: story(&records) })
}

/// The records from `first` to `seq` are known.
struct Inquiry<'a> {
    history: &'a dyn History,
    first: Seq,
    seq: Seq,
    at: Timestamp,
}

type Answer = Result<(Vec<Finding>, Vec<Record>)>;

impl Inquiry<'_> {
    fn state(&self) -> Result<State> {
        self.history.state_as_of((self.seq, self.at))
    }

    fn lacks_pods(&self, seq: Seq) -> bool {
        seq < self.history.whole_after()
    }

    /// Whether a backward search that has reached `seq` has passed an object's creation.
    fn precedes(&self, seq: Seq, created: Option<Timestamp>) -> Result<bool> {
        Ok(created.is_some() && Some(self.history.time_of(seq)? + SKEW) < created)
    }

    fn unknown<T>(&self, subject: &Subject, known: impl Iterator<Item = Subject>) -> Result<T> {
        let known: Vec<_> = known.take(10_000).map(|subject| subject.to_string()).collect();
        let subject = subject.to_string();
        let hint = plimsoll_config::nearest(&subject, known.iter().map(String::as_str))
            .map_or_else(String::new, |near| format!("; did you mean {near}?"));
        let at = self.at;
        let extent = self.history.extent()?;
        Err(Error::Unknown(format!(
            "{subject} is unknown at {at} (the journal has {extent}){hint}"
        )))
    }
}

impl Finding {
    fn new(kind: &'static str, text: impl Into<String>, data: Value) -> Self {
        Self { kind: kind.into(), text: text.into(), details: vec![], related: vec![], data }
    }

    fn details(self, details: Vec<String>) -> Self {
        Self { details, ..self }
    }

    fn related(mut self, subjects: impl IntoIterator<Item = Subject>) -> Self {
        for subject in subjects {
            if self.related.len() < RELATED_MAX && !self.related.contains(&subject) {
                self.related.push(subject);
            }
        }
        self
    }
}

fn without_pods() -> Finding {
    Finding::new("warning", phrase::WITHOUT_PODS, Value::Null)
}

fn warnings(state: &State) -> impl Iterator<Item = Finding> {
    phrase::warnings(state).into_iter().map(|text| Finding::new("warning", text, Value::Null))
}

/// A pod or node that reads as it did the last time adds nothing, nor does any other repeat.
fn story(records: &[Record]) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut standing = String::new();
    for Record { seq, at, event, .. } in records {
        let text = event.to_string();
        let is_fact = matches!(event, Event::PodSeen { .. } | Event::NodeSeen { .. });
        if !is_fact || std::mem::replace(&mut standing, text.clone()) != text {
            steps.push(Step { seq: *seq, at: *at, text });
        }
        if matches!(event, Event::PodGone { .. }) {
            standing.clear();
        }
    }
    steps.dedup_by(|later, earlier| later.text == earlier.text);
    steps.split_off(steps.len().saturating_sub(STORY_MAX))
}
