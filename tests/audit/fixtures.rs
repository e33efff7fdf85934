//! A journal and an export of each format that was released. They are never changed: a later
//! version may decide otherwise, but must read every record and snapshot.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use plimsoll::{
    audit::{self, Export, History},
    event::LOGIC,
    journal::{FORMAT, Journal},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::support::*;

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}"))
}

/// Every file under a directory.
fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            found.extend(
                files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)),
            );
        } else {
            found.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    found
}

fn copy(from: &Path, to: &Path) {
    for (path, bytes) in files(from) {
        fs::create_dir_all(to.join(&path).parent().unwrap()).unwrap();
        fs::write(to.join(path), bytes).unwrap();
    }
}

/// A daemon's start writes to a journal, so tests use a copy.
fn copied(format: u32) -> Stopped {
    let dir = Stopped::empty();
    copy(&fixture(format), &dir.path(""));
    dir
}

/// Whether everything that was stored is still there when it has been read. More may have come.
fn holds(read: &Value, stored: &Value) -> bool {
    match (read, stored) {
        (Value::Object(read), Value::Object(stored)) => {
            stored.iter().all(|(key, value)| holds(read.get(key).unwrap_or(&Value::Null), value))
        }
        (Value::Array(read), Value::Array(stored)) => {
            read.len() == stored.len() && read.iter().zip(stored).all(|(a, b)| holds(a, b))
        }
        _ => read == stored,
    }
}

fn assert_whole(history: &dyn History) {
    #[derive(Serialize)]
    struct Body {
        format: u32,
        #[serde(flatten)]
        record: plimsoll::event::Record,
    }
    let mut folded = history.snapshot(0).unwrap();
    for envelope in history.envelopes(1..=history.last()).map(Result::unwrap) {
        folded.head.admit(&envelope).unwrap();
        let body = Body { format: envelope.format, record: envelope.record().unwrap() };
        let stored: Value = rmp_serde::from_slice(&envelope.body).unwrap();
        assert!(holds(&json!(body), &stored), "record {} has lost a field", envelope.seq);
        folded.state.apply(&body.record);
    }
    assert!(history.waypoints().len() > 2);
    for waypoint in history.waypoints() {
        assert_eq!(history.snapshot(waypoint.head.seq).unwrap().head, waypoint.head);
    }
    for state in [folded.state, history.state_at(history.last()).unwrap()] {
        assert!(state.cluster.nodes.keys().map(|name| &**name).eq(["small-1", "small-3"]));
        assert_eq!(
            (state.cluster.pods.len(), state.cloud.groups.len(), state.backoffs.len()),
            (6, 3, 1)
        );
        assert!(state.cluster.nodes["small-3"].kept.is_some());
    }
}

#[test]
fn every_format_opens_whole() {
    for format in 1..=FORMAT {
        let dir = copied(format);
        assert_whole(&Export::open(&dir.path("export.zst")).unwrap());
        assert_whole(&audit::open_directory(&dir.path("data")).unwrap());
        dir.run("restore --from=export.zst --data-dir=restored").text();
        for data in ["data", "restored"] {
            assert_eq!(Journal::open(&dir.path(data)).unwrap().1.cluster.unbound.len(), 1);
            dir.run(&format!("why node/small-2 --data-dir={data}")).says(&["shop/web-"]);
        }
    }
}

#[test]
fn format_1_verifies_and_says_that_another_logic_decided() {
    let dir = copied(1);
    for (source, records, decisions) in [
        ("--data-dir=data", 240, 50),
        ("--from=export.zst", 240, 50),
        ("--from=demo.zst", 4807, 1545),
        ("--from=day.zst", 12_500, 1636),
    ] {
        let report = dir.run(&format!("replay --verify -o json {source}")).json();
        let counts = ["records", "records_unknown", "decisions_of_other_logic"];
        assert_eq!(counts.map(|key| report[key].clone()), [records, 0, decisions], "{source}");
    }
}

#[test]
fn reading_format_1_changes_no_file() {
    let dir = copied(1);
    dir.ask("replay --verify").text();
    assert!(files(&dir.path("")) == files(&fixture(1)));
}

