use std::{collections::BTreeSet, fs, sync::Arc};

use plimsoll::{
    config::Config,
    event::{Event, KeepReason, Record},
    model::*,
    sim::{Availability, Sim, SimGroup, Supply, Trial, Workload},
};
use regex::Regex;
use serde_json::Value;

use crate::support::*;

const POLICY: &str = "
expander: [priority]
balance_similar_node_groups: true
startup_taint_prefix: [acme.example/warm]
prices:
  machines: {acme-large: 0.5}
  commitments: [{applies_to: ['acme-sm*'], machines: 2, price: 0.05}]
policy:
  node_pools: [{name: acme-large, max_count: 2}]
  node_downscaler:
    evictor:
      enabled: true
      disruption_budgets: [{nodes: 50%, start: '00:30', duration: 1h, time_zone: Europe/Berlin}]
  cluster_autoscaling: {enabled: true, max_cpu_cores: 900, max_memory_gb: 9000}
  node_templates: [{name: acme-batch, custom_labels: {acme.example/tier: acme-gold}}]
";

/// An hour in which all of the user's text has `acme` in it, and much of it means something.
fn acme() -> Sim {
    let mut sim = Sim::new(Config::from_yaml(POLICY).unwrap().settings);
    let labelled = |name: &str, size: &str| {
        let labels = [("acme.example/size", size), ("acme.example/nodepool", name)];
        SimGroup::new(name, 0..=9).shaped(|node| node.labels = node.labels.with(labels))
    };
    sim.add_group(labelled("acme-small-a", "9071").price(0.2));
    sim.add_group(labelled("acme-small-b", "9071").price(0.2));
    let out_of_quota = Supply::Fails(FailureClass::Quota);
    sim.add_group(labelled("acme-large", "10733").cpus(16).price(0.9).supply(out_of_quota));
    sim.world.cloud.catalog = ["acme-zone-1", "acme-zone-2"]
        .map(|zone| Offering {
            machine_type: "acme-flavor".into(),
            zone: Some(zone.into()),
            price: Some(Price::hourly(2.0)),
            template: SimGroup::new("acme-flavor", 0..=1).node,
            ..Offering::default()
        })
        .into();
    let tiers = vec![(10, vec!["acme-l.*".into()]), (5, vec!["small".into()])];
    let table = ObjectRef { kind: Kind::Priorities, key: "kube-system/acme-priorities".into() };
    sim.world.cluster.put_object(table, Object::Priorities(Priorities { tiers, invalid: None }));
    let nodes = sim.add_nodes("acme-small-a", 4);
    let local = |one: &mut Workload| one.spec.marks.local_volume = Some("acme-scratch".into());
    sim.add(Workload::deployment("acme-shop/acme-cache", 0).with(local));
    sim.add(Workload::deployment("kube-system/acme-dns", 0).cpu(100));
    sim.add(Workload::stateful_set("zacme/acme-db", 0));
    sim.add_budget("zacme/acme-db", Availability::MaxUnavailable(1));
    let placed = ["acme-shop/acme-cache", "kube-system/acme-dns", "zacme/acme-db", "zacme/acme-db"];
    placed.iter().zip(&nodes).for_each(|(workload, node)| drop(sim.place(workload, node)));
    sim.run_to(minute(5));
    let selects = |key: &str, operator, value: &str| {
        let wanted = Requirement { operator, ..Requirement::equals(key, value) };
        move |one: &mut Workload| one.spec.node_selector = Selector(vec![wanted])
    };
    let big = selects("acme.example/size", Operator::Gt, "9500");
    sim.add(Workload::deployment("acme-shop/acme-big", 1).with(big));
    let gold = selects("acme.example/tier", Operator::In, "acme-gold");
    sim.add(Workload::deployment("acme-shop/acme-batch", 2).with(gold));
    sim.add(Workload::deployment("acme-shop/acme-web", 24));
    sim.run_to(minute(20));
    sim.scale("acme-shop/acme-web", 2);
    sim.roll("acme-shop/acme-web");
    sim.run_to(minute(60));
    sim
}

/// Writes the export `out`, and returns its bytes and the report once it has verified.
#[track_caller]
fn redacted(dir: &Stopped, origin: &str) -> (Vec<u8>, Value) {
    let exported = dir.run(&format!("export - --redact {origin}")).0;
    assert_eq!(String::from_utf8_lossy(&exported.stderr), "", "{origin}");
    dir.write("out", &exported.stdout);
    let report = dir.run("replay --verify --from out -o json").json();
    (zstd::decode_all(&*exported.stdout).unwrap(), report)
}

