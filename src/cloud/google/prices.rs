//! What a machine costs: by the Billing Catalog, or else by the list prices that we ship.

use super::{
    Google,
    billing::{Part, Rates},
    machine::{Gpus, MachineType},
    mig::Zone,
    site::region_of,
};
use crate::support::{Figure, figures, is_set, on_demand_price};

const LIST: &str = include_str!("prices.txt");
/// What custom shapes cost more in the shipped list, for families with no such SKU.
const CUSTOM_PREMIUM: f64 = 1.05;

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

/// `None` unless the catalogue has every part.
fn quote(
    rates: &Rates,
    region: &str,
    machine: &MachineType,
    gpus: Option<Gpus<'_>>,
    spot: bool,
) -> Option<Figure> {
    let rate = |part| rates.get(&(region.into(), part, spot)).copied();
    let cores = match &*machine.name {
        "e2-micro" => 0.25,
        "e2-small" => 0.5,
        "e2-medium" => 1.0,
        // It has SKUs of its own.
        "m4-ultramem-224" => return None,
        _ if machine.is_shared_cpu => return None,
        _ => machine.guest_cpus.into(),
    };
    let gib = f64::from(machine.memory_mb) / 1024.0;
    let in_family = |family: &str| {
        Some(rate(Part::Core(family.into()))? * cores + rate(Part::Gib(family.into()))? * gib)
    };
    let family = machine.family();
    let bare = if machine.name.contains("custom-") {
        let estimate = || in_family(family).map(|price| Figure::guess(price * CUSTOM_PREMIUM));
        in_family(&format!("{family}-custom")).map(Figure::quote).or_else(estimate)?
    } else {
        Figure::quote(in_family(family)?)
    };
    let built_in = machine.accelerators.first().map(|gpu| Gpus {
        model: &gpu.guest_accelerator_type,
        count: gpu.guest_accelerator_count.into(),
    });
    let Some(Gpus { model, count }) = built_in.or(gpus) else { return Some(bare) };
    Some(bare.plus(Figure::quote(rate(Part::Gpu(model.into()))? * count as f64)))
}

impl Google {
    /// `None` leaves it to the settings.
    pub(super) fn price(
        &self,
        zone: &Zone,
        machine: &MachineType,
        gpus: Option<Gpus<'_>>,
        spot: bool,
    ) -> Option<Figure> {
        let (settings, rates) = (self.settings(), self.rates.latest());
        let prices = &settings.prices;
        let quoted = |spot| quote(&rates, region_of(&zone.name), machine, gpus, spot);
        let on_demand = || {
            let public = quoted(false).or_else(|| list_price(machine, gpus).map(Figure::list));
            on_demand_price(prices, &machine.name, public)
        };
        if !spot {
            return on_demand();
        }
        let quoted = quoted(true).filter(|_| !is_set(prices, &machine.name));
        quoted.or_else(|| Some(on_demand()?.as_spot(prices)))
    }
}
