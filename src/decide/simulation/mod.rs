//! The cluster as it will be once what is under way has finished.

pub mod booking;
mod placing;
pub mod planned_pod;
pub mod preferences;
pub mod replicas;
pub mod spreading;

use std::{borrow::Cow, sync::Arc};

pub use placing::{Placed, PodGroup, by_host, real_pods};
use planned_pod::{PlannedPodStatus, is_running};
use plimsoll_event::Pinning;
use plimsoll_fit::{ClusterSnapshot, NodeIndex};
use plimsoll_model::{
    CAPACITY_TYPE_LABEL, CORDON_TAINT, DRAIN_TAINT, HOLD_TAINT, MIB, Node, ObjectKey, Pod, PodSpec,
    Resources, Taint,
};
use plimsoll_state::State;
use rustc_hash::FxHashSet;

use crate::{
    ClusterStatus, Condition, NodeView,
    demand::{Want, buffers},
    spot,
    status::{
        capacity_type,
        condition::is_awaited,
        taints::is_transient,
        template::{hoped_for, may_be_lifted},
        template_node::{TemplateNode, reserve_daemons},
    },
};

/// The most upcoming nodes simulated for a group, so that an absurd target cannot exhaust memory.
const UPCOMING_MAX: u32 = 20_000;

/// A snapshot in which starting nodes are ready, ordered machines have come, drained nodes are
/// tainted, and each reservation's pods are in their places. Every plan is made on one of these.
#[derive(Clone)]
pub struct SchedulingSimulation<'a> {
    pub status: &'a ClusterStatus<'a>,
    pub snapshot: ClusterSnapshot<'a>,
    /// The hosts that may take more pods, in the order in which they are tried.
    pub open: Vec<NodeIndex>,
    /// Hosts that would be open, were they not held for a disruption's pods.
    pub held: Vec<NodeIndex>,
    /// Unbound pods that already have their room.
    pub reserved_for: FxHashSet<&'a ObjectKey>,
    /// The pods that have room reserved, or are being bound, with their hosts.
    planned: Vec<(NodeIndex, &'a Arc<Pod>)>,
    spot: Vec<bool>,
    /// The hosts that were bought as spare room.
    spare: FxHashSet<NodeIndex>,
}

