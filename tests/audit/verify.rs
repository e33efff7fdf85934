use std::sync::Arc;

use plimsoll::{
    config::Settings,
    event::{Action, Event, LOGIC, Record},
    journal::{Journal, Retention},
    model::Span,
};
use serde_json::Value;

use crate::{export::rewrite, support::*};

/// The journal is sealed afresh, so only recomputing can find the change.
fn forged(seq: u64, change: impl FnOnce(&mut Record)) -> Stopped {
    let mut records = MORNING.clone();
    change(&mut records[seq as usize - 1]);
    Stopped::with(&records)
}

#[test]
fn a_journal_verifies_across_snapshots_restarts_and_new_settings() {
    let mut sim = morning(Settings::default());
    sim.configure(Settings { skip_nodes_with_local_storage: false, ..Settings::default() });
    sim.scale("shop/web", 1);
    sim.run_for(Span::minutes(30));
    let bases: Vec<_> = sim.records().iter().map(|record| record.basis).collect();
    let decisions = bases.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count();

    let report = Stopped::with(sim.records()).ask("replay --verify -o json").json();
    assert_eq!(report["records"], sim.records().len());
    assert_eq!(report["decisions"], decisions);
    assert!(decisions > 20 && report["snapshots"].as_u64() >= Some(3), "{report}");
}

#[test]
fn an_altered_event_is_named_by_its_number() {
    let daemon = Stopped::with(&MORNING);
    daemon.ask("export whole").text();
    rewrite(&daemon, "whole", "altered", |bytes| {
        let name = bytes.windows(11).position(|window| window == b"lab/model-0").unwrap();
        bytes[name + 10] = b'1';
    });
    let seq =
        first(|event| matches!(event, Event::PodSeen { pod } if pod.key.namespace == "lab")).seq;
    daemon
        .run("replay --verify --from=altered")
        .fails(1, &format!("record {seq} breaks the chain"));
    daemon.run("restore --from=altered --data-dir=new").fails(1, &format!("at record {seq}"));
    assert!(!daemon.path("new").exists());
}

#[test]
fn an_altered_decision_is_shown_beside_the_recomputed_one() {
    let order = first(|event| matches!(event, Event::Intent { action: Action::Grow { .. } }));
    let ran = forged(order.seq, |record| {
        record.event = Action::Grow { group: "gpu".into(), from: 0, to: 2 }.into();
    })
    .ask("replay --verify");
    ran.fails(1, &format!("record {} is not what the manager decides", order.seq));
    assert!(ran.printed().contains("Recorded:   about to grow gpu from 0 to 2"));
    assert!(ran.printed().contains(&format!("Recomputed: {}", order.event)));

    let unsigned = forged(order.seq, |record| record.basis = None).ask("replay --verify");
    unsigned.fails(1, "record ");
}

#[test]
fn a_decision_with_a_part_left_out_is_found() {
    let pair =
        MORNING.windows(2).find(|two| two[0].basis.is_some() && two[0].basis == two[1].basis);
    let seq = pair.unwrap()[0].seq;
    let ran = Stopped::with(&MORNING[..seq as usize]).ask("replay --verify");
    ran.fails(1, &format!("record {seq} is not what"));
    assert!(ran.printed().contains("Recorded:   no more"));
}

#[test]
fn an_altered_fact_is_found_at_the_decision_that_rested_on_it() {
    let seen = first(|event| matches!(event, Event::GroupSeen { group } if &*group.id == "large"));
    let daemon = forged(seen.seq, |record| {
        let Event::GroupSeen { group } = &mut record.event else { unreachable!() };
        Arc::make_mut(group).max = 0;
    });
    let plan = first(|event| matches!(event, Event::Planned { .. }));
    daemon
        .ask("replay --verify")
        .fails(1, &format!("record {} is not what the estimator", plan.seq));
}

#[test]
fn a_snapshot_that_is_not_the_fold_is_found() {
    for claimed_logic in [LOGIC, 0] {
        let daemon = Stopped::with(&MORNING);
        let (journal, mut state) = Journal::open(&daemon.path("data")).unwrap();
        state.halted = true;
        state.logic = claimed_logic;
        let retention = Retention { age: Span::minutes(600), ..Retention::ALL };
        journal.checkpoint(&state).run(retention).unwrap();
        drop(journal);
        daemon.ask("replay --verify").fails(1, &format!("the snapshot at record {}", state.seq));
    }
}

#[test]
fn another_writer_is_named_even_once_its_start_is_no_longer_kept() {
    let daemon =
        forged(1, |record| record.event = Event::Started { version: "0.0.1".into(), logic: 0 });
    daemon.ask("replay --verify").says(&["Plimsoll 0.0.1 wrote some or all of this journal"]);
    daemon.ask(&format!("export later --since {}", minute(15))).text();
    let report = daemon.run("replay --verify --from=later -o json").json();
    assert_eq!(
        (&report["other_versions"][0], &report["difference"]),
        (&"0.0.1".into(), &Value::Null)
    );
}
