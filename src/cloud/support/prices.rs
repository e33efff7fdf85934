//! How a provider's list prices and the `prices` setting combine.

use plimsoll_config::Prices;
use plimsoll_model::{Price, PriceBasis};

/// An hourly amount, with what it rests on.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    pub amount: f64,
    pub basis: PriceBasis,
}

impl Figure {
    pub fn quote(amount: f64) -> Self {
        Self { amount, basis: PriceBasis::Quote }
    }

    pub fn list(amount: f64) -> Self {
        Self { amount, basis: PriceBasis::List }
    }

    pub fn guess(amount: f64) -> Self {
        Self { amount, basis: PriceBasis::Guess }
    }

    /// What a spot machine is taken to cost, given its on-demand price.
    pub fn as_spot(self, prices: &Prices) -> Self {
        Self::guess(self.amount * prices.spot_factor)
    }

    pub fn times(self, factor: f64) -> Self {
        Self { amount: self.amount * factor, ..self }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { amount: self.amount + other.amount, basis: self.basis.max(other.basis) }
    }
}

/// The `price` and `price_basis` of a group or an offering.
pub fn priced(figure: Option<Figure>) -> (Option<Price>, PriceBasis) {
    let (price, basis) = figure.map(|figure| (Price::hourly(figure.amount), figure.basis)).unzip();
    (price, basis.unwrap_or_default())
}

/// Whether the user prices this type. Whoever sets rates of their own, perhaps in another
/// currency, wants those instead of the cloud's.
pub fn is_set(prices: &Prices, machine_type: &str) -> bool {
    let rates = |prices: &Prices| (prices.core, prices.memory_gib, prices.gpu);
    prices.machines.contains_key(machine_type) || rates(prices) != rates(&Prices::default())
}

/// The on-demand price of a type: its entry in the settings, else the `public` one.
pub fn on_demand_price(
    prices: &Prices,
    machine_type: &str,
    public: Option<Figure>,
) -> Option<Figure> {
    if !is_set(prices, machine_type) {
        return public;
    }
    prices.machines.get(machine_type).map(|&amount| Figure { amount, basis: PriceBasis::Setting })
}

/// The figures after `name` in a table of words, which has a row on each line.
pub fn figures<const N: usize>(table: &str, name: &str) -> Option<[f64; N]> {
    let row = table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
    let figures: Option<Vec<_>> = row.split_whitespace().map(|word| word.parse().ok()).collect();
    figures?.try_into().ok()
}
