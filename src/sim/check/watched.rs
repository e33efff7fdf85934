//! The simulated world as the driver meets it, with the checker watching every call.

use plimsoll_config::Settings;
use plimsoll_event::{Event, Outcome};
use plimsoll_model::{Kind, Notice, Observation, Rights, Timestamp};
use plimsoll_state::Input;

use super::{Checker, Invariant, capacity};
use crate::{Call, Environment, Store, World};

pub(crate) struct Watched<'a> {
    pub world: &'a mut World,
    pub checker: &'a mut Checker,
}

impl Environment for Watched<'_> {
    fn now(&self) -> Timestamp {
        self.world.now()
    }

    fn next(&self) -> Timestamp {
        self.world.next()
    }

    fn advance_to(&mut self, now: Timestamp) {
        self.world.advance_to(now);
    }

    fn list(&mut self, store: &Store) -> Vec<(Kind, [Input; 2])> {
        if !store.state.cluster.was_read {
            self.checker.first_read = self.world.now();
        }
        self.world.cluster.lists().collect()
    }

    fn rights(&self) -> Rights {
        self.world.cluster.rights
    }

    fn take_facts(&mut self, _: &Store) -> Vec<Event> {
        std::mem::take(&mut self.world.cluster.facts)
    }

    fn cloud_version(&self) -> u64 {
        self.world.cloud.version
    }

    fn observe(&self) -> (Observation, Vec<Notice>) {
        (self.world.cloud.observe(), self.world.cloud.notices().to_vec())
    }

    fn send(&mut self, call: &Call, store: &Store) {
        self.checker.note_call(call, store, self.world.now());
        if let Some(detail) = capacity::empty_promise(&call.action, store, self.world) {
            self.checker.report(Invariant::Orders, self.world.now(), detail);
        }
    }

    fn perform(&mut self, call: &Call, store: &Store, settings: &Settings) -> Outcome {
        self.checker.watch(call, self.world, settings, store.history)
    }
}
