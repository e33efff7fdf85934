use serde_json::{Value, json};

use crate::support::*;

const SHOP: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 0
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, resources: {requests: {cpu: 2, memory: 1Gi}}}
";
const PRICES: &str = "prices: {machines: {m: 1}}\n";
const RESERVED: &str =
    "prices: {machines: {m: 1}, commitments: [{applies_to: [m], machines: 3, price: 0.5}]}";
/// Two machines' worth for five hours, and then four for five more.
const RISE: &str = "\
time,namespace,workload,replicas,revision
2026-01-05T00:00:00Z,shop,web,4,1
2026-01-05T05:00:00Z,shop,web,8,1
2026-01-05T10:00:00Z,shop,web,8,1
";

fn backtest(history: &str, flags: &str) -> Ran {
    let dir = Stopped::empty();
    dir.write("shop.yaml", SHOP);
    dir.write("history.csv", history);
    dir.write("plain.yaml", PRICES);
    dir.write("reserved.yaml", RESERVED);
    dir.write("keep.yaml", format!("{PRICES}scale_down_enabled: false"));
    let input = "-f shop.yaml --group m:cpu=4,memory=16Gi --history history.csv";
    dir.run(&format!("backtest --v=1 {input} --config plain.yaml {flags}"))
}

fn near(result: &Value, field: &str, wanted: f64, within: f64) {
    let figure = result[field].as_f64().unwrap();
    assert!((figure - wanted).abs() <= within, "{field} is {figure}, not {wanted}");
}

#[test]
fn the_first_replicas_are_running_and_later_ones_wait_for_a_boot() {
    for (flag, boot) in [("", 75.0), ("--boot-time 5m", 300.0)] {
        let result = backtest(RISE, &format!("{flag} -o json")).json();
        near(&result, "floor", 30.0, 1e-6);
        near(&result, "cost", 30.0, 0.01);
        near(&result, "waiting_seconds", 4.0 * boot, 4.0 * 5.0);
        near(&result, "mean_pods", 6.0, 1e-6);
        assert_eq!((&result["evictions"], &result["machines_bought"]), (&0.into(), &2.into()));
    }
}

#[test]
fn a_warm_up_is_played_and_not_measured() {
    let result = backtest(RISE, "--warm-up 6h -o json").json();
    near(&result, "cost", 4.0 * 4.0, 1e-6);
    near(&result, "floor", 4.0 * 4.0, 1e-6);
    near(&result, "waiting_seconds", 0.0, 0.0);
    assert_eq!(result["machines_bought"], 0);
}

#[test]
fn a_new_revision_is_a_rollout() {
    let rolled = RISE.replace(",8,1", ",4,2");
    let waited = |history| backtest(history, "-o json").json()["waiting_seconds"].as_f64().unwrap();
    assert!(waited(&rolled) > 0.0 && waited(&RISE.replace(",8,1", ",4,1")) == 0.0);
}

#[test]
fn each_file_is_a_policy_with_a_line_of_its_own() {
    let fall = RISE.replace(",8,", ",0,");
    let result = backtest(&fall, "--config keep.yaml -o json").json();
    // Both machines run for five hours, and for ten minutes more while they are unneeded.
    near(&result["policies"][0], "cost", 2.0 * (5.0 + 1.0 / 6.0), 0.05);
    near(&result["policies"][1], "cost", 20.0, 1e-6);
    assert_eq!(result["cost"], result["policies"][0]["cost"]);
    backtest(&fall, "--config=keep.yaml").says(&["plain.yaml", "$20.00  $10.00  +100.0%"]);
}

#[test]
fn pods_that_never_get_a_node_are_pointed_out() {
    let passing = RISE.replace("10:00:00Z,shop,web,8", "10:00:00Z,shop,web,4");
    let words = ["With plain.yaml, 4 pods had long had no node", "bound of 2 machines"];
    backtest(&format!("{passing}2026-01-05T11:00:00Z,shop,web,4,1"), "--nodes=0:2:m").says(&words);
}

#[test]
fn commitments_lower_the_cost_and_the_floor() {
    let result = backtest(RISE, "--config reserved.yaml -o json").json();
    let bill = 5.0 * (2.0 * 0.5) + 5.0 * (3.0 * 0.5 + 1.0);
    near(&result["policies"][1], "floor", bill, 1e-6);
    near(&result["policies"][1], "cost", bill, 0.02);
}

#[test]
fn a_deployment_that_only_prometheus_remembers_is_left_out() {
    let series = ["web", "old"].map(|name| {
        let values = [(1_767_603_600, "2"), (1_767_607_200, "2")];
        json!({"metric": {"namespace": "shop", "deployment": name}, "values": values})
    });
    let history = json!({"data": {"result": series}}).to_string();
    backtest(&history, "").says(&["with 2 pods on average", "describes them: shop/old."]);
}

#[test]
fn a_bad_row_is_named() {
    backtest(&RISE.replace("web,8", "wbe,8"), "")
        .fails(2, "line 3: no manifest describes shop/wbe");
    backtest(&RISE.replace(",4,", ",four,"), "")
        .fails(2, "history.csv, line 2: replicas is \"four\"");
}

#[test]
fn short_flags_may_be_joined_to_their_values() {
    for flags in ["-ojson", "-o=json"] {
        let dir = Stopped::empty();
        dir.write("shop.yaml", SHOP);
        dir.write("history.csv", RISE);
        let input = "-f=shop.yaml --group m:cpu=4,memory=16Gi --history history.csv";
        near(&dir.run(&format!("backtest {flags} {input}")).json(), "mean_pods", 6.0, 1e-6);
    }
}
