//! The floor of the present bill, and what stands between the two.

use std::collections::BTreeMap;

use plimsoll_decide::{
    ClusterStatus, Commitments, Condition, NodeView, remedy_for, removal_due, room_on_next_node,
    spare_room, would_have_been_removed,
};
use plimsoll_event::{FilterFailure, KeepReason, Limit};
use plimsoll_model::Resources;
use plimsoll_state::State;
use serde::{Deserialize, Serialize};

use crate::{
    MachinePrices,
    floor::{self, Offer},
    split::{weight, workload},
};

const EVICTOR: &str = "policy.node_downscaler.evictor";
const BOOTING: &str = "Use a node image that boots and starts sooner.";
const NODELESS: &str = "Remove the machines that have no node, or find out why they have none.";
const SPARE: &str = "Ask for less spare room, such as in policy.unschedulable_pods.headroom.";

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    /// A pod, a mark, a setting or a fault keeps a node.
    Blockers,
    /// A machine is starting, or its node waits for a timer or for its turn.
    Waits,
    /// Room that is left over beside the pods, and machines that are dearer than the best.
    Fragmentation,
    /// Room that is kept on purpose: a buffer, or a minimum.
    Headroom,
}

/// Prices of an hour. The floor and the excesses add up to the bill.
pub struct Gap {
    pub floor: f64,
    /// By cause, and by the change that would recover it.
    pub excess: BTreeMap<(Cause, String), f64>,
}

/// The on-demand or the spot machines. The floor moves no pod from on-demand to spot.
#[derive(Default)]
struct Market {
    offers: Vec<Offer>,
    /// By the pods that could be anywhere: a node's own pods are taken off each offer's room.
    requested: Resources,
}

impl Gap {
    pub fn of(status: &ClusterStatus<'_>) -> Self {
        let state = status.state;
        let prices = MachinePrices::of(state);
        let mut markets = [false, true].map(|spot| Market::new(status, spot));
        let mut nodes = vec![];
        for view in &status.nodes {
            let Some(price) = prices.of_node(state, view.state) else { continue };
            let mut requested = Resources::default();
            let pods = state.cluster.pods_on(&view.node.name).iter();
            pods.filter(|pod| !pod.is_node_local()).for_each(|pod| requested += &pod.spec.requests);
            let market = usize::from(status.is_spot(view));
            markets[market].requested += &requested;
            nodes.push((view, price, market, weight(state, &requested)));
        }
        let floors = markets.each_ref().map(|market| market.floor(state, &market.requested));
        let floor = floors.iter().sum::<f64>().min(prices.bill);

        // A node's excess is its price, less its pods' part of the floor.
        let mut excess = BTreeMap::<_, f64>::new();
        let without_node = prices.bill - nodes.iter().map(|(_, price, ..)| price).sum::<f64>();
        let lost =
            status.groups.iter().map(|g| g.price.per_hour() * f64::from(g.long_unregistered));
        let lost = lost.sum::<f64>().min(without_node).max(0.0);
        excess.insert((Cause::Blockers, NODELESS.into()), lost);
        excess.insert((Cause::Waits, BOOTING.into()), (without_node - lost).max(0.0));
        for (view, price, market, own) in nodes {
            let all = weight(state, &markets[market].requested);
            let due = if all > 0.0 { floors[market] * own / all } else { 0.0 };
            *excess.entry(cause(status, view)).or_default() += (price - due).max(0.0);
        }
        // Nodes that are packed better than the floor's average make up for some of the others.
        let sum: f64 = excess.values().sum();
        let scale = if sum > 0.0 { (prices.bill - floor) / sum } else { 0.0 };
        excess.values_mut().for_each(|amount| *amount *= scale);

        let mut gap = Self { floor, excess };
        gap.set_buffers_apart(status, &markets, floors);
        gap.excess.retain(|_, amount| *amount > 1e-9);
        gap
    }

    /// A buffer is spread over busy nodes too, where it would pass for fragmentation.
    fn set_buffers_apart(
        &mut self,
        status: &ClusterStatus<'_>,
        markets: &[Market; 2],
        floors: [f64; 2],
    ) {
        let mut buffers = 0.0;
        for ((market, floor), mut room) in markets.iter().zip(floors).zip(spare_room(status)) {
            if room != Resources::default() {
                room += &market.requested;
                buffers += market.floor(status.state, &room) - floor;
            }
        }
        let uncounted = buffers - self.of_cause(Cause::Headroom);
        let loose = self.excess.entry(fragmentation(status.state)).or_default();
        let moved = uncounted.min(*loose).max(0.0);
        *loose -= moved;
        *self.excess.entry((Cause::Headroom, SPARE.into())).or_default() += moved;
    }

    pub fn of_cause(&self, cause: Cause) -> f64 {
        let own = self.excess.iter().filter(|((other, _), _)| *other == cause);
        own.fold(0.0, |sum, (_, amount)| sum + amount)
    }
}

impl Market {
    fn new(status: &ClusterStatus<'_>, spot: bool) -> Self {
        let state = status.state;
        let is_open = |is_spot: bool| spot || !is_spot;
        let groups = status.groups.iter().filter(|group| {
            (group.max > 0 || !group.nodes.is_empty()) && is_open(group.state.group.spot)
        });
        let of_groups = groups.filter_map(|group| {
            // A commitment can be used only once, so it is left to the on-demand pods.
            let committed =
                if spot { vec![] } else { Commitments::new(state).of_group(group.state) };
            Some(Offer { price: group.price, room: room_on_next_node(status, group)?, committed })
        });
        let may_create = state.settings.policy.cluster_autoscaling.enabled;
        let catalog = state.cloud.catalog.iter().filter(|one| may_create && is_open(one.spot));
        let of_catalog = catalog.filter_map(|offering| {
            let room = offering.template.allocatable.clone();
            Some(Offer { price: offering.price?, room, committed: vec![] })
        });
        Self { offers: of_groups.chain(of_catalog).collect(), ..Self::default() }
    }

