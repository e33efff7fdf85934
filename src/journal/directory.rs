//! The data directory: its lock, its format, and what is set aside in it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{FORMAT, JournalError, Result, Snapshot, check_format};

const JOURNAL: &str = "journal";
const FORMAT_FILE: &str = "format";
pub(super) const SNAPSHOTS: &str = "snapshots";

/// A data directory that no other process can use until the last clone is dropped.
#[derive(Clone)]
pub struct DataDir {
    path: PathBuf,
    _lock: Arc<Lock>,
}

struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked shares the descriptor.
        self.0.unlock().ok();
    }
}

impl DataDir {
    /// Creates the directory if it is absent. One in a newer format is refused, untouched.
    pub fn lock(path: &Path) -> Result<Self> {
        if let Some(format) = stored_format(path)? {
            check_format(format)?;
        }
        fs::create_dir_all(path)?;
        let file = File::open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: Arc::new(Lock(file)) }),
            Err(TryLockError::WouldBlock) => Err(JournalError::InUse { dir: path.into() }),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Renames the journal to `REASON-TIME`, so that a new one can start. Returns the new path.
    pub fn set_aside(&self, reason: &str) -> Result<PathBuf> {
        let aside = self.new_aside(reason)?;
        fs::rename(self.journal(), aside.join(JOURNAL))?;
        sync_directory(&aside)?;
        sync_directory(&self.path)?;
        Ok(aside)
    }

    /// Creates nothing, and refuses a directory without a journal.
    pub fn lock_existing(path: &Path) -> Result<Self> {
        if !path.join(JOURNAL).is_dir() {
            return Err(JournalError::Missing { dir: path.into() });
        }
        Self::lock(path)
    }

    pub(super) fn new_aside(&self, reason: &str) -> Result<PathBuf> {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ");
        let aside = self.path.join(format!("{reason}-{time}"));
        fs::create_dir(&aside)?;
        Ok(aside)
    }

    pub(super) fn journal(&self) -> PathBuf {
        self.path.join(JOURNAL)
    }

    pub(super) fn has_journal(&self) -> Result<bool> {
        Ok(self.journal().try_exists()?)
    }

    pub(super) fn check_format(&self) -> Result<()> {
        let format = stored_format(&self.path)?;
        check_format(format.ok_or_else(|| JournalError::damaged("its format file is unreadable"))?)
    }

    /// Lays out a journal that starts at a snapshot. After a crash it is there whole or not at all.
    pub(super) fn lay_out(&self, start: &Snapshot) -> Result<()> {
        if self.has_journal()? {
            return Err(JournalError::Exists { dir: self.path.clone() });
        }
        let partial = self.path.join("journal.partial");
        if partial.try_exists()? {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir_all(partial.join(SNAPSHOTS))?;
        start.save(&partial.join(SNAPSHOTS), 0, vec![])?;
        let mut format = File::create(partial.join(FORMAT_FILE))?;
        writeln!(format, "{FORMAT}")?;
        format.sync_all()?;
        sync_directory(&partial)?;
        fs::rename(&partial, self.journal())?;
        Ok(sync_directory(&self.path)?)
    }
}

fn stored_format(dir: &Path) -> Result<Option<u32>> {
    match fs::read(dir.join(JOURNAL).join(FORMAT_FILE)) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).trim().parse().ok()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn sync_directory(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}
