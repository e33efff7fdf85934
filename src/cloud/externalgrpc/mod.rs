//! Any cloud that has a server for Cluster Autoscaler's externalgrpc protocol.

mod client;
mod cloud_config;
mod details;
mod error;
mod nodes;
mod observer;
mod roster;
mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use client::Client;
use error::Kind;
pub(crate) use error::classify as class_by_words;
use nodes::Nodes;
use observer::Observer;
use plimsoll_config::{Config, Settings};
use plimsoll_model::{FailureClass, GroupId, GroupStatus, Node, Observation};
use roster::Roster;

use super::{CloudError, Provider, SetupError, Victim, check_resize};

/// Makes no call: the server is often a sidecar that starts later than we do.
pub async fn connect(config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
    let runtime = &config.runtime;
    let path = runtime.cloud_config.as_deref().ok_or_else(|| {
        SetupError::Invalid("externalgrpc needs --cloud-config, with the server's address".into())
    })?;
    let client = Arc::new(Client::new(path).map_err(SetupError::Invalid)?);
    if !runtime.nodes.is_empty() || !runtime.node_group_auto_discovery.is_empty() {
        tracing::warn!(
            "--nodes and --node-group-auto-discovery have no effect with externalgrpc: \
             the server says which groups there are"
        );
    }
    let nodes = Nodes::connect(runtime).await;
    let provider = ExternalGrpc { observer: Observer::new(client.clone()), client, nodes };
    provider.reconfigure(&config.settings);
    Ok(Arc::new(provider))
}

struct ExternalGrpc {
    client: Arc<Client>,
    observer: Observer,
    nodes: Nodes,
}

#[async_trait]
impl Provider for ExternalGrpc {
    async fn observe(&self, nodes: &[Arc<Node>]) -> Result<Observation, CloudError> {
        Ok(self.observer.observe(nodes).await?)
    }

    async fn observe_groups(
        &self,
        groups: &BTreeSet<GroupId>,
        nodes: &[Arc<Node>],
    ) -> Option<Vec<GroupStatus>> {
        self.observer.observe_groups(groups, nodes).await
    }

    async fn grow(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        let roster = self.observer.fresh_roster(group).await?;
        self.resize("NodeGroupIncreaseSize", group, &roster, from, to).await
    }

    async fn cancel(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        let roster = self.observer.fresh_roster(group).await?;
        let existing = roster.staying().count();
        if roster.target != to && existing > to as usize {
            return Err(CloudError::Conflict(format!("{group} has {existing} machines by now")));
        }
        self.resize("NodeGroupDecreaseTargetSize", group, &roster, from, to).await
    }

    async fn remove(&self, group: &GroupId, victims: &[Victim]) -> Result<(), CloudError> {
        let roster = self.observer.fresh_roster(group).await?;
        let mut members: BTreeMap<_, _> = roster.staying().map(|one| (&one.id, one)).collect();
        let mut machines = Vec::new();
        let mut nodes = Vec::new();
        for victim in victims {
            let Some(machine) = members.remove(&victim.machine) else { continue };
            machines.push(machine.id.clone());
            nodes.push(self.nodes.for_deletion(machine, victim.node.as_deref()).await?);
        }
        if machines.is_empty() {
            return Ok(());
        }
        let departures = &self.observer.departures;
        departures.lock().ask(&machines, roster.target.saturating_sub(machines.len() as u32));
        let request = wire::Deletion { nodes, id: group.to_string() };
        let is_done = |now: &Roster| now.staying().all(|machine| !machines.contains(&machine.id));
        let result = self.write("NodeGroupDeleteNodes", request, group, &roster, is_done).await;
        match result {
            Ok(()) => departures.lock().confirm(&machines),
            Err(CloudError::Unknown(_)) => {}
            Err(_) => departures.lock().withdraw(&machines),
        }
        result
    }

    fn reconfigure(&self, settings: &Settings) {
        self.observer.configure(settings);
    }

    fn poll_gap_min(&self) -> Duration {
        self.client.poll_gap_min
    }

    async fn close(&self) {
        if let Err(error) = self.client.call::<()>("Cleanup", ()).await {
            tracing::debug!(%error, "the provider did not clean up");
        }
    }
}

impl ExternalGrpc {
    /// The protocol takes a delta, so only the target that was just read keeps a repeat harmless.
    async fn resize(
        &self,
        method: &'static str,
        group: &GroupId,
        roster: &Roster,
        from: u32,
        to: u32,
    ) -> Result<(), CloudError> {
        if !check_resize(group, roster.target, from, to)? {
            return Ok(());
        }
        let delta = (i64::from(to) - i64::from(from))
            .try_into()
            .map_err(|_| CloudError::misconfigured(format!("{to} is too large a size")))?;
        let request = wire::Resize { delta, id: group.to_string() };
        self.write(method, request, group, roster, |now| now.target == to).await
    }

    /// A server may fail half way through, so an error is a refusal only if the target has not moved.
    async fn write(
        &self,
        method: &'static str,
        request: impl prost::Message + 'static,
        group: &GroupId,
        before: &Roster,
        is_done: impl Fn(&Roster) -> bool,
    ) -> Result<(), CloudError> {
        let Err(error) = self.client.call::<()>(method, request).await else { return Ok(()) };
        let was_answered = !matches!(error.kind, Kind::Unreachable | Kind::TimedOut);
        let is_throttled = error.kind == Kind::Answered(FailureClass::Throttled);
        match self.observer.fresh_roster(group).await {
            Ok(now) if is_done(&now) => Ok(()),
            Ok(now) if was_answered && now.target == before.target => Err(error.into()),
            Err(_) if is_throttled => Err(error.into()),
            _ => Err(CloudError::Unknown(error.brief().into())),
        }
    }
}
