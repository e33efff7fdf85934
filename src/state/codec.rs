//! A state as bytes. These functions are not generic, so serde's code for it is compiled once.

use std::io::{self, BufWriter, Write};

use plimsoll_model::{Seq, Timestamp};

use crate::State;

const BUFFER_BYTES: usize = 64 << 10;

impl State {
    /// Writes one MessagePack map.
    pub fn encode(&self, output: &mut dyn Write) -> io::Result<()> {
        let mut buffer = BufWriter::with_capacity(BUFFER_BYTES, output);
        rmp_serde::encode::write_named(&mut buffer, self).map_err(io::Error::other)?;
        buffer.flush()
    }

    #[inline(never)]
    pub fn decode(bytes: &[u8]) -> Result<Self, rmp_serde::decode::Error> {
        let mut state: Self = rmp_serde::from_slice(bytes)?;
        // Or it would pass for exact once this version has written it out again.
        if !state.is_exact() {
            state.logic = 0;
        }
        Ok(state)
    }

    /// Stands in for a snapshot that only another version can decode.
    pub fn blank(seq: Seq, now: Timestamp) -> Self {
        Self { seq, now, has_gaps: seq > 0, ..Self::default() }
    }
}
