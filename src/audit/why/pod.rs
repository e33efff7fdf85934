//! Why a pod waits, what it holds up, and why it went.

use std::sync::Arc;

use plimsoll_decide::{Causes, ClusterStatus, blocking_pods};
use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{State, Unbound};
use serde_json::json;

use super::{Answer, Finding, Inquiry, SKEW, kept, misses, node, warnings};
use crate::{Subject, phrase, search::Search, status};

fn seen(record: &Record) -> Option<&Arc<Pod>> {
    if let Event::PodSeen { pod } = &record.event { Some(pod) } else { None }
}

impl Inquiry<'_> {
    pub(super) fn pod(&self, key: &ObjectKey) -> Answer {
        let subject = Subject::Pod(key.clone());
        let wanted = |record: &Record| {
            !matches!(record.event, Event::Intent { .. }) && subject.is_in(record)
        };
        let search = Search::about(self.history, &subject, wanted)?;
        let mut records = search.backward(self.first..=self.seq, |found, oldest| {
            self.precedes(oldest, found.iter().find_map(seen).map(|pod| pod.created))
        })?;
        let newest = records.iter().rev().find_map(seen).cloned();
        if let Some(pod) = &newest {
            records.retain(|r| pod.created <= r.at + SKEW || seen(r).is_some_and(|p| p == pod));
        }

        let is_fact =
            |r: &&Record| matches!(r.event, Event::PodSeen { .. } | Event::PodGone { .. });
        if let Some(end) = records.iter().rfind(is_fact).filter(|last| seen(last).is_none()) {
            let pod = match newest {
                None => self.history.state_at(end.seq - 1)?.cluster.pods.get(key).cloned(),
                known => known,
            };
            let mut findings = gone(key, pod.as_deref(), end.at, &records);
            if let Some(pod) = &pod {
                findings.extend(self.wait(pod, &records)?);
            }
            return Ok((findings, records));
        }
        let state = self.state()?;
        let mut findings = match (state.cluster.unbound.get(key), state.cluster.pods.get(key)) {
            (Some(unbound), _) => waiting(&state, unbound),
            (None, Some(pod)) => running(&state, pod, &records),
            (None, None) => return self.unknown(&subject.clone().into()),
        };
        if let Some(pod) = state.cluster.pods.get(key) {
            findings.extend(self.wait(pod, &records)?);
        }
        findings.extend(given_up(key, &records));
        Ok((findings, records))
    }
}

/// The preferences of the pod that the last plan for it did not meet.
fn given_up(key: &ObjectKey, records: &[Record]) -> Vec<Finding> {
    let last = records.iter().rev().find_map(|record| match &record.event {
        Event::Planned { plan } => Some((record.seq, &plan.given_up)),
        Event::DisruptionProposed { disruption } => Some((record.seq, &disruption.given_up)),
        _ => None,
    });
    let Some((seq, all)) = last else { return vec![] };
    let finding = |one: &GivenUp| {
        let text = format!("In its plan, {}.", GivenUp { pods: vec![], ..one.clone() });
        let data = json!({"preference": one.preference, "price": one.price});
        Finding::new("preference_given_up", text, data).related([Subject::Record(seq)])
    };
    all.iter().filter(|one| one.pods.contains(key)).map(finding).collect()
}

fn gone(key: &ObjectKey, pod: Option<&Pod>, at: Timestamp, records: &[Record]) -> Vec<Finding> {
    let node = pod.and_then(Pod::node);
    let place = node.map_or_else(|| "It never had a node.".into(), |n| format!("It ran on {n}."));
    let text = format!("Pod {key} has been gone since {at}. {place}");
    let left_alone = || Finding::new("not_evicted", "Plimsoll did not evict it.", json!({}));
    vec![
        Finding::new("gone", text, json!({"at": at, "node": node}))
            .related(node.cloned().map(Subject::Node)),
        pod.and_then(|pod| eviction(pod, records)).unwrap_or_else(left_alone),
    ]
}

