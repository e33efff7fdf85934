//! The Price List API, for the on-demand prices of our region.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    errors,
    signing::{Body, Endpoint, Signer},
};
use crate::support::{Attempts, CallError, Pages};

const ACTION: &str = "pricing:GetProducts";

/// By instance type.
pub type OnDemandPrices = BTreeMap<String, f64>;

pub struct PriceList {
    pub signer: Arc<Signer>,
    pub endpoint: Endpoint,
    /// The one to be priced, which need not be the endpoint's.
    pub region: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    /// Each is a JSON document of its own.
    price_list: Vec<String>,
    next_token: Option<String>,
}

/// The region that serves the prices of `region`, in the partitions where we know of one.
pub fn home_of(region: &str) -> Option<&'static str> {
    match region.split('-').collect::<Vec<_>>()[..] {
        ["cn", _, _] => Some("cn-northwest-1"),
        ["eu", _, _] => Some("eu-central-1"),
        ["ap", _, _] => Some("ap-south-1"),
        [_, _, _] => Some("us-east-1"),
        _ => None,
    }
}

fn values(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().into_iter().flat_map(|fields| fields.values())
}

/// In the region's own currency, as its spot prices are.
fn hourly_price(product: &str) -> Option<(String, f64)> {
    let product: Value = serde_json::from_str(product).ok()?;
    let price = values(&product["terms"]["OnDemand"])
        .flat_map(|term| values(&term["priceDimensions"]))
        .flat_map(|dimension| values(&dimension["pricePerUnit"]))
        .filter_map(|amount| amount.as_str()?.parse().ok())
        .find(|amount: &f64| amount.is_finite() && *amount > 0.0)?;
    Some((product["product"]["attributes"]["instanceType"].as_str()?.into(), price))
}

impl PriceList {
    pub async fn read(self: Arc<Self>) -> Result<OnDemandPrices, CallError> {
        let mut prices = OnDemandPrices::new();
        let mut pages = Pages::default();
        loop {
            let query = self.query(pages.token.as_deref());
            let page = Attempts::DEFAULT.read(|| self.send(&query)).await?;
            prices.extend(page.price_list.iter().filter_map(|product| hourly_price(product)));
            if !pages.turn(page.next_token)? {
                return Ok(prices);
            }
        }
    }

    /// Each type has a product for every licence, tenancy and kind of reservation.
    fn query(&self, token: Option<&str>) -> String {
        let filters = [
            ("regionCode", &*self.region),
            ("operatingSystem", "Linux"),
            ("preInstalledSw", "NA"),
            ("tenancy", "Shared"),
            ("capacitystatus", "Used"),
            ("marketoption", "OnDemand"),
        ];
        let filters = filters
            .map(|(field, value)| json!({"Type": "TERM_MATCH", "Field": field, "Value": value}));
        let mut query = json!({"ServiceCode": "AmazonEC2", "Filters": filters, "MaxResults": 100});
        if let Some(token) = token {
            query["NextToken"] = token.into();
        }
        query.to_string()
    }

    async fn send(&self, text: &str) -> Result<Page, CallError> {
        let Self { signer, endpoint, .. } = self;
        let body = Body::Json { target: "AWSPriceListService.GetProducts", text };
        let request = signer.request(endpoint, &endpoint.url, Some(body)).await?;
        let (status, reply) = signer.exchange(endpoint, ACTION, request).await?;
        if status.is_success()
            && let Ok(page) = serde_json::from_slice(&reply)
        {
            return Ok(page);
        }
        let refusal: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let message = refusal["Message"].as_str().or(refusal["message"].as_str());
        Err(errors::of_reply(ACTION, status.as_u16(), refusal["__type"].as_str(), message))
    }
}
