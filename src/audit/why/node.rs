//! Why a node was bought, and why it is still here.

use plimsoll_decide::{Causes, ClusterStatus, group_price, price_basis, removal_due};
use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{NodeState, Stage, State};
use serde_json::json;

use super::{Answer, Finding, Inquiry, ahead, kept, record, warnings};
use crate::{Result, Subject, phrase, search::Search};

/// More than a whole drain leaves.
const RECORDS_ENOUGH: usize = 200;

/// Leaves out the comings and goings of its pods.
fn tells_of(name: &NodeName, event: &Event) -> bool {
    match event {
        Event::NodeSeen { node } => node.name == *name,
        Event::DisruptionProposed { disruption } | Event::DisruptionSuggested { disruption } => {
            disruption.nodes.contains(name)
        }
        Event::NodesPassedOver { nodes, reason: Some(_), .. } => nodes.contains(name),
        Event::NodeGone { node }
        | Event::CooldownSet { subject: CooldownSubject::Node(node), .. }
        | Event::Overtaken {
            reason: Overtaking::NotDrained { node } | Overtaking::RemovalUnderWay { node },
            ..
        }
        | Event::NodeUnneeded { node }
        | Event::NodeKept { node, .. }
        | Event::NodeDrained { node }
        | Event::DrainOverdue { node, .. }
        | Event::DrainAbandoned { node, .. } => node == name,
        Event::Outcome { action, outcome, .. } => {
            let routine = matches!(outcome, Outcome::Done {} | Outcome::Inspected { .. });
            action.node() == Some(name) && !routine
        }
        _ => false,
    }
}

impl Inquiry<'_> {
    pub(super) fn node(&self, name: &NodeName) -> Answer {
        let created = |record: &Record| match &record.event {
            Event::NodeSeen { node } => Some(node.created),
            _ => None,
        };
        let subject = Subject::Node(name.clone());
        let search = Search::about(self.history, &subject, |record| tells_of(name, &record.event))?;
        let mut records = search.backward(self.first..=self.seq, |found, oldest| {
            Ok(found.len() >= RECORDS_ENOUGH
                || self.precedes(oldest, found.iter().find_map(created))?)
        })?;
        let is_end = |record: &Record| matches!(record.event, Event::NodeGone { .. });
        let last_fact = records.iter().rposition(|r| is_end(r) || created(r).is_some());
        let earlier = &records[..last_fact.unwrap_or(0)];
        let end = last_fact.map(|last| records[last].clone()).filter(is_end);
        // What came before that is of another node with the same name.
        records.drain(..earlier.iter().rposition(is_end).map_or(0, |end| end + 1));

        let findings = match end {
            Some(end) => self.gone_node(name, &end, &records)?,
            None => self.present_node(name, &records)?,
        };
        Ok((findings, records))
    }

    fn present_node(&self, name: &NodeName, records: &[Record]) -> Result<Vec<Finding>> {
        let state = self.state()?;
        let Some(entry) = state.cluster.nodes.get(name) else {
            return self.unknown(&Subject::Node(name.clone()).into());
        };
        let pods = phrase::count(state.cluster.pods_on(name).len(), "pod");
        let ready = if entry.node.ready { "ready" } else { "not ready" };
        let standing = if self.lacks_pods(self.seq) {
            format!("is {ready}")
        } else {
            format!("is {ready}, with {pods}")
        };
        let on_it = state.cluster.pods_on(name).iter().map(|pod| Subject::Pod(pod.key.clone()));
        let mut findings = vec![identity(&state, entry, &standing, "is").list("Pods", on_it)];
        findings.extend(warnings(&state));
        findings.extend(self.new_node(entry)?);
        let marks = &entry.node.marks;
        if entry.node.cordoned && !(marks.held || marks.draining || marks.retire) {
            let text = "It is cordoned, which moves no pod. To have it replaced, annotate it \
                        plimsoll.dev/retire=true.";
            findings.push(Finding::new("cordoned", text, json!({})));
        }
        findings.extend(super::replacement::findings(&state, name));
        let is_due = findings.iter().any(|finding| finding.kind == "due");
        if state.work.drains.contains_key(name) || entry.deleting {
            findings.extend(self.departure_under_way(name, &state, records)?);
            return Ok(findings);
        }
        // While its cooldown runs, the reason that it stays says the same.
        if entry.kept.is_none() && plimsoll_decide::would_have_been_removed(&state, entry) {
            let text = "It would have been removed, but this is a dry run.";
            findings.push(Finding::new("shadowed", text, json!({})));
        }
        let mut causes = Causes::default();
        match &entry.kept {
            Some(reason) => {
                if self.lacks_pods(self.seq) {
                    causes.lasting.push(reason.clone());
                } else {
                    causes = kept::all_causes(&state, entry, reason);
                }
                // What would let scale-down take it is beside the point of a replacement.
                let said = kept::kept(&state, entry, reason, &causes, "It").into_iter();
                findings.extend(said.filter(|finding| !is_due || finding.kind != "remedy"));
                // It may be kept for the very schedule or forecast that it was bought for.
                let mut awaited = ahead::keeping(&state, reason);
                awaited.retain(|new| findings.iter().all(|said| said.text != new.text));
                findings.extend(awaited);
            }
            None => findings.push(undecided(&state, entry)),
        }
        findings.extend(passed_over(&state, entry, &causes.lasting));
        if state.work.steering.avoided.contains(name) && entry.node.has_taint(CANDIDATE_TAINT) {
            let text =
                "It is among the most wasteful nodes, so a soft taint steers new pods to others.";
            findings.push(Finding::new("steered", text, json!({ "taint": CANDIDATE_TAINT })));
        }
        Ok(findings)
    }

    pub(super) fn new_node(&self, entry: &NodeState) -> Result<Vec<Finding>> {
        let Some((reservation, purpose)) = entry.bought else {
            let text =
                "The journal shows no purchase: it was there before, or someone else added it.";
            return Ok(vec![Finding::new("not_bought", text, json!({}))]);
        };
        let proposal = self.history.record(reservation.proposal)?;
        let (new_nodes, plan) = match proposal.as_ref().map(|proposal| &proposal.event) {
            Some(Event::Planned { plan }) => (&plan.new_nodes[..], Some(plan)),
            Some(Event::DisruptionProposed { disruption }) => (&disruption.new_nodes[..], None),
            _ => (&[][..], None),
        };
        let Some((proposal, new_node)) =
            proposal.as_ref().zip(new_nodes.get(reservation.index as usize))
        else {
            let text = format!(
                "It was bought by plan #{}, which is no longer kept.",
                reservation.proposal
            );
            let data = json!({"claim": reservation.proposal, "purpose": purpose});
            return Ok(vec![Finding::new("bought", text, data)]);
        };
        let bases = self.bases(proposal)?;
        let basis = bases.of(new_node);
        let text = format!(
            "It was bought at {} for {}, {}.",
            proposal.at,
            phrase::qualified(new_node.price, basis),
            record::purpose(new_node)
        );
        let data = json!({
            "claim": proposal.seq, "at": proposal.at, "group": new_node.group,
            "price": new_node.price, "price_basis": basis, "purpose": purpose, "pods": new_node.pods,
        });
        let bought = Finding::new("bought", text, data)
            .details(phrase::some(&new_node.pods))
            .list("Bought for", new_node.pods.iter().cloned().map(Subject::Pod))
            .related([Subject::Record(proposal.seq)]);
        Ok([bought]
            .into_iter()
            .chain(bases.awaited(std::slice::from_ref(new_node)))
            .chain(plan.and_then(|plan| record::alternatives(plan, &bases)))
            .collect())
    }
}

