//! What Cluster Autoscaler's operators watch in the cluster: Events and the status ConfigMap.

mod notes;
mod recorder;
mod status;
mod summary;

use std::time::Duration;

use http::Method;
use kube::Client;
use notes::Notes;
use plimsoll_config::Runtime;
use plimsoll_event::Record;
use plimsoll_model::{ObjectKey, Text};
use plimsoll_state::State;
use recorder::Recorder;
use serde_json::json;
pub use status::NodeCounts;
use tokio::{sync::watch, task::JoinSet, time};

use plimsoll_cluster::{
    Permit,
    api::{self, ApiError},
};

const LAST_UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";
const STATUS_INTERVAL_MIN: Duration = Duration::from_secs(1);

/// Writes from tasks of its own, which end when it is dropped.
pub struct Reporter {
    notes: Notes,
    latest: watch::Sender<State>,
    status: Option<StatusMap>,
    tasks: JoinSet<()>,
}

impl Reporter {
    pub fn start(client: Client, runtime: &Runtime, permit: Permit) -> Self {
        let key = ObjectKey::new(&runtime.namespace, &runtime.status_config_map_name);
        let (uid, status_uid) = watch::channel(Text::default());
        let status = StatusMap { client: client.clone(), permit: permit.clone(), key: key.clone() };
        let status = runtime.write_status_configmap.then_some(status);
        let (latest, states) = watch::channel(State::default());
        let (recorder, queue) =
            Recorder::new(client, permit, runtime.record_duplicated_events, status_uid);
        let mut tasks = JoinSet::new();
        tasks.spawn(recorder.run());
        if let Some(status) = status.clone() {
            tasks.spawn(status.keep_current(states, uid));
        }
        let notes =
            Notes::new(queue, runtime.write_status_configmap.then_some(key), &runtime.namespace);
        Self { notes, latest, status, tasks }
    }

    /// Takes each new batch of records once, with the state that it led to. It never waits.
    pub fn observe(&self, records: &[Record], state: &State) {
        let before = self.latest.send_replace(state.clone());
        records.iter().for_each(|record| self.notes.take(&record.event, &before, state));
    }

    /// Deletes the status ConfigMap, as Cluster Autoscaler does on a clean exit.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        if let Some(status) = self.status {
            let path = status.path();
            let options = json!({});
            let deletion =
                api::write(&status.client, &status.permit, Method::DELETE, &path, &options);
            let _ = time::timeout(Duration::from_secs(2), deletion).await;
        }
    }
}

#[derive(Clone)]
struct StatusMap {
    client: Client,
    permit: Permit,
    key: ObjectKey,
}

impl StatusMap {
    fn collection(&self) -> String {
        api::in_namespace(&self.key.namespace, "configmaps")
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.key.name)
    }

    async fn keep_current(self, states: watch::Receiver<State>, uid: watch::Sender<Text>) {
        let mut history = status::History::default();
        let mut failing = false;
        loop {
            let state = states.borrow().clone();
            let interval = match state.is_synced() || failing {
                true => state.settings.scan_interval.0.max(STATUS_INTERVAL_MIN),
                false => STATUS_INTERVAL_MIN,
            };
            let now = jiff::Timestamp::now();
            let rendering = tokio::task::spawn_blocking(move || {
                let mut data = vec![("status", history.render(&state, now))];
                data.extend(summary::render(&state));
                (data, history)
            });
            let Ok((data, kept)) = rendering.await else { return };
            history = kept;
            let stored = self.store(data, now).await;
            match &stored {
                Ok(stored) => drop(uid.send_replace(stored.clone())),
                Err(error) if !failing => {
                    tracing::warn!("cannot write ConfigMap {}: {error}", self.key)
                }
                Err(_) => {}
            }
            failing = stored.is_err();
            time::sleep(interval).await;
        }
    }

    /// Returns the ConfigMap's uid.
    async fn store(
        &self,
        data: Vec<(&str, String)>,
        now: jiff::Timestamp,
    ) -> Result<Text, ApiError> {
        let (method, path, mut map) = match api::get(&self.client, &self.path()).await? {
            Some(map) => (Method::PUT, self.path(), map),
            None => (Method::POST, self.collection(), json!({"metadata": {"name": self.key.name}})),
        };
        map["metadata"]["annotations"][LAST_UPDATED] = status::go_time(now).into();
        data.into_iter().for_each(|(key, text)| map["data"][key] = text.into());
        let stored = api::write(&self.client, &self.permit, method, &path, &map).await?;
        Ok(stored["metadata"]["uid"].as_str().unwrap_or_default().into())
    }
}
