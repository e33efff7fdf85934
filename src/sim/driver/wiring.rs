//! The two ends of the daemon that a test may swap, to show that the checker catches a bug.

use plimsoll_decide::{Decision, decide};
use plimsoll_event::{Action, Decider, Outcome};
use plimsoll_state::State;

use crate::World;

#[derive(Clone, Copy)]
pub struct Wiring {
    pub decide: fn(Decider, &State) -> Decision,
    pub perform: fn(&mut World, &Action) -> Outcome,
}

impl Default for Wiring {
    fn default() -> Self {
        Self { decide, perform: World::perform }
    }
}
