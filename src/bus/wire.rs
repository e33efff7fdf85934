//! Subjects, headers, chunks and signatures: what docs/events.md promises.

use std::str::FromStr;

use async_nats::{HeaderMap, Message, header::NATS_MESSAGE_ID};
use bytes::Bytes;
use plimsoll_config::{Config, PayloadFormat};
use plimsoll_journal::{Envelope, Head, JournalError, RECORD_FORMAT};
use plimsoll_model::Timestamp;
use serde::Deserialize;

const FORMAT_HEADER: &str = "Plimsoll-Format";
const JOURNAL: &str = "Plimsoll-Journal";
const EPOCH: &str = "Plimsoll-Epoch";
const SEQ: &str = "Plimsoll-Seq";
const HASH: &str = "Plimsoll-Hash";
const TERM: &str = "Plimsoll-Term";
const CONTINUES: &str = "Plimsoll-Continues";
const CHUNK: &str = "Plimsoll-Chunk";
const CONTENT_TYPE: &str = "Content-Type";
const SIGNATURE: &str = "Plimsoll-Signature";
const SIGNED: [&str; 9] =
    [FORMAT_HEADER, JOURNAL, EPOCH, SEQ, HASH, TERM, CONTINUES, CHUNK, CONTENT_TYPE];

const MSGPACK: &str = "application/msgpack";
const JSON: &str = "application/json";
const ZSTD: &str = "application/zstd";

pub(super) struct Wire {
    pub stream: String,
    pub snapshot_subject: String,
    prefix: String,
    payload: PayloadFormat,
    key: Option<[u8; 32]>,
}

/// An event or a snapshot, whole, on its way out.
pub(super) struct Item {
    pub subject: String,
    pub head: Head,
    pub payload: Bytes,
    pub traceparent: Option<String>,
    format: u32,
    continues: bool,
    content_type: &'static str,
}

/// What the headers of one message say.
pub(super) struct MessageHeaders {
    pub head: Head,
    /// When the leader that published it started.
    pub term: Timestamp,
    pub is_snapshot: bool,
    /// Counted from 1.
    pub chunk: u64,
    pub chunks: u64,
    format: u32,
    continues: bool,
    is_json: bool,
}

/// The bytes that the hash covers, in hexadecimal. They cannot be recovered from the JSON fields.
#[derive(Deserialize)]
struct Sealed {
    sealed: String,
}

impl Wire {
    pub fn new(config: &Config, secret: Option<&str>) -> Self {
        let root = if config.settings.dry_run { "plimsoll-dry-run" } else { "plimsoll" };
        let cluster = token(config.runtime.cluster_name.as_deref());
        let derive = |secret: &str| blake3::derive_key("plimsoll stream v1", secret.as_bytes());
        Self {
            stream: format!("{root}_{cluster}"),
            snapshot_subject: format!("{root}-snapshot.{cluster}"),
            prefix: format!("{root}.{cluster}"),
            payload: config.runtime.nats_payload,
            key: secret.map(derive),
        }
    }

    pub fn is_signed(&self) -> bool {
        self.key.is_some()
    }

    pub fn event_subjects(&self) -> String {
        format!("{}.>", self.prefix)
    }

    pub fn event(&self, envelope: Envelope) -> Result<Item, JournalError> {
        let record = envelope.record()?;
        let head = envelope.head();
        let Envelope { format, continues, body, .. } = envelope;
        let (content_type, payload) = match self.payload {
            PayloadFormat::Msgpack => (MSGPACK, body),
            PayloadFormat::Json => {
                let mut json = record.to_json();
                json["format"] = format.into();
                json["sealed"] = hex::encode(&body).into();
                (JSON, json.to_string().into_bytes())
            }
        };
        let subject = format!("{}.{}.{}", self.prefix, record.actor, record.event.name());
        let payload = payload.into();
        Ok(Item { subject, head, payload, traceparent: None, format, continues, content_type })
    }

    pub fn snapshot(&self, head: Head, payload: Vec<u8>) -> Item {
        Item {
            subject: self.snapshot_subject.clone(),
            head,
            payload: payload.into(),
            traceparent: None,
            format: RECORD_FORMAT,
            continues: false,
            content_type: ZSTD,
        }
    }

