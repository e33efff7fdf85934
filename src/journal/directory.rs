//! The data directory: its lock, its layout and its format.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    FORMAT, JournalError, Result, Snapshot,
    extent::OPEN,
    files::{read_sound, remove, replace, sync_directory, unless_absent},
    format1::LEFTOVERS,
    mark::{Mark, Reading},
    shelf::{CLOSED, snapshot_dir},
};

pub(super) const JOURNAL: &str = "journal";
const FORMAT_FILE: &str = "format";

/// A data directory that no other process can use until the last clone is dropped.
#[derive(Clone)]
pub struct DataDir {
    pub(super) path: PathBuf,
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
        if let Some(found) = stated_format(path)?.filter(|&found| found > FORMAT) {
            return Err(JournalError::NewerFormat { found, known: FORMAT });
        }
        fs::create_dir_all(path)?;
        let file = File::open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: Arc::new(Lock(file)) }),
            Err(TryLockError::WouldBlock) => Err(JournalError::InUse { dir: path.into() }),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Creates nothing, and refuses a directory without a journal.
    pub fn lock_existing(path: &Path) -> Result<Self> {
        if !path.join(JOURNAL).is_dir() {
            return Err(JournalError::Missing { dir: path.into() });
        }
        Self::lock(path)
    }

    pub(super) fn journal(&self) -> PathBuf {
        self.path.join(JOURNAL)
    }

    pub(super) fn has_journal(&self) -> Result<bool> {
        Ok(self.journal().try_exists()?)
    }

    /// The other files have a say, since the format file has no checksum.
    pub(super) fn is_format_1(&self) -> Result<bool> {
        let journal = self.journal();
        let says_so = match stated_format(&self.path)? {
            Some(stated @ 1..) => stated == 1,
            _ => !journal.join(CLOSED).exists(),
        };
        Ok(says_so
            && journal.join(OPEN[0]).exists()
            && !matches!(Mark::read(&journal)?, Reading::Sound(_)))
    }

    pub(super) fn format_fault(&self) -> Result<Option<String>> {
        let is_sound = stated_format(&self.path)?.is_some_and(|stated| stated > 0);
        Ok((!is_sound).then(|| "the file `format` is unreadable".into()))
    }

    /// States the format, and removes what a migration has left.
    pub(super) fn tidy(&self) -> Result<()> {
        let journal = self.journal();
        if stated_format(&self.path)? != Some(FORMAT) {
            write_format(&journal)?;
        }
        Ok(LEFTOVERS.iter().try_for_each(|name| remove(&journal.join(name)))?)
    }

    /// Lays out a journal that starts at a snapshot. After a crash it is there whole or not at all.
    pub(super) fn lay_out(&self, start: &Snapshot) -> Result<()> {
        if self.has_journal()? {
            return Err(JournalError::Exists { dir: self.path.clone() });
        }
        let partial = self.path.join("journal.partial");
        remove(&partial)?;
        let volume = super::files::free_space(&self.path)?;
        super::checkpoint::save_within(start, &snapshot_dir(&partial), vec![], volume)?;
        fs::create_dir(partial.join(CLOSED))?;
        write_format(&partial)?;
        fs::rename(&partial, self.journal())?;
        Ok(sync_directory(&self.path)?)
    }
}

fn write_format(journal: &Path) -> Result<()> {
    replace(&journal.join(FORMAT_FILE), format!("{FORMAT}\n").as_bytes())?;
    Ok(())
}

fn stated_format(dir: &Path) -> Result<Option<u32>> {
    let bytes = unless_absent(read_sound(&dir.join(JOURNAL).join(FORMAT_FILE)))?;
    Ok(bytes.and_then(|bytes| String::from_utf8_lossy(&bytes).trim().parse().ok()))
}
