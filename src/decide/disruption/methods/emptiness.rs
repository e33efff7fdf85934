//! Removes nodes that have had no pod to evict for long enough.

use plimsoll_event::{Disruption, DisruptionClass, KeepReason, Terms};

use crate::{
    ClusterStatus, Condition, NodeView, Output,
    disruption::{
        candidate::{Candidate, disabled, is_empty},
        method::{Method, Motive},
        round::Round,
        unneeded,
    },
};

pub struct Emptiness;

impl Method for Emptiness {
    fn motives(&self) -> &'static [Motive] {
        &[Motive { reason: "empty", because: "it was empty" }]
    }

    fn terms(&self) -> Terms {
        Terms { class: DisruptionClass::Cleanup, ..Terms::GRACEFUL }
    }

    fn applies_to(&self, view: &NodeView<'_>, status: &ClusterStatus<'_>, _: &mut Output) -> bool {
        view.condition != Condition::Unready && is_empty(status.state, view)
    }

    fn check_node(&self, candidate: &Candidate<'_>, _: &mut Output) -> Result<(), KeepReason> {
        if !candidate.state.settings.policy.node_downscaler.empty_nodes.enabled {
            return disabled("policy.node_downscaler.empty_nodes.enabled");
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
