//! The evictor: which nodes can go, and the drains that empty them.

mod candidate;
mod compaction;
mod drain;
mod eviction;
mod pacing;
mod relocation;
mod replacement;
mod rules;
mod survey;
mod upkeep;

pub(super) use drain::{INSPECTION_LIFE, drain, is_vacant};
use plimsoll_state::{Request, State};
pub(super) use survey::survey;

use super::{Agenda, estimator::REST_AFTER_REFUSAL};

/// A move is planned on top of those before it, so none is proposed while one awaits its answer.
fn may_propose(state: &State, out: &mut Agenda) -> bool {
    !state.work.claims.values().any(|claim| matches!(claim, Request::Move(_)))
        && state.work.refused.is_none_or(|at| out.reached(at + REST_AFTER_REFUSAL))
}