pub(super) fn identity(state: &State, entry: &NodeState, standing: &str, is: &str) -> Finding {
    let node = &entry.node;
    let group = state.group_of(node).map(|group| &group.group.id);
    let priced = priced(state, node);
    let membership = group.zip(priced).map_or_else(String::new, |(id, (price, basis))| {
        format!(" It {is} in group {id}, at {}.", phrase::qualified(price, basis))
    });
    let (price, basis) = priced.unzip();
    let data = json!({
        "machine": node.machine, "ready": node.ready, "group": group,
        "price": price, "price_basis": basis,
    });
    Finding::new("node", format!("Node {} {standing}.{membership}", node.name), data)
        .related(group.cloned().map(Subject::Group))
}

pub(super) fn priced(state: &State, node: &Node) -> Option<(Price, PriceBasis)> {
    state.group_of(node).map(|group| (group_price(state, group), price_basis(state, group)))
}

/// The pod by which a node stays.
pub(super) fn culprit(reason: &KeepReason) -> Option<&ObjectKey> {
    match reason {
        KeepReason::Blocked { pod, .. }
        | KeepReason::NoRoom { pod, .. }
        | KeepReason::SingleNode { pod }
        | KeepReason::FewerZones { pod } => Some(pod),
        _ => None,
    }
}

