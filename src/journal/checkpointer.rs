//! Closes databases and takes checkpoints as they fall due, off the commit path.

use std::{
    sync::atomic::Ordering,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use plimsoll_model::Timestamp;
use plimsoll_state::State;

use super::{Journal, Reader, Result, Retention};

const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// Commits wait once the open database is this many times as large as it should be.
const OVERGROWTH: u64 = 3;

pub struct Checkpointer {
    retention: Retention,
    /// The same as the volume leaves it. `None` until the volume has been looked at.
    fitted: Option<Retention>,
    running: Option<JoinHandle<Result<Retention>>>,
    failed: Option<Instant>,
}

impl Checkpointer {
    pub fn new(retention: Retention) -> Self {
        Self { retention, fitted: None, running: None, failed: None }
    }

    /// Call it after each commit, with the fold of the whole journal. It waits only when records
    /// come faster than they can be put away, as in the first list onto a small volume.
    pub fn tend(&mut self, journal: &Journal, state: &State) {
        let reader = journal.reader();
        reader.0.cache.drop_idle();
        if reader.0.was_full.swap(false, Ordering::Relaxed) {
            // Something else has taken space, so the limits that fitted no longer do.
            self.finish();
            (self.fitted, self.failed) = (None, None);
        }
        let tail = || reader.extent().tail_bytes;
        let is_overgrown = self.fitted.is_none_or(|fit| tail() > OVERGROWTH * fit.tail_bytes());
        if !is_overgrown && self.running.as_ref().is_some_and(|running| !running.is_finished()) {
            return;
        }
        self.finish();
        if self.failed.is_some_and(|failed| failed.elapsed() < REST_AFTER_FAILURE) {
            return;
        }
        let (retention, now) = (self.retention, state.now);
        let fitted = self.fitted.unwrap_or(retention);
        let must_rotate = tail() >= fitted.tail_bytes();
        if journal.checkpoint_is_due(now, fitted) {
            let checkpoint = journal.checkpoint(state);
            self.spawn(reader, move |_| checkpoint.run_and_fit(retention));
        } else if must_rotate || self.fitted.is_none() {
            self.spawn(reader, move |reader| rotate_and_fit(reader, must_rotate, retention, now));
        }
    }

    fn spawn(
        &mut self,
        reader: Reader,
        work: impl FnOnce(&Reader) -> Result<Retention> + Send + 'static,
    ) {
        let work = move || work(&reader).inspect(|&fitted| reader.keep_reserve(fitted));
        self.running = Some(thread::spawn(work));
    }

    /// Waits for the work that is under way.
    pub fn finish(&mut self) {
        match self.running.take().map(JoinHandle::join) {
            Some(Ok(Ok(fitted))) => self.fitted = Some(fitted),
            Some(Ok(Err(error))) => {
                tracing::warn!("no history was put away, so the journal grows: {error}");
                self.failed = Some(Instant::now());
            }
            _ => {}
        }
    }
}

fn rotate_and_fit(
    reader: &Reader,
    must_rotate: bool,
    retention: Retention,
    now: Timestamp,
) -> Result<Retention> {
    let _upkeep = reader.0.upkeep.lock();
    if must_rotate {
        reader.making_room(|| reader.rotate())?;
    }
    reader.fit(retention, now)
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.finish();
    }
}
