//! One node's devices, and the claims that they can meet.

use std::{cell::RefCell, cmp::Reverse, rc::Rc};

use plimsoll_event::FilterFailure;
use plimsoll_model::{
    Device, DeviceId, DeviceRequest, Kind, NodeName, Object, ObjectKey, Shared, Text,
};
use plimsoll_state::Cluster;

use super::{
    allocator::{OutOfSteps, Slot, allocate},
    needs::OpenClaim,
    selector,
};

pub struct Inventory<'a> {
    cluster: &'a Cluster,
    /// Those that no claim is planned onto are here too, to be named when one would need them.
    devices: Vec<Shared<Device>>,
    /// One for each of the first devices: those that the node has published.
    ids: Vec<DeviceId>,
    /// Whether each device belongs to a claim in the real cluster.
    allocated: Vec<bool>,
    has_partial_pool: bool,
    suited: RefCell<Vec<(DeviceRequest, Rc<Suited>)>>,
}

/// The devices that meet one request's selectors.
#[derive(Default)]
struct Suited {
    devices: Vec<usize>,
    /// What is wrong with the first that meets them and is not modelled.
    unmodelled: Option<Text>,
    /// The first on which a selector fails, and how.
    error: Option<Text>,
}

/// How far the simulation of one node's allocations has got.
#[derive(Clone)]
pub struct Usage {
    taken: Vec<bool>,
    /// The shared claims that have their devices here.
    shared: Vec<ObjectKey>,
}

impl<'a> Inventory<'a> {
    pub fn of_node(cluster: &'a Cluster, node: &NodeName) -> Self {
        let (whole, partial): (Vec<_>, Vec<_>) =
            cluster.device_pools(Some(node)).into_iter().partition(|pool| pool.is_whole);
        let all = whole.iter().flat_map(|pool| pool.devices.iter().map(move |&one| (pool, one)));
        let (ids, devices): (Vec<_>, Vec<_>) =
            all.map(|(pool, device)| (pool.id_of(device), device.clone())).unzip();
        let mut inventory = Self::of_devices(cluster, devices);
        for (is_allocated, id) in inventory.allocated.iter_mut().zip(&ids) {
            *is_allocated = cluster.is_allocated(id);
        }
        Self { ids, has_partial_pool: !partial.is_empty(), ..inventory }
    }

    /// Of a node that is to come with these.
    pub fn of_devices(cluster: &'a Cluster, mut devices: Vec<Shared<Device>>) -> Self {
        devices.extend(cluster.device_pools(None).into_iter().flat_map(|p| p.devices).cloned());
        Self {
            cluster,
            allocated: vec![false; devices.len()],
            devices,
            ids: vec![],
            has_partial_pool: false,
            suited: RefCell::default(),
        }
    }

