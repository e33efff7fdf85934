//! How each node and group stands, worked out from the state.

pub mod capacity_type;
pub mod commitments;
pub mod condition;
pub mod limits;
pub mod pools;
pub mod price;
pub mod taints;
pub mod template;
pub mod template_node;

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_config::{NodePool, Settings};
use plimsoll_event::Backoff;
use plimsoll_fit::NodeIndex;
use plimsoll_model::{
    DRAIN_TAINT, GroupId, INSTANCE_TYPE_LABEL, NODE_TEMPLATE_LABEL, NOT_READY_TAINT, Node,
    NodeName, NoticeKind, Placement, Price, Scope, Span, Taint, Template, Text, Timestamp,
    ZONE_LABEL,
};
use plimsoll_state::{GroupState, MachineRecord, NodeState, State, Unbound};
use rustc_hash::FxHashMap;

pub use self::condition::{Condition, is_schedulable};
use self::{condition::startup_time, price::group_price, template_node::spans_zones};

pub struct NodeView<'a> {
    pub state: &'a NodeState,
    pub node: &'a Arc<Node>,
    /// An index into the status's groups.
    pub group: Option<usize>,
    pub condition: Condition,
    /// We bought it, and have given up waiting for it to become ready.
    pub startup_timed_out: bool,
    /// What its machine was launched from, if its group no longer launches that.
    pub drifted: Option<&'a Text>,
    /// The cloud has said that it is about to take the machine away.
    pub interrupted: bool,
    /// It is ready, and until then may yet get the labels and lose the taints in which it differs
    /// from its group's template.
    pub settling_until: Option<Timestamp>,
    /// Its price, if commitments pay for it.
    pub committed: Option<Price>,
}

pub struct GroupView<'a> {
    pub state: &'a GroupState,
    pub id: &'a GroupId,
    /// The policy's entry for it.
    pub policy: Option<&'a NodePool>,
    pub min: u32,
    pub max: u32,
    /// What a new node is believed to be like.
    pub template: Option<Arc<Template>>,
    /// How many of the nodes that it has now the template comes from.
    pub samples: usize,
    /// Of one machine.
    pub price: Price,
    /// Indexes into the status's nodes.
    pub nodes: Vec<usize>,
    /// Every machine that it has or is to have: what counts against its maximum.
    pub size: u32,
    /// Machines that the cloud lists for it, except those being removed.
    pub members: u32,
    /// Machines without a node that are still expected to bring one.
    pub upcoming: u32,
    /// The upcoming machines that have a reservation.
    pub reserved: u32,
    /// Those of them that the cloud has not been asked for.
    pub unordered: u32,
    /// Members that have not registered a node yet, and are still expected to.
    pub unregistered: u32,
    /// Members without a node that are no longer waited for: failed, timed out, or lost their node.
    pub long_unregistered: u32,
    /// Machines that a dry run pretends to have ordered.
    dry_run_orders: u32,
    /// Each of its machines has had a node.
    all_joined: bool,
}

/// What Cluster Autoscaler keeps in its cluster state registry. Deciders get it from a
/// [`crate::View`], so that it is built once for each state.
pub struct ClusterStatus<'a> {
    pub state: &'a State,
    /// In the order of their names.
    pub nodes: Vec<NodeView<'a>>,
    /// In the order of their ids.
    pub groups: Vec<GroupView<'a>>,
    /// With `replace_for_daemonsets`, the DaemonSets' unschedulable pods, by their node's name.
    pub waiting_daemons: BTreeMap<&'a Text, Vec<&'a Unbound>>,
}

impl<'a> ClusterStatus<'a> {
    pub fn of(state: &'a State) -> Self {
        let groups =
            state.cloud.groups.values().map(|group| GroupView::new(group, &state.settings));
        let mut status = Self {
            state,
            nodes: Vec::with_capacity(state.cluster.nodes.len()),
            groups: groups.collect(),
            waiting_daemons: waiting_daemons(state),
        };
        // Only a leaving, failed, interrupted or drifted machine affects its node's view. Collecting
        // those few saves a look-up among all machines for every node.
        let mut troubled = FxHashMap::default();
        for group in &mut status.groups {
            for (id, machine) in &group.state.machines {
                group.members += u32::from(!machine.is_leaving());
                group.all_joined &= machine.joined;
                let is_drifted = group.state.group.no_longer_launches(&machine.revision);
                if machine.is_leaving()
                    || machine.is_dead()
                    || machine.notice.is_some()
                    || is_drifted
                {
                    troubled.insert(id, machine);
                }
            }
        }
        for entry in state.cluster.nodes.values() {
            status.add_node(entry, troubled.get(&entry.node.machine).copied());
        }
        for reservation in
            state.work.reservations.values().filter(|reservation| reservation.node.is_none())
        {
            if let Some(group) = reservation.group.as_ref().and_then(|id| status.group_index(id)) {
                status.groups[group].reserved += 1;
                status.groups[group].unordered += u32::from(reservation.order.is_none());
                status.groups[group].dry_run_orders += u32::from(reservation.dry_run);
            }
        }
        for group in &mut status.groups {
            group.count_machines(state);
            let sample = template::sample(state, group, &status.nodes);
            group.samples = sample.as_ref().map_or(0, |sample| sample.nodes);
            let sampled = sample.map(|sample| Arc::new(sample.template));
            group.template = sampled.or_else(|| template::remembered(state, group));
            group.price = group_price(state, group.state);
            for &index in &group.nodes {
                status.nodes[index].settling_until =
                    group.settling_until(state, &status.nodes[index]);
            }
        }
        commitments::assign(&mut status);
        status
    }

