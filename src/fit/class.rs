//! Pods that the scheduler cannot tell apart.

use std::sync::Arc;

use plimsoll_event::FilterFailure;
use plimsoll_model::*;

use super::{peers::Identity, topology::Rules, volumes::VolumeNeeds};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodClassId(pub(super) usize);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PodClassKey {
    pub spec: Shared<PodSpec>,
    pub identity: Identity,
    pub volumes: VolumeNeeds,
}

#[derive(Clone)]
pub struct PodClass {
    /// The first pod of this shape that was met.
    pub pod: Arc<Pod>,
    pub(super) identity: Identity,
    pub(super) volumes: VolumeNeeds,
    pub(super) rules: Rules,
}

impl PodClass {
    pub fn spec(&self) -> &PodSpec {
        &self.pod.spec
    }

    /// Why it fits no node at all.
    pub fn unplaceable(&self) -> Option<FilterFailure> {
        let unmodelled =
            self.spec().unmodelled.clone().map(|what| FilterFailure::Unmodelled { what });
        unmodelled.or_else(|| {
            self.volumes.unusable.clone().map(|claim| FilterFailure::ClaimUnusable { claim })
        })
    }

    /// Whether only a scheduler may bind it.
    pub fn needs_scheduler(&self) -> bool {
        self.volumes.unbound || self.spec().scheduler.is_some()
    }

    /// Whether its place depends on where other pods are, beyond the room that they take.
    pub fn is_social(&self) -> bool {
        !self.rules.is_empty()
    }

    /// The driver of each volume that it attaches.
    pub fn drivers(&self) -> impl Iterator<Item = &Text> {
        self.volumes.attachments.iter().map(|attachment| &attachment.driver)
    }
}
