//! Looks at every node: why it stays, or since when it has not been needed.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use plimsoll_event::*;
use plimsoll_fit::NodeIndex;
use plimsoll_model::*;
use plimsoll_state::Stage;

use super::{
    candidate::{Candidate, PdbTracker, disabled_by},
    compaction, may_propose, pacing,
    relocation::{Relocator, disruption},
    replacement::replace,
};
use crate::{
    ClusterStatus, Condition, NodeView, Output,
    estimator::pending,
    headroom,
    limits::{NodeCapacity, ResourceLimits},
    simulation::{Placements, SchedulingSimulation, bulk},
    spot,
    status::startup_time,
};

pub fn survey(view: &crate::View, out: &mut Output) {
    let (state, status) = (&**view.state(), view.status());
    if state.halted || status.outage().is_some() || !may_propose(state, out) {
        return;
    }
    let mut simulation =
        SchedulingSimulation::new(status, state.cluster.pods.values().map(|pod| &**pod));
    let spoken_for = set_room_aside(&mut simulation, out);
    let mut candidates = vec![];
    for (host, view) in simulation.snapshot.hosts().zip(&status.nodes) {
        if view.condition != Condition::Leaving && !state.work.drains.contains_key(&view.node.name)
        {
            match consider(status, host, spoken_for.get(&host), out) {
                Ok(candidate) => candidates.push(candidate),
                Err(reason) => keep(view, reason, out),
            }
        }
    }
    let mut floors = ResourceLimits::floors(status, Stage::Waiting);
    if leave_for_spot_reasons(&simulation, &candidates, &floors, out) {
        return;
    }
    let unneeded = find_unneeded(&simulation, &candidates, floors.clone(), out);

    // Empty nodes are about to go, so compaction neither fills them nor counts on them.
    for (empty, _) in unneeded.iter().filter(|(candidate, _)| candidate.is_empty) {
        simulation.open.retain(|&host| host != empty.host);
        drop(floors.take(&floors.usage(NodeCapacity::of_node(status, empty.view))));
    }
    let compacting = compaction::pass(&simulation, &candidates, floors, out);
    propose_due(&simulation, &unneeded, compacting, out);
}

/// Gives pending pods and the headroom their room, and leaves only ready nodes open, fullest first.
fn set_room_aside(
    simulation: &mut SchedulingSimulation<'_>,
    out: &mut Output,
) -> BTreeMap<NodeIndex, KeepReason> {
    let (status, state) = (simulation.status, simulation.status.state);
    let mut open = std::mem::take(&mut simulation.open);
    open.sort_by_cached_key(|&host| {
        let size = bulk(&simulation.snapshot.node(host).allocatable).max(1);
        let is_unneeded =
            simulation.view(host).is_some_and(|view| view.state.unneeded_since.is_some());
        (
            is_unneeded,
            simulation.view(host).is_none(),
            bulk(simulation.snapshot.free(host)).saturating_mul(1000) / size,
        )
    });
    simulation.open = open;
    let asking = (state.cluster.unbound.values()).filter(|w| {
        pending::is_pending(state, w)
            && !simulation.reserved_for.contains(&w.pod.key)
            && pending::skip_reason(state, w, out).is_none()
    });
    let (mut pod_groups, mut placed) =
        (simulation.pod_groups(asking.map(|waiting| &waiting.pod).collect::<Vec<_>>()), vec![]);
    simulation.settle_all(&mut pod_groups, &mut placed);
    headroom::settle(simulation, &mut placed);
    simulation.open.retain(|host| {
        status.nodes.get(host.0).is_some_and(|view| view.condition == Condition::Ready)
    });

    let reason = |pod: &Pod| {
        if headroom::is_piece(pod) { KeepReason::Headroom {} } else { KeepReason::Reserved {} }
    };
    let nominated =
        state.cluster.unbound.values().filter_map(|waiting| match &waiting.pod.placement {
            Placement::Nominated(node) => Some(node),
            _ => None,
        });
    let planned = state
        .work
        .reservations
        .values()
        .filter_map(|reservation| reservation.node.as_ref())
        .chain(nominated);
    let planned =
        planned.filter_map(|node| Some((simulation.snapshot.find(node)?, KeepReason::Reserved {})));
    placed.iter().map(|(host, pod)| (*host, reason(pod))).chain(planned).collect()
}

