//! Cluster Autoscaler's test of whether two groups differ only in where they are.

use plimsoll_config::Settings;
use plimsoll_model::{Labels, Resources, Text};
use plimsoll_state::State;

use crate::{
    scale_up::options::ExpansionOption,
    status::{template::declared, template_node::TemplateNode},
};

/// How far a provider's figure for memory may be from what a node reports.
const DECLARED_MEMORY_RATIO: f64 = 0.1;

pub fn are_similar(state: &State, one: &ExpansionOption<'_>, other: &ExpansionOption<'_>) -> bool {
    let settings = &state.settings;
    let left = &one.template_node;
    let right = &other.template_node;
    if !settings.balancing_label.is_empty() {
        return settings.balancing_label.iter().all(|key| {
            left.node.labels.get(key).is_some_and(|value| right.node.labels.get(key) == Some(value))
        });
    }
    // A real node has more labels and less memory than its template, so like is compared with like.
    let is_declared = |option: &ExpansionOption<'_>| option.group().is_none_or(|g| g.is_declared());
    let as_declared = |option: &ExpansionOption<'_>| {
        Some(TemplateNode::declared(state, &declared(state, option.group()?)?))
    };
    let across = |unseen: &TemplateNode, seen: &ExpansionOption<'_>| match as_declared(seen) {
        Some(declared) => are_alike(settings, unseen, &declared),
        None => could_become(settings, unseen, &seen.template_node),
    };
    one.spot == other.spot
        && match (is_declared(one), is_declared(other)) {
            (true, false) => across(left, other),
            (false, true) => across(right, one),
            _ => are_alike(settings, left, right),
        }
}

fn are_alike(settings: &Settings, one: &TemplateNode, other: &TemplateNode) -> bool {
    let left = &one.node;
    let right = &other.node;
    let all_near = |a: &Resources, b: &Resources, ratio| {
        a.iter().chain(b.iter()).all(|(name, _)| is_near(a.get(name), b.get(name), ratio))
    };
    (left.capacity.cpu, &left.capacity.extended) == (right.capacity.cpu, &right.capacity.extended)
        && is_near(left.capacity.memory, right.capacity.memory, settings.memory_difference_ratio)
        && all_near(
            &left.allocatable,
            &right.allocatable,
            settings.max_allocatable_difference_ratio,
        )
        && all_near(&one.free(), &other.free(), settings.max_free_difference_ratio)
        && telling(settings, &left.labels) == telling(settings, &right.labels)
}

/// Whether a node of the `declared` kind could turn out like the `real` one.
fn could_become(settings: &Settings, declared: &TemplateNode, real: &TemplateNode) -> bool {
    let promised = &declared.node.capacity;
    let found = &real.node.capacity;
    let labels = telling(settings, &declared.node.labels);
    (promised.cpu, promised.gpus()) == (found.cpu, found.gpus())
        && is_near(promised.memory, found.memory, DECLARED_MEMORY_RATIO)
        && labels.iter().all(|(key, value)| real.node.labels.get(key) == Some(value))
}

fn is_near(a: i64, b: i64, ratio: f64) -> bool {
    a.abs_diff(b) as f64 <= a.max(b) as f64 * ratio
}

/// Without the labels that name a node's place or group, which differ on groups that are alike.
fn telling(settings: &Settings, labels: &Labels) -> Labels {
    const ENDINGS: [&str; 18] = [
        "/hostname",
        "/zone",
        "/zone-id",
        "/region",
        "nodegroup",
        "nodegroup-name",
        "nodegroup-image",
        "node-group",
        "nodepool",
        "agentpool",
        "/instancegroup",
        "instance-id",
        "/worker-id",
        "/eniConfig",
        "/fluentd-ds-ready",
        "vpc-block-csi-driver-labels",
        "LaunchTemplateId",
        "LaunchTemplateVersion",
    ];
    labels.filtered(|key: &Text| {
        key != "lifecycle"
            && !ENDINGS.iter().any(|ending| key.ends_with(ending))
            && !settings.balancing_ignore_label.iter().any(|ignored| ignored == key)
    })
}
