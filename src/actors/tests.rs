//! Supervision, with a real journal, a cloud that panics on demand and a cluster that is silent.

use std::{
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use plimsoll_bus::{StateReceiver, in_process};
use plimsoll_cluster::Permit;
use plimsoll_config::Config;
use plimsoll_decide::{Decision, View};
use plimsoll_event::{Action, Actor, Decider, Event, Outcome};
use plimsoll_journal::{Checkpointer, Journal, Reader, Retention};
use plimsoll_model::{FailureClass, GroupId, Node, Observation, Seq};
use plimsoll_provider::{CloudError, Provider, Victim};
use plimsoll_state::Input;
use plimsoll_telemetry::Telemetry;
use tempfile::TempDir;
use tokio::{
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};

use super::{
    Clients, Clock, Context, Health, Writer, decider::DeciderRunner, dispatch::ViewSender,
    supervision::TaskError,
};

struct Cloud {
    /// Makes every poll panic.
    is_broken: AtomicBool,
    is_throttling: AtomicBool,
    poll_gap: Mutex<Duration>,
    polls: AtomicUsize,
    orders: AtomicUsize,
    /// An order is answered when it gets a permit. One for the group `bug` panics.
    answers: Semaphore,
}

#[async_trait]
impl Provider for Cloud {
    async fn observe(&self, _: &[Arc<Node>]) -> Result<Observation, CloudError> {
        assert!(!self.is_broken.load(SeqCst), "a bug in the poll");
        self.polls.fetch_add(1, SeqCst);
        if self.is_throttling.load(SeqCst) {
            return Err(CloudError::refused(FailureClass::Throttled, "slow down"));
        }
        Ok(Observation::default())
    }

    fn poll_gap_min(&self) -> Duration {
        *self.poll_gap.lock()
    }

    async fn grow(&self, group: &GroupId, _: u32, _: u32) -> Result<(), CloudError> {
        self.orders.fetch_add(1, SeqCst);
        assert!(*group != GroupId::from("bug"), "a bug in the order");
        self.answers.acquire().await.unwrap().forget();
        Ok(())
    }

    async fn cancel(&self, _: &GroupId, _: u32, _: u32) -> Result<(), CloudError> {
        Err(CloudError::misconfigured("nothing is to be cancelled"))
    }

    async fn remove(&self, _: &GroupId, _: &[Victim]) -> Result<(), CloudError> {
        Err(CloudError::misconfigured("nothing is to be removed"))
    }
}

struct Fixture {
    context: Context,
    committed: StateReceiver,
    reader: Reader,
    /// The API server. It never accepts a connection.
    listener: TcpListener,
    _stop: watch::Sender<bool>,
    _dir: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let runtime = Config::default().runtime;
        let (journal, state) = Journal::open(dir.path()).unwrap();
        let reader = journal.reader();
        let clock = Clock::starting_at(state.now);
        let health = Health::default();
        let telemetry = Telemetry::start(&runtime).unwrap();
        let writer = Writer {
            journal,
            state,
            checkpointer: Checkpointer::new(Retention::of(&runtime)),
            clock: clock.clone(),
            health: health.clone(),
            telemetry: telemetry.clone(),
            reporter: None,
            full_disk_patience: None,
        };
        let (journal, committed) = writer.start();
        let (stop, stopping) = watch::channel(false);
        let context = Context { journal, clock, health, telemetry, stopping };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Self { context, committed, reader, listener, _stop: stop, _dir: dir }
    }

    /// Starts all five actors, and lets the poller begin.
    async fn start_actors(&self) -> Arc<Cloud> {
        let cloud = Arc::new(Cloud {
            is_broken: false.into(),
            is_throttling: false.into(),
            poll_gap: Mutex::default(),
            polls: 0.into(),
            orders: 0.into(),
            answers: Semaphore::new(0),
        });
        let url = format!("http://{}", self.listener.local_addr().unwrap());
        let cluster = kube::Config::new(url.parse().unwrap()).try_into().unwrap();
        let clients = Clients { cluster, provider: cloud.clone(), permit: Permit::always() };
        let deliveries = in_process(self.committed.clone());
        super::start(self.context.clone(), clients, &Config::default(), deliveries);
        self.commit(Event::ClusterSynced {}).await;
        until("the first poll", || self.committed.borrow().is_synced()).await;
        cloud
    }

    async fn commit(&self, event: impl Into<Event>) {
        let input = Input::Events(Actor::Daemon, vec![event.into()]);
        self.context.journal.commit(input).await.unwrap();
    }

    async fn order(&self, group: &str) {
        self.commit(Action::Grow { group: group.into(), from: 0, to: 1 }).await;
    }

    fn outcomes(&self) -> Vec<Outcome> {
        let events = self.reader.records(1).map(|record| record.unwrap().event);
        let outcome = |event| match event {
            Event::Outcome { outcome, .. } => Some(outcome),
            _ => None,
        };
        events.filter_map(outcome).collect()
    }

    fn restarts(&self, actor: Actor) -> usize {
        let series = format!("plimsoll_actor_restarts_total{{actor=\"{actor}\"}} ");
        let metrics = self.context.telemetry.metrics();
        metrics.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
    }

    fn fault(&self) -> Option<String> {
        self.context.health.fault(Duration::MAX, Duration::MAX)
    }
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let held = async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(60), held).await.expect(what);
}

