//! What the daemon asks a cloud with many groups, and what it believes.

use std::time::Duration;

use plimsoll::{event::Event, journal::Reader};
use testbed::{Cloud, CloudOptions, Group, Parts, World, objects::pod};

use crate::PLIMSOLL;

#[tokio::test(flavor = "multi_thread")]
async fn while_a_machine_boots_only_its_group_is_read() {
    let Some(mut world) = World::start(Parts::ApiServer, PLIMSOLL).await else { return };
    let cloud =
        Cloud::start(CloudOptions { boot_time: Duration::from_secs(3600), ..Default::default() })
            .await;
    (0..20).for_each(|number| cloud.offer(Group::new(&format!("g{number}"), 2, 8, 0.1)));
    world.daemon.cloud(&cloud).args(["--scan-interval=1h"]).start();
    world.plane.create_unschedulable(pod("web", 1000, 64)).await;
    world.daemon.until("the order", || cloud.orders().len() == 1).await;

    let counts = || ["Refresh", "NodeGroups", "NodeGroupNodes"].map(|method| cloud.calls(method));
    let before = counts();
    world.daemon.until("five polls", || counts()[0] >= before[0] + 5).await;
    let after = counts();
    let [polls, lists, reads] = [0, 1, 2].map(|index| after[index] - before[index]);
    // A group is read twice while its target and its machines disagree.
    assert!(lists == 0 && reads <= 2 * (polls + 1), "{lists} lists, {reads} reads, {polls} polls");
    world.daemon.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_is_gone_only_when_two_lists_in_a_row_lack_it() {
    let Some(mut world) = World::start(Parts::ApiServer, PLIMSOLL).await else { return };
    let World { daemon, cloud, .. } = &mut world;
    ["kept", "dropped"].into_iter().for_each(|name| cloud.offer(Group::new(name, 2, 8, 0.1)));
    daemon.args(["--scan-interval=100ms"]).start();
    daemon.until("a look", || daemon.log().contains("the cloud has been read")).await;

    cloud.fail("NodeGroups", testbed::Fault::Blank);
    daemon.until("a warning", || daemon.log().contains("no longer lists 2 of its groups")).await;
    let lists = cloud.calls("NodeGroups");
    daemon.until("two more lists", || cloud.calls("NodeGroups") >= lists + 2).await;
    cloud.withdraw("dropped");
    daemon.until("a group to go", || daemon.log().contains("event=group_gone")).await;
    daemon.finish().await;

    let records = Reader::open(&daemon.data_dir()).unwrap().records(1).map(|r| r.unwrap().event);
    let gone: Vec<_> = records.filter(|event| matches!(event, Event::GroupGone { .. })).collect();
    assert_eq!(gone, [Event::GroupGone { group: "dropped".into() }]);
}
