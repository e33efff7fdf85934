//! Snapshots, and the closed databases with the records that follow them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use plimsoll_model::{Seq, Span, Timestamp};

use super::{
    Result, SnapshotInfo,
    block::Block,
    database,
    files::{self, disk_usage, list},
};

const SNAPSHOTS: &str = "snapshots";
pub(super) const CLOSED: &str = "closed";
/// A closed database is read whole.
pub(super) const SEGMENT_BYTES: u64 = 2 << 20;

/// A closed database. It was written with every block from `first` to `last`.
#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub first: Seq,
    pub last: Seq,
    pub bytes: u64,
    pub path: PathBuf,
}

impl Segment {
    fn of(path: PathBuf) -> Result<Option<Self>> {
        let range = files::name(&path).split_once('-');
        let Some((Ok(first), Ok(last))) = range.map(|(first, last)| (first.parse(), last.parse()))
        else {
            return Ok(None);
        };
        Ok(Some(Self { first, last, bytes: disk_usage(&path)?, path }))
    }

    /// Writes one database, or more where there is a gap or much to write.
    pub fn write(dir: &Path, blocks: &[Block]) -> Result<Vec<Self>> {
        fs::create_dir_all(dir)?;
        let mut bytes = 0;
        let mut segments = vec![];
        for run in blocks.chunk_by(|block, next| {
            bytes += block.bytes();
            let goes_on = block.end.seq == next.before.seq && bytes < 2 * SEGMENT_BYTES;
            bytes *= u64::from(goes_on);
            goes_on
        }) {
            let (first, last) = (run[0].before.seq + 1, run[run.len() - 1].end.seq);
            let path = dir.join(format!("{first:020}-{last:020}"));
            // An attempt that failed further on may have got this far.
            if !path.exists() {
                database::write_closed(&path, run)?;
            }
            segments.extend(Self::of(path)?);
        }
        Ok(segments)
    }

    pub fn list(dir: &Path) -> Result<Vec<Self>> {
        list(dir)?.into_iter().filter_map(|path| Self::of(path).transpose()).collect()
    }

    pub fn read(&self) -> Result<Vec<Block>> {
        database::read(&[&self.path])
    }

    pub fn is_sound(&self) -> bool {
        self.read().is_ok_and(|blocks| self.is_whole(&blocks))
    }

    pub fn is_whole(&self, blocks: &[Block]) -> bool {
        let ends = blocks.iter().map(|block| block.end.seq);
        let starts = blocks.iter().map(|block| block.before.seq);
        [self.first.saturating_sub(1)].into_iter().chain(ends).eq(starts.chain([self.last]))
    }
}

/// Both lists are oldest first.
#[derive(Clone)]
pub(super) struct Shelf {
    dir: PathBuf,
    pub snapshots: Vec<SnapshotInfo>,
    pub segments: Vec<Segment>,
}

/// What was taken off a shelf, and is still on disk.
#[derive(Default)]
pub(super) struct Expired {
    pub snapshots: Vec<SnapshotInfo>,
    pub segments: Vec<Segment>,
}

impl Shelf {
    pub fn read(dir: PathBuf) -> Result<Self> {
        let snapshots = list(&snapshot_dir(&dir))?.into_iter();
        let snapshots = snapshots.filter_map(|path| SnapshotInfo::of(path).transpose());
        let snapshots = snapshots.collect::<Result<_>>()?;
        Ok(Self { snapshots, segments: Segment::list(&dir.join(CLOSED))?, dir })
    }

    pub fn snapshot_dir(&self) -> PathBuf {
        snapshot_dir(&self.dir)
    }

    pub fn segment_dir(&self) -> PathBuf {
        self.dir.join(CLOSED)
    }

    pub fn add_snapshot(&mut self, info: SnapshotInfo) {
        self.snapshots.retain(|older| older.head.seq != info.head.seq);
        let place = self.snapshots.partition_point(|older| older.head.seq < info.head.seq);
        self.snapshots.insert(place, info);
    }

    /// The last record in a closed database.
    pub fn closed_through(&self) -> Seq {
        self.segments.iter().map(|segment| segment.last).max().unwrap_or(0)
    }

    pub fn bytes(&self) -> u64 {
        let snapshots = self.snapshots.iter().map(|info| info.file_bytes);
        snapshots.chain(self.segments.iter().map(|segment| segment.bytes)).sum()
    }

    /// Of the closed databases that began after the newest snapshot.
    pub fn bytes_since_snapshot(&self) -> u64 {
        let seq = self.snapshots.last().map_or(0, |newest| newest.head.seq);
        self.segments.iter().rev().take_while(|one| one.first > seq).map(|one| one.bytes).sum()
    }

    /// Takes off what is too old or too much, a snapshot at a time. The newest stays.
    pub fn expire(&mut self, now: Timestamp, age: Span, bytes: u64) -> Expired {
        let mut expired = Expired::default();
        while let Some(base) = self.snapshots.first() {
            let count = self.segments.iter().take_while(|one| one.last <= base.head.seq).count();
            expired.segments.extend(self.segments.drain(..count));
            match self.snapshots.get(1) {
                Some(next) if next.at + age <= now || self.bytes() > bytes => {
                    expired.snapshots.push(self.snapshots.remove(0));
                }
                _ => break,
            }
        }
        expired
    }
}

pub(super) fn snapshot_dir(shelf: &Path) -> PathBuf {
    shelf.join(SNAPSHOTS)
}
