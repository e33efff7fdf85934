//! Which unbound pods ask for a machine, and when to answer them.

use plimsoll_event::WaitReason;
use plimsoll_model::*;
use plimsoll_state::{State, Unbound};

use crate::{ClusterStatus, Condition, Output, provisioning::SCOPED_TAINT};

/// How long no further pod must have become unschedulable: for one pod, for several, and while
/// their owners or the scheduler show that more are to come.
const BATCH_IDLE_LONE: Span = Span::millis(40);
const BATCH_IDLE: Span = Span::millis(300);
const BATCH_IDLE_EXPECTING: Span = Span::millis(1500);
/// No pod waits longer than this for the rest of its burst.
const BATCH_MAX: Span = Span::secs(10);
/// A pod that has seemed to fit for longer than this is no part of a burst.
const FIT_GRACE: Span = Span::minutes(2);
/// From this many pods on, the scheduler is not waited for.
const BURST_LARGE: usize = 20;
/// A batch this large packs as well as a larger one.
const BATCH_FULL: usize = 3000;
/// An owner that is still short of pods after this long is stuck.
const GROWTH: Span = Span::secs(10);

pub fn is_pending(state: &State, waiting: &Unbound) -> bool {
    let pod = &waiting.pod;
    let bypassed =
        || state.settings.bypassed_scheduler_names.iter().any(|name| name == scheduler(pod));
    let stuck = pod.placement == Placement::Unschedulable
        || (pod.placement == Placement::Untried && bypassed());
    stuck && pod.deleting.is_none() && waiting.assumed.is_none()
}

fn scheduler(pod: &Pod) -> &str {
    pod.spec.scheduler.as_deref().unwrap_or("default-scheduler")
}

/// The setting that turns all scale-up off.
pub fn disabled_by(status: &ClusterStatus<'_>) -> Option<&'static str> {
    let settings = &status.state.settings;
    if !settings.policy.enabled {
        Some("policy.enabled")
    } else if !settings.policy.unschedulable_pods.enabled {
        Some("policy.unschedulable_pods.enabled")
    } else {
        (!settings.scale_up_from_zero && status.count(None, Condition::Ready) == 0)
            .then_some("scale_up_from_zero")
    }
}

/// Why a pending pod asks for nothing.
pub fn skip_reason(state: &State, waiting: &Unbound, out: &mut Output) -> Option<WaitReason> {
    let (settings, pod) = (&state.settings, &waiting.pod);
    let allowed = &settings.allowed_scheduler_names;
    let delay =
        settings.new_pod_scale_up_delay.max(pod.spec.marks.scale_up_delay.unwrap_or_default());
    if pod.is_node_local() {
        Some(WaitReason::DaemonSet {})
    } else if settings.is_expendable(pod) {
        Some(WaitReason::Expendable { cutoff: settings.expendable_pods_priority_cutoff })
    } else if !allowed.is_empty() && !allowed.iter().any(|name| name == scheduler(pod)) {
        Some(WaitReason::OtherScheduler { name: scheduler(pod).into() })
    } else if settings.policy.is_scoped_mode
        && !pod.spec.tolerations.iter().any(|t| t.key == SCOPED_TAINT)
    {
        Some(WaitReason::Disabled { key: "policy.is_scoped_mode".into() })
    } else if delay > Span::ZERO && !out.due_or_requeue(pod.created.min(waiting.since) + delay) {
        Some(WaitReason::TooYoung { delay })
    } else {
        None
    }
}

/// The pods of a large burst that the scheduler has yet to try, once no more are to come.
///
/// It takes seconds to turn hundreds of pods down, and whether they fit is known without it. One
/// that outranks those that it has tried is left out, since it may preempt.
pub fn backlog<'a>(state: &'a State, pending: &[&Unbound], out: &mut Output) -> Vec<&'a Unbound> {
    let unanswered: Vec<_> = pending.iter().filter(|waiting| waiting.reason.is_none()).collect();
    if unanswered.len() < BURST_LARGE || owners_want_more(state, &unanswered) {
        return vec![];
    }
    let rank = unanswered.iter().map(|waiting| waiting.pod.spec.priority).max();
    let untried = state.cluster.unbound.values().filter(|waiting| is_untried(state, waiting));
    let backlog: Vec<_> = untried
        .filter(|waiting| {
            let pod = &waiting.pod;
            pod.spec.scheduler.is_none()
                && Some(pod.spec.priority) <= rank
                && pod.deleting.is_none()
                && waiting.assumed.is_none()
                && skip_reason(state, waiting, out).is_none()
        })
        .collect();
    let newest = backlog.iter().map(|waiting| waiting.since).max();
    if newest.is_some_and(|newest| out.due_or_requeue(newest + BATCH_IDLE)) {
        backlog
    } else {
        vec![]
    }
}

