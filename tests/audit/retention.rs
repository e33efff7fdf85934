//! What is left to ask about once the raw facts have gone, or some are damaged.

use std::fs;

use plimsoll::{
    audit::{self, Timeline, TimelineQuery},
    journal::{Journal, Retention},
    model::Span,
};
use serde_json::{Value, json};

use crate::support::*;

/// The morning, with every record of only its last quarter of an hour.
fn aged(decisions_age: Span) -> Stopped {
    let dir = Stopped::with(&MORNING);
    let (journal, state) = Journal::open(&dir.path("data")).unwrap();
    let retention = Retention { age: Span::secs(1), decisions_age, ..Retention::ALL };
    journal.checkpoint(&state).run(retention).unwrap();
    assert!(journal.reader().base().at >= minute(40));
    dir
}

fn finding(answer: &Value, kind: &str) -> Value {
    let found = answer["findings"].as_array().unwrap().iter().find(|one| one["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {answer}")).clone()
}

#[test]
fn decisions_their_reasons_and_the_bill_outlast_the_facts() {
    let (whole, aged) = (Stopped::with(&MORNING), aged(Span::minutes(600)));
    for (node, kinds) in [
        ("small-2", ["gone", "chosen", "removed"]),
        ("small-5", ["bought", "alternatives", "chosen"]),
    ] {
        let [then, now] =
            [&whole, &aged].map(|dir| dir.ask(&format!("why node/{node} -o json")).json());
        for kind in kinds {
            assert_eq!(finding(&now, kind), finding(&then, kind), "{node}");
        }
    }
    aged.ask("why node/small-2").says(&["not the pods"]);

    let question = format!("replay --until={} -o json", minute(25));
    let [then, now] = [&whole, &aged].map(|dir| dir.ask(&question).json());
    assert_eq!((&now["cost"], &now["node_count"]), (&then["cost"], &then["node_count"]));
    assert_eq!(now["history"]["decisions_since"], then["history"]["records_since"]);
    assert!(now["history"]["records_since"].as_i64() >= Some(minute(40).0));

    let [then, now] = [&whole, &aged].map(|dir| {
        let reader = audit::open_directory(&dir.path("data")).unwrap();
        let chart = Timeline::default().chart(&reader, &TimelineQuery::default()).unwrap();
        json!(chart)["spent"].as_f64().unwrap()
    });
    // Two to six machines at 0.2 an hour, for an hour.
    assert!((0.4..1.2).contains(&then) && (then - now).abs() < 1e-9, "{then}, then {now}");

    let [then, now] =
        [&whole, &aged].map(|dir| dir.ask("log --decisions --object=node/small-2").text());
    assert_eq!(now, then);
    aged.ask("replay --verify").text();
}

#[test]
fn verify_tells_a_damaged_snapshot_from_another_versions() {
    let dir = Stopped::with(&MORNING);
    let snapshots = fs::read_dir(dir.path("data/journal/snapshots")).unwrap();
    let newest = snapshots.map(|entry| entry.unwrap().path()).max().unwrap();
    let bytes = fs::read(&newest).unwrap();
    fs::write(newest, &bytes[..bytes.len() - 1]).unwrap();
    dir.ask("replay --verify").says(&["Damaged on disk, and passed over: 1 snapshot."]);
}

#[test]
fn damaged_records_are_named_and_the_rest_is_exported_and_restored() {
    let dir = Stopped::with(&MORNING);
    let closed = fs::read_dir(dir.path("data/journal/closed")).unwrap();
    fs::remove_dir_all(closed.map(|entry| entry.unwrap().path()).min().unwrap()).unwrap();

    dir.ask("export out.zst").text();
    dir.run("restore --from=out.zst --data-dir=restored").text();
    for source in ["--data-dir=data", "--from=out.zst", "--data-dir=restored"] {
        dir.run(&format!("log --until=2 {source}")).says(&["this record is lost"]);
        dir.run(&format!("why node/small-5 {source}")).says(&["It was bought"]);
        let verified = dir.run(&format!("replay --verify {source}"));
        assert_eq!(verified.0.status.code(), Some(1), "{source}");
    }
}
