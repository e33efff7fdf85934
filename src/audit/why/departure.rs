//! Why a node went or is going, and where its pods went.

use std::sync::Arc;

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::State;
use serde::Serialize;
use serde_json::json;

use super::{Finding, Inquiry, bases::Bases, node};
use crate::{Result, Subject, lineage, phrase, search::Search};

/// How long after a node has gone its pods' successors are followed.
const AFTERMATH: Span = Span::minutes(15);
/// How long before a node went the cloud's notice is looked for.
const FOREWARNING: Span = Span::minutes(60);
/// How long after a node went the removal of its machine is looked for.
const ORPHANHOOD: Span = Span::minutes(6 * 60);

/// The last disruption that was proposed for the node, unless it was given up.
fn last_move(records: &[Record]) -> Option<(&Record, &Disruption)> {
    let is_turn = |record: &&Record| {
        matches!(record.event, Event::DisruptionProposed { .. } | Event::DrainAbandoned { .. })
    };
    records.iter().rfind(is_turn).and_then(|record| match &record.event {
        Event::DisruptionProposed { disruption } => Some((record, &**disruption)),
        _ => None,
    })
}

impl Inquiry<'_> {
    pub(super) fn gone_node(
        &self,
        name: &NodeName,
        end: &Record,
        records: &[Record],
    ) -> Result<Vec<Finding>> {
        let proposal = last_move(records);
        let state =
            self.history.state_at(proposal.map_or(end.seq - 1, |(proposal, _)| proposal.seq))?;
        let standing = format!("has been gone since {}", end.at);
        let gone = json!({"at": end.at});
        let Some(entry) = state.cluster.nodes.get(name).cloned() else {
            return Ok(vec![Finding::new("gone", format!("Node {name} {standing}."), gone)]);
        };
        let identity = node::identity(&state, &entry, &standing, "was");
        let mut findings = vec![Finding { kind: "gone".into(), ..identity }];
        findings[0].data["at"] = gone["at"].clone();
        findings.extend(self.new_node(&entry)?);
        findings.extend(self.notice(&entry.node.machine, end)?);

        let drain = proposal.map(|_| self.follow(state, &entry.node, Some(end))).transpose()?;
        let drain = drain.filter(|drain| drain.granted).zip(proposal);
        let removal = drain.as_ref().and_then(|(drain, _)| drain.removed);
        if let Some((_, (proposal, disruption))) = drain {
            findings.push(chosen(proposal, disruption, &self.bases(proposal)?));
        }
        let removal = match removal {
            Some((_, at)) => Some(at),
            None => self.removal_without_drain(&entry.node.machine, end)?,
        };
        findings.push(match removal {
            Some(at) => {
                let first = match at > end.at {
                    true => "Something else deleted the Node, and left its machine running. ",
                    false => "",
                };
                let text =
                    format!("{first}Plimsoll asked the cloud to remove its machine at {at}.");
                Finding::new("removed", text, json!({"at": at}))
            }
            None if self.still_has(&entry.node.machine)? => {
                let text = "Something else deleted the Node. The cloud still has its machine.";
                Finding::new("not_removed", text, json!({"machine_remains": true}))
            }
            None => {
                let text =
                    "The journal shows no removal by Plimsoll: the cloud or someone else took it.";
                Finding::new("not_removed", text, json!({}))
            }
        });
        findings.extend(drain.and_then(|(drain, _)| drain.pods_moved()));
        let began = proposal.map_or(end.seq, |(proposal, _)| proposal.seq);
        if self.lacks_pods(began) && !self.lacks_pods(self.seq) {
            findings.push(super::without_pods());
        }
        Ok(findings)
    }

    pub(super) fn departure_under_way(
        &self,
        name: &NodeName,
        state: &State,
        records: &[Record],
    ) -> Result<Vec<Finding>> {
        let stage =
            state.work.drains.get(name).map_or(plimsoll_state::Stage::Removing, |d| d.stage);
        let progress = Finding::new("draining", node::progress(stage), json!({"stage": stage}));
        let Some(((proposal, disruption), entry)) =
            last_move(records).zip(state.cluster.nodes.get(name))
        else {
            return Ok(vec![progress]);
        };
        let drain = self.follow(self.history.state_at(proposal.seq)?, &entry.node, None)?;
        let chosen = chosen(proposal, disruption, &self.bases(proposal)?);
        Ok([chosen, progress].into_iter().chain(drain.pods_moved()).collect())
    }

    /// A machine that has lost its node, or has failed, is removed with no drain.
    fn removal_without_drain(
        &self,
        machine: &MachineId,
        end: &Record,
    ) -> Result<Option<Timestamp>> {
        let removes_it = |record: &Record| {
            matches!(&record.event, Event::Outcome {
                action: Action::Remove { machines, .. }, outcome: Outcome::Done {}, ..
            } if machines.contains(machine))
        };
        let since = Timestamp(end.at.0.saturating_sub(FOREWARNING.0.as_millis() as i64));
        let last = self.history.seq_at(end.at + ORPHANHOOD)?.min(self.seq);
        let search = Search::new(self.history, &[machine], removes_it)?;
        let found = search.newest(self.history.seq_at(since)? + 1..=last, 1)?;
        Ok(found.last().map(|record| record.at))
    }

    fn still_has(&self, machine: &MachineId) -> Result<bool> {
        let state = self.state()?;
        let mut groups = state.cloud.groups.values();
        Ok(!state.cluster.has_node(machine)
            && groups.any(|group| group.members().any(|(id, _)| id == machine)))
    }

    fn notice(&self, machine: &MachineId, end: &Record) -> Result<Option<Finding>> {
        let since = Timestamp(end.at.0.saturating_sub(FOREWARNING.0.as_millis() as i64));
        let is_notice = |record: &Record| matches!(record.event, Event::NoticeSeen { .. });
        let found = Search::new(self.history, &[machine], is_notice)?
            .newest(self.history.seq_at(since)? + 1..=end.seq, 1)?;
        let Some(Record { at, event: Event::NoticeSeen { notice }, .. }) = found.last() else {
            return Ok(None);
        };
        let text = format!("The cloud gave notice of {} at {at}.", notice.kind);
        Ok(Some(Finding::new("notice", text, json!({"at": at, "notice": notice.kind}))))
    }

    /// Replays from a disruption's proposal until every pod that it moved has a node again.
    fn follow(&self, mut state: State, node: &Node, end: Option<&Record>) -> Result<Drain> {
        let proposal = state.seq;
        let mut drain = Drain::default();
        for record in self.history.records(proposal + 1..=self.seq) {
            let record = record?;
            let is_over = |end: &Record| {
                let landed = |moved: &Moved| moved.node.is_some() || moved.family.is_none();
                end.at + AFTERMATH < record.at
                    || (end.seq < record.seq && drain.moved.iter().all(landed))
            };
            if end.is_some_and(is_over) {
                break;
            }
            match &record.event {
                Event::ProposalRefused { proposal: refused, .. } if *refused == proposal => break,
                Event::ProposalGranted { proposal: granted } if *granted == proposal => {
                    drain.granted = true
                }
                Event::Intent { action } => drain.intend(&state, node, action, &record),
                Event::Outcome { action, outcome, .. } => drain.conclude(node, action, outcome),
                Event::Overtaken { cause, .. }
                    if drain.removed.is_some_and(|(seq, _)| seq == *cause) =>
                {
                    drain.removed = None
                }
                Event::PodSeen { pod } => drain.see(&state, pod),
                _ => {}
            }
            state.apply(&record);
        }
        Ok(drain)
    }
}