impl<'a> SchedulingSimulation<'a> {
    /// `movers` must include every bound pod that the caller may place on another node.
    pub fn new(status: &'a ClusterStatus<'a>, movers: impl IntoIterator<Item = &'a Pod>) -> Self {
        let state = status.state;
        let planned_pods = state
            .work
            .reservations
            .values()
            .flat_map(|reservation| &reservation.planned_pods)
            .map(|planned| &*planned.pod);
        let nodes = status.nodes.iter().map(|view| labelled(status, view, outlook(status, view)));
        let buffers = buffers::demands(state);
        let chunks = buffers.iter().filter_map(|demand| match &demand.want {
            Want::Room(room) => Some(&*room.template),
            _ => None,
        });
        let movers = movers.into_iter().chain(planned_pods).map(|pod| -> &Pod { pod });
        let expected = crate::ahead::templates(state);
        let movers = movers.chain(expected.iter().map(|pod| &**pod));
        let snapshot = ClusterSnapshot::new(&state.cluster, nodes, movers.chain(chunks));
        let mut simulation = Self {
            status,
            snapshot,
            open: vec![],
            held: vec![],
            reserved_for: FxHashSet::default(),
            planned: vec![],
            spot: vec![],
            spare: FxHashSet::default(),
        };
        for (host, view) in simulation.snapshot.hosts().zip(&status.nodes) {
            simulation.spot.push(status.is_spot(view));
            if view.state.bought.is_some_and(|(_, purpose)| purpose.is_spare_room()) {
                simulation.spare.insert(host);
            }
            if matches!(view.condition, Condition::Ready | Condition::Starting)
                && (!status.is_draining(view.node) || is_given_back(state, view))
                && !view.interrupted
            {
                simulation.open.push(host);
            }
            if let Some(template) = status.awaited_devices(view) {
                simulation.snapshot.assume_devices(host, template.devices.as_slice().into());
            }
            if is_new(status, view) {
                let template = status.group_of(view).and_then(|group| group.template.as_deref());
                reserve_daemons(state, &mut simulation.snapshot, host, template);
                if let Some(template) = template {
                    simulation.snapshot.assume_new(host, Arc::new(template.attach_limits.clone()));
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
                self.planned.push((host, &waiting.pod));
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
            let Some(known) = TemplateNode::of_group(status, group) else { continue };
            // An order that the journal has lost may rest on better facts than we have now. So its
            // machine gets the benefit of the doubt until it registers.
            let hoped = hoped_for(status.state, group)
                .map(|template| TemplateNode::in_group(status, group, &template));
            let add_node = |index| {
                let hoped = hoped.as_ref().filter(|_| index >= group.reserved);
                self.add_node(hoped.unwrap_or(&known), group.state.group.spot)
            };
            *hosts =
                (0..group.upcoming.min(UPCOMING_MAX)).map(add_node).collect::<Vec<_>>().into_iter();
        }
        for (&id, reservation) in &status.state.work.reservations {
            let host = match (&reservation.node, &reservation.group) {
                (Some(node), _) => self.snapshot.find(node),
                (None, group) => {
                    group.as_ref().and_then(|id| upcoming[status.group_index(id)?].next())
                }
            };
            let Some(host) = host else { continue };
            if reservation.purpose.is_spare_room() {
                self.spare.insert(host);
            }
            if reservation.terms().is_some_and(|terms| terms.pinning == Pinning::All) {
                self.held.extend(self.open.extract_if(.., |open| *open == host));
            }
            PlannedPodStatus::all(status.state, id, reservation)
                .for_each(|pod| self.reserve(&pod, host));
        }
    }

    fn reserve(&mut self, planned: &PlannedPodStatus<'a>, host: NodeIndex) {
        match *planned {
            PlannedPodStatus::Waiting(waiting) => {
                if !self.reserved_for.insert(&waiting.pod.key) {
                    return;
                }
            }
            PlannedPodStatus::Moving(pod) => {
                if is_running(self.status.state, pod)
                    && let Some(source) = pod.node().and_then(|node| self.snapshot.find(node))
                {
                    self.put(pod, source, -1);
                }
            }
        }
        self.put(planned.pod(), host, 1);
        self.planned.push((host, planned.pod()));
    }

    /// Places a pod without asking whether it fits, or with -1 takes it off.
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
        !self.is_spot(host) || spot::may_use_spot(self.status.state, spec)
    }
}

/// CPU and memory as one number to sort by, in millicores. Four GiB count as about one core.
pub fn bulk(resources: &Resources) -> i64 {
    resources.cpu.saturating_add(resources.memory / (4 * MIB))
}

fn is_new(status: &ClusterStatus<'_>, view: &NodeView<'_>) -> bool {
    view.condition == Condition::Starting || is_awaited(status.state, view.state)
}

/// A node as it will be once it has started, or once its drain has begun.
fn outlook<'a>(status: &ClusterStatus<'_>, view: &NodeView<'a>) -> Cow<'a, Arc<Node>> {
    if status.state.work.drains.contains_key(&view.node.name) {
        return Cow::Owned(tainted(view.node));
    }
    if is_given_back(status.state, view) {
        let mut node = Node { cordoned: false, ..Node::clone(view.node) };
        node.taints.retain(|taint| taint.key != DRAIN_TAINT && taint.key != CORDON_TAINT);
        return Cow::Owned(Arc::new(node));
    }
    let is_starting = view.condition == Condition::Starting;
    if !is_starting && view.settling_until.is_none() {
        return released(view.node);
    }
    let mut node = Node::clone(&released(view.node));
    node.taints.retain(|taint| !is_starting || !is_transient(&taint.key, &status.state.settings));
    if let Some(template) = status.group_of(view).and_then(|group| group.template.as_ref()) {
        node.labels = template.labels.with(node.labels.owned());
        let is_passing = |taint: &Taint| {
            !is_transient(&taint.key, &status.state.settings)
                && may_be_lifted(view.state, taint, template)
        };
        node.taints.retain(|taint| !is_passing(taint));
        for (resource, amount) in template.allocatable.iter().filter(|_| is_starting) {
            if node.allocatable.get(resource) == 0 {
                node.allocatable.set(resource, amount);
            }
        }
    }
    Cow::Owned(Arc::new(node))
}

/// The node with the capacity type that it is about to get.
fn labelled<'a>(
    status: &ClusterStatus<'_>,
    view: &NodeView<'_>,
    node: Cow<'a, Arc<Node>>,
) -> Cow<'a, Arc<Node>> {
    let Some(value) = capacity_type::missing(status, view) else { return node };
    let labels = node.labels.with([(CAPACITY_TYPE_LABEL, value)]);
    Cow::Owned(Arc::new(Node { labels, ..Node::clone(&node) }))
}

/// The node without the pinner's hold. The unschedulable taint goes with its cordon: Kubernetes
/// removes it only a moment after a node is uncordoned.
pub fn released(node: &Arc<Node>) -> Cow<'_, Arc<Node>> {
    let cordoned = node.cordoned && !node.marks.held;
    let is_ours =
        |taint: &Taint| taint.key == HOLD_TAINT || (taint.key == CORDON_TAINT && !cordoned);
    if cordoned == node.cordoned && !node.taints.iter().any(is_ours) {
        return Cow::Borrowed(node);
    }
    let taints = node.taints.iter().filter(|taint| !is_ours(taint)).cloned().collect();
    Cow::Owned(Arc::new(Node { cordoned, taints, ..Node::clone(node) }))
}

pub fn tainted(node: &Node) -> Arc<Node> {
    let mut node = node.clone();
    node.taints.push(Taint::no_schedule(DRAIN_TAINT, ""));
    Arc::new(node)
}

/// Whether its drain was just given up, and our taint is only waiting to be lifted. If that takes
/// too long, as when a webhook refuses it, pods must not wait for the node.
fn is_given_back(state: &State, view: &NodeView<'_>) -> bool {
    view.node.marks.draining
        && !state.work.drains.contains_key(&view.node.name)
        && view
            .state
            .drain_abandoned
            .is_some_and(|at| at >= state.started && state.now < at + state.settings.settling_time)
}
