//! Checks a binding against the scheduling rules that the tests use, with none of Plimsoll's code.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::objects::{fields, items, text};

pub fn is_overcommitted(node: &Value, pods: &[&Value]) -> bool {
    let mut used = BTreeMap::from([("pods", pods.len() as f64)]);
    for container in pods.iter().flat_map(|pod| items(&pod["spec"]["containers"])) {
        for (name, amount) in fields(&container["resources"]["requests"]) {
            *used.entry(name).or_default() += quantity(amount);
        }
    }
    let allocatable = &node["status"]["allocatable"];
    used.into_iter().any(|(name, amount)| amount > quantity(&allocatable[name]) + 1e-6)
}

pub fn is_misplaced(node: &Value, pod: &Value, neighbours: &[&Value]) -> bool {
    let ports = host_ports(pod);
    items(&node["spec"]["taints"]).iter().any(|taint| !tolerates(pod, taint))
        || neighbours.iter().any(|other| {
            host_ports(other).iter().any(|port| ports.contains(port)) || repels(pod, other)
        })
}

pub fn is_selected(node: &Value, pod: &Value) -> bool {
    has_labels(node, &pod["spec"]["nodeSelector"])
}

fn has_labels(object: &Value, wanted: &Value) -> bool {
    fields(wanted).all(|(key, value)| object["metadata"]["labels"][key] == *value)
}

fn tolerates(pod: &Value, taint: &Value) -> bool {
    let covers = |toleration: &Value| ["", text(&taint["key"])].contains(&text(&toleration["key"]));
    taint["effect"] == "PreferNoSchedule" || items(&pod["spec"]["tolerations"]).iter().any(covers)
}

fn host_ports(pod: &Value) -> Vec<u64> {
    let ports = items(&pod["spec"]["containers"]).iter().flat_map(|each| items(&each["ports"]));
    ports.filter_map(|port| port["hostPort"].as_u64()).collect()
}

fn repels(pod: &Value, other: &Value) -> bool {
    let rules = &pod["spec"]["affinity"]["podAntiAffinity"];
    items(&rules["requiredDuringSchedulingIgnoredDuringExecution"]).iter().any(|term| {
        let labels = &term["labelSelector"]["matchLabels"];
        labels.is_object() && has_labels(other, labels)
    })
}

fn quantity(value: &Value) -> f64 {
    let spelled = text(value);
    let (number, unit) =
        spelled.split_at(spelled.find(char::is_alphabetic).unwrap_or(spelled.len()));
    let power = |unit: &str| "KMGTPE".find(&unit.to_uppercase()).map_or(0, |at| at as i32 + 1);
    let scale = match unit {
        "" => 1.0,
        "m" => 1e-3,
        _ => match unit.strip_suffix('i') {
            Some(prefix) => 1024f64.powi(power(prefix)),
            None => 1000f64.powi(power(unit)),
        },
    };
    number.parse().unwrap_or(0.0) * scale
}
