//! The daemon with a real API server and the fake GKE.

use testbed::{ControlPlane, Daemon, Kubelet, Parts, objects, until_some};

use super::{
    Fake,
    fake::{PROJECT, ZONES},
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_pool_is_created_for_a_pod_and_deleted_once_it_has_stayed_empty() {
    let Some(fake) = Fake::new().await else { return };
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    let kubelet = Kubelet::start(&plane).await;
    fake.with(|project| project.pool("w")["config"]["spot"] = true.into());
    let cloud_config = fake.config("gke", "").runtime.cloud_config.unwrap();
    let policy = "policy:\n  node_pools: [{name: w, min_count: 0}]\n  cluster_autoscaling: \
        {enabled: true, max_cpu_cores: 64, max_memory_gb: 512, empty_group_delay: 10s}";
    let mut daemon = Daemon::new(env!("CARGO_BIN_EXE_plimsoll"));
    daemon.cluster(&plane).hurried().args([
        "--cloud-provider=gke",
        "--cluster-name=projects/shop/locations/europe-west1/clusters/main",
        &format!("--cloud-config={}", cloud_config.display()),
        &format!("--config={}", fake.file("config.yaml", policy).display()),
    ]);
    let credentials = fake.file("credentials.json", &fake.credentials().to_string());
    daemon.env("GOOGLE_APPLICATION_CREDENTIALS", credentials);
    // The fake objects to a request for metadata, should the library ever make one.
    daemon.env("GCE_METADATA_HOST", fake.url.trim_start_matches("http://")).start();

    plane.create_unschedulable(objects::pod("large", 6000, 1024)).await;
    let (zone, instance) = until_some("an instance", || {
        fake.with(|project| {
            project.settle();
            let first = |mig: &super::fake::Mig| {
                Some((mig.zone.clone(), mig.instances.first()?.name.clone()))
            };
            project.migs.values().find_map(first)
        })
    })
    .await;
    assert!(instance.starts_with("plimsoll-"), "{instance}");
    kubelet
        .register_unready(objects::node(&instance, &format!("gce://shop/{zone}/{instance}"), 8, 60))
        .await;
    kubelet.await_hold(&instance).await;
    kubelet.set_ready(&instance, true).await;
    daemon.until("the pod to run", || kubelet.running("large") == 1).await;

    plane.delete("/api/v1/namespaces/work/pods/large").await;
    let count =
        || fake.with(|project| project.migs.values().map(|mig| mig.target()).sum::<usize>());
    daemon.until("the instance to be deleted", || count() == 0).await;
    fake.with(|project| project.settle());
    kubelet.power_off(&instance).await;
    daemon.until("the pool to go", || fake.with(|project| project.pools.keys().eq(["w"]))).await;
    kubelet.assert_no_harm();

    a_preempted_node_is_drained_and_its_instance_deleted(&daemon, &plane, &kubelet, &fake).await;
    daemon.finish().await;
    assert!(!daemon.log().contains("dummy-"));
}

async fn a_preempted_node_is_drained_and_its_instance_deleted(
    daemon: &Daemon,
    plane: &ControlPlane,
    kubelet: &Kubelet,
    fake: &Fake,
) {
    let (zone, name) = (ZONES[0], "w-b-001");
    kubelet.register(objects::node(name, &format!("gce://shop/{zone}/{name}"), 4, 16)).await;
    plane.create(crate::stub::busy_pod(name)).await;
    daemon.until("the pod to run", || kubelet.running(name) == 1).await;
    fake.with(|project| {
        project.mig("w-b").resize("w-b", 1);
        project.mig("w-b").instances[0].action = "RECREATING";
        let link = format!("{PROJECT}/zones/{zone}/instances/{name}");
        project.preemptions.push((link, jiff::Timestamp::now()));
    });
    let is_deleted = || fake.with(|project| project.mig("w-b").instances[0].action == "DELETING");
    daemon.until("the preempted instance to be deleted", is_deleted).await;
    assert_eq!(kubelet.evicted().len(), 1);
}
