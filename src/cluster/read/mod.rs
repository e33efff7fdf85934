//! Turns the JSON of Kubernetes objects into facts.
//!
//! The types here name only the fields that decisions depend on, so the rest is skipped unparsed
//! and nothing else (environment values, commands) can reach the journal.

mod capacity;
mod cron_job;
mod devices;
mod meta;
mod node;
mod objects;
mod pod;
mod requests;
mod rules;
mod storage;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use meta::{Identity, is_built_in};
use plimsoll_event::Event;
use plimsoll_model::*;
pub use rules::without_namespaces;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const PRIORITIES_NAME: &str = "cluster-autoscaler-priority-expander";

#[derive(Debug, thiserror::Error)]
#[error("a {0} has no metadata.name")]
pub struct ConvertError(Kind);

/// Why an object could not be read.
#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
    #[error(transparent)]
    Quantity(#[from] QuantityError),
    #[error("{0}")]
    Schedule(String),
}

/// Reads one object from a server or a manifest. `None` if its kind is not one that is watched.
pub fn convert(object: &Value) -> Result<Option<Event>, ConvertError> {
    let text = |value: &Value| Text::from(value.as_str().unwrap_or_default());
    let named =
        |name: &str| <Kind as strum::IntoEnumIterator>::iter().find(|k| k.to_string() == name);
    let kind = match text(&object["kind"]).as_str() {
        name if text(&object["apiVersion"]).split('/').next() == Some(crate::capacity::GROUP) => {
            named(name).filter(|kind| kind.is_capacity())
        }
        _ if !meta::is_built_in(&text(&object["apiVersion"])) => None,
        // A look at one moment has no use for a schedule.
        "CronJob" => None,
        "CSINode" => Some(Kind::CsiNode),
        "CSIDriver" => Some(Kind::CsiDriver),
        "CSIStorageCapacity" => Some(Kind::CsiStorageCapacity),
        "ConfigMap" if object["metadata"]["name"] == PRIORITIES_NAME => Some(Kind::Priorities),
        name => named(name),
    };
    kind.map(|kind| Ok(fact(kind, &object.to_string())?.1)).transpose()
}

/// An object that cannot be read is reported, and stood in for by whatever does least harm.
pub fn fact(kind: Kind, json: &str) -> Result<(ObjectKey, Event), ConvertError> {
    let identity = identity(json).ok().filter(|identity| !identity.name.is_empty());
    let key = identity.ok_or(ConvertError(kind))?.key(kind);
    let event = read(kind, &key, json).unwrap_or_else(|error| {
        tracing::warn!("cannot read {kind} {key}: {error}");
        stand_in(kind, &key, json, &error)
    });
    Ok((key, event))
}

pub fn identity(json: &str) -> Result<Identity, serde_json::Error> {
    #[derive(serde::Deserialize)]
    struct Any {
        metadata: Identity,
    }
    parse(json).map(|Any { metadata }| metadata)
}

pub fn gone(kind: Kind, key: ObjectKey) -> Event {
    match kind {
        Kind::Pod => Event::PodGone { pod: key },
        Kind::Node => Event::NodeGone { node: NodeName(key.name) },
        _ => Event::ObjectGone { id: ObjectRef { kind, key } },
    }
}

