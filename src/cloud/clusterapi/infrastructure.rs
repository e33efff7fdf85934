//! The machine template of a Cluster API provider, and the capacity that it publishes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::{Api, api::DynamicObject, discovery};
use plimsoll_model::{ARCH_LABEL, OS_LABEL, Template};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    error::Calls,
    family::Family,
    inventory::{Object, ObjectExt, Scalable},
};

const FRESH_FOR: Duration = Duration::from_secs(60);

/// Each template, and when it was last asked for.
#[derive(Default)]
pub struct Infrastructure(Mutex<BTreeMap<String, (Option<Object>, Instant)>>);

impl Infrastructure {
    /// While it cannot be read, what was last seen of it stands.
    pub async fn of(&self, family: &Family, calls: Calls, group: &Scalable) -> Option<Object> {
        let reference = group.object.data.pointer("/spec/template/spec/infrastructureRef")?;
        let mut cache = self.0.lock().await;
        cache.retain(|_, (_, asked)| asked.elapsed() < FRESH_FOR * 60);
        let key = format!("{}/{reference}", group.namespace());
        if cache.get(&key).is_none_or(|(_, asked)| asked.elapsed() >= FRESH_FOR) {
            let read = calls.read(get(family, group.namespace(), reference)).await;
            let template = read.unwrap_or_else(|error| {
                tracing::debug!("cannot read the machine template of {}: {error}", group.id());
                cache.remove(&key).and_then(|(template, _)| template)
            });
            cache.insert(key.clone(), (template, Instant::now()));
        }
        cache.get(&key)?.0.clone()
    }
}

/// Adds what the status of a provider's template says about a new node.
pub fn apply(infrastructure: &DynamicObject, to: &mut Template) {
    let status = infrastructure.at("/status");
    for (name, amount) in status["capacity"].as_object().into_iter().flatten() {
        let amount = amount.as_str().map_or_else(|| amount.to_string(), String::from);
        if to.capacity.set_quantity(name, &amount).is_ok() {
            to.allocatable.set(name, to.capacity.get(name));
        }
    }
    let about = [(ARCH_LABEL, "architecture"), (OS_LABEL, "operatingSystem")];
    let known = about.map(|(key, field)| Some((key, status["nodeInfo"][field].as_str()?)));
    to.labels = to.labels.with(known.into_iter().flatten());
}

async fn get(family: &Family, namespace: &str, reference: &Value) -> kube::Result<Option<Object>> {
    let field = |name: &str| reference[name].as_str();
    // v1beta1 gives a version, and v1beta2 only the group.
    let group = field("apiGroup").or(field("apiVersion")).and_then(|text| text.split('/').next());
    let (Some(group), Some(kind), Some(name)) = (group, field("kind"), field("name")) else {
        return Ok(None);
    };
    let served = discovery::group(&family.client, group).await?;
    let mut kinds = served.resources_by_stability().into_iter();
    let Some((resource, _)) = kinds.find(|(resource, _)| resource.kind == kind) else {
        return Ok(None);
    };
    let api = Api::<DynamicObject>::namespaced_with(family.client.clone(), namespace, &resource);
    Ok(Some(Arc::new(api.get(name).await?)))
}
