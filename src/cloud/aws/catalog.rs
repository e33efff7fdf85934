//! The instance types that new groups can have, and the blueprints that they are made from.

use std::collections::BTreeSet;

use plimsoll_model::Offering;
use serde::Deserialize;

use super::{
    Aws,
    asg::Asg,
    ec2::Query,
    instance_types::Shape,
    launch::Launch,
    prices::{SpotPrices, list_price},
    template::{GPU_LABEL, Hints, Placement},
};
use crate::support::{CallError, CatalogFilter, Figure, priced};

/// Marks a group whose launch template applies the labels and taints in its instances' tags.
pub const BLUEPRINT_TAG: &str = "plimsoll:blueprint";

pub struct Blueprint<'a> {
    pub asg: &'a Asg,
    launch: Launch,
}

/// An instance type in a zone that sells it.
#[derive(Clone)]
pub struct Stock {
    instance_type: String,
    zone: String,
    shape: Shape,
    list_price: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sale {
    instance_type: String,
    location: String,
}

impl Blueprint<'_> {
    /// An image is built for one architecture, and has GPU drivers or not.
    pub fn suits(&self, shape: &Shape, zone: &str) -> bool {
        self.launch.shape.arch == shape.arch
            && self.launch.shape.gpu.is_some() == shape.gpu.is_some()
            && self.asg.raw.availability_zones().iter().any(|own| own == zone)
    }
}

/// EC2 launches no instance that would have a tag with this key in its metadata.
fn is_unfit_for_metadata(key: &str) -> bool {
    key.contains(['/', ' '])
}

fn has_unfit_tag(asg: &Asg) -> bool {
    let mut passed_on = asg.raw.tags().iter().filter(|tag| tag.propagate_at_launch() == Some(true));
    passed_on.any(|tag| tag.key().is_some_and(is_unfit_for_metadata))
}

fn family(instance_type: &str) -> &str {
    instance_type.split('.').next().unwrap_or_default()
}

/// `c`, `m` and `r` from the fifth generation on, with no local disks or extra networking.
fn is_general_purpose(family: &str) -> bool {
    matches!(
        family.as_bytes(),
        [b'c' | b'm' | b'r', b'5'..=b'9'] | [b'c' | b'm' | b'r', b'5'..=b'9', b'a' | b'g' | b'i']
    )
}

fn is_wanted(catalog_filter: &CatalogFilter, instance_type: &str) -> bool {
    let family = family(instance_type);
    let may_have_gpus = !catalog_filter.gpus.is_empty() && family.starts_with(['g', 'p']);
    !instance_type.contains(".metal")
        && (is_general_purpose(family) || may_have_gpus || catalog_filter.families.contains(family))
}

impl Aws {
    /// Empty unless groups are to be created. Trouble with it never holds up plain scaling.
    pub(super) async fn catalog(&self, groups: &[Asg], pods: Option<i64>) -> Vec<Offering> {
        let Some(catalog_filter) = self.catalog_filter.lock().clone() else { return vec![] };
        self.offerings(catalog_filter, groups, pods).await.unwrap_or_else(|error| {
            match error {
                CallError::Denied(_) => self
                    .warnings
                    .once("without ec2:DescribeInstanceTypeOfferings, no groups are created"),
                _ if error.is_transient() => tracing::debug!(%error, "cannot read the catalogue"),
                _ => self.warnings.once(format!("no groups are created: {error}")),
            }
            vec![]
        })
    }

