//! Finds room for one node's pods after another's, on the nodes that stay.

use std::cmp::Reverse;

use plimsoll_event::*;
use plimsoll_fit as fit;
use plimsoll_fit::{HostId, ShapeId};
use plimsoll_model::*;
use rustc_hash::FxHashMap;

use super::candidate::Candidate;
use crate::{
    purchase::Basket,
    scene::{Placements, Scene, bulk, tainted},
};

#[derive(Clone)]
pub struct Relocator<'a> {
    pub scene: Scene<'a>,
    closed: Vec<bool>,
    received: Vec<bool>,
    /// Room only shrinks, so each shape remembers how many of the open hosts are of no use to it.
    cursors: FxHashMap<ShapeId, usize>,
}

impl<'a> Relocator<'a> {
    pub fn new(scene: Scene<'a>) -> Self {
        let flags = vec![false; scene.sandbox.hosts().count()];
        Self { scene, closed: flags.clone(), received: flags, cursors: FxHashMap::default() }
    }

    /// Leaves everything as it was unless every pod finds a place.
    pub fn relocate(&mut self, source: &Candidate<'a>) -> Result<Placements, KeepReason> {
        // Moving pods to a node that is to go would move them twice.
        if self.received[source.host.0] {
            return Err(KeepReason::Reserved {});
        }
        let sandbox = &mut self.scene.sandbox;
        let mut movers: Vec<_> =
            source.movers.iter().map(|&pod| (sandbox.shape_of(pod), pod)).collect();
        movers.sort_by_key(|(_, pod)| Reverse(bulk(&pod.spec.requests)));
        let own_room = sandbox.free(source.host).clone();
        let untainted = sandbox.retaint(source.host, tainted(source.view.node));
        movers.iter().for_each(|&(shape, _)| sandbox.place(shape, source.host, -1));

        let mut placed = Placements::new();
        let outcome = movers.iter().try_for_each(|&(shape, pod)| {
            let found = self.find(shape, source.host, &own_room, &placed);
            let host =
                found.map_err(|misfit| KeepReason::NoRoom { pod: pod.key.clone(), misfit })?;
            self.scene.sandbox.place(shape, host, 1);
            placed.push((host, pod.clone()));
            Ok(())
        });
        if outcome.is_ok() {
            self.closed[source.host.0] = true;
            placed.iter().for_each(|(host, _)| self.received[host.0] = true);
        } else {
            let sandbox = &mut self.scene.sandbox;
            movers
                .iter()
                .zip(&placed)
                .for_each(|(&(shape, _), (host, _))| sandbox.place(shape, *host, -1));
            movers.iter().for_each(|&(shape, _)| sandbox.place(shape, source.host, 1));
            sandbox.retaint(source.host, untainted);
        }
        outcome.map(|()| placed)
    }

    /// The first host that takes the shape, or what is wrong with the first that has the room.
    fn find(
        &mut self,
        shape: ShapeId,
        source: HostId,
        own_room: &Resources,
        placed: &Placements,
    ) -> Result<HostId, Option<Misfit>> {
        let (scene, cursor) = (&self.scene, self.cursors.entry(shape).or_default());
        let (sandbox, spec) = (&scene.sandbox, scene.sandbox.shape(shape).spec());
        let (mut misfit, mut advancing) = (sandbox.shape(shape).unplaceable(), true);
        for &host in &scene.open[*cursor..] {
            let lasting = if host == source {
                !own_room.holds(&spec.requests)
            } else if self.closed[host.0] || !scene.may_host(host, spec) {
                true
            } else if !sandbox.has_room(shape, host) {
                advancing && !placed.iter().any(|(used, _)| *used == host)
            } else {
                let Err(why) = sandbox.check(shape, host) else { return Ok(host) };
                misfit.get_or_insert(why);
                advancing && !fit::admits(sandbox.node(host), spec)
            };
            advancing &= lasting;
            *cursor += usize::from(advancing);
        }
        Err(misfit)
    }
}

/// A move of the sources' pods to the real nodes that they were placed on.
pub fn proposal(
    scene: &Scene<'_>,
    kind: MoveKind,
    sources: &[&Candidate<'_>],
    placed: &Placements,
) -> Move {
    let transfer = |(host, pods): (HostId, Vec<&Pod>)| {
        Some(Transfer {
            node: scene.view(host)?.node.name.clone(),
            pods: pods.iter().map(|pod| pod.key.clone()).collect(),
        })
    };
    Move {
        kind,
        nodes: sources.iter().map(|source| source.name().clone()).collect(),
        purchases: vec![],
        transfers: Basket::by_host(placed).into_iter().filter_map(transfer).collect(),
        saving: sources.iter().map(|source| source.group.price).sum(),
    }
}
