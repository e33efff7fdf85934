use std::sync::LazyLock;

use plimsoll::{
    config::{Config, Runtime, Settings},
    event::Record,
    model::*,
    sim::{Sim, SimGroup, Workload},
    telemetry::Telemetry,
};
use serde_json::Value;

use crate::support::*;

/// So many quarters of a node of `cluster`, in CPU and memory alike.
fn quarters(name: &str, count: i64) -> Workload {
    Workload::deployment(name, 0).cpu(1000 * count).memory_mib(4096 * count)
}

/// Nodes of 4 CPUs and 16 GiB, at $1 an hour.
fn cluster(policy: &str, group: &str, nodes: u32) -> (Sim, Vec<NodeName>) {
    let mut sim = Sim::new(Config::from_yaml(policy).unwrap().settings);
    sim.add_group(SimGroup::new(group, 0..=9).cpus(4).memory_gib(16).price(1.0));
    let nodes = sim.add_nodes(group, nodes);
    (sim, nodes)
}

/// The journal ends with a record at this minute.
fn until(mut sim: Sim, end: u64) -> Vec<Record> {
    sim.run_to(minute(end));
    sim.configure(Settings::clone(&sim.state().settings));
    sim.records().iter().filter(|record| record.at <= minute(end)).cloned().collect()
}

/// Two nodes for two hours. `shop` has three quarters of one, and `lab` a quarter of the other for
/// the first hour.
static TWO_HOURS: LazyLock<Vec<Record>> = LazyLock::new(|| {
    let (mut sim, nodes) = cluster("scale_down_enabled: false", "=cmd|x", 2);
    let of_team = |team| move |one: &mut Workload| one.labels = one.labels.with([("team", team)]);
    sim.add(quarters("shop/web", 1).with(of_team("007")));
    sim.add(quarters("shop/api", 1));
    sim.add(quarters("lab/train", 1).with(|train| train.stops_after = Span::ZERO));
    let labels = [("team", "research")].into_iter().collect();
    let lab = ObjectRef { kind: Kind::Namespace, key: ObjectKey::global("lab") };
    sim.world.cluster.put_object(lab, Object::Namespace(labels));
    for (workload, node) in [("shop/web", 0), ("shop/web", 0), ("shop/api", 0), ("lab/train", 1)] {
        sim.place(workload, &nodes[node]);
    }
    sim.run_to(minute(60));
    sim.scale("lab/train", 0);
    until(sim, 120)
});

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Each row's name and its cost, to the cent.
fn rows(bill: &Value, table: &str, name: &str) -> Vec<String> {
    let row = |row: &Value| format!("{} {:.2}", row[name].as_str().unwrap(), number(&row["cost"]));
    bill[table].as_array().unwrap().iter().map(row).collect()
}

#[track_caller]
fn assert_adds_up(bill: &Value) {
    let sum = |table: &str| -> f64 {
        bill[table].as_array().unwrap().iter().map(|row| number(&row["cost"])).sum()
    };
    for parts in [sum("rows"), sum("gap") + number(&bill["floor"])] {
        assert!((parts / number(&bill["total"]) - 1.0).abs() < 1e-9, "{bill:#}");
    }
}

#[test]
fn the_bill_is_split_by_requests_over_time() {
    let daemon = Stopped::with(&TWO_HOURS);
    for (flags, wanted) in [
        ("", &["shop 1.50", "lab 0.25", "(idle) 2.25"][..]),
        ("--by workload", &["shop/web 1.00", "shop/api 0.50", "lab/train 0.25", "(idle) 2.25"]),
        ("--by group", &["=cmd|x 1.75", "(idle) 2.25"]),
        ("--by label:team", &["007 1.00", "(none) 0.50", "research 0.25", "(idle) 2.25"]),
        ("--since 40m", &["shop 0.50", "(idle) 0.83"]),
        ("--since 100m --until 80m", &["shop 0.25", "lab 0.08", "(idle) 0.33"]),
    ] {
        let bill = daemon.ask(&format!("cost {flags} -o json")).json();
        assert_eq!(rows(&bill, "rows", "name"), wanted, "{flags}");
        assert_adds_up(&bill);
    }
    daemon.ask("cost --since 7d").says(&[
        "the machines cost $4.00, or $1460 a month",
        "37.5%",
        "The floor is $1.75",
        "Change scale_down_enabled.",
        "has the pods only since",
    ]);
}

#[test]
fn names_stay_text_in_a_spreadsheet() {
    let daemon = Stopped::with(&TWO_HOURS);
    for (by, first) in [("group", "'=cmd|x,1.7"), ("label:team", "'007,"), ("namespace", "shop,1.")]
    {
        let csv = daemon.ask(&format!("cost --by {by} -o csv")).text();
        assert!(csv.starts_with(&format!("name,cost,share,monthly\n{first}")), "{csv}");
        let costs = csv.lines().skip(1).map(|line| line.split(',').nth(1).unwrap());
        let sum: f64 = costs.map(|cost| cost.parse::<f64>().unwrap()).sum();
        assert!((sum - 4.0).abs() < 0.001, "{csv}");
    }
}

