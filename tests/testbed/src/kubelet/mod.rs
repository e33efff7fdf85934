//! Plays every node's kubelet: starts bound pods, ends deleted ones, and notes what went wrong.

mod admission;
mod ledger;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    api::{ApiResource, DynamicObject},
    runtime::watcher::{self, Event},
};
pub use ledger::Harm;
use ledger::{Duty, Ledger, Machine, is_live, is_workload};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    Api, With, lock,
    objects::{items, name, text},
    until,
};

/// The taint of a node that is being drained.
pub const DRAIN_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

const STARTUP_TAINT: &str = "node.cilium.io/agent-not-ready";
const ZONE: &str = "topology.kubernetes.io/zone";
const HOLD_TAINT: &str = "plimsoll.dev/hold";

#[derive(Clone)]
pub struct Kubelet {
    api: Api,
    ledger: Arc<Mutex<Ledger>>,
    _watches: Arc<JoinSet<()>>,
}

impl Kubelet {
    pub async fn start(api: &Api) -> Self {
        let ledger = Arc::new(Mutex::new(Ledger::default()));
        let mut watches = JoinSet::new();
        let (pods, nodes) = (ApiResource::erase::<Pod>(&()), ApiResource::erase::<Node>(&()));
        watches.spawn(follow(api.clone(), ledger.clone(), pods, |l| &mut l.pods, Ledger::see_pod));
        watches.spawn(follow(
            api.clone(),
            ledger.clone(),
            nodes,
            |l| &mut l.nodes,
            Ledger::see_node,
        ));
        Self { api: api.clone(), ledger, _watches: Arc::new(watches) }
    }

    /// Creates the node, Ready.
    pub async fn register(&self, node: Value) {
        self.join(node, json!({}), true).await;
    }

    pub async fn register_unready(&self, node: Value) {
        self.join(node, json!({}), false).await;
    }

    /// Creates the node unready, with a start-up taint and no zone. Its provider ID follows.
    pub async fn register_bare(&self, node: Value) {
        let taint = json!({"key": STARTUP_TAINT, "effect": "NoSchedule"});
        let bare = json!({
            "metadata": {"labels": {ZONE: null}},
            "spec": {"providerID": null, "taints": [taint]},
        });
        let path = format!("/api/v1/nodes/{}", name(&node));
        let id = json!({"spec": {"providerID": node["spec"]["providerID"]}});
        self.join(node, bare, false).await;
        let _ = self.api.persist("PATCH", &path, Some(id)).await;
    }

    /// Gives a bare node its zone, and lifts its start-up taint.
    pub async fn finish_startup(&self, node: &Value) {
        self.edit(name(node), |now| {
            let taints = items(&now["spec"]["taints"]).iter().filter(|t| t["key"] != STARTUP_TAINT);
            let labels = &node["metadata"]["labels"];
            json!({"metadata": {"labels": labels}, "spec": {"taints": taints.collect::<Vec<_>>()}})
        })
        .await;
    }

