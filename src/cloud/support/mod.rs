//! What the AWS and Google providers have in common.

mod call;
mod ini;
mod memo;
mod shapes;

pub use call::*;
pub use ini::*;
pub use memo::*;
pub use shapes::*;

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

/// How long one request may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// How many groups are read at once.
pub const READS_AT_ONCE: usize = 8;

/// No update under these locks can be left half done, so a poisoned one is still sound.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Logs each warning once, however often its cause is met.
#[derive(Default)]
pub struct Warnings(Mutex<BTreeSet<String>>);

impl Warnings {
    pub fn once(&self, warning: impl Into<String>) {
        let warning = warning.into();
        if lock(&self.0).insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }
}

/// A short digest that is the same in every process.
pub fn revision(definition: &impl serde::Serialize) -> crate::model::Text {
    let bytes = serde_json::to_vec(definition).unwrap_or_default();
    blake3::hash(&bytes).to_hex()[..16].into()
}
