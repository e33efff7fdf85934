//! Finds room for one node's pods after another's, on the nodes that stay.

use std::{cmp::Reverse, sync::Arc};

use plimsoll_event::{
    Disruption, DisruptionReason, FilterFailure, KeepReason, Pinning, Terms, Transfer,
};
use plimsoll_fit::{NodeIndex, PodClassId, admits};
use plimsoll_model::{Pod, Resources};
use rustc_hash::FxHashMap;

use super::{candidate::Candidate, cooldown, round::Space, spare_room::SpareRoom};
use crate::{
    demand::Source,
    simulation::{Placed, SchedulingSimulation, bulk, by_host, real_pods, tainted},
};

pub struct Relocator<'a> {
    simulation: SchedulingSimulation<'a>,
    spare_room: SpareRoom,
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
            closed: flags.clone(),
            received: flags,
            cursors: FxHashMap::default(),
        }
    }

    /// Leaves everything as it was unless every pod finds a place, and the spare room survives.
    pub fn relocate(
        &mut self,
        source: &Candidate<'a>,
        terms: Terms,
    ) -> Result<Vec<Placed>, KeepReason> {
        // Moving pods to a node that is to go would move them twice.
        if self.received[source.host.0] {
            return Err(KeepReason::Reserved {});
        }
        let snapshot = &mut self.simulation.snapshot;
        let mut movers: Vec<_> =
            source.movers.iter().map(|&pod| (snapshot.class_of(pod), pod)).collect();
        movers.sort_by_key(|(_, pod)| Reverse(bulk(&pod.spec.requests)));
        let own_room = snapshot.free(source.host).clone();
        let untainted = snapshot.retaint(source.host, tainted(source.view.node));
        movers.iter().for_each(|&(class, _)| snapshot.place(class, source.host, -1));

        self.spare_room.recount(&self.simulation, [source.host]);
        let spare_room =
            self.spare_room.check_before(&self.simulation, &unsteered(&[source], terms));
        let sure_host =
            cooldown::has_missed(source).then(|| self.host_for_all(&movers, source.host));
        let mut placed = vec![];
        let fit = movers.iter().try_for_each(|&(class, pod)| {
            let no_room = |failure| KeepReason::NoRoom { pod: pod.key.clone(), failure };
            let host = match sure_host {
                Some(host) => host.ok_or(KeepReason::MissedBefore {})?,
                None => self.find(class, source.host, &own_room, &placed).map_err(no_room)?,
            };
            self.simulation.snapshot.place(class, host, 1);
            placed.push(Placed { host, pod: pod.clone(), source: Source::Pods });
            Ok(())
        });
        let destinations = || placed.iter().map(|placed| placed.host);
        self.spare_room.recount(&self.simulation, destinations());
        let outcome = fit
            .and(spare_room)
            .and_then(|()| self.spare_room.check_after(&self.simulation, &placed));

        if let Err(reason) = outcome {
            let snapshot = &mut self.simulation.snapshot;
            for (&(class, _), placed) in movers.iter().zip(&placed) {
                snapshot.place(class, placed.host, -1);
            }
            movers.iter().for_each(|&(class, _)| snapshot.place(class, source.host, 1));
            snapshot.retaint(source.host, untainted);
            self.spare_room.recount(&self.simulation, destinations().chain([source.host]));
            return Err(reason);
        }
        self.closed[source.host.0] = true;
        placed.iter().for_each(|placed| self.received[placed.host.0] = true);
        Ok(placed)
    }

    /// A host that takes all the pods together. Wherever some of them land, the rest still fit there.
    fn host_for_all(
        &mut self,
        pods: &[(PodClassId, &Arc<Pod>)],
        source: NodeIndex,
    ) -> Option<NodeIndex> {
        let simulation = &mut self.simulation;
        let hosts = simulation.open.clone().into_iter();
        hosts.filter(|&host| host != source && !self.closed[host.0]).find(|&host| {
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

/// A removal of the sources, with their pods on the existing nodes that they were placed on.
pub fn disruption(
    reason: DisruptionReason,
    terms: Terms,
    simulation: &SchedulingSimulation<'_>,
    sources: &[&Candidate<'_>],
    placed: &[Placed],
) -> Disruption {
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
        saving: sources.iter().map(|source| source.group.price).sum(),
    }
}
