//! A state at its place in a chain: two MessagePack values, each in a checksummed zstd frame.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    panic,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use plimsoll_event::Record;
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::State;
use rmp_serde::decode::Error::{InvalidDataRead, InvalidMarkerRead};
use serde::{Deserialize, Serialize};

use super::{
    Envelope, Head, JournalError, RECORD_FORMAT, Result, check_format,
    files::{self, sync_directory, unless_absent},
    index::Stretch,
};

const EXTENSION: &str = "snapshot";
const LEVEL: i32 = 3;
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
    /// If not, the file is damaged, and the records had to tell its head and its time.
    pub(super) has_header: bool,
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
    /// Always 0. A standby of an older version needs it to be there.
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
            head.admit_or_skip(&envelope)?;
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
        let mut apply = |mut record: Record| {
            plimsoll_state::share_with_present(&mut record.event);
            state.apply(&record);
        };
        let mut batch = read()?;
        let mut records = Vec::new();
        while !batch.is_empty() {
            let (next, decoded) = thread::scope(|scope| {
                let decoding =
                    scope.spawn(|| batch.iter().map(Envelope::record).collect::<Result<_>>());
                records.drain(..).for_each(&mut apply);
                (read(), decoding.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
            });
            (records, batch) = (decoded?, next?);
        }
        records.into_iter().for_each(apply);
        Ok(())
    }

    pub fn write(&self, output: impl Write) -> io::Result<()> {
        self.encode(output, vec![])
    }

    pub fn read(input: impl Read) -> Result<Self> {
        let (header, mut rest) = read_header(input)?;

        let state = plimsoll_codec::decode_state(&mut rest);
        io::copy(&mut rest, &mut io::sink()).map_err(JournalError::of_reading)?;
        // The frame's checksum has held, so bytes that make no sense are as they were written.
        let seq = header.head.seq;
        let state = state.map_err(|error| match error {
            InvalidDataRead(_) | InvalidMarkerRead(_) => unreadable(error),
            _ => JournalError::ForeignSnapshot { seq, cause: error.to_string() },
        })?;
        if state.seq != header.head.seq {
            return Err(JournalError::damaged("a snapshot does not match its header"));
        }
        Ok(Self { head: header.head, state })
    }

    pub(super) fn without_pods(&self) -> Self {
        Self { head: self.head.clone(), state: self.state.without_pods() }
    }

    /// Writes a file that is either whole or absent.
    pub(super) fn save(&self, dir: &Path, index: Vec<Stretch>) -> Result<SnapshotInfo> {
        fs::create_dir_all(dir)?;
        let info = SnapshotInfo::missing(dir, self.head.seq);
        let partial = dir.join("partial");
        let file = File::create(&partial)?;
        if let Err(error) = self.encode(&file, index).and_then(|()| file.sync_all()) {
            // Remove the partial file: if the disk is full, records need the space.
            fs::remove_file(&partial).ok();
            return Err(error.into());
        }
        fs::rename(&partial, &info.path)?;
        sync_directory(dir)?;
        info.with_header()
    }

    fn encode(&self, output: impl Write, index: Vec<Stretch>) -> io::Result<()> {
        let open = |output| {
            let mut frame = zstd::Encoder::new(output, LEVEL)?;
            frame.include_checksum(true).map(|()| frame)
        };
        let (head, at) = (self.head.clone(), self.state.now);
        let header = Header { format: RECORD_FORMAT, head, at, offset: 0, index };
        let mut frame = open(output)?;
        frame.write_all(&rmp_serde::to_vec_named(&header).map_err(io::Error::other)?)?;
        let mut frame = open(frame.finish()?)?;
        plimsoll_codec::encode_state(&self.state, &mut frame)?;
        frame.finish()?.flush()
    }
}

impl SnapshotInfo {
    /// `None` for a file that is not named as a snapshot is.
    pub(super) fn of(path: PathBuf) -> Result<Option<Self>> {
        let stem = files::name(&path).strip_suffix(EXTENSION).and_then(|s| s.strip_suffix('.'));
        let Some(seq) = stem.and_then(|stem| stem.parse().ok()) else { return Ok(None) };
        Self { path, ..Self::missing(Path::new(""), seq) }.with_header().map(Some)
    }

    pub(super) fn missing(dir: &Path, seq: Seq) -> Self {
        Self {
            head: Head { seq, ..Head::genesis("") },
            at: Timestamp::default(),
            has_header: false,
            file_bytes: 0,
            path: dir.join(format!("{seq:020}.{EXTENSION}")),
            index: Arc::default(),
        }
    }

    fn with_header(self) -> Result<Self> {
        let file = File::open(&self.path)?;
        let file_bytes = file.metadata()?.len();
        Ok(match read_header(file) {
            Ok((Header { head, at, index, .. }, _)) if head.seq == self.head.seq => {
                Self { head, at, has_header: true, file_bytes, index: index.into(), ..self }
            }
            Ok(_) | Err(JournalError::Damaged { .. }) => Self { file_bytes, ..self },
            Err(error) => return Err(error),
        })
    }

    /// Stands in for it where nothing is known.
    pub(super) fn blank(&self) -> Snapshot {
        Snapshot { head: self.head.clone(), state: State::blank(self.head.seq, self.at) }
    }

    pub(super) fn load(&self) -> Result<Snapshot> {
        let file = unless_absent(File::open(&self.path))?.filter(|_| self.has_header);
        Snapshot::read(file.ok_or_else(|| JournalError::damaged("a snapshot cannot be read"))?)
    }

    /// Whether its checksums hold.
    pub(super) fn is_sound(&self) -> bool {
        let check = |file| zstd::stream::copy_decode(file, io::sink());
        self.has_header && File::open(&self.path).and_then(check).is_ok()
    }
}

fn read_header(input: impl Read) -> Result<(Header, impl Read)> {
    let mut rest = BufReader::with_capacity(BUFFER_BYTES, zstd::Decoder::new(input)?);
    let header: Header = rmp_serde::from_read(&mut rest).map_err(unreadable)?;
    // Reading on is what checks the header's frame.
    rest.fill_buf().map_err(JournalError::of_reading)?;
    check_format(header.format)?;
    Ok((header, rest))
}

fn unreadable(error: rmp_serde::decode::Error) -> JournalError {
    match error {
        InvalidDataRead(error) | InvalidMarkerRead(error) if error.raw_os_error().is_some() => {
            JournalError::of_reading(error)
        }
        other => JournalError::damaged(format_args!("a snapshot cannot be read: {other}")),
    }
}
