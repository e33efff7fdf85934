//! What one state's machines cost an hour: for whom, and why not less. No decision depends on it.

mod blockers;
pub mod floor;
mod gap;
mod split;

pub use blockers::{BlockedNode, blocked_busy_nodes, blocked_nodes};
pub use gap::{Cause, Gap};
pub use split::{By, IDLE, MachinePrices, shares, split};
