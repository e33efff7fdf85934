//! Opens the journal in the data directory or a temporary one, and sets a damaged journal aside.

use std::{
    env, fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use plimsoll_config::Runtime;
use plimsoll_journal::{DataDir, Journal, JournalError};
use plimsoll_state::State;
use tempfile::TempDir;

use super::DaemonError;

const SCRATCH_PREFIX: &str = "plimsoll-journal-";
/// Where a container with a read-only root can still write. It is memory, and often only 64 MiB.
pub const SHARED_MEMORY: &str = "/dev/shm";
const SCRATCH_MIB_MAX: u64 = 8;
const FULL_PAUSE: Duration = Duration::from_secs(2);

/// Without a data directory it makes one, which goes when dropped, and lowers the size limit.
pub(super) fn open(
    runtime: &mut Runtime,
    is_stopping: impl Fn() -> bool,
) -> Result<(Journal, State, Option<TempDir>), DaemonError> {
    let (path, scratch) = match &runtime.data_dir {
        Some(path) => (path.clone(), None),
        None => {
            let scratch = make_scratch(&[env::temp_dir(), SHARED_MEMORY.into()])?;
            runtime.journal_max_mib = runtime.journal_max_mib.min(SCRATCH_MIB_MAX);
            tracing::warn!(
                "no --data-dir: history will not last beyond this process, nor beyond {} MiB in {}",
                runtime.journal_max_mib,
                scratch.path().display()
            );
            (scratch.path().to_owned(), Some(scratch))
        }
    };
    let mut opened = recover(&path);
    let is_full =
        |opened: &Result<_, JournalError>| opened.as_ref().is_err_and(JournalError::is_full);
    if is_full(&opened) {
        tracing::error!("taking no action until the volume of {} has room", path.display());
    }
    while is_full(&opened) && !is_stopping() {
        thread::sleep(FULL_PAUSE);
        opened = recover(&path);
    }
    let (journal, state) = opened.map_err(|error| match error {
        JournalError::InUse { .. } => DaemonError::failed(error),
        _ => DaemonError::Failed(format!("{}: {error}", path.display())),
    })?;
    let head = journal.head();
    tracing::info!("journal {} is at record {}", head.journal, head.seq);
    Ok((journal, state, scratch))
}

fn recover(path: &Path) -> Result<(Journal, State), JournalError> {
    let dir = DataDir::lock(path)?;
    match Journal::open_in(dir.clone()) {
        Err(error @ JournalError::Damaged { .. }) => {
            let aside = dir.set_aside("damaged")?;
            let aside = aside.display();
            tracing::error!(
                "{error}; it is set aside in {aside}, and a new one starts from what is observed"
            );
            Journal::open_in(dir)
        }
        result => result,
    }
}

fn make_scratch(parents: &[PathBuf]) -> Result<TempDir, DaemonError> {
    let made = parents.iter().find_map(|parent| {
        remove_abandoned(parent);
        tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempdir_in(parent).ok()
    });
    made.ok_or_else(|| DaemonError::invalid("nowhere to write a journal: give a --data-dir"))
}

/// A container that is killed again and again would otherwise fill its pod's shared memory.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX)
            && let Ok(_unused) = DataDir::lock_existing(&entry.path())
        {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scratch_goes_where_it_can_and_clears_only_what_is_abandoned() {
        let parent = TempDir::new().unwrap();
        let [abandoned, used] =
            ["a", "b"].map(|name| parent.path().join(SCRATCH_PREFIX.to_owned() + name));
        drop(Journal::open(&abandoned).unwrap());
        let _journal = Journal::open(&used).unwrap();

        let unwritable = parent.path().join("absent");
        assert!(make_scratch(std::slice::from_ref(&unwritable)).is_err());
        let scratch = make_scratch(&[unwritable, parent.path().into()]).unwrap();
        assert_eq!(scratch.path().parent(), Some(parent.path()));
        assert_eq!((abandoned.exists(), used.exists()), (false, true));
    }
}
