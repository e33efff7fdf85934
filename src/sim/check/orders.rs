//! Invariant 4: nothing is bought for a pod whose machine is on its way and doing well.

use std::collections::BTreeSet;

use plimsoll_model::*;

use super::Effect;
use crate::{Life, World};

#[derive(Default)]
pub(super) struct Orders(Vec<Order>);

struct Order {
    intent: Seq,
    history: u32,
    group: GroupId,
    pods: Vec<Uid>,
    /// All that the group was then waiting for, since any of them may answer any order.
    machines: Vec<MachineId>,
}

impl Orders {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn forget(&mut self, group: &GroupId) {
        self.0.retain(|order| order.group != *group);
    }

    /// Notes an order that has just taken effect, and says how it repeats an earlier one.
    pub fn place(&mut self, effect: &Effect, group: &GroupId, world: &World) -> Option<String> {
        let is_booting =
            |id: &MachineId| world.cloud.machine(id).is_some_and(|m| m.life == Life::Booting);
        self.0.retain(|order| order.machines.iter().all(is_booting));
        let repeated = self.repeated(effect, world).map(|order| {
            format!("its pods already have machines on their way, from #{}", order.intent)
        });
        let is_awaited = |id: &MachineId| world.cluster.host_of(id).is_none_or(|h| !h.node.ready);
        let members = world.cloud.machines(group).filter(|machine| machine.is_member());
        let machines: Vec<_> = members.map(|m| m.id.clone()).filter(is_awaited).collect();
        if machines.iter().all(is_booting) {
            let (intent, history, pods) = (effect.intent, effect.history, effect.pods.clone());
            self.0.push(Order { intent, history, group: group.clone(), pods, machines });
        }
        repeated
    }

    fn repeated(&self, effect: &Effect, world: &World) -> Option<&Order> {
        let pods: BTreeSet<_> = effect.pods.iter().collect();
        let order = self.0.iter().find(|order| order.pods.iter().any(|pod| pods.contains(pod)))?;
        // Without the journal the packing is not known, so only buying all of it again is a fault.
        let covered: BTreeSet<_> = self.0.iter().flat_map(|order| &order.pods).collect();
        let is_all_again = covered == pods && world.cluster.pending().len() == pods.len();
        (order.history == effect.history || is_all_again).then_some(order)
    }
}
