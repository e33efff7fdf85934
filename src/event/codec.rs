//! Records as bytes and as JSON.
//!
//! These functions are not generic, so serde's code for every event is compiled once, here. Other
//! crates call them in place of a serializer of their own.

use serde::Serialize;
use serde_json::Value;

use crate::{Event, Record};

pub type DecodeError = rmp_serde::decode::Error;

#[derive(Serialize)]
struct Body<'a> {
    format: u32,
    #[serde(flatten)]
    record: &'a Record,
}

impl Record {
    /// The record and the format's version, as one MessagePack map.
    pub fn encode(&self, format: u32) -> Vec<u8> {
        rmp_serde::to_vec_named(&Body { format, record: self })
            .expect("every record can be encoded")
    }

    #[inline(never)]
    pub fn decode(body: &[u8]) -> Result<Self, DecodeError> {
        rmp_serde::from_slice(body)
    }

    #[inline(never)]
    pub fn to_json(&self) -> Value {
        serde_json::to_value(self).expect("every record can be encoded")
    }
}

impl Event {
    #[inline(never)]
    pub fn to_json(&self) -> Value {
        serde_json::to_value(self).expect("every event can be encoded")
    }
}
