//! A busy API server, expiring credentials, full disks and a daemon that is stopped.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use futures::{StreamExt, stream};
use serde_json::json;
use testbed::{
    Group, Parts, Proxy, With, World,
    objects::{deployment, pod},
    until_async,
};

use crate::PLIMSOLL;

async fn behind_a_proxy(parts: Parts) -> Option<(World, Proxy)> {
    let mut world = World::start(parts, PLIMSOLL).await?;
    let proxy = Proxy::start(&world.plane).await;
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    world.daemon.args([format!("--kubeconfig={}", proxy.kubeconfig().display())]);
    Some((world, proxy))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_throttled_server_is_listed_once_and_a_node_is_bought_and_drained() {
    let Some((mut world, proxy)) = behind_a_proxy(Parts::Full).await else { return };
    world.cloud.edit("general", |group| group.settles_after = Some(Duration::from_secs(1)));
    let gated = json!({"spec": {"schedulingGates": [{"name": "example.com/inert"}]}});
    let create =
        async |n| drop(world.plane.create(pod(&format!("p{n}"), 1, 1).with(gated.clone())).await);
    stream::iter(0..510).for_each_concurrent(8, create).await;
    world.plane.create(deployment(pod("web", 500, 64), 1)).await;
    proxy.throttle_first_tries();
    world.daemon.hurried().start();
    world.running("web", 1).await;
    // Each of the three pages is refused once.
    let lists = proxy.requests().into_iter().filter(|uri| uri.starts_with("/api/v1/pods?limit"));
    assert_eq!(lists.count(), 6);

    let first = world.cloud.machines("general").remove(0);
    let second = world.cloud.add_machine("general").await;
    world.plane.create(pod("anchor", 3000, 64).with(json!({"spec": {"nodeName": second}}))).await;
    world.daemon.until("the first node to go", || world.cloud.removed() == [first.clone()]).await;
    assert_eq!((world.kubelet.evicted().len(), proxy.early_retries()), (1, 0));
    assert!(!world.daemon.log().contains("given up"));
    world.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_with_no_expiry_is_fetched_again_and_a_stop_ends_every_hold() {
    let Some((mut world, proxy)) = behind_a_proxy(Parts::ApiServer).await else { return };
    let plugin = world.daemon.dir().join("plugin");
    let issue = |token: &str| {
        let version = "client.authentication.k8s.io/v1";
        let credential =
            json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
        fs::write(plugin.with_extension("json"), credential.to_string()).unwrap();
        proxy.require_token(token);
    };
    fs::write(&plugin, "#!/bin/sh\ncat \"$0.json\"\n").unwrap();
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();
    let version = "client.authentication.k8s.io/v1";
    proxy.set_user(
        json!({"exec": {"apiVersion": version, "command": plugin, "interactiveMode": "Never"}}),
    );
    issue("first");
    world.daemon.start();
    let is_synced =
        async || world.daemon.metric("plimsoll_synced{source=\"cloud\"}").await == Some(1.0);
    until_async("the first read", is_synced).await;

    issue("second");
    world.cloud.edit("general", |group| group.settles_after = Some(Duration::from_secs(600)));
    world.plane.create_unschedulable(pod("web", 1000, 64)).await;

    world.daemon.until("the hold", || !world.kubelet.fenced().is_empty()).await;
    assert!(proxy.refusals() > 0, "the first token was to be refused");
    world.finish().await;
    testbed::until("the hold to end", || world.kubelet.fenced().is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_bought_for_a_local_volume_that_no_node_has_the_storage_for() {
    const STORAGE: &str = "storage.k8s.io/v1";
    let Some(mut world) = World::start(Parts::Scheduler, PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    let node = world.cloud.add_machine("general").await;
    let named = json!({"name": "lvm", "namespace": "work"});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "lvm", "resources": {"requests": {"storage": "50Gi"}}});
    for object in [
        json!({"apiVersion": STORAGE, "kind": "CSIDriver", "metadata": {"name": "lvm"}, "spec": {"storageCapacity": true}}),
        json!({"apiVersion": STORAGE, "kind": "StorageClass", "metadata": {"name": "lvm"}, "provisioner": "lvm", "volumeBindingMode": "WaitForFirstConsumer"}),
        json!({"apiVersion": STORAGE, "kind": "CSIStorageCapacity", "metadata": named, "storageClassName": "lvm", "capacity": "1Gi", "nodeTopology": {"matchLabels": {"kubernetes.io/hostname": node}}}),
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": named, "spec": spec}),
    ] {
        world.plane.create(object).await;
    }
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "lvm"}}]);
    world.plane.create(pod("db", 500, 64).with(json!({"spec": {"volumes": volumes}}))).await;
    world.daemon.start();
    world.daemon.until("an order", || world.cloud.orders() == [("general".into(), 1)]).await;
    world.finish().await;
}
