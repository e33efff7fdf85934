//! The binary and a real control plane, with MachineSets in a server group of a fake Nova.

use std::time::Duration;

use serde_json::json;
use testbed::{objects::name, stays, until_async};

use crate::{
    machine_api::{OPENSHIFT, Site, install_openshift, provider_spec},
    support::Cluster,
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_anti_affinity_group_on_three_hosts_gives_three_nodes_and_is_not_asked_again() {
    let Some(mut cluster) = Cluster::start().await else { return };
    install_openshift(&cluster.plane).await;
    let mut site = Site::start(&cluster.plane, OPENSHIFT).await;
    site.nova.cloud().hosts = 3;
    let id = site.nova.cloud().add_server_group("one-per-host", "anti-affinity");
    let before = site.add_group("spread", 0, provider_spec(json!({"serverGroupID": id}))).await;
    site.add_group("elsewhere", 0, json!({})).await;
    site.run(&cluster.kubelet);
    cluster.add_unschedulable("first", 5).await;
    cluster.prefer("spread", "elsewhere").args(["--cloud-provider=clusterapi"]).start();

    cluster.until_running("first", 5).await;
    let sizes = async || (site.replicas("spread").await, site.replicas("elsewhere").await);
    until_async("the failed Machines to go", async || sizes().await == (3, 2)).await;
    cluster.until_status_says("one-per-host (anti-affinity)").await;
    let asked = || site.nova.cloud().launches.iter().filter(|it| it.starts_with("spread")).count();
    stays("it was asked for five", Duration::from_secs(2), || asked() == 5).await;

    cluster.daemon.kill();
    cluster.daemon.start();
    cluster.fill_nodes("second", 1).await;
    cluster.until_running("second", 1).await;
    assert_eq!((sizes().await, asked()), ((3, 3), 5));

    // The controller would take the oldest Machine, so this one goes only if it is named.
    let newest = cluster.complete("second-0").await;
    testbed::until("its node to go", || cluster.kubelet.node(&newest).is_none()).await;
    assert!(site.controller.list("Machine").await.iter().all(|machine| name(machine) != newest));
    let after = cluster.plane.get(&site.group_path("spread")).await.unwrap();
    assert_eq!(after["spec"]["template"], before["spec"]["template"]);
    cluster.finish().await;

    Box::pin(the_ceiling_is_probed_again_and_lifted(&mut cluster, &site)).await;
}

async fn the_ceiling_is_probed_again_and_lifted(cluster: &mut Cluster, site: &Site) {
    // An empty journal, so that the ceiling is learned anew with a short backoff.
    cluster.daemon = Cluster::daemon(&cluster.plane);
    let flags = ["--cloud-provider=clusterapi", "--initial-node-group-backoff-duration=2s"];
    cluster.prefer("spread", "elsewhere").args(flags).start();
    cluster.fill_nodes("third", 1).await;
    cluster.until_running("third", 1).await;
    until_async("the backoff to end", async || {
        let status = cluster.ask(&["status"]).await;
        site.replicas("spread").await == 3
            && status.contains("spread")
            && !status.contains("BACKED")
    })
    .await;

    site.nova.cloud().hosts = 5;
    for (app, size) in [("fourth", 4), ("fifth", 5)] {
        cluster.fill_nodes(app, 1).await;
        cluster.until_running(app, 1).await;
        assert_eq!(site.replicas("spread").await, size);
    }
    cluster.finish().await;
}
