//! The real scheduler binds pods that select `karpenter.sh/capacity-type`.

use serde_json::{Value, json};
use testbed::{Group, Parts, With, World, objects::pod};

use crate::PLIMSOLL;

const KEY: &str = "karpenter.sh/capacity-type";

fn selecting(name: &str, value: &str) -> Value {
    pod(name, 3000, 64).with(json!({"spec": {"nodeSelector": {KEY: value}}}))
}

#[tokio::test(flavor = "multi_thread")]
async fn pods_written_for_karpenter_run_on_groups_that_lack_its_label() {
    let Some(mut world) = World::start(Parts::Scheduler, PLIMSOLL).await else { return };
    let labels = [("node.kubernetes.io/lifecycle".into(), "spot".into())].into();
    world.cloud.offer(Group { labels, ..Group::new("spot", 4, 16, 0.1) });
    world.cloud.offer(Group::new("demand", 4, 16, 0.3));
    let existing = world.cloud.add_machine("demand").await;
    world.daemon.start().healthy().await;
    let targets = || ["demand", "spot"].map(|group| world.cloud.target(group));

    world.plane.create(selecting("first", "on-demand")).await;
    world.running("first", 1).await;
    assert_eq!(targets(), [1, 0], "the node that was there is used");
    assert_eq!(world.kubelet.pods("first")[0]["spec"]["nodeName"], *existing);

    let term = json!({"matchExpressions": [{"key": KEY, "operator": "In", "values": ["spot"]}]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let affinity = json!({"spec": {"affinity": {"nodeAffinity": required}}});
    world.plane.create(pod("batch", 3000, 64).with(affinity)).await;
    world.plane.create(selecting("second", "on-demand")).await;
    world.running("batch", 1).await;
    world.running("second", 1).await;
    assert_eq!(targets(), [2, 1]);
    assert_eq!(
        world.kubelet.pods("batch")[0]["spec"]["nodeName"],
        *world.cloud.machines("spot")[0]
    );
    world.unfenced().await;
    world.finish().await;
}
