//! The `magnum` provider against the fake, for what the real services here cannot do.

use std::time::Duration;

use plimsoll::{cloud::openstack, model::*};
use serde_json::json;

use crate::{
    contract::{self, World},
    fake::{Driver, Fake, Group, HeatNames},
    support::{assert_refused, assert_says, environment, failures, victim},
};

async fn with_nodes(driver: Driver, count: u32) -> Fake {
    Fake::start(driver, [Group::new("w", 0, 10, count)]).await
}

async fn look(fake: &Fake, provider: &dyn plimsoll::cloud::Provider) -> Observation {
    provider.observe(&fake.settle().await.nodes).await.unwrap()
}

contract::conformance!(with_heat, Some(with_nodes(Driver::Heat, 0).await));
contract::conformance!(without_heat, Some(with_nodes(Driver::ClusterApi, 0).await));

#[tokio::test]
async fn discovery_reads_each_groups_own_bounds_across_pages() {
    let mut groups =
        ["master", "a", "unbounded", "other", "b"].map(|name| Group::new(name, 1, 3, 1));
    (groups[0].role, groups[2].max, groups[3].role) = ("master", None, "other");
    let fake = Fake::start(Driver::Heat, groups).await;
    let seen = look(&fake, &*fake.connect().await).await;
    let found =
        seen.groups.iter().map(|GroupStatus { group, .. }| (&*group.id, group.min, group.max));
    assert_eq!(found.collect::<Vec<_>>(), [("a-00000002", 1, 3), ("b-00000005", 1, 3)]);
    assert_eq!((seen.cloud.quota.machines, seen.cloud.quota.cores), (Some(95), None));
    assert_eq!(seen.catalog, []);

    let labels = &seen.groups[0].group.template.as_ref().unwrap().labels;
    for (key, value) in [
        ("magnum.openstack.org/nodegroup", Some("a")),
        (ZONE_LABEL, Some("az1")),
        (REGION_LABEL, Some("north")),
        ("kube_tag", None),
    ] {
        assert_eq!(labels.get(key).map(Text::as_str), value, "{key}");
    }
}

#[tokio::test]
async fn a_revoked_token_is_replaced_once() {
    let fake = with_nodes(Driver::Heat, 1).await;
    let provider = fake.connect().await;
    fake.cloud().logins = 7;
    assert_eq!(look(&fake, &*provider).await.groups[0].machines.len(), 1);
    assert_eq!(fake.cloud().logins, 8);
}

#[tokio::test]
async fn what_a_magnum_is_too_old_for_is_named() {
    let fake = with_nodes(Driver::Heat, 1).await;
    fake.cloud().max_minor = 8;
    assert_says(fake.connect_with(&fake.config()).await.err().unwrap(), "node groups need 1.9");

    fake.cloud().max_minor = 9;
    let provider = fake.connect().await;
    assert_eq!(look(&fake, &*provider).await.groups[0].group.min, 1);
    let taints = vec![Taint::no_schedule("a", "b")];
    let spec = GroupSpec { name: "plimsoll-a".into(), taints, ..GroupSpec::default() };
    assert_refused(provider.create_group(&spec).await, "version 1.14");
}

#[tokio::test]
async fn the_catalogue_follows_the_policy_and_leaves_out_what_cannot_boot() {
    let fake = with_nodes(Driver::Heat, 1).await;
    let (provider, mut config) = (fake.connect().await, fake.config());
    config.settings.policy.cluster_autoscaling.enabled = true;
    provider.reconfigure(&config.settings);
    let catalog = look(&fake, &*provider).await.catalog;
    let in_zone = catalog.iter().filter(|offer| offer.zone.as_deref() == Some("az1"));
    let types: Vec<_> = in_zone.map(|offer| (&*offer.machine_type, &*offer.family)).collect();
    assert_eq!(types, [("m1.medium", "m1"), ("m1.xlarge", "m1")]);
}

