//! The cluster as it will be once what is under way has finished.

use std::{borrow::Cow, cmp::Reverse, sync::Arc};

use plimsoll_event::MoveKind;
use plimsoll_fit::{HostId, Sandbox, ShapeId};
use plimsoll_model::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Census, Condition, NodeView,
    blueprint::{Blueprint, reserve_daemons},
    seat::Occupant,
    template::is_passing,
};

/// A target far beyond any real cluster must not exhaust memory.
const UPCOMING_MAX: u32 = 20_000;

#[derive(Clone)]
pub struct Scene<'a> {
    pub census: &'a Census<'a>,
    pub sandbox: Sandbox<'a>,
    /// The hosts that may take more pods, in the order in which they are tried.
    pub open: Vec<HostId>,
    /// Unbound pods that already have their room.
    pub seated: FxHashSet<&'a ObjectKey>,
    spot: Vec<bool>,
}

/// Equal pods that need a place.
#[derive(Clone)]
pub struct Demand {
    pub shape: ShapeId,
    pub pods: Vec<Arc<Pod>>,
    /// Set when only spot machines will do, or only on-demand ones.
    pub spot: Option<bool>,
}

/// Where pods have been put.
pub type Placements = Vec<(HostId, Arc<Pod>)>;

impl<'a> Scene<'a> {
    /// Bound pods that may be placed anew must be among `movers`.
    pub fn new(census: &'a Census<'a>, movers: impl Iterator<Item = &'a Pod>) -> Self {
        let state = census.state;
        let seats = state.work.slots.values().flat_map(|slot| &slot.seats).map(|seat| &*seat.pod);
        let nodes = census.nodes.iter().map(|view| outlook(census, view));
        let sandbox = Sandbox::new(&state.cluster, nodes, movers.chain(seats));
        let mut scene =
            Self { census, sandbox, open: vec![], seated: FxHashSet::default(), spot: vec![] };
        for (host, view) in scene.sandbox.hosts().zip(&census.nodes) {
            let group = census.group_of(view);
            scene.spot.push(group.is_some_and(|group| group.state.group.spot));
            if matches!(view.condition, Condition::Ready | Condition::Starting)
                && !census.is_draining(view.node)
                && !view.interrupted
            {
                scene.open.push(host);
            }
            if is_new(census, view) {
                let template = group.and_then(|group| group.template.as_deref());
                reserve_daemons(state, &mut scene.sandbox, host, template);
                if let Some(template) = template {
                    scene
                        .sandbox
                        .assume_attach_limits(host, Arc::new(template.attach_limits.clone()));
                }
            }
        }
        scene.seat_assumed();
        scene.seat_planned();
        scene
    }

    fn seat_assumed(&mut self) {
        for (key, waiting) in &self.census.state.cluster.unbound {
            if let Some(host) = waiting.assumed.as_ref().and_then(|node| self.sandbox.find(node)) {
                self.put(&waiting.pod, host, 1);
                self.seated.insert(key);
            }
        }
    }

    /// Adds the machines on their way, and gives planned pods the room that was bought for them.
    fn seat_planned(&mut self) {
        let census = self.census;
        let mut upcoming = vec![Vec::new().into_iter(); census.groups.len()];
        for (group, hosts) in
            census.groups.iter().zip(&mut upcoming).filter(|(group, _)| group.upcoming > 0)
        {
            if let Some(blueprint) = Blueprint::of_group(census, group) {
                let raise = |_| self.raise(&blueprint, group.state.group.spot);
                *hosts = (0..group.upcoming.min(UPCOMING_MAX))
                    .map(raise)
                    .collect::<Vec<_>>()
                    .into_iter();
            }
        }
        for (&id, slot) in &census.state.work.slots {
            let host = match (&slot.node, &slot.group) {
                (Some(node), _) => self.sandbox.find(node),
                (None, group) => {
                    group.as_ref().and_then(|id| upcoming[census.group_index(id)?].next())
                }
            };
            let Some(host) = host else { continue };
            // A move holds its nodes for as long as it lasts, so their spare room is of no use.
            if slot.serves.is_some_and(MoveKind::is_steered) {
                self.open.retain(|&open| open != host);
            }
            for occupant in
                slot.seats.iter().filter_map(|seat| Occupant::of(census.state, id, seat))
            {
                match occupant {
                    Occupant::Waiting(waiting) if !self.seated.insert(&waiting.pod.key) => continue,
                    Occupant::Waiting(_) => {}
                    Occupant::Moving(pod) => {
                        let is_there = census
                            .state
                            .cluster
                            .pods
                            .get(&pod.key)
                            .is_some_and(|now| now.uid == pod.uid && now.deleting.is_none());
                        if let Some(source) =
                            pod.node().and_then(|node| self.sandbox.find(node)).filter(|_| is_there)
                        {
                            self.put(pod, source, -1);
                        }
                    }
                }
                self.put(occupant.pod(), host, 1);
            }
        }
    }

    /// Places a pod without asking whether it fits, or with -1 lifts it.
    pub fn put(&mut self, pod: &Arc<Pod>, host: HostId, count: i32) {
        let shape = self.sandbox.shape_of(pod);
        self.sandbox.place(shape, host, count);
    }

    /// Adds an open host.
    pub fn raise(&mut self, blueprint: &Blueprint, spot: bool) -> HostId {
        let host = blueprint.raise(&mut self.sandbox);
        self.open.push(host);
        self.spot.push(spot);
        host
    }