    fn add_node(&mut self, entry: &'a NodeState, machine: Option<&'a MachineRecord>) {
        let state = self.state;
        let node = &entry.node;
        debug_assert_eq!(entry.group.as_ref(), state.group_of(node).map(|group| &group.group.id));
        let group = entry.group.as_ref().and_then(|id| self.group_index(id));
        let owner = group.map(|index| self.groups[index].state);
        let condition = Condition::of(state, entry, owner, machine);
        if let Some(group) = group {
            self.groups[group].nodes.push(self.nodes.len());
        }
        let startup_timed_out =
            condition == Condition::Unready && machine.is_some_and(|machine| machine.timed_out);
        let interrupted =
            machine.is_some_and(|machine| machine.notice == Some(NoticeKind::Interruption));
        self.nodes.push(NodeView {
            state: entry,
            node,
            group,
            condition,
            startup_timed_out,
            drifted: (machine.map(|machine| &machine.revision))
                .filter(|revision| owner.is_some_and(|own| own.group.no_longer_launches(revision))),
            interrupted,
            settling_until: None,
            committed: None,
        });
    }

    pub fn group_index(&self, id: &GroupId) -> Option<usize> {
        self.groups.binary_search_by(|group| group.id.cmp(id)).ok()
    }

    pub fn group(&self, id: &GroupId) -> Option<&GroupView<'a>> {
        self.group_index(id).map(|index| &self.groups[index])
    }

    pub fn group_of(&self, node: &NodeView<'_>) -> Option<&GroupView<'a>> {
        node.group.map(|index| &self.groups[index])
    }

    /// Whether a host of a simulation is a real node, ready, and just as the simulation has it.
    pub fn is_ready(&self, host: NodeIndex) -> bool {
        let is_whole = |view: &NodeView<'_>| {
            view.settling_until.is_none() && capacity_type::missing(self, view).is_none()
        };
        self.nodes
            .get(host.0)
            .is_some_and(|view| view.condition == Condition::Ready && is_whole(view))
    }

    /// When a node that is starting counts as unready.
    pub fn startup_deadline(&self, view: &NodeView<'_>) -> Timestamp {
        let group = self.group_of(view).map(|group| &*group.state.group);
        view.state.born() + startup_time(&self.state.settings, group)
    }

    /// Its group's template, if the node is young and a driver has yet to publish its devices.
    pub fn awaited_devices(&self, view: &NodeView<'_>) -> Option<&Template> {
        self.group_of(view)?.template.as_deref().filter(|template| {
            !template.devices.is_empty()
                && self.state.now < self.startup_deadline(view)
                && self.state.cluster.awaits_driver(&view.node.name, &template.devices)
        })
    }

    /// Whether pods can be bound to their planned nodes.
    pub fn can_pin(&self) -> bool {
        let settings = &self.state.settings;
        settings.policy.unschedulable_pods.pod_pinner.enabled
            && self.state.cluster.rights.bind_pods
            && !settings.dry_run
    }

    pub fn is_spot(&self, node: &NodeView<'_>) -> bool {
        self.group_of(node).is_some_and(|group| group.state.group.spot)
    }

    pub fn node(&self, name: &NodeName) -> Option<&NodeView<'a>> {
        let index = self.nodes.binary_search_by(|view| view.node.name.cmp(name)).ok()?;
        Some(&self.nodes[index])
    }

    /// How many of a group's nodes, or of all, are in this condition.
    pub fn count(&self, group: Option<&GroupView<'_>>, condition: Condition) -> u32 {
        let count = match group {
            Some(group) => {
                group.nodes.iter().filter(|&&node| self.nodes[node].condition == condition).count()
            }
            None => self.nodes.iter().filter(|view| view.condition == condition).count(),
        };
        count as u32
    }

    /// The price of every machine in every group, booting ones included.
    pub fn hourly_cost(&self) -> Price {
        commitments::group_costs(self.state).into_iter().sum()
    }

    /// The unready nodes, if they are so many that nothing should be added or removed.
    pub fn outage(&self) -> Option<Vec<NodeName>> {
        let unready =
            self.nodes.iter().filter(|view| view.is_failing(self.state) && !self.is_orphan(view));
        self.too_many(unready.clone().count(), self.nodes.len())
            .then(|| unready.map(|view| view.node.name.clone()).collect())
    }

    /// How many of a group's nodes are unready, if they are so many that it should not grow.
    pub fn group_outage(&self, group: &GroupView<'_>) -> Option<u32> {
        let unready =
            group.nodes.iter().filter(|&&node| self.nodes[node].is_failing(self.state)).count();
        self.too_many(unready, group.nodes.len()).then_some(unready as u32)
    }

    /// Whether no group lists the node's machine, though it has all the labels of one's nodes. If
    /// it is not ready either, its machine is gone.
    fn is_orphan(&self, view: &NodeView<'_>) -> bool {
        let mut templates = self.groups.iter().filter_map(|group| group.template.as_ref());
        let is_alike = |template: &Arc<Template>| {
            let mut labels = template.labels.iter();
            template.labels.get(INSTANCE_TYPE_LABEL).is_some()
                && labels.all(|(key, value)| view.node.labels.get(key) == Some(value))
        };
        view.group.is_none() && !view.node.is_control_plane() && templates.any(is_alike)
    }

    fn too_many(&self, unready: usize, all: usize) -> bool {
        let settings = &self.state.settings;
        unready > settings.ok_total_unready_count as usize
            && unready as f64 * 100.0 > settings.max_total_unready_percentage * all as f64
    }

    /// The scopes below the whole project whose backoffs cover a group.
    pub fn scopes(&self, group: &GroupView<'_>) -> Vec<Scope> {
        let mut scopes = vec![Scope::Group(group.id.clone())];
        if let Some(server_group) = &group.state.group.server_group {
            scopes.push(Scope::ServerGroup(server_group.id.clone()));
        }
        let zone = group.template.as_ref().and_then(|template| template.labels.get(ZONE_LABEL));
        if let Some(zone) = zone.cloned().map(Scope::Zone)
            && self.state.backoffs.contains_key(&zone)
            && !spans_zones(self, group)
        {
            scopes.push(zone);
        }
        scopes
    }

    /// The backoff in force on a group, or on a wider scope that covers it.
    pub fn backoff(&self, group: &GroupView<'_>) -> Option<(Scope, &'a Backoff)> {
        self.scopes(group).into_iter().chain([Scope::Project]).find_map(|scope| {
            let backoff =
                self.state.backoffs.get(&scope).filter(|backoff| self.state.now < backoff.until)?;
            Some((scope, backoff))
        })
    }

    /// Whether a drain, ours or another's, keeps new pods off the node.
    pub fn is_draining(&self, node: &Node) -> bool {
        node.has_taint(DRAIN_TAINT) || self.state.work.drains.contains_key(&node.name)
    }

    /// Whether we bought the node with the rest of an all-or-nothing group, some of which will not
    /// come, and no pod has used any of them yet.
    pub fn is_of_partial_group(&self, view: &NodeView<'_>) -> bool {
        let is_partial = |group: &GroupView<'_>| {
            group.is_sold_whole()
                && group.size.saturating_sub(group.long_unregistered) < group.max
                && group.nodes.iter().all(|&node| !self.nodes[node].state.was_used)
                && group.min == 0
                && self.state.settings.scale_down_enabled
        };
        view.state.bought.is_some() && self.group_of(view).is_some_and(is_partial)
    }

    /// How many of a group's machines are being drained, and not yet leaving.
    pub fn draining(&self, group: &GroupView<'_>) -> u32 {
        let drains = self.state.work.drains.values().filter(|drain| drain.group == *group.id);
        drains
            .filter(|drain| {
                group.state.machines.get(&drain.machine).is_some_and(|m| !m.is_leaving())
            })
            .count() as u32
    }
}