    /// As the real cluster has it, once these devices have been given back.
    pub fn usage<'d>(&self, freed: impl IntoIterator<Item = &'d DeviceId>) -> Usage {
        let mut taken = self.allocated.clone();
        for index in freed.into_iter().filter_map(|id| self.ids.iter().position(|own| own == id)) {
            taken[index] = false;
        }
        Usage { taken, shared: vec![] }
    }

    fn unused(&self) -> Usage {
        Usage { taken: vec![false; self.devices.len()], shared: vec![] }
    }

    /// Gives one pod its devices, or changes nothing.
    pub(super) fn take(&self, claims: &[OpenClaim], usage: &mut Usage) -> Result<(), Shortage> {
        let is_open =
            |claim: &&OpenClaim| claim.shared.as_ref().is_none_or(|k| !usage.shared.contains(k));
        let claims: Vec<_> = claims.iter().filter(is_open).collect();
        let requests = || claims.iter().flat_map(|claim| claim.spec.requests.iter().flatten());
        let suited: Vec<_> = requests().map(|request| self.suited(request)).collect();
        // An error stops the scheduler too, even if another device would do.
        if suited.iter().any(|suited| suited.error.is_some()) {
            return Err(Shortage::Devices);
        }
        let mut lists = suited.iter().map(|suited| suited.devices.as_slice());
        let mut slots = vec![];
        for (claim, OpenClaim { spec, .. }) in claims.iter().enumerate() {
            for alternatives in &spec.requests {
                let alternatives = alternatives.iter().zip(&mut lists).collect();
                slots.push(Slot { claim, spec, alternatives });
            }
        }
        let held = allocate(&self.devices, &usage.taken, &slots);
        let held = held.map_err(|OutOfSteps| Shortage::Steps)?.ok_or(Shortage::Devices)?;
        held.into_iter().for_each(|device| usage.taken[device] = true);
        usage.shared.extend(claims.iter().filter_map(|claim| claim.shared.clone()));
        Ok(())
    }

    /// How many of the `pods` find no devices. The scheduler takes them in an order of its own, so
    /// the worst is assumed: those that could use the most devices pick first.
    pub(super) fn unserved(&self, pods: &mut [(&[OpenClaim], u32)], mut usage: Usage) -> u32 {
        pods.sort_by_cached_key(|&(claims, _)| {
            let requests = claims.iter().flat_map(|claim| claim.spec.requests.iter().flatten());
            let choice = requests.map(|request| self.suited(request).devices.len()).max();
            (Reverse(choice), claims)
        });
        let left_out = pods.iter().map(|&(claims, count)| {
            count - (0..count).take_while(|_| self.take(claims, &mut usage).is_ok()).count() as u32
        });
        left_out.sum()
    }

    /// Why one more pod with these claims found no devices.
    pub(super) fn failure(&self, claims: &[OpenClaim], mut usage: Usage) -> FilterFailure {
        let requests = || claims.iter().flat_map(|claim| claim.spec.requests.iter().flatten());
        let first = |cause: fn(&Suited) -> &Option<Text>| {
            requests().find_map(|request| Some((request, cause(&self.suited(request)).clone()?)))
        };
        if let Some((request, cause)) = first(|suited| &suited.error) {
            let object = format!("the request {} for class {}", request.name, request.class).into();
            let problem = format!("has a selector that {cause}").into();
            return FilterFailure::DeviceClaimUnusable { object, problem };
        }
        let when_unused = self.take(claims, &mut self.unused());
        if [when_unused, self.take(claims, &mut usage)].contains(&Err(Shortage::Steps)) {
            return FilterFailure::Unmodelled { what: "too many ways to pick its devices".into() };
        }
        let is_short = |request: &&DeviceRequest| {
            self.suited(request).devices.len() < request.count.unwrap_or(1) as usize
        };
        let blamed = requests().find(is_short).or_else(|| requests().next());
        let class = blamed.map(|request| request.class.clone()).unwrap_or_default();
        match first(|suited| &suited.unmodelled) {
            _ if when_unused.is_ok() => FilterFailure::DevicesTaken { class },
            Some((_, what)) => FilterFailure::Unmodelled { what },
            None => FilterFailure::NoDevices { class },
        }
    }

    /// How many pods with these claims, up to `most`, the node takes while it is unused.
    pub(super) fn pods_that_fit(&self, claims: &[OpenClaim], most: u32) -> u32 {
        most - self.unserved(&mut [(claims, most)], self.unused())
    }

    pub(super) fn count_of_class(&self, class: &Text) -> u32 {
        let any = DeviceRequest { class: class.clone(), count: Some(1), ..Default::default() };
        self.suited(&any).devices.len() as u32
    }

    fn suited(&self, request: &DeviceRequest) -> Rc<Suited> {
        if let Some((_, known)) = self.suited.borrow().iter().find(|(other, _)| other == request) {
            return known.clone();
        }
        let class =
            self.cluster.object(Kind::DeviceClass, ObjectKey::global(request.class.clone()));
        let Some(Object::DeviceClass(class)) = class else { return Rc::default() };
        let mut suited = Suited::default();
        for (index, device) in self.devices.iter().enumerate() {
            let selectors = class.selectors.iter().chain(&request.selectors);
            let mut verdicts = selectors.map(|selector| selector::matches(selector, device));
            match (verdicts.find(|verdict| *verdict != Ok(true)), &device.unmodelled) {
                (Some(Ok(_)), _) => {}
                (Some(Err(cause)), _) => drop(suited.error.get_or_insert(cause)),
                (None, Some(what)) => drop(suited.unmodelled.get_or_insert_with(|| what.clone())),
                (None, None) => suited.devices.push(index),
            }
        }
        // "All" is not known while a pool lacks slices, and not to be had if one is not modelled.
        if request.count.is_none() && (self.has_partial_pool || suited.unmodelled.is_some()) {
            suited.devices.clear();
        }
        let suited = Rc::new(suited);
        self.suited.borrow_mut().push((request.clone(), suited.clone()));
        suited
    }
}

impl Usage {
    pub fn take_all(&mut self) {
        self.taken.fill(true);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shortage {
    Devices,
    Steps,
}
