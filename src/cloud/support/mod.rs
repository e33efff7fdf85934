//! What the AWS and Google providers have in common.

mod call;
mod cloud_config;
mod memo;
mod options;
mod prices;
mod quotes;
mod shapes;

use std::{collections::BTreeSet, time::Duration};

pub use call::*;
pub use cloud_config::*;
pub use memo::*;
pub use options::*;
use parking_lot::Mutex;
use plimsoll_model::{GroupStatus, Machine, Text};
pub use prices::*;
pub use quotes::*;
pub use shapes::*;

/// How long one request may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// How many groups are read at once.
pub const READS_AT_ONCE: usize = 8;

/// Logs each warning once, however often its cause is met.
#[derive(Default)]
pub struct Warnings(Mutex<BTreeSet<String>>);

impl Warnings {
    pub fn once(&self, warning: impl Into<String>) {
        let warning = warning.into();
        if self.0.lock().insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }
}

/// Reports as unknown the revision of each drifted machine that there is doubt about.
pub fn withhold_drift(status: &mut GroupStatus, is_in_doubt: impl Fn(&Machine) -> bool) {
    for machine in &mut status.machines {
        if status.group.is_drifted(machine) && is_in_doubt(machine) {
            machine.revision = Text::default();
        }
    }
}
