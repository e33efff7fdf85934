//! Compaction: emptying nodes whatever their utilisation, and swapping them for cheaper ones.

use std::sync::Arc;

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::State;

use super::{
    candidate::{Candidate, PdbTracker},
    pacing,
    relocation::{Relocator, disruption},
    replacement::replace,
    rules::as_owner,
};
use crate::{
    Condition, Output,
    limits::{NodeCapacity, ResourceLimits},
    simulation::SchedulingSimulation,
};

/// All of a move's nodes are tainted at its start, so a move is only so many turns of drains long.
const TURNS_MAX: usize = 5;
const REPLACED_MAX: usize = 50;
/// A node that a replacement bought, or moved pods to, is not emptied again this soon.
const REPLACEMENT_LIFE: Span = Span::minutes(30);
/// When no set of nodes pays, this many are tried on their own.
const SINGLES: usize = 5;

/// Returns whether compaction has the floor, so that no other drain of pods should start.
pub fn pass<'a>(
    simulation: &SchedulingSimulation<'a>,
    candidates: &[Candidate<'a>],
    mut floors: ResourceLimits,
    out: &mut Output,
) -> bool {
    let (status, state) = (simulation.status, simulation.status.state);
    let (evictor, work) = (&state.settings.policy.node_downscaler.evictor, &state.work);
    if !evictor.enabled {
        return false;
    }
    let moving = work.drains.values().filter(|drain| drain.kind.is_steered()).count();
    let cap = pacing::drain_cap(state, out);
    let room = cap
        .budgeted()
        .map_or(if moving == 0 { usize::MAX } else { 0 }, |cap| cap.saturating_sub(moving));
    if room == 0 || in_flux(state, out) {
        return !evictor.dry_run;
    }
    // A pass goes on for as long as its moves succeed.
    let succeeded =
        |since| status.groups.iter().any(|group| group.state.last_removed > Some(since));
    if !work.compacted.is_none_or(|at| {
        (work.compacting && succeeded(at)) || out.due_or_requeue(at + evictor.cycle_interval)
    }) {
        return moving > 0;
    }

    let judge = PdbTracker::new(state);
    let mut eligible: Vec<_> = (candidates.iter())
        .filter(|candidate| {
            is_ripe(simulation, candidate, out)
                && candidate.check_pods(state, &judge, DisruptionReason::Compaction, out).is_ok()
        })
        .map(|candidate| (thrift(state, candidate), candidate))
        .collect();
    if eligible.is_empty() {
        return moving > 0;
    }
    eligible.sort_by(|one, other| one.0.total_cmp(&other.0));
    let eligible: Vec<_> = eligible.into_iter().map(|(_, candidate)| candidate).collect();
    let mut options =
        vec![compact(simulation, &eligible, floors.clone(), room.min(cap.nodes() * TURNS_MAX))];
    if evictor.replace_nodes {
        let above_floor = |source: &&Candidate<'_>| {
            floors.take(&floors.usage(NodeCapacity::of_node(status, source.view))).is_ok()
        };
        let worst: Vec<_> = eligible.into_iter().filter(above_floor).take(REPLACED_MAX).collect();
        options.push(swap(simulation, &worst, room));
    }
    let best = options.into_iter().flatten().rev().max_by_key(|option| option.saving).map(Arc::new);
    let proposed = best.is_some() && !evictor.dry_run;
    out.emit(match best {
        Some(disruption) if proposed => Event::DisruptionProposed { disruption },
        Some(disruption) if disruption.nodes != work.suggested => {
            Event::DisruptionSuggested { disruption }
        }
        _ => Event::CompactionPassed {},
    });
    proposed || moving > 0
}

/// While much of the workload is being rescaled, a move would be planned on half the change.
fn in_flux(state: &State, out: &mut Output) -> bool {
    let cycle = state.settings.policy.node_downscaler.evictor.cycle_interval;
    let owners = state
        .cluster
        .objects
        .iter()
        .filter(|(id, _)| id.kind != Kind::Job)
        .filter_map(|(_, entry)| as_owner(entry));
    let changes: Vec<_> =
        owners.filter(|(owner, _)| owner.desired > 0).map(|(_, changed)| changed).collect();
    let recent = changes.iter().filter(|&&changed| state.now < changed + cycle.times(5)).count();
    recent * 4 > changes.len()
        && changes
            .iter()
            .max()
            .is_some_and(|&last| !out.due_or_requeue(last.max(state.cluster.relieved) + cycle))
}

