//! What the deciders remember of CapacityBuffers, CapacityQuotas and ProvisioningRequests.

use std::sync::Arc;

use imbl::OrdMap;
use plimsoll_event::{Outcome, RequestProgress, WaitReason};
use plimsoll_model::{
    CapacityObject, CapacityStatus, Kind, Object, ObjectKey, ObjectRef, Seq, Timestamp, Uid,
};
use serde::{Deserialize, Serialize};

use crate::{Cluster, State};

/// Each entry ends with its object, or when another object takes that one's name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Capacity {
    pub requests: OrdMap<ObjectKey, Arc<RequestProgress>>,
    /// Why nothing can be bought for the room that a buffer lacks.
    pub short_buffers: OrdMap<ObjectKey, Arc<WaitReason>>,
    pub reports: OrdMap<ObjectRef, Report>,
}

/// The last status that was to be written to an object.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub intent: Seq,
    pub at: Timestamp,
    pub status: Arc<CapacityStatus>,
    /// The API server has taken it, or this is a dry run.
    pub is_done: bool,
    #[serde(default)]
    pub is_pretended: bool,
}

impl Cluster {
    pub fn capacity_object(&self, id: &ObjectRef) -> Option<&CapacityObject> {
        self.objects.get(id)?.object.as_capacity()
    }

    /// The objects of one such kind, the oldest first.
    pub fn capacity_objects(&self, kind: Kind) -> Vec<(&ObjectKey, &CapacityObject)> {
        let all = self.objects_of(kind, None);
        let mut all: Vec<_> =
            all.filter_map(|(key, one)| Some((key, one.as_capacity()?))).collect();
        all.sort_by_key(|(_, object)| object.created);
        all
    }
}

impl State {
    fn has_object(&self, id: &ObjectRef, uid: &Uid) -> bool {
        self.cluster.capacity_object(id).is_some_and(|object| object.uid == *uid)
    }

    /// Called before an object is replaced by `next`, or dropped.
    pub(crate) fn forget_capacity(&mut self, id: &ObjectRef, next: Option<&Object>) {
        let is_same = |next: &CapacityObject| self.has_object(id, &next.uid);
        if !id.kind.is_capacity() || next.and_then(Object::as_capacity).is_some_and(is_same) {
            return;
        }
        let capacity = &mut self.work.capacity;
        capacity.reports.remove(id);
        match id.kind {
            Kind::ProvisioningRequest => drop(capacity.requests.remove(&id.key)),
            Kind::CapacityBuffer => drop(capacity.short_buffers.remove(&id.key)),
            _ => {}
        }
    }

    pub(crate) fn note_request(&mut self, key: &ObjectKey, uid: &Uid, to: &Arc<RequestProgress>) {
        if self.has_object(&ObjectRef { kind: Kind::ProvisioningRequest, key: key.clone() }, uid) {
            self.work.capacity.requests.insert(key.clone(), to.clone());
        }
    }

    pub(crate) fn note_buffer(&mut self, key: &ObjectKey, reason: Option<&Arc<WaitReason>>) {
        let exists = self.cluster.object(Kind::CapacityBuffer, key.clone()).is_some();
        match reason.filter(|_| exists) {
            Some(reason) => self.work.capacity.short_buffers.insert(key.clone(), reason.clone()),
            None => self.work.capacity.short_buffers.remove(key),
        };
    }

    pub(crate) fn begin_report(&mut self, id: &ObjectRef, uid: &Uid, status: &Arc<CapacityStatus>) {
        if self.has_object(id, uid) {
            let (intent, at) = (self.seq, self.now);
            let report =
                Report { intent, at, status: status.clone(), is_done: false, is_pretended: false };
            self.work.capacity.reports.insert(id.clone(), report);
        }
    }

    pub(crate) fn end_report(&mut self, id: &ObjectRef, intent: Seq, outcome: &Outcome) {
        if let Some(report) = self.work.capacity.reports.get_mut(id)
            && report.intent == intent
        {
            report.is_done = matches!(outcome, Outcome::Done {} | Outcome::DryRun {});
            report.is_pretended = *outcome == Outcome::DryRun {};
        }
    }
}