fn consider<'a>(
    status: &'a ClusterStatus<'a>,
    host: NodeIndex,
    spoken_for: Option<&KeepReason>,
    out: &mut Output,
) -> Result<Candidate<'a>, KeepReason> {
    let (settings, candidate) = (&status.state.settings, Candidate::new(status, host, out)?);
    let disabled = disabled_by(status.state).or(match candidate.plain_kind() {
        DisruptionReason::Unready if !settings.scale_down_unready_enabled => {
            Some("scale_down_unready_enabled")
        }
        DisruptionReason::Empty if !settings.policy.node_downscaler.empty_nodes.enabled => {
            Some("policy.node_downscaler.empty_nodes.enabled")
        }
        _ => None,
    });
    if let Some(key) = disabled {
        return Err(KeepReason::Disabled { key: key.into() });
    }
    if candidate.view.condition == Condition::Starting {
        out.due_or_requeue(
            candidate.view.state.born()
                + startup_time(settings, Some(&candidate.group.state.group)),
        );
        return Err(KeepReason::Starting {});
    }
    spoken_for.cloned().map_or(Ok(candidate), Err)
}

fn keep(view: &NodeView<'_>, reason: KeepReason, out: &mut Output) {
    if view.state.kept.as_ref() != Some(&reason) {
        out.emit(Event::NodeKept { node: view.node.name.clone(), reason });
    }
}

/// The nodes that could all go together under Cluster Autoscaler's rules, with their pods' places.
fn find_unneeded<'c, 'a>(
    simulation: &SchedulingSimulation<'a>,
    candidates: &'c [Candidate<'a>],
    mut floors: ResourceLimits,
    out: &mut Output,
) -> Vec<(&'c Candidate<'a>, Placements)> {
    let (status, state) = (simulation.status, simulation.status.state);
    let (mut relocator, mut judge, mut unneeded) =
        (Relocator::new(simulation.clone()), PdbTracker::new(state), vec![]);
    let mut order: Vec<_> = candidates.iter().collect();
    // Nodes whose clock is running come first, so that it keeps running.
    order.sort_by_cached_key(|candidate| {
        let load = candidate
            .movers
            .iter()
            .fold(0_i64, |sum, pod| sum.saturating_add(bulk(&pod.spec.requests)));
        let since = candidate.view.state.unneeded_since.unwrap_or(Timestamp::NEVER);
        (
            candidate.view.condition == Condition::Ready,
            !candidate.is_empty,
            since,
            load,
            Reverse(candidate.group.price),
        )
    });
    for candidate in order {
        let usage = floors.usage(NodeCapacity::of_node(status, candidate.view));
        let timed = candidate.is_empty
            && state.settings.policy.node_downscaler.empty_nodes.delay_seconds.is_some();
        let verdict = (if timed { Ok(()) } else { candidate.check_utilization(state) })
            .and_then(|()| candidate.check_pods(state, &judge, candidate.plain_kind(), out))
            .and_then(|()| {
                floors
                    .passed_by(&usage, 1)
                    .map_or(Ok(()), |limit| Err(KeepReason::AtMinimum(limit)))
            })
            .and_then(|()| relocator.relocate(candidate));
        match verdict {
            Ok(placed) => {
                drop(floors.take(&usage));
                judge.spend(state, candidate);
                unneeded.push((candidate, placed));
                if candidate.view.state.unneeded_since.is_none() {
                    out.emit(Event::NodeUnneeded { node: candidate.name().clone() });
                }
            }
            Err(reason) => keep(candidate.view, reason, out),
        }
    }
    unneeded
}

