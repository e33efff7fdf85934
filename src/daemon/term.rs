//! One term as the leader: from `Started` to a stop, or to the loss of the lock.

use std::{future, sync::Arc, time::Duration};

use plimsoll_actors as actors;
use plimsoll_actors::{Clock, JournalHandle, Links, Writer};
use plimsoll_bus as bus;
use plimsoll_bus::{Broker, Live, Publisher};
use plimsoll_cluster::{Leadership, Permit};
use plimsoll_config::Settings;
use plimsoll_event::{Actor, Event};
use plimsoll_journal::{Checkpointer, Reader, Retention};
use plimsoll_model::Seq;
use plimsoll_provider::Provider;
use plimsoll_state::Input;
use plimsoll_telemetry::Reporter;
use tokio::{sync::watch, task::JoinHandle, time::timeout};

use super::{Daemon, DaemonError, campaign::LeaderState};
use crate::http::api;

/// How long a clean stop waits for the calls that are under way.
const CALLS_GRACE: Duration = Duration::from_secs(5);
/// And then for each of the journal, the broker and the provider.
const CLOSE_GRACE: Duration = Duration::from_secs(3);

pub(super) struct Term<'a> {
    pub daemon: &'a Daemon,
    pub provider: Arc<dyn Provider>,
    /// For settings that name no node.
    pub own_node: Option<String>,
    pub settings: watch::Receiver<Settings>,
}

enum End {
    Stop,
    Deposed,
    JournalFailed,
}

