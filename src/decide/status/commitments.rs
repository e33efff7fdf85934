//! Capacity that is paid for in advance, and which machines use it.

use std::cmp::Reverse;

use plimsoll_config::Commitment;
use plimsoll_model::Price;
use plimsoll_state::{GroupState, State};

use super::price::{MachineKind, group_price};
use crate::{ClusterStatus, Condition, NodeView};

/// What is left of each entry in `prices.commitments`.
#[derive(Clone)]
pub struct Commitments<'a> {
    state: &'a State,
    pub left: Vec<u32>,
}

pub struct Charge {
    pub price: Price,
    /// Commitments pay for all of the machine.
    pub is_covered: bool,
}

impl<'a> Commitments<'a> {
    pub fn new(state: &'a State) -> Self {
        let all = state.settings.prices.commitments.iter();
        Self { state, left: all.map(Commitment::size).collect() }
    }

    /// Each commitment that applies to a group: its index, and how much of it one machine uses.
    pub fn of_group(&self, group: &GroupState) -> Vec<(usize, u32)> {
        let all = &self.state.settings.prices.commitments;
        if all.is_empty() || group.group.spot {
            return vec![];
        }
        let kind = MachineKind::of(self.state, group);
        let cores = kind.capacity.map_or(0, |capacity| (capacity.cpu.max(0) / 1000) as u32);
        let matching =
            all.iter().enumerate().filter(|(_, one)| kind.names().any(|name| one.covers(name)));
        let usage = matching.map(|(index, one)| (index, one.cores.map_or(1, |_| cores)));
        usage.filter(|(_, amount)| *amount > 0).collect()
    }

    /// Uses the commitments for one more machine. The last of a number of cores may cover a part.
    fn charge(&mut self, usage: &[(usize, u32)], list_price: Price) -> Charge {
        let mut uncovered = 1.0;
        let mut price = 0.0;
        for &(index, amount) in usage {
            let taken = self.left[index].min((uncovered * f64::from(amount)).ceil() as u32);
            self.left[index] -= taken;
            uncovered = f64::max(0.0, uncovered - f64::from(taken) / f64::from(amount));
            price += f64::from(taken) * self.state.settings.prices.commitments[index].price;
        }
        let price = Price::hourly(price + uncovered * list_price.per_hour());
        Charge { price, is_covered: uncovered < 1e-9 }
    }

    /// What `count` more of a group's machines cost together.
    pub fn charge_all(&mut self, group: &GroupState, list_price: Price, count: u32) -> Price {
        let usage = self.of_group(group);
        let mut cost = Price::default();
        let mut rest = count;
        while rest > 0 && usage.iter().any(|&(index, _)| self.left[index] > 0) {
            cost = cost + self.charge(&usage, list_price).price;
            rest -= 1;
        }
        cost + list_price.times(rest)
    }
}

/// What each group costs an hour, booting machines included, in the order of their ids.
pub fn group_costs(state: &State) -> Vec<Price> {
    let mut commitments = Commitments::new(state);
    let groups = state.cloud.groups.values();
    groups
        .map(|group| commitments.charge_all(group, group_price(state, group), group.billed()))
        .collect()
}

/// How much less an hour costs than it would without commitments.
pub fn commitments_saving(state: &State) -> f64 {
    if state.settings.prices.commitments.is_empty() {
        return 0.0;
    }
    let listed = state.cloud.groups.values().map(|g| group_price(state, g).times(g.billed()));
    listed.sum::<Price>().per_hour() - group_costs(state).into_iter().sum::<Price>().per_hour()
}

/// Gives the commitments to the nodes that are likeliest to stay, so that removing any other saves
/// its full price.
pub(super) fn assign(status: &mut ClusterStatus<'_>) {
    let state = status.state;
    if state.settings.prices.commitments.is_empty() {
        return;
    }
    let mut commitments = Commitments::new(state);
    let usages: Vec<_> = status.groups.iter().map(|g| commitments.of_group(g.state)).collect();
    let rank = |view: &NodeView<'_>| {
        let is_going = view.condition == Condition::Leaving
            || view.condition == Condition::Unready
            || state.work.drains.contains_key(&view.node.name);
        let used = view.state.requested.cpu.saturating_mul(100) / view.node.allocatable.cpu.max(1);
        // A node whose unneeded clock runs keeps its turn, though others come to be emptier.
        (is_going, view.state.unneeded_since.is_some(), Reverse(used))
    };
    let mut nodes: Vec<_> = status.nodes.iter_mut().collect();
    nodes.sort_by_cached_key(|view| rank(view));
    for view in nodes {
        let Some(group) = view.group.filter(|&group| !usages[group].is_empty()) else { continue };
        let charge = commitments.charge(&usages[group], status.groups[group].price);
        view.committed = charge.is_covered.then_some(charge.price);
    }
}
