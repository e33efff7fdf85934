//! Snapshots keep a start short, and let the records before them go.

use std::fs;

use plimsoll_config::Runtime;
use plimsoll_model::{Span, Timestamp};

use super::{Reader, Result, Snapshot, SnapshotInfo, directory::sync_directory};

/// Old history is pruned in steps of about this share of the retention limit.
const STEPS: u32 = 8;
/// Limits how much a start-up has to replay after the newest snapshot.
const STEP_BYTES_MAX: u64 = 32 << 20;

/// How much history to keep. The newest snapshot and the records after it always stay.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Span,
    /// Records and snapshots together.
    pub bytes: u64,
}

impl Retention {
    pub fn of(runtime: &Runtime) -> Self {
        Self {
            age: runtime.journal_max_age,
            bytes: runtime.journal_max_mib.saturating_mul(1 << 20),
        }
    }

    /// Whether this much since the last snapshot calls for another.
    pub fn wants_snapshot(&self, bytes: u64, elapsed: Span) -> bool {
        let step = (self.bytes / u64::from(STEPS)).min(STEP_BYTES_MAX);
        bytes > 0 && (bytes >= step || elapsed.times(STEPS) >= self.age)
    }
}

/// A snapshot that is still to be written. It may run on any thread, one at a time.
#[must_use]
pub struct Checkpoint {
    pub(super) reader: Reader,
    pub(super) snapshot: Snapshot,
    pub(super) offset: u64,
}

impl Checkpoint {
    /// Writes the snapshot, and then drops the history that is too old or too much.
    pub fn run(self, retention: Retention) -> Result<()> {
        let Self { reader, snapshot, offset } = self;
        let dir = reader.snapshot_dir();
        // A snapshot must never be ahead of the records.
        reader.0.store.sync(snapshot.head.seq)?;
        let info = snapshot.save(&dir, offset, reader.index_through(snapshot.head.seq))?;
        drop(snapshot);
        let expired: Vec<_> = {
            let snapshots = &mut reader.extent().snapshots;
            snapshots.retain(|older| older.head.seq != info.head.seq);
            let now = info.at;
            snapshots.push(info);
            let count = count_expired(snapshots, retention, now, offset);
            snapshots.drain(..count).collect()
        };
        if expired.is_empty() {
            return Ok(());
        }
        // Files go first: a crash must not leave a base whose records are gone.
        expired.iter().try_for_each(|info| fs::remove_file(&info.path))?;
        sync_directory(&dir)?;
        reader.0.store.remove_through(reader.base().head.seq)
    }
}

fn count_expired(
    snapshots: &[SnapshotInfo],
    retention: Retention,
    now: Timestamp,
    offset: u64,
) -> usize {
    let expired = |&index: &usize| {
        snapshots[index + 1].at + retention.age <= now
            || kept_bytes(&snapshots[index..], offset) > retention.bytes
    };
    (0..snapshots.len() - 1).take_while(expired).count()
}

pub(super) fn kept_bytes(snapshots: &[SnapshotInfo], offset: u64) -> u64 {
    let files: u64 = snapshots.iter().map(|info| info.file_bytes).sum();
    files + offset.saturating_sub(snapshots[0].offset)
}
