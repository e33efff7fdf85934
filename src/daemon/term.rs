//! One term as the leader: from `Started` to a stop, or to the loss of the lock.

use std::{future, sync::Arc, time::Duration};

use plimsoll_actors as actors;
use plimsoll_actors::{Clients, Clock, Context, JournalHandle, Writer};
use plimsoll_bus::{Broker, Deliveries, Publisher, StateReceiver, Subscriber, in_process};
use plimsoll_cluster::{Leadership, Permit};
use plimsoll_config::Settings;
use plimsoll_event::{Actor, Event};
use plimsoll_journal::{Checkpointer, Reader, Retention};
use plimsoll_model::Seq;
use plimsoll_provider::Provider;
use plimsoll_state::Input;
use plimsoll_telemetry::Reporter;
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{Daemon, DaemonError, election::LeaderState, reload::InForce, shadow};
use crate::http::api;

/// How long a clean stop waits for the calls that are under way.
const CALLS_GRACE: Duration = Duration::from_secs(5);
/// With the other graces, it stays within a pod's default of 30 s.
const RELEASE_GRACE: Duration = Duration::from_secs(15);
/// And then for each of the journal, the broker and the provider.
const CLOSE_GRACE: Duration = Duration::from_secs(3);

const FULL_DISK_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Term<'a> {
    pub daemon: &'a Daemon,
    pub provider: Arc<dyn Provider>,
    /// For settings that name no node.
    pub own_node: Option<String>,
    pub settings: watch::Receiver<InForce>,
}

enum End {
    Stop,
    Deposed,
    JournalFailed,
}

