use plimsoll::config::{self, Config, parse_yaml, parse_yaml_documents};
use serde_json::{Value, json};
use testbed::{
    ControlPlane, Parts,
    objects::{With, items, namespace, text},
    require,
};

use crate::{REPOSITORY, command, read, run, run_against, saved, succeeded};

pub const CHART: &str = "deploy/helm/plimsoll";

const EXAMPLES: [&str; 7] =
    ["aws", "clusterapi", "gke", "magnum", "magnum-control-plane", "magnum-discovery", "openshift"];

fn example(name: &str) -> String {
    format!("deploy/helm/examples/{name}.yaml")
}

fn template(values: &str) -> std::process::Output {
    let file = saved(".yaml", values);
    let arguments = ["template", "plimsoll", CHART, "--namespace=kube-system", "--values"];
    command("helm", &arguments).arg(file.path()).output().unwrap()
}

#[track_caller]
pub fn assert_refused(values: &str, wanted: &str) {
    let ran = template(values);
    let errors = String::from_utf8_lossy(&ran.stderr);
    assert!(!ran.status.success() && errors.contains(wanted), "{values}: {errors}");
}

pub struct Rendered(pub Vec<Value>);

impl Rendered {
    pub fn new(values: &str) -> Self {
        Self(parse_yaml_documents(&succeeded(template(values))).unwrap())
    }

    pub fn object(&self, kind: &str, name: &str) -> &Value {
        let found = self.0.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("no {kind} {name}"))
    }

    pub fn only(&self, kind: &str) -> &Value {
        let found: Vec<_> = self.0.iter().filter(|object| object["kind"] == kind).collect();
        assert_eq!(found.len(), 1, "{kind}");
        found[0]
    }

    pub fn pod(&self) -> &Value {
        self.0.iter().find_map(|object| object.pointer("/spec/template")).unwrap()
    }

    pub fn arguments(&self) -> Vec<String> {
        serde_json::from_value(self.pod()["spec"]["containers"][0]["args"].clone()).unwrap()
    }

    /// What the daemon would make of its arguments and its mounted file.
    pub fn config(&self) -> Config {
        let file = self.0.iter().find_map(|object| object.pointer("/data/plimsoll.yaml"));
        let file = saved(".yaml", text(file.unwrap()));
        let mut arguments = self.arguments().split_off(1);
        arguments.push(format!("--config={}", file.path().display()));
        config::load(&arguments, &[]).unwrap_or_else(|error| panic!("{error}")).config
    }
}

#[test]
fn the_rights_for_buffers_quotas_and_requests_follow_their_flags() {
    let optional = ["podtemplates", "resourcequotas", "capacity", "provisioningrequests"];
    for (flags, expected) in [
        ("{}", ""),
        ("{enable-provisioning-requests: false}", ""),
        ("{capacity-quotas-enabled: true}", "capacityquotas capacityquotas/status"),
        (
            "{enable-provisioning-requests: true}",
            "provisioningrequests provisioningrequests/status podtemplates",
        ),
        (
            "{capacity-buffer-controller-enabled: true, capacity-buffer-pod-injection-enabled: true}",
            "capacitybuffers capacitybuffers/status podtemplates resourcequotas",
        ),
    ] {
        let chart = Rendered::new(&format!("{{cloudProvider: clusterapi, extraArgs: {flags}}}"));
        let rules = items(&chart.object("ClusterRole", "plimsoll")["rules"]).iter();
        let resources = rules.flat_map(|rule| items(&rule["resources"])).map(text);
        let granted: Vec<_> =
            resources.filter(|name| optional.iter().any(|one| name.starts_with(one))).collect();
        assert_eq!(granted.join(" "), expected, "{flags}");
    }
}

#[test]
fn every_example_gives_flags_that_load_and_files_that_are_mounted() {
    if !require(&["helm"]) {
        return;
    }
    let listed = std::fs::read_dir(format!("{REPOSITORY}/deploy/helm/examples")).unwrap();
    assert_eq!(listed.count(), EXAMPLES.len());
    run("helm", &["lint", "--strict", CHART]);
    for name in EXAMPLES {
        let rendered = Rendered::new(&read(&example(name)));
        let Config { runtime, settings } = rendered.config();
        let groups = [
            runtime.nodes.len(),
            runtime.node_group_auto_discovery.len(),
            settings.policy.node_pools.len(),
        ];
        assert!(groups != [0; 3] || name == "openshift", "{name}");
        let mounts = items(&rendered.pod()["spec"]["containers"][0]["volumeMounts"]);
        for argument in rendered.arguments().iter().filter(|argument| argument.contains("=/")) {
            let is_under =
                |mount: &Value| argument.contains(&format!("={}", text(&mount["mountPath"])));
            assert!(mounts.iter().any(is_under), "{name}: {argument}");
        }
    }
}

