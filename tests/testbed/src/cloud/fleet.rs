//! The cloud's machines, and how they come and go.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::{runtime::Handle, time::sleep};

use super::{CloudOptions, Group, Supply};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It counts towards the target, but is not listed.
    Unnamed,
    Creating,
    Running,
    Failed,
}

#[derive(Clone)]
pub struct Machine {
    pub name: String,
    pub group: String,
    pub phase: Phase,
}

#[derive(Default)]
pub struct Inventory {
    pub groups: BTreeMap<String, Group>,
    /// Oldest first.
    pub machines: Vec<Machine>,
    pub orders: Vec<(String, u32)>,
    pub removed: Vec<String>,
    serial: u32,
}

impl Inventory {
    pub fn members(&self, group: &str) -> Vec<Machine> {
        self.machines.iter().filter(|machine| machine.group == group).cloned().collect()
    }

    pub fn add(&mut self, group: &str, phase: Phase) -> String {
        self.serial += 1;
        let name = format!("{group}-{}", self.serial);
        self.machines.push(Machine { name: name.clone(), group: group.into(), phase });
        name
    }
}

pub struct Fleet {
    pub options: CloudOptions,
    inventory: Mutex<Inventory>,
    /// The test's runtime: machines boot even while the server is stopped.
    runtime: Handle,
}

impl Fleet {
    pub fn new(options: CloudOptions) -> Arc<Self> {
        Arc::new(Self { options, inventory: Mutex::default(), runtime: Handle::current() })
    }

    pub fn inventory(&self) -> MutexGuard<'_, Inventory> {
        crate::lock(&self.inventory)
    }

    pub fn launch(self: &Arc<Self>, group: &Group, count: u32) {
        let mut inventory = self.inventory();
        for _ in 0..count {
            if group.supply == Supply::Unnamed {
                inventory.add(&group.name, Phase::Unnamed);
            } else {
                let name = inventory.add(&group.name, Phase::Creating);
                self.runtime.spawn(self.clone().boot(group.clone(), name));
            }
        }
    }

    pub fn remove(&self, machine: &Machine) {
        let mut inventory = self.inventory();
        inventory.machines.retain(|other| other.name != machine.name);
        if machine.phase != Phase::Unnamed {
            inventory.removed.push(machine.name.clone());
        }
        if let Some(kubelet) = self.options.kubelet.clone() {
            let name = machine.name.clone();
            self.runtime.spawn(async move { kubelet.power_off(&name).await });
        }
    }

    /// Like many clouds, it takes the oldest machines once no unborn ones are left.
    pub fn shrink(&self, group: &str, count: usize) {
        let mut members = self.inventory().members(group);
        members.sort_by_key(|machine| {
            (machine.phase != Phase::Unnamed, machine.phase == Phase::Running)
        });
        for machine in members.iter().take(count) {
            self.remove(machine);
        }
    }

    async fn boot(self: Arc<Self>, group: Group, name: String) {
        sleep(self.options.boot_time).await;
        let phase = if group.supply == Supply::OutOfQuota { Phase::Failed } else { Phase::Running };
        let joins = self.advance(&name, phase) && phase == Phase::Running;
        let Some(kubelet) = &self.options.kubelet else { return };
        if !joins || group.supply == Supply::NeverJoins {
            return;
        }
        if group.settles_after.is_some() {
            kubelet.register_bare(group.node(&name)).await;
        } else {
            kubelet.register_unready(group.node(&name)).await;
        }
        sleep(self.options.ready_time).await;
        if self.options.awaits_hold {
            kubelet.await_hold(&name).await;
        }
        if !self.advance(&name, phase) {
            // It may have been removed before its node was there to delete.
            kubelet.power_off(&name).await;
        } else if group.supply != Supply::NeverReady {
            kubelet.set_ready(&name, true).await;
            if let Some(delay) = group.settles_after {
                sleep(delay).await;
                kubelet.finish_startup(&group.node(&name)).await;
            }
        }
    }

    /// False if the machine is gone.
    fn advance(&self, name: &str, phase: Phase) -> bool {
        let mut inventory = self.inventory();
        let machine = inventory.machines.iter_mut().find(|machine| machine.name == name);
        machine.map(|machine| machine.phase = phase).is_some()
    }
}
