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
