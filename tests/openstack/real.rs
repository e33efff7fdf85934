//! The real Keystone, Magnum API and conductor of `local/openstack_up.py`.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use plimsoll::{
    cloud::{Provider, SetupError, openstack},
    config::Config,
    model::{FailureClass, GroupId},
};
use reqwest::{Client, Method};
use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{
    Kubelet, Pki, Process, With,
    objects::{fields, items, text},
};
use tokio::task::JoinSet;

use crate::{
    contract::{Fault, Truth, World},
    support::{self, NodeMirror},
};

/// The first start compiles some thousands of modules, perhaps on a busy machine.
const START_DEADLINE: Duration = Duration::from_secs(900);

pub struct OpenStack {
    _process: Process,
    /// URLs, IDs and the password.
    pub facts: Value,
    pub pki: Pki,
    token: String,
    batch: GroupId,
    http: Client,
    dir: TempDir,
}

impl OpenStack {
    pub async fn start() -> Option<Self> {
        if !testbed::require(&["openstack-python"]) {
            return None;
        }
        let (dir, pki) = (TempDir::with_prefix("plimsoll-openstack-").unwrap(), Pki::new());
        let mut command = Command::new("openstack-python");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/openstack/local/openstack_up.py"));
        command.arg(dir.path()).arg(pki.server_cert()).arg(pki.server_key());
        let mut process = Process::spawn("openstack", &mut command);
        let ready = dir.path().join("ready.json");
        let began = Instant::now();
        while !ready.exists() {
            assert!(process.exited().is_none(), "OpenStack has exited");
            assert!(began.elapsed() < START_DEADLINE, "OpenStack has not started");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let facts = serde_json::from_slice(&fs::read(ready).unwrap()).unwrap();
        let http = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let (token, batch) = Default::default();
        let mut cloud = Self { _process: process, facts, pki, token, batch, http, dir };
        cloud.token = cloud.log_in().await;
        let uuid = cloud.nodegroup("batch").await["uuid"].clone();
        cloud.batch = format!("batch-{}", &text(&uuid)[..8]).into();
        Some(cloud)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn fact(&self, name: &str) -> &str {
        text(&self.facts[name])
    }

    /// Discovers `batch` and `gpu`.
    pub fn config(&self) -> Config {
        support::magnum_config(self.file("cloud-config"), "magnum:role=worker,autoscaling")
    }

    pub async fn connect_with(
        &self,
        config: &Config,
        variables: &[(&str, &str)],
    ) -> Result<Arc<dyn Provider>, SetupError> {
        let mut environment = support::environment(variables);
        environment.timeout = Duration::from_secs(60);
        openstack::connect_in(&environment, config).await
    }

    pub async fn log_in(&self) -> String {
        let proof =
            json!({"id": self.fact("application_credential_id"), "secret": self.fact("password")});
        let identity =
            json!({"methods": ["application_credential"], "application_credential": proof});
        let request = self.http.post(format!("{}/auth/tokens", self.fact("keystone")));
        let reply = request.json(&json!({"auth": {"identity": identity}})).send().await.unwrap();
        reply.headers()["X-Subject-Token"].to_str().unwrap().into()
    }

    pub async fn accepts(&self, token: &str) -> bool {
        self.send(token, Method::GET, "", None).await.status().is_success()
    }

    /// `path` is under the cluster's. It gives null for anything but success.
    pub async fn magnum(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let reply = self.send(&self.token, method, path, body).await;
        if reply.status().is_success() { reply.json().await.unwrap() } else { Value::Null }
    }

    pub async fn nodegroup(&self, name: &str) -> Value {
        self.magnum(Method::GET, &format!("/nodegroups/{name}"), None).await
    }

    /// Waits until Magnum has finished with the group, and returns it.
    pub async fn at_rest(&self, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut group = Value::Null;
        testbed::until_async(&format!("{name} to come to rest"), async || {
            group = self.nodegroup(name).await;
            !text(&group["status"]).ends_with("IN_PROGRESS") && wanted(&group)
        })
        .await;
        group
    }

    pub async fn until_size(&self, name: &str, size: u32) {
        self.at_rest(name, |group| group["node_count"] == size).await;
    }

    /// Sets knobs of the simulated driver.
    pub async fn control(&self, knobs: Value) -> Value {
        control(&self.http, self.fact("control"), knobs).await
    }

    /// With no fault, and with `batch` empty.
    pub async fn reset(&self) -> &Self {
        self.control(json!({"fault": "", "no_volumes_for": "", "max_instances": 20})).await;
        self.resize(0).await;
        self
    }

    /// Servers become nodes for as long as the result is kept.
    pub async fn mirror(&self, kubelet: &Kubelet) -> JoinSet<()> {
        let (http, url) = (self.http.clone(), self.fact("control").to_owned());
        let (mut tasks, mut mirror) = (JoinSet::new(), NodeMirror::new(kubelet));
        mirror.show(nodes(&self.control(json!({})).await, |_| true)).await;
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(300)).await;
                mirror.show(nodes(&control(&http, &url, json!({})).await, |_| true)).await;
            }
        });
        tasks
    }

    async fn send(
        &self,
        token: &str,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> reqwest::Response {
        let url = format!("{}/clusters/{}{path}", self.fact("magnum"), self.fact("cluster_id"));
        let mut request = self.http.request(method, url).header("X-Auth-Token", token);
        if let Some(body) = body {
            request = request.json(&body);
        }
        request.header("OpenStack-API-Version", "container-infra 1.14").send().await.unwrap()
    }
}

