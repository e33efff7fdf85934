//! The rules that depend on the node alone: cordons, taints and labels.

use plimsoll_event::FilterFailure;
use plimsoll_model::{CORDON_TAINT, Effect, Node, NodeTerm, PodSpec, Taint, Text};

pub fn admits(node: &Node, spec: &PodSpec) -> bool {
    node_failure(node, spec).is_none()
}

pub fn node_failure(node: &Node, spec: &PodSpec) -> Option<FilterFailure> {
    if node.cordoned && !spec.tolerates(&Taint::no_schedule(CORDON_TAINT, "")) {
        return Some(FilterFailure::Cordoned {});
    }
    if let Some(taint) = untolerated(node, spec) {
        return Some(FilterFailure::Taint { key: taint.key.clone() });
    }
    label_failure(node, spec)
}

pub(super) fn untolerated<'a>(node: &'a Node, spec: &PodSpec) -> Option<&'a Taint> {
    node.taints
        .iter()
        .find(|taint| taint.effect != Effect::PreferNoSchedule && !spec.tolerates(taint))
}

pub(super) fn label_failure(node: &Node, spec: &PodSpec) -> Option<FilterFailure> {
    if let Some(unmet) = spec.node_selector.first_unmet(&node.labels) {
        return Some(FilterFailure::NodeLabel { key: unmet.key.clone() });
    }
    if meets_any(node, &spec.node_affinity) {
        return None;
    }
    Some(match unmet_key(node, &spec.node_affinity) {
        Some(key) if spec.node_affinity.len() == 1 => FilterFailure::NodeLabel { key },
        _ => FilterFailure::NodeAffinity {},
    })
}

/// No terms means no requirement.
pub(super) fn meets_any(node: &Node, terms: &[NodeTerm]) -> bool {
    terms.is_empty() || terms.iter().any(|term| term.matches(&node.name.0, &node.labels))
}

pub(super) fn unmet_key(node: &Node, terms: &[NodeTerm]) -> Option<Text> {
    let unmet = terms.iter().find_map(|term| term.labels.first_unmet(&node.labels))?;
    Some(unmet.key.clone()).filter(|key| !key.is_empty())
}
