//! Reads a journal, beside its writer or without one.

use std::{
    fs, iter,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};
use plimsoll_event::{Event, Record};
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::State;

use super::{
    DataDir, Envelope, Head, JournalError, Result, Snapshot, SnapshotInfo,
    directory::SNAPSHOTS,
    snapshot::EXTENSION,
    store::{Store, stored_bytes},
};

/// Sees whole commits only. It keeps the data directory locked.
#[derive(Clone)]
pub struct Reader(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub store: Store,
    extent: Mutex<Extent>,
    /// Dropped last, so that the store is closed before another process may open it.
    pub dir: DataDir,
}

/// What the journal holds.
pub(super) struct Extent {
    pub head: Head,
    /// Oldest first, and never empty.
    pub snapshots: Vec<SnapshotInfo>,
}

impl Reader {
    /// Opens the journal of a stopped daemon, without folding or verifying it.
    pub fn open(dir: &Path) -> Result<Self> {
        Self::open_in(DataDir::lock_existing(dir)?)
    }

    pub(super) fn open_in(dir: DataDir) -> Result<Self> {
        dir.check_format()?;
        let snapshots = list_snapshots(&dir.journal().join(SNAPSHOTS))?;
        let base = snapshots.first().ok_or_else(|| JournalError::damaged("it has no snapshot"))?;
        let store = Store::open(&dir.journal())?;
        let head = match store.last() {
            Ok(Some(last)) if last.seq > base.head.seq => last.head(),
            // Pruning can stop between the chunks of a record that the base has folded.
            Err(JournalError::Damaged { seq: Some(seq), .. }) if seq <= base.head.seq => {
                base.head.clone()
            }
            other => other.map(|_| base.head.clone())?,
        };
        let reached = snapshots.iter().map(|info| info.head.seq).fold(store.synced(), Seq::max);
        if head.seq < reached {
            let cause = format!("the records up to {reached} were written, and are gone");
            return Err(JournalError::damaged_at(head.seq + 1, cause));
        }
        Ok(Self(Arc::new(Shared { store, extent: Mutex::new(Extent { head, snapshots }), dir })))
    }

    pub fn head(&self) -> Head {
        self.extent().head.clone()
    }

    /// Oldest first, and never empty.
    pub fn snapshots(&self) -> Vec<SnapshotInfo> {
        self.extent().snapshots.clone()
    }

    /// The oldest snapshot. Every record after it is kept.
    pub fn base(&self) -> SnapshotInfo {
        self.extent().snapshots[0].clone()
    }

    /// The newest readable snapshot at or before `seq`.
    pub fn snapshot(&self, seq: Seq) -> Result<Snapshot> {
        self.newest_snapshot(seq).map(|(_, snapshot)| snapshot)
    }

    /// The state after record `seq`, or after the last record if that is earlier.
    pub fn snapshot_at(&self, seq: Seq) -> Result<Snapshot> {
        self.fold_to(seq).map(|(snapshot, _)| snapshot)
    }

    /// The envelopes from `from` to the present head. The chain is not checked. An error ends it.
    pub fn envelopes(&self, from: Seq) -> impl Iterator<Item = Result<Envelope>> + Send + use<> {
        let reader = self.clone();
        let end = self.head().seq + 1;
        let mut next = from.max(1);
        let mut stored = self.0.store.range(next..end);
        iter::from_fn(move || {
            let seq = Some(next).filter(|&seq| seq < end)?;
            let error = match stored.next() {
                Some(Ok(envelope)) if envelope.seq == seq => {
                    next += 1;
                    return Some(Ok(envelope));
                }
                _ if seq <= reader.base().head.seq => JournalError::Pruned { seq },
                Some(Err(error)) => error,
                _ => JournalError::damaged_at(seq, "it is missing"),
            };
            next = end;
            Some(Err(error))
        })
    }

    pub fn records(&self, from: Seq) -> impl Iterator<Item = Result<Record>> + Send + use<> {
        let reader = self.clone();
        self.envelopes(from).map(move |envelope| {
            let envelope = envelope?;
            let record = envelope.record()?;
            // Only its hash tells a newer version's record from a damaged one.
            if let Event::Unknown(_) = record.event
                && let Some(mut head) = reader.head_at(envelope.seq - 1)?
            {
                head.admit(&envelope)?;
            }
            Ok(record)
        })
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
        Ok(self.head_at(head.seq)?.as_ref() == Some(head))
    }

    /// The last record at or before `time`, or the base if every record is later.
    pub fn seq_at(&self, time: Timestamp) -> Result<Seq> {
        let mut low = self.base().head.seq;
        let mut high = self.head().seq;
        while low < high {
            let middle = low + (high - low).div_ceil(2);
            match self.records(middle).next().transpose()? {
                Some(record) if record.at <= time => low = middle,
                _ => high = middle - 1,
            }
        }
        Ok(low)
    }

    /// Folds and verifies up to `seq`. Also returns how many bytes had been appended by then.
    pub(super) fn fold_to(&self, seq: Seq) -> Result<(Snapshot, u64)> {
        let (mut offset, mut snapshot) = self.newest_snapshot(seq)?;
        let count = usize::try_from(seq - snapshot.head.seq).unwrap_or(usize::MAX);
        let envelopes = self.envelopes(snapshot.head.seq + 1).take(count);
        snapshot.advance(
            envelopes.inspect(|envelope| offset += envelope.as_ref().map_or(0, stored_bytes)),
        )?;
        Ok((snapshot, offset))
    }

    /// Snapshots are a cache: one that cannot be read gives way to an older one.
    fn newest_snapshot(&self, seq: Seq) -> Result<(u64, Snapshot)> {
        let mut fallback = Err(JournalError::Pruned { seq });
        for info in self.snapshots().iter().rev().filter(|info| info.head.seq <= seq) {
            let error = match info.load() {
                Ok(snapshot) => return Ok((info.offset, snapshot)),
                Err(error) => error,
            };
            tracing::warn!(file = %info.path.display(), "passing over a snapshot: {error}");
            match error {
                // With none older, the records after it are all that is known.
                JournalError::ForeignSnapshot { .. } => {
                    let state = State::blank(info.head.seq, info.at);
                    fallback = Ok((info.offset, Snapshot { head: info.head.clone(), state }));
                }
                JournalError::Damaged { .. } => fallback = fallback.or(Err(error)),
                _ => return Err(error),
            }
        }
        fallback
    }

    pub(super) fn extent(&self) -> MutexGuard<'_, Extent> {
        self.0.extent.lock()
    }

    pub(super) fn snapshot_dir(&self) -> PathBuf {
        self.0.dir.journal().join(SNAPSHOTS)
    }
}

fn list_snapshots(dir: &Path) -> Result<Vec<SnapshotInfo>> {
    if !dir.try_exists()? {
        return Ok(Vec::new());
    }
    let mut snapshots = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == EXTENSION) {
            match SnapshotInfo::of(path.clone()) {
                Err(error @ JournalError::Damaged { .. }) => {
                    tracing::warn!(file = %path.display(), "passing over a snapshot: {error}");
                }
                info => snapshots.push(info?),
            }
        }
    }
    snapshots.sort_by_key(|info| info.head.seq);
    Ok(snapshots)
}
