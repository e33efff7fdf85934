//! The chart's values for Cluster API: which cluster is reached how, and with what rights.

use std::path::PathBuf;

use serde_json::{Value, json};
use testbed::{
    objects::{items, name, text},
    require,
};

use crate::chart::{Rendered, assert_refused};

const SECRET: &str = "clusterAPIKubeconfigSecret: work-kubeconfig";

fn values(mode: &str, more: &str) -> String {
    format!("{{cloudProvider: clusterapi, clusterAPIMode: {mode}, {more}}}")
}

/// Each role as `namespace/name`, in order. A ClusterRole has no namespace.
fn roles(rendered: &Rendered) -> Vec<String> {
    let mut roles: Vec<_> = (rendered.0.iter())
        .filter(|object| text(&object["kind"]).ends_with("Role"))
        .map(|role| format!("{}/{}", text(&role["metadata"]["namespace"]), name(role)))
        .collect();
    roles.sort();
    roles
}

#[test]
fn each_mode_reaches_its_clusters_and_has_rights_only_in_its_own() {
    if !require(&["helm"]) {
        return;
    }
    let (workload, management) =
        (Some("/etc/kubernetes/value"), Some("/etc/kubernetes/mgmt-kubeconfig"));
    let scaling = "/plimsoll kube-system/plimsoll-lock kube-system/plimsoll-status";
    let both = "/plimsoll /plimsoll-machines kube-system/plimsoll-lock kube-system/plimsoll-status";
    for (mode, more, kubeconfig, cloud_config, granted) in [
        ("incluster-incluster", "", None, None, both),
        ("incluster-kubeconfig", SECRET, None, management, scaling),
        ("kubeconfig-incluster", SECRET, workload, None, "/plimsoll-machines"),
        ("kubeconfig-kubeconfig", SECRET, workload, management, ""),
        ("single-kubeconfig", SECRET, workload, None, ""),
    ] {
        let rendered = Rendered::new(&values(mode, more));
        let runtime = rendered.config().runtime;
        assert_eq!(runtime.kubeconfig, kubeconfig.map(PathBuf::from), "{mode}");
        assert_eq!(runtime.cloud_config, cloud_config.map(PathBuf::from), "{mode}");
        assert_eq!(runtime.clusterapi_cloud_config_authoritative, mode == "kubeconfig-incluster");
        assert_eq!(roles(&rendered).join(" "), granted, "{mode}");

        let container = &rendered.pod()["spec"]["containers"][0];
        let mounts = items(&container["volumeMounts"]);
        let is_mounted = mounts.iter().any(|mount| mount["mountPath"] == "/etc/kubernetes");
        assert_eq!(is_mounted, more == SECRET, "{mode}");
        let knows_its_node = items(&container["env"]).iter().any(|it| it["name"] == "NODE_NAME");
        assert_eq!(knows_its_node, kubeconfig.is_none(), "{mode}");
    }
}

#[test]
fn paths_and_the_namespace_can_be_chosen() {
    if !require(&["helm"]) {
        return;
    }
    let more = format!("{SECRET}, clusterAPIConfigMapsNamespace: scaling");
    let rendered = Rendered::new(&values("kubeconfig-incluster", &more));
    assert_eq!(rendered.config().runtime.namespace, "scaling");

    let more = format!(
        "{SECRET}, clusterAPIWorkloadKubeconfigPath: /work/config, \
         clusterAPICloudConfigPath: /mgmt/value, extraVolumeSecrets: {{mgmt: {{mountPath: /mgmt/}}}}"
    );
    let rendered = Rendered::new(&values("kubeconfig-kubeconfig", &more));
    let runtime = rendered.config().runtime;
    assert_eq!(runtime.kubeconfig, Some(PathBuf::from("/work/config")));
    assert_eq!(runtime.cloud_config, Some(PathBuf::from("/mgmt/value")));
    let (spec, volume) = (&rendered.pod()["spec"], "cluster-api-kubeconfig");
    let source = json!({"name": volume, "secret": {"secretName": "work-kubeconfig"}});
    assert!(items(&spec["volumes"]).contains(&source));
    let mount = json!({"name": volume, "mountPath": "/work", "readOnly": true});
    assert!(items(&spec["containers"][0]["volumeMounts"]).contains(&mount));
}

