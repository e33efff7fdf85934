//! The Price List API, after botocore's model and the products that Karpenter reads from it.

use serde_json::{Value, json};
use testbed::objects::{items, text};

use crate::stub::Reply;

#[derive(Default)]
pub struct PriceList {
    /// Without it, the role lacks `pricing:GetProducts`.
    pub is_allowed: bool,
    pub calls: usize,
}

/// One `m5.xlarge` is sold in many ways, and each is a product.
fn products() -> Vec<Value> {
    let variants = [
        ("instanceType", "c5.xlarge", "0.1920000000"),
        ("instanceType", "m99.xlarge", "0.3000000000"),
        ("instanceType", "m5.xlarge", "0.2140000000"),
        ("regionCode", "us-east-1", "0.1920000000"),
        ("operatingSystem", "Windows", "0.3980000000"),
        ("preInstalledSw", "SQL Web", "0.2820000000"),
        ("tenancy", "Dedicated", "0.2270000000"),
        ("capacitystatus", "UnusedCapacityReservation", "0.2150000000"),
        ("marketoption", "CapacityBlock", "0.1000000000"),
    ];
    let product = |(field, value, price): (&str, &str, &str)| {
        let mut attributes = json!({
            "instanceType": "m5.xlarge", "regionCode": "eu-west-1", "operatingSystem": "Linux",
            "preInstalledSw": "NA", "tenancy": "Shared", "capacitystatus": "Used",
            "marketoption": "OnDemand",
        });
        attributes[field] = value.into();
        let term = |price| {
            let dimension = json!({"unit": "Hrs", "pricePerUnit": {"USD": price}});
            json!({"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": dimension}}})
        };
        json!({
            "serviceCode": "AmazonEC2",
            "product": {"productFamily": "Compute Instance", "attributes": attributes},
            "terms": {"OnDemand": term(price), "Reserved": term("0.0900000000")},
        })
    };
    variants.map(product).into()
}

impl PriceList {
    pub fn answer(&mut self, body: &str) -> Reply {
        self.calls += 1;
        if !self.is_allowed {
            return (400, json!({"__type": "AccessDeniedException", "Message": "No"}).to_string());
        }
        let query: Value = serde_json::from_str(body).unwrap();
        assert_eq!(query["ServiceCode"], "AmazonEC2");
        assert!(query["MaxResults"].as_u64().is_none_or(|size| (1..=100).contains(&size)));
        let mut found = products();
        for filter in items(&query["Filters"]) {
            assert_eq!(filter["Type"], "TERM_MATCH");
            found.retain(|one| {
                one["product"]["attributes"][text(&filter["Field"])] == filter["Value"]
            });
        }
        let start = query["NextToken"].as_str().map_or(0, |token| token.parse().unwrap());
        let page: Vec<_> = found.iter().skip(start).take(2).map(Value::to_string).collect();
        let mut reply = json!({"FormatVersion": "aws_v1", "PriceList": page});
        if start + 2 < found.len() {
            reply["NextToken"] = (start + 2).to_string().into();
        }
        (200, reply.to_string())
    }
}