impl Term<'_> {
    pub async fn serve(mut self, office: LeaderState) -> Result<(), DaemonError> {
        let (LeaderState { journal, state, leadership }, daemon) = (office, self.daemon);
        let permit = leadership.as_ref().map_or_else(Permit::always, Leadership::permit);
        let (reader, clock) = (journal.reader(), Clock::starting_at(state.now));
        let (runtime, started) = (&daemon.config.runtime, state.seq + 1);
        let reporter = (!daemon.config.settings.dry_run)
            .then(|| Arc::new(Reporter::start(daemon.cluster.clone(), runtime, permit.clone())));
        let (scribe, committed) = Writer {
            journal,
            state,
            checkpointer: Checkpointer::new(Retention::of(runtime)),
            clock: clock.clone(),
            pulse: daemon.pulse.clone(),
            telemetry: daemon.telemetry.clone(),
            reporter: reporter.clone(),
        }
        .start();
        let opening =
            vec![Event::Started { version: env!("CARGO_PKG_VERSION").into() }, self.configure()];
        scribe.commit(Input::Events(Actor::Daemon, opening)).await.map_err(DaemonError::failed)?;

        let (live, publisher) = match &daemon.broker {
            Some(broker) => (
                bus::deliver(broker, reader.clone(), committed.clone()),
                Some(self.publish(broker, &reader, &committed, started, &permit)),
            ),
            None => (committed.clone(), None),
        };
        self.serve_api(reader, committed.clone());
        daemon.telemetry.set_leader(true);
        let links = Links {
            scribe: scribe.clone(),
            live,
            clock,
            pulse: daemon.pulse.clone(),
            permit,
            telemetry: daemon.telemetry.clone(),
            cluster: daemon.cluster.clone(),
            provider: self.provider.clone(),
            stopping: daemon.stopping.clone(),
        };
        actors::start(&links, &daemon.config);

        let end = self.await_end(&scribe, leadership.as_ref()).await;
        if matches!(end, End::Stop) {
            self.wind_down(&scribe, committed, publisher).await;
            if let Some(reporter) = reporter.and_then(Arc::into_inner) {
                reporter.stop().await;
            }
        }
        self.resign(end, leadership).await
    }

    /// Tells the provider of the settings in force, and returns the event that tells the journal.
    fn configure(&mut self) -> Event {
        let mut settings = self.settings.borrow_and_update().clone();
        settings.own_node = settings.own_node.or_else(|| self.own_node.clone());
        self.provider.reconfigure(&settings);
        Event::Configured { settings: Arc::new(settings) }
    }

    fn serve_api(&self, reader: Reader, committed: Live) {
        let runtime = &self.daemon.config.runtime;
        match api::bind(&runtime.api_address, runtime.api_token_file.as_deref()) {
            Ok(listener) => {
                tracing::info!("the page is at http://{}", listener.address());
                tokio::spawn(listener.serve(reader, committed));
            }
            Err(error) => tracing::warn!("scaling without the page and its API: {error}"),
        }
    }

    fn publish(
        &self,
        broker: &Broker,
        reader: &Reader,
        committed: &Live,
        started: Seq,
        permit: &Permit,
    ) -> JoinHandle<()> {
        let (published, mut progress) = watch::channel(started - 1);
        let (telemetry, mut head) = (self.daemon.telemetry.clone(), committed.clone());
        telemetry.set_bus_lag(head.borrow().seq - (started - 1));
        tokio::spawn(async move {
            while tokio::select! {
                changed = head.changed() => changed.is_ok(),
                changed = progress.changed() => changed.is_ok(),
            } {
                telemetry.set_bus_lag(head.borrow().seq.saturating_sub(*progress.borrow()));
            }
        });
        let (permit, telemetry) = (permit.clone(), self.daemon.telemetry.clone());
        let publisher = Publisher {
            broker: broker.clone(),
            reader: reader.clone(),
            committed: committed.clone(),
            started,
            is_leader: Box::new(move || permit.is_valid()),
            traceparent: Box::new(move |seq| telemetry.traceparent(seq)),
            published,
        };
        tokio::spawn(publisher.run())
    }

    /// Journals each reload meanwhile.
    async fn await_end(&mut self, scribe: &JournalHandle, leadership: Option<&Leadership>) -> End {
        let daemon = self.daemon;
        let deposed = async {
            match leadership {
                Some(leadership) => leadership.lost().await,
                None => future::pending().await,
            }
        };
        let reloads = async {
            while self.settings.changed().await.is_ok() {
                scribe.commit(Input::Events(Actor::Daemon, vec![self.configure()])).await.ok();
            }
            future::pending().await
        };
        tokio::select! {
            biased;
            () = deposed => End::Deposed,
            () = scribe.closed() => End::JournalFailed,
            () = daemon.stop_requested() => End::Stop,
            never = reloads => never,
        }
    }

    /// The deciders have stopped. Outcomes that are journalled now need not be guessed later.
    async fn wind_down(
        &self,
        scribe: &JournalHandle,
        mut committed: Live,
        publisher: Option<JoinHandle<()>>,
    ) {
        let answered = async {
            // Whatever was decided last is in the queue before this.
            scribe.commit(Input::Events(Actor::Daemon, Vec::new())).await.ok();
            committed.wait_for(|state| state.work.intents.is_empty()).await.ok();
        };
        timeout(CALLS_GRACE, answered).await.ok();
        timeout(CLOSE_GRACE, scribe.close()).await.ok();
        if let Some(mut publisher) = publisher
            && timeout(CLOSE_GRACE, &mut publisher).await.is_err()
        {
            publisher.abort();
        }
        if !self.daemon.config.settings.dry_run {
            timeout(CLOSE_GRACE, self.provider.close()).await.ok();
        }
    }

    async fn resign(&self, end: End, leadership: Option<Leadership>) -> Result<(), DaemonError> {
        self.daemon.telemetry.set_leader(false);
        if let Some(leadership) = leadership.filter(|_| !matches!(end, End::Deposed)) {
            leadership.release().await;
        }
        match end {
            End::Stop => Ok(()),
            End::Deposed => Err(DaemonError::failed("lost the leader's lock, and stopped acting")),
            End::JournalFailed => {
                // The failing health check tells why, until the supervisor acts on it.
                self.daemon.stop_requested().await;
                Err(DaemonError::failed("the journal could not be written"))
            }
        }
    }
}
