//! Which failed launches explain a shortfall, and how often AWS is asked.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use plimsoll::{cloud::Provider, model::FailureClass};

use super::{Fake, NO_CAPACITY, fake::ZONE, only_w};
use crate::{contract::World, stub::*};

async fn shortfall(provider: &dyn Provider) -> Option<FailureClass> {
    look(provider, &only_w()).await.groups.remove(0).shortfall.map(|failure| failure.class)
}

/// `w` is empty, and wants one instance.
async fn short_of_one() -> Fake {
    let fake = Fake::sized(0).await;
    fake.resize(1).await;
    fake
}

#[tokio::test]
async fn the_failure_of_an_order_that_is_over_is_not_blamed_on_a_later_replacement() {
    for is_withdrawn in [true, false] {
        let fake = Fake::sized(5).await;
        fake.resize(6).await;
        let earlier = Timestamp::now() - SignedDuration::from_secs(1);
        fake.with(|account| account.group("w").log_at(earlier, ZONE, "Failed", NO_CAPACITY));
        let provider = fake.connect().await;
        assert_eq!(shortfall(&*provider).await, Some(FailureClass::NoCapacity));
        if is_withdrawn {
            provider.cancel(&"w".into(), 6, 5).await.unwrap();
        }
        fake.settle().await;
        look(&*provider, &only_w()).await;
        fake.with(|account| account.group("w").instances[0].stage = "Terminating");
        assert_eq!(shortfall(&*provider).await, None, "{is_withdrawn}");
    }
}

#[tokio::test]
async fn an_instance_that_dies_while_pending_is_a_failure() {
    let fake = short_of_one().await;
    let provider = fake.connect().await;
    let started = Timestamp::now() - SignedDuration::from_secs(1);
    fake.with(|account| account.group("w").launch("w"));
    assert_eq!(shortfall(&*provider).await, None);
    fake.with(|account| {
        let message = "Instance became unhealthy while waiting for instance to be in InService \
            state. Termination Reason: Client.InternalError: Client error on launch";
        account.group("w").instances[0].stage = "Terminating";
        account.group("w").log_at(started, ZONE, "Cancelled", message);
    });
    assert_eq!(shortfall(&*provider).await, Some(FailureClass::Misconfigured));
}

#[tokio::test]
async fn a_group_in_two_zones_gets_time_to_try_the_other() {
    const OTHER: &str = "eu-west-1b";
    for (case, failures, class) in [
        ("one zone, twice", vec![(ZONE, 9, NO_CAPACITY), (ZONE, 2, NO_CAPACITY)], None),
        (
            "both",
            vec![(ZONE, 9, NO_CAPACITY), (OTHER, 2, NO_CAPACITY)],
            Some(FailureClass::NoCapacity),
        ),
        (
            "for long",
            vec![(ZONE, 31, NO_CAPACITY), (ZONE, 2, NO_CAPACITY)],
            Some(FailureClass::NoCapacity),
        ),
        ("no zone would do", vec![(ZONE, 2, "VcpuLimitExceeded")], Some(FailureClass::Quota)),
    ] {
        let fake = short_of_one().await;
        fake.with(|account| {
            account.group("w").other_zone = Some(OTHER);
            for (zone, age, message) in failures {
                let time = Timestamp::now() - SignedDuration::from_secs(age);
                account.group("w").log_at(time, zone, "Failed", message);
            }
        });
        assert_eq!(shortfall(&*fake.connect().await).await, class, "{case}");
    }
}

#[tokio::test]
async fn full_subnets_reservations_and_accounts_are_no_misconfiguration() {
    for (message, class) in [
        (
            "There are not enough free addresses in subnet 'subnet-1' to satisfy the request.",
            FailureClass::Quota,
        ),
        ("20 instance(s) are already running. Launching EC2 instance failed.", FailureClass::Quota),
        (
            "The requested reservation does not have sufficient compatible and available capacity",
            FailureClass::NoCapacity,
        ),
    ] {
        let fake = short_of_one().await;
        fake.with(|account| account.group("w").log("Failed", message));
        assert_eq!(shortfall(&*fake.connect().await).await, Some(class), "{message}");
    }
}

#[tokio::test]
async fn throttling_spaces_the_looks_and_a_short_groups_activities_are_not_read_for_each() {
    let fake = short_of_one().await;
    let provider = fake.connect().await;
    fake.with(|account| account.throttled.push("DescribeAutoScalingGroups"));
    let began = Instant::now();
    look(&*provider, &only_w()).await;
    let looked = Instant::now();
    fake.with(|account| account.calls.clear());
    testbed::until_async("the next look", async || {
        provider.observe(&[]).await.unwrap();
        fake.with(|account| !account.calls.is_empty())
    })
    .await;
    assert!(looked.elapsed() > Duration::from_millis(1900), "{:?}", looked.elapsed());
    let reads = fake.with(|account| account.count("DescribeScalingActivities"));
    assert!(reads == 0 || began.elapsed() > Duration::from_secs(5));
}
