//! Signs of real progress, for the health check and the watchdog.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use plimsoll_event::{Actor, Decider};
use plimsoll_state::State;

use super::clock::scan_interval;

/// An actor that fails this often within the window is not mended by restarts.
const FAILURES_MAX: usize = 5;
const FAILURE_WINDOW: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub struct Health(Arc<Mutex<Signs>>);

#[derive(Default)]
struct Signs {
    /// The last commit, and how soon a tick follows it. `None` until the process leads.
    commit: Option<(Instant, Duration)>,
    /// When each decider began the decision that it is still making.
    deciding: BTreeMap<Decider, Instant>,
    /// Since when cluster and cloud have not both been read.
    unsynced_since: Option<Instant>,
    journal_error: Option<String>,
    failures: BTreeMap<Actor, Failures>,
}

#[derive(Default)]
struct Failures {
    times: Vec<Instant>,
    last_cause: String,
}

impl Failures {
    fn recent(&self) -> usize {
        self.times.iter().filter(|time| time.elapsed() < FAILURE_WINDOW).count()
    }
}

impl Default for Health {
    fn default() -> Self {
        let signs = Signs { unsynced_since: Some(Instant::now()), ..Signs::default() };
        Self(Arc::new(Mutex::new(signs)))
    }
}

impl Health {
    /// Why the daemon is not doing its job, given how long it may be stuck or unsynced.
    pub fn fault(&self, stuck_max: Duration, unsynced_max: Duration) -> Option<String> {
        let signs = self.signs();
        let slow = signs.deciding.iter().find(|(_, began)| began.elapsed() > stuck_max);
        let failing = signs.failures.iter().find(|(_, failures)| failures.recent() >= FAILURES_MAX);
        if let Some(cause) = &signs.journal_error {
            Some(cause.clone())
        } else if let Some((actor, failures)) = failing {
            Some(format!("the {actor} keeps failing, last because {}", failures.last_cause))
        } else if let Some((at, interval)) = signs.commit
            && at.elapsed().saturating_sub(interval) > stuck_max
        {
            Some(format!("nothing has been journalled for {} s", at.elapsed().as_secs()))
        } else if let Some((decider, began)) = slow {
            Some(format!("the {decider} has been deciding for {} s", began.elapsed().as_secs()))
        } else {
            let unsynced = signs.unsynced_since?.elapsed();
            let seconds = unsynced.as_secs();
            (unsynced > unsynced_max)
                .then(|| format!("cluster and cloud have not both been read for {seconds} s"))
        }
    }

    /// A standby is not expected to see or to decide.
    pub fn stand_by(&self) {
        self.signs().unsynced_since = None;
    }

    pub(super) fn committed(&self, state: &State) {
        let mut signs = self.signs();
        let now = Instant::now();
        signs.commit = Some((now, scan_interval(state)));
        signs.unsynced_since = (!state.is_synced()).then(|| signs.unsynced_since.unwrap_or(now));
    }

    pub(super) fn decision_began(&self, decider: Decider) {
        self.signs().deciding.insert(decider, Instant::now());
    }

    pub(super) fn decision_ended(&self, decider: Decider) {
        self.signs().deciding.remove(&decider);
    }

    pub(super) fn journal_failed(&self, cause: String) {
        self.signs().journal_error = Some(cause);
    }

    pub(super) fn journal_recovered(&self) {
        self.signs().journal_error = None;
    }

    /// Returns how often the actor has failed lately, this time included.
    pub(super) fn actor_failed(&self, actor: Actor, cause: String) -> usize {
        let mut signs = self.signs();
        let failures = signs.failures.entry(actor).or_default();
        failures.times.retain(|time| time.elapsed() < FAILURE_WINDOW);
        failures.times.push(Instant::now());
        failures.last_cause = cause;
        failures.times.len()
    }

    fn signs(&self) -> MutexGuard<'_, Signs> {
        self.0.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lack_of_progress_is_a_fault_once_it_has_lasted_too_long() {
        type Change = fn(&mut Signs, Instant);
        let secs = Duration::from_secs;
        let cases: [(Change, Option<&str>); 5] = [
            (|_, _| {}, None),
            (|signs, then| signs.commit = Some((then, Duration::from_secs(600))), None),
            (|signs, then| signs.commit = Some((then, Duration::ZERO)), Some("journalled")),
            (
                |signs, then| signs.deciding = [(Decider::ScaleDownPlanner, then)].into(),
                Some("survey"),
            ),
            (|signs, then| signs.unsynced_since = Some(then), Some("have not both been read")),
        ];
        for (change, want) in cases {
            let health = Health::default();
            health.stand_by();
            change(&mut health.signs(), Instant::now() - secs(3));
            assert_eq!(health.fault(secs(600), secs(600)), None);
            let fault = health.fault(secs(2), secs(2));
            assert_eq!(fault.is_some(), want.is_some(), "{fault:?}");
            assert!(fault.unwrap_or_default().contains(want.unwrap_or_default()));
        }
    }
}
