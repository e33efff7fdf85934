//! Records as JSON. These functions are not generic, so serde's code for them is compiled once.

use plimsoll_model::Text;
use serde_json::Value;

use crate::{Event, Record};

/// What can be told of a record that this version cannot decode.
#[derive(Debug, PartialEq)]
pub struct UnknownEvent {
    /// Safe as one token of a NATS subject.
    pub name: Text,
    /// The whole record, as it was written.
    pub record: Value,
}

impl UnknownEvent {
    /// The name of the stand-in for a record that damage has taken.
    pub const LOST: &str = "lost";
}

impl Record {
    pub fn to_json(&self) -> Value {
        match &self.event {
            Event::Unknown(unknown) => unknown.record.clone(),
            _ => serde_json::to_value(self).expect("every known record can be encoded"),
        }
    }
}

impl Event {
    pub fn to_json(&self) -> Value {
        match self {
            Self::Unknown(unknown) => unknown.record["event"].clone(),
            _ => serde_json::to_value(self).expect("every known event can be encoded"),
        }
    }
}