fn eviction(pod: &Pod, records: &[Record]) -> Option<Finding> {
    let (at, node, deed) = records.iter().rev().find_map(|record| {
        let Event::Outcome { action, outcome, .. } = &record.event else { return None };
        let (Action::Evict { node, pod: target, .. } | Action::Restart { node, pod: target, .. }) =
            action
        else {
            return None;
        };
        let deed = match (action, outcome) {
            (Action::Restart { .. }, Outcome::Done {}) => "rolled its Deployment",
            (_, Outcome::Done {}) => "evicted it",
            (_, Outcome::Unknown { .. }) => "asked for it to be moved, and got no answer,",
            _ => return None,
        };
        (target.uid == pod.uid).then_some((record.at, node, deed))
    })?;
    let cause = records.iter().rev().find_map(|record| match &record.event {
        Event::DisruptionProposed { disruption }
            if record.at <= at && disruption.nodes.contains(node) =>
        {
            Some((record.seq, &disruption.reason))
        }
        _ => None,
    });
    let (proposal, kind) = cause.unzip();
    let because = kind.map_or_else(String::new, |kind| format!(", as {}", node::motive(kind)));
    let text = format!("Plimsoll {deed} at {at} to remove node {node}{because}.");
    let data = json!({"at": at, "node": node, "claim": proposal, "move": kind});
    Some(Finding::new("evicted", text, data).related(proposal.map(Subject::Record)))
}

fn running(state: &State, pod: &Pod, records: &[Record]) -> Vec<Finding> {
    let Some(name) = pod.node() else { return vec![] };
    let verb = if pod.deleting.is_some() { "is being deleted from" } else { "is on" };
    let text = format!("Pod {} {verb} node {name}.", pod.key);
    let mut findings = vec![
        Finding::new("bound", text, json!({"node": name})).related([Subject::Node(name.clone())]),
    ];
    findings.extend(eviction(pod, records));
    if let Some(entry) = state.cluster.nodes.get(name)
        && let Some(recorded) = &entry.kept
    {
        let mut lasting = blocking_pods(&ClusterStatus::of(state))(name);
        lasting.retain(|reason| reason != recorded);
        lasting.insert(0, recorded.clone());
        lasting.retain(|reason| node::culprit(reason) == Some(&pod.key));
        if let Some(first) = lasting.first().cloned() {
            let causes = Causes { lasting, uncompactable: None };
            findings.extend(kept::kept(state, entry, &first, &causes, "The node"));
        }
    }
    findings
}

fn waiting(state: &State, unbound: &Unbound) -> Vec<Finding> {
    let pod = &unbound.pod;
    let requests = &unbound.pod.spec.requests;
    let devices = requests.extended.iter().map(|(name, count)| format!(", {count} {name}"));
    let devices = devices.chain(pod.spec.device_claims.iter().map(|source| match source {
        ClaimSource::Template { template, .. } => format!(", a claim from the template {template}"),
        ClaimSource::Named(claim) => format!(", the ResourceClaim {claim}"),
    }));
    let text = format!(
        "Pod {} has waited {} for a node. It requests {} CPU, {} MiB{}.",
        pod.key,
        phrase::elapsed(state.now, unbound.since),
        requests.cpu as f64 / 1000.0,
        requests.memory / MIB,
        devices.collect::<String>(),
    );
    let data = json!({"since": unbound.since, "requests": requests});
    let mut findings = vec![Finding::new("waiting", text, data)];
    findings.extend(warnings(state));
    findings.push(match (status::planned_pods(state).get(&pod.key), unbound.reason.as_deref()) {
        (Some(&(proposal, reservation)), _) => {
            let text = format!("It is provided for: {}.", status::destination(reservation));
            let data =
                json!({"claim": proposal, "group": reservation.group, "node": reservation.node});
            Finding::new("provided_for", text, data)
                .related([Subject::Record(proposal)])
                .related(reservation.node.clone().map(Subject::Node))
                .related(reservation.group.clone().map(Subject::Group))
        }
        (None, Some(reason @ WaitReason::NoGroup { groups })) if !groups.is_empty() => {
            let mut finding = misses::no_group(state, pod, groups);
            finding.data["reason"] = json!(reason);
            finding
        }
        (None, reason) => {
            let text = format!("No machine is bought for it: {}.", phrase::waiting(unbound));
            Finding::new("no_machine", text, json!({"reason": reason}))
        }
    });
    findings
}
