//! Finds the resources of `autoscaling.x-k8s.io`, and writes the status of their objects.

use http::Method;
use kube::Client;
use plimsoll_event::Outcome;
use plimsoll_model::{
    ACTIVE_CAPACITY, BufferStatus, CapacityStatus, Kind, ObjectRef, StatusCondition, Uid,
    quantity_of,
};
use serde_json::{Map, Value, json};

use super::{
    Permit,
    api::{self, ApiError, Collection},
};

pub const GROUP: &str = "autoscaling.x-k8s.io";

/// The versions that can be read, the newest first.
fn versions(kind: Kind) -> [&'static str; 2] {
    if kind == Kind::ProvisioningRequest { ["v1", "v1beta1"] } else { ["v1beta1", "v1alpha1"] }
}

/// The kind's objects in the newest version that is served. `None` if it has no CRD.
pub async fn served(client: &Client, kind: Kind) -> Option<Collection> {
    for version in versions(kind) {
        let path = format!("/apis/{GROUP}/{version}/{}", api::resource(kind).1);
        // Any other failure is for the list itself to meet and report.
        if !matches!(api::get(client, &format!("{path}?limit=1")).await, Ok(None)) {
            return Some(Collection { path, fields: String::new() });
        }
    }
    None
}

/// Leaves the conditions and fields of other controllers as they are.
pub async fn report(
    client: &Client,
    permit: &Permit,
    (ObjectRef { kind, key }, uid): (&ObjectRef, &Uid),
    status: &CapacityStatus,
) -> Result<Outcome, ApiError> {
    let scope = match key.namespace.as_str() {
        "" => String::new(),
        namespace => format!("namespaces/{namespace}/"),
    };
    for version in versions(*kind) {
        let path =
            format!("/apis/{GROUP}/{version}/{scope}{}/{}", api::resource(*kind).1, key.name);
        let found = api::get(client, &path).await?;
        if let Some(mut object) = found.filter(|found| found["metadata"]["uid"] == **uid) {
            let old = object["status"].as_object().cloned().unwrap_or_default();
            object["status"] = merged(old, status).into();
            api::write(client, permit, Method::PUT, &format!("{path}/status"), &object).await?;
            return Ok(Outcome::Done {});
        }
    }
    Ok(Outcome::Conflict { message: "the object is gone".into() })
}

fn merged(mut fields: Map<String, Value>, status: &CapacityStatus) -> Map<String, Value> {
    let old = fields.get("conditions").and_then(Value::as_array);
    let mut conditions = old.cloned().unwrap_or_default();
    status.conditions.iter().for_each(|condition| set_condition(&mut conditions, condition));
    let mut set = |name: &str, value: Option<Value>| match value {
        Some(value) => fields.insert(name.into(), value),
        None => fields.remove(name),
    };
    set("conditions", Some(conditions.into()));
    if let Some(BufferStatus { replicas, template }) = &status.buffer {
        set("replicas", replicas.map(Value::from));
        set("podTemplateRef", template.as_ref().map(|(name, _)| json!({"name": name})));
        set("podTemplateGeneration", template.as_ref().map(|(_, generation)| json!(generation)));
        set("provisioningStrategy", Some(ACTIVE_CAPACITY.into()));
    }
    if let Some(used) = &status.used {
        let used = used.iter().map(|(name, &n)| (name.to_string(), quantity_of(name, n).into()));
        set("used", Some(json!({"resources": Map::from_iter(used)})));
    }
    fields
}

fn set_condition(all: &mut Vec<Value>, condition: &StatusCondition) {
    let status = if condition.holds { "True" } else { "False" };
    let index = all.iter().position(|old| old["type"] == *condition.name);
    let unchanged = index.map(|index| &all[index]).filter(|old| old["status"] == status);
    let since = unchanged.and_then(|old| old["lastTransitionTime"].as_str());
    let new = json!({
        "type": condition.name,
        "status": status,
        "reason": condition.reason,
        "message": condition.message,
        "observedGeneration": condition.generation,
        "lastTransitionTime": since.map_or_else(|| format!("{:.0}", jiff::Timestamp::now()), str::to_owned),
    });
    match index {
        Some(index) => all[index] = new,
        None => all.push(new),
    }
}