#[test]
fn rights_on_machines_cover_every_discovery_rule() {
    if !require(&["helm"]) {
        return;
    }
    for (arguments, granted) in [
        ("", "a/plimsoll-machines"),
        ("'--node-group-auto-discovery=clusterapi:x=y,namespace=a'", "a/plimsoll-machines"),
        (
            "--node-group-auto-discovery, 'clusterapi:namespace=b'",
            "a/plimsoll-machines b/plimsoll-machines",
        ),
        ("'--node-group-auto-discovery=clusterapi:my/namespace=b'", "/plimsoll-machines"),
    ] {
        let more = format!("{SECRET}, autoDiscovery: {{namespace: a}}, customArgs: [{arguments}]");
        let rendered = Rendered::new(&values("kubeconfig-incluster", &more));
        assert_eq!(roles(&rendered).join(" "), granted, "{arguments}");
    }
}

#[test]
fn pools_templates_and_the_clouds_secret_are_granted_in_one_namespace() {
    if !require(&["helm"]) {
        return;
    }
    let more = "autoDiscovery: {namespace: a}, rbac: {clusterScoped: false, cloudsSecret: clouds}";
    let rendered = Rendered::new(&values("kubeconfig-incluster", &format!("{SECRET}, {more}")));
    assert_eq!(roles(&rendered), ["a/plimsoll-machines"]);
    let rules = items(&rendered.object("Role", "plimsoll-machines")["rules"]);
    for (group, resource, verb) in [
        ("cluster.x-k8s.io", "machinepools", "watch"),
        ("cluster.x-k8s.io", "machinepools/scale", "patch"),
        ("infrastructure.cluster.x-k8s.io", "*", "get"),
        ("", "secrets", "get"),
    ] {
        let wanted = [("apiGroups", group), ("resources", resource), ("verbs", verb)];
        let grants =
            |rule: &Value| wanted.iter().all(|(key, it)| items(&rule[key]).contains(&json!(it)));
        assert!(rules.iter().any(grants), "{verb} {resource}");
    }
}

#[test]
fn openshift_is_served_under_either_name_and_can_be_scraped() {
    if !require(&["helm"]) {
        return;
    }
    let example = Rendered::new(&crate::read("deploy/helm/examples/openshift.yaml"));
    assert_eq!(example.config().runtime.cloud_provider.unwrap(), "openshift");
    let policy = &example.only("NetworkPolicy")["spec"];
    assert_eq!(policy["podSelector"]["matchLabels"], example.pod()["metadata"]["labels"]);
    assert_eq!(policy["ingress"], json!([{"ports": [{"port": "http"}]}]));

    let more = "autoDiscovery: {namespace: openshift-machine-api}, rbac: {cloudsSecret: a}";
    let granted = roles(&Rendered::new(&values("incluster-incluster", more)));
    assert_eq!(granted, roles(&example));
    let last = ["openshift-config/plimsoll-authority", "openshift-machine-api/plimsoll-machines"];
    assert_eq!(granted[3..], last);
    assert_refused(
        "{cloudProvider: openshift, autoDiscovery: {namespace: a}}",
        "use cloudProvider",
    );
}

#[test]
fn values_that_a_mode_cannot_serve_are_refused() {
    if !require(&["helm"]) {
        return;
    }
    assert_refused("clusterAPIMode: single-kubeconfig", "needs cloudProvider clusterapi");
    assert_refused(&values("incluster", ""), "clusterAPIMode");
    assert_refused(&values("kubeconfig-incluster", ""), "no volume holds");
    for (mode, more, wanted) in [
        ("incluster-incluster", "", "clusterAPIKubeconfigSecret has no effect"),
        ("incluster-kubeconfig", "clusterAPIWorkloadKubeconfigPath: /a/b", "Path has no effect"),
        ("single-kubeconfig", "clusterAPICloudConfigPath: /a/b", "Path has no effect"),
        ("single-kubeconfig", "clusterAPIConfigMapsNamespace: a", "Namespace has no effect"),
        ("kubeconfig-kubeconfig", "clusterAPICloudConfigPath: /a/b", "no volume holds"),
        ("kubeconfig-incluster", "cloudConfigSecret: a", "decides --cloud-config"),
        ("kubeconfig-incluster", "extraArgs: {kubeconfig: /a}", "decides --kubeconfig"),
        ("kubeconfig-incluster", "expanderPriorities: {1: [a]}", "wrong cluster"),
        ("incluster-kubeconfig", "rbac: {cloudsSecret: a}", "another cluster"),
        (
            "single-kubeconfig",
            "extraVolumeSecrets: {a: {mountPath: /etc/kubernetes}}",
            "two volumes",
        ),
        (
            "kubeconfig-incluster",
            "clusterAPIConfigMapsNamespace: a, extraArgs: {namespace: b}",
            "only one of",
        ),
        (
            "kubeconfig-incluster",
            "autoscalingGroups: [{name: a, minSize: 0, maxSize: 1}]",
            "takes no autoscalingGroups",
        ),
    ] {
        assert_refused(&values(mode, &format!("{SECRET}, {more}")), wanted);
    }
}
