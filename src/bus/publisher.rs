//! Copies the journal to the stream: each record once, and in order.
//!
//! Every message names the one that must be before it, so the broker refuses whatever follows a
//! message of someone else's. That is also the fence against a deposed leader.

use std::{sync::Arc, time::Duration};

use async_nats::{
    header::{NATS_EXPECTED_LAST_MESSAGE_ID, NATS_EXPECTED_LAST_SEQUENCE},
    jetstream::{
        context::{PublishAckFuture, PublishError, PublishErrorKind},
        stream::{RawMessageErrorKind, Stream},
    },
};
use plimsoll_journal::{JournalError, Reader, Snapshot};
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::State;
use tokio::{sync::watch, task::block_in_place};

use super::{
    Broker, Interruption, Live,
    broker::TIMEOUT,
    wire::{Item, Label, message_id},
};

/// How many messages, and how many bytes, may await their acknowledgements.
const WINDOW: usize = 256;
const WINDOW_BYTES: usize = 2 << 20;
const CHUNK_BYTES_MAX: usize = 256 << 10;
const HEADER_BYTES_MAX: usize = 1024;
/// How many strangers' messages a new leader looks through for the last of its journal's.
const LOOK_BACK: u64 = 10_000;
const RETRY: Duration = Duration::from_millis(250);

pub struct Publisher {
    pub broker: Broker,
    pub reader: Reader,
    /// The writer's states.
    pub committed: Live,
    /// The `Started` record of this leader.
    pub started: Seq,
    pub is_leader: Box<dyn Fn() -> bool + Send + Sync>,
    pub traceparent: Box<dyn Fn(Seq) -> Option<String> + Send + Sync>,
    /// The last record that the stream is known to hold.
    pub published: watch::Sender<Seq>,
}

/// Where the stream ends, as far as this leader has sent.
struct Tail {
    position: u64,
    /// The id of the message at `position`, if this session sent it.
    id: Option<String>,
    seq: Seq,
    unacknowledged: Vec<PublishAckFuture>,
    unacknowledged_bytes: usize,
    /// When the stream last got a snapshot from us, and how many bytes it has got since.
    snapshot: Option<(Timestamp, u64)>,
}

/// What a leader remembers from one session with the stream to the next.
#[derive(Default)]
struct Memory {
    has_sent: bool,
    /// The position of the last message that was acknowledged.
    acknowledged: Option<u64>,
    snapshot: Option<(Timestamp, u64)>,
    in_trouble: bool,
}

enum Resumption {
    /// The stream holds this history up to here.
    After(Seq),
    /// It does not, so standbys need the state here.
    Afresh(Seq),
    Deposed,
}

