//! kube-scheduler's filter for Dynamic Resource Allocation, for devices that belong to one node.
//!
//! A snapshot does not remember which devices a placed pod got. Each check allocates afresh for all
//! the pods that were placed on the host, so that taking one off undoes exactly its placing.

mod allocator;
mod inventory;
mod needs;
mod selector;
mod values;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use inventory::{Inventory, Usage};
pub(super) use needs::DeviceNeeds;
use needs::OpenClaim;
use plimsoll_event::FilterFailure;
use plimsoll_model::{Device, DeviceId, DeviceRequest, NodeName, ObjectKey, Pod, Shared, Text};
use plimsoll_state::Cluster;
use rustc_hash::FxHashMap;
pub use selector::{check as check_selector, matches as selector_matches};

use super::{ClusterSnapshot, NodeIndex, PodClass, node_rules::meets_any};

/// More pods than any node runs.
const PODS_MAX: u32 = 1000;

/// What a snapshot knows of devices. It stays empty unless some pod has a claim.
#[derive(Clone, Default)]
pub(super) struct Devices<'a> {
    /// The devices of hosts whose drivers have yet to publish.
    assumed: FxHashMap<NodeIndex, Arc<[Shared<Device>]>>,
    inventories: RefCell<FxHashMap<NodeIndex, Rc<Inventory<'a>>>>,
    /// How many pods that name each shared claim were placed on each host.
    sharers: BTreeMap<ObjectKey, BTreeMap<NodeIndex, i32>>,
}

impl Devices<'_> {
    pub fn place(&mut self, needs: &DeviceNeeds, host: NodeIndex, pods: i32) {
        for claim in needs.shared() {
            *self.sharers.entry(claim.clone()).or_default().entry(host).or_default() += pods;
        }
    }

    pub fn forget(&mut self, host: NodeIndex) {
        self.assumed.remove(&host);
        self.inventories.get_mut().remove(&host);
    }
}

/// Whether a node's devices could meet a pod's claims, were none of them in use.
pub fn has_devices_for(cluster: &Cluster, node: &NodeName, pod: &Pod) -> bool {
    let needs = DeviceNeeds::of(cluster, pod);
    needs.obstacle.is_none() && Inventory::of_node(cluster, node).pods_that_fit(&needs.open, 1) == 1
}

/// Something that pods with claims use up on a node, for a packer that only adds numbers.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceMeasure(Measure);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Measure {
    /// Devices of a DeviceClass, whatever else is asked of them.
    OfClass(Text),
    /// Places for pods that have just these claims.
    PodsLike(Vec<OpenClaim>),
}

impl PodClass {
    /// What each of its pods uses at the least. Shared claims count for nothing.
    pub fn device_demands(&self) -> BTreeMap<DeviceMeasure, u32> {
        let mut demands = BTreeMap::<_, u32>::new();
        let open = self.devices.iter().flat_map(|needs| &needs.open);
        let own: Vec<_> = open.filter(|claim| claim.shared.is_none()).cloned().collect();
        for alternatives in own.iter().flat_map(|claim| &claim.spec.requests) {
            let Some(DeviceRequest { class, .. }) = alternatives.first() else { continue };
            let of_class = |request: &DeviceRequest| match request.class == *class {
                true if !request.admin => request.count.unwrap_or(1),
                _ => 0,
            };
            let demand = demands.entry(DeviceMeasure(Measure::OfClass(class.clone()))).or_default();
            *demand = demand.saturating_add(alternatives.iter().map(of_class).min().unwrap_or(0));
        }
        if !own.is_empty() {
            demands.insert(DeviceMeasure(Measure::PodsLike(own)), 1);
        }
        demands
    }
}

impl<'a> ClusterSnapshot<'a> {
    /// The host is to have these devices, whatever its drivers have published so far.
    pub fn assume_devices(&mut self, host: NodeIndex, devices: Arc<[Shared<Device>]>) {
        if !devices.is_empty() {
            self.devices.forget(host);
            self.devices.assumed.insert(host, devices);
        }
    }

    /// How much of a measure a new node with these devices has.
    pub fn device_supply(&self, measure: &DeviceMeasure, devices: &[Shared<Device>]) -> u32 {
        let inventory = Inventory::of_devices(self.cluster, devices.to_vec());
        match &measure.0 {
            Measure::OfClass(class) => inventory.count_of_class(class),
            Measure::PodsLike(claims) => inventory.pods_that_fit(claims, PODS_MAX),
        }
    }

