//! Blocks in sled: the open database that takes each commit, and closed ones that are written once.

use std::{
    fs::{self, File},
    io, panic,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rustix::io::Errno;

use super::{
    JournalError, Result,
    block::Block,
    files::{free_space, read_sound, remove, sync_directory, walk},
    frame,
};

/// Larger values make pages that sled moves to blob files, which it never syncs.
const VALUE_BYTES: usize = 6000;
/// More than a closed database takes beside its blocks.
const OVERHEAD_BYTES: u64 = 64 << 10;
const CACHE_BYTES: u64 = 1 << 20;
const RELEASE_WAIT: Duration = Duration::from_secs(10);

pub(super) struct OpenDatabase {
    db: sled::Db,
    /// sled's own data file. Its `flush` writes pages back, but does not make them durable.
    data: File,
}

impl OpenDatabase {
    pub fn create(path: &Path) -> Result<Self> {
        write_closed(path, &[])?;
        Ok(Self { db: open_sled(path)?, data: File::options().write(true).open(path.join("db"))? })
    }

    pub fn put(&self, blocks: &[Block]) -> Result<()> {
        let mut batch = sled::Batch::default();
        for block in blocks {
            let seq = block.end.seq;
            for (index, frame) in (0..).zip(frame::cut(seq, &block.encode(), VALUE_BYTES)) {
                batch.insert(key(seq, index), frame);
            }
        }
        Ok(self.db.apply_batch(batch)?)
    }

    pub fn sync(&self) -> Result<()> {
        self.db.flush()?;
        Ok(self.data.sync_data()?)
    }

    /// Frees its space at once. sled's threads may keep the file open for a while.
    pub fn discard(self) -> io::Result<()> {
        drop(self.db);
        self.data.set_len(0)
    }
}

/// Writes a database that is either whole or absent.
pub(super) fn write_closed(path: &Path, blocks: &[Block]) -> Result<()> {
    let partial = path.with_file_name("database.partial");
    remove(&partial)?;
    // sled copes badly with a full volume, so it is not let find out.
    let bytes = blocks.iter().map(Block::bytes).sum::<u64>() + OVERHEAD_BYTES;
    if path.parent().map_or(Ok(u64::MAX), free_space)? < bytes {
        return Err(io::Error::from(Errno::NOSPC).into());
    }
    let written = fill(&partial, blocks).and_then(|()| Ok(fs::rename(&partial, path)?));
    // If the disk is full, records need the space.
    written.inspect_err(|_| drop(remove(&partial)))?;
    Ok(path.parent().map_or(Ok(()), sync_directory)?)
}

/// All frames go in one value: sled rewrites a page for every few values, and keeps the old copies.
fn fill(path: &Path, blocks: &[Block]) -> Result<()> {
    let db = open_sled(path)?;
    if let Some(last) = blocks.last() {
        let mut value = vec![];
        for block in blocks {
            value.extend(frame::cut(block.end.seq, &block.encode(), 1 << 30).flatten());
        }
        if let Err(error) = db.insert(key(last.end.seq, 0), value) {
            // Dropping it would wait for ever for the write that failed.
            std::mem::forget(db);
            return Err(error.into());
        }
    }
    db.flush()?;
    drop(db);
    Ok(walk(path)?.iter().try_for_each(|(path, _)| File::open(path)?.sync_all())?)
}

/// The sound blocks in these databases, in order. Nothing is changed, and none need exist.
pub(super) fn read(databases: &[&Path]) -> Result<Vec<Block>> {
    let mut files = vec![];
    for database in databases {
        for (path, _) in walk(database)?.iter().filter(|(_, metadata)| metadata.is_file()) {
            files.push(read_sound(path)?);
        }
    }
    Ok(frame::gather(&files).filter_map(|bytes| Block::decode(&bytes)).collect())
}

pub(super) fn open_sled(path: &Path) -> Result<sled::Db> {
    let deadline = Instant::now() + RELEASE_WAIT;
    loop {
        let opened = panic::catch_unwind(|| {
            sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()
        });
        match opened.map_err(|_| JournalError::damaged("sled cannot recover its log"))? {
            // We hold the directory's lock, so sled's is held by a database that is still closing.
            Err(sled::Error::Io(error))
                if error.to_string().starts_with("could not acquire lock")
                    && Instant::now() < deadline =>
            {
                thread::sleep(Duration::from_millis(2));
            }
            result => return Ok(result?),
        }
    }
}

pub(super) fn key(seq: u64, index: u32) -> Vec<u8> {
    [&seq.to_be_bytes()[..], &index.to_be_bytes()].concat()
}
