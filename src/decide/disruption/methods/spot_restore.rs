//! Moves pods from on-demand backups back to spot machines, one node at a time.

use plimsoll_event::{Disruption, Purpose, Terms};
use plimsoll_model::Span;

use crate::{
    ClusterStatus, NodeView, Output,
    disruption::{
        candidate::Candidate,
        drainability::{Role, role},
        method::{Method, Motive},
        replacement::Replacement,
        round::Round,
    },
    spot,
};

pub struct SpotRestore;

impl Method for SpotRestore {
    fn motives(&self) -> &'static [Motive] {
        &[Motive { reason: "spot_restore", because: "its pods could go back to spot machines" }]
    }

    fn terms(&self) -> Terms {
        Terms::PINNED
    }

    fn applies_to(
        &self,
        view: &NodeView<'_>,
        status: &ClusterStatus<'_>,
        out: &mut Output,
    ) -> bool {
        let state = status.state;
        let backups = &state.settings.policy.spot_instances.spot_backups;
        if !backups.enabled {
            return false;
        }
        let is_backup = matches!(view.state.bought, Some((_, Purpose::SpotBackup)))
            || view.node.labels.get(spot::FALLBACK_LABEL).is_some();
        let mut pods = state.cluster.pods_on(&view.node.name).iter();
        if !is_backup
            || !pods
                .any(|pod| role(state, pod) == Role::Mover && spot::wants_spot(state, &pod.spec))
        {
            return false;
        }
        let last_try = view.state.drain_abandoned.unwrap_or(view.state.born());
        out.due_or_requeue(last_try + Span::secs(backups.spot_backup_restore_rate_seconds.into()))
    }

    fn plan<'a>(
        &self,
        candidates: Vec<Candidate<'a>>,
        round: &mut Round<'a>,
        out: &mut Output,
    ) -> Vec<Disruption> {
        Replacement { onto_spot: true, ..Replacement::for_method(self) }.first_of(
            &candidates,
            round,
            out,
        )
    }
}
