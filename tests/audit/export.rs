use std::{fs, sync::LazyLock};

use plimsoll::{
    audit::{self, Export, History, LogQuery, StatusQuery, Timeline, WhyQuery},
    event::{Event, Record},
    journal::{Head, Journal},
};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::support::*;

const QUESTIONS: [&str; 6] = [
    "status --detail=pods",
    "why node/small-2",
    "why pod/lab/model-0 -o json",
    "log -o json",
    "replay --until 20m",
    "replay --verify",
];

/// Changes an export's bytes under the compression.
pub fn rewrite(dir: &Stopped, from: &str, to: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = zstd::decode_all(fs::File::open(dir.path(from)).unwrap()).unwrap();
    change(&mut bytes);
    dir.write(to, zstd::encode_all(&*bytes, 1).unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_its_export_and_a_restored_directory_answer_alike() {
    let daemon = Served::start(&MORNING, None);
    daemon.ask("export backup").text();
    daemon.dir.run("restore --from=backup --data-dir=restored").says(&[&MORNING.len().to_string()]);
    for question in QUESTIONS {
        let answer = daemon.ask(question).text();
        assert_eq!(
            daemon.dir.run(&format!("{question} --from=backup")).text(),
            answer,
            "{question}"
        );
        assert_eq!(
            daemon.dir.run(&format!("{question} --data-dir=restored")).text(),
            answer,
            "{question}"
        );
    }
    daemon.dir.ask("status").fails(1, "ask the running daemon with --server");
}

#[test]
fn a_range_stands_alone_and_cuts_no_decision() {
    let daemon = Stopped::with(&MORNING);
    let is_cut = |two: &&[Record]| two[0].basis.is_some() && two[0].basis == two[1].basis;
    let cuts: Vec<_> = MORNING.windows(2).filter(is_cut).map(|two| two[0].seq).collect();
    let (since, until) = (cuts[0] + 1, cuts[cuts.len() - 1]);
    daemon.ask(&format!("export part --since {since} --until {until}")).text();
    let part = Export::open(&daemon.path("part")).unwrap();
    assert_eq!((part.waypoints()[0].head.seq, part.last()), (since - 2, until + 1));
    daemon.run("replay --verify --from=part").says(&["are verified"]);
    let then = format!("replay --until {}", minute(35));
    assert_eq!(daemon.run(&format!("{then} --from=part")).text(), daemon.ask(&then).text());

    daemon.run("restore --from=part --data-dir=restored").text();
    assert_eq!(Journal::open(&daemon.path("restored")).unwrap().1.seq, until + 1);
}

#[test]
fn nothing_is_overwritten_or_left_half_written() {
    let daemon = Stopped::with(&MORNING);
    daemon.write("precious", "words");
    daemon.ask("export precious").fails(2, "precious exists");
    daemon.ask("export backwards --since 20 --until 10").fails(2, "ends before it starts");
    assert_eq!(fs::read_dir(daemon.path("")).unwrap().count(), 2);
    daemon.write("piped", daemon.ask("export -").0.stdout);
    daemon.run("restore --from=piped --data-dir=data").fails(1, "already a journal in data");
    assert_eq!(fs::read(daemon.path("precious")).unwrap(), b"words");
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let daemon = Stopped::with(&MORNING);
    daemon.ask("export good").text();
    let good = fs::read(daemon.path("good")).unwrap();
    daemon.write("text", "kind: Pod\n");
    daemon.write("short", &good[..good.len() - 1]);
    daemon.write("flipped", [&good[..good.len() - 1], &[!good[good.len() - 1]]].concat());
    rewrite(&daemon, "good", "newer", |bytes| bytes[11] = 2);
    rewrite(&daemon, "good", "huge", |bytes| bytes.extend(b"R\xff\xff\xff\xff"));
    rewrite(&daemon, "good", "swollen", |bytes| {
        bytes.extend(b"R\x03\0\0\0");
        bytes.resize(bytes.len() + (48 << 20), 0);
    });
    rewrite(&daemon, "good", "padded", |bytes| bytes.resize(1 << 24, 0));
    for (file, cause) in [
        ("text", "not a Plimsoll export"),
        ("short", "cut short"),
        ("flipped", "damaged"),
        ("newer", "it has format 2, and this version reads up to 1"),
        ("huge", "larger than the limit of 256 MiB"),
        ("swollen", "more than the limit of 500 times its size"),
        ("padded", "a frame is of the unknown kind 0"),
        ("absent", "No such file"),
    ] {
        daemon.run(&format!("restore --from={file} --data-dir=new")).fails(1, cause);
        assert!(!daemon.path("new").exists());
    }
}

/// The first drain of the morning, under its compression, from a snapshot in mid-drain.
static SAMPLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let granted = first(|event| matches!(event, Event::ProposalGranted { .. })).seq;
    let words = format!("export - --since {} --until {}", granted + 3, minute(20));
    zstd::decode_all(&*Stopped::with(&MORNING).ask(&words).0.stdout).unwrap()
});

