//! An export without any user's text, whose decisions still follow from its facts.
//!
//! A first pass finds all text. The second replaces it, chains the records anew, and asks the
//! deciders again, so that whoever exports learns at once if a decision no longer follows.

mod names;
mod order;
mod public;
mod selectors;
mod tree;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io::Write,
    sync::Arc,
};

use names::{Aliases, Census};
use plimsoll_decide::{View, capacity_statuses, creatable_groups, created_name, decide};
use plimsoll_event::{Action, Decider, Event, KeepReason, LOGIC, Record};
use plimsoll_journal::{Hash, Head, Snapshot};
use plimsoll_model::{CapacityStatus, GroupSpec, NodeName, Seq, Text};
use plimsoll_state::State;
use serde::Serialize;
use tree::Tree;

use crate::{
    Error, ExportQuery, History, Result,
    export::{Frames, unwritable, whole_decisions},
};

const JOURNAL_ID: &str = "redacted";

#[derive(Debug)]
pub struct Redaction {
    /// The first record that is not what its decider makes of the redacted records.
    pub first_difference: Option<Seq>,
}

/// A broken chain is refused: the new one would vouch for the altered records.
pub fn export_redacted(
    history: &dyn History,
    query: &ExportQuery,
    output: impl Write,
) -> Result<Redaction> {
    let (start, end) = whole_decisions(history, query)?;
    let first = history.snapshot_at(start)?;
    let Survey { mut aliases, readings, adoptions } = Survey::of(history, &first, end)?;
    let mut head = Head { journal: JOURNAL_ID.into(), hash: Hash::NONE, ..first.head };
    let state = aliases.state(&first.state)?;
    let mut copy =
        Rewriter { aliases, state, readings, expected: BTreeMap::new(), first_difference: None };

    let mut frames = Frames::new(output).map_err(unwritable)?;
    frames.snapshot(Snapshot { head: head.clone(), state: copy.state.clone() })?;
    let mut decision = vec![];
    for envelope in history.envelopes(start + 1..=end) {
        let envelope = envelope?;
        decision.push(copy.rewrite(envelope.record()?, envelope.continues)?);
        if envelope.continues && envelope.seq < end {
            continue;
        }
        head.seal(&std::mem::take(&mut decision)).iter().try_for_each(|one| frames.record(one))?;
        if adoptions.contains(&envelope.seq) {
            copy.state = copy.aliases.state(&history.snapshot(envelope.seq)?.state)?;
            frames.snapshot(Snapshot { head: head.clone(), state: copy.state.clone() })?;
        }
    }
    frames.finish().map_err(unwritable)?;
    Ok(Redaction { first_difference: copy.first_difference })
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!("cannot redact the journal: {cause}"))
}

fn tree(value: &impl Serialize) -> Result<Tree> {
    Tree::of(value).map_err(failed)
}

/// What the first pass finds.
struct Survey {
    aliases: Aliases,
    /// The states that decisions read.
    readings: BTreeSet<(Seq, Decider)>,
    /// The snapshots that this logic started from after another. All others are only a cache.
    adoptions: BTreeSet<Seq>,
}

impl Survey {
    fn of(history: &dyn History, first: &Snapshot, end: Seq) -> Result<Self> {
        let mut census = Census::default();
        let (mut readings, mut adoptions) = (BTreeSet::new(), BTreeSet::new());
        let (mut settings, mut catalog) =
            (first.state.settings.clone(), first.state.cloud.catalog.clone());
        let named = |spec: GroupSpec| (spec.name.clone(), spec);
        let mut specs: BTreeMap<Text, GroupSpec> =
            creatable_groups(&settings.policy, &catalog).into_iter().map(named).collect();
        let waypoints: BTreeSet<_> = history.waypoints().iter().map(|one| one.head.seq).collect();
        let (mut head, mut is_exact) = (first.head.clone(), first.state.is_exact());
        census.count(tree(&first.state)?);
        for envelope in history.envelopes(head.seq + 1..=end) {
            let envelope = envelope?;
            head.admit(&envelope)?;
            let (record, seq) = (envelope.record()?, envelope.seq);
            match &record.event {
                Event::Unknown(_) => {
                    return Err(failed(format!("only a newer version can read record {seq}")));
                }
                _ if record.seq != seq => {
                    return Err(failed(format!("record {seq} holds another number")));
                }
                Event::Started { logic, .. } => {
                    is_exact = *logic == LOGIC && (is_exact || seq == 1)
                }
                Event::Configured { settings: new, .. } => settings = new.clone(),
                Event::CatalogSeen { catalog: new } => catalog = new.clone(),
                _ => {}
            }
            if matches!(record.event, Event::Configured { .. } | Event::CatalogSeen { .. }) {
                specs.extend(creatable_groups(&settings.policy, &catalog).into_iter().map(named));
            }
            let basis = record.basis.filter(|basis| basis.read >= first.head.seq);
            readings.extend(basis.map(|basis| (basis.read, basis.decider)));
            census.count(tree(&record)?);
            if !is_exact && waypoints.contains(&seq) {
                let stored = history.snapshot(seq)?;
                if stored.head == head && stored.state.is_exact() {
                    census.count(tree(&stored.state)?);
                    is_exact = adoptions.insert(seq);
                }
            }
        }
        let specs: Vec<_> = specs.into_values().collect();
        census.count(tree(&specs)?);
        let mut aliases = census.into_aliases();
        let redacted: Vec<GroupSpec> =
            rmp_serde::from_slice(&aliases.encode(&specs)?).map_err(failed)?;
        let names = specs.iter().zip(&redacted);
        aliases.created =
            names.map(|(old, new)| (old.name.to_string(), created_name(new).into())).collect();
        Ok(Self { aliases, readings, adoptions })
    }
}

