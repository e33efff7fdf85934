//! Planned pods are put on the nodes that were bought for them.

use serde_json::{Value, json};
use testbed::{
    Group, Parts, With, World,
    objects::{items, pod},
    stays,
};

use crate::{PLIMSOLL, QUIET};

#[tokio::test(flavor = "multi_thread")]
async fn pods_are_bound_as_planned_and_the_hold_ends() {
    // With no scheduler, only the daemon can have bound a pod.
    let Some(mut world) = World::start(Parts::ApiServer, PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    // Two nodes do only if each gets one large pod and one small.
    let pods = [("small-a", 1000), ("small-b", 1000), ("large-a", 3000), ("large-b", 3000)];
    for (name, cpu) in pods {
        world.plane.create_unschedulable(pod(name, cpu, 64)).await;
    }
    world.daemon.start();
    for (name, _) in pods {
        world.running(name, 1).await;
    }
    world.unfenced().await;
    assert_eq!(world.cloud.orders(), [("general".into(), 2)]);

    let foreign = json!({"spec": {"schedulerName": "another"}});
    world.plane.create_unschedulable(pod("foreign", 2000, 64).with(foreign)).await;
    let is_open = |node: &Value| items(&node["spec"]["taints"]).is_empty();
    let open_nodes = || world.kubelet.nodes().into_iter().filter(is_open).count();
    world.daemon.until("a third node", || open_nodes() == 3).await;
    world.unfenced().await;
    let is_unbound = || world.kubelet.pods("foreign")[0]["spec"]["nodeName"].is_null();
    stays("another scheduler's pod is left to it", QUIET, is_unbound).await;
    world.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_right_to_bind_the_scheduler_places_the_pods() {
    let Some(mut world) = World::start(Parts::Scheduler, PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    grant_all_but_binding(&world, "autoscaler").await;
    let kubeconfig = world.plane.kubeconfig_for("autoscaler");
    world.daemon.args([format!("--kubeconfig={}", kubeconfig.display())]).start();

    for name in ["first", "second"] {
        world.plane.create(pod(name, 3000, 64)).await;
        world.running(name, 1).await;
    }
    assert_eq!((world.cloud.target("general"), world.kubelet.fenced()), (2, vec![]));
    assert_eq!(world.daemon.log().matches("the pod pinner is off").count(), 1);
    world.finish().await;
}

async fn grant_all_but_binding(world: &World, user: &str) {
    let rbac = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": user}});
    let written = ["nodes", "pods/eviction", "events", "configmaps"];
    let rules = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": written, "verbs": ["*"]},
    ]);
    world.plane.create(rbac.clone().with(json!({"kind": "ClusterRole", "rules": rules}))).await;
    let binding = json!({
        "kind": "ClusterRoleBinding",
        "roleRef": {"kind": "ClusterRole", "name": user},
        "subjects": [{"kind": "User", "name": user}],
    });
    world.plane.create(rbac.with(binding)).await;
}
