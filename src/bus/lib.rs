//! Carries commits from the journal to the actors and, through NATS, to subscribers and standbys.
//!
//! The actors share one fold of the journal, so a [`Delivery`] is the state after a commit. With
//! NATS, the [`Publisher`] sends each record to the broker, and the [`Subscriber`] folds what comes
//! back. Without it, [`in_process`] passes on the journal writer's own states.

mod broker;
mod chunks;
mod delivery;
mod fold;
mod follower;
mod publisher;
mod replica;
mod subscriber;
mod tls;
mod wire;

use std::{fmt, sync::Arc};

pub use broker::Broker;
pub use delivery::{Deliveries, Delivery, Source, in_process};
pub use follower::Follower;
use plimsoll_journal::JournalError;
use plimsoll_state::State;
pub use publisher::Publisher;
pub use subscriber::Subscriber;
use tokio::sync::watch;

/// The state after the newest commit. A slow reader skips the states in between.
pub type StateReceiver = watch::Receiver<Arc<State>>;

/// Why an exchange with the stream broke off.
#[derive(Debug, thiserror::Error)]
enum BusError {
    #[error("{0}")]
    Broker(String),
    /// The stream does not end where we thought: someone else has published.
    #[error("another publisher has written to the stream")]
    Overtaken,
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl BusError {
    fn broker(error: impl fmt::Display) -> Self {
        Self::Broker(error.to_string())
    }
}
