//! Takes checkpoints as they fall due, off the commit path.

use std::{
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use plimsoll_state::State;

use super::{Journal, Result, Retention};

const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

pub struct Checkpointer {
    retention: Retention,
    running: Option<JoinHandle<Result<()>>>,
    failed: Option<Instant>,
}

impl Checkpointer {
    pub fn new(retention: Retention) -> Self {
        Self { retention, running: None, failed: None }
    }

    /// Call it after each commit, with the fold of the whole journal. It never waits.
    pub fn tend(&mut self, journal: &Journal, state: &State) {
        if self.running.as_ref().is_some_and(|running| !running.is_finished()) {
            return;
        }
        self.finish();
        let rested = self.failed.is_none_or(|failed| failed.elapsed() >= REST_AFTER_FAILURE);
        if rested && journal.checkpoint_is_due(state.now, self.retention) {
            let checkpoint = journal.checkpoint(state);
            let retention = self.retention;
            self.running = Some(thread::spawn(move || checkpoint.run(retention)));
        }
    }

    /// Waits for the checkpoint that is under way.
    pub fn finish(&mut self) {
        if let Some(Ok(Err(error))) = self.running.take().map(JoinHandle::join) {
            tracing::warn!("no snapshot was taken, so the journal grows: {error}");
            self.failed = Some(Instant::now());
        }
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.finish();
    }
}
