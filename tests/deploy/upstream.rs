//! Values that were written for Cluster Autoscaler's chart.

use plimsoll::config::parse_yaml;
use serde_json::{Value, json};
use testbed::{
    ControlPlane, Parts,
    objects::{With, items, name},
    require,
};

use crate::{
    chart::{CHART, Rendered, assert_refused},
    read, run_against, saved,
};

const DEFAULTS: &str = "tests/deploy/upstream-values.yaml";
/// What that chart calls the objects of the release `plimsoll`.
const NAME: &str = "plimsoll-aws-cluster-autoscaler";

fn over_defaults(values: &str) -> Rendered {
    let defaults: Value = parse_yaml(&read(DEFAULTS)).unwrap();
    Rendered::new(&defaults.with(parse_yaml(values).unwrap()).to_string())
}

#[test]
fn its_whole_values_file_gives_its_names_and_flags_that_load() {
    if !require(&["helm"]) {
        return;
    }
    let rendered = over_defaults("autoDiscovery: {clusterName: c}");
    let pod = &rendered.pod()["spec"];
    assert_eq!(pod["serviceAccountName"], NAME);
    assert_eq!(pod["containers"][0]["image"], concat!("plimsoll:", env!("CARGO_PKG_VERSION")));
    assert_eq!(rendered.config().runtime.node_group_auto_discovery.len(), 1);
}

#[test]
fn short_values_files_give_a_pod_that_can_start() {
    if !require(&["helm"]) {
        return;
    }
    let container = |values| Rendered::new(values).pod()["spec"]["containers"][0].clone();
    let ours = concat!("plimsoll:", env!("CARGO_PKG_VERSION"));
    for (values, image) in [
        ("image: {tag: v1.32.1}", ours),
        ("image: {repository: example.com/cluster-autoscaler, tag: v1.32.1}", ours),
        ("image: {repository: a/cluster-autoscaler, tag: 0.1.0}", "a/cluster-autoscaler:0.1.0"),
    ] {
        assert_eq!(container(values)["image"], image);
    }
    let limited = container("resources: {limits: {cpu: 100m, memory: 100Mi}}");
    assert_eq!(limited["resources"]["requests"], json!({"cpu": "50m", "memory": "100Mi"}));
    for (values, limits) in [
        ("{}", json!({"memory": "1Gi"})),
        ("resources: {limits: {cpu: 1}}", json!({"cpu": 1, "memory": "1Gi"})),
        ("resources: {requests: {memory: 2Gi}}", json!(null)),
    ] {
        assert_eq!(container(values)["resources"]["limits"], limits, "{values}");
    }
    let prefix = "autoscalingGroupsnamePrefix: [{name: a, minSize: 0, maxSize: 1}]";
    assert_refused(&format!("{{cloudProvider: gce, {prefix}}}"), "needs cloudConfig");
    assert_refused("policy: {node_downscaler: {steering: {idle_after: soon}}}", "idle_after");
}

#[test]
fn every_key_may_be_null() {
    if !require(&["helm"]) {
        return;
    }
    let mut values: Value = parse_yaml(&read(DEFAULTS)).unwrap();
    let keys = values.as_object_mut().unwrap();
    keys.retain(|key, _| key != "cloudProvider" && !key.starts_with("clusterAPI"));
    keys.values_mut().for_each(|value| *value = Value::Null);
    assert_eq!(Rendered::new(&values.to_string()).config().runtime.cloud_provider.unwrap(), "aws");
}

#[test]
fn names_and_scraping_follow_the_chart_that_the_values_are_known_to_be_for() {
    if !require(&["helm"]) {
        return;
    }
    let theirs = json!([NAME, "monitoring", "prometheus-operator", "10s", "monitoring"]);
    for (more, wanted) in [
        ("", json!(["plimsoll", "kube-system", null, "30s", "kube-system"])),
        ("naming: cluster-autoscaler", theirs.clone()),
        ("rbac: {pspEnabled: false}", theirs.clone()),
        ("enabled: true, sslCertPath: /a, autoDiscovery: {clusterName: c, enabled: true}", theirs),
        (
            "naming: plimsoll, azureClientID: ''",
            json!(["plimsoll", "kube-system", null, "30s", "kube-system"]),
        ),
    ] {
        let on = "serviceMonitor: {enabled: 'true'}, prometheusRule: {enabled: true}";
        let rendered = Rendered::new(&format!("{{{on}, {more}}}"));
        let monitor = rendered.only("ServiceMonitor");
        let got = json!([
            name(rendered.only("ServiceAccount")),
            monitor["metadata"]["namespace"],
            monitor["metadata"]["labels"]["release"],
            monitor["spec"]["endpoints"][0]["interval"],
            rendered.only("PrometheusRule")["metadata"]["namespace"],
        ]);
        assert_eq!(got, wanted, "{more}");
    }
}

