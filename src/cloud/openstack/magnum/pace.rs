//! Spaces looks out. Each lists the whole project, and a server takes minutes to boot.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::CloudError;

/// The nodes that a look was given grow old while it waits.
const GAP_MAX: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Pace(watch::Sender<State>);

#[derive(Clone, Copy, Default)]
struct State {
    gap: Duration,
    /// When the last look ended, unless there has been a write since it began.
    looked: Option<Instant>,
    writes: u64,
}

impl Pace {
    pub fn follow(&self, scan_interval: Duration) {
        self.0.send_modify(|state| state.gap = (scan_interval / 2).min(GAP_MAX));
    }

    /// Runs `look` once the gap has passed, or as soon as there is a write to confirm.
    pub async fn look<T>(&self, look: impl Future<Output = T>) -> T {
        let State { gap, looked, .. } = *self.0.borrow();
        if let Some(looked) = looked {
            let mut changes = self.0.subscribe();
            drop(timeout_at(looked + gap, changes.wait_for(|state| state.looked.is_none())).await);
        }
        let writes = self.0.borrow().writes;
        let seen = look.await;
        self.0.send_modify(|state| state.looked = (state.writes == writes).then(Instant::now));
        seen
    }

    pub async fn write(
        &self,
        write: impl Future<Output = Result<(), CloudError>>,
    ) -> Result<(), CloudError> {
        let result = write.await;
        if !matches!(result, Err(CloudError::Refused(_))) {
            self.0.send_modify(|state| {
                state.looked = None;
                state.writes += 1;
            });
        }
        result
    }
}
