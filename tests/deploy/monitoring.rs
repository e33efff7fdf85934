use regex::Regex;
use serde_json::{Value, json};
use testbed::{
    objects::{items, text},
    require,
};

use crate::{REPOSITORY, read, run, saved};

const ALERTS: &str = "deploy/monitoring/alerts.yaml";
const DASHBOARD: &str = "deploy/monitoring/dashboard.json";

#[test]
fn alerts_fire_on_faults_and_not_otherwise() {
    if require(&["promtool"]) {
        run("promtool", &["check", "rules", ALERTS]);
        run("promtool", &["test", "rules", "tests/deploy/alerts.test.yaml"]);
    }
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