#[test]
fn upstream_values_give_upstream_flags() {
    if !require(&["helm"]) {
        return;
    }
    for (values, wanted) in [
        (
            "autoDiscovery: {clusterName: c}",
            "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/c",
        ),
        (
            "{cloudProvider: magnum, autoDiscovery: {clusterName: c, roles: [a, b]}}",
            "--node-group-auto-discovery=magnum:role=a,b",
        ),
        (
            "{cloudProvider: clusterapi, autoDiscovery: {clusterName: c, labels: [{color: green}]}}",
            "--node-group-auto-discovery=clusterapi:clusterName=c,color=green",
        ),
        (
            "{cloudProvider: gce, cloudConfigSecret: s, autoscalingGroupsnamePrefix: [{name: p, minSize: 0, maxSize: 3}]}",
            "--node-group-auto-discovery=mig:namePrefix=p,min=0,max=3",
        ),
        ("autoscalingGroups: [{name: 'a: #b', minSize: 0, maxSize: 3}]", "--nodes=0:3:a: #b"),
    ] {
        assert_eq!(Rendered::new(values).arguments().last().unwrap(), wanted);
    }

    let rendered = Rendered::new(
        "extraArgs: {v: 4, dry-run: null, startup-taint_1: a, startup-taint_2: b, max-nodes-total: 1000000}\n\
         customArgs: [--leader-elect-resource-lock=configmaps, --leader-elect-resource-name=mine]\n\
         expanderPriorities: {10: ['a.*']}",
    );
    let Config { settings, .. } = rendered.config();
    assert_eq!((settings.dry_run, settings.max_nodes_total), (true, 1_000_000));
    assert_eq!(settings.startup_taint, ["a", "b"]);
    let lock = &rendered.object("Role", "plimsoll-lock")["rules"][1];
    assert_eq!(
        (&lock["resources"], &lock["resourceNames"]),
        (&json!(["configmaps"]), &json!(["mine"]))
    );
    let table = &rendered.object("ConfigMap", "cluster-autoscaler-priority-expander")["data"];
    assert_eq!(table["priorities"], "10: [\"a.*\"]\n");
}

#[test]
fn devices_may_be_read_unless_that_is_turned_off() {
    let granted = |values: &str| {
        let rules = Rendered::new(values).object("ClusterRole", "plimsoll").to_string();
        rules.contains("resource.k8s.io")
    };
    if require(&["helm"]) {
        assert!(granted("policy: {}"));
        assert!(!granted("extraArgs: {enable-dynamic-resource-allocation: false}"));
    }
}

#[test]
fn rights_follow_the_policy() {
    if !require(&["helm"]) {
        return;
    }
    let granted = |policy: &str| {
        let rules = Rendered::new(&format!("policy: {policy}"))
            .object("ClusterRole", "plimsoll")
            .to_string();
        ["pods/binding", "deployments"].map(|resource| rules.contains(resource))
    };
    assert_eq!(granted("{}"), [true, false]);
    let policy = "{unschedulable_pods: {pod_pinner: {enabled: false}}, \
        node_downscaler: {evictor: {surge_single_replicas: true}}}";
    assert_eq!(granted(policy), [false, true]);
    for (forecast, want) in
        [("{}", false), ("{enabled: true}", true), ("{enabled: true, cron_jobs: false}", false)]
    {
        let rendered = Rendered::new(&format!("policy: {{forecast: {forecast}}}"));
        let rules = rendered.object("ClusterRole", "plimsoll").to_string();
        assert_eq!(rules.contains("cronjobs"), want, "{forecast}");
    }
    let steered = Rendered::new("policy: {node_downscaler: {steering: {pod_deletion_cost: true}}}");
    let patch_pods = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]});
    assert!(
        steered.object("ClusterRole", "plimsoll")["rules"]
            .as_array()
            .unwrap()
            .contains(&patch_pods)
    );
    let may_delete_pods = |deadline: &str| {
        let chart =
            Rendered::new(&format!("policy: {{node_lifecycle: {{drain_deadline: {deadline}}}}}"));
        let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]});
        chart.object("ClusterRole", "plimsoll")["rules"].as_array().unwrap().contains(&rule)
    };
    assert!(!may_delete_pods("{after: 1h}"));
    assert!(may_delete_pods("{after: 1h, bypass_pod_disruption_budgets_after: 0s}"));
    // The daemon takes these words for a switch too.
    assert_eq!(granted(&policy.replace("false", "'off'").replace("true", "'Yes'")), [false, true]);
}

#[test]
fn values_that_would_be_ignored_or_unsafe_are_refused() {
    if !require(&["helm"]) {
        return;
    }
    for (values, wanted) in [
        ("azureClientID: x", "azureClientID"),
        ("persistence: {enable: true}", "enable"),
        ("autoscalingGroups: [{name: a, maxSize: 3}]", "minSize"),
        ("{cloudConfig: a, cloudConfigPath: /b}", "only one of"),
        ("{replicaCount: 2, extraArgs: {leader-elect: false}}", "need leader election"),
        ("prometheusRule: {enabled: true, shippedRules: false}", "needs rules"),
        ("prometheusRule: {enabled: true, rules: [{alert: A}]}", "expr"),
    ] {
        assert_refused(values, wanted);
    }
}

