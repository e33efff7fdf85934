//! What the methods share that replace a node for what it is: old, changed, sick or retired.
//!
//! Each says when a node is due. One node at a time then gets the cheapest room for its pods, as
//! far as the budgets allow.

mod minimum;
mod planner;
pub mod progress;
pub mod revision;

use plimsoll_config::NodeLifecycle;
use plimsoll_event::{Disruption, DisruptionReason, Due, KeepReason, Terms};

use plimsoll_state::{Drain, Stage, State};

use super::{
    budget::{Budgets, Disrupted},
    candidate::Candidate,
    deadline,
    method::{Method, Motive, Turn},
    methods::ROLLS,
    preemption,
    round::Round,
};
use crate::{ClusterStatus, Condition, NodeView, Output};

/// How many nodes are planned for in one round, before it is taken that none can be replaced.
const ATTEMPTS_MAX: usize = 16;

pub struct Roll {
    pub motive: &'static [Motive],
    pub is_on: fn(&NodeLifecycle) -> bool,
    pub due: fn(&ClusterStatus<'_>, &NodeView<'_>, &mut Output) -> Option<Due>,
    /// For each group, what keeps all of its nodes from this method.
    pub holds: fn(&ClusterStatus<'_>, &mut Output) -> Vec<Option<KeepReason>>,
}

impl Roll {
    fn due_now(&self, status: &ClusterStatus<'_>, view: &NodeView<'_>) -> Option<Due> {
        let state = status.state;
        let is_on = (self.is_on)(&state.settings.policy.node_lifecycle);
        is_on.then(|| (self.due)(status, view, &mut Output::new(state.now)))?
    }
}

/// Each method that wants the node replaced, and why.
pub fn dues<'a>(
    status: &'a ClusterStatus<'_>,
    view: &'a NodeView<'_>,
) -> impl Iterator<Item = (DisruptionReason, Due)> + 'a {
    let rolls = ROLLS.iter().filter(|_| view.condition != Condition::Leaving);
    rolls.filter_map(|roll| roll.due_now(status, view).map(|due| (roll.name(), due)))
}

pub fn is_due(status: &ClusterStatus<'_>, view: &NodeView<'_>) -> bool {
    dues(status, view).next().is_some()
}

/// Whether the node is being replaced for something that is no longer so.
pub fn is_called_off(
    status: &ClusterStatus<'_>,
    view: &NodeView<'_>,
    reason: &DisruptionReason,
) -> bool {
    let mut rolls = ROLLS.iter().filter(|roll| roll.name() == *reason);
    rolls.any(|roll| roll.due_now(status, view).is_none())
}

/// Whether a replacement that missed had sound new nodes and had evicted nothing. Then other pods
/// took its room, and the plan was not at fault. Expendable pods would take the next one's too.
pub fn was_overtaken(state: &State, drain: &Drain) -> bool {
    let mut reservations = state.work.reservations_of(drain.proposal);
    ROLLS.iter().any(|roll| roll.name() == drain.reason)
        && reservations.all(|(_, one)| preemption::squatters(state, one).next().is_none())
        && drain.stage == Stage::Tainted
        && drain.evictions.is_empty()
}

impl Method for Roll {
    fn motives(&self) -> &'static [Motive] {
        self.motive
    }

    fn terms(&self) -> Terms {
        Terms::ROLLING
    }

    fn terms_for(&self, candidate: &Candidate<'_>) -> Terms {
        Terms { bypasses_pdbs: deadline::bypasses_pdbs(candidate), ..Terms::ROLLING }
    }

    fn turn(&self, round: &mut Round<'_>, _: &mut Output) -> Turn {
        let is_on = (self.is_on)(&round.status.state.settings.policy.node_lifecycle);
        if is_on { Turn::Now } else { Turn::Off }
    }

    fn applies_to(
        &self,
        view: &NodeView<'_>,
        status: &ClusterStatus<'_>,
        out: &mut Output,
    ) -> bool {
        (self.is_on)(&status.state.settings.policy.node_lifecycle)
            && (self.due)(status, view, out).is_some()
    }

    fn check_node(&self, candidate: &Candidate<'_>, _: &mut Output) -> Result<(), KeepReason> {
        let is_sold_whole = candidate.group.is_sold_whole();
        if is_sold_whole { Err(KeepReason::SoldWhole {}) } else { Ok(()) }
    }

    fn plan<'a>(
        &self,
        mut candidates: Vec<Candidate<'a>>,
        round: &mut Round<'a>,
        out: &mut Output,
    ) -> Vec<Disruption> {
        let status = round.status;
        let reason = self.name();
        let holds = (self.holds)(status, out);
        let caps = Budgets::now(status, |_| true, out);
        let parallelism = round.check_parallelism(0);
        candidates.retain(|candidate| {
            let held = candidate.view.group.and_then(|group| holds.get(group)?.clone());
            let allowed = (held.map_or(Ok(()), Err))
                .and_then(|()| caps.check(Disrupted::new(&reason, candidate.group)))
                .and_then(|()| parallelism.clone());
            allowed.map_err(|why| round.pass_over(&reason, candidate.host, why)).is_ok()
        });
        order(&mut candidates, &reason);
        out.requeue_after_backoffs(status.state);

        let mut chosen = vec![];
        for (attempt, candidate) in candidates.iter().enumerate() {
            if chosen.is_empty() && attempt < ATTEMPTS_MAX {
                match planner::plan(self, candidate, round, out) {
                    Ok(disruption) => chosen.push(disruption),
                    Err(why) => round.pass_over(&reason, candidate.host, why),
                }
            } else {
                // Saying anew why each waits would cost a long record for every node of the roll.
                let still_holds = |last: &&KeepReason| {
                    let is_turn = matches!(last, KeepReason::DisruptionBudget { nodes: 1.. });
                    planner::is_its_verdict(last) || (is_turn && !chosen.is_empty())
                };
                let last = candidate.view.state.passed_over_by(&reason).filter(still_holds);
                let why = last.cloned().unwrap_or(KeepReason::Queued {});
                round.pass_over(&reason, candidate.host, why);
            }
        }
        chosen
    }
}

/// The oldest first. Those for which no plan was found come last, each time from another one on,
/// so that they cannot use up every round's attempts.
fn order(candidates: &mut [Candidate<'_>], reason: &DisruptionReason) {
    let has_failed = |candidate: &Candidate<'_>| {
        candidate.view.state.passed_over_by(reason).is_some_and(planner::is_its_verdict)
    };
    candidates.sort_by_cached_key(|candidate| (has_failed(candidate), candidate.view.state.born()));
    let fresh = candidates.partition_point(|candidate| !has_failed(candidate));
    let failed = &mut candidates[fresh..];
    if failed.len() > ATTEMPTS_MAX {
        failed.rotate_left((failed[0].state.seq % failed.len() as u64) as usize);
    }
}
