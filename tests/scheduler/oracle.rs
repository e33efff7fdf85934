//! Gets kube-scheduler's verdict on every node without changing the pod or the cluster.
//!
//! The scheduler shows its extender the nodes that passed all its own filters. This extender notes
//! them and refuses them all, so nothing is ever bound.

use std::{
    collections::BTreeMap,
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, routing::post};
use plimsoll::model::{NodeName, ObjectKey};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use testbed::{ControlPlane, Process, objects};

pub struct Oracle {
    config: NamedTempFile,
    accepted: Arc<Mutex<BTreeMap<ObjectKey, Vec<NodeName>>>>,
}

impl Oracle {
    pub async fn start(plane: &ControlPlane) -> Self {
        let accepted = Arc::new(Mutex::new(BTreeMap::new()));
        let noted = accepted.clone();
        let filter = async move |Json(asked): Json<Value>| {
            let pod = &asked["Pod"];
            let key =
                ObjectKey::new(objects::text(&pod["metadata"]["namespace"]), objects::name(pod));
            let nodes = serde_json::from_value(asked["NodeNames"].clone()).unwrap();
            noted.lock().unwrap().insert(key, nodes);
            Json(json!({"NodeNames": []}))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": plane.kubeconfig(), "qps": 500, "burst": 1000},
            "leaderElection": {"leaderElect": false},
            "percentageOfNodesToScore": 100,
            "extenders": [{
                "urlPrefix": format!("http://{}", listener.local_addr().unwrap()),
                "filterVerb": "filter",
                "nodeCacheCapable": true,
                "httpTimeout": "2m",
            }],
        });
        tokio::spawn(
            axum::serve(listener, Router::new().route("/filter", post(filter))).into_future(),
        );
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        Self { config: file, accepted }
    }

    pub fn run_scheduler(&self) -> Process {
        let mut command = Command::new("kube-scheduler");
        command.arg("--secure-port=0").arg("--config").arg(self.config.path()).env("GOGC", "400");
        Process::spawn("kube-scheduler", &mut command)
    }

    /// The extender is not asked about a pod that no node accepts.
    pub fn accepted(&self, pod: &ObjectKey) -> Vec<NodeName> {
        self.accepted.lock().unwrap().get(pod).cloned().unwrap_or_default()
    }
}
