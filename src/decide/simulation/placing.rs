//! Places pods and headroom on existing and upcoming nodes.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use crate::Output;
use plimsoll_fit::{NodeIndex, PodClassId};
use plimsoll_model::{Pod, Span};
use rustc_hash::FxHashMap;

use super::{SchedulingSimulation, bulk};
use crate::demand::{Demand, Room, Source, Want, pods::bans_in_force};

/// How long after its grace period a pod may take to disappear.
const STOP_MARGIN: Span = Span::secs(30);

/// Equal pods that need a place.
#[derive(Clone)]
pub struct PodGroup {
    pub source: Source,
    pub class: PodClassId,
    pub pods: Vec<Arc<Pod>>,
    /// Set when only spot machines will do, or only on-demand ones.
    pub spot: Option<bool>,
}

#[derive(Clone)]
pub struct Placed {
    pub host: NodeIndex,
    /// A real pod only if the source is [`Source::Pods`].
    pub pod: Arc<Pod>,
    pub source: Source,
    /// What it was placed as, which may be stricter than the pod's own class.
    pub class: PodClassId,
}

/// What was placed on each host, in the order in which it was.
pub fn by_host(placed: &[Placed]) -> BTreeMap<NodeIndex, Vec<&Placed>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    placed.iter().for_each(|placed| hosts.entry(placed.host).or_default().push(placed));
    hosts
}

pub fn real_pods<'p>(placed: impl IntoIterator<Item = &'p Placed>) -> Vec<&'p Pod> {
    let real = placed.into_iter().filter(|placed| placed.source == Source::Pods);
    real.map(|placed| &*placed.pod).collect()
}