impl Publisher {
    /// Runs until the journal closes and all of it is out, or until this process no longer leads.
    pub async fn run(mut self) {
        let mut memory = Memory::default();
        while (self.is_leader)() {
            match self.session(&mut memory).await {
                Ok(()) => return,
                Err(error) if !std::mem::replace(&mut memory.in_trouble, true) => {
                    // A first connection takes a moment, and a failed one is reported as such.
                    if memory.has_sent || self.broker.is_connected() {
                        tracing::warn!("the NATS stream is behind, and will catch up: {error}");
                    } else {
                        memory.in_trouble = false;
                    }
                }
                Err(error) => tracing::debug!("the NATS stream is still behind: {error}"),
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn session(&mut self, memory: &mut Memory) -> Result<(), Interruption> {
        let stream = self.broker.ensure_stream().await?;
        let (seq, afresh) = match self.locate(&stream, memory).await? {
            Resumption::After(seq) => (seq, false),
            Resumption::Afresh(seq) => (seq, true),
            Resumption::Deposed => {
                tracing::error!("a later leader is writing to the NATS stream: publishing no more");
                return Ok(());
            }
        };
        let mut tail = Tail {
            position: stream.cached_info().state.last_sequence,
            id: None,
            seq,
            unacknowledged: Vec::new(),
            unacknowledged_bytes: 0,
            snapshot: memory.snapshot,
        };
        memory.has_sent = true;
        if afresh && self.broker.is_signed() {
            let snapshot = block_in_place(|| self.reader.snapshot_at(seq))?;
            self.send_snapshot(&mut tail, snapshot).await?;
        }
        loop {
            self.settle(&mut tail, memory).await?;
            let next = self.committed.wait_for(|state| state.seq > tail.seq).await;
            let Ok(state) = next.map(|state| Arc::clone(&state)) else { return Ok(()) };
            // Only a snapshot needs the state, which a long backlog would keep alive.
            let (last, state) = (state.seq, Some(state).filter(|s| self.wants_snapshot(&tail, s)));
            for envelope in self.reader.envelopes(tail.seq + 1).take((last - tail.seq) as usize) {
                let mut item = self.broker.wire.event(envelope?)?;
                item.traceparent = (self.traceparent)(item.head.seq);
                self.send(&mut tail, &item).await?;
                tail.seq = item.head.seq;
                if tail.unacknowledged.len() >= WINDOW {
                    self.settle(&mut tail, memory).await?;
                }
            }
            if let Some(state) = state {
                let head = self.reader.head_at(last)?.ok_or(JournalError::Pruned { seq: last })?;
                self.send_snapshot(&mut tail, Snapshot { head, state: (*state).clone() }).await?;
            }
        }
    }

    /// Finds the last message of ours, behind any that strangers have published.
    async fn locate(&self, stream: &Stream, memory: &Memory) -> Result<Resumption, Interruption> {
        let (state, base) = (&stream.cached_info().state, self.reader.base().head);
        let last = state.last_sequence;
        let floor = memory.acknowledged.filter(|&position| position <= last);
        let floor =
            floor.unwrap_or(last.saturating_sub(LOOK_BACK)).max(state.first_sequence).max(1);
        let is_new_journal = self.started == 1 && !memory.has_sent;
        for position in (floor..=last).rev().take_while(|_| !is_new_journal) {
            let Some(label) = self.label_at(stream, position).await? else { continue };
            let Label { head, .. } = &label;
            let is_later = self.broker.is_signed() && label.term > self.committed.borrow().started;
            // A later term before our first message is only a predecessor's fast clock.
            if is_later && memory.acknowledged.is_some() {
                return Ok(Resumption::Deposed);
            } else if self.reader.contains(head)? {
                return Ok(match (label.is_last_chunk(), label.is_snapshot) {
                    (true, _) => Resumption::After(head.seq),
                    (false, true) => Resumption::Afresh(head.seq),
                    (false, false) => Resumption::After(head.seq.saturating_sub(1)),
                });
            } else if head.journal == base.journal && head.seq < base.seq {
                break;
            } else if self.broker.is_signed() {
                let fork = if head.journal == base.journal { self.started - 1 } else { 0 };
                return Ok(Resumption::Afresh(fork.max(base.seq)));
            }
        }
        Ok(Resumption::Afresh(base.seq))
    }

    async fn label_at(
        &self,
        stream: &Stream,
        position: u64,
    ) -> Result<Option<Label>, Interruption> {
        match stream.get_raw_message(position).await {
            Ok(found) => {
                let wire = &self.broker.wire;
                Ok(wire.verify(position, &found.subject, &found.headers, &found.payload))
            }
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(Interruption::broker(error)),
        }
    }

    /// The stream must always hold a snapshot for a new standby to start from.
    fn wants_snapshot(&self, tail: &Tail, state: &State) -> bool {
        let is_due = |(at, bytes)| self.broker.retention.wants_snapshot(bytes, state.now.since(at));
        self.broker.is_signed() && tail.snapshot.is_none_or(is_due)
    }

    async fn send_snapshot(&self, tail: &mut Tail, snapshot: Snapshot) -> Result<(), Interruption> {
        let mut payload = Vec::new();
        block_in_place(|| snapshot.write(&mut payload)).map_err(JournalError::from)?;
        self.send(tail, &self.broker.wire.snapshot(snapshot.head, payload)).await?;
        tail.snapshot = Some((self.committed.borrow().now, 0));
        Ok(())
    }

    async fn send(&self, tail: &mut Tail, item: &Item) -> Result<(), Interruption> {
        let term = self.committed.borrow().started;
        let room = self.broker.client.max_payload().saturating_sub(HEADER_BYTES_MAX);
        let chunks = item.payload.chunks(room.clamp(1, CHUNK_BYTES_MAX));
        let count = chunks.len();
        for (index, chunk) in (1..).zip(chunks) {
            if tail.unacknowledged_bytes >= WINDOW_BYTES {
                tail.await_acknowledgements().await?;
            }
            if !(self.is_leader)() {
                return Err(Interruption::broker("this process no longer leads"));
            }
            let position = tail.position + 1;
            let mut headers = self.broker.wire.headers(item, term, (index, count), position, chunk);
            // A position alone would let the second message in once a stranger's had taken the
            // place of the first.
            match tail.id.replace(message_id(&item.head, position)) {
                Some(id) => headers.insert(NATS_EXPECTED_LAST_MESSAGE_ID, id),
                None => headers.insert(NATS_EXPECTED_LAST_SEQUENCE, tail.position.to_string()),
            }
            let (subject, payload) = (item.subject.clone(), item.payload.slice_ref(chunk));
            let sent = self.broker.context.publish_with_headers(subject, headers, payload).await?;
            tail.unacknowledged.push(sent);
            tail.unacknowledged_bytes += chunk.len();
            tail.position = position;
            if let Some((_, bytes)) = &mut tail.snapshot {
                *bytes += (chunk.len() + HEADER_BYTES_MAX / 2) as u64;
            }
        }
        Ok(())
    }

    async fn settle(&self, tail: &mut Tail, memory: &mut Memory) -> Result<(), Interruption> {
        tail.await_acknowledgements().await?;
        self.published.send_replace(tail.seq);
        if tail.id.is_some() {
            (memory.acknowledged, memory.snapshot) = (Some(tail.position), tail.snapshot);
            if std::mem::take(&mut memory.in_trouble) {
                tracing::info!("the NATS stream takes events again");
            }
        }
        Ok(())
    }
}

impl Tail {
    async fn await_acknowledgements(&mut self) -> Result<(), Interruption> {
        self.unacknowledged_bytes = 0;
        for sent in self.unacknowledged.drain(..) {
            let answer = tokio::time::timeout(TIMEOUT, sent).await.map_err(Interruption::broker)?;
            // A message that the broker only remembers having had is not at the stream's end.
            if answer?.duplicate {
                return Err(Interruption::Overtaken);
            }
        }
        Ok(())
    }
}

impl From<PublishError> for Interruption {
    fn from(error: PublishError) -> Self {
        match error.kind() {
            PublishErrorKind::WrongLastMessageId | PublishErrorKind::WrongLastSequence => {
                Self::Overtaken
            }
            _ => Self::broker(error),
        }
    }
}
