//! Moves and swaps planned pods among the same hosts, so that replicas stand apart at no cost.
//!
//! It lowers the chance that two replicas of a workload share a node or a zone. That stands in for
//! the scheduler's default spreading, and counts for most where a workload is small.

use std::cmp::Reverse;

use plimsoll_event::{GivenUp, PreferenceKind};
use plimsoll_fit::{NodeIndex, PodClassId};
use plimsoll_model::{Pod, PreferredRule};
use rustc_hash::FxHashMap;

use super::{
    Placed, SchedulingSimulation,
    replicas::{Replicas, Workload, zone_of},
};
use crate::demand::Source;

const PASSES: usize = 4;
/// Each host or swap that is looked at is a step.
const STEPS: usize = 100_000;
const STEPS_PER_POD: usize = 20;
/// Leaving a single node outweighs any other gain, which is less than 2.
const SINGLE_NODE: f64 = 4.0;
const GAIN_MIN: f64 = 1e-9;

pub struct Spreader<'s, 'a> {
    pub simulation: &'s mut SchedulingSimulation<'a>,
    /// With `placed` counted.
    pub replicas: &'s mut Replicas,
    pub placed: &'s mut [Placed],
    pub hosts: &'s [NodeIndex],
    /// Rules beyond the scheduler's on where a class may go.
    pub may_use: &'s dyn Fn(PodClassId, NodeIndex) -> bool,
}

/// Indexes into the placed pods that may move, by host, each with its workload if that is counted.
type Movable = FxHashMap<NodeIndex, Vec<(usize, Option<Workload>)>>;

impl Spreader<'_, '_> {
    pub fn run(&mut self) {
        if self.hosts.len() < 2 {
            return;
        }
        let (mut movable, mut order) = self.movable_unless(seeks_company);
        order.sort_by_key(|&(_, workload)| self.replicas.reach(workload).pods);
        let mut steps = STEPS + STEPS_PER_POD * self.placed.len();
        // Each search starts where the last ended, or the first hosts would be tried by every pod.
        let mut start = 0;
        for _ in 0..PASSES {
            let mut has_changed = false;
            for &(index, workload) in &order {
                if !self.is_crowded(workload, self.placed[index].host) {
                    continue;
                }
                for _ in 0..self.hosts.len().min(steps) {
                    start = (start + 1) % self.hosts.len();
                    steps = steps.saturating_sub(1);
                    if self.improve(index, workload, self.hosts[start], &mut movable, &mut steps) {
                        has_changed = true;
                        break;
                    }
                }
            }
            if !has_changed {
                break;
            }
        }
    }

    /// Takes each pod whose preference is not met to a host with room where it is, as long as that
    /// loses no weightier one. Returns the preferences that are left unmet.
    pub fn meet_preferences(&mut self) -> Vec<GivenUp> {
        let mut given_up = Vec::<GivenUp>::new();
        let mut probes = FxHashMap::default();
        let (movable, _) = self.movable_unless(|_| false);
        for index in 0..self.placed.len() {
            let Placed { pod, class, host, .. } = self.placed[index].clone();
            let mut preferences: Vec<_> = pod.spec.preferences.iter().enumerate().collect();
            preferences.sort_by_key(|(_, preference)| Reverse(preference.weight));
            let may_move =
                movable.get(&host).is_some_and(|all| all.iter().any(|(i, _)| *i == index));
            let mut met = vec![];
            for (number, preference) in preferences {
                let new = || self.simulation.probe(&pod, &preference.rule, &[]);
                met.push(*probes.entry((class, number)).or_insert_with(new));
                let here = self.placed[index].host;
                let hosts = if may_move { self.hosts } else { &[] };
                if !self.meets(index, &met, here)
                    && !hosts.iter().any(|&to| self.move_for(index, &met, to))
                {
                    met.pop();
                    note(&mut given_up, (&preference.rule).into(), &pod);
                }
            }
        }
        given_up
    }

    fn meets(&mut self, index: usize, probes: &[PodClassId], host: NodeIndex) -> bool {
        probes.iter().all(|&probe| self.simulation.would_meet(probe, &self.placed[index], host))
    }

    fn move_for(&mut self, index: usize, probes: &[PodClassId], to: NodeIndex) -> bool {
        let Placed { pod, class, host, .. } = &self.placed[index];
        let keeps_floors = |workload| self.gain(workload, *host, to).is_some();
        self.simulation.snapshot.has_room(*class, to)
            && self.replicas.workload(pod).is_none_or(keeps_floors)
            && self.meets(index, probes, to)
            && self.try_moves(&[(index, to)])
    }

    /// The pods that may move and, of those, the ones that have replicas.
    fn movable_unless(&self, stays: fn(&Pod) -> bool) -> (Movable, Vec<(usize, Workload)>) {
        let mut movable = Movable::default();
        let mut replicated = vec![];
        let mut anchored = FxHashMap::default();
        for (index, placed) in self.placed.iter().enumerate() {
            let is_anchored = *anchored.entry(placed.class).or_insert_with(|| {
                self.simulation.snapshot.is_anchored(placed.class) || stays(&placed.pod)
            });
            if placed.source == Source::Pods && !is_anchored {
                let workload = self.replicas.workload(&placed.pod);
                movable.entry(placed.host).or_default().push((index, workload));
                replicated.extend(workload.map(|workload| (index, workload)));
            }
        }
        (movable, replicated)
    }