pub(super) fn remedy(state: &State, entry: &NodeState, reason: &KeepReason) -> Option<String> {
    Some(match reason {
        KeepReason::Blocked { pod, blocker } => plimsoll_decide::remedy_for(state, pod, blocker),
        KeepReason::Protected { mark } => format!("Remove {mark} once the node may go."),
        KeepReason::Disabled { key } => format!("Change {key} to let it go."),
        KeepReason::Paused { .. } => "Run `plimsoll resume` to end the pause.".into(),
        KeepReason::RevisionFailed { .. } => {
            "Mend the group's image or template. Any change to it is tried at once.".into()
        }
        KeepReason::GroupCannotGrow { .. } => {
            "A replacement comes first, so leave room for one more machine.".into()
        }
        KeepReason::TooManyUnhealthy { .. } => {
            "Find the common cause, or raise policy.node_lifecycle.max_unhealthy_percentage.".into()
        }
        KeepReason::OutsideWindow { .. }
        | KeepReason::Queued {}
        | KeepReason::PlatformRolling { .. }
        | KeepReason::RevisionOnTrial {} => return None,
        KeepReason::NotInGroup {} => {
            "Name its group in --nodes or --node-group-auto-discovery to have it scaled.".into()
        }

        KeepReason::Busy { .. } => kept::when_busy(state, entry, &Causes::default()),
        KeepReason::NoRoom { .. } => kept::when_no_room(state),
        KeepReason::SingleNode { .. } => {
            "If one node may take it down, set policy.availability.allow_single_node.".into()
        }
        KeepReason::FewerZones { .. } => {
            "If fewer zones will do, set policy.availability.allow_fewer_zones.".into()
        }
        KeepReason::Booked { request } => {
            format!("Its booking ends by itself: see `plimsoll why provisioningrequest/{request}`.")
        }
        KeepReason::Buffer { .. } => "Lower the buffer's replicas, percentage or limits.".into(),
        KeepReason::AtMinimum(_) => "Lower that minimum.".into(),
        KeepReason::Headroom {} => "Lower the headroom in policy.unschedulable_pods.".into(),
        KeepReason::Schedule {} => "Lower or shorten that entry of policy.schedules.".into(),
        KeepReason::Forecast {} => {
            "To spend less on forecasts, lower policy.forecast.max_cost_percentage.".into()
        }
        KeepReason::ControlPlane {}
        | KeepReason::OwnNode {}
        | KeepReason::Unreadable { .. }
        | KeepReason::RemovalRefused { .. }
        | KeepReason::Starting {}
        | KeepReason::Reserved {}
        | KeepReason::Cooldown { .. }
        | KeepReason::ScaleDownDelay { .. }
        | KeepReason::TooYoung { .. }
        | KeepReason::SoldWhole {}
        | KeepReason::Committed {}
        | KeepReason::DisruptionBudget { .. }
        | KeepReason::Consolidating {}
        | KeepReason::PdbTaken { .. }
        | KeepReason::BetterChoice {}
        | KeepReason::NoReplacement { .. }
        | KeepReason::MachineOnItsWay { .. }
        | KeepReason::LikeForLike {} => return None,
        KeepReason::MissedBefore {} => "Drain it by hand, or wait for its pods to change.".into(),
        KeepReason::Contested { .. } => "Scale that pod's workload down for the time being.".into(),
        KeepReason::NotWorthEvictions {} => {
            "To save more by evicting more, lower policy.node_downscaler.evictor.eviction_cost."
                .into()
        }
        KeepReason::NoSaving { .. } => {
            "Offer cheaper groups, or lower policy.node_downscaler.evictor.min_saving_percentage."
                .into()
        }
    })
}

/// Why each other method leaves the node, such as why it is not compacted.
fn passed_over(state: &State, entry: &NodeState, told: &[KeepReason]) -> Vec<Finding> {
    let mut findings = vec![];
    for (method, reason) in &entry.passed_over {
        if told.contains(reason) {
            continue;
        }
        let text = format!(
            "The {method} method passes over it: {}.",
            reason.to_string().trim_end_matches('.')
        );
        let finding =
            Finding::new("passed_over", text, json!({"method": method, "reason": reason}));
        findings.push(
            finding
                .details(remedy(state, entry, reason).into_iter().collect())
                .related(culprit(reason).cloned().map(Subject::Pod)),
        );
    }
    if entry.group.is_some() {
        for (method, reason) in &state.work.methods_held {
            let text = format!("The {method} method looks at no node for now: {reason}.");
            findings.push(Finding::new(
                "method_held",
                text,
                json!({"method": method, "reason": reason}),
            ));
        }
    }
    findings
}

fn undecided(state: &State, entry: &NodeState) -> Finding {
    let Some(since) = entry.unneeded_since else {
        return Finding::new("unexamined", "It has not been examined for removal yet.", json!({}));
    };
    let status = ClusterStatus::of(state);
    let (due, setting) =
        status.node(&entry.node.name).and_then(|view| removal_due(&status, view)).unzip();
    let outlook = match due.zip(setting) {
        Some((due, setting)) if state.now < due => format!("By {setting}, it may go at {due}."),
        _ => "Its wait is over, and it goes once other drains and the limits on them allow.".into(),
    };
    let text = format!("It has been unneeded since {since}. {outlook}");
    Finding::new("unneeded", text, json!({"since": since, "due": due, "setting": setting}))
}

/// Why a disruption takes a node.
pub(super) fn motive(reason: &DisruptionReason) -> String {
    plimsoll_decide::motive(reason)
        .map_or_else(|| format!("the method {reason} chose it"), String::from)
}

pub(super) fn progress(stage: Stage) -> &'static str {
    match stage {
        Stage::Waiting => "The drain waits for the room that its pods need.",
        Stage::Tainted => "It is tainted, so that no new pod comes.",
        Stage::Evicting => "Its pods are being evicted.",
        Stage::Drained => "It is drained, and its machine is next.",
        Stage::Removing => "The cloud has been asked to remove its machine.",
    }
}
