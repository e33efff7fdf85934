//! The `magnum` and `clusterapi` providers.

mod cases;
#[path = "../conformance/contract.rs"]
mod contract;
mod drift;
mod fake;
mod machine_api;
mod machine_groups;
mod machine_sets;
mod machine_writes;
mod magnum_daemon;
mod magnum_fake;
mod magnum_real;
mod platforms;
mod real;
mod server_groups;
mod session;
mod support;
