//! Keeps scale-down from taking room that the estimator would then buy back.

use std::collections::{BTreeMap, BTreeSet};

use super::candidate::Candidate;
use crate::{
    demand::{Demand, Room, Source, Want},
    simulation::SchedulingSimulation,
};
use plimsoll_event::KeepReason;
use plimsoll_fit::{NodeIndex, admits};

/// The demand for spare room, as far as it is met now. Whoever changes a host in the simulation
/// calls [`Self::recount`], so that trying one node does not mean counting every other.
#[derive(Clone, Default)]
pub struct SpareRoom {
    needs: Vec<Need>,
    /// The hosts that count, those on their way included.
    hosts: BTreeSet<NodeIndex>,
}

#[derive(Clone)]
struct Need {
    source: Source,
    room: Room,
    /// How many pieces each host has room for, if any.
    pieces: BTreeMap<NodeIndex, usize>,
    total: usize,
}

impl SpareRoom {
    pub fn new(simulation: &SchedulingSimulation<'_>, demands: Vec<Demand>) -> Self {
        let mut spare = Self::default();
        for Demand { source, want } in demands {
            if let Want::Room(room) = want {
                spare.needs.push(Need { source, room, pieces: BTreeMap::new(), total: 0 });
            }
        }
        if !spare.needs.is_empty() {
            spare.hosts = simulation.held.iter().chain(&simulation.open).copied().collect();
            spare.recount(simulation, spare.hosts.clone());
        }
        // What is missing already is for the estimator to buy, and keeps no node.
        for need in &mut spare.needs {
            need.room.count = need.room.count.min(need.total);
        }
        spare.needs.retain(|need| need.room.count > 0);
        spare
    }

    pub fn recount(
        &mut self,
        simulation: &SchedulingSimulation<'_>,
        changed: impl IntoIterator<Item = NodeIndex>,
    ) {
        for host in changed.into_iter().filter(|host| self.hosts.contains(host)) {
            for need in &mut self.needs {
                need.total -= need.pieces.remove(&host).unwrap_or(0);
                let pieces = pieces_on(simulation, &need.room, host);
                if pieces > 0 {
                    need.pieces.insert(host, pieces);
                    need.total += pieces;
                }
            }
        }
    }

    /// The room that must be there before the sources' pods land. The scheduler gives a successor
    /// any open node that it fits before the pinner can bind it, so no plan is counted on.
    pub fn needed(
        &self,
        simulation: &SchedulingSimulation<'_>,
        sources: &[&Candidate<'_>],
    ) -> Vec<(Source, Room)> {
        let with_margin = |need: &Need| {
            let count = need.room.count + need.most_spoilt(simulation, sources);
            (need.source, Room { count, ..need.room.clone() })
        };
        self.needs.iter().map(with_margin).collect()
    }

    pub fn check(
        &self,
        simulation: &SchedulingSimulation<'_>,
        sources: &[&Candidate<'_>],
    ) -> Result<(), KeepReason> {
        let is_short =
            |need: &&Need| need.total < need.room.count + need.most_spoilt(simulation, sources);
        self.needs.iter().find(is_short).map_or(Ok(()), |need| Err(need.source.keep_reason()))
    }
}

impl Need {
    /// The most pieces that the sources' pods can spoil, wherever they land. Even a small pod spoils a
    /// whole piece, so a plan that only just leaves the room would lose it to the scheduler.
    fn most_spoilt(
        &self,
        simulation: &SchedulingSimulation<'_>,
        sources: &[&Candidate<'_>],
    ) -> usize {
        let mut each_alone = 0.0;
        // Pods that share a host spoil no more than their sizes add up to, and one piece.
        let mut together = self.pieces.len() as f64;
        for pod in sources.iter().flat_map(|source| &source.movers) {
            if self.pieces.keys().any(|&host| admits(simulation.snapshot.node(host), &pod.spec)) {
                let sizes = self.room.template.spec.requests.iter();
                let shares =
                    sizes.map(|(name, size)| pod.spec.requests.get(name) as f64 / size as f64);
                let pieces = shares.fold(0.0, f64::max);
                each_alone += pieces.ceil();
                together += pieces;
            }
        }
        self.total.min(f64::min(each_alone, together.ceil()) as usize)
    }
}

fn pieces_on(simulation: &SchedulingSimulation<'_>, room: &Room, host: NodeIndex) -> usize {
    let state = simulation.status.state;
    let node = simulation.snapshot.node(host);
    let piece = &room.template.spec;
    if simulation.is_spot(host) != room.spot || !admits(node, piece) {
        return 0;
    }
    let mut free = simulation.snapshot.free(host).clone();
    for pod in state.cluster.pods_on(&node.name) {
        if state.settings.is_expendable(pod) {
            free += &pod.spec.requests;
        }
    }
    let fitting = piece.requests.iter().map(|(name, size)| free.get(name).max(0) / size);
    fitting.min().unwrap_or(0) as usize
}
