//! What is known, before a node's drain, to stop the drain or the removal after it.

use plimsoll_event::KeepReason;

use super::candidate::Candidate;
use crate::{Output, scale_up::retries::wait_after};

pub fn check(candidate: &Candidate<'_>, out: &mut Output) -> Result<(), KeepReason> {
    let Candidate { state, group, .. } = *candidate;
    let refused = |message: String| Err(KeepReason::RemovalRefused { message: message.into() });
    if let Some(message) = state.cluster.rights.drain_obstacle(!candidate.is_empty()) {
        return refused(message.into());
    }
    // Some clouds cannot be asked what we may do. An empty node finds out at no cost, so the node
    // that was drained in vain gets the time to come due again first.
    if let Some(last) = group.state.removal_failed.as_ref().filter(|_| !candidate.is_empty())
        && let until =
            last.at + wait_after(state, last.count) + state.settings.scale_down_unneeded_time
        && !out.due_or_requeue(until)
    {
        let (id, cause) = (group.id, &last.message);
        return refused(format!(
            "the last removal from {id} failed, so until {until} only its empty nodes go: {cause}"
        ));
    }
    if let Some(undone) = &group.state.orders.undone
        && undone.is_habit()
        && undone.theirs > undone.ours
        && !out.due_or_requeue(undone.at + wait_after(state, undone.count))
    {
        return refused(group.state.describe_undone(undone));
    }
    Ok(())
}
