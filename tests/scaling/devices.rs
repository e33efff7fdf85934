//! Pods with ResourceClaims. The test stands in for a DRA driver, and publishes slices late.

use serde_json::json;
use testbed::{
    Group, Parts, With, World,
    devices::{self, API, DRIVER},
    objects::{deployment, name, pod},
    stays, until, until_async, until_some,
};

use crate::{PLIMSOLL, QUIET};

#[tokio::test(flavor = "multi_thread")]
async fn claims_buy_machines_once_and_move_to_free_devices() {
    let Some(mut world) = World::start(Parts::Full, PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("gpu", 4, 16, 2.0));
    world.cloud.offer(Group::new("plain", 4, 16, 0.2));
    world.plane.create(devices::class("gpu", DRIVER)).await;
    let roomy = format!("device.capacity['{DRIVER}'].memory.compareTo(quantity('32Gi')) >= 0");
    let roomy = devices::wanting(json!({"selectors": devices::selectors(&roomy)}));
    world.plane.create(devices::template("one", roomy)).await;
    world.plane.create(devices::template("three", devices::wanting(json!({"count": 3})))).await;
    let first = world.cloud.add_machine("gpu").await;
    publish(&world, &first).await;
    world
        .plane
        .create(deployment(pod("big", 100, 64).with(devices::from_template("three")), 1))
        .await;
    // It fills the first node's devices, and keeps that node.
    world.plane.create(pod("bare", 100, 64).with(devices::from_template("one"))).await;
    until("two pods", || ["big", "bare"].map(|app| world.kubelet.running(app)) == [1, 1]).await;
    world.daemon.hurried().args(["--enable-dynamic-resource-allocation=true"]).start();

    what_cannot_be_met_is_named(&world).await;
    let second = one_pod_buys_one_machine(&world, &first).await;

    world.plane.scale("big", 0).await;
    world.daemon.until("the new node to go", || world.cloud.removed() == [second.clone()]).await;
    world.running("small", 1).await;
    assert_eq!(world.kubelet.pods("small")[0]["spec"]["nodeName"], first);
    assert_eq!((world.kubelet.evicted().len(), world.cloud.orders().len()), (1, 1));
    world.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_api_or_the_rights_claims_buy_nothing_and_other_pods_do() {
    let Some(mut world) = World::start(Parts::ApiServer, PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("gpu", 4, 16, 2.0));
    let node = world.cloud.add_machine("gpu").await;
    publish(&world, &node).await;
    world.plane.create(pod("resident", 100, 64).with(json!({"spec": {"nodeName": node}}))).await;
    world.plane.create(devices::class("gpu", DRIVER)).await;
    world.plane.create(devices::claim("one", devices::wanting(json!({})))).await;
    testbed::grant(&world.plane, "old", None, "apps,batch,policy,storage.k8s.io,core * *").await;
    let waiting = |name| pod(name, 100, 64).with(devices::naming(&["one"]));
    for name in ["off", "forbidden", "unserved"] {
        world.plane.create_unschedulable(waiting(name)).await;
        let is_on = format!("--enable-dynamic-resource-allocation={}", name != "off");
        world.daemon.cluster(&world.plane).args([is_on]);
        if name == "forbidden" {
            let old_role = world.plane.kubeconfig_for("old");
            world.daemon.args([format!("--kubeconfig={}", old_role.display())]);
        } else if name == "unserved" {
            world.plane.stop_serving("resource.k8s.io/v1").await;
        }
        let orders = world.cloud.orders().len();
        world.daemon.start();
        says(&world, &format!("pod/work/{name}"), "resource.k8s.io/v1 is not being read").await;
        world.plane.create_unschedulable(pod(&format!("{name}-plain"), 4000, 64)).await;
        world.daemon.until("an order", || world.cloud.orders().len() > orders).await;
        world.daemon.finish().await;
    }
}

async fn says(world: &World, subject: &str, phrase: &str) {
    let why = ["why", subject, "--server", &world.daemon.api_url()];
    let says =
        async || String::from_utf8_lossy(&world.daemon.command(why).await.stdout).contains(phrase);
    until_async(phrase, says).await;
}

async fn publish(world: &World, node: &str) {
    world.plane.create(devices::slice(node, node, devices::gpus(4, 40))).await;
}

async fn what_cannot_be_met_is_named(world: &World) {
    // The API server takes this selector, and Plimsoll does not know its function.
    let odd = devices::wanting(json!({"selectors": devices::selectors("isURL(device.driver)")}));
    for (name, wanted, cause) in [
        ("odd", odd, "ResourceClaimTemplate odd has a selector that calls isURL"),
        ("five", devices::wanting(json!({"count": 5})), "too few devices of class gpu"),
    ] {
        world.plane.create(devices::template(name, wanted)).await;
        world.plane.create(pod(name, 100, 64).with(devices::from_template(name))).await;
        says(world, &format!("pod/work/{name}"), cause).await;
    }
    let events = "/api/v1/events?fieldSelector=reason=NotTriggerScaleUp,involvedObject.name=odd";
    let is_told =
        async || world.plane.list(events).await.iter().any(|e| e.to_string().contains("isURL"));
    until_async("an Event that names the cause", is_told).await;
}

async fn one_pod_buys_one_machine(world: &World, first: &str) -> String {
    world
        .plane
        .create(deployment(pod("small", 100, 64).with(devices::from_template("one")), 1))
        .await;
    let new_node = || world.kubelet.nodes().into_iter().find(|node| name(node) != first);
    let second = name(&until_some("a second node", new_node).await).to_owned();
    let is_alone =
        || world.cloud.orders() == [("gpu".into(), 1)] && world.cloud.removed().is_empty();
    stays("one machine waits for its driver", QUIET, is_alone).await;
    says(world, &format!("node/{second}"), "still starting").await;
    assert_eq!(world.kubelet.running("small"), 0);

    publish(world, &second).await;
    world.running("small", 1).await;
    // Only the scheduler allocates, so the pod was not bound behind its back.
    let claims = world.plane.list(&format!("{API}/resourceclaims")).await;
    let claim = claims.iter().find(|claim| name(claim).starts_with("small")).unwrap();
    assert_eq!(claim["status"]["allocation"]["devices"]["results"][0]["pool"], second);
    second
}
