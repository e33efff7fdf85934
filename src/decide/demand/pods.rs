//! Which unbound pods ask for a machine.

use plimsoll_event::WaitReason;
use plimsoll_model::{Placement, Pod, Span};
use plimsoll_state::{State, Unbound};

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

fn scheduler(pod: &Pod) -> &str {
    pod.spec.scheduler.as_deref().unwrap_or("default-scheduler")
}

/// Why a pending pod asks for nothing.
pub fn skip_reason(state: &State, waiting: &Unbound, out: &mut Output) -> Option<WaitReason> {
    let settings = &state.settings;
    let pod = &waiting.pod;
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
