//! Swaps machines of an order for others that hold the same pods: to even out zones, or to
//! diversify spot.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_config::{LocationPolicy, Prices};
use plimsoll_model::{INSTANCE_TYPE_LABEL, Price, Resources, Text, ZONE_LABEL};

use super::{model::Model, similarity::are_similar};
use crate::{
    ClusterStatus,
    scale_up::{
        options::{ExpansionOption, ExpansionOptions},
        packing::Pattern,
    },
    simulation::PodGroup,
};

/// Each machine's expansion option, and the pods that it is to hold.
type Order<'p> = [(usize, &'p Pattern)];

pub fn even_out(
    status: &ClusterStatus<'_>,
    expansion: &mut ExpansionOptions<'_>,
    pod_groups: &[PodGroup],
    model: &Model,
    order: &mut Order<'_>,
) {
    let settings = &status.state.settings;
    let mut workloads = pod_groups.iter().flat_map(|g| &g.pods).filter_map(|pod| pod.workload());
    if workloads.any(|workload| status.state.cluster.count(&workload).all > 1) {
        use_zones_for_free(expansion, model, order);
    }
    let spot = &settings.policy.spot_instances;
    if spot.spot_diversity_enabled {
        let cheapest: Price = order
            .iter()
            .map(|(option, _)| &expansion.options[*option])
            .filter(|o| o.spot)
            .map(|o| o.price)
            .sum();
        let mut allowed =
            (cheapest.0 / 100).saturating_mul(spot.spot_diversity_price_increase_limit.into());
        let kind = |option: &ExpansionOption<'_>| {
            option
                .template_node
                .node
                .labels
                .get(INSTANCE_TYPE_LABEL)
                .unwrap_or(&option.id.0)
                .clone()
        };
        let types =
            expansion.options.iter().map(|option| option.spot.then(|| kind(option))).collect();
        let prices: Vec<_> = expansion.options.iter().map(|option| option.price.0).collect();
        swap(expansion, model, order, types, |from, to, commit| {
            let rest = allowed.checked_sub(prices[to].saturating_sub(prices[from]));
            if commit && let Some(rest) = rest {
                allowed = rest;
            }
            rest.is_some()
        });
    }
    let in_balanced_pool = |option: &ExpansionOption<'_>| {
        let group = option.group().filter(|group| {
            group.policy.is_some_and(|p| p.location_policy == Some(LocationPolicy::Balanced))
        })?;
        group.state.group.pool.as_ref().map(|pool| pool.name.clone())
    };
    let pools: Vec<_> = expansion.options.iter().map(in_balanced_pool).collect();
    if settings.balance_similar_node_groups || pools.iter().any(Option::is_some) {
        let options = expansion.options.clone();
        let mut known = BTreeMap::new();
        let groups =
            options.iter().map(|option| option.group().map(|group| group.id.0.clone())).collect();
        swap(expansion, model, order, groups, |from, to, _| {
            let alike = || {
                settings.balance_similar_node_groups
                    && are_similar(status.state, &options[from], &options[to])
            };
            (pools[from].is_some() && pools[from] == pools[to])
                || *known.entry((from, to)).or_insert_with(alike)
        });
    }
}

/// Swaps the last machine, which is the emptiest, for the one that will be the best value once
/// requests have grown. Small machines waste more, and would have to be replaced later.
pub fn size_for_growth(
    prices: &Prices,
    expansion: &mut ExpansionOptions<'_>,
    growth: &Resources,
    model: &Model,
    order: &mut Order<'_>,
) {
    let ExpansionOptions { options, limits, .. } = expansion;
    let Some((chosen, pattern)) = order.last_mut() else { return };
    let mut wanted = model.resources(|d| used(model, pattern, d));
    wanted += growth;
    let value = |option: &ExpansionOption<'_>| {
        let room = option.template_node.free();
        let (cpu, memory) = (room.cpu.min(wanted.cpu), room.memory.min(wanted.memory));
        prices.at_rates(&Resources { cpu, memory, ..Resources::default() }) / option.weight() as f64
    };
    limits.give_back(&options[*chosen].usage);
    for (index, other) in options.iter().enumerate() {
        if other.group().is_some()
            && (other.spot, other.lot()) == (options[*chosen].spot, 1)
            && holds(model, index, pattern)
            && limits.passed_by(&other.usage, 1).is_none()
            && value(other) > value(&options[*chosen])
        {
            *chosen = index;
        }
    }
    drop(limits.take(&options[*chosen].usage));
}

/// Buys in the emptiest zone that costs no more, so that replicas can stand in different ones.
fn use_zones_for_free(expansion: &mut ExpansionOptions<'_>, model: &Model, order: &mut Order<'_>) {
    let zone = |option: &ExpansionOption<'_>| {
        let is_plain = option.group().is_some() && option.lot() == 1;
        option.template_node.node.labels.get(ZONE_LABEL).filter(|_| is_plain).cloned()
    };
    let zones: Vec<_> = expansion.options.iter().map(zone).collect();
    let terms: Vec<_> =
        expansion.options.iter().map(|option| (option.price, option.spot)).collect();
    if zones.iter().flatten().collect::<BTreeSet<_>>().len() > 1 {
        swap(expansion, model, order, zones.clone(), |from, to, _| {
            zones[from] != zones[to] && terms[from] == terms[to]
        });
    }
}

/// Moves each machine to the class (instance type or group) with the fewest machines. `classes` has
/// one entry for each option. `may_swap(from, to, commit)` is called for each candidate, and then
/// with `commit` set for the chosen one.
fn swap(
    expansion: &mut ExpansionOptions<'_>,
    model: &Model,
    order: &mut Order<'_>,
    classes: Vec<Option<Text>>,
    mut may_swap: impl FnMut(usize, usize, bool) -> bool,
) {
    let ExpansionOptions { options, limits, .. } = expansion;
    let mut sizes = BTreeMap::<&Option<Text>, u32>::new();
    for (option, class) in options.iter().zip(&classes).filter(|(o, _)| o.committed.is_none()) {
        *sizes.entry(class).or_default() += option.group().map_or(0, |group| group.size);
    }
    for (chosen, pattern) in order.iter_mut().filter(|(option, _)| classes[*option].is_some()) {
        limits.give_back(&options[*chosen].usage);
        let candidates = (0..options.len()).filter(|&other| {
            classes[other].is_some()
                && options[other].committed.is_some() == options[*chosen].committed.is_some()
                && holds(model, other, pattern)
                && limits.passed_by(&options[other].usage, 1).is_none()
                && (other == *chosen || may_swap(*chosen, other, false))
        });
        let best = candidates
            .min_by_key(|&other| (sizes[&classes[other]], options[other].price))
            .unwrap_or(*chosen);
        may_swap(*chosen, best, true);
        *chosen = best;
        *sizes.entry(&classes[best]).or_default() += 1;
        drop(limits.take(&options[best].usage));
    }
}

fn used(model: &Model, pattern: &Pattern, dimension: usize) -> f64 {
    let items = pattern.items.iter();
    items.map(|&(item, count)| model.items[item].size[dimension] * f64::from(count)).sum()
}

fn holds(model: &Model, bin: usize, pattern: &Pattern) -> bool {
    pattern.items.iter().all(|&(item, _)| model.items[item].bins[bin])
        && model.bins[bin].room.iter().enumerate().all(|(d, &room)| used(model, pattern, d) <= room)
}
