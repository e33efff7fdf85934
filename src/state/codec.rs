//! A state as bytes. These functions are not generic, so serde's code for it is compiled once.

use std::io::{self, BufWriter, Write};

use plimsoll_event::DecodeError;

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
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        rmp_serde::from_slice(bytes)
    }
}
