//! What one machine costs.

use plimsoll_config::Settings;
use plimsoll_model::{INSTANCE_TYPE_LABEL, Price, Resources, Text};
use plimsoll_state::{GroupState, State};

/// The price of one of a group's machines: the provider's, else one from the settings.
pub fn group_price(state: &State, group: &GroupState) -> Price {
    let definition = &group.group;
    definition.price.unwrap_or_else(|| {
        let template = group.learned.as_deref().or(definition.template.as_ref());
        let any_node =
            || group.machines.keys().find_map(|id| state.node_of(id)).map(|entry| &entry.node);
        let kind = template
            .map(|t| (&t.labels, &t.capacity))
            .or_else(|| any_node().map(|n| (&n.labels, &n.capacity)));
        let (labels, capacity) = kind.unzip();
        let pool = definition.pool.as_ref().map(|pool| &pool.name);
        let names = [
            Some(&definition.id.0),
            pool,
            labels.and_then(|labels| labels.get(INSTANCE_TYPE_LABEL)),
        ];
        let unknown = Resources::default();
        list_price(
            &state.settings,
            names.into_iter().flatten(),
            capacity.unwrap_or(&unknown),
            definition.spot,
        )
    })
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
