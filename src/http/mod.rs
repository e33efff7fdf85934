//! What the daemon serves: health and metrics on one address, the page and its API on another.

pub mod api;
pub(crate) mod health;
pub(crate) mod server;