fn chosen(proposal: &Record, disruption: &Disruption, bases: &Bases) -> Finding {
    let at = proposal.at;
    let motive = node::motive(&disruption.reason);
    let basis = bases.of_saving(disruption);
    let saving = phrase::qualified(phrase::monthly(disruption.saving), basis);
    let text = match disruption.nodes.len() {
        _ if disruption.saving == Price::default() => {
            format!("It was chosen to go at {at}, as {motive}.")
        }
        1 => format!("It was chosen to go at {at}, as {motive}. That saves {saving}."),
        all => format!(
            "It was chosen to go at {at}, as {motive}. With {}, that saves {saving}.",
            phrase::count(all.saturating_sub(1), "other node")
        ),
    };
    let data = json!({
        "claim": proposal.seq, "at": at, "move": disruption.reason,
        "nodes": disruption.nodes, "saving": disruption.saving, "price_basis": basis,
    });
    Finding::new("chosen", text, data).related([Subject::Record(proposal.seq)])
}

#[derive(Default)]
struct Drain {
    granted: bool,
    /// The intent to remove its machine, and its time.
    removed: Option<(Seq, Timestamp)>,
    moved: Vec<Moved>,
}

#[derive(Serialize)]
struct Moved {
    pod: ObjectKey,
    successor: Option<ObjectKey>,
    /// Where the successor went.
    node: Option<NodeName>,
    #[serde(skip)]
    family: Option<Family>,
}