/// Whether the burst that these pods are part of has ended, or has been waited for long enough.
pub fn burst_is_over(state: &State, pending: &[&Unbound], out: &mut Output) -> bool {
    let unanswered: Vec<_> = pending.iter().filter(|waiting| waiting.reason.is_none()).collect();
    // Pods that were to fit spare room lose it one by one, as the scheduler gives it to others.
    let is_riding = |waiting: &&&Unbound| {
        let fits = matches!(
            waiting.reason.as_deref(),
            Some(WaitReason::FitsExisting {} | WaitReason::FitsUpcoming {})
        );
        fits && state.now < waiting.since + FIT_GRACE
    };
    let riders = pending.iter().filter(is_riding).count();
    let last_order = || {
        state
            .cloud
            .groups
            .values()
            .filter_map(|group| group.last_added)
            .max()
            .filter(|_| riders > 0)
    };
    let times = unanswered.iter().map(|waiting| waiting.since);
    let Some(first) = times.clone().min().or_else(last_order) else { return true };
    let last = times.max().unwrap_or(first);
    let lone = unanswered.len() + riders == 1;
    let scheduler_has_more =
        state.cluster.unbound.values().any(|waiting| is_untried(state, waiting));
    let lull = if scheduler_has_more || owners_want_more(state, &unanswered) {
        BATCH_IDLE_EXPECTING
    } else if lone {
        BATCH_IDLE_LONE
    } else {
        BATCH_IDLE
    };
    // While the scheduler is placing waiting pods, it is too early to say which are left over.
    let stirred = if lone { last } else { last.max(state.cluster.relieved) };
    unanswered.len() >= BATCH_FULL || out.due_or_requeue((stirred + lull).min(first + BATCH_MAX))
}

fn is_untried(state: &State, waiting: &Unbound) -> bool {
    waiting.pod.placement == Placement::Untried
        && !waiting.pod.is_node_local()
        && !is_pending(state, waiting)
        && state.now < waiting.since + GROWTH
}

fn owners_want_more(state: &State, unanswered: &[&&Unbound]) -> bool {
    let cluster = &state.cluster;
    let is_short = |namespace: &Text, owner: &OwnerRef| {
        // A StatefulSet usually waits for each pod to be ready before it makes the next.
        let Some(kind) = owner.kind.watched().filter(|&kind| kind != Kind::StatefulSet) else {
            return false;
        };
        match cluster.object(kind, ObjectKey::new(namespace.clone(), owner.name.clone())) {
            Some(Object::Owner(seen)) => seen.desired > cluster.replicas(namespace, owner),
            Some(_) => false,
            None => true,
        }
    };
    let mut growing = cluster
        .growing
        .iter()
        .filter(|(id, rose)| id.kind == Kind::ReplicaSet && state.now < **rose + GROWTH);
    unanswered
        .iter()
        .any(|w| w.pod.owner.as_ref().is_some_and(|owner| is_short(&w.pod.key.namespace, owner)))
        || growing.any(|(id, _)| {
            is_short(
                &id.key.namespace,
                &OwnerRef { kind: OwnerKind::ReplicaSet, name: id.key.name.clone() },
            )
        })
}
