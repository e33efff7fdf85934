//! A decision in the making.

use plimsoll_event::{Action, Event, Marking};
use plimsoll_model::{Span, Timestamp};
use plimsoll_state::{NodeState, State};

/// How long the watch gets to show a change to a node before it is asked for again.
const MARKING_LAG: Span = Span::secs(5);
/// So that a disagreement with the nodegroup manager cannot spin.
const RETRY_AFTER_REFUSAL: Span = Span::secs(1);

/// What a decider wants journalled, and when it wants another look even if nothing happens.
#[derive(Debug, Default)]
pub struct Decision {
    pub events: Vec<Event>,
    pub wake: Option<Timestamp>,
}

pub struct Output {
    now: Timestamp,
    decision: Decision,
}

impl Output {
    pub fn new(now: Timestamp) -> Self {
        Self { now, decision: Decision::default() }
    }

    pub fn finish(self) -> Decision {
        self.decision
    }

    pub fn emit(&mut self, event: impl Into<Event>) {
        self.decision.events.push(event.into());
    }

    /// Whether machines or a group have been asked for in this decision.
    pub fn has_proposal(&self) -> bool {
        let mut events = self.decision.events.iter();
        events.any(|event| matches!(event, Event::Planned { .. } | Event::GroupWanted { .. }))
    }

    /// Asks for another look at `time`, unless that has come.
    pub fn requeue_at(&mut self, time: Timestamp) {
        if self.now < time && time < self.decision.wake.unwrap_or(Timestamp::NEVER) {
            self.decision.wake = Some(time);
        }
    }

    /// Whether `time` has come. If not, it asks for another look then.
    #[must_use = "to set a timer alone, call requeue_at"]
    pub fn due_or_requeue(&mut self, time: Timestamp) -> bool {
        self.requeue_at(time);
        self.now >= time
    }

    /// The earliest look that has been asked for so far.
    pub fn next_look(&self) -> Option<Timestamp> {
        self.decision.wake
    }

    /// A backoff's end can open a way that is closed now.
    pub fn requeue_after_backoffs(&mut self, state: &State) {
        for backoff in state.backoffs.values() {
            self.requeue_at(backoff.until);
        }
    }

    /// Whether the last refusal is long enough ago to propose again. If not, it asks for a look then.
    pub fn may_propose_or_requeue(&mut self, state: &State) -> bool {
        state.work.refused.is_none_or(|at| self.due_or_requeue(at + RETRY_AFTER_REFUSAL))
    }

    /// Asks for a change to a node, unless one is under way or the same was just made. Returns
    /// whether it asked.
    pub fn mark(&mut self, state: &State, node: &NodeState, marking: Marking) -> bool {
        let name = &node.node.name;
        let marks_it =
            |action: &Action| matches!(action, Action::Mark { node, .. } if node == name);
        if state.work.intents.values().any(marks_it) {
            return false;
        }
        if let Some((last, at)) = node.marked
            && last == marking
            && !self.due_or_requeue(at + MARKING_LAG)
        {
            return false;
        }
        self.emit(Action::Mark { node: name.clone(), marking });
        true
    }
}
