//! How each seat of a slot stands.

use std::sync::Arc;

use plimsoll_event::SlotId;
use plimsoll_model::*;
use plimsoll_state::{Seat, State, Unbound};

use super::{Census, Condition};

pub enum Occupant<'a> {
    /// A pod that has no node.
    Waiting(&'a Unbound),
    /// A pod that is yet to be evicted, or whose successor is yet to appear.
    Moving(&'a Arc<Pod>),
}

impl<'a> Occupant<'a> {
    /// `None` once the seat is no longer needed.
    pub fn of(state: &'a State, slot: SlotId, seat: &'a Seat) -> Option<Self> {
        if let Some(key) = &seat.occupant {
            return state
                .cluster
                .unbound
                .get(key)
                .filter(|waiting| waiting.pod.deleting.is_none())
                .map(Self::Waiting);
        }
        let drain =
            state.work.drains.get(seat.pod.node()?).filter(|drain| drain.claim == slot.claim);
        let expected = match state.cluster.pods.get(&seat.pod.key) {
            Some(pod) if pod.uid == seat.pod.uid && pod.deleting.is_none() => drain.is_some(),
            _ => {
                let vacated = state
                    .work
                    .vacated
                    .get(&(seat.pod.key.namespace.clone(), seat.pod.owner.clone()?))?;
                let seats = &state.work.slots.get(&slot)?.seats;
                vacated.iter().any(|&(id, index)| {
                    id == slot && seats.get(index).is_some_and(|s| s.pod.uid == seat.pod.uid)
                })
            }
        };
        expected.then_some(Self::Moving(&seat.pod))
    }

    pub fn pod(&self) -> &'a Arc<Pod> {
        match self {
            Self::Waiting(waiting) => &waiting.pod,
            Self::Moving(pod) => pod,
        }
    }
}

/// Whether every machine that a claim bought is a ready node.
pub fn purchases_are_ready(census: &Census<'_>, claim: Seq) -> bool {
    let is_ready = |name| census.node(name).is_some_and(|view| view.condition == Condition::Ready);
    let mut bought = census.state.work.slots_of(claim).filter(|(_, slot)| slot.group.is_some());
    bought.all(|(_, slot)| slot.node.as_ref().is_some_and(is_ready))
}
