//! Copies the journal to the stream: each record once, and in order.
//!
//! Every message names the position that it must take, so the broker refuses one whose place someone
//! else's has taken. That is also the fence against a deposed leader.
//!
//! Naming the id of the message before would be stricter. But each replica checks that against its
//! own memory, so one that has restarted would refuse what the others store, for good.

use std::{sync::Arc, time::Duration};

use async_nats::{
    header::NATS_EXPECTED_LAST_SEQUENCE,
    jetstream::{
        context::{PublishAckFuture, PublishError, PublishErrorKind},
        stream::{RawMessageErrorKind, Stream},
    },
};
use futures::future::BoxFuture;
use plimsoll_journal::{JournalError, Reader, Snapshot};
use plimsoll_model::{Seq, Timestamp};
use plimsoll_state::{Link, State};
use tokio::{sync::watch, task::block_in_place};

use super::{
    Broker, BusError, StateReceiver,
    broker::TIMEOUT,
    wire::{Item, MessageHeaders},
};

/// How many messages, and how many bytes, may await their acknowledgements.
const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 1 << 20;
const CHUNK_BYTES_MAX: usize = 256 << 10;
const CHUNK_BYTES_MIN: usize = 256;
const HEADER_BYTES_MAX: usize = 1024;
/// The stream gets a snapshot for each such share of its limits, or for so many bytes.
const SNAPSHOT_STEPS: u32 = 8;
const SNAPSHOT_STEP_BYTES_MAX: u64 = 32 << 20;
/// How many strangers' messages a new leader looks through for the last of its journal's.
const LOOK_BACK: u64 = 10_000;
const RETRY: Duration = Duration::from_millis(250);

pub struct Publisher {
    pub broker: Broker,
    pub reader: Reader,
    /// The writer's states.
    pub committed: StateReceiver,
    /// The `Started` record of this leader.
    pub started: Seq,
    pub is_leader: Box<dyn Fn() -> bool + Send + Sync>,
    pub traceparent: Box<dyn Fn(Seq) -> Option<String> + Send + Sync>,
    /// The last record that the stream is known to hold.
    pub published: watch::Sender<Seq>,
    /// From [`Subscriber::received`](super::Subscriber::received).
    pub received: watch::Receiver<Seq>,
}

/// Where the stream ends, as far as this leader has sent.
struct Tail {
    position: u64,
    /// Whether this session sent the message at `position`.
    is_ours: bool,
    /// Whether the broker has just acknowledged a message, so that no stranger's was in the way.
    is_probed: bool,
    seq: Seq,
    unacknowledged: Vec<PublishAckFuture>,
    unacknowledged_bytes: usize,
    /// When the stream last got a snapshot from us, and how many bytes it has got since.
    snapshot: Option<(Timestamp, u64)>,
}

