mod damage;

use std::{collections::BTreeMap, fs, path::Path};

use plimsoll_event::{Actor, Basis, Decider, Event, Record, Subject};
use plimsoll_model::{Span, Timestamp};
use plimsoll_state::{Input, State};
use tempfile::TempDir;

use super::*;

const FOR_EVER: Retention = Retention::ALL;

struct Writer {
    journal: Journal,
    state: State,
}

impl Writer {
    fn open(dir: &TempDir) -> Self {
        let (journal, state) = Journal::open(dir.path()).unwrap();
        Self { journal, state }
    }

    /// Commits one record of about this size, a second after the last.
    fn write(&mut self, bytes: usize) -> Record {
        let version = (0..bytes).map(|_| fastrand::alphanumeric()).collect::<String>().into();
        self.commit(Event::Started { version, logic: plimsoll_event::LOGIC })
    }

    fn commit(&mut self, event: Event) -> Record {
        let input = Input::Events(Actor::Daemon, vec![event]);
        let mut records = self.state.accept(input, self.state.now + Span::secs(1));
        self.journal.append(&records).unwrap();
        records.remove(0)
    }

    fn write_many(&mut self, count: usize) -> Vec<Record> {
        (0..count).map(|_| self.write(100)).collect()
    }

    fn checkpoint(&self, retention: Retention) {
        self.journal.checkpoint(&self.state).run(retention).unwrap();
    }

    fn records(&self, from: Seq) -> Result<Vec<Record>> {
        self.journal.reader().records(from).collect()
    }
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let expand = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => [(path.clone(), fs::read(path).unwrap())].into(),
    };
    paths.flat_map(expand).collect()
}

#[test]
fn the_index_rules_out_only_stretches_that_do_not_name_a_subject() {
    let dir = TempDir::new().unwrap();
    let mut writer = Writer::open(&dir);
    let name = |writer: &mut Writer, node: &str, times: usize| {
        let events = vec![Event::NodeDrained { node: node.into() }; times];
        let records = writer.state.accept(Input::Events(Actor::Evictor, events), Timestamp(0));
        writer.journal.append(&records).unwrap();
    };
    name(&mut writer, "early", 4096);
    name(&mut writer, "edge", 1);
    writer.checkpoint(FOR_EVER);
    name(&mut writer, "late", 3);
    writer.checkpoint(FOR_EVER);
    name(&mut writer, "unindexed", 2);
    drop(writer);

    let reader = Reader::open(dir.path()).unwrap();
    for (node, range, wanted) in [
        ("early", 1..=4102, vec![(1, 4096), (4101, 4102)]),
        ("edge", 1..=4102, vec![(4097, 4097), (4101, 4102)]),
        ("late", 9..=4099, vec![(4098, 4099)]),
        ("unindexed", 1..=4102, vec![(4101, 4102)]),
        ("unknown", 1..=4100, vec![]),
    ] {
        let parts = reader.mentions(&Subject::Node(node.into()), range).into_iter();
        assert_eq!(parts.map(|part| part.into_inner()).collect::<Vec<_>>(), wanted, "{node}");
    }
}

#[test]
fn records_of_any_size_come_back_after_a_restart() {
    let dir = TempDir::new().unwrap();
    let mut writer = Writer::open(&dir);
    // Covers a value of exactly one chunk, wherever the overhead puts it.
    let sizes = (5780..5880).chain([0, 12_000, 1 << 20]);
    let written: Vec<_> = sizes.map(|bytes| writer.write(bytes)).collect();
    let head = writer.journal.head();
    drop(writer);

    let writer = Writer::open(&dir);
    assert_eq!(writer.records(1).unwrap(), written);
    assert_eq!((writer.journal.head(), writer.state.seq), (head.clone(), 103));
    assert_eq!(head.epoch, 103, "each start opens an epoch");
}

#[test]
fn a_change_to_any_field_of_an_envelope_breaks_the_chain() {
    let tick = Input::Events(Actor::Daemon, vec![Event::Tick {}]);
    let sealed = Head::genesis("a").seal(&State::default().accept(tick, Timestamp(1))).remove(0);
    Head::genesis("a").admit(&sealed).unwrap();
    let changes: [fn(&mut Envelope); 6] = [
        |envelope| envelope.journal = "b".into(),
        |envelope| envelope.epoch += 1,
        |envelope| envelope.seq += 1,
        |envelope| envelope.continues = true,
        |envelope| envelope.hash.0[0] ^= 1,
        |envelope| envelope.body[3] ^= 1,
    ];
    for change in changes {
        let mut altered = sealed.clone();
        change(&mut altered);
        let verdict = Head::genesis("a").admit(&altered);
        assert!(matches!(verdict, Err(JournalError::Damaged { seq: Some(1), .. })), "{altered:?}");
    }
}

#[test]
fn only_the_last_record_of_a_decision_may_end_a_commit() {
    let mut state = State::default();
    let basis = Basis { decider: Decider::Manager, read: 0 };
    let ticks = vec![Event::Tick {}; 2];
    let mut records = state.accept(Input::Decided(basis, ticks.clone()), Timestamp(1));
    records.extend(state.accept(Input::Events(Actor::Daemon, ticks), Timestamp(1)));
    let envelopes = Head::genesis("a").seal(&records);
    let continues: Vec<_> = envelopes.iter().map(|envelope| envelope.continues).collect();
    assert_eq!(continues, [true, false, false, false]);
}

