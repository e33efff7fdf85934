//! The daemon as a process: its life, its stream in a real NATS server, and its standbys.

mod credentials;
mod delivery;
mod large_cluster;
mod lifecycle;
mod replicas;
mod standby;
mod stream;
#[path = "../../examples/subscriber.rs"]
#[expect(dead_code, reason = "its `main` only reads arguments")]
mod subscriber;
mod support;
mod upgrade;

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