    pub(super) async fn blueprints<'a>(
        &self,
        groups: &'a [Asg],
    ) -> Result<Vec<Blueprint<'a>>, CallError> {
        let mut blueprints = vec![];
        for asg in groups.iter().filter(|asg| asg.tag(BLUEPRINT_TAG).is_some()) {
            let unfit = match self.launch(asg).await {
                Ok(_) if asg.launch_template().is_none() => "it has no launch template".into(),
                Ok(launch) if launch.recipe.spot => "its launch template asks for spot".into(),
                Ok(launch) if launch.recipe.exposes_tags && has_unfit_tag(asg) => {
                    "its launch template puts tags in instance metadata, where EC2 allows no key \
                     with a slash or a space"
                        .into()
                }
                Ok(launch) => {
                    blueprints.push(Blueprint { asg, launch });
                    continue;
                }
                Err(error) if error.is_transient() => return Err(error),
                Err(_) => String::from("what it launches cannot be read"),
            };
            self.warnings.once(format!("{} cannot be a blueprint: {unfit}", asg.name));
        }
        if blueprints.is_empty() {
            return Err(CallError::invalid(format!("no usable group has the tag {BLUEPRINT_TAG}")));
        }
        Ok(blueprints)
    }

    async fn offerings(
        &self,
        catalog_filter: CatalogFilter,
        groups: &[Asg],
        pods: Option<i64>,
    ) -> Result<Vec<Offering>, CallError> {
        self.cluster()?;
        let blueprints = self.blueprints(groups).await?;
        let hints =
            |one: &Blueprint| Hints::of(one.asg, Some(&one.launch.recipe), None, &self.warnings);
        let hints: Vec<_> = blueprints.iter().map(hints).collect();
        let settings = self.settings();
        let zones: BTreeSet<_> = blueprints.iter().flat_map(|one| one.asg.zones()).collect();
        let key = (catalog_filter, zones);
        let (stock, prices) = &*self.stock.get(&key, self.read_stock(&key.0, &key.1)).await?;
        let mut offerings = vec![];
        for Stock { instance_type, zone, shape, list_price } in stock {
            let Some(index) = blueprints.iter().position(|b| b.suits(shape, zone)) else {
                continue;
            };
            let mut template = hints[index].cautious_template(&Placement {
                region: &self.clients.region,
                zone: Some(zone),
                instance_type: Some(instance_type),
                shape,
                pods,
            });
            let gpu = shape.gpu.iter().map(|gpu| (GPU_LABEL, gpu.label()));
            let inherited = template.labels.filtered(|key| key != "eks.amazonaws.com/nodegroup");
            template.labels = inherited.with(gpu);
            let on_demand = self.on_demand(&settings.prices, instance_type, *list_price);
            let quoted = prices.get(&(instance_type.clone(), zone.clone()));
            let spot_price = quoted.map(|price| Figure::quote(price.per_hour()));
            let spot_price = spot_price.or(on_demand.map(|price| price.as_spot(&settings.prices)));
            offerings.extend(key.0.markets().iter().map(|&spot| {
                let (price, price_basis) = priced(if spot { spot_price } else { on_demand });
                Offering {
                    machine_type: instance_type.into(),
                    family: family(instance_type).into(),
                    zone: Some(zone.into()),
                    spot,
                    custom: false,
                    price,
                    price_basis,
                    template: template.clone(),
                }
            }));
        }
        Ok(offerings)
    }

    async fn read_stock(
        &self,
        catalog_filter: &CatalogFilter,
        zones: &BTreeSet<String>,
    ) -> Result<std::sync::Arc<(Vec<Stock>, SpotPrices)>, CallError> {
        let query = Query::new("DescribeInstanceTypeOfferings")
            .with("LocationType", "availability-zone")
            .with("Filter.1.Name", "location")
            .with_list("Filter.1.Value", zones);
        let sales = self.clients.ec2.list::<Sale>(query).await?.into_iter();
        let sales = sales.filter(|sale| is_wanted(catalog_filter, &sale.instance_type));
        let sales: BTreeSet<_> = sales.map(|sale| (sale.instance_type, sale.location)).collect();
        let mut types: Vec<_> = sales.iter().map(|(name, _)| name.clone()).collect();
        types.dedup();
        let mut shapes = self.read_shapes(&types).await?;
        shapes.retain(|_, shape| {
            shape.gpu.iter().all(|gpu| catalog_filter.gpus.contains(&gpu.label()))
        });
        let types = shapes.keys().cloned().collect();
        let prices =
            if catalog_filter.spot { self.spot_prices(&types).await } else { SpotPrices::new() };
        let stock = sales.into_iter().filter_map(|(instance_type, zone)| {
            let shape = shapes.get(&instance_type)?.clone();
            Some(Stock { shape, list_price: list_price(&instance_type), instance_type, zone })
        });
        Ok((stock.collect(), prices).into())
    }
}
