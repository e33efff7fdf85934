//! The deciders: pure functions from a state to events.

mod census;
mod template;

pub use census::{Census, Condition, GroupView, NodeView, group_price};

use crate::{
    event::{Decider, Event},
    model::{Span, Timestamp},
    state::State,
};

/// What a decider wants journalled, and when it wants another look even if nothing happens.
#[derive(Debug, Default)]
pub struct Decision {
    pub events: Vec<Event>,
    pub wake: Option<Timestamp>,
}

/// Equal states give equal decisions. A caller journals the events as one input, and does not ask
/// the same decider again until they have been folded. It may ask at any other time.
pub fn decide(_decider: Decider, _state: &State) -> Decision {
    Decision::default()
}

/// The least time that a caller should leave between two looks by one decider.
pub fn pace(_decider: Decider, _state: &State) -> Span {
    Span::ZERO
}