/// What a leader remembers from one session with the stream to the next.
#[derive(Default)]
struct Progress {
    has_sent: bool,
    /// The position of the last message that was acknowledged.
    acknowledged: Option<u64>,
    /// Where the stream ended when `published` was last set.
    flushed: Option<u64>,
    snapshot: Option<(Timestamp, u64)>,
    is_failing: bool,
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
    pub fn run(mut self) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut progress = Progress::default();
            while (self.is_leader)() {
                match self.session(&mut progress).await {
                    Ok(()) => return,
                    Err(error) if !std::mem::replace(&mut progress.is_failing, true) => {
                        // No warning before the first connection: the client logs it if that fails.
                        if progress.has_sent || self.broker.is_connected() {
                            tracing::warn!("the NATS stream is behind, and will catch up: {error}");
                            // The actors may be waiting, so the first retry is made at once.
                            continue;
                        }
                        progress.is_failing = false;
                    }
                    Err(error) => tracing::debug!("the NATS stream is still behind: {error}"),
                }
                tokio::time::sleep(RETRY).await;
            }
        })
    }

    async fn session(&mut self, progress: &mut Progress) -> Result<(), BusError> {
        let stream = self.broker.ensure_stream().await?;
        let (seq, afresh) = match self.locate(&stream, progress).await? {
            Resumption::After(seq) => (seq, false),
            Resumption::Afresh(seq) => (seq, true),
            Resumption::Deposed => {
                tracing::error!("a later leader is writing to the NATS stream: publishing no more");
                return Ok(());
            }
        };
        let mut tail = Tail {
            position: stream.cached_info().state.last_sequence,
            is_ours: false,
            is_probed: false,
            seq,
            unacknowledged: Vec::new(),
            unacknowledged_bytes: 0,
            snapshot: progress.snapshot,
        };
        progress.has_sent = true;
        if afresh && self.broker.is_signed() {
            let reader = &self.reader;
            let present = self.committed.borrow().clone();
            let snapshot = block_in_place(move || present.lend(|| reader.snapshot_at(seq)))?;
            self.send_snapshot(&mut tail, snapshot).await?;
        }
        loop {
            self.flush(&mut tail, progress).await?;
            let next = self.committed.wait_for(|state| state.seq > tail.seq).await;
            let Ok(state) = next.map(|state| Arc::clone(&state)) else { return Ok(()) };
            let last = state.seq;
            tail.is_probed = false;
            // Only a snapshot needs the state, which a long backlog would keep alive.
            let state = self.wants_snapshot(&tail, &state).then_some(state);
            for envelope in self.reader.envelopes(tail.seq + 1).take((last - tail.seq) as usize) {
                let envelope = envelope?;
                if envelope.is_lost() {
                    // Standbys get past the gap with the next snapshot, which this makes due.
                    (tail.seq, tail.snapshot) = (envelope.seq, None);
                    continue;
                }
                let mut item = self.broker.wire.event(envelope)?;
                item.traceparent = (self.traceparent)(item.head.seq);
                self.send(&mut tail, &item).await?;
                tail.seq = item.head.seq;
                if tail.position >= progress.flushed.unwrap_or(0) + WINDOW as u64 {
                    self.flush(&mut tail, progress).await?;
                }
            }
            if let Some(state) = state {
                let head = self.reader.head_at(last)?.ok_or(JournalError::Pruned { seq: last })?;
                self.send_snapshot(&mut tail, Snapshot { head, state: (*state).clone() }).await?;
            }
        }
    }

    /// Finds the last message of ours, behind any that strangers have published.
    async fn locate(&self, stream: &Stream, progress: &Progress) -> Result<Resumption, BusError> {
        let state = &stream.cached_info().state;
        let base = self.reader.base().head;
        let last = state.last_sequence;
        let floor = progress.acknowledged.filter(|&position| position <= last);
        let floor =
            floor.unwrap_or(last.saturating_sub(LOOK_BACK)).max(state.first_sequence).max(1);
        let is_new_journal = self.started == 1 && !progress.has_sent;
        if is_new_journal {
            return Ok(Resumption::Afresh(base.seq));
        }
        for position in (floor..=last).rev() {
            let Some(headers) = self.headers_at(stream, position).await? else { continue };
            let MessageHeaders { head, .. } = &headers;
            let is_later =
                self.broker.is_signed() && headers.term > self.committed.borrow().started;
            // Until we have published, a later term only means that the last leader's clock ran fast.
            if is_later && progress.acknowledged.is_some() {
                return Ok(Resumption::Deposed);
            } else if self.reader.contains(head)? {
                if self.is_interleaved(stream, progress, position).await? {
                    return Ok(Resumption::After(base.seq.max(*self.published.borrow())));
                }
                return Ok(match (headers.is_last_chunk(), headers.is_snapshot) {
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

    /// Whether someone else's message took the place of one that we sent since the last flush. The
    /// broker refuses only that one, and stores those that were already on their way behind it.
    async fn is_interleaved(
        &self,
        stream: &Stream,
        progress: &Progress,
        last_of_ours: u64,
    ) -> Result<bool, BusError> {
        let Some(flushed) = progress.flushed else { return Ok(false) };
        let term = self.committed.borrow().started;
        for position in flushed + 1..last_of_ours {
            if self.headers_at(stream, position).await?.is_none_or(|found| found.term != term) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn headers_at(
        &self,
        stream: &Stream,
        position: u64,
    ) -> Result<Option<MessageHeaders>, BusError> {
        match stream.get_raw_message(position).await {
            Ok(found) => {
                let wire = &self.broker.wire;
                Ok(wire.verify(position, &found.subject, &found.headers, &found.payload))
            }
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(BusError::broker(error)),
        }
    }

    /// The stream must always hold a snapshot for a new standby to start from.
    fn wants_snapshot(&self, tail: &Tail, state: &State) -> bool {
        let retention = self.broker.retention;
        let step = (retention.bytes / u64::from(SNAPSHOT_STEPS)).min(SNAPSHOT_STEP_BYTES_MAX);
        let is_due = |(at, bytes): (Timestamp, u64)| {
            bytes > 0
                && (bytes >= step || state.now.since(at).times(SNAPSHOT_STEPS) >= retention.age)
        };
        // Records queue behind a snapshot, and they come fastest while the cluster is first listed.
        let is_listing = state.cluster.link == Link::Unread;
        self.broker.is_signed() && tail.snapshot.is_none_or(|last| is_due(last) && !is_listing)
    }

    async fn send_snapshot(&self, tail: &mut Tail, snapshot: Snapshot) -> Result<(), BusError> {
        let mut payload = Vec::new();
        block_in_place(|| snapshot.write(&mut payload)).map_err(JournalError::from)?;
        self.send(tail, &self.broker.wire.snapshot(snapshot.head, payload)).await?;
        tail.snapshot = Some((self.committed.borrow().now, 0));
        Ok(())
    }

    async fn send(&self, tail: &mut Tail, item: &Item) -> Result<(), BusError> {
        let term = self.committed.borrow().started;
        let (allowed, needed) =
            (self.broker.client.max_payload(), HEADER_BYTES_MAX + CHUNK_BYTES_MIN);
        if allowed < needed {
            return Err(BusError::broker(format!(
                "its max_payload is {allowed} bytes, and must be at least {needed}"
            )));
        }
        let chunks = item.payload.chunks((allowed - HEADER_BYTES_MAX).min(CHUNK_BYTES_MAX));
        let count = chunks.len();
        for (index, chunk) in (1..).zip(chunks) {
            if tail.unacknowledged_bytes >= WINDOW_BYTES {
                tail.await_acknowledgements().await?;
            }
            if !(self.is_leader)() {
                return Err(BusError::broker("this process no longer leads"));
            }
            let position = tail.position + 1;
            let mut headers = self.broker.wire.headers(item, term, (index, count), position, chunk);
            headers.insert(NATS_EXPECTED_LAST_SEQUENCE, tail.position.to_string());
            let subject = item.subject.clone();
            let payload = item.payload.slice_ref(chunk);
            let sent = self.broker.context.publish_with_headers(subject, headers, payload).await?;
            tail.unacknowledged.push(sent);
            tail.unacknowledged_bytes += chunk.len();
            tail.position = position;
            tail.is_ours = true;
            // The first after a pause goes alone. If a stranger has published meanwhile, it is
            // refused, and nothing lands behind it out of order.
            if !std::mem::replace(&mut tail.is_probed, true) {
                tail.await_acknowledgements().await?;
            }
            if let Some((_, bytes)) = &mut tail.snapshot {
                *bytes += (chunk.len() + HEADER_BYTES_MAX / 2) as u64;
            }
        }
        Ok(())
    }

    /// Waits for the broker's acknowledgements, and for our own subscriber if it is far behind.
    async fn flush(&mut self, tail: &mut Tail, progress: &mut Progress) -> Result<(), BusError> {
        tail.await_acknowledgements().await?;
        self.published.send_replace(tail.seq);
        progress.flushed = Some(tail.position);
        if tail.is_ours {
            progress.acknowledged = Some(tail.position);
            progress.snapshot = tail.snapshot;
            if std::mem::take(&mut progress.is_failing) {
                tracing::info!("the NATS stream takes events again");
            }
        }
        // What the subscriber has not read waits in memory. It cannot hold us up for long, because
        // it turns to the journal when it gets nothing.
        self.received.wait_for(|&seq| seq + WINDOW as u64 >= tail.seq).await.ok();
        Ok(())
    }
}

impl Tail {
    async fn await_acknowledgements(&mut self) -> Result<(), BusError> {
        self.unacknowledged_bytes = 0;
        for sent in self.unacknowledged.drain(..) {
            let answer = tokio::time::timeout(TIMEOUT, sent).await.map_err(BusError::broker)?;
            // The broker did not store a duplicate, so the stream does not end where we think.
            if answer?.duplicate {
                return Err(BusError::Overtaken);
            }
        }
        Ok(())
    }
}

impl From<PublishError> for BusError {
    fn from(error: PublishError) -> Self {
        match error.kind() {
            PublishErrorKind::WrongLastSequence => Self::Overtaken,
            _ => Self::broker(error),
        }
    }
}
