//! Reports a node that is to be replaced and stays blocked, and says when its pods' budgets give way.

use plimsoll_event::Event;
use plimsoll_model::Span;
use plimsoll_state::State;

use super::{
    candidate::Candidate,
    roll::progress::{Progress, Standing, progress},
};
use crate::{ClusterStatus, Output};

pub fn track(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    let after = state.settings.policy.node_lifecycle.drain_deadline.after;
    let after = after.filter(|_| state.pause().is_none());
    for view in &status.nodes {
        let (blocked, overdue) = (view.state.blocked_since, view.state.overdue_since);
        let node = || view.node.name.clone();
        let Some((after, Progress { due, standing, .. })) =
            after.and_then(|after| Some((after, progress(status, view)?)))
        else {
            if blocked.is_some() {
                out.emit(Event::DrainBlocked { node: node(), is_blocked: false });
            }
            continue;
        };
        if let Some(overdue) = overdue {
            let Some(wait) = bypass_after(state) else { continue };
            if view.state.overdue_for_pdb {
                out.requeue_at(overdue + wait);
            } else if let (Standing::Blocked(reason), Some(since)) = (standing, blocked)
                && reason.is_pdb()
            {
                // The budget's owner gets a warning and a wait of their own.
                out.emit(Event::DrainOverdue { node: node(), due, reason: reason.clone(), since });
            }
            continue;
        }
        match (standing, blocked) {
            (Standing::Blocked(_), None) => {
                out.emit(Event::DrainBlocked { node: node(), is_blocked: true });
            }
            (Standing::Blocked(reason), Some(since)) if out.due_or_requeue(since + after) => {
                out.emit(Event::DrainOverdue { node: node(), due, reason: reason.clone(), since });
            }
            (Standing::Waiting(Some(_)), Some(_)) => {
                out.emit(Event::DrainBlocked { node: node(), is_blocked: false });
            }
            // A drain that is tried and given up leaves the clock running.
            _ => {}
        }
    }
}

/// How long after a node is reported its pods may be deleted past their budgets, if ever.
pub fn bypass_after(state: &State) -> Option<Span> {
    let deadline = &state.settings.policy.node_lifecycle.drain_deadline;
    let may_delete = state.cluster.rights.delete_pods || state.settings.dry_run;
    deadline.bypass_pod_disruption_budgets_after.filter(|_| may_delete)
}

pub fn bypasses_pdbs(&Candidate { state, view, .. }: &Candidate<'_>) -> bool {
    let times = view.state.overdue_since.zip(bypass_after(state));
    view.state.overdue_for_pdb && times.is_some_and(|(overdue, wait)| overdue + wait <= state.now)
}