fn read(kind: Kind, key: &ObjectKey, json: &str) -> Result<Event, Unreadable> {
    let object = match kind {
        Kind::Pod => return pod::read(key, parse(json)?),
        Kind::Node => {
            return Ok(Event::NodeSeen { node: Arc::new(node::read(key, parse(json)?)?) });
        }
        Kind::DaemonSet => Object::DaemonSet(pod::daemon_set(key, parse(json)?)?),
        Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet => {
            Object::Owner(objects::replicated(kind, parse(json)?))
        }
        Kind::Job => Object::Owner(objects::job(parse(json)?)),
        Kind::CronJob => Object::CronJob(cron_job::read(key, parse(json)?)?),
        Kind::PodDisruptionBudget => Object::Budget(objects::budget(parse(json)?)),
        Kind::Namespace => Object::Namespace(objects::namespace(key, parse(json)?)),
        Kind::Pause => {
            let wire: meta::Wire<meta::Nothing, meta::Nothing> = parse(json)?;
            match crate::pause::read(&wire.metadata.annotations) {
                Some(pause) if key.name == PAUSE_NAMESPACE => Object::Pause(pause),
                _ => return Ok(gone(kind, key.clone())),
            }
        }
        Kind::PersistentVolumeClaim => Object::Claim(storage::claim(parse(json)?)?),
        Kind::PersistentVolume => Object::Volume(storage::volume(parse(json)?)?),
        Kind::StorageClass => Object::StorageClass(storage::class(parse(json)?)),
        Kind::CsiNode => Object::AttachLimits(storage::attach_limits(parse(json)?)),
        Kind::DeviceClass => Object::DeviceClass(devices::class(parse(json)?)),
        Kind::ResourceSlice => Object::DeviceSlice(devices::slice(parse(json)?)?),
        Kind::ResourceClaim => Object::DeviceClaim(devices::claim(parse(json)?)),
        Kind::ResourceClaimTemplate => Object::ClaimTemplate(devices::template(parse(json)?)),
        Kind::CsiDriver => storage::driver(parse(json)?),
        Kind::CsiStorageCapacity => Object::StorageCapacity(storage::capacity(parse(json)?)?),
        Kind::Priorities => Object::Priorities(objects::priorities(parse(json)?)),
        Kind::PodTemplate => Object::PodTemplate(pod::template(key, parse(json)?)?),
        Kind::ResourceQuota => capacity::resource_quota(parse(json)?)?,
        Kind::CapacityBuffer | Kind::CapacityQuota | Kind::ProvisioningRequest => {
            capacity::object(kind, parse(json)?)
        }
    };
    Ok(seen(kind, key, object))
}

fn stand_in(kind: Kind, key: &ObjectKey, json: &str, error: &Unreadable) -> Event {
    let object: Value = serde_json::from_str(json).unwrap_or_default();
    let message = Failure::new(FailureClass::Misconfigured, error.to_string()).message;
    match kind {
        Kind::Pod => pod::stand_in(key, &object, &message),
        Kind::Node => Event::NodeSeen { node: Arc::new(node::stand_in(key, &object, message)) },
        Kind::PodTemplate => {
            let unmodelled = Some(format!("an unreadable field ({message})").into());
            let spec = Shared::new(PodSpec { unmodelled, ..PodSpec::default() });
            seen(kind, key, Object::PodTemplate(PodTemplate { spec, ..PodTemplate::default() }))
        }
        // It might cover any pod in its namespace.
        Kind::PodDisruptionBudget => seen(kind, key, Object::Budget(Budget::default())),
        Kind::DeviceClass | Kind::ResourceClaim | Kind::ResourceClaimTemplate => {
            seen(kind, key, devices::stand_in(kind, &message))
        }
        // Pods whose owner or volume is missing buy nothing or keep their node.
        _ => gone(kind, key.clone()),
    }
}

fn seen(kind: Kind, key: &ObjectKey, object: Object) -> Event {
    // A clone has none of the spare capacity that parsing leaves in its lists.
    Event::ObjectSeen { id: ObjectRef { kind, key: key.clone() }, object: Arc::new(object.clone()) }
}

/// To Go a null is a missing field. Nulls are rare, so only a failure pays for dropping them.
fn parse<T: DeserializeOwned>(json: &str) -> Result<T, serde_json::Error> {
    serde_json::from_str(json).or_else(|_| {
        let mut value = serde_json::from_str(json)?;
        drop_nulls(&mut value);
        // As text again, or every wire struct would be compiled for a second deserializer.
        serde_json::from_str(&value.to_string())
    })
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Declares structs whose fields are all optional and camel-cased, as Kubernetes' are.
macro_rules! wire {
    ($($item:item)*) => {
        $(
            #[derive(Default, serde::Deserialize)]
            #[serde(default, rename_all = "camelCase")]
            $item
        )*
    };
}
use wire;
