//! The built binary against a real control plane.

mod ahead;
mod capacity;
mod capacity_type;
mod devices;
mod lifecycle;
mod operation;
mod pinner;
mod polling;
mod provider;
mod recovery;
mod rough;
mod scale_down;
mod scale_up;
mod stand_ins;

use std::time::Duration;

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
/// How long a test watches for something that must not happen: several of the hurried timers.
const QUIET: Duration = Duration::from_secs(4);
