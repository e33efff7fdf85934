//! Reads an export, which may come from anyone.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    ops::RangeInclusive,
    path::Path,
};

use plimsoll_journal as journal;
use plimsoll_journal::{Envelope, Hash, JournalError, Snapshot};
use plimsoll_model::Seq;
use plimsoll_state::State;

use super::{BUFFER_BYTES, Budget, FORMAT, RECORD, SIGNATURE, SNAPSHOT};
use crate::{Envelopes, Error, History, Result, Waypoint};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Leaves room to count on without overflow.
const SEQ_MAX: Seq = 1 << 62;

/// A history in memory.
#[derive(Debug)]
pub struct Export {
    /// Oldest first, and never empty. A state is decoded when it is needed.
    snapshots: Vec<(Waypoint, Vec<u8>)>,
    /// The records' frames, end to end, and where each ends.
    frames: Vec<u8>,
    ends: Vec<usize>,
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
        let decoder = zstd::Decoder::with_buffer(compressed)?;
        let mut input = BufReader::with_capacity(BUFFER_BYTES, decoder);
        if take(&mut input)? != *SIGNATURE {
            return Err(Unreadable::Foreign);
        }
        check_format(u32::from_be_bytes(take(&mut input)?), FORMAT)?;
        let mut export = Self { snapshots: Vec::new(), frames: Vec::new(), ends: Vec::new() };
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
                RECORD => export.add_record(&mut frame)?,
                _ => export.add_snapshot(&mut frame)?,
            }
        }
        if export.snapshots.is_empty() { Err(Unreadable::CutShort) } else { Ok(export) }
    }

    fn add_record(&mut self, frame: &mut io::Take<impl BufRead>) -> Result<(), Unreadable> {
        if self.snapshots.is_empty() {
            return Err(Unreadable::Damaged("it does not start with a snapshot".into()));
        }
        let start = self.frames.len();
        append(frame, &mut self.frames)?;
        let header = RecordHeader::read(&mut &self.frames[start..])?;
        check_format(header.format, journal::FORMAT)?;
        self.ends.push(self.frames.len());
        Ok(())
    }

    fn envelope(&self, seq: Seq) -> Result<Envelope, JournalError> {
        let index = seq.checked_sub(self.first()).ok_or(JournalError::Pruned { seq })? as usize;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        let mut frame = &self.frames[start..self.ends[index]];
        let RecordHeader { format, epoch, continues, hash } = RecordHeader::read(&mut frame)?;
        let journal = self.snapshots[0].0.head.journal.clone();
        Ok(Envelope { format, journal, epoch, seq, continues, hash, body: frame.to_vec() })
    }

    fn add_snapshot(&mut self, frame: &mut io::Take<impl BufRead>) -> Result<(), Unreadable> {
        let waypoint: Waypoint = rmp_serde::from_read(&mut *frame)
            .map_err(|error| Unreadable::Damaged(format!("a snapshot cannot be read: {error}")))?;
        let seq = waypoint.head.seq;
        let in_place = match self.snapshots.last() {
            Some((before, _)) => seq == self.last() && seq > before.head.seq,
            None => seq <= SEQ_MAX,
        };
        if !in_place {
            return Err(Unreadable::Damaged(format!("the snapshot at {seq} is out of place")));
        }
        let mut state = Vec::new();
        append(frame, &mut state)?;
        self.snapshots.push((waypoint, state));
        Ok(())
    }

    fn first(&self) -> Seq {
        self.snapshots[0].0.head.seq + 1
    }
}

struct RecordHeader {
    format: u32,
    epoch: u64,
    continues: bool,
    hash: Hash,
}

impl RecordHeader {
    fn read(frame: &mut &[u8]) -> io::Result<Self> {
        Ok(Self {
            format: u32::from_be_bytes(take(frame)?),
            epoch: u64::from_be_bytes(take(frame)?),
            continues: take(frame)? != [0],
            hash: Hash(take(frame)?),
        })
    }
}

fn check_format(found: u32, known: u32) -> Result<u32, Unreadable> {
    if found > known { Err(Unreadable::Newer { found, known }) } else { Ok(found) }
}

fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// Memory grows with the bytes that arrive, not with the length that the frame claims.
fn append(frame: &mut io::Take<impl BufRead>, bytes: &mut Vec<u8>) -> Result<(), Unreadable> {
    while frame.limit() > 0 {
        let part @ [_, ..] = frame.fill_buf()? else { return Err(Unreadable::CutShort) };
        let length = part.len();
        bytes.extend_from_slice(part);
        frame.consume(length);
    }
    Ok(())
}

impl History for Export {
    fn last(&self) -> Seq {
        self.first() - 1 + self.ends.len() as Seq
    }

    fn waypoints(&self) -> Vec<Waypoint> {
        self.snapshots.iter().map(|(waypoint, _)| waypoint.clone()).collect()
    }

    fn snapshot(&self, seq: Seq) -> Result<Snapshot> {
        let earlier =
            &self.snapshots[..self.snapshots.partition_point(|(at, _)| at.head.seq <= seq)];
        let (base, _) = earlier.first().ok_or(JournalError::Pruned { seq })?;
        // Snapshots are a cache: one that only another version can decode gives way to an older one.
        for (Waypoint { head, .. }, bytes) in earlier.iter().rev() {
            let Ok(state) = plimsoll_codec::decode_state(bytes) else { continue };
            if state.seq != head.seq {
                let cause = "its snapshot is of another record".into();
                return Err(JournalError::Damaged { seq: Some(head.seq), cause }.into());
            }
            return Ok(Snapshot { head: head.clone(), state });
        }
        Ok(Snapshot { head: base.head.clone(), state: State::blank(base.head.seq, base.at) })
    }

    fn envelopes(&self, range: RangeInclusive<Seq>) -> Envelopes<'_> {
        let kept = *range.start()..=self.last().min(*range.end());
        Box::new(kept.map(|seq| Ok(self.envelope(seq)?)))
    }
}
