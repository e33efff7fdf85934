//! Whether a node is ready, still starting, or has failed.

use plimsoll_config::Settings;
use plimsoll_model::{DRAIN_TAINT, Group, Node, Span, UNREACHABLE_TAINT};
use plimsoll_state::{GroupState, MachineRecord, NodeState, State};

use super::taints::{SHUTDOWN_TAINT, means_not_ready};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Ready,
    /// Not ready yet, and young: capacity on its way.
    Starting,
    Unready,
    Suspended,
    /// Its machine is being removed, or is gone.
    Leaving,
}

impl Condition {
    /// `machine` may be left out unless it is leaving or dead.
    pub(super) fn of(
        state: &State,
        entry: &NodeState,
        group: Option<&GroupState>,
        machine: Option<&MachineRecord>,
    ) -> Self {
        let node = &entry.node;
        let young =
            state.now < entry.born() + startup_time(&state.settings, group.map(|g| &*g.group));
        let is_dead = machine.is_some_and(MachineRecord::is_dead);
        // Some nodes offer their devices through a DRA driver alone, so an old one is not doubted.
        let is_on_trial = || young || is_dead || is_awaited(state, entry);
        if entry.deleting || machine.is_some_and(MachineRecord::is_leaving) || is_left_over(entry) {
            Self::Leaving
        } else if node.marks.suspended {
            Self::Suspended
        } else if is_schedulable(node, &state.settings)
            && !(is_on_trial() && lacks_devices(state, node, group.filter(|_| young)))
        {
            Self::Ready
        } else if young && !is_dead && !has_failed(state, entry) {
            Self::Starting
        } else {
            Self::Unready
        }
    }
}

pub fn startup_time(settings: &Settings, group: Option<&Group>) -> Span {
    group.and_then(|group| group.options.startup_time).unwrap_or(settings.max_node_startup_time)
}

/// Whether the node is ready, and no taint says otherwise.
pub fn is_schedulable(node: &Node, settings: &Settings) -> bool {
    node.ready && !node.taints.iter().any(|taint| means_not_ready(&taint.key, settings))
}

/// Whether the reservation that it was bought for is still open.
pub fn is_awaited(state: &State, entry: &NodeState) -> bool {
    entry.bought.is_some_and(|(reservation, _)| state.work.reservations.contains_key(&reservation))
}

/// Whether it is a Node object that has outlived its machine. Not every cloud deletes those.
fn is_left_over(entry: &NodeState) -> bool {
    let node = &entry.node;
    entry.group.is_none()
        && !node.ready
        && (entry.machine_gone || node.has_taint(DRAIN_TAINT) || node.has_taint(SHUTDOWN_TAINT))
}

/// Whether it has stopped working. A node that is starting may flap, or reboot, without that.
fn has_failed(state: &State, entry: &NodeState) -> bool {
    let node = &entry.node;
    let has_pods = || state.cluster.pods_on(&node.name).iter().any(|pod| !pod.is_node_local());
    !node.ready && (entry.failed_at_work || (node.has_taint(UNREACHABLE_TAINT) && has_pods()))
}

/// Whether a device plug-in or a DRA driver has yet to publish what the node's label or its group promises.
fn lacks_devices(state: &State, node: &Node, group: Option<&GroupState>) -> bool {
    let labelled =
        state.cloud.info.gpu_label.as_ref().is_some_and(|key| node.labels.get(key).is_some());
    let expected =
        group.and_then(|group| group.learned.as_deref().or(group.group.template.as_ref()));
    let mut devices = expected.iter().flat_map(|template| template.allocatable.extended.keys());
    let has_none = || {
        node.allocatable.extended.keys().all(|name| !name.contains('/'))
            && state.cluster.devices_on(&node.name).is_empty()
    };
    (labelled && has_none())
        || group.is_some_and(|group| state.cluster.awaits_driver(&node.name, group.devices()))
        || devices.any(|name| name.contains('/') && node.allocatable.get(name) == 0)
}
