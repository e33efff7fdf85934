//! Which groups a group is balanced with, and why not with the others.

use plimsoll_decide::{
    ClusterStatus, Dissimilarity, GroupView, likeness, next_node, room_on_next_node,
};
use plimsoll_model::{Node, Text};
use serde_json::json;

use super::Finding;
use crate::{Subject, phrase};

pub(super) fn balance(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> Vec<Finding> {
    let (mut alike, mut unlike) = (vec![], vec![]);
    for (id, difference) in likeness(status, group.id) {
        match (status.group(&id), difference) {
            (Some(other), Some(difference)) => unlike.push((difference, other)),
            (other, _) => alike.extend(other),
        }
    }
    let sizes = alike.iter().map(|other| format!("{} has {}", other.id, other.size));
    let sizes = phrase::some(sizes).join(", ");
    let similar = |kind, text: String| {
        let ids: Vec<_> = alike.iter().map(|other| other.id.clone()).collect();
        Finding::new(kind, text, json!({"groups": ids}))
            .related(ids.into_iter().map(Subject::Group))
    };
    if !status.state.settings.balance_similar_node_groups {
        let is_uneven = alike.iter().any(|other| other.size.abs_diff(group.size) > 1);
        let text = format!(
            "It is not balanced with the groups like it ({sizes}), as \
             --balance-similar-node-groups is off."
        );
        return is_uneven.then(|| similar("not_balanced", text)).into_iter().collect();
    }

    let mut findings = vec![];
    if !alike.is_empty() {
        let text = format!(
            "It is balanced with the groups like it ({sizes}). A new machine goes to the smallest \
             that can grow and suits its pods. No node is removed or moved to even them out."
        );
        findings.push(similar("balanced", text));
    }
    unlike.sort_by_key(|(difference, _)| match difference {
        Dissimilarity::Labels(keys) => (keys.len(), None),
        other => (usize::MAX, Some(other.clone())),
    });
    let Some((nearest, _)) = unlike.first() else { return findings };
    let advice = match nearest {
        Dissimilarity::Labels(keys) if status.state.settings.balancing_label.is_empty() => {
            let flags = keys.iter().map(|key| format!("--balancing-ignore-label={key}"));
            format!(" For the first, set {}.", flags.collect::<Vec<_>>().join(" "))
        }
        _ => String::new(),
    };
    let lines = unlike.iter().map(|(difference, other)| {
        format!("{}: {}", other.id, describe(status, difference, [group, other]))
    });
    let ids: Vec<_> = unlike.iter().map(|(_, other)| other.id.clone()).collect();
    let text = format!("It is not balanced with groups that differ from it.{advice}");
    let finding = Finding::new("not_balanced", text, json!({"groups": ids}));
    findings
        .push(finding.details(phrase::some(lines)).related(ids.into_iter().map(Subject::Group)));
    findings
}

fn describe(
    status: &ClusterStatus<'_>,
    difference: &Dissimilarity,
    groups: [&GroupView<'_>; 2],
) -> String {
    let nodes =
        groups.map(|group| next_node(status, group).map(|(node, _)| node).unwrap_or_default());
    let amounts = |what: &str, name: &Text, amounts: [i64; 2]| {
        let [here, there] = amounts.map(|amount| phrase::amount(name, amount));
        format!("{what} {name} is {here} here and {there} there")
    };
    match difference {
        Dissimilarity::Labels(keys) => {
            let label = |key: &Text| {
                let value = |node: &Node| node.labels.get(key).cloned().unwrap_or("missing".into());
                let [here, there] = nodes.each_ref().map(value);
                format!("the label {key} is {here} here and {there} there")
            };
            keys.iter().map(label).collect::<Vec<_>>().join("; ")
        }
        Dissimilarity::Capacity(name) => {
            amounts("the capacity of", name, nodes.map(|node| node.capacity.get(name)))
        }
        Dissimilarity::Allocatable(name) => {
            amounts("allocatable", name, nodes.map(|node| node.allocatable.get(name)))
        }
        Dissimilarity::Free(name) => {
            let free = |group| room_on_next_node(status, group).unwrap_or_default().get(name);
            amounts("beside DaemonSets, free", name, groups.map(free))
        }
        Dissimilarity::Spot => "one is spot, and the other is not".into(),
    }
}
