//! Volumes: their claims, their zones, and their attachment to nodes.

use plimsoll_model::*;

use super::{Cluster, Due, VOLUME_DRIVER};

/// From a pod's going to its volume's being detached.
const DETACH: Span = Span::secs(12);

fn volume_of(claim: &ObjectKey) -> ObjectRef {
    let key = ObjectKey::global(format!("{}-{}", claim.namespace, claim.name));
    ObjectRef { kind: Kind::PersistentVolume, key }
}

impl Cluster {
    pub(super) fn provision(&mut self, claim: ObjectKey) {
        let id = volume_of(&claim);
        if self.objects.contains_key(&id) {
            return;
        }
        let bound = Claim { volume: Some(id.key.name.clone()), ..Default::default() };
        let volume = Volume { driver: Some(VOLUME_DRIVER.into()), ..Default::default() };
        self.put_object(id, Object::Volume(volume));
        let id = ObjectRef { kind: Kind::PersistentVolumeClaim, key: claim };
        self.put_object(id, Object::Claim(bound));
    }

    pub(super) fn delete_claims(&mut self, pod: &Pod) {
        for claim in pod.claims.iter().map(|claim| pod.key.sibling(claim)) {
            self.drop_object(Kind::PersistentVolume, volume_of(&claim).key);
            self.drop_object(Kind::PersistentVolumeClaim, claim);
        }
    }

    /// The nodes that the pod's volume can be attached to, if not all.
    pub(super) fn volume_affinity(&self, pod: &Pod) -> Option<&NodeTerm> {
        match &**self.objects.get(&volume_of(&pod.key.sibling(pod.claims.first()?)))? {
            Object::Volume(volume) => volume.affinity.first(),
            _ => None,
        }
    }

    /// A zonal volume stays in the zone in which it is first used.
    pub(super) fn attach(&mut self, pod: &Pod, node: &NodeName, is_zonal: bool) {
        let Some(claim) = pod.claims.first() else { return };
        self.edit_node(node, |node| node.has_volumes = true);
        let zone = self.host(node).and_then(|host| host.node.labels.get(ZONE_LABEL));
        if let Some(zone) = zone.filter(|_| is_zonal && self.volume_affinity(pod).is_none()) {
            let labels = Selector::equals(ZONE_LABEL, zone.clone());
            let affinity = vec![NodeTerm { labels, ..Default::default() }];
            let volume =
                Volume { driver: Some(VOLUME_DRIVER.into()), affinity, ..Default::default() };
            self.put_object(volume_of(&pod.key.sibling(claim)), Object::Volume(volume));
        }
    }

    pub(super) fn begin_detach(&mut self, pod: &Pod) {
        if let Some(node) = pod.node().filter(|_| !pod.claims.is_empty() && !self.detaches_nothing)
        {
            self.timers.set(self.now + DETACH, Due::Detached(node.clone()));
        }
    }

    pub(super) fn finish_detach(&mut self, name: &NodeName) {
        if self.host(name).is_some_and(|host| host.pods.iter().all(|pod| pod.claims.is_empty())) {
            self.edit_node(name, |node| node.has_volumes = false);
        }
    }
}