const CHANGED: &str = "
autoDiscovery: {clusterName: '{{ .Release.Name }}-c'}
autoscalingGroups: [{name: a, minSize: 0, maxSize: 1}]
awsAccessKeyID: unused
secretKeyRefNameOverride: keys
extraEnvSecrets: {A: {key: a}}
hostNetwork: 'false'
dnsConfig: {searches: [example.com]}
initContainers: [{name: first, image: a}]
revisionHistoryLimit: 0
updateStrategy: {type: Recreate}
deployment: {annotations: {a: b}, selector: {app: old}}
podDisruptionBudget: {minAvailable: 1, annotations: {a: b}, selector: {app: old}}
expanderPriorities: {'1': [a]}
priorityConfigMapAnnotations: {a: b}
rbac:
  annotations: {a: '{{ .Release.Name }}'}
  additionalRules: [{apiGroups: [a], resources: [b], verbs: [get]}]
service: {clusterIP: None, externalIPs: [192.0.2.1], selector: {app: old}}
serviceMonitor: {enabled: true, path: /m, annotations: {a: b}, metricRelabelings: [{action: drop}]}
vpa: {enabled: true, containerPolicy: {mode: Auto}}
extraObjects:
  - {apiVersion: v1, kind: Secret, metadata: {name: '{{ .Release.Name }}-map'}}
  - '{apiVersion: v1, kind: Secret, metadata: {name: {{ .Release.Name }}-text}}'
";

#[test]
fn its_keys_reach_the_objects() {
    if !require(&["helm"]) {
        return;
    }
    let rendered = over_defaults(CHANGED);
    let (annotated, old) = (json!({"a": "b"}), json!({"app": "old"}));
    for (kind, pointer, wanted) in [
        ("Deployment", "/metadata/annotations", annotated.clone()),
        ("Deployment", "/spec/revisionHistoryLimit", json!(0)),
        ("Deployment", "/spec/strategy/type", json!("Recreate")),
        ("Deployment", "/spec/selector/matchLabels", old.clone()),
        ("Deployment", "/spec/template/metadata/labels/app", json!("old")),
        ("Deployment", "/spec/template/spec/dnsConfig/searches/0", json!("example.com")),
        ("Deployment", "/spec/template/spec/initContainers/0/name", json!("first")),
        ("PodDisruptionBudget", "/metadata/annotations", annotated.clone()),
        (
            "PodDisruptionBudget",
            "/spec",
            json!({"minAvailable": 1, "selector": {"matchLabels": old}}),
        ),
        ("ClusterRoleBinding", "/metadata/annotations/a", json!("plimsoll")),
        ("Service", "/spec/clusterIP", json!("None")),
        ("Service", "/spec/externalIPs/0", json!("192.0.2.1")),
        ("Service", "/spec/selector", old.clone()),
        ("ServiceMonitor", "/metadata/annotations", annotated.clone()),
        ("ServiceMonitor", "/spec/endpoints/0/path", json!("/m")),
        ("ServiceMonitor", "/spec/endpoints/0/metricRelabelings/0/action", json!("drop")),
        ("VerticalPodAutoscaler", "/spec/targetRef/name", json!(NAME)),
        (
            "VerticalPodAutoscaler",
            "/spec/resourcePolicy/containerPolicies/0",
            json!({"containerName": "plimsoll", "mode": "Auto"}),
        ),
    ] {
        assert_eq!(rendered.object(kind, NAME).pointer(pointer), Some(&wanted), "{kind}{pointer}");
    }
    let table = rendered.object("ConfigMap", "cluster-autoscaler-priority-expander");
    assert_eq!(table["metadata"]["annotations"], annotated);
    let additional = rendered.object("ClusterRole", &format!("{NAME}-additional"));
    assert_eq!(additional["rules"][0]["resources"][0], "b");
    let secrets = rendered.0.iter().filter(|object| object["kind"] == "Secret").map(name);
    assert_eq!(secrets.collect::<Vec<_>>(), ["plimsoll-map", "plimsoll-text"]);

    let pod = &rendered.pod()["spec"];
    assert_eq!(pod["hostNetwork"], Value::Null);
    for (variable, secret, key) in
        [("A", NAME, "a"), ("AWS_ACCESS_KEY_ID", "keys", "AwsAccessKeyId")]
    {
        let wanted =
            json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}});
        assert!(items(&pod["containers"][0]["env"]).contains(&wanted), "{variable}");
    }
    let runtime = rendered.config().runtime;
    assert_eq!(runtime.nodes, ["0:1:a"]);
    assert!(runtime.node_group_auto_discovery[0].ends_with("cluster-autoscaler/plimsoll-c"));
    assert_eq!(runtime.cluster_name.unwrap(), "plimsoll-c");
}

