//! Carries out each durable intent once, and journals how it ended.

use std::{collections::HashMap, future, pin::pin, sync::Arc, task::Poll, time::Duration};

use plimsoll_cluster as cluster;
use plimsoll_event::{Action, Actor, Event, Marking, Outcome};
use plimsoll_model::{GroupId, NodeName, Seq};
use plimsoll_provider::{CloudError, Victim};
use plimsoll_state::{Input, State};
use tokio::sync::{Semaphore, oneshot};

use super::{Links, poller::Writes};

/// How many calls one actor makes at once to the API server, and how many to the cloud.
const CALLS_MAX: usize = 32;
/// Providers have shorter deadlines of their own; this one holds when they fail to. Creating a
/// group can rightly take ten minutes.
const WRITE_TIMEOUT: Duration = Duration::from_secs(12 * 60);

/// Actions in one lane are made one at a time, in journal order.
#[derive(PartialEq, Eq, Hash)]
enum Lane {
    Node(NodeName),
    Group(GroupId),
    Creation,
}

/// One actor's share of the intents.
pub(super) struct Effects {
    actor: Actor,
    links: Links,
    writes: Writes,
    /// Every intent up to this one has been taken up.
    taken: Seq,
    /// Closes when the last action of each lane has ended.
    lanes: HashMap<Lane, oneshot::Receiver<()>>,
    cluster_calls: Arc<Semaphore>,
    cloud_calls: Arc<Semaphore>,
}

impl Effects {
    pub fn new(actor: Actor, links: &Links, writes: Writes) -> Self {
        let calls = || Arc::new(Semaphore::new(CALLS_MAX));
        let (links, lanes) = (links.clone(), HashMap::new());
        Self { actor, links, writes, taken: 0, lanes, cluster_calls: calls(), cloud_calls: calls() }
    }

    pub fn take_up(&mut self, state: &State) {
        self.lanes.retain(|_, last| last.try_recv() == Err(oneshot::error::TryRecvError::Empty));
        for (&intent, action) in state.work.intents.range(self.taken + 1..) {
            if owner(action) == self.actor {
                self.start(intent, action.clone());
            }
        }
        self.taken = state.seq;
    }

    fn start(&mut self, intent: Seq, action: Action) {
        let (lane, calls) = match (action.node(), action.group()) {
            (Some(node), _) => (Lane::Node(node.clone()), &self.cluster_calls),
            (_, Some(group)) => (Lane::Group(group.clone()), &self.cloud_calls),
            _ => (Lane::Creation, &self.cloud_calls),
        };
        let (ended, last) = oneshot::channel();
        let before = self.lanes.insert(lane, last);
        let (actor, links, writes) = (self.actor, self.links.clone(), self.writes.clone());
        let calls = calls.clone();
        actix::spawn(async move {
            let _ended = ended;
            if let Some(before) = before {
                before.await.ok();
            }
            let _call = calls.acquire().await;
            // Without an outcome the intent stays open, and the next leader settles it.
            let Some(outcome) = while_permitted(&links, perform(&links, &action)).await else {
                return;
            };
            let is_write = action.node().is_none() && outcome != Outcome::DryRun {};
            let changed = matches!(outcome, Outcome::Done {} | Outcome::Unknown { .. });
            let input = Input::Events(actor, vec![Event::Outcome { intent, action, outcome }]);
            let journalled = links.scribe.enqueue(input);
            if is_write { writes.conclude(changed, journalled).await } else { journalled.await }
                .ok();
        });
    }
}

/// The evictor drains. The nodegroup manager calls the cloud, and holds and binds.
fn owner(action: &Action) -> Actor {
    match action {
        Action::Bind { .. } | Action::Mark { marking: Marking::Hold | Marking::Release, .. } => {
            Actor::NodegroupManager
        }
        _ if action.node().is_some() => Actor::Evictor,
        _ => Actor::NodegroupManager,
    }
}

/// Asks before every step of the call, not only the first: a process can be frozen between a
/// provider's fresh read and its write, and wake up deposed.
pub(super) async fn while_permitted<T>(links: &Links, call: impl Future<Output = T>) -> Option<T> {
    let mut call = pin!(call);
    future::poll_fn(|context| match links.may_act() {
        true => call.as_mut().poll(context).map(Some),
        false => Poll::Ready(None),
    })
    .await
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

async fn perform(links: &Links, action: &Action) -> Outcome {
    if links.live.borrow().settings.dry_run {
        return Outcome::DryRun {};
    }
    let provider = &links.provider;
    let victims: Vec<Victim>;
    let call = match action {
        Action::Grow { group, from, to } => provider.grow(group, *from, *to),
        Action::Cancel { group, from, to } => provider.cancel(group, *from, *to),
        Action::Remove { group, machines } => {
            let victim = |machine| {
                let node = links.live.borrow().node_of(machine).map(|entry| entry.node.clone());
                Victim { machine: machine.clone(), node }
            };
            victims = machines.iter().map(victim).collect();
            provider.remove(group, &victims)
        }
        Action::CreateGroup { spec } => provider.create_group(spec),
        Action::DeleteGroup { group } => provider.delete_group(group),
        _ => return cluster::perform(&links.cluster, action, &links.permit).await,
    };
    match within(WRITE_TIMEOUT, call).await {
        Ok(()) => Outcome::Done {},
        Err(CloudError::Refused(failure)) => Outcome::Failed { failure },
        Err(CloudError::Conflict(message)) => Outcome::Conflict { message: message.into() },
        Err(CloudError::Unknown(message)) => Outcome::Unknown { message: message.into() },
    }
}
