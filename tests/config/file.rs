use plimsoll::{
    config::{CONFIG_BYTES_MAX, Config, parse_yaml, parse_yaml_documents},
    model::Span,
};
use serde_json::Value;

use crate::{assert_says, encodings, in_repository, saved};

const PLAIN: &str = "\
max_nodes_total: 1000
scale_down_enabled: false
scale_down_utilization_threshold: 0.6
cores_total: {min: 8, max: 64}
expander: [priority, price]
policy:
  unschedulable_pods:
    headroom: {cpu_percentage: 5}
    headroom_spot: {cpu_percentage: 5}
";

fn refusal(text: &str) -> String {
    Config::from_yaml(text).expect_err(text).to_string()
}

#[test]
fn every_example_loads_and_changes_something() {
    let examples: Vec<_> = std::fs::read_dir(in_repository("config")).unwrap().collect();
    assert!(examples.len() >= 4);
    for example in examples {
        assert_ne!(Config::from_file(&example.unwrap().path()).unwrap(), Config::default());
    }
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    for bytes in encodings(PLAIN) {
        assert_eq!(
            Config::from_file(saved(bytes).path()).unwrap(),
            Config::from_yaml(PLAIN).unwrap()
        );
    }
}

#[test]
fn the_way_a_value_was_written_makes_no_difference() {
    for (from, to) in [
        ("1000", "\"1000\"  # quoted"),
        ("1000", "1_000"),
        ("1000", "1e+03"),
        ("1000", "1000.0"),
        ("false", "'False'"),
        ("false", "no"),
        ("0.6", "'.60'"),
        ("{min: 8, max: 64}", "8:64"),
        ("[priority, price]", "priority,price"),
        ("max_nodes", "---\n# Nothing here.\n---\nmax_nodes"),
        ("policy:", "---\ndata_dir:\nprices: ~\npolicy:"),
        ("    headroom_spot", "...\n---\npolicy:\n  unschedulable_pods:\n    headroom_spot"),
        (
            "{cpu_percentage: 5}\n    headroom_spot: {cpu_percentage: 5}",
            "&h {cpu_percentage: 5}\n    headroom_spot: {<<: *h}",
        ),
    ] {
        let text = PLAIN.replacen(from, to, 1);
        assert_ne!(text, PLAIN);
        assert_eq!(Config::from_yaml(&text).unwrap(), Config::from_yaml(PLAIN).unwrap(), "{to}");
    }
    assert_eq!(Config::from_yaml("# Only a comment.\n").unwrap(), Config::default());
}

#[test]
fn text_that_looks_like_a_number_keeps_its_spelling() {
    for name in ["1.10", "007", "1e3", "0x1F", "True", "no", "123456789012345678901234567890"] {
        let config = Config::from_yaml(&format!("# \u{e9}\ncluster_name: {name} # why\n")).unwrap();
        assert_eq!(config.runtime.cluster_name.as_deref(), Some(name));
    }
}

#[test]
fn an_overlay_changes_only_the_keys_that_it_sets() {
    let base = Config::from_yaml(PLAIN).unwrap();
    let file = saved("policy: {node_downscaler: {evictor: {cycle_interval: 3s}}}");
    let mut wanted = base.clone();
    wanted.settings.policy.node_downscaler.evictor.cycle_interval = Span::secs(3);
    assert_eq!(base.overlaid(file.path()).unwrap(), wanted);
}

#[test]
fn a_fault_is_named_with_its_line_and_key() {
    for (text, wanted) in [
        (
            "v: 1\npolicy:\n  node_downscalar: {}",
            "line 3: policy.node_downscalar: unknown key: did you mean node_downscaler?",
        ),
        (
            "policy:\n  isScopedMode: true",
            "line 2: policy.isScopedMode: unknown key: did you mean is_scoped_mode?",
        ),
        ("scan-interval: 1s", "did you mean scan_interval?"),
        ("policy:\n  evictor: {}", "did you mean policy.node_downscaler.evictor?"),
        ("\nscan_interval: 10", "line 2: scan_interval: \"10\" is not a duration"),
        ("max_nodes_total: 010", "could be octal or decimal"),
        ("max_nodes_total: 1.5", "\"1.5\" is not a whole number"),
        ("max_nodes_total: 1,000", "\"1,000\" is not a whole number"),
        ("prices: {core: .nan}", "prices.core: \".nan\" is not a finite number"),
        ("prices: {gpu: inf}", "prices.gpu: \"inf\" is not a finite number"),
        (
            "prices:\n  machines:\n    m1.small: -1",
            "line 3: prices.machines.m1.small: -1 is not between",
        ),
        ("cores_total: {max: 4}", "cores_total: min is missing"),
        ("expander: [cheapest]", "expander[0]: \"cheapest\" is not one of priority,"),
        ("policy: [enabled]", "policy: expected a block of keys"),
        ("v:\u{a0}1\ndry_run: true", "line 1: has a no-break space"),
        ("v: 1\nv: 2", "line 2"),
        ("v: 1\n---\nv: 2", "line 3: v: already set in an earlier document, on line 1"),
        ("v: 1\n\tdry_run: true", "found a tab"),
    ] {
        assert_says(&refusal(text), wanted);
    }
}