    fn is_crowded(&self, workload: Workload, host: NodeIndex) -> bool {
        let snapshot = &self.simulation.snapshot;
        self.replicas.on_node(workload, host) > 1
            || zone_of(snapshot, host).is_some_and(|zone| self.replicas.in_zone(workload, zone) > 1)
    }

    /// Takes a pod to `to`, alone or in exchange for one there, if that gains anything.
    fn improve(
        &mut self,
        index: usize,
        workload: Workload,
        to: NodeIndex,
        movable: &mut Movable,
        steps: &mut usize,
    ) -> bool {
        let from = self.placed[index].host;
        let Some(gain) = self.gain(workload, from, to).filter(|gain| *gain > GAIN_MIN) else {
            return false;
        };
        let mut moves = vec![(index, to)];
        if !self.try_moves(&moves) {
            let others = movable.get(&to).map_or(&[][..], Vec::as_slice);
            *steps = steps.saturating_sub(others.len());
            let partner = others.iter().find(|&&(other, theirs)| {
                let pays =
                    |theirs| self.gain(theirs, to, from).is_some_and(|g| g + gain > GAIN_MIN);
                theirs != Some(workload)
                    && self.has_room_to_swap(index, other)
                    && theirs.is_none_or(pays)
                    && self.try_moves(&[(index, to), (other, from)])
            });
            let Some(&(other, _)) = partner else { return false };
            moves.push((other, from));
        }
        for (moved, host) in moves {
            let left = movable.entry(if host == to { from } else { to }).or_default();
            let entry: Vec<_> = left.extract_if(.., |(other, _)| *other == moved).collect();
            movable.entry(host).or_default().extend(entry);
        }
        true
    }

    /// What moving one replica gains. `None` if it would leave one node, or fewer zones.
    fn gain(&self, workload: Workload, from: NodeIndex, to: NodeIndex) -> Option<f64> {
        let replicas = &self.replicas;
        let snapshot = &self.simulation.snapshot;
        let reach = replicas.reach(workload);
        let here = replicas.on_node(workload, from);
        let there = replicas.on_node(workload, to);
        if from == to || (reach.nodes == 2 && here == 1 && there > 0) {
            return None;
        }
        let mut pairs = f64::from(here) - f64::from(there) - 1.0;
        let zones = [from, to].map(|host| zone_of(snapshot, host));
        if zones[0] != zones[1] {
            let [here, there] = zones.map(|zone| zone.map(|zone| replicas.in_zone(workload, zone)));
            if here == Some(1) && there != Some(0) {
                return None;
            }
            pairs += here
                .zip(there)
                .map_or(0.0, |(here, there)| f64::from(here) - f64::from(there) - 1.0);
        }
        let rescue = if reach.nodes == 1 && here > 1 { SINGLE_NODE } else { 0.0 };
        Some(rescue + 2.0 * pairs / f64::from(reach.pods).powi(2))
    }

    fn has_room_to_swap(&self, one: usize, other: usize) -> bool {
        let snapshot = &self.simulation.snapshot;
        let takes = |leaving: &Placed, coming: &Placed| {
            let free = snapshot.free(leaving.host);
            let freed = &leaving.pod.spec.requests;
            let wanted = &coming.pod.spec.requests;
            wanted.cpu <= free.cpu.saturating_add(freed.cpu)
                && wanted.memory <= free.memory.saturating_add(freed.memory)
        };
        let [one, other] = [one, other].map(|index| &self.placed[index]);
        takes(one, other) && takes(other, one)
    }

    /// Takes each pod to its new host if all of them fit, and otherwise changes nothing.
    fn try_moves(&mut self, moves: &[(usize, NodeIndex)]) -> bool {
        let Self { simulation, replicas, placed, may_use, .. } = self;
        let is_allowed = |&(index, to): &(usize, NodeIndex)| {
            simulation.is_spot(to) == simulation.is_spot(placed[index].host)
                && may_use(placed[index].class, to)
        };
        if !moves.iter().all(is_allowed) {
            return false;
        }
        let snapshot = &mut simulation.snapshot;
        let old = moves.iter().map(|&(index, _)| (placed[index].class, placed[index].host));
        let new = moves.iter().map(|&(index, to)| (placed[index].class, to));
        old.clone().for_each(|(class, host)| snapshot.place(class, host, -1));
        let done = new.clone().take_while(|&(class, to)| snapshot.fill(class, to, 1) == 1).count();
        if done < moves.len() {
            new.take(done).for_each(|(class, to)| snapshot.place(class, to, -1));
            old.for_each(|(class, host)| snapshot.place(class, host, 1));
            return false;
        }
        for &(index, to) in moves {
            let Placed { pod, host, .. } = &mut placed[index];
            replicas.put(snapshot, pod, std::mem::replace(host, to), -1);
            replicas.put(snapshot, pod, to, 1);
        }
        true
    }
}

fn note(given_up: &mut Vec<GivenUp>, preference: PreferenceKind, pod: &Pod) {
    match given_up.iter_mut().find(|known| known.preference == preference) {
        Some(known) => known.pods.push(pod.key.clone()),
        None => given_up.push(GivenUp { preference, pods: vec![pod.key.clone()], price: None }),
    }
}

/// Whether it would rather be beside other pods.
fn seeks_company(pod: &Pod) -> bool {
    let mut preferences = pod.spec.preferences.iter();
    preferences.any(|preference| matches!(preference.rule, PreferredRule::Affinity(_)))
}
