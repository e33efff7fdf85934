//! Slips in manifests that no API server has checked, which would make a plan look cheaper.

use serde_json::Value;

use super::files::Manifest;
use crate::Result;

/// For each kind, the fields that a plan rests on. `*` stands for each item of a list.
const FIELDS: [(&str, &str, &[&str]); 6] = [
    ("CapacityBuffer", "spec", &["replicas", "percentage", "limits"]),
    ("CapacityQuota", "spec", &["selector", "limits"]),
    ("DeviceClass", "spec", &["selectors"]),
    ("ResourceSlice", "spec", &["devices", "nodeName", "driver"]),
    ("ResourceClaim", "spec.devices.requests.*.exactly", REQUEST),
    ("ResourceClaimTemplate", "spec.spec.devices.requests.*.exactly", REQUEST),
];
const REQUEST: &[&str] = &["count", "selectors", "allocationMode"];

/// Without these, the object would ask for nothing.
const NEEDED: [(&str, &str); 3] = [
    ("PodTemplate", "template.spec.containers"),
    ("ResourceClaim", "spec.devices.requests"),
    ("ResourceClaimTemplate", "spec.spec.devices.requests"),
];

pub(super) fn check(manifest: &Manifest) -> Result<()> {
    let object = &manifest.object;
    let (kind, version) = (&object["kind"], object["apiVersion"].as_str().unwrap_or_default());
    let is_ours = ["v1", "resource.k8s.io/v1"].contains(&version)
        || version.starts_with("autoscaling.x-k8s.io/");
    // The server has checked what it has stored.
    if !is_ours || object["metadata"]["uid"].is_string() {
        return Ok(());
    }
    for (_, path) in NEEDED.iter().filter(|(own, _)| kind == own) {
        if at(object, path).iter().all(|value| value.is_null()) {
            return Err(manifest.invalid(format!("it has no {path}")));
        }
    }
    for (_, path, known) in FIELDS.iter().filter(|(own, ..)| kind == own) {
        let blocks = at(object, path).into_iter().filter_map(Value::as_object);
        for key in
            blocks.flat_map(|block| block.keys()).filter(|key| !known.contains(&key.as_str()))
        {
            let is_near =
                |name: &&&str| strsim::osa_distance(&key.to_lowercase(), &name.to_lowercase()) <= 1;
            if let Some(name) = known.iter().find(is_near) {
                return Err(
                    manifest.invalid(format!("there is no field {key}; did you mean {name}?"))
                );
            }
        }
    }
    Ok(())
}

fn at<'a>(object: &'a Value, path: &str) -> Vec<&'a Value> {
    path.split('.').fold(vec![object], |values, step| match step {
        "*" => values.into_iter().filter_map(Value::as_array).flatten().collect(),
        _ => values.into_iter().map(|value| &value[step]).collect(),
    })
}
