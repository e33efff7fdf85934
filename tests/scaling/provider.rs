//! The externalgrpc provider against the stand-in cloud, with no cluster.

use std::{sync::Arc, time::Duration};

use plimsoll::{
    cloud::{self, CloudError, Provider, Victim},
    config::Config,
    model::{self, FailureClass, GIB, HOSTNAME_LABEL, Node, Price, Span, Taint},
};
use serde_json::json;
use testbed::{
    Cloud, CloudOptions, Fault, Generation, Group, GroupOptions, Pki, Supply,
    cloud::{GPU_LABEL, GROUP_LABEL, provider_id},
    until_async,
};

async fn connect(cloud: &Cloud) -> Arc<dyn Provider> {
    let mut config = Config::default();
    config.runtime.cloud_provider = Some("externalgrpc".into());
    config.runtime.cloud_config = Some(cloud.config());
    config.runtime.kubeconfig = Some("/no/cluster".into());
    cloud::connect(&config).await.unwrap()
}

/// With one group, `small`.
async fn start(options: CloudOptions) -> (Cloud, Arc<dyn Provider>) {
    let cloud = Cloud::start(options).await;
    cloud.offer(Group::new("small", 2, 8, 0.1));
    let provider = connect(&cloud).await;
    (cloud, provider)
}

fn node(name: &str, label: (&str, &str)) -> Arc<Node> {
    let labels = [label].into_iter().collect();
    let machine = provider_id(name).into();
    Arc::new(Node { name: name.into(), machine, labels, ..Default::default() })
}

#[tokio::test]
async fn both_generations_give_templates_prices_and_options() {
    for generation in [Generation::Old, Generation::New] {
        let (cloud, provider) = start(CloudOptions { generation, ..Default::default() }).await;
        cloud.edit("small", |group| {
            group.gpus = 1;
            group.taints = vec![json!({"key": "gpu", "value": "yes", "effect": "NoSchedule"})];
            let unneeded_time = Some(Duration::from_millis(90_500));
            let utilization_threshold = Some(0.7);
            group.options =
                Some(GroupOptions { unneeded_time, utilization_threshold, ..Default::default() });
        });

        let seen = provider.observe(&[]).await.unwrap();
        let group = &seen.groups[0].group;
        let template = group.template.as_ref().unwrap();
        let room = &template.allocatable;
        assert_eq!((room.cpu, room.memory, room.pods, room.gpus()), (2000, 8 * GIB, 110, 1));
        assert_eq!(template.taints, [Taint::no_schedule("gpu", "yes")]);
        assert_eq!(template.labels.get(GROUP_LABEL).unwrap(), "small");
        assert_eq!(template.labels.get(HOSTNAME_LABEL), None);
        assert_eq!(group.price, Some(Price::hourly(0.1)), "{generation:?}");
        assert_eq!(seen.cloud.gpu_label.unwrap(), GPU_LABEL);
        let options = model::GroupOptions {
            unneeded_time: Some(Span::millis(90_500)),
            utilization_threshold: Some(0.7),
            ..Default::default()
        };
        assert_eq!(group.options, options, "{generation:?}");
    }
}

#[tokio::test]
async fn the_revision_changes_only_with_the_template() {
    let (cloud, provider) = start(CloudOptions::default()).await;
    let revision = async || {
        // New settings make the provider read the template again.
        provider.reconfigure(&Config::default().settings);
        provider.observe(&[]).await.unwrap().groups[0].group.revision.clone()
    };
    let first = revision().await;
    provider.observe(&[]).await.unwrap();
    assert_eq!(cloud.calls("NodeGroupTemplateNodeInfo"), 1, "the template is cached");
    assert_eq!(cloud.calls("PricingNodePrice"), 1, "the price is cached");

    assert_eq!(revision().await, first, "the template's made-up name does not count");
    cloud.fail("NodeGroupTemplateNodeInfo", Fault::Throttled);
    assert_eq!(revision().await, first, "a failed read does not count");
    cloud.edit("small", |group| group.cores = 4);
    assert_ne!(revision().await, first);
}

#[tokio::test]
async fn optional_calls_may_be_missing() {
    for (priced, price) in [(false, None), (true, Some(Price::hourly(0.1)))] {
        let (cloud, provider) = start(CloudOptions { priced, ..Default::default() }).await;
        cloud.edit("small", |group| group.has_template = false);
        let member = node(&cloud.add_machine("small").await, (GROUP_LABEL, "small"));
        let status = provider.observe(&[member]).await.unwrap().groups.remove(0);
        assert_eq!((status.target, status.group.template, status.group.price), (1, None, price));
    }
}