fn propose_due(
    simulation: &SchedulingSimulation<'_>,
    unneeded: &[(&Candidate<'_>, Placements)],
    compacting: bool,
    out: &mut Output,
) {
    let (status, state) = (simulation.status, simulation.status.state);
    let active = state
        .work
        .drains
        .values()
        .filter(|drain| drain.stage < Stage::Removing)
        .collect::<Vec<_>>();
    let mut removals =
        (state.settings.max_scale_down_parallelism as usize).saturating_sub(active.len());
    let draining = active.iter().filter(|drain| !drain.planned.is_empty()).count();
    let mut drains =
        if compacting { 0 } else { pacing::drain_cap(state, out).nodes().saturating_sub(draining) };
    let due: Vec<_> = unneeded
        .iter()
        .filter(|(c, _)| status.due(c.view).is_some_and(|(at, _)| out.due_or_requeue(at)))
        .collect();
    for (candidate, placed) in &due {
        // A group that is sold whole is given back whole.
        let group = candidate.group;
        let all_due = || {
            due.iter().filter(|(other, _)| other.group.id == group.id && other.is_empty).count()
                as u32
                + status.claimed(group, Stage::Waiting)
                >= group.members
        };
        if removals == 0
            || (!candidate.is_empty && drains == 0)
            || (group.state.group.options.all_or_nothing && !all_due())
        {
            continue;
        }
        removals -= 1;
        drains -= usize::from(!candidate.is_empty);
        out.emit(Event::DisruptionProposed {
            disruption: Arc::new(disruption(
                simulation,
                candidate.plain_kind(),
                &[candidate],
                placed,
            )),
        });
    }
}

/// Proposes leaving one machine that is at risk, or one backup that spot can now stand in for.
fn leave_for_spot_reasons<'a>(
    simulation: &SchedulingSimulation<'a>,
    candidates: &[Candidate<'a>],
    floors: &ResourceLimits,
    out: &mut Output,
) -> bool {
    let (status, state) = (simulation.status, simulation.status.state);
    let backups = &state.settings.policy.spot_instances.spot_backups;
    let mut reason = |view: &NodeView<'_>| {
        let group = status.group_of(view)?.state;
        if spot::is_at_risk(state, group, group.machines.get(&view.node.machine)?) {
            return Some(DisruptionReason::AtRisk);
        }
        let is_backup = matches!(view.state.bought, Some((_, Purpose::SpotBackup)))
            || view.node.labels.get(spot::FALLBACK_LABEL).is_some();
        let tried = view.state.abandoned.map_or(view.state.born(), |(at, _)| at);
        (backups.enabled
            && is_backup
            && out.due_or_requeue(
                tried + Span::secs(backups.spot_backup_restore_rate_seconds.into()),
            ))
        .then_some(DisruptionReason::SpotRestore)
    };
    let leavers: Vec<_> = candidates
        .iter()
        .filter(|c| !c.movers.is_empty())
        .filter_map(|c| Some((reason(c.view)?, c)))
        .collect();
    let moving = state.work.drains.values().filter(|drain| drain.kind.is_steered()).count();
    if leavers.is_empty() || moving >= pacing::drain_cap(state, out).nodes() {
        return false;
    }
    state.backoffs.values().for_each(|backoff| _ = out.due_or_requeue(backoff.until));
    let (mut simulation, judge) = (simulation.clone(), PdbTracker::new(state));
    simulation.open.retain(|&host| !leavers.iter().any(|(_, leaver)| leaver.host == host));
    let planned = leavers.iter().find_map(|&(kind, leaver)| {
        let pointless = kind == DisruptionReason::SpotRestore
            && !leaver.movers.iter().any(|pod| spot::wants_spot(state, &pod.spec));
        let at_floor = floors
            .passed_by(&floors.usage(NodeCapacity::of_node(status, leaver.view)), 1)
            .is_some();
        leaver.check_pods(state, &judge, kind, out).ok().filter(|()| !pointless && !at_floor)?;
        replace(simulation.clone(), kind, &[leaver], None)
    });
    planned
        .map(|planned| out.emit(Event::DisruptionProposed { disruption: Arc::new(planned) }))
        .is_some()
}
