//! Failures that operators have met on Magnum: the binary and a real control plane, with the fake.

use std::time::Duration;

use testbed::{stays, until};

use crate::{
    fake::{Driver, Fake, Group, Resize},
    support::Cluster,
};

/// Several polls and looks of the daemon.
const A_WHILE: Duration = Duration::from_secs(3);

/// Every node has a pod that cannot be moved, of the app `busy`. The daemon has not started.
async fn busy_cluster(fake: &mut Fake) -> Option<Cluster> {
    let mut cluster = Cluster::start().await?;
    fake.run(&cluster.kubelet).await;
    let nodes = cluster.kubelet.nodes().len();
    cluster.fill_nodes("busy", nodes).await;
    cluster.until_running("busy", nodes).await;
    cluster.daemon.args([
        "--cloud-provider=magnum",
        "--cluster-name=demo",
        "--node-group-auto-discovery=magnum:role=worker",
        &format!("--cloud-config={}", fake.cloud_config().display()),
    ]);
    Some(cluster)
}

fn sizes(fake: &Fake) -> Vec<u32> {
    fake.cloud().resizes.iter().map(|resize| resize.count).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_deleted_in_nova_is_removed_by_name_and_the_others_survive() {
    let mut fake = Fake::start(Driver::Heat, [Group::new("w", 1, 5, 4)]).await;
    let Some(mut cluster) = busy_cluster(&mut fake).await else { return };
    cluster.daemon.start();
    cluster.until_status_says("w-0").await;
    let mut servers = fake.cloud().groups[0].server_ids();
    fake.cloud().servers.remove(&servers.remove(0));

    cluster
        .daemon
        .until("the dead member to go", || fake.cloud().groups[0].members.len() == 3)
        .await;
    stays("nothing more is sent", A_WHILE, || sizes(&fake) == [3]).await;
    assert_eq!(
        fake.cloud().resizes,
        [Resize { group: "w".into(), count: 3, names: vec!["0".into()] }]
    );
    assert_eq!(fake.cloud().groups[0].server_ids(), servers);
    assert_eq!(cluster.kubelet.running("busy"), 3);
    cluster.daemon.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_failed_member_that_stays_listed_costs_one_decrement() {
    let mut fake = Fake::start(Driver::Heat, [Group::new("w", 1, 10, 3)]).await;
    let Some(mut cluster) = busy_cluster(&mut fake).await else { return };
    let originals = fake.cloud().groups[0].server_ids();
    fake.cloud().launches_left = 2;
    fake.cloud().removals_linger = true;
    cluster.add_unschedulable("new", 3).await;
    cluster.daemon.start().until("the removal", || sizes(&fake) == [6, 5]).await;
    cluster.until_running("new", 2).await;

    // A restart forgets which member is on its way out.
    cluster.daemon.kill();
    cluster.daemon.start();
    cluster.until_status_says("w-0").await;
    stays("the size is 5", A_WHILE, || fake.cloud().groups[0].count == 5).await;
    fake.cloud().removals_linger = false;
    until("the member to go", || fake.cloud().groups[0].members.len() == 5).await;
    assert!(sizes(&fake)[1..].iter().all(|&size| size == 5), "{:?}", sizes(&fake));
    assert!(fake.cloud().groups[0].server_ids().starts_with(&originals));
    cluster.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_unneeded_nodes_both_go_though_the_cloud_takes_one_resize_at_a_time() {
    let mut fake = Fake::start(Driver::Heat, [Group::new("w", 1, 5, 5)]).await;
    let Some(mut cluster) = busy_cluster(&mut fake).await else { return };
    fake.cloud().refuses_while_busy = true;
    let empty = [cluster.complete("busy-0").await, cluster.complete("busy-1").await];
    let are_gone = || empty.iter().all(|node| cluster.kubelet.node(node).is_none());
    cluster.daemon.start().until("both nodes to go", are_gone).await;

    assert!(matches!(sizes(&fake)[..], [3] | [4, 3]), "{:?}", sizes(&fake));
    assert_eq!(cluster.kubelet.running("busy"), 3);
    let is_clean = |node: &serde_json::Value| node["spec"]["taints"].is_null();
    until("no taint to be left", || cluster.kubelet.nodes().iter().all(is_clean)).await;
    cluster.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn members_that_never_got_a_server_go_with_the_empty_nodes() {
    for driver in [Driver::Heat, Driver::ClusterApi] {
        let mut fake = Fake::start(driver, [Group::new("w", 0, 10, 5)]).await;
        let Some(mut cluster) = busy_cluster(&mut fake).await else { return };
        fake.cloud().instances_max = 5;
        fake.cloud().groups[0].resize(7, vec![]);
        fake.cloud().settle();
        cluster.complete_all("busy").await;

        let is_empty = || {
            let group = &fake.cloud().groups[0];
            group.count == 0 && group.members.is_empty()
        };
        cluster.daemon.start().until("the group to be empty", is_empty).await;
        cluster.finish().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_full_server_group_is_a_quota_failure_and_another_group_grows() {
    let groups = [Group::new("a", 1, 20, 0), Group::new("b", 0, 5, 0)];
    let mut fake = Fake::start(Driver::Heat, groups).await;
    {
        let mut cloud = fake.cloud();
        (cloud.members_max, cloud.hides_quota) = (10, true);
        cloud.groups[0].server_group = Some(cloud.add_server_group("nodes", "soft-anti-affinity"));
        cloud.groups[0].resize(10, vec![]);
        cloud.settle();
    }
    let Some(mut cluster) = busy_cluster(&mut fake).await else { return };
    cluster.add_unschedulable("new", 3).await;
    cluster.prefer("a", "b").start();

    cluster.until_running("new", 3).await;
    let counts =
        || fake.cloud().groups.iter().map(|g| (g.count, g.members.len())).collect::<Vec<_>>();
    until("the failed members to be cleared", || counts() == [(10, 10), (3, 3)]).await;
    cluster.until_status_says("too many servers in group").await;
    cluster.finish().await;
}
