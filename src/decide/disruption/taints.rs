//! Keeps the taints of nodes that are not being drained in step with their verdicts.

use plimsoll_event::{Action, Marking};
use plimsoll_model::{CANDIDATE_TAINT, DRAIN_TAINT};

use crate::{ClusterStatus, Condition, Output};

pub fn tidy(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    if state.settings.dry_run {
        return;
    }
    let is_soft = |action: &&Action| {
        matches!(action, Action::Mark { marking: Marking::SoftTaint | Marking::SoftUntaint, .. })
    };
    let most = state.settings.max_bulk_soft_taint_count as usize;
    let in_flight = state.work.intents.values().filter(is_soft).count();
    let mut soft_changes = most.max(1).saturating_sub(in_flight);
    for view in &status.nodes {
        let node = view.node;
        if view.condition == Condition::Leaving || state.work.drains.contains_key(&node.name) {
            continue;
        }
        let is_ours = view.group.is_some();
        if node.marks.draining || (is_ours && node.has_taint(DRAIN_TAINT)) {
            // A drain that an earlier leader left may have got as far as the removal, which the
            // cloud can take the settling time to show.
            let was_abandoned = view.state.drain_abandoned.is_some_and(|at| at >= state.started);
            let settled = state.started + state.settings.settling_time;
            if was_abandoned || (state.is_synced() && out.due_or_requeue(settled)) {
                out.mark(state, view.state, Marking::Untaint);
            }
            continue;
        }
        let is_avoided = state.work.steering.avoided.binary_search(&node.name).is_ok();
        let is_wanted = (view.state.unneeded_since.is_some() || is_avoided) && most > 0;
        let may_mark = (is_ours || view.state.marked.is_some()) && soft_changes > 0;
        if may_mark && is_wanted != node.has_taint(CANDIDATE_TAINT) {
            let marking = if is_wanted { Marking::SoftTaint } else { Marking::SoftUntaint };
            soft_changes -= usize::from(out.mark(state, view.state, marking));
        }
    }
}
