//! Prices, as integers so that sums are exact and replay the same everywhere.

use std::{fmt, iter::Sum, ops};

use serde::{Deserialize, Serialize};

/// Millionths of the provider's currency unit, per hour.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Price(pub u64);

impl Price {
    pub const HOURS_PER_MONTH: f64 = 730.0;

    /// Negative amounts and NaN count as free.
    pub fn hourly(amount: f64) -> Self {
        Self((amount * 1e6).round() as u64)
    }

    pub fn per_hour(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn per_month(self) -> f64 {
        self.per_hour() * Self::HOURS_PER_MONTH
    }

    /// What it comes to in that time, in millionths of the currency unit.
    pub fn over(self, span: crate::Span) -> u64 {
        let amount = u128::from(self.0).saturating_mul(span.0.as_millis()) / 3_600_000;
        amount.try_into().unwrap_or(u64::MAX)
    }

    pub fn times(self, count: u32) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl ops::Add for Price {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for Price {
    fn sum<I: Iterator<Item = Self>>(prices: I) -> Self {
        prices.fold(Self(0), ops::Add::add)
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("${:.3}/h", self.per_hour()))
    }
}

/// What a price rests on, the surest first. A blend rests on the least sure of its parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PriceBasis {
    /// The cloud gave it.
    #[default]
    Quote,
    /// An entry in `prices.machines`.
    Setting,
    /// The list prices that we ship, which are of one region and one day.
    List,
    /// Flat rates for resources, or `prices.spot_factor` of another price.
    Guess,
}
