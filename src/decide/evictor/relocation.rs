//! Finds room for one node's pods after another's, on the nodes that stay.

use std::cmp::Reverse;

use plimsoll_event::*;
use plimsoll_fit as fit;
use plimsoll_fit::{NodeIndex, PodClassId};
use plimsoll_model::*;
use rustc_hash::FxHashMap;

use super::candidate::Candidate;
use crate::{
    new_node::ScaleUpPlan,
    simulation::{Placements, SchedulingSimulation, bulk, tainted},
};

#[derive(Clone)]
pub struct Relocator<'a> {
    pub simulation: SchedulingSimulation<'a>,
    closed: Vec<bool>,
    received: Vec<bool>,
    /// Room only shrinks, so each shape remembers how many of the open hosts are of no use to it.
    cursors: FxHashMap<PodClassId, usize>,
}

impl<'a> Relocator<'a> {
    pub fn new(simulation: SchedulingSimulation<'a>) -> Self {
        let flags = vec![false; simulation.snapshot.hosts().count()];
        Self { simulation, closed: flags.clone(), received: flags, cursors: FxHashMap::default() }
    }

    /// Leaves everything as it was unless every pod finds a place.
    pub fn relocate(&mut self, source: &Candidate<'a>) -> Result<Placements, KeepReason> {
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

        let mut placed = Placements::new();
        let outcome = movers.iter().try_for_each(|&(class, pod)| {
            let found = self.find(class, source.host, &own_room, &placed);
            let host =
                found.map_err(|failure| KeepReason::NoRoom { pod: pod.key.clone(), failure })?;
            self.simulation.snapshot.place(class, host, 1);
            placed.push((host, pod.clone()));
            Ok(())
        });
        if outcome.is_ok() {
            self.closed[source.host.0] = true;
            placed.iter().for_each(|(host, _)| self.received[host.0] = true);
        } else {
            let snapshot = &mut self.simulation.snapshot;
            movers
                .iter()
                .zip(&placed)
                .for_each(|(&(class, _), (host, _))| snapshot.place(class, *host, -1));
            movers.iter().for_each(|&(class, _)| snapshot.place(class, source.host, 1));
            snapshot.retaint(source.host, untainted);
        }
        outcome.map(|()| placed)
    }

    /// The first host that takes the shape, or what is wrong with the first that has the room.
    fn find(
        &mut self,
        class: PodClassId,
        source: NodeIndex,
        own_room: &Resources,
        placed: &Placements,
    ) -> Result<NodeIndex, Option<FilterFailure>> {
        let (simulation, cursor) = (&self.simulation, self.cursors.entry(class).or_default());
        let (snapshot, spec) = (&simulation.snapshot, simulation.snapshot.class(class).spec());
        let (mut failure, mut advancing) = (snapshot.class(class).unplaceable(), true);
        for &host in &simulation.open[*cursor..] {
            let lasting = if host == source {
                !own_room.holds(&spec.requests)
            } else if self.closed[host.0] || !simulation.may_host(host, spec) {
                true
            } else if !snapshot.has_room(class, host) {
                advancing && !placed.iter().any(|(used, _)| *used == host)
            } else {
                let Err(why) = snapshot.check(class, host) else { return Ok(host) };
                failure.get_or_insert(why);
                advancing && !fit::admits(snapshot.node(host), spec)
            };
            advancing &= lasting;
            *cursor += usize::from(advancing);
        }
        Err(failure)
    }
}

/// A move of the sources' pods to the real nodes that they were placed on.
pub fn disruption(
    simulation: &SchedulingSimulation<'_>,
    kind: DisruptionReason,
    sources: &[&Candidate<'_>],
    placed: &Placements,
) -> Disruption {
    let transfer = |(host, pods): (NodeIndex, Vec<&Pod>)| {
        Some(Transfer {
            node: simulation.view(host)?.node.name.clone(),
            pods: pods.iter().map(|pod| pod.key.clone()).collect(),
        })
    };
    Disruption {
        kind,
        nodes: sources.iter().map(|source| source.name().clone()).collect(),
        new_nodes: vec![],
        transfers: ScaleUpPlan::by_host(placed).into_iter().filter_map(transfer).collect(),
        saving: sources.iter().map(|source| source.group.price).sum(),
    }
}
