//! Prices from the Billing Catalog. The SKUs are worded as Google's are, and their rates are made up.

use std::{io::Write, sync::Arc};

use plimsoll::{
    cloud::Provider,
    config::Config,
    model::{Price, PriceBasis::*},
};
use serde_json::{Value, json};
use testbed::{With, until, until_async};

use super::{Fake, fake::ZONES, pool};
use crate::stub::*;

fn sku(description: &str, region: &str, micros: u64) -> Value {
    let usage = if description.contains("Spot") { "Preemptible" } else { "OnDemand" };
    let price = json!({
        "currencyCode": "USD",
        "units": (micros / 1_000_000).to_string(),
        "nanos": micros % 1_000_000 * 1000,
    });
    json!({
        "description": format!("{description} running in EMEA"),
        "category": {"resourceFamily": "Compute", "usageType": usage},
        "serviceRegions": [region],
        "pricingInfo": [{"pricingExpression": {
            "usageUnit": if description.ends_with("Ram") { "GiBy.h" } else { "h" },
            "tieredRates": [{"startUsageAmount": 0, "unitPrice": price}],
        }}],
    })
}

async fn connect(fake: &Fake, settings: &str) -> (Arc<dyn Provider>, Config) {
    let config = fake.config("gke", settings);
    let path = config.runtime.cloud_config.as_ref().unwrap();
    let mut file = std::fs::File::options().append(true).open(path).unwrap();
    writeln!(file, "billing-api-endpoint = {}", fake.url).unwrap();
    (fake.provider(&config).await, config)
}

#[tokio::test]
async fn the_catalogue_prices_what_it_has_every_part_of() {
    let Some(fake) = Fake::new().await else { return };
    let skus = [
        ("E2 Instance Core", 30_000),
        ("E2 Instance Ram", 5000),
        ("Spot Preemptible E2 Instance Core", 10_000),
        ("Spot Preemptible E2 Instance Ram", 1000),
        ("N2 Instance Core", 40_000),
        ("N2 Instance Ram", 5000),
        ("N2 Custom Extended Instance Ram", 9000),
        ("N2 Sole Tenancy Instance Core", 90_000),
        ("G2 Instance Core", 25_000),
        ("G2 Instance Ram", 2500),
        ("Nvidia L4 GPU", 1_100_000),
        ("Nvidia Tesla T4 GPU", 400_000),
        ("T2A Arm Instance Core", 90_000),
    ];
    let t4 = json!([{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": "2"}]);
    let pools = [
        (json!({}), 0.2, Quote),
        (json!({"spot": true}), 0.056, Quote),
        (json!({"machineType": "e2-medium"}), 0.05, Quote),
        (json!({"machineType": "e2-custom-4-16384"}), 0.21, Guess),
        (json!({"machineType": "n2-highmem-8", "accelerators": t4}), 0.64 + 0.8, Quote),
        (json!({"machineType": "n2-highmem-8", "spot": true}), 0.64 * 0.35, Guess),
        (json!({"machineType": "g2-standard-4"}), 1.24, Quote),
        (json!({"machineType": "t2a-standard-4"}), 0.154, List),
        (json!({"machineType": "m1-ultramem-40"}), 2.0, Setting),
    ];
    fake.with(|project| {
        project.skus = skus.map(|(words, micros)| sku(words, "europe-west1", micros)).into();
        project.skus.push(sku("E2 Instance Core", "europe-west3", 99_000));
        for (n, (config, ..)) in pools.iter().enumerate() {
            project.add_pool(pool(&format!("p{n}"), &ZONES[..1]).with(json!({"config": config})));
        }
    });
    let nodes: Vec<_> = (0..pools.len()).map(|n| format!("0:9:p{n}")).collect();
    let settings = format!("nodes: {nodes:?}, prices: {{machines: {{m1-ultramem-40: 2}}}}");
    let (provider, config) = connect(&fake, &settings).await;
    let basis = async || named(&look(&*provider, &config).await, "p0-b").group.price_basis;
    until_async("a quote", async || basis().await == Quote).await;
    let seen = look(&*provider, &config).await;
    for (n, (config, price, basis)) in pools.into_iter().enumerate() {
        let group = &named(&seen, &format!("p{n}-b")).group;
        assert_eq!(
            (group.price, group.price_basis),
            (Some(Price::hourly(price)), basis),
            "{config}"
        );
    }
}

#[tokio::test]
async fn a_refusal_leaves_the_shipped_prices_and_is_not_repeated() {
    let Some(fake) = Fake::new().await else { return };
    let disabled = json!({"message": "No", "details": [{"reason": "SERVICE_DISABLED"}]});
    fake.with(|project| project.refusal = Some(("skus.list", "skus", 403, disabled)));
    let (provider, config) = connect(&fake, "nodes: ['0:9:w']").await;
    let asked = || fake.with(|project| project.calls.iter().filter(|c| *c == "skus.list").count());
    until("the refusal", || asked() > 0).await;
    for _ in 0..3 {
        assert_eq!(look(&*provider, &config).await.groups[0].group.price_basis, List);
    }
    assert_eq!(asked(), 1);
}
