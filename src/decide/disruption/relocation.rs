//! Finds room for one node's pods after another's, on the nodes that stay.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use plimsoll_event::{
    Disruption, DisruptionReason, FilterFailure, GivenUp, KeepReason, Pinning, Terms, Transfer,
};
use plimsoll_fit::{NodeIndex, PodClassId, admits};
use plimsoll_model::{Pod, PodSpec, Resources};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{candidate::Candidate, cooldown, round::Space, spare_room::SpareRoom};
use crate::{
    NodeView,
    demand::Source,
    simulation::{
        Placed, SchedulingSimulation, bulk, by_host, real_pods,
        replicas::{Floor, Replicas},
        spreading::Spreader,
        tainted,
    },
};

#[derive(Clone)]
pub struct Relocator<'a> {
    simulation: SchedulingSimulation<'a>,
    spare_room: SpareRoom,
    /// Counted when the first node with pods is tried.
    replicas: Option<Replicas>,
    closed: Vec<bool>,
    received: Vec<bool>,
    /// Room only shrinks, so each class remembers how many of the open hosts are of no use to it.
    cursors: FxHashMap<PodClassId, usize>,
}

impl<'a> Relocator<'a> {
    pub fn new(space: &Space<'a>) -> Self {
        let flags = vec![false; space.simulation.snapshot.hosts().count()];
        Self {
            simulation: space.simulation.clone(),
            spare_room: space.spare_room.clone(),
            replicas: None,
            closed: flags.clone(),
            received: flags,
            cursors: FxHashMap::default(),
        }
    }

    /// Leaves everything as it was unless every pod finds a place, its workload keeps its floor,
    /// and the spare room survives.
    pub fn relocate(
        &mut self,
        source: &Candidate<'a>,
        terms: Terms,
        space: &Space<'a>,
    ) -> Result<Vec<Placed>, KeepReason> {
        // Moving pods to a node that is to go would move them twice.
        if self.received[source.host.0] {
            return Err(KeepReason::Reserved {});
        }
        let mut floors = vec![];
        if !source.movers.is_empty() {
            let replicas = self.replicas.get_or_insert_with(|| space.replicas().clone());
            if terms.is_by_choice() {
                floors = replicas.floors(source.state, source.movers.iter().copied());
            }
        }
        let snapshot = &mut self.simulation.snapshot;
        let mut movers: Vec<_> =
            source.movers.iter().map(|&pod| (snapshot.class_of(pod), pod)).collect();
        movers.sort_by_key(|(_, pod)| Reverse(bulk(&pod.spec.requests)));
        let own_room = snapshot.free(source.host).clone();
        let untainted = snapshot.retaint(source.host, tainted(source.view.node));
        movers.iter().for_each(|&(class, pod)| self.put(class, pod, source.host, -1));

        self.spare_room.recount(&self.simulation, [source.host]);
        let spare_room =
            self.spare_room.check_before(&self.simulation, &unsteered(&[source], terms));
        let sure_host =
            cooldown::has_missed(source).then(|| self.host_for_all(&movers, source.host, &floors));
        let mut placed = vec![];
        let fit = movers.iter().try_for_each(|&(class, pod)| {
            let no_room = |failure| KeepReason::NoRoom { pod: pod.key.clone(), failure };
            let host = match sure_host {
                Some(host) => host.ok_or(KeepReason::MissedBefore {})?,
                None => {
                    let floor = self.floor_of(pod, &floors);
                    // A host that breaks the floor will do to find out that this is all that is wrong.
                    let mut find = |floor| self.find(class, source.host, &own_room, &placed, floor);
                    find(floor)
                        .or_else(|why| floor.map_or(Err(why), |_| find(None)))
                        .map_err(no_room)?
                }
            };
            self.put(class, pod, host, 1);
            placed.push(Placed { host, pod: pod.clone(), source: Source::Pods, class });
            Ok(())
        });
        let destinations = || placed.iter().map(|placed| placed.host);
        self.spare_room.recount(&self.simulation, destinations());
        let outcome = fit
            .and_then(|()| {
                self.replicas
                    .iter()
                    .try_for_each(|all| floors.iter().try_for_each(|floor| all.check(floor)))
            })
            .and(spare_room)
            .and_then(|()| self.spare_room.check_after(&self.simulation, &placed))
            .and_then(|()| self.spare_room.move_chunks(&mut self.simulation, source.host));

        if let Err(reason) = outcome {
            placed.iter().for_each(|placed| self.put(placed.class, &placed.pod, placed.host, -1));
            movers.iter().for_each(|&(class, pod)| self.put(class, pod, source.host, 1));
            self.simulation.snapshot.retaint(source.host, untainted);
            self.spare_room.recount(&self.simulation, destinations().chain([source.host]));
            return Err(reason);
        }
        self.closed[source.host.0] = true;
        placed.iter().for_each(|placed| self.received[placed.host.0] = true);
        Ok(placed)
    }