    /// Gives the daemon time to hold a new node. With no scheduler, no other node gets any pod.
    pub async fn await_hold(&self, node: &str) {
        let held = async {
            while !self.fenced().iter().any(|fenced| fenced == node) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        // A node that was bought for no pod that the daemon can bind is never held.
        tokio::time::timeout(Duration::from_secs(15), held).await.ok();
    }

    /// It is no error if the node is gone.
    pub async fn set_ready(&self, node: &str, is_ready: bool) {
        // A binding made while the node was ready may be seen later, so only a first start counts.
        if let Some(Machine::On { ready, .. }) = lock(&self.ledger).machines.get_mut(node) {
            *ready |= is_ready;
        }
        let path = format!("/api/v1/nodes/{node}/status");
        let _ = self.api.persist("MERGE", &path, Some(readiness(is_ready))).await;
        self.edit(node, |node| readiness_taints(node, is_ready)).await;
    }

    /// Patches a node, and again if another has changed it meanwhile.
    async fn edit(&self, node: &str, patch_for: impl Fn(&Value) -> Value) {
        let path = format!("/api/v1/nodes/{node}");
        while let Some(node) = self.api.get(&path).await {
            let version =
                json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}});
            let patch = patch_for(&node).with(version);
            match self.api.persist("PATCH", &path, Some(patch)).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                _ => return,
            }
        }
    }

    /// The node's machine is removed: its pods die, and the Node is deleted.
    pub async fn power_off(&self, node: &str) {
        let pods =
            self.api.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")).await;
        {
            let mut ledger = lock(&self.ledger);
            ledger.machines.insert(node.into(), Machine::Off);
            let victims = pods.iter().filter(|pod| is_live(pod) && is_workload(pod));
            ledger.harm.killed.extend(victims.map(|pod| name(pod).to_owned()));
            ledger.end_with_machine(&pods);
        }
        self.api.delete(&format!("/api/v1/nodes/{node}")).await;
        for pod in pods {
            carry_out(self.api.clone(), Duty::End, pod).await;
        }
    }

    /// The pods with this `app` label that have neither finished nor been deleted.
    pub fn pods(&self, app: &str) -> Vec<Value> {
        self.select(|pod| pod["metadata"]["labels"]["app"] == app)
    }

    pub fn running(&self, app: &str) -> usize {
        let is_running = |pod: &&Value| {
            pod["metadata"]["labels"]["app"] == app && pod["status"]["phase"] == "Running"
        };
        lock(&self.ledger).live_pods().filter(is_running).count()
    }

    /// Without DaemonSet and static pods.
    pub fn pods_on(&self, node: &str) -> Vec<Value> {
        self.select(|pod| pod["spec"]["nodeName"] == node && is_workload(pod))
    }

    pub fn node(&self, name: &str) -> Option<Value> {
        lock(&self.ledger).node(name).cloned()
    }

    pub fn nodes(&self) -> Vec<Value> {
        lock(&self.ledger).nodes.values().cloned().collect()
    }

    /// The keys of a node's taints.
    pub fn taints(&self, node: &str) -> Vec<String> {
        lock(&self.ledger).taints(node)
    }

    /// The names of the nodes that are cordoned, or have the taint of a drain or a hold.
    pub fn fenced(&self) -> Vec<String> {
        let is_fenced = |node: &&Value| {
            node["spec"]["unschedulable"] == true
                || items(&node["spec"]["taints"])
                    .iter()
                    .any(|taint| [DRAIN_TAINT, HOLD_TAINT].contains(&text(&taint["key"])))
        };
        lock(&self.ledger).nodes.values().filter(is_fenced).map(|node| name(node).into()).collect()
    }

    /// Whether the node has ever had the drain taint.
    pub fn was_tainted(&self, node: &str) -> bool {
        lock(&self.ledger).tainted.contains(node)
    }

    /// The names of the pods that were evicted, other than DaemonSets'.
    pub fn evicted(&self) -> Vec<String> {
        lock(&self.ledger).evicted.clone()
    }

    pub fn harm(&self) -> Harm {
        let ledger = lock(&self.ledger);
        let mut harm = ledger.harm.clone();
        harm.misplaced.extend(ledger.unselected.iter().map(|pod| name(pod).to_owned()));
        harm
    }

    pub fn assert_no_harm(&self) {
        assert_eq!(self.harm(), Harm::default());
    }

    fn select(&self, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        lock(&self.ledger).live_pods().filter(|pod| wanted(pod)).cloned().collect()
    }

    /// `at_first` is how the Node differs from the machine when it is created.
    async fn join(&self, node: Value, at_first: Value, ready: bool) {
        let node = node.with(readiness(ready));
        let name = name(&node).to_owned();
        lock(&self.ledger).machines.insert(name.clone(), Machine::On { node: node.clone(), ready });
        let node = node.with(at_first);
        let node = node.clone().with(readiness_taints(&node, ready));
        match self.api.persist("POST", "/api/v1/nodes", Some(node)).await {
            // A first attempt got through just before the API server stopped.
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            answer => {
                drop(answer.unwrap_or_else(|error| panic!("cannot register {name}: {error}")))
            }
        }
        until("the new node to be seen", || {
            let ledger = lock(&self.ledger);
            ledger.node(&name).is_some() || matches!(ledger.machines[&name], Machine::Off)
        })
        .await;
    }
}

fn readiness(is_ready: bool) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let status = if is_ready { "True" } else { "False" };
    json!({"status": {"conditions": [
        {"type": "Ready", "status": status, "lastHeartbeatTime": now, "lastTransitionTime": now}
    ]}})
}

/// The scheduler goes by this taint, not by the condition, and the controller that keeps the two in
/// step may not be running.
fn readiness_taints(node: &Value, is_ready: bool) -> Value {
    let not_ready = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"});
    let mut taints = items(&node["spec"]["taints"]).to_vec();
    taints.retain(|taint| taint["key"] != not_ready["key"]);
    taints.extend((!is_ready).then_some(not_ready));
    json!({"spec": {"taints": taints}})
}

/// Mirrors one kind of object into its table, and does what `see` asks for.
async fn follow(
    api: Api,
    ledger: Arc<Mutex<Ledger>>,
    kind: ApiResource,
    table: fn(&mut Ledger) -> &mut BTreeMap<String, Value>,
    see: fn(&mut Ledger, &Value) -> Option<Duty>,
) {
    let objects = kube::Api::<DynamicObject>::all_with(api.client(), &kind);
    let mut events = watcher::watcher(objects, watcher::Config::default()).boxed();
    let mut listed = BTreeSet::new();
    while let Some(event) = events.next().await {
        let Ok(event) = event else {
            tokio::time::sleep(Duration::from_millis(300)).await;
            continue;
        };
        let mut ledger = lock(&ledger);
        match event {
            Event::Init => listed.clear(),
            Event::InitDone => table(&mut ledger).retain(|uid, _| listed.contains(uid)),
            Event::Delete(object) => {
                table(&mut ledger).remove(&object.metadata.uid.unwrap_or_default());
            }
            Event::InitApply(object) | Event::Apply(object) => {
                let uid = object.metadata.uid.clone().unwrap_or_default();
                let object = object.data.with(json!({"metadata": object.metadata}));
                if let Some(duty) = see(&mut ledger, &object) {
                    tokio::spawn(carry_out(api.clone(), duty, object.clone()));
                }
                listed.insert(uid.clone());
                table(&mut ledger).insert(uid, object);
            }
        }
    }
}

async fn carry_out(api: Api, duty: Duty, pod: Value) {
    let meta = &pod["metadata"];
    let path = format!("/api/v1/namespaces/{}/pods/{}", text(&meta["namespace"]), name(&pod));
    let (method, path, body) = match duty {
        Duty::Start => {
            let conditions = json!([{"type": "Ready", "status": "True"}]);
            let status = json!({"phase": "Running", "conditions": conditions});
            ("MERGE", format!("{path}/status"), json!({"status": status}))
        }
        Duty::End => (
            "DELETE",
            path,
            json!({"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}),
        ),
    };
    // The pod may be gone by now.
    let _ = api.persist(method, &path, Some(body)).await;
}
