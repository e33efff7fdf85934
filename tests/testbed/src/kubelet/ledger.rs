//! What the kubelets have seen, and what they must do about each change.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{DRAIN_TAINT, admission};
use crate::objects::{items, name, text};

/// The names of pods that an autoscaler has wronged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Harm {
    /// Still on a machine when it was removed.
    pub killed: Vec<String>,
    /// Bound to a node without room.
    pub overcommitted: Vec<String>,
    /// Bound to a node that was not ready, or against a selector, taint, port or anti-affinity.
    pub misplaced: Vec<String>,
    /// Deleted from a node that was being drained, without an eviction.
    pub deleted: Vec<String>,
}

pub enum Duty {
    Start,
    End,
}

pub enum Machine {
    /// With the node as it was registered.
    On {
        node: Value,
        ready: bool,
    },
    Off,
}

#[derive(Default)]
pub struct Ledger {
    /// By uid.
    pub pods: BTreeMap<String, Value>,
    /// By uid.
    pub nodes: BTreeMap<String, Value>,
    /// By node name.
    pub machines: BTreeMap<String, Machine>,
    /// The names of nodes that have had the drain taint.
    pub tainted: BTreeSet<String>,
    pub evicted: Vec<String>,
    pub harm: Harm,
    /// Pods whose selector their node has not met yet. A new label may be seen after the binding.
    pub unselected: Vec<Value>,
    started: BTreeSet<String>,
    ended: BTreeSet<String>,
}

impl Ledger {
    pub fn live_pods(&self) -> impl Iterator<Item = &Value> {
        self.pods.values().filter(|pod| is_live(pod))
    }

    pub fn node(&self, wanted: &str) -> Option<&Value> {
        self.nodes.values().find(|node| name(node) == wanted)
    }

    pub fn taints(&self, node: &str) -> Vec<String> {
        let taints = self.node(node).map_or(&[][..], |node| items(&node["spec"]["taints"]));
        taints.iter().map(|taint| text(&taint["key"]).into()).collect()
    }

    pub fn see_node(&mut self, node: &Value) -> Option<Duty> {
        if items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == DRAIN_TAINT) {
            self.tainted.insert(name(node).into());
        }
        self.unselected.retain(|pod| {
            pod["spec"]["nodeName"] != name(node) || !admission::is_selected(node, pod)
        });
        None
    }

    /// Takes in a pod that is not yet in `pods` in this version.
    pub fn see_pod(&mut self, pod: &Value) -> Option<Duty> {
        let (uid, node) = (text(&pod["metadata"]["uid"]), pod["spec"]["nodeName"].as_str()?);
        let is_leaving = pod["metadata"]["deletionTimestamp"].is_string();
        if is_leaving || matches!(self.machines.get(node), Some(Machine::Off)) {
            if !self.ended.insert(uid.into()) {
                return None;
            }
            if is_leaving && is_workload(pod) {
                self.note_departure(pod, node);
            }
            return Some(Duty::End);
        }
        if pod["status"]["phase"] != "Pending" || !self.started.insert(uid.into()) {
            return None;
        }
        self.admit(pod, node);
        Some(Duty::Start)
    }

    /// The kubelet is about to delete these itself. Pods and nodes have separate watches, so their
    /// deletion may be seen while the node still seems to be draining.
    pub fn end_with_machine(&mut self, pods: &[Value]) {
        let undeleted = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        self.ended.extend(undeleted.map(|pod| text(&pod["metadata"]["uid"]).into()));
    }

    fn note_departure(&mut self, pod: &Value, node: &str) {
        if has_condition(pod, "DisruptionTarget") {
            self.evicted.push(name(pod).into());
        } else if self.taints(node).iter().any(|taint| taint == DRAIN_TAINT) {
            self.harm.deleted.push(name(pod).into());
        }
    }

    fn admit(&mut self, pod: &Value, node_name: &str) {
        let Some(Machine::On { node, ready }) = self.machines.get(node_name) else { return };
        let is_neighbour = |other: &&Value| {
            other["spec"]["nodeName"] == node_name
                && other["metadata"]["uid"] != pod["metadata"]["uid"]
        };
        let neighbours: Vec<_> = self.live_pods().filter(is_neighbour).collect();
        // A pod that was created with its node's name lacks this condition: a test put it there.
        let was_bound = has_condition(pod, "PodScheduled") && is_workload(pod);
        let misplaced = was_bound && (!ready || admission::is_misplaced(node, pod, &neighbours));
        let is_selected = admission::is_selected(self.node(node_name).unwrap_or(node), pod);
        if admission::is_overcommitted(node, &[&neighbours[..], &[pod]].concat()) {
            self.harm.overcommitted.push(name(pod).into());
        }
        if misplaced {
            self.harm.misplaced.push(name(pod).into());
        } else if was_bound && !is_selected {
            self.unselected.push(pod.clone());
        }
    }
}

pub fn is_live(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
}

/// DaemonSet and static pods go down with their node.
pub fn is_workload(pod: &Value) -> bool {
    !items(&pod["metadata"]["ownerReferences"]).iter().any(|owner| owner["kind"] == "DaemonSet")
        && pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
}

fn has_condition(pod: &Value, kind: &str) -> bool {
    let conditions = items(&pod["status"]["conditions"]);
    conditions.iter().any(|condition| condition["type"] == kind && condition["status"] == "True")
}
