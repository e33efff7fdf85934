//! The capacity that a Cluster API provider publishes on its machine template.

use std::{collections::BTreeMap, time::Duration};

use kube::{Api, api::DynamicObject, discovery};
use plimsoll_model::{ARCH_LABEL, OS_LABEL, Template};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    error::Calls,
    family::Family,
    inventory::{ObjectExt, Scalable},
};

const FRESH_FOR: Duration = Duration::from_secs(60);

/// The status of each template, and when it was last asked for.
#[derive(Default)]
pub struct Infrastructure(Mutex<BTreeMap<String, (Value, Instant)>>);

impl Infrastructure {
    /// Adds what the group's template says to `template`. What cannot be read adds nothing.
    pub async fn apply(&self, family: &Family, calls: Calls, group: &Scalable, to: &mut Template) {
        let reference = group.object.at("/spec/template/spec/infrastructureRef");
        if reference.is_null() {
            return;
        }
        let mut cache = self.0.lock().await;
        cache.retain(|_, (_, asked)| asked.elapsed() < FRESH_FOR * 60);
        let key = format!("{}/{reference}", group.namespace());
        if cache.get(&key).is_none_or(|(_, asked)| asked.elapsed() >= FRESH_FOR) {
            let read = calls.read(status(family, group.namespace(), reference)).await;
            let status = read.unwrap_or_else(|error| {
                tracing::debug!("cannot read the machine template of {}: {error}", group.id());
                cache.remove(&key).map(|(status, _)| status).unwrap_or_default()
            });
            cache.insert(key.clone(), (status, Instant::now()));
        }
        let Some((status, _)) = cache.get(&key) else { return };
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
}

async fn status(family: &Family, namespace: &str, reference: &Value) -> kube::Result<Value> {
    let field = |name: &str| reference[name].as_str();
    // v1beta1 gives a version, and v1beta2 only the group.
    let group = field("apiGroup").or(field("apiVersion")).and_then(|text| text.split('/').next());
    let (Some(group), Some(kind), Some(name)) = (group, field("kind"), field("name")) else {
        return Ok(Value::Null);
    };
    let served = discovery::group(&family.client, group).await?;
    let mut kinds = served.resources_by_stability().into_iter();
    let Some((resource, _)) = kinds.find(|(resource, _)| resource.kind == kind) else {
        return Ok(Value::Null);
    };
    let api = Api::<DynamicObject>::namespaced_with(family.client.clone(), namespace, &resource);
    Ok(api.get(name).await?.at("/status").clone())
}
