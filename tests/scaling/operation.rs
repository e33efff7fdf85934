//! The daemon as a process: probes, logs, its data directory and signals.

use serde_json::Value;
use testbed::{Daemon, Group, Parts, World, objects::pod, until_async};

use crate::PLIMSOLL;

#[tokio::test(flavor = "multi_thread")]
async fn it_reports_on_itself_guards_its_data_and_stops_cleanly() {
    let Some(mut world) = World::start(Parts::ApiServer, PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    world.daemon.args(["--logging-format=json"]).start().healthy().await;
    world.plane.create_unschedulable(pod("web", 1000, 64)).await;
    world.running("web", 1).await;
    until_async("the metrics to count the machine", async || {
        world.daemon.metric("cluster_autoscaler_scaled_up_nodes_total").await == Some(1.0)
    })
    .await;

    let data_dir = world.daemon.data_dir().display().to_string();
    let mut second = Daemon::new(PLIMSOLL);
    second.cluster(&world.plane).cloud(&world.cloud).args([format!("--data-dir={data_dir}")]);
    assert_eq!(second.start().wait().await.code(), Some(1));
    let refusal = format!("another process is using the data directory {data_dir}");
    assert!(second.log().contains(&refusal));
    assert_eq!(world.daemon.health().await, Some(200));

    let cleanups = world.cloud.calls("Cleanup");
    world.finish().await;
    assert_eq!(world.cloud.calls("Cleanup"), cleanups + 1);
    let log = world.daemon.log();
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|it| it.is_object()), "{line}");
    }
    assert!(log.contains("general"), "the log tells of the purchase");
}
