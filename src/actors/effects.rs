//! Carries out each durable intent once, and journals how it ended.
//!
//! [`Effects`] is a field of its actor, and its calls run outside the actor's tasks. A restart
//! therefore neither cuts a call off nor forgets that it was made.

use std::{collections::HashMap, future, pin::pin, rc::Rc, task::Poll, time::Duration};

use futures::FutureExt;
use plimsoll_cluster::Permit;
use plimsoll_event::{Action, Actor, Event, Outcome};
use plimsoll_model::{GroupId, NodeName, ObjectRef, Seq};
use plimsoll_provider::CloudError;
use plimsoll_state::{Input, State};
use tokio::sync::{
    Semaphore,
    oneshot::{self, error::TryRecvError},
    watch,
};

use super::{
    JournalHandle,
    panics::{Panic, catch_async},
    supervision::Task,
    writes::Writes,
};

/// How many calls one actor makes at once to the API server, and how many to the cloud.
const CALLS_MAX: usize = 32;

/// How one actor touches the world.
pub(super) trait Executor: 'static {
    const ACTOR: Actor;

    async fn perform(&self, action: &Action) -> Outcome;

    /// For a write to the cloud, what orders its outcome against the cloud's polls.
    fn writes(&self, _action: &Action) -> Option<&Writes> {
        None
    }
}

/// Actions in one lane are made one at a time, in journal order.
#[derive(PartialEq, Eq, Hash)]
enum Lane {
    Node(NodeName),
    Group(GroupId),
    Object(ObjectRef),
    Creation,
}

/// One actor's share of the intents.
pub(super) struct Effects<E> {
    caller: Rc<Caller<E>>,
    /// Every intent up to this one has been started.
    started: Seq,
    /// Closes when the last action of each lane has ended.
    lanes: HashMap<Lane, oneshot::Receiver<()>>,
}

/// What the calls of one actor share.
struct Caller<E> {
    executor: E,
    fence: Fence,
    cluster_calls: Semaphore,
    cloud_calls: Semaphore,
    /// The last panic in a call.
    panic: watch::Sender<Option<Panic>>,
}

impl<E: Executor> Effects<E> {
    pub fn new(executor: E, journal: &JournalHandle, permit: &Permit) -> Self {
        let caller = Caller {
            executor,
            fence: Fence::new(journal, permit),
            cluster_calls: Semaphore::new(CALLS_MAX),
            cloud_calls: Semaphore::new(CALLS_MAX),
            panic: watch::Sender::new(None),
        };
        Self { caller: Rc::new(caller), started: 0, lanes: HashMap::new() }
    }

    /// Fails when a call panics, so that this counts as a failure of the actor.
    pub fn task(&self) -> Task {
        let mut panics = self.caller.panic.subscribe();
        let task = async move {
            loop {
                panics.changed().await?;
                if let Some(panic) = panics.borrow().clone() {
                    return Err(panic.into());
                }
            }
        };
        task.boxed_local()
    }

    /// Starts a call for each intent of this actor that is new in `state`.
    pub fn start_new(&mut self, state: &State) {
        self.lanes.retain(|_, last| last.try_recv() == Err(TryRecvError::Empty));
        for (&intent, action) in state.work.intents.range(self.started + 1..) {
            if action.actor() == E::ACTOR {
                self.start(intent, action.clone(), state.settings.dry_run);
            }
        }
        self.started = state.seq;
    }

    fn start(&mut self, intent: Seq, action: Action, dry_run: bool) {
        let lane = match (action.node(), action.group(), &action) {
            (Some(node), ..) => Lane::Node(node.clone()),
            (_, Some(group), _) => Lane::Group(group.clone()),
            (.., Action::Report { object, .. }) => Lane::Object(object.clone()),
            _ => Lane::Creation,
        };
        let (ended, last) = oneshot::channel();
        let before = self.lanes.insert(lane, last);
        let caller = self.caller.clone();
        actix::spawn(async move {
            let _ended = ended;
            if let Some(before) = before {
                before.await.ok();
            }
            caller.call(intent, action, dry_run).await;
        });
    }
}

impl<E: Executor> Caller<E> {
    async fn call(&self, intent: Seq, action: Action, dry_run: bool) {
        let calls = if action.is_for_cloud() { &self.cloud_calls } else { &self.cluster_calls };
        let _call = calls.acquire().await;
        let call = async { if dry_run { Outcome::DryRun {} } else { self.perform(&action).await } };
        // Without an outcome the intent stays open, and the next leader settles it.
        let Some(outcome) = self.fence.guard(call).await else { return };

        let writes = if dry_run { None } else { self.executor.writes(&action) };
        let changed = matches!(outcome, Outcome::Done {} | Outcome::Unknown { .. });
        let event = Event::Outcome { intent, action: action.clone(), outcome };
        let input = Input::Events(E::ACTOR, vec![event]);
        let journalled = self.fence.journal.enqueue(input);
        match writes {
            Some(writes) => writes.conclude(&action, changed, journalled).await.ok(),
            None => journalled.await.ok(),
        };
    }

    /// A call that panicked may have taken effect, like one whose reply was lost.
    async fn perform(&self, action: &Action) -> Outcome {
        catch_async(self.executor.perform(action)).await.unwrap_or_else(|panic| {
            let message = format!("the call broke off, because {panic}").into();
            self.panic.send_replace(Some(panic));
            Outcome::Unknown { message }
        })
    }
}

/// Nothing is done to the world without the lease, or without a journal for the outcome.
#[derive(Clone)]
pub(super) struct Fence {
    journal: JournalHandle,
    permit: Permit,
}

impl Fence {
    pub fn new(journal: &JournalHandle, permit: &Permit) -> Self {
        Self { journal: journal.clone(), permit: permit.clone() }
    }

    /// Checks before every step of the call, not only the first: a process can be frozen between a
    /// provider's fresh read and its write, and wake up deposed.
    pub async fn guard<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        let mut call = pin!(call);
        future::poll_fn(|context| {
            if self.permit.is_valid() && self.journal.is_open() {
                call.as_mut().poll(context).map(Some)
            } else {
                Poll::Ready(None)
            }
        })
        .await
    }
}

pub(super) async fn within<T>(
    timeout: Duration,
    call: impl Future<Output = Result<T, CloudError>>,
) -> Result<T, CloudError> {
    tokio::time::timeout(timeout, call).await.unwrap_or_else(|_| {
        let seconds = timeout.as_secs();
        Err(CloudError::Unknown(format!("the cloud did not answer within {seconds} s")))
    })
}
