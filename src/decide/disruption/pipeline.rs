//! Takes each method from the nodes that it applies to, through the checks that all share, to its
//! proposals.

use std::sync::Arc;

use plimsoll_event::{DisruptionReason, Event, KeepReason};
use plimsoll_fit::NodeIndex;
use plimsoll_model::Template;
use plimsoll_state::{Proposal, State};

use super::{
    candidate::{Candidate, check_enabled},
    cooldown,
    method::{Method, Turn},
    obstacles,
    round::Round,
};
use crate::{ClusterStatus, Condition, NodeView, Output, status::template::falls_short};

/// How many earlier events are searched for an equal reason. Most reasons name a pod, and so are
/// never equal.
const MERGE_WINDOW: usize = 16;

pub fn run<'m>(
    methods: impl Iterator<Item = &'m &'m dyn Method>,
    status: &ClusterStatus<'_>,
    out: &mut Output,
) {
    let state = status.state;
    // A disruption is planned on top of those before it, so it waits for their answers.
    let awaits_answer =
        state.work.proposals.values().any(|open| matches!(open, Proposal::Disruption(_)));
    if awaits_answer || !out.may_propose_or_requeue(state) {
        return;
    }
    let mut round = Round::new(status);
    for &method in methods {
        let turn = method.turn(&mut round, out);
        journal_hold(method, &turn, state, out);
        let disruptions = match turn {
            Turn::Later | Turn::Held(_) => continue,
            Turn::Off => vec![],
            Turn::Now => {
                let candidates = candidates(method, &mut round, out);
                if candidates.is_empty() {
                    vec![]
                } else {
                    method.plan(candidates, &mut round, out)
                }
            }
        };
        journal_passed_over(method, &mut round, out);
        let moves_pods = disruptions.iter().any(|disruption| disruption.moves_pods());
        for disruption in disruptions {
            round.note_proposed(&disruption);
            out.emit(Event::DisruptionProposed { disruption: Arc::new(disruption) });
        }
        // Later methods would count on the room that these pods take.
        if moves_pods {
            return;
        }
    }
}

fn candidates<'a>(
    method: &dyn Method,
    round: &mut Round<'a>,
    out: &mut Output,
) -> Vec<Candidate<'a>> {
    let status = round.status;
    let mut candidates = vec![];
    for (index, view) in status.nodes.iter().enumerate() {
        if view.condition == Condition::Leaving
            || !method.applies_to(view, status, out)
            || round.is_taken(&view.node.name)
        {
            continue;
        }
        match admit(method, NodeIndex(index), round, out) {
            Ok(candidate) => candidates.push(candidate),
            Err(reason) if method.runs_unneeded_clock() => keep(view, reason, out),
            Err(reason) => round.pass_over(&method.name(), NodeIndex(index), reason),
        }
    }
    candidates
}

/// The checks that every node passes before any method plans with it.
fn admit<'a>(
    method: &dyn Method,
    host: NodeIndex,
    round: &mut Round<'a>,
    out: &mut Output,
) -> Result<Candidate<'a>, KeepReason> {
    let terms = method.terms();
    let mut candidate = Candidate::new(round.status, host)?;
    cooldown::check_node(&candidate, terms.class, out)?;
    if !terms.urgent {
        check_enabled(candidate.state)?;
        let deadline = round.status.startup_deadline(candidate.view);
        let is_starting = candidate.view.condition == Condition::Starting
            || (candidate.state.now < deadline && may_yet_change(&candidate, round));
        if is_starting {
            out.requeue_at(deadline);
            return Err(KeepReason::Starting {});
        }
        if let Some(&request) = round.space().booked.get(&host) {
            return Err(KeepReason::Booked { request: request.clone() });
        }
        if round.space().reserved.contains(&host) {
            return Err(KeepReason::Reserved {});
        }
    }
    method.check_node(&candidate, out)?;
    if !terms.urgent {
        obstacles::check(&candidate, out)?;
    }
    if method.runs_unneeded_clock() && round.defers_to_others(candidate.view) {
        return Err(KeepReason::Committed {});
    }
    if !terms.best_effort {
        round.rules.check_pods(&mut candidate, method, out)?;
    }
    if !terms.may_pass_floor
        && let Some(limit) = round.floors().passed_by_node(candidate.status, candidate.view)
    {
        return Err(KeepReason::AtMinimum(limit));
    }
    Ok(candidate)
}

/// Whether a node that we bought is of no use yet, and is not what its provider promised either.
/// Labels can come late, and nobody need have declared a start-up taint.
fn may_yet_change(candidate: &Candidate<'_>, round: &Round<'_>) -> bool {
    let entry = candidate.view.state;
    let unknown = Template::default();
    let promised = candidate.group.state.group.template.as_ref().unwrap_or(&unknown);
    entry.bought.is_some()
        && falls_short(entry, promised, &candidate.state.settings)
        && (!entry.was_used || round.has_failed_a_pod(candidate.name()))
}

/// Journals why a node stays, if that is news.
pub fn keep(view: &NodeView<'_>, reason: KeepReason, out: &mut Output) {
    if view.state.kept.as_ref() != Some(&reason) {
        out.emit(Event::NodeKept { node: view.node.name.clone(), reason });
    }
}

fn journal_hold(method: &dyn Method, turn: &Turn, state: &State, out: &mut Output) {
    let reason = match turn {
        Turn::Held(reason) => Some(reason),
        _ => None,
    };
    if state.work.methods_held.get(&method.name()) != reason {
        out.emit(Event::MethodHeld { method: method.name(), reason: reason.cloned() });
    }
}

/// Journals the reasons that differ from the last ones, and takes back those that no longer hold.
fn journal_passed_over(method: &dyn Method, round: &mut Round<'_>, out: &mut Output) {
    for motive in method.motives() {
        let method = DisruptionReason::new(motive.reason);
        let mut reasons = round.take_passed_over(&method);
        let mut news = Vec::<(Option<KeepReason>, Vec<_>)>::new();
        for (index, view) in round.status.nodes.iter().enumerate() {
            let reason = reasons.remove(&NodeIndex(index));
            if is_same(round.status.state, reason.as_ref(), view.state.passed_over_by(&method)) {
                continue;
            }
            let name = view.node.name.clone();
            match news.iter_mut().rev().take(MERGE_WINDOW).find(|(other, _)| *other == reason) {
                Some((_, nodes)) => nodes.push(name),
                None => news.push((reason, vec![name])),
            }
        }
        for (reason, nodes) in news {
            out.emit(Event::NodesPassedOver { method: method.clone(), nodes, reason });
        }
    }
}

/// Which of a node's pods is the first to find no room changes with every pod that comes or goes
/// elsewhere. That is no news, and in a busy cluster it would cost a record for each node and pass.
fn is_same(state: &State, reason: Option<&KeepReason>, last: Option<&KeepReason>) -> bool {
    use KeepReason::NoRoom;
    match (reason, last) {
        (Some(NoRoom { failure: None, .. }), Some(NoRoom { pod, failure: None })) => {
            state.cluster.pods.contains_key(pod)
        }
        _ => reason == last,
    }
}
