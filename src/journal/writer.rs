//! The one writer.

use std::{
    fs::{self, File},
    io::{self, BufWriter},
    path::{Path, PathBuf},
};

use plimsoll_event::Record;
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::State;

use super::{
    Checkpoint, DataDir, Envelope, Head, JournalError, Reader, Result, Retention, Snapshot,
    checkpoint::kept_bytes, directory::sync_directory,
};

/// After an error in a write, nothing more may be appended: what reached the disk is unknown.
pub struct Journal {
    reader: Reader,
    /// How many bytes have been appended in this directory.
    offset: u64,
}

impl Journal {
    /// Opens the journal in a data directory, or starts one, and folds it.
    pub fn open(dir: &Path) -> Result<(Self, State)> {
        Self::open_in(DataDir::lock(dir)?)
    }

    pub fn open_in(dir: DataDir) -> Result<(Self, State)> {
        if !dir.has_journal()? {
            dir.lay_out(&Snapshot::empty())?;
        }
        let reader = Reader::open_in(dir)?;
        let (snapshot, offset) = reader.fold_to(reader.head().seq)?;
        if snapshot.head != reader.head() {
            let cause = "the newest snapshot is of another history";
            return Err(JournalError::damaged_at(snapshot.head.seq, cause));
        }
        Ok((Self { reader, offset }, snapshot.state))
    }

    /// Starts a journal that goes on from a snapshot.
    pub fn create(dir: &Path, start: &Snapshot) -> Result<Self> {
        Self::create_in(DataDir::lock(dir)?, start)
    }

    fn create_in(dir: DataDir, start: &Snapshot) -> Result<Self> {
        dir.lay_out(start)?;
        Ok(Self { reader: Reader::open_in(dir)?, offset: 0 })
    }

    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    pub fn head(&self) -> Head {
        self.reader.head()
    }

    /// The size of the records and snapshots that are kept.
    pub fn bytes(&self) -> u64 {
        kept_bytes(&self.reader.extent().snapshots, self.offset)
    }

    /// Commits whole decisions: all or nothing, and on disk before it returns.
    pub fn append(&mut self, records: &[Record]) -> Result<Vec<Envelope>> {
        let envelopes = self.head().seal(records);
        self.commit(&envelopes, true)?;
        Ok(envelopes)
    }

    /// For histories that no effect waits on. A crash may lose what came after [`Self::sync`].
    pub fn append_unsynced(&mut self, records: &[Record]) -> Result<Vec<Envelope>> {
        let envelopes = self.head().seal(records);
        self.commit(&envelopes, false)?;
        Ok(envelopes)
    }

    /// Commits envelopes that were sealed elsewhere, if they carry this chain on.
    pub fn append_sealed(&mut self, envelopes: &[Envelope]) -> Result<()> {
        let mut head = self.head();
        envelopes.iter().try_for_each(|envelope| head.admit(envelope))?;
        self.commit(envelopes, true)
    }

    pub fn sync(&self) -> Result<()> {
        self.reader.0.store.sync(self.head().seq)
    }

    fn commit(&mut self, envelopes: &[Envelope], sync: bool) -> Result<()> {
        let Some(last) = envelopes.last() else { return Ok(()) };
        let store = &self.reader.0.store;
        self.offset += store.put(envelopes)?;
        if sync {
            store.sync(last.seq)?;
        }
        self.reader.extent().head = last.head();
        Ok(())
    }

    pub fn checkpoint_is_due(&self, now: Timestamp, retention: Retention) -> bool {
        self.reader.extent().snapshots.last().is_none_or(|newest| {
            retention
                .wants_snapshot(self.offset.saturating_sub(newest.offset), now.since(newest.at))
        })
    }

    /// `state` is the fold of everything appended.
    pub fn checkpoint(&self, state: &State) -> Checkpoint {
        let snapshot = Snapshot { head: self.head(), state: state.clone() };
        assert_eq!(snapshot.head.seq, state.seq, "a snapshot is taken at the head");
        Checkpoint { reader: self.reader(), snapshot, offset: self.offset }
    }

    /// Called before this version leads. If a version with different fold logic wrote the last
    /// records, a replay could not rebuild the state that this one starts from, so it is saved.
    pub fn adopt(&self, state: &mut State, retention: Retention) {
        if state.seq == 0 || state.is_exact() {
            return;
        }
        let adopted = State::clone(state).adopted();
        match self.checkpoint(&adopted).run(retention) {
            Ok(()) => *state = adopted,
            Err(error) => {
                tracing::warn!("replay will not recompute this leader's decisions: {error}")
            }
        }
    }

    /// Moves the records after `seq` to a file of their own, for another history to take their
    /// place. Returns the state at `seq`, and the file.
    pub fn rewind(&mut self, seq: Seq) -> Result<(State, PathBuf)> {
        let (snapshot, offset) = self.reader.fold_to(seq)?;
        let aside = self.reader.0.dir.new_aside("forked")?;
        let path = aside.join("envelopes.msgpack");
        let mut file = BufWriter::new(File::create(&path)?);
        for envelope in self.reader.envelopes(seq + 1) {
            rmp_serde::encode::write_named(&mut file, &envelope?).map_err(io::Error::other)?;
        }
        file.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?;
        sync_directory(&aside)?;

        let mut extent = self.reader.extent();
        while let Some(forked) = extent.snapshots.pop_if(|info| info.head.seq > seq) {
            fs::remove_file(forked.path)?;
        }
        sync_directory(&self.reader.snapshot_dir())?;
        self.reader.0.store.remove_after(seq)?;
        (extent.head, self.offset) = (snapshot.head, offset);
        Ok((snapshot.state, path))
    }

    /// Starts again from a snapshot of another history. This one is set aside, at the path that is
    /// returned, unless it is empty.
    pub fn supersede(self, start: &Snapshot) -> Result<(Self, Option<PathBuf>)> {
        let dir = self.reader.0.dir.clone();
        let is_empty = self.head().seq == 0;
        drop(self);
        let aside = dir.set_aside("superseded")?;
        if is_empty {
            fs::remove_dir_all(&aside)?;
        }
        Ok((Self::create_in(dir, start)?, if is_empty { None } else { Some(aside) }))
    }
}
