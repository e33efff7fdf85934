//! The provider against moto, whose replies we did not write. It is slow to start, so one serves all.

use plimsoll::model::*;

use super::moto::{Moto, texts};
use crate::stub::*;

pub const INTERRUPTION: &str = "EC2 Spot Instance Interruption Warning";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn templates_notices_and_created_groups_work_against_moto() {
    let Some(moto) = Moto::start().await else { return };
    templates_come_from_each_kind_of_source(&moto).await;
    each_notice_is_delivered_and_deleted(&moto).await;
    groups_are_created_from_a_blueprint_and_only_ours_are_deleted(&moto).await;
}

async fn templates_come_from_each_kind_of_source(moto: &Moto) {
    moto.add_template("plain", "m5.large", "").await;
    let second = "LaunchTemplateName=plain LaunchTemplateData.InstanceType=g4dn.xlarge \
        LaunchTemplateData.ImageId=ami-12345678 LaunchTemplateData.InstanceMarketOptions.MarketType=spot";
    moto.call("ec2", "CreateLaunchTemplateVersion", second).await;
    let older =
        "LaunchConfigurationName=older ImageId=ami-12345678 InstanceType=m6g.xlarge SpotPrice=0.1";
    moto.call("autoscaling", "CreateLaunchConfiguration", older).await;

    let template = "LaunchTemplate.LaunchTemplateName=plain LaunchTemplate.Version";
    moto.add_group("default", &format!("{template}=$Default")).await;
    moto.add_group("latest", &format!("{template}=$Latest")).await;
    moto.add_group("older", "LaunchConfigurationName=older").await;
    let mix = "MixedInstancesPolicy.LaunchTemplate";
    let base = format!(
        "{mix}.LaunchTemplateSpecification.LaunchTemplateName=plain \
         {mix}.LaunchTemplateSpecification.Version=1"
    );
    let (first, second) =
        (format!("{mix}.Overrides.member.1"), format!("{mix}.Overrides.member.2"));
    let types = format!("{base} {first}.InstanceType=r5.xlarge {second}.InstanceType=c5.2xlarge");
    moto.add_group("mixed", &types).await;
    let wanted = format!("{first}.InstanceRequirements");
    let attributes = format!("{base} {wanted}.VCpuCount.Min=16 {wanted}.MemoryMiB.Min=65536");
    moto.add_group("attributes", &attributes).await;

    let config = config("node_group_auto_discovery: ['asg:tag=ours=yes']");
    let seen = look(&*moto.provider(&config).await, &config).await;
    for (name, expected) in [
        ("default", (2, 8, 0, "amd64", false)),
        ("latest", (4, 16, 1, "amd64", true)),
        ("older", (4, 16, 0, "arm64", true)),
        ("mixed", (4, 16, 0, "amd64", false)),
        ("attributes", (16, 64, 0, "amd64", false)),
    ] {
        let group = &named(&seen, name).group;
        let Template { capacity, labels, .. } = group.template.as_ref().expect(name);
        let (arch, gpus) = (labels.get(ARCH_LABEL).unwrap().as_str(), capacity.get(NVIDIA_GPU));
        let found = (capacity.cpu / 1000, capacity.memory / GIB, gpus, arch, group.spot);
        assert_eq!(found, expected, "{name}");
        assert_eq!(group.price.is_some(), name != "attributes", "{name}");
    }
    // The VPC CNI's published limit for an m5.large.
    assert_eq!(named(&seen, "default").group.template.as_ref().unwrap().capacity.pods, 29);
    assert_eq!(seen.catalog, []);
}

async fn each_notice_is_delivered_and_deleted(moto: &Moto) {
    let queue = moto.add_queue().await;
    let mut config = config("nodes: ['0:9:default']");
    config.runtime.aws_interruption_queue = Some(queue.clone());
    let provider = moto.provider(&config).await;
    provider.grow(&"default".into(), 0, 3).await.unwrap();
    let machines = victims(&look(&*provider, &config).await.groups[0]);
    provider.remove(&"default".into(), &machines[2..]).await.unwrap();

    let instance = |index: usize| machines[index].machine.rsplit('/').next().unwrap();
    moto.announce(&queue, INTERRUPTION, instance(0)).await;
    moto.announce(&queue, "EC2 Instance Rebalance Recommendation", instance(1)).await;
    moto.announce(&queue, INTERRUPTION, instance(2)).await;
    moto.announce(&queue, INTERRUPTION, "i-not-seen-yet").await;
    moto.post(&queue, "not JSON").await;

    let batch = provider.notices().await.unwrap();
    let notice = |index: usize, kind| Notice { machine: machines[index].machine.clone(), kind };
    assert_eq!(
        batch.notices,
        [notice(0, NoticeKind::Interruption), notice(1, NoticeKind::Rebalance)]
    );
    assert_eq!(moto.backlog(&queue).await, 5);
    provider.acknowledge(&batch.receipts).await.unwrap();
    assert_eq!(moto.backlog(&queue).await, 1, "the unknown instance's notice comes again");
}

