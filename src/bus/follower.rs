//! Reads the signed stream into a standby's journal.

use std::time::{Duration, Instant};

use async_nats::jetstream::{
    Message,
    consumer::{AckPolicy, Consumer, DeliverPolicy, pull},
    stream::Stream,
};
use futures::{StreamExt, future::BoxFuture};
use plimsoll_journal::{Checkpointer, Head, Journal, JournalError, Snapshot};
use plimsoll_state::State;
use tokio::time::{sleep, timeout};

use super::{
    Broker, BusError, broker::TIMEOUT, chunks::Reassembler, replica::Replica, wire::MessageHeaders,
};

const BATCH: usize = 256;
const POLL: Duration = Duration::from_millis(250);
/// How long a new leader waits for a stream that does not answer, if a server is connected.
const TAKEOVER_WAIT: Duration = Duration::from_secs(8);
const TAKEOVER_WAIT_UNCONNECTED: Duration = Duration::from_secs(1);

/// Its calls block on the journal between messages. Only a journal that cannot be used is an error.
pub struct Follower {
    broker: Broker,
    replica: Replica,
    cursor: Option<Cursor>,
    chunks: Reassembler,
    last_warning: String,
    has_met_stranger: bool,
}

/// A consumer of our own, and how far it has got.
struct Cursor {
    consumer: Consumer<pull::Config>,
    delivered: u64,
    position: u64,
}

impl Follower {
    pub fn new(broker: Broker, journal: Journal, state: State, checkpointer: Checkpointer) -> Self {
        Self {
            broker,
            replica: Replica::new(journal, state, checkpointer),
            cursor: None,
            // Only signed chunks get there, and a snapshot is as large as the cluster.
            chunks: Reassembler::new(usize::MAX),
            last_warning: String::new(),
            has_met_stranger: false,
        }
    }