async fn control(http: &Client, url: &str, knobs: Value) -> Value {
    http.put(url).json(&knobs).send().await.unwrap().json().await.unwrap()
}

fn nodes(cloud: &Value, is_wanted: impl Fn(&str) -> bool) -> Vec<Value> {
    let node = |group: &str, server: &Value| {
        let shape = match text(&server["flavor"]["original_name"]) {
            "m1.small" => (2, 4),
            "m1.large" => (8, 16),
            _ => (8, 32),
        };
        let labels = json!({"node.cluster.x-k8s.io/nodegroup": group});
        let node = support::node(text(&server["name"]), text(&server["id"]), shape, labels);
        let (label, taint) = match group {
            "default-master" => (json!({"node-role.kubernetes.io/control-plane": ""}), "master"),
            "gpu" => (json!({"accelerator": "t4"}), "gpu"),
            _ => return node,
        };
        let taints = json!([{"key": taint, "effect": "NoSchedule"}]);
        let devices = json!({"nvidia.com/gpu": (group == "gpu").then_some("1")});
        let node = node.with(json!({"status": {"capacity": devices, "allocatable": devices}}));
        node.with(json!({"metadata": {"labels": label}, "spec": {"taints": taints}}))
    };
    let groups = fields(&cloud["servers"]).filter(|(group, _)| is_wanted(group));
    let servers =
        groups.flat_map(|(group, servers)| items(servers).iter().map(move |s| (group, s)));
    let active = servers.filter(|(_, server)| server["status"] == "ACTIVE");
    active.map(|(group, server)| node(group, server)).collect()
}

impl World for OpenStack {
    async fn connect(&self) -> Arc<dyn Provider> {
        self.connect_with(&self.config(), &[]).await.unwrap()
    }

    fn group(&self) -> GroupId {
        self.batch.clone()
    }

    async fn settle(&self) -> Truth {
        let target = self.at_rest("batch", |_| true).await["node_count"].as_u64().unwrap() as u32;
        let nodes = nodes(&self.control(json!({})).await, |group| group == "batch");
        Truth { target, nodes: support::convert(&nodes) }
    }

    async fn resize(&self, target: u32) {
        // A resize that changes nothing could not be told to have finished.
        if self.settle().await.target != target {
            let body = json!({"nodegroup": "batch", "node_count": target});
            self.magnum(Method::POST, "/actions/resize", Some(body)).await;
            self.until_size("batch", target).await;
        }
    }

    async fn fail_launches(&self) -> FailureClass {
        self.control(json!({"fault": crate::fake::NO_VALID_HOST})).await;
        FailureClass::NoCapacity
    }

    async fn inject(&self, _: Option<Fault>) {
        panic!("faults are injected into the fake, and not into the real services");
    }
}
