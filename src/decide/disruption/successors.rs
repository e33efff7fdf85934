//! Follows the pods that take the place of those that a disruption evicts.

use std::sync::Arc;

use plimsoll_event::AbandonReason;
use plimsoll_model::{NodeName, Placement, Pod, Timestamp};
use plimsoll_state::{Drain, Stage, State, Unbound};

use super::{
    availability::warming_workload,
    drainability::{Role, role},
};
use crate::{Output, simulation::planned_pod::PlannedPodStatus};

/// The drains of the same disruption, this one included.
pub fn siblings<'a>(
    state: &'a State,
    drain: &Drain,
) -> impl Iterator<Item = (&'a NodeName, &'a Arc<Drain>)> + use<'a> {
    let proposal = drain.proposal;
    state.work.drains.iter().filter(move |(_, other)| other.proposal == proposal)
}

/// The successors of the disruption's pods that have no node yet, each with the node that its
/// predecessor was on.
pub fn unbound<'a>(state: &'a State, drain: &Drain) -> Vec<(Option<&'a NodeName>, &'a Unbound)> {
    let mut successors = vec![];
    if !drain.terms().replacement_first {
        return successors;
    }
    for (&id, reservation) in state.work.reservations_of(drain.proposal) {
        for (index, planned) in reservation.planned_pods.iter().enumerate() {
            if let Some(PlannedPodStatus::Waiting(waiting)) =
                PlannedPodStatus::of(state, id, reservation, index)
            {
                successors.push((planned.pod.node(), waiting));
            }
        }
    }
    successors
}

/// Fails, for every drain of the disruption, once a successor has found no node or has not become
/// Ready in time. Giving the drained nodes back is quicker than buying one.
pub fn check(state: &State, drain: &Drain, out: &mut Output) -> Result<(), AbandonReason> {
    let policy = &state.settings.policy.node_downscaler;
    for (_, waiting) in unbound(state, drain) {
        // One that has preempted others has its place, and waits only for them to stop.
        let timeout = match waiting.pod.placement {
            Placement::Nominated(_) => policy.rollout_timeout.max(policy.successor_timeout),
            _ => policy.successor_timeout,
        };
        if out.due_or_requeue(free_since(state, drain, waiting) + timeout) {
            return Err(AbandonReason::PlanMissed { pod: waiting.pod.key.clone() });
        }
    }
    for (_, other) in siblings(state, drain).filter(|(_, other)| other.stage == Stage::Evicting) {
        if out.due_or_requeue(other.progressed.max(other.pod_left) + policy.rollout_timeout)
            && let Some(owner) = warming_workload(state, other)
        {
            return Err(AbandonReason::SuccessorsNotReady { owner });
        }
    }
    Ok(())
}

/// From when a successor has only the plan to blame for having no node. Anti-affinity, a volume
/// or a shared device can keep it out for as long as its predecessor is stopping.
fn free_since(state: &State, drain: &Drain, waiting: &Unbound) -> Timestamp {
    let pod = &waiting.pod;
    if pod.spec.anti_affinity.is_empty() && pod.claims.is_empty() && !pod.spec.shares_devices() {
        return waiting.since;
    }
    let gone_by = |other: &Arc<Pod>| match role(state, other) {
        Role::Terminating(overdue) if other.owner == pod.owner => Some(overdue),
        _ => None,
    };
    let ends = siblings(state, drain).flat_map(|(node, other)| {
        state.cluster.pods_on(node).iter().filter_map(gone_by).chain([other.pod_left])
    });
    ends.fold(waiting.since, Timestamp::max)
}
