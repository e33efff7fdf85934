//! The journal's one writer: a thread that folds what is handed in, and commits it in groups.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use plimsoll_bus::StateReceiver;
use plimsoll_event::{Actor, Record};
use plimsoll_journal::{Checkpointer, Journal, JournalError};
use plimsoll_model::Seq;
use plimsoll_state::{Input, State};
use plimsoll_telemetry::{Reporter, Telemetry};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use super::{Clock, Health};

/// How many events may wait. It is they that count, and not inputs, so that a slow disk makes
/// commits larger however small the watch's frames are.
const QUEUE_EVENTS: u32 = 4000;
/// What a page of a list counts as, and so does any larger input.
const INPUT_EVENTS_MAX: u32 = 250;
const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);
/// A commit takes no further input once it has this many records.
const COMMIT_RECORDS: usize = 1000;

enum Request {
    Append(Input, oneshot::Sender<Seq>, OwnedSemaphorePermit),
    Close(oneshot::Sender<()>),
}

/// Hands inputs to the writer, which takes them in order.
#[derive(Clone)]
pub struct JournalHandle {
    requests: mpsc::UnboundedSender<Request>,
    room: Arc<Semaphore>,
    committed: StateReceiver,
}

/// The journal takes no more: the daemon is stopping, or a write has failed.
#[derive(Debug, thiserror::Error)]
#[error("the journal cannot be written")]
pub struct Closed;

impl JournalHandle {
    /// Returns once the input is on disk, with the journal's last record.
    pub async fn commit(&self, input: Input) -> Result<Seq, Closed> {
        let (done, durable) = oneshot::channel();
        self.hand_in(input, done).await?;
        durable.await.map_err(|_| Closed)
    }

    /// Returns once all that was queued before is on disk, with the journal's last record.
    pub async fn flush(&self) -> Result<Seq, Closed> {
        self.commit(Input::Events(Actor::Daemon, Vec::new())).await
    }

    /// Returns once the input has its place in the queue.
    pub(super) async fn enqueue(&self, input: Input) -> Result<(), Closed> {
        self.hand_in(input, oneshot::channel().0).await
    }

    async fn hand_in(&self, input: Input, done: oneshot::Sender<Seq>) -> Result<(), Closed> {
        let weight = match &input {
            Input::Events(_, events) | Input::Decided(_, events) => {
                events.len().clamp(1, INPUT_EVENTS_MAX as usize) as u32
            }
            _ => INPUT_EVENTS_MAX,
        };
        let room = self.room.clone().acquire_many_owned(weight).await.map_err(|_| Closed)?;
        self.requests.send(Request::Append(input, done, room)).map_err(|_| Closed)
    }

    /// The last record that is on disk.
    pub(super) fn seq(&self) -> Seq {
        self.committed.borrow().seq
    }

    pub(super) fn is_open(&self) -> bool {
        !self.requests.is_closed()
    }

    pub async fn closed(&self) {
        self.requests.closed().await;
    }

    /// Commits what is queued, and lets go of the journal.
    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        if self.requests.send(Request::Close(done)).is_ok() {
            closed.await.ok();
        }
    }
}

pub struct Writer {
    pub journal: Journal,
    /// The fold of the journal.
    pub state: State,
    pub checkpointer: Checkpointer,
    pub clock: Clock,
    pub health: Health,
    pub telemetry: Telemetry,
    /// `None` in a dry run.
    pub reporter: Option<Arc<Reporter>>,
    /// How long a full volume is waited for before the journal closes. `None` is for ever.
    pub full_disk_patience: Option<Duration>,
}

impl Writer {
    /// Also returns the state after the newest durable commit.
    pub fn start(self) -> (JournalHandle, StateReceiver) {
        self.telemetry.observe(&[], &self.state);
        let (sender, requests) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(QUEUE_EVENTS as usize));
        let (committed, states) = watch::channel(Arc::new(self.state.clone()));
        thread::spawn(move || self.serve(requests, &committed));
        (JournalHandle { requests: sender, room, committed: states.clone() }, states)
    }

    fn serve(
        mut self,
        mut requests: mpsc::UnboundedReceiver<Request>,
        committed: &watch::Sender<Arc<State>>,
    ) {
        let mut closer = None;
        while closer.is_none()
            && let Some(first) = requests.blocking_recv()
        {
            let mut records = Vec::new();
            let mut waiting = Vec::new();
            let mut next = Some(first);
            while let Some(request) = next.take() {
                match request {
                    Request::Append(input, done, _room) => {
                        records.extend(self.state.accept(input, self.clock.now()));
                        waiting.push(done);
                    }
                    Request::Close(done) => closer = Some(done),
                }
                // Inputs that are not news add no record, and must not hold a commit back.
                if closer.is_none() && records.len().max(waiting.len()) < COMMIT_RECORDS {
                    next = requests.try_recv().ok();
                }
            }
            if let Err(error) = self.commit(&records, committed) {
                requests.close();
                tracing::error!("taking no further action until restarted: {error}");
                return self.health.journal_failed(error.to_string());
            }
            for done in waiting {
                done.send(self.state.seq).ok();
            }
        }
        // The closer is told by the drop of its channel, and must find the journal unlocked.
        drop((requests, self));
        drop(closer);
    }

    /// The journal has dropped what it can before it says that the volume is full.
    fn append(&mut self, records: &[Record]) -> Result<(), JournalError> {
        let mut full_since = None::<Instant>;
        while let Err(error) = self.journal.append(records) {
            let waited = full_since.map(|since| since.elapsed());
            let is_late =
                waited.zip(self.full_disk_patience).is_some_and(|(waited, most)| waited > most);
            if !error.is_full() || is_late {
                return Err(error);
            }
            if full_since.is_none() {
                tracing::error!("taking no action until the volume has room: {error}");
                self.health.journal_failed(error.to_string());
                full_since = Some(Instant::now());
            }
            thread::sleep(FULL_DISK_PAUSE);
        }
        if full_since.is_some() {
            tracing::info!("the volume has room again");
            self.health.journal_recovered();
        }
        Ok(())
    }

    fn commit(
        &mut self,
        records: &[Record],
        committed: &watch::Sender<Arc<State>>,
    ) -> Result<(), JournalError> {
        if records.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        self.append(records)?;
        self.telemetry.committed(began.elapsed());
        self.telemetry.set_journal_bytes(self.journal.bytes());
        // This comes first, because the publisher asks for each record's trace context.
        self.telemetry.observe(records, &self.state);
        committed.send_replace(Arc::new(self.state.clone()));
        if let Some(reporter) = &self.reporter {
            reporter.observe(records, &self.state);
        }
        self.health.committed(&self.state);
        self.checkpointer.tend(&self.journal, &self.state);
        Ok(())
    }
}
