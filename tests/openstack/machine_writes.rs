//! When the `clusterapi` provider may write, and what it says beforehand when it may not.

use plimsoll::model::*;
use serde_json::json;
use testbed::{Api, ControlPlane, With, grant, objects::name};

use crate::{
    contract::World,
    machine_api::*,
    support::{assert_refused, assert_says, failures, side_by_side, victim},
};

pub async fn on_openshift(plane: &ControlPlane) {
    side_by_side([
        Box::pin(either_verb_is_enough_to_scale(plane, "update", "get,list,watch,update")),
        Box::pin(either_verb_is_enough_to_scale(plane, "patch", "list,watch,patch")),
        Box::pin(a_missing_right_is_told_before_any_drain(plane)),
        Box::pin(a_healthy_machine_that_would_go_first_is_told_before_any_drain(plane)),
        Box::pin(one_failed_machine_does_not_protect_another(plane)),
        Box::pin(a_removal_waits_until_the_last_order_has_its_machines(plane)),
        Box::pin(a_renewed_kubeconfig_is_read_again(plane)),
        Box::pin(nova_is_read_once_in_a_scan_interval(plane)),
    ])
    .await;
}

pub async fn on_cluster_api(plane: &ControlPlane) {
    side_by_side([
        Box::pin(a_group_names_who_last_set_its_replicas(plane)),
        Box::pin(the_annotation_outranks_an_error_in_current_releases(plane)),
    ])
    .await;
}

async fn refusal(site: &Site) -> Option<Text> {
    site.first_look().await.groups.remove(0).group.removal_refused
}

async fn a_renewed_kubeconfig_is_read_again(plane: &ControlPlane) {
    let site = Site::with_group(plane, OPENSHIFT, 0).await;
    let proxy = testbed::Proxy::start(plane).await;
    let issue = |token: &str| {
        proxy.set_user(json!({"token": token}));
        proxy.require_token(token);
    };
    issue("first");
    let mut config = site.config();
    config.runtime.cloud_config = Some(proxy.kubeconfig());
    let provider = site.connect_with(&config).await.unwrap();

    issue("second");
    let is_taken = async || provider.grow(&site.group(), 0, 1).await.is_ok();
    testbed::until_async("a write with the new token", is_taken).await;
    assert!(proxy.refusals() > 0);
}

async fn either_verb_is_enough_to_scale(plane: &ControlPlane, verb: &str, on_machines: &str) {
    let site = Site::with_group(plane, OPENSHIFT, 2).await;
    let rights = format!(
        "machine.openshift.io machinesets,machines {on_machines}
         machine.openshift.io machinesets/scale get,{verb} w"
    );
    grant(plane, verb, Some(&site.controller.namespace), &rights).await;
    let mut config = site.config();
    config.runtime.cloud_config = Some(plane.kubeconfig_for(verb));
    let provider = site.connect_with(&config).await.unwrap();

    provider.grow(&site.group(), 2, 3).await.unwrap();
    let seen = site.see(&provider, |seen| seen.groups[0].machines.len() == 3).await;
    assert_eq!(seen.groups[0].group.removal_refused, None);
    let nodes = site.settle().await.nodes;
    let path = site.machine_path(&nodes[2].name);
    let before = plane.patch(&path, json!({"spec": {"fieldOfTheFuture": [1]}})).await;
    provider.remove(&site.group(), &[victim(&nodes[2])]).await.unwrap();
    assert_eq!(plane.get(&path).await.unwrap()["spec"], before["spec"]);
    assert_eq!(site.settle().await.nodes, nodes[..2]);
}

async fn a_missing_right_is_told_before_any_drain(plane: &ControlPlane) {
    for (user, writable, missing) in [
        ("scaler", "machinesets/scale", "machines in"),
        ("marker", "machines", "machinesets/scale"),
    ] {
        let site = Site::with_group(plane, OPENSHIFT, 1).await;
        let rights = format!(
            "machine.openshift.io machinesets,machines list,watch
             machine.openshift.io {writable} get,update"
        );
        grant(plane, user, Some(&site.controller.namespace), &rights).await;
        site.settle().await;
        let mut config = site.config();
        config.runtime.cloud_config = Some(plane.kubeconfig_for(user));
        let look = async |config| {
            let provider = site.connect_with(&config).await.unwrap();
            site.see(&provider, |_| true).await.groups.remove(0).group.removal_refused
        };
        assert_says(look(config.clone()).await.unwrap(), missing);

        config.settings.dry_run = true;
        assert_eq!(look(config).await, None, "a dry run needs no right to write");
    }
}

