//! The Kubernetes API: facts in, actions out, and the lock that says who may act.

pub mod api;
mod capacity;
mod connect;
mod credentials;
mod deletion_cost;
mod lease;
mod marks;
mod pause;
mod perform;
mod permit;
mod read;
mod restart;
mod rights;
mod watch;

pub use api::get as get_object;
pub use connect::{ConnectError, check, connect};
pub use lease::{Leadership, LeaseError, lead};
pub use pause::set_pause;
pub use perform::perform;
pub use permit::Permit;
pub use read::{ConvertError, PRIORITIES_NAME, convert, is_built_in};
pub use watch::watch;
