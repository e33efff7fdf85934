//! MachineSets of our own making: copies of an OpenStack MachineSet with another flavor.

use std::collections::BTreeMap;

use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject, PostParams, Preconditions},
};
use plimsoll_model::*;
use serde_json::{Value, json};

use super::{
    ClusterApi,
    annotations::{self, CAPACITY_PREFIX, MARK, MAX_SIZE, MIN_SIZE},
    family::Kind,
    inventory::{ObjectExt, Scalable},
    observe::Projects,
    placement::Placement,
};
use crate::{CloudError, openstack::Flavor};

/// The name counts too, because a copy of one of our MachineSets inherits the annotation.
pub fn is_ours(group: &Scalable) -> bool {
    group.object.annotation(MARK) == Some(group.name())
}

impl ClusterApi {
    /// The MachineSet to copy in each zone: the one that dedicates its nodes least.
    fn models<'a>(&self, groups: &'a [Scalable]) -> BTreeMap<Option<&'a str>, &'a Scalable> {
        let mut usable: Vec<_> =
            groups.iter().filter(|group| !is_ours(group) && self.bounds(group).is_ok()).collect();
        usable.sort_by_cached_key(|group| {
            let own = annotations::template(&self.family, &group.object, Template::default());
            own.map_or((usize::MAX, 0), |own| (own.taints.len(), own.labels.iter().count()))
        });
        let zoned =
            usable.into_iter().filter_map(|group| Some((Placement::of(group)?.zone, group)));
        // Of two entries for a zone, the later stays.
        zoned.rev().collect()
    }

    pub(super) fn catalog(&self, groups: &[Scalable], projects: &Projects) -> Vec<Offering> {
        if !self.settings.lock().offers_catalog || !self.family.is_openshift() {
            return vec![];
        }
        let mut catalog = Vec::new();
        for (zone, model) in self.models(groups) {
            let Some((placement, project)) = projects.of(model) else { continue };
            let volume_gib = placement.volume_gib;
            for flavor in project.flavors.0.iter().filter(|flavor| flavor.can_boot(volume_gib)) {
                let mut known = flavor.template(volume_gib);
                known.labels = known.labels.with(zone.map(|zone| (ZONE_LABEL, zone)));
                let copy = self.copy(model, flavor, &GroupSpec::default());
                let template = annotations::template(&self.family, &copy, known).ok();
                catalog.extend(template.map(|it| flavor.offering(zone.map(Text::from), it)));
            }
        }
        catalog
    }

    pub(super) async fn create(&self, spec: &GroupSpec) -> Result<(), CloudError> {
        let groups = self.autoscaled(&self.watches.objects(self.calls.0).await?);
        let projects = self.projects(&groups).await;
        let name = &spec.name;
        let model = self.models(&groups).remove(&spec.zone.as_deref());
        let model = model.ok_or_else(|| {
            CloudError::misconfigured(format!("{name} has no MachineSet to copy"))
        })?;
        let flavor = projects.of(model).and_then(|(_, nova)| nova.flavors.find(&spec.machine_type));
        let flavor = flavor.ok_or_else(|| {
            CloudError::misconfigured(format!("Nova has no flavor {}", spec.machine_type))
        })?;
        let api = self.family.api(Kind::MachineSet, Some(model.namespace()));
        let object = match self.calls.read(api.get_opt(name)).await? {
            Some(existing) => existing,
            None => {
                let copy = self.copy(model, flavor, spec);
                self.calls.write(api.create(&PostParams::default(), &copy)).await?
            }
        };
        if object.annotation(MARK) != Some(name) {
            return Err(CloudError::misconfigured(format!(
                "someone else has a MachineSet named {name}"
            )));
        }
        if object.is_deleting() {
            return Err(CloudError::Conflict(format!("{name} is still being deleted")));
        }
        Ok(())
    }

    /// The spec is kept as JSON, so that fields that we know nothing of survive.
    fn copy(&self, model: &Scalable, flavor: &Flavor, wanted: &GroupSpec) -> DynamicObject {
        let name = wanted.name.as_str();
        let mut spec = model.object.at("/spec").clone();
        let own_label = self.family.key("cluster-api-machineset");
        put(&mut spec, &["replicas"], json!(0));
        put(&mut spec, &["selector", "matchLabels", &own_label], json!(name));
        put(&mut spec, &["template", "metadata", "labels", &own_label], json!(name));
        put(
            &mut spec,
            &["template", "spec", "providerSpec", "value", "flavor"],
            json!(flavor.name),
        );
        for (key, value) in wanted.labels.iter() {
            put(&mut spec, &["template", "spec", "metadata", "labels", key], json!(value));
        }
        if !wanted.taints.is_empty() {
            let inherited = model.object.at("/spec/template/spec/taints").as_array();
            let kept = (inherited.into_iter().flatten())
                .filter(|old| wanted.taints.iter().all(|new| old["key"] != *new.key));
            let taints = kept.cloned().chain(wanted.taints.iter().map(|taint| json!(taint)));
            put(&mut spec, &["template", "spec", "taints"], taints.collect());
        }

        let mut copy = DynamicObject::new(name, &self.family.resource(Kind::MachineSet))
            .within(model.namespace())
            .data(json!({ "spec": spec }));
        // Other labels would let a GitOps tool take the copy for its own, and prune it.
        let is_needed =
            |key: &str| key.starts_with(&self.family.group) || self.discovery.reads_label(key);
        let labels = model.object.labels().iter().filter(|(key, _)| is_needed(key));
        copy.labels_mut().extend(labels.map(|(key, value)| (key.clone(), value.clone())));
        copy.labels_mut().entry(own_label).and_modify(|value| *value = name.into());
        copy.annotations_mut().extend([
            (MARK.into(), name.into()),
            (self.family.key(MIN_SIZE), "0".into()),
            (self.family.key(MAX_SIZE), wanted.max.to_string()),
            (self.family.key("vCPU"), flavor.vcpus.to_string()),
            (self.family.key("memoryMb"), flavor.ram.to_string()),
        ]);
        for key in ["maxPods", "csi-driver"].map(|name| format!("{CAPACITY_PREFIX}{name}")) {
            let value = model.object.annotation(&key).map(String::from);
            copy.annotations_mut().extend(value.map(|value| (key, value)));
        }
        copy
    }

    pub(super) async fn delete(&self, id: &GroupId) -> Result<(), CloudError> {
        let Some(group) = self.fresh(id).await? else { return Ok(()) };
        if !is_ours(&group) {
            return Err(CloudError::misconfigured(format!(
                "{id} was not created by Plimsoll, so it is kept"
            )));
        }
        if group.replicas() != Some(0) || !group.machines.is_empty() {
            return Err(CloudError::Conflict(format!("{id} is not empty")));
        }
        let unchanged = Preconditions {
            uid: group.object.uid(),
            resource_version: group.object.resource_version(),
        };
        let params = DeleteParams::default().preconditions(unchanged);
        let api = self.family.api(group.kind, Some(group.namespace()));
        self.calls.write(api.delete(group.name(), &params)).await.map(drop)
    }
}

/// Sets a field, making the objects on the way to it.
fn put(root: &mut Value, path: &[&str], value: Value) {
    let place = path.iter().fold(root, |parent, key| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[key]
    });
    *place = value;
}
