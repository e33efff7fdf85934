//! How a provider's list prices and the `prices` setting combine.

use plimsoll_config::Prices;

/// The on-demand price of a type: its entry in the settings, else `listed`. Whoever sets rates of
/// their own, perhaps in another currency, wants those instead of ours.
pub fn on_demand_price(prices: &Prices, machine_type: &str, listed: Option<f64>) -> Option<f64> {
    let rates = |prices: &Prices| (prices.core, prices.memory_gib, prices.gpu);
    let has_own_rates = rates(prices) != rates(&Prices::default());
    prices.machines.get(machine_type).copied().or(listed.filter(|_| !has_own_rates))
}

/// The figures after `name` in a table of words, which has a row on each line.
pub fn figures<const N: usize>(table: &str, name: &str) -> Option<[f64; N]> {
    let row = table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
    let figures: Option<Vec<_>> = row.split_whitespace().map(|word| word.parse().ok()).collect();
    figures?.try_into().ok()
}
