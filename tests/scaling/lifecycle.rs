//! Nodes are replaced without a gap, and an operator can stop that through the cluster.

use std::cell::Cell;

use serde_json::{Value, json};
use testbed::{
    Group, Parts, World,
    objects::{budget, deployment, items, pod, text},
    stays, until_async,
};

use crate::{PLIMSOLL, QUIET};

fn configure(world: &mut World, policy: Value) {
    let file = world.daemon.dir().join("policy.yaml");
    std::fs::write(&file, json!({"policy": policy}).to_string()).unwrap();
    world.daemon.hurried().args([format!("--config={}", file.display())]);
}

async fn retire(world: &World, node: &str) {
    let patch = json!({"metadata": {"annotations": {"plimsoll.dev/retire": "true"}}});
    world.plane.patch(&format!("/api/v1/nodes/{node}"), patch).await;
}

/// Nodes that each run one pod of `web`, and have no room for another.
async fn full_nodes(world: &World, count: u32) -> Vec<String> {
    world.cloud.offer(Group { max: 20, ..Group::new("general", 4, 16, 0.2) });
    let mut nodes = vec![];
    for _ in 0..count {
        nodes.push(world.cloud.add_machine("general").await);
    }
    world.plane.create(deployment(pod("web", 3000, 64), count)).await;
    testbed::until("the pods to run", || world.kubelet.running("web") == count as usize).await;
    nodes
}

