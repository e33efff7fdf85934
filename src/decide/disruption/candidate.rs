//! A node that nothing about the node itself keeps, and the pods that would have to move.

use std::{collections::BTreeSet, sync::Arc};

use plimsoll_event::KeepReason;
use plimsoll_fit::NodeIndex;
use plimsoll_model::{Budget, NodeName, ObjectKey, Pod, Resources, Text};
use plimsoll_state::State;

use super::drainability::{Role, role};
use crate::{ClusterStatus, GroupView, NodeView, demand::pods::SCOPED_TAINT};

#[derive(Clone)]
pub struct Candidate<'a> {
    pub state: &'a State,
    pub status: &'a ClusterStatus<'a>,
    pub host: NodeIndex,
    pub view: &'a NodeView<'a>,
    pub group: &'a GroupView<'a>,
    /// The pods that need another node.
    pub movers: Vec<&'a Arc<Pod>>,
    /// The pods that are evicted with no room kept for them.
    pub expendable: Vec<&'a Arc<Pod>>,
    /// The budget that covers each of those pods, once the drain rules have been checked.
    pub budgets: Vec<(&'a Pod, &'a ObjectKey, &'a Budget)>,
}

/// Fails while a setting or a pause turns all removal off.
pub fn check_enabled(state: &State) -> Result<(), KeepReason> {
    let settings = &state.settings;
    let switches = [
        (settings.policy.enabled, "policy.enabled"),
        (settings.scale_down_enabled, "scale_down_enabled"),
        (settings.policy.node_downscaler.enabled, "policy.node_downscaler.enabled"),
    ];
    switches.into_iter().filter(|(is_on, _)| !is_on).try_for_each(|(_, key)| disabled(key))?;
    state.pause().map_or(Ok(()), |pause| Err(KeepReason::Paused { until: pause.until }))
}

pub fn disabled(key: &'static str) -> Result<(), KeepReason> {
    Err(KeepReason::Disabled { key: Text::new_static(key) })
}

/// Whether the node has no pod to evict.
pub fn is_empty(state: &State, view: &NodeView<'_>) -> bool {
    let mut pods = state.cluster.pods_on(&view.node.name).iter();
    pods.all(|pod| !matches!(role(state, pod), Role::Mover | Role::Expendable))
}

/// Whether the node has a pod that would need another node.
pub fn has_movers(state: &State, view: &NodeView<'_>) -> bool {
    state.cluster.pods_on(&view.node.name).iter().any(|pod| role(state, pod) == Role::Mover)
}

impl<'a> Candidate<'a> {
    pub fn new(status: &'a ClusterStatus<'a>, host: NodeIndex) -> Result<Self, KeepReason> {
        let candidate = Self::whatever_its_marks(status, host)?;
        candidate.check_marks()?;
        Ok(candidate)
    }

    pub fn whatever_its_marks(
        status: &'a ClusterStatus<'a>,
        host: NodeIndex,
    ) -> Result<Self, KeepReason> {
        let state = status.state;
        let view = &status.nodes[host.0];
        if view.node.is_control_plane() {
            return Err(KeepReason::ControlPlane {});
        }
        let group = status.group_of(view).ok_or(KeepReason::NotInGroup {})?;
        let mut candidate = Self {
            state,
            status,
            host,
            view,
            group,
            movers: vec![],
            expendable: vec![],
            budgets: vec![],
        };
        for pod in candidate.pods() {
            match role(state, pod) {
                Role::Mover => candidate.movers.push(pod),
                Role::Expendable => candidate.expendable.push(pod),
                Role::Stays | Role::Terminating(_) => {}
            }
        }
        Ok(candidate)
    }

    pub fn check_marks(&self) -> Result<(), KeepReason> {
        let settings = &self.state.settings;
        let node = self.view.node;
        let group = self.group.state;
        if settings.own_node.as_deref() == Some(&node.name) {
            Err(KeepReason::OwnNode {})
        } else if let Some(mark) = node.marks.protected_by.clone() {
            Err(KeepReason::Protected { mark })
        } else if let Some(message) = node.marks.unreadable.clone().or(group.unreadable.clone()) {
            Err(KeepReason::Unreadable { message })
        } else if let Some(message) = group.group.removal_refused.clone() {
            Err(KeepReason::RemovalRefused { message })
        } else if !self.group.is_autoscaled() {
            disabled("policy.node_pools.autoscaling")
        } else if settings.policy.is_scoped_mode
            && !node.has_taint(SCOPED_TAINT)
            && group.group.created_as.is_none()
        {
            disabled("policy.is_scoped_mode")
        } else if node.marks.suspended {
            Err(KeepReason::Protected { mark: "Suspended".into() })
        } else {
            Ok(())
        }
    }

