//! What the methods share in one run of the pipeline. Each part is built when it is first needed.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use plimsoll_event::{Disruption, DisruptionReason, KeepReason};
use plimsoll_fit::NodeIndex;
use plimsoll_model::{NodeName, ObjectKey, Placement};
use plimsoll_state::Stage;

use super::{
    candidate::Candidate, drainability::DrainabilityRules, roll, spare_room::SpareRoom,
    unneeded::Unneeded,
};
use crate::{
    ClusterStatus, Condition, NodeView, Output,
    demand::{self, Want, pods},
    scale_up::options::ExpansionOptions,
    simulation::{SchedulingSimulation, bulk, replicas::Replicas, tainted},
    status::limits::ResourceLimits,
};

pub struct Round<'a> {
    pub status: &'a ClusterStatus<'a>,
    pub rules: DrainabilityRules<'a>,
    pub unneeded: Option<Unneeded<'a>>,
    /// Set by a method that wants those after it to move no pods.
    pub moves_held: Option<KeepReason>,
    /// The nodes that earlier methods have proposed to remove.
    pub proposed: BTreeSet<NodeName>,
    passed_over: BTreeMap<DisruptionReason, BTreeMap<NodeIndex, KeepReason>>,
    failed: OnceCell<BTreeSet<&'a NodeName>>,
    dearer_may_go: OnceCell<bool>,
    floors: OnceCell<ResourceLimits>,
    space: OnceCell<Space<'a>>,
    options: OnceCell<ExpansionOptions<'a>>,
}

/// Where pods could go, once pending pods have their room.
pub struct Space<'a> {
    /// Only ready nodes are open, the fullest first.
    pub simulation: SchedulingSimulation<'a>,
    /// The nodes that pods are on their way to.
    pub reserved: BTreeSet<NodeIndex>,
    /// The nodes on which a ProvisioningRequest holds room.
    pub booked: BTreeMap<NodeIndex, &'a ObjectKey>,
    pub spare_room: SpareRoom,
    replicas: OnceCell<Replicas>,
}

impl<'a> Round<'a> {
    pub fn new(status: &'a ClusterStatus<'a>) -> Self {
        Self {
            status,
            rules: DrainabilityRules::new(status.state),
            unneeded: None,
            moves_held: None,
            proposed: BTreeSet::new(),
            passed_over: BTreeMap::new(),
            failed: OnceCell::new(),
            dearer_may_go: OnceCell::new(),
            floors: OnceCell::new(),
            space: OnceCell::new(),
            options: OnceCell::new(),
        }
    }

    /// What may still be removed.
    pub fn floors(&self) -> &ResourceLimits {
        self.floors.get_or_init(|| ResourceLimits::working_floors(self.status, Stage::Waiting))
    }

    pub fn space(&self) -> &Space<'a> {
        self.space.get_or_init(|| Space::new(self.status))
    }

    pub fn options(&self) -> &ExpansionOptions<'a> {
        self.options.get_or_init(|| ExpansionOptions::new(self.status))
    }

    /// Later methods neither fill these nodes nor count on them.
    pub fn expect_gone(&mut self, nodes: &[&Candidate<'a>]) {
        let (Some(floors), Some(space)) = (self.floors.get_mut(), self.space.get_mut()) else {
            return;
        };
        for node in nodes {
            drop(floors.take_node(self.status, node.view));
            space.simulation.snapshot.retaint(node.host, tainted(node.view.node));
        }
        let gone: BTreeSet<_> = nodes.iter().map(|node| node.host).collect();
        space.simulation.open.retain(|host| !gone.contains(host));
        space.spare_room.recount(&space.simulation, gone);
    }

    pub fn note_proposed(&mut self, disruption: &Disruption) {
        self.proposed.extend(disruption.nodes.iter().cloned());
    }

    /// Whether the node is being drained, or is about to be.
    pub fn is_taken(&self, node: &NodeName) -> bool {
        self.status.state.work.drains.contains_key(node) || self.proposed.contains(node)
    }

    /// Fails if as many nodes are on their way out as may be, with `chosen` more.
    pub fn check_parallelism(&self, chosen: usize) -> Result<(), KeepReason> {
        let state = self.status.state;
        let active = state.work.drains.values().filter(|drain| drain.stage < Stage::Removing);
        let nodes = state.settings.max_scale_down_parallelism;
        if active.count() + self.proposed.len() + chosen >= nodes as usize {
            return Err(KeepReason::DisruptionBudget { nodes });
        }
        Ok(())
    }

    /// Whether a commitment pays for the node, while another could go, perhaps by using its room.
    pub fn defers_to_others(&self, view: &NodeView<'_>) -> bool {
        let may_go = |other: &NodeView<'_>| {
            other.committed.is_none()
                && other.group.is_some()
                && other.condition == Condition::Ready
                && matches!(other.state.kept, None | Some(KeepReason::NoRoom { .. }))
        };
        view.committed.is_some()
            && view.condition == Condition::Ready
            && *self.dearer_may_go.get_or_init(|| self.status.nodes.iter().any(may_go))
    }

    /// Whether a pod that the node was bought for could not use it, and still waits.
    pub fn has_failed_a_pod(&self, node: &NodeName) -> bool {
        let failed = self.failed.get_or_init(|| {
            let bans = self.status.state.cluster.unbound.values().flat_map(|waiting| &waiting.bans);
            bans.map(|ban| &ban.node).collect()
        });
        failed.contains(node)
    }

    /// A later reason for the same node replaces an earlier one.
    pub fn pass_over(&mut self, method: &DisruptionReason, host: NodeIndex, reason: KeepReason) {
        self.set_passed_over(method, host, Some(reason));
    }

    pub fn set_passed_over(
        &mut self,
        method: &DisruptionReason,
        host: NodeIndex,
        reason: Option<KeepReason>,
    ) {
        let reasons = self.passed_over.entry(method.clone()).or_default();
        match reason {
            Some(reason) => reasons.insert(host, reason),
            None => reasons.remove(&host),
        };
    }

    /// Lets what was last said of the node stand.
    pub fn repeat_passed_over(&mut self, method: &DisruptionReason, host: NodeIndex) {
        let last = self.status.nodes[host.0].state.passed_over_by(method);
        self.set_passed_over(method, host, last.cloned());
    }

    pub fn take_passed_over(
        &mut self,
        method: &DisruptionReason,
    ) -> BTreeMap<NodeIndex, KeepReason> {
        self.passed_over.remove(method).unwrap_or_default()
    }
}

