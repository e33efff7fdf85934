//! The minimums and maximums on nodes, cores, memory and GPUs, and how much of each is left.

use std::collections::BTreeSet;

use plimsoll_config::Bounds;
use plimsoll_event::Limit;
use plimsoll_model::{
    CapacitySpec, GIB, Group, GroupId, Kind, Labels, Pool, Resources, Scope, Selector, ServerGroup,
    Template, Text,
};
use plimsoll_state::{Stage, State};

use crate::{ClusterStatus, Condition, GroupView, NodeView};

/// What the limits need to know of one machine.
#[derive(Clone, Copy)]
pub struct NodeCapacity<'a> {
    group: Option<&'a Group>,
    labels: &'a Labels,
    /// Its group's template, while a new node may yet get those labels and devices.
    promised: Option<&'a Template>,
    capacity: &'a Resources,
    is_worker: bool,
}

impl<'a> NodeCapacity<'a> {
    pub fn of_template(group: Option<&'a Group>, template: &'a Template) -> Self {
        Self {
            group,
            labels: &template.labels,
            promised: None,
            capacity: &template.capacity,
            is_worker: true,
        }
    }

    pub fn of_node(status: &'a ClusterStatus<'_>, view: &NodeView<'a>) -> Self {
        let group = view.group.map(|group| &*status.groups[group].state.group);
        let is_worker = group.is_some() || !view.node.is_control_plane();
        let is_new = view.condition == Condition::Starting || view.settling_until.is_some();
        let template = status.group_of(view).and_then(|group| group.template.as_deref());
        let promised = template.filter(|_| is_new);
        Self {
            group,
            labels: &view.node.labels,
            promised,
            capacity: &view.node.capacity,
            is_worker,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Measure {
    Group(GroupId),
    Pool(Text),
    ServerGroup(Text),
    /// An entry of `prices.commitments`, which only the machines bought under it count against.
    Commitment,
    Nodes,
    Millicores,
    WorkerMillicores,
    Bytes,
    /// GPUs on nodes that have this label with this value.
    Gpus(Option<Text>, Text),
    /// A resource, or `nodes`, on the nodes that a CapacityQuota selects.
    Selected(Selector, Text),
}

impl Measure {
    fn of(&self, machine: NodeCapacity<'_>) -> i64 {
        let in_group = |test: &dyn Fn(&Group) -> bool| machine.group.is_some_and(test).into();
        match self {
            Self::Group(id) => in_group(&|group| group.id == *id),
            Self::Pool(name) => {
                in_group(&|group| group.pool.as_ref().is_some_and(|p| p.name == *name))
            }
            Self::ServerGroup(id) => {
                in_group(&|group| group.server_group.as_ref().is_some_and(|s| s.id == *id))
            }
            Self::Commitment => 0,
            Self::Nodes => 1,
            Self::Millicores => machine.capacity.cpu,
            Self::WorkerMillicores => machine.capacity.cpu * i64::from(machine.is_worker),
            Self::Bytes => machine.capacity.memory,
            Self::Selected(nodes, resource) => {
                let share = |labels, capacity: &Resources| match resource.as_str() {
                    _ if !nodes.matches(labels) => 0,
                    "nodes" => 1,
                    _ => capacity.get(resource),
                };
                let promised = machine.promised.map_or(0, |to| share(&to.labels, &to.capacity));
                share(machine.labels, machine.capacity).max(promised)
            }
            Self::Gpus(label, kind) => {
                match label.as_ref().and_then(|label| machine.labels.get(label)) {
                    Some(own) if own == kind => machine.capacity.gpus(),
                    _ => machine.capacity.get(kind),
                }
            }
        }
    }
}

/// The limits that one machine counts against: an index into [`ResourceLimits`], and the amount.
pub type LimitUsage = Vec<(usize, i64)>;

/// How far each bound is from being reached.
#[derive(Clone, Default)]
pub struct ResourceLimits {
    bounds: Vec<(Measure, Limit)>,
    pub left: Vec<i64>,
    /// For each floor, how much of it rests on nodes that do not work. Empty where that is not minded.
    idle: Vec<i64>,
}

impl ResourceLimits {
    /// What may still be bought, counting machines on their way.
    pub fn ceilings(status: &ClusterStatus<'_>) -> Self {
        let mut all = Self::default();
        // A node being removed counts until the cloud accepts the request, which may yet fail.
        let nodes = status.nodes.iter().filter(|view| {
            let machine = || status.state.cloud.machine(&view.node.machine);
            view.condition != Condition::Leaving || machine().is_some_and(|m| !m.is_leaving())
        });
        let mut stock: Vec<_> =
            nodes.map(|view| (NodeCapacity::of_node(status, view), 1)).collect();
        let unknown = Template::default();
        let mut unnamed = vec![];
        for group in &status.groups {
            let machine = NodeCapacity::of_template(
                Some(&group.state.group),
                group.template.as_deref().unwrap_or(&unknown),
            );
            let registered = group.members - group.unregistered - group.long_unregistered;
            stock.push((machine, group.size - registered));
            unnamed.push((machine, group.size - group.members));
            let left = i64::from(group.max) - i64::from(group.size);
            all.add(Measure::Group(group.id.clone()), Limit::GroupSize { size: group.max }, left);
        }
        for (measure, limit, most) in shared_bounds(status, Side::Ceiling)
            .into_iter()
            .chain(server_groups(status))
            .chain(capacity_quotas(status.state))
        {
            let left = most.saturating_sub(total(&measure, &stock));
            all.add(measure, limit, left);
        }
        let quota = status.state.cloud.info.quota;
        for (measure, resource, left) in [
            (Measure::Nodes, "instances", quota.machines),
            (Measure::Millicores, "cores", quota.cores.map(|cores| cores.saturating_mul(1000))),
            (Measure::Bytes, "memory", quota.memory),
        ] {
            if let Some(left) = left.map(|left| left.saturating_sub(total(&measure, &unnamed))) {
                all.add(measure, Limit::Quota { resource: resource.into() }, left);
            }
        }
        all
    }

    /// What may still be removed, if the nodes of drains that have reached `gone_from` go.
    pub fn floors(status: &ClusterStatus<'_>, gone_from: Stage) -> Self {
        let mut all = Self::default();
        let stays = |view: &&NodeView<'_>| stays(status, view, gone_from);
        let stock: Vec<_> = status
            .nodes
            .iter()
            .filter(stays)
            .map(|v| (NodeCapacity::of_node(status, v), 1))
            .collect();
        for group in &status.groups {
            let staying =
                group.nodes.iter().map(|&node| &status.nodes[node]).filter(stays).count() as i64;
            let left = staying.min(group.state.target.into()) - i64::from(group.min);
            all.add(Measure::Group(group.id.clone()), Limit::GroupSize { size: group.min }, left);
        }
        for (measure, limit, least) in
            shared_bounds(status, Side::Floor).into_iter().filter(|bound| bound.2 > 0)
        {
            let left = total(&measure, &stock).saturating_sub(least);
            all.add(measure, limit, left);
        }
        all
    }

    /// The same, but a node that works may go only if others that work meet the floors.
    pub fn working_floors(status: &ClusterStatus<'_>, gone_from: Stage) -> Self {
        let mut all = Self::floors(status, gone_from);
        all.idle = vec![0; all.left.len()];
        let staying = status.nodes.iter().filter(|view| stays(status, view, gone_from));
        staying.for_each(|view| all.count_idle(status, view, 1));
        all
    }

    /// Lets every node hold the floors up again, as it may for a node that gets a working successor.
    pub fn count_all_nodes(&mut self) {
        self.idle.clear();
    }

    /// Raises the floors' margins by so many new machines.
    pub fn add_machines(&mut self, group: &GroupView<'_>, count: u32) {
        let Some(template) = group.template.as_ref().filter(|_| count > 0) else { return };
        for (bound, amount) in
            self.usage(NodeCapacity::of_template(Some(&group.state.group), template))
        {
            self.left[bound] = self.left[bound].saturating_add(amount.saturating_mul(count.into()));
        }
    }

    fn count_idle(&mut self, status: &ClusterStatus<'_>, view: &NodeView<'_>, sign: i64) {
        if is_idle(view) && !self.idle.is_empty() {
            for (bound, amount) in self.usage(NodeCapacity::of_node(status, view)) {
                self.idle[bound] = self.idle[bound].saturating_add(sign * amount);
            }
        }
    }

    /// What must be left of each limit for the node to come or go.
    fn needed_by(&self, status: &ClusterStatus<'_>, view: &NodeView<'_>) -> LimitUsage {
        let mut usage = self.usage(NodeCapacity::of_node(status, view));
        for (bound, amount) in usage.iter_mut().filter(|_| !is_idle(view)) {
            *amount = amount.saturating_add(self.idle.get(*bound).copied().unwrap_or(0));
        }
        usage
    }

    /// Adds what is left of a commitment, and returns its index.
    pub fn add_commitment(&mut self, left: u32) -> usize {
        self.add(Measure::Commitment, Limit::Quota { resource: "commitment".into() }, left.into());
        self.left.len() - 1
    }

    fn add(&mut self, measure: Measure, limit: Limit, left: i64) {
        self.bounds.push((measure, limit));
        self.left.push(left);
    }

    pub fn usage(&self, machine: NodeCapacity<'_>) -> LimitUsage {
        let amounts = self.bounds.iter().map(|(measure, _)| measure.of(machine));
        amounts.enumerate().filter(|&(_, amount)| amount > 0).collect()
    }

    /// The first limit that this many such machines would break.
    pub fn passed_by(&self, usage: &LimitUsage, machines: u32) -> Option<Limit> {
        let short = usage
            .iter()
            .find(|&&(bound, amount)| self.left[bound] < amount.saturating_mul(machines.into()));
        short.map(|&(bound, _)| self.bounds[bound].1.clone())
    }

    pub fn take(&mut self, usage: &LimitUsage) -> Result<(), Limit> {
        self.passed_by(usage, 1).map_or(Ok(()), Err)?;
        usage.iter().for_each(|&(bound, amount)| self.left[bound] -= amount);
        Ok(())
    }

    /// The first limit that adding such a node (ceilings) or removing it (floors) would break.
    pub fn passed_by_node(&self, status: &ClusterStatus<'_>, view: &NodeView<'_>) -> Option<Limit> {
        self.passed_by(&self.needed_by(status, view), 1)
    }

    /// How far below the floors it would be without this node, in the sum of their units.
    pub fn lacking_without(&self, status: &ClusterStatus<'_>, view: &NodeView<'_>) -> i64 {
        let usage = self.needed_by(status, view);
        let lacking = usage.iter().map(|&(bound, amount)| amount.saturating_sub(self.left[bound]));
        lacking.fold(0, |sum, lacking| sum.saturating_add(lacking.max(0)))
    }

    pub fn take_node(
        &mut self,
        status: &ClusterStatus<'_>,
        view: &NodeView<'_>,
    ) -> Result<(), Limit> {
        self.passed_by_node(status, view).map_or(Ok(()), Err)?;
        self.count_idle(status, view, -1);
        self.take(&self.usage(NodeCapacity::of_node(status, view)))
    }

    /// Counts a node that the floors took for gone.
    pub fn give_back_node(&mut self, status: &ClusterStatus<'_>, view: &NodeView<'_>) {
        self.count_idle(status, view, 1);
        self.give_back(&self.usage(NodeCapacity::of_node(status, view)));
    }

    pub fn give_back(&mut self, usage: &LimitUsage) {
        usage.iter().for_each(|&(bound, amount)| self.left[bound] += amount);
    }
}

fn stays(status: &ClusterStatus<'_>, view: &NodeView<'_>, gone_from: Stage) -> bool {
    let drain = status.state.work.drains.get(&view.node.name);
    view.condition != Condition::Leaving && drain.is_none_or(|drain| drain.stage < gone_from)
}

fn is_idle(view: &NodeView<'_>) -> bool {
    matches!(view.condition, Condition::Starting | Condition::Unready)
}

fn total(measure: &Measure, stock: &[(NodeCapacity<'_>, u32)]) -> i64 {
    let amounts =
        stock.iter().map(|&(machine, count)| measure.of(machine).saturating_mul(count.into()));
    amounts.fold(0, i64::saturating_add)
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Floor,
    Ceiling,
}

impl Side {
    fn pick<T>(self, min: T, max: T) -> T {
        if self == Self::Floor { min } else { max }
    }
}

/// The bounds on the cluster and on pools. Where a flag and a policy key both give one, both hold.
fn shared_bounds(status: &ClusterStatus<'_>, side: Side) -> Vec<(Measure, Limit, i64)> {
    let settings = &status.state.settings;
    let mut all = vec![];
    let limits = &settings.policy.cluster_limits;
    let gke = &settings.policy.cluster_autoscaling;
    let flag = |bounds: Bounds| Some(side.pick(bounds.min, bounds.max));
    let of_gke = |min: Option<u32>, max| if gke.enabled { side.pick(min, max) } else { None };
    let worker_cores =
        if limits.enabled { side.pick(limits.cpu.min_cores, limits.cpu.max_cores) } else { None };

    if let count @ 1.. = side.pick(0, settings.max_nodes_total) {
        all.push((Measure::Nodes, Limit::Nodes { count }, count.into()));
    }
    for (measure, count) in [
        (Measure::Millicores, flag(settings.cores_total)),
        (Measure::Millicores, of_gke(gke.min_cpu_cores, gke.max_cpu_cores)),
        (Measure::WorkerMillicores, worker_cores),
    ] {
        all.extend(count.map(|count| (measure, Limit::Cores { count }, i64::from(count) * 1000)));
    }
    for gib in [flag(settings.memory_total), of_gke(gke.min_memory_gb, gke.max_memory_gb)]
        .into_iter()
        .flatten()
    {
        all.push((Measure::Bytes, Limit::Memory { gib }, i64::from(gib) * GIB));
    }
    let flagged = settings.gpu_total.iter().map(|(kind, &bounds)| (kind, flag(bounds)));
    let keyed = gke
        .gpu_resources
        .iter()
        .map(|gpu| (&gpu.resource_type, of_gke(Some(gpu.minimum), Some(gpu.maximum))));
    for (kind, count) in
        flagged.chain(keyed).filter_map(|(kind, count)| Some((Text::from(kind), count?)))
    {
        let measure = Measure::Gpus(status.state.cloud.info.gpu_label.clone(), kind.clone());
        all.push((measure, Limit::Gpus { kind, count }, count.into()));
    }
    for bound in status.groups.iter().filter_map(|group| pool_bound(group, side)) {
        if !all.contains(&bound) {
            all.push(bound);
        }
    }
    all
}

/// Each limit of each CapacityQuota. They bound only what is bought.
fn capacity_quotas(state: &State) -> Vec<(Measure, Limit, i64)> {
    let mut all = vec![];
    for (key, object) in state.cluster.capacity_objects(Kind::CapacityQuota) {
        let CapacitySpec::Quota(quota) = &object.spec else { continue };
        for (resource, &amount) in
            quota.limits.iter().filter(|_| state.settings.capacity_quotas_enabled)
        {
            let limit =
                Limit::CapacityQuota { name: key.name.clone(), resource: resource.clone(), amount };
            all.push((Measure::Selected(quota.nodes.clone(), resource.clone()), limit, amount));
        }
    }
    all
}

fn pool_bound(group: &GroupView<'_>, side: Side) -> Option<(Measure, Limit, i64)> {
    let pool = group.state.group.pool.as_ref();
    let keyed =
        group.policy.and_then(|entry| side.pick(entry.total_min_count, entry.total_max_count));
    let size = keyed.or_else(|| pool.and_then(|pool| side.pick(pool.total_min, pool.total_max)))?;
    Some(match pool {
        Some(Pool { name, .. }) => {
            (Measure::Pool(name.clone()), Limit::PoolSize { pool: name.clone(), size }, size.into())
        }
        None => (Measure::Group(group.id.clone()), Limit::GroupSize { size }, size.into()),
    })
}

/// How many machines of a server group are neither leaving, failed nor timed out.
pub fn live_members(state: &State, server_group: &Text) -> u32 {
    let is_inside =
        |group: &Group| group.server_group.as_ref().is_some_and(|s| s.id == *server_group);
    let inside = state.cloud.groups.values().filter(|group| is_inside(&group.group));
    inside.flat_map(|group| group.members()).filter(|(_, machine)| !machine.is_dead()).count()
        as u32
}

/// Each server group's limit: its member quota or, if lower, the size at which it ran out of hosts.
fn server_groups(status: &ClusterStatus<'_>) -> Vec<(Measure, Limit, i64)> {
    let state = status.state;
    let mut seen = BTreeSet::new();
    let all = status.groups.iter().filter_map(|group| group.state.group.server_group.as_ref());
    let bound = |ServerGroup { id, name, policy, members_max }: &ServerGroup| {
        let learned = state.backoffs.get(&Scope::ServerGroup(id.clone())).and_then(|backoff| {
            let ceiling = backoff.ceiling?;
            let probing = state.now >= backoff.until;
            // Once the backoff ends one more machine is tried, and if it works the ceiling is gone.
            let joined = status.nodes.iter().filter(|view| {
                Measure::ServerGroup(id.clone()).of(NodeCapacity::of_node(status, view)) > 0
            });
            let disproved =
                probing && (joined.count() as u32).min(live_members(state, id)) > ceiling;
            (!disproved).then_some(ceiling + u32::from(probing))
        });
        let members = learned.into_iter().chain(*members_max).min()?;
        let limit = Limit::ServerGroup { name: name.clone(), policy: *policy, members };
        Some((Measure::ServerGroup(id.clone()), limit, members.into()))
    };
    all.filter(|server_group| seen.insert(&server_group.id)).filter_map(bound).collect()
}
