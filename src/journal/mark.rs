//! The file that says how far the records had been synced. Without it, the loss of the last ones
//! would pass for a crash.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use super::{
    Head,
    files::{read_sound, replace, unless_absent},
    frame,
};

const FILE: &str = "synced";

pub(super) enum Reading {
    Sound(Head),
    Absent,
    /// The bare sequence number of format 1.
    Bare(u64),
    Damaged,
}

pub(super) struct Mark(File);

impl Mark {
    pub fn read(journal: &Path) -> io::Result<Reading> {
        let Some(bytes) = unless_absent(read_sound(&journal.join(FILE)))? else {
            return Ok(Reading::Absent);
        };
        if let Ok(number) = bytes[..].try_into() {
            return Ok(Reading::Bare(u64::from_be_bytes(number)));
        }
        let head = frame::gather(&[bytes]).find_map(|value| rmp_serde::from_slice(&value).ok());
        Ok(head.map_or(Reading::Damaged, Reading::Sound))
    }

    pub fn create(journal: &Path, head: &Head) -> io::Result<Self> {
        replace(&journal.join(FILE), &encode(head)).map(Self)
    }

    /// It is not synced itself: a mark that lags only says less.
    pub fn set(&self, head: &Head) -> io::Result<()> {
        self.0.write_all_at(&encode(head), 0)
    }
}

fn encode(head: &Head) -> Vec<u8> {
    let value = rmp_serde::to_vec(head).expect("every head can be encoded");
    frame::cut(head.seq, &value, value.len()).flatten().collect()
}
