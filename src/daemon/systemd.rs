//! Tells systemd how the daemon is doing. Under any other supervisor nothing is sent.

use std::time::Duration;

use plimsoll_actors::Health;
use sd_notify::NotifyState;

/// Also feeds the watchdog from now on, for as long as the daemon makes progress.
pub(super) fn ready(health: Health) {
    notify(&[NotifyState::Ready]);
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    tokio::spawn(async move {
        loop {
            // Being unsynced does not count: a restart would not bring the cloud or cluster back.
            if health.fault(period, Duration::MAX).is_none() {
                notify(&[NotifyState::Watchdog]);
            }
            tokio::time::sleep(period / 4).await;
        }
    });
}

pub(super) fn reloading<T>(reload: impl FnOnce() -> T) -> T {
    let time = NotifyState::monotonic_usec_now().ok();
    notify(&[NotifyState::Reloading].into_iter().chain(time).collect::<Vec<_>>());
    let result = reload();
    notify(&[NotifyState::Ready]);
    result
}

pub(super) fn stopping() {
    notify(&[NotifyState::Stopping]);
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
