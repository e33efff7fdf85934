//! Carries commits from the journal to the actors and, through NATS, to subscribers and standbys.
//!
//! Actors share one fold of the journal, so a delivery is the state after a commit. In process,
//! the writer's own [`Live`] is the whole bus. With NATS, a commit is delivered when its last event
//! has come back from the broker, or from the journal if the broker is late.

mod broker;
mod delivery;
mod follower;
mod publisher;
mod replica;
mod wire;

use std::{fmt, sync::Arc};

pub use broker::Broker;
pub use delivery::deliver;
pub use follower::Follower;
use plimsoll_journal::JournalError;
use plimsoll_state::State;
pub use publisher::Publisher;
use tokio::sync::watch;

/// The state after the newest commit. A slow reader skips the states in between.
pub type Live = watch::Receiver<Arc<State>>;

/// Why an exchange with the stream broke off.
#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error("{0}")]
    Broker(String),
    /// The stream does not end where we thought: someone else has published.
    #[error("another publisher has written to the stream")]
    Overtaken,
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl Interruption {
    fn broker(error: impl fmt::Display) -> Self {
        Self::Broker(error.to_string())
    }
}
