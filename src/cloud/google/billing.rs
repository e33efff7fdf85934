//! The Cloud Billing Catalog, for what a core, a GiB and a GPU cost in each region.

use std::{collections::BTreeMap, sync::Arc};

use http::Method;
use serde::Deserialize;
use url::Url;

use super::api::{Api, Page, join, quoted};
use crate::support::CallError;

const COMPUTE_ENGINE: &str = "6F81-5844-456A";

/// What the catalogue sells by the hour. A family is spelt like `n2d` or `n2d-custom`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Core(String),
    Gib(String),
    Gpu(String),
}

/// US dollars an hour, by region, by part, and by whether it is spot.
pub type Rates = BTreeMap<(String, Part, bool), f64>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Skus {
    skus: Vec<Sku>,
    next_page_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sku {
    description: String,
    category: Category,
    service_regions: Vec<String>,
    /// Oldest first.
    pricing_info: Vec<PricingInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Category {
    usage_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PricingInfo {
    pricing_expression: Expression,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Expression {
    usage_unit: String,
    tiered_rates: Vec<Tier>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tier {
    unit_price: Money,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Money {
    #[serde(deserialize_with = "quoted")]
    units: i64,
    nanos: i32,
}

impl Page for Skus {
    type Item = ((String, Part, bool), f64);

    /// Most of the catalogue is of no use to us, and is dropped page by page.
    fn split(self) -> (Vec<Self::Item>, Option<String>) {
        let mut rates = vec![];
        for sku in self.skus {
            let Some((part, spot, rate)) = sku.rate() else { continue };
            let regions = sku.service_regions.into_iter();
            rates.extend(regions.map(|region| ((region, part.clone(), spot), rate)));
        }
        (rates, self.next_page_token)
    }
}

impl Sku {
    fn rate(&self) -> Option<(Part, bool, f64)> {
        let spot = match &*self.category.usage_type {
            "OnDemand" => false,
            "Preemptible" => true,
            _ => return None,
        };
        let Expression { usage_unit, tiered_rates } = &self.pricing_info.last()?.pricing_expression;
        let Money { units, nanos } = tiered_rates.last()?.unit_price;
        let units_in_ours = match &**usage_unit {
            "h" | "GiBy.h" => 1.0,
            "GBy.h" => 1.073_741_824,
            _ => return None,
        };
        let rate = (units as f64 + f64::from(nanos) / 1e9) * units_in_ours;
        (rate > 0.0).then_some((part(&self.description)?, spot, rate))
    }
}

/// A SKU says what it is only in words. Any word that we do not know marks a variant, such as sole
/// tenancy or extended memory.
fn part(description: &str) -> Option<Part> {
    let description = description.to_lowercase();
    let (name, _) = description.split_once(" running in ")?;
    let name = name.trim_start_matches("spot preemptible ");
    let name = name.trim_end_matches(" attached to spot preemptible vms");
    if let Some(model) = name.strip_suffix(" gpu") {
        return Some(Part::Gpu(match model {
            "nvidia tesla a100 80gb" => "nvidia-a100-80gb".into(),
            "nvidia h100 80gb mega" => "nvidia-h100-mega-80gb".into(),
            _ => model.replace(' ', "-"),
        }));
    }
    let (name, resource) = name.rsplit_once(' ')?;
    let is_telling = |word: &&str| !matches!(*word, "instance" | "amd" | "arm" | "predefined");
    let family = match name.split(' ').filter(is_telling).collect::<Vec<_>>()[..] {
        ["compute", "optimized"] => "c2".into(),
        ["memory-optimized"] => "m1".into(),
        ["custom"] => "n1-custom".into(),
        [family] | [family, "memory-optimized"] => family.into(),
        [family, "custom"] => format!("{family}-custom"),
        _ => return None,
    };
    match resource {
        "core" => Some(Part::Core(family)),
        "ram" => Some(Part::Gib(family)),
        _ => None,
    }
}

pub async fn read(api: Arc<Api>, endpoint: Url) -> Result<Rates, CallError> {
    let mut url = join(&endpoint, &["v1", "services", COMPUTE_ENGINE, "skus"]);
    // The usual 5,000 to a page would take megabytes of memory.
    url.set_query(Some("pageSize=1000"));
    Ok(api.list::<Skus>(Method::GET, &url).await?.into_iter().collect())
}
