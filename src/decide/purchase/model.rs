//! Puts demands and offers in the packer's terms.
//!
//! Host ports and rules over the hostname become caps and conflicts within a bin. A spread over
//! zones splits a demand into one item for each zone. Demands with other rules are left out.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_config::Expander;
use plimsoll_fit::{HostId, Sandbox, Shape, ShapeId};
use plimsoll_model::*;

use super::{Basket, Suitability};
use crate::packing::{self, Bin, Item};

/// How to provide for spread rules. Neither way is always the cheaper.
#[derive(Clone, Copy, PartialEq)]
pub enum Caution {
    /// Assume that every domain on offer comes to exist, and that some host stays empty.
    Strict,
    /// Assume that the domains stay as they are.
    Bold,
}

pub struct Model {
    pub items: Vec<Item>,
    /// One for each offer.
    pub bins: Vec<Bin>,
    pub demand_of: Vec<usize>,
    /// Pods that will fit hosts that are already there once other domains have caught up.
    pub on_open_hosts: Vec<(HostId, usize, u32)>,
    dimensions: Vec<Dimension>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Dimension {
    Resource(Text),
    Volumes(Text),
}

impl Model {
    fn empty(basket: &Basket<'_>, suits: &Suitability) -> Self {
        let mut dimensions = BTreeSet::new();
        for shape in basket.demands.iter().map(|demand| basket.scene.sandbox.shape(demand.shape)) {
            dimensions.extend(
                shape.spec().requests.iter().map(|(name, _)| Dimension::Resource(name.into())),
            );
            dimensions.extend(shape.drivers().cloned().map(Dimension::Volumes));
        }
        let bin = |(offer, room): (&crate::market::Offer<'_>, &Resources)| {
            let amount = |dimension: &Dimension| match dimension {
                Dimension::Resource(name) => room.get(name).max(0) as f64,
                Dimension::Volumes(driver) => {
                    offer.blueprint.attach_limit(driver).unwrap_or(u32::MAX).into()
                }
            };
            Bin {
                room: dimensions.iter().map(amount).collect(),
                cost: offer.price.0.max(1) as f64,
                draws: offer.draws.clone(),
            }
        };
        let bins = basket.market.offers.iter().zip(&suits.room).map(bin).collect();
        Self {
            items: vec![],
            bins,
            demand_of: vec![],
            on_open_hosts: vec![],
            dimensions: dimensions.into_iter().collect(),
        }
    }

    /// The least that so many pods of each demand can cost, whatever their rank or rules.
    pub fn floor(
        basket: &Basket<'_>,
        suits: &Suitability,
        counts: impl Iterator<Item = u32>,
    ) -> Price {
        let mut model = Self::empty(basket, suits);
        // Pods may share a volume, so attachments prove nothing.
        let resources = model
            .dimensions
            .iter()
            .filter(|dimension| matches!(dimension, Dimension::Resource(_)))
            .count();
        model.dimensions.truncate(resources);
        model.bins.iter_mut().for_each(|bin| bin.room.truncate(resources));
        for ((index, demand), count) in
            basket.demands.iter().enumerate().zip(counts).filter(|(_, count)| *count > 0)
        {
            let bins =
                (0..model.bins.len()).map(|offer| suits.verdict(index, offer).is_ok()).collect();
            let cap = if conflict(&basket.scene.sandbox, demand.shape, demand.shape) {
                1
            } else {
                u32::MAX
            };
            let size = model.size(basket.scene.sandbox.shape(demand.shape));
            model.items.push(Item { size, count, cap, conflicts: vec![], bins });
        }
        Price((packing::lower_bound(&model.items, &model.bins) + 1e-3) as u64)
    }

    pub fn new(basket: &mut Basket<'_>, suits: &Suitability, caution: Caution) -> Self {
        let mut model = Self::empty(basket, suits);
        if basket.scene.census.state.settings.expander.contains(&Expander::LeastNodes) {
            let dearest = model.bins.iter().map(|bin| bin.cost).fold(0.0, f64::max);
            model.bins.iter_mut().for_each(|bin| bin.cost += 100.0 * dearest);
        }
        for demand in 0..basket.demands.len() {
            model.add_demand(basket, suits, demand, caution);
        }
        for &(host, demand, count) in &model.on_open_hosts {
            basket.scene.sandbox.place(basket.demands[demand].shape, host, -(count as i32));
        }
        let sandbox = &basket.scene.sandbox;
        let shapes = model.demand_of.iter().map(|&demand| basket.demands[demand].shape).enumerate();
        let touchy: Vec<_> = shapes
            .filter(|&(_, id)| {
                sandbox.shape(id).is_social() || !sandbox.shape(id).spec().host_ports.is_empty()
            })
            .collect();
        for &(item, shape) in &touchy {
            let rivals = touchy
                .iter()
                .filter(|&&(other, theirs)| other != item && conflict(sandbox, shape, theirs));
            model.items[item].conflicts = rivals.map(|&(other, _)| other).collect();
        }
        model
    }

    fn size(&self, shape: &Shape) -> Vec<f64> {
        let amount = |dimension: &Dimension| match dimension {
            Dimension::Resource(name) => shape.spec().requests.get(name).max(0) as f64,
            Dimension::Volumes(driver) => {
                shape.drivers().filter(|own| *own == driver).count() as f64
            }
        };
        self.dimensions.iter().map(amount).collect()
    }