/// The namespace and the controller that make a pod's successor.
type Family = (Text, OwnerKind, Text);

fn family(state: &State, pod: &Pod) -> Option<Family> {
    let (kind, name) = lineage::controller(state, pod)?;
    // A StatefulSet's pod comes back under its own name.
    let name = if kind == OwnerKind::StatefulSet { pod.key.name.clone() } else { name };
    Some((pod.key.namespace.clone(), kind, name))
}

impl Drain {
    /// A successor may be seen before the eviction's outcome, so a pod counts from the intent.
    fn intend(&mut self, state: &State, own: &Node, action: &Action, record: &Record) {
        match action {
            Action::Remove { machines, .. } if machines.contains(&own.machine) => {
                self.removed = Some((record.seq, record.at));
            }
            Action::Evict { node, pod, .. } | Action::Restart { node, pod, .. }
                if *node == own.name && !self.moved.iter().any(|moved| moved.pod == pod.key) =>
            {
                let pod = state.cluster.pods.get(&pod.key).filter(|pod| !pod.is_node_local());
                self.moved.extend(pod.map(|pod| Moved {
                    pod: pod.key.clone(),
                    successor: None,
                    node: None,
                    family: family(state, pod),
                }));
            }
            _ => {}
        }
    }

    fn conclude(&mut self, own: &Node, action: &Action, outcome: &Outcome) {
        match action {
            _ if matches!(outcome, Outcome::Done {} | Outcome::Unknown { .. }) => {}
            Action::Remove { machines, .. } if machines.contains(&own.machine) => {
                self.removed = None;
            }
            Action::Evict { node, pod, .. } | Action::Restart { node, pod, .. }
                if *node == own.name =>
            {
                self.moved.retain(|moved| moved.pod != pod.key);
            }
            _ => {}
        }
    }

    fn see(&mut self, state: &State, pod: &Arc<Pod>) {
        if state.cluster.pods.get(&pod.key).is_none_or(|known| known.uid != pod.uid) {
            let family = family(state, pod);
            let awaits = |moved: &&mut Moved| moved.successor.is_none() && moved.family == family;
            if family.is_some()
                && let Some(moved) = self.moved.iter_mut().find(awaits)
            {
                moved.successor = Some(pod.key.clone());
            }
        }
        for moved in &mut self.moved {
            if moved.node.is_none() && moved.successor.as_ref() == Some(&pod.key) {
                moved.node = pod.node().cloned();
            }
        }
    }

    fn pods_moved(self) -> Option<Finding> {
        let line = |moved: &Moved| match (&moved.successor, &moved.node) {
            (Some(next), Some(node)) => format!("{} went to {node}, as {}", moved.pod, next.name),
            (Some(next), None) => format!("{} came back as {}, with no node", moved.pod, next.name),
            (None, _) => format!("{} has no successor", moved.pod),
        };
        let text = format!("The drain moved {}:", phrase::count(self.moved.len(), "pod"));
        let finding = Finding::new("moved", text, json!({"pods": self.moved}))
            .details(self.moved.iter().map(line).collect())
            .related(self.moved.iter().filter_map(|moved| moved.node.clone()).map(Subject::Node));
        (!self.moved.is_empty()).then_some(finding)
    }
}
