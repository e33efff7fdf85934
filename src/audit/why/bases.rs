//! What the prices in a proposal rested on.

use plimsoll_decide::price_basis;
use plimsoll_event::{Disruption, NewNode, Purpose, Record};
use plimsoll_model::{GroupId, PriceBasis};
use plimsoll_state::State;

use super::{Finding, Inquiry, ahead};
use crate::Result;

/// The state in which a proposal was made.
pub(super) struct Bases(State);

impl Inquiry<'_> {
    pub(super) fn bases(&self, proposal: &Record) -> Result<Bases> {
        self.history.state_as_of((proposal.seq, proposal.at)).map(Bases)
    }
}

impl Bases {
    pub fn state(&self) -> &State {
        &self.0
    }

    /// The schedules and forecasts that these machines were bought for.
    pub fn awaited(&self, new_nodes: &[NewNode]) -> Vec<Finding> {
        let purposes = [Purpose::Schedule, Purpose::Forecast].into_iter();
        let served = purposes.filter(|&purpose| new_nodes.iter().any(|new| new.purpose == purpose));
        served.flat_map(|purpose| ahead::findings(&self.0, purpose)).collect()
    }

    pub fn of(&self, new_node: &NewNode) -> PriceBasis {
        self.of_group(&new_node.group)
    }

    pub fn of_saving(&self, disruption: &Disruption) -> PriceBasis {
        let state = &self.0;
        let nodes = disruption.nodes.iter().filter_map(|name| state.cluster.nodes.get(name));
        let groups = nodes.filter_map(|entry| state.group_of(&entry.node));
        let bought = disruption.new_nodes.iter().map(|each| self.of(each));
        groups.map(|group| price_basis(state, group)).chain(bought).max().unwrap_or_default()
    }

    /// A group that is yet to be created is as unsure as the catalogue's least sure price.
    pub fn of_group(&self, id: &GroupId) -> PriceBasis {
        let cloud = &self.0.cloud;
        if let Some(group) = cloud.groups.get(id) {
            return price_basis(&self.0, group);
        }
        let offered = cloud.catalog.iter().map(|offering| match offering.price {
            Some(_) => offering.price_basis,
            None => PriceBasis::Guess,
        });
        offered.max().unwrap_or_default()
    }
}
