//! The fault simulation and the demo.

use std::process::{Command, Output};

use plimsoll::{event::Event, journal::Reader, sim::*};
use serde_json::Value;
use strum::IntoEnumIterator;

fn plimsoll(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_plimsoll")).args(arguments).output().unwrap()
}

fn succeeds(arguments: &[&str]) -> String {
    let Output { status, stdout, stderr } = plimsoll(arguments);
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(status.success(), "{stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}

fn json(arguments: &[&str]) -> Value {
    serde_json::from_str(&succeeds(&[arguments, &["-o", "json"]].concat())).unwrap()
}

#[test]
fn fixed_seeds_meet_every_fault_and_break_no_invariant() {
    let summary = json(&["simulate", "--seeds", "0..200"]);
    assert_eq!(summary["seeds"], 200);
    assert!(summary["simulated_seconds"].as_u64().unwrap() >= 200 * 3600);
    for fault in Fault::iter() {
        assert!(summary["faults"][fault.to_string()].as_u64() >= Some(10), "too few of {fault}");
    }
}

#[test]
fn a_seed_gives_the_same_journal_in_another_process() {
    let scratch = tempfile::tempdir().unwrap();
    succeeds(&["simulate", "--seed", "7", "--data-dir", scratch.path().to_str().unwrap()]);
    let reader = Reader::open(&scratch.path().join("seed-7")).unwrap();
    let written: Vec<_> = reader.records(1).map(Result::unwrap).collect();
    assert!(written == Trial::run(7).0.sim.records());
    assert!(written != Trial::run(8).0.sim.records());
}

#[test]
fn bad_seeds_are_refused_with_the_cause() {
    for (arguments, cause) in [
        (&["simulate"][..], "--seed"),
        (&["simulate", "--seeds", "5..5"], "must be above"),
        (&["simulate", "--seeds", "1-9"], "A..B"),
        (&["simulate", "--seed", "1", "--seeds", "1..9"], "cannot be used with"),
    ] {
        let output = plimsoll(arguments);
        assert_eq!(output.status.code(), Some(2), "{arguments:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{arguments:?}");
    }
}

#[test]
fn the_demo_saves_money_loses_no_pod_and_keeps_its_journal() {
    let scratch = tempfile::tempdir().unwrap();
    let day = json(&["demo", "--data-dir", scratch.path().to_str().unwrap()]);
    assert!(day["cost"].as_f64().unwrap() < day["cost_at_peak_size"].as_f64().unwrap() / 2.0);
    assert!(day["cost"].as_f64() < day["cost_without_compaction"].as_f64(), "{day}");
    assert_eq!(day["pods_lost"], 0);

    let reader = Reader::open(scratch.path()).unwrap();
    let events: Vec<_> = reader.records(1).map(|record| record.unwrap().event).collect();
    assert_eq!(day["records"], events.len());
    assert_eq!(events.iter().filter(|event| matches!(event, Event::Started { .. })).count(), 2);
    assert!(events.iter().any(|event| matches!(event, Event::BackedOff { .. })));
}

#[test]
fn the_demo_prints_a_timeline_and_its_cost() {
    let text = succeeds(&["demo"]);
    for line in ["12:00:00  A flash sale", "is backed off", "every pod has a node", "Cost       $"]
    {
        assert!(text.contains(line), "no {line:?} in\n{text}");
    }
}

#[test]
fn the_demo_leaves_a_journal_that_is_already_there_alone() {
    let scratch = tempfile::tempdir().unwrap();
    let mut sim = Sim::new(Default::default());
    sim.run_to(START + plimsoll::model::Span::secs(1));
    sim.write_journal(scratch.path()).unwrap();
    let output = plimsoll(&["demo", "--data-dir", scratch.path().to_str().unwrap()]);
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("already"));
    assert_eq!(Reader::open(scratch.path()).unwrap().head().seq, sim.state().seq);
}
