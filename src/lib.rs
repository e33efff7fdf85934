//! Plimsoll, a Kubernetes node autoscaler.
//!
//! The product is the `plimsoll` binary. The modules are hidden and carry no promise of stability:
//! they are public only for the project's own tests and benchmarks. Each uses only those before it.

#[doc(hidden)]
pub mod model;

#[doc(hidden)]
pub mod config;

#[doc(hidden)]
pub mod event;

#[doc(hidden)]
pub mod state;

#[doc(hidden)]
pub mod fit;

#[doc(hidden)]
pub mod decide;

#[doc(hidden)]
pub mod journal;

mod bus;

#[doc(hidden)]
pub mod cluster;

#[doc(hidden)]
pub mod cloud;

mod telemetry;

mod actors;

#[doc(hidden)]
pub mod sim;

#[doc(hidden)]
pub mod audit;

#[doc(hidden)]
pub mod http;

mod daemon;

#[doc(hidden)]
pub mod cli;

#[cfg(test)]
mod testing;
