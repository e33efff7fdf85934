//! Swaps machines of an order for others that hold the same pods: to even out zones, or to
//! diversify spot.

use std::collections::BTreeMap;

use plimsoll_config::{LocationPolicy, Settings};
use plimsoll_model::*;

use super::model::Model;
use crate::{
    Census,
    market::{Market, Offer},
    packing::Pattern,
};

/// Each machine's offer, and what it is to hold.
type Order<'p> = [(usize, &'p Pattern)];

pub fn even_out(
    census: &Census<'_>,
    market: &mut Market<'_>,
    model: &Model,
    order: &mut Order<'_>,
) {
    let settings = &census.state.settings;
    let spot = &settings.policy.spot_instances;
    if spot.spot_diversity_enabled {
        let cheapest: Price = order
            .iter()
            .map(|(offer, _)| &market.offers[*offer])
            .filter(|o| o.spot)
            .map(|o| o.price)
            .sum();
        let mut allowed =
            (cheapest.0 / 100).saturating_mul(spot.spot_diversity_price_increase_limit.into());
        let kind = |offer: &Offer<'_>| {
            offer.blueprint.node.labels.get(INSTANCE_TYPE_LABEL).unwrap_or(&offer.id.0).clone()
        };
        let types = market.offers.iter().map(|offer| offer.spot.then(|| kind(offer))).collect();
        let prices: Vec<_> = market.offers.iter().map(|offer| offer.price.0).collect();
        swap(market, model, order, types, |from, to, commit| {
            let rest = allowed.checked_sub(prices[to].saturating_sub(prices[from]));
            allowed = rest.filter(|_| commit).unwrap_or(allowed);
            rest.is_some()
        });
    }
    let in_balanced_pool = |offer: &Offer<'_>| {
        let group = offer.group().filter(|group| {
            group.policy.is_some_and(|p| p.location_policy == Some(LocationPolicy::Balanced))
        })?;
        group.state.group.pool.as_ref().map(|pool| pool.name.clone())
    };
    let pools: Vec<_> = market.offers.iter().map(in_balanced_pool).collect();
    if settings.balance_similar_node_groups || pools.iter().any(Option::is_some) {
        let (offers, mut known) = (market.offers.clone(), BTreeMap::new());
        let groups =
            offers.iter().map(|offer| offer.group().map(|group| group.id.0.clone())).collect();
        swap(market, model, order, groups, |from, to, _| {
            let alike = || {
                settings.balance_similar_node_groups
                    && are_similar(settings, &offers[from], &offers[to])
            };
            (pools[from].is_some() && pools[from] == pools[to])
                || *known.entry((from, to)).or_insert_with(alike)
        });
    }
}

/// Moves each machine to the class with the fewest. `may_swap` is asked of each candidate, and
/// told with `true` of the one that is taken.
fn swap(
    market: &mut Market<'_>,
    model: &Model,
    order: &mut Order<'_>,
    classes: Vec<Option<Text>>,
    mut may_swap: impl FnMut(usize, usize, bool) -> bool,
) {
    let Market { offers, allowance, .. } = market;
    let mut sizes = BTreeMap::<&Option<Text>, u32>::new();
    for (offer, class) in offers.iter().zip(&classes) {
        *sizes.entry(class).or_default() += offer.group().map_or(0, |group| group.size);
    }
    for (chosen, pattern) in order.iter_mut().filter(|(offer, _)| classes[*offer].is_some()) {
        allowance.give_back(&offers[*chosen].draws);
        let candidates = (0..offers.len()).filter(|&other| {
            classes[other].is_some()
                && holds(model, other, pattern)
                && allowance.passed_by(&offers[other].draws, 1).is_none()
                && (other == *chosen || may_swap(*chosen, other, false))
        });
        let best = candidates
            .min_by_key(|&other| (sizes[&classes[other]], offers[other].price))
            .unwrap_or(*chosen);
        may_swap(*chosen, best, true);
        *chosen = best;
        *sizes.entry(&classes[best]).or_default() += 1;
        drop(allowance.take(&offers[best].draws));
    }
}

fn holds(model: &Model, bin: usize, pattern: &Pattern) -> bool {
    let used = |d: usize| {
        pattern
            .items
            .iter()
            .map(|&(item, count)| model.items[item].size[d] * f64::from(count))
            .sum::<f64>()
    };
    pattern.items.iter().all(|&(item, _)| model.items[item].bins[bin])
        && model.bins[bin].room.iter().enumerate().all(|(d, &room)| used(d) <= room)
}

/// Cluster Autoscaler's test of whether two groups differ only in where they are.
fn are_similar(settings: &Settings, one: &Offer<'_>, other: &Offer<'_>) -> bool {
    let (left, right) = (&one.blueprint.node, &other.blueprint.node);
    if !settings.balancing_label.is_empty() {
        return settings.balancing_label.iter().all(|key| {
            left.labels.get(key).is_some_and(|value| right.labels.get(key) == Some(value))
        });
    }
    let near = |a: i64, b: i64, ratio: f64| a.abs_diff(b) as f64 <= a.max(b) as f64 * ratio;
    let all_near = |a: &Resources, b: &Resources, ratio| {
        a.iter().chain(b.iter()).all(|(name, _)| near(a.get(name), b.get(name), ratio))
    };
    let matters = |key: &Text| {
        !is_incidental(key) && !settings.balancing_ignore_label.iter().any(|ignored| ignored == key)
    };
    one.spot == other.spot
        && (left.capacity.cpu, &left.capacity.extended)
            == (right.capacity.cpu, &right.capacity.extended)
        && near(left.capacity.memory, right.capacity.memory, settings.memory_difference_ratio)
        && all_near(
            &left.allocatable,
            &right.allocatable,
            settings.max_allocatable_difference_ratio,
        )
        && all_near(
            &one.blueprint.free(),
            &other.blueprint.free(),
            settings.max_free_difference_ratio,
        )
        && left.labels.filtered(matters) == right.labels.filtered(matters)
}

/// Labels that name a node's place or group, which clouds set differently on groups that are alike.
fn is_incidental(key: &str) -> bool {
    const ENDINGS: [&str; 12] = [
        "/hostname",
        "/zone",
        "/zone-id",
        "/region",
        "nodegroup",
        "nodegroup-name",
        "nodegroup-image",
        "node-group",
        "nodepool",
        "/instance-id",
        "LaunchTemplateId",
        "LaunchTemplateVersion",
    ];
    ENDINGS.iter().any(|ending| key.ends_with(ending))
}
