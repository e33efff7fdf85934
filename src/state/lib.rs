//! The fold from events to everything that the deciders know.
//!
//! A [`State`] is built of persistent maps, so a clone is cheap and shares its structure.

mod ahead;
mod bans;
mod capacity;
mod cloud;
mod cluster;
mod cooldowns;
mod devices;
mod drains;
mod fold;
mod input;
mod orders;
mod repellers;
mod reservations;
mod sharing;
mod work;
mod writes;

use std::{collections::BTreeSet, sync::Arc};

pub use ahead::*;
pub use bans::Ban;
pub use capacity::{Capacity, Report};
pub use cloud::*;
pub use cluster::*;
pub use cooldowns::Cooldowns;
pub use devices::DevicePool;
pub use drains::{Drain, Eviction, EvictionStatus, Found, Inspection, Stage};
use imbl::OrdMap;
pub use input::{Input, Listing};
pub use orders::{Orders, Undone};
use plimsoll_config::Settings;
use plimsoll_event::*;
use plimsoll_model::*;
pub use repellers::Repellers;
pub use reservations::{PlannedPod, Reservation};
use serde::{Deserialize, Serialize};
pub use sharing::share_with_present;
pub use work::*;
pub use writes::{Answer, FailedRemoval, Rejections, Write};

/// For look-ups only: nothing may depend on its order.
type Index<K, V> =
    imbl::GenericHashMap<K, V, rustc_hash::FxBuildHasher, imbl::shared_ptr::DefaultSharedPtr>;

/// A snapshot is this value, serialised.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct State {
    /// The last record folded.
    pub seq: Seq,
    pub now: Timestamp,
    /// When the present leader started.
    pub started: Timestamp,
    /// Its version.
    pub version: Text,
    /// [`LOGIC`] while [`Self::is_exact`] holds, and otherwise 0.
    pub logic: u32,
    /// Since the leader started, something was left out that is lost, or that only a newer version
    /// can read.
    pub has_gaps: bool,
    pub settings: Arc<Settings>,
    /// Why the configuration file is not the one in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_config: Option<Text>,
    pub cluster: Cluster,
    pub cloud: Cloud,
    pub work: Work,
    pub cooldowns: Cooldowns,
    pub ahead: Ahead,
    pub backoffs: OrdMap<Scope, Backoff>,
    /// Failures that the backoff tracker has yet to answer, by the record that showed each.
    pub failures: OrdMap<Seq, (GroupId, Failure)>,
    pub halted: bool,
    /// The last record that was more than the coming and going of pods that need nothing of us. It
    /// only paces the deciders, and no decision may depend on it.
    #[serde(skip)]
    pub stirred: Seq,
}

impl State {
    /// Whether this is exactly the state that a leader of this version's logic decided on, so that
    /// its decisions can be recomputed. That holds from an empty journal on, or from the snapshot
    /// that a leader takes when it follows another logic.
    pub fn is_exact(&self) -> bool {
        self.logic == LOGIC
    }

    /// The state as a leader of this logic starts from it.
    pub fn adopted(mut self) -> Self {
        // Logic 0 let these lapse without a record. One that is still wanted is proposed again.
        self.work.creations.clear();
        Self { logic: LOGIC, ..self }
    }

    /// Stands in for a snapshot that only another version can decode.
    pub fn blank(seq: Seq, now: Timestamp) -> Self {
        Self { seq, now, has_gaps: seq > 0, ..Self::default() }
    }

    /// What is left without the bulk of a cluster: its pods and their objects.
    pub fn without_pods(&self) -> Self {
        Self { logic: 0, cluster: self.cluster.without_pods(), ..self.clone() }
    }

    /// Whether cluster and cloud have both been read whole. Nothing is decided otherwise.
    pub fn is_synced(&self) -> bool {
        self.cluster.link == Link::Synced && self.cloud.link == Link::Synced
    }

    /// The pause that is in force.
    pub fn pause(&self) -> Option<&Pause> {
        match self.cluster.objects_of(Kind::Pause, None).next() {
            Some((_, Object::Pause(pause))) if self.now < pause.until => Some(pause),
            _ => None,
        }
    }

    /// The pause that is in force, if it stops everything.
    pub fn full_pause(&self) -> Option<&Pause> {
        self.pause().filter(|pause| pause.scope == PauseScope::All)
    }

    /// Whether the policy or a pause has turned all scaling off.
    pub fn is_stopped(&self) -> bool {
        !self.settings.policy.enabled || self.full_pause().is_some()
    }

    pub fn group_of(&self, node: &Node) -> Option<&Arc<GroupState>> {
        if node.is_control_plane() { None } else { self.cloud.group_of(&node.machine) }
    }

    /// Brings [`NodeState::group`] up to date.
    fn note_group(&mut self, node: &Node) {
        let group = self.group_of(node).map(|group| group.group.id.clone());
        if let Some(entry) = self.cluster.node_mut(&node.name) {
            entry.machine_gone &= group.is_none();
            entry.group = group;
        }
    }

    fn note_group_of(&mut self, machine: &MachineId) {
        self.cluster.nodes_naming(machine).iter().for_each(|node| self.note_group(node));
    }

    pub fn node_of(&self, machine: &MachineId) -> Option<&Arc<NodeState>> {
        self.cluster.node_of(machine)
    }

    /// Whether the cloud is expected to change soon, and so should be polled briskly.
    pub fn awaits_cloud(&self) -> bool {
        self.awaited_groups().is_none_or(|groups| !groups.is_empty())
    }

    /// The groups that are expected to change soon. `None` if one is to come or go.
    pub fn awaited_groups(&self) -> Option<BTreeSet<GroupId>> {
        let mut awaited = BTreeSet::new();
        for reservation in self.work.reservations.values().filter(|one| one.node.is_none()) {
            awaited.insert(reservation.group.clone()?);
        }
        for (id, group) in &self.cloud.groups {
            let was_lost = |at: Timestamp| self.now < at + self.settings.settling_time;
            if group.is_being_deleted() {
                return None;
            } else if group.write.is_some() || group.node_lost.is_some_and(was_lost) {
                awaited.insert(id.clone());
            }
        }
        let drained = self.work.drains.values().filter(|drain| drain.stage >= Stage::Drained);
        awaited.extend(drained.map(|drain| drain.group.clone()));
        self.work.creations.is_empty().then_some(awaited)
    }
}

fn retain<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, keep: impl Fn(&V) -> bool) {
    for (key, _) in map.clone().iter().filter(|(_, value)| !keep(value)) {
        map.remove(key);
    }
}

impl Serialize for State {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for State {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut state = Self::deserialize(deserializer)?;
        state.cluster.nodes.clone().values().for_each(|entry| state.note_group(&entry.node));
        Ok(state)
    }
}

/// Whether what is known of the cluster, or of the cloud, is current.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    #[default]
    Unread,
    Synced,
    Lost(Text),
}