#[actix::test]
async fn a_restart_neither_repeats_a_call_nor_cuts_it_off() {
    let fixture = Fixture::new();
    let cloud = fixture.start_actors().await;
    fixture.order("slow").await;
    fixture.order("bug").await;
    until("the failure", || fixture.restarts(Actor::NodegroupManager) == 1).await;
    // The poller went with the actor's other tasks, so the next poll shows the restart.
    let polls = cloud.polls.load(SeqCst);
    until("the restart", || cloud.polls.load(SeqCst) > polls).await;

    // The restarted actor is given a state in which the first intent is still open.
    fixture.order("later").await;
    until("the later order", || cloud.orders.load(SeqCst) >= 3).await;
    cloud.answers.add_permits(10);
    until("every outcome", || fixture.committed.borrow().work.intents.is_empty()).await;

    let message = "the call broke off, because it panicked: a bug in the order".into();
    let done = Outcome::Done {};
    assert_eq!(fixture.outcomes(), [Outcome::Unknown { message }, done.clone(), done]);
    assert_eq!(cloud.orders.load(SeqCst), 3);
    assert_eq!(fixture.restarts(Actor::Evictor), 0);
    assert_eq!(fixture.fault(), None);
}

#[actix::test]
async fn a_lost_cloud_is_left_alone_if_it_throttles_or_its_provider_says_so() {
    for (is_throttling, gap) in [(true, 0), (false, 60)] {
        let fixture = Fixture::new();
        let cloud = fixture.start_actors().await;
        *cloud.poll_gap.lock() = Duration::from_secs(gap);
        if is_throttling {
            cloud.is_throttling.store(true, SeqCst);
            cloud.answers.add_permits(1);
            fixture.order("workers").await;
        } else {
            fixture.commit(Event::CloudLost { message: "no answer".into() }).await;
        }
        until("the loss", || !fixture.committed.borrow().is_synced()).await;
        let polls = cloud.polls.load(SeqCst);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(cloud.polls.load(SeqCst), polls, "{is_throttling} {gap}");
    }
}

#[actix::test]
async fn an_actor_that_keeps_failing_fails_the_health_check() {
    let fixture = Fixture::new();
    let cloud = fixture.start_actors().await;
    cloud.is_broken.store(true, SeqCst);
    cloud.answers.add_permits(1);
    // Its outcome asks for a poll.
    fixture.order("workers").await;
    until("the health check to fail", || fixture.fault().is_some()).await;

    let want = "the nodegroup_manager keeps failing, last because it panicked: a bug in the poll";
    assert_eq!(fixture.fault().as_deref(), Some(want));
    assert_eq!(fixture.restarts(Actor::NodegroupManager), 5);
}

#[actix::test]
async fn a_panic_in_a_decider_ends_its_task_and_not_its_thread() {
    let fixture = Fixture::new();
    let views = ViewSender::new(Arc::new(View::new(fixture.committed.borrow().clone())));
    let decide = |_, _: &View| panic!("a bug in the decider");
    let runner = DeciderRunner::with(decide, Decider::Estimator, &fixture.context, &views);
    for _ in 0..2 {
        let Err(error) = runner.task().await;
        assert!(matches!(error, TaskError::Panicked(_)), "{error}");
    }
}

#[actix::test]
async fn a_restarted_decider_waits_for_its_last_decision_to_be_delivered() {
    static READ: Mutex<Vec<Seq>> = Mutex::new(Vec::new());
    fn decide(_: Decider, view: &View) -> Decision {
        READ.lock().push(view.state().seq);
        Decision { events: vec![Event::Tick {}], wake: None }
    }
    let fixture = Fixture::new();
    let newest = || Arc::new(View::new(fixture.committed.borrow().clone()));
    let views = ViewSender::new(newest());
    let runner = DeciderRunner::with(decide, Decider::Backoff, &fixture.context, &views);
    let first = actix::spawn(runner.task());
    until("the first decision", || fixture.committed.borrow().seq == 1).await;
    first.abort();

    let mut second = runner.task();
    // Let it get as far as it can with only the stale state: the journal answers in order.
    assert!(futures::poll!(&mut second).is_pending());
    fixture.context.journal.flush().await.unwrap();
    assert!(futures::poll!(&mut second).is_pending());
    views.send_replace(newest());
    actix::spawn(second);
    until("the second decision", || READ.lock().len() >= 2).await;
    assert_eq!(*READ.lock(), [0, 1]);
}

#[test]
fn a_decider_skips_a_few_pauses_and_then_keeps_its_pace() {
    let millis = Duration::from_millis;
    let mut debt = crate::decider::PauseDebt::default();
    let mut pauses = |idle| [idle, 0, 0, 0].map(|idle| debt.pause(millis(idle), millis(100)));
    assert_eq!(pauses(0), [0, 0, 50, 100].map(millis));
    assert_eq!(pauses(10), [90, 100, 100, 100].map(millis));
    assert_eq!(pauses(1000), [0, 0, 50, 100].map(millis));
}
