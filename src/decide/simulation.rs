//! The cluster as it will be once what is under way has finished.

use std::{borrow::Cow, cmp::Reverse, sync::Arc};

use plimsoll_event::DisruptionReason;
use plimsoll_fit::{ClusterSnapshot, NodeIndex, PodClassId};
use plimsoll_model::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    ClusterStatus, Condition, NodeView,
    planned::PlannedPodStatus,
    template::is_passing,
    template_node::{TemplateNode, reserve_daemons},
};

/// A target far beyond any real cluster must not exhaust memory.
const UPCOMING_MAX: u32 = 20_000;

#[derive(Clone)]
pub struct SchedulingSimulation<'a> {
    pub status: &'a ClusterStatus<'a>,
    pub snapshot: ClusterSnapshot<'a>,
    /// The hosts that may take more pods, in the order in which they are tried.
    pub open: Vec<NodeIndex>,
    /// Unbound pods that already have their room.
    pub reserved_for: FxHashSet<&'a ObjectKey>,
    spot: Vec<bool>,
}

/// Equal pods that need a place.
#[derive(Clone)]
pub struct PodGroup {
    pub class: PodClassId,
    pub pods: Vec<Arc<Pod>>,
    /// Set when only spot machines will do, or only on-demand ones.
    pub spot: Option<bool>,
}

/// Where pods have been put.
pub type Placements = Vec<(NodeIndex, Arc<Pod>)>;

impl<'a> SchedulingSimulation<'a> {
    /// Bound pods that may be placed anew must be among `movers`.
    pub fn new(status: &'a ClusterStatus<'a>, movers: impl Iterator<Item = &'a Pod>) -> Self {
        let state = status.state;
        let planned_pods = state
            .work
            .reservations
            .values()
            .flat_map(|reservation| &reservation.planned_pods)
            .map(|planned| &*planned.pod);
        let nodes = status.nodes.iter().map(|view| outlook(status, view));
        let snapshot = ClusterSnapshot::new(&state.cluster, nodes, movers.chain(planned_pods));
        let mut simulation = Self {
            status,
            snapshot,
            open: vec![],
            reserved_for: FxHashSet::default(),
            spot: vec![],
        };
        for (host, view) in simulation.snapshot.hosts().zip(&status.nodes) {
            let group = status.group_of(view);
            simulation.spot.push(group.is_some_and(|group| group.state.group.spot));
            if matches!(view.condition, Condition::Ready | Condition::Starting)
                && !status.is_draining(view.node)
                && !view.interrupted
            {
                simulation.open.push(host);
            }
            if is_new(status, view) {
                let template = group.and_then(|group| group.template.as_deref());
                reserve_daemons(state, &mut simulation.snapshot, host, template);
                if let Some(template) = template {
                    simulation
                        .snapshot
                        .assume_attach_limits(host, Arc::new(template.attach_limits.clone()));
                }
            }
        }
        simulation.place_assumed();
        simulation.place_planned();
        simulation
    }

    fn place_assumed(&mut self) {
        for (key, waiting) in &self.status.state.cluster.unbound {
            if let Some(host) = waiting.assumed.as_ref().and_then(|node| self.snapshot.find(node)) {
                self.put(&waiting.pod, host, 1);
                self.reserved_for.insert(key);
            }
        }
    }

    /// Adds the machines on their way, and gives planned pods the room that was bought for them.
    fn place_planned(&mut self) {
        let status = self.status;
        let mut upcoming = vec![Vec::new().into_iter(); status.groups.len()];
        for (group, hosts) in
            status.groups.iter().zip(&mut upcoming).filter(|(group, _)| group.upcoming > 0)
        {
            if let Some(template_node) = TemplateNode::of_group(status, group) {
                let add_node = |_| self.add_node(&template_node, group.state.group.spot);
                *hosts = (0..group.upcoming.min(UPCOMING_MAX))
                    .map(add_node)
                    .collect::<Vec<_>>()
                    .into_iter();
            }
        }
        for (&id, reservation) in &status.state.work.reservations {
            let host = match (&reservation.node, &reservation.group) {
                (Some(node), _) => self.snapshot.find(node),
                (None, group) => {
                    group.as_ref().and_then(|id| upcoming[status.group_index(id)?].next())
                }
            };
            let Some(host) = host else { continue };
            // A move holds its nodes for as long as it lasts, so their spare room is of no use.
            if reservation.serves.is_some_and(DisruptionReason::is_steered) {
                self.open.retain(|&open| open != host);
            }
            for taken_by in reservation
                .planned_pods
                .iter()
                .filter_map(|planned| PlannedPodStatus::of(status.state, id, planned))
            {
                match taken_by {
                    PlannedPodStatus::Waiting(waiting)
                        if !self.reserved_for.insert(&waiting.pod.key) =>
                    {
                        continue;
                    }
                    PlannedPodStatus::Waiting(_) => {}
                    PlannedPodStatus::Moving(pod) => {
                        let is_there = status
                            .state
                            .cluster
                            .pods
                            .get(&pod.key)
                            .is_some_and(|now| now.uid == pod.uid && now.deleting.is_none());
                        if let Some(source) = pod
                            .node()
                            .and_then(|node| self.snapshot.find(node))
                            .filter(|_| is_there)
                        {
                            self.put(pod, source, -1);
                        }
                    }
                }
                self.put(taken_by.pod(), host, 1);
            }
        }
    }

