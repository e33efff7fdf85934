//! Asks the API server whether a removal would be allowed, so that no node is drained in vain.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, api::PostParams};
use tokio::{sync::Mutex, time::Instant};

use super::{
    error::Calls,
    family::{Family, Kind},
    inventory::Scalable,
};

const FRESH_FOR: Duration = Duration::from_secs(60);

/// A namespace, a kind of group, and perhaps one group's name.
type Subject = (String, Kind, Option<String>);

/// What is missing for each subject, and when that was asked.
#[derive(Default)]
pub struct Rights(Mutex<BTreeMap<Subject, (Option<String>, Instant)>>);

impl Rights {
    pub async fn missing(&self, family: &Family, calls: Calls, group: &Scalable) -> Option<String> {
        // One answer serves a whole namespace, unless the role lists groups by name.
        self.missing_for(family, calls, group, None).await?;
        self.missing_for(family, calls, group, Some(group.name())).await
    }

    /// A review that fails refuses nothing: the write itself will tell.
    async fn missing_for(
        &self,
        family: &Family,
        calls: Calls,
        group: &Scalable,
        name: Option<&str>,
    ) -> Option<String> {
        let subject = (group.namespace().into(), group.kind, name.map(String::from));
        let mut cache = self.0.lock().await;
        cache.retain(|_, (_, asked)| asked.elapsed() < FRESH_FOR);
        if let Some((missing, _)) = cache.get(&subject) {
            return missing.clone();
        }
        let missing = calls.read(review(family, group, name)).await.unwrap_or_else(|error| {
            tracing::debug!("cannot review the rights on {}: {error}", group.id());
            None
        });
        cache.insert(subject, (missing.clone(), Instant::now()));
        missing
    }
}

async fn review(
    family: &Family,
    group: &Scalable,
    name: Option<&str>,
) -> kube::Result<Option<String>> {
    let on = |kind| ResourceAttributes {
        group: Some(family.group.clone()),
        resource: Some(family.resource(kind).plural),
        namespace: Some(group.namespace().into()),
        ..ResourceAttributes::default()
    };
    let scale = ResourceAttributes {
        subresource: Some("scale".into()),
        name: name.map(String::from),
        ..on(group.kind)
    };
    let machines = on(Kind::Machine);
    let may = async |verb: &str, on: &ResourceAttributes| -> kube::Result<bool> {
        let resource_attributes =
            Some(ResourceAttributes { verb: Some(verb.into()), ..on.clone() });
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer =
            Api::all(family.client.clone()).create(&PostParams::default(), &review).await?;
        Ok(answer.status.is_none_or(|status| status.allowed))
    };
    let may_scale =
        may("get", &scale).await? && (may("patch", &scale).await? || may("update", &scale).await?);
    let may_mark = may("patch", &machines).await?
        || (may("get", &machines).await? && may("update", &machines).await?);
    let resource = match (may_scale, may_mark) {
        (true, true) => return Ok(None),
        (false, _) => format!("{}/scale", family.resource(group.kind).plural),
        (true, false) => "machines".into(),
    };
    let namespace = group.namespace();
    Ok(Some(format!("Plimsoll may not change {resource} in {namespace}: grant it get and update")))
}
