//! What a group's next node is expected to be like.

use std::sync::Arc;

use plimsoll::model::*;
use serde_json::json;

use super::{Fake, fake::ZONE, mix, only_w};
use crate::{contract::World, stub::*};

/// A ready node with the label `team=a` and a taint to match, and 7 GiB for pods.
fn node(instance: &str, instance_type: &str, pods: i64) -> Node {
    let room =
        Resources { cpu: 1930, memory: 7 * GIB, storage: 17 * GIB, pods, ..Resources::default() };
    let labels = [("team", "a"), (INSTANCE_TYPE_LABEL, instance_type), (HOSTNAME_LABEL, instance)];
    Node {
        labels: labels.into_iter().collect(),
        taints: vec![Taint::no_schedule("team", "a")],
        capacity: room.clone(),
        allocatable: room,
        ..Node::clone(&crate::node(&format!("aws:///{ZONE}/{instance}")))
    }
}

async fn group(fake: &Fake, nodes: impl IntoIterator<Item = Node>) -> Group {
    let nodes: Vec<_> = nodes.into_iter().map(Arc::new).collect();
    look_from(&*fake.connect().await, &only_w(), &nodes).await.groups.remove(0).group
}

async fn template(fake: &Fake, nodes: impl IntoIterator<Item = Node>) -> Template {
    group(fake, nodes).await.template.unwrap()
}

#[tokio::test]
async fn a_new_version_keeps_what_the_groups_nodes_agree_on() {
    let fake = Fake::sized(2).await;
    fake.with(|account| account.template_version += 1);
    let mut nodes = ["i-w-0001", "i-w-0002"].map(|id| node(id, "m5.xlarge", 58));
    nodes[0].labels = nodes[0].labels.with([("by-hand", "yes")]);
    for node in &mut nodes {
        node.taints.push(Taint::no_schedule(CORDON_TAINT, ""));
    }
    let seen = group(&fake, nodes.clone()).await;
    assert_eq!(seen.revision, group(&fake, []).await.revision, "nodes redefine nothing");
    let taught = seen.template.unwrap();
    assert_labels(&taught, &[("team", "a")]);
    assert_eq!([HOSTNAME_LABEL, "by-hand"].map(|key| taught.labels.get(key)), [None; 2]);
    assert_eq!(taught.taints, [Taint::no_schedule("team", "a")]);
    assert_eq!(taught.allocatable, nodes[0].allocatable);

    // What the group itself says wins, and the sizes of a former type and disk do not count.
    fake.with(|account| {
        let asg = account.group("w").tag("k8s.io/cluster-autoscaler/node-template/label/team", "b");
        asg.extra = mix(&["m5.4xlarge"], "");
        account.template_data = "<blockDeviceMappingSet><item><deviceName>/dev/xvda</deviceName>\
            <ebs><volumeSize>200</volumeSize></ebs></item></blockDeviceMappingSet>";
    });
    let edited = template(&fake, nodes).await;
    assert_labels(&edited, &[("team", "b")]);
    assert_eq!((edited.taints, edited.allocatable.cpu), (vec![], 16_000));
    assert_eq!(edited.allocatable.storage, 180 * GIB);
}

#[tokio::test]
async fn a_launch_template_that_can_no_longer_be_read_redefines_nothing() {
    let fake = Fake::sized(0).await;
    let provider = fake.connect().await;
    let before = look(&*provider, &only_w()).await.groups.remove(0).group;
    fake.with(|account| {
        account.group("w").version = Some(2);
        account.denied.push("DescribeLaunchTemplateVersions");
    });
    // The group itself names the version, so that much is still known.
    let expected = Group { launches: vec!["lt-1:2".into()], ..before };
    assert_eq!(look(&*provider, &only_w()).await.groups.remove(0).group, expected);
}

#[tokio::test]
async fn a_mixed_group_learns_from_any_of_its_types_and_is_named_after_its_smallest() {
    let fake = Fake::sized(1).await;
    fake.with(|account| {
        account.group("w").extra = mix(&["m5.4xlarge", "t3.medium", "m5a.large"], "")
    });
    let template = template(&fake, [node("i-w-0001", "m5a.large", 29)]).await;
    assert_labels(&template, &[("team", "a"), (INSTANCE_TYPE_LABEL, "t3.medium")]);
    let Resources { cpu, memory, pods, .. } = template.allocatable;
    assert_eq!((cpu, memory, pods), (1930, 4 * GIB, 17));
}

#[tokio::test]
async fn a_type_holds_the_pods_that_it_has_addresses_for_unless_nodes_show_more() {
    let fake = Fake::sized(0).await;
    for (name, others, pods) in [
        ("m5.large", None, 29),
        ("t3.medium", Some(29), 17),
        ("t3.medium", Some(250), 250),
        ("m5.4xlarge", None, 110),
    ] {
        fake.with(|account| account.group("w").extra = mix(&[name], ""));
        let elsewhere = others.map(|pods| node("i-other", "m5.large", pods));
        assert_eq!(template(&fake, elsewhere).await.allocatable.pods, pods, "{name} {others:?}");
    }
}

