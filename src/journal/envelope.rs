//! The hash chain around records.

use std::{fmt, str::FromStr};

use plimsoll_event::{Event, Record};
use plimsoll_model::{Seq, Text, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{JournalError, RECORD_FORMAT, Result, check_format};

/// In place of a format: the envelope stands in for a record that damage has taken.
const LOST: u32 = 0;

/// A BLAKE3 hash: bytes in MessagePack, and hexadecimal in text.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    /// Before the first record, and where the hash is not known.
    pub const NONE: Self = Self([0; 32]);
}

/// The end of a chain: which history it is, and its last record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub journal: Text,
    /// How many leaders have started.
    pub epoch: u64,
    pub seq: Seq,
    pub hash: Hash,
}

/// One record as it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub format: u32,
    pub journal: Text,
    pub epoch: u64,
    pub seq: Seq,
    /// The next record is part of the same decision, so no commit may end here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues: bool,
    /// Covers the other fields, and the hash of the record before.
    pub hash: Hash,
    /// The record and the format, as a MessagePack map. The bytes are what is hashed, so a
    /// version that would encode the record differently still verifies it.
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
}

impl Head {
    /// The start of a new history.
    pub fn genesis(journal: &str) -> Self {
        Self { journal: journal.into(), epoch: 0, seq: 0, hash: Hash::default() }
    }

    /// Chains the next records on. They must hold whole decisions.
    pub fn seal(&mut self, records: &[Record]) -> Vec<Envelope> {
        let mut envelopes = Vec::with_capacity(records.len());
        for (index, record) in records.iter().enumerate() {
            assert_eq!(record.seq, self.seq + 1, "records are numbered without gaps");
            let next_basis = records.get(index + 1).and_then(|next| next.basis);
            let mut envelope = Envelope {
                format: RECORD_FORMAT,
                journal: self.journal.clone(),
                epoch: self.epoch + u64::from(matches!(record.event, Event::Started { .. })),
                seq: record.seq,
                continues: record.basis.is_some() && next_basis == record.basis,
                hash: Hash::default(),
                body: plimsoll_codec::encode_record(record, RECORD_FORMAT),
            };
            envelope.hash = envelope.hash_after(self.hash);
            *self = envelope.head();
            envelopes.push(envelope);
        }
        envelopes
    }

    /// Moves on to the envelope, if it is the next of this chain and unaltered.
    pub fn admit(&mut self, envelope: &Envelope) -> Result<()> {
        check_format(envelope.format)?;
        let seq = self.seq.saturating_add(1);
        let fault = if envelope.is_lost() {
            "it is lost".into()
        } else if envelope.journal != self.journal {
            format!("it belongs to journal {}, not {}", envelope.journal, self.journal)
        } else if envelope.seq != seq {
            format!("record {} is in its place", envelope.seq)
        } else if envelope.hash != envelope.hash_after(self.hash) {
            "its hash does not match".into()
        } else {
            *self = envelope.head();
            return Ok(());
        };
        Err(JournalError::damaged_at(seq, fault))
    }

    /// The same, except that the stand-in for a lost record is taken at its word.
    pub fn admit_or_skip(&mut self, envelope: &Envelope) -> Result<()> {
        if envelope.is_lost() && envelope.seq.checked_sub(1) == Some(self.seq) {
            *self = envelope.head();
            return Ok(());
        }
        self.admit(envelope)
    }
}

impl Envelope {
    pub(super) fn lost(head: Head, at: Timestamp) -> Self {
        let Head { journal, epoch, seq, hash } = head;
        let body = plimsoll_codec::encode_lost(seq, at);
        Self { format: LOST, journal, epoch, seq, continues: false, hash, body }
    }

    pub fn is_lost(&self) -> bool {
        self.format == LOST
    }

    /// A body that makes no sense gives an [`Event::Unknown`]. It is damage only if the chain does
    /// not admit the envelope.
    pub fn record(&self) -> Result<Record> {
        check_format(self.format)?;
        Ok(plimsoll_codec::decode_record(self.seq, &self.body))
    }

    /// The chain that ends in this envelope.
    pub fn head(&self) -> Head {
        Head { journal: self.journal.clone(), epoch: self.epoch, seq: self.seq, hash: self.hash }
    }

    pub(super) fn hash_after(&self, previous: Hash) -> Hash {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&previous.0);
        for number in [self.format.into(), self.epoch, self.seq, self.journal.len() as u64] {
            hasher.update(&number.to_be_bytes());
        }
        hasher.update(self.journal.as_bytes()).update(&[self.continues.into()]).update(&self.body);
        Hash(hasher.finalize().into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Hash {
    type Err = blake3::HexError;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(text).map(|hash| Self(hash.into()))
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct HashVisitor;
        impl de::Visitor<'_> for HashVisitor {
            type Value = Hash;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a hash of 32 bytes")
            }
            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Hash, E> {
                bytes.try_into().map(Hash).map_err(E::custom)
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Hash, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_any(HashVisitor)
    }
}
