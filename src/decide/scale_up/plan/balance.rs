//! Swaps machines of an order for others that hold the same pods: to even out zones, or to
//! diversify spot.

use std::collections::BTreeMap;

use plimsoll_config::{LocationPolicy, Settings};
use plimsoll_model::{INSTANCE_TYPE_LABEL, Price, Resources, Text};

use super::model::Model;
use crate::{
    ClusterStatus,
    scale_up::{
        options::{ExpansionOption, ExpansionOptions},
        packing::Pattern,
    },
};

/// Each machine's expansion option, and the pods that it is to hold.
type Order<'p> = [(usize, &'p Pattern)];

pub fn even_out(
    status: &ClusterStatus<'_>,
    expansion: &mut ExpansionOptions<'_>,
    model: &Model,
    order: &mut Order<'_>,
) {
    let settings = &status.state.settings;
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
                    && are_similar(settings, &options[from], &options[to])
            };
            (pools[from].is_some() && pools[from] == pools[to])
                || *known.entry((from, to)).or_insert_with(alike)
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
    for (option, class) in options.iter().zip(&classes) {
        *sizes.entry(class).or_default() += option.group().map_or(0, |group| group.size);
    }
    for (chosen, pattern) in order.iter_mut().filter(|(option, _)| classes[*option].is_some()) {
        limits.give_back(&options[*chosen].usage);
        let candidates = (0..options.len()).filter(|&other| {
            classes[other].is_some()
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
fn are_similar(
    settings: &Settings,
    one: &ExpansionOption<'_>,
    other: &ExpansionOption<'_>,
) -> bool {
    let left = &one.template_node.node;
    let right = &other.template_node.node;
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
            &one.template_node.free(),
            &other.template_node.free(),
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
