//! AWS Auto Scaling groups.

mod access;
mod activities;
mod asg;
mod catalog;
mod credentials;
mod discovery;
mod drift;
mod ec2;
mod eks;
mod errors;
mod hooks;
mod instance_types;
mod launch;
mod messages;
mod observe;
mod price_list;
mod prices;
mod provision;
mod queue;
mod resize;
mod signing;
mod template;
mod terminated;
mod witnesses;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use parking_lot::Mutex;
use plimsoll_config::{Config, Settings};
use plimsoll_model::{Failure, GroupId, GroupSpec, Node, Observation, Text};
use tokio::sync::{Notify, watch};

use self::{instance_types::Shape, prices::SpotPrices};
use super::{
    CloudError, Notices, Provider, SetupError, Victim,
    support::{
        CallError, CatalogFilter, LastKnown, Memo, Pacer, Quotes, Warnings, await_turn,
        parse_endpoint,
    },
    throttle::Throttle,
};

const MINUTE: Duration = Duration::from_secs(60);

type Shelves = Arc<(Vec<catalog::Stock>, SpotPrices)>;

struct Aws {
    clients: access::Clients,
    discovery: discovery::Discovery,
    queue: Option<String>,
    catalog_filter: Mutex<Option<CatalogFilter>>,
    settings: Mutex<Arc<Settings>>,
    warnings: Warnings,

    pacer: Pacer<Result<Observation, CallError>>,
    /// Of the SDK's services.
    throttle: Throttle,
    on_demand: Quotes<price_list::OnDemandPrices>,
    recipes: Memo<launch::Source, launch::Recipe>,
    /// These two also go by a digest of a group's instances and of what it launches.
    aliases: Memo<(launch::Source, Text), launch::Recipe>,
    rolls: Memo<(String, Text), Option<Text>>,
    shapes: Memo<Vec<String>, BTreeMap<String, Shape>>,
    prices: Memo<Vec<String>, SpotPrices>,
    /// By the zones of the blueprints, too.
    stock: Memo<(CatalogFilter, BTreeSet<String>), Shelves>,
    nodegroups: Memo<String, Arc<eks::Nodegroup>>,
    /// By group, and by when its order began.
    shortfalls: Memo<(String, SystemTime), Option<Failure>>,
    last_launches: LastKnown<String, launch::Launch>,
    last_nodegroups: LastKnown<String, Arc<eks::Nodegroup>>,

    orders: activities::Orders,
    terminated: terminated::Terminated,
    hooks: hooks::Hooks,
    look_wanted: Notify,
    known: watch::Sender<queue::Known>,
}

pub async fn connect(config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
    // Bad flags are reported before the search for credentials, which can be slow.
    discovery::Discovery::new(&config.runtime)?;
    connect_with(config, access::load_environment().await).await
}

/// Takes the region, credentials, endpoint, attempts and timeout from `sdk` alone.
pub async fn connect_with(
    config: &Config,
    sdk: SdkConfig,
) -> Result<Arc<dyn Provider>, SetupError> {
    let runtime = &config.runtime;
    if let Some(queue) = &runtime.aws_interruption_queue {
        parse_endpoint("--aws-interruption-queue", queue)?;
    }
    let discovery = discovery::Discovery::new(runtime)?;
    let clients = access::Clients::new(sdk, runtime.cloud_config.as_deref()).await?;
    let aws = Aws {
        on_demand: Quotes::follow(
            clients.price_list.clone().map(|list| move || list.clone().read()),
        ),
        discovery,
        clients,
        throttle: Throttle::default(),
        queue: runtime.aws_interruption_queue.clone(),
        catalog_filter: Mutex::new(CatalogFilter::of(&config.settings)),
        settings: Mutex::new(Arc::new(config.settings.clone())),
        warnings: Warnings::default(),
        pacer: Pacer::new(Duration::from_secs(1)),
        recipes: Memo::new(MINUTE),
        aliases: Memo::new(MINUTE),
        rolls: Memo::new(Duration::from_secs(15)),
        shapes: Memo::new(24 * 60 * MINUTE),
        prices: Memo::new(30 * MINUTE),
        stock: Memo::new(6 * 60 * MINUTE),
        nodegroups: Memo::new(5 * MINUTE),
        shortfalls: Memo::new(Duration::from_secs(5)),
        last_launches: Default::default(),
        last_nodegroups: Default::default(),
        orders: Default::default(),
        hooks: Default::default(),
        look_wanted: Notify::new(),
        terminated: Default::default(),
        known: watch::Sender::default(),
    };
    if config.settings.policy.cluster_autoscaling.enabled {
        aws.cluster().map_err(CallError::of_setup)?;
    }
    aws.discover().await.map_err(CallError::of_setup)?;
    Ok(Arc::new(aws))
}

