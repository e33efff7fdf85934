//! Nodes.

use plimsoll_model::*;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Unreadable,
    meta::*,
    requests::{Amounts, resources},
    wire,
};
use crate::marks::{DRAIN_ANNOTATION, HOLD_ANNOTATION, LABEL_ANNOTATION};

const PROTECTIONS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", DO_NOT_DISRUPT];
const DELAY_DELETION_PREFIX: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/";

wire! {
    pub struct Spec {
        #[serde(rename = "providerID")]
        provider_id: Text,
        unschedulable: bool,
        taints: Vec<WireTaint>,
    }

    pub struct Status {
        capacity: Amounts,
        allocatable: Option<Amounts>,
        conditions: Vec<Condition>,
        volumes_attached: Vec<IgnoredAny>,
        volumes_in_use: Vec<IgnoredAny>,
    }

    struct WireTaint {
        key: Text,
        value: Text,
        effect: Text,
    }
}

pub fn read(key: &ObjectKey, wire: Wire<Spec, Status>) -> Result<Node, Unreadable> {
    let Wire { metadata, spec, status } = wire;
    let holds = |name| is_true(&status.conditions, name);
    let protected_by = PROTECTIONS.into_iter().find(|key| metadata.says_true(key));
    let strange = spec.taints.iter().find(|taint| taint.effect.parse::<Effect>().is_err());
    let marks = NodeMarks {
        protected_by: protected_by.or(metadata.removal_disabled()).map(Text::new_static),
        delay_deletion: metadata
            .annotations
            .keys()
            .any(|key| key.starts_with(DELAY_DELETION_PREFIX)),
        suspended: holds("Suspended"),
        retire: metadata
            .annotation(RETIRE_ANNOTATION)
            .is_some_and(|v| v.eq_ignore_ascii_case("true")),
        held: metadata.annotations.contains_key(HOLD_ANNOTATION),
        draining: metadata.annotations.contains_key(DRAIN_ANNOTATION),
        labelled: metadata.annotation(LABEL_ANNOTATION).map(Text::from),
        unreadable: strange
            .map(|taint| format!("taint {} has an unknown effect", taint.key).into()),
    };
    let taints = spec.taints.into_iter().map(|WireTaint { key, value, effect }| Taint {
        key,
        value,
        effect: effect.parse().unwrap_or(Effect::NoSchedule),
    });
    Ok(Node {
        name: NodeName(key.name.clone()),
        machine: machine(key, &spec.provider_id),
        created: metadata.created(),
        labels: metadata.labels.into(),
        taints: taints.collect(),
        cordoned: spec.unschedulable,
        ready: holds("Ready") && !holds("DiskPressure") && !holds("NetworkUnavailable"),
        conditions: (status.conditions.iter())
            .filter(|condition| !is_usual_condition(&condition.r#type, &condition.status))
            .map(|condition| (condition.r#type.clone(), condition.status.clone()))
            .collect(),
        capacity: resources(&status.capacity)?,
        allocatable: resources(status.allocatable.as_ref().unwrap_or(&status.capacity))?,
        has_volumes: !status.volumes_attached.is_empty() || !status.volumes_in_use.is_empty(),
        marks,
    })
}

/// Offers no room. It keeps its machine, which would otherwise be removed as never having joined.
pub fn stand_in(key: &ObjectKey, object: &Value, message: Text) -> Node {
    let metadata = &object["metadata"];
    let created = metadata["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
    Node {
        name: NodeName(key.name.clone()),
        machine: machine(key, &object["spec"]["providerID"].as_str().unwrap_or_default().into()),
        created: created.map(|time: jiff::Timestamp| time.into()).unwrap_or_default(),
        labels: serde_json::from_value(metadata["labels"].clone()).unwrap_or_default(),
        marks: NodeMarks { unreadable: Some(message), ..NodeMarks::default() },
        ..Node::default()
    }
}

fn machine(key: &ObjectKey, provider_id: &Text) -> MachineId {
    MachineId(non_empty(provider_id).unwrap_or_else(|| key.name.clone()))
}
