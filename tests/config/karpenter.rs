//! Karpenter's NodePools, as they are written and as kubectl prints them.

use plimsoll::config::{import, parse_yaml_documents};
use serde_json::{Value, json};

use crate::{
    assert_says,
    import::{imported, refusal},
    sample,
};

const ALL: [&str; 6] =
    ["empty", "underutilized", "compaction", "replacement", "drifted", "expired"];

/// A NodePool with these keys in its spec, and those in its template's.
fn pool(name: &str, spec: &str, template: &str) -> String {
    format!(
        "apiVersion: karpenter.sh/v1\nkind: NodePool\nmetadata: {{name: {name}}}\n\
         spec: {{template: {{spec: {{{template}}}}}, {spec}}}\n---\n"
    )
}

fn requiring(rules: &[(&str, &str, &str)]) -> String {
    let rule = |(key, operator, values): &(&str, &str, &str)| {
        let domain = if key.contains('/') { "" } else { "karpenter.k8s.aws/instance-" };
        format!("{{key: {domain}{key}, operator: {operator}, values: [{values}]}}")
    };
    let rules: Vec<_> = rules.iter().map(rule).collect();
    pool("p", "", &format!("requirements: [{}]", rules.join(", ")))
}

fn budgeting(budget: &str) -> String {
    pool("p", &format!("disruption: {{budgets: [{{{budget}}}]}}"), "")
}

#[test]
fn node_pools_become_templates_limits_and_budgets() {
    let text = sample("nodepools.yaml");
    let moves = ["underutilized", "compaction", "replacement"];
    let and = |reason| [&moves[..], &[reason]].concat();
    let wanted = json!({
        "startup_taint": ["node.cilium.io/agent-not-ready"],
        "scale_down_unneeded_time": "5m",
        "policy": {
            "cluster_autoscaling": {"enabled": true, "max_cpu_cores": 1064, "max_memory_gb": 4608},
            "node_lifecycle": {
                "replace_drifted": true, "max_node_age": "168h", "drain_deadline": {"after": "48h"},
            },
            "node_templates": [
                {
                    "name": "general", "for_any_pod": true, "custom_labels": {"team": "shop"},
                    "constraints": {
                        "spot": true, "on_demand": true, "architectures": ["amd64"],
                        "min_cpu": 4, "max_cpu": 32,
                    },
                },
                {
                    "name": "ledger", "for_any_pod": true,
                    "custom_labels": {"example.com/tier": "gold"},
                    "custom_taints": [{"key": "dedicated", "value": "ledger", "effect": "NoSchedule"}],
                    "constraints": {
                        "spot": false, "on_demand": true, "architectures": ["amd64", "arm64"],
                        "azs": ["eu-west-1a", "eu-west-1b"],
                        "instance_families": {"include": ["r6i", "r7g"]},
                    },
                },
            ],
            "node_downscaler": {
                "empty_nodes": {"delay_seconds": 300},
                "evictor": {
                    "enabled": true, "replace_nodes": true, "node_grace_period_minutes": 5,
                    "disruption_budgets": [
                        {"nodes": "10%", "reasons": ALL},
                        {
                            "nodes": "0", "groups": ["general"], "reasons": and("drifted"),
                            "days": ["mon", "tue", "wed", "thu", "fri"], "start": "09:00", "duration": "8h",
                        },
                        {"nodes": "0", "groups": ["ledger"], "reasons": and("expired")},
                    ],
                },
            },
        },
    });
    let objects: Vec<Value> = parse_yaml_documents(&text).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    for form in [text.clone(), list.to_string(), format!("---\n# As YAML.\n{list:#}")] {
        assert_eq!(Value::Object(import(&form, None).unwrap().values), wanted, "{form}");
    }
    let (_, notes) = imported(&text);
    for wanted in [
        "line 10: node-role.kubernetes.io/worker: not carried over",
        "line 12: spec.template.spec.nodeClassRef: not carried over",
        "line 14: spec.template.spec.terminationGracePeriod: now only raises an Event",
        "bypass_pod_disruption_budgets_after yourself",
        "line 25: karpenter.k8s.aws/instance-hypervisor: not carried over",
        "line 49: spec.weight: not carried over",
        "minValues: not carried over",
        "all get the longest, 5m",
        "`groups: [ledger]` hold only for groups that are created",
    ] {
        assert_says(&notes, wanted);
    }
}

