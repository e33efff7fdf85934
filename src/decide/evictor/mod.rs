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
use plimsoll_state::{Proposal, State};
pub(super) use survey::survey;

use super::{Output, estimator::REST_AFTER_REFUSAL};

/// A move is planned on top of those before it, so none is proposed while one awaits its answer.
fn may_propose(state: &State, out: &mut Output) -> bool {
    !state.work.proposals.values().any(|proposal| matches!(proposal, Proposal::Disruption(_)))
        && state.work.refused.is_none_or(|at| out.due_or_requeue(at + REST_AFTER_REFUSAL))
}
