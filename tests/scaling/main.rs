//! The built binary against a real control plane.

mod provider;
mod stand_ins;

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
