//! Plays out a request's orders against the expendable pods that wait.
//!
//! The request's own pods do not exist yet, so those pods get to its new nodes first. Where they
//! cannot be preempted, the next order must make up for the room that they take.

use std::{collections::VecDeque, sync::Arc};

use plimsoll_fit::NodeIndex;
use plimsoll_model::{GroupId, ObjectKey, Pod};

use super::{order::solve_whole, plan::ScaleUpPlan};
use crate::{
    demand::{Room, pods::is_pending},
    simulation::{Placed, PodGroup, SchedulingSimulation, booking::gives_way},
};

/// How the scheduler shares the waiting pods among new nodes.
#[derive(Clone, Copy)]
pub enum Landing {
    /// The nodes come one by one, and each is filled. This spoils the fewest.
    Packed,
    /// They come together, and get a pod each in turn.
    Spread,
}

/// Rules out the groups in which the request would still lack room after so many orders. If none is
/// left that will do, it returns one of the pods that are in the way.
pub fn avoid_contested<'a>(
    wanted: &ScaleUpPlan<'a>,
    rooms: &[Room],
    orders: u32,
    landing: Landing,
) -> Result<ScaleUpPlan<'a>, ObjectKey> {
    let state = wanted.simulation.status.state;
    let pending = state.cluster.unbound.values().filter(|waiting| is_pending(state, waiting));
    let staying = pending.map(|waiting| &waiting.pod);
    let staying: Vec<_> =
        staying.filter(|pod| state.settings.is_expendable(pod) && !gives_way(pod, rooms)).collect();
    let mut narrowed = wanted.clone();
    if staying.is_empty() {
        return Ok(narrowed);
    }
    let mut first = None;
    loop {
        let Err(taken) = play(&narrowed, &staying, orders, landing) else { return Ok(narrowed) };
        first = first.or(taken.first().map(|(pod, _)| pod.clone()));
        let before = narrowed.expansion.options.len();
        narrowed
            .expansion
            .options
            .retain(|option| taken.iter().all(|(_, group)| *group != option.id));
        if narrowed.expansion.options.len() == before {
            // Without such a pod, planning will say what is wrong.
            return first.map_or(Ok(narrowed), Err);
        }
    }
}

/// Fails with the pods that would displace the request's, and the groups in which they would.
fn play(
    wanted: &ScaleUpPlan<'_>,
    staying: &[&Arc<Pod>],
    orders: u32,
    landing: Landing,
) -> Result<(), Vec<(ObjectKey, GroupId)>> {
    let mut plan = wanted.clone();
    let mut fillers = plan.simulation.pod_groups(staying.iter().copied());
    let mut taken = vec![];
    for _ in 0..orders {
        (plan, _) = solve_whole(plan);
        if plan.unplaced() > 0 {
            break;
        }
        let ScaleUpPlan { mut simulation, mut expansion, machines, mut placed, .. } = plan;
        placed.retain(|one| machines.contains_key(&one.host));
        placed.iter().for_each(|one| simulation.snapshot.place(one.class, one.host, -1));
        let landed =
            land(&mut simulation, &mut fillers, machines.keys().copied().collect(), landing);
        placed.retain(|one| simulation.snapshot.fill(one.class, one.host, 1) == 0);
        if placed.is_empty() {
            return Ok(());
        }
        let group = |host| expansion.options[machines[&host]].id.clone();
        let in_the_way =
            landed.iter().filter(|one| placed.iter().any(|lost| lost.host == one.host));
        taken.extend(in_the_way.map(|one| (one.pod.key.clone(), group(one.host))));
        // Solving adds the groups that could be created, and does so again.
        expansion.options.truncate(wanted.expansion.options.len());
        plan = ScaleUpPlan::new(simulation, expansion, displaced(wanted, &placed));
    }
    Err(taken)
}

fn land(
    simulation: &mut SchedulingSimulation<'_>,
    fillers: &mut [PodGroup],
    mut hosts: VecDeque<NodeIndex>,
    landing: Landing,
) -> Vec<Placed> {
    let mut landed = vec![];
    while let Some(host) = hosts.pop_front() {
        if fillers.iter_mut().any(|pod_group| simulation.fill(pod_group, host, 1, &mut landed) > 0)
        {
            match landing {
                Landing::Packed => hosts.push_front(host),
                Landing::Spread => hosts.push_back(host),
            }
        }
    }
    landed
}

/// The request's pod sets, with only the pods that have lost their place.
fn displaced(wanted: &ScaleUpPlan<'_>, lost: &[Placed]) -> Vec<PodGroup> {
    let mut sets = wanted.pod_groups.clone();
    for set in &mut sets {
        let count = lost.iter().filter(|one| Arc::ptr_eq(&one.pod, &set.pods[0])).count();
        set.pods.truncate(count);
    }
    sets
}
