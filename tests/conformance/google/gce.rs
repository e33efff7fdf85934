//! Plain instance groups.

use plimsoll::model::*;
use serde_json::json;

use super::{
    Fake,
    fake::{ZONES, because},
};
use crate::stub::*;

const BY_PREFIX: &str = "node_group_auto_discovery: ['mig:namePrefix=w-,min=1,max=4']";

#[tokio::test]
async fn a_prefix_finds_groups_in_the_regions_zones_and_an_outage_loses_none() {
    let Some(fake) = Fake::new().await else { return };
    fake.with(|project| {
        for name in ["a", "b", "c", "web"] {
            project.add_mig(name, ZONES[0]);
        }
        project.add_mig("w-far", "us-east1-b");
        project.add_mig("w-autoscaled", ZONES[0]).autoscaled = true;
    });
    let config = fake.config("gce", BY_PREFIX);
    let provider = fake.provider(&config).await;
    let seen = look(&*provider, &config).await;
    assert_eq!(names(&seen), ["w-b", "w-c"]);
    assert_eq!((seen.groups[0].group.min, seen.groups[0].group.max), (1, 4));
    for name in ["web", "w-autoscaled"] {
        assert_conflict(provider.grow(&super::group_id(name), 0, 1).await);
    }

    let refusal = ("instanceGroupManagers.list", ZONES[1], 403, because("forbidden"));
    fake.with(|project| project.refusal = Some(refusal));
    let seen = look(&*provider, &config).await;
    assert_eq!((names(&seen), &seen.unreadable[0].0), (vec!["w-b"], &super::group_id("w-c")));
}

async fn group_with(fake: &Fake, kube_env: &str) -> Group {
    fake.with(|project| {
        project.template = json!({
            "machineType": "e2-custom-6-8192",
            "guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 1}],
            "scheduling": {"provisioningModel": "SPOT"},
            "metadata": {"items": [{"key": "kube-env", "value": kube_env}]},
        });
    });
    let config = fake.config("gce", BY_PREFIX);
    look(&*fake.provider(&config).await, &config).await.groups.remove(0).group
}

#[tokio::test]
async fn the_template_comes_from_the_instance_template_and_its_kube_env() {
    let Some(fake) = Fake::new().await else { return };
    let kube_env = "KUBELET_KEY: secret\nNODE_LABELS: team=old\n\
        AUTOSCALER_ENV_VARS: kube_reserved=cpu=500m,memory=1Gi;node_labels=team=ml;\n  \
        node_taints=team=ml:NoSchedule,bare:NoSchedule;os=linux\n";
    let group = group_with(&fake, kube_env).await;
    assert!(group.spot && !format!("{group:?}").contains("secret"));
    let Template { labels, taints, capacity, allocatable, .. } = group.template.unwrap();
    assert_eq!(labels.get("team").unwrap(), "ml");
    assert_eq!(taints, [Taint::no_schedule("team", "ml"), Taint::no_schedule("bare", "")]);
    assert_eq!((capacity.cpu, allocatable.cpu, allocatable.gpus()), (6000, 5500, 1));
    assert_eq!(capacity.memory - allocatable.memory, GIB + 100 * MIB);
}

#[tokio::test]
async fn a_kube_env_that_makes_no_sense_gives_a_group_without_a_template() {
    let Some(fake) = Fake::new().await else { return };
    for kube_env in ["NODE_TAINTS: team=ml", "AUTOSCALER_ENV_VARS: kube_reserved=cpu=lots", "{"] {
        assert_eq!(group_with(&fake, kube_env).await.template, None, "{kube_env}");
    }
}
