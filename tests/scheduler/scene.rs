//! A small random cluster, and the pods to try on it.

use std::collections::BTreeMap;

use plimsoll::model::ObjectKey;
use serde_json::{Value, json};
use testbed::{With, objects};

use crate::{
    dice::*,
    probes::{Probe, RULES},
};

/// What can be special about a node, and the refusals in which that plays a part.
pub type Circumstance = (&'static str, &'static [&'static str]);
const RESIZE: Circumstance = ("in-place resize", &["insufficient"]);
const FEW_SLOTS: Circumstance = ("pod slots", &["insufficient"]);
const NOMINEE: Circumstance =
    ("nominated pods", &["insufficient", "host_port", "anti_affinity", "spread"]);
const TERMINATING: Circumstance =
    ("terminating pods", &["insufficient", "host_port", "anti_affinity", "spread"]);
pub const CIRCUMSTANCES: [Circumstance; 4] = [RESIZE, FEW_SLOTS, NOMINEE, TERMINATING];

const PRIORITIES: [&str; 3] = ["low", "middle", "high"];

pub struct Scene {
    pub dice: Dice,
    seed: u64,
    names: u32,
    pub objects: Vec<Value>,
    /// By path, to be set once the objects exist.
    pub statuses: Vec<(String, Value)>,
    /// With no kubelet and no controllers, these stay terminating.
    pub deletions: Vec<String>,
    /// The claims that residents mount.
    pub mounted: Vec<Value>,
    pub circumstances: BTreeMap<&'static str, Vec<Circumstance>>,
    pub probes: Vec<Probe>,
    pub gated: ObjectKey,
}

/// What all scenes share. No pod may preempt, so none is ever moved.
pub fn fixtures() -> Vec<Value> {
    let namespaces = NAMESPACES
        .map(|name| objects::namespace(name).with(json!({"metadata": {"labels": {"team": name}}})));
    let priorities = PRIORITIES.iter().zip(1..).map(|(name, value)| {
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value, "preemptionPolicy": "Never"})
    });
    let sandbox = json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "sandbox"},
        "handler": "sandbox",
        "overhead": {"podFixed": {"cpu": "1", "memory": "512Mi"}},
    });
    namespaces.into_iter().chain(priorities).chain([sandbox]).collect()
}

impl Scene {
    pub fn generate(seed: u64) -> Self {
        let mut scene = Self {
            dice: Dice(fastrand::Rng::with_seed(seed)),
            seed,
            names: 0,
            objects: vec![],
            statuses: vec![],
            deletions: vec![],
            mounted: vec![],
            circumstances: BTreeMap::new(),
            probes: vec![],
            gated: ObjectKey::default(),
        };
        for node in NODES {
            scene.add_node(node);
            (0..scene.dice.number(1..=4)).for_each(|_| scene.add_resident(node));
            if scene.dice.chance(25) {
                scene.add_nominee(node);
            }
        }
        for rule in RULES {
            let patch = (rule.generate)(&mut scene);
            let key = scene.add_pod(patch);
            scene.probes.push(Probe { key, rule });
        }
        scene.gated = scene.add_pod(json!({"spec": {"schedulingGates": [{"name": "wait"}]}}));
        scene
    }

    pub fn name(&mut self, kind: &str) -> String {
        self.names += 1;
        format!("seed{}-{kind}{}", self.seed, self.names)
    }

    fn note(&mut self, node: &'static str, circumstance: Circumstance) {
        let known = self.circumstances.entry(node).or_default();
        if !known.contains(&circumstance) {
            known.push(circumstance);
        }
    }