async fn a_healthy_machine_that_would_go_first_is_told_before_any_drain(api: &Api) {
    let site = Site::with_group(api, OPENSHIFT, 3).await;
    let rival = site.machine_path(&site.settle().await.nodes[0].name);
    let key = "machine.openshift.io/delete-machine";
    api.patch(&rival, annotated(json!({key: "true"}))).await;
    assert_says(refusal(&site).await.unwrap(), "w-000 has a delete-machine annotation");

    let error = json!({"status": {"errorReason": "UpdateError"}});
    api.patch(&rival, annotated(json!({key: ""})).with(error)).await;
    assert_says(refusal(&site).await.unwrap(), "w-000 has an error");

    // A refusal would now keep the failed Machine itself from being removed.
    api.patch(&rival, json!({"status": {"phase": "Failed"}})).await;
    assert_eq!(refusal(&site).await, None);
}

async fn one_failed_machine_does_not_protect_another(api: &Api) {
    let site = Site::with_group(api, OPENSHIFT, 3).await;
    site.nova.cloud().instances_max = 1;
    let status = site.first_look().await.groups.remove(0);
    let (provider, nodes) = (site.connect().await, site.settle().await.nodes);
    assert_refused(provider.remove(&site.group(), &[victim(&nodes[0])]).await, "has an error");

    let (failed, _) = failures(&status).remove(1);
    provider.remove(&site.group(), &[failed]).await.unwrap();
    let after = site.settle().await;
    assert_eq!((after.target, after.nodes), (2, nodes));
}

async fn a_removal_waits_until_the_last_order_has_its_machines(api: &Api) {
    let site = Site::with_group(api, OPENSHIFT, 2).await;
    let nodes = site.settle().await.nodes;
    let remove = async || site.connect().await.remove(&site.group(), &[victim(&nodes[1])]).await;
    site.resize(3).await;
    assert_refused(remove().await, "fewer Machines than replicas");
    let seen = site.connect().await.observe(&nodes).await.unwrap();
    assert!(seen.groups[0].group.removal_refused.is_some());

    assert_eq!(site.settle().await.nodes.len(), 3);
    remove().await.unwrap();
    site.settle().await;
    let machines = site.controller.list("Machine").await;
    assert_eq!(machines.iter().map(name).collect::<Vec<_>>(), ["w-000", "w-002"]);
}

async fn nova_is_read_once_in_a_scan_interval(api: &Api) {
    let site = Site::with_group(api, OPENSHIFT, 0).await;
    let mut config = site.config();
    config.settings.scan_interval = Span::secs(600);
    let provider = site.connect_with(&config).await.unwrap();
    for _ in 0..3 {
        provider.observe(&[]).await.unwrap();
    }
    let requests = site.nova.cloud().requests.clone();
    assert_eq!(requests.iter().filter(|path| *path == "/nova/limits").count(), 1);
}

async fn a_group_names_who_last_set_its_replicas(api: &Api) {
    let site = Site::with_group(api, CLUSTER_API_2, 1).await;
    site.connect().await.grow(&site.group(), 1, 3).await.unwrap();
    let as_argo = format!("{}?fieldManager=argocd-controller", site.group_path("w"));
    api.patch(&as_argo, json!({"spec": {"replicas": 1}})).await;
    let seen = site.connect().await.observe(&[]).await.unwrap();
    assert_eq!(seen.groups[0].group.resized_by.as_deref(), Some("argocd-controller"));
}

async fn the_annotation_outranks_an_error_in_current_releases(api: &Api) {
    let failed = json!({"phase": "Failed", "failureMessage": "gone"});
    let unhealthy = json!({"conditions": [{"type": "NodeHealthy", "status": "Unknown"}]});
    for (version, status, is_refused) in [
        (CLUSTER_API_1, &failed, true),
        (CLUSTER_API_1, &unhealthy, true),
        (CLUSTER_API_2, &failed, false),
        (CLUSTER_API_2, &unhealthy, false),
    ] {
        let site = Site::with_group(api, version, 2).await;
        let nodes = site.settle().await.nodes;
        api.patch(&site.machine_path(&nodes[0].name), json!({"status": status})).await;
        let result = site.connect().await.remove(&site.group(), &[victim(&nodes[1])]).await;
        assert_eq!(result.is_err(), is_refused, "{version}");
        assert_eq!(site.settle().await.nodes, nodes[..1 + usize::from(is_refused)]);
    }
}
