//! How each group's next node compares with what a pod wants.

use plimsoll_decide::{ClusterStatus, next_node, room_on_next_node, unavailable_groups};
use plimsoll_event::{Exclusion, FilterFailure, Limit};
use plimsoll_model::*;
use plimsoll_state::State;
use serde_json::json;

use super::Finding;
use crate::{Subject, phrase};

/// A rule of the pod that a new node breaks, with the wanted and the actual value.
struct Misfit {
    failure: FilterFailure,
    text: String,
    /// The share of a request that is lacking, in thousandths.
    shortfall: i64,
}

/// By the pod's tolerations, selectors and requests. Rules among pods are left out.
fn misfits(status: &ClusterStatus<'_>, id: &GroupId, spec: &PodSpec) -> Vec<Misfit> {
    let shape = |group| Some((next_node(status, group)?.0, room_on_next_node(status, group)?));
    let Some((node, room)) = status.group(id).and_then(shape) else { return vec![] };
    let mut all = vec![];
    for taint in &node.taints {
        if taint.effect != Effect::PreferNoSchedule && !spec.tolerates(taint) {
            let Taint { key, value, effect } = taint;
            let equals = if value.is_empty() { "" } else { "=" };
            let text = format!("the pod does not tolerate the taint {key}{equals}{value}:{effect}");
            let failure = FilterFailure::Taint { key: key.clone() };
            all.push(Misfit { failure, text, shortfall: 0 });
        }
    }
    let is_unmet = |wanted: &&Requirement| !wanted.admits(node.labels.get(&wanted.key));
    let terms = spec.node_affinity.iter().map(|term| &term.labels.0);
    let nearest_term = terms.min_by_key(|term| term.iter().filter(is_unmet).count());
    let labels = spec.node_selector.0.iter().chain(nearest_term.into_iter().flatten());
    for wanted in labels.filter(is_unmet).filter(|wanted| !wanted.key.is_empty()) {
        let actual = node.labels.get(&wanted.key).map_or("no such label", Text::as_str);
        let text = format!("the pod wants {}, and a new node has {actual}", requirement(wanted));
        let failure = FilterFailure::NodeLabel { key: wanted.key.clone() };
        all.push(Misfit { failure, text, shortfall: 0 });
    }
    for (resource, wanted) in spec.requests.iter() {
        let free = room.get(resource).max(0);
        if wanted > free {
            let [asked, has] = [wanted, free].map(|amount| phrase::amount(resource, amount));
            all.push(Misfit {
                text: format!(
                    "not enough {resource}: the pod requests {asked}, and a new node has {has} free"
                ),
                failure: FilterFailure::Insufficient { resource: resource.into() },
                shortfall: 1000 - free.saturating_mul(1000) / wanted,
            });
        }
    }
    all
}

/// As a label selector is written for kubectl.
fn requirement(Requirement { key, operator, values }: &Requirement) -> String {
    let listed = values.join(", ");
    match operator {
        Operator::In if values.len() == 1 => format!("{key}={listed}"),
        Operator::In => format!("{key} in ({listed})"),
        Operator::NotIn => format!("{key} notin ({listed})"),
        Operator::Exists => format!("the label {key}"),
        Operator::DoesNotExist => format!("no label {key}"),
        Operator::Gt => format!("{key} above {listed}"),
        Operator::Lt => format!("{key} below {listed}"),
    }
}

/// Every group with all that rules it out, the nearest miss first.
pub(super) fn no_group(state: &State, pod: &Pod, groups: &[(GroupId, Exclusion)]) -> Finding {
    let status = ClusterStatus::of(state);
    let mut misses = vec![];
    for (id, why) in groups {
        let misfits = misfits(&status, id, &pod.spec);
        let says_it = |misfit: &Misfit| match (why, &misfit.failure) {
            (
                Exclusion::FilterFailure(FilterFailure::NodeAffinity {}),
                FilterFailure::NodeLabel { .. },
            ) => true,
            (why, failure) => *why == Exclusion::FilterFailure(failure.clone()),
        };
        let recorded = (!misfits.iter().any(says_it)).then(|| why.to_string());
        let shortfall = misfits.iter().map(|misfit| misfit.shortfall).max();
        let texts: Vec<_> =
            recorded.into_iter().chain(misfits.into_iter().map(|m| m.text)).collect();
        misses.push(((texts.len(), why.distance(), shortfall), id, why, texts));
    }
    misses.sort_by_key(|(distance, ..)| *distance);
    let advice = misses.first().map_or_else(String::new, |(_, id, why, _)| {
        let advice = advice(why).map_or_else(String::new, |advice| format!(": {advice}"));
        format!(" The nearest is {id}{advice}.")
    });
    let order: Vec<_> = misses.iter().map(|(_, id, ..)| id).collect();
    Finding::new("no_machine", format!("No group can take it.{advice}"), json!({"nearest": order}))
        .details(misses.iter().map(|(_, id, _, all)| format!("{id}: {}", all.join("; "))).collect())
        .related(groups.iter().map(|(group, _)| Subject::Group(group.clone())))
}

fn advice(why: &Exclusion) -> Option<&'static str> {
    Some(match why {
        Exclusion::Limit(Limit::GroupSize { .. }) => "raise its maximum",
        Exclusion::Limit(_) => "raise the limit below",
        Exclusion::BackedOff { .. } => "it is tried again when its backoff ends",
        Exclusion::FilterFailure(FilterFailure::Taint { .. }) => "give the pod a toleration",
        Exclusion::FilterFailure(FilterFailure::Insufficient { .. }) => {
            "lower the pod's requests, or add a group of larger machines"
        }
        Exclusion::FilterFailure(
            FilterFailure::NodeLabel { .. } | FilterFailure::NodeAffinity {},
        ) => "change what the pod selects, or add a group that has it",
        _ => return None,
    })
}

/// What each group had to offer the pod in the state of a plan, the cheapest for each pod first.
pub(super) fn choices(state: &State, pod: &Pod) -> Vec<String> {
    let status = ClusterStatus::of(state);
    let unavailable = unavailable_groups(&status);
    let mut lines = vec![];
    for group in &status.groups {
        let id = group.id;
        if let Some(misfit) = misfits(&status, id, &pod.spec).first() {
            lines.push((u64::MAX, format!("{id}: {}", misfit.text)));
            continue;
        }
        let closed = unavailable.iter().find(|(other, _)| other == id).map(|(_, why)| why);
        let Some(room) = room_on_next_node(&status, group) else {
            lines.extend(closed.map(|why| (u64::MAX, format!("{id}: {why}"))));
            continue;
        };
        let requests = pod.spec.requests.iter().filter(|(_, wanted)| *wanted > 0);
        let holds =
            requests.map(|(name, wanted)| room.get(name) / wanted).min().unwrap_or(1).max(1);
        let price =
            phrase::qualified(group.price, plimsoll_decide::price_basis(state, group.state));
        let but = closed.map_or_else(String::new, |why| format!(", but {why}"));
        let room = phrase::count(holds, "such pod");
        lines.push((
            group.price.0 / holds as u64,
            format!("{id}: {price} with room for {room}{but}"),
        ));
    }
    lines.sort_by_key(|(each, _)| *each);
    phrase::some(lines.into_iter().map(|(_, line)| line))
}
