//! Carries out intents, over a network that may be slow or lose things.

use plimsoll_event::{Event, Outcome};
use plimsoll_model::{Failure, FailureClass, Span, Timestamp};
use plimsoll_state::Input;

use super::{Call, Driver, Environment, Task, up_to};

impl Driver {
    pub(super) fn dispatch(&mut self, now: Timestamp, environment: &mut dyn Environment) {
        let Some(process) = &mut self.process else { return };
        let since = std::mem::replace(&mut process.dispatched, self.store.durable);
        for (&intent, action) in self.store.state.work.intents.range(since + 1..) {
            self.calls_made += 1;
            let call =
                Call { id: self.calls_made, intent, action: action.clone(), epoch: self.epoch };
            environment.send(&call, &self.store);
            self.calls.set(now + up_to(&mut self.rng, self.conditions.call_lag), call);
        }
    }

    pub(super) fn land(&mut self, call: Call, environment: &mut dyn Environment) {
        let now = environment.now();
        let timed_out = self.rng.u8(..100) < self.conditions.timeouts;
        let timeout = || Outcome::Unknown { message: "the call timed out".into() };
        let outcome = if self.settings.dry_run {
            Outcome::DryRun {}
        } else if self.rng.u8(..100) < self.conditions.throttling {
            Outcome::Failed { failure: Failure::new(FailureClass::Throttled, "too many requests") }
        } else if timed_out && self.rng.bool() {
            timeout()
        } else {
            let outcome = environment.perform(&call, &self.store, &self.settings);
            if timed_out { timeout() } else { outcome }
        };
        let Call { intent, action, epoch, .. } = call;
        if epoch != self.epoch {
            return;
        }
        let is_cloud_write = action.is_for_cloud();
        let reply = Input::Events(action.actor(), vec![Event::Outcome { intent, action, outcome }]);
        let replied = now + up_to(&mut self.rng, self.conditions.reply_lag);
        self.set(replied, Task::Fold(reply));
        if is_cloud_write {
            self.poll_within(Span::ZERO, replied);
        }
    }
}
