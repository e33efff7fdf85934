//! Node pools: which are scaled, what their nodes are like, and how writes end.

use plimsoll::{cloud::CloudError, model::*};
use serde_json::json;
use testbed::With;

use super::{
    Fake,
    fake::{ZONES, because},
    group_id, pool,
};
use crate::stub::*;

const ONLY_W: &str = "nodes: ['0:9:w']";

#[tokio::test]
async fn only_pools_that_are_named_are_scaled_and_a_reload_changes_which() {
    let Some(fake) = Fake::new().await else { return };
    fake.with(|project| {
        for name in ["bare", "total", "unnamed", "zonal"] {
            project.add_pool(pool(name, &ZONES[..1]));
        }
    });
    let first = fake.config("gke", "nodes: ['2:3:w']");
    let provider = fake.provider(&first).await;
    assert_eq!(names(&look(&*provider, &first).await), ["w-b", "w-c"]);
    assert_conflict(provider.grow(&group_id("unnamed-b"), 0, 1).await);

    let reloaded = config(
        "policy: {node_pools: [{name: bare}, {name: zonal, min_count: 0, max_count: 7}, \
         {name: total, total_min_count: 2, total_max_count: 500}]}",
    );
    let seen = look(&*provider, &reloaded).await;
    let groups = seen.groups.iter().map(|status| &status.group);
    let bounds: Vec<_> = groups.map(|g| (&*g.pool.as_ref().unwrap().name, g.min, g.max)).collect();
    assert_eq!(
        bounds,
        [("bare", 1, 100), ("total", 0, 500), ("w", 2, 3), ("w", 2, 3), ("zonal", 0, 7)]
    );
}

#[tokio::test]
async fn a_pool_that_gke_autoscales_is_left_alone_from_the_moment_that_it_does() {
    let Some(fake) = Fake::new().await else { return };
    let config = fake.config("gke", ONLY_W);
    let provider = fake.provider(&config).await;
    fake.with(|project| project.pool("w")["autoscaling"] = json!({"enabled": true}));
    assert_conflict(provider.grow(&group_id("w-b"), 0, 1).await);
    assert_eq!(look(&*provider, &config).await.groups, []);
    assert_eq!(fake.with(|project| project.mig("w-b").target()), 0);
}

#[tokio::test]
async fn templates_have_what_the_pool_asks_for_and_what_gke_adds() {
    let Some(fake) = Fake::new().await else { return };
    let gpu = json!({"maxPodsConstraint": {"maxPodsPerNode": "32"}, "config": {
        "machineType": "n2-highmem-8",
        "spot": true,
        "labels": {"team": "ml"},
        "taints": [{"key": "team", "value": "ml", "effect": "NO_SCHEDULE"}],
        "accelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": "2"}],
    }});
    fake.with(|project| {
        for (name, more) in [
            ("gpu", gpu),
            ("arm", json!({"config": {"machineType": "t2a-standard-4"}})),
            ("shared", json!({"config": {"machineType": "e2-medium", "preemptible": true}})),
        ] {
            project.add_pool(pool(name, &ZONES[..1]).with(more));
        }
    });
    let config = fake.config("gke", "nodes: ['0:1:gpu', '0:1:arm', '0:1:shared']");
    let seen = look(&*fake.provider(&config).await, &config).await;
    let template = |name| named(&seen, name).group.template.clone().unwrap();

    let Template { labels, taints, allocatable, .. } = template("gpu-b");
    for (key, value) in [
        ("team", "ml"),
        ("cloud.google.com/gke-nodepool", "gpu"),
        ("cloud.google.com/gke-spot", "true"),
        (seen.cloud.gpu_label.as_deref().unwrap(), "nvidia-tesla-t4"),
        (ZONE_LABEL, "europe-west1-b"),
        (REGION_LABEL, "europe-west1"),
    ] {
        assert_eq!(labels.get(key).map(Text::as_str), Some(value));
    }
    assert_eq!(
        taints,
        [Taint::no_schedule("team", "ml"), Taint::no_schedule(NVIDIA_GPU, "present")]
    );
    assert_eq!((allocatable.cpu, allocatable.pods, allocatable.gpus()), (7910, 32, 2));
    assert_eq!(template("arm-b").taints, [Taint::no_schedule(ARCH_LABEL, "arm64")]);
    assert_eq!(template("shared-b").allocatable.cpu, 940);
    assert_eq!(
        ["gpu-b", "arm-b", "shared-b"].map(|n| named(&seen, n).group.spot),
        [true, false, true]
    );
}

#[tokio::test]
async fn a_look_at_groups_at_rest_costs_one_listing_for_each_zone() {
    let Some(fake) = Fake::new().await else { return };
    fake.with(|project| {
        project.mig("w-b").resize("w-b", 8);
        project.settle();
    });
    let config = fake.config("gke", ONLY_W);
    let provider = fake.provider(&config).await;
    fake.with(|project| project.calls.clear());
    assert_eq!(named(&look(&*provider, &config).await, "w-b").machines.len(), 8);
    let mut calls = fake.with(|project| project.calls.clone());
    // On a slow machine, the cluster's description may have aged meanwhile.
    calls.retain(|call| call != "clusters.get");
    assert_eq!(calls, ["instanceGroupManagers.list"; 2]);
}

#[tokio::test]
async fn a_zone_that_cannot_be_read_stalls_no_other() {
    let Some(fake) = Fake::new().await else { return };
    let config = fake.config("gke", ONLY_W);
    let provider = fake.provider(&config).await;
    let refusal = ("instanceGroupManagers.list", ZONES[1], 503, because("backendError"));
    fake.with(|project| project.refusal = Some(refusal));
    let seen = look(&*provider, &config).await;
    assert_eq!((names(&seen), &seen.unreadable[0].0), (vec!["w-b"], &group_id("w-c")));
}