fn waiting_daemons(state: &State) -> BTreeMap<&Text, Vec<&Unbound>> {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    if state.settings.policy.node_lifecycle.replace_for_daemonsets {
        for waiting in state.cluster.unbound.values() {
            let pod = &waiting.pod;
            if pod.placement == Placement::Unschedulable
                && pod.deleting.is_none()
                && pod.is_daemon()
            {
                // The DaemonSet controller names the node in the pod's affinity.
                let names = pod.spec.node_affinity.iter().flat_map(|term| &term.name);
                if let Some(node) = names.flat_map(|name| &name.values).next() {
                    by_node.entry(node).or_default().push(waiting);
                }
            }
        }
    }
    by_node
}

impl NodeView<'_> {
    /// Whether it runs only node-local pods, such as DaemonSet and static pods.
    pub fn is_unused(&self, state: &State) -> bool {
        state.cluster.pods_on(&self.node.name).iter().all(|pod| pod.is_node_local())
    }

    /// Whether it has never been ready, as far as the journal and its pods show. The scheduler sends
    /// a pod that tolerates that to it all the same.
    pub fn has_never_worked(&self, state: &State) -> bool {
        let not_ready = Taint::no_schedule(NOT_READY_TAINT, "");
        let mut pods = state.cluster.pods_on(&self.node.name).iter();
        self.state.never_ready
            && pods.all(|pod| pod.is_node_local() || pod.spec.tolerates(&not_ready))
    }

    /// Whether it counts towards the unready nodes that halt scaling. One that was never ready is
    /// no sign of an outage, and a halt would prevent its removal.
    fn is_failing(&self, state: &State) -> bool {
        self.condition == Condition::Unready
            && !self.startup_timed_out
            && !self.has_never_worked(state)
    }
}

