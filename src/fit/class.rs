//! Pods that the scheduler cannot tell apart.

use std::sync::Arc;

use plimsoll_event::FilterFailure;
use plimsoll_model::{Pod, PodSpec, Shared, Text};

use super::{peers::Identity, topology::Rules, volumes::VolumeNeeds};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodClassId(pub(super) usize);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PodClassKey {
    pub spec: Shared<PodSpec>,
    pub identity: Identity,
    pub volumes: VolumeNeeds,
    /// Spread rules do not count a pod that is being deleted.
    pub terminating: bool,
}

#[derive(Clone)]
pub struct PodClass {
    /// The first pod of this class that was seen. It stands for all the others.
    pub pod: Arc<Pod>,
    pub(super) identity: Identity,
    pub(super) volumes: VolumeNeeds,
    pub(super) rules: Rules,
}

impl PodClass {
    pub fn spec(&self) -> &PodSpec {
        &self.pod.spec
    }

    /// Why its pods fit no node at all, whatever the node is like.
    pub fn unplaceable(&self) -> Option<FilterFailure> {
        let unmodelled =
            self.spec().unmodelled.clone().map(|what| FilterFailure::Unmodelled { what });
        unmodelled.or_else(|| {
            self.volumes.unusable.clone().map(|claim| FilterFailure::ClaimUnusable { claim })
        })
    }

    /// Whether we must leave binding to a scheduler: to one that the pod names, because it starts
    /// with a gang, or because it has a PersistentVolumeClaim that kube-scheduler has yet to bind.
    pub fn needs_scheduler(&self) -> bool {
        self.volumes.unbound || self.spec().scheduler.is_some() || self.spec().marks.gang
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