/// Errors are fine. Returns whether it verifies.
fn question(bytes: &[u8]) -> bool {
    let Ok(export) = Export::read(&*zstd::encode_all(bytes, -5).unwrap()) else { return false };
    audit::status(&export, &StatusQuery { at: None, detail: audit::Detail::Pods }).ok();
    audit::log(&export, &LogQuery { tail: Some(3), ..Default::default() }).ok();
    Timeline::default().chart(&export, &Default::default()).ok();
    for subject in ["node/small-2", "pod/shop/web-4", "group/small", "record/50"] {
        audit::why(&export, &WhyQuery { subject: subject.parse().unwrap(), at: None }).ok();
    }
    audit::verify(&export).is_ok_and(|report| report.difference.is_none())
}

/// Where each frame's content is, by the documented format.
fn frames(bytes: &[u8]) -> Vec<std::ops::Range<usize>> {
    let frame = |start: usize| {
        let length = u32::from_be_bytes(*bytes.get(start + 1..)?.first_chunk()?);
        Some(start + 5..start + 5 + length as usize)
    };
    std::iter::successors(frame(12), |before| frame(before.end)).collect()
}

/// Makes each record's hash right again, by the documented format, so that a change gets past the
/// chain to the fold and the deciders.
fn reseal(bytes: &mut [u8], mut head: Head) {
    for frame in frames(bytes) {
        if bytes[frame.start - 5] == b'R' {
            let (fields, rest) = bytes[frame].split_at_mut(13);
            let (hash, body) = rest.split_at_mut(32);
            head.seq += 1;
            let numbers =
                [head.seq.to_be_bytes(), (head.journal.len() as u64).to_be_bytes()].concat();
            let parts = [
                &head.hash.0[..],
                &[0; 4],
                &fields[..12],
                &numbers,
                head.journal.as_bytes(),
                &fields[12..],
                body,
            ];
            head.hash.0 = blake3::hash(&parts.concat()).into();
            hash.copy_from_slice(&head.hash.0);
        }
    }
}

fn sample_head() -> Head {
    Export::read(&*zstd::encode_all(&**SAMPLE, 1).unwrap()).unwrap().waypoints().remove(0).head
}

#[test]
fn the_documented_hash_is_the_stored_one() {
    let mut bytes = SAMPLE.clone();
    reseal(&mut bytes, sample_head());
    assert!(bytes == *SAMPLE && question(&bytes));
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make it a longer run, or another.
fn seeded() -> ProptestConfig {
    let ProptestConfig { cases, rng_seed, .. } = ProptestConfig::default();
    let rng_seed = if rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { rng_seed };
    ProptestConfig { cases: cases / 4, rng_seed, failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_changed_record_verifies(frame: Index, place: Index, flip in 1..=255_u8) {
        let mut bytes = SAMPLE.clone();
        let records: Vec<_> = frames(&bytes).into_iter().filter(|f| bytes[f.start - 5] == b'R').collect();
        let frame = frame.get(&records);
        bytes[frame.start + place.index(frame.len())] ^= flip;
        prop_assert!(!question(&bytes));
    }

    #[test]
    fn no_splice_makes_the_reader_panic(from: Index, to: Index, length in 0..200_usize, cut in 0..9_usize) {
        let (mut bytes, size) = (SAMPLE.clone(), SAMPLE.len());
        let (from, to) = (from.index(size), to.index(size));
        bytes.splice(to..size.min(to + cut), SAMPLE[from..size.min(from + length)].iter().copied());
        question(&bytes);
    }

    #[test]
    fn no_odd_value_under_a_sound_chain_makes_a_query_panic(
        changes in prop::collection::vec(any::<(Index, Index, u8)>(), 1..6)
    ) {
        let mut bytes = SAMPLE.clone();
        let frames = frames(&bytes);
        for (frame, place, value) in changes {
            // The first byte of a wide number: changing it keeps the frame readable.
            let frame = if value % 3 == 0 { &frames[0] } else { frame.get(&frames) };
            let numbers: Vec<_> = (frame.start + 45..frame.end - 1).filter(|&i| matches!(bytes[i], 0xcd..=0xcf)).collect();
            let at = if numbers.is_empty() { frame.end - 1 } else { place.get(&numbers) + 1 };
            bytes[at] = [0, 0x7f, 0xff, value][usize::from(value % 4)];
        }
        reseal(&mut bytes, sample_head());
        question(&bytes);
    }
}
