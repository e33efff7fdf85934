//! A cloud: groups, the lives of their machines, and the ways in which an order goes wrong.

mod api;
mod group;

use std::collections::BTreeMap;

pub use api::SimProvider;
pub use group::{SimGroup, Supply};
use plimsoll_model::*;

use super::timers::Timers;

/// How long before a reclaim its notice comes.
const NOTICE: Span = Span::minutes(2);

#[derive(Default)]
pub struct Cloud {
    /// The project's limits, as opposed to what is left of them.
    pub quota: Quota,
    /// Whether an observation says what is left of the quota.
    pub reports_quota: bool,
    /// How many members the hosts of each server group can hold.
    pub server_group_room: BTreeMap<Text, u32>,
    /// Every removal is refused, and no observation says so.
    pub forbids_removal: bool,
    pub catalog: Vec<Offering>,
    pub gpu_label: Option<Text>,
    groups: BTreeMap<GroupId, SimGroup>,
    /// Oldest first.
    machines: Vec<SimMachine>,
    /// Those that have not been acknowledged.
    notices: Vec<Notice>,
    now: Timestamp,
    serial: u64,
    /// How many machines each group has had.
    pub(super) enrolled: BTreeMap<GroupId, u32>,
    timers: Timers<(MachineId, Due)>,
    /// Rises whenever an observation may differ from the last.
    pub(super) version: u64,
    pub(super) changes: Vec<Change>,
}

#[derive(Clone, Debug)]
pub struct SimMachine {
    pub id: MachineId,
    pub group: GroupId,
    pub life: Life,
    /// Whether the cloud lists it.
    pub named: bool,
    pub price: Price,
    /// What its group launched when it was ordered.
    pub revision: Text,
    /// It will never be a ready node.
    pub defective: bool,
    /// Its interruption has been announced.
    pub interrupted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Life {
    /// Ordered, with no server to be had. The cloud may have said why.
    Stuck(Option<Failure>),
    Booting,
    Running,
    Deleting,
    Failed(Failure),
}

impl SimMachine {
    /// Whether it counts towards its group's target.
    pub fn is_member(&self) -> bool {
        self.life != Life::Deleting
    }

    /// Whether it is billed, and uses quota.
    pub fn has_server(&self) -> bool {
        !matches!(self.life, Life::Stuck(_) | Life::Failed(_))
    }
}

enum Due {
    Boot { joins: bool },
    Reclaim,
    End,
}

/// What the cluster notices of the cloud.
pub(super) enum Change {
    Registered(MachineId),
    Ended(MachineId),
}

impl Cloud {
    pub fn add_group(&mut self, group: SimGroup) {
        self.version += 1;
        self.groups.insert(group.group.id.clone(), group);
    }

    pub fn groups(&self) -> impl Iterator<Item = &SimGroup> {
        self.groups.values()
    }

    pub fn group(&self, id: &str) -> Option<&SimGroup> {
        self.groups.get(id)
    }

    pub fn all_machines(&self) -> &[SimMachine] {
        &self.machines
    }

    pub fn machines<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a SimMachine> {
        self.machines.iter().filter(move |machine| *machine.group == *group)
    }

    pub fn machine(&self, id: &MachineId) -> Option<&SimMachine> {
        self.machines.iter().find(|machine| machine.id == *id)
    }

    pub fn target(&self, group: &str) -> u32 {
        self.machines(group).filter(|machine| machine.is_member()).count() as u32
    }

    pub fn hourly(&self) -> Price {
        self.machines.iter().filter(|m| m.has_server()).map(|machine| machine.price).sum()
    }

    pub fn set_supply(&mut self, group: &str, supply: Supply) {
        if let Some(group) = self.groups.get_mut(group) {
            group.supply = supply;
        }
        self.retry_the_stuck();
    }

    /// From now on the group launches machines of a new revision.
    pub fn revise(&mut self, group: &str) {
        self.serial += 1;
        let revision = Text::from(format!("image-{}", self.serial));
        self.edit_group(group, |group| {
            group.launches = vec![revision.clone()];
            group.revision = revision;
        });
    }

