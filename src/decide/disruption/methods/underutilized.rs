//! Removes nodes that have been under-used for long enough, if their pods fit on the others.

use plimsoll_event::{Disruption, KeepReason, Terms};

use crate::{
    ClusterStatus, Condition, NodeView, Output,
    disruption::{
        candidate::{Candidate, is_empty},
        method::{Method, Motive},
        round::Round,
        unneeded,
    },
};

pub struct Underutilized;

impl Method for Underutilized {
    fn motives(&self) -> &'static [Motive] {
        &[Motive {
            reason: "underutilized",
            because: "it was under-used and its pods fitted elsewhere",
        }]
    }

    fn terms(&self) -> Terms {
        Terms::GRACEFUL
    }

    fn applies_to(&self, view: &NodeView<'_>, status: &ClusterStatus<'_>, _: &mut Output) -> bool {
        view.condition != Condition::Unready && !is_empty(status.state, view)
    }

    fn check_node(&self, candidate: &Candidate<'_>, _: &mut Output) -> Result<(), KeepReason> {
        candidate.check_utilization()
    }

    fn plan<'a>(
        &self,
        candidates: Vec<Candidate<'a>>,
        round: &mut Round<'a>,
        out: &mut Output,
    ) -> Vec<Disruption> {
        unneeded::plan(self, candidates, round, out)
    }

    fn runs_unneeded_clock(&self) -> bool {
        true
    }
}