impl SchedulingSimulation<'_> {
    /// Returns what found no room, and where the rest went.
    pub fn place_demands(&mut self, demands: &[Demand]) -> (Vec<PodGroup>, Vec<Placed>) {
        let mut unmet = vec![];
        let mut placed = vec![];
        for Demand { source, want } in demands {
            match want {
                Want::Pods(pods) => {
                    let mut pod_groups = self.pod_groups(pods);
                    self.place_all(&mut pod_groups, &mut placed);
                    unmet.extend(pod_groups);
                }
                Want::Room(room) => unmet.push(self.place_room(*source, room, &mut placed)),
                Want::Nodes { .. } => {}
            }
        }
        unmet.retain(|pod_group| !pod_group.pods.is_empty());
        (unmet, placed)
    }

    /// Takes off the pods that are stopping, for as long as their room is waited for. Returns whether
    /// there were any.
    pub fn free_stopping_pods(&mut self, out: &mut Output) -> bool {
        let state = self.status.state;
        let patience = state.settings.policy.unschedulable_pods.wait_for_stopping_pods;
        let mut any = false;
        for (pod, since) in state.cluster.terminating() {
            // Spare room counts that of expendable pods already, and other pods preempt them.
            if let Some(host) = pod.node().and_then(|node| self.snapshot.find(node))
                && self.status.is_ready(host)
                && !pod.is_node_local()
                && !state.settings.is_expendable(pod)
                && !out
                    .due_or_requeue(since + patience.min(Span(pod.spec.grace().0 + STOP_MARGIN.0)))
            {
                self.put(pod, host, -1);
                any = true;
            }
        }
        any
    }

    /// Returns the part that found no room.
    pub fn place_room(
        &mut self,
        source: Source,
        room: &Room,
        placed: &mut Vec<Placed>,
    ) -> PodGroup {
        let mut pod_group = self.pod_group(source, room);
        self.on_spare_room(
            |_| true,
            |simulation| {
                if source == Source::Buffer {
                    simulation.sort_for_buffers();
                }
                simulation.place(&mut pod_group, placed);
            },
        );
        pod_group
    }

    pub(super) fn pod_group(&mut self, source: Source, room: &Room) -> PodGroup {
        let class = self.snapshot.class_of(&room.template);
        PodGroup { source, class, pods: vec![room.template.clone(); room.count], spot: room.spot }
    }

    /// Scale-up and scale-down must try hosts in one order, or the one could fail to find the room
    /// that the other has left. The fullest come first, so that the emptiest can go.
    fn sort_for_buffers(&mut self) {
        let Self { open, snapshot, status, .. } = self;
        open.sort_by_key(|&host| (!status.is_ready(host), bulk(snapshot.free(host)), host));
    }

    /// Runs `place` while all the room that counts as spare is free and open. `gives_way` is asked
    /// of each expendable pod.
    pub fn on_spare_room<T>(
        &mut self,
        gives_way: impl Fn(&Pod) -> bool,
        place: impl FnOnce(&mut Self) -> T,
    ) -> T {
        // Room that expendable pods occupy counts as free. Otherwise scale-up would buy a node to
        // restore the headroom, scale-down would evict those pods into it, and so on for ever.
        let state = self.status.state;
        let mut expendable = vec![];
        for (host, view) in self.snapshot.hosts().zip(&self.status.nodes) {
            let pods = state.cluster.pods_on(&view.node.name).iter();
            expendable.extend(pods.filter(|p| state.settings.is_expendable(p)).map(|p| (host, p)));
        }
        expendable.retain(|(_, pod)| gives_way(pod));
        expendable.iter().for_each(|&(host, pod)| self.put(pod, host, -1));
        // No pod can use a held node now, but its room is spare again as soon as the hold ends.
        let open = self.open.clone();
        self.open.extend(&self.held);
        let result = place(self);
        self.open = open;
        expendable.iter().for_each(|&(host, pod)| self.put(pod, host, 1));
        result
    }

    /// Sorts pods into classes: the most urgent first, and then the largest.
    pub fn pod_groups<'p>(
        &mut self,
        pods: impl IntoIterator<Item = &'p Arc<Pod>>,
    ) -> Vec<PodGroup> {
        let state = self.status.state;
        let mut pod_groups = Vec::<PodGroup>::new();
        let mut positions = FxHashMap::default();
        for pod in pods {
            let class = self.snapshot.class_of(pod);
            // A ban stays with the pod that earned it, so such pods are planned apart from their siblings.
            let waiting = state.cluster.unbound.get(&pod.key).into_iter();
            let bans = waiting.flat_map(|waiting| bans_in_force(state, waiting));
            let banned: Vec<_> = bans.map(|ban| &ban.group).collect();
            let position = *positions.entry((class, banned)).or_insert(pod_groups.len());
            if position == pod_groups.len() {
                pod_groups.push(PodGroup { source: Source::Pods, class, pods: vec![], spot: None });
            }
            pod_groups[position].pods.push(pod.clone());
        }
        pod_groups.sort_by_key(|pod_group| {
            let spec = self.snapshot.class(pod_group.class).spec();
            Reverse((spec.priority, spec.requests.gpus(), bulk(&spec.requests)))
        });
        pod_groups
    }

    /// Puts what it can of each group on open hosts. By affinity or spread, one pod's place can
    /// open one for another, so groups with such rules are tried until nothing more fits.
    pub fn place_all(&mut self, pod_groups: &mut [PodGroup], placed: &mut Vec<Placed>) {
        pod_groups.iter_mut().for_each(|pod_group| self.place(pod_group, placed));
        let mut before = 0;
        while before < placed.len() {
            before = placed.len();
            for pod_group in pod_groups.iter_mut() {
                if self.snapshot.class(pod_group.class).has_inter_pod_rules() {
                    self.place(pod_group, placed);
                }
            }
        }
    }

    pub fn place(&mut self, pod_group: &mut PodGroup, placed: &mut Vec<Placed>) {
        let class = pod_group.class;
        if pod_group.pods.is_empty() || self.snapshot.class(class).unplaceable().is_some() {
            return;
        }
        let spreads = !self.snapshot.class(class).spec().spread.is_empty();
        let mut hosts: Vec<_> =
            self.open.iter().copied().filter(|&host| self.snapshot.has_room(class, host)).collect();
        let mut before = usize::MAX;
        while pod_group.pods.len() < before {
            before = pod_group.pods.len();
            hosts.retain(|&host| {
                let suits = !pod_group.pods.is_empty()
                    && pod_group.spot.is_none_or(|spot| spot == self.is_spot(host));
                if !suits || !self.snapshot.has_room(class, host) {
                    return false;
                }
                self.fill(pod_group, host, u32::MAX, placed);
                // A host that a spread rule turns down may do once other domains have caught up.
                spreads && self.snapshot.check_final(class, host).is_ok()
            });
        }
    }

    /// Puts up to `most` of a group's pods on one host, and returns how many that was.
    pub fn fill(
        &mut self,
        pod_group: &mut PodGroup,
        host: NodeIndex,
        most: u32,
        placed: &mut Vec<Placed>,
    ) -> u32 {
        let PodGroup { source, class, pods, .. } = pod_group;
        let count = self.snapshot.fill(*class, host, most.min(pods.len() as u32));
        let rest = pods.len() - count as usize;
        placed.extend(pods.drain(rest..).map(|pod| Placed {
            host,
            pod,
            source: *source,
            class: *class,
        }));
        count
    }
}
