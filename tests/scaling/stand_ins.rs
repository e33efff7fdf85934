//! The other tests prove nothing unless the kubelet notices harm.

use serde_json::{Value, json};
use testbed::{
    DRAIN_TAINT, Group, Harm, Parts, With, World,
    objects::{node, pod},
    until,
};

#[tokio::test(flavor = "multi_thread")]
async fn the_kubelet_notices_each_kind_of_harm() {
    let Some(world) = World::start(Parts::ApiServer, crate::PLIMSOLL).await else { return };
    let World { plane, kubelet, cloud, .. } = &world;
    cloud.offer(Group::new("small", 2, 8, 0.1));
    let node = cloud.add_machine("small").await;
    let picky = pod("picky", 100, 64).with(json!({"spec": {"nodeSelector": {"disk": "ssd"}}}));
    for (name, pod) in
        [("picky", picky), ("evicted", pod("evicted", 100, 64)), ("huge", pod("huge", 1900, 64))]
    {
        plane.create(pod).await;
        let binding = json!({"metadata": {"name": name}, "target": {"name": node}});
        let path = format!("/api/v1/namespaces/work/pods/{name}/binding");
        plane.request("POST", &path, Some(binding)).await.unwrap();
        until("the pod to run", || kubelet.running(name) == 1).await;
    }

    let taints = json!({"spec": {"taints": [{"key": DRAIN_TAINT, "effect": "NoSchedule"}]}});
    plane.patch(&format!("/api/v1/nodes/{node}"), taints).await;
    until("the taint", || kubelet.fenced() == [node.clone()]).await;
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}});
    let path = "/api/v1/namespaces/work/pods/evicted/eviction";
    plane.request("POST", path, Some(eviction)).await.unwrap();
    plane.delete("/api/v1/namespaces/work/pods/picky").await;
    until("two pods to leave", || kubelet.pods_on(&node).len() == 1).await;
    cloud.resize("small", 0);
    until("the node to go", || kubelet.nodes().is_empty()).await;

    let only = |name: &str| vec![name.to_owned()];
    let harm = Harm {
        killed: only("huge"),
        overcommitted: only("huge"),
        misplaced: only("picky"),
        deleted: only("picky"),
    };
    assert_eq!((kubelet.harm(), kubelet.evicted()), (harm, only("evicted")));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scheduler_waits_for_a_booting_node() {
    let Some(world) = World::start(Parts::Scheduler, crate::PLIMSOLL).await else { return };
    let World { plane, kubelet, .. } = &world;
    kubelet.register_unready(node("booting", "test://booting", 2, 8)).await;
    plane.create(pod("web", 100, 64)).await;
    let is_refused = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    until("the pod to be turned down", || kubelet.pods("web").iter().any(is_refused)).await;

    kubelet.set_ready("booting", true).await;
    until("the pod to run", || kubelet.running("web") == 1).await;
    kubelet.assert_no_harm();
}
