//! Keeps scale-down from taking room that the estimator would then buy back.

use plimsoll_event::KeepReason;
use plimsoll_fit::{NodeIndex, admits};
use plimsoll_model::Pod;

use crate::{
    demand::{Demand, Room, Source, Want},
    simulation::SchedulingSimulation,
};

/// The demand for spare room, as far as it is met now.
#[derive(Clone)]
pub struct SpareRoom {
    needs: Vec<(Source, Room)>,
    /// The hosts that count, those on their way included.
    hosts: Vec<NodeIndex>,
}

impl SpareRoom {
    pub fn new(simulation: &SchedulingSimulation<'_>, demands: Vec<Demand>) -> Self {
        let mut spare = Self { needs: vec![], hosts: vec![] };
        for Demand { source, want } in demands {
            let Want::Room(mut room) = want else { continue };
            // The emptiest come first, which ends most counts soonest.
            spare.hosts = simulation.held.iter().chain(&simulation.open).rev().copied().collect();
            room.count = spare.count(simulation, &room, room.count);
            if room.count > 0 {
                spare.needs.push((source, room));
            }
        }
        spare
    }

    /// The room that must be there before the scheduler places `unsteered` as it sees fit.
    pub fn needed(
        &self,
        simulation: &SchedulingSimulation<'_>,
        unsteered: &[&Pod],
    ) -> Vec<(Source, Room)> {
        let mut needs = self.needs.clone();
        for (_, room) in &mut needs {
            room.count += self.most_spoilt(simulation, room, unsteered);
        }
        needs
    }

    pub fn check(
        &self,
        simulation: &SchedulingSimulation<'_>,
        unsteered: &[&Pod],
    ) -> Result<(), KeepReason> {
        for (source, room) in self.needed(simulation, unsteered) {
            if self.count(simulation, &room, room.count) < room.count {
                return Err(source.keep_reason());
            }
        }
        Ok(())
    }

    /// How many pieces there is room for, up to `enough`.
    fn count(&self, simulation: &SchedulingSimulation<'_>, room: &Room, enough: usize) -> usize {
        let mut count = 0;
        for &host in &self.hosts {
            count += pieces_on(simulation, room, host);
            if count >= enough {
                return enough;
            }
        }
        count
    }

    /// The most pieces that these pods can spoil, wherever they land. Even a small pod spoils a
    /// whole piece, so a plan that only just leaves the room would lose it to the scheduler.
    fn most_spoilt(
        &self,
        simulation: &SchedulingSimulation<'_>,
        room: &Room,
        pods: &[&Pod],
    ) -> usize {
        if pods.is_empty() {
            return 0;
        }
        let mut hosts = self.hosts.clone();
        hosts.retain(|&host| pieces_on(simulation, room, host) > 0);
        let mut each_alone = 0.0;
        let mut together = hosts.len() as f64;
        for pod in pods {
            if hosts.iter().any(|&host| admits(simulation.snapshot.node(host), &pod.spec)) {
                let sizes = room.template.spec.requests.iter();
                let shares =
                    sizes.map(|(name, size)| pod.spec.requests.get(name) as f64 / size as f64);
                let pieces = shares.fold(0.0, f64::max);
                each_alone += pieces.ceil();
                together += pieces;
            }
        }
        f64::min(each_alone, together.ceil()) as usize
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