impl<'a> Space<'a> {
    fn new(status: &'a ClusterStatus<'a>) -> Self {
        let state = status.state;
        let every_pod = state.cluster.pods.values().map(|pod| &**pod);
        let mut simulation = SchedulingSimulation::new(status, every_pod);
        // Until its provider ID is known, a new node is in no group and its machine is still awaited.
        // Counting the room of both would let other nodes go that are then bought back.
        if status.groups.iter().any(|group| group.upcoming > 0) {
            let may_be_awaited = |view: &NodeView<'_>| {
                view.group.is_none() && state.now < status.startup_deadline(view)
            };
            simulation.open.retain(|host| !status.nodes.get(host.0).is_some_and(may_be_awaited));
        }
        let mut booked = BTreeMap::new();
        for (request, booking) in simulation.place_bookings() {
            booked.extend(booking.placed.iter().map(|placed| (placed.host, request)));
        }
        sort_fullest_first(&mut simulation);

        // The estimator sets the timers that these pods need.
        let timers = &mut Output::new(state.now);
        let asking = state.cluster.unbound.values().filter(|waiting| {
            pods::is_pending(state, waiting)
                && !simulation.reserved_for.contains(&waiting.pod.key)
                && pods::skip_reason(state, waiting, timers).is_none()
        });
        let demands = demand::all(status, asking.map(|waiting| waiting.pod.clone()).collect());
        // Pending pods will take the very room that they are given here. Spare room can be anywhere.
        let (of_pods, standing): (Vec<_>, Vec<_>) =
            demands.into_iter().partition(|demand| matches!(demand.want, Want::Pods(_)));
        let (_, placed) = simulation.place_demands(&of_pods);
        let spare_room = SpareRoom::new(&mut simulation, standing);

        let mut reserved: BTreeSet<_> = placed.iter().map(|placed| placed.host).collect();
        let nominated = state.cluster.unbound.values().filter_map(|w| match &w.pod.placement {
            Placement::Nominated(node) => Some(node),
            _ => None,
        });
        let planned = state.work.reservations.values().filter_map(|r| r.node.as_ref());
        reserved.extend(planned.chain(nominated).filter_map(|node| simulation.snapshot.find(node)));

        simulation.open.retain(|&host| {
            status.is_ready(host) && !status.is_draining(status.nodes[host.0].node)
        });
        Self { simulation, reserved, booked, spare_room, replicas: OnceCell::new() }
    }

    /// Where the replicas of every workload stand.
    pub fn replicas(&self) -> &Replicas {
        let pods = self.simulation.status.state.cluster.pods.values();
        self.replicas.get_or_init(|| Replicas::of(&self.simulation, pods))
    }
}

/// Nodes that are to go come last, so that nothing is planned onto them while another will do.
fn sort_fullest_first(simulation: &mut SchedulingSimulation<'_>) {
    let mut open = std::mem::take(&mut simulation.open);
    open.sort_by_cached_key(|&host| {
        let view = simulation.view(host);
        let is_unneeded = view.is_some_and(|view| view.state.unneeded_since.is_some());
        let is_due = view.is_some_and(|view| roll::is_due(simulation.status, view));
        let size = bulk(&simulation.snapshot.node(host).allocatable).max(1);
        let free_permille = bulk(simulation.snapshot.free(host)).saturating_mul(1000) / size;
        (is_due, is_unneeded, view.is_none(), free_permille)
    });
    simulation.open = open;
}
