//! What a dry run shows, and what GitOps can see of a policy.

use std::fs;

use plimsoll::{
    config::{Settings, parse_yaml},
    sim::{Availability, Sim, SimGroup, Workload},
};
use serde_json::{Value, json};
use testbed::{Group, Parts, With, World, objects, until, until_async};

use crate::{browser::Browser, support::*};

/// Nodes at $1 an hour, each with so many pods of a quarter of a node. Nobody removes any.
fn dry_run(pods: &[u32]) -> Sim {
    let mut sim = Sim::new(Settings { dry_run: true, ..Settings::default() });
    sim.add_group(SimGroup::new("w", 0..=9).price(1.0));
    sim.add(Workload::deployment("shop/web", 0));
    for (node, &count) in sim.add_nodes("w", pods.len() as u32).iter().zip(pods) {
        (0..count).for_each(|_| drop(sim.place("shop/web", node)));
    }
    sim
}

#[test]
fn a_dry_run_leads_with_its_saving_and_says_which_nodes_would_have_gone() {
    let mut sim = dry_run(&[4, 4, 0, 0]);
    sim.run_to(minute(2));
    let text = Stopped::with(sim.records()).ask("status").text();
    let first = "Plimsoll would have saved $1460 a month (50%): $1460, against $2920";
    assert!(text.starts_with(first) && text.contains("a first estimate"), "{text}");

    for end in [12, 17, 200] {
        sim.run_to(minute(end));
        let status = Stopped::with(sim.records()).ask("status --detail nodes -o json").json();
        let texts = status["nodes"].as_array().unwrap().iter().map(|node| &node["text"]);
        let gone: Vec<_> = texts.map(|text| text == "would have been removed").collect();
        assert_eq!(gone, [false, false, true, true], "at minute {end}: {status:#}");
    }
    // In the replay, the two nodes are paid for until they have been unneeded for ten minutes.
    let daemon = Stopped::with(sim.records());
    let saving = daemon.ask("status -o json").json()["saving"].take();
    let minutes = (saving["to"].as_f64().unwrap() - saving["from"].as_f64().unwrap()) / 60_000.0;
    let wanted = 1460.0 * (1.0 - 10.0 / minutes);
    assert_eq!(saving["method"], "replay");
    assert!((saving["monthly"].as_f64().unwrap() / wanted - 1.0).abs() < 0.01, "{saving:#}");
    daemon.ask("log --decisions").says(&["it would have been removed, but this is a dry run"]);
    daemon.ask("why node/w-4").says(&["would have been removed"]);

    assert_eq!(Stopped::with(&MORNING).ask("status -o json").json()["saving"], Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_page_leads_with_the_saving_and_splits_the_bill() {
    let Some(browser) = Browser::start().await else { return };
    let mut sim = dry_run(&[4, 3, 0, 0]);
    let odd = Workload::deployment("lab/odd", 1);
    sim.add(odd.with(|odd| odd.labels = odd.labels.with([("team", MARKUP)])));
    sim.run_to(minute(12));
    let daemon = Served::start(sim.records(), None);
    browser.open(&daemon.url).await;
    browser.shows("#alerts > :first-child", "Plimsoll would have saved $").await;
    browser.shows("#nodes", "would have been removed").await;
    for name in ["shop", "lab", "(idle)"] {
        browser.shows("#cost-rows", name).await;
    }
    browser.shows("#cost-gap", "Lower scale_down_unneeded_time").await;

    browser.enter("#cost-label", "team").await;
    browser.shows("#cost-rows", MARKUP).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('#cost img').length").await, 0);
    browser.resize(390, 844).await;
    browser.holds("document.documentElement.scrollWidth <= innerWidth").await;
    assert_eq!(browser.complaints().await, json!([]));
    let past = format!("{}/#at={}", daemon.url, minute(5));
    browser.open(&past).await;
    browser.shows("#cost", "05:00Z, split by requests").await;
    browser.open(&format!("{}/#by=colour", daemon.url)).await;
    browser.shows("#cost", "cannot be split by").await;
    browser.close().await;
}

#[test]
fn a_budget_that_another_node_has_taken_is_no_blocker() {
    let mut sim = dry_run(&[1, 1, 1, 1]);
    sim.add_budget("shop/web", Availability::MaxUnavailable(1));
    sim.run_to(minute(2));
    let daemon = Stopped::with(sim.records());
    assert_eq!(daemon.ask("status -o json").json()["blockers"], json!([]));
    daemon.ask("status --detail nodes").says(&["has taken what budget web allows"]);
}

#[test]
fn a_plan_warns_of_a_pool_that_is_no_group() {
    let dir = Stopped::empty();
    dir.write("pod.json", objects::pod("web", 1000, 256).to_string());
    dir.write("policy.yaml", "policy: {node_pools: [{name: m4-a}, {name: m4-z}]}");
    let text =
        dir.run("plan -f pod.json --config policy.yaml --group m4-a:cpu=4,memory=16Gi").text();
    let warning = "The entry m4-z of policy.node_pools matches no group. Did you mean m4-a?";
    assert!(text.contains(warning) && !text.contains("entry m4-a"), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_real_dry_run_shows_its_saving_and_then_kubectl_shows_policy_cost_and_blockers() {
    let Some(mut world) = World::start(Parts::ApiServer, PROGRAM).await else { return };
    world.cloud.offer(Group::new("small", 4, 16, 0.2));
    let kept = world.cloud.add_machine("small").await;
    world.cloud.add_machine("small").await;
    let bare = objects::pod("bare", 1000, 4096).with(json!({"spec": {"nodeName": kept}}));
    world.plane.create(bare).await;
    until("the pod to run", || world.kubelet.running("bare") == 1).await;
    let file = world.daemon.dir().join("policy.yaml");
    fs::write(&file, "max_nodes_total: 5").unwrap();
    world.daemon.hurried().args([format!("--config={}", file.display()), "--dry-run".into()]);
    world.daemon.start().healthy().await;
    let (scratch, server) = (Stopped::empty(), world.daemon.api_url());
    let ask = |words: &str| {
        tokio::task::block_in_place(|| scratch.run(&format!("{words} --server={server}")))
    };
    let shows = async |world: &World, series: &str, wanted: f64| {
        until_async(series, async || world.daemon.metric(series).await == Some(wanted)).await;
    };
    shows(&world, "plimsoll_dry_run_saving_per_month", 146.0).await;
    until_async("the empty node to be chosen", async || {
        let text = ask("status --detail nodes").text();
        text.starts_with("Plimsoll would have saved $146")
            && text.contains("would have been removed")
    })
    .await;
    shows(&world, "cluster_autoscaler_unneeded_nodes_count", 1.0).await;
    world.daemon.finish().await;

    world.daemon.without("--dry-run").start().healthy().await;
    let reads = async |key: &str, holds: &dyn Fn(Value) -> bool| {
        let path = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status";
        until_async(key, async || {
            let map = world.plane.get(path).await.unwrap_or_default();
            map["data"][key].as_str().is_some_and(|text| holds(parse_yaml(text).unwrap()))
        })
        .await;
    };
    let has_event = async |reason: &str, words: &str| {
        let path = format!("/api/v1/events?fieldSelector=reason%3D{reason}");
        until_async(reason, async || {
            world
                .plane
                .list(&path)
                .await
                .iter()
                .any(|e| objects::text(&e["message"]).contains(words))
        })
        .await;
    };
    reads("cost", &|cost| cost["monthly"] == 146 && cost["idle"] == 110).await;
    reads("blockers", &|rows| rows[0]["node"] == *kept && rows[0]["monthly"] == 146).await;

    fs::write(&file, "max_nodes_totl: 7").unwrap();
    has_event("ConfigRejected", "did you mean max_nodes_total").await;
    shows(&world, "plimsoll_config_rejected", 1.0).await;
    ask("status").says(&["The configuration file is rejected", "line 1: max_nodes_totl"]);
    reads("policy", &|it| it["accepted"] == false && it["inForce"]["max_nodes_total"] == 5).await;

    fs::write(&file, "{max_nodes_total: 7, policy: {node_pools: [{name: smal}]}}").unwrap();
    has_event("ConfigAccepted", "max_nodes_total from 5 to 7").await;
    has_event("UnknownNodePool", "smal").await;
    shows(&world, "plimsoll_config_rejected", 0.0).await;
    reads("policy", &|it| it["accepted"] == true && it["unknownNodePools"][0] == "smal").await;
    ask("log --actor daemon").says(&["dry_run from true to false", "max_nodes_total from 5 to 7"]);

    ask("export public --redact").text();
    scratch.run("replay --verify --from public").text();
    let bytes = zstd::decode_all(&*fs::read(scratch.path("public")).unwrap()).unwrap();
    for name in ["smal", "bare", "totl", "policy.yaml", &kept] {
        assert!(!String::from_utf8_lossy(&bytes).contains(name), "{name}");
    }
    world.finish().await;
}
