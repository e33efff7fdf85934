//! Folds the records that arrive from the broker, and refuses whatever the journal does not hold.

use async_nats::Message;
use plimsoll_journal::{Head, Reader};
use plimsoll_model::Seq;
use plimsoll_state::State;

use super::{
    chunks::Reassembler,
    wire::{MessageHeaders, Wire},
};

/// Bounds what a stranger's chunks can make us hold. A larger record comes from the journal.
const PAYLOAD_BYTES_MAX: usize = 64 << 20;

pub(super) struct Fold<'a> {
    wire: &'a Wire,
    reader: &'a Reader,
    /// The hash chain up to `state`.
    head: Head,
    state: State,
    chunks: Reassembler,
}

impl<'a> Fold<'a> {
    /// Goes on from a committed state. `None` if the journal cannot give that state's hash.
    pub fn after(state: &State, wire: &'a Wire, reader: &'a Reader) -> Option<Self> {
        let head = reader.head_at(state.seq).ok()??;
        let chunks = Reassembler::new(PAYLOAD_BYTES_MAX);
        Some(Self { wire, reader, head, state: state.clone(), chunks })
    }

    pub fn seq(&self) -> Seq {
        self.head.seq
    }

    pub fn into_state(self) -> State {
        self.state
    }

    /// Returns whether the message was the next record, or a chunk of it. Duplicates, records
    /// after a gap and forgeries change nothing.
    pub fn take(&mut self, message: &Message) -> bool {
        let Some(headers) = self.wire.headers_of(message) else { return false };
        // Anyone can chain a record on, so the hash must be the one that the journal has.
        let is_next = headers.head.seq == self.head.seq + 1
            && self.reader.contains(&headers.head).unwrap_or(false);
        if !is_next {
            return false;
        }
        match self.chunks.push(&headers, &message.payload) {
            Some(payload) => self.apply(&headers, payload).is_some(),
            None => !headers.is_last_chunk(),
        }
    }

    fn apply(&mut self, headers: &MessageHeaders, payload: Vec<u8>) -> Option<()> {
        let envelope = headers.envelope(payload)?;
        // The hash is checked first, so that a stranger's bytes are never decoded as a record.
        let mut head = self.head.clone();
        head.admit(&envelope).ok()?;
        self.state.apply(&envelope.record().ok()?);
        self.head = head;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_config::{Config, PayloadFormat};
    use plimsoll_event::{Actor, Event};
    use plimsoll_journal::{Envelope, Journal};
    use plimsoll_model::Timestamp;
    use plimsoll_state::{Input, Link};
    use tempfile::TempDir;

    use super::*;

    fn lost(message: &str) -> Input {
        Input::Events(Actor::PodWatcher, vec![Event::ClusterLost { message: message.into() }])
    }

    /// The record as `count` messages.
    fn messages(wire: &Wire, envelope: &Envelope, count: usize) -> Vec<Message> {
        let item = wire.event(envelope.clone()).unwrap();
        let chunks = item.payload.chunks(item.payload.len().div_ceil(count));
        let message = |(index, chunk)| Message {
            subject: item.subject.as_str().into(),
            reply: None,
            payload: item.payload.slice_ref(chunk),
            headers: Some(wire.headers(&item, Timestamp(1), (index, count), 1, chunk)),
            status: None,
            description: None,
            length: 0,
        };
        (1..).zip(chunks).map(message).collect()
    }

    #[test]
    fn only_the_journals_next_record_is_folded() {
        for payload in [PayloadFormat::Msgpack, PayloadFormat::Json] {
            let mut config = Config::default();
            config.runtime.nats_payload = payload;
            let wire = Wire::new(&config, None);
            let dir = TempDir::new().unwrap();
            let (mut journal, start) = Journal::open(dir.path()).unwrap();
            let forged = journal.head().seal(&start.clone().accept(lost("forged"), Timestamp(1)));
            let mut state = start.clone();
            let mut records = state.accept(lost("genuine"), Timestamp(1));
            let tick = Input::Events(Actor::Daemon, vec![Event::Tick {}]);
            records.extend(state.accept(tick, Timestamp(2)));
            let genuine = journal.append(&records).unwrap();
            let altered = Envelope { body: forged[0].body.clone(), ..genuine[0].clone() };

            let whole = |envelope| messages(&wire, envelope, 1);
            let split = |order: &[usize]| {
                let chunks = messages(&wire, &genuine[0], 3);
                order.iter().map(|&index| chunks[index].clone()).collect()
            };
            let reader = journal.reader();
            let mut fold = Fold::after(&start, &wire, &reader).unwrap();
            for (case, arriving, want) in [
                ("a well-chained forgery", whole(&forged[0]), 0),
                ("another body under the genuine hash", whole(&altered), 0),
                ("a record after a gap", whole(&genuine[1]), 0),
                ("a chunk is lost", split(&[0, 2]), 0),
                ("a chunk comes twice", split(&[0, 1, 1, 2]), 1),
                ("a duplicate", whole(&genuine[0]), 1),
                ("the next record", whole(&genuine[1]), 2),
            ] {
                for message in &arriving {
                    fold.take(message);
                }
                assert_eq!((fold.seq(), fold.state.seq), (want, want), "{payload:?}: {case}");
            }
            assert_eq!(fold.into_state().cluster.link, Link::Lost("genuine".into()));
        }
    }
}
