//! Against a real API server, scheduler and controller manager.

use std::time::Duration;

use serde_json::json;
use testbed::{Group, Parts, With, World, objects, stays};

use crate::{support::*, whatif::ratio};

#[tokio::test(flavor = "multi_thread")]
async fn a_real_journal_is_explained_restored_and_replayed_to_within_five_percent() {
    let Some(mut world) = World::start(Parts::Full, PROGRAM).await else { return };
    world.cloud.offer(Group::new("small", 4, 16, 0.2));
    world.daemon.hurried().args(["--scale-down-unneeded-time=5s"]).start().healthy().await;
    // The figures are money over time, so time has to pass.
    let rest = async |world: &World, nodes, seconds| {
        world
            .daemon
            .until("the size to settle", || world.cloud.machines("small").len() == nodes)
            .await;
        stays("the size", Duration::from_secs(seconds), || {
            world.cloud.target("small") == nodes as u32
        })
        .await;
    };
    world.plane.create(objects::deployment(objects::pod("web", 3000, 256), 4)).await;
    world.running("web", 4).await;
    world.plane.create(objects::deployment(objects::pod("burst", 3000, 256), 2)).await;
    world.running("burst", 2).await;
    rest(&world, 6, 10).await;
    let node = objects::text(&world.kubelet.pods("burst")[0]["spec"]["nodeName"]).to_owned();
    world.plane.scale("burst", 0).await;
    rest(&world, 4, 30).await;
    world.plane.scale("web", 5).await;
    world.running("web", 5).await;

    let (scratch, server) = (Stopped::empty(), world.daemon.api_url());
    let ask = |words: &str| {
        tokio::task::block_in_place(|| scratch.run(&format!("{words} --server={server}")))
    };
    ask(&format!("why node/{node}")).says(&["to hold 1 pod", "as it was empty"]);
    // A running daemon's present is the clock, however old its newest record is.
    let asked = jiff::Timestamp::now().as_millisecond();
    assert!(ask("status -o json").json()["at"].as_i64() >= Some(asked));
    ask("export backup").text();
    world.finish().await;

    scratch.write("same.yaml", "{}");
    let same = scratch.run("replay --config same.yaml --from=backup -o json").json();
    println!("{same:#}");
    assert!((ratio(&same, "cost") - 1.0).abs() <= 0.05, "{same:#}");
    scratch.write("other.yaml", "scale_down_enabled: false");
    let other = scratch.run("replay --config other.yaml --from=backup -o json").json();
    assert!(ratio(&other, "cost") > 1.05, "{other:#}");

    scratch.run("restore --from=backup --data-dir=restored").text();
    world
        .daemon
        .args([format!("--data-dir={}", scratch.path("restored").display())])
        .start()
        .healthy()
        .await;
    ask(&format!("why node/{node}")).says(&["to hold 1 pod", "as it was empty"]);
    world.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_of_a_live_cluster_needs_only_to_read() {
    let Some(world) = World::start(Parts::ApiServer, PROGRAM).await else { return };
    world.cloud.offer(Group::new("small", 4, 16, 0.2));
    world.cloud.offer(Group::new("large", 16, 64, 0.7));
    let idle = world.cloud.add_machine("small").await;
    world.plane.create_unschedulable(objects::pod("big", 12_000, 256)).await;
    let named = |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "reader"}});
    let rule = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]});
    world.plane.create(named("ClusterRole").with(json!({"rules": [rule]}))).await;
    let binding = json!({"roleRef": {"kind": "ClusterRole", "name": "reader"}, "subjects": [{"kind": "User", "name": "reader"}]});
    world.plane.create(named("ClusterRoleBinding").with(binding)).await;

    let plan = async |user: &str| {
        let cluster = format!("--kubeconfig={}", world.plane.kubeconfig_for(user).display());
        let cloud = format!("--cloud-config={}", world.cloud.config().display());
        Ran(world
            .daemon
            .command(["plan", &cluster, "--cloud-provider=externalgrpc", &cloud, "-o", "json"])
            .await)
    };
    // The API server learns of a binding a moment after it is stored.
    testbed::until_async("the role to apply", async || plan("reader").await.0.status.success())
        .await;
    let forecast = plan("reader").await.json();
    assert_eq!(
        (&forecast["add"][0]["group"], &forecast["add"][0]["pods"]),
        (&json!("large"), &json!(["work/big"]))
    );
    assert_eq!(
        (&forecast["remove"][0]["node"], &forecast["cost_after"]),
        (&json!(idle), &json!(700_000))
    );
    assert!(world.cloud.orders().is_empty() && world.cloud.removed().is_empty());
    plan("nobody").await.fails(1, "cannot read the cluster");
}