impl<'a> GroupView<'a> {
    fn new(state: &'a GroupState, settings: &'a Settings) -> Self {
        let group = &state.group;
        let policy = settings.policy.node_pools.iter().find(|entry| pools::is_for(entry, group));
        Self {
            state,
            id: &group.id,
            policy,
            min: policy.and_then(|entry| entry.min_count).unwrap_or(group.min),
            max: policy.and_then(|entry| entry.max_count).unwrap_or(group.max),
            template: None,
            samples: 0,
            price: Price::default(),
            nodes: vec![],
            size: 0,
            members: 0,
            upcoming: 0,
            reserved: 0,
            unordered: 0,
            unregistered: 0,
            long_unregistered: 0,
            dry_run_orders: 0,
            all_joined: true,
        }
    }

    fn count_machines(&mut self, state: &State) {
        // Most groups have a node for each machine, which spares a look-up for every one.
        let all_have_nodes = self.all_joined && self.nodes.len() == self.state.machines.len();
        let mut replaced = 0;
        if !all_have_nodes {
            for (_, machine) in self.state.members().filter(|(id, _)| !state.cluster.has_node(id)) {
                if machine.is_dead() || machine.joined {
                    self.long_unregistered += 1;
                    // Its node may register again, or the cloud may be about to replace it.
                    let is_recent = state.now < machine.since + state.settings.settling_time;
                    replaced += u32::from(is_recent && !machine.is_dead());
                } else {
                    self.unregistered += 1;
                }
            }
        }
        let unnamed = self.state.target.saturating_sub(self.members);
        let ordered = self.state.unconfirmed().saturating_add(self.unordered + self.dry_run_orders);
        self.size = self.members.saturating_add(unnamed).saturating_add(ordered);
        let awaited = if self.state.unnamed_timed_out { 0 } else { unnamed };
        self.upcoming =
            (self.unregistered + replaced).saturating_add(awaited).saturating_add(ordered);
    }

    fn settling_until(&self, state: &State, view: &NodeView<'_>) -> Option<Timestamp> {
        let mut due = template::settles_at(view.state, self, &state.settings);
        // No pod waits for spare room, and another machine would be just as slow.
        if view.state.bought.is_some_and(|(_, purpose)| purpose.is_spare_room()) {
            let startup = startup_time(&state.settings, Some(&self.state.group));
            due = due.max(view.state.born() + startup);
        }
        let is_settling = view.condition == Condition::Ready
            && state.now < due
            && template::falls_short(view.state, self.template.as_ref()?, &state.settings);
        is_settling.then_some(due)
    }

    /// Whether only the provider's word is known of its nodes.
    pub fn is_declared(&self) -> bool {
        self.samples == 0 && self.state.learned.is_none()
    }

    /// Whether this is its id, its pool's name, or that of the node template it was created from.
    pub fn answers_to(&self, name: &str) -> bool {
        let pool = self.state.group.pool.as_ref().map(|pool| &pool.name);
        let template = self.template.as_ref().and_then(|own| own.labels.get(NODE_TEMPLATE_LABEL));
        [Some(&self.id.0), pool, template].into_iter().flatten().any(|own| own == name)
    }

    pub fn is_autoscaled(&self) -> bool {
        self.policy.is_none_or(|entry| entry.autoscaling)
    }

    /// Whether it is either empty or at its maximum.
    pub fn is_sold_whole(&self) -> bool {
        let stated = self.policy.and_then(|entry| entry.all_or_nothing);
        stated.unwrap_or(self.state.group.options.all_or_nothing)
    }

    pub fn provision_time(&self, settings: &Settings) -> Span {
        self.state.group.options.provision_time.unwrap_or(settings.max_node_provision_time)
    }
}
