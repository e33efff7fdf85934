//! Removes under-used nodes that have not been ready for long enough.

use plimsoll_event::{Disruption, DisruptionClass, KeepReason, Terms};

use crate::{
    ClusterStatus, Condition, NodeView, Output,
    disruption::{
        candidate::{Candidate, disabled},
        method::{Method, Motive},
        round::Round,
        unneeded,
    },
};

pub struct Unready;

impl Method for Unready {
    fn motives(&self) -> &'static [Motive] {
        &[Motive { reason: "unready", because: "it was not ready" }]
    }

    fn terms(&self) -> Terms {
        Terms { class: DisruptionClass::Cleanup, node_is_down: true, ..Terms::GRACEFUL }
    }

    fn applies_to(&self, view: &NodeView<'_>, _: &ClusterStatus<'_>, _: &mut Output) -> bool {
        view.condition == Condition::Unready
    }

    fn check_node(&self, candidate: &Candidate<'_>, _: &mut Output) -> Result<(), KeepReason> {
        if !candidate.state.settings.scale_down_unready_enabled {
            return disabled("scale_down_unready_enabled");
        }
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
