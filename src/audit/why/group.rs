//! Why a group is the size that it is.

use std::collections::BTreeMap;

use plimsoll_decide::{ClusterStatus, GroupView};
use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::State;
use serde_json::json;

use super::{Answer, Finding, Inquiry, STORY_MAX, balance::balance, warnings};
use crate::{Subject, phrase, search::Search, status::GroupRow};

/// Leaves out the steps that only repeat a decision.
fn tells_of(subject: &Subject, record: &Record) -> bool {
    let routine = match &record.event {
        Event::MachinesSeen { changed, shortfall, .. } => {
            shortfall.is_none()
                && !changed.iter().any(|m| matches!(m.state, MachineState::Failed(_)))
        }
        Event::Intent { .. } | Event::Settled { confirmed: true, .. } => true,
        _ => false,
    };
    !routine && subject.is_in(record)
}

impl Inquiry<'_> {
    pub(super) fn group(&self, id: &GroupId) -> Answer {
        let subject = Subject::Group(id.clone());
        let records = Search::about(self.history, &subject, |record| tells_of(&subject, record))?
            .newest(self.first..=self.seq, STORY_MAX)?;
        let state = self.state()?;
        let status = ClusterStatus::of(&state);
        let Some(group) = status.group(id) else {
            let Some(end) = records.iter().rfind(|r| matches!(r.event, Event::GroupGone { .. }))
            else {
                return self.unknown(&subject.clone().into());
            };
            let text = format!("Group {id} has been gone since {}.", end.at);
            return Ok((vec![Finding::new("gone", text, json!({"at": end.at}))], records));
        };
        let mut findings = vec![size(&status, group)];
        findings.extend(warnings(&state));
        let own = phrase::group_warnings(&state, group);
        findings.extend(own.map(|text| Finding::new("warning", text, json!(null))));
        findings.extend(below_minimum(&state, group));
        findings.extend(obstacles(&status, group));
        findings.extend(balance(&status, group));
        findings.extend(pods_ruled_out(&state, id));
        findings.extend(nodes_kept(&status, group));
        Ok((findings, records))
    }
}

fn size(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> Finding {
    let costs = plimsoll_decide::group_costs(status.state);
    let cost = status.group_index(group.id).map(|index| costs[index]).unwrap_or_default();
    let row = GroupRow::of(status, group, cost);
    let GroupRow { id, min, max, target, ready, coming, price, cost, .. } = &row;
    let source = match row.price_basis {
        PriceBasis::Quote => "",
        PriceBasis::Setting => " by the prices setting",
        PriceBasis::List => " at its list price",
        PriceBasis::Guess => " by the prices setting's rates, which is a guess",
    };
    let text = format!(
        "Group {id} has a target of {target}, within {min} to {max}: {ready} ready and {coming} \
         on their way. A machine costs {price}{source}, and the group {}.",
        phrase::monthly(*cost)
    );
    let nodes = group.nodes.iter().map(|&index| status.nodes[index].node.name.clone());
    Finding::new("group", text, json!(row)).list("Nodes", nodes.map(Subject::Node))
}

fn below_minimum(state: &State, group: &GroupView<'_>) -> Option<Finding> {
    let short = group.min.checked_sub(group.size).filter(|short| *short > 0)?;
    let is_enforced = state.settings.enforce_node_group_min_size;
    let why = match is_enforced {
        true => "Machines are bought for that as soon as the group can grow.",
        false => {
            "A minimum only stops scale-down. To buy up to it, set --enforce-node-group-min-size."
        }
    };
    let text = format!("It is {} below its minimum. {why}", phrase::count(short, "machine"));
    Some(Finding::new("below_minimum", text, json!({"short": short, "enforced": is_enforced})))
}

fn obstacles(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> Vec<Finding> {
    let definition = &group.state.group;
    let backoff = status.backoff(group).map(|(scope, backoff)| Exclusion::BackedOff {
        scope,
        failure: backoff.failure.clone(),
        until: backoff.until,
    });
    let exclusions = [
        group.state.unreadable.clone().map(|message| Exclusion::Unreadable { message }),
        (!group.is_autoscaled())
            .then(|| Exclusion::Policy { key: "node_pools.autoscaling".into() }),
        group.template.is_none().then_some(Exclusion::NoTemplate {}),
        (group.size >= group.max).then_some(Exclusion::Limit(Limit::GroupSize { size: group.max })),
        status.group_outage(group).map(|unready| Exclusion::Unhealthy { unready }),
        backoff,
    ];
    let mut exclusions: Vec<_> = exclusions.into_iter().flatten().collect();
    // The estimator also knows the limits of the pool, the project and the cluster.
    for (id, why) in plimsoll_decide::unavailable_groups(status) {
        if id == *group.id && !exclusions.contains(&why) {
            exclusions.push(why);
        }
    }
    let cannot_grow = exclusions.into_iter().map(|why| {
        Finding::new("cannot_grow", format!("It cannot grow: {why}."), json!({"reason": why}))
    });
    let cannot_shrink = definition.removal_refused.iter().map(|why| {
        Finding::new("cannot_shrink", format!("It cannot shrink: {why}"), json!({"message": why}))
    });
    cannot_grow.chain(cannot_shrink).collect()
}

fn pods_ruled_out(state: &State, id: &GroupId) -> Option<Finding> {
    let reasons = state.cluster.unbound.iter().filter_map(|(pod, unbound)| {
        let WaitReason::NoGroup { groups } = unbound.reason.as_deref()? else { return None };
        let (_, why) = groups.iter().find(|(group, _)| group == id)?;
        Some((why.to_string(), Subject::Pod(pod.clone())))
    });
    tally("rules_out", "Waiting pods get no machine from it:", "pod", reasons)
}

fn nodes_kept(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> Option<Finding> {
    let reasons = group.nodes.iter().map(|&index| &status.nodes[index]).filter_map(|view| {
        Some((view.state.kept.as_ref()?.to_string(), Subject::Node(view.node.name.clone())))
    });
    tally("keeps", "Its nodes stay:", "node", reasons)
}

/// The commonest reasons first.
pub(super) fn tally(
    kind: &'static str,
    text: &str,
    noun: &str,
    reasons: impl Iterator<Item = (String, Subject)>,
) -> Option<Finding> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    reasons.for_each(|(reason, subject)| by_reason.entry(reason).or_default().push(subject));
    let mut tallies: Vec<_> = by_reason.into_iter().collect();
    tallies.sort_by_key(|(_, subjects)| std::cmp::Reverse(subjects.len()));
    let lines =
        tallies.iter().map(|(why, all)| format!("{}: {why}", phrase::count(all.len(), noun)));
    let data: Vec<_> =
        tallies.iter().map(|(why, all)| json!({"text": why, "subjects": all})).collect();
    let finding = Finding::new(kind, text, json!({"reasons": data}))
        .details(phrase::some(lines))
        .related(tallies.iter().filter_map(|(_, subjects)| subjects.first().cloned()));
    (!tallies.is_empty()).then_some(finding)
}
