//! Keeps a dry run's saving current, on a thread of its own.

use std::{
    thread,
    time::{Duration, Instant},
};

use plimsoll_audit::{Live, Saving, shadow_saving};
use plimsoll_bus::StateReceiver;
use plimsoll_journal::Reader;
use plimsoll_telemetry::Telemetry;
use tokio::sync::watch;

const SYNC_POLL: Duration = Duration::from_millis(250);
const PAUSE_MIN: Duration = Duration::from_secs(10);
/// A pause is this many times as long as the work before it, which so takes 2% of a core at most.
const PAUSE_FACTOR: u32 = 50;

/// The thread ends once the journal has closed.
pub(super) fn start(
    reader: Reader,
    committed: StateReceiver,
    telemetry: Telemetry,
) -> watch::Receiver<Option<Saving>> {
    let (latest, saving) = watch::channel(None);
    thread::spawn(move || {
        while committed.has_changed().is_ok() {
            let state = committed.borrow().clone();
            if !state.is_synced() {
                thread::sleep(SYNC_POLL);
                continue;
            }
            let began = Instant::now();
            let clock = Some(jiff::Timestamp::now().into());
            let history = Live { reader: reader.clone(), state, clock };
            let saving = history.state.lend(|| shadow_saving(&history)).unwrap_or_else(|error| {
                tracing::warn!("cannot work out what this dry run would have saved: {error}");
                None
            });
            drop(history);
            telemetry.set_shadow_saving(saving.as_ref().map(|saving| saving.monthly));
            latest.send_replace(saving);
            thread::sleep(PAUSE_MIN.max(began.elapsed() * PAUSE_FACTOR));
        }
    });
    saving
}