impl Aws {
    fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    /// Makes an SDK call that is safe to repeat.
    async fn read<T, E, F>(&self, action: &str, send: impl Fn() -> F) -> Result<T, CallError>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        self.clients.attempts.read(|| self.once(action, send())).await
    }

    async fn once<T, E>(
        &self,
        action: &str,
        call: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T, CallError>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let service = if action.contains("Message") { "sqs" } else { "autoscaling" };
        await_turn(&self.throttle, service).await?;
        call.await.map_err(|error| {
            let header = error.raw_response().and_then(|reply| reply.headers().get("retry-after"));
            self.throttle.note_header(service, header);
            let error = errors::of_sdk(action, &error);
            self.pacer.note(&error);
            self.clients.keys.note(&error);
            error
        })
    }

    async fn write<F>(&self, attempt: impl Fn() -> F) -> Result<(), CloudError>
    where
        F: Future<Output = Result<(), CloudError>>,
    {
        let result = self.clients.attempts.write(attempt).await;
        self.pacer.outdate();
        result
    }
}

#[async_trait]
impl Provider for Aws {
    async fn observe(&self, nodes: &[Arc<Node>]) -> Result<Observation, CloudError> {
        let mut seen = self.pacer.look(self.look(nodes)).await.map_err(CallError::of_read)?;
        self.match_nodes(&mut seen, nodes);
        if self.queue.is_some() {
            self.known.send_modify(|known| known.update(&seen));
        }
        Ok(seen)
    }

    async fn grow(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.write(|| self.raise(group, from, to)).await
    }

    async fn cancel(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.write(|| self.lower(group, from, to)).await
    }

    async fn remove(&self, group: &GroupId, victims: &[Victim]) -> Result<(), CloudError> {
        // It retries each termination by itself.
        let result = self.terminate(group, victims).await;
        self.pacer.outdate();
        result
    }

    async fn create_group(&self, spec: &GroupSpec) -> Result<(), CloudError> {
        self.write(|| self.create(spec)).await
    }

    async fn delete_group(&self, group: &GroupId) -> Result<(), CloudError> {
        self.write(|| self.delete(group)).await
    }

    fn poll_gap_min(&self) -> Duration {
        self.pacer.gap()
    }

    async fn changed(&self) {
        self.look_wanted.notified().await;
    }

    async fn notices(&self) -> Result<Notices, CloudError> {
        let Some(queue) = &self.queue else { return std::future::pending().await };
        self.receive(queue).await.map_err(CallError::of_read)
    }

    async fn acknowledge(&self, receipts: &[String]) -> Result<(), CloudError> {
        let Some(queue) = &self.queue else { return Ok(()) };
        self.discard(queue, receipts).await.map_err(CallError::of_read)
    }

    fn reconfigure(&self, settings: &Settings) {
        *self.catalog_filter.lock() = CatalogFilter::of(settings);
        *self.settings.lock() = Arc::new(settings.clone());
        self.shortfalls.clear();
        self.rolls.clear();
        self.pacer.outdate();
    }
}