#[test]
fn a_bad_question_is_refused() {
    let daemon = Stopped::with(&TWO_HOURS);
    for by in ["team", "label:", "label:a=b"] {
        daemon.ask(&format!("cost --by {by}")).fails(2, "workload, group or label:KEY");
    }
    daemon.ask("cost --since 10m --until 1h").fails(2, "after its end");
    daemon.ask("cost --since 99999").fails(2, "after its end");
    daemon.ask("cost --since yesterday").fails(2, "is not a moment");
}

#[test]
fn the_gap_is_put_down_to_what_keeps_each_node() {
    // Each node has so many quarters requested, for six minutes: less than an unneeded node waits.
    let headroom = "policy: {unschedulable_pods: {headroom: {cpu_percentage: 25}}}";
    let minimum = "policy: {node_pools: [{name: w, min_count: 2}]}";
    for (policy, used, is_local, cause, cost, change) in [
        ("{}", [4, 1], true, 0, "blockers 0.07", "shop/last: If that data may be lost"),
        ("{}", [4, 0], false, 1, "waits 0.09", "Lower scale_down_unneeded_time"),
        ("{}", [3, 3], false, 2, "fragmentation 0.05", "Turn on compaction"),
        (minimum, [4, 0], false, 3, "headroom 0.09", "Lower group w's minimum of 2"),
        (headroom, [3, 3], false, 3, "headroom 0.03", "Ask for less spare room"),
    ] {
        let (mut sim, nodes) = cluster(policy, "w", 2);
        sim.add(quarters("shop/first", used[0]));
        sim.place("shop/first", &nodes[0]);
        let volume = is_local.then(|| Text::from("scratch"));
        sim.add(quarters("shop/last", used[1]).with(|last| last.spec.marks.local_volume = volume));
        if used[1] > 0 {
            sim.place("shop/last", &nodes[1]);
        }
        let bill = Stopped::with(&until(sim, 6)).ask("cost --since 330s -o json").json();
        assert_adds_up(&bill);
        let floor = (used[0] + used[1]) as f64 / 4.0 * 330.0 / 3600.0;
        assert!((number(&bill["floor"]) - floor).abs() < 1e-6, "{bill:#}");
        assert_eq!(rows(&bill, "gap", "cause")[cause], cost, "{bill:#}");
        let text = bill["gap"][cause]["changes"][0]["text"].as_str().unwrap();
        assert!(text.starts_with(change), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_gives_the_same_bill_and_it_is_the_timelines() {
    let daemon = Served::start(&MORNING, None);
    let bill = daemon.ask("cost --by workload -o json").json();
    let stored = Stopped::with(&MORNING).ask("cost --by workload -o json").json();
    assert_eq!(rows(&bill, "rows", "name"), rows(&stored, "rows", "name"));
    assert_adds_up(&bill);
    let timeline = http().get(format!("{}/api/v1/timeline", daemon.url)).send().await.unwrap();
    let spent = number(&timeline.json::<Value>().await.unwrap()["spent"]);
    assert!((number(&bill["total"]) - spent).abs() < 0.001, "{spent} {bill:#}");
}

#[test]
fn a_released_journal_has_a_bill() {
    let dir = Stopped::empty();
    dir.write("demo.zst", include_bytes!("../fixtures/format-1/demo.zst"));
    let bill = dir.run("cost --by workload --from demo.zst -o json").json();
    assert_adds_up(&bill);
    let names = bill["rows"].as_array().unwrap().iter().map(|row| &row["name"]);
    let mut names: Vec<_> = names.filter_map(Value::as_str).collect();
    names.sort();
    let all =
        "(idle) kube-system/log-agent shop/api shop/database shop/imports shop/reports shop/web";
    assert_eq!(names.join(" "), all);
}

#[tokio::test]
async fn the_metrics_add_up_to_the_bill_in_a_bounded_number_of_series() {
    let (mut sim, nodes) = cluster("{}", "w", 1);
    for index in 0..70 {
        let name = format!("team{index}/app");
        sim.add(Workload::deployment(&name, 0).cpu(50).memory_mib(10 + index));
        sim.place(&name, &nodes[0]);
    }
    sim.run_to(minute(1));
    let telemetry = Telemetry::start(&Runtime::default()).unwrap();
    telemetry.observe(&[], sim.state());
    let metrics = telemetry.metrics();
    for (name, series) in [("namespace", 52), ("cause", 5)] {
        let start = format!("plimsoll_{name}_cost_per_hour{{");
        let lines = metrics.lines().filter(|line| line.starts_with(&start));
        let values: Vec<f64> =
            lines.map(|l| l.rsplit(' ').next().unwrap().parse().unwrap()).collect();
        assert_eq!(values.len(), series, "{metrics}");
        assert!((values.iter().sum::<f64>() - 1.0).abs() < 1e-6, "{metrics}");
    }
    assert!(metrics.contains("\"team69\"") && !metrics.contains("\"team0\""), "{metrics}");
}
