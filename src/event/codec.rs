//! Records as bytes and as JSON.
//!
//! These functions are not generic, so serde's code for every event is compiled once, here. Other
//! crates call them in place of a serializer of their own.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_model::{Seq, Text, Timestamp};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{Actor, Event, Record};

/// What can be told of a record that this version cannot decode.
#[derive(Debug, PartialEq)]
pub struct UnknownEvent {
    /// Safe as one token of a NATS subject.
    pub name: Text,
    record: Value,
}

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

impl Record {
    /// The record and the format's version, as one MessagePack map.
    pub fn encode(&self, format: u32) -> Vec<u8> {
        rmp_serde::to_vec_named(&Body { format, record: self })
            .expect("an unknown event is copied as bytes, and every other can be encoded")
    }

    /// A body that makes no sense gives an [`Event::Unknown`]. Only its hash can tell whether a
    /// newer version wrote it or it is damaged.
    #[inline(never)]
    pub fn decode(seq: Seq, body: &[u8]) -> Self {
        rmp_serde::from_slice(body).unwrap_or_else(|_| Self::unknown(seq, body))
    }

    fn unknown(seq: Seq, body: &[u8]) -> Self {
        let Outline { at, actor, event } = rmp_serde::from_slice(body).unwrap_or_default();
        let is_word = |name: &String| {
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        let name = event.into_keys().find(is_word).unwrap_or_else(|| "unknown".into());
        let stored: Value = rmp_serde::from_slice(body).unwrap_or_default();
        let event = stored.get("event").cloned().unwrap_or_else(|| json!({&name: null}));
        let mut record = json!({"seq": seq, "at": at, "actor": actor, "event": event});
        if let Some(basis) = stored.get("basis") {
            record["basis"] = basis.clone();
        }
        let event = Event::Unknown(Arc::new(UnknownEvent { name: name.into(), record }));
        Self { seq, at, actor: actor.parse().unwrap_or(Actor::Daemon), basis: None, event }
    }

    #[inline(never)]
    pub fn to_json(&self) -> Value {
        match &self.event {
            Event::Unknown(unknown) => unknown.record.clone(),
            _ => serde_json::to_value(self).expect("every known record can be encoded"),
        }
    }
}

impl Event {
    #[inline(never)]
    pub fn to_json(&self) -> Value {
        match self {
            Self::Unknown(unknown) => unknown.record["event"].clone(),
            _ => serde_json::to_value(self).expect("every known event can be encoded"),
        }
    }
}
