//! What GKE adds to a pool's nodes, and what they cost.

use plimsoll::model::*;
use serde_json::{Value, json};
use testbed::With;

use super::{
    Fake,
    fake::{ZONES, because},
    pool,
};
use crate::stub::*;

async fn group(fake: &Fake, more: Value, prices: &str) -> Group {
    fake.with(|project| project.add_pool(pool("p", &ZONES[..1]).with(more)));
    let config = fake.config("gke", &format!("nodes: ['0:9:p'], prices: {{{prices}}}"));
    look(&*fake.provider(&config).await, &config).await.groups.remove(0).group
}

async fn template(fake: &Fake, more: Value) -> Template {
    group(fake, more, "").await.template.unwrap()
}

#[tokio::test]
async fn a_pool_has_what_gke_wrote_in_its_kube_env_or_else_an_estimate() {
    let Some(fake) = Fake::new().await else { return };
    let kube_env = "AUTOSCALER_ENV_VARS: kube_reserved=cpu=500m,memory=1Gi;\
        node_labels=cloud.google.com/gke-netd-ready=true,team=old;node_taints=added=yes:NoSchedule";
    fake.with(|project| {
        project.template["metadata"] = json!({"items": [{"key": "kube-env", "value": kube_env}]});
    });
    let more = json!({"config": {"labels": {"team": "new"}}});
    let told = group(&fake, more.clone(), "").await;
    let found = told.template.unwrap();
    assert_labels(&found, &[("cloud.google.com/gke-netd-ready", "true"), ("team", "new")]);
    assert_eq!(
        (found.taints, found.allocatable.cpu),
        (vec![Taint::no_schedule("added", "yes")], 3500)
    );

    fake.with(|project| {
        project.refusal = Some(("instanceTemplates.get", "", 403, because("forbidden")))
    });
    let estimated = group(&fake, more, "").await;
    assert_eq!(
        (estimated.revision, estimated.template.unwrap().allocatable.cpu),
        (told.revision, 3920)
    );
}

#[tokio::test]
async fn the_estimate_follows_the_pools_features() {
    let Some(fake) = Fake::new().await else { return };
    let plain = template(&fake, json!({})).await;
    let rich = json!({"maxPodsConstraint": {"maxPodsPerNode": "111"}, "config": {
        "spot": true,
        "imageType": "UBUNTU_CONTAINERD",
        "workloadMetadataConfig": {"mode": "GKE_METADATA"},
        "sandboxConfig": {"type": "GVISOR"},
        "gcfsConfig": {"enabled": true},
        "ephemeralStorageLocalSsdConfig": {"localSsdCount": 2},
        "accelerators": [{
            "acceleratorType": "nvidia-tesla-a100",
            "acceleratorCount": "2",
            "gpuPartitionSize": "3g.20gb",
            "gpuSharingConfig": {"gpuSharingStrategy": "TIME_SHARING", "maxSharedClientsPerGpu": "3"},
            "gpuDriverInstallationConfig": {"gpuDriverVersion": "LATEST"},
        }],
    }});
    let rich = template(&fake, rich).await;
    assert_labels(&plain, &[("cloud.google.com/gke-provisioning", "standard")]);
    assert_labels(
        &rich,
        &[
            ("iam.gke.io/gke-metadata-server-enabled", "true"),
            ("sandbox.gke.io/runtime", "gvisor"),
            ("cloud.google.com/gke-provisioning", "spot"),
            ("cloud.google.com/gke-os-distribution", "ubuntu"),
            ("cloud.google.com/gke-ephemeral-storage-local-ssd", "true"),
            ("cloud.google.com/gke-gpu-partition-size", "3g.20gb"),
            ("cloud.google.com/gke-gpu-sharing-strategy", "time-sharing"),
            ("cloud.google.com/gke-max-shared-clients-per-gpu", "3"),
            ("cloud.google.com/gke-gpu-driver-version", "latest"),
        ],
    );
    assert!(rich.taints.contains(&Taint::no_schedule("sandbox.gke.io/runtime", "gvisor")));
    assert_eq!(
        (rich.allocatable.gpus(), plain.allocatable.cpu - rich.allocatable.cpu),
        (2 * 2 * 3, 400)
    );
    // Image streaming takes 4% more of the 2.55 GiB that are reserved.
    assert_eq!((plain.allocatable.memory - rich.allocatable.memory) / MIB, 104);
    assert!((500 * GIB..600 * GIB).contains(&rich.allocatable.storage), "{rich:?}");

    let tpu = template(&fake, json!({"config": {"machineType": "ct5lp-hightpu-4t"}})).await;
    assert_labels(&tpu, &[("cloud.google.com/gke-tpu-accelerator", "tpu-v5-lite-podslice")]);
    assert_eq!(tpu.allocatable.get("google.com/tpu"), 4);
    let arm = json!({"machineType": "t2a-standard-4", "taintConfig": {"architectureTaintBehavior": "NONE"}});
    assert_eq!(template(&fake, json!({"config": arm})).await.taints, []);
}

#[tokio::test]
async fn a_machine_costs_its_familys_rates_unless_the_settings_say_otherwise() {
    let Some(fake) = Fake::new().await else { return };
    let t4 = json!([{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": "2"}]);
    // The list prices of whole machines, to a tenth of a cent.
    for (config, prices, expected) in [
        (json!({}), "", Some(134)),
        (json!({"machineType": "n2-highmem-8"}), "", Some(524)),
        (json!({"machineType": "n2-highmem-8", "accelerators": t4}), "", Some(524 + 700)),
        (json!({"machineType": "e2-medium"}), "", Some(34)),
        (json!({"machineType": "g2-standard-4"}), "", Some(707)),
        (json!({"spot": true}), "machines: {e2-standard-4: 0.2}", Some(70)),
        (json!({}), "machines: {p: 1}", None),
        (json!({}), "memory_gib: 0.001", None),
    ] {
        let price = group(&fake, json!({"config": config}), prices).await.price;
        assert_eq!(price.map(|price| (price.0 + 500) / 1000), expected, "{config} {prices}");
    }
}