#[test]
fn what_a_node_pool_leaves_out_is_written_as_karpenter_means_it() {
    let (policy, notes) = imported(&pool("p", "", ""));
    assert_eq!(policy["node_lifecycle"], json!({"replace_drifted": true, "max_node_age": "720h"}));
    assert_eq!(policy["node_downscaler"]["empty_nodes"]["delay_seconds"], 0);
    assert_eq!(
        policy["node_downscaler"]["evictor"]["disruption_budgets"],
        json!([{"nodes": "10%", "reasons": ALL}])
    );
    assert_eq!(policy["node_templates"][0]["constraints"]["spot"], false);
    assert_says(&notes, "the template is on-demand only");
    assert_says(&notes, "none is until policy.cluster_autoscaling has enabled");

    let (policy, _) =
        imported(&pool("p", "disruption: {consolidateAfter: Never}", "expireAfter: Never"));
    let barred = ["empty", "underutilized", "compaction", "replacement"];
    let budgets = json!([{"nodes": "10%", "reasons": ALL}, {"nodes": "0", "reasons": barred}]);
    assert_eq!(policy["node_downscaler"], json!({"evictor": {"disruption_budgets": budgets}}));
    assert_eq!(policy["node_lifecycle"], json!({"replace_drifted": true}));
}

#[test]
fn limits_add_up_only_if_every_node_pool_has_them() {
    for (limits, maxima, templates, note) in [
        (["cpu: 100", "cpu: 20"], json!([120, 3840]), 2, "max_memory_gb: creating groups needs it"),
        (["memory: 64Gi", "memory: 1Ti, cpu: 8"], json!([1088, 1088]), 2, "and a has none"),
        (["cpu: 100", "nvidia.com/gpu: 8"], json!([null, null]), 2, "and b has none"),
        (["cpu: 100, memory: 1Ti", "cpu: 0"], json!([100, 1024]), 1, "its limits allow no node"),
    ] {
        let pools = ["a", "b"].iter().zip(limits);
        let text: String =
            pools.map(|(name, it)| pool(name, &format!("limits: {{{it}}}"), "")).collect();
        let (policy, notes) = imported(&text);
        let scaling = &policy["cluster_autoscaling"];
        assert_eq!(
            json!([scaling["max_cpu_cores"], scaling["max_memory_gb"]]),
            maxima,
            "{limits:?}"
        );
        assert_eq!(policy["node_templates"].as_array().unwrap().len(), templates, "{limits:?}");
        assert_says(&notes, note);
    }
}

#[test]
fn requirements_on_one_subject_all_hold() {
    let constraints = |rules: &[(&str, &str, &str)]| {
        imported(&requiring(rules)).0["node_templates"][0]["constraints"].take()
    };
    let types =
        ("node.kubernetes.io/instance-type", "In", "m5.large, m5.xlarge, c7g.large, t3.small");
    for (rules, key, wanted) in [
        (&[("cpu", "In", "4, 16, 8"), ("cpu", "Lte", "8")][..], "max_cpu", json!(8)),
        (&[("memory", "Gt", "2048")], "min_memory", json!(2049)),
        (&[("kubernetes.io/arch", "NotIn", "amd64")], "architectures", json!(["arm64"])),
        (&[("karpenter.sh/capacity-type", "In", "spot")], "on_demand", json!(false)),
        (&[("family", "NotIn", "t2")], "instance_families", json!({"exclude": ["t2"]})),
        (
            &[types, ("generation", "Gte", "5")],
            "instance_families",
            json!({"include": ["c7g", "m5"]}),
        ),
    ] {
        assert_eq!(constraints(rules)[key], wanted, "{rules:?}");
    }
    let rules = [("category", "In", "c, m"), ("generation", "Gt", "5")];
    let families = constraints(&rules)["instance_families"]["exclude"].take();
    let is_excluded = |family: &str| families.as_array().unwrap().contains(&family.into());
    assert_eq!(["m5", "r7i", "m6i", "c8g"].map(is_excluded), [true, true, false, false]);
}

