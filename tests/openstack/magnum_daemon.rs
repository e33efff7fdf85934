//! The binary, with a real control plane, against the real Keystone and Magnum.

use std::{fs, time::Duration};

use reqwest::Method;
use serde_json::json;
use testbed::{
    objects::{items, name, text},
    stays, until, until_async,
};

use crate::{
    real::OpenStack,
    support::{Cluster, assert_says},
};

/// Too large for the default workers, and large enough to take a node of `batch`.
const LARGE: u32 = 6000;

pub async fn run(cloud: &OpenStack) {
    let Some(mut cluster) = Cluster::start().await else { return };
    let _mirror = cloud.mirror(&cluster.kubelet).await;
    Box::pin(each_kind_of_credential_works_and_stays_secret(cloud, &mut cluster)).await;
    Box::pin(a_group_grows_from_zero_after_the_token_has_expired(cloud, &mut cluster)).await;
    Box::pin(nodes_go_by_name_down_to_zero(cloud, &cluster)).await;
    Box::pin(a_maximum_turns_autoscaling_on_and_off(cloud, &cluster)).await;
    Box::pin(nothing_is_ordered_beyond_novas_quota(cloud, &cluster)).await;
    Box::pin(a_quota_failure_falls_over_to_another_group(cloud, &cluster)).await;
    cluster.finish().await;
    Box::pin(a_group_is_created_and_deleted_even_with_a_lost_journal(cloud, &mut cluster)).await;
    cluster.finish().await;
}

fn new_daemon(cluster: &mut Cluster) -> &mut testbed::Daemon {
    cluster.daemon = Cluster::daemon(&cluster.plane);
    cluster.daemon.args([
        "--cloud-provider=magnum",
        "--cluster-name=demo",
        "--node-group-auto-discovery=magnum:role=worker",
        "--node-group-auto-discovery=magnum:role=autoscaling",
    ])
}

fn cloud_config(cloud: &OpenStack, file: &str) -> [String; 1] {
    [format!("--cloud-config={}", cloud.file(file).display())]
}

async fn each_kind_of_credential_works_and_stays_secret(cloud: &OpenStack, cluster: &mut Cluster) {
    let clouds = cloud.file("clouds.yaml").display().to_string();
    let user = [
        ("OS_AUTH_URL", cloud.fact("keystone")),
        ("OS_USERNAME", "demo"),
        ("OS_PROJECT_ID", cloud.fact("project_id")),
    ];
    let with_password = |password| [&user[..], &[("OS_PASSWORD", password)]].concat();
    for (file, variables) in [
        (Some("cloud-config"), vec![]),
        (Some("cloud-config-password"), vec![]),
        (Some("cloud-config-appcred"), vec![]),
        (Some("clouds.yaml"), vec![("OS_CLOUD", "openstack")]),
        (None, vec![("OS_CLIENT_CONFIG_FILE", clouds.as_str()), ("OS_CLOUD", "password")]),
        (None, with_password(cloud.fact("password"))),
    ] {
        let daemon = new_daemon(cluster).args(["--v=6"]);
        daemon.args(file.into_iter().flat_map(|file| cloud_config(cloud, file)));
        variables.iter().fold(daemon, |daemon, (name, value)| daemon.env(name, value)).start();
        cluster.until_status_says("batch-").await;
        let journal = cluster.ask(&["log", "-o", "json"]).await;
        cluster.finish().await;
        assert_says(&journal, "m1.large");
        // Every Fernet token starts the same way.
        for secret in [cloud.fact("password"), "gAAAAA"] {
            assert!(
                !journal.contains(secret) && !cluster.daemon.log().contains(secret),
                "{file:?}"
            );
        }
    }

    let daemon = new_daemon(cluster);
    with_password("wrong").iter().fold(daemon, |daemon, (name, value)| daemon.env(name, value));
    assert_eq!(cluster.daemon.start().wait().await.code(), Some(2));
    assert_says(cluster.daemon.log(), "check the user, password");
}

async fn a_group_grows_from_zero_after_the_token_has_expired(
    cloud: &OpenStack,
    cluster: &mut Cluster,
) {
    fs::write(cloud.file("short-tokens"), "").unwrap();
    new_daemon(cluster).args(cloud_config(cloud, "cloud-config")).start();
    cluster.until_status_says("batch-").await;
    let younger = cloud.log_in().await;
    fs::remove_file(cloud.file("short-tokens")).unwrap();
    until_async("the daemon's token to expire", async || !cloud.accepts(&younger).await).await;

    cluster.add_pods("job", 3, LARGE, json!({})).await;
    cluster.until_running("job", 3).await;
    cloud.until_size("batch", 3).await;
    assert_eq!(cloud.nodegroup("gpu").await["node_count"], 0);
}

