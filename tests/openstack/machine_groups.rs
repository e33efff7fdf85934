//! Which of Cluster API's objects are groups, and what is read from them.

use plimsoll::model::*;
use serde_json::{Value, json};
use testbed::{Api, With};

use crate::{
    contract::World,
    machine_api::*,
    support::{self, assert_refused, assert_says, failures, side_by_side, victim},
};

pub async fn on_cluster_api(api: &Api) {
    side_by_side([
        Box::pin(another_clusters_machines_are_left_alone(api)),
        Box::pin(a_paused_cluster_is_left_alone(api)),
        Box::pin(an_odd_annotation_stops_no_group_that_can_do_without_it(api)),
        Box::pin(a_condition_tells_that_no_server_will_come(api)),
        Box::pin(an_openstack_template_gives_the_flavor_quota_and_server_group(api)),
        Box::pin(a_pool_shrinks_only_where_the_named_machine_goes(api)),
    ])
    .await;
}

async fn another_clusters_machines_are_left_alone(api: &Api) {
    let site = Site::with_group(api, CLUSTER_API_2, 1).await;
    let ours = site.settle().await.nodes;
    let seen = site.connect().await.observe(&[]).await.unwrap();
    assert_eq!(seen.groups, [], "its only node is in some other cluster");

    for (name, replicas) in [("theirs", 2), ("theirs-empty", 0)] {
        site.add_group(name, replicas, json!({"spec": {"clusterName": "other"}})).await;
    }
    site.add_group("x-lost-its-node", 1, json!({})).await;
    site.settle().await;
    let seen = site.connect().await.observe(&ours).await.unwrap();
    let scaled: Vec<_> = seen.groups.iter().map(|status| status.group.id.clone()).collect();
    assert_eq!(scaled, [site.id("w"), site.id("x-lost-its-node")]);
    assert_eq!(seen.unreadable.len(), 2);
    seen.unreadable.iter().for_each(|(_, why)| assert_says(why, "clusterName"));
}

async fn a_paused_cluster_is_left_alone(api: &Api) {
    let conditions = |status| json!({"conditions": [{"type": "Paused", "status": status}]});
    let site = Site::start(api, CLUSTER_API_2).await;
    site.add_group("new", 0, json!({"status": conditions("True")})).await;
    site.add_group("old", 0, json!({"status": {"v1beta2": conditions("True")}})).await;
    site.add_group("w", 0, json!({"status": conditions("False")})).await;
    let seen = site.first_look().await;
    assert_eq!((seen.groups.len(), seen.unreadable.len()), (1, 2));
    seen.unreadable.iter().for_each(|(_, why)| assert_says(why, "paused"));
}

async fn an_odd_annotation_stops_no_group_that_can_do_without_it(api: &Api) {
    let site = Site::start(api, CLUSTER_API_2).await;
    let odd_items = json!({
        format!("{CAPACITY}/labels"): "tier=a,node-role.kubernetes.io/worker",
        format!("{CAPACITY}/taints"): "a=b:Sometimes,c=d:NoSchedule",
        // As magnum-cluster-api writes a flavor's disk.
        format!("{CAPACITY}/ephemeral-disk"): "20",
    });
    site.add_group("empty", 0, annotated(odd_items)).await;
    site.add_group("w", 1, annotated(json!({format!("{CAPACITY}/memory"): "8 GB"}))).await;

    let seen = site.first_look().await;
    assert_eq!(seen.unreadable, []);
    let template = seen.groups[0].group.template.clone().unwrap();
    assert_eq!(template.labels.get("tier").unwrap(), "a");
    assert_eq!(template.taints, [Taint::no_schedule("c", "d")]);
    assert_eq!(template.capacity.storage, 20 * GIB);
    assert_eq!(seen.groups[1].group.template, None);
}

async fn a_condition_tells_that_no_server_will_come(api: &Api) {
    use FailureClass::*;
    let site = Site::with_group(api, CLUSTER_API_2, 1).await;
    let machine = site.machine_path(&site.settle().await.nodes[0].name);
    for (reason, message, class) in [
        ("InstanceStateError", "", Some(Misconfigured)),
        ("InstanceProvisionFailed", "InsufficientInstanceCapacity: no m5", Some(NoCapacity)),
        ("InstanceProvisionFailed", "VcpuLimitExceeded", Some(Quota)),
        ("Failed", "ZONE_RESOURCE_POOL_EXHAUSTED", Some(NoCapacity)),
        ("InstanceProvisionFailed", "RequestLimitExceeded", None),
        ("WaitingForBootstrapData", "", None),
    ] {
        let condition =
            json!({"type": "Ready", "status": "False", "reason": reason, "message": message});
        api.patch(&machine, json!({"status": {"nodeRef": null, "conditions": [condition]}})).await;
        let seen = site.connect().await.observe(&[]).await.unwrap();
        let found = failures(&seen.groups[0]).first().map(|(_, failure)| failure.class);
        assert_eq!(found, class, "{reason}: {message}");
    }
}

