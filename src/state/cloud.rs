//! What is known of the cloud.

use std::sync::Arc;

use imbl::OrdMap;
use plimsoll_event::Action;
use plimsoll_model::{
    CloudInfo, Device, Failure, FailureClass, Group, GroupId, INSTANCE_TYPE_LABEL, Machine,
    MachineId, MachineState, NoticeKind, Offering, Seq, Shared, Span, Template, Text, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{FailedRemoval, Index, Link, Orders, Rejections, Write, orders::launch_failure};

/// How long a spot group's launches and reclaims are remembered.
pub const RECLAIM_HISTORY: Span = Span::minutes(30 * 24 * 60);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct Cloud {
    pub link: Link,
    /// When it last became unreadable, or this leader started.
    pub link_lost: Timestamp,
    pub info: CloudInfo,
    pub catalog: Arc<[Offering]>,
    pub groups: OrdMap<GroupId, Arc<GroupState>>,
    #[serde(skip)]
    by_machine: Index<MachineId, GroupId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupState {
    pub group: Arc<Group>,
    /// The record in which its definition last changed; older nodes say nothing of new ones.
    pub redefined: Seq,
    /// The template last sampled from its nodes, kept for when it has none.
    pub learned: Option<Arc<Template>>,
    /// When that last changed.
    pub learned_at: Timestamp,
    /// The devices of its last definition, until a node of the new one is seen. Few providers
    /// describe devices, so without these a new image would end all buying for claims.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_devices: Vec<Shared<Device>>,
    /// When a machine was last bought in spite of it, and how many such tries that made.
    pub retried: Option<(Timestamp, u32)>,
    pub unreadable: Option<Text>,
    pub target: u32,
    pub machines: OrdMap<MachineId, MachineRecord>,
    pub shortfall: Option<Failure>,
    /// Since when the cloud has listed fewer machines than the target. The missing ones are called
    /// *unnamed*, as they have no id yet. A rise in the target restarts this clock.
    pub unnamed_since: Option<Timestamp>,
    /// The unnamed machines are no longer waited for.
    #[serde(rename = "unnamed_written_off")]
    pub unnamed_timed_out: bool,
    pub write: Option<Write>,
    pub rejected: Rejections,
    pub orders: Orders,
    /// One of its machines has had a node.
    pub(crate) had_node: bool,
    /// Set while the last removal of one of its nodes is one that failed.
    pub removal_failed: Option<FailedRemoval>,
    pub empty_since: Option<Timestamp>,
    /// How long the last machine that we ordered took to bring a node.
    pub last_boot: Option<Span>,
    /// From the order to a node that takes pods, for the last few machines that were bought.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boots: Vec<Span>,
    pub last_added: Option<Timestamp>,
    pub last_removed: Option<Timestamp>,
    pub last_drain_failed: Option<Timestamp>,
    /// When a machine of what the group launches now last failed to become a ready node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_failed: Option<Timestamp>,
    /// When a machine that was not leaving last lost its node.
    pub node_lost: Option<Timestamp>,
    /// When machines joined, and when they were reclaimed, within the last month.
    pub launches: imbl::Vector<Timestamp>,
    pub reclaims: imbl::Vector<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MachineRecord {
    pub state: MachineState,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub revision: Text,
    /// When it appeared, or last lost its node.
    pub since: Timestamp,
    /// It was there when the cloud was first read, so it may be much older than `since`.
    #[serde(default = "found_by_default")]
    pub found: bool,
    /// It has had a node.
    pub joined: bool,
    /// We saw it come, and its Node was deleted before it was ever Ready.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed_to_start: bool,
    /// It answers an order of ours.
    #[serde(default)]
    pub ordered: bool,
    /// We have warned that it is left alone though it has no node.
    #[serde(default)]
    pub spared: bool,
    /// It is no longer waited for.
    #[serde(rename = "written_off")]
    pub timed_out: bool,
    /// When the cloud took our request to remove it.
    pub removed: Option<Timestamp>,
    pub notice: Option<NoticeKind>,
}

fn found_by_default() -> bool {
    true
}

impl MachineRecord {
    /// Whether it has left the group's target.
    pub fn is_leaving(&self) -> bool {
        self.state == MachineState::Deleting || self.removed.is_some()
    }

    /// Whether it will never be of use.
    pub fn is_dead(&self) -> bool {
        self.timed_out || self.has_failed()
    }

    /// Whether being without a Node, as it may be, is no sign that its group is broken.
    pub fn has_worked(&self) -> bool {
        self.joined && !self.failed_to_start
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state, MachineState::Failed(_))
    }

    /// The cloud is building it again under the same id, so it is on its way like a new one.
    pub(crate) fn await_again(&mut self, now: Timestamp) {
        (self.joined, self.timed_out, self.since) = (false, false, now);
    }
}

fn machine_type(group: &Group) -> Option<&Text> {
    group.template.as_ref()?.labels.get(INSTANCE_TYPE_LABEL)
}

impl GroupState {
    /// The devices that its next node is expected to publish.
    pub fn devices(&self) -> &[Shared<Device>] {
        match (&self.learned, &self.group.template) {
            (Some(learned), _) => &learned.devices,
            (None, Some(declared)) if !declared.devices.is_empty() => &declared.devices,
            _ => &self.former_devices,
        }
    }

    /// Machines that count towards the target.
    pub fn members(&self) -> impl Iterator<Item = (&MachineId, &MachineRecord)> {
        self.machines.iter().filter(|(_, machine)| !machine.is_leaving())
    }

    /// Whether the machine is known to be what the group would launch now.
    pub fn is_current(&self, machine: &MachineId) -> bool {
        self.machines.get(machine).is_some_and(|own| self.group.launches.contains(&own.revision))
    }

    pub(crate) fn note_failed_launch(&mut self, machine: &MachineId, now: Timestamp) {
        if self.is_current(machine) {
            self.launch_failed = Some(now);
        }
    }

    /// Booting machines are paid for; failed and leaving ones are not.
    pub fn billed(&self) -> u32 {
        self.members().filter(|(_, machine)| !machine.has_failed()).count() as u32
    }

    /// How many machines of the target the cloud does not list yet.
    pub fn unnamed(&self) -> u32 {
        self.target.saturating_sub(self.members().count() as u32)
    }

    /// How many machines an order adds that the cloud has not shown yet.
    pub fn unconfirmed(&self) -> u32 {
        match &self.write {
            Some(Write { action: Action::Grow { from, to, .. }, confirmed: false, .. }) => {
                to.saturating_sub(self.target.max(*from))
            }
            _ => 0,
        }
    }

    /// Notes when the cloud accepted a request to remove these machines. `None` takes that back.
    pub(crate) fn set_removed(
        &mut self,
        machines: &[MachineId],
        at: Option<Timestamp>,
        now: Timestamp,
    ) {
        for machine in machines {
            if let Some(machine) = self.machines.get_mut(machine) {
                machine.removed = at;
            }
        }
        self.reconcile(now);
    }

    /// Updates the timers, and confirms the write in flight, after the target or machines changed.
    pub(super) fn reconcile(&mut self, now: Timestamp) {
        if self.unnamed() == 0 {
            self.unnamed_since = None;
            self.unnamed_timed_out = false;
        } else {
            self.unnamed_since.get_or_insert(now);
        }
        let empty = self.target == 0 && self.machines.is_empty();
        self.empty_since = empty.then(|| self.empty_since.unwrap_or(now));
        self.trim_orders();
        let Some(write) = &mut self.write else { return };
        write.confirmed |= match &write.action {
            Action::Grow { to, .. } => self.target >= *to,
            Action::Cancel { to, .. } => self.target <= *to,
            Action::Remove { machines, .. } => machines
                .iter()
                .all(|id| self.machines.get(id).is_none_or(MachineRecord::is_leaving)),
            _ => false,
        };
    }
}

impl Cloud {
    pub fn group_of(&self, machine: &MachineId) -> Option<&Arc<GroupState>> {
        self.groups.get(self.by_machine.get(machine)?)
    }

    pub fn machine(&self, machine: &MachineId) -> Option<&MachineRecord> {
        self.group_of(machine)?.machines.get(machine)
    }

    pub(super) fn group_mut(&mut self, group: &GroupId) -> Option<&mut GroupState> {
        self.groups.get_mut(group).map(Arc::make_mut)
    }

    pub(super) fn group_of_mut(&mut self, machine: &MachineId) -> Option<&mut GroupState> {
        self.groups.get_mut(self.by_machine.get(machine)?).map(Arc::make_mut)
    }

    pub(super) fn put_group(&mut self, group: &Arc<Group>, seq: Seq, now: Timestamp) {
        let Some(known) = self.group_mut(&group.id) else {
            let state =
                GroupState { group: group.clone(), empty_since: Some(now), ..Default::default() };
            self.groups.insert(group.id.clone(), Arc::new(state));
            return;
        };
        if known.group.revision != group.revision {
            known.redefined = seq;
            let is_same_machine = machine_type(&known.group) == machine_type(group);
            let has_seen = known.learned.as_ref().map(|learned| learned.devices.clone());
            known.former_devices = has_seen.unwrap_or_else(|| known.former_devices.clone());
            known.former_devices.retain(|_| is_same_machine);
            known.learned = None;
            known.retried = None;
        }
        if known.group.launches != group.launches {
            known.launch_failed = None;
        }
        known.group = group.clone();
        known.unreadable = None;
    }

    pub(super) fn drop_group(&mut self, group: &GroupId) {
        let Some(old) = self.groups.get(group).cloned() else { return };
        old.machines.keys().for_each(|machine| self.drop_machine(group, machine));
        self.groups.remove(group);
    }

    /// Returns a failure if it never had a node and has only now failed, or replaces one that did.
    pub(super) fn put_machine(
        &mut self,
        group: &GroupId,
        seen: &Machine,
        has_node: bool,
        now: Timestamp,
    ) -> Option<Failure> {
        if let Some(former) = self.by_machine.insert(seen.id.clone(), group.clone())
            && former != *group
        {
            self.group_mut(&former)?.machines.remove(&seen.id);
        }
        let found = self.link != Link::Synced;
        let group = self.group_mut(group)?;
        let mut is_retry = false;
        if !group.machines.contains_key(&seen.id) {
            let mut record = MachineRecord {
                state: MachineState::Creating,
                revision: Text::default(),
                since: now,
                found,
                joined: false,
                failed_to_start: false,
                ordered: false,
                spared: false,
                timed_out: false,
                removed: None,
                notice: None,
            };
            is_retry = seen.state != MachineState::Deleting && group.answer_order(&mut record);
            group.machines.insert(seen.id.clone(), record);
        }
        let record = group.machines.get_mut(&seen.id)?;
        let is_news = !(record.is_dead() || record.is_leaving() || record.joined);
        if record.joined && seen.state == MachineState::Creating {
            // The notice was about the server that is being replaced.
            record.notice = None;
            if !has_node {
                record.await_again(now);
            }
        }
        record.state = seen.state.clone();
        record.revision = seen.revision.clone();
        let failure = match &seen.state {
            MachineState::Failed(failure) if is_news => failure.clone(),
            _ => is_retry.then(launch_failure)?,
        };
        // A lack of quota or of hosts says nothing about what the machine was to run.
        if !has_node && matches!(failure.class, FailureClass::Timeout | FailureClass::Misconfigured)
        {
            group.note_failed_launch(&seen.id, now);
        }
        Some(failure)
    }

    pub(super) fn drop_machine(&mut self, group: &GroupId, machine: &MachineId) {
        if self.group_mut(group).and_then(|group| group.machines.remove(machine)).is_some() {
            self.by_machine.remove(machine);
        }
    }
}

impl Serialize for Cloud {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Cloud {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut cloud = Self::deserialize(deserializer)?;
        for (id, group) in &cloud.groups {
            cloud
                .by_machine
                .extend(group.machines.keys().map(|machine| (machine.clone(), id.clone())));
        }
        Ok(cloud)
    }
}
