//! Envelopes in sled, under big-endian keys: the sequence number, then the index of a chunk.

use std::{
    fs::File,
    iter::Peekable,
    ops::Range,
    os::unix::fs::FileExt,
    panic,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use plimsoll_model::Seq;

use super::{Envelope, JournalError, Result, directory::sync_directory};

/// Larger values make pages that sled moves to blob files, which it never syncs.
const CHUNK_BYTES: usize = 6000;
const CACHE_BYTES: u64 = 8 << 20;
/// A batch locks the whole tree, so removals go in steps that a commit can pass between.
const REMOVAL_STEP: usize = 256;
const RELEASE_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Store {
    db: sled::Db,
    /// sled's own data file. Its `flush` writes pages back, but does not make them durable.
    data: File,
    /// Holds the last sequence number that was synced. sled answers damage by silently dropping
    /// the rest of its log, which without this would pass for a crash.
    mark: File,
}

impl Store {
    pub fn open(journal: &Path) -> Result<Self> {
        let events = journal.join("events");
        let db = open_sled(&events)?;
        let mut options = File::options();
        let mark = options.read(true).write(true).create(true).open(journal.join("synced"))?;
        // sled writes this once, never syncs it, and cannot open without it.
        File::open(events.join("conf"))?.sync_all()?;
        sync_directory(&events)?;
        sync_directory(journal)?;
        Ok(Self { db, data: File::open(events.join("db"))?, mark })
    }

    /// Writes all or nothing, and returns how many bytes that took.
    pub fn put(&self, envelopes: &[Envelope]) -> Result<u64> {
        let mut batch = sled::Batch::default();
        let mut bytes = 0;
        for envelope in envelopes {
            let value = rmp_serde::to_vec_named(envelope).expect("every envelope can be encoded");
            for (index, chunk) in (0..).zip(value.chunks(CHUNK_BYTES)) {
                batch.insert(&key(envelope.seq, index), chunk);
            }
            bytes += stored_bytes(envelope);
        }
        self.db.apply_batch(batch)?;
        Ok(bytes)
    }

    pub fn sync(&self, last: Seq) -> Result<()> {
        self.db.flush()?;
        self.data.sync_data()?;
        Ok(self.mark.write_all_at(&last.to_be_bytes(), 0)?)
    }

    /// A sequence number that the store has certainly reached.
    pub fn synced(&self) -> Seq {
        let mut bytes = [0; 8];
        self.mark.read_exact_at(&mut bytes, 0).map_or(0, |()| Seq::from_be_bytes(bytes))
    }

    pub fn last(&self) -> Result<Option<Envelope>> {
        let Some((key, _)) = self.db.last()? else { return Ok(None) };
        self.range(seq_of(&key)?..Seq::MAX).next().transpose()
    }

    pub fn range(&self, range: Range<Seq>) -> Envelopes {
        Envelopes(self.db.range(key(range.start, 0)..key(range.end.max(range.start), 0)).peekable())
    }

    pub fn remove_through(&self, last: Seq) -> Result<()> {
        let mut keys = self.db.range(..key(last + 1, 0)).keys().peekable();
        while keys.peek().is_some() {
            self.remove(keys.by_ref().take(REMOVAL_STEP))?;
        }
        Ok(())
    }

    pub fn remove_after(&self, last: Seq) -> Result<()> {
        self.sync(last)?;
        self.mark.sync_data()?;
        self.remove(self.db.range(key(last + 1, 0)..).keys())?;
        self.sync(last)
    }

    fn remove(&self, keys: impl Iterator<Item = sled::Result<sled::IVec>>) -> Result<()> {
        let mut batch = sled::Batch::default();
        for key in keys {
            batch.remove(key?);
        }
        Ok(self.db.apply_batch(batch)?)
    }
}

/// What an envelope counts for towards the size limit: its body, its other fields and its key.
pub(super) fn stored_bytes(envelope: &Envelope) -> u64 {
    envelope.body.len() as u64 + 110
}

fn open_sled(path: &Path) -> Result<sled::Db> {
    let deadline = Instant::now() + RELEASE_WAIT;
    loop {
        let opened = panic::catch_unwind(|| {
            sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open()
        });
        match opened.map_err(|_| JournalError::damaged("sled cannot recover its log"))? {
            // We hold the directory's lock, so sled's is held by a store that is still closing.
            Err(sled::Error::Io(error))
                if error.to_string().starts_with("could not acquire lock")
                    && Instant::now() < deadline =>
            {
                thread::sleep(Duration::from_millis(10));
            }
            result => return Ok(result?),
        }
    }
}

fn key(seq: Seq, chunk: u32) -> [u8; 12] {
    let mut key = [0; 12];
    key[..8].copy_from_slice(&seq.to_be_bytes());
    key[8..].copy_from_slice(&chunk.to_be_bytes());
    key
}

fn seq_of(key: &[u8]) -> Result<Seq> {
    let bytes = key.first_chunk().ok_or_else(|| JournalError::damaged("a key is too short"))?;
    Ok(Seq::from_be_bytes(*bytes))
}

pub(super) struct Envelopes(Peekable<sled::Iter>);

impl Envelopes {
    fn assemble(&mut self, key: &[u8], first: &[u8]) -> Result<Envelope> {
        let seq = seq_of(key)?;
        let mut joined = Vec::new();
        let same = |next: &sled::Result<(sled::IVec, sled::IVec)>| {
            next.as_ref().map_or(true, |(key, _)| key.starts_with(&seq.to_be_bytes()))
        };
        while first.len() == CHUNK_BYTES
            && let Some(next) = self.0.next_if(same)
        {
            if joined.is_empty() {
                joined.extend_from_slice(first);
            }
            joined.extend_from_slice(&next?.1);
        }
        rmp_serde::from_slice(if joined.is_empty() { first } else { &joined })
            .map_err(|error| JournalError::damaged_at(seq, error))
    }
}

impl Iterator for Envelopes {
    type Item = Result<Envelope>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(match self.0.next()? {
            Ok((key, value)) => self.assemble(&key, &value),
            Err(error) => Err(error.into()),
        })
    }
}