#[test]
fn a_policy_that_cannot_work_is_refused() {
    for (policy, wanted) in [
        (
            "cluster_autoscaling: {enabled: true, max_cpu_cores: 8}",
            "line 3: policy.cluster_autoscaling.max_memory_gb: is missing",
        ),
        ("cluster_autoscaling: {enabled: true, max_memory_gb: 8}", "max_cpu_cores: is missing"),
        ("cluster_autoscaling: {disk_size: 50}", "disk_size: works only with the provider gke"),
        (
            "cluster_limits: {cpu: {min_cores: 9, max_cores: 8}}",
            "the minimum, 9, is above the maximum, 8",
        ),
        ("unschedulable_pods: {headroom: {cpu_percentage: 101}}", "101 is not between 0 and 100"),
        (
            "node_downscaler: {evictor: {disruption_budgets: [{nodes: 150%}]}}",
            "disruption_budgets[0].nodes: \"150%\" is neither",
        ),
        (
            "node_downscaler: {evictor: {disruption_budgets: [{start: '24:00'}]}}",
            "\"24:00\" is not a time of day",
        ),
        ("schedules: [{name: a}]", "schedules[0]: asks for nothing"),
        ("schedules: [{name: a, pods: 3}]", "schedules[0].workload: is missing"),
        ("schedules: [{name: a, workload: web, pods: 3}]", "\"web\" is not NAMESPACE/NAME"),
        ("schedules: [{name: a, workload: a/b, pods: 3, cpu_cores: 1}]", "give either this or"),
        ("schedules: [{name: a, cpu_cores: 1, start: 9am}]", "\"9am\" is not a time of day"),
        ("forecast: {time_zone: CEST}", "forecast.time_zone: \"CEST\" is not an IANA time zone"),
        (
            "node_downscaler: {evictor: {disruption_budgets: [{time_zone: CEST}]}}",
            "\"CEST\" is not an IANA time zone",
        ),
        (
            "node_downscaler: {evictor: {disruption_budgets: [{reasons: [drift]}]}}",
            "did you mean drifted?",
        ),
        (
            "node_downscaler: {evictor: {disruption_budgets: [{maintenance_window: true}]}}",
            "this window never closes",
        ),
        ("node_lifecycle: {repair: [{condition: GpuFault}]}", "say which status of \"GpuFault\""),
        ("node_lifecycle: {repair: [{condition: ready}]}", "did you mean Ready?"),
        ("node_lifecycle: {repair: [{condition: Ready, status: True}]}", "every healthy node has"),
        (
            "node_lifecycle: {drain_deadline: {bypass_pod_disruption_budgets_after: 1h}}",
            "needs drain_deadline.after",
        ),
        ("node_pools: [{name: a}, {name: a}]", "node_pools[1].name: \"a\" is listed twice"),
        (
            "node_pools: [{name: a, max_count: 1, total_max_count: 3}]",
            "give either this or total_max_count",
        ),
        ("node_templates: [{should_taint: true}]", "node_templates[0].name: is missing"),
        (
            "node_templates: [{name: a, custom_labels: {k: 'a b'}}]",
            "\"a b\" is not up to 63 letters",
        ),
        ("node_templates: [{name: a, custom_taints: [{key: k}]}]", "effect is missing"),
        ("node_templates: [{name: a, constraints: {on_demand: false}}]", "no machine is allowed"),
    ] {
        assert_says(&refusal(&format!("cloud_provider: aws\npolicy:\n  {policy}")), wanted);
    }
}

#[test]
fn all_faults_are_reported_at_once() {
    assert_says(
        &refusal("v: x\ndry_run: 3\nnope: 1"),
        "3 problems in the configuration:\n  line 1",
    );
}

#[test]
fn files_past_a_limit_are_refused() {
    let huge = saved("#".repeat(CONFIG_BYTES_MAX as usize + 1));
    assert_says(&Config::from_file(huge.path()).unwrap_err().to_string(), "limit of 4 MiB");
    let latin = saved(b"cluster_name: caf\xe9");
    assert_says(&Config::from_file(latin.path()).unwrap_err().to_string(), "save it as UTF-8");
    assert_says(&refusal(&format!("v: {}{}", "[".repeat(65), "]".repeat(65))), "nest");
    assert_says(&refusal(&format!("v: {}", "[".repeat(100_000))), "line 1");
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    assert_says(&refusal(&format!("a0: &a0 [x]\n{}", doubling.collect::<String>())), "alias");
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(1000));
    assert_says(&refusal(&wide), "alias");
}

#[test]
fn the_shared_reader_counts_documents_and_quotes_no_secret() {
    assert_eq!(parse_yaml_documents::<u32>("1\n---\n---\n2").unwrap(), [1, 2]);
    assert_eq!(
        parse_yaml::<u32>("1\n---\n2").unwrap_err().to_string(),
        "expected one YAML document, found 2"
    );
    let error = parse_yaml::<Value>("password: hunter2\n  broken: [").unwrap_err().to_string();
    assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
}
