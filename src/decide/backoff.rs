//! The cloud-backoff tracker: how long, and how widely, a failure is avoided.

use plimsoll_event::{Backoff, Event};
use plimsoll_model::{FailureClass, Scope, Span, Timestamp};
use plimsoll_state::State;

use crate::{Output, status::limits::live_members};

/// Throttling passes quickly, so its backoff starts at this, and grows no further than the initial
/// backoff of other failures.
const THROTTLED_DELAY: Span = Span::secs(10);

pub(crate) fn decide(state: &State, out: &mut Output) {
    for (scope, backoff) in &state.backoffs {
        if out.due_or_requeue(backoff.until.max(remembered_until(state, backoff))) {
            out.emit(Event::BackoffForgotten { scope: scope.clone() });
        }
    }
    for (&cause, (group, failure)) in &state.failures {
        let server_group =
            state.cloud.groups.get(group).and_then(|group| group.group.server_group.as_ref());
        // Nova gives the same error when a server group's affinity policy leaves no host as when
        // the cloud is full. If the group has a hard policy, assume that it is the cause.
        let out_of_hosts = server_group
            .filter(|s| s.policy.is_hard() && failure.class == FailureClass::NoCapacity);
        let scope = match (out_of_hosts, &failure.scope) {
            (Some(server_group), _) => Scope::ServerGroup(server_group.id.clone()),
            (None, Some(scope)) => scope.clone(),
            (None, None) => Scope::Group(group.clone()),
        };
        let before = state.backoffs.get(&scope);
        let delay = next_delay(state, failure.class, before);
        let backoff = Backoff {
            failure: failure.clone(),
            failed_at: state.now,
            delay,
            until: (state.now + delay).max(before.map_or(state.now, |before| before.until)),
            ceiling: out_of_hosts.map(|server_group| live_members(state, &server_group.id)),
        };
        out.emit(Event::BackedOff { cause, scope, backoff });
    }
}

fn next_delay(state: &State, class: FailureClass, before: Option<&Backoff>) -> Span {
    let settings = &state.settings;
    let initial = settings.initial_node_group_backoff_duration;
    let (least, most) = match class {
        FailureClass::Throttled => (THROTTLED_DELAY.min(initial), initial),
        _ => (initial, settings.max_node_group_backoff_duration),
    };
    let remembered = before.filter(|before| state.now < remembered_until(state, before));
    // Several machines of one order fail one after another; that is one failure, not several.
    let grown =
        remembered.map(|before| before.delay.times(if state.now < before.until { 1 } else { 2 }));
    grown.unwrap_or(least).min(most).max(least)
}

/// A failure before this time doubles the last delay. A later one starts from the initial delay.
fn remembered_until(state: &State, backoff: &Backoff) -> Timestamp {
    backoff.failed_at + state.settings.node_group_backoff_reset_timeout
}
