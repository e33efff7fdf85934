//! Chooses machines for pods that fit nowhere.
//!
//! The packer finds a cheap order under a simplified view of the rules. The order is then played
//! out under the exact rules, and pods that it could not provide for are placed one by one.

mod balance;
mod model;
mod suitability;

use std::collections::{BTreeMap, BTreeSet};

use model::{Caution, Model};
use plimsoll_event::*;
use plimsoll_fit::HostId;
use plimsoll_model::*;
pub use suitability::Suitability;

use super::{
    market::Market,
    packing,
    scene::{Demand, Placements, Scene},
};

/// An order, and the scene as it would leave it.
#[derive(Clone)]
pub struct Basket<'a> {
    pub scene: Scene<'a>,
    pub market: Market<'a>,
    /// The pods that are left without a place.
    pub demands: Vec<Demand>,
    /// The offer that each new host is bought from.
    pub machines: BTreeMap<HostId, usize>,
    pub placed: Placements,
}

impl<'a> Basket<'a> {
    pub fn new(scene: Scene<'a>, market: Market<'a>, mut demands: Vec<Demand>) -> Self {
        demands.retain(|demand| !demand.pods.is_empty());
        Self { scene, market, demands, machines: BTreeMap::new(), placed: vec![] }
    }

    pub fn shop(self, suits: &Suitability) -> Self {
        let spreads =
            |demand: &Demand| !self.scene.sandbox.shape(demand.shape).spec().spread.is_empty();
        if !self.demands.iter().any(spreads) {
            return self.shop_with(suits, Caution::Strict);
        }
        let (strict, bold) =
            (self.clone().shop_with(suits, Caution::Strict), self.shop_with(suits, Caution::Bold));
        if (bold.unplaced(), bold.price()) < (strict.unplaced(), strict.price()) {
            bold
        } else {
            strict
        }
    }

    fn shop_with(mut self, suits: &Suitability, caution: Caution) -> Self {
        // Each round offers a pod only its best-ranked groups. A later one is for when they run out.
        for _ in 0..=suits.ranks() {
            let helped = self.pack_round(suits, caution);
            self.scene.settle_all(&mut self.demands, &mut self.placed);
            self.return_unused();
            if !helped {
                break;
            }
        }
        self.buy_one_by_one(suits);
        self
    }

    /// A machine that the exact rules left empty must not use up a limit.
    fn return_unused(&mut self) {
        let used: BTreeSet<_> = self.placed.iter().map(|(host, _)| *host).collect();
        let unused: BTreeMap<_, _> =
            self.machines.extract_if(.., |host, _| !used.contains(host)).collect();
        unused
            .values()
            .for_each(|&offer| self.market.allowance.give_back(&self.market.offers[offer].draws));
        self.scene.open.retain(|host| !unused.contains_key(host));
    }

    /// Returns whether any pod got a place.
    fn pack_round(&mut self, suits: &Suitability, caution: Caution) -> bool {
        let model = Model::new(self, suits, caution);
        let problem = packing::Problem {
            items: &model.items,
            bins: &model.bins,
            stocks: &self.market.allowance.left,
        };
        let patterns = if model.items.is_empty() { vec![] } else { packing::pack(problem) };
        let mut order: Vec<_> = patterns
            .iter()
            .flat_map(|pattern| (0..pattern.times).map(move |_| (pattern.bin, pattern)))
            .collect();
        order.iter().for_each(|(offer, _)| {
            drop(self.market.allowance.take(&self.market.offers[*offer].draws))
        });
        balance::even_out(self.scene.census, &mut self.market, &model, &mut order);

        let mut seats = model.on_open_hosts;
        for (offer, pattern) in order {
            let host = self.raise(offer);
            seats.extend(
                pattern.items.iter().map(|&(item, count)| (host, model.demand_of[item], count)),
            );
        }
        // Spread pods fit only in turns, so go round until nothing more does.
        let (start, mut before) = (self.placed.len(), None);
        while before.replace(self.placed.len()) != Some(self.placed.len()) {
            seats.retain_mut(|(host, demand, count)| {
                *count -=
                    self.scene.fill(&mut self.demands[*demand], *host, *count, &mut self.placed);
                *count > 0
            });
        }
        self.placed.len() > start
    }

