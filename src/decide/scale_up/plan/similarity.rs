//! Cluster Autoscaler's test of whether two groups differ only in where they are.

use std::collections::BTreeSet;

use plimsoll_config::Settings;
use plimsoll_model::{Labels, NVIDIA_GPU, Resources, Text};
use plimsoll_state::State;

use crate::{
    scale_up::options::ExpansionOption,
    status::{template::declared, template_node::TemplateNode},
};

/// How far a provider's figure for memory may be from what a node reports.
const DECLARED_MEMORY_RATIO: f64 = 0.1;

/// The first way in which two groups differ. The least difference sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dissimilarity {
    /// Their keys.
    Labels(Vec<Text>),
    /// In what DaemonSets and static pods leave of this resource.
    Free(Text),
    Allocatable(Text),
    Capacity(Text),
    Spot,
}

pub fn are_similar(state: &State, one: &ExpansionOption<'_>, other: &ExpansionOption<'_>) -> bool {
    dissimilarity(state, one, other).is_none()
}

pub fn dissimilarity(
    state: &State,
    one: &ExpansionOption<'_>,
    other: &ExpansionOption<'_>,
) -> Option<Dissimilarity> {
    let settings = &state.settings;
    let left = &one.template_node;
    let right = &other.template_node;
    if !settings.balancing_label.is_empty() {
        let keys = settings.balancing_label.iter().map(Text::new);
        return in_labels(keys.filter(|key| {
            left.node.labels.get(key).is_none_or(|value| right.node.labels.get(key) != Some(value))
        }));
    }
    if one.spot != other.spot {
        return Some(Dissimilarity::Spot);
    }
    let count = |node: &TemplateNode, driver: &Text| {
        node.devices.iter().filter(|device| device.driver == *driver).count()
    };
    let mut drivers = left.devices.iter().chain(&*right.devices).map(|device| &device.driver);
    if let Some(driver) = drivers.find(|driver| count(left, driver) != count(right, driver)) {
        return Some(Dissimilarity::Capacity(driver.clone()));
    }
    // A real node has more labels and less memory than its template, so like is compared with like.
    let is_declared = |option: &ExpansionOption<'_>| option.group().is_none_or(|g| g.is_declared());
    let as_declared = |option: &ExpansionOption<'_>| {
        Some(TemplateNode::declared(state, &declared(state, option.group()?)?))
    };
    let across = |unseen: &TemplateNode, seen: &ExpansionOption<'_>| match as_declared(seen) {
        Some(declared) => between_equals(settings, unseen, &declared),
        None => from_promise(settings, unseen, &seen.template_node),
    };
    match (is_declared(one), is_declared(other)) {
        (true, false) => across(left, other),
        (false, true) => across(right, one),
        _ => between_equals(settings, left, right),
    }
}

fn between_equals(
    settings: &Settings,
    one: &TemplateNode,
    other: &TemplateNode,
) -> Option<Dissimilarity> {
    let left = &one.node;
    let right = &other.node;
    let apart = |a: &Resources, b: &Resources, ratio| {
        let mut names = a.iter().chain(b.iter()).map(|(name, _)| name);
        names.find(|name| !is_near(a.get(name), b.get(name), ratio)).map(Text::new)
    };
    let (own, theirs) = (&left.capacity, &right.capacity);
    let devices = own.extended.keys().chain(theirs.extended.keys()).map(Text::as_str);
    let unequal = ["cpu"].into_iter().chain(devices).find(|name| own.get(name) != theirs.get(name));
    let is_memory_near = is_near(own.memory, theirs.memory, settings.memory_difference_ratio);
    if let Some(name) = unequal.or((!is_memory_near).then_some("memory")) {
        return Some(Dissimilarity::Capacity(name.into()));
    }
    let ratio = settings.max_allocatable_difference_ratio;
    if let Some(name) = apart(&left.allocatable, &right.allocatable, ratio) {
        return Some(Dissimilarity::Allocatable(name));
    }
    if let Some(name) = apart(&one.free(), &other.free(), settings.max_free_difference_ratio) {
        return Some(Dissimilarity::Free(name));
    }
    let (own, theirs) = (telling(settings, &left.labels), telling(settings, &right.labels));
    let keys = own.iter().chain(theirs.iter()).map(|(key, _)| key.clone());
    in_labels(keys.filter(|key| own.get(key) != theirs.get(key)))
}

/// Why a node of the `declared` kind could not turn out like the `real` one.
fn from_promise(
    settings: &Settings,
    declared: &TemplateNode,
    real: &TemplateNode,
) -> Option<Dissimilarity> {
    let promised = &declared.node.capacity;
    let found = &real.node.capacity;
    let differences = [
        ("cpu", promised.cpu != found.cpu),
        (NVIDIA_GPU, promised.gpus() != found.gpus()),
        ("memory", !is_near(promised.memory, found.memory, DECLARED_MEMORY_RATIO)),
    ];
    if let Some((name, _)) = differences.into_iter().find(|(_, differs)| *differs) {
        return Some(Dissimilarity::Capacity(name.into()));
    }
    let labels = telling(settings, &declared.node.labels);
    let unmet = labels.iter().filter(|(key, value)| real.node.labels.get(key) != Some(value));
    in_labels(unmet.map(|(key, _)| key.clone()))
}

fn in_labels(keys: impl Iterator<Item = Text>) -> Option<Dissimilarity> {
    let keys: BTreeSet<_> = keys.collect();
    (!keys.is_empty()).then(|| Dissimilarity::Labels(keys.into_iter().collect()))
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
