//! The durable record: numbered, hash-chained events in sled, and snapshots beside them.
//!
//! One [`Journal`] writes, and any number of [`Reader`]s read beside it. Every call blocks.

mod aside;
mod block;
mod checkpoint;
mod checkpointer;
mod database;
mod decisions;
mod directory;
mod envelope;
mod extent;
mod files;
mod format1;
mod frame;
mod index;
mod lookup;
mod mark;
mod reader;
mod shelf;
mod snapshot;
mod space;
mod store;
#[cfg(test)]
mod tests;
mod writer;

use std::{fmt, io, path::PathBuf};

pub use checkpoint::Checkpoint;
pub use checkpointer::Checkpointer;
pub use directory::DataDir;
pub use envelope::{Envelope, Hash, Head};
use plimsoll_model::Seq;
pub use reader::Reader;
pub use snapshot::{Snapshot, SnapshotInfo};
pub use space::Retention;
pub use writer::Journal;

/// The version of a data directory's layout.
pub const FORMAT: u32 = 2;
/// The version of envelopes, records and snapshots, which also travel in exports and through NATS.
pub const RECORD_FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("another process is using the data directory {}", dir.display())]
    InUse { dir: PathBuf },
    #[error("there is no journal in {}", dir.display())]
    Missing { dir: PathBuf },
    #[error("there is already a journal in {}", dir.display())]
    Exists { dir: PathBuf },
    #[error(
        "the journal has format {found}, and this version reads up to {known}: use a newer plimsoll"
    )]
    NewerFormat { found: u32, known: u32 },
    #[error("the journal is damaged{}: {cause}", seq.map(|seq| format!(" at record {seq}")).unwrap_or_default())]
    Damaged { seq: Option<Seq>, cause: String },
    #[error("the snapshot at record {seq} can only be read by another version: {cause}")]
    ForeignSnapshot { seq: Seq, cause: String },
    #[error("record {seq} is older than what the journal keeps")]
    Pruned { seq: Seq },
    #[error("cannot read or write the journal: {0}")]
    Io(#[from] io::Error),
}

type Result<T, E = JournalError> = std::result::Result<T, E>;

impl JournalError {
    /// Whether the volume, or a quota on it, has no room for a write.
    pub fn is_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io(error) if matches!(error.kind(), StorageFull | QuotaExceeded))
    }

    fn damaged(cause: impl fmt::Display) -> Self {
        Self::Damaged { seq: None, cause: cause.to_string() }
    }

    fn damaged_at(seq: Seq, cause: impl fmt::Display) -> Self {
        Self::Damaged { seq: Some(seq), cause: cause.to_string() }
    }

    /// Tells a failure of the system, which may pass, from bytes that make no sense.
    fn of_reading(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(_) if !files::is_bad_medium(&error) => Self::Io(error),
            _ => Self::damaged(error),
        }
    }
}

impl From<sled::Error> for JournalError {
    fn from(error: sled::Error) -> Self {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        match error {
            sled::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
                Self::Io(error)
            }
            other => Self::damaged(other),
        }
    }
}

fn check_format(found: u32) -> Result<()> {
    let known = RECORD_FORMAT;
    if found > known { Err(JournalError::NewerFormat { found, known }) } else { Ok(()) }
}
