//! Explains a pod, a workload, a node, a group or a record in short sentences.

mod ahead;
mod balance;
mod bases;
mod capacity;
mod departure;
mod group;
mod kept;
mod misses;
mod node;
mod order;
mod pod;
mod record;
mod replacement;
mod wait;
mod workload;

use plimsoll_event::{Event, Record};
use plimsoll_model::{Seq, Span, Text, Timestamp};
use plimsoll_state::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Directory, Error, History, Moment, Result, Subject,
    extended::Extended,
    name::{FORMS, Name, NameKind},
    phrase,
};

const STORY_MAX: usize = 15;
const RELATED_MAX: usize = 12;
const SUGGESTIONS_MAX: usize = 3;
/// How long before its creation time an object is looked for, as clocks differ.
const SKEW: Span = Span::minutes(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WhyQuery {
    pub subject: Name,
    pub at: Option<Moment>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    /// With its kind and namespace.
    pub subject: Name,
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
    /// Whole sets, such as an order's pods, for the page to link to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lists: Vec<List>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct List {
    pub title: Text,
    pub subjects: Vec<Subject>,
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
    let subject = inquiry.resolve(&query.subject)?;
    let path = subject.path.as_str();
    let (mut findings, records) = match subject.kind {
        Some(NameKind::Node) => inquiry.node(&path.into())?,
        Some(NameKind::Group) => inquiry.group(&path.into())?,
        Some(NameKind::Record) => inquiry.record(path.parse().unwrap_or_default())?,
        _ if inquiry.lacks_pods(seq) => return Err(Error::Unknown(phrase::WITHOUT_PODS.into())),
        Some(NameKind::Capacity(kind)) => inquiry.capacity(kind, &subject.key())?,
        Some(NameKind::Pod) | None => inquiry.pod(&subject.key())?,
        Some(kind) => inquiry.workload(&subject, kind)?,
    };
    if inquiry.lacks_pods(seq) {
        findings.push(without_pods());
    }
    Ok(Explanation { subject, seq, at, findings, story: story(&records) })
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

    /// Fills in the kind and the namespace. What is here hides what has gone by the same name.
    fn resolve(&self, typed: &Name) -> Result<Name> {
        if typed.is_whole() {
            return Ok(typed.clone());
        }
        let (state, mut directory) = (self.state()?, Directory::default());
        let mut meanings = directory.meanings(&state, typed);
        if meanings.is_empty() {
            directory.catch_up(self.history, self.seq)?;
            meanings = directory.meanings(&state, typed);
        }
        match &meanings[..] {
            [] => self.unknown_in(&directory, typed),
            [only] => Ok(only.clone()),
            all => Err(Error::Invalid(format!(
                "{typed} could be any of {}",
                phrase::some(all).join(", ")
            ))),
        }
    }

    fn exists(&self, state: &State, name: &Name) -> bool {
        !Directory::default().meanings(state, name).is_empty()
    }

    fn unknown<T>(&self, name: &Name) -> Result<T> {
        let mut directory = Directory::default();
        directory.catch_up(self.history, self.seq)?;
        self.unknown_in(&directory, name)
    }

    fn unknown_in<T>(&self, directory: &Directory, name: &Name) -> Result<T> {
        let state = self.state()?;
        let mut near = directory.like(&state, name);
        // The kind may be wrong, and of a workload that was deleted only its pods are remembered.
        if near.is_empty() && name.kind.is_some() {
            near = directory.like(&state, &Name { kind: None, ..name.clone() });
        }
        let near = near.iter().take(SUGGESTIONS_MAX).map(|found| match found.gone {
            Some(_) => format!("{} (gone)", found.subject),
            None => found.subject.to_string(),
        });
        let hint = match &near.collect::<Vec<_>>()[..] {
            [] if name.kind.is_none() => format!("; {FORMS}"),
            [] => String::new(),
            [best] => format!("; did you mean {best}?"),
            [best, others @ ..] => format!("; did you mean {best}? Or {}?", others.join(" or ")),
        };
        let at = self.at;
        let extent = self.history.extent()?;
        Err(Error::Unknown(format!("{name} is unknown at {at} (the journal has {extent}){hint}")))
    }
}

impl Finding {
    fn new(kind: &'static str, text: impl Into<String>, data: Value) -> Self {
        let text = text.into();
        Self { kind: kind.into(), text, details: vec![], related: vec![], data, lists: vec![] }
    }

    fn list(mut self, title: &'static str, subjects: impl IntoIterator<Item = Subject>) -> Self {
        let subjects: Vec<_> = subjects.into_iter().collect();
        if !subjects.is_empty() {
            self.lists.push(List { title: title.into(), subjects });
        }
        self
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
