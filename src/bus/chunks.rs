//! Joins the chunks of a payload that was too large for one message.

use std::mem;

use super::wire::MessageHeaders;

pub(super) struct Reassembler {
    payload: Vec<u8>,
    /// How many chunks `payload` holds.
    chunks: u64,
    bytes_max: usize,
}

impl Reassembler {
    pub fn new(bytes_max: usize) -> Self {
        Self { payload: Vec::new(), chunks: 0, bytes_max }
    }

    /// Returns the whole payload with its last chunk. A first chunk voids an unfinished payload,
    /// and any other chunk that is out of turn is ignored.
    pub fn push(&mut self, headers: &MessageHeaders, chunk: &[u8]) -> Option<Vec<u8>> {
        if headers.chunk == 1 {
            self.take();
        }
        if headers.chunk != self.chunks + 1 || self.payload.len() + chunk.len() > self.bytes_max {
            return None;
        }
        self.payload.extend_from_slice(chunk);
        self.chunks += 1;
        headers.is_last_chunk().then(|| self.take())
    }

    fn take(&mut self) -> Vec<u8> {
        self.chunks = 0;
        mem::take(&mut self.payload)
    }
}
