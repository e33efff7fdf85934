//! The five actors: thin shells that carry facts to the journal, states to the deciders, and
//! intents to the world.

mod clock;
mod deliberation;
mod effects;
mod poller;
mod pulse;
mod scribe;
mod shells;

use std::sync::Arc;

use actix::{Actor, Arbiter};
pub use clock::Clock;
use plimsoll_bus::Live;
use plimsoll_cluster::Permit;
use plimsoll_config::Config;
use plimsoll_provider::Provider;
use plimsoll_telemetry::Telemetry;
pub use pulse::Health;
pub use scribe::{JournalHandle, Writer};
use tokio::sync::watch;

/// What every actor is connected to.
#[derive(Clone)]
pub struct Links {
    pub scribe: JournalHandle,
    /// The state, as the bus delivers it.
    pub live: Live,
    pub clock: Clock,
    pub pulse: Health,
    pub permit: Permit,
    pub telemetry: Telemetry,
    pub cluster: kube::Client,
    pub provider: Arc<dyn Provider>,
    /// Turns true when no more is to be decided. Open intents are still carried out.
    pub stopping: watch::Receiver<bool>,
}

impl Links {
    /// Nothing is done to the world without the lease, or without a journal for the outcome.
    fn may_act(&self) -> bool {
        self.permit.is_valid() && self.scribe.is_open()
    }
}

/// Starts the actors in the current actix system. `Started` must be in the journal already.
pub fn start(links: &Links, config: &Config) {
    // Converting a large list must not hold up a cloud call, so the watcher has its own thread.
    let watcher = shells::PodWatcher { links: links.clone(), config: config.clone() };
    shells::PodWatcher::start_in_arbiter(&Arbiter::new().handle(), |_| watcher);
    shells::Estimator(links.clone()).start();
    shells::BackoffTracker(links.clone()).start();
    shells::NodegroupManager::new(links).start();
    shells::Evictor::new(links).start();
    actix::spawn(clock::tick(links.clone()));
}
