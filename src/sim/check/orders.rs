//! Invariant 4: nothing is bought for a need that a machine on its way already meets.

use std::collections::BTreeSet;

use plimsoll_config::Settings;
use plimsoll_event::{Event, Purpose, Record};
use plimsoll_model::*;
use plimsoll_state::{Ahead, State};

use super::{Effect, capacity, headroom, limits};
use crate::{Life, SimGroup, SimMachine, Store, World};

/// What the daemon says that an order is for. Whether it was needed is judged by the world.
#[derive(Clone, Default)]
pub(super) struct Stated {
    /// Pods that wait, and pods that a move is to evict.
    pods: Vec<Uid>,
    /// How many machines are to bring the group up to its minimum.
    minimum: u32,
    /// If some are for headroom: the last change to a pod, node or request that their plan had read.
    headroom: Option<Seq>,
}

impl Stated {
    pub fn of(intent: Seq, store: &Store) -> Self {
        let mut stated = Self::default();
        for (id, reservation) in
            store.state.work.reservations.iter().filter(|(_, s)| s.order == Some(intent))
        {
            stated
                .pods
                .extend(reservation.planned_pods.iter().map(|planned| planned.pod.uid.clone()));
            match reservation.purpose {
                Purpose::GroupMinimum => stated.minimum += 1,
                // Room that is wanted ahead of its pods comes first, and the world does not show it.
                Purpose::Headroom if expects_pods(&store.state) => {}
                Purpose::Headroom => {
                    stated.headroom = last_change_read(id.proposal, &store.records)
                }
                _ => {}
            }
        }
        stated
    }
}

fn expects_pods(state: &State) -> bool {
    let Ahead { schedules, forecaster, .. } = &state.ahead;
    schedules.values().any(|opening| state.now < opening.until) || !forecaster.open.is_empty()
}

fn last_change_read(plan: Seq, records: &[Record]) -> Option<Seq> {
    let read = &records[..records[plan as usize - 1].basis?.read as usize];
    let is_change = |record: &&Record| {
        use Event::*;
        matches!(
            record.event,
            PodSeen { .. }
                | PodGone { .. }
                | NodeSeen { .. }
                | NodeGone { .. }
                | RequestAdvanced { .. }
        )
    };
    read.iter().rfind(is_change).map(|record| record.seq)
}

#[derive(Default)]
pub(super) struct Orders {
    open: Vec<Order>,
    /// The machines that were ordered before the clock jumped. By the daemon's, they may be overdue.
    overdue: BTreeSet<MachineId>,
}

struct Order {
    intent: Seq,
    history: u32,
    group: GroupId,
    stated: Stated,
    /// All that the group was then waiting for, since any of them may answer any order.
    machines: Vec<MachineId>,
    /// With these machines, the headroom is whole.
    fills_headroom: bool,
}

impl Orders {
    pub fn clear(&mut self) {
        self.open.clear();
    }

    pub fn note_clock_jump(&mut self, world: &World) {
        self.clear();
        let machines = world.cloud.groups().flat_map(|g| world.cloud.machines(&g.group.id));
        self.overdue = machines.map(|machine| machine.id.clone()).collect();
    }

    pub fn forget(&mut self, group: &GroupId) {
        self.open.retain(|order| order.group != *group);
    }

    /// Notes an order that has just taken effect, and says why it was not needed.
    pub fn place(
        &mut self,
        effect: &Effect,
        (group, size_before): (&GroupId, u32),
        world: &World,
        settings: &Settings,
    ) -> Option<String> {
        let is_booting =
            |id: &MachineId| world.cloud.machine(id).is_some_and(|m| m.life == Life::Booting);
        self.open.retain(|order| {
            order
                .machines
                .iter()
                .all(|id| is_booting(id) || awaits_only_its_driver(id, order, world, settings))
        });
        let fault = (self.repeats_pods(effect, world))
            .or_else(|| self.repeats_headroom(effect))
            .or_else(|| passes_minimum(effect, (group, size_before), world, settings));

        let is_awaited = |id: &MachineId| world.cluster.host_of(id).is_none_or(|h| !h.node.ready);
        let members = world.cloud.machines(group).filter(|machine| machine.is_member());
        let machines: Vec<_> = members.map(|m| m.id.clone()).filter(is_awaited).collect();
        if machines.iter().all(|id| is_booting(id) && !self.overdue.contains(id)) {
            self.open.push(Order {
                intent: effect.intent,
                history: effect.history,
                group: group.clone(),
                stated: effect.stated.clone(),
                fills_headroom: fills_headroom(group, machines.len(), world, settings),
                machines,
            });
        }
        fault
    }

