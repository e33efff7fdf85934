//! Signs of real progress, for the health check and the watchdog.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use plimsoll_event::Decider;
use plimsoll_state::State;

use super::clock::scan_interval;

#[derive(Clone)]
pub struct Health(Arc<Mutex<Signs>>);

struct Signs {
    /// The last commit, and how soon a tick follows it. `None` until the process leads.
    commit: Option<(Instant, Duration)>,
    /// When each decider began the look that it is still taking.
    looks: BTreeMap<Decider, Instant>,
    blind_since: Option<Instant>,
    broken: Option<String>,
}

impl Default for Health {
    fn default() -> Self {
        let blind_since = Some(Instant::now());
        let signs = Signs { commit: None, looks: BTreeMap::new(), blind_since, broken: None };
        Self(Arc::new(Mutex::new(signs)))
    }
}

impl Health {
    /// Why the daemon is not doing its job, given how long it may be stuck and be without a view.
    pub fn fault(&self, stuck_max: Duration, blind_max: Duration) -> Option<String> {
        let signs = self.signs();
        let slow = signs.looks.iter().find(|(_, began)| began.elapsed() > stuck_max);
        if let Some(cause) = &signs.broken {
            Some(cause.clone())
        } else if let Some((at, interval)) = signs.commit
            && at.elapsed().saturating_sub(interval) > stuck_max
        {
            Some(format!("nothing has been journalled for {} s", at.elapsed().as_secs()))
        } else if let Some((decider, began)) = slow {
            Some(format!("the {decider} has been deciding for {} s", began.elapsed().as_secs()))
        } else {
            let blind = signs.blind_since?.elapsed();
            let seconds = blind.as_secs();
            (blind > blind_max)
                .then(|| format!("cluster and cloud have not both been read for {seconds} s"))
        }
    }

    /// A standby is not expected to see or to decide.
    pub fn stand_by(&self) {
        self.signs().blind_since = None;
    }

    pub(super) fn committed(&self, state: &State) {
        let (mut signs, now) = (self.signs(), Instant::now());
        signs.commit = Some((now, scan_interval(state)));
        signs.blind_since = (!state.is_synced()).then(|| signs.blind_since.unwrap_or(now));
    }

    pub(super) fn looking(&self, decider: Decider) {
        self.signs().looks.insert(decider, Instant::now());
    }

    pub(super) fn looked(&self, decider: Decider) {
        self.signs().looks.remove(&decider);
    }

    pub(super) fn break_down(&self, cause: String) {
        self.signs().broken = Some(cause);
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
                |signs, then| signs.looks = [(Decider::ScaleDownPlanner, then)].into(),
                Some("survey"),
            ),
            (|signs, then| signs.blind_since = Some(then), Some("have not both been read")),
        ];
        for (change, want) in cases {
            let pulse = Health::default();
            pulse.stand_by();
            change(&mut pulse.signs(), Instant::now() - secs(3));
            assert_eq!(pulse.fault(secs(600), secs(600)), None);
            let fault = pulse.fault(secs(2), secs(2));
            assert_eq!(fault.is_some(), want.is_some(), "{fault:?}");
            assert!(fault.unwrap_or_default().contains(want.unwrap_or_default()));
        }
    }
}
