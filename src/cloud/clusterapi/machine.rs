//! Ties a Machine to its node, and tells what state it is in.

use std::{collections::BTreeMap, sync::Arc};

use kube::{ResourceExt, api::DynamicObject};
use plimsoll_model::{MachineId, Node};

use super::{family::Family, inventory::ObjectExt};
use crate::{Victim, common::last_segment};

pub struct NodeIndex<'a>(BTreeMap<&'a str, &'a Node>);

impl<'a> NodeIndex<'a> {
    pub fn new(nodes: &'a [Arc<Node>]) -> Self {
        Self(nodes.iter().map(|node| (identity(&node.machine), &**node)).collect())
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

/// The error that the machine controller has recorded, which puts it first in line for deletion.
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
    let has_joined = machine.text("/status/nodeRef/name").is_some();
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
    let conditions = machine.at("/status/conditions").as_array().into_iter().flatten();
    let unmet = conditions.filter(|condition| condition["status"] == "False");
    let mut messages =
        unmet.filter_map(|condition| Some(condition["message"].as_str()?.to_owned()));
    let is_refusal =
        |text: &String| text.contains("Quota exceeded") || text.contains("No valid host");
    messages.find(is_refusal).or_else(|| error(machine).filter(is_refusal))
}

/// The value of its deletion annotation.
pub fn deletion_mark<'a>(family: &Family, machine: &'a DynamicObject) -> Option<&'a str> {
    let keys = family.deletion_keys();
    let mut values = keys.iter().filter_map(|key| machine.annotation(key));
    // OpenShift ignores an empty value, and Cluster API does not.
    values.find(|value| !value.is_empty() || !family.is_openshift())
}
