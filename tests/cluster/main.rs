//! The watcher, the actions, the lock and what operators see, against a real API server.

mod actions;
mod lease;
mod report;
mod telemetry;
mod view;
mod watch;

use plimsoll::{cluster, config::Runtime};
use serde_json::{Value, json};
use testbed::ControlPlane;

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// The rights of an old Cluster Autoscaler: no namespaces, jobs or CSI nodes, and no patches.
fn old_role() -> Vec<Value> {
    let read = ["list", "watch"];
    let core = ["pods", "replicationcontrollers", "persistentvolumeclaims", "persistentvolumes"];
    let mut status = rule("", &["configmaps"], &["get", "update", "delete"]);
    status["resourceNames"] = json!(["cluster-autoscaler-status", "cluster-autoscaler"]);
    vec![
        rule("", &core, &read),
        rule("", &["nodes"], &["list", "watch", "get", "update"]),
        rule("", &["pods/eviction", "events", "configmaps"], &["create"]),
        rule("apps", &["daemonsets", "replicasets", "statefulsets"], &read),
        rule("policy", &["poddisruptionbudgets"], &read),
        rule("storage.k8s.io", &["storageclasses"], &read),
        rule("coordination.k8s.io", &["leases"], &["create", "get", "update"]),
        status,
    ]
}

/// A client with no rights but these.
async fn client_with(plane: &ControlPlane, user: &str, rules: Vec<Value>) -> kube::Client {
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": user}));
    plane.apply(json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules})).await;
    plane
        .apply(json!({
            "apiVersion": version,
            "kind": "ClusterRoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": user},
            "subjects": [{"kind": "User", "name": user}],
        }))
        .await;
    let runtime = Runtime { kubeconfig: Some(plane.kubeconfig_for(user)), ..Runtime::default() };
    let client = cluster::connect(&runtime).await.unwrap();
    let nodes = || http::Request::get("/api/v1/nodes").body(vec![]).unwrap();
    testbed::until_async("the role to apply", async || client.request_text(nodes()).await.is_ok())
        .await;
    client
}
