//! What end-to-end tests run against: a real control plane and a real NATS server on loopback, with
//! stand-ins for the kubelet and the cloud.
//!
//! Helpers panic when they fail. Whatever they start ends when it is dropped, and shows the end of
//! its log if the test is failing. The stand-ins are tasks, so a test must not block its runtime.

mod api;
pub mod cloud;
mod control_plane;
mod daemon;
pub mod devices;
mod kubelet;
mod nats;
pub mod objects;
mod pki;
mod ports;
mod process;
mod programs;
mod proxy;
mod rights;
mod wait;
mod world;

pub use api::Api;
pub use cloud::{Cloud, CloudOptions, Fault, Generation, Group, GroupOptions, Supply};
pub use control_plane::{ControlPlane, Parts};
pub use daemon::Daemon;
pub use kubelet::{DRAIN_TAINT, Harm, Kubelet};
pub use nats::Nats;
pub use objects::With;
pub use pki::Pki;
pub use ports::port;
pub use process::Process;
pub use programs::{require, skip};
pub use proxy::Proxy;
pub use rights::grant;
pub use wait::{stays, until, until_async, until_some};
pub use world::World;

/// A failing test must still be able to clean up, so a poisoned lock is taken all the same.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn scratch(purpose: &str) -> tempfile::TempDir {
    tempfile::TempDir::with_prefix(format!("plimsoll-{purpose}-")).expect("a temporary directory")
}
