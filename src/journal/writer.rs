//! The one writer.

use std::{
    fs::File,
    io::{self, BufWriter},
    path::{Path, PathBuf},
    sync::atomic::Ordering,
};

use plimsoll_event::Record;
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::State;

use super::{
    Checkpoint, DataDir, Envelope, Head, JournalError, Reader, Result, Retention, Snapshot,
    block::{Packer, QUICK, TIGHT},
    files::{remove, sync_directory},
    format1,
    mark::Mark,
    shelf::Segment,
};

/// After a write has failed, only the same records may be appended: they may be on disk.
pub struct Journal {
    reader: Reader,
}

impl Journal {
    /// Opens the journal in a data directory, or starts one, and folds it.
    pub fn open(dir: &Path) -> Result<(Self, State)> {
        Self::open_in(DataDir::lock(dir)?)
    }

    pub fn open_in(dir: DataDir) -> Result<(Self, State)> {
        let mut is_preserved = false;
        if !dir.has_journal()? {
            dir.lay_out(&Snapshot::empty())?;
        } else if dir.is_format_1()? {
            is_preserved = format1::migrate(&dir)?;
        }
        let (reader, mut damage) = Reader::open_in(dir, None)?;
        damage.extend(reader.damage_since_snapshot());
        if is_preserved {
            damage.clear();
        }
        let snapshot = reader.snapshot_at(reader.head().seq)?;
        if snapshot.head != reader.head() {
            let cause = "the newest snapshot is of another history";
            return Err(JournalError::damaged_at(snapshot.head.seq, cause));
        }
        Ok((Self::resume(reader, damage)?, snapshot.state))
    }

    /// Starts a journal that goes on from a snapshot.
    pub fn create(dir: &Path, start: &Snapshot) -> Result<Self> {
        Self::create_in(DataDir::lock(dir)?, start)
    }

    fn create_in(dir: DataDir, start: &Snapshot) -> Result<Self> {
        dir.lay_out(start)?;
        Self::resume(Reader::open_in(dir, None)?.0, vec![])
    }

    fn resume(reader: Reader, mut damage: Vec<String>) -> Result<Self> {
        let dir = &reader.0.dir;
        damage.extend(dir.format_fault()?);
        if !damage.is_empty() {
            reader.making_room(|| dir.preserve_damaged(&damage.join("; ")))?;
        }
        reader.making_room(|| dir.tidy())?;
        let journal = Self { reader };
        journal.renew()?;
        Ok(journal)
    }

    fn renew(&self) -> Result<()> {
        let reader = &self.reader;
        let _upkeep = reader.0.upkeep.lock();
        reader.making_room(|| reader.renew())
    }

    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    pub fn head(&self) -> Head {
        self.reader.head()
    }

    /// About what it takes on disk.
    pub fn bytes(&self) -> u64 {
        self.reader.extent().bytes()
    }

    /// Commits whole decisions, which are on disk before it returns.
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

    /// Commits envelopes that were sealed elsewhere, if they carry this chain on. What was lost
    /// there is lost here.
    pub fn append_sealed(&mut self, envelopes: &[Envelope]) -> Result<()> {
        let mut head = self.head();
        envelopes.iter().try_for_each(|envelope| head.admit_or_skip(envelope))?;
        self.commit(envelopes, true)
    }

    pub fn sync(&self) -> Result<()> {
        self.reader.sync()
    }

    fn commit(&mut self, envelopes: &[Envelope], sync: bool) -> Result<()> {
        let Some(head) = envelopes.last().map(Envelope::head) else { return Ok(()) };
        let mut packer = Packer::after(self.head(), QUICK);
        envelopes.iter().try_for_each(|envelope| packer.push(envelope.clone()))?;
        let mut blocks = packer.finish()?;
        self.reader.commit(&mut blocks, &head, sync).or_else(|error| {
            // sled takes no write after one has failed, and its files can no longer be trusted.
            self.reader.0.was_full.fetch_or(error.is_full(), Ordering::Relaxed);
            self.renew()?;
            tracing::warn!("{error}; going on in a new database");
            self.reader.commit(&mut blocks, &head, sync)
        })
    }

    pub fn checkpoint_is_due(&self, now: Timestamp, retention: Retention) -> bool {
        retention.wants_snapshot(&self.reader.extent(), now)
    }

    /// `state` is the fold of everything appended.
    pub fn checkpoint(&self, state: &State) -> Checkpoint {
        let snapshot = Snapshot { head: self.head(), state: state.clone() };
        assert_eq!(snapshot.head.seq, state.seq, "a snapshot is taken at the head");
        Checkpoint { reader: self.reader(), snapshot }
    }

    /// Called before this version leads. If a version with different fold logic wrote the last
    /// records, or some are lost, a replay could not rebuild the state that this one starts from,
    /// so it is saved.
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
        let snapshot = self.reader.snapshot_at(seq)?;
        let aside = self.reader.0.dir.new_aside("forked")?;
        let path = aside.join("envelopes.msgpack");
        let mut file = BufWriter::new(File::create(&path)?);
        for envelope in self.reader.envelopes(seq + 1) {
            rmp_serde::encode::write_named(&mut file, &envelope?).map_err(io::Error::other)?;
        }
        file.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?;
        sync_directory(&aside)?;

        self.renew()?;
        self.cut_after(snapshot.head)?;
        self.renew()?;
        Ok((snapshot.state, path))
    }

    /// Works from the newest file back, so that a crash leaves a shorter history and no gap.
    fn cut_after(&self, head: Head) -> Result<()> {
        let seq = head.seq;
        let _upkeep = self.reader.0.upkeep.lock();
        Mark::create(&self.reader.0.dir.journal(), &head)?;
        let extent = &mut *self.reader.extent();
        for shelf in [&mut extent.decisions, &mut extent.records] {
            while let Some(forked) = shelf.snapshots.pop_if(|info| info.head.seq > seq) {
                remove(&forked.path)?;
            }
            while let Some(forked) = shelf.segments.pop_if(|segment| segment.last > seq) {
                let mut packer = Packer::after(head.clone(), TIGHT);
                for block in forked.read()?.iter().filter(|block| block.before.seq < seq) {
                    packer.skip_to(block.before.clone())?;
                    let mut kept = block.unpack().into_iter().flatten().filter(|e| e.seq <= seq);
                    kept.try_for_each(|envelope| packer.push(envelope))?;
                }
                let shortened = Segment::write(&shelf.segment_dir(), &packer.finish()?)?;
                shelf.segments.extend(shortened);
                remove(&forked.path)?;
                sync_directory(&shelf.segment_dir())?;
            }
        }
        sync_directory(&extent.records.snapshot_dir())?;
        extent.head = head;
        self.reader.0.cache.clear();
        Ok(())
    }

    /// Starts again from a snapshot of another history. This one is set aside, at the path that is
    /// returned, unless it is empty.
    pub fn supersede(self, start: &Snapshot) -> Result<(Self, Option<PathBuf>)> {
        let dir = self.reader.0.dir.clone();
        let is_empty = self.head().seq == 0;
        drop(self);
        let aside = dir.set_aside("superseded")?;
        if is_empty {
            remove(&aside)?;
        }
        Ok((Self::create_in(dir, start)?, if is_empty { None } else { Some(aside) }))
    }
}
