//! How a scenario describes a node group.

use std::ops::RangeInclusive;

use plimsoll_model::*;

use crate::Late;

/// A node group: what the provider says of it, and what its machines are really like.
#[derive(Clone, Debug)]
pub struct SimGroup {
    pub group: Group,
    /// A real node, which may differ from the template in `group`.
    pub node: Template,
    /// What a machine is billed at, whether or not the provider says so.
    pub price: Price,
    /// From the order to the Node object.
    pub boot: Span,
    /// From the Node object to its being ready.
    pub startup: Span,
    /// From the removal to the machine's end.
    pub teardown: Span,
    pub late: Late,
    pub supply: Supply,
    /// A machine is listed only once it runs.
    pub names_late: bool,
}

/// What becomes of an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Plenty,
    /// The call is refused.
    Refused(FailureClass),
    /// The call is accepted, and the cloud then reports a failure.
    Fails(FailureClass),
    /// The call is accepted, and nothing comes until the supply changes.
    Silent,
    /// Machines run, and never register.
    NeverJoins,
    /// Nodes register, and never become ready.
    NeverReady,
}

impl SimGroup {
    /// Machines of 4 CPUs and 16 GiB, all allocatable, that cost 1 an hour.
    pub fn new(id: &str, size: RangeInclusive<u32>) -> Self {
        let resources = Resources { cpu: 4000, memory: 16 * GIB, pods: 110, ..Default::default() };
        let labels = [(OS_LABEL, "linux"), (ARCH_LABEL, "amd64"), (INSTANCE_TYPE_LABEL, id)];
        let node = Template {
            labels: labels.into_iter().collect(),
            capacity: resources.clone(),
            allocatable: resources,
            ..Default::default()
        };
        let group = Group {
            id: id.into(),
            min: *size.start(),
            max: *size.end(),
            template: Some(node.clone()),
            ..Default::default()
        };
        Self::like(group, node, Price::default()).price(1.0)
    }

    pub fn like(group: Group, node: Template, price: Price) -> Self {
        Self {
            group,
            node,
            price,
            boot: Span::secs(60),
            startup: Span::secs(15),
            teardown: Span::secs(20),
            late: Late::default(),
            supply: Supply::Plenty,
            names_late: false,
        }
    }

    /// Changes both the real node and the provider's template.
    pub fn shaped(mut self, change: impl Fn(&mut Template)) -> Self {
        self.group.template.iter_mut().chain([&mut self.node]).for_each(change);
        self
    }

    pub fn resource(self, name: &str, amount: i64) -> Self {
        self.shaped(|node| {
            node.capacity.set(name, amount);
            node.allocatable.set(name, amount);
        })
    }

    pub fn cpus(self, cpus: i64) -> Self {
        self.resource("cpu", cpus * 1000)
    }

    pub fn memory_gib(self, gib: i64) -> Self {
        self.resource("memory", gib * GIB)
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.shaped(|node| node.labels = node.labels.with([(key, value)]))
    }

    pub fn taint(self, taint: Taint) -> Self {
        self.shaped(|node| node.taints.push(taint.clone()))
    }

    pub fn zone(mut self, zone: &str) -> Self {
        self.group.zones = vec![zone.into()];
        self.label(ZONE_LABEL, zone)
    }

    pub fn price(mut self, hourly: f64) -> Self {
        self.price = Price::hourly(hourly);
        self.group.price = Some(self.price);
        self
    }

    pub fn spot(self) -> Self {
        self.with(|this| this.group.spot = true)
    }

    pub fn boot(self, boot: Span) -> Self {
        Self { boot, ..self }
    }

    pub fn supply(self, supply: Supply) -> Self {
        Self { supply, ..self }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// The entry of a catalogue from which groups like this one can be made.
    pub fn offering(&self) -> Offering {
        let machine_type = &self.group.id;
        Offering {
            machine_type: machine_type.0.clone(),
            family: machine_type.split('-').next().unwrap_or_default().into(),
            zone: self.group.zones.first().cloned(),
            spot: self.group.spot,
            custom: false,
            price: Some(self.price),
            price_basis: self.group.price_basis,
            template: self.node.clone(),
        }
    }

    pub fn made_from(offering: &Offering, spec: &GroupSpec) -> Self {
        let mut node = offering.template.clone();
        node.labels = node.labels.with(spec.labels.iter().map(|(k, v)| (k.clone(), v.clone())));
        node.taints.extend(spec.taints.iter().cloned());
        let group = Group {
            id: GroupId(spec.name.clone()),
            max: spec.max,
            template: Some(node.clone()),
            price: offering.price,
            price_basis: offering.price_basis,
            spot: spec.spot,
            zones: offering.zone.iter().cloned().collect(),
            created_as: Some(spec.name.clone()),
            ..Default::default()
        };
        Self::like(group, node, offering.price.unwrap_or_default())
    }

    /// The Node object that one of its machines registers.
    pub fn node_for(&self, machine: &MachineId, now: Timestamp) -> Node {
        let name = format!("{}-{}", self.group.id, machine.rsplit('-').next().unwrap_or_default());
        Node {
            labels: self.node.labels.with([(HOSTNAME_LABEL, name.as_str())]),
            name: name.into(),
            machine: machine.clone(),
            created: now,
            taints: self.node.taints.clone(),
            capacity: self.node.capacity.clone(),
            allocatable: self.node.allocatable.clone(),
            ..Default::default()
        }
    }
}
