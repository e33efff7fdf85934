//! The five actors: thin shells that carry facts to the journal, states to the deciders, and
//! intents to the world.
//!
//! No actor calls another. Each writes events to the journal, and the bus brings the state that
//! they lead to into the others' mailboxes.

mod backoff_tracker;
mod clock;
mod decider;
mod dispatch;
mod effects;
mod estimator;
mod evictor;
mod health;
mod nodegroup_manager;
mod notices;
mod panics;
mod pod_watcher;
mod poller;
mod supervision;
#[cfg(test)]
mod tests;
mod writer;
mod writes;

use std::sync::Arc;

use actix::{Arbiter, Supervisor};
use backoff_tracker::BackoffTracker;
pub use clock::{Clock, tick};
use dispatch::Dispatcher;
use estimator::Estimator;
use evictor::Evictor;
pub use health::Health;
use nodegroup_manager::NodegroupManager;
pub use panics::exit_on_unsupervised_panic;
use plimsoll_bus::Deliveries;
use plimsoll_cluster::Permit;
use plimsoll_config::Config;
use plimsoll_provider::Provider;
use plimsoll_telemetry::Telemetry;
use pod_watcher::PodWatcher;
use tokio::sync::watch;
pub use writer::{JournalHandle, Writer};

/// What every actor has. It reaches neither the cluster nor the cloud.
#[derive(Clone)]
pub struct Context {
    pub journal: JournalHandle,
    pub clock: Clock,
    pub health: Health,
    pub telemetry: Telemetry,
    /// Turns true when no more is to be decided. Open intents are still carried out.
    pub stopping: watch::Receiver<bool>,
}

/// The ways out of the process. Each goes only to the actors that need it.
pub struct Clients {
    pub cluster: kube::Client,
    pub provider: Arc<dyn Provider>,
    pub permit: Permit,
}

/// Starts the actors in the current actix system. `Started` must be in the journal already, and in
/// the first delivery: an earlier state holds the open intents of the leader before.
pub fn start(context: Context, clients: Clients, config: &Config, deliveries: Deliveries) {
    let Clients { cluster, provider, permit } = clients;
    let mut dispatcher = Dispatcher::new(deliveries, context.telemetry.clone());
    let watcher = PodWatcher::new(&context, cluster.clone(), config, dispatcher.delivered());
    // Converting a large list must not hold up a cloud call, so the watcher has its own thread.
    let watcher = Supervisor::start_in_arbiter(&Arbiter::new().handle(), |_| watcher);
    actix::spawn(async move {
        // A supervisor restarts an actor only while someone has its address.
        let _watcher = watcher;
        let Some(view) = dispatcher.next_view().await else { return };
        dispatcher.supervise(NodegroupManager::new(&context, &view, &cluster, &permit, provider));
        dispatcher.supervise(Estimator::new(&context, &view));
        dispatcher.supervise(Evictor::new(&context, &view, &cluster, &permit));
        dispatcher.supervise(BackoffTracker::new(&context, &view));
        drop(view);
        dispatcher.run().await;
    });
}
