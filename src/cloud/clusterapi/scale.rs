//! Changes replicas, and sees to it that only the chosen Machines go.

use std::sync::Arc;

use k8s_openapi::api::autoscaling::v1::{Scale, ScaleSpec};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams, Patch, PatchParams, PostParams},
};
use plimsoll_model::{FailureClass, GroupId};
use serde_json::{Map, Value, json};

use super::{
    ClusterApi,
    error::is_forbidden,
    family::Kind,
    inventory::{Object, Scalable},
    machine::{deletion_mark, failure, has_joined, has_unhealthy_node, is_victim},
    obstacles::{self, OUR_MARK},
};
use crate::{CloudError, Victim, check_resize, common::size_without};

/// A controller's status updates compete for the object's version.
const ATTEMPTS_MAX: usize = 5;

impl ClusterApi {
    /// Reads past the watches. `None` if the group is gone.
    pub(super) async fn fresh(&self, id: &GroupId) -> Result<Option<Scalable>, CloudError> {
        let namespace = id.split('/').nth(1);
        let mut objects = Vec::new();
        // Owners come first, so that no Machine is missed that the replicas count.
        for &kind in self.family.kinds() {
            let api = self.family.api(kind, namespace);
            let list = self.calls.read(api.list(&ListParams::default())).await?;
            if list.metadata.resource_version.is_none() {
                let message = format!("the API server's list of {kind}s makes no sense");
                return Err(CloudError::refused(FailureClass::Timeout, message));
            }
            objects.extend(list.into_iter().map(|object| (kind, Arc::new(object))));
        }
        Ok(Scalable::gather(&objects).into_iter().find(|group| group.id() == *id))
    }

    async fn scalable(&self, id: &GroupId) -> Result<(Scalable, u32), CloudError> {
        let group = self.fresh(id).await?.filter(|group| matches!(self.bounds(group), Ok(Some(_))));
        group
            .and_then(|group| group.replicas().map(|replicas| (group, replicas)))
            .ok_or_else(|| CloudError::Conflict(format!("{id} is gone, or no longer autoscaled")))
    }

    /// Both raises and cancels: neither may leave more Machines than replicas.
    pub(super) async fn resize(&self, id: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        let (group, replicas) = self.scalable(id).await?;
        if !check_resize(id, replicas, from, to)? {
            return Ok(());
        }
        if let Some(why) = obstacles::cloud_picks(&group).filter(|_| to < from) {
            // A pool's list lags its cloud, so an instance that is not listed may yet exist.
            return Err(CloudError::Refused(why));
        }
        let existing = group.members().count();
        if to < from && existing > to as usize {
            return Err(CloudError::Conflict(format!("{id} has {existing} Machines by now")));
        }
        if to > from && existing > from as usize && self.marked(&group).next().is_some() {
            // Raising the replicas now would undo a removal that has been accepted.
            return Err(CloudError::Conflict(format!("{id} is still removing a Machine")));
        }
        self.set_replicas(&group, from, to).await
    }

    pub(super) async fn take_out(&self, id: &GroupId, named: &[Victim]) -> Result<(), CloudError> {
        let (group, replicas) = self.scalable(id).await?;
        if let Some(why) = obstacles::cloud_picks(&group) {
            return Err(CloudError::Refused(why));
        }
        let is_named = |machine: &Object| named.iter().any(|victim| is_victim(machine, victim));
        let (victims, others): (Vec<_>, Vec<_>) = group.members().partition(|one| is_named(one));
        if victims.is_empty() {
            return Ok(());
        }
        let busy = |why: String| CloudError::refused(FailureClass::Throttled, why);
        if let Some(why) = obstacles::of_group(&group, replicas) {
            return Err(CloudError::Refused(why));
        }
        let existing = victims.len() + others.len();
        let has_surplus = existing > replicas as usize;
        let still_removing = || busy(format!("{id} is still removing other Machines"));
        let size = size_without(replicas, existing, victims.len()).ok_or_else(still_removing)?;
        if has_surplus && !self.marked(&group).all(is_named) {
            return Err(still_removing());
        }
        self.clear_the_way(&group, &victims, &others).await?;

        let mut result = Ok(());
        for victim in &victims {
            result = result.and(self.mark(victim, Some(OUR_MARK)).await);
        }
        if result.is_ok() && size != replicas {
            result = self.set_replicas(&group, replicas, size).await;
        }
        // A mark that stays would steer someone else's resize. After a lost reply it must stay.
        if matches!(result, Err(CloudError::Refused(_) | CloudError::Conflict(_))) && !has_surplus {
            for victim in &victims {
                // The next removal clears whatever is left.
                drop(self.mark(victim, None).await);
            }
        }
        result
    }

