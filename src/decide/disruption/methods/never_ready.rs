//! Removes at once the nodes that we bought and have given up waiting for.

use plimsoll_event::{Disruption, DisruptionClass, KeepReason, Terms};

use crate::{
    ClusterStatus, NodeView, Output,
    disruption::{
        candidate::{Candidate, check_enabled, is_empty},
        method::{Method, Motive},
        round::Round,
    },
};

pub struct NeverReady;

impl Method for NeverReady {
    fn motives(&self) -> &'static [Motive] {
        &[Motive { reason: "never_ready", because: "it never became ready" }]
    }

    fn terms(&self) -> Terms {
        Terms { class: DisruptionClass::Cleanup, urgent: true, ..Terms::GRACEFUL }
    }

    fn applies_to(&self, view: &NodeView<'_>, status: &ClusterStatus<'_>, _: &mut Output) -> bool {
        view.startup_timed_out && !view.interrupted && is_empty(status.state, view)
    }

    fn check_node(&self, candidate: &Candidate<'_>, _: &mut Output) -> Result<(), KeepReason> {
        check_enabled(candidate.state)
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

/// One disruption for as many of these empty nodes as the minimums allow.
pub(super) fn remove_empty(
    method: &dyn Method,
    candidates: &[Candidate<'_>],
    round: &mut Round<'_>,
) -> Vec<Disruption> {
    let mut floors = round.floors().clone();
    let mut chosen = vec![];
    for candidate in candidates {
        match floors.take_node(round.status, candidate.view) {
            Ok(()) => chosen.push(candidate),
            Err(limit) => {
                round.pass_over(&method.name(), candidate.host, KeepReason::AtMinimum(limit))
            }
        }
    }
    if chosen.is_empty() {
        return vec![];
    }
    vec![Disruption {
        reason: method.name(),
        terms: method.terms(),
        nodes: chosen.iter().map(|node| node.name().clone()).collect(),
        new_nodes: vec![],
        transfers: vec![],
        given_up: vec![],
        saving: chosen.iter().map(|node| node.group.price).sum(),
    }]
}
