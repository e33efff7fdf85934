//! Dynamic Resource Allocation: a driver that publishes, and claims that are made, met and deleted.
//!
//! A node's devices are all of one model, so the simulated scheduler only counts them. It reads no
//! selector: `fit` has to reach the same verdicts from the objects that are published here.

use plimsoll_model::*;

use super::{Cluster, Due, Host, Workload};
use crate::SimGroup;

const DRIVER: &str = "gpu.example.com";
const MODEL: &str = "gpu.example.com/model";
/// The name of the DeviceClass, and of each pod's entry in `resourceClaims`.
pub const DEVICE_CLASS: &str = "gpu";

/// What each pod of a workload claims.
#[derive(Clone, Copy, Debug)]
pub struct DeviceWish {
    count: u32,
    model: Option<&'static str>,
}

impl Workload {
    /// Each pod claims so many devices, of this model or of any.
    pub fn claim_devices(mut self, count: u32, model: Option<&'static str>) -> Self {
        let source =
            ClaimSource::Template { entry: DEVICE_CLASS.into(), template: self.key.name.clone() };
        self.spec.device_claims = vec![source];
        self.devices = Some(DeviceWish { count, model });
        self
    }
}

impl SimGroup {
    pub fn devices(self, count: u32, model: &str) -> Self {
        let device = |index| Device {
            driver: DRIVER.into(),
            name: format!("gpu-{index}").into(),
            attributes: [(MODEL.into(), Attribute::String(model.into()))].into(),
            ..Device::default()
        };
        self.shaped(|node| node.devices = (0..count).map(device).map(Shared::new).collect())
    }
}

fn claim_of(pod: &Pod) -> ObjectRef {
    ObjectRef {
        kind: Kind::ResourceClaim,
        key: pod.key.sibling(&format!("gpu-{}", pod.uid).into()),
    }
}

fn slice_of(node: &NodeName, driver: &Text) -> ObjectRef {
    ObjectRef { kind: Kind::ResourceSlice, key: ObjectKey::global(format!("{node}-{driver}")) }
}

impl DeviceWish {
    fn spec(self) -> Shared<ClaimSpec> {
        let selector = |model| format!("device.attributes['{DRIVER}'].model == '{model}'").into();
        let request = DeviceRequest {
            name: "gpus".into(),
            class: DEVICE_CLASS.into(),
            selectors: self.model.map(selector).into_iter().collect(),
            count: Some(self.count),
            admin: false,
        };
        Shared::new(ClaimSpec { requests: vec![vec![request]], ..ClaimSpec::default() })
    }
}

impl Cluster {
    fn wish_of(&self, pod: &Pod) -> Option<DeviceWish> {
        let ClaimSource::Template { template, .. } = pod.spec.device_claims.first()? else {
            return None;
        };
        self.workloads[*self.workload_index.get(&pod.key.sibling(template))?].def.devices
    }

    pub(crate) fn devices_claimed<'p>(&self, pods: impl IntoIterator<Item = &'p Pod>) -> usize {
        pods.into_iter().filter_map(|pod| self.wish_of(pod)).map(|wish| wish.count as usize).sum()
    }

    pub(super) fn has_devices_for(&self, pod: &Pod, host: &Host) -> bool {
        self.wish_of(pod).is_none_or(|DeviceWish { count, model }| {
            let suits = |device: &&Shared<Device>| {
                model
                    .is_none_or(|model| device.attributes[MODEL] == Attribute::String(model.into()))
            };
            let used = self.devices_claimed(host.pods.iter().map(|pod| &**pod));
            used + count as usize <= host.devices.iter().filter(suits).count()
        })
    }

    pub(super) fn add_claim_template(&mut self, workload: &Workload) {
        let Some(wish) = workload.devices else { return };
        let selectors = vec![format!("device.driver == '{DRIVER}'").into()];
        let id = ObjectRef { kind: Kind::DeviceClass, key: ObjectKey::global(DEVICE_CLASS) };
        self.put_object(id, Object::DeviceClass(DeviceClass { selectors, unmodelled: None }));
        let id = ObjectRef { kind: Kind::ResourceClaimTemplate, key: workload.key.clone() };
        self.put_object(id, Object::ClaimTemplate(wish.spec()));
    }

    /// Makes the pod's claim, or gives it devices of the node that the pod is about to be bound to.
    pub(super) fn put_claim(&mut self, pod: &Pod, node: Option<&NodeName>) {
        let Some(wish) = self.wish_of(pod) else { return };
        let allocation = node.and_then(|node| self.host(node)).map(|host| {
            let id = |device: &Shared<Device>| DeviceId {
                driver: device.driver.clone(),
                pool: host.node.name.0.clone(),
                device: device.name.clone(),
            };
            let is_free = |id: &DeviceId| host.pods.iter().all(|other| !self.holds(other, id));
            let devices = host.devices.iter().map(id).filter(is_free).take(wish.count as usize);
            let name = vec![Requirement::equals("metadata.name", host.node.name.0.clone())];
            Allocation {
                devices: devices.collect(),
                nodes: vec![NodeTerm { name, ..Default::default() }],
            }
        });
        let claim = DeviceClaim {
            spec: wish.spec(),
            made_for: Some((pod.uid.clone(), DEVICE_CLASS.into())),
            users: allocation.is_some().into(),
            allocation,
            deleting: false,
        };
        self.put_object(claim_of(pod), Object::DeviceClaim(claim));
    }

    fn holds(&self, pod: &Pod, device: &DeviceId) -> bool {
        let Some(Object::DeviceClaim(claim)) = self.objects.get(&claim_of(pod)).map(|o| &**o)
        else {
            return false;
        };
        claim.allocation.as_ref().is_some_and(|given| given.devices.contains(device))
    }

    pub(super) fn drop_claim(&mut self, pod: &Pod) {
        if !pod.spec.device_claims.is_empty() {
            self.drop_object(Kind::ResourceClaim, claim_of(pod).key);
        }
    }

    /// The node's drivers publish these devices now, or after a delay.
    pub(crate) fn start_drivers(
        &mut self,
        node: &NodeName,
        devices: &[Shared<Device>],
        delay: Option<Span>,
    ) {
        match delay {
            _ if devices.is_empty() => {}
            Some(delay) => {
                self.timers.set(self.now + delay, Due::Published(node.clone(), devices.to_vec()))
            }
            None => self.publish_devices(node, devices.to_vec()),
        }
    }

    pub(super) fn publish_devices(&mut self, node: &NodeName, devices: Vec<Shared<Device>>) {
        let Some(host) = self.hosts.get_mut(node) else { return };
        host.devices.clone_from(&devices);
        for devices in devices.chunk_by(|one, next| one.driver == next.driver) {
            let slice = DeviceSlice {
                driver: devices[0].driver.clone(),
                pool: node.0.clone(),
                generation: 1,
                slices: 1,
                node: Some(node.clone()),
                devices: devices.to_vec(),
            };
            self.put_object(slice_of(node, &slice.driver), Object::DeviceSlice(slice));
        }
        self.stir_nodes();
    }

    /// Slices belong to their Node, and go with it.
    pub(super) fn withdraw_devices(&mut self, node: &NodeName, devices: &[Shared<Device>]) {
        for device in devices {
            self.drop_object(Kind::ResourceSlice, slice_of(node, &device.driver).key);
        }
    }
}