impl Term<'_> {
    pub async fn serve(mut self, leader: LeaderState) -> Result<(), DaemonError> {
        let LeaderState { journal, mut state, leadership } = leader;
        let daemon = self.daemon;
        let permit = leadership.as_ref().map_or_else(Permit::always, Leadership::permit);
        let reader = journal.reader();
        let clock = Clock::starting_at(state.now);
        let runtime = &daemon.config.runtime;
        journal.adopt(&mut state, Retention::of(runtime));
        let started = state.seq + 1;
        let before = (state.seq > 0).then(|| state.settings.clone());
        let reporter = (!daemon.config.settings.dry_run)
            .then(|| Arc::new(Reporter::start(daemon.cluster.clone(), runtime, permit.clone())));
        let (journal, committed) = Writer {
            journal,
            state,
            checkpointer: Checkpointer::new(Retention::of(runtime)),
            clock: clock.clone(),
            health: daemon.health.clone(),
            telemetry: daemon.telemetry.clone(),
            reporter: reporter.clone(),
            // A standby may have a disk with room.
            full_disk_patience: leadership.as_ref().map(|_| FULL_DISK_PATIENCE),
        }
        .start();
        let (deliveries, received) = self.subscribe(&reader, &committed);
        let (settings, rejection) = self.in_force();
        let opening =
            vec![Event::started(), self.configure(before.as_deref(), settings), rejection];
        journal.commit(Input::Events(Actor::Daemon, opening)).await.map_err(DaemonError::failed)?;

        let publisher = daemon.broker.as_ref().zip(received).map(|(broker, received)| {
            self.publish(broker, &reader, &committed, received, started, &permit)
        });
        self.serve_api(reader, committed.clone());
        daemon.telemetry.set_leader(true);
        self.start_actors(&journal, clock, permit, deliveries);
        actix::spawn(actors::tick(journal.clone(), committed.clone()));

        let end = self.await_end(&journal, &committed, leadership.as_ref()).await;
        if matches!(end, End::Stop) {
            self.wind_down(&journal, committed, publisher).await;
            if let Some(reporter) = reporter.and_then(Arc::into_inner) {
                reporter.stop().await;
            }
        }
        self.resign(end, leadership).await
    }

    /// Also returns the event that says whether the file is rejected. The journal drops it unless
    /// that is news.
    fn in_force(&mut self) -> (Settings, Event) {
        let InForce { mut settings, rejection } = self.settings.borrow_and_update().clone();
        settings.own_node = settings.own_node.or_else(|| self.own_node.clone());
        (settings, Event::ConfigRejected { message: rejection.map(Into::into) })
    }

    /// Tells the provider of new settings, and returns the event that tells the journal.
    fn configure(&self, before: Option<&Settings>, settings: Settings) -> Event {
        self.provider.reconfigure(&settings);
        let changes = before.map(|before| settings.changes_from(before)).unwrap_or_default();
        Event::Configured { settings: Arc::new(settings), changes }
    }

    fn serve_api(&self, reader: Reader, committed: StateReceiver) {
        let Daemon { config, telemetry, .. } = self.daemon;
        let runtime = &config.runtime;
        let saving = match config.settings.dry_run {
            true => shadow::start(reader.clone(), committed.clone(), telemetry.clone()),
            false => watch::channel(None).1,
        };
        match api::bind(&runtime.api_address, runtime.api_token_file.as_deref()) {
            Ok(listener) => {
                tracing::info!("the page is at http://{}", listener.address());
                tokio::spawn(listener.with_saving(saving).serve(reader, committed));
            }
            Err(error) => tracing::warn!("scaling without the page and its API: {error}"),
        }
    }

    /// Opens the bus to the actors. With a broker, it also returns how far the subscriber has read.
    fn subscribe(
        &self,
        reader: &Reader,
        committed: &StateReceiver,
    ) -> (Deliveries, Option<watch::Receiver<Seq>>) {
        let Some(broker) = &self.daemon.broker else {
            return (in_process(committed.clone()), None);
        };
        let subscriber = Subscriber::new(broker, reader.clone(), committed.clone());
        let received = subscriber.received();
        (subscriber.start(), Some(received))
    }

    fn start_actors(
        &self,
        journal: &JournalHandle,
        clock: Clock,
        permit: Permit,
        deliveries: Deliveries,
    ) {
        let daemon = self.daemon;
        let context = Context {
            journal: journal.clone(),
            clock,
            health: daemon.health.clone(),
            telemetry: daemon.telemetry.clone(),
            stopping: daemon.stopping.clone(),
        };
        let clients =
            Clients { cluster: daemon.cluster.clone(), provider: self.provider.clone(), permit };
        actors::start(context, clients, &daemon.config, deliveries);
    }

    fn publish(
        &self,
        broker: &Broker,
        reader: &Reader,
        committed: &StateReceiver,
        received: watch::Receiver<Seq>,
        started: Seq,
        permit: &Permit,
    ) -> JoinHandle<()> {
        let (published, mut progress) = watch::channel(started - 1);
        let telemetry = self.daemon.telemetry.clone();
        let mut head = committed.clone();
        telemetry.set_bus_lag(head.borrow().seq - (started - 1));
        tokio::spawn(async move {
            while tokio::select! {
                changed = head.changed() => changed.is_ok(),
                changed = progress.changed() => changed.is_ok(),
            } {
                telemetry.set_bus_lag(head.borrow().seq.saturating_sub(*progress.borrow()));
            }
        });
        let permit = permit.clone();
        let telemetry = self.daemon.telemetry.clone();
        let publisher = Publisher {
            broker: broker.clone(),
            reader: reader.clone(),
            committed: committed.clone(),
            started,
            is_leader: Box::new(move || permit.is_valid()),
            traceparent: Box::new(move |seq| telemetry.traceparent(seq)),
            published,
            received,
        };
        tokio::spawn(publisher.run())
    }

    /// Waits for the term to end, and journals each reload meanwhile.
    async fn await_end(
        &mut self,
        journal: &JournalHandle,
        committed: &StateReceiver,
        leadership: Option<&Leadership>,
    ) -> End {
        let daemon = self.daemon;
        let deposed = async {
            match leadership {
                Some(leadership) => leadership.lost().await,
                None => future::pending().await,
            }
        };
        let reloads = async {
            while self.settings.changed().await.is_ok() {
                let before = committed.borrow().settings.clone();
                let (settings, rejection) = self.in_force();
                let mut events = vec![rejection];
                if settings != *before {
                    events.push(self.configure(Some(&before), settings));
                }
                journal.commit(Input::Events(Actor::Daemon, events)).await.ok();
            }
            future::pending().await
        };
        tokio::select! {
            biased;
            () = deposed => End::Deposed,
            () = journal.closed() => End::JournalFailed,
            () = daemon.stop_requested() => End::Stop,
            never = reloads => never,
        }
    }

    /// Lets the calls under way finish, so that the next leader knows their outcomes, ends our holds,
    /// and closes the journal, the stream and the provider. The deciders have already stopped.
    async fn wind_down(
        &self,
        journal: &JournalHandle,
        mut committed: StateReceiver,
        publisher: Option<JoinHandle<()>>,
    ) {
        timeout(CALLS_GRACE, await_outcomes(journal, &mut committed)).await.ok();
        if timeout(RELEASE_GRACE, release_holds(journal, &mut committed)).await.is_err() {
            let state = committed.borrow().clone();
            let held = state.cluster.nodes.iter().filter(|(_, entry)| entry.node.is_held());
            let names: Vec<&str> = held.map(|(name, _)| &**name).collect();
            tracing::warn!("these nodes may stay held until the next start: {}", names.join(", "));
        }
        timeout(CLOSE_GRACE, journal.close()).await.ok();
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
        if let Some(leadership) = leadership
            && !matches!(end, End::Deposed)
        {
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

async fn await_outcomes(journal: &JournalHandle, committed: &mut StateReceiver) {
    // The last decisions may still be in the queue, and may hold intents.
    journal.flush().await.ok();
    committed.wait_for(|state| state.work.intents.is_empty()).await.ok();
}

/// No leader may follow for a long time, and a held node would be of no use meanwhile.
async fn release_holds(journal: &JournalHandle, committed: &mut StateReceiver) {
    let releases =
        |committed: &StateReceiver| plimsoll_decide::releases_on_stop(&committed.borrow());
    while !releases(committed).is_empty() {
        // Before a second try, this also lets the watch show the first.
        sleep(plimsoll_decide::SCHEDULER_LAG.0).await;
        journal.commit(Input::Events(Actor::NodegroupManager, releases(committed))).await.ok();
        await_outcomes(journal, committed).await;
    }
}
