//! What cannot wait for a survey, and the taints that are left when no drain wants them.

use std::sync::Arc;

use plimsoll_event::*;
use plimsoll_fit::NodeIndex;
use plimsoll_model::*;
use plimsoll_state::{Stage, State};

use super::{
    candidate::{Candidate, disabled_by},
    may_propose,
    replacement::replace,
    rules,
};
use crate::{
    ClusterStatus, Condition, Output,
    limits::{NodeCapacity, ResourceLimits},
    simulation::SchedulingSimulation,
};

/// Proposes draining nodes that are about to be reclaimed, and removing those that never worked.
pub fn propose_urgent(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    let (mut interrupted, mut startup_timed_out) = (vec![], vec![]);
    for (host, view) in status
        .nodes
        .iter()
        .enumerate()
        .filter(|(_, view)| view.startup_timed_out || view.interrupted)
    {
        if view.condition == Condition::Leaving || state.work.drains.contains_key(&view.node.name) {
            continue;
        }
        let Ok(mut candidate) = Candidate::new(status, NodeIndex(host), out) else { continue };
        if view.interrupted {
            candidate.movers.retain(|pod| {
                rules::blocker(state, pod, DisruptionReason::Interruption).is_none()
                    && !has_machine_coming(state, pod)
            });
            interrupted.push(candidate);
        } else if candidate.is_empty && disabled_by(state).is_none() {
            startup_timed_out.push(candidate);
        }
    }
    if !state.settings.policy.enabled
        || interrupted.len() + startup_timed_out.len() == 0
        || !may_propose(state, out)
    {
        return;
    }
    let mut floors = ResourceLimits::floors(status, Stage::Waiting);
    startup_timed_out.retain(|dead| {
        floors.take(&floors.usage(NodeCapacity::of_node(status, dead.view))).is_ok()
    });
    let mut moves = vec![];
    if !startup_timed_out.is_empty() {
        let (nodes, saving) = (
            startup_timed_out.iter().map(|dead| dead.name().clone()).collect(),
            startup_timed_out.iter().map(|dead| dead.group.price).sum(),
        );
        moves.push(Disruption {
            kind: DisruptionReason::NeverReady,
            nodes,
            new_nodes: vec![],
            transfers: vec![],
            saving,
        });
    }
    if !interrupted.is_empty() {
        let mut simulation = SchedulingSimulation::new(
            status,
            interrupted.iter().flat_map(|source| &source.movers).map(|&pod| &**pod),
        );
        simulation.open.retain(|host| {
            status.nodes.get(host.0).is_some_and(|view| view.condition == Condition::Ready)
        });
        moves.extend(replace(
            simulation,
            DisruptionReason::Interruption,
            &interrupted.iter().collect::<Vec<_>>(),
            None,
        ));
    }
    for mut planned in moves {
        if state.halted {
            planned.new_nodes.clear();
        }
        out.emit(Event::DisruptionProposed { disruption: Arc::new(planned) });
    }
}

/// Whether a drain that was given up has already bought for the pod.
fn has_machine_coming(state: &State, pod: &Pod) -> bool {
    let bought = state.work.reservations.values().filter(|reservation| reservation.group.is_some());
    let urgent =
        bought.filter(|reservation| reservation.serves == Some(DisruptionReason::Interruption));
    urgent
        .flat_map(|reservation| &reservation.planned_pods)
        .any(|planned| planned.pod.uid == pod.uid)
}

pub fn tidy_taints(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    let is_soft = |action: &&Action| {
        matches!(action, Action::Mark { marking: Marking::SoftTaint | Marking::SoftUntaint, .. })
    };
    let (most, in_flight) = (
        state.settings.max_bulk_soft_taint_count as usize,
        state.work.intents.values().filter(is_soft).count(),
    );
    let mut soft_changes = most.max(1).saturating_sub(in_flight);
    let idle = status.nodes.iter().filter(|view| {
        view.condition != Condition::Leaving && !state.work.drains.contains_key(&view.node.name)
    });
    for view in idle.filter(|_| !state.settings.dry_run) {
        let (node, is_ours) = (view.node, view.group.is_some());
        if node.marks.draining || (is_ours && node.has_taint(DRAIN_TAINT)) {
            // With no record of the drain, its machine may be on its way out without the cloud saying so yet.
            if view.state.abandoned.is_some_and(|(at, _)| at >= state.started)
                || out.due_or_requeue(state.started + state.settings.settling_time)
            {
                out.mark(state, view.state, Marking::Untaint);
            }
            continue;
        }
        let wanted = view.state.unneeded_since.is_some() && most > 0;
        let touched = is_ours || view.state.marked.is_some();
        if touched && soft_changes > 0 && wanted != node.has_taint(CANDIDATE_TAINT) {
            soft_changes -= usize::from(out.mark(
                state,
                view.state,
                if wanted { Marking::SoftTaint } else { Marking::SoftUntaint },
            ));
        }
    }
}
