//! Ties a Machine to its node, and tells what state it is in.

use std::{collections::BTreeMap, sync::Arc};

use kube::{ResourceExt, api::DynamicObject};
use plimsoll_model::{Failure, FailureClass, MachineId, Node, ServerGroup};
use serde_json::Value;

use super::{family::Family, inventory::ObjectExt};
use crate::{Victim, common::last_segment, externalgrpc::class_by_words, openstack};

pub struct NodeIndex<'a>(BTreeMap<&'a str, &'a Node>);

impl<'a> NodeIndex<'a> {
    pub fn new(nodes: &'a [Arc<Node>]) -> Self {
        Self(nodes.iter().map(|node| (identity(&node.machine), &**node)).collect())
    }

    pub fn with_id(&self, provider_id: &str) -> Option<&'a Node> {
        self.0.get(identity(provider_id)).copied()
    }

    /// A node that has no provider ID yet is indexed by its name.
    pub fn node_of(&self, machine: &DynamicObject) -> Option<&'a Node> {
        let by_id = machine.text("/spec/providerID").and_then(|id| self.0.get(identity(id)));
        let by_name = || self.0.get(machine.text("/status/nodeRef/name")?);
        by_id.or_else(|| by_name().filter(|node| *node.machine == *node.name)).copied()
    }

    pub fn id_of(&self, machine: &DynamicObject) -> MachineId {
        match (self.node_of(machine), machine.text("/spec/providerID")) {
            (Some(node), _) => node.machine.clone(),
            (None, Some(provider_id)) => provider_id.into(),
            (None, None) => placeholder(machine).into(),
        }
    }
}

/// Prefixes differ between a node and its Machine. In an Azure scale set, the end is only an index.
fn identity(provider_id: &str) -> &str {
    if provider_id.contains("virtualMachineScaleSets") {
        provider_id
    } else {
        last_segment(provider_id)
    }
}

fn placeholder(machine: &DynamicObject) -> String {
    format!("pending-machine-{}_{}", machine.namespace().unwrap_or_default(), machine.name_any())
}

pub fn is_victim(machine: &DynamicObject, victim: &Victim) -> bool {
    let node = machine.text("/status/nodeRef/name");
    machine.text("/spec/providerID").is_some_and(|id| identity(id) == identity(&victim.machine))
        // A Machine that was given up while it had no server may have become a node since.
        || (node.is_none() && *victim.machine == placeholder(machine))
        || (victim.node.is_some() && node == Some(&*victim.machine))
}

pub fn has_joined(machine: &DynamicObject) -> bool {
    machine.text("/status/nodeRef/name").is_some()
}

/// By the conditions that Cluster API ranks a Machine for deletion by.
pub fn has_unhealthy_node(machine: &DynamicObject) -> bool {
    has_joined(machine)
        && machine.conditions().any(|condition| match condition["type"].as_str() {
            Some("NodeHealthy") => condition["status"] != "True",
            Some("HealthCheckSucceeded") => condition["status"] == "False",
            _ => false,
        })
}

/// The error that the machine controller has recorded, which moves it up the line for deletion.
pub fn error(machine: &DynamicObject) -> Option<String> {
    let fields = [
        ("/status/errorReason", "/status/errorMessage"),
        ("/status/failureReason", "/status/failureMessage"),
        ("/status/deprecated/v1beta1/failureReason", "/status/deprecated/v1beta1/failureMessage"),
    ];
    fields.iter().find_map(|(reason, message)| {
        let parts: Vec<_> = machine.text(reason).into_iter().chain(machine.text(message)).collect();
        Some(parts.join(": ")).filter(|text| !text.is_empty())
    })
}

/// Why the Machine will never work. `fault` is Nova's word on its server.
pub fn failure(family: &Family, machine: &DynamicObject, fault: Option<&str>) -> Option<String> {
    let has_joined = has_joined(machine);
    let is_broken = machine.annotation(&family.key("instance-state")) == Some("ERROR");
    // OpenShift also records errors that it retries, and marks the final ones by the phase.
    let is_final = machine.text("/status/phase") == Some("Failed")
        || (!family.is_openshift() && error(machine).is_some())
        || (!has_joined && (is_broken || fault.is_some()));
    if is_final {
        let message = fault.map(String::from).or_else(|| error(machine));
        return Some(message.unwrap_or_else(|| "the Machine has failed".into()));
    }
    if has_joined {
        return None;
    }
    // A controller retries a refused server for ever, and tells of it only in a condition.
    let mut unmet = machine.conditions().filter(|condition| condition["status"] == "False");
    unmet.find_map(failure_in).or_else(|| error(machine).filter(|text| shortage(text).is_some()))
}

fn failure_in(condition: &Value) -> Option<String> {
    let message = condition["message"].as_str().unwrap_or_default();
    if condition["reason"] == "InstanceStateError" {
        let message = if message.is_empty() { "the server is in ERROR" } else { message };
        return Some(message.into());
    }
    shortage(message).map(|_| message.into())
}

fn shortage(message: &str) -> Option<FailureClass> {
    class_by_words(message)
        .filter(|class| matches!(class, FailureClass::Quota | FailureClass::NoCapacity))
}

/// A Machine may be in any cloud, so what is not in Nova's words is tried in the others'.
pub fn classify(message: &str, server_group: Option<&ServerGroup>) -> Failure {
    let mut failure = openstack::classify(message, server_group);
    if failure.class == FailureClass::Misconfigured {
        failure.class = shortage(message).unwrap_or(failure.class);
    }
    failure
}

/// The value of its deletion annotation.
pub fn deletion_mark<'a>(family: &Family, machine: &'a DynamicObject) -> Option<&'a str> {
    let keys = family.deletion_keys();
    let mut values = keys.iter().filter_map(|key| machine.annotation(key));
    // OpenShift ignores an empty value, and Cluster API does not.
    values.find(|value| !value.is_empty() || !family.is_openshift())
}
