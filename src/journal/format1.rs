//! Converts format 1, which kept every envelope uncompressed in one database.
//!
//! Only sled can read that, and sled writes to what it opens. So it is given a copy.

use std::{fs, path::Path};

use plimsoll_model::Seq;
use tempfile::TempDir;

use super::{
    DataDir, Envelope, Head, JournalError, Result,
    block::{Packer, QUICK, TIGHT},
    database::{key, open_sled},
    extent::OPEN,
    files::{disk_usage, free_space, remove, sync_directory, walk},
    mark::{Mark, Reading},
    shelf::{CLOSED, Segment, Shelf},
};

const COPY: &str = "format-1.copy";
const CONVERTED: &str = "format-1.old";
pub(super) const LEFTOVERS: [&str; 2] = [COPY, CONVERTED];
/// How many records in a row may be unreadable before the rest is given up.
const FAILURES_MAX: u32 = 10_000;
/// How many blocks go in each closed database.
const SEGMENT_BLOCKS: usize = 200;

/// For a reader: the closed databases, in a temporary directory.
pub(super) fn convert_copy(dir: &DataDir) -> Result<TempDir> {
    let convert = || {
        let scratch = TempDir::with_prefix("plimsoll-format-1-")?;
        let copy = scratch.path().join(COPY);
        copy_tree(&dir.journal().join(OPEN[0]), &copy)?;
        convert(dir, &copy, scratch.path(), QUICK)?;
        remove(&copy)?;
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
pub(super) fn migrate(dir: &DataDir) -> Result<()> {
    let journal = dir.journal();
    let [events, copy, closed] = [OPEN[0], COPY, CLOSED].map(|name| journal.join(name));
    [&copy, &closed].into_iter().try_for_each(|path| remove(path))?;
    tracing::info!("converting the journal from format 1");
    // Without room for a copy, it is opened where it is, as the version that wrote it would.
    let has_room = free_space(&journal)? / 3 > disk_usage(&events)? / 2 + (1 << 20);
    if has_room {
        copy_tree(&events, &copy)?;
    }
    let converted = convert(dir, if has_room { &copy } else { &events }, &closed, TIGHT);
    remove(&copy)?;
    match converted {
        Ok(None) => {}
        Ok(Some(damage)) => dir.preserve_damaged(&damage)?,
        Err(error) if error.is_full() => {
            tracing::error!("the volume is full: keeping the snapshots, and the records that fit");
        }
        Err(error) => return Err(error),
    }
    fs::rename(events, journal.join(CONVERTED))?;
    sync_directory(&journal)?;
    Ok(remove(&journal.join(CONVERTED))?)
}

/// Returns what is damaged.
fn convert(dir: &DataDir, events: &Path, closed: &Path, level: i32) -> Result<Option<String>> {
    let snapshots = Shelf::read(dir.journal())?.snapshots;
    let base = snapshots.iter().find(|info| info.has_header).map(|info| info.head.clone());
    let mut head = base.unwrap_or_else(|| Head::genesis(""));
    let db = match open_sled(events) {
        Err(JournalError::Damaged { cause, .. }) => return Ok(Some(cause)),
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
        if packer.blocks.len() >= SEGMENT_BLOCKS {
            Segment::write(closed, &std::mem::take(&mut packer.blocks))?;
        }
    }
    Segment::write(closed, &packer.finish()?)?;
    if matches!(Mark::read(&dir.journal())?, Reading::Bare(synced) if synced > head.seq) {
        damage.get_or_insert(format!("the records after {} may be lost", head.seq));
    }
    Ok(damage)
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

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    for (path, metadata) in walk(from)? {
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
