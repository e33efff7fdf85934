//! What one machine costs.

use plimsoll_config::Settings;
use plimsoll_model::{INSTANCE_TYPE_LABEL, Price, Resources, Text};
use plimsoll_state::{GroupState, State};

/// The price of one of a group's machines: the provider's, else one from the settings.
pub fn group_price(state: &State, group: &GroupState) -> Price {
    let definition = &group.group;
    definition.price.unwrap_or_else(|| {
        let kind = MachineKind::of(state, group);
        let unknown = Resources::default();
        list_price(
            &state.settings,
            kind.names(),
            kind.capacity.unwrap_or(&unknown),
            definition.spot,
        )
    })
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

/// The configured price under the first of `names` that has one, else the rate for the resources.
pub(crate) fn list_price<'n>(
    settings: &Settings,
    mut names: impl Iterator<Item = &'n Text>,
    capacity: &Resources,
    spot: bool,
) -> Price {
    let prices = &settings.prices;
    let by_rate = || prices.at_rates(capacity) * if spot { prices.spot_factor } else { 1.0 };
    Price::hourly(
        names.find_map(|name| prices.machines.get(name.as_str()).copied()).unwrap_or_else(by_rate),
    )
}
