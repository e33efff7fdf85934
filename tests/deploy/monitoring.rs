use plimsoll::config::parse_yaml;
use regex::Regex;
use serde_json::{Value, json};
use testbed::{
    objects::{items, text},
    require,
};

use crate::{REPOSITORY, chart::Rendered, read, run, saved};

const ALERTS: &str = "deploy/helm/plimsoll/alerts.yaml";
const DASHBOARD: &str = "deploy/monitoring/dashboard.json";

#[test]
fn alerts_fire_on_faults_and_not_otherwise() {
    if require(&["promtool"]) {
        run("promtool", &["check", "rules", ALERTS]);
        run("promtool", &["test", "rules", "tests/deploy/alerts.test.yaml"]);
    }
}

#[test]
fn the_prometheus_rule_carries_the_shipped_alerts_and_the_users() {
    if !require(&["helm", "promtool"]) {
        return;
    }
    let rule = |values: &str| Rendered::new(values).object("PrometheusRule", "plimsoll").clone();
    assert!(Rendered::new("{}").0.iter().all(|object| object["kind"] != "PrometheusRule"));
    let shipped: Value = parse_yaml(&read(ALERTS)).unwrap();
    let plain = rule("prometheusRule: {enabled: true, interval: null}");
    assert_eq!(plain["spec"], shipped);
    assert_eq!(plain["metadata"]["namespace"], "kube-system");

    let values = "prometheusRule: {enabled: true, namespace: monitoring, interval: 2m, \
        additionalLabels: {release: prometheus}, shippedRules: true, rules: [{alert: Mine, \
        expr: up == 0, annotations: {summary: '{{ .Release.Name }} {{`{{ $value }}`}}'}}]}";
    let both = rule(values);
    assert_eq!(both["metadata"]["namespace"], "monitoring");
    assert_eq!(both["metadata"]["labels"]["release"], "prometheus");
    let groups = items(&both["spec"]["groups"]);
    assert!(groups.iter().all(|group| group["interval"] == "2m"));
    assert_eq!(groups[0]["rules"], shipped["groups"][0]["rules"]);
    assert_eq!(groups[1]["rules"][0]["annotations"]["summary"], "plimsoll {{ $value }}");
    let file = saved(".json", &both["spec"].to_string());
    run("promtool", &["check", "rules", file.path().to_str().unwrap()]);

    let own = rule(&values.replace("shippedRules: true", "shippedRules: false"));
    assert_eq!(own["spec"]["groups"], json!([groups[1]]));
}

#[test]
fn every_query_of_the_dashboard_parses() {
    if !require(&["promtool"]) {
        return;
    }
    let dashboard: Value = serde_json::from_str(&read(DASHBOARD)).unwrap();
    let queries = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let rules = queries.enumerate().map(|(n, query)| {
        json!({"record": format!("query{n}"), "expr": text(&query["expr"]).replace("$__rate_interval", "5m")})
    });
    let rules: Vec<_> = rules.collect();
    assert!(rules.len() > 10);
    let file = saved(".json", &json!({"groups": [{"name": "panels", "rules": rules}]}).to_string());
    run("promtool", &["check", "rules", file.path().to_str().unwrap()]);
}

/// A scrape would not do: a metric appears only once it has a sample.
#[test]
fn alerts_and_dashboard_name_only_metrics_that_are_registered() {
    let files = std::fs::read_dir(format!("{REPOSITORY}/src/telemetry")).unwrap();
    let source: String =
        files.filter_map(|file| std::fs::read_to_string(file.ok()?.path()).ok()).collect();
    let used = read(ALERTS) + &read(DASHBOARD);
    let pattern = Regex::new("(plimsoll|cluster_autoscaler)_[a-z_]+").unwrap();
    let names: Vec<_> = pattern.find_iter(&used).map(|name| name.as_str()).collect();
    assert!(names.len() > 20);
    for name in names {
        assert!(source.contains(&format!("\"{}\"", name.trim_end_matches("_bucket"))), "{name}");
    }
}
