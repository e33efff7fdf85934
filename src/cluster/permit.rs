//! The leader's right to act, which runs out by itself.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

/// Answers from the clocks, not from a flag that a task sets, so it is right even in the first
/// instant after the process was frozen. Once it has said no, it never says yes again.
#[derive(Clone, Debug)]
pub struct Permit(Option<Arc<Mutex<Option<Deadline>>>>);

/// On two clocks: the monotonic one stands still in a suspend, and the other can be set back.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline(Instant, SystemTime);

impl Deadline {
    pub fn after(time: Duration) -> Self {
        Self(Instant::now() + time, SystemTime::now() + time)
    }

    fn is_ahead(&self) -> bool {
        Instant::now() < self.0 && SystemTime::now() < self.1
    }
}

impl Permit {
    /// For a process that takes no lock.
    pub fn always() -> Self {
        Self(None)
    }

    pub(super) fn until(deadline: Deadline) -> Self {
        Self(Some(Arc::new(Mutex::new(Some(deadline)))))
    }

    pub fn is_valid(&self) -> bool {
        self.change(Some)
    }

    pub(super) fn extend(&self, deadline: Deadline) {
        self.change(|_| Some(deadline));
    }

    pub(super) fn revoke(&self) {
        self.change(|_| None);
    }

    /// Changes a deadline that is still ahead, and returns whether one is left.
    fn change(&self, change: impl FnOnce(Deadline) -> Option<Deadline>) -> bool {
        let Some(shared) = &self.0 else { return true };
        let mut deadline = shared.lock();
        *deadline = deadline.filter(Deadline::is_ahead).and_then(change);
        deadline.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_clock_ends_a_permit_and_no_renewal_revives_it() {
        let far = Deadline::after(Duration::from_secs(3600));
        let now = Deadline::after(Duration::ZERO);
        assert!(Permit::until(far).is_valid());
        for passed in [Deadline(now.0, far.1), Deadline(far.0, SystemTime::UNIX_EPOCH)] {
            let permit = Permit::until(passed);
            permit.extend(far);
            assert!(!permit.is_valid());
        }
    }
}