    pub fn edit_group(&mut self, group: &str, change: impl FnOnce(&mut Group)) {
        self.version += 1;
        if let Some(group) = self.groups.get_mut(group) {
            change(&mut group.group);
        }
    }

    pub fn set_quota(&mut self, quota: Quota) {
        self.quota = quota;
        self.retry_the_stuck();
    }

    /// A bare resize. To shrink, the cloud gives up what it has not named and then picks the oldest.
    pub fn resize(&mut self, group: &str, target: u32) {
        for _ in self.target(group)..target {
            self.order(group);
        }
        for _ in target..self.target(group) {
            let members = self.machines(group).filter(|machine| machine.is_member());
            if let Some(victim) = members.min_by_key(|m| m.named).map(|m| m.id.clone()) {
                self.delete(&victim);
            }
        }
    }

    /// Gives notice, and takes the machine two minutes later. Its group then orders another.
    pub fn reclaim(&mut self, id: &MachineId) {
        let Some(machine) = self.machine_mut(id).filter(|m| m.life == Life::Running) else {
            return;
        };
        machine.interrupted = true;
        self.warn(id, NoticeKind::Interruption);
        self.timers.set(self.now + NOTICE, (id.clone(), Due::Reclaim));
    }

    /// The machine dies without notice, and its group orders another.
    pub fn replace(&mut self, id: &MachineId) {
        self.timers.set(self.now, (id.clone(), Due::Reclaim));
    }

    /// The cloud shuts the machine down, as after a failed launch, and orders another.
    pub fn destroy(&mut self, id: &MachineId) {
        if let Some(group) = self.machine(id).filter(|m| m.is_member()).map(|m| m.group.clone()) {
            self.delete(id);
            self.order(&group);
        }
    }

    /// The machine loses its node, and boots again under the same id.
    pub fn rebuild(&mut self, id: &MachineId) {
        if let Some(index) = self.machines.iter().position(|machine| machine.id == *id) {
            self.version += 1;
            self.changes.push(Change::Ended(id.clone()));
            self.launch(index);
        }
    }

    pub fn warn(&mut self, id: &MachineId, kind: NoticeKind) {
        self.version += 1;
        self.notices.push(Notice { machine: id.clone(), kind });
    }

    /// Adds a machine that is already running, under a new id unless it has one.
    pub fn adopt(&mut self, group: &str, id: Option<MachineId>) -> Option<MachineId> {
        let index = self.enrol(group)?;
        let machine = &mut self.machines[index];
        (machine.life, machine.named) = (Life::Running, true);
        machine.id = id.unwrap_or_else(|| machine.id.clone());
        Some(machine.id.clone())
    }

    pub(super) fn next(&self) -> Timestamp {
        self.timers.next()
    }

    pub(super) fn advance_to(&mut self, now: Timestamp) {
        self.now = now;
        while let Some((id, due)) = self.timers.pop(now) {
            let Some(machine) = self.machine_mut(&id) else { continue };
            match due {
                Due::Boot { joins } if machine.life == Life::Booting => {
                    (machine.life, machine.named) = (Life::Running, true);
                    self.changes.extend(joins.then_some(Change::Registered(id)));
                }
                Due::Boot { .. } => {}
                Due::Reclaim | Due::End => {
                    let replaced = machine.is_member().then(|| machine.group.clone());
                    self.machines.retain(|machine| machine.id != id);
                    self.notices.retain(|notice| notice.machine != id);
                    self.changes.push(Change::Ended(id));
                    replaced.inspect(|group| self.order(group));
                    self.retry_the_stuck();
                }
            }
        }
    }

    fn machine_mut(&mut self, id: &MachineId) -> Option<&mut SimMachine> {
        self.version += 1;
        self.machines.iter_mut().find(|machine| machine.id == *id)
    }

    fn enrol(&mut self, group: &str) -> Option<usize> {
        let group = self.groups.get(group)?;
        *self.enrolled.entry(group.group.id.clone()).or_default() += 1;
        self.serial += 1;
        self.version += 1;
        self.machines.push(SimMachine {
            id: format!("vm-{}", self.serial).into(),
            group: group.group.id.clone(),
            life: Life::Stuck(None),
            named: !group.names_late,
            price: group.price,
            revision: group.group.launches.first().cloned().unwrap_or_default(),
            defective: false,
            interrupted: false,
        });
        Some(self.machines.len() - 1)
    }

