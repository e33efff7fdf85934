//! Plimsoll, a Kubernetes node autoscaler.
//!
//! The product is the `plimsoll` binary. The modules are hidden and carry no promise of stability:
//! they are public only for the project's own tests and benchmarks.

#[doc(hidden)]
pub mod cli;
mod daemon;
#[doc(hidden)]
pub mod http;

#[doc(hidden)]
pub use {
    plimsoll_audit as audit, plimsoll_cloud as cloud, plimsoll_cluster as cluster,
    plimsoll_config as config, plimsoll_decide as decide, plimsoll_event as event,
    plimsoll_fit as fit, plimsoll_journal as journal, plimsoll_model as model, plimsoll_sim as sim,
    plimsoll_state as state, plimsoll_telemetry as telemetry,
};
