//! CapacityBuffers, CapacityQuotas and ProvisioningRequests, as the API server keeps them.

use plimsoll_event::Outcome;
use plimsoll_model::*;

use super::{Cluster, Workload, key_of};

impl Cluster {
    /// Adds a PodTemplate of the workload's name and shape.
    pub fn add_pod_template(&mut self, like: &Workload) {
        let (labels, spec) = (like.labels.clone(), Shared::new(like.spec.clone()));
        let template = PodTemplate { generation: 1, labels, spec, claims: vec![] };
        let id = ObjectRef { kind: Kind::PodTemplate, key: like.key.clone() };
        self.put_object(id, Object::PodTemplate(template));
    }

    /// Creates an object, in place of any that has its name.
    pub fn create_object(&mut self, kind: Kind, name: &str, class: &str, spec: CapacitySpec) {
        self.serial += 1;
        let object = CapacityObject {
            uid: format!("capacity-{}", self.serial).into(),
            generation: 1,
            created: self.now,
            class: class.into(),
            instance: Text::default(),
            spec,
            status: CapacityStatus::default(),
        };
        self.put_object(id(kind, name), Object::Capacity(Box::new(object)));
    }

    pub fn delete_object(&mut self, kind: Kind, name: &str) {
        self.drop_object(kind, id(kind, name).key);
    }

    pub fn capacity_object(&self, kind: Kind, name: &str) -> Option<&CapacityObject> {
        self.objects.get(&id(kind, name))?.as_capacity()
    }

    pub(crate) fn capacity_objects(&self) -> impl Iterator<Item = (&ObjectKey, &CapacityObject)> {
        let all = self.objects.range(id(Kind::CapacityBuffer, "/")..);
        all.map_while(|(id, object)| Some((&id.key, object.as_capacity()?)))
    }

    /// A pod as a PodTemplate would make it.
    pub(crate) fn pod_like(&self, key: ObjectKey) -> Option<Pod> {
        match &**self.objects.get(&ObjectRef { kind: Kind::PodTemplate, key: key.clone() })? {
            Object::PodTemplate(PodTemplate { labels, spec, .. }) => {
                Some(Pod { key, labels: labels.clone(), spec: spec.clone(), ..Pod::default() })
            }
            _ => None,
        }
    }

    pub(crate) fn report(&mut self, id: &ObjectRef, uid: &Uid, new: &CapacityStatus) -> Outcome {
        let found = self.objects.get(id).and_then(|object| object.as_capacity());
        let Some(mut object) = found.filter(|object| object.uid == *uid).cloned() else {
            return Outcome::Conflict { message: "the object is gone".into() };
        };
        let status = &mut object.status;
        for condition in &new.conditions {
            let old = status.conditions.extract_if(.., |old| old.name == condition.name).next();
            let since =
                old.filter(|old| old.holds == condition.holds).map_or(self.now, |old| old.since);
            status.conditions.push(StatusCondition { since, ..condition.clone() });
        }
        status.buffer = new.buffer.clone().or(status.buffer.take());
        status.used = new.used.clone().or(status.used.take());
        self.put_object(id.clone(), Object::Capacity(Box::new(object)));
        Outcome::Done {}
    }
}

fn id(kind: Kind, name: &str) -> ObjectRef {
    let key = if kind == Kind::CapacityQuota { ObjectKey::global(name) } else { key_of(name) };
    ObjectRef { kind, key }
}
