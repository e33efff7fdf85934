//! Machine objects as CRDs in a real API server, with a stand-in for their controllers.

mod controller;
mod proxy;

use std::{sync::Arc, time::Duration};

pub use controller::Controller;
use plimsoll::{
    cloud::{Provider, SetupError, clusterapi},
    config::Config,
    model::{FailureClass, GroupId, Observation, Span},
};
use proxy::Proxy;
use serde_json::{Value, json};
use testbed::{Api, Kubelet, With, objects};
use tokio::task::JoinSet;

use crate::{
    contract::{Drifting, Fault, Truth, World},
    fake::{Driver, Fake, PASSWORD},
    support::{self, NodeMirror},
};

pub const CAPACITY: &str = "capacity.cluster-autoscaler.kubernetes.io";
pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
pub const OPENSHIFT: &str = "machine.openshift.io/v1beta1";
pub const CLUSTER_API_1: &str = "cluster.x-k8s.io/v1beta1";
pub const CLUSTER_API_2: &str = "cluster.x-k8s.io/v1beta2";

/// Serves `kind` at these versions of `group`, and stores it at the first.
pub async fn define(api: &Api, group: &str, versions: &[&str], kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let version = |name: &&str| {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let scale =
            json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
        json!({
            "name": name,
            "served": true,
            "storage": *name == versions[0],
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"scale": scale},
        })
    };
    api.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {
            "api-approved.kubernetes.io": "unapproved, a stand-in for tests",
        }},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions.iter().map(version).collect::<Vec<_>>(),
        },
    }))
    .await;
    for version in versions {
        let path = format!("/apis/{group}/{version}");
        testbed::until_async("the CRD to be served", async || {
            let kinds = api.get(&path).await.unwrap_or_default();
            let listed = api.get("/apis").await.unwrap().to_string().contains(&path[6..]);
            listed && objects::items(&kinds["resources"]).iter().any(|one| one["name"] == *plural)
        })
        .await;
    }
}

pub async fn install_openshift(api: &Api) {
    // As on OpenShift, the group's preferred version has no MachineSets.
    define(api, "machine.openshift.io", &["v1"], "ControlPlaneMachineSet").await;
    for kind in ["MachineSet", "Machine"] {
        define(api, "machine.openshift.io", &["v1beta1"], kind).await;
    }
}

pub async fn install_cluster_api(api: &Api) {
    for kind in ["MachineDeployment", "MachinePool", "MachineSet", "Machine"] {
        define(api, "cluster.x-k8s.io", &["v1beta2", "v1beta1"], kind).await;
    }
}

/// One namespace of machine objects, whose servers are in a fake Nova.
pub struct Site {
    pub controller: Controller,
    pub nova: Fake,
    proxy: Proxy,
    tasks: JoinSet<()>,
}

impl Site {
    pub async fn start(api: &Api, api_version: &'static str) -> Self {
        Self::start_in(api, api_version, format!("site-{}", fastrand::u32(..))).await
    }

