//! Sets the cooldowns that keep scale-down from churning, and checks them.
//!
//! | Cause | Subject | Lasts | Holds |
//! |---|---|---|---|
//! | `DrainFailed` | node | `unremovable_node_recheck_timeout`, doubling | all but a forced drain |
//! | `DrainFailed`, of a forced drain | node | 30 s | every drain |
//! | `DryRun` | node | `unremovable_node_recheck_timeout` | every drain |
//! | `PlanMissed` | node | `cooldown_after_miss` | moving its pods |
//! | `PlanMissed` | group bought from | that, times its misses | buying from it to consolidate |
//! | `ReceivedPods` | node | `cooldown_after_move` | consolidation |
//! | `WorkloadChanged` | owner, or a new pod's node | `cycle_interval` | consolidation |
//! | `WorkloadsRescaling` | cluster | `cycle_interval` | consolidation |

use std::collections::BTreeSet;

use plimsoll_event::{
    AbandonReason, Cooldown, CooldownCause, CooldownSubject, DisruptionClass, Event, KeepReason,
};
use plimsoll_model::{NodeName, Span, Timestamp};
use plimsoll_state::{Drain, NodeState, State};

use super::{candidate::Candidate, roll};
use crate::Output;

/// A machine that is about to be reclaimed has two minutes left, so it cannot wait long for another try.
const FORCED_RETRY: Span = Span::secs(30);

/// Fails while a cooldown on the subject holds this class of disruption.
pub fn check(
    state: &State,
    subject: &CooldownSubject,
    class: DisruptionClass,
    out: &mut Output,
) -> Result<(), KeepReason> {
    let holding = state.cooldowns.of(subject).iter().filter(|cooldown| cooldown.holds <= class);
    match holding.max_by_key(|cooldown| cooldown.until) {
        Some(&Cooldown { until, cause, .. }) if !out.due_or_requeue(until) => {
            Err(KeepReason::Cooldown { until, cause: Some(cause) })
        }
        _ => Ok(()),
    }
}

pub fn check_node(
    candidate: &Candidate<'_>,
    class: DisruptionClass,
    out: &mut Output,
) -> Result<(), KeepReason> {
    // A node that has emptied is only cleaned up, whichever method takes it.
    let class =
        if candidate.movers.is_empty() { class.min(DisruptionClass::Cleanup) } else { class };
    // Logic 0 journalled no cooldowns, and only the node's reason tells of one that it left.
    if let Some(kept @ KeepReason::Cooldown { until, cause: None }) = &candidate.view.state.kept
        && class >= DisruptionClass::Relocation
        && !out.due_or_requeue(*until)
    {
        return Err(kept.clone());
    }
    check(candidate.state, &CooldownSubject::Node(candidate.name().clone()), class, out)
}

/// Whether a drain of these very pods has missed. The scheduler would choose as it did, so trying
/// the same plan whenever the cooldown ends would evict them once a day for nothing.
pub fn has_missed(candidate: &Candidate<'_>) -> bool {
    let cooldowns = candidate.state.cooldowns.of(&CooldownSubject::Node(candidate.name().clone()));
    let miss = cooldowns.iter().find(|cooldown| cooldown.cause == CooldownCause::PlanMissed);
    miss.is_some_and(|miss| candidate.movers.iter().all(|pod| pod.created <= miss.until))
}

/// Whether a dry run has chosen the node, and has not found a use for it since.
pub fn would_have_been_removed(state: &State, entry: &NodeState) -> bool {
    let chosen = || {
        let all = state.cooldowns.of(&CooldownSubject::Node(entry.node.name.clone()));
        all.iter().find(|cooldown| cooldown.cause == CooldownCause::DryRun)
    };
    state.settings.dry_run
        && chosen().is_some_and(|last| state.now < last.until || entry.unneeded_since.is_some())
}

/// Holds consolidation until then, and returns the reason that it will give.
pub fn hold_consolidation(
    state: &State,
    subject: CooldownSubject,
    cause: CooldownCause,
    until: Timestamp,
    out: &mut Output,
) -> KeepReason {
    set(state, subject, cause, DisruptionClass::Consolidation, |_| until, out);
    KeepReason::Cooldown { until, cause: Some(cause) }
}

/// So that pods which have just moved are not moved again at once.
pub fn after_receiving_pods(state: &State, node: &NodeName, since: Timestamp, out: &mut Output) {
    let until = since + state.settings.policy.node_downscaler.evictor.cooldown_after_move;
    let subject = CooldownSubject::Node(node.clone());
    hold_consolidation(state, subject, CooldownCause::ReceivedPods, until, out);
}

pub fn after_abandoning(
    state: &State,
    node: &NodeName,
    drain: &Drain,
    reason: &AbandonReason,
    out: &mut Output,
) {
    use {CooldownCause::*, DisruptionClass::*};
    let subject = || CooldownSubject::Node(node.clone());
    let after_miss = state.settings.policy.node_downscaler.cooldown_after_miss;
    let first = state.settings.unremovable_node_recheck_timeout;
    if *reason == (AbandonReason::DryRun {}) {
        return set(state, subject(), DryRun, Forced, |_| state.now + first, out);
    }
    if drain.terms().class == Forced {
        return set(state, subject(), DrainFailed, Forced, |_| state.now + FORCED_RETRY, out);
    }
    let doubled = |count: u32| first.times(1 << (count - 1).min(16)).min(after_miss.max(first));
    set(state, subject(), DrainFailed, Cleanup, |count| state.now + doubled(count), out);

    if matches!(reason, AbandonReason::PlanMissed { .. }) && !roll::was_overtaken(state, drain) {
        set(state, subject(), PlanMissed, Relocation, |_| state.now + after_miss, out);
        let bought =
            state.work.reservations_of(drain.proposal).filter_map(|(_, r)| r.group.clone());
        for group in bought.collect::<BTreeSet<_>>() {
            let until = |count| state.now + after_miss.times(count);
            set(state, CooldownSubject::Group(group), PlanMissed, Consolidation, until, out);
        }
    }
}

/// `until` is given how often the subject has had such a cooldown, this one included.
fn set(
    state: &State,
    subject: CooldownSubject,
    cause: CooldownCause,
    holds: DisruptionClass,
    until: impl FnOnce(u32) -> Timestamp,
    out: &mut Output,
) {
    let count = state.cooldowns.count(&subject, cause).saturating_add(1);
    let until = until(count);
    if state.now < until {
        out.emit(Event::CooldownSet { subject, cooldown: Cooldown { cause, until, holds, count } });
    }
}
