//! Adjacent records, compressed together. Damage to a block costs its records and no others.

use std::io;

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::{Envelope, Hash, Head};

/// Before compression. Larger blocks save little more space, and lose more to one bad bit.
const BLOCK_BYTES: usize = 64 << 10;

/// zstd's level for a commit, which someone waits for.
pub(super) const QUICK: i32 = 1;
pub(super) const TIGHT: i32 = 6;

/// The records' hashes are left out, for they do not compress and follow from `before`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Block {
    pub before: Head,
    pub end: Head,
    packed: ByteBuf,
}

/// The step from the last sequence number, the format, the epoch, `continues`, and the body.
type Entry<'a> = (u64, u32, u64, bool, &'a Bytes);

impl Block {
    fn pack(before: Head, envelopes: &[Envelope], end: Head, level: i32) -> io::Result<Self> {
        let mut seq = before.seq;
        let entries = envelopes.iter().map(|one| {
            let step = one.seq - std::mem::replace(&mut seq, one.seq);
            (step, one.format, one.epoch, one.continues, Bytes::new(&one.body))
        });
        let plain =
            rmp_serde::to_vec(&entries.collect::<Vec<Entry>>()).map_err(io::Error::other)?;
        let mut packed = zstd::bulk::compress(&plain, level)?;
        packed.shrink_to_fit();
        Ok(Self { before, end, packed: packed.into() })
    }

    /// `None` if the records do not lead from one end of the block to the other.
    pub fn unpack(&self) -> Option<Vec<Envelope>> {
        let plain = zstd::decode_all(&**self.packed).ok()?;
        let is_chained = self.end.hash != Hash::NONE;
        let mut head = self.before.clone();
        let mut envelopes = vec![];
        for (step, format, epoch, continues, body) in
            rmp_serde::from_slice::<Vec<Entry>>(&plain).ok()?
        {
            let (journal, seq) = (head.journal.clone(), head.seq.checked_add(step)?);
            let (hash, body) = (Hash::NONE, body.to_vec());
            let mut envelope = Envelope { format, journal, epoch, seq, continues, hash, body };
            if is_chained {
                envelope.hash = envelope.hash_after(head.hash);
            }
            head = envelope.head();
            envelopes.push(envelope);
        }
        (head == self.end && !envelopes.is_empty()).then_some(envelopes)
    }

    pub fn encode(&self) -> Vec<u8> {
        rmp_serde::to_vec(self).expect("every block can be encoded")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        rmp_serde::from_slice(bytes).ok()
    }

    /// With its two heads and its frame.
    pub fn bytes(&self) -> u64 {
        self.packed.len() as u64 + 160
    }
}

/// Cuts records into blocks, between decisions.
pub(super) struct Packer {
    before: Head,
    level: i32,
    waiting: Vec<Envelope>,
    waiting_bytes: usize,
    blocks: Vec<Block>,
}

impl Packer {
    pub fn after(before: Head, level: i32) -> Self {
        Self { before, level, waiting: vec![], waiting_bytes: 0, blocks: vec![] }
    }

    /// The stand-in for a lost record leaves a gap.
    pub fn push(&mut self, envelope: Envelope) -> io::Result<()> {
        if envelope.is_lost() {
            return self.skip_to(envelope.head());
        }
        self.waiting_bytes += envelope.body.len();
        let is_full = self.waiting_bytes >= BLOCK_BYTES && !envelope.continues;
        self.waiting.push(envelope);
        if is_full { self.flush() } else { Ok(()) }
    }

    /// The next record follows this head.
    pub fn skip_to(&mut self, head: Head) -> io::Result<()> {
        if self.waiting.last().is_none_or(|last| last.head() != head) {
            self.flush()?;
            self.before = head;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some(end) = self.waiting.last().map(Envelope::head) else { return Ok(()) };
        let before = std::mem::replace(&mut self.before, end.clone());
        self.blocks.push(Block::pack(before, &self.waiting, end, self.level)?);
        self.waiting.clear();
        self.waiting_bytes = 0;
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Vec<Block>> {
        self.flush().map(|()| self.blocks)
    }
}
