//! Drains machines that the cloud is about to reclaim, and orders their replacements meanwhile.

use plimsoll_event::{Disruption, KeepReason, Terms};
use plimsoll_model::Pod;
use plimsoll_state::State;

use crate::{
    ClusterStatus, NodeView, Output,
    disruption::{
        candidate::{Candidate, disabled},
        drainability::blocker,
        method::{Method, Motive},
        replacement::Replacement,
        round::Round,
    },
    simulation::SchedulingSimulation,
};

pub struct Interruption;

impl Method for Interruption {
    fn motives(&self) -> &'static [Motive] {
        &[Motive { reason: "interruption", because: "the cloud was about to reclaim it" }]
    }

    fn terms(&self) -> Terms {
        Terms::FORCED
    }

    fn applies_to(&self, view: &NodeView<'_>, _: &ClusterStatus<'_>, _: &mut Output) -> bool {
        view.interrupted
    }

    fn check_node(&self, candidate: &Candidate<'_>, _: &mut Output) -> Result<(), KeepReason> {
        if let Some(pause) = candidate.state.full_pause() {
            return Err(KeepReason::Paused { until: pause.until });
        }
        if candidate.state.settings.policy.enabled { Ok(()) } else { disabled("policy.enabled") }
    }

    fn plan<'a>(
        &self,
        mut candidates: Vec<Candidate<'a>>,
        round: &mut Round<'a>,
        out: &mut Output,
    ) -> Vec<Disruption> {
        let status = round.status;
        let state = status.state;
        for candidate in &mut candidates {
            candidate.movers.retain(|pod| {
                blocker(state, pod, self.terms()).is_none() && !has_machine_coming(state, pod)
            });
        }
        // These pods go before pending ones, so no room is set aside for those.
        let movers = candidates.iter().flat_map(|source| &source.movers).map(|&pod| &**pod);
        // Room on a machine that is already on its way comes sooner than any that is ordered now.
        let simulation = SchedulingSimulation::new(status, movers);
        let sources: Vec<_> = candidates.iter().collect();
        let mut planned = Replacement::for_method(self).plan(simulation, &sources, round, out);
        if let Ok(disruption) = &mut planned
            && state.halted
        {
            disruption.new_nodes.clear();
        }
        planned.into_iter().collect()
    }
}

/// Whether a drain that was given up has already bought for the pod.
fn has_machine_coming(state: &State, pod: &Pod) -> bool {
    let mut reservations = state.work.reservations.values();
    reservations.any(|reservation| {
        reservation.group.is_some()
            && reservation.terms() == Some(Terms::FORCED)
            && reservation.planned_pods.iter().any(|planned| planned.pod.uid == pod.uid)
    })
}
