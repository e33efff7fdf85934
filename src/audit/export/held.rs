//! An export in memory. It stays compressed, or a long one would not fit.

use std::{
    io::{self, Read},
    ops::RangeInclusive,
    sync::{Arc, Mutex, PoisonError},
};

use plimsoll_journal::{Envelope, Hash, JournalError, Snapshot};
use plimsoll_model::Seq;
use plimsoll_state::State;

use crate::{Envelopes, History, Result, Waypoint};

const LEVEL: i32 = 1;
const CHUNK_BYTES: usize = 128 << 10;

#[derive(Debug, Default)]
pub struct Export {
    /// Oldest first, and never empty. A state is decoded when it is needed.
    snapshots: Vec<(Waypoint, Vec<u8>)>,
    /// Runs of records, each with the number of its last.
    chunks: Vec<(Seq, Vec<u8>)>,
    /// The records after the last chunk, each behind its length.
    open: Vec<u8>,
    last: Seq,
    bytes: u64,
    /// The chunk that was read last.
    unpacked: Mutex<Option<Arc<[Envelope]>>>,
}

impl Export {
    /// About the memory that it takes.
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn newest_snapshot(&self) -> Option<Seq> {
        self.snapshots.last().map(|(waypoint, _)| waypoint.head.seq)
    }

    pub(super) fn add_snapshot(&mut self, waypoint: Waypoint, state: impl Read) -> io::Result<()> {
        let packed = self.pack(state)?;
        self.bytes += (size_of::<Waypoint>() + waypoint.head.journal.len()) as u64;
        self.last = waypoint.head.seq;
        self.snapshots.push((waypoint, packed));
        Ok(())
    }

    pub(super) fn add_record(&mut self, frame: &[u8]) -> io::Result<()> {
        self.open.extend((frame.len() as u32).to_be_bytes());
        self.open.extend_from_slice(frame);
        self.last += 1;
        if self.open.len() >= CHUNK_BYTES { self.close_chunk() } else { Ok(()) }
    }

    pub(super) fn close_chunk(&mut self) -> io::Result<()> {
        let open = std::mem::take(&mut self.open);
        if !open.is_empty() {
            let packed = self.pack(&*open)?;
            self.chunks.push((self.last, packed));
        }
        Ok(())
    }

    fn pack(&mut self, plain: impl Read) -> io::Result<Vec<u8>> {
        let mut packed = zstd::encode_all(plain, LEVEL)?;
        packed.shrink_to_fit();
        self.bytes += packed.len() as u64;
        Ok(packed)
    }

    /// The chunk that holds a record.
    fn chunk(&self, seq: Seq) -> Result<Arc<[Envelope]>, JournalError> {
        let cache = || self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache().clone().filter(|known| find(known, seq).is_some()) {
            return Ok(known);
        }
        let base = &self.snapshots[0].0.head;
        if seq <= base.seq {
            return Err(JournalError::Pruned { seq });
        }
        let index = self.chunks.partition_point(|(last, _)| *last < seq);
        let mut seq = index.checked_sub(1).map_or(base.seq, |before| self.chunks[before].0);
        let plain = zstd::decode_all(&*self.chunks[index].1)?;
        let (mut rest, mut envelopes) = (&*plain, vec![]);
        while !rest.is_empty() {
            let length = u32::from_be_bytes(take(&mut rest)?) as usize;
            let mut frame;
            (frame, rest) = rest.split_at(length);
            let RecordHeader { format, epoch, continues, hash } = RecordHeader::read(&mut frame)?;
            seq += 1;
            let (journal, body) = (base.journal.clone(), frame.to_vec());
            envelopes.push(Envelope { format, journal, epoch, seq, continues, hash, body });
        }
        Ok(cache().insert(envelopes.into()).clone())
    }
}

fn find(chunk: &[Envelope], seq: Seq) -> Option<&Envelope> {
    chunk.get(usize::try_from(seq.checked_sub(chunk.first()?.seq)?).ok()?)
}

pub(super) struct RecordHeader {
    pub format: u32,
    epoch: u64,
    continues: bool,
    hash: Hash,
}

impl RecordHeader {
    pub fn read(frame: &mut &[u8]) -> io::Result<Self> {
        Ok(Self {
            format: u32::from_be_bytes(take(frame)?),
            epoch: u64::from_be_bytes(take(frame)?),
            continues: take(frame)? != [0],
            hash: Hash(take(frame)?),
        })
    }
}

pub(super) fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

impl History for Export {
    fn last(&self) -> Seq {
        self.last
    }

    fn waypoints(&self) -> Vec<Waypoint> {
        self.snapshots.iter().map(|(waypoint, _)| waypoint.clone()).collect()
    }

    fn snapshot(&self, seq: Seq) -> Result<Snapshot> {
        let earlier =
            &self.snapshots[..self.snapshots.partition_point(|(at, _)| at.head.seq <= seq)];
        let (base, _) = earlier.first().ok_or(JournalError::Pruned { seq })?;
        // Snapshots are a cache: one that only another version can decode gives way to an older one.
        for (Waypoint { head, .. }, packed) in earlier.iter().rev() {
            let mut plain = zstd::Decoder::with_buffer(&**packed).map_err(JournalError::from)?;
            let Ok(state) = plimsoll_codec::decode_state(&mut plain) else { continue };
            if state.seq != head.seq {
                let cause = "its snapshot is of another record".into();
                return Err(JournalError::Damaged { seq: Some(head.seq), cause }.into());
            }
            return Ok(Snapshot { head: head.clone(), state });
        }
        Ok(Snapshot { head: base.head.clone(), state: State::blank(base.head.seq, base.at) })
    }

    fn envelopes(&self, range: RangeInclusive<Seq>) -> Envelopes<'_> {
        let mut chunk = Arc::<[Envelope]>::default();
        Box::new((*range.start()..=self.last.min(*range.end())).map(move |seq| {
            if find(&chunk, seq).is_none() {
                chunk = self.chunk(seq)?;
            }
            Ok(find(&chunk, seq).expect("it is the record's chunk").clone())
        }))
    }
}
