//! Instances that are added, preempted and removed while others work on the group.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use plimsoll::{
    cloud::{CloudError, Provider},
    config::Config,
    model::*,
};
use tokio::time::timeout;

use super::{
    Fake,
    fake::{PROJECT, ZONES},
    group_id,
};
use crate::stub::*;

/// The group `w-b` of a spot pool has `size` running instances.
async fn running(size: usize) -> Option<(Fake, Config, Arc<dyn Provider>)> {
    let fake = Fake::new().await?;
    fake.with(|project| {
        project.pool("w")["config"]["spot"] = true.into();
        project.mig("w-b").resize("w-b", size);
        project.settle();
    });
    let config = fake.config("gke", "nodes: ['0:9:w']");
    let provider = fake.provider(&config).await;
    Some((fake, config, provider))
}

#[tokio::test]
async fn growth_that_a_surge_overtakes_deletes_nothing() {
    let Some((fake, _, provider)) = running(5).await else { return };
    fake.with(|project| project.surge = 2);
    provider.grow(&group_id("w-b"), 5, 6).await.unwrap();
    assert_eq!(fake.with(|project| project.mig("w-b").target()), 8);
}

#[tokio::test]
async fn only_the_repeat_of_an_unanswered_order_has_the_same_names() {
    let Some((fake, _, provider)) = running(0).await else { return };
    // The group goes on looking empty, as it would while the order is still on its way.
    let ordered = || fake.with(|project| project.mig("w-b").instances.pop().unwrap().name);
    fake.set_fault(Some(crate::contract::Fault::LoseReply));
    let result = provider.grow(&group_id("w-b"), 0, 1).await;
    assert!(matches!(result, Err(CloudError::Unknown(_))), "{result:?}");
    fake.set_fault(None);
    let first = ordered();
    provider.grow(&group_id("w-b"), 0, 1).await.unwrap();
    assert_eq!(ordered(), first);
    provider.grow(&group_id("w-b"), 0, 1).await.unwrap();
    assert_ne!(ordered(), first);
}

#[tokio::test]
async fn a_preempted_instance_is_noticed_once_and_counts_as_being_created() {
    let Some((fake, config, provider)) = running(3).await else { return };
    fake.with(|project| {
        // The first is preempted, the second is repaired long after it was, and the third is back.
        for (index, action, age) in
            [(0, "RECREATING", 5), (1, "RECREATING", 3600), (2, "NONE", 100)]
        {
            let instance = &mut project.mig("w-b").instances[index];
            instance.action = action;
            let link = format!("{PROJECT}/zones/{}/instances/{}", ZONES[0], instance.name);
            project.preemptions.push((link, Timestamp::now() - SignedDuration::from_secs(age)));
        }
    });
    let machines = look(&*provider, &config).await.groups.remove(0).machines;
    assert_eq!(machines[0].state, MachineState::Creating);
    let notice = Notice { machine: machines[0].id.clone(), kind: NoticeKind::Interruption };
    let next = async || timeout(TIMEOUT, provider.notices()).await.unwrap().unwrap();
    assert_eq!(next().await.notices, std::slice::from_ref(&notice));
    let again = next().await;
    assert_eq!(again.notices, [notice]);
    provider.acknowledge(&again.receipts).await.unwrap();
    look(&*provider, &config).await;
    assert!(timeout(Duration::from_millis(200), provider.notices()).await.is_err());
}

#[tokio::test]
async fn once_an_upgrade_has_begun_only_instances_that_never_came_are_removed() {
    let Some((fake, config, provider)) = running(1).await else { return };
    fake.with(|project| {
        project.mig("w-b").failure = Some("ZONE_RESOURCE_POOL_EXHAUSTED");
        project.mig("w-b").resize("w-b", 2);
        project.settle();
    });
    let victims = victims(&look(&*provider, &config).await.groups[0]);
    fake.with(|project| project.pool("w")["status"] = "RECONCILING".into());
    assert_conflict(provider.remove(&group_id("w-b"), &victims[..1]).await);
    provider.remove(&group_id("w-b"), &victims[1..]).await.unwrap();
    assert_eq!(fake.with(|project| project.mig("w-b").target()), 1);
}