    /// Places a pod without asking whether it fits, or with -1 lifts it.
    pub fn put(&mut self, pod: &Arc<Pod>, host: NodeIndex, count: i32) {
        let class = self.snapshot.class_of(pod);
        self.snapshot.place(class, host, count);
    }

    /// Adds an open host.
    pub fn add_node(&mut self, template_node: &TemplateNode, spot: bool) -> NodeIndex {
        let host = template_node.add_node(&mut self.snapshot);
        self.open.push(host);
        self.spot.push(spot);
        host
    }

    /// The node that a host stands for, unless it is one that is still to come.
    pub fn view(&self, host: NodeIndex) -> Option<&'a NodeView<'a>> {
        self.status.nodes.get(host.0)
    }

    pub fn is_spot(&self, host: NodeIndex) -> bool {
        self.spot[host.0]
    }

    /// Whether the spot policy lets a pod be moved to a host.
    pub fn may_host(&self, host: NodeIndex, spec: &PodSpec) -> bool {
        !self.is_spot(host) || super::spot::may_use_spot(self.status.state, spec)
    }

    /// Sorts pods into shapes: the most urgent first, and then the largest.
    pub fn pod_groups<'p>(
        &mut self,
        pods: impl IntoIterator<Item = &'p Arc<Pod>>,
    ) -> Vec<PodGroup> {
        let (mut pod_groups, mut index) = (Vec::<PodGroup>::new(), FxHashMap::default());
        for pod in pods {
            let class = self.snapshot.class_of(pod);
            let place = *index.entry(class).or_insert(pod_groups.len());
            if place == pod_groups.len() {
                pod_groups.push(PodGroup { class, pods: vec![], spot: None });
            }
            pod_groups[place].pods.push(pod.clone());
        }
        pod_groups.sort_by_key(|pod_group| {
            let spec = self.snapshot.class(pod_group.class).spec();
            Reverse((spec.priority, spec.requests.gpus(), bulk(&spec.requests)))
        });
        pod_groups
    }

    /// Puts what it can of each demand on open hosts. One pod's place can open one for another.
    pub fn settle_all(&mut self, pod_groups: &mut [PodGroup], placed: &mut Placements) {
        pod_groups.iter_mut().for_each(|pod_group| self.settle(pod_group, placed));
        let mut before = 0;
        while std::mem::replace(&mut before, placed.len()) < placed.len() {
            for pod_group in pod_groups.iter_mut() {
                if self.snapshot.class(pod_group.class).is_social() {
                    self.settle(pod_group, placed);
                }
            }
        }
    }

    pub fn settle(&mut self, pod_group: &mut PodGroup, placed: &mut Placements) {
        let class = self.snapshot.class(pod_group.class);
        if pod_group.pods.is_empty() || class.unplaceable().is_some() {
            return;
        }
        let spreads = !class.spec().spread.is_empty();
        // A host that a spread rule turns down may do once other domains have caught up.
        let roomy =
            self.open.iter().copied().filter(|&host| self.snapshot.has_room(pod_group.class, host));
        let (mut hosts, mut before): (Vec<_>, _) = (roomy.collect(), usize::MAX);
        while std::mem::replace(&mut before, pod_group.pods.len()) > pod_group.pods.len() {
            hosts.retain(|&host| {
                let suits = !pod_group.pods.is_empty()
                    && pod_group.spot.is_none_or(|spot| spot == self.is_spot(host));
                if !suits || !self.snapshot.has_room(pod_group.class, host) {
                    return false;
                }
                self.fill(pod_group, host, u32::MAX, placed);
                spreads && self.snapshot.check_for_good(pod_group.class, host).is_ok()
            });
        }
    }

    /// Puts up to `most` of a demand's pods on one host, and returns how many that was.
    pub fn fill(
        &mut self,
        pod_group: &mut PodGroup,
        host: NodeIndex,
        most: u32,
        placed: &mut Placements,
    ) -> u32 {
        let count =
            self.snapshot.fill(pod_group.class, host, most.min(pod_group.pods.len() as u32));
        let rest = pod_group.pods.len() - count as usize;
        placed.extend(pod_group.pods.drain(rest..).map(|pod| (host, pod)));
        count
    }
}

/// One number for a size, at the usual four GiB to a core.
pub fn bulk(resources: &Resources) -> i64 {
    resources.cpu.saturating_add(resources.memory / (4 * MIB))
}

fn is_new(status: &ClusterStatus<'_>, view: &NodeView<'_>) -> bool {
    let awaited =
        |(reservation, _): &(_, _)| status.state.work.reservations.contains_key(reservation);
    view.condition == Condition::Starting || view.state.bought.as_ref().is_some_and(awaited)
}

/// A node as it will be once it has started, or once its drain has begun.
fn outlook<'a>(status: &ClusterStatus<'_>, view: &NodeView<'a>) -> Cow<'a, Arc<Node>> {
    if status.state.work.drains.contains_key(&view.node.name) {
        return Cow::Owned(tainted(view.node));
    }
    if view.condition != Condition::Starting {
        return released(view.node);
    }
    let mut node = Node::clone(&released(view.node));
    node.taints.retain(|taint| !is_passing(&taint.key, &status.state.settings));
    if let Some(template) = status.group_of(view).and_then(|group| group.template.as_ref()) {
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
