//! What an instance costs: on-demand prices from AWS or shipped, and spot prices from EC2.

use std::collections::BTreeMap;

use plimsoll_config::Prices;
use plimsoll_model::Price;
use serde::Deserialize;

use super::{Aws, asg::Asg, ec2::Query, instance_types::TYPES_MAX, launch::Launch};
use crate::support::{CallError, Figure, figures, on_demand_price};

const LIST: &str = include_str!("prices.txt");

/// By instance type and zone.
pub type SpotPrices = BTreeMap<(String, String), Price>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Quote {
    instance_type: String,
    availability_zone: String,
    spot_price: f64,
    timestamp: String,
}

pub fn list_price(instance_type: &str) -> Option<f64> {
    if let Some([price]) = figures(LIST, instance_type) {
        return Some(price);
    }
    let (family, size) = instance_type.split_once('.')?;
    let [xlarge] = figures(LIST, family)?;
    let halvings =
        ["xlarge", "large", "medium", "small", "micro", "nano"].iter().position(|own| *own == size);
    match halvings {
        Some(halvings) => Some(xlarge / f64::from(1 << halvings)),
        None => Some(xlarge * f64::from(size.strip_suffix("xlarge")?.parse::<u16>().ok()?)),
    }
}

fn mean(prices: &[Figure]) -> Option<Figure> {
    let sum = prices.iter().copied().reduce(Figure::plus)?;
    Some(sum.times(1.0 / prices.len() as f64))
}

/// The share of spot among a group's next instances.
fn spot_share(asg: &Asg, launch: &Launch) -> f64 {
    let Some(mix) = asg.distribution().filter(|_| !launch.recipe.spot) else {
        return if launch.recipe.spot { 1.0 } else { 0.0 };
    };
    if i64::from(asg.desired) < i64::from(mix.on_demand_base_capacity().unwrap_or(0)) {
        return 0.0;
    }
    let on_demand = mix.on_demand_percentage_above_base_capacity().unwrap_or(100).clamp(0, 100);
    f64::from(100 - on_demand) / 100.0
}

impl Aws {
    /// `shipped` is the type's [`list_price`].
    pub(super) fn on_demand(
        &self,
        prices: &Prices,
        name: &str,
        shipped: Option<f64>,
    ) -> Option<Figure> {
        let quoted = self.on_demand.latest().get(name).copied().map(Figure::quote);
        on_demand_price(prices, name, quoted.or(shipped.map(Figure::list)))
    }

    /// `None` leaves it to the settings.
    pub(super) async fn price(
        &self,
        asg: &Asg,
        launch: &Launch,
        prices: &Prices,
    ) -> Option<Figure> {
        let share = spot_share(asg, launch);
        let quoted = if share > 0.0 { self.mean_spot_price(asg, launch).await } else { None };
        if share == 1.0 && quoted.is_some() {
            return quoted;
        }
        if prices.machines.contains_key(&asg.name) {
            return None;
        }
        let listed = launch.types.iter().map(|name| self.on_demand(prices, name, list_price(name)));
        let listed: Vec<_> = listed.collect::<Option<_>>().unwrap_or_default();
        let strategy = asg.distribution().and_then(|mix| mix.on_demand_allocation_strategy());
        let on_demand = match strategy {
            Some("lowest-price") => listed.iter().min_by(|a, b| a.amount.total_cmp(&b.amount)),
            _ => listed.first(),
        };
        // The settings would price a group with any spot in it as all spot.
        let by_rates = || Figure::guess(prices.at_rates(&launch.shape.capacity()));
        let on_demand =
            on_demand.copied().or_else(|| (launch.spot && share < 1.0).then(by_rates))?;
        if share == 0.0 {
            return Some(on_demand);
        }
        let spot = quoted.unwrap_or(mean(&listed).unwrap_or(on_demand).as_spot(prices));
        Some(on_demand.times(1.0 - share).plus(spot.times(share)))
    }

    async fn mean_spot_price(&self, asg: &Asg, launch: &Launch) -> Option<Figure> {
        let zones = asg.zones();
        let prices = self.spot_prices(&launch.types).await;
        let own = prices.iter().filter(|((_, zone), _)| zones.contains(zone));
        mean(&own.map(|(_, price)| Figure::quote(price.per_hour())).collect::<Vec<_>>())
    }

    /// Empty if prices cannot be read, and then they are estimated.
    pub(super) async fn spot_prices(&self, types: &Vec<String>) -> SpotPrices {
        let prices = self.prices.get(types, self.read_spot_prices(types)).await;
        if let Err(CallError::Denied(_)) = prices {
            self.warnings
                .once("without ec2:DescribeSpotPriceHistory, spot prices follow from `prices.spot_factor`");
        }
        prices.unwrap_or_default()
    }

    async fn read_spot_prices(&self, types: &[String]) -> Result<SpotPrices, CallError> {
        let mut quotes: Vec<Quote> = vec![];
        for types in types.chunks(TYPES_MAX) {
            // A history that starts now holds just the prices that are in effect.
            let query = Query::new("DescribeSpotPriceHistory")
                .with("StartTime", format!("{:.0}", jiff::Timestamp::now()))
                .with_list("ProductDescription", ["Linux/UNIX"])
                .with_list("InstanceType", types);
            quotes.extend(self.clients.ec2.list(query).await?);
        }
        quotes.sort_by(|a, b| a.timestamp.cmp(&b.timestamp));
        let mut prices = SpotPrices::new();
        for quote in quotes.into_iter().filter(|quote| quote.spot_price > 0.0) {
            let price = Price::hourly(quote.spot_price);
            prices.insert((quote.instance_type, quote.availability_zone), price);
        }
        Ok(prices)
    }
}
