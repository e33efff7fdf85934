//! Records and states as MessagePack.
//!
//! serde's code for them is the largest part of the build. The functions here are not generic, and
//! records and states share most of their types, so in one crate each is compiled once. Other crates
//! call these in place of a serializer of their own.

use std::{
    collections::BTreeMap,
    io::{self, BufReader, BufWriter, Read, Write},
    sync::Arc,
};

use plimsoll_event::{Actor, Event, Record, UnknownEvent};
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::State;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

const BUFFER_BYTES: usize = 64 << 10;
/// As JSON, a body can take 32 times its size. A larger one that is unknown shows only its name.
const SHOWN_BYTES_MAX: usize = 1 << 20;

#[derive(Serialize)]
struct Body<'a> {
    format: u32,
    #[serde(flatten)]
    record: &'a Record,
}

/// The fields that every version's records have.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    at: Timestamp,
    actor: String,
    event: BTreeMap<String, IgnoredAny>,
}

/// The record and the format's version, as one map.
pub fn encode_record(record: &Record, format: u32) -> Vec<u8> {
    rmp_serde::to_vec_named(&Body { format, record })
        .expect("an unknown event is copied as bytes, and every other can be encoded")
}

/// The body that stands in for a record which damage has taken. It decodes as an unknown event.
pub fn encode_lost(seq: Seq, at: Timestamp) -> Vec<u8> {
    let event = json!({UnknownEvent::LOST: {}});
    let record = json!({"seq": seq, "at": at, "actor": Actor::Daemon, "event": event});
    rmp_serde::to_vec_named(&record).expect("JSON can be encoded")
}

/// A body that makes no sense gives an [`Event::Unknown`]. Only its hash can tell whether a newer
/// version wrote it or it is damaged.
pub fn decode_record(seq: Seq, body: &[u8]) -> Record {
    rmp_serde::from_slice(body).unwrap_or_else(|_| unknown_record(seq, body))
}

fn unknown_record(seq: Seq, body: &[u8]) -> Record {
    let Outline { at, actor, event } = rmp_serde::from_slice(body).unwrap_or_default();
    let is_word = |name: &String| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
    };
    let name = event.into_keys().find(is_word).unwrap_or_else(|| "unknown".into());
    let shown = if body.len() <= SHOWN_BYTES_MAX { body } else { &[] };
    let stored: Value = rmp_serde::from_slice(shown).unwrap_or_default();
    let event = stored.get("event").cloned().unwrap_or_else(|| json!({&name: null}));
    let mut record = json!({"seq": seq, "at": at, "actor": actor, "event": event});
    if let Some(basis) = stored.get("basis") {
        record["basis"] = basis.clone();
    }
    let event = Event::Unknown(Arc::new(UnknownEvent { name: name.into(), record }));
    Record { seq, at, actor: actor.parse().unwrap_or(Actor::Daemon), basis: None, event }
}

/// Writes one map.
pub fn encode_state(state: &State, output: &mut dyn Write) -> io::Result<()> {
    let mut buffer = BufWriter::with_capacity(BUFFER_BYTES, output);
    rmp_serde::encode::write_named(&mut buffer, state).map_err(io::Error::other)?;
    buffer.flush()
}

/// It may read past the map's end. A large cluster's state is too large to hold as bytes too.
pub fn decode_state(input: &mut dyn Read) -> Result<State, rmp_serde::decode::Error> {
    let mut state: State = rmp_serde::from_read(BufReader::with_capacity(BUFFER_BYTES, input))?;
    // Or it would pass for exact once this version has written it out again.
    if !state.is_exact() {
        state.logic = 0;
    }
    Ok(state)
}
