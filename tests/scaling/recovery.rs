//! What the daemon knew and had begun outlasts `kill -9`.

use serde_json::json;
use testbed::{Fault, Group, Parts, Supply, With, World, objects::pod, stays};

use crate::{PLIMSOLL, QUIET};

#[tokio::test(flavor = "multi_thread")]
async fn a_quota_failure_is_remembered_and_an_open_order_is_not_repeated() {
    let Some(mut world) = World::start(Parts::Scheduler, PLIMSOLL).await else { return };
    world.cloud.offer(Group { supply: Supply::OutOfQuota, ..Group::new("cheap", 4, 8, 0.1) });
    world.cloud.offer(Group::new("dear", 4, 32, 0.3));
    world.daemon.hurried().args(["--scale-down-enabled=false"]).start();

    world.plane.create(pod("first", 3000, 64)).await;
    world.running("first", 1).await;
    world.daemon.until("the failed machine to go", || world.cloud.target("cheap") == 0).await;
    let mut orders = vec![("cheap".to_owned(), 1), ("dear".to_owned(), 1)];
    assert_eq!(world.cloud.orders(), orders);

    // The cloud either takes the order or does not, and the daemon dies without knowing which.
    for (name, fault) in [("taken", Fault::Silent), ("dropped", Fault::Hang)] {
        let calls = |world: &World| world.cloud.calls("NodeGroupIncreaseSize");
        let calls_before = calls(&world);
        world.cloud.fail("NodeGroupIncreaseSize", fault);
        world.plane.create(pod(name, 3000, 64)).await;
        world.daemon.until("the order", || calls(&world) > calls_before).await;
        world.daemon.kill();
        world.daemon.start();
        world.running(name, 1).await;
        orders.push(("dear".into(), 1));
    }
    stays("each pod has had one machine", QUIET, || world.cloud.orders() == orders).await;
    world.unfenced().await;
    world.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_taint_is_stranded() {
    let Some(mut world) = World::start(Parts::ApiServer, PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    world.daemon.hurried();

    let idle = die_while_draining(&mut world).await;
    world.daemon.start();
    world
        .daemon
        .until("the drain to be finished", || world.cloud.removed() == [idle.clone()])
        .await;

    for (name, loses_journal) in [("journal-kept", false), ("journal-lost", true)] {
        let node = die_while_draining(&mut world).await;
        world.plane.create(pod(name, 100, 64).with(json!({"spec": {"nodeName": node}}))).await;
        if loses_journal {
            std::fs::remove_dir_all(world.daemon.data_dir()).unwrap();
        }
        world.daemon.start();
        world.unfenced().await;
        world.running(name, 1).await;
    }
    assert_eq!(world.cloud.removed(), [idle]);
    world.finish().await;
}

/// Adds an empty node, and kills the daemon between tainting and removing it.
async fn die_while_draining(world: &mut World) -> String {
    world.daemon.kill();
    let node = world.cloud.add_machine("general").await;
    world.daemon.args(["--node-delete-delay-after-taint=1h"]).start();
    world.daemon.until("the taint", || world.kubelet.was_tainted(&node)).await;
    world.daemon.kill();
    world.daemon.hurried();
    node
}