#[test]
fn the_policy_is_checked_as_the_daemon_checks_it() {
    if !require(&["helm"]) {
        return;
    }
    for (values, wanted) in [
        ("policy: {node_downscalar: {}}", "node_downscalar"),
        ("policy: {enabled: maybe}", "enabled"),
        ("policy: {node_pools: [{name: a, max_count: -1}]}", "max_count"),
        ("policy: {cluster_autoscaling: {autoscaling_profile: FAST}}", "autoscaling_profile"),
        ("prices: {machines: {a: cheap}}", "machines"),
    ] {
        assert_refused(values, wanted);
    }
    let loose = "policy: {enabled: 'No', cluster_limits: {cpu: {max_cores: '12', min_cores: null}}, \
        cluster_autoscaling: {autoscaling_profile: optimize-utilization}, \
        node_templates: [{name: 7, constraints: {azs: a}}]}";
    let policy = Rendered::new(loose).config().settings.policy;
    assert_eq!((policy.enabled, policy.cluster_limits.cpu.max_cores), (false, Some(12)));

    // The daemon's own defaults have every key.
    let defaults = serde_json::to_value(Config::default()).unwrap();
    let values = json!({"policy": defaults["policy"], "prices": defaults["prices"]});
    let settings = Rendered::new(&values.to_string()).config().settings;
    assert_eq!(settings.policy, Config::default().settings.policy);
}

#[test]
fn the_plain_manifests_and_the_version_are_in_step_with_the_chart() {
    let chart: Value = parse_yaml(&read("deploy/helm/plimsoll/Chart.yaml")).unwrap();
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
    if !require(&["helm"]) {
        return;
    }
    // The order of objects depends on Helm's version.
    let objects = |text: String| {
        let mut objects: Vec<Value> = parse_yaml_documents(&text).unwrap();
        objects.sort_by_key(Value::to_string);
        objects
    };
    let rendered = objects(run(&format!("{REPOSITORY}/deploy/kubernetes/render"), &[]));
    let advice = "run deploy/kubernetes/render > deploy/kubernetes/plimsoll.yaml";
    assert!(objects(read("deploy/kubernetes/plimsoll.yaml")) == rendered, "{advice}");
}

const EVERY_OPTION: &str = "
cloudConfig: text
awsAccessKeyID: id
awsSecretAccessKey: key
api: {tokenSecret: token}
image: {tag: 1.5, pullSecrets: [pull]}
podDisruptionBudget: {minAvailable: 1}
service: {labels: {a: b}, annotations: {a: b}}
additionalLabels: {team: x}
podLabels: {a: b}
podAnnotations: {a: b}
extraEnv: {NUMBER: 1}
extraEnvSecrets: {A: {name: a, key: a}}
extraEnvConfigMaps: {B: {name: b, key: b}}
envFromSecret: a
envFromConfigMap: b
extraVolumes: [{name: extra, emptyDir: {}}]
extraVolumeMounts: [{name: extra, mountPath: /extra}]
extraVolumeSecrets: {more: {mountPath: /more, items: [{key: a, path: b}]}}
";

#[tokio::test(flavor = "multi_thread")]
async fn the_api_server_takes_every_example_and_its_pod_as_restricted() {
    if !require(&["helm", "kubectl"]) {
        return;
    }
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    plane.apply(namespace("openshift-config")).await;
    plane.apply(namespace("openshift-machine-api")).await;
    let options = saved(".yaml", EVERY_OPTION);
    let options = ("options", options.path().display().to_string());
    for (name, values) in EXAMPLES.map(|name| (name, example(name))).into_iter().chain([options]) {
        // Mounting the node's own credentials is the point of that one example.
        let level = if name == "magnum-control-plane" { "privileged" } else { "restricted" };
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        plane.apply(namespace(name).with(json!({"metadata": {"labels": labels}}))).await;
        run_against(&plane, "helm", &["install", name, CHART, "-n", name, "-f", &values]).await;

        let kind = if name == "magnum-discovery" { "statefulsets" } else { "deployments" };
        let workloads = plane.list(&format!("/apis/apps/v1/namespaces/{name}/{kind}")).await;
        let mut pod = workloads[0]["spec"]["template"].clone();
        if kind == "statefulsets" {
            let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
            pod["spec"]["volumes"].as_array_mut().unwrap().push(claim);
        }
        let metadata = json!({"name": "pod", "namespace": name});
        plane
            .create(pod.with(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})))
            .await;
    }
    let applied = run_against(&plane, "kubectl", &["apply", "-f", "deploy/kubernetes"]).await;
    assert!(applied.contains("deployment.apps/plimsoll created"), "{applied}");
    assert!(applied.contains("secret/plimsoll-cloud-config created"), "{applied}");
}
