//! What a machine costs, by the list prices that we ship.

use plimsoll_config::Prices;
use plimsoll_model::Price;

use super::machine::{Gpus, MachineType};
use crate::support::{figures, on_demand_price};

const LIST: &str = include_str!("prices.txt");

fn list_price(machine: &MachineType, gpus: Option<Gpus<'_>>) -> Option<f64> {
    let bare = figures(LIST, &machine.name).map(|[whole]| whole).or_else(|| {
        let custom = if machine.name.contains("custom-") { "-custom" } else { "" };
        let [core, gib] = figures(LIST, &format!("{}{custom}", machine.family()))?;
        Some(core * f64::from(machine.guest_cpus) + gib * f64::from(machine.memory_mb) / 1024.0)
    })?;
    match gpus.filter(|_| machine.accelerators.is_empty()) {
        Some(gpus) => figures(LIST, gpus.model).map(|[each]| bare + each * gpus.count as f64),
        None => Some(bare),
    }
}

/// `None` leaves it to the settings.
pub fn price(
    prices: &Prices,
    machine: &MachineType,
    gpus: Option<Gpus<'_>>,
    spot: bool,
) -> Option<Price> {
    let on_demand = on_demand_price(prices, &machine.name, list_price(machine, gpus))?;
    Some(Price::hourly(on_demand * if spot { prices.spot_factor } else { 1.0 }))
}
