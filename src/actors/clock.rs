//! Journal time.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use plimsoll_bus::StateReceiver;
use plimsoll_event::{Actor, Event};
use plimsoll_model::{Span, Timestamp};
use plimsoll_state::{Input, State};

use super::JournalHandle;

const SCAN_INTERVAL_MIN: Duration = Duration::from_millis(100);

/// Follows the wall clock, except that when that steps back, this one goes on at its own pace.
/// Waiting for the wall clock to catch up would freeze every timer meanwhile.
#[derive(Clone)]
pub struct Clock(Arc<Mutex<(Instant, Timestamp)>>);

impl Clock {
    pub fn starting_at(earliest: Timestamp) -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), earliest))))
    }

    pub fn now(&self) -> Timestamp {
        self.read(jiff::Timestamp::now().into(), Instant::now())
    }

    fn read(&self, wall: Timestamp, instant: Instant) -> Timestamp {
        let mut anchor = self.0.lock();
        let steady = anchor.1 + Span(instant.saturating_duration_since(anchor.0));
        if wall > steady {
            *anchor = (instant, wall);
        }
        wall.max(steady)
    }

    pub(super) async fn reach(&self, time: Timestamp) {
        while let left = time.since(self.now())
            && left > Span::ZERO
        {
            tokio::time::sleep(left.0).await;
        }
    }
}

pub(super) fn scan_interval(state: &State) -> Duration {
    state.settings.scan_interval.0.max(SCAN_INTERVAL_MIN)
}

pub(super) fn tick_input() -> Input {
    Input::Events(Actor::Daemon, vec![Event::Tick {}])
}

/// Journals the passing of time, once every scan interval.
pub async fn tick(journal: JournalHandle, mut states: StateReceiver) {
    loop {
        let interval = scan_interval(&states.borrow());
        let reloaded = async {
            states.wait_for(|state| scan_interval(state) != interval).await.ok().map(drop)
        };
        if tokio::time::timeout(interval, reloaded).await == Ok(None)
            || journal.commit(tick_input()).await.is_err()
        {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_keeps_advancing_while_the_wall_clock_is_behind() {
        let start = Instant::now();
        let clock = Clock(Arc::new(Mutex::new((start, Timestamp(50_000)))));
        for (case, wall, elapsed, want) in [
            ("the journal is ahead at the start", 10_000, 1, 51_000),
            ("the wall clock steps forward", 90_000, 2, 90_000),
            ("and back", 20_000, 3, 91_000),
            ("and stays behind", 22_000, 5, 93_000),
        ] {
            let now = clock.read(Timestamp(wall), start + Duration::from_secs(elapsed));
            assert_eq!(now, Timestamp(want), "{case}");
        }
    }
}
