//! Carries out intents, over a network that may be slow or lose things.

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::Input;

use super::{Driver, Task, up_to};
use crate::{World, check::Effect};

pub(super) struct Call {
    /// The process that waits for the reply.
    epoch: u32,
    effect: Effect,
}

impl Driver {
    pub(super) fn dispatch(&mut self, world: &World) {
        let Some(process) = &mut self.process else { return };
        let (now, store) = (world.now(), &self.store);
        let since = std::mem::replace(&mut process.dispatched, store.durable);
        if store.state.work.intents.is_empty() {
            return;
        }
        for (&intent, action) in store.state.work.intents.range(since + 1..) {
            let effect = self.checker.intended(intent, action, store, now);
            let lands = now + up_to(&mut self.rng, self.conditions.call_lag);
            self.calls.set(lands, Call { epoch: self.epoch, effect });
        }
    }

    pub(super) fn land(&mut self, Call { epoch, effect }: Call, world: &mut World) {
        let (now, timed_out) = (world.now(), self.rng.u8(..100) < self.conditions.timeouts);
        let timeout = || Outcome::Unknown { message: "the call timed out".into() };
        let outcome = if self.settings.dry_run {
            Outcome::DryRun {}
        } else if self.rng.u8(..100) < self.conditions.throttling {
            Outcome::Failed { failure: Failure::new(FailureClass::Throttled, "too many requests") }
        } else if timed_out && self.rng.bool() {
            timeout()
        } else {
            let outcome = self.checker.watch(&effect, world, &self.settings, self.store.history);
            if timed_out { timeout() } else { outcome }
        };
        if epoch != self.epoch {
            return;
        }
        let Effect { intent, action, .. } = effect;
        let actor = if action.node().is_some() { Actor::Evictor } else { Actor::NodegroupManager };
        let reply = Input::Events(actor, vec![Event::Outcome { intent, action, outcome }]);
        let replied = now + up_to(&mut self.rng, self.conditions.reply_lag);
        self.set(replied, Task::Fold(reply));
        if actor == Actor::NodegroupManager {
            self.poll_within(Span::ZERO, replied);
        }
    }
}