    /// The headers for one chunk of an item, which is to be message `position` of the stream.
    pub fn headers(
        &self,
        item: &Item,
        term: Timestamp,
        (chunk, chunks): (usize, usize),
        position: u64,
        payload: &[u8],
    ) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, message_id(&item.head, position));
        headers.insert(FORMAT_HEADER, item.format.to_string());
        headers.insert(JOURNAL, item.head.journal.escape_default().to_string());
        headers.insert(EPOCH, item.head.epoch.to_string());
        headers.insert(SEQ, item.head.seq.to_string());
        headers.insert(HASH, item.head.hash.to_string());
        headers.insert(TERM, term.0.to_string());
        headers.insert(CONTENT_TYPE, item.content_type);
        if item.continues {
            headers.insert(CONTINUES, "true");
        }
        if chunks > 1 {
            headers.insert(CHUNK, format!("{chunk}/{chunks}"));
        }
        if let Some(traceparent) = &item.traceparent {
            headers.insert("traceparent", traceparent.as_str());
        }
        if let Some(signature) = self.signature(position, &item.subject, &headers, payload) {
            headers.insert(SIGNATURE, signature.to_string());
        }
        headers
    }

    /// The headers of the stream's message at `position`, if a leader published it there. A copy of
    /// a leader's message fails too, because its id and signature name another position.
    pub fn verify(
        &self,
        position: u64,
        subject: &str,
        headers: &HeaderMap,
        payload: &[u8],
    ) -> Option<MessageHeaders> {
        let parsed = self.parse(subject, headers)?;
        let placed = headers.get(NATS_MESSAGE_ID)?.as_str() == message_id(&parsed.head, position);
        // `blake3::Hash` compares in constant time.
        let authentic = (self.signature(position, subject, headers, payload))
            .is_none_or(|signature| header::<blake3::Hash>(headers, SIGNATURE) == Some(signature));
        (placed && authentic).then_some(parsed)
    }

    /// What a message's headers claim, unchecked.
    pub fn headers_of(&self, message: &Message) -> Option<MessageHeaders> {
        self.parse(&message.subject, message.headers.as_ref()?)
    }

    fn parse(&self, subject: &str, headers: &HeaderMap) -> Option<MessageHeaders> {
        let (chunk, chunks) = text(headers, CHUNK).unwrap_or("1/1").split_once('/')?;
        Some(MessageHeaders {
            head: Head {
                journal: text(headers, JOURNAL)?.into(),
                epoch: header(headers, EPOCH)?,
                seq: header(headers, SEQ)?,
                hash: header(headers, HASH)?,
            },
            term: Timestamp(header(headers, TERM)?),
            is_snapshot: subject == self.snapshot_subject,
            chunk: chunk.parse().ok()?,
            chunks: chunks.parse().ok()?,
            format: header(headers, FORMAT_HEADER)?,
            continues: text(headers, CONTINUES).is_some(),
            is_json: text(headers, CONTENT_TYPE) == Some(JSON),
        })
    }

    fn signature(
        &self,
        position: u64,
        subject: &str,
        headers: &HeaderMap,
        payload: &[u8],
    ) -> Option<blake3::Hash> {
        let mut hasher = blake3::Hasher::new_keyed(self.key.as_ref()?);
        let values = SIGNED.map(|name| text(headers, name).unwrap_or_default());
        for line in [position.to_string().as_str(), subject].into_iter().chain(values) {
            hasher.update(line.as_bytes()).update(b"\n");
        }
        Some(hasher.update(payload).finalize())
    }
}

impl MessageHeaders {
    pub fn is_last_chunk(&self) -> bool {
        self.chunk == self.chunks
    }

    /// The event as its journal stored it, from the payloads of all its chunks.
    pub fn envelope(&self, payload: Vec<u8>) -> Option<Envelope> {
        let body = if self.is_json {
            hex::decode(serde_json::from_slice::<Sealed>(&payload).ok()?.sealed).ok()?
        } else {
            payload
        };
        let Head { journal, epoch, seq, hash } = self.head.clone();
        let Self { format, continues, .. } = *self;
        Some(Envelope { format, journal, epoch, seq, continues, hash, body })
    }
}

fn message_id(head: &Head, position: u64) -> String {
    format!("{position}-{:.16}", head.hash.to_string())
}

/// A cluster's name as one token of a subject.
fn token(name: Option<&str>) -> String {
    let name = name.filter(|name| !name.is_empty()).unwrap_or("default");
    name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.as_str())
}

fn header<T: FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    text(headers, name)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use plimsoll_event::{Actor, Event};
    use plimsoll_state::{Input, State};

    use super::*;

    fn wire(payload: PayloadFormat, secret: &str) -> Wire {
        let mut config = Config::default();
        config.runtime.nats_payload = payload;
        Wire::new(&config, Some(secret))
    }

    fn tick() -> Envelope {
        let tick = Input::Events(Actor::Daemon, vec![Event::Tick {}]);
        Head::genesis("j").seal(&State::default().accept(tick, Timestamp(1))).remove(0)
    }

    #[test]
    fn a_cluster_name_is_always_one_token() {
        for (name, want) in [
            (None, "default"),
            (Some(""), "default"),
            (Some("prod-1"), "prod-1"),
            (Some("a.b *>\r\n/é"), "a_b_______"),
        ] {
            assert_eq!(token(name), want);
        }
    }

    #[test]
    fn either_payload_gives_a_standby_the_stored_envelope() {
        for payload in [PayloadFormat::Msgpack, PayloadFormat::Json] {
            let wire = wire(payload, "secret");
            let item = wire.event(tick()).unwrap();
            assert_eq!(item.subject, "plimsoll.default.daemon.tick");
            let headers = wire.headers(&item, Timestamp(1), (1, 1), 7, &item.payload);
            let parsed = wire.verify(7, &item.subject, &headers, &item.payload).unwrap();
            assert_eq!(parsed.envelope(item.payload.to_vec()), Some(tick()));
        }
    }

    #[test]
    fn a_signature_covers_the_key_the_place_the_headers_and_the_payload() {
        let ours = wire(PayloadFormat::Msgpack, "secret");
        let item = ours.event(tick()).unwrap();
        let Item { subject, payload, .. } = &item;
        let headers = ours.headers(&item, Timestamp(1), (1, 1), 7, payload);
        let changed = |name, value: &str| {
            let mut headers = headers.clone();
            headers.insert(name, value);
            headers
        };
        let moved = changed("Nats-Msg-Id", &message_id(&item.head, 8));
        for (case, verified) in [
            ("key", wire(PayloadFormat::Msgpack, "other").verify(7, subject, &headers, payload)),
            ("place", ours.verify(8, subject, &moved, payload)),
            ("subject", ours.verify(7, &ours.snapshot_subject, &headers, payload)),
            ("term", ours.verify(7, subject, &changed(TERM, "2"), payload)),
            ("no signature", ours.verify(7, subject, &changed(SIGNATURE, ""), payload)),
            ("payload", ours.verify(7, subject, &headers, b"other")),
        ] {
            assert!(verified.is_none(), "{case}");
        }
    }
}