    fn add_node(&mut self, name: &'static str) {
        let dice = &mut self.dice;
        let few_slots = dice.chance(15);
        let room = json!({
            "cpu": dice.cpu(8..=16),
            "memory": format!("{}Gi", dice.number(4..=8)),
            "pods": if few_slots { dice.number(2..=5) } else { 110 },
            "ephemeral-storage": format!("{}G", dice.number(1..=4)),
            "example.com/gpu": dice.maybe(70, |dice| dice.number(1..=4).into()),
            "hugepages-2Mi": dice.maybe(70, |dice| format!("{}Mi", dice.number(1..=4) * 2).into()),
        });
        let labels = json!({
            ZONE: dice.maybe(90, |dice| dice.pick(&ZONES).into()),
            "tier": dice.maybe(80, |dice| dice.pick(&["gold", "iron"]).into()),
            "rack": dice.maybe(90, |dice| dice.pick(&["1", "2", "03", "10", "x"]).into()),
        });
        let spec = json!({"taints": dice.maybe(45, |dice| json!([dice.taint()])), "unschedulable": dice.chance(20)});
        let status = json!({"capacity": room, "allocatable": room});
        let node = objects::node(name, name, 1, 1);
        self.objects.push(
            node.with(json!({"metadata": {"labels": labels}, "spec": spec, "status": status})),
        );
        self.add_attach_limit(name);
        if few_slots {
            self.note(name, FEW_SLOTS);
        }
    }

    /// Tolerates everything and asks for nothing, so that only the patch can keep it off a node.
    fn add_pod(&mut self, patch: Value) -> ObjectKey {
        let name = self.name("pod");
        let labels = json!({"app": self.dice.app(), "rev": self.dice.pick(&["1", "2"])});
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "work", "labels": labels},
            "spec": {
                "containers": [{"name": "app", "image": "app"}],
                "tolerations": [{"operator": "Exists"}],
                "priorityClassName": self.dice.pick(&PRIORITIES),
            },
        });
        let pod = pod.with(patch);
        let key = ObjectKey::new(objects::text(&pod["metadata"]["namespace"]), name);
        self.objects.push(pod);
        key
    }

    /// A pod that others have to reckon with.
    fn neighbour(&mut self) -> Value {
        let dice = &mut self.dice;
        let mut spec = json!({"containers": [dice.container("app", 0..=3)]});
        if dice.chance(35) {
            spec = spec.with(dice.with_port());
        } else if dice.chance(25) {
            spec["containers"][0]["resources"]["limits"]["example.com/gpu"] = 1.into();
        }
        if dice.chance(25) {
            let shunned = json!({"matchLabels": {"role": "guest"}});
            let mut term = json!({"topologyKey": dice.topology_key(), "labelSelector": shunned});
            if dice.chance(40) {
                term = term.with(dice.namespace_scope());
            }
            spec["affinity"] = json!({"podAntiAffinity": {REQUIRED: [term]}});
        }
        if dice.chance(30) {
            return json!({"metadata": {"namespace": dice.pick(&NAMESPACES)}, "spec": spec});
        }
        if dice.chance(35) {
            spec["volumes"] = self.mount_attached();
        }
        json!({"spec": spec})
    }

    fn add_resident(&mut self, node: &'static str) {
        let pod = self.neighbour().with(json!({"spec": {"nodeName": node}}));
        let container = pod["spec"]["containers"][0]["name"].clone();
        let path = path(&self.add_pod(pod));
        match self.dice.number(0..=9) {
            0 | 1 => {
                self.deletions.push(path);
                self.note(node, TERMINATING);
            }
            2 | 3 if container == "app" => {
                let status = self.resized();
                self.statuses.push((path, status));
                self.note(node, RESIZE);
            }
            4 => self
                .statuses
                .push((path, json!({"phase": self.dice.pick(&["Succeeded", "Failed"])}))),
            _ => {}
        }
    }

    fn resized(&mut self) -> Value {
        let dice = &mut self.dice;
        let mut amounts = || json!({"cpu": dice.cpu(1..=6), "memory": "512Mi"});
        let container = json!({"name": "app", "allocatedResources": amounts(), "resources": {"requests": amounts()}});
        let reason = dice.pick(&["Infeasible", "Deferred"]);
        json!({
            "containerStatuses": [container],
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        })
    }

    fn add_nominee(&mut self, node: &'static str) {
        let pod = self.neighbour();
        let path = path(&self.add_pod(pod));
        self.statuses.push((path, json!({"nominatedNodeName": node})));
        self.note(node, NOMINEE);
    }
}

fn path(pod: &ObjectKey) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}