    /// Follows for as long as `standing_by` says.
    pub async fn follow(&mut self, standing_by: impl Fn() -> bool) -> Result<(), JournalError> {
        let mut announced = None;
        while standing_by() {
            let read = self.read().await;
            if self.tolerate(read)? == Some(true) {
                continue;
            }
            let Head { journal, epoch, seq, .. } = self.replica.reader().head();
            if self.cursor.is_some() && announced.replace(epoch) != Some(epoch) {
                tracing::info!("following journal {journal} in epoch {epoch}, from record {seq}");
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Reads to the stream's end, or as far as the broker allows, and gives the journal back.
    pub async fn take_over(mut self) -> Result<(Journal, State), JournalError> {
        let mut progressed = Instant::now();
        loop {
            let step = self.step_to_end().await;
            let wait_max =
                if self.broker.is_connected() { TAKEOVER_WAIT } else { TAKEOVER_WAIT_UNCONNECTED };
            match self.tolerate(step)? {
                Some(Step::AtEnd) => break,
                Some(Step::Advanced) => progressed = Instant::now(),
                _ if progressed.elapsed() < wait_max => sleep(POLL / 5).await,
                _ => {
                    tracing::warn!("taking over without having reached the NATS stream's end");
                    break;
                }
            }
        }
        Ok(self.replica.into_parts())
    }

    fn step_to_end(&mut self) -> BoxFuture<'_, Result<Step, BusError>> {
        Box::pin(async move {
            let Some(stream) = self.broker.find_stream().await? else { return Ok(Step::AtEnd) };
            let state = &stream.cached_info().state;
            let position = self.cursor.as_ref().map(|cursor| cursor.position);
            Ok(if state.messages == 0 || position >= Some(state.last_sequence) {
                Step::AtEnd
            } else if self.read().await? {
                Step::Advanced
            } else {
                Step::Stalled
            })
        })
    }

    /// Takes one batch in, and says whether there was any.
    fn read(&mut self) -> BoxFuture<'_, Result<bool, BusError>> {
        Box::pin(self.read_batch())
    }

    async fn read_batch(&mut self) -> Result<bool, BusError> {
        let mut cursor = match self.cursor.take() {
            Some(cursor) => cursor,
            None => {
                let Some(stream) = self.broker.find_stream().await? else { return Ok(false) };
                self.replica.forget_pending();
                Cursor::open(&stream, self.find_start(&stream).await?, String::new()).await?
            }
        };
        let fetched = cursor.fetch(|position, message| self.take(position, message)).await;
        self.replica.commit()?;
        let any = fetched?;
        self.cursor = Some(cursor);
        Ok(any)
    }

    /// The newest snapshot that our journal has been through or, failing that, the newest of all.
    async fn find_start(&self, stream: &Stream) -> Result<u64, BusError> {
        let reader = self.replica.reader();
        let mut shared = None;
        let mut newest = None;
        let mut note = |position: u64, message: &Message| {
            if let Some(headers) =
                self.verify(position, message).filter(MessageHeaders::is_last_chunk)
            {
                newest = Some((position + 1).saturating_sub(headers.chunks));
                if reader.contains(&headers.head)? {
                    shared = newest;
                }
            }
            Ok(())
        };
        let mut cursor = Cursor::open(stream, 1, self.broker.wire.snapshot_subject.clone()).await?;
        while cursor.fetch(&mut note).await? {}
        Ok(shared.or(newest).unwrap_or(1))
    }

    fn take(&mut self, position: u64, message: &Message) -> Result<(), BusError> {
        let Some(headers) = self.verify(position, message) else {
            if !std::mem::replace(&mut self.has_met_stranger, true) {
                tracing::warn!(position, "passing over NATS messages that our key did not sign");
            }
            return Ok(());
        };
        let Some(payload) = self.chunks.push(&headers, &message.payload) else { return Ok(()) };
        match self.apply(&headers, payload) {
            // A newer version may have written it.
            Err(
                error @ (JournalError::Damaged { .. }
                | JournalError::NewerFormat { .. }
                | JournalError::ForeignSnapshot { .. }),
            ) => {
                self.warn_once(format!("passing over what cannot be read: {error}"));
                Ok(())
            }
            result => Ok(result?),
        }
    }

    fn apply(&mut self, headers: &MessageHeaders, payload: Vec<u8>) -> Result<(), JournalError> {
        if !headers.is_snapshot {
            let Some(envelope) = headers.envelope(payload) else { return Ok(()) };
            self.replica.take_event(envelope, headers.term)
        } else if self.replica.wants_snapshot(&headers.head, headers.term)? {
            self.replica.take_snapshot(Snapshot::read(payload.as_slice())?)
        } else {
            Ok(())
        }
    }

    fn verify(&self, position: u64, message: &Message) -> Option<MessageHeaders> {
        let headers = message.headers.as_ref()?;
        self.broker.wire.verify(position, &message.subject, headers, &message.payload)
    }

    /// Logs an error of the broker and goes on. An error of the journal is returned.
    fn tolerate<T>(&mut self, result: Result<T, BusError>) -> Result<Option<T>, JournalError> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(BusError::Journal(error)) => return Err(error),
            // The connection reports its own troubles.
            Err(error) if self.broker.is_connected() => self.warn_once(error.to_string()),
            Err(_) => {}
        }
        Ok(None)
    }

    fn warn_once(&mut self, warning: String) {
        if self.last_warning != warning {
            tracing::warn!("following the NATS stream: {warning}");
            self.last_warning = warning;
        }
    }
}

enum Step {
    AtEnd,
    Advanced,
    Stalled,
}

impl Cursor {
    async fn open(stream: &Stream, start: u64, subject: String) -> Result<Self, BusError> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: start },
            filter_subject: subject,
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(30),
            memory_storage: true,
            num_replicas: 1,
            ..Default::default()
        };
        let consumer = stream.create_consumer(config).await.map_err(BusError::broker)?;
        Ok(Self { consumer, delivered: 0, position: start.saturating_sub(1) })
    }

    /// Passes each message that is ready to `take`, and says whether there was any.
    async fn fetch(
        &mut self,
        mut take: impl FnMut(u64, &Message) -> Result<(), BusError>,
    ) -> Result<bool, BusError> {
        let before = self.delivered;
        let request = timeout(TIMEOUT, self.consumer.fetch().max_messages(BATCH).messages());
        let mut batch = request.await.map_err(BusError::broker)?.map_err(BusError::broker)?;
        while let Some(message) = timeout(TIMEOUT, batch.next()).await.map_err(BusError::broker)? {
            let message = message.map_err(BusError::broker)?;
            let info = message.info().map_err(BusError::broker)?;
            if info.consumer_sequence != self.delivered + 1 {
                return Err(BusError::broker("a message was lost on its way"));
            }
            self.delivered = info.consumer_sequence;
            self.position = info.stream_sequence;
            take(self.position, &message)?;
        }
        Ok(self.delivered > before)
    }
}
