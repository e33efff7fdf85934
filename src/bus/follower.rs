//! Reads the signed stream into a standby's journal.

use std::time::{Duration, Instant};

use async_nats::jetstream::{
    Message,
    consumer::{AckPolicy, Consumer, DeliverPolicy, pull},
    stream::Stream,
};
use futures::StreamExt;
use plimsoll_journal::{Checkpointer, Head, Journal, JournalError, Snapshot};
use plimsoll_state::State;
use tokio::time::{sleep, timeout};

use super::{Broker, Interruption, broker::TIMEOUT, replica::Replica, wire::Label};

const BATCH: usize = 256;
const POLL: Duration = Duration::from_millis(250);
/// How long a new leader waits for a stream that does not answer, if a server is connected.
const PATIENCE: Duration = Duration::from_secs(8);
const PATIENCE_UNCONNECTED: Duration = Duration::from_secs(1);

/// Its calls block on the journal between messages. Only a journal that cannot be used is an error.
pub struct Follower {
    broker: Broker,
    replica: Replica,
    cursor: Option<Cursor>,
    /// The chunks so far of the event or snapshot that is arriving.
    partial: Vec<u8>,
    /// The last trouble that was logged.
    trouble: String,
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
            partial: Vec::new(),
            trouble: String::new(),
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
            let patience = if self.broker.is_connected() { PATIENCE } else { PATIENCE_UNCONNECTED };
            match self.tolerate(step)? {
                Some(Step::AtEnd) => break,
                Some(Step::Advanced) => progressed = Instant::now(),
                _ if progressed.elapsed() < patience => sleep(POLL / 5).await,
                _ => {
                    tracing::warn!("taking over without having reached the NATS stream's end");
                    break;
                }
            }
        }
        Ok(self.replica.into_parts())
    }

    async fn step_to_end(&mut self) -> Result<Step, Interruption> {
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
    }

    /// Takes one batch in, and says whether there was any.
    async fn read(&mut self) -> Result<bool, Interruption> {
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
    async fn find_start(&self, stream: &Stream) -> Result<u64, Interruption> {
        let (mut shared, mut newest, reader) = (None, None, self.replica.reader());
        let mut note = |position: u64, message: &Message| {
            if let Some(label) = self.verify(position, message).filter(Label::is_last_chunk) {
                newest = Some((position + 1).saturating_sub(label.chunks));
                if reader.contains(&label.head)? {
                    shared = newest;
                }
            }
            Ok(())
        };
        let mut cursor = Cursor::open(stream, 1, self.broker.wire.snapshot_subject.clone()).await?;
        while cursor.fetch(&mut note).await? {}
        Ok(shared.or(newest).unwrap_or(1))
    }

    fn take(&mut self, position: u64, message: &Message) -> Result<(), Interruption> {
        let Some(label) = self.verify(position, message) else {
            if !std::mem::replace(&mut self.has_met_stranger, true) {
                tracing::warn!(position, "passing over NATS messages that our key did not sign");
            }
            return Ok(());
        };
        if label.chunk == 1 {
            self.partial.clear();
        }
        self.partial.extend_from_slice(&message.payload);
        if !label.is_last_chunk() {
            return Ok(());
        }
        let payload = std::mem::take(&mut self.partial);
        match self.apply(&label, payload) {
            // As when its first chunks have expired, or a newer version wrote it.
            Err(error @ (JournalError::Damaged { .. } | JournalError::NewerFormat { .. })) => {
                self.complain(format!("passing over what cannot be read: {error}"));
                Ok(())
            }
            result => Ok(result?),
        }
    }

    fn apply(&mut self, label: &Label, payload: Vec<u8>) -> Result<(), JournalError> {
        if !label.is_snapshot {
            let Some(envelope) = label.envelope(payload) else { return Ok(()) };
            self.replica.take_event(envelope, label.term)
        } else if self.replica.wants_snapshot(&label.head, label.term)? {
            self.replica.take_snapshot(Snapshot::read(payload.as_slice())?)
        } else {
            Ok(())
        }
    }

    fn verify(&self, position: u64, message: &Message) -> Option<Label> {
        let headers = message.headers.as_ref()?;
        self.broker.wire.verify(position, &message.subject, headers, &message.payload)
    }

    fn tolerate<T>(&mut self, result: Result<T, Interruption>) -> Result<Option<T>, JournalError> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(Interruption::Journal(error)) => return Err(error),
            // The connection reports its own troubles.
            Err(error) if self.broker.is_connected() => self.complain(error.to_string()),
            Err(_) => {}
        }
        Ok(None)
    }

    fn complain(&mut self, trouble: String) {
        if self.trouble != trouble {
            tracing::warn!("following the NATS stream: {trouble}");
            self.trouble = trouble;
        }
    }
}

enum Step {
    AtEnd,
    Advanced,
    Stalled,
}

impl Cursor {
    async fn open(stream: &Stream, start: u64, subject: String) -> Result<Self, Interruption> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: start },
            filter_subject: subject,
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(30),
            memory_storage: true,
            num_replicas: 1,
            ..Default::default()
        };
        let consumer = stream.create_consumer(config).await.map_err(Interruption::broker)?;
        Ok(Self { consumer, delivered: 0, position: start.saturating_sub(1) })
    }

    /// Passes each message that is ready to `take`, and says whether there was any.
    async fn fetch(
        &mut self,
        mut take: impl FnMut(u64, &Message) -> Result<(), Interruption>,
    ) -> Result<bool, Interruption> {
        let before = self.delivered;
        let request = timeout(TIMEOUT, self.consumer.fetch().max_messages(BATCH).messages());
        let mut batch =
            request.await.map_err(Interruption::broker)?.map_err(Interruption::broker)?;
        while let Some(message) =
            timeout(TIMEOUT, batch.next()).await.map_err(Interruption::broker)?
        {
            let message = message.map_err(Interruption::broker)?;
            let info = message.info().map_err(Interruption::broker)?;
            if info.consumer_sequence != self.delivered + 1 {
                return Err(Interruption::broker("a message was lost on its way"));
            }
            (self.delivered, self.position) = (info.consumer_sequence, info.stream_sequence);
            take(self.position, &message)?;
        }
        Ok(self.delivered > before)
    }
}
