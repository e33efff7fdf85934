//! Reads a journal, beside its writer or without one. Reading changes no file.

use std::{
    iter,
    path::Path,
    sync::{Arc, atomic::AtomicBool},
};

use parking_lot::{Mutex, MutexGuard};
use plimsoll_event::Record;
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::State;
use tempfile::TempDir;

use super::{
    DataDir, Envelope, Hash, Head, JournalError, Result, Snapshot, SnapshotInfo,
    extent::Extent,
    format1,
    lookup::{Cache, Tier, Unpacked},
    store::Store,
};

/// Sees whole commits only. It keeps the data directory locked.
#[derive(Clone)]
pub struct Reader(pub(super) Arc<Shared>);

/// Locks are taken in the order of the fields.
pub(super) struct Shared {
    /// Held while files are added or removed.
    pub upkeep: Mutex<()>,
    pub store: Mutex<Store>,
    extent: Mutex<Extent>,
    pub cache: Cache,
    /// The log has said that the volume is too small.
    pub is_cramped: AtomicBool,
    /// A write has found it full since it was last measured.
    pub was_full: AtomicBool,
    _converted: Option<TempDir>,
    /// Dropped last, so that the store is closed before another process may open it.
    pub dir: DataDir,
}

impl Reader {
    /// Opens the journal of a stopped daemon, without folding or verifying it.
    pub fn open(dir: &Path) -> Result<Self> {
        let dir = DataDir::lock_existing(dir)?;
        let converted = dir.is_format_1()?.then(|| format1::convert_copy(&dir)).transpose()?;
        Ok(Self::open_in(dir, converted)?.0)
    }

    /// Also says what is damaged in the files that a writer would replace.
    pub(super) fn open_in(dir: DataDir, converted: Option<TempDir>) -> Result<(Self, Vec<String>)> {
        let (extent, damage) = Extent::read(&dir.journal(), converted.as_ref().map(TempDir::path))?;
        let reader = Self(Arc::new(Shared {
            upkeep: Mutex::default(),
            store: Mutex::default(),
            extent: Mutex::new(extent),
            cache: Cache::default(),
            is_cramped: AtomicBool::default(),
            was_full: AtomicBool::default(),
            _converted: converted,
            dir,
        }));
        reader.place_snapshots()?;
        reader.date_decision_snapshots()?;
        Ok((reader, damage))
    }

    /// A snapshot without a header still says where history starts, if the records say the rest.
    fn place_snapshots(&self) -> Result<()> {
        let mut snapshots = self.snapshots();
        if snapshots.is_empty() {
            let first = self.block_from(Tier::Records, 1)?;
            let seq = first.map_or(self.head().seq, |block| block.before.seq);
            snapshots.push(SnapshotInfo::missing(&self.extent().records.snapshot_dir(), seq));
        }
        for info in snapshots.iter_mut().filter(|info| !info.has_header) {
            let seq = info.head.seq;
            let next = self.block_from(Tier::Records, seq + 1)?;
            let next = next.as_deref();
            info.head = match next.and_then(|next| next.envelopes.iter().find(|e| e.seq == seq)) {
                Some(envelope) => envelope.head(),
                None => self.lost(seq, next).head(),
            };
            info.at = self.time_before(next);
        }
        self.extent().records.snapshots = snapshots;
        Ok(())
    }

    pub fn head(&self) -> Head {
        self.extent().head.clone()
    }

    /// Oldest first, and never empty.
    pub fn snapshots(&self) -> Vec<SnapshotInfo> {
        self.extent().records.snapshots.clone()
    }

    /// How many snapshots fail their checksums. It reads them all.
    pub fn count_damaged_snapshots(&self) -> usize {
        self.snapshots().iter().filter(|info| !info.is_sound()).count()
    }

    /// The oldest snapshot. Every record after it is kept.
    pub fn base(&self) -> SnapshotInfo {
        self.extent().records.snapshots[0].clone()
    }

    /// The newest readable snapshot at or before `seq`.
    pub fn snapshot(&self, seq: Seq) -> Result<Snapshot> {
        let snapshot = match newest_snapshot(&self.snapshots(), seq)? {
            Some(snapshot) => snapshot,
            None => self.base_without_its_file(),
        };
        // Its file may have been removed while it was looked for.
        if seq < self.base().head.seq { Err(JournalError::Pruned { seq }) } else { Ok(snapshot) }
    }

    /// The decisions still know the nodes, the backoffs and the orders.
    fn base_without_its_file(&self) -> Snapshot {
        let mut base = self.base().blank();
        if base.head.seq > 0
            && let Ok(state) = self.state_from_decisions(base.head.seq)
        {
            base.state =
                State { logic: 0, has_gaps: true, now: state.now.max(base.state.now), ..state };
        }
        base
    }

    /// What is damaged in the closed databases that a start folds.
    pub(super) fn damage_since_snapshot(&self) -> Vec<String> {
        let shelf = self.extent().records.clone();
        let seq = shelf.snapshots.last().map_or(0, |newest| newest.head.seq);
        let damaged = shelf.segments.iter().filter(|one| one.last > seq && !one.is_sound());
        damaged
            .map(|one| format!("some of records {} to {} are lost", one.first, one.last))
            .collect()
    }