    /// The node that a host stands for, unless it is one that is still to come.
    pub fn view(&self, host: HostId) -> Option<&'a NodeView<'a>> {
        self.census.nodes.get(host.0)
    }

    pub fn is_spot(&self, host: HostId) -> bool {
        self.spot[host.0]
    }

    /// Whether the spot policy lets a pod be moved to a host.
    pub fn may_host(&self, host: HostId, spec: &PodSpec) -> bool {
        !self.is_spot(host) || super::spot::may_use_spot(self.census.state, spec)
    }

    /// Sorts pods into shapes: the most urgent first, and then the largest.
    pub fn demands<'p>(&mut self, pods: impl IntoIterator<Item = &'p Arc<Pod>>) -> Vec<Demand> {
        let (mut demands, mut index) = (Vec::<Demand>::new(), FxHashMap::default());
        for pod in pods {
            let shape = self.sandbox.shape_of(pod);
            let place = *index.entry(shape).or_insert(demands.len());
            if place == demands.len() {
                demands.push(Demand { shape, pods: vec![], spot: None });
            }
            demands[place].pods.push(pod.clone());
        }
        demands.sort_by_key(|demand| {
            let spec = self.sandbox.shape(demand.shape).spec();
            Reverse((spec.priority, spec.requests.gpus(), bulk(&spec.requests)))
        });
        demands
    }

    /// Puts what it can of each demand on open hosts. One pod's place can open one for another.
    pub fn settle_all(&mut self, demands: &mut [Demand], placed: &mut Placements) {
        demands.iter_mut().for_each(|demand| self.settle(demand, placed));
        let mut before = 0;
        while std::mem::replace(&mut before, placed.len()) < placed.len() {
            for demand in demands.iter_mut() {
                if self.sandbox.shape(demand.shape).is_social() {
                    self.settle(demand, placed);
                }
            }
        }
    }

    pub fn settle(&mut self, demand: &mut Demand, placed: &mut Placements) {
        let shape = self.sandbox.shape(demand.shape);
        if demand.pods.is_empty() || shape.unplaceable().is_some() {
            return;
        }
        let spreads = !shape.spec().spread.is_empty();
        // A host that a spread rule turns down may do once other domains have caught up.
        let roomy =
            self.open.iter().copied().filter(|&host| self.sandbox.has_room(demand.shape, host));
        let (mut hosts, mut before): (Vec<_>, _) = (roomy.collect(), usize::MAX);
        while std::mem::replace(&mut before, demand.pods.len()) > demand.pods.len() {
            hosts.retain(|&host| {
                let suits = !demand.pods.is_empty()
                    && demand.spot.is_none_or(|spot| spot == self.is_spot(host));
                if !suits || !self.sandbox.has_room(demand.shape, host) {
                    return false;
                }
                self.fill(demand, host, u32::MAX, placed);
                spreads && self.sandbox.check_for_good(demand.shape, host).is_ok()
            });
        }
    }

    /// Puts up to `most` of a demand's pods on one host, and returns how many that was.
    pub fn fill(
        &mut self,
        demand: &mut Demand,
        host: HostId,
        most: u32,
        placed: &mut Placements,
    ) -> u32 {
        let count = self.sandbox.fill(demand.shape, host, most.min(demand.pods.len() as u32));
        let rest = demand.pods.len() - count as usize;
        placed.extend(demand.pods.drain(rest..).map(|pod| (host, pod)));
        count
    }
}

/// One number for a size, at the usual four GiB to a core.
pub fn bulk(resources: &Resources) -> i64 {
    resources.cpu.saturating_add(resources.memory / (4 * MIB))
}

fn is_new(census: &Census<'_>, view: &NodeView<'_>) -> bool {
    let awaited = |(slot, _): &(_, _)| census.state.work.slots.contains_key(slot);
    view.condition == Condition::Starting || view.state.bought.as_ref().is_some_and(awaited)
}

/// A node as it will be once it has started, or once its drain has begun.
fn outlook<'a>(census: &Census<'_>, view: &NodeView<'a>) -> Cow<'a, Arc<Node>> {
    if census.state.work.drains.contains_key(&view.node.name) {
        return Cow::Owned(tainted(view.node));
    }
    if view.condition != Condition::Starting {
        return released(view.node);
    }
    let mut node = Node::clone(&released(view.node));
    node.taints.retain(|taint| !is_passing(&taint.key, &census.state.settings));
    if let Some(template) = census.group_of(view).and_then(|group| group.template.as_ref()) {
        node.labels = template
            .labels
            .with(node.labels.iter().map(|(key, value)| (key.clone(), value.clone())));
        for (resource, amount) in template.allocatable.iter() {
            if node.allocatable.get(resource) == 0 {
                node.allocatable.set(resource, amount);
            }
        }
    }
    Cow::Owned(Arc::new(node))
}

/// The node without our hold, or the taint that outlasts a cordon by a moment.
pub fn released(node: &Arc<Node>) -> Cow<'_, Arc<Node>> {
    if !node.marks.held && (node.cordoned || !node.has_taint(CORDON_TAINT)) {
        return Cow::Borrowed(node);
    }
    let taints = node.taints.iter().filter(|taint| taint.key != CORDON_TAINT).cloned().collect();
    Cow::Owned(Arc::new(Node { cordoned: false, taints, ..Node::clone(node) }))
}

pub fn tainted(node: &Node) -> Arc<Node> {
    let mut node = node.clone();
    node.taints.push(Taint::no_schedule(DRAIN_TAINT, ""));
    Arc::new(node)
}