#[tokio::test]
async fn a_resize_that_magnum_would_drop_or_has_dropped_is_not_taken_for_done() {
    let fake = with_nodes(Driver::Heat, 1).await;
    let provider = fake.connect().await;
    fake.cloud().cluster_status = "CREATE_FAILED";
    assert_refused(provider.grow(&fake.group(), 1, 2).await, "CREATE_FAILED");
    assert_eq!(fake.cloud().resizes, []);

    fake.cloud().cluster_status = "UPDATE_FAILED";
    fake.cloud().drops_resizes = true;
    assert_says(provider.grow(&fake.group(), 1, 2).await.unwrap_err(), "has not carried it out");
}

#[tokio::test]
async fn a_second_removal_repeats_the_names_that_heat_has_not_acted_on() {
    let fake = with_nodes(Driver::Heat, 4).await;
    let (provider, nodes) = (fake.connect().await, fake.settle().await.nodes);
    for node in &nodes[..2] {
        provider.remove(&fake.group(), &[victim(node)]).await.unwrap();
    }
    assert_eq!(fake.settle().await.nodes, nodes[2..]);
}

#[tokio::test]
async fn a_removal_repeated_after_a_restart_lowers_the_size_once() {
    for driver in [Driver::Heat, Driver::ClusterApi] {
        let fake = with_nodes(driver, 3).await;
        fake.cloud().removals_linger = true;
        let nodes = fake.settle().await.nodes;
        for _ in 0..2 {
            let provider = fake.connect().await;
            look(&fake, &*provider).await;
            provider.remove(&fake.group(), &[victim(&nodes[1])]).await.unwrap();
        }
        fake.cloud().removals_linger = false;
        assert_eq!(fake.settle().await.nodes, [nodes[0].clone(), nodes[2].clone()], "{driver:?}");
    }
}

#[tokio::test]
async fn a_member_whose_server_heat_cannot_name_stops_the_group() {
    let fake = with_nodes(Driver::Heat, 2).await;
    let (provider, nodes) = (fake.connect().await, fake.settle().await.nodes);
    fake.cloud().heat_names = HeatNames::OnlyInTheNestedList;
    assert_eq!(look(&fake, &*provider).await.groups[0].machines[1].id, nodes[1].machine);

    fake.cloud().heat_names = HeatNames::Nowhere;
    assert_says(&look(&fake, &*provider).await.unreadable[0].1, "which server is member 0");
    assert_refused(provider.remove(&fake.group(), &[victim(&nodes[0])]).await, "left alone");
    assert_eq!(fake.cloud().resizes, []);
}

#[tokio::test]
async fn a_server_that_a_listing_misses_is_not_taken_for_dead() {
    for driver in [Driver::Heat, Driver::ClusterApi] {
        let fake = with_nodes(driver, 1).await;
        let servers = fake.cloud().groups[0].server_ids();
        fake.cloud().unlisted = servers;
        let seen = look(&fake, &*fake.connect().await).await;
        assert_eq!(seen.groups[0].machines[0].state, MachineState::Running, "{driver:?}");
    }
}

#[tokio::test]
async fn without_heat_a_node_that_lost_its_server_is_named_when_its_place_is_given_up() {
    let fake = with_nodes(Driver::ClusterApi, 3).await;
    let (provider, nodes) = (fake.connect().await, fake.settle().await.nodes);
    let dead = fake.cloud().groups[0].server_ids().remove(1);
    fake.cloud().servers.remove(&dead);
    assert_eq!(provider.observe(&nodes).await.unwrap().groups[0].machines.len(), 2);
    provider.cancel(&fake.group(), 3, 2).await.unwrap();
    assert_eq!(fake.cloud().resizes[0].names, [dead]);
    assert_eq!(fake.settle().await.nodes, [nodes[0].clone(), nodes[2].clone()]);
}

#[tokio::test]
async fn without_heat_a_full_quota_is_reported_though_magnum_is_silent() {
    let fake = with_nodes(Driver::ClusterApi, 2).await;
    fake.cloud().instances_max = 3;
    let provider = fake.connect().await;
    provider.grow(&fake.group(), 2, 5).await.unwrap();
    let is_short = async || {
        let shortfall = look(&fake, &*provider).await.groups.remove(0).shortfall;
        shortfall.is_some_and(|failure| failure.class == FailureClass::Quota)
    };
    testbed::until_async("the shortfall", is_short).await;
    let nodes = fake.settle().await.nodes;
    assert_refused(provider.remove(&fake.group(), &[victim(&nodes[0])]).await, "unfinished");
    provider.cancel(&fake.group(), 5, 3).await.unwrap();
    assert_eq!(fake.settle().await.nodes, nodes);
}