#[test]
fn a_schedule_becomes_windows_or_else_applies_at_all_times() {
    for (schedule, wanted) in [
        ("@daily", json!([["00:00", null]])),
        ("30 6,18 ? * 0,6", json!([["06:30", ["sun", "sat"]], ["18:30", ["sun", "sat"]]])),
        ("0 4/12 * * 0-6", json!([["04:00", null], ["16:00", null]])),
        ("0 0 24 12 *", json!([[null, null]])),
        ("*/5 * * * *", json!([[null, null]])),
    ] {
        let (policy, notes) =
            imported(&budgeting(&format!("nodes: 0, schedule: '{schedule}', duration: 1h0m0s")));
        let budgets =
            policy["node_downscaler"]["evictor"]["disruption_budgets"].as_array().unwrap();
        let windows: Value = budgets.iter().map(|it| json!([it["start"], it["days"]])).collect();
        assert_eq!(windows, wanted, "{schedule}");
        assert_eq!(notes.contains("applies at all times"), wanted[0][0].is_null(), "{notes}");
    }
}

#[test]
fn a_node_pool_that_makes_no_sense_is_refused_with_its_line() {
    for (text, wanted) in [
        (pool("p", "", "expireAfter: 4w"), "line 4: spec.template.spec.expireAfter: \"4w\""),
        (pool("p", "limits: {memory: 64 GB}", ""), "\"64 GB\" is not a quantity"),
        (
            pool(
                "p",
                "",
                "requirements: [{key: kubernetes.io/arch, operator: In, values: [x86_64]}]",
            ),
            "has no value \"x86_64\": it is one of amd64, arm64",
        ),
        (
            pool("p", "", "requirements: [{key: a, operator: NotIn, value: [spot]}]"),
            "NotIn on a needs values",
        ),
        (pool("p", "limits: 100", ""), "spec.limits: expected a block"),
        (
            pool("p", "disruption: {consolidationPolicy: WhenUnderutilized}", ""),
            "not one of WhenEmpty",
        ),
        (pool("p", "", "taints: [{key: a, effect: Never}]"), "NoSchedule"),
        (pool("p", "", "").repeat(2), "\"p\" is listed twice"),
        (pool("p", "replicas: 3", ""), "a NodePool of a fixed size"),
        (requiring(&[("cpu", "Gt", "many")]), "needs one whole number"),
        (requiring(&[("cpu", "Above", "1")]), "the operator \"Above\""),
        (requiring(&[("family", "In", "m5"), ("category", "In", "c")]), "no machine family"),
        (
            requiring(&[
                ("kubernetes.io/arch", "In", "amd64"),
                ("kubernetes.io/arch", "In", "arm64"),
            ]),
            "no value of kubernetes.io/arch",
        ),
        (budgeting("nodes: lots"), "neither a count nor a percentage"),
        (budgeting("node: 0"), "\"node\" is not one of nodes"),
        (budgeting("reasons: [Expired]"), "not one of Empty"),
        (budgeting("schedule: '@daily'"), "schedule and duration go together"),
        (budgeting("schedule: '0 25 * * *', duration: 1h"), "is not a cron schedule"),
        (budgeting("schedule: '*/0 1 * * *', duration: 1h"), "is not a cron schedule"),
    ] {
        assert_says(&refusal(&text), wanted);
    }
}

#[test]
fn a_node_pool_with_a_misspelt_kind_is_not_passed_over_in_silence() {
    let (_, notes) = imported(&sample("nodepools.yaml").replacen("NodePool", "Nodepool", 1));
    assert_says(&notes, "line 1: not carried over: it looks like a NodePool");
}