#[test]
fn format_1_keeps_its_records_when_sleds_own_files_are_damaged() {
    let dir = copied(1);
    dir.write("data/journal/events/conf", "segment_size: nonsense");
    drop(Journal::open(&dir.path("data")).unwrap());
    assert_whole(&audit::open_directory(&dir.path("data")).unwrap());
    assert_eq!(fs::read_dir(dir.path("data")).unwrap().count(), 2, "it is set aside once");
}

/// Each round kills it a little later, until one finishes first.
#[test]
fn a_migration_that_is_killed_at_any_point_loses_nothing() {
    let dir = copied(1);
    let is_migrated = || fs::read_to_string(dir.path("data/journal/format")).unwrap() != "1\n";
    let mut kills_during = 0;
    for round in 0.. {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--exact", "fixtures::migrate_for_another_test", "--nocapture"])
            .env(MIGRATE, dir.path("data"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = BufReader::new(child.stderr.take().unwrap());
        said.read_line(&mut String::new()).unwrap();
        std::thread::sleep(Duration::from_micros(500).mul_f64(1.25_f64.powi(round)));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_whole(&audit::open_directory(&dir.path("data")).unwrap());
        if is_migrated() {
            break;
        }
        kills_during += 1;
    }
    assert!(kills_during > 0);
    drop(Journal::open(&dir.path("data")).unwrap());
    assert_whole(&audit::open_directory(&dir.path("data")).unwrap());
    assert_eq!(fs::read_dir(dir.path("data")).unwrap().count(), 1, "nothing is set aside");
}

const MIGRATE: &str = "TEST_MIGRATE";

#[test]
#[ignore = "the process that another test kills"]
fn migrate_for_another_test() {
    let dir = std::env::var_os(MIGRATE).expect("the other test names a directory");
    eprintln!("starting");
    Journal::open(Path::new(&dir)).unwrap();
}

/// `answers.json` holds what the version that wrote the exports answered to each question.
#[test]
fn format_1_shows_the_past_that_its_writer_showed() {
    let dir = copied(1);
    let answers: BTreeMap<String, Value> =
        serde_json::from_slice(&fs::read(dir.path("answers.json")).unwrap()).unwrap();
    assert!(answers.len() >= 10);
    for (question, then) in answers {
        let now = dir.run(&format!("{question} -o json")).json();
        assert!(holds(&now, &then), "{question}\nthen: {then}\nnow:  {now}");
    }
}

/// Journals of this logic are in use, and `replay --verify` recomputes them.
#[test]
fn the_deciders_still_decide_as_their_logic_number_says() {
    let path = logic_fixture();
    let ran = Stopped::empty().run(&format!("replay --verify -o json --from={}", path.display()));
    assert!(ran.0.status.success(), "raise LOGIC if this is meant: {}", ran.printed());
    let report = ran.json();
    assert!(report["decisions"].as_u64() > Some(200), "{report}");
    assert_eq!(report["decisions_of_other_logic"], 0);
}

fn logic_fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/logic-{LOGIC}.zst"))
}

#[test]
#[ignore = "writes tests/fixtures"]
fn make_the_fixture_of_a_new_logic() {
    assert!(!logic_fixture().exists(), "the fixture of logic {LOGIC} must not change");
    let dir = Stopped::with(plimsoll::sim::play_a_day().0.records());
    dir.ask("export export.zst").text();
    fs::copy(dir.path("export.zst"), logic_fixture()).unwrap();
}

#[test]
fn a_newer_journal_is_refused_untouched() {
    let dir = copied(FORMAT);
    dir.write("data/journal/format", format!("{}\n", FORMAT + 1));
    let before = files(&dir.path(""));
    for words in ["status", "replay --verify", "export out", "restore --from=export.zst"] {
        dir.ask(words).fails(1, "use a newer plimsoll");
    }
    assert!(files(&dir.path("")) == before);
}

#[test]
#[ignore = "writes tests/fixtures"]
fn make_the_fixtures_of_a_new_format() {
    assert!(!fixture(FORMAT).exists(), "the fixtures of format {FORMAT} must not change");
    let dir = Stopped::with(&MORNING);
    dir.ask("export export.zst").text();
    copy(&dir.path(""), &fixture(FORMAT));
}
