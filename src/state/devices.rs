//! Finds a node's devices and a pod's claims among the objects of Dynamic Resource Allocation.

use std::{collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, OrdSet};
use plimsoll_model::{
    ClaimSource, Device, DeviceClaim, DeviceId, DeviceSlice, Kind, NodeName, Object, ObjectKey,
    Pod, Shared, Text, Uid,
};

use super::Cluster;

#[derive(Clone, Debug, Default)]
pub(super) struct DeviceIndex {
    /// By node and name. A slice that belongs to no one node is under the empty name.
    slices: OrdMap<(NodeName, Text), Arc<Object>>,
    /// Each allocated device with its claim. Two claims can have one while a watch lags.
    allocated: OrdSet<(DeviceId, ObjectKey)>,
    /// The name of each claim that was made from a template, after its pod and entry.
    made: OrdSet<(Uid, Text, Text)>,
}

impl DeviceIndex {
    pub fn add(&mut self, key: &ObjectKey, object: &Arc<Object>) {
        self.set(key, object, true);
    }

    pub fn remove(&mut self, key: &ObjectKey, object: &Arc<Object>) {
        self.set(key, object, false);
    }

    fn set(&mut self, key: &ObjectKey, object: &Arc<Object>, is_present: bool) {
        fn set<T: Ord + Clone>(set: &mut OrdSet<T>, item: T, is_present: bool) {
            drop(if is_present { set.insert(item) } else { set.remove(&item) });
        }
        match &**object {
            Object::DeviceSlice(slice) => {
                let place = (slice.node.clone().unwrap_or_default(), key.name.clone());
                if is_present {
                    self.slices.insert(place, object.clone());
                } else {
                    self.slices.remove(&place);
                }
            }
            Object::DeviceClaim(claim) => {
                for id in claim.allocation.iter().flat_map(|allocation| &allocation.devices) {
                    set(&mut self.allocated, (id.clone(), key.clone()), is_present);
                }
                if let Some((pod, entry)) = claim.made_for.clone() {
                    set(&mut self.made, (pod, entry, key.name.clone()), is_present);
                }
            }
            _ => {}
        }
    }
}

/// The newest generation of one driver's pool.
pub struct DevicePool<'a> {
    pub driver: &'a Text,
    pub name: &'a Text,
    pub devices: Vec<&'a Shared<Device>>,
    /// All its slices are there, and no two of its devices have one name.
    pub is_whole: bool,
}

impl<'a> DevicePool<'a> {
    /// `newest_first` has the slices of one pool.
    fn of(newest_first: &[&'a DeviceSlice]) -> Self {
        let newest = newest_first[0];
        let slices = newest_first.iter().take_while(|slice| slice.generation == newest.generation);
        let devices: Vec<_> = slices.clone().flat_map(|slice| &slice.devices).collect();
        let names: BTreeSet<_> = devices.iter().map(|device| &device.name).collect();
        let is_whole = slices.count() == newest.slices as usize && names.len() == devices.len();
        Self { driver: &newest.driver, name: &newest.pool, devices, is_whole }
    }

    pub fn id_of(&self, device: &Device) -> DeviceId {
        let (driver, pool) = (self.driver.clone(), self.name.clone());
        DeviceId { driver, pool, device: device.name.clone() }
    }
}

impl Cluster {
    /// The pools that belong to this node alone, or with `None` those that belong to no one node.
    pub fn device_pools(&self, node: Option<&NodeName>) -> Vec<DevicePool<'_>> {
        if self.devices.slices.is_empty() || self.rights.cannot_read_devices {
            return vec![];
        }
        let node = node.cloned().unwrap_or_default();
        let from = self.devices.slices.range((node.clone(), Text::default())..);
        let own = from.take_while(|((other, _), _)| *other == node);
        let mut slices: Vec<_> = own
            .filter_map(|(_, object)| match &**object {
                Object::DeviceSlice(slice) => Some(slice),
                _ => None,
            })
            .collect();
        slices.sort_by_key(|&s| (&s.driver, &s.pool, std::cmp::Reverse(s.generation)));
        let pools = slices.chunk_by(|a, b| (&a.driver, &a.pool) == (&b.driver, &b.pool));
        pools.map(DevicePool::of).collect()
    }

    /// The devices of a node's whole pools.
    pub fn devices_on(&self, node: &NodeName) -> Vec<Shared<Device>> {
        let whole = self.device_pools(Some(node)).into_iter().filter(|pool| pool.is_whole);
        whole.flat_map(|pool| pool.devices).cloned().collect()
    }

    /// Whether a driver of the `expected` devices has yet to publish a whole pool for the node.
    pub fn awaits_driver(&self, node: &NodeName, expected: &[Shared<Device>]) -> bool {
        if expected.is_empty() || self.rights.cannot_read_devices {
            return false;
        }
        let published = self.devices_on(node);
        let mut drivers = expected.chunk_by(|a, b| a.driver == b.driver).map(|all| &all[0].driver);
        drivers.any(|driver| published.iter().all(|device| device.driver != *driver))
    }

    pub fn is_allocated(&self, device: &DeviceId) -> bool {
        let mut from = self.devices.allocated.range((device.clone(), ObjectKey::default())..);
        from.next().is_some_and(|(first, _)| first == device)
    }

    /// The name of one of a pod's claims, and the claim, if it exists yet.
    pub fn device_claim(&self, pod: &Pod, source: &ClaimSource) -> Option<(Text, &DeviceClaim)> {
        let name = match source {
            ClaimSource::Named(name) => name,
            ClaimSource::Template { entry, .. } => {
                let first = (pod.uid.clone(), entry.clone(), Text::default());
                let (owner, made_for, name) = self.devices.made.range(first..).next()?;
                (*owner == pod.uid && made_for == entry).then_some(name)?
            }
        };
        match self.object(Kind::ResourceClaim, pod.key.sibling(name))? {
            Object::DeviceClaim(claim) => Some((name.clone(), claim)),
            _ => None,
        }
    }

    /// The devices that a pod's claims have been given, other than for admin access.
    pub fn devices_of(&self, pod: &Pod) -> Vec<&DeviceId> {
        let claims = pod.spec.device_claims.iter().filter_map(|one| self.device_claim(pod, one));
        let given = claims.filter_map(|(_, claim)| claim.allocation.as_ref());
        given.flat_map(|allocation| &allocation.devices).collect()
    }

    /// What keeps a pod from being simulated at all.
    pub fn unmodelled(&self, pod: &Pod) -> Option<Text> {
        const UNREAD: &str = "dynamic resource claims, while resource.k8s.io/v1 is not being read";
        let is_unread = self.rights.cannot_read_devices && !pod.spec.device_claims.is_empty();
        pod.spec.unmodelled.clone().or_else(|| is_unread.then(|| Text::new_static(UNREAD)))
    }
}
