//! What a group's machines cost. The figures are AWS's list prices in us-east-1.

use plimsoll::model::Price;

use super::{Fake, mix};
use crate::stub::*;

async fn price(size: u32, extra: &'static str, prices: &str) -> Option<Price> {
    let fake = Fake::sized(size).await;
    fake.with(|account| account.group("w").extra = extra);
    let config = config(&format!("{{nodes: ['0:9:w'], prices: {{{prices}}}}}"));
    look(&*fake.provider(&config).await, &config).await.groups.remove(0).group.price
}

#[tokio::test]
async fn a_type_costs_its_list_price_unless_the_settings_say_otherwise() {
    for (name, prices, expected) in [
        ("c7a.xlarge", "", Some(0.20528)),
        ("m6a.xlarge", "", Some(0.1728)),
        ("inf2.xlarge", "", Some(0.7582)),
        ("t3.medium", "", Some(0.0416)),
        ("m5.4xlarge", "machines: {other: 1}", Some(0.768)),
        ("m5.large", "machines: {m5.large: 0.05}", Some(0.05)),
        // These are left to the settings.
        ("m99.xlarge", "", None),
        ("m5.large", "machines: {w: 1}", None),
        ("m5.large", "core: 0.02", None),
    ] {
        let found = price(0, mix(&[name], ""), prices).await;
        assert_eq!(found, expected.map(Price::hourly), "{name} {prices}");
    }
}

#[tokio::test]
async fn a_mixed_group_is_priced_by_its_share_of_spot() {
    let distribution = "<OnDemandBaseCapacity>2</OnDemandBaseCapacity>\
        <OnDemandPercentageAboveBaseCapacity>80</OnDemandPercentageAboveBaseCapacity>";
    let extra = mix(&["m5.xlarge"], distribution);
    assert_eq!(price(1, extra, "").await, Some(Price::hourly(0.192)));
    assert_eq!(price(2, extra, "").await, Some(Price::hourly(0.8 * 0.192 + 0.2 * 0.07)));
}
