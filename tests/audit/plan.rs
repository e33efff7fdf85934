use serde_json::{Value, json};
use testbed::{With, objects};

use crate::support::*;

const SHOP: &str = "\
# The shop.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 10
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, resources: {requests: {cpu: 1, memory: 1Gi}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: shop}
spec:
  template:
    spec:
      containers:
        - {name: agent, resources: {requests: {cpu: 500m}}}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
";
const SMALL: &str = "--group small:cpu=4,memory=16Gi";

fn plan(file: impl AsRef<[u8]>, flags: &str) -> Ran {
    let dir = Stopped::empty();
    dir.write("in.yaml", file);
    dir.write("prices.yaml", "prices: {machines: {small: 0.2, pool: 0.5}}");
    dir.run(&format!("plan --config prices.yaml -f in.yaml {flags}"))
}

fn column(forecast: &Value, table: &str, field: &str) -> Value {
    forecast[table].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// Nodes of 4 CPUs: one busy, one empty, one under-used, and one with a pod that nothing recreates.
fn dump(more: &[Value]) -> String {
    let node = |name: &str| {
        objects::node(name, name, 4, 16).with(json!({
            "metadata": {"labels": {"eks.amazonaws.com/nodegroup": "pool"}},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        }))
    };
    let pod =
        |name, cpu, node| objects::pod(name, cpu, 256).with(json!({"spec": {"nodeName": node}}));
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "controller": true});
    let owned = json!({"metadata": {"ownerReferences": [owner], "labels": {"app": "web", "pod-template-hash": "1"}}});
    let pods = [
        pod("a", 2500, "busy").with(owned.clone()),
        pod("b", 1000, "idle").with(owned),
        pod("c", 100, "stuck"),
    ];
    let items = [&["busy", "empty", "idle", "stuck"].map(node)[..], &pods, more].concat();
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

#[test]
fn every_kind_that_is_left_out_is_named() {
    let kinds = (0..12).map(|n| format!("Widget{n}")).chain(["postgresql".into()]);
    let others: String =
        kinds.map(|kind| format!("---\n{{apiVersion: example.com/v1, kind: {kind}}}\n")).collect();
    let notes =
        plan(format!("{SHOP}{others}"), &format!("{SMALL} -o json")).json()["notes"].clone();
    assert!(notes.to_string().contains("1 Widget9, 1 postgresql."), "{notes}");
}

#[test]
fn manifests_get_the_machines_that_hold_them_and_their_daemon_sets() {
    let forecast = plan(SHOP, &format!("{SMALL} -o json")).json();
    assert_eq!(column(&forecast, "add", "group"), json!(["small", "small", "small", "small"]));
    assert_eq!(
        (&forecast["cost_after"], &forecast["after"]["waiting_count"]),
        (&json!(800_000), &json!(0))
    );
    plan(SHOP, &format!("--nodes=0:2:small {SMALL}")).says(&[
        "would add 2 nodes",
        "and 3 more",
        "the group's bound of 2 machines",
        "Left out: 1 Service.",
    ]);
}

#[test]
fn a_price_from_flat_rates_is_called_a_guess() {
    let unlisted = "--group other:cpu=4,memory=16Gi";
    plan(SHOP, unlisted).says(&["$0.204/h (a guess)", "The cost rests on a guess"]);
    for (group, basis) in [(unlisted, "guess"), (SMALL, "setting")] {
        let forecast = plan(SHOP, &format!("{group} -o json")).json();
        assert_eq!(forecast["cost_basis"], basis);
        assert_eq!(forecast["after"]["groups"][0]["price_basis"], basis);
    }
}

#[test]
fn a_dump_gets_its_moves_removals_blockers_and_saving() {
    let forecast = plan(dump(&[]), "-o json").json();
    assert_eq!(column(&forecast, "remove", "node"), json!(["empty", "idle"]));
    assert_eq!(column(&forecast, "move", "pod"), json!(["work/b"]));
    plan(dump(&[]), "").says(&[
        "from $2.000/h to $1.000/h, which saves $730 a month",
        "pod work/c has no controller",
    ]);
    plan(dump(&[]), "--nodes=3:9:pool").says(&["remove 1 node."]);
    plan(dump(&[]), "--scale-down-enabled=false").says(&["remove 0 nodes."]);
}

