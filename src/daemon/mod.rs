//! Wiring and shutdown.

pub(crate) mod allocator;
mod election;
mod own_node;
mod reload;
mod shadow;
pub(crate) mod storage;
mod systemd;
mod term;

use std::{fmt, io, path::PathBuf, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use plimsoll_actors::{Health, exit_on_unsupervised_panic};
use plimsoll_bus::Broker;
use plimsoll_cloud as cloud;
use plimsoll_cluster as cluster;
use plimsoll_config::{Config, Runtime};
use plimsoll_provider::{Provider, SetupError};
use plimsoll_telemetry as telemetry;
use plimsoll_telemetry::Telemetry;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use crate::http::{api, health};

const CLOUD_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();

/// Reads flags, variables and the file again. The error is for the log.
pub type Reload = Box<dyn Fn() -> Result<Config, String> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    /// Bad configuration or credentials.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Failed(String),
}

impl DaemonError {
    fn invalid(error: impl fmt::Display) -> Self {
        Self::Invalid(error.to_string())
    }

    fn failed(error: impl fmt::Display) -> Self {
        Self::Failed(error.to_string())
    }
}

/// What the command line hands to the daemon.
pub struct Launch {
    pub config: Config,
    /// The configuration file, which is reloaded when it changes.
    pub file: Option<PathBuf>,
    pub reload: Reload,
    /// Lines to log at start-up, such as which flags are not needed here.
    pub notes: Vec<String>,
}

/// What the process has, whether it leads or stands by.
struct Daemon {
    config: Config,
    health: Health,
    telemetry: Telemetry,
    cluster: kube::Client,
    broker: Option<Broker>,
    /// Turns true on SIGTERM or SIGINT.
    stopping: watch::Receiver<bool>,
}

/// Runs until SIGTERM or SIGINT.
pub fn run(launch: Launch) -> Result<(), DaemonError> {
    telemetry::init_logs(&launch.config.runtime).map_err(DaemonError::invalid)?;
    tracing::info!("plimsoll {} is starting", env!("CARGO_PKG_VERSION"));
    launch.notes.iter().for_each(|note| tracing::info!("{note}"));
    // The lease, the broker and HTTP have these threads. The actors have this one and their own.
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let threads =
        Arc::new(builder.worker_threads(2).enable_all().build().map_err(DaemonError::failed)?);
    let result = actix::System::with_tokio_rt(|| threads.clone()).block_on(serve(launch));
    // A name look-up that hangs must not hold the exit up.
    if let Some(threads) = Arc::into_inner(threads) {
        threads.shutdown_background();
    }
    result
}

async fn serve(launch: Launch) -> Result<(), DaemonError> {
    let Launch { mut config, file, reload, .. } = launch;
    let stopping = listen_for_stop().map_err(DaemonError::failed)?;
    let settings = reload::start(&config, file, reload).map_err(DaemonError::failed)?;
    let cluster = cluster::connect(&config.runtime).await.map_err(DaemonError::invalid)?;
    let broker = Broker::connect(&config).await.map_err(DaemonError::invalid)?;
    let telemetry = Telemetry::start(&config.runtime).map_err(DaemonError::invalid)?;
    let (journal, state, _scratch) = storage::open(&mut config.runtime, || *stopping.borrow())?;
    // Not before: sled may panic on a damaged journal, which is no reason to stop.
    exit_on_unsupervised_panic();

    let daemon = Daemon { config, health: Health::default(), telemetry, cluster, broker, stopping };
    check_api(&daemon.config.runtime)?;
    serve_health(&daemon).await?;
    systemd::ready(daemon.health.clone());

    let prepared = async {
        let provider = connect_cloud(&daemon.config).await?;
        let own_node = own_node::find(&daemon.cluster, &daemon.config).await;
        Ok((provider, own_node, election::win(&daemon, journal, state).await?))
    };
    let result = tokio::select! {
        () = daemon.stop_requested() => None,
        prepared = prepared => Some(prepared),
    };
    let result = match result {
        Some(Ok((provider, own_node, leader))) => {
            term::Term { daemon: &daemon, provider, own_node, settings }.serve(leader).await
        }
        Some(Err(error)) => Err(error),
        None => Ok(()),
    };
    daemon.telemetry.shutdown().await;
    result
}

impl Daemon {
    async fn stop_requested(&self) {
        self.stopping.clone().wait_for(|&stopping| stopping).await.ok();
    }
}

fn listen_for_stop() -> io::Result<watch::Receiver<bool>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (stop, stopping) = watch::channel(false);
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        systemd::stopping();
        stop.send_replace(true);
    });
    Ok(stopping)
}

async fn serve_health(daemon: &Daemon) -> Result<(), DaemonError> {
    let runtime = &daemon.config.runtime;
    let listener = health::bind(&runtime.address).await.map_err(|error| {
        let message = format!("cannot listen on --address {:?}: {error}", runtime.address);
        match error.kind() {
            io::ErrorKind::InvalidInput => DaemonError::Invalid(message),
            _ => DaemonError::Failed(message),
        }
    })?;
    let router = health::router(runtime, daemon.health.clone(), daemon.telemetry.clone());
    tokio::spawn(crate::http::server::serve(listener, router));
    Ok(())
}

/// Only the leader serves the API, but a mistake should not wait for a takeover to show.
fn check_api(runtime: &Runtime) -> Result<(), DaemonError> {
    match api::bind(&runtime.api_address, runtime.api_token_file.as_deref()) {
        Err(error @ api::BindError::Invalid { .. }) => Err(DaemonError::invalid(error)),
        _ => Ok(()),
    }
}

async fn connect_cloud(config: &Config) -> Result<Arc<dyn Provider>, DaemonError> {
    let connected = (|| cloud::connect(config))
        .retry(CLOUD_BACKOFF)
        .when(|error| matches!(error, SetupError::Unreachable(_)))
        .notify(|error, _| tracing::warn!("cannot reach the cloud, and will try again: {error}"));
    connected.await.map_err(DaemonError::invalid)
}
