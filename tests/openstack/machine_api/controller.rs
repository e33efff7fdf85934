//! Stands in for the MachineDeployment, MachineSet and Machine controllers.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use testbed::{
    Api, With,
    objects::{fields, name, text},
};

use super::{CLUSTER_API_1, CLUSTER_API_2, OPENSHIFT};
use crate::{
    fake::{Cloud, FLAVORS},
    support,
};

#[derive(Clone)]
pub struct Controller {
    pub api: Api,
    pub api_version: &'static str,
    pub namespace: String,
    pub cloud: Arc<Mutex<Cloud>>,
}

impl Controller {
    pub fn path(&self, kind: &str) -> String {
        format!("/apis/{}/namespaces/{}/{}s", self.api_version, self.namespace, kind.to_lowercase())
    }

    /// In the order of their names, which for Machines is that of their age.
    pub async fn list(&self, kind: &str) -> Vec<Value> {
        self.api.list(&self.path(kind)).await
    }

    /// Brings the Machines to match the replicas, and returns a Node for each that runs.
    pub async fn reconcile(&self) -> Vec<Value> {
        if self.api_version != OPENSHIFT {
            for deployment in self.list("MachineDeployment").await {
                self.reconcile_deployment(&deployment).await;
            }
        }
        for set in self.list("MachineSet").await {
            self.reconcile_set(&set).await;
        }
        let machines = self.list("Machine").await;
        let cloud = self.cloud.lock().unwrap();
        let node = |machine: &Value| {
            let id = machine["spec"]["providerID"].as_str()?.rsplit('/').next()?;
            let flavor = FLAVORS.iter().find(|flavor| flavor.1 == cloud.servers[id].flavor)?;
            Some(support::node(name(machine), id, (flavor.2, flavor.3), json!({})))
        };
        machines.iter().filter_map(node).collect()
    }

    /// An object that `owner` owns.
    pub fn child(&self, owner: &Value, kind: &str, its_name: &str) -> Value {
        let reference = json!({
            "apiVersion": self.api_version,
            "kind": owner["kind"],
            "name": name(owner),
            "uid": owner["metadata"]["uid"],
        });
        let metadata =
            json!({"name": its_name, "namespace": self.namespace, "ownerReferences": [reference]});
        json!({"apiVersion": self.api_version, "kind": kind, "metadata": metadata})
    }

    /// Each Kubernetes version has a MachineSet. As in an `OnDelete` rollout, old ones keep their size.
    async fn reconcile_deployment(&self, deployment: &Value) {
        let version =
            |object: &Value| text(&object["spec"]["template"]["spec"]["version"]).to_owned();
        let mut spec = deployment["spec"].clone();
        if !version(deployment).is_empty() {
            let sets = self.list("MachineSet").await;
            let old = sets.iter().filter(|set| {
                set["metadata"]["ownerReferences"][0]["uid"] == deployment["metadata"]["uid"]
                    && version(set) != version(deployment)
            });
            let kept: u64 = old.filter_map(|set| set["spec"]["replicas"].as_u64()).sum();
            spec["replicas"] = spec["replicas"].as_u64().unwrap().saturating_sub(kept).into();
        }
        let its_name = format!("{}-set{}", name(deployment), version(deployment));
        let set = self.child(deployment, "MachineSet", &its_name);
        self.api.apply(set.with(json!({"spec": spec}))).await;
    }

    async fn reconcile_set(&self, set: &Value) {
        let mut machines = self.list("Machine").await;
        machines
            .retain(|one| one["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"]);
        let replicas = set["spec"]["replicas"].as_u64().unwrap() as usize;
        // Ties go the worst way: errors before annotations, and the oldest before the newest.
        machines.sort_by_key(|machine| {
            let mut annotations = fields(&machine["metadata"]["annotations"]);
            let is_marked = annotations.any(|(key, _)| key.ends_with("/delete-machine"));
            // From release 1.9, Cluster API has no such tie.
            let outranks = is_marked && self.api_version == CLUSTER_API_2;
            let health = &machine["status"]["conditions"][0];
            let is_unhealthy = health["type"] == "NodeHealthy" && health["status"] != "True";
            (!outranks, machine["status"]["phase"] != "Failed" && !is_unhealthy, !is_marked)
        });
        for machine in &machines[..machines.len().saturating_sub(replicas)] {
            self.cloud.lock().unwrap().servers.retain(|_, server| server.name != name(machine));
            self.api.delete(&format!("{}/{}", self.path("Machine"), name(machine))).await;
        }
        for _ in machines.len()..replicas {
            self.api.create(self.launch(set)).await;
        }
    }

    fn launch(&self, set: &Value) -> Value {
        let mut cloud = self.cloud.lock().unwrap();
        let spec = &set["spec"]["template"]["spec"]["providerSpec"]["value"];
        let server_group = (cloud.server_groups.iter())
            .find(|group| {
                spec["serverGroupID"] == group.id || spec["serverGroupName"] == group.name
            })
            .map(|group| group.id.clone());
        let its_name = format!("{}-{:03}", name(set), cloud.launches.len());
        let flavor = Some(text(&spec["flavor"])).filter(|it| !it.is_empty()).unwrap_or("m1.medium");
        let launched = cloud.launch(&its_name, flavor, server_group.as_deref());
        let fault = launched.as_ref().map_or_else(Some, |id| cloud.servers[id].fault.as_ref());
        let state = match (fault, self.api_version) {
            // Its prefix differs from that of the node's ID.
            (None, _) => json!({
                "spec": {"providerID": format!("openstack://north/{}", launched.clone().unwrap())},
                "status": {"phase": "Running", "nodeRef": {"name": its_name}},
            }),
            // Only Nova knows why.
            (Some(_), OPENSHIFT) if launched.is_ok() => {
                json!({"status": {"phase": "Provisioning"}})
            }
            (Some(why), OPENSHIFT) => json!({"status": {"phase": "Failed", "errorMessage": why}}),
            (Some(why), CLUSTER_API_1) => json!({"status": {"failureMessage": why}}),
            (Some(why), _) => {
                json!({"status": {"conditions": [{"type": "Ready", "status": "False", "message": why}]}})
            }
        };
        let cluster = json!({"spec": {"clusterName": set["spec"]["clusterName"]}});
        let mut machine = self.child(set, "Machine", &its_name).with(cluster).with(state);
        if let Some(mut spec) = spec.as_object().cloned() {
            // As OpenShift's webhook does, it drops what it does not know and adds defaults.
            spec.remove("fieldOfTheFuture");
            spec.entry("userDataSecret").or_insert(json!({"name": "worker-user-data"}));
            machine["spec"]["providerSpec"] = json!({"value": spec});
        }
        machine
    }
}
