//! How each pod of a reservation stands.

use std::{borrow::Cow, sync::Arc};

use plimsoll_event::ReservationId;
use plimsoll_fit::{ClusterSnapshot, admits};
use plimsoll_model::{NodeName, Pod, Seq};
use plimsoll_state::{PlannedPod, Reservation, State, Unbound};

use super::released;
use crate::{ClusterStatus, Condition, NodeView};

pub enum PlannedPodStatus<'a> {
    /// A pod that has no node.
    Waiting(&'a Unbound),
    /// A pod that is yet to be evicted, or whose successor is yet to appear.
    Moving(&'a Arc<Pod>),
}

impl<'a> PlannedPodStatus<'a> {
    /// The reservation's pods that still need their room.
    pub fn all(
        state: &'a State,
        id: ReservationId,
        reservation: &'a Reservation,
    ) -> impl Iterator<Item = Self> {
        (0..reservation.planned_pods.len())
            .filter_map(move |index| Self::of(state, id, reservation, index))
    }

    /// `None` once the pod no longer needs its reserved room.
    pub fn of(
        state: &'a State,
        id: ReservationId,
        reservation: &'a Reservation,
        index: usize,
    ) -> Option<Self> {
        let PlannedPod { pod, taken_by } = &reservation.planned_pods[index];
        if let Some(key) = taken_by {
            let waiting = state.cluster.unbound.get(key)?;
            return waiting.pod.deleting.is_none().then_some(Self::Waiting(waiting));
        }
        let is_expected = if is_running(state, pod) {
            state.work.drains.get(pod.node()?).is_some_and(|drain| drain.proposal == id.proposal)
        } else {
            let owner = (pod.key.namespace.clone(), pod.owner.clone()?);
            state.work.vacated.get(&owner)?.contains(&(id, index))
        };
        is_expected.then_some(Self::Moving(pod))
    }

    pub fn waiting(&self) -> Option<&'a Unbound> {
        if let Self::Waiting(waiting) = self { Some(waiting) } else { None }
    }

    pub fn pod(&self) -> &'a Arc<Pod> {
        match self {
            Self::Waiting(waiting) => &waiting.pod,
            Self::Moving(pod) => pod,
        }
    }
}

/// Whether a pod with this UID still exists, and is not terminating.
pub fn is_running(state: &State, pod: &Pod) -> bool {
    state.cluster.pods.get(&pod.key).is_some_and(|now| now.uid == pod.uid && now.deleting.is_none())
}

/// Whether every machine that a proposal bought is a ready node that admits its pods.
pub fn new_nodes_are_ready(status: &ClusterStatus<'_>, proposal: Seq) -> bool {
    let reservations = status.state.work.reservations_of(proposal).map(|(_, r)| r);
    reservations.filter(|reservation| reservation.group.is_some()).all(|reservation| {
        let view = reservation.node.as_ref().and_then(|node| status.node(node));
        view.is_some_and(|view| {
            view.condition == Condition::Ready && barred(view, reservation).is_none()
        })
    })
}

/// A planned pod that a taint or a label keeps off the reservation's node.
pub fn barred<'a>(view: &NodeView<'_>, reservation: &'a Reservation) -> Option<&'a Pod> {
    let node = released(view.node);
    reservation
        .planned_pods
        .iter()
        .map(|planned| &*planned.pod)
        .find(|pod| !admits(&node, &pod.spec))
}

/// The first of these pods whose claims the node cannot meet as it is now, after those before it.
pub fn first_without_devices<'a>(
    state: &State,
    node: &NodeName,
    planned: &[PlannedPodStatus<'a>],
) -> Option<&'a Arc<Pod>> {
    let mut pods: Vec<_> = planned.iter().map(PlannedPodStatus::pod).collect();
    pods.retain(|pod| !pod.spec.device_claims.is_empty());
    pods.first()?;
    let nodes = state.cluster.nodes.values().map(|entry| Cow::Borrowed(&entry.node));
    let mut snapshot = ClusterSnapshot::new(&state.cluster, nodes, pods.iter().map(|pod| &***pod));
    let host = snapshot.find(node)?;
    pods.into_iter().find(|pod| {
        let class = snapshot.class_of(pod);
        let failure = snapshot.device_failure(snapshot.class(class), host);
        snapshot.place(class, host, 1);
        failure.is_some()
    })
}