#[test]
fn a_directory_in_use_or_without_a_journal_is_refused() {
    let dir = TempDir::new().unwrap();
    assert!(matches!(Reader::open(dir.path()), Err(JournalError::Missing { .. })));
    let writer = Writer::open(&dir);
    assert!(matches!(Journal::open(dir.path()), Err(JournalError::InUse { .. })));
    assert!(matches!(Reader::open(dir.path()), Err(JournalError::InUse { .. })));
    drop(writer);
    let created = Journal::create(dir.path(), &Snapshot::empty());
    assert!(matches!(created, Err(JournalError::Exists { .. })));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("journal")).unwrap();
    fs::write(dir.path().join("journal/format"), "3\n").unwrap();
    let before = files(dir.path());
    assert!(matches!(Journal::open(dir.path()), Err(JournalError::NewerFormat { found: 3, .. })));
    assert!(matches!(Reader::open(dir.path()), Err(JournalError::NewerFormat { found: 3, .. })));
    assert_eq!(files(dir.path()), before);
}

#[test]
fn retention_by_age_keeps_a_snapshot_from_which_the_rest_refolds() {
    let dir = TempDir::new().unwrap();
    let mut writer = Writer::open(&dir);
    for _ in 0..5 {
        writer.write_many(10);
        writer.checkpoint(Retention { age: Span::secs(15), ..FOR_EVER });
    }
    drop(writer);

    let writer = Writer::open(&dir);
    let reader = writer.journal.reader();
    assert_eq!(reader.base().head.seq, 30);
    assert_eq!(writer.records(31).unwrap().len(), 20);
    assert!(matches!(writer.records(30), Err(JournalError::Pruned { seq: 30 })));
    assert_eq!(reader.snapshot_at(35).unwrap().state.now, Timestamp(35_000));
}

#[test]
fn retention_by_size_holds_across_restarts() {
    let dir = TempDir::new().unwrap();
    let retention = Retention { bytes: 2 << 20, ..FOR_EVER };
    for _ in 0..3 {
        let mut writer = Writer::open(&dir);
        let mut checkpointer = Checkpointer::new(retention);
        for _ in 0..300 {
            let message = (0..10_000).map(|_| fastrand::alphanumeric()).collect::<String>().into();
            writer.commit(Event::ClusterLost { message });
            writer.commit(Event::ClusterSynced {});
            checkpointer.tend(&writer.journal, &writer.state);
            checkpointer.finish();
        }
        let used = crate::files::disk_usage(dir.path()).unwrap();
        assert!((retention.bytes / 2..retention.bytes * 3 / 2).contains(&used), "{used} bytes");
        assert!(writer.records(writer.state.seq - 20).is_ok());
    }
}

#[test]
fn a_damaged_snapshot_gives_way_to_an_older_one() {
    let dir = TempDir::new().unwrap();
    let mut writer = Writer::open(&dir);
    writer.write_many(3);
    writer.checkpoint(FOR_EVER);
    writer.write_many(2);
    let newest = writer.journal.reader().snapshots().pop().unwrap().path;
    drop(writer);
    let whole = fs::read(&newest).unwrap();
    for index in [0, whole.len() / 2, whole.len() - 1] {
        let mut bytes = whole.clone();
        bytes[index] ^= 0x55;
        assert!(matches!(Snapshot::read(&*bytes), Err(JournalError::Damaged { .. })), "{index}");
        fs::write(&newest, bytes).unwrap();
        assert_eq!(Writer::open(&dir).state.now, Timestamp(5000));
    }
}

#[test]
fn decisions_go_once_they_are_older_than_their_own_limit() {
    let dir = TempDir::new().unwrap();
    let mut writer = Writer::open(&dir);
    let day = Span::minutes(24 * 60);
    for _ in 0..10 {
        writer.state.now = writer.state.now + day;
        writer.write(10);
        writer.commit(Event::Tick {});
        writer.checkpoint(Retention { age: day, decisions_age: day.times(4), ..FOR_EVER });
    }
    let reader = writer.journal.reader();
    let kept: Vec<_> = reader.decisions(1..=20).map(|envelope| envelope.unwrap().seq).collect();
    assert_eq!((reader.base().head.seq, kept), (18, vec![13, 15, 17, 19]));
}

#[test]
fn a_journal_goes_on_from_a_snapshot_and_the_envelopes_after_it() {
    let dir = TempDir::new().unwrap();
    let copy = TempDir::new().unwrap();
    let mut writer = Writer::open(&dir);
    writer.write_many(6);
    let reader = writer.journal.reader();
    let envelopes: Vec<_> = reader.envelopes(4).map(Result::unwrap).collect();

    let mut restored = Journal::create(copy.path(), &reader.snapshot_at(3).unwrap()).unwrap();
    assert!(restored.append_sealed(&envelopes[1..]).is_err(), "a gap");
    restored.append_sealed(&envelopes).unwrap();
    drop(restored);
    assert_eq!(Writer::open(&copy).journal.head(), reader.head());
}

#[test]
fn a_rewind_keeps_the_forked_records_in_a_file() {
    let dir = TempDir::new().unwrap();
    let mut writer = Writer::open(&dir);
    let written = writer.write_many(5);
    writer.checkpoint(FOR_EVER);
    let forked = writer.journal.head();
    let (state, path) = writer.journal.rewind(3).unwrap();
    writer.state = state;
    let successor = writer.write(10);
    drop(writer);

    let writer = Writer::open(&dir);
    assert_eq!(writer.records(3).unwrap(), [written[2].clone(), successor]);
    assert!(!writer.journal.reader().contains(&forked).unwrap());
    let file = fs::File::open(path).unwrap();
    let next = || rmp_serde::from_read::<_, Envelope>(&file).ok()?.record().ok();
    assert_eq!(std::iter::from_fn(next).collect::<Vec<_>>(), written[3..]);
}
