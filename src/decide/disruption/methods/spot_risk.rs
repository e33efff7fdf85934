//! Replaces spot machines that are predicted to be reclaimed, one at a time.

use plimsoll_event::{Disruption, Terms};

use crate::{
    ClusterStatus, NodeView, Output,
    disruption::{
        candidate::{Candidate, has_movers},
        method::{Method, Motive},
        replacement::Replacement,
        round::Round,
    },
    spot,
};

pub struct SpotRisk;

impl Method for SpotRisk {
    fn motives(&self) -> &'static [Motive] {
        &[Motive { reason: "at_risk", because: "it was likely to be reclaimed" }]
    }

    fn terms(&self) -> Terms {
        Terms::PINNED
    }

    fn applies_to(&self, view: &NodeView<'_>, status: &ClusterStatus<'_>, _: &mut Output) -> bool {
        spot::is_node_at_risk(status, view) && has_movers(status.state, view)
    }

    fn plan<'a>(
        &self,
        candidates: Vec<Candidate<'a>>,
        round: &mut Round<'a>,
        out: &mut Output,
    ) -> Vec<Disruption> {
        Replacement::for_method(self).first_of(&candidates, round, out)
    }
}