#[test]
fn claims_get_nodes_with_the_devices_that_the_dump_shows() {
    use testbed::devices::*;
    let train = objects::pod("train", 10, 64).with(from_template("pair"));
    let mut more = vec![
        class("gpu", DRIVER),
        template("pair", wanting(json!({"count": 2}))),
        objects::deployment(train, 7),
        objects::pod("lost", 10, 64).with(from_template("absent")),
    ];
    more.extend(["busy", "empty", "idle", "stuck"].map(|node| slice(node, node, gpus(2, 40))));
    let forecast = plan(dump(&more), "-o json").json();
    assert_eq!(column(&forecast, "add", "group"), json!(["pool", "pool", "pool"]));
    assert_eq!((&forecast["remove"], &forecast["after"]["waiting_count"]), (&json!([]), &json!(1)));
    plan(dump(&more), "").says(&["ResourceClaimTemplate absent is missing"]);
}

#[test]
fn a_budget_without_a_status_counts_by_its_spec() {
    for (spec, removed) in [
        (json!({"minAvailable": "100%"}), json!(["empty"])),
        (json!({"minAvailable": 1}), json!(["empty", "idle"])),
        (json!({"maxUnavailable": "0"}), json!(["empty"])),
    ] {
        let budget = objects::budget("web", 0).with(json!({"spec": {"maxUnavailable": null}}));
        let forecast = plan(dump(&[budget.with(json!({"spec": spec}))]), "-o json").json();
        assert_eq!(column(&forecast, "remove", "node"), removed, "{spec}");
    }
}

