//! Lifecycle hooks, and instances that come back from a warm pool.

use std::sync::Arc;

use plimsoll::{cloud::Provider, config::Config, model::*};
use serde_json::json;

use super::{Fake, fake_queue::lifecycle_action, only_w, with_moto::INTERRUPTION};
use crate::stub::*;

const FIRST: &str = "i-w-0001";

/// `w` has two instances, and the provider has seen them.
async fn with_queue() -> (Fake, Config, Arc<dyn Provider>, GroupStatus) {
    let fake = Fake::sized(2).await;
    let mut config = only_w();
    config.runtime.aws_interruption_queue = Some(format!("{}/1/events", fake.url));
    let provider = fake.provider(&config).await;
    let status = look(&*provider, &config).await.groups.remove(0);
    (fake, config, provider, status)
}

/// Takes one batch as the daemon does, with a look whenever the provider asks for one.
async fn relay(provider: &dyn Provider) -> Vec<Notice> {
    let poll = async {
        loop {
            provider.changed().await;
            provider.observe(&[]).await.unwrap();
        }
    };
    let batch = tokio::select! {
        batch = tokio::time::timeout(TIMEOUT, provider.notices()) => batch.unwrap().unwrap(),
        () = poll => unreachable!(),
    };
    provider.acknowledge(&batch.receipts).await.unwrap();
    batch.notices
}

fn first_stage(fake: &Fake) -> &'static str {
    fake.with(|account| account.group("w").instances[0].stage)
}

#[tokio::test]
async fn an_instance_that_a_hook_holds_is_drained_and_then_released_even_across_a_restart() {
    let action = lifecycle_action(FIRST, "drain");
    for message in [
        json!({"detail-type": "EC2 Instance-terminate Lifecycle Action", "detail": action}),
        json!({"Type": "Notification", "Message": action.to_string()}),
        action,
    ] {
        let (fake, config, mut provider, before) = with_queue().await;
        fake.with(|account| {
            account.group("w").terminate_hook = Some("drain");
            account.group("w").instances[0].stage = "Terminating:Wait";
            account.queue.post(message);
        });
        for _restart in 0..2 {
            provider = fake.provider(&config).await;
            look(&*provider, &config).await;
            let machine = before.machines[0].id.clone();
            assert_eq!(
                relay(&*provider).await,
                [Notice { machine, kind: NoticeKind::Interruption }]
            );
        }
        // A machine that is being deleted would not be drained. AWS's replacement is on its way.
        let held = look(&*provider, &config).await.groups.remove(0);
        assert_eq!((held.target, &held.machines), (3, &before.machines));
        assert_eq!(first_stage(&fake), "Terminating:Wait");

        provider.grow(&"w".into(), 3, 4).await.unwrap();
        provider.remove(&"w".into(), &victims(&held)[..1]).await.unwrap();
        assert_eq!(first_stage(&fake), "Terminating");
        assert_eq!(fake.with(|account| account.group("w").desired), 3);
        assert_eq!(look(&*provider, &config).await.groups[0].target, 3);
        assert_eq!(relay(&*provider).await, []);
        assert!(fake.with(|account| account.queue.messages.is_empty()));
    }
}

#[tokio::test]
async fn the_hook_on_our_own_removal_is_completed_if_we_may() {
    for (denied, stage) in
        [(vec![], "Terminating"), (vec!["CompleteLifecycleAction"], "Terminating:Wait")]
    {
        let (fake, config, provider, before) = with_queue().await;
        fake.with(|account| {
            account.group("w").terminate_hook = Some("drain");
            account.denied = denied;
        });
        provider.remove(&"w".into(), &victims(&before)[..1]).await.unwrap();
        assert_eq!(relay(&*provider).await, []);
        assert_eq!(first_stage(&fake), stage);
        let after = look(&*provider, &config).await.groups.remove(0);
        assert_eq!((after.target, &after.machines[0].state), (1, &MachineState::Deleting));
        assert!(fake.with(|account| account.queue.messages.is_empty()));
    }
}

#[tokio::test]
async fn an_instance_that_is_back_from_the_warm_pool_is_like_a_new_one() {
    let (fake, config, provider, before) = with_queue().await;
    fake.with(|account| {
        account.group("w").extra =
            "<WarmPoolConfiguration><MinSize>0</MinSize></WarmPoolConfiguration>";
    });
    let first = &victims(&before)[..1];
    provider.remove(&"w".into(), first).await.unwrap();
    fake.with(|account| account.group("w").instances[0].stage = "Warmed:Stopped");
    let stopped = json!({
        "detail-type": "EC2 Instance State-change Notification",
        "time": format!("{:.0}", jiff::Timestamp::now() - jiff::SignedDuration::from_secs(5)),
        "detail": {"instance-id": FIRST, "state": "stopped"},
    });
    look(&*provider, &config).await;
    provider.grow(&"w".into(), 1, 2).await.unwrap();
    fake.with(|account| account.group("w").instances[0].stage = "InService");
    look(&*provider, &config).await;

    fake.with(|account| account.queue.post(stopped));
    assert_eq!(relay(&*provider).await, []);
    let warning = json!({"detail-type": INTERRUPTION, "detail": {"instance-id": FIRST}});
    fake.with(|account| account.queue.post(warning));
    assert_eq!(relay(&*provider).await.len(), 1);
    provider.remove(&"w".into(), first).await.unwrap();
    assert_eq!(first_stage(&fake), "Terminating");
}