async fn ask(world: &World, command: &str) -> String {
    let server = format!("--server={}", world.daemon.api_url());
    let output = world.daemon.command(command.split(' ').chain([&*server])).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn operate(world: &World, arguments: &[&str]) -> String {
    let cluster = format!("--kubeconfig={}", world.plane.kubeconfig().display());
    let output = world.daemon.command(arguments.iter().copied().chain([&*cluster])).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn until_event(world: &World, reason: &str) {
    until_async(reason, async || {
        world.plane.list("/api/v1/events").await.iter().any(|event| event["reason"] == reason)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn twelve_nodes_roll_under_a_budget_through_a_kill_and_no_pod_waits_for_a_boot() {
    let Some(mut world) = World::start(Parts::Full, PLIMSOLL).await else { return };
    let old = full_nodes(&world, 12).await;
    world.plane.create(budget("web", 3)).await;
    for node in &old {
        retire(&world, node).await;
    }
    let budgets = json!([{"nodes": "3", "reasons": ["retired"]}]);
    configure(&mut world, json!({"node_downscaler": {"evictor": {"disruption_budgets": budgets}}}));
    world.daemon.start();

    let most = Cell::new(0);
    let has_rolled = |world: &World, nodes: usize| {
        // Read in this order, a race can only make the check more lenient.
        let evicted = world.kubelet.evicted().len();
        let is_ready_and_new = |node: &&Value| {
            let is_ready = |one: &Value| one["type"] == "Ready" && one["status"] == "True";
            items(&node["status"]["conditions"]).iter().any(is_ready)
                && !old.iter().any(|name| name == text(&node["metadata"]["name"]))
        };
        let ready = world.kubelet.nodes().iter().filter(is_ready_and_new).count();
        assert!(evicted <= ready, "{evicted} pods are evicted, with {ready} new nodes to go to");
        most.set(most.get().max(world.cloud.target("general") - 12));
        world.cloud.removed().len() >= nodes
    };
    world.daemon.until("half of the roll", || has_rolled(&world, 6)).await;
    world.daemon.kill();
    world.daemon.start();
    world.daemon.until("the rest of the roll", || has_rolled(&world, 12)).await;
    world.running("web", 12).await;
    world.unfenced().await;

    let mut removed = world.cloud.removed();
    removed.sort_by_key(|node| old.iter().position(|other| other == node));
    assert_eq!(removed, old);
    assert_eq!((world.kubelet.evicted().len(), world.cloud.target("general")), (12, 12));
    assert!((2..=3).contains(&most.get()), "{} nodes were replaced at once", most.get());
    let log = ask(&world, "log -o json").await;
    assert!(
        log.contains("move_proposed") && !log.contains("\"planned\""),
        "a pod waited for a machine"
    );
    world.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_and_a_blocked_drain_show_everywhere_and_a_deadline_can_pass_a_budget() {
    let Some(mut world) = World::start(Parts::Full, PLIMSOLL).await else { return };
    let nodes = full_nodes(&world, 2).await;
    world.plane.create(budget("web", 0)).await;
    retire(&world, &nodes[0]).await;
    let said = operate(&world, &["pause", "--for=1h", "--reason=the sale"]).await;
    assert!(said.starts_with("Scale-down is paused until 2"), "{said}");
    configure(&mut world, json!({"node_lifecycle": {"drain_deadline": {"after": "1s"}}}));
    world.daemon.start().healthy().await;

    let map = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status";
    until_async("the pause to show", async || {
        let map = world.plane.get(map).await.unwrap_or_default();
        text(&map["data"]["status"]).contains("the sale")
            && world.daemon.metric("plimsoll_paused{scope=\"scale-down\"}").await == Some(1.0)
            && ask(&world, &format!("why node/{}", nodes[0]))
                .await
                .contains("It waits: scale-down is paused")
    })
    .await;
    assert!(ask(&world, "status").await.contains("Scale-down is paused until"));
    assert_eq!(world.daemon.metric("plimsoll_paused{scope=\"all\"}").await, Some(0.0));

    operate(&world, &["resume"]).await;
    until_event(&world, "DrainOverdue").await;
    assert_eq!(world.daemon.metric("plimsoll_drains_overdue").await, Some(1.0));
    let status: Value = serde_json::from_str(&ask(&world, "status -o json").await).unwrap();
    let roll = &status["rolls"][0];
    assert_eq!(
        (&status["pause"], &roll["kind"], &roll["blocked"]),
        (&Value::Null, &json!("retired"), &json!(1))
    );
    assert!(text(&roll["causes"][0]["text"]).contains("under budget web"), "{roll}");
    stays("the budget holds", QUIET, || world.cloud.orders().is_empty()).await;

    world.daemon.kill();
    let deadline = json!({"after": "1s", "bypass_pod_disruption_budgets_after": "1s"});
    let evictor = json!({"pod_eviction_failure_back_off_interval": "1s"});
    configure(
        &mut world,
        json!({"node_lifecycle": {"drain_deadline": deadline}, "node_downscaler": {"evictor": evictor}}),
    );
    world.daemon.start();
    world.daemon.until("the node to go", || world.cloud.removed() == nodes[..1]).await;
    world.running("web", 2).await;
    until_event(&world, "DisruptionBudgetBypassed").await;
    world.daemon.finish().await;
    let harm = world.kubelet.harm();
    assert_eq!((harm.deleted.len(), harm.killed.len()), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sick_node_is_replaced_and_a_deleted_nodes_machine_goes_without_a_backoff() {
    let Some(mut world) = World::start(Parts::ApiServer, PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    let mut nodes = vec![];
    for _ in 0..3 {
        nodes.push(world.cloud.add_machine("general").await);
    }
    let repair = json!([{"condition": "KernelDeadlock", "after": "1s"}]);
    configure(&mut world, json!({"node_lifecycle": {"repair": repair}}));
    world.daemon.args(["--scale-down-unneeded-time=1h", "--max-node-provision-time=3s"]).start();

    let path = format!("/api/v1/nodes/{}/status", nodes[0]);
    let mut conditions =
        items(&world.plane.get(&path).await.unwrap()["status"]["conditions"]).to_vec();
    conditions.push(json!({"type": "KernelDeadlock", "status": "True"}));
    world.plane.patch(&path, json!({"status": {"conditions": conditions}})).await;
    world.daemon.until("the sick node to go", || world.cloud.removed() == nodes[..1]).await;

    world.plane.delete(&format!("/api/v1/nodes/{}", nodes[1])).await;
    world.daemon.until("its machine to go", || world.cloud.removed() == nodes[..2]).await;
    let log = ask(&world, "log -o json").await;
    assert!(log.contains("machines_orphaned") && !log.contains("backed_off"), "{log}");
    world.finish().await;
}