impl Aliases {
    fn encode(&self, value: &impl Serialize) -> Result<Vec<u8>> {
        let mut tree = tree(value)?;
        self.apply(&mut tree);
        rmp_serde::to_vec(&tree).map_err(failed)
    }

    fn state(&mut self, original: &State) -> Result<State> {
        let redact = |aliases: &Self| {
            plimsoll_codec::decode_state(&mut &*aliases.encode(original)?).map_err(failed)
        };
        let mut state = redact(self)?;
        let statuses = capacity_statuses(original);
        if !statuses.is_empty() {
            for ((_, old), (_, new)) in statuses.iter().zip(capacity_statuses(&state)) {
                self.learn_conditions(old, &new);
            }
            state = redact(self)?;
        }
        reword_refusals(&mut state);
        Ok(state)
    }
}

/// The evictor words some reasons itself, and would take their aliases for outdated ones.
fn reword_refusals(state: &mut State) {
    let events = decide(Decider::ScaleDownPlanner, &View::new(state.clone())).events;
    let mut reword = |node: &NodeName, reason: &KeepReason| {
        let Some(entry) = state.cluster.nodes.get_mut(node).map(Arc::make_mut) else { return };
        let passed_over = entry.passed_over.iter_mut().map(|(_, reason)| reason);
        for old in entry.kept.iter_mut().chain(passed_over) {
            if [&*old, reason].iter().all(|one| matches!(one, KeepReason::RemovalRefused { .. })) {
                old.clone_from(reason);
            }
        }
    };
    for event in events {
        match event {
            Event::NodeKept { node, reason } => reword(&node, &reason),
            Event::NodesPassedOver { nodes, reason: Some(reason), .. } => {
                nodes.iter().for_each(|node| reword(node, &reason));
            }
            _ => {}
        }
    }
}

fn reported(event: &Event) -> Option<&CapacityStatus> {
    match event {
        Event::Intent { action: Action::Report { status, .. }, .. } => Some(status),
        _ => None,
    }
}

struct Rewriter {
    aliases: Aliases,
    /// The fold of the redacted records.
    state: State,
    readings: BTreeSet<(Seq, Decider)>,
    /// What the deciders have made of it, and the journal has yet to show.
    expected: BTreeMap<(Seq, Decider), VecDeque<Event>>,
    first_difference: Option<Seq>,
}

impl Rewriter {
    fn rewrite(&mut self, original: Record, continues: bool) -> Result<Record> {
        while let Some(&(read, decider)) = self.readings.first()
            && read == self.state.seq
        {
            self.readings.pop_first();
            if self.state.is_exact() {
                let events = decide(decider, &View::new(self.state.clone())).events;
                self.expected.insert((read, decider), events.into());
            }
        }
        let seq = original.seq;
        let mut record = plimsoll_codec::decode_record(seq, &self.aliases.encode(&original)?);
        match &mut record.event {
            Event::Unknown(_) => return Err(failed(format!("record {seq} does not read back"))),
            Event::Configured { settings, changes } if !changes.is_empty() => {
                *changes = settings.changes_from(&self.state.settings);
            }
            _ => {}
        }
        let reading = record.basis.map(|basis| (basis.read, basis.decider));
        if let Some((reading, mut rest)) = reading.and_then(|key| self.expected.remove_entry(&key))
        {
            let follows = match rest.pop_front() {
                Some(event) if event == record.event => true,
                Some(event) if self.aliases.is_same(&tree(&original.event)?, &tree(&event)?) => {
                    if let Some((old, new)) = reported(&original.event).zip(reported(&event)) {
                        self.aliases.learn_conditions(old, new);
                    }
                    record.event = event;
                    true
                }
                _ => false,
            };
            if !follows || !(continues || rest.is_empty()) {
                self.first_difference.get_or_insert(seq);
            }
            if continues {
                self.expected.insert(reading, rest);
            }
        }
        self.state.apply(&record);
        Ok(record)
    }
}
