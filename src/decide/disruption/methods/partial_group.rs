//! Gives back the new nodes of an all-or-nothing group whose other machines did not come.

use plimsoll_event::{Disruption, DisruptionClass, KeepReason, Terms};

use crate::{
    ClusterStatus, NodeView, Output,
    disruption::{
        candidate::{Candidate, check_enabled},
        method::{Method, Motive},
        methods::never_ready::remove_empty,
        round::Round,
    },
};

pub struct PartialGroup;

impl Method for PartialGroup {
    fn motives(&self) -> &'static [Motive] {
        &[Motive { reason: "partial_group", because: "only part of its all-or-nothing group came" }]
    }

    /// Urgent, so that the node is tainted before a pod starts on it and keeps the whole group.
    fn terms(&self) -> Terms {
        Terms { class: DisruptionClass::Cleanup, urgent: true, ..Terms::GRACEFUL }
    }

    fn applies_to(&self, view: &NodeView<'_>, status: &ClusterStatus<'_>, _: &mut Output) -> bool {
        status.is_of_partial_group(view)
    }

    fn check_node(&self, candidate: &Candidate<'_>, _: &mut Output) -> Result<(), KeepReason> {
        check_enabled(candidate.state)?;
        let mut reservations = candidate.state.work.reservations.values();
        if reservations.any(|reservation| reservation.node.as_ref() == Some(candidate.name())) {
            return Err(KeepReason::Reserved {});
        }
        Ok(())
    }

    fn plan<'a>(
        &self,
        candidates: Vec<Candidate<'a>>,
        round: &mut Round<'a>,
        _: &mut Output,
    ) -> Vec<Disruption> {
        remove_empty(self, &candidates, round)
    }
}