    pub fn name(&self) -> &'a NodeName {
        &self.view.node.name
    }

    pub fn pods(&self) -> &'a [Arc<Pod>] {
        self.state.cluster.pods_on(self.name())
    }

    pub fn is_empty(&self) -> bool {
        self.movers.is_empty() && self.expendable.is_empty()
    }

    /// Fails if more of it is requested than the threshold allows.
    pub fn check_utilization(&self) -> Result<(), KeepReason> {
        let settings = &self.state.settings;
        if self.is_empty() && settings.policy.node_downscaler.empty_nodes.delay_seconds.is_some() {
            return Ok(());
        }
        let options = &self.group.state.group.options;
        let (requested, room) = self.requested_and_room();
        let share =
            |used: i64, of: i64| if used > 0 { used as f64 / of.max(0) as f64 } else { 0.0 };
        let gpu_label = self.state.cloud.info.gpu_label.as_ref();
        let is_labelled = gpu_label.is_some_and(|key| self.view.node.labels.get(key).is_some());
        let of_devices = self.device_utilization();
        let (used, threshold) = if is_labelled || room.gpus() > 0 {
            let default = settings.scale_down_gpu_utilization_threshold;
            (
                share(requested.gpus(), room.gpus()).max(of_devices.unwrap_or(0.0)),
                options.gpu_utilization_threshold.unwrap_or(default),
            )
        } else {
            let used = share(requested.cpu, room.cpu).max(share(requested.memory, room.memory));
            (
                of_devices.unwrap_or(used),
                options.utilization_threshold.unwrap_or(settings.scale_down_utilization_threshold),
            )
        };
        if used > threshold {
            return Err(KeepReason::Busy { threshold_percent: (threshold * 100.0).round() as u32 });
        }
        Ok(())
    }

    /// The share of its fullest pool of devices that its pods hold. `None` if it has no devices.
    fn device_utilization(&self) -> Option<f64> {
        let cluster = &self.state.cluster;
        let mut pools = cluster.device_pools(Some(self.name()));
        pools.retain(|pool| !pool.devices.is_empty());
        if pools.is_empty() {
            return None;
        }
        let counted = self.pods().iter().filter(|pod| !self.is_ignored(pod) && self.is_load(pod));
        let held: BTreeSet<_> = counted.flat_map(|pod| cluster.devices_of(pod)).collect();
        let shares = pools.iter().map(|pool| {
            let used = held.iter().filter(|id| (&id.driver, &id.pool) == (pool.driver, pool.name));
            // How much of a partitionable or shared device is left is not modelled.
            let is_opaque = pool.devices.iter().any(|device| device.unmodelled.is_some());
            match used.count() {
                1.. if is_opaque => 1.0,
                used => used as f64 / pool.devices.len() as f64,
            }
        });
        shares.reduce(f64::max)
    }

    /// Whether the settings leave the pod out of utilisation.
    fn is_ignored(&self, pod: &Pod) -> bool {
        let settings = &self.state.settings;
        let own = self.group.state.group.options.ignore_daemonsets_utilization;
        (own.unwrap_or(settings.ignore_daemonsets_utilization) && pod.is_daemon())
            || (settings.ignore_mirror_pods_utilization && pod.spec.marks.mirror)
    }

    fn is_load(&self, pod: &Pod) -> bool {
        pod.is_node_local() || !matches!(role(self.state, pod), Role::Stays | Role::Expendable)
    }

    /// Pods that the settings leave out of utilisation count for neither.
    fn requested_and_room(&self) -> (Resources, Resources) {
        let mut requested = Resources::default();
        let mut room = self.view.node.allocatable.clone();
        for pod in self.pods() {
            if self.is_ignored(pod) {
                room -= &pod.spec.requests;
            } else if self.is_load(pod) {
                requested += &pod.spec.requests;
            }
        }
        (requested, room)
    }
}
