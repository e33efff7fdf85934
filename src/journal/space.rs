//! Keeps the journal within its limits and its volume, by dropping the oldest history.

use std::{
    fs::{self, File},
    path::Path,
    sync::atomic::Ordering,
};

use plimsoll_config::Runtime;
use plimsoll_model::{Span, Timestamp};
use rustix::fs::{FallocateFlags, fallocate};

use super::{
    Reader, Result,
    extent::Extent,
    files::{disk_usage, free_space, remove, unless_absent},
    shelf::{Expired, SEGMENT_BYTES},
};

/// Old history is dropped in steps of about this share of a limit.
const STEPS: u32 = 8;
/// Limits how much a start-up has to fold after a small snapshot.
const STEP_BYTES_MAX: u64 = 2 << 20;
const TAIL_BYTES_MIN: u64 = 32 << 10;

/// An empty file whose space is given up when something else fills the volume.
pub(super) const RESERVE: &str = "reserve";
const RESERVE_BYTES: u64 = 4 << 20;

/// How much history to keep. The newest snapshot and the records after it always stay.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Span,
    /// Of decisions, and of the facts about nodes and groups.
    pub decisions_age: Span,
    /// All of it together.
    pub bytes: u64,
}

impl Retention {
    /// Only the volume limits it.
    pub const ALL: Self =
        Self { age: Span::secs(u64::MAX), decisions_age: Span::secs(u64::MAX), bytes: u64::MAX };

    pub fn of(runtime: &Runtime) -> Self {
        Self {
            age: runtime.journal_max_age,
            decisions_age: runtime.journal_decisions_max_age,
            bytes: runtime.journal_max_mib.saturating_mul(1 << 20),
        }
    }

    /// A large cluster's snapshots are further apart, or they would take most of the space.
    pub(super) fn wants_snapshot(&self, extent: &Extent, now: Timestamp) -> bool {
        let Some(newest) = extent.records.snapshots.last() else { return true };
        let step = (self.bytes / u64::from(STEPS)).min(STEP_BYTES_MAX).max(newest.file_bytes);
        extent.head.seq > newest.head.seq
            && (extent.records.bytes_since_snapshot() >= step
                || now.since(newest.at).times(STEPS) >= self.age)
    }

    /// How much the open database takes before it is closed.
    pub(super) fn tail_bytes(&self) -> u64 {
        (self.bytes / 32).clamp(TAIL_BYTES_MIN, SEGMENT_BYTES)
    }
}

impl Reader {
    /// What the journal takes, and what is free beside it.
    pub(super) fn volume(&self) -> Result<u64> {
        let journal = self.0.dir.journal();
        let own = self.extent().bytes() + disk_usage(&journal.join(RESERVE))?;
        Ok(own.saturating_add(free_space(&journal)?))
    }

    /// Drops what is too old or too much. Returns the limits as the volume leaves them.
    pub(super) fn fit(&self, retention: Retention, now: Timestamp) -> Result<Retention> {
        let mut asides = self.0.dir.asides()?;
        let bytes = loop {
            // The last quarter is for the next snapshot, and for whatever else uses the volume.
            let bytes = retention.bytes.min(self.volume()? / 4 * 3);
            let aside: u64 = asides.iter().map(|aside| aside.bytes).sum();
            if aside <= bytes || (asides.len() == 1 && bytes == retention.bytes) {
                break bytes;
            }
            remove_aside(&asides.remove(0).path)?;
        };
        let is_cramped = bytes < retention.bytes && retention.bytes < u64::MAX;
        if is_cramped && !self.0.is_cramped.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "the volume has room for {} MiB of journal, not the {} MiB of --journal-max-mib: \
                 old history is dropped sooner",
                bytes >> 20,
                retention.bytes >> 20
            );
        }
        let fitted = Retention { bytes, ..retention };
        self.drop_history(fitted, now)?;
        Ok(fitted)
    }

    fn drop_history(&self, retention: Retention, now: Timestamp) -> Result<()> {
        let Retention { age, decisions_age, bytes } = retention;
        let bytes = bytes.saturating_sub(disk_usage(&self.0.dir.journal().join(RESERVE))?);
        let mut extent = self.extent();
        let decisions = extent.decisions.expire(now, decisions_age, bytes / 2);
        let left = bytes.saturating_sub(extent.decisions.bytes() + extent.open_bytes());
        let records = extent.records.expire(now, age, left);
        drop(extent);
        [decisions, records].iter().try_for_each(|expired| self.remove_expired(expired))
    }

    /// Snapshots go first: a crash must not leave one whose records are gone.
    fn remove_expired(&self, expired: &Expired) -> Result<()> {
        let retire = |path: &Path, is_sound: bool| {
            let is_kept = !is_sound && path.exists() && self.0.dir.retire_damaged(path).is_ok();
            if is_kept {
                return Ok(());
            }
            // Half a database would pass for a damaged one, if the process were killed meanwhile.
            let doomed = path.with_file_name("expired.partial");
            remove(&doomed)?;
            unless_absent(fs::rename(path, &doomed))?;
            remove(&doomed)
        };
        for info in &expired.snapshots {
            retire(&info.path, info.is_sound())?;
        }
        for segment in &expired.segments {
            retire(&segment.path, segment.is_sound())?;
        }
        Ok(())
    }

    /// Tries a write again while the volume is full, each time with less history.
    pub(super) fn making_room<T>(&self, write: impl Fn() -> Result<T>) -> Result<T> {
        let mut result = write();
        for quarters in [4, 3, 1, 0] {
            if !result.as_ref().is_err_and(super::JournalError::is_full) {
                break;
            }
            self.0.was_full.store(true, Ordering::Relaxed);
            let before = self.extent().bytes();
            remove(&self.0.dir.journal().join(RESERVE))?;
            if quarters < 4 {
                let retention = Retention { bytes: before / 4 * quarters, ..Retention::ALL };
                self.drop_history(retention, Timestamp::default())?;
            }
            if quarters < 3 {
                self.0.dir.asides()?.iter().try_for_each(|aside| remove_aside(&aside.path))?;
            }
            if self.extent().bytes() < before {
                let since = self.base().at;
                tracing::warn!("the volume is full: dropped the records from before {since}");
            }
            result = write();
        }
        result
    }

    /// It is no fault if there is no room for it, or no way to claim space.
    pub(super) fn keep_reserve(&self, retention: Retention) {
        let path = self.0.dir.journal().join(RESERVE);
        let bytes = RESERVE_BYTES.min(retention.bytes / u64::from(STEPS));
        let has_room = free_space(&self.0.dir.path).is_ok_and(|free| free > 2 * bytes);
        if has_room
            && disk_usage(&path).is_ok_and(|held| held == 0)
            && let Ok(file) = File::create(&path)
        {
            fallocate(&file, FallocateFlags::KEEP_SIZE, 0, bytes).ok();
        }
    }
}

fn remove_aside(path: &Path) -> Result<()> {
    tracing::warn!("removing {}, to stay within the journal's space", path.display());
    Ok(remove(path)?)
}
