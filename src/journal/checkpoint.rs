//! Snapshots keep a start short, and let the records before them go.

use std::path::Path;

use super::{Reader, Result, Retention, Snapshot, SnapshotInfo, index::Stretch};

/// A little more than a pod or another object takes in a snapshot.
const OBJECT_BYTES: u64 = 48;
/// Two snapshots, the records between them and the open database must all fit at once.
const SNAPSHOTS_PER_VOLUME: u64 = 4;

/// A snapshot that is still to be written. It may run on any thread.
#[must_use]
pub struct Checkpoint {
    pub(super) reader: Reader,
    pub(super) snapshot: Snapshot,
}

impl Checkpoint {
    /// Writes the snapshot, and then drops the history that is too old or too much.
    pub fn run(self, retention: Retention) -> Result<()> {
        self.run_and_fit(retention).map(drop)
    }

    /// Returns the limits as the volume leaves them.
    pub(super) fn run_and_fit(self, retention: Retention) -> Result<Retention> {
        let Self { reader, snapshot } = self;
        let _upkeep = reader.0.upkeep.lock();
        let (seq, now) = (snapshot.head.seq, snapshot.state.now);
        // A snapshot must never be ahead of the records that are on disk.
        if !reader.extent().tail.is_empty() {
            reader.making_room(|| reader.rotate())?;
        }
        if let Err(error) = reader.keep_decisions(&snapshot) {
            tracing::warn!("these decisions will go with the other records: {error}");
        }
        let dir = reader.extent().records.snapshot_dir();
        let index = reader.index_through(seq);
        let save = || save_within(&snapshot, &dir, index.clone(), reader.volume()?);
        let info = reader.making_room(save)?;
        drop(snapshot);
        reader.extent().records.add_snapshot(info);
        reader.fit(retention, now)
    }
}

/// On a volume that is too small for them, the pods are left out. A start lists them anyway.
pub(super) fn save_within(
    snapshot: &Snapshot,
    dir: &Path,
    index: Vec<Stretch>,
    volume: u64,
) -> Result<SnapshotInfo> {
    let cluster = &snapshot.state.cluster;
    let bytes = (cluster.pods.len() + cluster.objects.len()) as u64 * OBJECT_BYTES;
    if bytes * SNAPSHOTS_PER_VOLUME <= volume {
        match snapshot.save(dir, index.clone()) {
            Err(error) if error.is_full() => {}
            result => return result,
        }
    }
    tracing::warn!("the volume is too small for a snapshot with pods: past states will lack them");
    let mut thin = snapshot.without_pods();
    thin.state.has_gaps = true;
    thin.save(dir, index)
}
