//! Delivers each commit as it comes back from NATS, or from the journal if it does not.

use std::{pin::Pin, sync::Arc, time::Duration};

use async_nats::Message;
use futures::{
    StreamExt,
    stream::{self, BoxStream, Peekable},
};
use plimsoll_journal::Reader;
use plimsoll_model::Seq;
use plimsoll_state::State;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout_at},
};

use super::{Broker, Deliveries, Delivery, Source, StateReceiver, fold::Fold, wire::Wire};

/// How long the broker may bring nothing of a commit that is awaited.
const SILENCE_MAX: Duration = Duration::from_millis(250);
/// The same for a leader's first commit, which may have to wait for the stream to be created.
const FIRST_SILENCE_MAX: Duration = Duration::from_secs(1);
/// How long a delivery waits in all, for a broker that is slow but never silent.
const WAIT_MAX: Duration = Duration::from_secs(5);

pub struct Subscriber {
    wire: Arc<Wire>,
    reader: Reader,
    committed: StateReceiver,
    messages: Peekable<BoxStream<'static, Message>>,
    /// The writer's state at the last delivery. Each fold starts from it, and not from the fold
    /// before, so the actors' state shares all but the newest records with the writer's.
    base: Arc<State>,
    silence_max: Duration,
    /// When the last commit was made, if it was delivered from the journal and the broker has not
    /// caught up. No commit waits for the broker meanwhile.
    fallback: Option<Instant>,
    received: watch::Sender<Seq>,
}

impl Subscriber {
    /// It will deliver each commit from now on.
    pub fn new(broker: &Broker, reader: Reader, mut committed: StateReceiver) -> Self {
        let base = committed.borrow_and_update().clone();
        Self {
            wire: broker.wire.clone(),
            reader,
            committed,
            messages: subscribe(broker.clone()).peekable(),
            received: watch::Sender::new(base.seq),
            base,
            silence_max: FIRST_SILENCE_MAX,
            fallback: None,
        }
    }

    /// The last record that it no longer needs from the broker.
    pub fn received(&self) -> watch::Receiver<Seq> {
        self.received.subscribe()
    }

    /// Decodes in a task of its own, off the actors' thread.
    pub fn start(mut self) -> Deliveries {
        let (sender, mut deliveries) = mpsc::channel(1);
        tokio::spawn(async move {
            while let Some(commit) = self.next_commit().await
                && sender.send(self.deliver(commit).await).await.is_ok()
            {}
        });
        stream::poll_fn(move |context| deliveries.poll_recv(context)).boxed()
    }

    /// Meanwhile it drops the messages of commits that have been delivered.
    async fn next_commit(&mut self) -> Option<Arc<State>> {
        loop {
            let has_message = Pin::new(&mut self.messages).peek();
            tokio::select! {
                biased;
                changed = self.committed.changed() => {
                    changed.ok()?;
                    return Some(self.committed.borrow_and_update().clone());
                }
                _ = has_message => {}
            }
            // The message may belong to a commit that was made just now.
            if matches!(self.committed.has_changed(), Ok(false)) {
                let message = self.messages.next().await?;
                if self.has_caught_up(&message) {
                    tracing::info!("the actors get their records through NATS again");
                    self.fallback = None;
                }
            }
        }
    }

    /// Whether this ends the newest commit, and in time. A broker that delivers everything, but
    /// always too late, would otherwise be waited for again and again.
    fn has_caught_up(&self, message: &Message) -> bool {
        self.fallback.is_some_and(|committed| committed.elapsed() < SILENCE_MAX)
            && self.wire.headers_of(message).is_some_and(|headers| {
                headers.head.seq == self.base.seq
                    && headers.is_last_chunk()
                    && self.reader.contains(&headers.head).unwrap_or(false)
            })
    }

    async fn deliver(&mut self, commit: Arc<State>) -> Delivery {
        let began = Instant::now();
        let folded = if self.fallback.is_none() { self.fold_to(commit.seq).await } else { None };
        if folded.is_none() && self.fallback.is_none() {
            let waited = began.elapsed().as_millis();
            tracing::warn!(
                "NATS has not brought record {} after {waited} ms: the actors read the journal \
                 until it catches up",
                *self.received.borrow() + 1
            );
        }
        self.fallback = folded.is_none().then_some(began);
        self.silence_max = SILENCE_MAX;
        self.received.send_replace(commit.seq);
        let records = commit.seq - self.base.seq;
        self.base = commit.clone();
        match folded {
            Some(state) => Delivery { state: Arc::new(state), records, source: Source::Nats },
            None => Delivery { state: commit, records, source: Source::Journal },
        }
    }

    /// `None` if the broker does not bring every record up to `seq` in time.
    async fn fold_to(&mut self, seq: Seq) -> Option<State> {
        let mut fold = Fold::after(&self.base, &self.wire, &self.reader)?;
        let latest = Instant::now() + WAIT_MAX;
        let mut deadline = Instant::now() + self.silence_max;
        while fold.seq() < seq {
            let message = timeout_at(deadline, self.messages.next()).await.ok()??;
            if fold.take(&message) {
                deadline = latest.min(Instant::now() + self.silence_max);
                self.received.send_replace(fold.seq());
            }
            // The timeout never fires while messages are ready, as in a stranger's flood.
            if Instant::now() > deadline {
                break;
            }
        }
        (fold.seq() == seq).then(|| fold.into_state())
    }
}

/// A plain subscription, which is sooner than a JetStream consumer and survives the loss of the
/// stream. It never ends: without it, deliveries go on from the journal.
fn subscribe(broker: Broker) -> BoxStream<'static, Message> {
    let subscription = async move {
        let subscribed = broker.client.subscribe(broker.wire.event_subjects()).await;
        if let Err(error) = &subscribed {
            tracing::warn!("cannot subscribe to NATS, so the actors read the journal: {error}");
        }
        stream::iter(subscribed).flatten()
    };
    stream::once(subscription).flatten().chain(stream::pending()).boxed()
}
