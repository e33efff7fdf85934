//! Finds names among all that a history holds, present or gone.

use std::collections::{BTreeMap, VecDeque};

use plimsoll_event::{Event, Record};
use plimsoll_model::{Kind, Object, Placement, Seq, Timestamp};
use plimsoll_state::State;
use serde::{Deserialize, Serialize};

use super::{
    History, Result,
    extended::Extended,
    name::{Name, NameKind},
    search::Search,
};

/// Of pods, and again of nodes and groups: about 10 MiB each.
const GONE_MAX: usize = 100_000;
const MATCHES_MAX: usize = 20;
/// Pods have a list of their own, or they would crowd the nodes out.
const ENDINGS: [&[&str]; 2] = [&["pod_gone"], &["node_gone", "group_gone"]];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SearchQuery {
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct Matches {
    /// The best first.
    pub matches: Vec<Match>,
    /// How many there are in all.
    pub count: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Match {
    pub subject: Name,
    /// When it went.
    pub gone: Option<Timestamp>,
    /// It is a pod with no node.
    pub waiting: bool,
}

/// Remembers what has gone, so that each record is searched once. The rest is in the state.
#[derive(Default)]
pub struct Directory {
    read: Seq,
    /// For each of `ENDINGS`, the oldest first.
    gone: [VecDeque<(Seq, Match)>; 2],
}

impl Directory {
    pub fn search(&mut self, history: &dyn History, query: &SearchQuery) -> Result<Matches> {
        let extended = Extended::of(history);
        let history = extended.history();
        let typed = Name::lenient(&query.text);
        let last = history.last();
        self.catch_up(history, last)?;
        // Digits alone may also be the end of a node's name.
        let in_names = match query.text.trim() {
            digits if digits.parse::<Seq>().is_ok() => Name { kind: None, path: digits.into() },
            _ => typed.clone(),
        };
        let mut matches = self.like(&history.state_at(last)?, &in_names);
        if typed.kind == Some(NameKind::Record)
            && let Ok(seq) = typed.path.parse::<Seq>()
            && seq <= last
            && history.record(seq)?.is_some()
        {
            matches.insert(0, Match { subject: typed, gone: None, waiting: false });
        }
        let count = matches.len();
        matches.truncate(MATCHES_MAX);
        Ok(Matches { matches, count })
    }

    pub(super) fn catch_up(&mut self, history: &dyn History, last: Seq) -> Result<()> {
        let base = history.base().head.seq;
        let oldest = [base.max(history.whole_after()), base];
        for ((gone, events), oldest) in self.gone.iter_mut().zip(ENDINGS).zip(oldest) {
            let search = Search::new(history, events, |r| events.contains(&r.event.name()))?;
            let found = search.newest(self.read.max(oldest) + 1..=last, GONE_MAX)?;
            gone.extend(found.iter().filter_map(ending));
            let forgotten = gone.partition_point(|(seq, _)| *seq <= oldest);
            gone.drain(..forgotten.max(gone.len().saturating_sub(GONE_MAX)));
        }
        self.read = self.read.max(last);
        Ok(())
    }

    /// The newest first, so that of two with one name the later is met first.
    fn all<'a>(&'a self, state: &'a State) -> impl Iterator<Item = Match> + 'a {
        let gone = self.gone.iter().flat_map(|gone| gone.iter().rev());
        present(state).chain(gone.map(|(_, found)| found.clone()))
    }

    /// What the name may stand for, with its kind or namespace filled in.
    pub(super) fn meanings(&self, state: &State, typed: &Name) -> Vec<Name> {
        let is_meant = |name: &Name| {
            typed.kind.is_none_or(|kind| name.kind == Some(kind))
                && (name.path == typed.path || short(name) == typed.path)
        };
        let mut names: Vec<_> = self.all(state).map(|m| m.subject).filter(is_meant).collect();
        names.sort();
        names.dedup();
        names
    }

    /// The names that hold the text or, if none does, those that it could be a slip for.
    pub(super) fn like(&self, state: &State, typed: &Name) -> Vec<Match> {
        let text = typed.path.to_lowercase();
        let ranked = |rank: fn(&str, &str, &str) -> Option<usize>| {
            let mut found = BTreeMap::new();
            let of_kind = |m: &Match| typed.kind.is_none_or(|kind| m.subject.kind == Some(kind));
            for each in self.all(state).filter(of_kind) {
                let name = &each.subject;
                let (path, short) = (name.path.to_lowercase(), short(name).to_lowercase());
                if let Some(rank) = rank(&text, &path, &short) {
                    found.entry(name.clone()).or_insert((rank, each));
                }
            }
            found.into_values().collect::<Vec<_>>()
        };
        let mut found = ranked(holding);
        if found.is_empty() {
            found = ranked(mistyped);
        }
        found.sort_by_key(|(rank, m)| {
            (*rank, m.subject.kind, !m.waiting, m.gone.map(std::cmp::Reverse))
        });
        found.into_iter().map(|(_, found)| found).collect()
    }
}

fn holding(text: &str, path: &str, short: &str) -> Option<usize> {
    let is_whole = path == text || short == text;
    let begins = path.starts_with(text) || short.starts_with(text);
    [is_whole, begins, path.contains(text)].into_iter().position(|holds| holds)
}

fn mistyped(text: &str, path: &str, short: &str) -> Option<usize> {
    let name = if text.contains('/') { path } else { short };
    // The shared namespace must not make two unlike names look alike.
    let slips_max = (short.len() / 3).clamp(1, 3);
    let is_near = text.len().abs_diff(name.len()) <= slips_max;
    is_near.then(|| strsim::osa_distance(text, name)).filter(|slips| *slips <= slips_max)
}

/// Without its namespace.
fn short(name: &Name) -> &str {
    let has_namespace = name.kind.is_some_and(NameKind::has_namespace);
    name.path.split_once('/').filter(|_| has_namespace).map_or(&name.path, |(_, name)| name)
}

fn ending(record: &Record) -> Option<(Seq, Match)> {
    let subject = match &record.event {
        Event::PodGone { pod } => Name::new(NameKind::Pod, pod),
        Event::NodeGone { node } => Name::new(NameKind::Node, node),
        Event::GroupGone { group } => Name::new(NameKind::Group, group),
        _ => return None,
    };
    Some((record.seq, Match { subject, gone: Some(record.at), waiting: false }))
}

fn present(state: &State) -> impl Iterator<Item = Match> + '_ {
    let cluster = &state.cluster;
    let groups = state.cloud.groups.keys().map(|id| Name::new(NameKind::Group, id));
    let nodes = cluster.nodes.keys().map(|name| Name::new(NameKind::Node, name));
    let workloads = cluster.objects.iter().filter_map(|(id, entry)| {
        let kind = match (id.kind, &*entry.object) {
            (Kind::ReplicaSet, Object::Owner(owner)) => match &owner.deployment {
                Some(name) => return Some(Name::new(NameKind::Deployment, id.key.sibling(name))),
                None => NameKind::ReplicaSet,
            },
            (Kind::StatefulSet, _) => NameKind::StatefulSet,
            (Kind::DaemonSet, _) => NameKind::DaemonSet,
            (Kind::Job, _) => NameKind::Job,
            (kind, Object::Capacity(_)) => NameKind::Capacity(kind),
            _ => return None,
        };
        Some(Name::new(kind, &id.key))
    });
    let pods = cluster.pods.values().map(|pod| Match {
        subject: Name::new(NameKind::Pod, &pod.key),
        gone: None,
        waiting: !matches!(pod.placement, Placement::Bound(_)),
    });
    let others = groups.chain(nodes).chain(workloads);
    others.map(|subject| Match { subject, gone: None, waiting: false }).chain(pods)
}
