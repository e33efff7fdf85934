//! Pods that the scheduler cannot tell apart.

use std::sync::Arc;

use plimsoll_event::FilterFailure;
use plimsoll_model::{Pod, PodSpec, Shared, Text};

use super::{devices::DeviceNeeds, peers::Identity, topology::Rules, volumes::VolumeNeeds};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodClassId(pub(super) usize);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PodClassKey {
    pub spec: Shared<PodSpec>,
    pub identity: Identity,
    pub volumes: VolumeNeeds,
    pub devices: Option<Arc<DeviceNeeds>>,
    /// Spread rules do not count a pod that is being deleted.
    pub terminating: bool,
}

#[derive(Clone)]
pub struct PodClass {
    /// The first pod of this class that was seen. It stands for all the others.
    pub pod: Arc<Pod>,
    pub(super) identity: Identity,
    pub(super) volumes: VolumeNeeds,
    /// `None` if it has no resource claims.
    pub(super) devices: Option<Arc<DeviceNeeds>>,
    pub(super) unmodelled: Option<Text>,
    pub(super) rules: Rules,
}

impl PodClass {
    pub fn spec(&self) -> &PodSpec {
        &self.pod.spec
    }

    /// Why its pods fit no node at all, whatever the node is like.
    pub fn unplaceable(&self) -> Option<FilterFailure> {
        let unmodelled = self.unmodelled.clone().map(|what| FilterFailure::Unmodelled { what });
        unmodelled
            .or_else(|| {
                self.volumes.unusable.clone().map(|claim| FilterFailure::ClaimUnusable { claim })
            })
            .or_else(|| Some(self.devices.as_ref()?.obstacle.as_ref()?.failure()))
    }

    /// Whether we must leave binding to a scheduler: to one that the pod names, because it starts
    /// with a gang, or because kube-scheduler has yet to bind its volume or to reserve its devices.
    pub fn needs_scheduler(&self) -> bool {
        self.volumes.unbound
            || self.devices.is_some()
            || self.spec().scheduler.is_some()
            || self.spec().marks.gang
    }

    /// Whether pod affinity, anti-affinity (its own or another pod's) or topology spread applies.
    pub fn has_inter_pod_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    /// The CSI driver of each volume that it attaches.
    pub fn drivers(&self) -> impl Iterator<Item = &Text> {
        self.volumes.attachments.iter().map(|attachment| &attachment.driver)
    }
}
