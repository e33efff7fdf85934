//! Kubernetes objects as JSON.

use serde_json::{Value, json};

/// Where the builders put their objects.
pub const NAMESPACE: &str = "work";

pub trait With {
    /// Merges `patch` in. Objects merge key by key, `null` removes, and anything else replaces.
    fn with(self, patch: Value) -> Value;
}

impl With for Value {
    fn with(self, patch: Value) -> Value {
        match (self, patch) {
            (Value::Object(mut fields), Value::Object(patch)) => {
                for (key, value) in patch {
                    let old = fields.remove(&key).unwrap_or_default();
                    if !value.is_null() {
                        fields.insert(key, old.with(value));
                    }
                }
                Value::Object(fields)
            }
            (_, patch) => patch,
        }
    }
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A pod with the label `app=name`.
pub fn pod(name: &str, cpu_milli: u32, memory_mib: u32) -> Value {
    let requests = json!({"cpu": format!("{cpu_milli}m"), "memory": format!("{memory_mib}Mi")});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": {"app": name}},
        "spec": {
            "containers": [
                {"name": "app", "image": "example/app", "resources": {"requests": requests}}
            ],
        },
    })
}

/// Named after its pod.
pub fn deployment(pod: Value, replicas: u32) -> Value {
    controller("Deployment", &pod).with(json!({"spec": {"replicas": replicas}}))
}

/// Named after its pod.
pub fn daemon_set(pod: Value) -> Value {
    controller("DaemonSet", &pod)
}

pub fn budget(app: &str, max_unavailable: u32) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": NAMESPACE},
        "spec": {"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": app}}},
    })
}

/// A node whose whole capacity is allocatable.
pub fn node(name: &str, provider_id: &str, cores: u32, memory_gib: u32) -> Value {
    let room =
        json!({"cpu": cores.to_string(), "memory": format!("{memory_gib}Gi"), "pods": "110"});
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    });
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": provider_id},
        "status": {"capacity": room, "allocatable": room},
    })
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// A string's text. Anything else is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An array's items. Anything else has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// An object's fields. Anything else has none.
pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn controller(kind: &str, pod: &Value) -> Value {
    let meta = &pod["metadata"];
    let kept = json!({"labels": meta["labels"]}).with(json!({"annotations": meta["annotations"]}));
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": meta["name"], "namespace": meta["namespace"]},
        "spec": {
            "selector": {"matchLabels": meta["labels"]},
            "template": {"metadata": kept, "spec": pod["spec"]},
        },
    })
}
