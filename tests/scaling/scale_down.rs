//! Only nodes whose pods may move are removed, and only by eviction.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testbed::{
    Group, Parts, With, World,
    objects::{budget, daemon_set, deployment, pod},
    stays, until, until_async,
};

use crate::{PLIMSOLL, QUIET};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

#[tokio::test(flavor = "multi_thread")]
async fn the_drain_rules_decide_which_nodes_go() {
    let Some(mut world) = World::start(Parts::Full, PLIMSOLL).await else { return };
    let nodes = one_node_for_each_case(&world).await;
    let removed = |world: &World| {
        let gone = nodes.iter().filter(|(_, node)| world.cloud.removed().contains(node));
        gone.map(|(case, _)| *case).collect::<Vec<_>>()
    };
    world.daemon.hurried().start();

    let removable = ["empty", "plain", "safe-local"];
    world.daemon.until("three removals", || world.cloud.removed().len() >= 3).await;
    stays("no other node goes", QUIET, || removed(&world) == removable).await;
    for app in ["plain", "safe-local"] {
        world.running(app, 1).await;
    }
    let evicted = world.kubelet.evicted();
    let is_movable = |pod: &String| pod.starts_with("plain") || pod.starts_with("safe-local");
    assert!(evicted.len() == 2 && evicted.iter().all(is_movable), "{evicted:?}");

    let path = "/apis/policy/v1/namespaces/work/poddisruptionbudgets/budgeted";
    world.plane.patch(path, json!({"spec": {"maxUnavailable": 1}})).await;
    world.daemon.until("the budget's node to go", || removed(&world).contains(&"budgeted")).await;
    world.running("budgeted", 1).await;
    world.unfenced().await;
    assert_eq!((world.cloud.removed().len(), world.cloud.orders()), (4, vec![]));
    world.finish().await;
}

async fn one_node_for_each_case(world: &World) -> BTreeMap<&'static str, String> {
    let World { plane, cloud, kubelet, .. } = world;
    cloud.offer(Group::new("general", 4, 16, 0.2));
    plane.create(daemon_set(pod("agent", 100, 64))).await;
    let mut nodes = BTreeMap::new();
    let workloads = workloads();
    for (case, object) in &workloads {
        nodes.insert(*case, cloud.add_machine("general").await);
        open_to(world, &nodes[case], [*case]).await;
        plane.create(object.clone()).await;
    }
    plane.create(budget("budgeted", 0)).await;
    for case in ["empty", "disabled"] {
        nodes.insert(case, cloud.add_machine("general").await);
    }
    let disabled = json!({"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"});
    let path = format!("/api/v1/nodes/{}", nodes["disabled"]);
    plane.patch(&path, json!({"metadata": {"annotations": disabled}})).await;

    until("each pod to run", || workloads.iter().all(|(case, _)| kubelet.running(case) == 1)).await;
    until_async("the budget to be counted", async || {
        let budgets = plane.list("/apis/policy/v1/poddisruptionbudgets").await;
        budgets[0]["status"]["currentHealthy"] == 1
    })
    .await;
    // Every pod has a place to go, so only the rules keep it where it is.
    open_to(world, &nodes["disabled"], workloads.iter().map(|(case, _)| *case)).await;
    nodes
}

/// Each selects a label of its own, so that the test decides where it runs.
fn workloads() -> Vec<(&'static str, Value)> {
    let safe = |value| json!({"metadata": {"annotations": {SAFE_TO_EVICT: value}}});
    let local = json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}});
    let cases = [
        ("plain", 100, json!({})),
        ("safe-local", 100, local.clone().with(safe("true"))),
        ("local", 100, local),
        ("unsafe", 100, safe("false")),
        ("system", 100, json!({"metadata": {"namespace": "kube-system"}})),
        ("budgeted", 100, json!({})),
        ("busy", 2500, json!({})),
        ("bare", 100, json!({})),
    ];
    let workload = |(case, cpu, traits)| {
        let pod =
            pod(case, cpu, 64).with(traits).with(json!({"spec": {"nodeSelector": {case: "yes"}}}));
        (case, if case == "bare" { pod } else { deployment(pod, 1) })
    };
    cases.map(workload).into()
}

async fn open_to(world: &World, node: &str, cases: impl IntoIterator<Item = &'static str>) {
    let labels: BTreeMap<_, _> = cases.into_iter().map(|case| (case, "yes")).collect();
    let patch = json!({"metadata": {"labels": labels}});
    world.plane.patch(&format!("/api/v1/nodes/{node}"), patch).await;
}
