//! What one machine costs.

use plimsoll_config::Settings;
use plimsoll_model::{INSTANCE_TYPE_LABEL, NVIDIA_GPU, Price, PriceBasis, Resources, Text};
use plimsoll_state::{GroupState, State};

/// The price of one of a group's machines: the provider's, else one from the settings.
pub fn group_price(state: &State, group: &GroupState) -> Price {
    priced(state, group).0
}

/// What [`group_price`] rests on.
pub fn price_basis(state: &State, group: &GroupState) -> PriceBasis {
    priced(state, group).1
}

fn priced(state: &State, group: &GroupState) -> (Price, PriceBasis) {
    let definition = &group.group;
    if let Some(price) = definition.price {
        return (price, definition.price_basis);
    }
    let MachineKind { names: [id, pool, machine_type], capacity } = MachineKind::of(state, group);
    let entries = &state.settings.prices.machines;
    if let Some(&entry) = [id, pool].into_iter().find_map(|name| entries.get(name?.as_str())) {
        return (Price::hourly(entry), PriceBasis::Setting);
    }
    let mut capacity = capacity.cloned().unwrap_or_default();
    let gpus = group.devices().iter().filter(|device| device.is_gpu());
    if capacity.gpus() == 0 {
        capacity.set(NVIDIA_GPU, gpus.count() as i64);
    }
    type_price(&state.settings, machine_type, &capacity, definition.spot)
}

/// What a group's machines are priced by.
pub(super) struct MachineKind<'a> {
    names: [Option<&'a Text>; 3],
    pub capacity: Option<&'a Resources>,
}

impl<'a> MachineKind<'a> {
    pub fn of(state: &'a State, group: &'a GroupState) -> Self {
        let definition = &group.group;
        let template = group.learned.as_deref().or(definition.template.as_ref());
        let any_node =
            || group.machines.keys().find_map(|id| state.node_of(id)).map(|entry| &entry.node);
        let kind = template
            .map(|t| (&t.labels, &t.capacity))
            .or_else(|| any_node().map(|n| (&n.labels, &n.capacity)));
        let (labels, capacity) = kind.unzip();
        let pool = definition.pool.as_ref().map(|pool| &pool.name);
        let instance_type = labels.and_then(|labels| labels.get(INSTANCE_TYPE_LABEL));
        Self { names: [Some(&definition.id.0), pool, instance_type], capacity }
    }

    /// Its group's id, its pool's name and its instance type.
    pub fn names(&self) -> impl Iterator<Item = &'a Text> + use<'a> {
        self.names.into_iter().flatten()
    }
}

/// A type's entry, else the rate for its resources. Both are on-demand prices.
pub(crate) fn type_price(
    settings: &Settings,
    machine_type: Option<&Text>,
    capacity: &Resources,
    spot: bool,
) -> (Price, PriceBasis) {
    let prices = &settings.prices;
    let entry = machine_type.and_then(|name| prices.machines.get(name.as_str()).copied());
    let on_demand = entry.unwrap_or_else(|| prices.at_rates(capacity));
    let basis = if entry.is_some() && !spot { PriceBasis::Setting } else { PriceBasis::Guess };
    (Price::hourly(on_demand * if spot { prices.spot_factor } else { 1.0 }), basis)
}