fn holds(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

#[test]
fn nothing_of_the_users_is_left_and_every_decision_still_follows() {
    let sim = acme();
    let names: BTreeSet<_> = sim.records().iter().map(|record| record.event.name()).collect();
    for wanted in ["group_wanted", "backed_off", "move_proposed", "node_drained", "pods_waiting"] {
        assert!(names.contains(wanted), "the hour has no {wanted}");
    }
    let daemon = Stopped::with(sim.records());
    let failure = &sim.state().backoffs.values().next().unwrap().failure.message;
    let journal = plimsoll::journal::Reader::open(&daemon.path("data")).unwrap().head().journal;
    for range in [format!("--since {}", minute(21)), String::new()] {
        let (bytes, report) = redacted(&daemon, &format!("--data-dir data {range}"));
        assert!(report["decisions"].as_u64() > Some(20), "{report}");
        assert_eq!(report["decisions_of_other_logic"], 0);
        for text in ["acme", "small", "9071", "10733", "9500", failure, &journal] {
            assert!(!holds(&bytes, text), "{text} is in the export {range}");
        }
        assert!(holds(&bytes, "kube-system") && holds(&bytes, "redacted message"));
    }
    let total = |origin| daemon.run(&format!("cost -o json {origin}")).json()["total"].take();
    assert_eq!(total("--from out"), total("--data-dir data"));
    daemon.run("restore --from out --data-dir restored").text();
}

#[test]
fn the_journals_of_random_faults_still_replay() {
    let seeds = std::env::var("REDACT_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 1..=seeds {
        let (trial, _) = Trial::run(seed);
        let records = trial.sim.records();
        let daemon = Stopped::with(records);
        println!("seed {seed}");
        redacted(&daemon, "--data-dir data");
        redacted(&daemon, &format!("--data-dir data --since {}", records.len() / 2));
    }
}

#[test]
fn a_reason_that_the_evictor_worded_before_the_range_is_no_news_in_it() {
    let mut sim = Sim::new(Default::default());
    sim.add_group(SimGroup::new("w", 0..=9));
    sim.add_nodes("w", 1);
    sim.world.cluster.rights.cannot_taint = true;
    sim.run_to(minute(5));
    sim.add_nodes("w", 1);
    sim.run_to(minute(10));
    let kept = sim.state().cluster.nodes.values().map(|entry| &entry.kept);
    assert_eq!(kept.filter(|k| matches!(k, Some(KeepReason::RemovalRefused { .. }))).count(), 2);
    redacted(&Stopped::with(sim.records()), &format!("--data-dir data --since {}", minute(4)));
}

#[test]
fn a_released_export_is_redacted() {
    let dir = Stopped::empty();
    dir.write("demo.zst", include_bytes!("../fixtures/format-1/demo.zst"));
    let (bytes, _) = redacted(&dir, "--from demo.zst --until 600");
    for name in ["shop", "database", "medium", "log-agent"] {
        assert!(!holds(&bytes, name), "{name}");
    }
}

#[test]
fn a_decision_that_did_not_follow_still_does_not() {
    let mut records: Vec<Record> = MORNING.clone();
    let planned = records.iter_mut().find(|record| record.event.name() == "planned").unwrap();
    let Event::Planned { plan } = &mut planned.event else { unreachable!() };
    Arc::make_mut(plan).price = Price(1);
    let seq = planned.seq;
    let daemon = Stopped::with(&records);
    daemon.ask("export out --redact").fails(0, &format!("Record {seq} is not what its decider"));
    daemon.run("replay --verify --from out").fails(1, &format!("record {seq} is not what"));
}

/// A key that the deciders know by its spelling belongs in `src/audit/redact/public.rs`.
#[test]
fn every_key_that_the_deciders_spell_out_is_kept() {
    let source = |path: &str| format!("{}/src/{path}", env!("CARGO_MANIFEST_DIR"));
    let public = fs::read_to_string(source("audit/redact/public.rs")).unwrap();
    let kept: BTreeSet<_> = public.split([' ', '"', '\n']).collect();
    let key = Regex::new(r#""(([\w-]+\.[\w.-]+)?/[\w.-]+|[\w-]+\.[\w.-]+/)""#).unwrap();
    let mut pending: Vec<_> = ["model", "state", "fit", "decide"].map(|d| source(d).into()).into();
    let mut keys = BTreeSet::new();
    while let Some(path) = pending.pop() {
        let path: std::path::PathBuf = path;
        if path.is_dir() && !path.ends_with("tests") {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let text = fs::read_to_string(path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            keys.extend(key.captures_iter(code).map(|found| found[1].to_owned()));
        }
    }
    assert!(keys.len() > 30, "{keys:?}");
    // That domain is only ever joined to a name, and those keys are kept whole.
    keys.retain(|key| !kept.contains(&**key) && key != "node.kubernetes.io/");
    assert_eq!(keys, BTreeSet::new());
}
