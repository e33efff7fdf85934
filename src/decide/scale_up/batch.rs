//! When to plan for waiting pods. A burst that is planned whole packs into cheaper machines.

use plimsoll_event::WaitReason;
use plimsoll_model::{OwnerKind, OwnerRef, Placement, Span, Text, Timestamp};
use plimsoll_state::{State, Unbound};

use crate::{
    Output,
    demand::pods::{is_pending, skip_reason},
};

/// A batch of several pods closes when no more has become unschedulable for this long, or for longer
/// while their owners or the scheduler's queue show that more are to come.
const BATCH_IDLE: Span = Span::millis(300);
const BATCH_IDLE_EXPECTING: Span = Span::millis(1500);
/// No pod waits longer than this for the rest of its burst.
const BATCH_MAX: Span = Span::secs(10);
/// A pod that fits in our simulation, but has been pending for this long, stops holding up batches.
const FIT_GRACE: Span = Span::minutes(2);
/// A burst this large is planned without waiting for the scheduler to try the rest of its pods.
const BURST_LARGE: usize = 20;
/// A batch this large packs as well as a larger one.
const BATCH_FULL: usize = 3000;
/// How long a batch waits for a ReplicaSet to create its pods, or for the scheduler to try one.
const GROWTH: Span = Span::secs(10);

/// `None` while the batch is open. Once it closes, the pods to plan for in addition to `pending`.
pub fn close<'a>(
    state: &'a State,
    pending: &[&Unbound],
    out: &mut Output,
) -> Option<Vec<&'a Unbound>> {
    let new: Vec<_> = pending.iter().copied().filter(|waiting| waiting.reason.is_none()).collect();
    let more_to_come = owners_want_more(state, &new);
    if new.len() >= BURST_LARGE && !more_to_come {
        let backlog = backlog(state, &new, out);
        if let Some(newest) = backlog.iter().map(|waiting| waiting.since).max()
            && out.due_or_requeue(newest + BATCH_IDLE)
        {
            return Some(backlog);
        }
    }
    let is_closed = new.len() >= BATCH_FULL
        || closes_at(state, pending, &new, more_to_come).is_none_or(|at| out.due_or_requeue(at));
    is_closed.then(Vec::new)
}

/// The pods of a large burst that the scheduler has yet to try.
///
/// The scheduler takes seconds to mark hundreds of pods unschedulable, and we can tell whether they
/// fit without it. A pod of higher priority than those already tried is left out: it may preempt.
fn backlog<'a>(state: &'a State, new: &[&Unbound], out: &mut Output) -> Vec<&'a Unbound> {
    let rank = new.iter().map(|waiting| waiting.pod.spec.priority).max();
    let joins = |waiting: &&Unbound| {
        let pod = &waiting.pod;
        is_untried(state, waiting)
            && pod.spec.scheduler.is_none()
            && Some(pod.spec.priority) <= rank
            && pod.deleting.is_none()
            && waiting.assumed.is_none()
            && skip_reason(state, waiting, out).is_none()
    };
    state.cluster.unbound.values().filter(joins).collect()
}

/// `None` if there is no burst to wait for.
fn closes_at(
    state: &State,
    pending: &[&Unbound],
    new: &[&Unbound],
    more_to_come: bool,
) -> Option<Timestamp> {
    // When the scheduler gives away the room that some pods were counting on, they come to need a
    // machine one at a time. They are batched too, or each would buy a small node of its own.
    let counts_on_room = |waiting: &&&Unbound| {
        let fits = matches!(
            waiting.reason.as_deref(),
            Some(
                WaitReason::FitsExisting {}
                    | WaitReason::FitsUpcoming {}
                    | WaitReason::FitsAfterStops {}
            )
        );
        fits && state.now < waiting.since + FIT_GRACE
    };
    let counting_on_room = pending.iter().filter(counts_on_room).count();
    let arrivals = new.iter().map(|waiting| waiting.since);
    let first = match arrivals.clone().min() {
        Some(first) => first,
        None if counting_on_room == 0 => return None,
        None => state.cloud.groups.values().filter_map(|group| group.last_added).max()?,
    };
    let is_lone = new.len() + counting_on_room == 1;
    let idle = if more_to_come || state.cluster.unbound.values().any(|w| is_untried(state, w)) {
        BATCH_IDLE_EXPECTING
    } else if is_lone {
        Span::ZERO
    } else {
        BATCH_IDLE
    };
    let mut last = arrivals.max().unwrap_or(first);
    if !is_lone {
        // While the scheduler is placing waiting pods, it is too early to say which are left over.
        last = last.max(state.cluster.relieved);
    }
    Some((last + idle).min(first + BATCH_MAX))
}

fn is_untried(state: &State, waiting: &Unbound) -> bool {
    waiting.pod.placement == Placement::Untried
        && !waiting.pod.is_node_local()
        && !is_pending(state, waiting)
        && state.now < waiting.since + GROWTH
}

fn owners_want_more(state: &State, new: &[&Unbound]) -> bool {
    let cluster = &state.cluster;
    let is_short = |namespace: &Text, owner: &OwnerRef| match owner.kind {
        // A StatefulSet usually waits for each pod to be ready before it makes the next.
        OwnerKind::StatefulSet | OwnerKind::Custom => false,
        // The watch of owners may lag behind that of pods.
        _ => cluster.wants_more(namespace, owner).unwrap_or(true),
    };
    let has_short_owner = |waiting: &&Unbound| {
        waiting.pod.owner.as_ref().is_some_and(|owner| is_short(&waiting.pod.key.namespace, owner))
    };
    let mut growing = cluster.growing.iter().filter(|(_, rose)| state.now < **rose + GROWTH);
    new.iter().any(has_short_owner)
        || growing.any(|(id, _)| {
            let owner = OwnerRef { kind: OwnerKind::ReplicaSet, name: id.key.name.clone() };
            is_short(&id.key.namespace, &owner)
        })
}
