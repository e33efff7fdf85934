//! Expendable pods that take a node which was bought for other pods.

use std::sync::Arc;

use plimsoll_model::Pod;
use plimsoll_state::{Reservation, State};

use super::drainability::budgets;

/// The expendable pods on a reservation's new node, if its terms are to get past such pods.
pub fn squatters<'a>(
    state: &'a State,
    reservation: &'a Reservation,
) -> impl Iterator<Item = &'a Arc<Pod>> {
    let may_preempt = reservation.terms().is_some_and(|terms| terms.preempts_expendable);
    let node = reservation.node.as_ref().filter(|_| may_preempt && reservation.group.is_some());
    let pods = node.into_iter().flat_map(|node| state.cluster.pods_on(node));
    pods.filter(|pod| state.settings.is_expendable(pod))
}

/// Whether there are some, and the scheduler can be left to preempt them for the planned pods.
pub fn clears_the_node(state: &State, reservation: &Reservation) -> bool {
    let mut squatters = squatters(state, reservation).peekable();
    squatters.peek().is_some()
        && squatters.all(|pod| is_sure_victim(state, pod))
        && reservation.planned_pods.iter().all(|planned| !planned.pod.spec.marks.never_preempts)
}

/// The scheduler preempts no pod for its devices. To spare a PodDisruptionBudget, it would rather
/// preempt a pod of higher priority on another node.
pub fn is_sure_victim(state: &State, pod: &Pod) -> bool {
    pod.spec.device_claims.is_empty() && budgets(state, pod).next().is_none()
}
