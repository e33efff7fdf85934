//! Places the pods of ProvisioningRequests.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use plimsoll_event::NodeLayout;
use plimsoll_fit::NodeIndex;
use plimsoll_model::{ObjectKey, Pod};

use super::{Placed, PodGroup, SchedulingSimulation, bulk, by_host};
use crate::demand::{
    Room, Source,
    requests::{self, Request},
};

/// Where a request's pods are.
pub struct Booking {
    pub rooms: Vec<Room>,
    pub placed: Vec<Placed>,
    pub unmet: Vec<PodGroup>,
}

impl Booking {
    /// How the pods are packed, with those on new machines. One pod set needs no layout.
    pub fn layout(&self, more: &[Placed]) -> Vec<NodeLayout> {
        if self.rooms.len() < 2 {
            return vec![];
        }
        let mut counts = BTreeMap::<Vec<u32>, u32>::new();
        for placed in by_host(&[&self.placed, more].concat()).into_values() {
            let of_set = |room: &Room| {
                placed.iter().filter(|one| Arc::ptr_eq(&one.pod, &room.template)).count() as u32
            };
            *counts.entry(self.rooms.iter().map(of_set).collect()).or_default() += 1;
        }
        counts.into_iter().map(|(pods, nodes)| NodeLayout { nodes, pods }).collect()
    }
}

/// Whether the pods of a request would preempt this expendable pod. The scheduler preempts no pod
/// for its devices.
pub fn gives_way(pod: &Pod, rooms: &[Room]) -> bool {
    pod.spec.device_claims.is_empty()
        && rooms.iter().all(|room| !room.template.spec.marks.never_preempts)
}

impl<'a> SchedulingSimulation<'a> {
    /// Gives each request that holds room its place. That comes before all other demand.
    pub fn place_bookings(&mut self) -> BTreeMap<&'a ObjectKey, Booking> {
        let state = self.status.state;
        let mut holding = requests::all(state);
        holding.retain(|request| request.holds_room(state));
        let book = |request: &Request<'a>| {
            Some((request.key, self.book(request, request.rooms(state).ok()?)))
        };
        holding.iter().filter_map(book).collect()
    }

    /// Tries ready nodes first, and for a request that buys nothing no others.
    pub fn book(&mut self, request: &Request<'_>, rooms: Vec<Room>) -> Booking {
        let book = |simulation: &mut Self| simulation.book_open_room(request, rooms.clone());
        self.on_spare_room(|pod| gives_way(pod, &rooms), book)
    }

    fn book_open_room(&mut self, request: &Request<'_>, rooms: Vec<Room>) -> Booking {
        let status = self.status;
        let open = self.open.clone();
        self.open.retain(|&host| request.is_atomic() || status.is_ready(host));
        let mut hosts = std::mem::take(&mut self.open);
        hosts.sort_by_key(|&host| (self.rank(host), host));
        self.open = hosts;
        let mut sets: Vec<_> =
            rooms.iter().map(|room| self.pod_group(Source::Request, room)).collect();
        let mut placed = vec![];
        self.follow(&request.progress.layout, &mut sets, &mut placed);
        let sharing = self.place_sharers(&mut sets, &mut placed);
        sets.sort_by_key(|set| {
            let requests = &self.snapshot.class(set.class).spec().requests;
            Reverse((requests.gpus(), bulk(requests)))
        });
        self.place_all(&mut sets, &mut placed);
        sets.extend(sharing);
        sets.retain(|set| !set.pods.is_empty());
        self.open = open;
        Booking { rooms, placed, unmet: sets }
    }

    /// Pods that name one claim share its node, so they go whole onto a host or not at all. Takes
    /// their sets out, and returns what is left of those.
    fn place_sharers(
        &mut self,
        sets: &mut Vec<PodGroup>,
        placed: &mut Vec<Placed>,
    ) -> Vec<PodGroup> {
        let shares =
            |set: &mut PodGroup| set.pods.first().is_some_and(|pod| pod.spec.shares_devices());
        let mut sharing: Vec<_> = sets.extract_if(.., shares).collect();
        let claims = |set: &PodGroup| set.pods.first().map(|pod| pod.spec.device_claims.clone());
        for index in 0..sharing.len() {
            let Some(own) = claims(&sharing[index]) else { continue };
            let count =
                |set| if claims(set).as_ref() == Some(&own) { set.pods.len() as u32 } else { 0 };
            let counts: Vec<_> = sharing.iter().map(count).collect();
            let mut hosts = self.open.clone().into_iter();
            hosts.any(|host| self.fill_whole(host, &counts, &mut sharing, placed));
        }
        sharing
    }

    /// Lower is tried first. A request that moved onto each machine that is bought as spare room
    /// would have that room bought again and again.
    fn rank(&self, host: NodeIndex) -> (bool, bool) {
        (!self.status.is_ready(host), self.spare.contains(&host))
    }

    /// Puts each node's worth of pods on the host with the least room that takes them all.
    fn follow(&mut self, layout: &[NodeLayout], sets: &mut [PodGroup], placed: &mut Vec<Placed>) {
        let mut layout: Vec<_> = layout.iter().collect();
        layout.sort_by_cached_key(|node| {
            let sizes =
                sets.iter().map(|set| bulk(&self.snapshot.class(set.class).spec().requests));
            let sizes = sizes.zip(&node.pods).map(|(size, &pods)| size.saturating_mul(pods.into()));
            Reverse(sizes.fold(0, i64::saturating_add))
        });
        for NodeLayout { nodes, pods } in layout {
            let mut hosts = self.open.clone();
            hosts.sort_by_key(|&host| (self.rank(host), bulk(self.snapshot.free(host))));
            let filled =
                hosts.into_iter().filter(|&host| self.fill_whole(host, pods, sets, placed));
            filled.take(*nodes as usize).for_each(drop);
        }
    }

    fn fill_whole(
        &mut self,
        host: NodeIndex,
        counts: &[u32],
        sets: &mut [PodGroup],
        placed: &mut Vec<Placed>,
    ) -> bool {
        let before = placed.len();
        let is_whole =
            sets.iter_mut().zip(counts).all(|(set, &n)| self.fill(set, host, n, placed) == n);
        let kept = if is_whole { placed.len() } else { before };
        let mut undone = placed.split_off(kept);
        for (set, &count) in sets.iter_mut().zip(counts) {
            for one in undone.drain(..undone.len().min(count as usize)) {
                self.snapshot.place(one.class, host, -1);
                set.pods.push(one.pod);
            }
        }
        is_whole
    }
}
