//! The API server or the cloud is away, or late.

use serde_json::json;
use testbed::{Fault, Proxy, With, objects::pod, stays};

use crate::{QUIET, demand, expect_scale_up, small_world};

#[tokio::test(flavor = "multi_thread")]
async fn scaling_goes_on_after_the_api_server_restarts() {
    let Some(mut world) = small_world().await else { return };
    world.daemon.start();
    expect_scale_up(&world, "before").await;

    world.plane.stop_api_server();
    stays("the machine stays", QUIET, || world.cloud.target("general") == 1).await;
    world.plane.start_api_server().await;
    expect_scale_up(&world, "after").await;
    assert_eq!((world.cloud.target("general"), world.cloud.removed()), (2, vec![]));
    world.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_provider_that_hangs_or_restarts_stalls_nothing_else() {
    let Some(mut world) = small_world().await else { return };
    let backoff =
        ["--initial-node-group-backoff-duration=2s", "--max-node-group-backoff-duration=2s"];
    world.daemon.args(backoff).start();
    expect_scale_up(&world, "before").await;

    world.cloud.fail_always("*", None, Fault::Hang);
    let refreshes = world.cloud.calls("Refresh");
    demand(&world, "during").await;
    world.daemon.until("calls to time out", || world.cloud.calls("Refresh") > refreshes + 2).await;
    assert_eq!(world.daemon.health().await, Some(200));
    let waiting = world.daemon.metric("cluster_autoscaler_unschedulable_pods_count").await;
    assert_eq!(waiting, Some(1.0), "the cluster is still being watched");
    world.cloud.heal();
    world.running("during", 1).await;
    assert!(
        !world.daemon.log().contains("never showed"),
        "a look that hangs is not the write's fault"
    );

    world.cloud.restart().await;
    world.cloud.fail("NodeGroupIncreaseSize", Fault::Silent);
    expect_scale_up(&world, "after").await;
    assert_eq!(world.cloud.orders(), vec![("general".to_owned(), 1); 3]);
    world.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_that_the_watch_has_not_shown_yet_saves_its_node() {
    let Some(mut world) = small_world().await else { return };
    let proxy = Proxy::start(&world.plane).await;
    world.daemon.args([format!("--kubeconfig={}", proxy.kubeconfig().display())]).start();
    expect_scale_up(&world, "seen").await;

    // The daemon is frozen so that the node cannot go before the pod is on it.
    proxy.hold_pod_watches(true);
    world.daemon.signal("STOP");
    let node = world.cloud.add_machine("general").await;
    let protected = json!({
        "metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
        "spec": {"nodeName": node},
    });
    world.plane.create(pod("unseen", 100, 64).with(protected)).await;
    world.daemon.signal("CONT");
    world.daemon.until("the node to be taken for empty", || world.kubelet.was_tainted(&node)).await;
    world.unfenced().await;
    stays("the node stays", QUIET, || world.cloud.removed().is_empty()).await;

    proxy.hold_pod_watches(false);
    world.unfenced().await;
    assert_eq!((world.kubelet.running("unseen"), world.cloud.removed()), (1, vec![]));
    world.finish().await;
}
