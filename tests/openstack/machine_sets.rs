//! The `clusterapi` provider, against CRDs in a real API server.

use plimsoll::{cloud::CloudError, model::*};
use serde_json::{Value, json};
use testbed::{Api, ControlPlane, Parts, With, objects::name};

use crate::{
    contract::World,
    machine_api::*,
    machine_groups, machine_writes,
    support::{assert_refused, assert_says, failures, side_by_side, trials, victim},
};

async fn meets_the_contract(api: &Api, version: &'static str) {
    trials!(&Site::with_group(api, version, 0).await => without faults);
    trials!(&Site::with_group(api, version, 0).await;
        growth_repeated_after_a_lost_reply_buys_once,
        removal_repeated_after_a_lost_reply_removes_once,
        throttling_is_classed_and_changes_nothing,
        a_write_without_an_answer_ends_as_unknown,
        a_malformed_reply_is_not_taken_for_the_truth,
        only_machines_from_before_a_change_have_drifted
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn openshift_machine_sets_scale() {
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    let site = Site::start(&plane, OPENSHIFT).await;
    assert_says(site.connect_with(&site.config()).await.err().unwrap(), "does not serve");
    install_openshift(&plane).await;
    let mut config = site.config();
    config.runtime.cloud_config = Some(plane.kubeconfig_for("nobody"));
    assert_says(site.connect_with(&config).await.err().unwrap(), "grant the permissions");

    machine_writes::on_openshift(&plane).await;
    Box::pin(a_template_comes_from_the_flavor_and_both_families_of_annotations(&plane)).await;
    Box::pin(a_bad_machine_set_is_reported_and_stops_no_other(&plane)).await;
    Box::pin(a_machine_that_could_go_instead_stops_a_removal(&plane)).await;
    Box::pin(server_groups_are_shared_and_named_in_failures(&plane)).await;
    Box::pin(a_created_machine_set_keeps_every_other_field(&plane)).await;
    Box::pin(meets_the_contract(&plane, OPENSHIFT)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cluster_api_deployments_scale() {
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    install_cluster_api(&plane).await;
    define(&plane, INFRASTRUCTURE, &["v1beta1"], "OpenStackMachineTemplate").await;
    side_by_side([
        Box::pin(machine_groups::on_cluster_api(&plane)),
        Box::pin(machine_writes::on_cluster_api(&plane)),
    ])
    .await;
    Box::pin(discovery_goes_by_cluster_and_label_and_follows_changes(&plane)).await;
    Box::pin(capacity_comes_from_the_machine_template(&plane)).await;
    Box::pin(a_rollout_stops_removals(&plane)).await;
    trials!(&Site::with_group(&plane, CLUSTER_API_1, 0).await => without faults);
    Box::pin(meets_the_contract(&plane, CLUSTER_API_2)).await;
}

async fn a_template_comes_from_the_flavor_and_both_families_of_annotations(api: &Api) {
    let site = Site::start(api, OPENSHIFT).await;
    let node = json!({
        "metadata": {"labels": {"tier": "old", "team": "a"}},
        "taints": [{"key": "gpu", "value": "old", "effect": "NoSchedule"}],
    });
    let annotations = annotated(json!({
        "machine.openshift.io/vCPU": "2",
        "machine.openshift.io/memoryMb": "6144",
        "machine.openshift.io/GPU": "1",
        "machine.openshift.io/autoscaling-options-scaledownunneededtime": "90s",
        format!("{CAPACITY}/cpu"): "3500m",
        format!("{CAPACITY}/labels"): "tier=new",
        format!("{CAPACITY}/taints"): "gpu=new:NoSchedule",
        format!("{CAPACITY}/csi-driver"): "cinder=25",
    }));
    site.add_group("w", 0, annotations.with(json!({"spec": {"template": {"spec": node}}}))).await;
    let with_driver = json!({
        format!("{CAPACITY}/dra-driver"): "gpu.example.com",
        format!("{CAPACITY}/gpu-count"): "2",
    });
    site.add_group("x", 0, annotated(with_driver)).await;

    let mut groups = site.first_look().await.groups;
    groups.sort_by_key(|status| status.group.id.clone());
    let Template { devices, capacity, .. } = groups.remove(1).group.template.unwrap();
    assert_eq!((devices.len(), &*devices[0].driver, capacity.gpus()), (2, "gpu.example.com", 0));

    let group = groups.remove(0).group;
    assert_eq!(group.options.unneeded_time, Some(Span::secs(90)));
    let Template { capacity, labels, taints, attach_limits, .. } = group.template.unwrap();
    assert_eq!((capacity.cpu, capacity.memory, capacity.storage), (3500, 6 * GIB, 40 * GIB));
    assert_eq!((capacity.gpus(), attach_limits["cinder"]), (1, 25));
    let values = ["tier", "team", ZONE_LABEL].map(|key| labels.get(key).unwrap().as_str());
    assert_eq!(values, ["new", "a", "az1"]);
    assert_eq!(taints, [Taint::no_schedule("gpu", "new")]);
    assert!(!labels.say_spot());

    api.patch(&site.group_path("w"), provider_spec(json!({"spotMarketOptions": {}}))).await;
    assert!(site.first_look().await.groups.remove(0).group.template.unwrap().labels.say_spot());
}

async fn a_bad_machine_set_is_reported_and_stops_no_other(api: &Api) {
    let site = Site::with_group(api, OPENSHIFT, 0).await;
    let min = "machine.openshift.io/cluster-api-autoscaler-node-group-min-size";
    let bad = [
        (annotated(json!({min: "11"})), "above the maximum"),
        (annotated(json!({min: "-1"})), "whole number"),
        (annotated(json!({format!("{CAPACITY}/memory"): "8 GB"})), "a quantity"),
        (provider_spec(json!({"serverGroupID": "gone"})), "no server group gone"),
        (json!({"status": {"authoritativeAPI": "Migrating"}}), "migrating"),
    ];
    for (number, (patch, _)) in bad.iter().enumerate() {
        site.add_group(&format!("bad-{number}"), 0, patch.clone()).await;
    }
    site.add_group("mirror", 0, json!({"status": {"authoritativeAPI": "ClusterAPI"}})).await;

    let seen = site.first_look().await;
    assert_eq!((seen.groups.len(), seen.unreadable.len()), (1, bad.len()));
    for ((_, message), (_, fault)) in seen.unreadable.iter().zip(bad) {
        assert_says(message, fault);
    }
}

async fn a_machine_that_could_go_instead_stops_a_removal(api: &Api) {
    let site = Site::with_group(api, OPENSHIFT, 3).await;
    let (provider, nodes) = (site.connect().await, site.settle().await.nodes);
    let rival = site.machine_path(&nodes[0].name);
    let mark = |value: &str| annotated(json!({"machine.openshift.io/delete-machine": value}));
    let remove = async || provider.remove(&site.group(), &[victim(&nodes[2])]).await;

    api.patch(&rival, mark("true")).await;
    assert_refused(remove().await, "has a delete-machine annotation");
    api.patch(&rival, mark("plimsoll").with(json!({"status": {"errorReason": "UpdateError"}})))
        .await;
    assert_refused(remove().await, "has an error");
    assert_eq!(site.settle().await.nodes, nodes);

    // What is left is a mark of ours, as after a crash between marking and lowering.
    api.patch(&rival, json!({"status": {"errorReason": null}})).await;
    remove().await.unwrap();
    assert_eq!(site.settle().await.nodes, nodes[..2]);
}

async fn server_groups_are_shared_and_named_in_failures(api: &Api) {
    let site = Site::start(api, OPENSHIFT).await;
    let id = site.nova.cloud().add_server_group("spread", "anti-affinity");
    site.nova.cloud().members_max = 4;
    site.nova.cloud().hosts = 3;
    site.nova.cloud().launch("stranger", "m1.medium", Some(&id)).unwrap();
    site.add_group("a", 2, provider_spec(json!({"serverGroupID": id}))).await;
    site.add_group("w", 2, provider_spec(json!({"serverGroupName": "spread"}))).await;

    let seen = site.first_look().await;
    let (id, policy) = (Text::from(id), ServerGroupPolicy::AntiAffinity);
    let shared =
        ServerGroup { id: id.clone(), name: "spread".into(), policy, members_max: Some(3) };
    assert!(seen.groups.iter().all(|status| status.group.server_group.as_ref() == Some(&shared)));
    assert_eq!(seen.cloud.quota.machines, Some(96));
    let failed = failures(&seen.groups[1]);
    let kinds: Vec<_> = failed.iter().map(|(_, why)| (why.class, why.scope.clone())).collect();
    let member_quota = (FailureClass::Quota, Some(Scope::ServerGroup(id)));
    assert_eq!(kinds, [(FailureClass::NoCapacity, None), member_quota]);
    assert_says(failed[0].1, "server group spread (anti-affinity): No valid host");
}

async fn a_created_machine_set_keeps_every_other_field(api: &Api) {
    let site = Site::start(api, OPENSHIFT).await;
    site.nova.cloud().add_server_group("spread", "soft-affinity");
    let model = site.add_group("w", 1, provider_spec(json!({"serverGroupName": "spread"}))).await;
    assert_eq!(site.first_look().await.catalog, []);
    let mut config = site.config();
    config.settings.policy.cluster_autoscaling.enabled = true;
    let provider = site.connect_with(&config).await.unwrap();
    let offering = site.see(&provider, |_| true).await.catalog.remove(1);
    let spec = GroupSpec {
        name: "plimsoll-large".into(),
        machine_type: offering.machine_type,
        zone: offering.zone,
        labels: [("team", "a")].into_iter().collect(),
        taints: vec![Taint::no_schedule("team", "a")],
        max: 4,
        ..GroupSpec::default()
    };
    for _ in 0..2 {
        provider.create_group(&spec).await.unwrap();
    }

    let own = json!({"machine.openshift.io/cluster-api-machineset": spec.name});
    let node = json!({"metadata": {"labels": spec.labels}, "taints": spec.taints});
    let expected = model.with(provider_spec(json!({"flavor": "m1.xlarge"}))).with(json!({"spec": {
        "replicas": 0,
        "selector": {"matchLabels": own},
        "template": {"metadata": {"labels": own}, "spec": node},
    }}));
    let (id, path) = (site.id(&spec.name), site.group_path(&spec.name));
    assert_eq!(api.get(&path).await.unwrap()["spec"], expected["spec"]);
    let created = site.first_look().await.groups.remove(0).group;
    assert_eq!((created.created_as, created.max), (Some(spec.name), 4));
    assert_eq!(created.template.unwrap().allocatable, offering.template.allocatable);

    provider.grow(&id, 0, 1).await.unwrap();
    assert!(matches!(provider.delete_group(&id).await, Err(CloudError::Conflict(_))));
    provider.cancel(&id, 1, 0).await.unwrap();
    assert_eq!(api.get(&path).await.unwrap()["spec"], expected["spec"]);
    assert_refused(provider.delete_group(&site.group()).await, "not created by Plimsoll");
    for _ in 0..2 {
        provider.delete_group(&id).await.unwrap();
    }
    assert_eq!(
        site.controller.list("MachineSet").await.iter().map(name).collect::<Vec<_>>(),
        ["w"]
    );
}

async fn discovery_goes_by_cluster_and_label_and_follows_changes(api: &Api) {
    let site = Site::with_group(api, CLUSTER_API_2, 1).await;
    let labelled = json!({"metadata": {"labels": {"pool": "x"}}, "spec": {"clusterName": null}});
    site.add_group("elsewhere", 0, json!({"spec": {"clusterName": "other"}})).await;
    site.add_group("labelled", 0, labelled).await;
    site.add_group("lone", 0, json!({"kind": "MachineSet"})).await;
    let mut config = site.config();
    let base = config.runtime.node_group_auto_discovery.remove(0);
    config.runtime.node_group_auto_discovery =
        vec![format!("{base},clusterName=demo"), format!("{base},pool=x")];
    let provider = site.connect_with(&config).await.unwrap();
    let names = |seen: &Observation| -> Vec<_> {
        seen.groups.iter().map(|status| status.group.pool.clone().unwrap().name).collect()
    };
    site.see(&provider, |seen| names(seen) == ["labelled", "w", "lone"]).await;

    let max = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    api.patch(&site.group_path("w"), annotated(json!({max: "0"}))).await;
    site.see(&provider, |seen| names(seen) == ["labelled", "lone"]).await;
    assert!(matches!(provider.grow(&site.group(), 1, 2).await, Err(CloudError::Conflict(_))));
}

async fn capacity_comes_from_the_machine_template(api: &Api) {
    let (group, kind) = (INFRASTRUCTURE, "OpenStackMachineTemplate");
    let api_version = format!("{group}/v1beta1");
    for (version, reference) in [
        (CLUSTER_API_1, json!({"apiVersion": api_version, "kind": kind, "name": "big"})),
        (CLUSTER_API_2, json!({"apiGroup": group, "kind": kind, "name": "big"})),
    ] {
        let site = Site::start(api, version).await;
        api.create(json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": "big", "namespace": site.controller.namespace},
            "status": {"capacity": {"cpu": 64, "memory": "1Ti"}, "nodeInfo": {"architecture": "arm64"}},
        }))
        .await;
        let labels = json!({"node-role.kubernetes.io/big": "", "stays-on-the-machine": "yes"});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"infrastructureRef": reference}});
        let mut patch = json!({"spec": {"template": template}});
        patch["metadata"]["annotations"][format!("{CAPACITY}/cpu")] = Value::Null;
        site.add_group("w", 0, patch).await;

        let template = site.first_look().await.groups.remove(0).group.template.unwrap();
        assert_eq!((template.allocatable.cpu, template.allocatable.memory), (64_000, 8 * GIB));
        let expected =
            [(ARCH_LABEL, "arm64"), (OS_LABEL, "linux"), ("node-role.kubernetes.io/big", "")];
        assert_eq!(template.labels, expected.into_iter().collect());
    }
}

async fn a_rollout_stops_removals(api: &Api) {
    let site = Site::start(api, CLUSTER_API_2).await;
    let deployment = site.add_group("w", 2, json!({})).await;
    let next = site.controller.child(&deployment, "MachineSet", "w-next");
    api.create(next.with(json!({"spec": {"replicas": 1}}))).await;
    assert_says(site.first_look().await.groups.remove(0).group.removal_refused.unwrap(), "rollout");
    let node = victim(&site.settle().await.nodes[0]);
    assert_refused(site.connect().await.remove(&site.group(), &[node]).await, "rollout");
}
