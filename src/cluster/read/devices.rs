//! DeviceClasses, ResourceSlices, ResourceClaims and their templates.

use std::collections::BTreeMap;

use plimsoll_model::*;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Unreadable,
    meta::*,
    rules::{NodeSelector, node_terms},
    wire,
};

/// Names the entry of a pod's `resourceClaims` that a claim was made for.
const ENTRY_ANNOTATION: &str = "resource.kubernetes.io/pod-claim-name";

wire! {
    pub struct PodClaim {
        name: Text,
        resource_claim_name: Text,
        resource_claim_template_name: Text,
    }

    pub struct ClassSpec {
        selectors: Vec<WireSelector>,
    }

    struct WireSelector {
        cel: Option<Cel>,
    }

    struct Cel {
        expression: Text,
    }

    pub struct SliceSpec {
        driver: Text,
        pool: WirePool,
        node_name: Text,
        devices: Vec<WireDevice>,
    }

    struct WirePool {
        name: Text,
        generation: i64,
        resource_slice_count: Option<i64>,
    }

    struct WireDevice {
        name: Text,
        attributes: BTreeMap<Text, WireAttribute>,
        capacity: BTreeMap<Text, WireCapacity>,
        consumes_counters: Vec<IgnoredAny>,
        binding_conditions: Vec<IgnoredAny>,
        allow_multiple_allocations: bool,
        taints: Vec<DeviceTaint>,
    }

    struct WireAttribute {
        bool: Option<bool>,
        int: Option<i64>,
        string: Option<Text>,
        version: Option<Text>,
    }

    struct WireCapacity {
        /// A string, or in a manifest perhaps a number.
        value: Value,
    }

    struct DeviceTaint {
        effect: Text,
    }

    pub struct Templated {
        spec: WireClaim,
    }

    pub struct WireClaim {
        devices: Wanted,
    }

    struct Wanted {
        requests: Vec<WireRequest>,
        constraints: Vec<Constraint>,
    }

    struct WireRequest {
        name: Text,
        exactly: Option<Alternative>,
        first_available: Vec<Alternative>,
    }

    struct Alternative {
        name: Text,
        device_class_name: Text,
        selectors: Vec<WireSelector>,
        allocation_mode: Text,
        count: i64,
        admin_access: bool,
        capacity: Option<IgnoredAny>,
    }

    struct Constraint {
        requests: Vec<Text>,
        match_attribute: Option<Text>,
    }

    pub struct ClaimStatus {
        allocation: Option<WireAllocation>,
        reserved_for: Vec<IgnoredAny>,
    }

    struct WireAllocation {
        devices: Results,
        node_selector: Option<NodeSelector>,
    }

    struct Results {
        results: Vec<Given>,
    }

    struct Given {
        driver: Text,
        pool: Text,
        device: Text,
        admin_access: bool,
    }
}

impl PodClaim {
    /// `None` if it names neither a claim nor a template.
    pub fn read(&self) -> Option<ClaimSource> {
        let from_template = |template| ClaimSource::Template { entry: self.name.clone(), template };
        let named = non_empty(&self.resource_claim_name).map(ClaimSource::Named);
        named.or_else(|| non_empty(&self.resource_claim_template_name).map(from_template))
    }
}

pub fn class(wire: Wire<ClassSpec, Nothing>) -> DeviceClass {
    match expressions(&wire.spec.selectors) {
        Ok(selectors) => DeviceClass { selectors, unmodelled: None },
        Err(what) => DeviceClass { selectors: vec![], unmodelled: Some(what.into()) },
    }
}

fn expressions(selectors: &[WireSelector]) -> Result<Vec<Text>, &'static str> {
    let all = selectors.iter().map(|selector| Some(selector.cel.as_ref()?.expression.clone()));
    all.collect::<Option<_>>().ok_or("a selector that is not CEL")
}

pub fn slice(Wire { spec, .. }: Wire<SliceSpec, Nothing>) -> Result<DeviceSlice, Unreadable> {
    let devices = spec.devices.iter().map(|wire| device(wire, &spec).map(Shared::new));
    Ok(DeviceSlice {
        devices: devices.collect::<Result<_, _>>()?,
        node: non_empty(&spec.node_name).map(NodeName),
        generation: spec.pool.generation,
        slices: count(spec.pool.resource_slice_count.unwrap_or(1)),
        pool: spec.pool.name,
        driver: spec.driver,
    })
}

