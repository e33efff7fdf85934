//! Journals as a newer version might write them: sound, and with parts that this one does not know.

use std::fs;

use plimsoll::{
    config::Settings,
    decide::{View, decide},
    event::{Action, Actor, Decider, Event, LOGIC, Marking},
    journal::{Hash, Journal, Snapshot},
    state::{Input, State},
};
use serde_json::{Value, json};

use crate::support::*;

/// The morning with its records changed, and chained as docs/journal.md describes.
fn written_by_a_newer_version(change: impl Fn(u64, &mut Value)) -> Stopped {
    let start = Snapshot::empty();
    let mut envelopes = start.head.clone().seal(&MORNING);
    let mut previous = [0; 32];
    for envelope in &mut envelopes {
        let mut body: Value = rmp_serde::from_slice(&envelope.body).unwrap();
        if let Some(started) = body["event"].get_mut("started") {
            started["logic"] = (LOGIC + 1).into();
        }
        change(envelope.seq, &mut body["event"]);
        envelope.body = rmp_serde::to_vec_named(&body).unwrap();

        let id = envelope.journal.as_bytes();
        let numbers = [envelope.format.into(), envelope.epoch, envelope.seq, id.len() as u64];
        let numbers = numbers.map(u64::to_be_bytes).concat();
        let hashed = [&previous, &numbers[..], id, &[envelope.continues.into()], &envelope.body];
        previous = blake3::hash(&hashed.concat()).into();
        envelope.hash = Hash(previous);
    }
    let dir = Stopped::empty();
    Journal::create(&dir.path("data"), &start).unwrap().append_sealed(&envelopes).unwrap();
    dir
}

/// Checks that the journal, its export and a restored copy all end as the morning does, and returns
/// what `replay --verify` reports.
fn assert_opens_whole(dir: &Stopped) -> Value {
    let expected = Stopped::with(&MORNING).ask("status -o json").json();
    dir.ask("export backup").text();
    dir.run("restore --from=backup --data-dir=restored").text();
    let reports = ["--data-dir=data", "--from=backup", "--data-dir=restored"].map(|source| {
        let status = dir.run(&format!("status -o json {source}")).json();
        assert!(status["groups"].is_array() && status["groups"] == expected["groups"], "{source}");
        dir.run(&format!("why node/small-2 {source}")).says(&["has been gone since"]);
        dir.run(&format!("replay --verify -o json {source}")).json()
    });
    let (journal, state) = Journal::open(&dir.path("data")).unwrap();
    assert_eq!((journal.head().seq, state.backoffs.len()), (MORNING.len() as u64, 1));
    assert!(reports.iter().all(|report| report["records"] == MORNING.len()), "{reports:?}");
    reports[0].clone()
}

#[test]
fn a_new_policy_key_or_field_is_passed_over() {
    let dir = written_by_a_newer_version(|_, event| {
        if let Some(configured) = event.get_mut("configured") {
            configured["settings"]["policy"]["drift"] = json!({"enabled": true});
            configured["settings"]["policy"]["node_downscaler"]["evictor"]["eagerness"] = json!(3);
        }
        if let Some(seen) = event.get_mut("node_seen") {
            seen["node"]["firmware"] = json!(["2.1"]);
        }
    });
    assert_eq!(assert_opens_whole(&dir)["records_unknown"], 0);
}

#[test]
fn a_new_disruption_method_is_shown_by_its_name() {
    let dir = written_by_a_newer_version(|_, event| {
        if let Some(proposed) = event.get_mut("move_proposed") {
            proposed["proposal"]["kind"] = json!("drift");
            proposed["proposal"]["terms"]["one_at_a_time"] = json!(true);
        }
    });
    assert_eq!(assert_opens_whole(&dir)["records_unknown"], 0);
    dir.ask("why node/small-2").says(&["the method drift chose it"]);
}

#[test]
fn a_new_event_is_shown_as_it_was_written() {
    let tick = first(|event| matches!(event, Event::Tick {})).seq;
    let forecast = json!({"forecast_made": {"cores": 12}});
    let dir = written_by_a_newer_version(|seq, event| {
        if seq == tick {
            *event = forecast.clone();
        }
    });
    assert_eq!(assert_opens_whole(&dir)["records_unknown"], 1);
    dir.ask("replay --verify").says(&["only a newer version can read: 1 record"]);
    dir.ask(&format!("why record/{tick}")).says(&["forecast_made"]);
    dir.ask("log -o json").says(&[&forecast.to_string()]);
}

#[test]
fn a_drain_is_given_up_by_a_leader_that_could_not_read_what_became_of_it() {
    let taint = first(|event| {
        matches!(
            event,
            Event::Outcome { action: Action::Mark { marking: Marking::Taint { .. }, .. }, .. }
        )
    });
    for is_readable in [true, false] {
        let mut state = State::default();
        MORNING[..taint.seq as usize].iter().for_each(|record| state.apply(record));
        if !is_readable {
            let event = json!({"drain_abandoned": {"node": "small-2", "reason": {"new": {}}}});
            let body =
                json!({"seq": taint.seq + 1, "at": taint.at, "actor": "evictor", "event": event});
            state.apply(&plimsoll_codec::decode_record(
                taint.seq + 1,
                &rmp_serde::to_vec_named(&body).unwrap(),
            ));
        }
        let opening = vec![Event::started(), Event::ClusterSynced {}, Event::CloudSynced {}];
        state.accept(Input::Events(Actor::Daemon, opening), taint.at);
        let events = decide(Decider::Drainer, &View::new(state)).events;
        let gives_up = events.iter().any(|event| matches!(event, Event::DrainAbandoned { .. }));
        assert_eq!(gives_up, !is_readable);
    }
}

#[test]
fn decisions_of_another_logic_are_counted_and_their_chain_is_still_checked() {
    let dir = written_by_a_newer_version(|_, _| {});
    let report = assert_opens_whole(&dir);
    let own = Stopped::with(&MORNING).ask("replay --verify -o json").json();
    assert_eq!(report["decisions"], 0);
    assert_eq!(report["decisions_of_other_logic"], own["decisions"]);
    dir.ask("replay --verify").says(&["Not recomputed, as another version's logic decided"]);

    crate::export::rewrite(&dir, "backup", "altered", |bytes| {
        let name = bytes.windows(11).position(|window| window == b"lab/model-0").unwrap();
        bytes[name + 10] = b'1';
    });
    dir.run("replay --verify --from=altered").fails(1, "breaks the chain");
}

#[test]
fn snapshots_that_only_another_version_can_read_are_folded_again() {
    let dir = Stopped::with(morning(Settings::default()).records());
    for file in fs::read_dir(dir.path("data/journal/snapshots")).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = zstd::decode_all(fs::File::open(&path).unwrap()).unwrap();
        // `halted` is a boolean here. The other version has made it a number.
        let field = bytes.windows(6).rposition(|window| window == b"halted").unwrap();
        bytes[field + 6] = 7;
        fs::write(path, zstd::encode_all(&*bytes, 1).unwrap()).unwrap();
    }
    let report = assert_opens_whole(&dir);
    assert!(
        report["snapshots"] == 0 && report["snapshots_skipped"].as_u64() >= Some(3),
        "{report}"
    );
    assert!(report["decisions"].as_u64() > Some(20), "{report}");
}
