//! The catalogue, and the pools that are made from it.

use std::collections::BTreeSet;

use plimsoll::{config::Config, model::*};
use serde_json::json;
use testbed::With;

use super::{Fake, fake::ZONES, group_id, pool};
use crate::stub::*;

/// `keys` go under `cluster_autoscaling`, and `policy` beside it.
fn creating(fake: &Fake, keys: &str, policy: &str) -> Config {
    let limits = "enabled: true, max_cpu_cores: 64, max_memory_gb: 256";
    fake.config("gke", &format!("policy: {{cluster_autoscaling: {{{limits}, {keys}}}, {policy}}}"))
}

fn spec(machine_type: &str) -> GroupSpec {
    GroupSpec {
        name: "plimsoll-new".into(),
        machine_type: machine_type.into(),
        zone: Some(ZONES[1].into()),
        spot: false,
        labels: [("team", "data")].into_iter().collect(),
        taints: vec![Taint::no_schedule("team", "data")],
        max: 7,
    }
}

#[tokio::test]
async fn the_catalogue_is_read_only_when_enabled_and_lists_what_the_policy_could_choose() {
    let Some(fake) = Fake::new().await else { return };
    let plain = fake.config("gke", "nodes: ['0:1:w']");
    let provider = fake.provider(&plain).await;
    assert_eq!(look(&*provider, &plain).await.catalog, []);
    assert!(!fake.with(|project| project.calls.contains(&"machineTypes.list".into())));

    let usual = ["e2-standard-4", "n2-highmem-8"];
    let template =
        |constraints| format!("node_templates: [{{name: t, constraints: {constraints}}}]");
    for (keys, policy, extra) in [
        ("", String::new(), None),
        (
            "gpu_resources: [{resource_type: nvidia-l4, maximum: 1}]",
            String::new(),
            Some("g2-standard-4"),
        ),
        ("", template("{architectures: [arm64]}"), Some("t2a-standard-4")),
        ("", template("{instance_families: {include: [m1]}}"), Some("m1-ultramem-40")),
    ] {
        let catalog = look(&*provider, &creating(&fake, keys, &policy)).await.catalog;
        let types: BTreeSet<_> = catalog.iter().map(|offering| &*offering.machine_type).collect();
        assert_eq!(types, usual.into_iter().chain(extra).collect());
        assert_eq!(catalog.len(), types.len() * ZONES.len());
    }
    let spot = look(&*provider, &creating(&fake, "", &template("{spot: true}"))).await.catalog;
    assert_eq!(spot.iter().filter(|offering| offering.spot).count() * 2, spot.len());
}

#[tokio::test]
async fn a_created_pool_is_what_its_offering_promised_and_is_known_after_a_restart() {
    for (machine_type, custom) in [("e2-custom-6-18432", true), ("g2-standard-4", false)] {
        let Some(fake) = Fake::new().await else { return };
        let keys = "disk_size: 50, gpu_resources: [{resource_type: nvidia-l4, maximum: 1}]";
        let config = creating(&fake, keys, "unschedulable_pods: {custom_instances_enabled: true}");
        let (provider, spec) = (fake.provider(&config).await, spec(machine_type));
        let catalog = look(&*provider, &config).await.catalog;
        assert!(catalog.iter().all(|offering| offering.machine_type != "e2-custom-4-16384"));
        let is_chosen = |one: &&Offering| one.machine_type == machine_type && one.zone == spec.zone;
        let offering = catalog.iter().find(is_chosen).unwrap();
        assert_eq!(offering.custom, custom);
        for _ in 0..2 {
            provider.create_group(&spec).await.unwrap();
        }

        let plain = fake.config("gke", "nodes: ['0:1:w']");
        let seen = look(&*fake.provider(&plain).await, &plain).await;
        let group = &named(&seen, "plimsoll-new-c").group;
        assert_eq!((group.created_as.as_ref(), group.min, group.max), (Some(&spec.name), 0, 7));
        let mut promised = offering.template.clone();
        promised.labels =
            promised.labels.with([("team", "data"), ("cloud.google.com/gke-nodepool", &spec.name)]);
        promised.taints.splice(..0, spec.taints);
        assert_eq!(group.template, Some(promised));
    }
}

