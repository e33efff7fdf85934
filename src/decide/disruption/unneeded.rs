//! Plans as Cluster Autoscaler does: a node goes once it has been unneeded for long enough.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use plimsoll_event::{Disruption, Event, KeepReason};
use plimsoll_fit::NodeIndex;
use plimsoll_model::Timestamp;
use plimsoll_state::Stage;

use super::{
    budget::{Budgets, Disrupted},
    candidate::Candidate,
    delay::removal_due,
    drainability::PdbTracker,
    method::Method,
    pipeline::keep,
    relocation::{Relocator, disruption},
    round::{Round, Space},
};
use crate::{
    Condition, Output,
    simulation::{Placed, bulk},
    status::limits::ResourceLimits,
};

/// What the nodes found unneeded so far have used up. They must all be able to go together,
/// whichever method found them.
pub struct Unneeded<'a> {
    relocator: Relocator<'a>,
    budgets: PdbTracker<'a>,
    floors: ResourceLimits,
    empty: BTreeSet<NodeIndex>,
    caps: Budgets<'a>,
}

pub fn plan<'a>(
    method: &dyn Method,
    mut candidates: Vec<Candidate<'a>>,
    round: &mut Round<'a>,
    out: &mut Output,
) -> Vec<Disruption> {
    let mut all = round.unneeded.take().unwrap_or_else(|| Unneeded {
        relocator: Relocator::new(round.space()),
        budgets: PdbTracker::default(),
        floors: round.floors().clone(),
        empty: BTreeSet::new(),
        caps: Budgets::now(round.status, |drain| drain.stage < Stage::Removing, out),
    });
    // Nodes whose clock is running come first, so that it keeps running.
    candidates.sort_by_cached_key(|candidate| {
        let sizes = candidate.movers.iter().map(|pod| bulk(&pod.spec.requests));
        let since = candidate.view.state.unneeded_since.unwrap_or(Timestamp::NEVER);
        (
            !candidate.is_empty(),
            since,
            sizes.fold(0, i64::saturating_add),
            Reverse(candidate.group.price),
        )
    });
    let mut unneeded = vec![];
    let mut whole_groups = BTreeMap::<_, Vec<_>>::new();
    for candidate in &candidates {
        if candidate.group.is_sold_whole() && candidate.view.condition != Condition::Unready {
            whole_groups.entry(candidate.group.id).or_default().push(candidate);
            continue;
        }
        match all.add(candidate, method, round.space()) {
            Ok(placed) => unneeded.push((candidate, placed)),
            Err(reason) => keep(candidate.view, reason, out),
        }
    }
    for members in whole_groups.into_values() {
        match all.add_whole(&members, method, round) {
            Ok(()) => unneeded.extend(members.into_iter().map(|member| (member, vec![]))),
            Err(reason) => members.iter().for_each(|one| keep(one.view, reason.clone(), out)),
        }
    }
    let mut disruptions = vec![];
    for (candidate, placed) in &unneeded {
        let Some((due, _)) = removal_due(round.status, candidate.view) else {
            out.emit(Event::NodeUnneeded { node: candidate.name().clone() });
            continue;
        };
        if !out.due_or_requeue(due) {
            continue;
        }
        let reason = method.name();
        let disrupted = Disrupted {
            is_cleanup: candidate.is_empty(),
            ..Disrupted::new(&reason, candidate.group)
        };
        match all.check_limits(candidate, disrupted, disruptions.len(), round) {
            Ok(()) => {
                all.caps.spend(disrupted);
                let simulation = &round.space().simulation;
                disruptions.push(disruption(
                    method.name(),
                    method.terms(),
                    simulation,
                    &[candidate],
                    placed,
                ));
            }
            Err(reason) => round.pass_over(&method.name(), candidate.host, reason),
        }
    }
    let empty = unneeded.iter().map(|(candidate, _)| *candidate).filter(|c| c.is_empty());
    round.expect_gone(&empty.collect::<Vec<_>>());
    round.unneeded = Some(all);
    disruptions
}

impl<'a> Unneeded<'a> {
    /// Returns where its pods would go.
    fn add(
        &mut self,
        candidate: &Candidate<'a>,
        method: &dyn Method,
        space: &Space<'a>,
    ) -> Result<Vec<Placed>, KeepReason> {
        self.budgets.check(candidate, method.terms())?;
        if let Some(limit) = self.floors.passed_by_node(candidate.status, candidate.view) {
            return Err(KeepReason::AtMinimum(limit));
        }
        let placed = self.relocator.relocate(candidate, method.terms(), space)?;
        drop(self.floors.take_node(candidate.status, candidate.view));
        self.budgets.spend(candidate.state, &candidate.expendable);
        self.budgets.spend(candidate.state, &candidate.movers);
        if candidate.is_empty() {
            self.empty.insert(candidate.host);
        }
        Ok(placed)
    }

    /// The nodes of an all-or-nothing group are unneeded together, or none is. One that has to stay
    /// must keep no soft taint, and must be open to other nodes' pods.
    fn add_whole(
        &mut self,
        members: &[&Candidate<'a>],
        method: &dyn Method,
        round: &Round<'a>,
    ) -> Result<(), KeepReason> {
        let status = round.status;
        let goes = |&index: &usize| {
            let view = &status.nodes[index];
            members.iter().any(|member| member.host.0 == index && member.is_empty())
                || self.empty.contains(&NodeIndex(index))
                || view.condition == Condition::Leaving
                || round.is_taken(&view.node.name)
        };
        if !members[0].group.nodes.iter().all(goes) {
            return Err(KeepReason::SoldWhole {});
        }
        let before = (self.relocator.clone(), self.floors.clone(), self.empty.clone());
        let added =
            members.iter().try_for_each(|one| self.add(one, method, round.space()).map(drop));
        if added.is_err() {
            (self.relocator, self.floors, self.empty) = before;
        }
        added
    }

    /// Fails if a node that is due has to wait for others. `chosen` have just been.
    fn check_limits(
        &self,
        candidate: &Candidate<'_>,
        disrupted: Disrupted<'_>,
        chosen: usize,
        round: &Round<'_>,
    ) -> Result<(), KeepReason> {
        round.check_parallelism(chosen)?;
        if let Some(reason) = round.moves_held.as_ref().filter(|_| !candidate.is_empty()) {
            return Err(reason.clone());
        }
        self.caps.check(disrupted)?;
        if candidate.group.is_sold_whole() && !self.is_all_due(candidate) {
            return Err(KeepReason::SoldWhole {});
        }
        Ok(())
    }

    /// Whether each node of its group is being drained, or is empty and due to go.
    fn is_all_due(&self, &Candidate { state, status, group, .. }: &Candidate<'_>) -> bool {
        let is_due = |&&index: &&usize| {
            self.empty.contains(&NodeIndex(index))
                && removal_due(status, &status.nodes[index])
                    .is_some_and(|(due, _)| due <= state.now)
        };
        group.nodes.iter().filter(is_due).count() as u32 + status.draining(group) >= group.members
    }
}
