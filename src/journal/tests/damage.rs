//! Each kind of file is damaged in turn.

use plimsoll_event::UnknownEvent;

use super::*;

const RECORDS: usize = 90;

/// Three snapshots after the first, each behind two closed blocks, and ten commits that are open.
fn stopped() -> (TempDir, Vec<Record>) {
    let dir = TempDir::new().unwrap();
    let mut writer = Writer::open(&dir);
    let mut written = vec![];
    for count in [20, 30, 30] {
        written.extend((0..count).map(|_| writer.write(4000)));
        writer.checkpoint(FOR_EVER);
    }
    written.extend(writer.write_many(10));
    assert_eq!(written.len(), RECORDS);
    (dir, written)
}

fn is_lost(record: &Record) -> bool {
    matches!(&record.event, Event::Unknown(unknown) if unknown.name == UnknownEvent::LOST)
}

fn asides(dir: &Path) -> Vec<PathBuf> {
    let all = crate::files::list(dir).unwrap().into_iter();
    all.filter(|path| crate::files::name(path).starts_with("damaged-")).collect()
}

/// Checks what must hold after any damage, and returns the numbers of the records that are lost.
fn lost_after(case: &str, dir: &TempDir, written: &[Record]) -> Vec<Seq> {
    let journal = dir.path().join("journal");
    let found = files(&journal);
    let read: Vec<_> = Reader::open(dir.path()).unwrap().records(1).map(Result::unwrap).collect();
    assert!(files(&journal) == found, "{case}: reading changed a file");
    assert_eq!(read.len(), written.len(), "{case}");
    assert!(read.iter().zip(written).all(|(got, was)| got == was || is_lost(got)), "{case}");

    let mut writer = Writer::open(dir);
    // Each record sets the version, so it shows which was folded last.
    let newest = read.iter().rfind(|record| !is_lost(record)).unwrap();
    let is_newest =
        |version| matches!(&newest.event, Event::Started { version: v, .. } if v == version);
    assert!(is_newest(&writer.state.version), "{case}: it resumes from the newest sound record");
    let next = writer.write(10);
    writer.checkpoint(FOR_EVER);
    drop(writer);
    assert_eq!(Writer::open(dir).records(next.seq).unwrap(), [next], "{case}");

    for aside in asides(dir.path()) {
        let kept = files(&aside.join("journal")).into_values();
        assert!(kept.eq(found.values().cloned()), "{case}: the evidence has changed");
        assert_eq!(Reader::open(&aside).unwrap().head().seq, written.len() as Seq, "{case}");
    }
    read.iter().filter(|record| is_lost(record)).map(|record| record.seq).collect()
}

#[test]
fn damage_to_any_file_costs_at_most_the_records_in_it() {
    type Harm = fn(&mut Vec<u8>);
    let flip: Harm = |bytes| {
        let middle = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0) / 2;
        bytes.iter_mut().skip(middle).take(1).for_each(|byte| *byte ^= 0x80);
    };
    let harms = [("a bit", flip), ("halved", |b| b.truncate(b.len() / 2)), ("emptied", Vec::clear)];
    let (sample, written) = stopped();
    let sound = files(sample.path());
    let mut losses = 0;
    for victim in sound.keys() {
        let name = victim.strip_prefix(sample.path()).unwrap().to_str().unwrap();
        for (how, harm) in harms {
            let dir = TempDir::new().unwrap();
            for (path, bytes) in &sound {
                let mut bytes = bytes.clone();
                if path == victim {
                    harm(&mut bytes);
                }
                let copy = dir.path().join(path.strip_prefix(sample.path()).unwrap());
                fs::create_dir_all(copy.parent().unwrap()).unwrap();
                fs::write(copy, bytes).unwrap();
            }
            let case = format!("{name}, {how}");
            let lost = lost_after(&case, &dir, &written);
            let held = match name.split('/').collect::<Vec<_>>()[1..] {
                ["events", "db"] => 81..91,
                ["closed", range, ..] if !name.ends_with("conf") => {
                    let (first, last) = range.split_once('-').unwrap();
                    first.parse().unwrap()..last.parse::<Seq>().unwrap() + 1
                }
                _ => 0..0,
            };
            assert!(lost.iter().all(|seq| held.contains(seq)), "{case} cost {lost:?}");
            // A block holds 17 of the large records, or one commit while it is open.
            let block = if held.start == 81 { 1 } else { 17 };
            assert!(how != "a bit" || lost.len() <= block, "{case} cost {lost:?}");
            let must_keep = name.ends_with("synced") || lost.iter().any(|&seq| seq > 80);
            assert!(!must_keep || asides(dir.path()).len() == 1, "{case}: nothing is set aside");
            losses += usize::from(!lost.is_empty());
        }
    }
    assert!(losses >= 8, "only {losses} cases hit a record");
}

#[test]
fn old_damage_is_kept_when_retention_reaches_it() {
    let (dir, _) = stopped();
    let oldest = files(&dir.path().join("journal/closed"));
    let (path, bytes) = oldest.into_iter().take(2).max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let damaged = &bytes[..bytes.len() / 2];
    fs::write(&path, damaged).unwrap();

    let mut writer = Writer::open(&dir);
    writer.checkpoint(Retention { age: Span::secs(1), ..FOR_EVER });
    assert_eq!(writer.journal.reader().base().head.seq, 80);
    writer.write(10);
    assert!(!path.exists());
    assert!(files(&asides(dir.path())[0]).values().any(|kept| kept == damaged));
}

#[test]
fn with_every_snapshot_lost_the_decisions_say_what_was_known() {
    let dir = TempDir::new().unwrap();
    let mut writer = Writer::open(&dir);
    writer.commit(Event::CloudLost { message: "before the base".into() });
    for _ in 0..3 {
        writer.commit(Event::Tick {});
        writer.checkpoint(Retention { age: Span::millis(1), ..FOR_EVER });
    }
    let (known, snapshots) = (writer.state.cloud.link.clone(), writer.journal.reader().snapshots());
    assert!(snapshots[0].head.seq > 1);
    drop(writer);
    snapshots.iter().for_each(|info| fs::write(&info.path, "").unwrap());
    assert_eq!(Writer::open(&dir).state.cloud.link, known);
}

#[test]
fn decisions_outlive_damage_to_their_own_snapshots() {
    let (dir, _) = stopped();
    let victims = files(&dir.path().join("journal/decisions/snapshots"));
    for path in victims.keys() {
        fs::write(path, "").unwrap();
    }
    let writer = Writer::open(&dir);
    writer.checkpoint(Retention { age: Span::secs(1), ..FOR_EVER });
    let reader = writer.journal.reader();
    assert_eq!(reader.decisions(1..=90).count(), RECORDS);
    assert_eq!(reader.count_damaged_decision_files(), victims.len());
}

#[test]
fn directories_that_were_set_aside_count_towards_the_limit() {
    let dir = TempDir::new().unwrap();
    let mut set_aside = vec![];
    for _ in 0..3 {
        Writer::open(&dir).write(600_000);
        set_aside.push(DataDir::lock(dir.path()).unwrap().set_aside("damaged").unwrap());
    }
    let each = crate::files::disk_usage(&set_aside[0]).unwrap();
    Writer::open(&dir).checkpoint(Retention { bytes: each * 3 / 2, ..FOR_EVER });
    assert_eq!(asides(dir.path()), set_aside[2..]);
}
