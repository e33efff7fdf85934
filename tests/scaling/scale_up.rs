//! Pending pods get machines from the groups that fit them.

use serde_json::{Value, json};
use testbed::{
    Group, Parts, With, World,
    cloud::GROUP_LABEL,
    objects::{daemon_set, deployment, pod},
    stays,
};

use crate::{PLIMSOLL, QUIET};

#[tokio::test(flavor = "multi_thread")]
async fn pods_get_the_machines_that_they_need_and_no_more() {
    let Some(mut world) = World::start(Parts::Full, PLIMSOLL).await else { return };
    let taints = vec![json!({"key": "dedicated", "value": "batch", "effect": "NoSchedule"})];
    let labels = [("disk".into(), "ssd".into())].into();
    world.cloud.offer(Group { taints, ..Group::new("dedicated", 4, 16, 0.1) });
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    world.cloud.offer(Group { labels, max: 2, ..Group::new("ssd", 4, 16, 0.3) });
    // Without a priority, other pods could take the agent's room on a new node.
    let critical = json!({"spec": {"priorityClassName": "system-node-critical"}});
    world.plane.create(daemon_set(pod("agent", 500, 64).with(critical))).await;
    world.daemon.args(["--max-nodes-total=7"]).start().healthy().await;

    daemon_sets_take_room_and_taints_keep_pods_off(&world).await;
    a_toleration_opens_a_tainted_group(&world).await;
    selectors_and_host_ports_count_up_to_the_group_maximum(&world).await;
    the_cluster_limit_holds(&world).await;
    world.finish().await;
}

async fn daemon_sets_take_room_and_taints_keep_pods_off(world: &World) {
    world.plane.create(pod("hopeless", 64_000, 64)).await;
    world.plane.create(deployment(pod("web", 1000, 512), 8)).await;
    world.running("web", 8).await;
    world.running("agent", 3).await;
    assert_eq!(targets(world), [0, 3, 0]);
}

async fn a_toleration_opens_a_tainted_group(world: &World) {
    let tolerant = json!({"spec": {"tolerations": [{"key": "dedicated", "operator": "Exists"}]}});
    world.plane.create(pod("batch", 3000, 512).with(tolerant)).await;
    world.running("batch", 1).await;
    assert_eq!(targets(world), [1, 3, 0]);
}

async fn selectors_and_host_ports_count_up_to_the_group_maximum(world: &World) {
    let mut ingress =
        pod("ingress", 100, 64).with(json!({"spec": {"nodeSelector": {"disk": "ssd"}}}));
    ingress["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    world.plane.create(deployment(ingress, 3)).await;
    world.running("ingress", 2).await;
    assert_eq!(targets(world), [1, 3, 2]);
}

async fn the_cluster_limit_holds(world: &World) {
    world.plane.create(deployment(pod("large", 3000, 512).with(affinity_for("general")), 3)).await;
    world.running("large", 1).await;
    stays("there are seven nodes", QUIET, || targets(world) == [1, 4, 2]).await;
    world.unfenced().await;
}

fn affinity_for(group: &str) -> Value {
    let term =
        json!({"matchExpressions": [{"key": GROUP_LABEL, "operator": "In", "values": [group]}]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    json!({"spec": {"affinity": {"nodeAffinity": required}}})
}

fn targets(world: &World) -> [u32; 3] {
    ["dedicated", "general", "ssd"].map(|group| world.cloud.target(group))
}