fn device(wire: &WireDevice, slice: &SliceSpec) -> Result<Device, Unreadable> {
    let qualified = |name: &Text| match name.contains('/') {
        true => deduplicated(name.clone()),
        false => deduplicated(format!("{}/{name}", slice.driver).into()),
    };
    let attributes = wire.attributes.iter();
    let attributes: BTreeMap<_, _> =
        attributes.filter_map(|(name, value)| Some((qualified(name), value.read()?))).collect();
    let mut capacity = BTreeMap::new();
    for (name, WireCapacity { value }) in &wire.capacity {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        capacity.insert(qualified(name), parse_millis(&text)?);
    }
    let is_tainted =
        wire.taints.iter().any(|t| t.effect == "NoSchedule" || t.effect == "NoExecute");
    let has_odd_attribute = wire.attributes.values().any(|value| value.read().is_none());
    let obstacles = [
        (slice.node_name.is_empty(), "a device that is not local to one node"),
        (!wire.consumes_counters.is_empty(), "a partitionable device"),
        (wire.allow_multiple_allocations, "a device that claims can share"),
        (!wire.binding_conditions.is_empty(), "a device with binding conditions"),
        (is_tainted, "a tainted device"),
        (has_odd_attribute, "a device with an attribute of an unknown type"),
    ];
    let unmodelled = obstacles.into_iter().find(|(holds, _)| *holds);
    Ok(Device {
        driver: slice.driver.clone(),
        name: wire.name.clone(),
        attributes,
        capacity,
        unmodelled: unmodelled.map(|(_, what)| Text::new_static(what)),
    })
}

impl WireAttribute {
    fn read(&self) -> Option<Attribute> {
        (self.int.map(Attribute::Int))
            .or(self.bool.map(Attribute::Bool))
            .or_else(|| self.string.clone().map(Attribute::String))
            .or_else(|| self.version.clone().map(Attribute::Version))
    }
}

pub fn template(wire: Wire<Templated, Nothing>) -> Shared<ClaimSpec> {
    wire.spec.spec.read()
}

pub fn claim(Wire { metadata, spec, status }: Wire<WireClaim, ClaimStatus>) -> DeviceClaim {
    let pod = metadata.controller().filter(|owner| owner.kind == "Pod");
    let made_for = pod.zip(metadata.annotations.get(ENTRY_ANNOTATION));
    let allocation = status.allocation.map(|WireAllocation { devices, node_selector }| {
        let held = devices.results.into_iter().filter(|given| !given.admin_access);
        let id = |Given { driver, pool, device, .. }| DeviceId { driver, pool, device };
        Allocation { devices: held.map(id).collect(), nodes: node_terms(node_selector.as_ref()) }
    });
    DeviceClaim {
        spec: spec.read(),
        made_for: made_for.map(|(pod, entry)| (Uid(pod.uid.clone()), entry.clone())),
        allocation,
        users: count(status.reserved_for.len() as i64),
        deleting: metadata.deletion_timestamp.is_some(),
    }
}

impl WireClaim {
    fn read(&self) -> Shared<ClaimSpec> {
        self.devices.read().map_or_else(|what| not_understood(what.into()), Shared::new)
    }
}

impl Wanted {
    fn read(&self) -> Result<ClaimSpec, &'static str> {
        let constraint = |Constraint { requests, match_attribute }: &Constraint| {
            let attribute = match_attribute.clone().ok_or("a constraint other than matchAttribute");
            attribute.map(|attribute| MatchAttribute { attribute, requests: requests.clone() })
        };
        Ok(ClaimSpec {
            requests: self.requests.iter().map(WireRequest::read).collect::<Result<_, _>>()?,
            constraints: self.constraints.iter().map(constraint).collect::<Result<_, _>>()?,
            unmodelled: None,
        })
    }
}

impl WireRequest {
    fn read(&self) -> Result<Vec<DeviceRequest>, &'static str> {
        let named = |sub: &Alternative| sub.read(format!("{}/{}", self.name, sub.name).into());
        match (&self.exactly, self.first_available.as_slice()) {
            (Some(exactly), []) => Ok(vec![exactly.read(self.name.clone())?]),
            (None, alternatives @ [_, ..]) => alternatives.iter().map(named).collect(),
            _ => Err("a request that has not just one of exactly and firstAvailable"),
        }
    }
}

impl Alternative {
    fn read(&self, name: Text) -> Result<DeviceRequest, &'static str> {
        let count = match self.allocation_mode.as_str() {
            _ if self.capacity.is_some() => return Err("a request for a device's capacity"),
            _ if self.count < 0 => return Err("a negative count"),
            "" | "ExactCount" => Some(count(self.count).max(1)),
            "All" => None,
            _ => return Err("an unknown allocationMode"),
        };
        Ok(DeviceRequest {
            name,
            class: non_empty(&self.device_class_name).ok_or("a request with no deviceClassName")?,
            selectors: expressions(&self.selectors)?,
            count,
            admin: self.admin_access,
        })
    }
}

fn not_understood(what: Text) -> Shared<ClaimSpec> {
    Shared::new(ClaimSpec { unmodelled: Some(what), ..ClaimSpec::default() })
}

/// For a class, claim or template that cannot be read. The pods that use it give the cause.
pub fn stand_in(kind: Kind, message: &str) -> Object {
    let what = Text::from(format!("an unreadable field ({message})"));
    match kind {
        Kind::DeviceClass => {
            Object::DeviceClass(DeviceClass { selectors: vec![], unmodelled: Some(what) })
        }
        Kind::ResourceClaimTemplate => Object::ClaimTemplate(not_understood(what)),
        _ => Object::DeviceClaim(DeviceClaim { spec: not_understood(what), ..Default::default() }),
    }
}
