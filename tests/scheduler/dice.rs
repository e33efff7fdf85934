//! Random parts of Kubernetes objects, drawn from sets so small that they often meet.

use std::ops::RangeInclusive;

use serde_json::{Value, json};
use testbed::With;

pub const NAMESPACES: [&str; 3] = ["work", "red", "blue"];
pub const NODES: [&str; 6] = ["n0", "n1", "n2", "n3", "n4", "n5"];
pub const ZONES: [&str; 3] = ["a", "b", "c"];
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub struct Dice(pub fastrand::Rng);

impl Dice {
    pub fn chance(&mut self, percent: u32) -> bool {
        self.0.u32(0..100) < percent
    }

    pub fn number(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.u32(range)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.number(0..=choices.len() as u32 - 1) as usize].clone()
    }

    /// The value or null, which a merge leaves out.
    pub fn maybe(&mut self, percent: u32, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.chance(percent) { make(self) } else { Value::Null }
    }

    pub fn several(
        &mut self,
        count: RangeInclusive<u32>,
        mut make: impl FnMut(&mut Self) -> Value,
    ) -> Value {
        (0..self.number(count)).map(|_| make(self)).collect()
    }

    pub fn cpu(&mut self, halves: RangeInclusive<u32>) -> String {
        format!("{}m", self.number(halves) * 500)
    }

    pub fn container(&mut self, name: &str, halves: RangeInclusive<u32>) -> Value {
        let memory = format!("{}Mi", self.number(halves.clone()) * 512);
        let kind = self.pick(&["requests", "requests", "limits"]);
        json!({"name": name, "image": "app", "resources": {kind: {"cpu": self.cpu(halves), "memory": memory}}})
    }

    /// Containers that open a host port: as the app, as a sidecar, or only while starting.
    pub fn with_port(&mut self) -> Value {
        let port = self.pick(&[80, 80, 80, 81, 0]);
        let ports = json!([{
            "containerPort": port.max(80),
            "hostPort": port,
            "protocol": self.pick(&[None, None, Some("TCP"), Some("UDP")]),
            "hostIP": self.pick(&["", "", "0.0.0.0", "10.0.0.1", "10.0.0.2", "::"]),
        }]);
        let container = json!({"name": "port", "image": "app", "ports": ports});
        match self.number(0..=5) {
            0 => json!({"initContainers": [container]}),
            1 => json!({"initContainers": [container.with(json!({"restartPolicy": "Always"}))]}),
            2 => json!({"containers": [container], "hostNetwork": true}),
            _ => json!({"containers": [container]}),
        }
    }

    pub fn app(&mut self) -> &'static str {
        self.pick(&["web", "web", "db"])
    }

    pub fn topology_key(&mut self) -> &'static str {
        self.pick(&[ZONE, ZONE, HOSTNAME, HOSTNAME, "tier"])
    }

    pub fn pod_selector(&mut self) -> Value {
        let expression = |operator, values: &[&str]| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]});
        match self.number(0..=11) {
            0 => Value::Null,
            1 => json!({}),
            2 => expression("NotIn", &[self.app()]),
            3 => expression("In", &["web", "db"]),
            4 => expression(self.pick(&["Exists", "DoesNotExist"]), &[]),
            _ => json!({"matchLabels": {"app": self.app()}}),
        }
    }

    pub fn pod_term(&mut self) -> Value {
        json!({"topologyKey": self.topology_key(), "labelSelector": self.pod_selector()})
    }

    pub fn namespace_scope(&mut self) -> Value {
        let team = json!({"matchLabels": {"team": self.pick(&NAMESPACES)}});
        json!({
            "namespaces": self.maybe(50, |dice| json!([dice.pick(&NAMESPACES)])),
            "namespaceSelector": self.pick(&[Value::Null, json!({}), team.clone(), team]),
        })
    }

    pub fn node_expression(&mut self) -> Value {
        let (key, values) = self.pick(&[(ZONE, ZONES), ("tier", ["gold", "iron", "tin"])]);
        let operator = self.pick(&["In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist"]);
        let count = if operator.ends_with("In") { 1..=2 } else { 0..=0 };
        json!({"key": key, "operator": operator, "values": self.several(count, |dice| dice.pick(&values).into())})
    }

    pub fn taint(&mut self) -> Value {
        json!({
            "key": self.pick(&["special", "spot"]),
            "value": self.pick(&["", "yes"]),
            "effect": self.pick(&["NoSchedule", "NoSchedule", "NoExecute", "PreferNoSchedule"]),
        })
    }

    pub fn toleration(&mut self) -> Value {
        let loosened = match self.number(0..=5) {
            0 => json!({"operator": "Exists", "value": null, "key": null}),
            1 | 2 => json!({"operator": "Exists", "value": null}),
            _ => json!({}),
        };
        let toleration = self.taint().with(loosened);
        if self.chance(50) { toleration.with(json!({"effect": null})) } else { toleration }
    }
}