    pub async fn start_in(api: &Api, api_version: &'static str, namespace: String) -> Self {
        api.apply(objects::namespace(&namespace)).await;
        let nova = Fake::start(Driver::Heat, []).await;
        let auth = json!({"auth_url": nova.url, "user_id": "u", "password": PASSWORD});
        let entry = json!({"auth": auth, "region_name": "north", "cacert": "/in/another/pod"});
        api.apply(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "openstack-cloud-credentials", "namespace": namespace},
            "stringData": {"clouds.yaml": json!({"clouds": {"openstack": entry}}).to_string()},
        }))
        .await;
        let controller =
            Controller { api: api.clone(), api_version, namespace, cloud: nova.shared() };
        Self { controller, nova, proxy: Proxy::start(api).await, tasks: JoinSet::new() }
    }

    /// With the group `w`.
    pub async fn with_group(api: &Api, api_version: &'static str, replicas: u32) -> Self {
        let site = Self::start(api, api_version).await;
        site.add_group("w", replicas, json!({})).await;
        site
    }

    /// A group of 0 to 10 machines with 4 cores and 8 GiB, changed by `patch`.
    pub async fn add_group(&self, name: &str, replicas: u32, patch: Value) -> Value {
        let Controller { api, api_version, namespace, .. } = &self.controller;
        let max = format!("{}/cluster-api-autoscaler-node-group-max-size", self.api_group());
        let common = json!({
            "apiVersion": api_version,
            "kind": self.kind(),
            "metadata": {"name": name, "namespace": namespace, "annotations": {max: "10"}},
            "spec": {"replicas": replicas},
        });
        let own = if *api_version == OPENSHIFT { machine_set(name) } else { machine_deployment() };
        api.create(common.with(own).with(patch)).await
    }

    pub fn id(&self, name: &str) -> GroupId {
        format!("{}/{}/{name}", self.kind(), self.controller.namespace).into()
    }

    pub fn group_path(&self, name: &str) -> String {
        format!("{}/{name}", self.controller.path(self.kind()))
    }

    /// It reaches the API server through `--cloud-config`, as it would a management cluster.
    pub fn config(&self) -> Config {
        let mut config = Config::default();
        config.settings.scan_interval = Span::default();
        config.runtime.kubeconfig = Some("/no/workload/cluster".into());
        config.runtime.cloud_config = Some(self.proxy.kubeconfig());
        config.runtime.node_group_auto_discovery =
            vec![format!("clusterapi:namespace={}", self.controller.namespace)];
        config
    }

    pub async fn connect_with(&self, config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
        let mut variables = vec![("CAPI_GROUP", self.api_group())];
        if self.controller.api_version == CLUSTER_API_1 {
            variables.push(("CAPI_VERSION", "v1beta1"));
        }
        clusterapi::connect_in(&support::environment(&variables), config).await
    }

    /// From now on, the controllers run by themselves and Machines become nodes.
    pub fn run(&mut self, kubelet: &Kubelet) {
        let (controller, mut mirror) = (self.controller.clone(), NodeMirror::new(kubelet));
        self.tasks.spawn(async move {
            loop {
                mirror.show(controller.reconcile().await).await;
                tokio::time::sleep(Duration::from_millis(400)).await;
            }
        });
    }

    /// Stops the controllers, and deletes every machine object.
    pub async fn clear(mut self) {
        self.tasks.shutdown().await;
        for kind in [self.kind(), "MachineSet", "Machine"] {
            self.controller.api.delete(&self.controller.path(kind)).await;
        }
    }

    /// Waits until the provider's watches show what `wanted` accepts.
    pub async fn see(
        &self,
        provider: &Arc<dyn Provider>,
        wanted: impl Fn(&Observation) -> bool,
    ) -> Observation {
        let mut seen = Observation::default();
        testbed::until_async("the provider to see the change", async || {
            seen = provider.observe(&self.settle().await.nodes).await.unwrap();
            wanted(&seen)
        })
        .await;
        seen
    }

    /// What a new provider sees once the controllers have acted.
    pub async fn first_look(&self) -> Observation {
        self.settle().await;
        self.see(&self.connect().await, |_| true).await
    }

    pub fn machine_path(&self, name: &str) -> String {
        format!("{}/{name}", self.controller.path("Machine"))
    }

    pub async fn replicas(&self, name: &str) -> u32 {
        let group = self.controller.api.get(&self.group_path(name)).await.unwrap();
        group["spec"]["replicas"].as_u64().unwrap() as u32
    }

    fn api_group(&self) -> &'static str {
        self.controller.api_version.split_once('/').unwrap().0
    }

    fn kind(&self) -> &'static str {
        if self.controller.api_version == OPENSHIFT { "MachineSet" } else { "MachineDeployment" }
    }
}

fn machine_set(name: &str) -> Value {
    let labels = json!({"machine.openshift.io/cluster-api-machineset": name});
    let provider_spec = json!({
        "apiVersion": "machine.openshift.io/v1alpha1",
        "kind": "OpenstackProviderSpec",
        "flavor": "m1.medium",
        "image": "rhcos-1",
        "availabilityZone": "az1",
        "cloudName": "openstack",
        "cloudsSecret": {"name": "openstack-cloud-credentials"},
        "networks": [{"subnets": [{"filter": {"tags": "cluster=demo"}}]}],
        "fieldOfTheFuture": {"kept": [1, true]},
    });
    json!({"spec": {
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels},
            "spec": {"providerSpec": {"value": provider_spec}},
        },
    }})
}

fn machine_deployment() -> Value {
    json!({"spec": {"clusterName": "demo"}, "metadata": {"annotations": {
        "capacity.cluster-autoscaler.kubernetes.io/cpu": "4",
        "capacity.cluster-autoscaler.kubernetes.io/memory": "8Gi",
    }}})
}

pub fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

/// A patch that sets fields of a MachineSet's providerSpec.
pub fn provider_spec(fields: Value) -> Value {
    json!({"spec": {"template": {"spec": {"providerSpec": {"value": fields}}}}})
}

impl World for Site {
    async fn connect(&self) -> Arc<dyn Provider> {
        self.connect_with(&self.config()).await.unwrap()
    }

    fn group(&self) -> GroupId {
        self.id("w")
    }

    async fn settle(&self) -> Truth {
        let nodes = support::convert(&self.controller.reconcile().await);
        Truth { target: self.replicas("w").await, nodes }
    }

    async fn resize(&self, target: u32) {
        self.controller
            .api
            .patch(&self.group_path("w"), json!({"spec": {"replicas": target}}))
            .await;
    }

    async fn fail_launches(&self) -> FailureClass {
        self.nova.cloud().launches_left = 0;
        FailureClass::NoCapacity
    }

    async fn inject(&self, fault: Option<Fault>) {
        self.proxy.inject(fault);
    }
}

impl Drifting for Site {
    async fn change_image(&self) {
        let patch = if self.controller.api_version == OPENSHIFT {
            // The API server's times are whole seconds, and a Machine as old as the edit is spared.
            tokio::time::sleep(Duration::from_millis(1100)).await;
            provider_spec(json!({"image": "rhcos-2"}))
        } else {
            json!({"spec": {"template": {"spec": {"version": "v1.34.1"}}}})
        };
        self.controller.api.patch(&self.group_path("w"), patch).await;
    }

    /// A MachineDeployment's rollout began with the change.
    async fn start_roll(&self) -> bool {
        self.controller.api_version != OPENSHIFT
    }
}