    /// The state after record `seq`, or after the last record if that is earlier.
    pub fn snapshot_at(&self, seq: Seq) -> Result<Snapshot> {
        let mut snapshot = self.snapshot(seq)?;
        let count = usize::try_from(seq - snapshot.head.seq).unwrap_or(usize::MAX);
        snapshot.advance(self.envelopes(snapshot.head.seq + 1).take(count))?;
        Ok(snapshot)
    }

    /// The envelopes from `from` to the present head, with a stand-in for each that is lost. The
    /// chain is not checked. An error ends it.
    pub fn envelopes(&self, from: Seq) -> impl Iterator<Item = Result<Envelope>> + Send + use<> {
        let reader = self.clone();
        let mut wanted = from.max(1)..=self.head().seq;
        let mut block: Option<Arc<Unpacked>> = None;
        let mut has_failed = false;
        iter::from_fn(move || {
            let seq = wanted.next().filter(|_| !has_failed)?;
            let envelope = reader.envelope(seq, &mut block);
            has_failed = envelope.is_err();
            Some(envelope)
        })
    }

    /// `block` is the one that the last call found.
    fn envelope(&self, seq: Seq, block: &mut Option<Arc<Unpacked>>) -> Result<Envelope> {
        let reaches = |block: &Unpacked| block.envelopes.last().is_some_and(|last| last.seq >= seq);
        if !block.as_deref().is_some_and(reaches) {
            *block = self.block_from(Tier::Records, seq)?;
        }
        let block = block.as_deref();
        let index = |block: &Unpacked| seq.checked_sub(block.before.seq + 1).map(|n| n as usize);
        match block.and_then(|block| block.envelopes.get(index(block)?)) {
            Some(envelope) => Ok(envelope.clone()),
            None if seq <= self.base().head.seq => Err(JournalError::Pruned { seq }),
            None => Ok(self.lost(seq, block)),
        }
    }

    /// The last stand-in of a gap has the hash that the chain goes on from.
    fn lost(&self, seq: Seq, next: Option<&Unpacked>) -> Envelope {
        let end = next.map_or_else(|| self.head(), |next| next.before.clone());
        let head = if end.seq == seq { end } else { Head { seq, hash: Hash::NONE, ..end } };
        Envelope::lost(head, self.time_before(next))
    }

    /// A time for what was lost, which keeps the records in order. `next` is the block after it.
    fn time_before(&self, next: Option<&Unpacked>) -> Timestamp {
        let time = |envelope: &Envelope| envelope.record().ok().map(|record| record.at);
        next.and_then(|next| time(&next.envelopes[0])).unwrap_or_else(|| {
            let extent = self.extent();
            let snapshot = extent.records.snapshots.iter().map(|info| info.at).max();
            let (tail, closed) = (extent.tail.last().cloned(), extent.records.closed_through());
            drop(extent);
            let newest = self.block_from(Tier::Records, tail.map_or(closed, |last| last.end.seq));
            let newest = newest.ok().flatten().and_then(|block| time(block.envelopes.last()?));
            newest.max(snapshot).unwrap_or_default()
        })
    }

    pub fn records(&self, from: Seq) -> impl Iterator<Item = Result<Record>> + Send + use<> {
        self.envelopes(from).map(|envelope| envelope?.record())
    }

    /// The chain as it was at `seq`, if the journal reaches that far either way.
    pub fn head_at(&self, seq: Seq) -> Result<Option<Head>> {
        let base = self.base().head;
        if seq <= base.seq {
            return Ok(Some(base).filter(|base| base.seq == seq));
        }
        match self.envelopes(seq).next().transpose() {
            Err(JournalError::Pruned { .. }) => Ok(None),
            envelope => Ok(envelope?.map(|envelope| envelope.head())),
        }
    }

    /// Whether that chain is the start of this one.
    pub fn contains(&self, head: &Head) -> Result<bool> {
        let is_known = head.hash != Hash::NONE || head.seq == 0;
        Ok(is_known && self.head_at(head.seq)?.as_ref() == Some(head))
    }

    pub(super) fn extent(&self) -> MutexGuard<'_, Extent> {
        self.0.extent.lock()
    }
}

/// Snapshots are a cache: one that cannot be read gives way to an older one, if there is one.
pub(super) fn newest_snapshot(snapshots: &[SnapshotInfo], seq: Seq) -> Result<Option<Snapshot>> {
    let earlier = &snapshots[..snapshots.partition_point(|info| info.head.seq <= seq)];
    if earlier.is_empty() {
        return Err(JournalError::Pruned { seq });
    }
    for info in earlier.iter().rev() {
        match info.load() {
            Err(error @ (JournalError::ForeignSnapshot { .. } | JournalError::Damaged { .. })) => {
                tracing::warn!(file = %info.path.display(), "passing over a snapshot: {error}");
            }
            result => return result.map(Some),
        }
    }
    Ok(None)
}
