//! The calls that an autoscaler makes of the cloud, directly and behind the provider trait.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use plimsoll_model::*;
use plimsoll_provider::{CloudError, Notices, Provider, Victim, check_resize};
use tokio::sync::Notify;

use super::{Cloud, Life, SimGroup, SimMachine, Supply, shortage};

impl Cloud {
    pub(crate) fn observe(&self) -> Observation {
        let quota = if self.reports_quota { self.quota_left() } else { Quota::default() };
        Observation {
            groups: self.groups().map(|group| self.status(&group.group)).collect(),
            unreadable: vec![],
            unread: vec![],
            cloud: CloudInfo { gpu_label: self.gpu_label.clone(), quota },
            catalog: self.catalog.clone(),
        }
    }

    fn status(&self, group: &Group) -> GroupStatus {
        let (named, unnamed): (Vec<_>, Vec<_>) = self.machines(&group.id).partition(|m| m.named);
        let listed = |machine: &SimMachine| Machine {
            id: machine.id.clone(),
            state: match &machine.life {
                Life::Stuck(_) | Life::Booting => MachineState::Creating,
                Life::Running => MachineState::Running,
                Life::Deleting => MachineState::Deleting,
                Life::Failed(failure) => MachineState::Failed(failure.clone()),
            },
            revision: machine.revision.clone(),
        };
        // A shortfall gives up on every unlisted machine, so none is reported while one is booting.
        let is_booting = unnamed.iter().any(|machine| machine.life == Life::Booting);
        let shortfall = match unnamed.last().map(|last| &last.life) {
            Some(Life::Stuck(failure)) if !is_booting => failure.clone(),
            _ => None,
        };
        GroupStatus {
            group: group.clone(),
            target: self.target(&group.id),
            machines: named.into_iter().map(listed).collect(),
            shortfall,
        }
    }

    fn existing(&self, id: &GroupId) -> Result<&SimGroup, CloudError> {
        self.group(id).ok_or_else(|| CloudError::Conflict(format!("there is no group {id}")))
    }

    /// Bounds are not enforced, so that it shows when an autoscaler passes one.
    pub(crate) fn grow(&mut self, id: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        let supply = self.existing(id)?.supply;
        if check_resize(id, self.target(id), from, to)? {
            if let Supply::Refused(class) = supply {
                return Err(CloudError::Refused(shortage(class, id)));
            }
            self.resize(id, to);
        }
        Ok(())
    }

    pub(crate) fn cancel(&mut self, id: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.existing(id)?;
        if check_resize(id, self.target(id), from, to)? {
            let named = self.machines(id).filter(|m| m.named && m.is_member()).count() as u32;
            if named > to {
                return Err(CloudError::Conflict(format!("{id} has {named} machines by now")));
            }
            self.resize(id, to);
        }
        Ok(())
    }

    pub(crate) fn remove<'a>(
        &mut self,
        id: &GroupId,
        victims: impl IntoIterator<Item = &'a MachineId>,
    ) -> Result<(), CloudError> {
        if self.forbids_removal {
            return Err(CloudError::misconfigured("access denied"));
        }
        let victims: Vec<_> = victims.into_iter().collect();
        let has_server = |victim: &&MachineId| self.machine(victim).is_some_and(|m| m.has_server());
        if let Some(message) = &self.existing(id)?.group.removal_refused
            && victims.iter().any(has_server)
        {
            return Err(CloudError::refused(FailureClass::Misconfigured, message));
        }
        for victim in victims {
            if self.machine(victim).is_some_and(|machine| machine.group == *id) {
                self.delete(victim);
            }
        }
        Ok(())
    }

    pub(crate) fn create_group(&mut self, spec: &GroupSpec) -> Result<(), CloudError> {
        let offering = self.catalog.iter().find(|offer| {
            (&offer.machine_type, offer.spot) == (&spec.machine_type, spec.spot)
                && (offer.zone == spec.zone || spec.zone.is_none())
        });
        let Some(offering) = offering else {
            let message = format!("there is no machine type {}", spec.machine_type);
            return Err(CloudError::refused(FailureClass::Misconfigured, message));
        };
        if self.group(&spec.name).is_none() {
            self.add_group(SimGroup::made_from(offering, spec));
        }
        Ok(())
    }

    pub(crate) fn delete_group(&mut self, id: &GroupId) -> Result<(), CloudError> {
        let Some(group) = self.group(id) else { return Ok(()) };
        if group.group.created_as.is_none() {
            return Err(CloudError::refused(
                FailureClass::Misconfigured,
                format!("{id} is not ours"),
            ));
        }
        if self.machines(id).next().is_some() {
            return Err(CloudError::Conflict(format!("{id} is not empty")));
        }
        self.version += 1;
        self.groups.remove(id);
        Ok(())
    }

    pub(crate) fn notices(&self) -> &[Notice] {
        &self.notices
    }
}

/// A simulated cloud that stands still until it is told that time has passed.
pub struct SimProvider {
    cloud: Mutex<Cloud>,
    touched: Notify,
}

impl SimProvider {
    pub fn new(cloud: Cloud) -> Self {
        Self { cloud: Mutex::new(cloud), touched: Notify::new() }
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut Cloud) -> T) -> T {
        let result = action(&mut self.cloud.lock());
        self.touched.notify_waiters();
        result
    }

    pub fn advance(&self, span: Span) {
        self.with(|cloud| {
            let end = cloud.now + span;
            while cloud.now < end {
                cloud.advance_to(cloud.next().min(end));
            }
            cloud.changes.clear();
        });
    }
}

fn receipt(notice: &Notice) -> String {
    format!("{}/{}", notice.machine, notice.kind)
}

#[async_trait]
impl Provider for SimProvider {
    async fn observe(&self, _nodes: &[Arc<Node>]) -> Result<Observation, CloudError> {
        Ok(self.with(|cloud| cloud.observe()))
    }

    async fn grow(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.with(|cloud| cloud.grow(group, from, to))
    }

    async fn cancel(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError> {
        self.with(|cloud| cloud.cancel(group, from, to))
    }

    async fn remove(&self, group: &GroupId, victims: &[Victim]) -> Result<(), CloudError> {
        self.with(|cloud| cloud.remove(group, victims.iter().map(|victim| &victim.machine)))
    }

    async fn create_group(&self, spec: &GroupSpec) -> Result<(), CloudError> {
        self.with(|cloud| cloud.create_group(spec))
    }

    async fn delete_group(&self, group: &GroupId) -> Result<(), CloudError> {
        self.with(|cloud| cloud.delete_group(group))
    }

    async fn notices(&self) -> Result<Notices, CloudError> {
        loop {
            let touched = self.touched.notified();
            let notices = self.cloud.lock().notices.clone();
            if !notices.is_empty() {
                return Ok(Notices { receipts: notices.iter().map(receipt).collect(), notices });
            }
            touched.await;
        }
    }

    async fn acknowledge(&self, receipts: &[String]) -> Result<(), CloudError> {
        self.with(|cloud| cloud.notices.retain(|notice| !receipts.contains(&receipt(notice))));
        Ok(())
    }
}