    fn floor(&self, state: &State, requested: &Resources) -> f64 {
        // One resource that no template knows of would leave all pods without a price.
        let mut offered = Resources::default();
        for (name, amount) in requested.iter() {
            if self.offers.iter().any(|offer| offer.room.get(name) > 0) {
                offered.set(name, amount);
            }
        }
        if offered == Resources::default() {
            return 0.0;
        }
        floor::hourly(&self.offers, &state.settings.prices.commitments, &offered)
    }
}

/// Why a node is not given up, with the change that would help.
fn cause(status: &ClusterStatus<'_>, view: &NodeView<'_>) -> (Cause, String) {
    let state = status.state;
    let wait = |change: &str| (Cause::Waits, change.to_owned());
    if would_have_been_removed(state, view.state) {
        return wait("Run without --dry-run.");
    } else if state.work.drains.contains_key(&view.node.name) {
        return wait("Have pods stop and start sooner, so that drains take less time.");
    } else if view.condition == Condition::Starting {
        return wait(BOOTING);
    } else if let Some((_, key)) = removal_due(status, view) {
        return wait(&format!("Lower {key}."));
    }
    if let (Some(KeepReason::AtMinimum(Limit::GroupSize { size })), Some(group)) =
        (&view.state.kept, status.group_of(view))
    {
        return (Cause::Headroom, format!("Lower group {}'s minimum of {size}.", group.id));
    }
    // Where the node is only too busy for one method, another may have found a harder reason.
    let others = view.state.passed_over.iter().map(|(_, reason)| reason);
    let mut reasons = view.state.kept.iter().chain(others);
    reasons.find_map(|reason| cause_of(state, reason)).unwrap_or_else(|| fragmentation(state))
}

/// `None` for a reason that says only that the pods fit nowhere better.
fn cause_of(state: &State, reason: &KeepReason) -> Option<(Cause, String)> {
    use {Cause::*, KeepReason as Keep};
    Some(match reason {
        Keep::Blocked { pod, blocker } => {
            let owner = workload(state, state.cluster.pods.get(pod)?);
            (Blockers, format!("{owner}: {}", remedy_for(state, pod, blocker)))
        }
        Keep::Protected { mark } => (Blockers, format!("Remove {mark} from nodes that may go.")),
        Keep::Disabled { key } => (Blockers, format!("Change {key}.")),
        Keep::Paused { .. } => (Blockers, "End the pause.".into()),
        Keep::OwnNode {} => (Blockers, "Run Plimsoll on a node that it does not scale.".into()),
        Keep::Unreadable { .. } | Keep::RemovalRefused { .. } => {
            (Blockers, "Mend the fault that status names for these nodes.".into())
        }
        Keep::SingleNode { .. } => (Blockers, "Set policy.availability.allow_single_node.".into()),
        Keep::FewerZones { .. } => (Blockers, "Set policy.availability.allow_fewer_zones.".into()),
        Keep::Headroom {} => (Headroom, SPARE.into()),
        Keep::Buffer { .. } => (Headroom, "Make the CapacityBuffers smaller.".into()),
        Keep::Schedule { .. } => (Headroom, "Shorten or lower policy.schedules.".into()),
        Keep::Forecast {} => (Headroom, "Lower policy.forecast.max_cost_percentage.".into()),
        Keep::Booked { .. } => (Waits, "Start the ProvisioningRequests' pods sooner.".into()),
        Keep::NoRoom {
            failure: Some(FilterFailure::NoDevices { .. } | FilterFailure::DevicesTaken { .. }),
            ..
        } => (Fragmentation, "Add a group whose devices fit the pods' claims better.".into()),
        Keep::AtMinimum(limit) => (Headroom, format!("Lower {limit}.")),
        Keep::Starting {} | Keep::Reserved {} | Keep::MachineOnItsWay { .. } => {
            (Waits, BOOTING.into())
        }
        Keep::ScaleDownDelay { key } => (Waits, format!("Lower {key}.")),
        Keep::TooYoung { .. } => (Waits, format!("Lower {EVICTOR}.node_grace_period_minutes.")),
        Keep::Cooldown { .. } => (Waits, "Shorten the cooldown that `why node/NAME` names.".into()),
        Keep::DisruptionBudget { .. } => {
            (Waits, "Raise max_drain_parallelism, or the disruption budget for nodes.".into())
        }
        Keep::OutsideWindow { .. } => (Waits, "Widen the nodes' maintenance window.".into()),
        Keep::PdbTaken { budget } => {
            (Waits, format!("Let PodDisruptionBudget {budget} allow more disruptions at once."))
        }
        _ => return None,
    })
}

fn fragmentation(state: &State) -> (Cause, String) {
    let evictor = &state.settings.policy.node_downscaler.evictor;
    let change = if !evictor.enabled {
        format!("Turn on compaction: {EVICTOR}.enabled.")
    } else if evictor.dry_run {
        format!("Turn off {EVICTOR}.dry_run.")
    } else if !evictor.replace_nodes {
        format!("Let cheaper machines replace nodes: {EVICTOR}.replace_nodes.")
    } else {
        "Add a group whose machines fit the pods' requests better.".into()
    };
    (Cause::Fragmentation, change)
}