async fn an_openstack_template_gives_the_flavor_quota_and_server_group(api: &Api) {
    let site = Site::start(api, CLUSTER_API_2).await;
    let id = site.nova.cloud().add_server_group("spread", "anti-affinity");
    let kind = "OpenStackMachineTemplate";
    for (name, spec) in [
        ("a", json!({"flavor": "m1.xlarge", "serverGroup": {"id": id}})),
        ("b", json!({"flavorID": "2", "serverGroup": {"filter": {"name": "spread"}}})),
        ("c", json!({"flavor": {"filter": {"name": "m1.xlarge"}}, "serverGroupID": id})),
    ] {
        let spec = spec.with(json!({
            "identityRef": {"name": "openstack-cloud-credentials", "cloudName": "openstack"},
            "rootVolume": {"sizeGiB": 100},
        }));
        api.create(json!({
            "apiVersion": format!("{INFRASTRUCTURE}/v1beta1"),
            "kind": kind,
            "metadata": {"name": name, "namespace": site.controller.namespace},
            "spec": {"template": {"spec": spec}},
        }))
        .await;
        let reference = json!({"apiGroup": INFRASTRUCTURE, "kind": kind, "name": name});
        let mut patch = json!({"spec": {"template": {"spec": {"infrastructureRef": reference}}}});
        for key in ["cpu", "memory"] {
            patch["metadata"]["annotations"][format!("{CAPACITY}/{key}")] = Value::Null;
        }
        site.add_group(name, 0, patch).await;
    }

    let mut config = site.config();
    config.settings.policy.cluster_autoscaling.enabled = true;
    let seen = site.connect_with(&config).await.unwrap().observe(&[]).await.unwrap();
    assert_eq!((seen.groups.len(), seen.cloud.quota.machines), (3, Some(100)));
    assert_eq!(seen.catalog, [], "only MachineSets can be copied");
    for GroupStatus { group, .. } in seen.groups {
        let size = group.template.unwrap().capacity;
        assert_eq!((size.cpu, size.memory, size.storage), (16_000, 32 * GIB, 100 * GIB));
        assert_eq!(group.server_group.unwrap().name, "spread");
    }
}

async fn a_pool_shrinks_only_where_the_named_machine_goes(api: &Api) {
    let site = Site::start(api, CLUSTER_API_2).await;
    let add_pool = async |name: &str, kind: &str, has_machines: bool| {
        let hosts = [0, 1].map(|index| format!("{name}-{index}"));
        let nodes = hosts.each_ref().map(|host| support::node(host, host, (4, 8), json!({})));
        let ids = nodes.each_ref().map(|node| &node["spec"]["providerID"]);
        let template = json!({"spec": {"infrastructureRef": {"kind": kind}}});
        let spec = json!({"providerIDList": ids, "template": template});
        let pool = site.add_group(name, 2, json!({"kind": "MachinePool", "spec": spec})).await;
        for (host, id) in hosts.iter().zip(ids).filter(|_| has_machines) {
            let machine = site.controller.child(&pool, "Machine", host);
            api.create(machine.with(json!({"spec": {"providerID": id}}))).await;
        }
        support::convert(&nodes)
    };
    let nodes = [
        add_pool("aws", "AWSMachinePool", true).await,
        add_pool("azure", "AzureMachinePool", true).await,
        add_pool("bare", "AzureMachinePool", false).await,
    ];
    let provider = site.connect().await;
    let seen = provider.observe(&nodes.concat()).await.unwrap();
    assert_eq!(seen.groups.len(), 3);
    let replicas = async |name: &str| {
        let pool = api.get(&format!("{}/{name}", site.controller.path("MachinePool"))).await;
        pool.unwrap()["spec"]["replicas"].clone()
    };
    for (status, nodes) in seen.groups.iter().zip(&nodes) {
        let running =
            |node: &std::sync::Arc<Node>| Machine::new(node.machine.clone(), MachineState::Running);
        assert_eq!(status.machines, nodes.iter().map(running).collect::<Vec<_>>());
    }

    for (index, name) in [(0, "aws"), (2, "bare")] {
        let Group { id, removal_refused, .. } = &seen.groups[index].group;
        assert_says(removal_refused.as_ref().unwrap(), "would choose");
        assert_refused(provider.remove(id, &[victim(&nodes[index][0])]).await, "would choose");
        provider.grow(id, 2, 3).await.unwrap();
        assert_refused(provider.cancel(id, 3, 2).await, "would choose");
        assert_eq!(replicas(name).await, 3);
    }
    assert_eq!(seen.groups[1].group.removal_refused, None);
    provider.remove(&seen.groups[1].group.id, &[victim(&nodes[1][1])]).await.unwrap();
    let machine = api.get(&site.machine_path("azure-1")).await.unwrap();
    assert!(machine["metadata"]["annotations"]["cluster.x-k8s.io/delete-machine"].is_string());
    assert_eq!(replicas("azure").await, 1);
}
