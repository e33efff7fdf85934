//! A lower bound on the cost of any packing.

use microlp::{ComparisonOp, OptimizationDirection};

use super::{Bin, Item};

/// The better of two bounds: the price of the resources asked for, and of any one item's bins.
pub fn lower_bound(items: &[Item], bins: &[Bin]) -> f64 {
    let rates = rates(items, bins);
    let by_resources =
        items.iter().map(|item| dot(&item.size, &rates) * f64::from(item.count)).sum();
    let by_item = items.iter().filter(|item| item.count > 0).filter_map(|item| {
        let usable =
            bins.iter().zip(&item.bins).filter(|(bin, usable)| **usable && item.fit(&bin.room) > 0);
        let cheapest = usable.map(|(bin, _)| bin.cost).min_by(f64::total_cmp)?;
        Some(cheapest.max(item.solo_cost(bins)? * f64::from(item.count)))
    });
    by_item.fold(by_resources, f64::max)
}

/// Prices for the resources at which the items are worth most, and no bin more than it costs.
pub fn rates(items: &[Item], bins: &[Bin]) -> Vec<f64> {
    let dimensions = bins.first().map_or(0, |bin| bin.room.len());
    let requested: Vec<f64> = (0..dimensions)
        .map(|d| items.iter().map(|item| item.size[d] * f64::from(item.count)).sum())
        .collect();
    let used: Vec<_> = (0..bins.len())
        .filter(|&bin| items.iter().any(|item| item.bins[bin]))
        .map(|bin| &bins[bin])
        .collect();
    // Room beyond the total demand is of no use, so it is not counted. Dividing by the most room
    // that a unit of cost buys keeps the solver's coefficients near 1.
    let per_cost = |bin: &Bin, d: usize| bin.room[d].clamp(0.0, requested[d]) / bin.cost;
    let best: Vec<f64> = (0..dimensions)
        .map(|d| used.iter().map(|bin| per_cost(bin, d)).fold(0.0, f64::max))
        .collect();
    let priced: Vec<usize> = (0..dimensions).filter(|&d| best[d] > 0.0).collect();
    let scale = priced.iter().map(|&d| requested[d] / best[d]).fold(0.0, f64::max);

    let mut programme = microlp::Problem::new(OptimizationDirection::Maximize);
    let variables: Vec<_> = priced
        .iter()
        .map(|&d| programme.add_var(requested[d] / best[d] / scale, (0.0, 1.0)))
        .collect();
    if !priced.is_empty() {
        for bin in &used {
            let terms: Vec<_> = variables
                .iter()
                .zip(&priced)
                .map(|(&rate, &d)| (rate, per_cost(bin, d) / best[d]))
                .collect();
            programme.add_constraint(terms, ComparisonOp::Le, 1.0);
        }
    }
    let mut rates = vec![0.0; dimensions];
    if let Some(solution) = programme.solve().ok().and_then(|outcome| outcome.into_solution().ok())
    {
        for (&rate, &d) in variables.iter().zip(&priced) {
            rates[d] = solution.var_value(rate).max(0.0) / best[d];
        }
    }
    rates
}

pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}
