//! Plain instance groups.

use plimsoll::model::*;
use serde_json::json;

use super::{
    Fake,
    fake::{ZONES, because},
    group_id,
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
            "disks": [
                {"initializeParams": {"diskSizeGb": "500"}},
                {"boot": true, "initializeParams": {"diskSizeGb": "200"}},
            ],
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

#[tokio::test]
async fn a_prefix_applies_only_in_the_zone_that_is_configured() {
    let Some(fake) = Fake::new().await else { return };
    let config = fake.config("gce", BY_PREFIX);
    let file = config.runtime.cloud_config.as_ref().unwrap();
    let text = std::fs::read_to_string(file).unwrap();
    std::fs::write(file, text.replace("location = europe-west1", "local-zone = europe-west1-b"))
        .unwrap();
    let provider = fake.provider(&config).await;
    assert_eq!(names(&look(&*provider, &config).await), ["w-b"]);
    assert_conflict(provider.grow(&super::group_id("w-c"), 0, 1).await);
}

#[tokio::test]
async fn a_prefix_that_is_a_pattern_is_refused() {
    let Some(fake) = Fake::new().await else { return };
    let config = fake.config("gce", "node_group_auto_discovery: ['mig:namePrefix=w-.*,max=4']");
    assert_invalid(fake.try_provider(&config).await, "not a regular expression");
}

#[tokio::test]
async fn a_project_given_by_its_number_has_the_machines_of_its_nodes() {
    let Some(fake) = Fake::new().await else { return };
    fake.with(|project| {
        project.mig("w-b").resize("w-b", 2);
        project.settle();
    });
    let url = "projects/123456/zones/europe-west1-b/instanceGroupManagers/w-b";
    let config = fake.config("gce", &format!("nodes: ['0:9:{url}']"));
    let provider = fake.provider(&config).await;
    // A node too may spell the project as its own cloud-config does.
    let node = crate::node("gce://123456/europe-west1-b/w-b-002");
    let status = look_from(&*provider, &config, &[node]).await.groups.remove(0);
    let ids: Vec<_> = status.machines.iter().map(|machine| &*machine.id).collect();
    assert_eq!(ids, ["gce://shop/europe-west1-b/w-b-001", "gce://123456/europe-west1-b/w-b-002"]);
    provider.remove(&status.group.id, &victims(&status)).await.unwrap();
    assert_eq!(fake.with(|project| project.mig("w-b").target()), 0);
}

#[tokio::test]
async fn disks_and_the_other_variables_of_kube_env_shape_the_template() {
    let Some(fake) = Fake::new().await else { return };
    let kube_env = "KUBELET_TEST_ARGS: --v=2 --kube-reserved=cpu=1,ephemeral-storage=10Gi\n\
        AUTOSCALER_ENV_VARS: os=windows;extended_resources=example.com/fpga=2;\
        evictionHard=memory.available=1Gi,nodefs.available=50%;\
        autoscaling_options=scaledownunneededtime=90s\n";
    let group = group_with(&fake, kube_env).await;
    assert_eq!(group.options.unneeded_time, Some(Span::secs(90)));
    let template = group.template.unwrap();
    assert_labels(&template, &[(OS_LABEL, "windows")]);
    let Template { capacity, allocatable, .. } = template;
    assert_eq!((allocatable.cpu, allocatable.get("example.com/fpga")), (5000, 2));
    assert_eq!(capacity.memory - allocatable.memory, GIB);
    assert!((180 * GIB..200 * GIB).contains(&capacity.storage), "{capacity:?}");
    assert_eq!(allocatable.storage, capacity.storage / 2 - 10 * GIB);

    let blocked = group_with(&fake, "AUTOSCALER_ENV_VARS: BLOCK_EPH_STORAGE_BOOT_DISK=true").await;
    assert_eq!(blocked.template.unwrap().capacity.storage, 0);
}

#[tokio::test]
async fn a_template_that_can_no_longer_be_read_redefines_nothing() {
    let Some(fake) = Fake::new().await else { return };
    let config = fake.config("gce", BY_PREFIX);
    let provider = fake.provider(&config).await;
    let before = look(&*provider, &config).await.groups.remove(0).group;
    fake.with(|project| {
        project.mig("w-b").template = 2;
        project.refusal = Some(("instanceTemplates.get", "", 403, because("forbidden")));
    });
    // The group itself names the template, so that much is still known.
    let expected = Group { launches: vec!["t2".into()], ..before.clone() };
    assert_eq!(look(&*provider, &config).await.groups.remove(0).group, expected);
    fake.with(|project| project.mig("w-b").template = 3);
    fake.with(|project| project.refusal = None);
    assert_ne!(look(&*provider, &config).await.groups[0].group.revision, before.revision);
}

#[tokio::test]
async fn retry_after_is_waited_out_and_slows_the_polls() {
    let Some(fake) = Fake::new().await else { return };
    let config = fake.config("gce", &format!("nodes: ['0:9:{}']", group_id("w-b")));
    let provider = fake.provider(&config).await;
    let usual = provider.poll_gap_min();
    fake.with(|cloud| (cloud.retry_after, cloud.calls) = (Some("120"), vec![]));
    fake.set_fault(Some(crate::contract::Fault::Throttle));
    provider.reconfigure(&config.settings);
    assert!(provider.observe(&[]).await.unwrap_err().is_throttled());
    assert_eq!(provider.poll_gap_min(), usual * 2);

    fake.set_fault(None);
    assert!(provider.grow(&group_id("w-b"), 0, 1).await.unwrap_err().is_throttled());
    assert_eq!(fake.with(|cloud| cloud.calls.len()), 1);
}