#[tokio::test]
async fn devices_have_the_names_that_their_plug_ins_give_them() {
    let fake = Fake::sized(0).await;
    let efa = "<networkInterfaceSet><item><interfaceType>efa</interfaceType></item>\
        <item><interfaceType>efa-only</interfaceType></item><item><deviceIndex>2</deviceIndex></item>\
        </networkInterfaceSet>";
    for (name, data, devices) in [
        ("inf2.xlarge", "", vec![("aws.amazon.com/neuron", 1), ("aws.amazon.com/neuroncore", 2)]),
        ("g6f.large", "", vec![(NVIDIA_GPU, 1)]),
        ("dl1.24xlarge", efa, vec![("habana.ai/gaudi", 8), ("vpc.amazonaws.com/efa", 2)]),
    ] {
        fake.with(|account| {
            account.group("w").extra = mix(&[name], "");
            account.template_data = data;
        });
        let found = template(&fake, []).await.allocatable.extended;
        assert_eq!(found, devices.into_iter().map(|(name, count)| (name.into(), count)).collect());
    }
}

async fn managed() -> Fake {
    let fake = Fake::sized(0).await;
    fake.with(|account| {
        account.group("w").tag("eks:cluster-name", "blue").tag("eks:nodegroup-name", "gpu");
        let nodegroup = json!({
            "nodegroupName": "gpu",
            "capacityType": "SPOT",
            "amiType": "WINDOWS_CORE_2022_x86_64",
            "diskSize": 50,
            "labels": {"role": "gpu", "team": "a"},
            "taints": [{"key": "gpu", "effect": "NO_SCHEDULE"}],
            "tags": {"k8s.io/cluster-autoscaler/node-template/resources/example.com/fpga": "2"},
        });
        account.nodegroups.insert("gpu".into(), nodegroup);
    });
    fake
}

#[tokio::test]
async fn an_empty_managed_node_group_is_what_eks_says() {
    let fake = managed().await;
    fake.with(|account| {
        account.group("w").tag("k8s.io/cluster-autoscaler/node-template/label/team", "b");
    });
    let provider = fake.connect().await;
    look(&*provider, &only_w()).await;
    let found = look(&*provider, &only_w()).await.groups.remove(0).group.template.unwrap();
    assert_eq!(fake.with(|account| account.count("DescribeNodegroup")), 1);
    let capacity_type = ("eks.amazonaws.com/capacityType", "SPOT");
    assert_labels(&found, &[("role", "gpu"), ("team", "b"), capacity_type, (OS_LABEL, "windows")]);
    assert_eq!(found.taints, [Taint::no_schedule("gpu", "")]);
    // EKS reserves 80m of four cores, and 1 GiB of the disk beside the tenth for evictions.
    let room = found.allocatable;
    assert_eq!((room.cpu, room.storage, room.get("example.com/fpga")), (3920, 44 * GIB, 2));

    fake.with(|account| {
        let nodegroup = json!({"amiType": "BOTTLEROCKET_x86_64", "labels": null, "taints": null});
        account.nodegroups.insert("gpu".into(), nodegroup);
        account.template_data = "<blockDeviceMappingSet>\
            <item><deviceName>/dev/xvda</deviceName><ebs><volumeSize>4</volumeSize></ebs></item>\
            <item><deviceName>/dev/xvdb</deviceName><ebs><volumeSize>80</volumeSize></ebs></item>\
            </blockDeviceMappingSet>";
    });
    assert_eq!(template(&fake, []).await.capacity.storage, 80 * GIB);
}

#[tokio::test]
async fn a_managed_node_group_is_scaled_without_the_right_to_describe_it() {
    let fake = managed().await;
    fake.with(|account| account.denied.push("DescribeNodegroup"));
    assert_labels(&template(&fake, []).await, &[("eks.amazonaws.com/nodegroup", "gpu")]);
}

#[tokio::test]
async fn a_blueprint_whose_tags_would_stop_its_launches_is_not_used() {
    let exposed =
        "<metadataOptions><instanceMetadataTags>enabled</instanceMetadataTags></metadataOptions>";
    for (data, key, offerings) in [
        (exposed, "kubernetes.io/cluster/blue", 0),
        (exposed, "cluster", 1),
        ("", "kubernetes.io/cluster/blue", 1),
    ] {
        let fake = Fake::sized(0).await;
        fake.with(|account| {
            account.group("w").tag("plimsoll:blueprint", "").tag(key, "owned");
            account.template_data = data;
        });
        let mut config = config("{nodes: ['0:9:w'], cluster_name: blue}");
        config.settings.policy.cluster_autoscaling.enabled = true;
        let catalog = look(&*fake.provider(&config).await, &config).await.catalog;
        assert_eq!(catalog.len(), offerings, "{data} {key}");
        for Offering { price, template, .. } in catalog {
            assert_eq!((price, template.allocatable.pods), (Some(Price::hourly(0.17)), 58));
        }
    }
}
