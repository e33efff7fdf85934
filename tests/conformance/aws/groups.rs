//! Finding and describing groups.

use std::sync::Arc;

use plimsoll::model::*;

use super::{Fake, connect, fake::Account, only_w};
use crate::{contract::World, stub::*};

const HINT: &str = "k8s.io/cluster-autoscaler/node-template";

const SPOT_MIX: &str = "<MixedInstancesPolicy><LaunchTemplate><Overrides>\
    <member><InstanceType>m5.xlarge</InstanceType></member>\
    <member><InstanceType>c5.xlarge</InstanceType></member></Overrides></LaunchTemplate>\
    <InstancesDistribution><OnDemandPercentageAboveBaseCapacity>0\
    </OnDemandPercentageAboveBaseCapacity></InstancesDistribution></MixedInstancesPolicy>";

#[tokio::test]
async fn named_groups_and_groups_with_every_tag_are_scaled() {
    let fake = Fake::sized(0).await;
    fake.with(|account| {
        account.add("both", 0).tag("enabled", "false").tag("cluster", "a");
        account.add("other", 0).tag("enabled", "true").tag("cluster", "b");
        account.add("half", 0).tag("cluster", "a");
        let narrow = account.add("narrow", 2).tag("enabled", "").tag("cluster", "a");
        (narrow.min, narrow.max) = (2, 4);
    });
    let config = config(
        "{nodes: ['1:3:w', '0:9:narrow', '0:1:missing'], \
          node_group_auto_discovery: ['asg:tag=enabled', 'asg:tag=cluster=a']}",
    );
    let seen = look(&*fake.provider(&config).await, &config).await;
    let bounds: Vec<_> =
        seen.groups.iter().map(|s| (&*s.group.id, s.group.min, s.group.max)).collect();
    assert_eq!(bounds, [("both", 0, 1000), ("narrow", 2, 4), ("w", 1, 3)]);
}

#[tokio::test]
async fn calls_grow_with_pages_and_not_with_nodes_or_looks() {
    let mut account = Account::default();
    let mut config = config("node_group_auto_discovery: ['asg:tag=ours']");
    for n in 0..130 {
        account.add(&format!("g{n}"), 5).tag("ours", "");
        config.runtime.nodes.push(format!("0:9:g{n}"));
    }
    let fake = Fake::start(account).await;
    let provider = fake.provider(&config).await;
    look(&*provider, &config).await;

    fake.with(|account| account.calls.clear());
    let seen = look(&*provider, &config).await;
    assert_eq!(seen.groups.iter().map(|status| status.machines.len()).sum::<usize>(), 650);
    // By name, 100 in two pages and 30 in one; by tag, three pages.
    assert_eq!(fake.with(|account| account.calls.clone()), ["DescribeAutoScalingGroups"; 6]);
}

#[tokio::test]
async fn tags_shape_the_template_and_bad_ones_are_skipped() {
    let fake = Fake::sized(0).await;
    fake.with(|account| {
        for (key, value) in [
            ("label/example.com/team", "data"),
            ("taint/dedicated", "data:NoSchedule"),
            ("taint/bare", ":NoExecute"),
            ("taint/broken", "NoSchedule"),
            ("resources/ephemeral-storage", "100G"),
            ("resources/example.com/fpga", "2"),
            ("resources/memory", "plenty"),
            ("autoscaling-options/scaledownunneededtime", "90s"),
            ("autoscaling-options/scaledownutilizationthreshold", "NaN"),
        ] {
            account.group("w").tag(&format!("{HINT}/{key}"), value);
        }
    });
    let group = look(&*fake.connect().await, &only_w()).await.groups.remove(0).group;
    let template = group.template.unwrap();
    for (key, value) in [
        ("example.com/team", "data"),
        (ZONE_LABEL, "eu-west-1a"),
        (INSTANCE_TYPE_LABEL, "m5.xlarge"),
        (ARCH_LABEL, "amd64"),
    ] {
        assert_eq!(template.labels.get(key).map(Text::as_str), Some(value));
    }
    let bare = Taint { effect: Effect::NoExecute, ..Taint::no_schedule("bare", "") };
    assert_eq!(template.taints, [bare, Taint::no_schedule("dedicated", "data")]);
    let room = [
        ("cpu", "4"),
        ("memory", "16Gi"),
        ("pods", "58"),
        ("ephemeral-storage", "100G"),
        ("example.com/fpga", "2"),
    ];
    assert_eq!(template.allocatable, Resources::parse(room).unwrap());
    let options = GroupOptions { unneeded_time: Some(Span::secs(90)), ..GroupOptions::default() };
    assert_eq!((group.options, group.spot), (options, false));
}