    fn repeats_pods(&self, effect: &Effect, world: &World) -> Option<String> {
        let pods: BTreeSet<_> = effect.stated.pods.iter().collect();
        if pods.len() < effect.stated.pods.len() {
            return Some("it holds two machines for one pod".into());
        }
        let shares_a_pod = |order: &&Order| order.stated.pods.iter().any(|pod| pods.contains(pod));
        let order = self.open.iter().find(shares_a_pod)?;
        // Without the journal the packing is not known, so only buying all of it again is a fault.
        let covered: BTreeSet<_> = self.open.iter().flat_map(|order| &order.stated.pods).collect();
        let is_all_again = covered == pods && world.cluster.pending().len() == pods.len();
        (order.history == effect.history || is_all_again)
            .then(|| format!("its pods already have machines on their way, from #{}", order.intent))
    }

    fn repeats_headroom(&self, effect: &Effect) -> Option<String> {
        let cluster = Some((effect.history, effect.stated.headroom?));
        let order = self.open.iter().find(|order| {
            order.fills_headroom && order.stated.headroom.map(|seq| (order.history, seq)) == cluster
        })?;
        Some(format!("the headroom already has machines on their way, from #{}", order.intent))
    }
}

/// Whether the order is for pods with claims, and this node lacks nothing for them but its devices,
/// which it is given `max_node_startup_time` to publish.
fn awaits_only_its_driver(
    id: &MachineId,
    order: &Order,
    world: &World,
    settings: &Settings,
) -> bool {
    let claims = |uid: &Uid| {
        world.cluster.pending().any(|pod| pod.uid == *uid && !pod.spec.device_claims.is_empty())
    };
    let is_staying = world.cloud.machine(id).is_some_and(|m| m.is_member() && !m.interrupted);
    let Some(host) = world.cluster.host_of(id).filter(|_| is_staying) else { return false };
    let is_as_ordered = |group: &SimGroup| {
        host.devices.len() < group.node.devices.len() && host.node.taints == group.node.taints
    };
    world.group_of(host).is_some_and(is_as_ordered)
        && world.now() < host.node.created + settings.max_node_startup_time
        && host.pods.iter().all(|pod| pod.is_node_local())
        && !order.stated.pods.is_empty()
        && order.stated.pods.iter().all(claims)
}

fn fills_headroom(group: &GroupId, machines: usize, world: &World, settings: &Settings) -> bool {
    let Some(group) = world.cloud.group(group) else { return false };
    headroom::buffers(world, settings).iter().all(|buffer| {
        let coming = buffer.pieces_on_new(group, &world.next_host(group)) * machines as i64;
        // The pods that wait come first on those machines, and so do those of a booking.
        let taken: i64 = world.cluster.pending().map(|pod| buffer.pieces_spoilt_by(pod)).sum();
        let booked = capacity::booked(world)
            .map(|(pod, count)| buffer.pieces_spoilt_by(&pod) * i64::from(count));
        buffer.shortfall(world.cluster.hosts()) <= coming - taken - booked.sum::<i64>()
    })
}

fn passes_minimum(
    effect: &Effect,
    (group, size_before): (&GroupId, u32),
    world: &World,
    settings: &Settings,
) -> Option<String> {
    let group = &world.cloud.group(group)?.group;
    // A machine whose Node was deleted does not count towards the minimum.
    let is_orphan = |machine: &&SimMachine| {
        machine.life == Life::Running
            && !machine.defective
            && world.cluster.host_of(&machine.id).is_none()
    };
    let orphans = world.cloud.machines(&group.id).filter(is_orphan).count() as u32;
    let short =
        (limits::group_bounds(group, settings).start() + orphans).saturating_sub(size_before);
    let bought = effect.stated.minimum;
    // A group that is sold whole is filled up under the same purpose.
    (bought > short && !limits::is_sold_whole(group, settings))
        .then(|| format!("{bought} machines are for a minimum that lacked {short}"))
}
