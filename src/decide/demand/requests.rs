//! ProvisioningRequests: room for all the pods of a job that has yet to start, or for none.

use std::sync::Arc;

use plimsoll_event::{RequestMiss, RequestProgress, RequestStage};
use plimsoll_model::{
    ATOMIC_SCALE_UP, CHECK_CAPACITY, CapacityObject, CapacitySpec, Kind, Object, ObjectKey, Pod,
    Span,
};
use plimsoll_state::{Cluster, State};

use super::Room;

/// How long room is kept for the pods of a request that is provisioned.
pub const BOOKING: Span = Span::minutes(10);

pub struct Request<'a> {
    pub key: &'a ObjectKey,
    pub object: &'a CapacityObject,
    pub progress: Arc<RequestProgress>,
}

/// The requests that are ours, and whose status does not show that they have ended. Oldest first.
pub fn all(state: &State) -> Vec<Request<'_>> {
    let settings = &state.settings;
    if !settings.enable_provisioning_requests {
        return vec![];
    }
    let instance = settings.check_capacity_processor_instance.as_str();
    let mut all = state.cluster.capacity_objects(Kind::ProvisioningRequest);
    all.retain(|(_, object)| {
        let is_ours = match object.class.as_str() {
            CHECK_CAPACITY => object.instance == instance,
            class => class == ATOMIC_SCALE_UP && instance.is_empty(),
        };
        let endings = ["Failed", "BookingExpired", "CapacityRevoked"];
        // Machines are of no use to a request that is never told of them.
        let is_told = !state.cluster.rights.cannot_answer_requests
            || object.status.holding("Provisioned").is_some();
        is_ours && is_told && endings.iter().all(|name| object.status.holding(name).is_none())
    });
    let request = |(key, object)| Request { key, object, progress: progress(state, key, object) };
    all.into_iter().map(request).collect()
}

/// A booking that the status shows is honoured though the journal lacks it, as after a swap.
fn progress(state: &State, key: &ObjectKey, object: &CapacityObject) -> Arc<RequestProgress> {
    let known = state.work.capacity.requests.get(key).cloned().unwrap_or_default();
    match (&known.stage, object.status.holding("Provisioned")) {
        (RequestStage::Booked { .. } | RequestStage::BookingExpired {}, _) | (_, None) => known,
        (_, Some(provisioned)) => {
            let stage = RequestStage::Booked { until: provisioned.since + BOOKING };
            Arc::new(RequestProgress { stage, ..Default::default() })
        }
    }
}

/// A pod as a PodTemplate would make it, under the template's key, and the template's generation.
pub fn pod_template(cluster: &Cluster, key: ObjectKey) -> Option<(Pod, i64)> {
    let Object::PodTemplate(template) = cluster.object(Kind::PodTemplate, key.clone())? else {
        return None;
    };
    let pod = Pod {
        key,
        labels: template.labels.clone(),
        spec: template.spec.clone(),
        claims: template.claims.clone(),
        ..Default::default()
    };
    Some((pod, template.generation))
}

impl Request<'_> {
    /// Whether machines may be bought for it.
    pub fn is_atomic(&self) -> bool {
        self.object.class == ATOMIC_SCALE_UP
    }

    pub fn holds_room(&self, state: &State) -> bool {
        match self.progress.stage {
            RequestStage::Booked { until } => state.now < until,
            ref stage => *stage == RequestStage::Ordered {},
        }
    }

    /// The room that each pod set still needs.
    pub fn rooms(&self, state: &State) -> Result<Vec<Room>, RequestMiss> {
        let pod_sets = match &self.object.spec {
            CapacitySpec::Request(spec) => &spec.pod_sets[..],
            CapacitySpec::Malformed { message } => {
                return Err(RequestMiss::Malformed { message: message.clone() });
            }
            _ => &[],
        };
        let mut rooms = vec![];
        for (name, count) in pod_sets {
            let (pod, _) = pod_template(&state.cluster, self.key.sibling(name))
                .ok_or_else(|| RequestMiss::NoTemplate { template: name.clone() })?;
            rooms.push(Room { template: Arc::new(pod), count: *count as usize, spot: None });
        }
        if matches!(self.progress.stage, RequestStage::Booked { .. }) {
            self.subtract_consumers(&state.cluster, &mut rooms);
            for (room, &unused) in rooms.iter_mut().zip(&self.progress.unused) {
                room.count = room.count.min(unused as usize);
            }
        }
        Ok(rooms)
    }

    /// Whether its [`Self::rooms`] are smaller than the journal has them.
    pub fn has_new_consumers(&self, rooms: &[Room]) -> bool {
        let CapacitySpec::Request(spec) = &self.object.spec else { return false };
        let known =
            |index: usize| self.progress.unused.get(index).unwrap_or(&spec.pod_sets[index].1);
        rooms.iter().enumerate().any(|(index, room)| room.count < *known(index) as usize)
    }

    /// A pod that has its node, or the devices that it gets just before, has used its part of the
    /// booking. It does not name its pod set, and admission may have added to it, so it is put down
    /// to the set that it is most like.
    fn subtract_consumers(&self, cluster: &Cluster, rooms: &mut [Room]) {
        for pod in cluster.pods_in(Some(&self.key.namespace)) {
            if pod.spec.marks.consumes.as_ref() != Some(&self.key.name)
                || (pod.node().is_none()
                    && (pod.spec.shares_devices() || cluster.devices_of(pod).is_empty()))
            {
                continue;
            }
            let own = &pod.spec.requests;
            let unlikeness = |room: &&mut Room| {
                let set = &room.template.spec.requests;
                let cpu = own.cpu.abs_diff(set.cpu);
                let claims = pod.spec.device_claims != room.template.spec.device_claims;
                (claims, own.gpus().abs_diff(set.gpus()), cpu, own.memory.abs_diff(set.memory))
            };
            if let Some(room) = rooms.iter_mut().filter(|r| r.count > 0).min_by_key(unlikeness) {
                room.count -= 1;
            }
        }
    }
}