#[tokio::test]
async fn the_revision_follows_the_launch_template_and_not_the_size() {
    let fake = Fake::sized(0).await;
    let revision =
        async || look(&*fake.connect().await, &only_w()).await.groups.remove(0).group.revision;
    let first = revision().await;
    fake.resize(2).await;
    assert_eq!(revision().await, first);
    fake.with(|account| account.template_version += 1);
    assert_ne!(revision().await, first);
}

#[tokio::test]
async fn a_mixed_spot_group_has_its_smallest_shape_and_the_latest_price_in_its_zone() {
    let fake = Fake::sized(0).await;
    fake.with(|account| account.group("w").extra = SPOT_MIX);
    let group = look(&*fake.connect().await, &only_w()).await.groups.remove(0).group;
    assert_eq!((group.spot, group.price), (true, Some(Price::hourly(0.07))));
    assert_eq!(group.template.unwrap().capacity.memory, 8 * GIB);
}

#[tokio::test]
async fn missing_optional_permissions_leave_plain_scaling_working() {
    let fake = Fake::sized(1).await;
    fake.with(|account| {
        account.group("w").tag("plimsoll:blueprint", "").extra = SPOT_MIX;
        account.denied = vec!["DescribeSpotPriceHistory", "DescribeInstanceTypeOfferings"];
    });
    let mut config = only_w();
    config.runtime.cluster_name = Some("blue".into());
    config.settings.policy.cluster_autoscaling.enabled = true;
    let provider = fake.provider(&config).await;
    look(&*provider, &config).await;
    provider.grow(&"w".into(), 1, 2).await.unwrap();
    let seen = look(&*provider, &config).await;
    let GroupStatus { group, target, .. } = named(&seen, "w");
    assert_eq!((*target, group.spot, seen.catalog.len()), (2, true, 0));
    assert_eq!(group.price, Some(Price::hourly((0.192 + 0.17) / 2.0 * 0.35)));
    fake.with(|account| {
        assert_eq!(account.count("DescribeSpotPriceHistory"), 1);
        assert_eq!(account.count("DescribeInstanceTypeOfferings"), 1);
    });
}

#[tokio::test]
async fn the_catalogue_is_read_only_when_enabled_and_withdrawn_if_creation_is_denied() {
    let fake = Fake::sized(0).await;
    fake.with(|account| {
        account.group("w").tag("plimsoll:blueprint", "");
        account.denied.push("CreateAutoScalingGroup");
    });
    let mut config = config("{nodes: ['0:9:w'], cluster_name: blue}");
    let provider = fake.provider(&config).await;
    look(&*provider, &config).await;
    assert_eq!(fake.with(|account| account.count("DescribeInstanceTypeOfferings")), 0);

    config.settings.policy.cluster_autoscaling.enabled = true;
    let catalog = look(&*provider, &config).await.catalog;
    let [Offering { machine_type, zone, .. }] = catalog.try_into().unwrap();
    let spec = GroupSpec { name: "plimsoll-c5".into(), machine_type, zone, ..GroupSpec::default() };
    assert!(refusal(provider.create_group(&spec).await).message.contains("AccessDenied"));
    assert_eq!(provider.observe(&[]).await.unwrap().catalog, []);
}

