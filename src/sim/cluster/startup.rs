//! What a real node lacks when it registers, and gets from other controllers later.

use plimsoll_model::*;

use super::{Cluster, Due};

/// Each is the time after the node becomes ready, but for the provider ID.
#[derive(Clone, Debug, Default)]
pub struct Late {
    /// One of its labels, as from Node Feature Discovery or a CSI driver.
    pub label: Option<(Text, Span)>,
    /// A start-up taint is lifted.
    pub taint: Option<(Text, Span)>,
    /// Its devices are advertised, or published by their DRA driver.
    pub devices: Option<Span>,
    /// From its registering.
    pub provider_id: Option<Span>,
}

pub(super) enum Arrival {
    Label(Text, Text),
    Untaint(Text),
    Devices(Resources),
    ProviderId(MachineId),
}

impl Cluster {
    /// Takes from a node that has just registered what is to come late. It is ready in `startup`.
    pub(super) fn withhold(&mut self, node: &mut Node, late: &Late, startup: Span) {
        let name = node.name.clone();
        let ready = self.now + startup;
        let mut later = |at, arrival| self.timers.set(at, Due::Arrival(name.clone(), arrival));
        if let Some((key, delay)) = &late.label
            && let Some(value) = node.labels.get(key)
        {
            later(ready + *delay, Arrival::Label(key.clone(), value.clone()));
            node.labels = node.labels.filtered(|other| other != key);
        }
        if let Some((key, delay)) = &late.taint {
            later(ready + *delay, Arrival::Untaint(key.clone()));
            node.taints.push(Taint::no_schedule(key.clone(), ""));
        }
        if let Some(delay) = late.devices {
            later(ready + delay, Arrival::Devices(node.allocatable.clone()));
            node.allocatable.extended.clear();
        }
        if let Some(delay) = late.provider_id {
            let machine = std::mem::replace(&mut node.machine, MachineId(node.name.0.clone()));
            later(self.now + delay, Arrival::ProviderId(machine));
        }
    }

    pub(super) fn arrive(&mut self, name: &NodeName, arrival: Arrival) {
        self.edit_node(name, |node| match arrival {
            Arrival::Label(key, value) => node.labels = node.labels.with([(key, value)]),
            Arrival::Untaint(key) => node.taints.retain(|taint| taint.key != key),
            Arrival::Devices(allocatable) => node.allocatable = allocatable,
            Arrival::ProviderId(machine) => node.machine = machine,
        });
    }
}