#[tokio::test]
async fn each_pool_setting_reaches_gke_and_none_is_made_up() {
    let blue_green = "strategy: BLUE_GREEN, node_pool_soak_duration: 1h, batch_soak_duration: 1.5s";
    let soaks = json!({"upgradeSettings": {"strategy": "BLUE_GREEN", "blueGreenSettings": {
        "nodePoolSoakDuration": "3600s", "standardRolloutPolicy": {"batchSoakDuration": "1.5s"},
    }}});
    let batch = |size| {
        let policy = json!({"blueGreenSettings": {"standardRolloutPolicy": size}});
        soaks.clone().with(json!({"upgradeSettings": policy}))
    };
    let shield =
        |boot, monitor| json!({"enableSecureBoot": boot, "enableIntegrityMonitoring": monitor});
    for (keys, expected) in [
        (String::new(), json!({})),
        (
            "auto_repair: false, disk_size: 50, disk_type: pd-ssd, enable_secure_boot: true".into(),
            json!({"management": {"autoRepair": false, "autoUpgrade": true}, "config": {
                "diskSizeGb": 50, "diskType": "pd-ssd", "shieldedInstanceConfig": shield(true, true),
            }}),
        ),
        (
            "auto_upgrade: false, image_type: UBUNTU_CONTAINERD, enable_integrity_monitoring: false".into(),
            json!({"management": {"autoRepair": true, "autoUpgrade": false}, "config": {
                "imageType": "UBUNTU_CONTAINERD", "shieldedInstanceConfig": shield(false, false),
            }}),
        ),
        (
            "strategy: SURGE, max_surge: 2, max_unavailable: 1".into(),
            json!({"upgradeSettings": {"strategy": "SURGE", "maxSurge": 2, "maxUnavailable": 1}}),
        ),
        (format!("{blue_green}, batch_percentage: 0.5"), batch(json!({"batchPercentage": 0.5}))),
        (format!("{blue_green}, batch_node_count: 3"), batch(json!({"batchNodeCount": 3}))),
    ] {
        let Some(fake) = Fake::new().await else { return };
        let inherited = json!({"config": {"serviceAccount": "nodes", "oauthScopes": ["logs"], "tags": ["web"]}});
        fake.with(|project| project.add_pool(pool("w", &ZONES).with(inherited.clone())));
        let provider = fake.provider(&creating(&fake, &keys, "")).await;
        provider.create_group(&spec("e2-standard-4")).await.unwrap();

        let made = fake.with(|project| project.pool("plimsoll-new").clone());
        let always = pool("plimsoll-new", &ZONES[1..]).with(inherited).with(json!({
            "initialNodeCount": 0,
            "status": "RUNNING",
            "instanceGroupUrls": made["instanceGroupUrls"],
            "config": {
                "spot": false,
                "accelerators": [],
                "labels": {"team": "data"},
                "taints": [{"key": "team", "value": "data", "effect": "NO_SCHEDULE"}],
                "resourceLabels": {"plimsoll-created-as": "plimsoll-new", "plimsoll-max": "7"},
            },
        }));
        assert_eq!(made, always.with(expected), "{keys}");
    }
}

#[tokio::test]
async fn only_an_empty_pool_with_our_mark_is_deleted() {
    let Some(fake) = Fake::new().await else { return };
    let provider = fake.provider(&creating(&fake, "", "")).await;
    provider.create_group(&spec("e2-standard-4")).await.unwrap();
    fake.with(|project| {
        let ours = project.pool("plimsoll-new").clone();
        project.add_pool(ours.clone().with(json!({"name": "plimsoll-copy"})));
        project.add_pool(ours.with(json!({"locations": ZONES})));
        project.mig("plimsoll-new-b").resize("plimsoll-new-b", 1);
    });
    for name in ["w-b", "plimsoll-copy-c"] {
        assert!(
            refusal(provider.delete_group(&group_id(name)).await).message.contains("not created")
        );
    }
    let clash = GroupSpec { name: "plimsoll-copy".into(), ..spec("e2-standard-4") };
    assert!(refusal(provider.create_group(&clash).await).message.contains("not ours"));

    let ours = group_id("plimsoll-new-c");
    assert_conflict(provider.delete_group(&ours).await);
    fake.with(|project| project.mig("plimsoll-new-b").instances.clear());
    for _ in 0..2 {
        provider.delete_group(&ours).await.unwrap();
    }
    assert_eq!(
        fake.with(|project| project.pools.keys().cloned().collect::<Vec<_>>()),
        ["plimsoll-copy", "w"]
    );
}

#[tokio::test]
async fn a_busy_cluster_and_a_stock_out_are_classed() {
    let Some(fake) = Fake::new().await else { return };
    let provider = fake.provider(&creating(&fake, "", "")).await;
    let spec = spec("e2-standard-4");
    fake.with(|project| {
        project.operation_error = Some(json!({"code": 8, "message": "[GCE_STOCKOUT]: none"}))
    });
    assert_eq!(refusal(provider.create_group(&spec).await).class, FailureClass::NoCapacity);

    let busy = json!({"status": "FAILED_PRECONDITION", "details": [{"reason": "CLUSTER_ALREADY_HAS_OPERATION"}]});
    fake.with(|project| project.refusal = Some(("nodePools.create", "", 400, busy)));
    assert_eq!(refusal(provider.create_group(&spec).await).class, FailureClass::Throttled);
}

#[tokio::test]
async fn a_new_pool_has_the_clusters_key_and_shielding_and_its_siblings_network() {
    let Some(fake) = Fake::new().await else { return };
    let shield = |boot| json!({"enableSecureBoot": boot, "enableIntegrityMonitoring": true});
    let network = json!({"enablePrivateNodes": true, "podRange": "pods"});
    fake.with(|project| {
        let defaults = json!({"bootDiskKmsKey": "key", "shieldedInstanceConfig": shield(true)});
        project.cluster["autoscaling"] = json!({"autoprovisioningNodePoolDefaults": defaults});
        project.pool("w")["networkConfig"] =
            network.clone().with(json!({"podIpv4CidrBlock": "10.0.0.0/14"}));
    });
    for (keys, boot) in [("", true), ("enable_secure_boot: false", false)] {
        let provider = fake.provider(&creating(&fake, keys, "")).await;
        provider.create_group(&spec("e2-standard-4")).await.unwrap();
        let made = fake.with(|project| project.pools.remove("plimsoll-new").unwrap());
        assert_eq!(made["config"]["bootDiskKmsKey"], "key");
        assert_eq!(made["config"]["shieldedInstanceConfig"], shield(boot));
        assert_eq!(made["networkConfig"], network);
    }
}