#[tokio::test]
async fn an_operation_is_followed_to_its_end_and_its_error_is_classed() {
    let Some(fake) = Fake::new().await else { return };
    let provider = fake.provider(&fake.config("gke", ONLY_W)).await;
    let error = json!({"errors": [{"code": "QUOTA_EXCEEDED", "message": "Quota 'CPUS' exceeded"}]});
    fake.with(|project| project.operation_error = Some(error));
    let failure = refusal(provider.grow(&group_id("w-b"), 0, 1).await);
    assert_eq!(failure, Failure::new(FailureClass::Quota, "QUOTA_EXCEEDED: Quota 'CPUS' exceeded"));

    provider.grow(&group_id("w-b"), 0, 1).await.unwrap();
    assert!(!fake.with(|project| project.has_open_operations()));

    fake.with(|project| {
        project.refusal = Some(("zoneOperations.get", "", 403, because("forbidden")))
    });
    let result = provider.grow(&group_id("w-b"), 1, 2).await;
    assert!(matches!(result, Err(CloudError::Unknown(_))), "{result:?}");
}

#[tokio::test]
async fn a_bare_shrink_is_sent_only_to_a_group_without_instances() {
    let Some(fake) = Fake::new().await else { return };
    fake.with(|project| {
        project.mig("w-b").resize("w-b", 1);
        project.migs.values_mut().for_each(|mig| mig.unnamed = 2);
    });
    let provider = fake.provider(&fake.config("gke", ONLY_W)).await;
    assert_conflict(provider.cancel(&group_id("w-b"), 3, 1).await);
    provider.cancel(&group_id("w-c"), 2, 0).await.unwrap();
    assert_eq!(fake.with(|project| ["w-b", "w-c"].map(|name| project.mig(name).target())), [3, 0]);
}

#[tokio::test]
async fn an_upgrade_stops_removals_and_the_growth_of_the_groups_that_it_empties() {
    let Some(fake) = Fake::new().await else { return };
    fake.with(|project| {
        let pool = project.pool("w");
        let blue = json!({"phase": "DRAINING_BLUE_POOL", "blueInstanceGroupUrls": [pool["instanceGroupUrls"][0]]});
        pool["updateInfo"] = json!({"blueGreenInfo": blue});
        pool["status"] = "RECONCILING".into();
    });
    let config = fake.config("gke", ONLY_W);
    let provider = fake.provider(&config).await;
    assert!(named(&look(&*provider, &config).await, "w-c").group.removal_refused.is_some());
    assert!(refusal(provider.grow(&group_id("w-b"), 0, 1).await).message.contains("upgrade"));
    provider.grow(&group_id("w-c"), 0, 1).await.unwrap();
    let seen = look(&*provider, &config).await;
    assert_eq!(["w-b", "w-c"].map(|name| named(&seen, name).group.max), [0, 9]);
}

#[tokio::test]
async fn pools_that_grow_only_by_resize_requests_are_left_alone() {
    let Some(fake) = Fake::new().await else { return };
    let tpu = |topology| json!({"config": {"machineType": "ct5lp-hightpu-4t"}, "placementPolicy": {"tpuTopology": topology}});
    fake.with(|project| {
        for (name, more) in [
            ("flex", json!({"config": {"flexStart": true}})),
            ("queued", json!({"queuedProvisioning": {"enabled": true}})),
            ("slice", tpu("4x4")),
            ("host", tpu("2x2")),
        ] {
            project.add_pool(pool(name, &ZONES[..1]).with(more));
        }
    });
    let config = fake.config("gke", "nodes: ['0:9:flex', '0:9:queued', '0:9:slice', '0:9:host']");
    assert_eq!(names(&look(&*fake.provider(&config).await, &config).await), ["host-b"]);
}

#[tokio::test]
async fn credentials_are_built_anew_after_a_refusal_but_not_for_each_call() {
    let Some(fake) = Fake::new().await else { return };
    let config = fake.config("gke", ONLY_W);
    fake.with(|project| project.token_refusals = 1);
    fake.provider(&config).await;
    fake.with(|project| project.token_refusals = 9);
    let by_prefix = fake
        .config("gce", &format!("nodes: ['0:9:{}', '0:9:{}']", group_id("w-b"), group_id("w-c")));
    assert_invalid(fake.try_provider(&by_prefix).await, "no Google access token");
    assert_eq!(fake.with(|project| project.token_refusals), 7);
}

#[tokio::test]
async fn bad_setups_name_their_cause() {
    let Some(fake) = Fake::new().await else { return };
    for (provider, settings, cause) in [
        ("gke", "", "no pools to scale"),
        ("gke", "node_group_auto_discovery: ['mig:namePrefix=w,max=1']", "policy.node_pools"),
        ("gce", "", "no groups to scale"),
        ("gce", ONLY_W, "instanceGroups/G"),
        ("gce", "node_group_auto_discovery: ['mig:namePrefix=w']", "max=N"),
    ] {
        assert_invalid(fake.try_provider(&fake.config(provider, settings)).await, cause);
    }
    let mut config = fake.config("gke", ONLY_W);
    config.runtime.cluster_name = None;
    assert_invalid(fake.try_provider(&config).await, "--cluster-name=projects/");

    config.runtime.cluster_name = Some("projects/shop/locations/europe-west1/clusters/main".into());
    fake.with(|project| project.cluster["autopilot"] = json!({"enabled": true}));
    assert_invalid(fake.try_provider(&config).await, "Autopilot");
    fake.with(|project| project.refusal = Some(("clusters.get", "", 403, because("forbidden"))));
    assert_invalid(fake.try_provider(&config).await, "forbidden");
}