#[tokio::test]
async fn without_heat_nothing_shrinks_unnamed_while_a_node_could_be_picked() {
    let fake = with_nodes(Driver::ClusterApi, 2).await;
    fake.cloud().launches_left = 0;
    let provider = fake.connect().await;
    provider.grow(&fake.group(), 2, 3).await.unwrap();
    let mut nodes = fake.settle().await.nodes;
    std::sync::Arc::make_mut(&mut nodes[0]).ready = false;
    let seen = provider.observe(&nodes).await.unwrap();
    let (failed, _) = failures(&seen.groups[0]).remove(0);
    assert_refused(provider.remove(&fake.group(), &[failed]).await, "not Ready");

    // Neither a label nor a name says that this node is the group's.
    let renamed = fake.cloud().groups[0].server_ids().remove(0);
    fake.cloud().servers.get_mut(&renamed).unwrap().name = "pet".into();
    std::sync::Arc::make_mut(&mut nodes[0]).labels = Labels::default();
    provider.observe(&nodes).await.unwrap();
    assert_refused(provider.cancel(&fake.group(), 3, 2).await, "which group");
    assert_eq!(fake.cloud().resizes.len(), 1);
}

#[tokio::test]
async fn a_driver_that_ignores_names_or_resizes_is_sent_to_the_other_provider() {
    let fake = with_nodes(Driver::Helm, 2).await;
    let provider = fake.connect().await;
    let group = look(&fake, &*provider).await.groups.remove(0).group;
    assert_says(group.removal_refused.unwrap(), "--cloud-provider=clusterapi");
    let node = victim(&fake.settle().await.nodes[1]);
    assert_refused(provider.remove(&fake.group(), &[node]).await, "magnum-capi-helm");
    assert_eq!(fake.cloud().resizes, []);

    fake.cloud().cluster_labels = json!({"auto_scaling_enabled": "True"});
    let error = fake.connect_with(&fake.config()).await.err().unwrap();
    assert_says(error, "--cloud-provider=clusterapi");
}

#[tokio::test]
async fn auto_scaling_enabled_is_read_as_each_driver_reads_it() {
    for (driver, of_cluster, of_template, ignores_resizes) in [
        (Driver::ClusterApi, Some("1"), None, true),
        (Driver::ClusterApi, Some(" Yes"), None, true),
        (Driver::ClusterApi, None, Some("true"), false),
        (Driver::Helm, None, Some("on"), true),
        (Driver::Helm, Some("no"), Some("true"), false),
        (Driver::Heat, Some("true"), None, false),
    ] {
        let fake = with_nodes(driver, 1).await;
        fake.cloud().cluster_labels = json!({"auto_scaling_enabled": of_cluster});
        fake.cloud().template_labels = json!({"auto_scaling_enabled": of_template});
        let is_refused = fake.connect_with(&fake.config()).await.is_err();
        assert_eq!(is_refused, ignores_resizes, "{driver:?} {of_cluster:?} {of_template:?}");
    }
}

#[tokio::test]
async fn heat_removes_the_named_member_though_its_map_lacks_the_server() {
    let fake = with_nodes(Driver::Heat, 3).await;
    fake.cloud().heat_names = HeatNames::OnlyInTheNestedList;
    let nodes = fake.settle().await.nodes;
    fake.connect().await.remove(&fake.group(), &[victim(&nodes[0])]).await.unwrap();
    assert_eq!(fake.settle().await.nodes, nodes[1..]);
}

#[tokio::test]
async fn what_would_stop_a_removal_is_told_before_any_drain() {
    let fake = with_nodes(Driver::ClusterApi, 2).await;
    let provider = fake.connect().await;
    let refusal = async || look(&fake, &*provider).await.groups.remove(0).group.removal_refused;
    assert_eq!(refusal().await, None);
    fake.cloud().cluster_status = "CREATE_FAILED";
    assert_says(refusal().await.unwrap(), "CREATE_FAILED");

    fake.cloud().cluster_status = "UPDATE_COMPLETE";
    fake.cloud().instances_max = 2;
    fake.resize(3).await;
    assert_says(refusal().await.unwrap(), "unfinished");

    // A refusal would now keep the failed server from being cleared.
    fake.cloud().instances_max = 3;
    fake.cloud().launches_left = 0;
    assert_eq!(refusal().await, None);
}