    fn marked<'a>(&'a self, group: &'a Scalable) -> impl Iterator<Item = &'a Object> {
        group.members().filter(|machine| deletion_mark(&self.family, machine).is_some())
    }

    /// Sees to it that none of the `others` is as near to deletion as the victims will be.
    async fn clear_the_way(
        &self,
        group: &Scalable,
        victims: &[&Object],
        others: &[&Object],
    ) -> Result<(), CloudError> {
        // Among Machines that will never be nodes, it does not matter which goes.
        let are_nodeless = victims.iter().all(|victim| !has_joined(victim));
        // Two unhealthy nodes would otherwise keep each other for good.
        let are_unhealthy = victims.iter().all(|victim| has_unhealthy_node(victim));
        for machine in others {
            let is_as_good = (are_unhealthy && has_unhealthy_node(machine))
                || (are_nodeless
                    && !has_joined(machine)
                    && failure(&self.family, machine, None).is_some());
            if let Some(why) = self.rivalry(group, machine).filter(|_| !is_as_good) {
                return Err(CloudError::Refused(why));
            }
            if deletion_mark(&self.family, machine) == Some(OUR_MARK) {
                self.mark(machine, None).await?;
            }
        }
        Ok(())
    }

    async fn mark(&self, machine: &Object, value: Option<&str>) -> Result<(), CloudError> {
        let api = self.family.api(Kind::Machine, machine.metadata.namespace.as_deref());
        let keys = self.family.deletion_keys();
        let name = machine.name_any();
        for _ in 0..ATTEMPTS_MAX {
            match self.calls.write(annotate(&api, machine, &keys, value)).await {
                Err(CloudError::Conflict(_)) => {}
                result => {
                    let is_shown = deletion_mark(&self.family, &result?) == value;
                    return confirm(is_shown, &format!("the annotation on {name}"));
                }
            }
        }
        Err(CloudError::Conflict(format!("{name} is gone, or keeps changing")))
    }

    /// A compare-and-swap.
    async fn set_replicas(&self, group: &Scalable, from: u32, to: u32) -> Result<(), CloudError> {
        let api = self.family.api(group.kind, Some(group.namespace()));
        let id = group.id();
        let replicas = |scale: &Scale| {
            scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0).unsigned_abs()
        };
        let wanted = i32::try_from(to)
            .map_err(|_| CloudError::misconfigured(format!("{to} is too large a size")))?;

        for _ in 0..ATTEMPTS_MAX {
            let scale = self.calls.read(api.get_scale(group.name())).await?;
            if replicas(&scale) != from || scale.metadata.uid != group.object.metadata.uid {
                return Err(CloudError::Conflict(format!("someone else has just changed {id}")));
            }
            match self.calls.write(rescale(&api, group.name(), scale, wanted)).await {
                Err(CloudError::Conflict(_)) => {}
                result => return confirm(replicas(&result?) == to, &format!("{to} replicas")),
            }
        }
        Err(CloudError::Conflict(format!("{id} keeps changing")))
    }
}

/// Our chart's role allows a patch, and the roles made for Cluster Autoscaler only an update.
async fn annotate(
    api: &Api<DynamicObject>,
    machine: &DynamicObject,
    keys: &[String],
    value: Option<&str>,
) -> kube::Result<DynamicObject> {
    let name = machine.name_any();
    let annotations: Map<_, Value> = keys.iter().map(|key| (key.clone(), value.into())).collect();
    let patch = json!({"metadata": {"uid": machine.uid(), "annotations": annotations}});
    let patched = api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await;
    if !is_forbidden(&patched) {
        return patched;
    }
    let mut current = api.get(&name).await?;
    // The API server then refuses the update if another Machine has taken the name.
    current.metadata.uid = machine.uid();
    for key in keys {
        match value {
            Some(value) => current.annotations_mut().insert(key.clone(), value.into()),
            None => current.annotations_mut().remove(key),
        };
    }
    api.replace(&name, &PostParams::default(), &current).await
}

/// By either verb, like `annotate`, and only if the object is still as it was `read`.
async fn rescale(
    api: &Api<DynamicObject>,
    name: &str,
    read: Scale,
    replicas: i32,
) -> kube::Result<Scale> {
    let version = &read.metadata.resource_version;
    let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}});
    let patched = api.patch_scale(name, &PatchParams::default(), &Patch::Merge(patch)).await;
    if !is_forbidden(&patched) {
        return patched;
    }
    let scale = Scale { spec: Some(ScaleSpec { replicas: Some(replicas) }), ..read };
    api.replace_scale(name, &PostParams::default(), &scale).await
}

fn confirm(is_shown: bool, what: &str) -> Result<(), CloudError> {
    if is_shown {
        Ok(())
    } else {
        Err(CloudError::Unknown(format!("the API server's reply does not show {what}")))
    }
}
