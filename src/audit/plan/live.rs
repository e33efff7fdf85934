//! Reads a cluster and a cloud once.

use std::time::Duration;

use plimsoll_cloud as cloud;
use plimsoll_cluster as cluster;
use plimsoll_config::Config;
use plimsoll_model::Observation;
use plimsoll_provider::SetupError;
use plimsoll_state::{Link, State};
use tokio::sync::mpsc;

use crate::{Error, Result};

const READ_WAIT: Duration = Duration::from_secs(300);

fn wait_for<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let failed = |cause: String| Error::Failed(format!("cannot read the {what}: {cause}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| failed(error.to_string()))?;
    match runtime.block_on(async { tokio::time::timeout(READ_WAIT, work).await }) {
        Ok(Err(Error::Failed(cause))) => Err(failed(cause)),
        Ok(result) => result,
        Err(_) => Err(failed(format!("it took over {} s", READ_WAIT.as_secs()))),
    }
}

/// In a dry run, the watcher and the providers only read.
fn read_only(config: &Config) -> Config {
    let mut config = config.clone();
    config.settings.dry_run = true;
    config
}

pub(super) fn read_cluster(config: &Config, state: &mut State) -> Result<()> {
    wait_for("cluster", async {
        let client = cluster::connect(&config.runtime).await;
        let client = client.map_err(|error| Error::Invalid(error.to_string()))?;
        let (sender, mut inputs) = mpsc::channel(16);
        tokio::spawn(cluster::watch(client, &read_only(config), sender));
        while let Some(input) = inputs.recv().await {
            state.accept(input, state.now);
            match &state.cluster.link {
                Link::Unread => {}
                Link::Synced => return Ok(()),
                Link::Lost(cause) => return Err(Error::Failed(cause.to_string())),
            }
        }
        Err(Error::Failed("the watch ended".into()))
    })
}

pub(super) fn read_cloud(config: &Config, state: &State) -> Result<Observation> {
    let nodes: Vec<_> = state.cluster.nodes.values().map(|entry| entry.node.clone()).collect();
    wait_for("cloud", async {
        let provider = cloud::connect(&read_only(config)).await.map_err(|error| match error {
            SetupError::Invalid(cause) => Error::Invalid(cause),
            SetupError::Unreachable(cause) => Error::Failed(cause),
        })?;
        provider.observe(&nodes).await.map_err(|error| Error::Failed(error.to_string()))
    })
}
