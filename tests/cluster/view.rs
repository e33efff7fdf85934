//! The watcher at work, with the state that its facts fold into.

use std::sync::{Arc, Mutex};

use plimsoll::{
    cluster,
    config::Config,
    event::Event,
    model::Timestamp,
    state::{Link, State},
};
use tokio::{sync::mpsc, task::JoinSet};

pub struct View {
    pub folded: Arc<Mutex<(State, Vec<Event>)>>,
    _tasks: JoinSet<()>,
}

impl View {
    pub fn start(client: kube::Client, config: &Config) -> Self {
        let (inputs, mut received) = mpsc::channel(4);
        let folded = Arc::new(Mutex::new((State::default(), vec![])));
        let (mut tasks, shared) = (JoinSet::new(), folded.clone());
        tasks.spawn(cluster::watch(client, config, inputs));
        tasks.spawn(async move {
            while let Some(input) = received.recv().await {
                let (state, events) = &mut *shared.lock().unwrap();
                events.extend(
                    state.accept(input, Timestamp(0)).into_iter().map(|record| record.event),
                );
            }
        });
        Self { folded, _tasks: tasks }
    }

    /// The first state that is seen to meet the condition.
    pub async fn until(&self, what: &str, condition: impl Fn(&State) -> bool) -> State {
        let look = || Some(self.folded.lock().unwrap().0.clone()).filter(&condition);
        testbed::until_some(what, look).await
    }

    pub async fn synced(&self) -> State {
        self.until("the cluster to be read", |state| state.cluster.link == Link::Synced).await
    }
}
