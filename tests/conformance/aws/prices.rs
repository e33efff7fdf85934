//! What a group's machines cost. The figures are AWS's list prices in us-east-1.

use plimsoll::model::{Group, Price, PriceBasis};

use super::{Fake, mix, only_w};
use crate::stub::*;

async fn price(size: u32, extra: &'static str, prices: &str) -> Option<Price> {
    group(size, extra, prices).await.price
}

async fn group(size: u32, extra: &'static str, prices: &str) -> Group {
    let fake = Fake::sized(size).await;
    fake.with(|account| account.group("w").extra = extra);
    let config = config(&format!("{{nodes: ['0:9:w'], prices: {{{prices}}}}}"));
    look(&*fake.provider(&config).await, &config).await.groups.remove(0).group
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

#[tokio::test]
async fn a_price_says_what_it_rests_on() {
    use PriceBasis::*;
    let entry = "machines: {m5.xlarge: 0.1}";
    for (on_demand, prices, basis) in [
        (100, "", List),
        (100, entry, Setting),
        (0, "", Quote),
        (50, "", List),
        (50, "core: 1", Guess),
    ] {
        let key = "OnDemandPercentageAboveBaseCapacity";
        let extra = mix(&["m5.xlarge"], &format!("<{key}>{on_demand}</{key}>"));
        assert_eq!(group(0, extra, prices).await.price_basis, basis, "{on_demand} {prices}");
    }
}

#[tokio::test]
async fn the_price_list_gives_the_regions_prices_and_redefines_no_group() {
    let (fake, config) = (Fake::sized(0).await, only_w());
    let shipped = look(&*fake.provider(&config).await, &config).await.groups.remove(0).group;
    fake.with(|account| account.price_list.is_allowed = true);
    let provider = fake.provider(&config).await;
    let quoted = async || look(&*provider, &config).await.groups.remove(0).group;
    testbed::until_async("a quote", async || quoted().await.price_basis == PriceBasis::Quote).await;
    let price = Some(Price::hourly(0.214));
    assert_eq!(quoted().await, Group { price, price_basis: PriceBasis::Quote, ..shipped });

    fake.with(|account| account.group("w").extra = mix(&["m99.xlarge"], ""));
    assert_eq!(quoted().await.price, Some(Price::hourly(0.3)));
}
