//! Scalable objects with their Machines, from the watches or from a fresh list.

use std::{collections::BTreeMap, sync::Arc};

use kube::{ResourceExt, api::DynamicObject};
use plimsoll_model::GroupId;
use serde_json::Value;

use super::family::Kind;

pub type Object = Arc<DynamicObject>;

/// A MachineDeployment, or a MachineSet that none owns.
pub struct Scalable {
    pub kind: Kind,
    pub object: Object,
    /// In the order of their names.
    pub machines: Vec<Object>,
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
}

impl Scalable {
    /// In the order of their IDs.
    pub fn gather(objects: Vec<(Kind, Object)>) -> Vec<Self> {
        let mut by_uid = BTreeMap::new();
        let mut deployment_of_set = BTreeMap::new();
        for (kind, object) in objects.iter().filter(|(kind, _)| *kind != Kind::Machine) {
            let uid = object.metadata.uid.as_deref().unwrap_or_default();
            if let Some(deployment) = object.owner(Kind::MachineDeployment) {
                deployment_of_set.insert(uid, deployment);
            } else {
                by_uid.insert(uid, Self { kind: *kind, object: object.clone(), machines: vec![] });
            }
        }
        for (_, machine) in objects.iter().filter(|(kind, _)| *kind == Kind::Machine) {
            let Some(set) = machine.owner(Kind::MachineSet) else { continue };
            if let Some(group) = by_uid.get_mut(deployment_of_set.get(set).unwrap_or(&set)) {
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

    /// During a rollout, the controller chooses which MachineSet shrinks.
    pub fn is_rolling(&self) -> bool {
        let mut sets = self.members().map(|machine| machine.owner(Kind::MachineSet));
        sets.next().is_some_and(|first| sets.any(|set| set != first))
    }
}
