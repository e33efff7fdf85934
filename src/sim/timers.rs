//! Things that are due at a time on the virtual clock.

use std::collections::BTreeMap;

use plimsoll_model::Timestamp;

/// Of two things that are due at one time, the one that was set first comes first.
pub(super) struct Timers<T> {
    due: BTreeMap<(i64, u64), T>,
    serial: u64,
    /// Kept apart, because every step of a run asks for it.
    next: Timestamp,
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { due: BTreeMap::new(), serial: 0, next: Timestamp::NEVER }
    }
}

impl<T> Timers<T> {
    pub fn set(&mut self, at: Timestamp, what: T) {
        self.serial += 1;
        self.due.insert((at.0, self.serial), what);
        self.next = self.next.min(at);
    }

    pub fn next(&self) -> Timestamp {
        self.next
    }

    pub fn pop(&mut self, now: Timestamp) -> Option<T> {
        if self.next > now {
            return None;
        }
        let (_, what) = self.due.pop_first()?;
        self.next = self.due.first_key_value().map_or(Timestamp::NEVER, |(at, _)| Timestamp(at.0));
        Some(what)
    }
}
