//! Converts format 1, which kept every envelope uncompressed in one database.
//!
//! Only sled can read that, and sled writes to what it opens. So it is given a copy.

use std::{fs, path::Path, thread, time::Duration};

use plimsoll_model::Seq;
use tempfile::TempDir;

use super::{
    DataDir, Envelope, Head, JournalError, Result,
    block::{Block, Packer, QUICK, TIGHT},
    database::{key, open_sled},
    extent::OPEN,
    files::{self, disk_usage, free_space, remove, sync_directory, walk},
    mark::{Mark, Reading},
    shelf::{CLOSED, Segment, Shelf},
};

const COPY: &str = "format-1.copy";
const CONVERTED: &str = "format-1.old";
pub(super) const LEFTOVERS: [&str; 2] = [COPY, CONVERTED];
/// How many records in a row may be unreadable before the rest is given up.
const FAILURES_MAX: u32 = 10_000;
const SCRATCH_PREFIX: &str = "plimsoll-format-1-";
const FULL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Converted {
    blocks: Vec<Block>,
    damage: Option<String>,
}

/// For a reader: the closed databases, in a temporary directory.
pub(super) fn convert_copy(dir: &DataDir) -> Result<TempDir> {
    let convert = || {
        let scratch = TempDir::with_prefix(SCRATCH_PREFIX)?;
        let converted = convert_in(dir, scratch.path(), QUICK)?;
        Segment::write(scratch.path(), &converted.blocks)?;
        Ok(scratch)
    };
    convert().map_err(|error| match error {
        JournalError::Io(error) => {
            let cause = format!("a journal in format 1 is read from a copy in $TMPDIR: {error}");
            std::io::Error::new(error.kind(), cause).into()
        }
        other => other,
    })
}

/// Until the old database is renamed, the journal is in format 1, and a migration starts over.
/// Returns whether it was damaged, and has been set aside for that.
pub(super) fn migrate(dir: &DataDir) -> Result<bool> {
    let journal = dir.journal();
    let [events, copy, closed] = [OPEN[0], COPY, CLOSED].map(|name| journal.join(name));
    [&copy, &closed].into_iter().try_for_each(|path| remove(path))?;
    tracing::info!("converting the journal from format 1");
    let scratch = TempDir::with_prefix(SCRATCH_PREFIX).ok();
    let needed = disk_usage(&events)? / 2 * 3 + (1 << 20);
    let mut places = [Some(&*journal), scratch.as_ref().map(TempDir::path)].into_iter().flatten();
    let converted = match places.find(|place| free_space(place).is_ok_and(|free| free > needed)) {
        Some(place) => convert_in(dir, place, TIGHT)?,
        // It is opened where it is, as the version that wrote it would.
        None => convert(dir, &events, TIGHT)?,
    };
    if let Some(damage) = &converted.damage {
        dir.preserve_damaged(damage)?;
    }
    let retire = || -> Result<()> {
        fs::rename(&events, journal.join(CONVERTED))?;
        sync_directory(&journal)?;
        Ok(remove(&journal.join(CONVERTED))?)
    };
    match Segment::write(&closed, &converted.blocks) {
        Err(error) if error.is_full() && converted.damage.is_none() => {
            tracing::warn!("the volume is full, so the old database goes before the new ones come");
            remove(&closed)?;
            retire()?;
            write_patiently(&closed, &converted.blocks)?;
        }
        written => written.and_then(|_| retire())?,
    }
    Ok(converted.damage.is_some())
}

/// The blocks are in memory alone, so it waits for the room that was just freed.
fn write_patiently(closed: &Path, blocks: &[Block]) -> Result<()> {
    loop {
        match Segment::write(closed, blocks) {
            Err(error) if error.is_full() => thread::sleep(FULL_PAUSE),
            written => return written.map(drop),
        }
    }
}

/// Works on a copy that it makes in `place`.
fn convert_in(dir: &DataDir, place: &Path, level: i32) -> Result<Converted> {
    let copy = place.join(COPY);
    let attempt = |wanted: fn(&str) -> bool| {
        let copied = copy_tree(&dir.journal().join(OPEN[0]), &copy, wanted);
        let converted = copied.and_then(|()| convert(dir, &copy, level));
        remove(&copy)?;
        converted
    };
    let whole = attempt(|_| true)?;
    if whole.damage.is_none() || !whole.blocks.is_empty() {
        return Ok(whole);
    }
    // sled can do without its settings and its summary of the log.
    let log = attempt(|name| name != "conf" && !name.starts_with("snap."))?;
    Ok(Converted {
        blocks: log.blocks,
        damage: log.damage.or(Some("sled's own files cannot be read".into())),
    })
}

fn convert(dir: &DataDir, events: &Path, level: i32) -> Result<Converted> {
    let snapshots = Shelf::read(dir.journal())?.snapshots;
    let base = snapshots.iter().find(|info| info.has_header).map(|info| info.head.clone());
    let mut head = base.unwrap_or_else(|| Head::genesis(""));
    let db = match open_sled(events) {
        Err(JournalError::Damaged { cause, .. }) => {
            let damage = Some(format!("every record is lost ({cause})"));
            return Ok(Converted { damage, ..Converted::default() });
        }
        db => db?,
    };
    let mut packer = Packer::after(head.clone(), level);
    let mut damage = None;
    for envelope in envelopes(&db, head.seq + 1) {
        if let Err(error) = head.admit(&envelope) {
            damage.get_or_insert(format!("record {} cannot be read ({error})", head.seq + 1));
            head = envelope.head();
            packer.skip_to(head.clone())?;
            continue;
        }
        packer.push(envelope)?;
    }
    if let Reading::Bare(synced) = Mark::read(&dir.journal())?
        && synced > head.seq
    {
        damage.get_or_insert(format!("records {} to {synced} may be lost", head.seq + 1));
    }
    Ok(Converted { blocks: packer.finish()?, damage })
}

/// Those that can be read. A key is a sequence number and the index of a chunk.
fn envelopes(db: &sled::Db, mut seq: Seq) -> impl Iterator<Item = Envelope> {
    let read = |seq: Seq| -> sled::Result<Option<Vec<u8>>> {
        let mut bytes = vec![];
        for chunk in db.range(key(seq, 0)..key(seq + 1, 0)).values() {
            bytes.extend_from_slice(&chunk?);
        }
        Ok((!bytes.is_empty() || db.get_gt(key(seq, 0))?.is_some()).then_some(bytes))
    };
    std::iter::from_fn(move || {
        for _ in 0..FAILURES_MAX {
            seq += 1;
            let Ok(bytes) = read(seq - 1) else { continue };
            match rmp_serde::from_slice::<Envelope>(&bytes?) {
                Ok(envelope) if envelope.seq == seq - 1 => return Some(envelope),
                _ => {}
            }
        }
        None
    })
}

fn copy_tree(from: &Path, to: &Path, wanted: fn(&str) -> bool) -> Result<()> {
    for (path, metadata) in walk(from)?.into_iter().filter(|(path, _)| wanted(files::name(path))) {
        let twin = to.join(path.strip_prefix(from).unwrap_or(&path));
        if metadata.is_dir() {
            fs::create_dir_all(twin)?;
        } else {
            // Not `fs::copy`, which would carry a read-only mode over.
            std::io::copy(&mut fs::File::open(path)?, &mut fs::File::create(twin)?)?;
        }
    }
    Ok(())
}
