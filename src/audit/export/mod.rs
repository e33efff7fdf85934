//! The export file: a signature, then snapshots and records as frames, all in one zstd stream.

mod held;
mod read;
mod restore;
mod write;

pub use held::Export;
pub use restore::restore;
pub use write::{ExportQuery, export};
pub(crate) use write::{Frames, unwritable, whole_decisions};

const SIGNATURE: &[u8; 8] = b"PLIMSOLL";
const FORMAT: u32 = 1;

const SNAPSHOT: u8 = b'S';
const RECORD: u8 = b'R';

// Limits before compression.
const RECORD_BYTES_MAX: u64 = 256 << 20;
const SNAPSHOT_BYTES_MAX: u64 = 1 << 30;
const BYTES_MAX: u64 = 16 << 30;

const BUFFER_BYTES: usize = 128 << 10;

/// Counts frames against the limits, for the writer as for the reader.
#[derive(Default)]
struct Budget(u64);

impl Budget {
    /// The error says which limit the frame passes.
    fn spend(&mut self, kind: u8, bytes: u64) -> Result<(), String> {
        let (what, most) = match kind {
            RECORD => ("record", RECORD_BYTES_MAX),
            _ => ("snapshot", SNAPSHOT_BYTES_MAX),
        };
        self.0 += bytes;
        if bytes > most {
            Err(format!("a {what} is larger than the limit of {} MiB", most >> 20))
        } else if self.0 > BYTES_MAX {
            Err(format!("it is larger than the limit of {} GiB uncompressed", BYTES_MAX >> 30))
        } else {
            Ok(())
        }
    }
}
