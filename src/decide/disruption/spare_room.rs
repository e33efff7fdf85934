//! Keeps scale-down from taking room that the estimator would then buy back.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    demand::{Demand, Room, Source, Want},
    simulation::{Placed, SchedulingSimulation, real_pods},
};
use plimsoll_event::KeepReason;
use plimsoll_fit::{NodeIndex, admits};
use plimsoll_model::{Pod, Resources};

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
                let pieces = pieces_on(simulation, &need.room, host, &Resources::default());
                if pieces > 0 {
                    need.pieces.insert(host, pieces);
                    need.total += pieces;
                }
            }
        }
    }

    /// Makes these new nodes count too.
    pub fn add(&mut self, hosts: impl IntoIterator<Item = NodeIndex>) {
        self.hosts.extend(hosts);
    }

    /// The room that must be there before the scheduler places `unsteered` as it sees fit.
    pub fn needed(
        &self,
        simulation: &SchedulingSimulation<'_>,
        unsteered: &[&Pod],
    ) -> Vec<(Source, Room)> {
        let with_margin = |need: &Need| {
            let count = need.room.count + need.most_spoilt(simulation, unsteered);
            (need.source, Room { count, ..need.room.clone() })
        };
        self.needs.iter().map(with_margin).collect()
    }

    /// Fails unless there is that much.
    pub fn check_before(
        &self,
        simulation: &SchedulingSimulation<'_>,
        unsteered: &[&Pod],
    ) -> Result<(), KeepReason> {
        self.needs.iter().try_for_each(|need| need.check(simulation, unsteered))
    }

    /// Fails unless the room survives this placement, and the scheduler's changes to it.
    ///
    /// The scheduler may give a successor any open node before the pinner binds it. That frees its
    /// planned place, and so mostly just moves the spare room. It uses the room up if that place does
    /// not count as such. And if it takes an empty node, the same move could be made for ever.
    pub fn check_after(
        &self,
        simulation: &SchedulingSimulation<'_>,
        placed: &[Placed],
    ) -> Result<(), KeepReason> {
        let real = || placed.iter().filter(|to| to.source == Source::Pods);
        let snapshot = &simulation.snapshot;
        self.needs.iter().try_for_each(|need| {
            let destinations: BTreeSet<_> = real().map(|to| to.host).collect();
            let is_empty = |host: &NodeIndex| {
                let view = simulation.view(*host).filter(|_| !destinations.contains(host));
                view.is_some_and(|view| view.is_unused(simulation.status.state))
            };
            let empty: Vec<_> = need.pieces.keys().copied().filter(is_empty).collect();
            let could_stray = |to: &&Placed| {
                !counts(simulation, &need.room, to.host)
                    || empty.iter().any(|&host| {
                        snapshot.free(host).holds(&to.pod.spec.requests)
                            && admits(snapshot.node(host), &to.pod.spec)
                    })
            };
            let strays: Vec<_> = real().filter(could_stray).collect();
            let mut freed = BTreeMap::<_, Resources>::new();
            strays
                .iter()
                .for_each(|to| *freed.entry(to.host).or_default() += &to.pod.spec.requests);
            let regained = freed.iter().map(|(&host, more)| {
                let before = need.pieces.get(&host).copied().unwrap_or(0);
                pieces_on(simulation, &need.room, host, more).saturating_sub(before)
            });
            let total = need.total + regained.sum::<usize>();
            let is_short =
                total < need.room.count + need.most_spoilt(simulation, &real_pods(strays));
            if is_short { Err(need.source.keep_reason()) } else { Ok(()) }
        })
    }

    pub fn is_wanted(&self) -> bool {
        !self.needs.is_empty()
    }
}

impl Need {
    fn check(
        &self,
        simulation: &SchedulingSimulation<'_>,
        pods: &[&Pod],
    ) -> Result<(), KeepReason> {
        let is_short = self.total < self.room.count + self.most_spoilt(simulation, pods);
        if is_short { Err(self.source.keep_reason()) } else { Ok(()) }
    }

    /// The most pieces that these pods can spoil, wherever they land. Even a small pod spoils a
    /// whole piece, so a plan that only just leaves the room would lose it to the scheduler.
    fn most_spoilt(&self, simulation: &SchedulingSimulation<'_>, pods: &[&Pod]) -> usize {
        let mut each_alone = 0.0;
        // Pods that share a host spoil no more than their sizes add up to, and one piece.
        let mut together = self.pieces.len() as f64;
        for pod in pods {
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

/// Whether the host's free room is of the kind that is wanted.
fn counts(simulation: &SchedulingSimulation<'_>, room: &Room, host: NodeIndex) -> bool {
    simulation.is_spot(host) == room.spot
        && admits(simulation.snapshot.node(host), &room.template.spec)
}

/// How many pieces the host would have room for with `more` free.
fn pieces_on(
    simulation: &SchedulingSimulation<'_>,
    room: &Room,
    host: NodeIndex,
    more: &Resources,
) -> usize {
    let state = simulation.status.state;
    let node = simulation.snapshot.node(host);
    let piece = &room.template.spec;
    if !counts(simulation, room, host) {
        return 0;
    }
    let mut free = simulation.snapshot.free(host).clone();
    free += more;
    for pod in state.cluster.pods_on(&node.name) {
        if state.settings.is_expendable(pod) {
            free += &pod.spec.requests;
        }
    }
    let fitting = piece.requests.iter().map(|(name, size)| free.get(name).max(0) / size);
    fitting.min().unwrap_or(0) as usize
}
