//! Which unbound pods ask for a machine.

use plimsoll_event::{FilterFailure, WaitReason};
use plimsoll_fit::{admits, has_devices_for};
use plimsoll_model::{Placement, Pod, Span};
use plimsoll_state::{Ban, State, Unbound};

use crate::Output;

/// In scoped mode, only pods that tolerate it buy machines, and only nodes that have it go.
pub const SCOPED_TAINT: &str = "scheduling.cast.ai/scoped-autoscaler";

/// Whether the scheduler has given up on the pod, and we are not binding it.
pub fn is_pending(state: &State, waiting: &Unbound) -> bool {
    let pod = &waiting.pod;
    let bypassed =
        || state.settings.bypassed_scheduler_names.iter().any(|name| name == scheduler(pod));
    let stuck = pod.placement == Placement::Unschedulable
        || (pod.placement == Placement::Untried && bypassed());
    stuck && pod.deleting.is_none() && waiting.assumed.is_none()
}

/// The groups that are not to be tried for the pod now.
pub fn bans_in_force<'a>(state: &'a State, waiting: &'a Unbound) -> impl Iterator<Item = &'a Ban> {
    let bans = waiting.bans.iter().map(|ban| &**ban);
    bans.filter(|ban| state.now < ban.until && !is_refuted(state, ban, &waiting.pod))
}

/// Whether the group has been redefined, or the node has come to admit the pod after all.
fn is_refuted(state: &State, ban: &Ban, pod: &Pod) -> bool {
    let is_redefined = state.cloud.groups.get(&ban.group).is_some_and(|g| g.redefined > ban.seq);
    let has_come_round = state.cluster.nodes.get(&ban.node).is_some_and(|entry| {
        let node = &entry.node;
        let is_mended = match ban.failure {
            FilterFailure::Taint { .. } | FilterFailure::Insufficient { .. } => true,
            FilterFailure::NoDevices { .. } | FilterFailure::DeviceClaimUnusable { .. } => {
                has_devices_for(&state.cluster, &node.name, pod)
            }
            _ => node.labels != ban.labels,
        };
        is_mended && admits(node, &pod.spec) && node.allocatable.holds(&pod.spec.requests)
    });
    is_redefined || has_come_round
}

fn scheduler(pod: &Pod) -> &str {
    pod.spec.scheduler.as_deref().unwrap_or("default-scheduler")
}

/// Why a pending pod asks for nothing.
pub fn skip_reason(state: &State, waiting: &Unbound, out: &mut Output) -> Option<WaitReason> {
    let pod = &waiting.pod;
    let own_delay = pod.spec.marks.scale_up_delay.unwrap_or_default();
    let delay = state.settings.new_pod_scale_up_delay.max(own_delay);
    never_asks(state, pod).or_else(|| {
        (delay > Span::ZERO && !out.due_or_requeue(pod.created.min(waiting.since) + delay))
            .then_some(WaitReason::TooYoung { delay })
    })
}

/// Whether such a pod would ask for a machine, had it waited for long enough.
pub fn would_ask(state: &State, pod: &Pod) -> bool {
    never_asks(state, pod).is_none()
}

/// Whether room can be kept for such a pod before it exists. Scale-down does not count spare
/// devices, and so would remove what was bought for a claim.
pub fn may_be_expected(state: &State, pod: &Pod) -> bool {
    would_ask(state, pod) && pod.spec.device_claims.is_empty()
}

fn never_asks(state: &State, pod: &Pod) -> Option<WaitReason> {
    let settings = &state.settings;
    let allowed = &settings.allowed_scheduler_names;
    if pod.is_node_local() {
        Some(WaitReason::DaemonSet {})
    } else if settings.is_expendable(pod) {
        Some(WaitReason::Expendable { cutoff: settings.expendable_pods_priority_cutoff })
    } else if let Some(request) = pod.spec.marks.consumes.clone()
        && settings.enable_provisioning_requests
    {
        Some(WaitReason::ConsumesRequest { request })
    } else if !allowed.is_empty() && !allowed.iter().any(|name| name == scheduler(pod)) {
        Some(WaitReason::OtherScheduler { name: scheduler(pod).into() })
    } else if settings.policy.is_scoped_mode
        && !pod.spec.tolerations.iter().any(|t| t.key == SCOPED_TAINT)
    {
        Some(WaitReason::Disabled { key: "policy.is_scoped_mode".into() })
    } else {
        None
    }
}