    fn put(&mut self, class: PodClassId, pod: &Pod, host: NodeIndex, count: i32) {
        self.simulation.snapshot.place(class, host, count);
        if let Some(replicas) = &mut self.replicas {
            replicas.put(&self.simulation.snapshot, pod, host, count);
        }
    }

    /// The floor of the pod's workload, while that is not met.
    fn floor_of<'f>(&self, pod: &Pod, floors: &'f [Floor<'f>]) -> Option<&'f Floor<'f>> {
        let replicas = self.replicas.as_ref()?;
        let workload = replicas.workload(pod)?;
        floors.iter().find(|floor| floor.workload == workload && replicas.check(floor).is_err())
    }

    /// Rearranges the pods of all the nodes that were relocated, among the hosts that stay, so that
    /// replicas stand apart and preferences are met. Nodes that are `next_in_line` to go get none.
    pub fn arrange(
        mut self,
        placed: &mut Vec<Placed>,
        next_in_line: &BTreeSet<NodeIndex>,
    ) -> Vec<GivenUp> {
        let Some(mut replicas) = self.replicas.take().filter(|_| !placed.is_empty()) else {
            return vec![];
        };
        let stays = |host: &NodeIndex| {
            let is_unneeded = |view: &NodeView<'_>| view.state.unneeded_since.is_some();
            let is_to_go =
                next_in_line.contains(host) || self.simulation.view(*host).is_some_and(is_unneeded);
            self.received[host.0] || !(self.closed[host.0] || is_to_go)
        };
        let hosts: Vec<_> = self.simulation.open.iter().copied().filter(stays).collect();
        let mut arranged = placed.clone();
        let mut spreader = Spreader {
            simulation: &mut self.simulation,
            replicas: &mut replicas,
            placed: &mut arranged,
            hosts: &hosts,
            may_use: &|_, _| true,
        };
        spreader.run();
        let given_up = spreader.meet_preferences();
        self.spare_room.recount(&self.simulation, hosts);
        if self.spare_room.check_after(&self.simulation, &arranged).is_ok() {
            *placed = arranged;
        }
        given_up
    }

    /// A host that takes all the pods together. Wherever some of them land, the rest still fit there.
    fn host_for_all(
        &mut self,
        pods: &[(PodClassId, &Arc<Pod>)],
        source: NodeIndex,
        floors: &[Floor<'_>],
    ) -> Option<NodeIndex> {
        let replicas = self.replicas.as_ref()?;
        let simulation = &mut self.simulation;
        let hosts = simulation.open.clone().into_iter();
        hosts.filter(|&host| host != source && !self.closed[host.0]).find(|&host| {
            if !floors.iter().all(|floor| replicas.helps(&simulation.snapshot, floor, host)) {
                return false;
            }
            let mut taken = 0;
            while let Some(&(class, pod)) = pods.get(taken)
                && simulation.may_host(host, &pod.spec)
                && simulation.snapshot.fits(class, host)
            {
                simulation.snapshot.place(class, host, 1);
                taken += 1;
            }
            pods[..taken].iter().for_each(|&(class, _)| simulation.snapshot.place(class, host, -1));
            taken == pods.len()
        })
    }

    /// The first host that takes the class, or what is wrong with the first that has the room.
    fn find(
        &mut self,
        class: PodClassId,
        source: NodeIndex,
        own_room: &Resources,
        placed: &[Placed],
        floor: Option<&Floor<'_>>,
    ) -> Result<NodeIndex, Option<FilterFailure>> {
        let simulation = &self.simulation;
        let snapshot = &simulation.snapshot;
        let spec = snapshot.class(class).spec();
        let cursor = self.cursors.entry(class).or_default();
        let mut failure = snapshot.class(class).unplaceable();
        let mut advancing = true;
        for &host in &simulation.open[*cursor..] {
            // Whether the host stays useless to this class even if this source is given up.
            let stays_useless = if host == source {
                !own_room.holds(&spec.requests)
            } else if self.closed[host.0] || !simulation.may_host(host, spec) {
                true
            } else if !snapshot.has_room(class, host) {
                advancing && !placed.iter().any(|placed| placed.host == host)
            } else if let Some((replicas, floor)) = self.replicas.as_ref().zip(floor)
                && !replicas.helps(snapshot, floor, host)
            {
                false
            } else {
                let Err(why) = snapshot.check(class, host) else { return Ok(host) };
                failure.get_or_insert(why);
                advancing && !admits(snapshot.node(host), spec)
            };
            advancing &= stays_useless;
            *cursor += usize::from(advancing);
        }
        Err(failure)
    }
}

/// The sources' pods whose places will be the scheduler's choice, whatever the plan says.
pub fn unsteered<'a>(sources: &[&Candidate<'a>], terms: Terms) -> Vec<&'a Pod> {
    let is_steered =
        |source: &Candidate<'_>| terms.pinning == Pinning::All && source.status.can_pin();
    let unsteered = sources.iter().filter(|source| !is_steered(source));
    unsteered.flat_map(|source| &source.movers).map(|&pod| &**pod).collect()
}

