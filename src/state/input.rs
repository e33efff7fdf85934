//! Turns what the actors hand in into numbered records, leaving out what changes nothing.

use std::{
    collections::{BTreeSet, HashSet},
    hash::BuildHasher,
    sync::Arc,
};

use plimsoll_event::{Actor, Basis, Event, Record};
use plimsoll_model::{GroupStatus, Kind, Machine, ObjectKey, ObjectRef, Observation, Timestamp};

use super::{Link, State};

/// What can be handed to the journal's one writer.
#[derive(Clone, Debug)]
pub enum Input {
    /// Facts and outcomes. Facts that the state already holds are dropped.
    Events(Actor, Vec<Event>),
    /// A list has ended, and objects of this kind that it did not name are gone.
    Listed(Kind, Listing),
    /// A complete look at the cloud. Only what differs is journalled.
    Observed(Observation),
    /// A look at only these groups.
    GroupsObserved(Vec<GroupStatus>),
    Decided(Basis, Vec<Event>),
}

/// The objects that a list has named. Their keys would take ten times the memory of these hashes.
#[derive(Clone, Debug, Default)]
pub struct Listing(HashSet<u64>);

impl Listing {
    pub fn insert(&mut self, key: &ObjectKey) {
        self.0.insert(self.0.hasher().hash_one(key));
    }

    fn contains(&self, key: &ObjectKey) -> bool {
        self.0.contains(&self.0.hasher().hash_one(key))
    }
}

impl FromIterator<ObjectKey> for Listing {
    fn from_iter<I: IntoIterator<Item = ObjectKey>>(keys: I) -> Self {
        let mut listing = Self::default();
        keys.into_iter().for_each(|key| listing.insert(&key));
        listing
    }
}

impl State {
    /// Folds an input in, and returns the records that say the same.
    pub fn accept(&mut self, input: Input, clock: Timestamp) -> Vec<Record> {
        let (actor, basis, events) = match input {
            Input::Events(actor, events) => (actor, None, events),
            Input::Listed(kind, present) => (Actor::PodWatcher, None, self.absent(kind, &present)),
            Input::Observed(seen) => (Actor::NodegroupManager, None, self.differences(seen)),
            Input::GroupsObserved(seen) => {
                (Actor::NodegroupManager, None, self.group_differences(seen))
            }
            Input::Decided(basis, events) => (basis.decider.actor(), Some(basis), events),
        };
        let has_leapt = self.is_leap(clock);
        let mut records = Vec::with_capacity(events.len());
        for event in events {
            if self.is_news(&event) {
                records.push(self.append(actor, basis, event, clock));
            }
        }
        if has_leapt && !records.is_empty() {
            records.push(self.append(Actor::Daemon, None, Event::TimeLeapt {}, clock));
        }
        records
    }

    fn append(
        &mut self,
        actor: Actor,
        basis: Option<Basis>,
        event: Event,
        clock: Timestamp,
    ) -> Record {
        let record = Record { seq: self.seq + 1, at: clock.max(self.now), actor, basis, event };
        self.apply(&record);
        record
    }

    /// Whether the clock jumped while a write awaited confirmation. Ticks are frequent then, so a
    /// long gap means that the cloud was not polled, and it must not count towards the timeout.
    fn is_leap(&self, clock: Timestamp) -> bool {
        clock.since(self.now) > self.settings.settling_step().times(2)
            && self
                .cloud
                .groups
                .values()
                .any(|group| group.write.as_ref().is_some_and(|w| w.answer.is_some()))
    }

