//! Keeps scale-down from taking room that the estimator would then buy back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    demand::{Demand, Room, Source, Want},
    simulation::{Placed, PodGroup, SchedulingSimulation, real_pods},
};
use plimsoll_event::KeepReason;
use plimsoll_fit::{NodeIndex, admits};
use plimsoll_model::{DRAIN_TAINT, Pod, Resources};

type BoundPod = (NodeIndex, Arc<Pod>);

/// The demand for spare room, as far as it is met now. Whoever changes a host in the simulation
/// calls [`Self::recount`], so that trying one node does not mean counting every other.
#[derive(Clone, Default)]
pub struct SpareRoom {
    needs: Vec<Need>,
    /// The hosts that count, those on their way included.
    hosts: BTreeSet<NodeIndex>,
    /// Set if counting each need's pieces is not enough, so that they must be placed: the expendable
    /// pods, whose room is spare.
    expendable: Option<Arc<[BoundPod]>>,
}

#[derive(Clone)]
struct Need {
    source: Source,
    room: Room,
    /// How many pieces each host has room for, if any.
    pieces: BTreeMap<NodeIndex, usize>,
    total: usize,
    /// Where a CapacityBuffer's chunks are. Unlike other spare room they have pods' rules, such as
    /// anti-affinity, which counting cannot check. So they stand in the simulation.
    chunks: BTreeMap<NodeIndex, usize>,
}

impl SpareRoom {
    pub fn new(simulation: &mut SchedulingSimulation<'_>, demands: Vec<Demand>) -> Self {
        let mut spare = Self::default();
        for Demand { source, want } in demands {
            if let Want::Room(room) = want {
                let (pieces, chunks) = Default::default();
                let mut need = Need { source, room, pieces, total: 0, chunks };
                if source == Source::Buffer {
                    need.room.count = need.place_chunks(simulation);
                }
                spare.needs.push(need);
            }
        }
        if !spare.needs.is_empty() {
            spare.hosts = simulation.held.iter().chain(&simulation.open).copied().collect();
            spare.recount(simulation, spare.hosts.clone());
        }
        if spare.must_be_placed() {
            let state = simulation.status.state;
            let hosts = simulation.snapshot.hosts().zip(&simulation.status.nodes);
            let pods = hosts.flat_map(|(host, view)| {
                let pods = state.cluster.pods_on(&view.node.name).iter();
                pods.filter(|pod| state.settings.is_expendable(pod)).map(move |p| (host, p.clone()))
            });
            spare.expendable = Some(pods.collect());
        }
        // What is missing already is for the estimator to buy, and keeps no node.
        for (left_over, need) in spare.left_over(simulation).into_iter().zip(&mut spare.needs) {
            need.room.count -= left_over;
        }
        for need in &mut spare.needs {
            need.room.count = need.room.count.min(need.total);
        }
        spare.needs.retain(|need| need.room.count > 0);
        spare
    }

    /// Whether needs compete for one host's room, or other pods can bar their pieces from it.
    fn must_be_placed(&self) -> bool {
        let needs = || self.needs.iter().filter(|need| need.source != Source::Buffer);
        let competes = |spot| needs().filter(|n| n.room.spot != Some(spot)).count() > 1;
        let has_rules = |Need { room, .. }: &Need| {
            let spec = &room.template.spec;
            room.template.labels != Default::default()
                || !(spec.host_ports.is_empty() && spec.spread.is_empty())
                || !(spec.affinity.is_empty() && spec.anti_affinity.is_empty())
        };
        competes(false) || competes(true) || needs().any(has_rules)
    }

    /// How many pieces of each need find no place when all are placed as the estimator places them.
    /// Empty if counting is enough.
    fn left_over(&self, simulation: &SchedulingSimulation<'_>) -> Vec<usize> {
        let Some(expendable) = &self.expendable else { return vec![] };
        let mut trial = simulation.clone();
        trial.open = self.hosts.iter().copied().filter(|&h| !is_going(simulation, h)).collect();
        expendable.iter().for_each(|(host, pod)| trial.put(pod, *host, -1));
        let place = |&Need { source, ref room, .. }: &Need| {
            // Its chunks stand in the simulation already.
            if source == Source::Buffer {
                return 0;
            }
            let class = trial.snapshot.class_of(&room.template);
            let pods = vec![room.template.clone(); room.count];
            let mut pieces = PodGroup { source, class, pods, spot: room.spot };
            trial.place(&mut pieces, &mut vec![]);
            pieces.pods.len()
        };
        self.needs.iter().map(place).collect()
    }