#[tokio::test]
async fn mutual_tls_admits_only_a_certificate_of_the_right_authority() {
    let (cloud, provider) = start(CloudOptions { tls: true, ..Default::default() }).await;
    assert_eq!(provider.observe(&[]).await.unwrap().groups.len(), 1);

    let (config, other) = (std::fs::read_to_string(cloud.config()).unwrap(), Pki::new());
    let wrong_client = [("cert:", other.client_cert()), ("key:", other.client_key())];
    for swaps in [&wrong_client[..], &[("cacert:", other.ca())]] {
        let swap = |line: &str| match swaps.iter().find(|(key, _)| line.starts_with(key)) {
            Some((key, path)) => format!("{key} {path:?}\n"),
            None => format!("{line}\n"),
        };
        std::fs::write(cloud.config(), config.lines().map(swap).collect::<String>()).unwrap();
        assert!(connect(&cloud).await.observe(&[]).await.is_err(), "{swaps:?}");
    }
    assert_eq!(cloud.calls("Refresh"), 1);
}

#[tokio::test]
async fn a_bad_group_stays_local_and_a_silent_one_is_not_waited_for_twice() {
    let timeout = Duration::from_secs(3);
    let (cloud, provider) = start(CloudOptions { timeout, ..Default::default() }).await;
    cloud.offer(Group::new("garbled", 2, 8, 0.1));
    cloud.offer(Group::new("silent", 2, 8, 0.1));
    cloud.offer(Group { min: 5, max: 1, ..Group::new("inverted", 2, 8, 0.1) });
    cloud.fail_always("NodeGroupNodes", Some("garbled"), Fault::Malformed);
    cloud.fail_always("NodeGroupNodes", Some("silent"), Fault::Hang);
    for _ in 0..20 {
        let seen = provider.observe(&[]).await.unwrap();
        let unreadable: Vec<_> = seen.unreadable.iter().map(|(id, _)| &**id).collect();
        assert_eq!((seen.groups.len(), unreadable), (1, vec!["garbled", "inverted", "silent"]));
    }
    assert!(cloud.calls("NodeGroupNodes") < 3 * 20, "each look has asked the silent group");
    cloud.heal();
    until_async("both to recover", async || provider.observe(&[]).await.unwrap().groups.len() == 3)
        .await;
}

#[tokio::test]
async fn the_server_may_start_late_and_restart() {
    let (cloud, _) = start(CloudOptions::default()).await;
    cloud.stop().await;
    let provider = connect(&cloud).await;
    for _ in 0..2 {
        let refusal = provider.grow(&"small".into(), 0, 1).await;
        assert!(matches!(refusal, Err(CloudError::Refused(_))), "{refusal:?}");
        cloud.restart().await;
        until_async("an answer", async || provider.observe(&[]).await.is_ok()).await;
        cloud.stop().await;
    }
    assert_eq!(cloud.orders(), []);
}

#[tokio::test]
async fn a_failed_write_is_judged_by_what_it_did() {
    let (cloud, provider) = start(CloudOptions::default()).await;
    let small = "small".into();
    for (from, fault) in (0..).zip([Fault::Garbled, Fault::LostReply]) {
        cloud.fail("NodeGroupIncreaseSize", fault);
        assert_eq!(provider.grow(&small, from, from + 1).await, Ok(()), "{fault:?}");
    }
    cloud.edit("small", |group| group.supply = Supply::Refused);
    match provider.grow(&small, 2, 3).await {
        Err(CloudError::Refused(failure)) => assert_eq!(failure.class, FailureClass::Quota),
        other => panic!("not refused: {other:?}"),
    }
    assert_eq!(cloud.target("small"), 2);
}

#[tokio::test]
async fn an_order_that_brings_no_machines_can_be_given_up() {
    let (cloud, provider) = start(CloudOptions::default()).await;
    let (small, survivor) = ("small".into(), cloud.add_machine("small").await);
    cloud.edit("small", |group| group.supply = Supply::Unnamed);
    provider.grow(&small, 1, 4).await.unwrap();
    let status = provider.observe(&[]).await.unwrap().groups.remove(0);
    assert_eq!((status.target, status.machines.len()), (4, 1));
    for _ in 0..2 {
        provider.cancel(&small, 4, 1).await.unwrap();
        assert_eq!((cloud.target("small"), cloud.machines("small")), (1, vec![survivor.clone()]));
    }
}

#[tokio::test]
async fn a_control_plane_node_is_neither_shown_nor_removed() {
    let (cloud, provider) = start(CloudOptions::default()).await;
    let name = cloud.add_machine("small").await;
    let master = node(&name, ("node-role.kubernetes.io/control-plane", ""));
    let status = provider.observe(std::slice::from_ref(&master)).await.unwrap().groups.remove(0);
    assert_eq!((status.target, status.machines.len(), status.group.max), (0, 0, 99));

    let victim = Victim { machine: master.machine.clone(), node: Some(master) };
    provider.remove(&status.group.id, &[victim]).await.unwrap();
    provider.grow(&status.group.id, 0, 1).await.unwrap();
    assert_eq!((cloud.target("small"), cloud.removed()), (2, vec![]));
}

#[tokio::test]
async fn a_read_that_fails_before_a_write_is_made_again() {
    let (cloud, provider) = start(CloudOptions::default()).await;
    for method in ["Refresh", "NodeGroupTargetSize"] {
        cloud.fail(method, Fault::LostReply);
    }
    provider.grow(&"small".into(), 0, 1).await.unwrap();
    assert_eq!(cloud.orders(), [("small".into(), 1)]);
}
