//! A state at its place in a chain: two MessagePack values in one checksummed zstd frame.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    panic,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use plimsoll_event::Record;
use plimsoll_model::Timestamp;
use plimsoll_state::State;
use serde::{Deserialize, Serialize};

use super::{
    Envelope, FORMAT, Head, JournalError, Result, check_format, directory::sync_directory,
    index::Stretch,
};

pub(super) const EXTENSION: &str = "snapshot";
const BUFFER_BYTES: usize = 64 << 10;
const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub head: Head,
    /// The fold of every record up to the head.
    pub state: State,
}

/// A snapshot on disk.
#[derive(Clone, Debug)]
pub struct SnapshotInfo {
    pub head: Head,
    pub at: Timestamp,
    /// How many bytes of records had been appended here before it.
    pub(super) offset: u64,
    pub(super) file_bytes: u64,
    pub(super) path: PathBuf,
    /// Of the records since the snapshot before.
    pub(super) index: Arc<[Stretch]>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    head: Head,
    at: Timestamp,
    offset: u64,
    #[serde(default)]
    index: Vec<Stretch>,
}

impl Snapshot {
    /// The start of a history with a new, random id.
    pub fn empty() -> Self {
        let head = Head::genesis(&format!("{:016x}", fastrand::u64(..)));
        Self { head, state: State::default() }
    }

    /// Checks and folds the next envelopes. After an error, the snapshot is of no use.
    ///
    /// Decoding costs as much as the rest, so another thread does it, one batch ahead.
    pub fn advance<E: From<JournalError>>(
        &mut self,
        envelopes: impl Iterator<Item = Result<Envelope, E>>,
    ) -> Result<(), E> {
        let Self { head, state } = self;
        let admit = |envelope: Result<Envelope, E>| -> Result<Envelope, E> {
            let envelope = envelope?;
            head.admit(&envelope)?;
            Ok(envelope)
        };
        let mut admitted = envelopes.map(admit).fuse();
        let mut read = || {
            let mut batch = Vec::new();
            let mut bytes = 0;
            while bytes < BATCH_BYTES
                && let Some(envelope) = admitted.next().transpose()?
            {
                bytes += size_of::<Record>() + envelope.body.len();
                batch.push(envelope);
            }
            Ok::<_, E>(batch)
        };
        let mut batch = read()?;
        let mut records = Vec::new();
        while !batch.is_empty() {
            let (next, decoded) = thread::scope(|scope| {
                let decoding =
                    scope.spawn(|| batch.iter().map(Envelope::record).collect::<Result<_>>());
                records.drain(..).for_each(|record| state.apply(&record));
                (read(), decoding.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
            });
            (records, batch) = (decoded?, next?);
        }
        records.iter().for_each(|record| state.apply(record));
        Ok(())
    }

    pub fn write(&self, output: impl Write) -> io::Result<()> {
        self.encode(output, 0, vec![])
    }

    pub fn read(input: impl Read) -> Result<Self> {
        let (header, mut rest) = read_header(input)?;

        let mut bytes = vec![];
        rest.read_to_end(&mut bytes).map_err(JournalError::of_reading)?;
        // The frame's checksum has held, so bytes that make no sense are as they were written.
        let seq = header.head.seq;
        let state = plimsoll_codec::decode_state(&bytes)
            .map_err(|error| JournalError::ForeignSnapshot { seq, cause: error.to_string() })?;
        if state.seq != header.head.seq {
            return Err(JournalError::damaged("a snapshot does not match its header"));
        }
        Ok(Self { head: header.head, state })
    }

    /// Writes a file that is either whole or absent.
    pub(super) fn save(
        &self,
        dir: &Path,
        offset: u64,
        index: Vec<Stretch>,
    ) -> Result<SnapshotInfo> {
        let path = dir.join(format!("{:020}.{EXTENSION}", self.head.seq));
        let partial = dir.join("partial");
        let file = File::create(&partial)?;
        if let Err(error) = self.encode(&file, offset, index).and_then(|()| file.sync_all()) {
            // Remove the partial file: if the disk is full, records need the space.
            fs::remove_file(&partial).ok();
            return Err(error.into());
        }
        fs::rename(&partial, &path)?;
        sync_directory(dir)?;
        SnapshotInfo::of(path)
    }

    fn encode(&self, output: impl Write, offset: u64, index: Vec<Stretch>) -> io::Result<()> {
        let mut frame = zstd::Encoder::new(output, 1)?;
        frame.include_checksum(true)?;

        let header =
            Header { format: FORMAT, head: self.head.clone(), at: self.state.now, offset, index };
        frame.write_all(&rmp_serde::to_vec_named(&header).map_err(io::Error::other)?)?;
        plimsoll_codec::encode_state(&self.state, &mut frame)?;
        frame.finish()?.flush()
    }
}

impl SnapshotInfo {
    pub(super) fn of(path: PathBuf) -> Result<Self> {
        let file = File::open(&path)?;
        let file_bytes = file.metadata()?.len();
        let (Header { head, at, offset, index, .. }, _) = read_header(file)?;
        Ok(Self { head, at, offset, file_bytes, path, index: index.into() })
    }

    pub(super) fn load(&self) -> Result<Snapshot> {
        Snapshot::read(File::open(&self.path)?)
    }
}

fn read_header(input: impl Read) -> Result<(Header, impl Read)> {
    let mut rest = BufReader::with_capacity(BUFFER_BYTES, zstd::Decoder::new(input)?);
    let header: Header = rmp_serde::from_read(&mut rest).map_err(unreadable)?;
    check_format(header.format)?;
    Ok((header, rest))
}

fn unreadable(error: rmp_serde::decode::Error) -> JournalError {
    use rmp_serde::decode::Error::{InvalidDataRead, InvalidMarkerRead};
    match error {
        InvalidDataRead(error) | InvalidMarkerRead(error) if error.raw_os_error().is_some() => {
            error.into()
        }
        other => JournalError::damaged(format_args!("a snapshot cannot be read: {other}")),
    }
}