    fn order(&mut self, group: &str) {
        if let Some(index) = self.enrol(group) {
            self.launch(index);
        }
    }

    fn retry_the_stuck(&mut self) {
        self.version += 1;
        for index in 0..self.machines.len() {
            if matches!(self.machines[index].life, Life::Stuck(_)) {
                self.launch(index);
            }
        }
    }

    fn launch(&mut self, index: usize) {
        let Some(group) = self.groups.get(&self.machines[index].group) else { return };
        let obstacle = self.obstacle(group);
        let machine = &mut self.machines[index];
        machine.life = match obstacle {
            Some(failure) if machine.named => Life::Failed(failure),
            Some(failure) => Life::Stuck(Some(failure)),
            None if group.supply == Supply::Silent => Life::Stuck(None),
            None => {
                machine.defective = group.supply != Supply::Plenty;
                let boot = Due::Boot { joins: group.supply != Supply::NeverJoins };
                self.timers.set(self.now + group.boot, (machine.id.clone(), boot));
                Life::Booting
            }
        };
    }

    /// Why one more machine of the group gets no server.
    fn obstacle(&self, group: &SimGroup) -> Option<Failure> {
        if let Supply::Refused(class) | Supply::Fails(class) = group.supply {
            return Some(shortage(class, &group.group.id));
        }
        let scoped = |message: &str, scope| Failure {
            scope: Some(scope),
            ..Failure::new(FailureClass::Quota, message)
        };
        let left = self.quota_left();
        let size = &group.node.capacity;
        let needs = [
            ("instances", left.machines, 1),
            ("cores", left.cores, size.cpu / 1000),
            ("ram", left.memory, size.memory),
        ];
        if let Some((name, ..)) = needs.iter().find(|(_, left, n)| left.is_some_and(|l| l < *n)) {
            return Some(scoped(&format!("quota exceeded for {name}"), Scope::Project));
        }
        let id = &group.group.server_group.as_ref()?.id;
        let shares = |other: &&SimGroup| other.group.server_group.iter().any(|s| s.id == *id);
        let full =
            self.servers().filter(shares).count() as u32 >= *self.server_group_room.get(id)?;
        full.then(|| scoped("too many servers in group", Scope::ServerGroup(id.clone())))
    }

    /// The group of each machine that has a server.
    fn servers(&self) -> impl Iterator<Item = &SimGroup> {
        self.machines.iter().filter(|m| m.has_server()).filter_map(|m| self.groups.get(&m.group))
    }

    fn quota_left(&self) -> Quota {
        let left = |limit: Option<i64>, size: fn(&Resources) -> i64| {
            Some(limit? - self.servers().map(|group| size(&group.node.capacity)).sum::<i64>())
        };
        Quota {
            machines: left(self.quota.machines, |_| 1),
            cores: left(self.quota.cores, |size| size.cpu / 1000),
            memory: left(self.quota.memory, |size| size.memory),
        }
    }

    fn delete(&mut self, id: &MachineId) {
        let Some(machine) = self.machine_mut(id).filter(|machine| machine.is_member()) else {
            return;
        };
        if !machine.has_server() {
            return self.machines.retain(|machine| machine.id != *id);
        }
        machine.life = Life::Deleting;
        let group = machine.group.clone();
        let teardown = self.groups.get(&group).map_or(Span::ZERO, |group| group.teardown);
        self.timers.set(self.now + teardown, (id.clone(), Due::End));
    }
}

fn shortage(class: FailureClass, group: &GroupId) -> Failure {
    let message = match class {
        FailureClass::Quota => format!("quota exceeded for {group}"),
        FailureClass::NoCapacity => format!("no host has room for {group}"),
        FailureClass::Throttled => "too many requests".into(),
        FailureClass::Timeout => format!("the servers of {group} did not start"),
        FailureClass::Misconfigured => format!("the image of {group} is missing"),
    };
    Failure::new(class, message)
}