#[tokio::test]
async fn a_limit_that_nova_does_not_enforce_stops_no_order() {
    let fake = with_nodes(Driver::Heat, 0).await;
    let id = fake.cloud().add_server_group("workers", "soft-anti-affinity");
    fake.cloud().groups[0].server_group = Some(id);
    fake.cloud().registers_only_servers = true;
    fake.resize(1).await;
    let seen = look(&fake, &*fake.connect().await).await;
    assert_eq!(seen.cloud.quota, Quota { machines: Some(99), cores: None, memory: None });
    assert_eq!(seen.groups[0].group.server_group.as_ref().unwrap().members_max, None);

    let switched_off = environment(&[("OS_IGNORE_QUOTA", "true")]);
    let provider = openstack::connect_in(&switched_off, &fake.config()).await.unwrap();
    assert_eq!(look(&fake, &*provider).await.cloud.quota, Quota::default());
}

#[tokio::test]
async fn the_default_boot_volume_is_learned_from_a_node() {
    for (boots_from_volume, gib, bootable) in [(false, 40, 2), (true, 60, 3)] {
        let fake = with_nodes(Driver::Heat, 1).await;
        fake.cloud().boots_from_volume = boots_from_volume;
        let mut config = fake.config();
        config.settings.policy.cluster_autoscaling.enabled = true;
        let mut nodes = fake.settle().await.nodes;
        std::sync::Arc::make_mut(&mut nodes[0]).capacity.storage = 60 * GIB;
        let seen = fake.connect_with(&config).await.unwrap().observe(&nodes).await.unwrap();
        assert_eq!(seen.groups[0].group.template.as_ref().unwrap().capacity.storage, gib * GIB);
        assert_eq!(seen.catalog.iter().filter(|offer| offer.zone.is_none()).count(), bootable);
    }
}

#[tokio::test]
async fn polls_keep_half_a_scan_interval_apart() {
    let fake = with_nodes(Driver::Heat, 1).await;
    let mut config = fake.config();
    for (scan_interval, gap) in [(10, 5), (600, 15)] {
        config.settings.scan_interval = Span::secs(scan_interval);
        let provider = fake.connect_with(&config).await.unwrap();
        assert_eq!(provider.poll_gap_min(), Duration::from_secs(gap));
    }
}

#[tokio::test]
async fn the_member_quota_is_shared_with_strangers_and_scoped_to_the_server_group() {
    let fake = with_nodes(Driver::Heat, 0).await;
    let id = fake.cloud().add_server_group("workers", "soft-anti-affinity");
    fake.cloud().groups[0].server_group = Some(id.clone());
    fake.cloud().members_max = 3;
    fake.cloud().launch("stranger", "m1.medium", Some(&id)).unwrap();
    let provider = fake.connect().await;
    provider.grow(&fake.group(), 0, 3).await.unwrap();

    let status = look(&fake, &*provider).await.groups.remove(0);
    assert_eq!(status.group.server_group.as_ref().unwrap().members_max, Some(2));
    let (_, failure) = failures(&status).remove(0);
    assert_eq!(failure.class, FailureClass::Quota);
    assert_eq!(failure.scope, Some(Scope::ServerGroup(id.into())));
    assert_says(failure, "workers (soft-anti-affinity)");
}

#[tokio::test]
async fn a_catalog_that_leaves_a_choice_lists_its_regions() {
    let fake = with_nodes(Driver::Heat, 0).await;
    let text = std::fs::read_to_string(fake.cloud_config()).unwrap();
    for region in ["", "region=east"] {
        std::fs::write(fake.cloud_config(), text.replace("region=north", region)).unwrap();
        assert_says(fake.connect_with(&fake.config()).await.err().unwrap(), "public in south");
    }
}