fn is_ripe(
    simulation: &SchedulingSimulation<'_>,
    candidate: &Candidate<'_>,
    out: &mut Output,
) -> bool {
    let evictor = &simulation.status.state.settings.policy.node_downscaler.evictor;
    let replaced = matches!(candidate.view.state.bought, Some((_, Purpose::Replacement)));
    let grace = Span::minutes(evictor.node_grace_period_minutes.into()).max(if replaced {
        REPLACEMENT_LIFE
    } else {
        Span::ZERO
    });
    candidate.view.condition == Condition::Ready
        && !candidate.is_empty
        && !candidate.group.state.group.options.all_or_nothing
        && (!evictor.scoped_mode || candidate.group.state.group.created_as.is_some())
        && out.due_or_requeue(candidate.view.state.born() + grace)
        && candidate.view.state.received.is_none_or(|at| out.due_or_requeue(at + REPLACEMENT_LIFE))
        && simulation
            .status
            .cooldown(Some(candidate.group))
            .is_none_or(|(until, _)| out.due_or_requeue(until))
}

/// What a node's pods are worth at list rates, for each unit of its price.
fn thrift(state: &State, candidate: &Candidate<'_>) -> f64 {
    let prices = &state.settings.prices;

    candidate.movers.iter().map(|pod| prices.at_rates(&pod.spec.requests)).sum::<f64>()
        / candidate.group.price.0.max(1) as f64
}

/// Empties up to `most` nodes onto the others.
fn compact<'a>(
    simulation: &SchedulingSimulation<'a>,
    eligible: &[&Candidate<'a>],
    mut floors: ResourceLimits,
    most: usize,
) -> Option<Disruption> {
    let mut relocator = Relocator::new(simulation.clone());
    let (mut sources, mut placed) = (vec![], vec![]);
    for &candidate in eligible {
        let usage = floors.usage(NodeCapacity::of_node(simulation.status, candidate.view));
        if sources.len() < most
            && floors.passed_by(&usage, 1).is_none()
            && let Ok(more) = relocator.relocate(candidate)
        {
            drop(floors.take(&usage));
            sources.push(candidate);
            placed.extend(more);
        }
    }
    (!sources.is_empty())
        .then(|| disruption(simulation, DisruptionReason::Compaction, &sources, &placed))
}

/// Tries replacing ever smaller sets of the most wasteful nodes, and returns the best.
fn swap<'a>(
    simulation: &SchedulingSimulation<'a>,
    worst: &[&Candidate<'a>],
    most: usize,
) -> Option<Disruption> {
    let margin = simulation
        .status
        .state
        .settings
        .policy
        .node_downscaler
        .evictor
        .min_saving_percentage
        .min(100);
    let attempt = |sources: &[&Candidate<'a>]| {
        let price: Price = sources.iter().map(|source| source.group.price).sum();
        let budget = Price(price.0 / 100 * u64::from(100 - margin));
        let planned =
            replace(simulation.clone(), DisruptionReason::Replacement, sources, Some(budget))?;
        // Of two savings that are nearly equal, the one that disturbs less wins.
        Some((planned.saving.saturating_sub(Price(price.0 / 200)), planned))
    };
    let all = worst.len().min(most);
    let mut sizes: Vec<_> = [8, 7, 6, 4, 2, 1]
        .iter()
        .map(|eighths| all * eighths / 8)
        .chain([3, 2])
        .filter(|size| (2..=all).contains(size))
        .collect();
    sizes.sort_unstable();
    sizes.dedup();
    let sets = sizes.into_iter().map(|size| &worst[..size]).chain(worst.chunks(1).take(SINGLES));
    sets.filter_map(attempt).max_by_key(|(merit, _)| *merit).map(|(_, planned)| planned)
}
