//! The `magnum` and `clusterapi` providers.

mod cases;
#[path = "../conformance/contract.rs"]
mod contract;
mod fake;
mod machine_api;
mod machine_sets;
mod magnum_daemon;
mod magnum_fake;
mod magnum_real;
mod real;
mod server_groups;
mod support;