    fn is_news(&self, event: &Event) -> bool {
        let cluster = &self.cluster;
        let cloud = &self.cloud;
        match event {
            Event::ConfigRejected { message } => self.rejected_config != *message,
            Event::PodSeen { pod } => cluster.pods.get(&pod.key) != Some(pod),
            Event::PodGone { pod } => cluster.pods.contains_key(pod),
            Event::NodeSeen { node } => {
                cluster.nodes.get(&node.name).is_none_or(|n| n.node != *node)
            }
            Event::NodeGone { node } => cluster.nodes.contains_key(node),
            Event::ObjectSeen { id, object } => {
                cluster.objects.get(id).is_none_or(|o| o.object != *object)
            }
            Event::ObjectGone { id } => cluster.objects.contains_key(id),
            Event::RightsSeen { rights } => cluster.rights != *rights,
            Event::ClusterSynced {} => cluster.link != Link::Synced,
            Event::ClusterLost { .. } => !matches!(cluster.link, Link::Lost(_)),
            Event::GroupSeen { group } => cloud
                .groups
                .get(&group.id)
                .is_none_or(|g| g.group != *group || g.unreadable.is_some()),
            Event::GroupUnreadable { group, .. } => {
                cloud.groups.get(group).is_none_or(|group| group.unreadable.is_none())
            }
            Event::CloudSeen { cloud: info } => cloud.info != *info,
            Event::CatalogSeen { catalog } => cloud.catalog != *catalog,
            Event::NoticeSeen { notice } => cloud
                .machine(&notice.machine)
                .is_some_and(|machine| machine.notice < Some(notice.kind)),
            Event::CloudSynced {} => cloud.link != Link::Synced,
            Event::CloudLost { .. } => !matches!(cloud.link, Link::Lost(_)),
            _ => true,
        }
    }

    fn absent(&self, kind: Kind, present: &Listing) -> Vec<Event> {
        let cluster = &self.cluster;
        let gone = |key: &&ObjectKey| !present.contains(key);
        match kind {
            Kind::Pod => cluster
                .pods
                .keys()
                .filter(gone)
                .map(|key| Event::PodGone { pod: key.clone() })
                .collect(),
            Kind::Node => (cluster.nodes.keys())
                .filter(|name| !present.contains(&ObjectKey::global(name.0.clone())))
                .map(|name| Event::NodeGone { node: name.clone() })
                .collect(),
            _ => (cluster.objects_of(kind, None).map(|(key, _)| key).filter(gone))
                .map(|key| Event::ObjectGone { id: ObjectRef { kind, key: key.clone() } })
                .collect(),
        }
    }

    fn differences(&self, seen: Observation) -> Vec<Event> {
        let readable = seen.groups.iter().map(|status| &status.group.id);
        let present: BTreeSet<_> =
            readable.chain(seen.unreadable.iter().map(|(id, _)| id)).chain(&seen.unread).collect();
        let gone = self.cloud.groups.keys().filter(|id| !present.contains(id));
        let mut events: Vec<_> = gone.map(|id| Event::GroupGone { group: id.clone() }).collect();
        events.push(Event::CloudSeen { cloud: seen.cloud });
        events.push(Event::CatalogSeen { catalog: seen.catalog.into() });
        events.extend(self.group_differences(seen.groups));
        let unreadable = seen.unreadable.into_iter();
        events.extend(unreadable.map(|(group, message)| Event::GroupUnreadable { group, message }));
        events.push(Event::CloudSynced {});
        events
    }

    fn group_differences(&self, groups: Vec<GroupStatus>) -> Vec<Event> {
        let mut events = vec![];
        for status in groups {
            let machines = self.machine_differences(&status);
            events.push(Event::GroupSeen { group: Arc::new(status.group) });
            events.extend(machines);
        }
        events
    }

    fn machine_differences(&self, status: &GroupStatus) -> Option<Event> {
        let known = self.cloud.groups.get(&status.group.id).cloned().unwrap_or_default();
        let present: BTreeSet<_> = status.machines.iter().map(|machine| &machine.id).collect();
        let gone: Vec<_> =
            known.machines.keys().filter(|id| !present.contains(id)).cloned().collect();
        let differs = |seen: &&Machine| {
            let known = known.machines.get(&seen.id);
            known.is_none_or(|known| {
                (&known.state, &known.revision) != (&seen.state, &seen.revision)
            })
        };
        let changed: Vec<_> = status.machines.iter().filter(differs).cloned().collect();
        let same = known.target == status.target && known.shortfall == status.shortfall;
        (!same || !gone.is_empty() || !changed.is_empty()).then(|| Event::MachinesSeen {
            group: status.group.id.clone(),
            target: status.target,
            changed,
            gone,
            shortfall: status.shortfall.clone(),
        })
    }
}
