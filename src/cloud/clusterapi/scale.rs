//! Changes replicas, and sees to it that only the chosen Machines go.

use std::sync::Arc;

use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use plimsoll_model::{FailureClass, GroupId};
use serde_json::{Map, Value, json};

use super::{
    ClusterApi, ROLLING,
    family::Kind,
    inventory::{Object, Scalable},
    machine::{deletion_mark, error, is_victim},
};
use crate::{CloudError, Victim, check_resize, common::size_without};

/// The value of the deletion annotations that we set, which tells them from a person's.
const OUR_MARK: &str = "plimsoll";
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
        Ok(Scalable::gather(objects).into_iter().find(|group| group.id() == *id))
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
        let is_named = |machine: &Object| named.iter().any(|victim| is_victim(machine, victim));
        let (victims, others): (Vec<_>, Vec<_>) = group.members().partition(|one| is_named(one));
        if victims.is_empty() {
            return Ok(());
        }
        let busy = |why: String| CloudError::refused(FailureClass::Throttled, why);
        if group.is_rolling() {
            return Err(busy(ROLLING.into()));
        }
        let existing = victims.len() + others.len();
        let has_surplus = existing > replicas as usize;
        let still_removing = || busy(format!("{id} is still removing other Machines"));
        let size = size_without(replicas, existing, victims.len()).ok_or_else(still_removing)?;
        if has_surplus && !self.marked(&group).all(is_named) {
            return Err(still_removing());
        }
        self.clear_the_way(&group, &others).await?;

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

    /// The annotation is only a priority, which a failed or an already annotated Machine shares.
    async fn clear_the_way(&self, group: &Scalable, others: &[&Object]) -> Result<(), CloudError> {
        for machine in others {
            let (class, why) = match (deletion_mark(&self.family, machine), error(machine)) {
                (_, Some(_)) => (FailureClass::Throttled, "has an error: it must go first"),
                (Some(OUR_MARK), None) => {
                    self.mark(machine, None).await?;
                    continue;
                }
                (Some(_), None) => {
                    (FailureClass::Misconfigured, "has a delete-machine annotation: take it off")
                }
                (None, None) => continue,
            };
            let name = machine.name_any();
            let id = group.id();
            let message = format!("{id} might lose the wrong Machine, because {name} {why}");
            return Err(CloudError::refused(class, message));
        }
        Ok(())
    }

    async fn mark(&self, machine: &Object, value: Option<&str>) -> Result<(), CloudError> {
        let keys = self.family.deletion_keys().into_iter();
        let annotations: Map<_, Value> = keys.map(|key| (key, value.into())).collect();
        let patch = json!({"metadata": {"uid": machine.uid(), "annotations": annotations}});
        let api = self.family.api(Kind::Machine, machine.metadata.namespace.as_deref());
        let name = machine.name_any();
        let params = PatchParams::default();
        let patch = Patch::Merge(patch);
        let patched = self.calls.write(api.patch(&name, &params, &patch)).await?;
        confirm(
            deletion_mark(&self.family, &patched) == value,
            &format!("the annotation on {name}"),
        )
    }

    /// A compare-and-swap.
    async fn set_replicas(&self, group: &Scalable, from: u32, to: u32) -> Result<(), CloudError> {
        let api = self.family.api(group.kind, Some(group.namespace()));
        let id = group.id();
        let params = PatchParams::default();
        let replicas = |scale: &k8s_openapi::api::autoscaling::v1::Scale| {
            scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0).unsigned_abs()
        };
        for _ in 0..ATTEMPTS_MAX {
            let scale = self.calls.read(api.get_scale(group.name())).await?;
            if replicas(&scale) != from || scale.metadata.uid != group.object.metadata.uid {
                return Err(CloudError::Conflict(format!("someone else has just changed {id}")));
            }
            let version = &scale.metadata.resource_version;
            let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": to}});
            match self
                .calls
                .write(api.patch_scale(group.name(), &params, &Patch::Merge(patch)))
                .await
            {
                Err(CloudError::Conflict(_)) => {}
                result => return confirm(replicas(&result?) == to, &format!("{to} replicas")),
            }
        }
        Err(CloudError::Conflict(format!("{id} keeps changing")))
    }
}

fn confirm(is_shown: bool, what: &str) -> Result<(), CloudError> {
    if is_shown {
        Ok(())
    } else {
        Err(CloudError::Unknown(format!("the API server's reply does not show {what}")))
    }
}
