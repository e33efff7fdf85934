//! Reads an export, which may come from anyone.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use plimsoll_journal::RECORD_FORMAT;
use plimsoll_model::Seq;

use super::{
    BUFFER_BYTES, Budget, Export, FORMAT, RECORD, SIGNATURE, SNAPSHOT,
    held::{RecordHeader, take},
};
use crate::{Error, History, Result, Waypoint};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Leaves room to count on without overflow.
const SEQ_MAX: Seq = 1 << 62;
const WAYPOINT_BYTES_MAX: u64 = 4096;
const HELD_BYTES_MAX: u64 = 1 << 30;
/// Hashes and names do not compress, so no history unpacks to anything near this many times its size.
const RATIO_MAX: u64 = 500;
const RATIO_FREE_BYTES: u64 = 16 << 20;

/// Stops at a stream that grows as no history does.
struct Unpacker<R> {
    /// What is left of the `Take` says how much has been read.
    decoder: zstd::Decoder<'static, io::Take<BufReader<R>>>,
    unpacked: u64,
}

impl<R: Read> Read for Unpacker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer)?;
        self.unpacked += count as u64;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked > RATIO_FREE_BYTES + packed * RATIO_MAX {
            let cause = format!("it unpacks to more than the limit of {RATIO_MAX} times its size");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        Ok(count)
    }
}

#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error("{0}")]
    Io(io::Error),
    #[error("it is not a Plimsoll export")]
    Foreign,
    #[error("it has format {found}, and this version reads up to {known}: use a newer plimsoll")]
    Newer { found: u32, known: u32 },
    #[error("it is cut short")]
    CutShort,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("{0}")]
    TooLarge(String),
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if error.raw_os_error().is_some() => Self::Io(error),
            io::ErrorKind::UnexpectedEof => Self::CutShort,
            io::ErrorKind::FileTooLarge => Self::TooLarge(error.to_string()),
            _ => Self::Damaged(error.to_string()),
        }
    }
}

impl Export {
    pub fn open(path: &Path) -> Result<Self> {
        (File::open(path).map_err(Unreadable::Io).and_then(Self::decode))
            .map_err(|cause| Error::Failed(format!("cannot read {}: {cause}", path.display())))
    }

    pub fn read(input: impl Read) -> Result<Self> {
        Self::decode(input)
            .map_err(|cause| Error::Failed(format!("cannot read the export: {cause}")))
    }

    fn decode(input: impl Read) -> Result<Self, Unreadable> {
        let mut compressed = BufReader::new(input);
        if !compressed.fill_buf()?.starts_with(&ZSTD_MAGIC) {
            return Err(Unreadable::Foreign);
        }
        let decoder = zstd::Decoder::with_buffer(compressed.take(u64::MAX))?;
        let mut input = BufReader::with_capacity(BUFFER_BYTES, Unpacker { decoder, unpacked: 0 });
        if take(&mut input)? != *SIGNATURE {
            return Err(Unreadable::Foreign);
        }
        check_format(u32::from_be_bytes(take(&mut input)?), FORMAT)?;
        let mut export = Self::default();
        let mut budget = Budget::default();
        while !input.fill_buf()?.is_empty() {
            let [kind] = take(&mut input)?;
            if ![SNAPSHOT, RECORD].contains(&kind) {
                return Err(Unreadable::Damaged(format!("a frame is of the unknown kind {kind}")));
            }
            let length = u32::from_be_bytes(take(&mut input)?).into();
            budget.spend(kind, length).map_err(Unreadable::TooLarge)?;
            let mut frame = input.by_ref().take(length);
            match kind {
                RECORD => export.read_record(&mut frame)?,
                _ => export.read_snapshot(&mut frame)?,
            }
            if export.bytes() > HELD_BYTES_MAX {
                let most = HELD_BYTES_MAX >> 30;
                return Err(Unreadable::TooLarge(format!(
                    "it is larger than the limit of {most} GiB compressed"
                )));
            }
        }
        export.close_chunk()?;
        export.newest_snapshot().map(|_| export).ok_or(Unreadable::CutShort)
    }

    fn read_record(&mut self, frame: &mut io::Take<impl Read>) -> Result<(), Unreadable> {
        if self.newest_snapshot().is_none() {
            return Err(Unreadable::Damaged("it does not start with a snapshot".into()));
        }
        // Memory grows with the bytes that arrive, not with the length that the frame claims.
        let mut bytes = vec![];
        frame.read_to_end(&mut bytes)?;
        check_ended(frame)?;
        check_format(RecordHeader::read(&mut &*bytes)?.format, RECORD_FORMAT)?;
        Ok(self.add_record(&bytes)?)
    }

    fn read_snapshot(&mut self, frame: &mut io::Take<impl Read>) -> Result<(), Unreadable> {
        let waypoint: Waypoint = rmp_serde::from_read(frame.by_ref().take(WAYPOINT_BYTES_MAX))
            .map_err(|error| Unreadable::Damaged(format!("a snapshot cannot be read: {error}")))?;
        let seq = waypoint.head.seq;
        let in_place = match self.newest_snapshot() {
            Some(before) => seq == self.last() && seq > before,
            None => seq <= SEQ_MAX,
        };
        if !in_place {
            return Err(Unreadable::Damaged(format!("the snapshot at {seq} is out of place")));
        }
        self.add_snapshot(waypoint, &mut *frame)?;
        check_ended(frame)
    }
}

fn check_ended(frame: &io::Take<impl Read>) -> Result<(), Unreadable> {
    if frame.limit() > 0 { Err(Unreadable::CutShort) } else { Ok(()) }
}

fn check_format(found: u32, known: u32) -> Result<u32, Unreadable> {
    if found > known { Err(Unreadable::Newer { found, known }) } else { Ok(found) }
}