    fn add_demand(
        &mut self,
        basket: &mut Basket<'_>,
        suits: &Suitability,
        index: usize,
        caution: Caution,
    ) {
        let (id, count) = (basket.demands[index].shape, basket.demands[index].pods.len() as u32);
        let Some(best) =
            suits.usable(index, &basket.market).map(|(_, rank)| rank).min().filter(|_| count > 0)
        else {
            return;
        };
        let mut bins = vec![false; self.bins.len()];
        suits.usable(index, &basket.market).for_each(|(offer, rank)| bins[offer] = rank == best);

        let sandbox = &basket.scene.sandbox;
        let spec = sandbox.shape(id).spec();
        let own_rules = (0..spec.spread.len()).filter(|&rule| sandbox.spreads_itself(id, rule));
        let (by_host, by_zone): (Vec<_>, Vec<_>) =
            own_rules.partition(|&rule| spec.spread[rule].topology_key == HOSTNAME_LABEL);
        if !spec.affinity.is_empty()
            || by_zone.len() > 1
            || sandbox.repulsions(id, id).any(|key| key != HOSTNAME_LABEL)
        {
            return;
        }
        let per_host = by_host.into_iter().map(|rule| {
            let emptiest = || {
                sandbox
                    .spread_counts(id, rule)
                    .into_values()
                    .min()
                    .map_or(u32::MAX, |count| count.max(0) as u32)
            };
            spec.spread[rule].max_skew.saturating_add(if caution == Caution::Bold {
                emptiest()
            } else {
                0
            })
        });
        let cap = per_host.fold(if conflict(sandbox, id, id) { 1 } else { u32::MAX }, u32::min);
        let item = Item { size: self.size(sandbox.shape(id)), count, cap, conflicts: vec![], bins };
        let items = match by_zone.first() {
            Some(&rule) => self.split(basket, index, rule, &item, caution),
            None => vec![item],
        };
        self.demand_of.extend(items.iter().map(|_| index));
        self.items.extend(items);
    }

    /// Deals a demand's pods out to the domains of a spread rule.
    fn split(
        &mut self,
        basket: &mut Basket<'_>,
        index: usize,
        rule: usize,
        item: &Item,
        caution: Caution,
    ) -> Vec<Item> {
        let Basket { scene, market, demands, .. } = basket;
        let id = demands[index].shape;
        let Spread { max_skew, min_domains, .. } = scene.sandbox.shape(id).spec().spread[rule];
        let domain_of = |offer: usize| {
            scene.sandbox.spread_domain(id, rule, &market.offers[offer].blueprint.node)
        };
        let domains: Vec<Option<Text>> = (0..self.bins.len())
            .map(|offer| domain_of(offer).filter(|_| item.bins[offer]).cloned())
            .collect();
        let mut counts = scene.sandbox.spread_counts(id, rule);
        let mut by_price: Vec<_> = domains
            .iter()
            .zip(&market.offers)
            .filter_map(|(domain, offer)| Some((offer.price, domain.as_ref()?)))
            .collect();
        by_price.sort();
        let on_offer: BTreeSet<&Text> = by_price.iter().map(|(_, domain)| *domain).collect();
        for (_, domain) in by_price {
            let lacking = counts.len() < min_domains as usize
                || !counts.keys().any(|domain| on_offer.contains(domain));
            if caution == Caution::Strict || lacking {
                counts.entry(domain.clone()).or_insert(0);
            }
        }

        let mut spare = BTreeMap::<Text, Vec<HostId>>::new();
        for &host in scene.open.iter().rev().filter(|&&host| scene.sandbox.has_room(id, host)) {
            if let Some(domain) = scene.sandbox.spread_domain(id, rule, scene.sandbox.node(host)) {
                spare.entry(domain.clone()).or_default().push(host);
            }
        }
        let mut bought = BTreeMap::<Text, u32>::new();
        for _ in 0..item.count {
            for hosts in spare.values_mut() {
                while hosts
                    .pop_if(|host| scene.sandbox.check_for_good(id, *host).is_err())
                    .is_some()
                {}
            }
            let smallest = counts
                .values()
                .min()
                .filter(|_| counts.len() >= min_domains as usize)
                .map_or(0, |&count| count);
            let free_host =
                |domain: &Text| spare.get(domain).and_then(|hosts| hosts.last().copied());
            let allowed = counts.iter().filter(|&(domain, &count)| {
                i64::from(count - smallest) < max_skew.into()
                    && (on_offer.contains(domain) || free_host(domain).is_some())
            });
            let Some((domain, _)) =
                allowed.min_by_key(|&(domain, &count)| (free_host(domain).is_none(), count))
            else {
                break;
            };
            match free_host(domain) {
                Some(host) => {
                    scene.sandbox.place(id, host, 1);
                    self.on_open_hosts.push((host, index, 1));
                }
                None => *bought.entry(domain.clone()).or_default() += 1,
            }
            *counts.entry(domain.clone()).or_default() += 1;
        }
        let part = |(domain, count): (Text, u32)| Item {
            count,
            bins: domains.iter().map(|own| own.as_ref() == Some(&domain)).collect(),
            ..item.clone()
        };
        bought.into_iter().map(part).collect()
    }
}

/// Whether pods of two shapes can never share a node.
fn conflict(sandbox: &Sandbox<'_>, one: ShapeId, other: ShapeId) -> bool {
    let ports = |shape| &sandbox.shape(shape).spec().host_ports;
    sandbox.repulsions(one, other).chain(sandbox.repulsions(other, one)).next().is_some()
        || ports(one)
            .iter()
            .any(|port| ports(other).iter().any(|theirs| port.conflicts_with(theirs)))
}