/// A blueprint with a subnet in each of two zones. Returns the subnet in `eu-west-1b`.
async fn add_blueprint(moto: &Moto) -> String {
    let vpc =
        texts(&moto.call("ec2", "CreateVpc", "CidrBlock=10.0.0.0/16").await, "vpcId").remove(0);
    let mut subnets = vec![];
    for (n, zone) in ["a", "b"].iter().enumerate() {
        let subnet =
            format!("VpcId={vpc} CidrBlock=10.0.{n}.0/24 AvailabilityZone=eu-west-1{zone}");
        subnets.push(texts(&moto.call("ec2", "CreateSubnet", &subnet).await, "subnetId").remove(0));
    }
    let blueprint = format!(
        "LaunchTemplate.LaunchTemplateName=plain LaunchTemplate.Version=1 VPCZoneIdentifier={} \
         Tags.member.2.Key=plimsoll:blueprint Tags.member.2.Value=yes",
        subnets.join(",")
    );
    moto.add_group("blueprint", &blueprint).await;
    subnets.remove(1)
}

async fn groups_are_created_from_a_blueprint_and_only_ours_are_deleted(moto: &Moto) {
    let subnet = add_blueprint(moto).await;
    let plain = config("{cluster_name: blue, nodes: ['0:9:blueprint']}");
    let mut creating = plain.clone();
    creating.settings.policy.cluster_autoscaling.enabled = true;
    creating.settings.policy.spot_instances.enabled = Some(true);
    let provider = moto.provider(&plain).await;
    let catalog = look(&*provider, &creating).await.catalog;
    assert!(catalog.iter().all(|offering| offering.family.starts_with(['c', 'm', 'r'])));
    assert!(catalog.iter().all(|offering| !offering.family.ends_with('g')), "the image is amd64");

    let spec = GroupSpec {
        name: "plimsoll-c5".into(),
        machine_type: "c5.xlarge".into(),
        zone: Some("eu-west-1b".into()),
        spot: true,
        labels: [("team", "data")].into_iter().collect(),
        taints: vec![Taint::no_schedule("team", "data")],
        max: 7,
    };
    let is_chosen =
        |o: &&Offering| o.machine_type == spec.machine_type && o.zone == spec.zone && o.spot;
    let offering = catalog.iter().find(is_chosen).unwrap();
    for _ in 0..2 {
        provider.create_group(&spec).await.unwrap();
    }
    let described = moto.describe("plimsoll-c5-blue").await;
    assert_eq!(texts(&described, "VPCZoneIdentifier"), [subnet]);
    assert!(texts(&described, "Value").contains(&"team=data:NoSchedule".into()), "{described}");

    // A new process with no journal, which no longer creates groups, still knows its own.
    let provider = moto.provider(&plain).await;
    let seen = look(&*provider, &plain).await;
    let group = &named(&seen, "plimsoll-c5-blue").group;
    assert_eq!((group.created_as.as_ref(), group.min, group.max), (Some(&spec.name), 0, 7));
    assert_eq!((group.spot, group.price), (true, offering.price));
    let labels = offering.template.labels.with([("team", "data")]);
    let promised = Template { labels, taints: spec.taints.clone(), ..offering.template.clone() };
    assert_eq!(group.template, Some(promised));

    let neighbour = config("{cluster_name: green, node_group_auto_discovery: ['asg:tag=ours']}");
    refusal(moto.provider(&neighbour).await.delete_group(&group.id).await);
    refusal(provider.delete_group(&"blueprint".into()).await);
    let long = GroupSpec {
        name: "plimsoll-long".into(),
        labels: [("a", "b".repeat(300))].into_iter().collect(),
        ..spec.clone()
    };
    assert!(refusal(provider.create_group(&long).await).message.contains("256"));

    provider.grow(&group.id, 0, 1).await.unwrap();
    assert_conflict(provider.delete_group(&group.id).await);
    let machines = victims(named(&look(&*provider, &plain).await, &group.id));
    provider.remove(&group.id, &machines).await.unwrap();
    for _ in 0..2 {
        provider.delete_group(&group.id).await.unwrap();
    }
    assert_eq!(names(&look(&*provider, &plain).await), ["blueprint"]);
}
