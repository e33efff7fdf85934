//! The daemon rolls a MachineSet to a new image. The test plays the kubelets, so an image can be bad.

use std::{collections::BTreeSet, time::Instant};

use serde_json::{Value, json};
use testbed::{
    With,
    objects::{name, pod},
    until_async,
};

use crate::{machine_api::*, support::Cluster};

struct Roll {
    cluster: Cluster,
    site: Site,
    /// Every node that has registered.
    seen: BTreeSet<String>,
}

impl Roll {
    /// Runs the controllers and the kubelets, whose new nodes become ready or do not.
    async fn run_until(&mut self, what: &str, is_sound: bool, done: impl AsyncFn(&Self) -> bool) {
        until_async(what, async || {
            let kubelet = &self.cluster.kubelet;
            let nodes = self.site.controller.reconcile().await;
            for gone in
                kubelet.nodes().iter().filter(|old| nodes.iter().all(|n| name(n) != name(old)))
            {
                kubelet.power_off(name(gone)).await;
            }
            for node in nodes.into_iter().filter(|node| self.seen.insert(name(node).into())) {
                if is_sound {
                    kubelet.register(node).await
                } else {
                    kubelet.register_unready(node).await
                }
            }
            done(self).await
        })
        .await;
    }

    async fn set_image(&self, image: &str) {
        // The API server's times are whole seconds, and a Machine as old as the edit is spared.
        let second = jiff::Timestamp::now().as_second();
        testbed::until("the next second", || jiff::Timestamp::now().as_second() > second).await;
        let patch = provider_spec(json!({"image": image}));
        self.cluster.plane.patch(&self.site.group_path("w"), patch).await;
    }

    async fn progress(&self) -> Value {
        let daemon = &self.cluster.daemon;
        let output = daemon.command(["status", "-o", "json", "--server", &daemon.api_url()]).await;
        serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()["rolls"][0].clone()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_bad_image_stops_the_roll_at_one_node_and_a_sound_one_finishes_it() {
    let Some(cluster) = Cluster::start().await else { return };
    install_openshift(&cluster.plane).await;
    let site = Site::start_in(&cluster.plane, OPENSHIFT, "openshift-machine-api".into()).await;
    site.add_group("w", 3, json!({})).await;
    let mut roll = Roll { cluster, site, seen: BTreeSet::new() };
    roll.run_until("three nodes", true, async |roll| roll.cluster.kubelet.nodes().len() == 3).await;
    let old = roll.seen.clone();
    for node in &old {
        let movable = annotated(json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}));
        let work = pod(node, 3000, 100).with(movable).with(json!({"spec": {"nodeName": node}}));
        roll.cluster.plane.create(work).await;
    }
    let daemon = &mut roll.cluster.daemon;
    let file = daemon.dir().join("policy.yaml");
    let policy = "policy: {node_lifecycle: {replace_drifted: true}, \
        node_downscaler: {evictor: {disruption_budgets: [{nodes: 3}]}}}";
    std::fs::write(&file, policy).unwrap();
    // Backoffs and cooldowns end at once, so that only the failed revision can hold the roll.
    daemon.args([&format!("--config={}", file.display()), "--cloud-provider=openshift"]).args([
        "--max-node-startup-time=5s",
        "--initial-node-group-backoff-duration=1ms",
        "--unremovable-node-recheck-timeout=0s",
        "--scale-down-unneeded-time=1h",
    ]);
    daemon.start();

    roll.set_image("broken").await;
    roll.run_until("the roll to stop", false, async |roll| {
        let progress = roll.progress().await;
        progress["blocked"] == 3 && progress["causes"][0]["reason"]["revision_failed"].is_object()
    })
    .await;
    let stopped = Instant::now();
    roll.run_until("the bad node to go", false, async |roll| {
        roll.cluster.kubelet.nodes().len() == 3 && stopped.elapsed().as_secs() >= 3
    })
    .await;
    assert_eq!((roll.seen.len(), roll.cluster.kubelet.evicted().len()), (4, 0));

    roll.set_image("mended").await;
    roll.run_until("the old nodes to go", true, async |roll| {
        old.iter().all(|node| roll.cluster.kubelet.node(node).is_none())
    })
    .await;
    assert_eq!(roll.cluster.kubelet.evicted().len(), 3);
    roll.cluster.daemon.finish().await;
    roll.cluster.kubelet.assert_no_harm();
}
