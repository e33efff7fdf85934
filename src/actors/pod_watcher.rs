//! The pod watcher: journals what the cluster's watches show. It only reads the cluster.

use actix::{Addr, AsyncContext, Handler, Message, ResponseFuture, Supervised};
use futures::FutureExt;
use plimsoll_cluster as cluster;
use plimsoll_config::Config;
use plimsoll_event::{Actor, Event};
use plimsoll_model::Seq;
use plimsoll_state::Input;
use tokio::sync::{mpsc, watch};

use super::{
    Context,
    panics::catch_async,
    supervision::{TaskError, TaskResult, run_tasks},
    writer::Closed,
};

/// How many pages of facts may wait. A watch is not read while they do.
const PAGES_MAX: usize = 2;
/// Facts wait while this many records are on their way through the bus. A list that outran the
/// broker would be folded there in one piece, which would keep a second copy of the cluster.
const UNDELIVERED_MAX: Seq = 250;

pub(super) struct PodWatcher {
    context: Context,
    client: kube::Client,
    config: Config,
    /// The last record that the bus has delivered.
    delivered: watch::Receiver<Seq>,
}

/// A page of a list, or a batch of changes. It is answered once it is in the journal's queue.
struct Facts(Input);

impl Message for Facts {
    type Result = Result<(), Closed>;
}

impl PodWatcher {
    pub fn new(
        context: &Context,
        client: kube::Client,
        config: &Config,
        delivered: watch::Receiver<Seq>,
    ) -> Self {
        Self { context: context.clone(), client, config: config.clone(), delivered }
    }
}

impl actix::Actor for PodWatcher {
    type Context = actix::Context<Self>;

    fn started(&mut self, scope: &mut Self::Context) {
        let task = follow_cluster(self.client.clone(), self.config.clone(), scope.address());
        run_tasks(Actor::PodWatcher, &self.context, scope, vec![task.boxed_local()]);
    }
}

impl Supervised for PodWatcher {}

impl Handler<Facts> for PodWatcher {
    type Result = ResponseFuture<Result<(), Closed>>;

    fn handle(&mut self, Facts(input): Facts, _: &mut Self::Context) -> Self::Result {
        let journal = self.context.journal.clone();
        let mut delivered = self.delivered.clone();
        Box::pin(async move {
            let has_room = |&seq: &Seq| seq + UNDELIVERED_MAX > journal.seq();
            delivered.wait_for(has_room).await.map_err(|_| Closed)?;
            journal.enqueue(input).await
        })
    }
}

async fn follow_cluster(
    client: kube::Client,
    config: Config,
    watcher: Addr<PodWatcher>,
) -> TaskResult {
    let (sender, mut pages) = mpsc::channel(PAGES_MAX);
    let relay = async {
        while let Some(input) = pages.recv().await
            && let Ok(Ok(())) = watcher.send(Facts(input)).await
        {}
        pages.close();
    };
    let (watched, ()) = tokio::join!(catch_async(cluster::watch(client, &config, sender)), relay);
    let error = watched.map_or_else(TaskError::from, |()| TaskError::Ended("watch"));
    // The facts go stale from here on, so nothing may be decided until they are listed again.
    let message = format!("the pod watcher stopped, because {error}").into();
    let lost = Input::Events(Actor::PodWatcher, vec![Event::ClusterLost { message }]);
    watcher.send(Facts(lost)).await.ok();
    Err(error)
}
