//! The two ends of the daemon that a test may swap, to show that the checker catches a bug.

use plimsoll_decide::{Decision, View, decide};
use plimsoll_event::{Action, Decider, Outcome};

use crate::World;

#[derive(Clone, Copy)]
pub struct Wiring {
    pub decide: fn(Decider, &View) -> Decision,
    pub perform: fn(&mut World, &Action) -> Outcome,
}

impl Default for Wiring {
    fn default() -> Self {
        Self { decide, perform: World::perform }
    }
}
