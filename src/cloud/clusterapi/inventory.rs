//! Scalable objects with their Machines, from the watches or from a fresh list.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{ResourceExt, api::DynamicObject};
use plimsoll_model::GroupId;
use serde_json::Value;

use super::family::Kind;

pub type Object = Arc<DynamicObject>;

/// A MachineDeployment, a MachinePool, or a MachineSet that no deployment owns.
pub struct Scalable {
    pub kind: Kind,
    pub object: Object,
    /// A MachineDeployment's MachineSets.
    pub sets: Vec<Object>,
    /// In the order of their names.
    pub machines: Vec<Object>,
    /// The infrastructure provider's template, once it has been looked up.
    pub infrastructure: Option<Object>,
}

pub trait ObjectExt {
    /// Null where there is no such field.
    fn at(&self, pointer: &str) -> &Value;
    /// `None` where it is missing or empty.
    fn text(&self, pointer: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    /// The UID of its owner of this kind.
    fn owner(&self, kind: Kind) -> Option<&str>;
    fn is_deleting(&self) -> bool;
    /// Who has set this field of its spec, or a part of it, and when they last changed anything.
    fn managers_of(&self, field: &str) -> impl Iterator<Item = &ManagedFieldsEntry>;
    /// Under both names that Cluster API's v1beta1 has for them.
    fn conditions(&self) -> impl Iterator<Item = &Value>;
}

impl ObjectExt for DynamicObject {
    fn at(&self, pointer: &str) -> &Value {
        self.data.pointer(pointer).unwrap_or(&Value::Null)
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.at(pointer).as_str().filter(|text| !text.is_empty())
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    fn owner(&self, kind: Kind) -> Option<&str> {
        let mut owners = self.owner_references().iter();
        owners.find(|owner| owner.kind.parse() == Ok(kind)).map(|owner| owner.uid.as_str())
    }

    fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    fn managers_of(&self, field: &str) -> impl Iterator<Item = &ManagedFieldsEntry> {
        let key = format!("f:{field}");
        self.managed_fields().iter().filter(move |entry| {
            entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:spec"][&key].is_object())
        })
    }

    fn conditions(&self) -> impl Iterator<Item = &Value> {
        let lists = ["/status/conditions", "/status/v1beta2/conditions"].into_iter();
        lists.filter_map(|pointer| self.at(pointer).as_array()).flatten()
    }
}

impl Scalable {
    /// In the order of their IDs.
    pub fn gather(objects: &[(Kind, Object)]) -> Vec<Self> {
        let mut by_uid = BTreeMap::new();
        let mut deployment_of_set = BTreeMap::new();
        for (kind, object) in objects.iter().filter(|(kind, _)| *kind != Kind::Machine) {
            let uid = object.metadata.uid.as_deref().unwrap_or_default();
            if let Some(deployment) = object.owner(Kind::MachineDeployment) {
                deployment_of_set.insert(uid, deployment);
            } else {
                let object = object.clone();
                let group = Self {
                    kind: *kind,
                    object,
                    sets: vec![],
                    machines: vec![],
                    infrastructure: None,
                };
                by_uid.insert(uid, group);
            }
        }
        for (_, set) in objects.iter().filter(|(kind, _)| *kind == Kind::MachineSet) {
            if let Some(group) = set.owner(Kind::MachineDeployment).and_then(|d| by_uid.get_mut(d))
            {
                group.sets.push(set.clone());
            }
        }
        for (_, machine) in objects.iter().filter(|(kind, _)| *kind == Kind::Machine) {
            let owner = machine.owner(Kind::MachineSet).or(machine.owner(Kind::MachinePool));
            let Some(owner) = owner else { continue };
            if let Some(group) = by_uid.get_mut(deployment_of_set.get(owner).unwrap_or(&owner)) {
                group.machines.push(machine.clone());
            }
        }
        let mut groups: Vec<_> = by_uid.into_values().collect();
        for group in &mut groups {
            group.machines.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        }
        groups.sort_by_cached_key(Self::id);
        groups
    }

    pub fn id(&self) -> GroupId {
        format!("{}/{}/{}", self.kind, self.namespace(), self.name()).into()
    }

    pub fn name(&self) -> &str {
        self.object.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.object.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn replicas(&self) -> Option<u32> {
        self.object.at("/spec/replicas").as_u64()?.try_into().ok()
    }

    /// The Machines that count towards the replicas.
    pub fn members(&self) -> impl Iterator<Item = &Object> + Clone {
        self.machines.iter().filter(|machine| !machine.is_deleting())
    }

    /// The provider IDs that a pool lists and has no Machine for.
    pub fn bare_instances(&self) -> impl Iterator<Item = &str> {
        let listed = self.object.at("/spec/providerIDList").as_array().into_iter().flatten();
        let known: BTreeSet<_> =
            self.machines.iter().filter_map(|machine| machine.text("/spec/providerID")).collect();
        listed.filter_map(Value::as_str).filter(move |id| !id.is_empty() && !known.contains(id))
    }

    /// Pausing a Cluster leaves only a condition on the objects that belong to it.
    pub fn is_paused(&self) -> bool {
        let is_pause = |it: &Value| it["type"] == "Paused" && it["status"] == "True";
        self.object.annotation("cluster.x-k8s.io/paused").is_some()
            || self.object.conditions().any(is_pause)
    }

    /// During a rollout, the controller chooses which MachineSet shrinks.
    pub fn is_rolling(&self) -> bool {
        let mut sets = self.members().map(|machine| machine.owner(Kind::MachineSet));
        sets.next().is_some_and(|first| sets.any(|set| set != first))
    }
}