/// Whether a pod with preferences fits a node that is no part of the plan. With its planned node
/// held, the scheduler would have to send it there, however little it likes that.
fn could_be_misled(
    simulation: &SchedulingSimulation<'_>,
    involved: &BTreeSet<NodeIndex>,
    placed: &[Placed],
) -> bool {
    let choosy = placed.iter().map(|to| &to.pod.spec).filter(|spec| !spec.preferences.is_empty());
    let specs: FxHashSet<_> = choosy.collect();

    let snapshot = &simulation.snapshot;
    let others = || {
        simulation
            .open
            .iter()
            .filter(|&&host| simulation.view(host).is_some() && !involved.contains(&host))
    };
    specs.iter().any(|spec| {
        others().any(|&host| {
            snapshot.free(host).holds(&spec.requests) && admits(snapshot.node(host), spec)
        })
    })
}

/// Whether a pod could take the place of others of lower priority. While its planned node is held it
/// may fit nowhere, and the scheduler would then preempt them.
fn could_preempt(
    simulation: &SchedulingSimulation<'_>,
    involved: &BTreeSet<NodeIndex>,
    placed: &[Placed],
) -> bool {
    let state = simulation.status.state;
    let snapshot = &simulation.snapshot;
    let real = placed.iter().filter(|to| to.source == Source::Pods);
    let specs: FxHashSet<_> = real.map(|to| &to.pod.spec).collect();
    let Some(highest) = specs.iter().map(|spec| spec.priority).max() else { return false };
    let mut others = snapshot.hosts().zip(&simulation.status.nodes);
    others.any(|(host, view)| {
        let pods = state.cluster.pods_on(&view.node.name);
        let below = |priority| pods.iter().filter(move |pod| pod.spec.priority < priority);
        let takes = |spec: &PodSpec| {
            let mut room = view.state.free();
            below(spec.priority).for_each(|pod| room += &pod.spec.requests);
            below(spec.priority).any(|pod| !state.settings.is_expendable(pod))
                && room.holds(&spec.requests)
                && admits(snapshot.node(host), spec)
        };
        below(highest).next().is_some()
            && !involved.contains(&host)
            && specs.iter().any(|spec| takes(spec))
    })
}

/// A removal of the sources, with their pods on the existing nodes that they were placed on.
pub fn disruption(
    reason: DisruptionReason,
    terms: Terms,
    simulation: &SchedulingSimulation<'_>,
    sources: &[&Candidate<'_>],
    placed: &[Placed],
) -> Disruption {
    let involved = placed.iter().map(|to| to.host).chain(sources.iter().map(|source| source.host));
    let involved: BTreeSet<_> = involved.collect();
    let is_best_left = terms.pinning == Pinning::All
        && (could_be_misled(simulation, &involved, placed)
            || could_preempt(simulation, &involved, placed));
    let terms = if is_best_left { Terms { pinning: Pinning::None, ..terms } } else { terms };
    let mut transfers = vec![];
    for (host, placed) in by_host(placed) {
        let pods: Vec<_> = real_pods(placed).iter().map(|pod| pod.key.clone()).collect();
        if let Some(view) = simulation.view(host)
            && !pods.is_empty()
        {
            transfers.push(Transfer { node: view.node.name.clone(), pods });
        }
    }
    Disruption {
        reason,
        terms,
        nodes: sources.iter().map(|source| source.name().clone()).collect(),
        new_nodes: vec![],
        transfers,
        given_up: vec![],
        saving: sources
            .iter()
            .map(|source| source.view.committed.unwrap_or(source.group.price))
            .sum(),
    }
}
