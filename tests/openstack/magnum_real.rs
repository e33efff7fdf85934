//! The `magnum` provider against the real Keystone and Magnum, which start once for all of it.

use std::fs;

use plimsoll::{
    cloud::{CloudError, SetupError},
    config::Config,
    model::*,
};

use crate::{
    contract::World,
    real::OpenStack,
    support::{assert_refused, assert_says, trials},
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_real_keystone_and_magnum_scale_a_cluster() {
    let Some(cloud) = OpenStack::start().await else { return };
    Box::pin(crate::magnum_daemon::run(&cloud)).await;
    Box::pin(a_private_authority_must_be_named(&cloud)).await;
    Box::pin(bad_settings_name_their_cause_and_remedy(&cloud)).await;
    Box::pin(an_empty_group_has_its_flavors_shape_and_its_own_labels(&cloud)).await;
    Box::pin(only_our_own_empty_groups_are_deleted(&cloud)).await;
    trials!(cloud.reset().await => without faults);
}

/// The trust's cloud-config, with more lines that win over its own.
fn config_with(cloud: &OpenStack, lines: &str) -> Config {
    let (mut config, file) = (cloud.config(), cloud.file("changed"));
    fs::write(&file, fs::read_to_string(cloud.file("cloud-config")).unwrap() + lines).unwrap();
    config.runtime.cloud_config = Some(file);
    config
}

async fn refusal(cloud: &OpenStack, config: &Config) -> String {
    match cloud.connect_with(config, &[]).await.err() {
        Some(SetupError::Invalid(message)) => message,
        other => panic!("not refused: {other:?}"),
    }
}

async fn a_private_authority_must_be_named(cloud: &OpenStack) {
    let url = format!("auth-url={}\n", cloud.fact("keystone_tls"));
    assert_says(refusal(cloud, &config_with(cloud, &url)).await, "ca-file");
    for line in [format!("ca-file={}", cloud.pki.ca().display()), "tls-insecure=true".into()] {
        let lines = format!("{url}os-endpoint-type=internalURL\n{line}");
        cloud.connect_with(&config_with(cloud, &lines), &[]).await.expect(&line);
    }
}

async fn bad_settings_name_their_cause_and_remedy(cloud: &OpenStack) {
    let message = refusal(cloud, &config_with(cloud, "password=hunter2")).await;
    assert!(message.contains("check the user, password") && !message.contains("hunter2"));
    assert_says(refusal(cloud, &config_with(cloud, "region=Two")).await, "public in RegionOne");
    for (cluster, nodes, fault) in [
        ("twin", "0:1:batch", "the cluster's ID"),
        ("nobody", "0:1:batch", "no cluster \"nobody\""),
        (cloud.fact("cluster_id"), "0:1:bach", "it has default-worker, batch, gpu"),
        ("demo", "1:3:default-master", "control plane is never scaled"),
        ("demo", "3:1:batch", "min is above max"),
        ("demo", "6:9:batch", "minimum of 6, above its maximum of 5"),
    ] {
        let mut config = cloud.config();
        (config.runtime.cluster_name, config.runtime.nodes) =
            (Some(cluster.into()), vec![nodes.into()]);
        assert_says(refusal(cloud, &config).await, fault);
    }
}

async fn an_empty_group_has_its_flavors_shape_and_its_own_labels(cloud: &OpenStack) {
    let seen = cloud.connect().await.observe(&[]).await.unwrap();
    let gpu = seen.groups.iter().find(|status| status.group.id.starts_with("gpu-")).unwrap();
    let Template { capacity, labels, taints, .. } = gpu.group.template.as_ref().unwrap();
    assert_eq!((capacity.cpu, capacity.memory, capacity.gpus()), (8000, 32 * GIB, 1));
    assert_eq!(labels.get("accelerator").unwrap(), "t4");
    assert_eq!(*taints, [Taint::no_schedule("gpu", "")]);
    assert_eq!((seen.groups.len(), gpu.group.max, &gpu.group.removal_refused), (2, 2, &None));
}

async fn only_our_own_empty_groups_are_deleted(cloud: &OpenStack) {
    let spec = GroupSpec {
        name: "plimsoll-team".into(),
        machine_type: "m1.small".into(),
        zone: Some("az2".into()),
        labels: [("team", "a")].into_iter().collect(),
        taints: vec![Taint::no_schedule("team", "a")],
        max: 3,
        ..GroupSpec::default()
    };
    let provider = cloud.connect().await;
    for _ in 0..2 {
        provider.create_group(&spec).await.unwrap();
    }
    cloud.until_size(&spec.name, 0).await;

    // A new provider, whose discovery does not even cover it, knows it by its mark.
    let mut config = cloud.config();
    config.runtime.node_group_auto_discovery = vec!["magnum:role=none".into()];
    let provider = cloud.connect_with(&config, &[]).await.unwrap();
    let Group { id, created_as, zones, max, template, .. } =
        provider.observe(&[]).await.unwrap().groups.remove(0).group;
    assert_eq!((created_as.as_ref(), zones, max), (Some(&spec.name), vec!["az2".into()], 3));
    assert_eq!(template.unwrap().taints, spec.taints);

    assert_refused(provider.delete_group(&cloud.group()).await, "not created by Plimsoll");
    provider.grow(&id, 0, 1).await.unwrap();
    assert!(matches!(provider.delete_group(&id).await, Err(CloudError::Conflict(_))));
    cloud.until_size(&spec.name, 1).await;
    let machine = provider.observe(&[]).await.unwrap().groups.remove(0).machines.remove(0).id;
    provider.remove(&id, &[plimsoll::cloud::Victim { machine, node: None }]).await.unwrap();
    cloud.until_size(&spec.name, 0).await;
    for _ in 0..2 {
        provider.delete_group(&id).await.unwrap();
    }
    cloud.at_rest(&spec.name, |group| group.is_null()).await;
}