    fn raise(&mut self, index: usize) -> HostId {
        let offer = &self.market.offers[index];
        let host = self.scene.raise(&offer.blueprint, offer.spot);
        self.machines.insert(host, index);
        host
    }

    fn buy_one_by_one(&mut self, suits: &Suitability) {
        let mut before = None;
        while before.replace(self.placed.len()) != Some(self.placed.len()) {
            for demand in 0..self.demands.len() {
                self.scene.settle(&mut self.demands[demand], &mut self.placed);
                while let Some(offer) = self.best_single(suits, demand) {
                    drop(self.market.allowance.take(&self.market.offers[offer].draws));
                    let host = self.raise(offer);
                    self.scene.fill(&mut self.demands[demand], host, u32::MAX, &mut self.placed);
                    self.scene.settle(&mut self.demands[demand], &mut self.placed);
                }
            }
        }
    }

    /// The offer of which one machine takes a demand's pods at the least price for each.
    fn best_single(&mut self, suits: &Suitability, index: usize) -> Option<usize> {
        let (demand, sandbox) = (&self.demands[index], &mut self.scene.sandbox);
        let usable = suits.usable(index, &self.market).filter(|_| !demand.pods.is_empty());
        let tried = usable.filter_map(|(offer, rank)| {
            let host = self.market.offers[offer].blueprint.raise(sandbox);
            let pods = sandbox.fill(demand.shape, host, demand.pods.len() as u32);
            sandbox.pop_host();
            (pods > 0).then(|| (rank, self.market.offers[offer].price.0 / u64::from(pods), offer))
        });
        tried.min().map(|(.., offer)| offer)
    }

    pub fn unplaced(&self) -> usize {
        self.demands.iter().map(|demand| demand.pods.len()).sum()
    }

    pub fn price(&self) -> Price {
        self.machines.values().map(|&offer| self.market.offers[offer].price).sum()
    }

    /// The pods on each host, in the order in which they were placed.
    pub fn by_host(placed: &Placements) -> BTreeMap<HostId, Vec<&Pod>> {
        let mut hosts = BTreeMap::<_, Vec<_>>::new();
        placed.iter().for_each(|(host, pod)| hosts.entry(*host).or_default().push(&**pod));
        hosts
    }

    /// What the pods that it places on new machines would cost at the very least.
    pub fn lower_bound(&mut self, suits: &Suitability, wanted: &[Demand]) -> Price {
        let sandbox = &mut self.scene.sandbox;
        let mut counts = BTreeMap::<_, u32>::new();
        for (_, pod) in self.placed.iter().filter(|(host, _)| self.machines.contains_key(host)) {
            *counts.entry(sandbox.shape_of(pod)).or_default() += 1;
        }
        let counts = wanted.iter().map(|demand| counts.remove(&demand.shape).unwrap_or(0));
        Model::floor(self, suits, counts).min(self.price())
    }

    /// What all its pods would cost at the very least.
    pub fn least_price(&self, suits: &Suitability) -> Price {
        Model::floor(self, suits, self.demands.iter().map(|demand| demand.pods.len() as u32))
    }

    /// Why no group takes the pods that are left of a demand.
    pub fn exclusions(&mut self, suits: &Suitability, index: usize) -> Vec<(GroupId, Exclusion)> {
        let mut all = self.market.unknown.clone();
        for (number, offer) in
            self.market.offers.iter().enumerate().filter(|(_, offer)| offer.group().is_some())
        {
            let exclusion = suits.verdict(index, number).clone().err().or_else(|| {
                let host = offer.blueprint.raise(&mut self.scene.sandbox);
                let misfit = self.scene.sandbox.check(self.demands[index].shape, host).err();
                self.scene.sandbox.pop_host();
                misfit.map(Exclusion::Misfit).or_else(|| {
                    self.market.allowance.passed_by(&offer.draws, 1).map(Exclusion::Limit)
                })
            });
            all.extend(exclusion.map(|exclusion| (offer.id.clone(), exclusion)));
        }
        all
    }
}
