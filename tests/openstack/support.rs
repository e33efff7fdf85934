//! What the tests of both providers share.

use std::{
    collections::BTreeSet, panic::AssertUnwindSafe, path::PathBuf, sync::Arc, time::Duration,
};

use axum::{
    Json, Router,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use plimsoll::{
    cloud::{CloudError, Environment, Victim},
    config::Config,
    event::Event,
    model::{Failure, GroupStatus, MachineState, Node, Span},
};
use serde_json::{Value, json};
use testbed::{ControlPlane, Daemon, Kubelet, Parts, With, objects};
use tokio::{net::TcpListener, task::JoinSet};

use crate::contract::Fault;

/// No variable of the developer's reaches the provider, and a hung call ends soon.
pub fn environment(variables: &[(&str, &str)]) -> Environment {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    Environment { variables: variables.collect(), timeout: Duration::from_secs(10) }
}

pub fn magnum_config(cloud_config: PathBuf, discovery: &str) -> Config {
    let mut config = Config::default();
    config.settings.scan_interval = Span::default();
    config.runtime.cloud_config = Some(cloud_config);
    config.runtime.cluster_name = Some("demo".into());
    config.runtime.node_group_auto_discovery = vec![discovery.into()];
    config
}

pub fn node(name: &str, server: &str, (cores, gib): (u32, u32), labels: Value) -> Value {
    objects::node(name, &format!("openstack:///{server}"), cores, gib)
        .with(json!({"metadata": {"labels": labels}}))
}

/// As the daemon would see these nodes once they are Ready.
pub fn convert(nodes: &[Value]) -> Vec<Arc<Node>> {
    let convert = |node| match plimsoll::cluster::convert(node) {
        Ok(Some(Event::NodeSeen { node })) => Arc::new(Node { ready: true, ..(*node).clone() }),
        other => panic!("not a node: {other:?}"),
    };
    nodes.iter().map(convert).collect()
}

pub fn victim(node: &Arc<Node>) -> Victim {
    Victim { machine: node.machine.clone(), node: Some(node.clone()) }
}

pub fn failures(status: &GroupStatus) -> Vec<(Victim, &Failure)> {
    let failed = status.machines.iter().filter_map(|machine| match &machine.state {
        MachineState::Failed(why) => {
            Some((Victim { machine: machine.id.clone(), node: None }, why))
        }
        _ => None,
    });
    failed.collect()
}

#[track_caller]
pub fn assert_says(message: impl ToString, phrase: &str) {
    let message = message.to_string();
    assert!(message.contains(phrase), "no {phrase:?} in: {message}");
}

#[track_caller]
pub fn assert_refused(result: Result<(), CloudError>, phrase: &str) {
    match result {
        Err(CloudError::Refused(failure)) => assert_says(failure, phrase),
        other => panic!("not refused: {other:?}"),
    }
}

/// Runs cases side by side on shared servers, and fails once all have ended if any has failed.
pub async fn side_by_side<const N: usize>(cases: [LocalBoxFuture<'_, ()>; N]) {
    let ends = join_all(cases.map(|case| AssertUnwindSafe(case).catch_unwind())).await;
    let failed: Vec<_> = (0..N).filter(|&index| ends[index].is_err()).collect();
    assert!(failed.is_empty(), "cases {failed:?} have failed");
}

/// Returns the URL.
pub async fn serve(router: Router, tasks: &mut JoinSet<()>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tasks.spawn(async { axum::serve(listener, router).await.unwrap() });
    url
}

pub async fn with_fault(
    fault: Option<Fault>,
    is_write: bool,
    answer: impl Future<Output = Response>,
) -> Response {
    match fault {
        Some(Fault::Throttle) => (StatusCode::TOO_MANY_REQUESTS, "slow down").into_response(),
        Some(Fault::Garble) => Json(json!({"nonsense": true})).into_response(),
        Some(Fault::Hang) if is_write => std::future::pending().await,
        Some(Fault::LoseReply) if is_write => {
            answer.await;
            (StatusCode::BAD_GATEWAY, "<h1>Bad Gateway</h1>").into_response()
        }
        _ => answer.await,
    }
}

/// Registers a node when its server appears, and powers it off when the server goes.
pub struct NodeMirror {
    kubelet: Kubelet,
    shown: BTreeSet<String>,
}

impl NodeMirror {
    pub fn new(kubelet: &Kubelet) -> Self {
        Self { kubelet: kubelet.clone(), shown: BTreeSet::new() }
    }

    pub async fn show(&mut self, nodes: Vec<Value>) {
        let names: BTreeSet<_> = nodes.iter().map(|node| objects::name(node).to_owned()).collect();
        for gone in self.shown.difference(&names) {
            self.kubelet.power_off(gone).await;
        }
        for node in nodes.into_iter().filter(|node| !self.shown.contains(objects::name(node))) {
            self.kubelet.register(node).await;
        }
        self.shown = names;
    }
}

/// A real API server and scheduler, and a daemon that has not started and has short timers.
pub struct Cluster {
    pub daemon: Daemon,
    pub kubelet: Kubelet,
    pub plane: ControlPlane,
}

impl Cluster {
    pub async fn start() -> Option<Self> {
        let plane = ControlPlane::start(Parts::Scheduler).await?;
        Some(Self { daemon: Self::daemon(&plane), kubelet: Kubelet::start(&plane).await, plane })
    }

    /// With an empty journal.
    pub fn daemon(plane: &ControlPlane) -> Daemon {
        let mut daemon = Daemon::new(env!("CARGO_BIN_EXE_plimsoll"));
        daemon.cluster(plane).args([
            "--scan-interval=1s",
            "--scale-down-unneeded-time=2s",
            "--scale-down-delay-after-add=0s",
            "--node-delete-delay-after-taint=0s",
        ]);
        daemon
    }

    /// Pods without a controller, which keep their nodes. They are named `<app>-<number>`.
    pub async fn add_pods(&self, app: &str, count: usize, cpu_milli: u32, spec: Value) {
        for number in 0..count {
            let patch = json!({"metadata": {"name": format!("{app}-{number}")}, "spec": spec});
            self.plane.create(objects::pod(app, cpu_milli, 100).with(patch)).await;
        }
    }

    /// Pods of 3 cores, so that each takes a node of 4.
    pub async fn fill_nodes(&self, app: &str, count: usize) {
        self.add_pods(app, count, 3000, json!({})).await;
    }

    /// Returns once the scheduler has turned them all down, so that one plan covers them.
    pub async fn add_unschedulable(&self, app: &str, count: usize) {
        self.fill_nodes(app, count).await;
        let is_refused = |pod: &&Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
        let refused = || self.kubelet.pods(app).iter().filter(is_refused).count();
        testbed::until("the scheduler to refuse the pods", || refused() == count).await;
    }

    /// Makes one group cheaper than another.
    pub fn prefer(&mut self, cheap: &str, dear: &str) -> &mut Daemon {
        let file = self.daemon.dir().join("prices.yaml");
        let prices = json!({"prices": {"machines": {cheap: 1.0, dear: 2.0}}});
        std::fs::write(&file, prices.to_string()).unwrap();
        self.daemon.args([format!("--config={}", file.display())])
    }

    pub async fn until_running(&self, app: &str, count: usize) {
        let what = format!("{count} pods of {app} to run");
        testbed::until(&what, || self.kubelet.running(app) == count).await;
    }

    /// The pod ends by itself. Returns its node.
    pub async fn complete(&self, pod: &str) -> String {
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/status", objects::NAMESPACE);
        let done = self.plane.patch(&path, json!({"status": {"phase": "Succeeded"}})).await;
        objects::text(&done["spec"]["nodeName"]).into()
    }

    pub async fn complete_all(&self, app: &str) {
        for pod in self.kubelet.pods(app) {
            self.complete(objects::name(&pod)).await;
        }
    }

    /// What a command of the binary prints about the running daemon.
    pub async fn ask(&self, command: &[&str]) -> String {
        let output =
            self.daemon.command([command, &["--server", &self.daemon.api_url()]].concat()).await;
        String::from_utf8(output.stdout).unwrap()
    }

    pub async fn until_status_says(&self, phrase: &str) {
        let what = format!("the status to say {phrase:?}");
        testbed::until_async(&what, async || self.ask(&["status"]).await.contains(phrase)).await;
    }

    pub async fn finish(&mut self) {
        self.kubelet.assert_no_harm();
        self.daemon.finish().await;
    }
}

/// Runs checks of the contract one after another, each in a world of its own on shared servers.
macro_rules! trials {
    ($world:expr; $($check:ident),*) => {$(
        eprintln!("{}", stringify!($check));
        Box::pin(async { crate::contract::Trial::start($world).await.$check().await }).await;
    )*};
    ($world:expr => without faults) => {
        crate::support::trials!($world;
            a_group_grows_from_zero,
            machines_go_by_name_and_only_once,
            a_stranger_is_never_removed,
            failed_machines_are_classed_and_cleared,
            someone_elses_resize_is_seen_and_not_undone,
            cancelling_spares_machines_that_arrived_meanwhile
        );
    };
}
pub(crate) use trials;
