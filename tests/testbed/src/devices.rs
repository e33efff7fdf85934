//! The objects of Dynamic Resource Allocation, as JSON.

use serde_json::{Value, json};

use crate::{With, objects::NAMESPACE};

pub const DRIVER: &str = "gpu.example.com";
pub const API: &str = "/apis/resource.k8s.io/v1";

fn object(kind: &str, name: &str, namespace: Option<&str>, spec: Value) -> Value {
    let metadata = json!({"name": name}).with(json!({"namespace": namespace}));
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

/// Of all the devices of one driver.
pub fn class(name: &str, driver: &str) -> Value {
    let selectors = selectors(&format!("device.driver == '{driver}'"));
    object("DeviceClass", name, None, json!({"selectors": selectors}))
}

/// A whole pool, which is named after its node.
pub fn slice(name: &str, node: &str, devices: Value) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices});
    object("ResourceSlice", name, None, spec)
}

pub fn gpus(count: u32, memory_gib: u32) -> Value {
    let capacity = json!({"memory": {"value": format!("{memory_gib}Gi")}});
    (0..count).map(|index| json!({"name": format!("gpu-{index}"), "capacity": capacity})).collect()
}

/// A claim's `devices`: one request for the class `gpu`, with `more` merged in.
pub fn wanting(more: Value) -> Value {
    json!({"requests": [{"name": "gpu", "exactly": json!({"deviceClassName": "gpu"}).with(more)}]})
}

pub fn claim(name: &str, devices: Value) -> Value {
    object("ResourceClaim", name, Some(NAMESPACE), json!({"devices": devices}))
}

pub fn template(name: &str, devices: Value) -> Value {
    object("ResourceClaimTemplate", name, Some(NAMESPACE), json!({"spec": {"devices": devices}}))
}

/// Makes a pod get a claim of its own from a template.
pub fn from_template(name: &str) -> Value {
    json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}})
}

/// Makes a pod use claims that exist.
pub fn naming(claims: &[&str]) -> Value {
    let entry = |claim| json!({"name": claim, "resourceClaimName": claim});
    json!({"spec": {"resourceClaims": claims.iter().map(entry).collect::<Vec<_>>()}})
}