#[test]
fn a_workload_beside_its_own_pods_adds_only_those_that_are_missing() {
    for (replicas, added) in [(2, 0), (3, 0), (4, 1)] {
        let deployment = objects::deployment(objects::pod("web", 4000, 256), replicas);
        let forecast = plan(dump(&[deployment]), "-o json").json();
        assert_eq!(forecast["add"].as_array().unwrap().len(), added, "{replicas}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let wanted = plan(SHOP, SMALL).text();
    let utf16 = format!("\u{feff}{SHOP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let documents: Vec<Value> = plimsoll::config::parse_yaml_documents(SHOP).unwrap();
    for (form, bytes) in [
        ("byte-order mark", format!("\u{feff}{SHOP}").into_bytes()),
        ("CRLF", SHOP.replace('\n', "\r\n").into_bytes()),
        ("UTF-16", utf16),
        (
            "quoted numbers",
            SHOP.replace("10", "'10'").replace("cpu: 1,", "cpu: \"1\",").into_bytes(),
        ),
        ("a count with a point", SHOP.replace("10", "10.0").into_bytes()),
        (
            "a generated name",
            SHOP.replace("{name: agent, names", "{generateName: agent-, names").into_bytes(),
        ),
        ("empty documents", format!("---\n---\n{SHOP}---\n").into_bytes()),
        ("a List", json!({"kind": "List", "items": documents}).to_string().into_bytes()),
    ] {
        assert_eq!(plan(bytes, SMALL).text(), wanted, "{form}");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_place_and_cause() {
    let aliases =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    for (file, cause) in [
        (String::new(), "in.yaml holds no Kubernetes object"),
        ("kind: Pod\nmetadata: [\n".into(), "line "),
        ("NAME  READY\nweb-1  1/1\n".into(), "in.yaml, object 1: it has no kind"),
        ("kind: Pod\n".into(), "has no metadata.name"),
        (SHOP.replace("name: web, namespace", "namespace"), "a Deployment has no metadata.name"),
        (SHOP.replace("Deployment", "Deploymnet"), "no kind Deploymnet; did you mean Deployment?"),
        (SHOP.replace("10", "2.5"), "replicas is 2.5, not a whole number"),
        (SHOP.replace("10", "ten"), "object 1: replicas is \"ten\", not a whole number"),
        (SHOP.replace("10", "2000000000"), "limit of 300000 pods"),
        (SHOP.replace("cpu: 1,", "cpu: '-4',"), "cpu is \"-4\", and may not be negative"),
        (SHOP.replace("name: web, n", &format!("name: {}, n", "w".repeat(254))), "limit of 253"),
        (
            "{apiVersion: v1, kind: PodTemplate, metadata: {name: a}, spec: {template: {}}}".into(),
            "it has no template.spec.containers",
        ),
        (BUFFER.replace("replicas", "replica"), "no field replica; did you mean replicas?"),
        ("[".repeat(100_000), "in.yaml: "),
        (format!("a0: &a0 [x]\n{}", aliases.collect::<String>()), "in.yaml: "),
    ] {
        plan(&file, SMALL).fails(2, cause);
    }
    plan(SHOP, "").fails(2, "there is no node group");
    plan(dump(&[]), "--nodes=0:1:other").fails(2, "the groups are: pool");
    plan(SHOP, "--max-nodes-totl=3").fails(2, "max-nodes-total");
}

const BUFFER: &str = "{apiVersion: autoscaling.x-k8s.io/v1beta1, kind: CapacityBuffer, \
                      metadata: {name: spare}, spec: {podTemplateRef: {name: a}, replicas: 2}}";

#[test]
fn what_is_left_out_for_a_flag_or_a_version_is_named() {
    let old = "{apiVersion: resource.k8s.io/v1beta1, kind: DeviceClass, metadata: {name: gpu}}";
    plan(format!("{BUFFER}\n---\n{old}"), SMALL).says(&[
        "it needs --capacity-buffer-controller-enabled",
        "DeviceClass of resource.k8s.io/v1beta1, not v1",
    ]);
}

/// Six pods of a CPU each name one claim, and the node that there is has room for two.
#[test]
fn a_requests_pods_that_share_a_claim_get_one_node() {
    let group = "labels: {node.kubernetes.io/instance-type: gpu}";
    let size = "{cpu: 8, memory: 32Gi, pods: 110}";
    let cpu =
        |cores| format!("containers: [{{name: c, resources: {{requests: {{cpu: {cores}}}}}}}]");
    let dra = "apiVersion: resource.k8s.io/v1";
    let objects = [
        format!(
            "apiVersion: v1, kind: Node, metadata: {{name: n, {group}}}, status: {{capacity: {size}, \
             allocatable: {size}, conditions: [{{type: Ready, status: 'True'}}]}}"
        ),
        format!(
            "apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {{nodeName: n, {}}}",
            cpu(6)
        ),
        format!("{dra}, kind: DeviceClass, metadata: {{name: gpu}}"),
        format!(
            "{dra}, kind: ResourceSlice, metadata: {{name: s}}, spec: {{driver: gpu.example.com, \
             nodeName: n, pool: {{name: n, resourceSliceCount: 1}}, devices: [{{name: d}}]}}"
        ),
        format!(
            "{dra}, kind: ResourceClaim, metadata: {{name: one}}, \
             spec: {{devices: {{requests: [{{name: r, exactly: {{deviceClassName: gpu}}}}]}}}}"
        ),
        format!(
            "apiVersion: v1, kind: PodTemplate, metadata: {{name: t}}, template: {{spec: \
             {{resourceClaims: [{{name: g, resourceClaimName: one}}], {}}}}}",
            cpu(1)
        ),
        "apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: job}, \
         spec: {provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io, \
         podSets: [{podTemplateRef: {name: t}, count: 6}]}"
            .into(),
    ];
    let file = objects.map(|object| format!("{{{object}}}")).join("\n---\n");
    let planned = plan(file, "--enable-provisioning-requests -o json").json();
    assert_eq!(planned["add"].as_array().unwrap().len(), 1, "{planned:#}");
}

#[test]
fn an_object_that_cannot_be_read_is_reported_and_keeps_its_node() {
    let odd = dump(&[]).replace("1000m", "lots");
    assert_eq!(column(&plan(&odd, "-o json").json(), "remove", "node"), json!(["empty"]));
    plan(odd, "").says(&["pod work/b cannot be simulated", "lots"]);
}

#[test]
fn a_timer_runs_out_however_long_it_is() {
    for wait in ["10m", "25h", "720h"] {
        let forecast =
            plan(dump(&[]), &format!("--scale-down-unneeded-time={wait} -o json")).json();
        assert_eq!(column(&forecast, "remove", "node"), json!(["empty", "idle"]), "{wait}");
    }
}

#[test]
fn a_plan_replaces_the_nodes_that_are_too_old_and_comes_to_an_end() {
    let dir = Stopped::empty();
    dir.write("in.json", dump(&[]));
    dir.write(
        "age.yaml",
        "policy: {node_lifecycle: {max_node_age: 720h}, availability: {allow_single_node: true}}",
    );
    let forecast = dir.run("plan --config age.yaml -f in.json -o json").json();
    assert_eq!(column(&forecast, "remove", "node"), json!(["busy", "empty", "idle"]));
    assert_eq!(forecast["remove"][0]["kind"], "expired");
    assert!(!forecast["notes"].to_string().contains("did not come to rest"), "{forecast}");
}

#[test]
fn a_request_keeps_its_machines_and_a_misspelt_quota_is_named() {
    let objects = "\
apiVersion: v1
kind: PodTemplate
metadata: {name: worker}
template: {spec: {containers: [{name: c, resources: {requests: {cpu: 3}}}]}}
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: job}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  podSets: [{podTemplateRef: {name: worker}, count: 3}]
---
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityQuota
metadata: {name: cap}
spec: {limits: {resources: {node: 1}}}
";
    let flags = format!("{SMALL} --enable-provisioning-requests --capacity-quotas-enabled");
    let forecast = plan(objects, &format!("{flags} -o json")).json();
    assert_eq!(column(&forecast, "add", "group"), json!(["small", "small", "small"]));
    plan(objects, &flags).says(&["CapacityQuota cap: it is not enforced", "which no node has"]);
}