#[test]
fn what_cannot_be_honoured_is_refused_with_the_cause() {
    if !require(&["helm"]) {
        return;
    }
    for (values, wanted) in [
        ("{cloudProvider: azure, azureClientID: a}", "use externalgrpc"),
        ("civoRegion: a", "civoRegion is for a provider that Plimsoll does not have"),
        ("rbac: {pspEnabled: true}", "removed PodSecurityPolicy"),
        ("kubeTargetVersionOverride: v1.20.3", "below 1.21"),
        ("enabled: false", "parent chart"),
        ("autoDiscovery: {enabled: false, clusterName: c}", "does not turn discovery off"),
        ("secretKeyRefNameOverride: a", "has no effect"),
        (
            "{persistence: {enabled: true}, updateStrategy: {type: RollingUpdate}}",
            "must be Recreate",
        ),
        ("{cloudProvider: clusterapi, rbac: {clusterScoped: false}}", "autoDiscovery.namespace"),
        ("service: {create: maybe}", "create"),
    ] {
        assert_refused(values, wanted);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_keeps_the_names_that_the_release_has() {
    if !require(&["helm"]) {
        return;
    }
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    let labels = json!({
        "app.kubernetes.io/name": "aws-cluster-autoscaler",
        "app.kubernetes.io/instance": "theirs",
        "team": "a",
    });
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": "theirs-aws-cluster-autoscaler",
            "labels": {"helm.sh/chart": "cluster-autoscaler-9.0.0"},
        },
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "aws-cluster-autoscaler", "image": "a"}]},
            },
        },
    });
    let old = tempfile::tempdir().unwrap();
    std::fs::create_dir(old.path().join("templates")).unwrap();
    std::fs::write(old.path().join("templates/all.yaml"), deployment.to_string()).unwrap();
    let about = "{apiVersion: v2, name: cluster-autoscaler, version: 9.0.0}";
    std::fs::write(old.path().join("Chart.yaml"), about).unwrap();

    let values = saved(".yaml", "{autoDiscovery: {clusterName: c}, podLabels: {team: a}}");
    let values = values.path().to_str().unwrap();
    for (release, chart, values) in [
        ("theirs", old.path().to_str().unwrap(), values),
        ("theirs", CHART, values),
        ("theirs", CHART, values),
        ("ours", CHART, values),
        ("ours", CHART, DEFAULTS),
    ] {
        let upgrade = ["upgrade", "--install", release, chart, "-n=default", "-f", values];
        run_against(&plane, "helm", &upgrade).await;
    }
    let deployments = plane.list("/apis/apps/v1/namespaces/default/deployments").await;
    let pods = deployments.iter().map(|deployment| &deployment["spec"]["template"]["spec"]);
    let got = pods.map(|pod| json!([pod["serviceAccountName"], items(&pod["containers"]).len()]));
    let wanted = json!([["ours-plimsoll", 1], ["theirs-aws-cluster-autoscaler", 1]]);
    assert_eq!(got.collect::<Value>(), wanted);
}