#[tokio::test]
async fn a_weighted_group_is_reported_and_stalls_no_other() {
    let fake = Fake::sized(1).await;
    fake.with(|account| {
        account.add("weighted", 1).extra = "<DesiredCapacityType>vcpu</DesiredCapacityType>"
    });
    let config = config("nodes: ['0:9:w', '0:9:weighted']");
    let provider = fake.provider(&config).await;
    let seen = look(&*provider, &config).await;
    assert_eq!(names(&seen), ["w"]);
    assert!(seen.unreadable[0].1.contains("weights"), "{seen:?}");
    assert!(refusal(provider.grow(&"weighted".into(), 1, 2).await).message.contains("weights"));
}

#[tokio::test]
async fn lifecycle_states_map_to_machines_and_unknown_ones_count_as_running() {
    let fake = Fake::sized(5).await;
    let stages = ["Pending:Wait", "Standby", "Terminating:Wait", "Warmed:Stopped", "Novel"];
    fake.with(|account| {
        account
            .group("w")
            .instances
            .iter_mut()
            .zip(stages)
            .for_each(|(one, stage)| one.stage = stage);
    });
    let status = look(&*fake.connect().await, &only_w()).await.groups.remove(0);
    let states: Vec<_> = status.machines.into_iter().map(|machine| machine.state).collect();
    assert_eq!(states, [MachineState::Creating, MachineState::Deleting, MachineState::Running]);
}

#[tokio::test]
async fn machines_are_spelt_as_their_nodes_and_the_control_plane_is_left_alone() {
    let fake = Fake::sized(1).await;
    let provider = fake.connect().await;
    let node = crate::node("aws:////i-w-0001/more");
    let seen = provider.observe(std::slice::from_ref(&node)).await.unwrap();
    assert_eq!(seen.groups[0].machines[0].id, node.machine);

    let labels = [("node-role.kubernetes.io/control-plane", "")].into_iter().collect();
    let node = Arc::new(Node { labels, ..Node::clone(&node) });
    assert_eq!(provider.observe(&[node]).await.unwrap().groups, []);
}

#[tokio::test]
async fn service_overrides_win_in_their_region_only() {
    let (usual, preferred) = (Fake::sized(1).await, Fake::sized(2).await);
    let section = |n, service, region, url: &str| {
        format!(
            "[ServiceOverride \"{n}\"]\r\nService = {service}\r\nRegion={region}\r\nURL={url} ; why\r\n"
        )
    };
    let text = section(1, "ec2", "us-east-1", &usual.url)
        + &section(2, "autoscaling", "eu-west-1", &preferred.url)
        + &section(3, "ec2", "eu-west-1", &preferred.url);
    let mut config = only_w();
    config.runtime.cloud_config = Some(usual.file("cloud.conf", &format!("\u{feff}{text}")));
    let seen = look(&*usual.provider(&config).await, &config).await;
    assert_eq!((seen.groups[0].target, seen.groups[0].group.template.is_some()), (2, true));
    assert_eq!(usual.with(|account| account.calls.len()), 0);
}

#[tokio::test]
async fn bad_setups_name_their_cause() {
    let fake = Fake::sized(0).await;
    for (change, cause) in [
        ("{}", "no groups to scale"),
        ("node_group_auto_discovery: ['asg:name=w']", "asg:tag=key"),
        ("{nodes: ['0:1:w'], aws_interruption_queue: events}", "http or https URL"),
    ] {
        assert_invalid(connect(&fake.url, &config(change), TIMEOUT).await, cause);
    }
    let mut config = only_w();
    for (text, cause) in [
        ("[ServiceOverride \"1\"]\nService=ec2\nRegion=eu-west-1", "has no URL"),
        ("address: 127.0.0.1:1", "is not INI"),
        ("[Global", "see line"),
    ] {
        config.runtime.cloud_config = Some(fake.file("cloud.conf", text));
        assert_invalid(connect(&fake.url, &config, TIMEOUT).await, cause);
    }
    let mut config = only_w();
    config.settings.policy.cluster_autoscaling.enabled = true;
    assert_invalid(connect(&fake.url, &config, TIMEOUT).await, "--cluster-name");

    fake.with(|account| account.denied.push("DescribeAutoScalingGroups"));
    assert_invalid(connect(&fake.url, &only_w(), TIMEOUT).await, "AccessDenied");
}