    pub fn recount(
        &mut self,
        simulation: &SchedulingSimulation<'_>,
        changed: impl IntoIterator<Item = NodeIndex>,
    ) {
        for host in changed.into_iter().filter(|host| self.hosts.contains(host)) {
            for need in &mut self.needs {
                need.total -= need.pieces.remove(&host).unwrap_or(0);
                let pieces = need.pieces_on(simulation, host, &Resources::default());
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
            let staying = need.chunks.iter().filter(|(host, _)| need.pieces.contains_key(host));
            let count = need.room.count + need.most_spoilt(simulation, unsteered);
            let count = count.saturating_sub(staying.map(|(_, chunks)| chunks).sum());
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
                need.pieces_on(simulation, host, more).saturating_sub(before)
            });
            let total = need.total + regained.sum::<usize>();
            let is_short =
                total < need.room.count + need.most_spoilt(simulation, &real_pods(strays));
            if is_short { Err(need.keep_reason()) } else { Ok(()) }
        })?;
        let short = self.left_over(simulation).iter().position(|&pieces| pieces > 0);
        short.map_or(Ok(()), |index| Err(self.needs[index].keep_reason()))
    }

    /// If chunks stand on a host that is to go, places all of them again as the estimator would
    /// without it. Changes nothing if one finds no room.
    pub fn move_chunks(
        &mut self,
        simulation: &mut SchedulingSimulation<'_>,
        gone: NodeIndex,
    ) -> Result<(), KeepReason> {
        if !self.needs.iter().any(|need| need.chunks.contains_key(&gone)) {
            return Ok(());
        }
        let (mut trial, mut spare) = (simulation.clone(), self.clone());
        for need in &mut spare.needs {
            for (host, count) in std::mem::take(&mut need.chunks) {
                trial.put(&need.room.template, host, -(count as i32));
            }
        }
        let stays = |host: &NodeIndex| !trial.snapshot.node(*host).has_taint(DRAIN_TAINT);
        trial.open = self.hosts.iter().copied().filter(stays).collect();
        trial.held.clear();
        for need in spare.needs.iter_mut().filter(|need| need.source == Source::Buffer) {
            if need.place_chunks(&mut trial) < need.room.count {
                return Err(need.keep_reason());
            }
        }
        spare.recount(&trial, self.hosts.iter().copied());
        spare.check_before(&trial, &[])?;
        (simulation.snapshot, *self) = (trial.snapshot, spare);
        Ok(())
    }

    pub fn is_wanted(&self) -> bool {
        !self.needs.is_empty()
    }
}

impl Need {
    /// Returns how many found room.
    fn place_chunks(&mut self, simulation: &mut SchedulingSimulation<'_>) -> usize {
        let mut placed = vec![];
        simulation.place_room(self.source, &self.room, &mut placed);
        placed.iter().for_each(|chunk| *self.chunks.entry(chunk.host).or_default() += 1);
        placed.len()
    }

    /// With the chunks that stand there.
    fn pieces_on(
        &self,
        simulation: &SchedulingSimulation<'_>,
        host: NodeIndex,
        more: &Resources,
    ) -> usize {
        let chunks = self.chunks.get(&host).filter(|_| counts(simulation, &self.room, host));
        pieces_on(simulation, &self.room, host, more) + chunks.unwrap_or(&0)
    }

    fn keep_reason(&self) -> KeepReason {
        match self.source {
            Source::Buffer => KeepReason::Buffer { buffer: Some(self.room.template.key.clone()) },
            other => other.keep_reason(),
        }
    }

    fn check(
        &self,
        simulation: &SchedulingSimulation<'_>,
        pods: &[&Pod],
    ) -> Result<(), KeepReason> {
        let is_short = self.total < self.room.count + self.most_spoilt(simulation, pods);
        if is_short { Err(self.keep_reason()) } else { Ok(()) }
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
    room.spot.is_none_or(|spot| spot == simulation.is_spot(host))
        && !is_going(simulation, host)
        && admits(simulation.snapshot.node(host), &room.template.spec)
}

/// Some pods tolerate every taint, and room on such a node is no more lasting for them.
fn is_going(simulation: &SchedulingSimulation<'_>, host: NodeIndex) -> bool {
    simulation.snapshot.node(host).has_taint(DRAIN_TAINT)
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