    /// Why a pod's claims keep it off the host.
    pub fn device_failure(&self, class: &PodClass, host: NodeIndex) -> Option<FilterFailure> {
        let needs = class.devices.as_deref()?;
        let is_elsewhere = |claim: &&ObjectKey| {
            let mut hosts = self.devices.sharers.get(claim).into_iter().flatten();
            hosts.any(|(&other, &pods)| other != host && pods > 0)
        };
        let unreached =
            needs.allocated.iter().find(|(_, terms)| !meets_any(self.node(host), terms));
        let tied = unreached.map(|(claim, _)| claim);
        if let Some(claim) = tied.or_else(|| needs.shared().find(is_elsewhere).map(|key| &key.name))
        {
            return Some(FilterFailure::DeviceClaimElsewhere { claim: claim.clone() });
        }
        if needs.open.is_empty() {
            return None;
        }
        let inventory = self.inventory(host);
        let (usage, unseen) = self.usage(&inventory, host);
        let placed = self.hosts[host.0].changes.iter().filter_map(|&(id, pods)| {
            Some((self.class(id).devices.as_ref()?.open.as_slice(), u32::try_from(pods).ok()?))
        });
        let mut pods: Vec<_> = unseen.iter().map(|needs| (&*needs.open, 1)).chain(placed).collect();
        let mut with_it: Vec<_> = pods.iter().copied().chain([(&*needs.open, 1)]).collect();
        let unserved = inventory.unserved(&mut with_it, usage.clone());
        // A pod that was placed without fitting must not keep out those that want other devices.
        let fits = unserved == 0 || unserved <= inventory.unserved(&mut pods, usage.clone());
        (!fits).then(|| inventory.failure(&needs.open, usage))
    }

    fn inventory(&self, host: NodeIndex) -> Rc<Inventory<'a>> {
        let build = || match self.devices.assumed.get(&host) {
            Some(devices) => Inventory::of_devices(self.cluster, devices.to_vec()),
            None => Inventory::of_node(self.cluster, &self.node(host).name),
        };
        self.devices.inventories.borrow_mut().entry(host).or_insert_with(|| build().into()).clone()
    }

    /// What the host's real pods have been given, less those that were taken off, and the needs of
    /// those whose allocation the watch has yet to show.
    fn usage(&self, inventory: &Inventory<'_>, host: NodeIndex) -> (Usage, Vec<DeviceNeeds>) {
        let node = self.node(host);
        let residents = self.cluster.pods_on(&node.name).iter().map(|pod| &**pod);
        let mut staying: Vec<_> = residents.filter(|p| !p.spec.device_claims.is_empty()).collect();
        let mut gone = vec![];
        for &(id, pods) in self.hosts[host.0].changes.iter().filter(|(_, pods)| *pods < 0) {
            let like = &self.class(id).pod;
            let is_alike = |pod: &mut &Pod| {
                (&pod.spec, &pod.key.namespace, pod.deleting.is_some())
                    == (&like.spec, &like.key.namespace, like.deleting.is_some())
            };
            gone.extend(staying.extract_if(.., is_alike).take(pods.unsigned_abs() as usize));
        }
        let held_by = |pods: &[&Pod]| -> Vec<&DeviceId> {
            pods.iter().flat_map(|pod| self.cluster.devices_of(pod)).collect()
        };
        let mut freed = held_by(&gone);
        if !freed.is_empty() {
            let kept = held_by(&staying);
            freed.retain(|device| !kept.contains(device));
        }
        let mut usage = inventory.usage(freed);
        // Assumed devices are another node's, so no allocation names them.
        let published = Some(&**node).filter(|_| !self.devices.assumed.contains_key(&host));
        let unseen = staying.iter().map(|pod| DeviceNeeds::unseen(self.cluster, pod, published));
        let unseen: Vec<_> = unseen.filter(|needs| *needs != DeviceNeeds::default()).collect();
        // A pod whose claims are not understood may have any of the devices.
        if unseen.iter().any(|needs| needs.obstacle.is_some()) {
            usage.take_all();
        }
        (usage, unseen)
    }
}
