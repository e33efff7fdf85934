//! The actors themselves. They decide nothing, and keep no copy of the state.

use std::sync::Arc;

use actix::{Actor, AsyncContext, Context, StreamHandler, fut::wrap_future};
use futures::{FutureExt, Stream, stream};
use plimsoll_bus::Live;
use plimsoll_cluster as cluster;
use plimsoll_config::Config;
use plimsoll_event as event;
use plimsoll_event::Decider;
use plimsoll_state::State;
use tokio::sync::mpsc;

use super::{
    Links,
    deliberation::deliberate,
    effects::Effects,
    poller::{Poller, Writes, relay_notices},
};

/// How many pages of facts may wait. A watch is not read while they do.
const PAGES_MAX: usize = 2;

pub(super) struct PodWatcher {
    pub links: Links,
    pub config: Config,
}

impl Actor for PodWatcher {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (sender, mut facts) = mpsc::channel(PAGES_MAX);
        run(context, cluster::watch(self.links.cluster.clone(), &self.config, sender));
        let scribe = self.links.scribe.clone();
        run(context, async move {
            while let Some(input) = facts.recv().await
                && scribe.enqueue(input).await.is_ok()
            {}
        });
    }
}

pub(super) struct Estimator(pub Links);

impl Actor for Estimator {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        run(context, deliberate(Decider::Estimator, self.0.clone()));
    }
}

pub(super) struct BackoffTracker(pub Links);

impl Actor for BackoffTracker {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        run(context, deliberate(Decider::Backoff, self.0.clone()));
    }
}

/// The only caller of the cloud.
pub(super) struct NodegroupManager {
    links: Links,
    writes: Writes,
    effects: Effects,
}

impl NodegroupManager {
    pub fn new(links: &Links) -> Self {
        let writes = Writes::default();
        let effects = Effects::new(event::Actor::NodegroupManager, links, writes.clone());
        Self { links: links.clone(), writes, effects }
    }
}

impl Actor for NodegroupManager {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.add_stream(deliveries(self.links.live.clone()));
        run(context, deliberate(Decider::Manager, self.links.clone()));
        run(context, Poller::new(&self.links, self.writes.clone()).run());
        run(context, relay_notices(self.links.clone()));
    }
}

impl StreamHandler<Arc<State>> for NodegroupManager {
    fn handle(&mut self, state: Arc<State>, _: &mut Context<Self>) {
        self.effects.take_up(&state);
    }
}

pub(super) struct Evictor {
    links: Links,
    effects: Effects,
}

impl Evictor {
    pub fn new(links: &Links) -> Self {
        let effects = Effects::new(event::Actor::Evictor, links, Writes::default());
        Self { links: links.clone(), effects }
    }
}

impl Actor for Evictor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.add_stream(deliveries(self.links.live.clone()));
        run(context, deliberate(Decider::ScaleDownPlanner, self.links.clone()));
        run(context, deliberate(Decider::Drainer, self.links.clone()));
    }
}

impl StreamHandler<Arc<State>> for Evictor {
    fn handle(&mut self, state: Arc<State>, _: &mut Context<Self>) {
        self.effects.take_up(&state);
    }
}

/// Runs a task for as long as its actor lives.
fn run<A: Actor<Context = Context<A>>>(context: &mut Context<A>, task: impl Future + 'static) {
    context.spawn(wrap_future(task.map(drop)));
}

/// Each new state. An actor that was busy gets only the newest.
fn deliveries(live: Live) -> impl Stream<Item = Arc<State>> {
    stream::unfold(live, |mut live| async {
        live.changed().await.ok()?;
        let state = live.borrow_and_update().clone();
        Some((state, live))
    })
}
