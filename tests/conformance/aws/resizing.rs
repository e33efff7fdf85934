//! Writes, and the races in which AWS could pick a busy instance.

use std::sync::Arc;

use plimsoll::{
    cloud::{CloudError, Provider},
    model::{FailureClass, GroupId},
};

use super::{Fake, NO_CAPACITY, fake::Account, only_w};
use crate::{contract::World, stub::*};

fn w() -> GroupId {
    "w".into()
}

/// `w` has `busy` instances, and an order for four more that has failed.
async fn short_of_four(busy: u32) -> (Fake, Arc<dyn Provider>, Vec<String>) {
    let fake = Fake::sized(busy).await;
    let provider = fake.connect().await;
    fake.fail_launches().await;
    provider.grow(&w(), busy, busy + 4).await.unwrap();
    fake.settle().await;
    let live = fake.with(|account| account.group("w").live());
    (fake, provider, live)
}

/// Lets the order through just before `action` is next carried out on `w`.
pub fn deliver_before(account: &mut Account, action: &'static str) {
    let deliver = |account: &mut Account| {
        account.group("w").failure = None;
        account.settle();
    };
    account.hook = Some((action, Box::new(deliver)));
}

fn protected(fake: &Fake) -> Vec<String> {
    let instances = fake.with(|account| account.group("w").instances.clone());
    instances.into_iter().filter(|one| one.protected).map(|one| one.id).collect()
}

#[tokio::test]
async fn instances_that_arrive_between_the_read_and_the_shrink_cost_no_busy_one() {
    let (fake, provider, busy) = short_of_four(60).await;
    fake.with(|account| deliver_before(account, "SetDesiredCapacity"));
    provider.cancel(&w(), 64, 60).await.unwrap();
    fake.settle().await;
    assert!(fake.with(|account| account.hook.is_none()));
    assert_eq!(fake.with(|account| account.group("w").live()), busy);
    assert_eq!(protected(&fake), [""; 0]);
}

#[tokio::test]
async fn a_shrink_that_is_overtaken_is_dropped_and_lifts_only_our_protection() {
    let (fake, provider, busy) = short_of_four(4).await;
    fake.with(|account| {
        account.group("w").instances[0].protected = true;
        deliver_before(account, "SetInstanceProtection");
    });
    assert_conflict(provider.cancel(&w(), 8, 4).await);
    assert_eq!(fake.settle().await.nodes.len(), 8);
    assert_eq!(protected(&fake), busy[..1]);
}

#[tokio::test]
async fn no_shrink_is_sent_while_a_launch_is_under_way() {
    let (fake, provider, _) = short_of_four(1).await;
    fake.with(|account| account.group("w").log("InProgress", ""));
    assert_conflict(provider.cancel(&w(), 5, 1).await);
    assert_eq!(fake.settle().await.target, 5);
}

#[tokio::test]
async fn no_shrink_is_sent_while_an_instance_cannot_be_protected() {
    let (fake, provider, _) = short_of_four(1).await;
    fake.with(|account| account.group("w").instances[0].stage = "Pending:Wait");
    assert_conflict(provider.cancel(&w(), 5, 1).await);
    assert_eq!(fake.with(|account| account.group("w").desired), 5);
}

#[tokio::test]
async fn without_the_right_to_protect_only_a_group_with_no_instances_is_shrunk() {
    for (busy, target) in [(0, 0), (2, 6)] {
        let (fake, provider, _) = short_of_four(busy).await;
        fake.with(|account| account.denied.push("SetInstanceProtection"));
        let result = provider.cancel(&w(), busy + 4, busy).await;
        assert_eq!(fake.settle().await.target, target);
        if busy > 0 {
            assert!(refusal(result).message.contains("autoscaling:SetInstanceProtection"));
        }
    }
}

#[tokio::test]
async fn a_failure_counts_from_any_page_but_only_for_the_order_that_it_followed() {
    let (fake, provider, _) = short_of_four(1).await;
    fake.with(|account| (0..7).for_each(|_| account.group("w").log("Successful", "")));
    let shortfall = async || look(&*provider, &only_w()).await.groups.remove(0).shortfall;
    let failure = shortfall().await.unwrap();
    assert_eq!((failure.class, &*failure.message), (FailureClass::NoCapacity, NO_CAPACITY));

    provider.cancel(&w(), 5, 1).await.unwrap();
    provider.grow(&w(), 1, 2).await.unwrap();
    assert_eq!(shortfall().await, None);

    fake.with(|account| account.group("w").failure = Some("Your vCPU limit of 8 is used up."));
    fake.settle().await;
    assert_eq!(shortfall().await.unwrap().class, FailureClass::Quota);
}

#[tokio::test]
async fn passing_throttling_is_retried() {
    let fake = Fake::sized(1).await;
    let provider = fake.connect().await;
    fake.with(|account| {
        account.throttled = vec![
            "DescribeAutoScalingGroups",
            "DescribeInstanceTypes",
            "SetDesiredCapacity",
            "TerminateInstanceInAutoScalingGroup",
        ];
    });
    let seen = look(&*provider, &only_w()).await;
    provider.grow(&w(), 1, 3).await.unwrap();
    provider.remove(&w(), &victims(&seen.groups[0])).await.unwrap();
    assert_eq!(fake.settle().await.target, 2);
    assert_eq!(fake.with(|account| account.throttled.len()), 0);
}

#[tokio::test]
async fn a_termination_is_not_repeated_when_reads_lag_behind_it() {
    let fake = Fake::sized(3).await;
    let provider = fake.connect().await;
    let victims = victims(&look(&*provider, &only_w()).await.groups[0]);
    fake.with(|account| account.lagging = true);
    for _ in 0..2 {
        provider.remove(&w(), &victims[..1]).await.unwrap();
    }
    assert_eq!(fake.with(|account| account.group("w").desired), 2);
}

#[tokio::test]
async fn a_removal_that_stops_halfway_is_not_reported_as_having_changed_nothing() {
    let fake = Fake::sized(2).await;
    fake.with(|account| account.group("w").min = 1);
    let provider = fake.connect().await;
    let victims = victims(&look(&*provider, &only_w()).await.groups[0]);
    let result = provider.remove(&w(), &victims).await;
    assert!(matches!(result, Err(CloudError::Unknown(_))), "{result:?}");
    assert_eq!(refusal(provider.remove(&w(), &victims).await).class, FailureClass::Misconfigured);
}

#[tokio::test]
async fn a_group_that_may_not_launch_refuses_to_grow() {
    let fake = Fake::sized(0).await;
    fake.with(|account| {
        account.group("w").extra =
            "<SuspendedProcesses><member><ProcessName>Launch</ProcessName></member></SuspendedProcesses>";
    });
    assert!(refusal(fake.connect().await.grow(&w(), 0, 1).await).message.contains("Launch"));
}

#[tokio::test]
async fn retry_after_is_waited_out_and_slows_the_polls() {
    let (fake, config) = (Fake::sized(0).await, only_w());
    let provider = fake.provider(&config).await;
    let usual = provider.poll_gap_min();
    fake.with(|cloud| (cloud.retry_after, cloud.calls) = (Some("120"), vec![]));
    fake.set_fault(Some(crate::contract::Fault::Throttle));
    provider.reconfigure(&config.settings);
    assert!(provider.observe(&[]).await.unwrap_err().is_throttled());
    assert_eq!(provider.poll_gap_min(), usual * 2);

    fake.set_fault(None);
    assert!(provider.grow(&"w".into(), 0, 1).await.unwrap_err().is_throttled());
    assert_eq!(fake.with(|cloud| cloud.calls.len()), 1);
}