async fn nodes_go_by_name_down_to_zero(cloud: &OpenStack, cluster: &Cluster) {
    // Left to itself, the driver would take the newest.
    let mut pods = cluster.kubelet.pods("job");
    pods.sort_by_key(|pod| text(&pod["spec"]["nodeName"]).to_owned());
    let oldest = cluster.complete(name(&pods[0])).await;
    until("the empty node to go", || cluster.kubelet.node(&oldest).is_none()).await;
    cloud.until_size("batch", 2).await;
    assert_eq!(cluster.kubelet.running("job"), 2);

    cluster.complete_all("job").await;
    cloud.until_size("batch", 0).await;
}

async fn a_maximum_turns_autoscaling_on_and_off(cloud: &OpenStack, cluster: &Cluster) {
    let set_maximum = async |patch| {
        cloud.magnum(Method::PATCH, "/nodegroups/batch", Some(json!([patch]))).await;
    };
    set_maximum(json!({"op": "remove", "path": "/max_node_count"})).await;
    cloud.at_rest("batch", |group| group["max_node_count"].is_null()).await;
    until_async("batch to be dropped", async || {
        let status = cluster.ask(&["status"]).await;
        status.contains("gpu-") && !status.contains("batch-")
    })
    .await;
    cluster.add_pods("late", 1, LARGE, json!({})).await;
    stays("the pod waits", Duration::from_secs(2), || cluster.kubelet.running("late") == 0).await;
    assert_eq!(cloud.nodegroup("batch").await["node_count"], 0);

    set_maximum(json!({"op": "replace", "path": "/max_node_count", "value": 5})).await;
    cluster.until_running("late", 1).await;
    cluster.complete_all("late").await;
    cloud.until_size("batch", 0).await;
}

async fn nothing_is_ordered_beyond_novas_quota(cloud: &OpenStack, cluster: &Cluster) {
    // The control plane and the default workers take three.
    cloud.control(json!({"max_instances": 4})).await;
    until_async("the quota to be seen", async || {
        cluster
            .ask(&["log", "-o", "json"])
            .await
            .replace([' ', '\n'], "")
            .contains(r#""machines":1,"#)
    })
    .await;
    cluster.add_pods("many", 3, LARGE, json!({})).await;
    cluster.until_running("many", 1).await;
    let batch = cloud.at_rest("batch", |_| true).await;
    assert_eq!((&batch["node_count"], &batch["status"]), (&json!(1), &json!("UPDATE_COMPLETE")));

    cloud.control(json!({"max_instances": 20})).await;
    cluster.until_running("many", 3).await;
    cluster.complete_all("many").await;
    cloud.until_size("batch", 0).await;
}

async fn a_quota_failure_falls_over_to_another_group(cloud: &OpenStack, cluster: &Cluster) {
    cloud.control(json!({"no_volumes_for": "batch"})).await;
    cluster
        .add_pods("any", 1, LARGE, json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]}))
        .await;
    // The wait is far shorter than the time that a machine is given to come.
    cluster.until_running("any", 1).await;
    assert_eq!(cloud.nodegroup("gpu").await["node_count"], 1);
    cluster.until_status_says("VolumeLimitExceeded").await;
    cloud.until_size("batch", 0).await;
    cluster.complete_all("any").await;
    cloud.until_size("gpu", 0).await;
}

async fn a_group_is_created_and_deleted_even_with_a_lost_journal(
    cloud: &OpenStack,
    cluster: &mut Cluster,
) {
    let policy = json!({"policy": {"cluster_autoscaling": {
        "enabled": true,
        "max_cpu_cores": 100,
        "max_memory_gb": 400,
        "empty_group_delay": "2s",
    }}});
    fs::write(cloud.file("policy.yaml"), policy.to_string()).unwrap();
    let start = |cluster: &mut Cluster| {
        let daemon = new_daemon(cluster).without("--node-group-auto-discovery");
        daemon.args([format!("--config={}", cloud.file("policy.yaml").display())]);
        daemon.args(cloud_config(cloud, "cloud-config-appcred")).start();
    };
    let created = async || {
        let list = cloud.magnum(Method::GET, "/nodegroups", None).await;
        let all = items(&list["nodegroups"]).iter();
        let (ours, theirs): (Vec<_>, Vec<_>) =
            all.partition(|g| text(&g["name"]).starts_with("plimsoll-"));
        assert_eq!(theirs.len(), 4);
        ours.iter().map(|group| text(&group["flavor_id"]).to_owned()).collect::<Vec<_>>()
    };
    start(cluster);
    cluster.add_pods("new", 1, LARGE, json!({})).await;
    cluster.until_running("new", 1).await;
    assert_eq!(created().await, ["m1.large"]);

    cluster.finish().await;
    start(cluster);
    cluster.complete_all("new").await;
    until_async("the group to be deleted", async || created().await.is_empty()).await;
}
