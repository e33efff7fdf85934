//! Evicts from the lowest priority up, by the tiers of `drain_priority_config`.

use plimsoll_model::{Pod, Timestamp};
use plimsoll_state::{Drain, State};

use super::drainability::{Role, overdue_at, role};

/// The tier whose pods are to go now.
#[derive(Default)]
pub struct Turn {
    /// `None` if all pods go at once.
    priority: Option<i32>,
    /// No earlier than when the tiers below it were done.
    pub since: Timestamp,
}

impl Turn {
    /// A machine that is being reclaimed has no time to take turns.
    pub fn of<'a>(state: &State, drain: &Drain, pods: impl Iterator<Item = &'a Pod>) -> Self {
        if state.settings.drain_priority_config.is_none() || drain.terms().urgent {
            return Self::default();
        }
        let (done, left): (Vec<_>, Vec<_>) = pods.partition(|pod| role(state, pod) == Role::Stays);
        let tiers = left.iter().map(|pod| tier(state, pod));
        let stuck = done.iter().filter(|pod| !pod.is_node_local());
        let given_up = stuck.filter_map(|pod| overdue_at(state, pod));
        Self { priority: tiers.min(), since: given_up.fold(drain.pod_left, Timestamp::max) }
    }

    pub fn is_later(&self, state: &State, pod: &Pod) -> bool {
        self.priority.is_some_and(|now| now < tier(state, pod))
    }
}

/// Expendable pods go after all others, or their successors would take the room of those.
fn tier(state: &State, pod: &Pod) -> i32 {
    if state.settings.is_expendable(pod) {
        return i32::MAX;
    }
    state.settings.drain_tier(pod.spec.priority).priority
}
