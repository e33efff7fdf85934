//! How each seat of a slot stands.

use std::sync::Arc;

use plimsoll_event::ReservationId;
use plimsoll_model::*;
use plimsoll_state::{PlannedPod, State, Unbound};

use super::{ClusterStatus, Condition};

pub enum PlannedPodStatus<'a> {
    /// A pod that has no node.
    Waiting(&'a Unbound),
    /// A pod that is yet to be evicted, or whose successor is yet to appear.
    Moving(&'a Arc<Pod>),
}

impl<'a> PlannedPodStatus<'a> {
    /// `None` once the seat is no longer needed.
    pub fn of(
        state: &'a State,
        reservation: ReservationId,
        planned: &'a PlannedPod,
    ) -> Option<Self> {
        if let Some(key) = &planned.taken_by {
            return state
                .cluster
                .unbound
                .get(key)
                .filter(|waiting| waiting.pod.deleting.is_none())
                .map(Self::Waiting);
        }
        let drain = state
            .work
            .drains
            .get(planned.pod.node()?)
            .filter(|drain| drain.proposal == reservation.proposal);
        let expected = match state.cluster.pods.get(&planned.pod.key) {
            Some(pod) if pod.uid == planned.pod.uid && pod.deleting.is_none() => drain.is_some(),
            _ => {
                let vacated = state
                    .work
                    .vacated
                    .get(&(planned.pod.key.namespace.clone(), planned.pod.owner.clone()?))?;
                let planned_pods = &state.work.reservations.get(&reservation)?.planned_pods;
                vacated.iter().any(|&(id, index)| {
                    id == reservation
                        && planned_pods.get(index).is_some_and(|s| s.pod.uid == planned.pod.uid)
                })
            }
        };
        expected.then_some(Self::Moving(&planned.pod))
    }

    pub fn pod(&self) -> &'a Arc<Pod> {
        match self {
            Self::Waiting(waiting) => &waiting.pod,
            Self::Moving(pod) => pod,
        }
    }
}

/// Whether every machine that a claim bought is a ready node.
pub fn new_nodes_are_ready(status: &ClusterStatus<'_>, proposal: Seq) -> bool {
    let is_ready = |name| status.node(name).is_some_and(|view| view.condition == Condition::Ready);
    let mut bought = status
        .state
        .work
        .reservations_of(proposal)
        .filter(|(_, reservation)| reservation.group.is_some());
    bought.all(|(_, reservation)| reservation.node.as_ref().is_some_and(is_ready))
}
