//! What is known of the cluster, with the indexes that planning needs.

use std::sync::Arc;

use imbl::OrdMap;
use plimsoll_event::{DisruptionReason, KeepReason, Marking, Purpose, ReservationId, WaitReason};
use plimsoll_model::{
    GroupId, Kind, MachineId, Node, NodeName, Object, ObjectKey, ObjectRef, OwnerKind, OwnerRef,
    Placement, Pod, Resources, Rights, Seq, Text, Timestamp, WorkloadId,
};
use serde::{Deserialize, Serialize};

use super::{Ban, Index, Link, Repellers, devices::DeviceIndex};

/// The facts are stored; the indexes are rebuilt when a snapshot is read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct Cluster {
    pub link: Link,
    /// When the link was last lost.
    pub link_lost: Timestamp,
    /// The kinds whose watch is failing though the link holds, and why.
    pub stalled: OrdMap<Kind, Text>,
    /// A full list has completed before, so a node that is seen for the first time has just joined.
    pub was_read: bool,
    pub rights: Rights,
    #[serde(serialize_with = "crate::sharing::serialize_pods")]
    #[serde(deserialize_with = "crate::sharing::deserialize_pods")]
    pub pods: OrdMap<ObjectKey, Arc<Pod>>,
    pub nodes: OrdMap<NodeName, Arc<NodeState>>,
    #[serde(deserialize_with = "crate::sharing::deserialize_objects")]
    pub objects: OrdMap<ObjectRef, ObjectState>,
    /// Pods without a node.
    pub unbound: OrdMap<ObjectKey, Unbound>,
    /// ReplicaSets that are short of pods since their desired replicas rose, and when that was.
    pub growing: OrdMap<ObjectRef, Timestamp>,
    /// When, by our clock, each pod that is being deleted was first seen to be.
    terminating: OrdMap<ObjectKey, Timestamp>,
    /// When we asked for each eviction that was not refused, until the watch shows its effect.
    pub evicting: OrdMap<ObjectKey, Timestamp>,
    /// When an unschedulable pod last got a node.
    pub relieved: Timestamp,

    #[serde(skip)]
    pub repellers: Repellers,
    #[serde(skip)]
    pub capacity_type: CapacityTypePods,
    #[serde(skip)]
    pub(super) devices: DeviceIndex,
    /// The pods bound to each node, in the order of their keys.
    #[serde(skip)]
    bound: Index<NodeName, Arc<Vec<Arc<Pod>>>>,
    #[serde(skip)]
    replicas: OrdMap<WorkloadId, ReplicaCount>,
    /// The nodes that each workload has pods on that are not being deleted, in order, and how many.
    #[serde(skip)]
    spread: OrdMap<WorkloadId, Arc<Vec<(NodeName, u32)>>>,
    #[serde(skip)]
    by_machine: Index<MachineId, NodeName>,
}

/// How many pods go by `karpenter.sh/capacity-type`, and how many require its absence.
#[derive(Clone, Copy, Debug, Default)]
pub struct CapacityTypePods {
    pub readers: u32,
    pub shunners: u32,
}

/// An owner's pods that are not being deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicaCount {
    pub all: u32,
    pub ready: u32,
}

/// A node, and what the deciders remember of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeState {
    pub node: Arc<Node>,
    /// The record in which it first appeared.
    pub seen: Seq,
    /// When, by our clock, the watch showed it being created. Zero for a node that a list found.
    pub appeared: Timestamp,
    /// The reservation that it was bought for.
    pub bought: Option<(ReservationId, Purpose)>,
    pub unneeded_since: Option<Timestamp>,
    pub kept: Option<KeepReason>,
    /// Why each disruption method that applies to it leaves it, where `kept` does not say.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passed_over: Vec<(DisruptionReason, KeepReason)>,
    /// When a drain of it was last given up.
    pub drain_abandoned: Option<Timestamp>,
    /// It came after the journal began, and has not been seen ready.
    pub never_ready: bool,
    /// When it was first seen ready, or its creation if a list found it so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_ready: Option<Timestamp>,
    /// A pod has been bound to it that is not a DaemonSet's or static.
    pub was_used: bool,
    /// It has stopped being ready while it ran pods.
    pub failed_at_work: bool,
    /// The cloud listed its machine, and no longer does.
    pub machine_gone: bool,
    /// The keys of the taints that it did not have when it was first seen, and when each came.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub added_taints: Vec<(Text, Timestamp)>,
    /// The keys of the labels that it has had, and has no more.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost_labels: Vec<Text>,
    /// When the journal first showed it.
    watched_since: Timestamp,
    /// The conditions that have changed since then, and when each last did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changed_conditions: Vec<(Text, Timestamp)>,
    /// Since when it has been blocked from being replaced, while there is a drain deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_since: Option<Timestamp>,
    /// When it was reported to have passed that deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overdue_since: Option<Timestamp>,
    /// That report named a PodDisruptionBudget.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overdue_for_pdb: bool,

    /// The last taint or cordon change that we asked for, and when. It keeps us from asking again
    /// before the watch can have shown the result.
    pub marked: Option<(Marking, Timestamp)>,
    /// When we last asked for a label on it, or got the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labelled: Option<Timestamp>,
    /// When the pinner's hold was seen, if the node was schedulable until then. The scheduler may
    /// still have been binding pods to it.
    pub held_late: Option<Timestamp>,
    /// When the watch last showed one of our bindings to it.
    pub pinned: Timestamp,
    /// The cloud has been asked to remove its machine.
    #[serde(rename = "doomed")]
    pub deleting: bool,

    // Every decision reads these for every node, and a look-up by name would double its time.
    /// What its pods request.
    #[serde(skip)]
    pub requested: Resources,
    /// The group of its machine. A control plane's node has none.
    #[serde(skip)]
    pub group: Option<GroupId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectState {
    pub object: Arc<Object>,
    pub changed: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unbound {
    pub pod: Arc<Pod>,
    /// When its placement last changed.
    pub since: Timestamp,
    pub reason: Option<Arc<WaitReason>>,
    /// When it was given that reason.
    #[serde(default)]
    pub explained: Timestamp,
    /// The last ban from each group. One that has ended stays, for its count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bans: Vec<Arc<Ban>>,
    /// The node that we are binding it to.
    pub assumed: Option<NodeName>,
}

impl NodeState {
    /// What its pods leave of the allocatable resources.
    pub fn free(&self) -> Resources {
        let mut free = self.node.allocatable.clone();
        free -= &self.requested;
        free
    }

    pub fn passed_over_by(&self, method: &DisruptionReason) -> Option<&KeepReason> {
        self.passed_over.iter().find(|(by, _)| by == method).map(|(_, reason)| reason)
    }
    /// When its start-up began. `creationTimestamp` alone will not do: if our clock is ahead of the
    /// API server's, every new node would look overdue at once.
    pub fn born(&self) -> Timestamp {
        self.node.created.max(self.appeared)
    }

    /// When it first became ready, as far as is known.
    pub fn ready_since(&self) -> Timestamp {
        self.first_ready.unwrap_or_else(|| self.born())
    }

    /// Since when a condition has had its status, as far as the journal shows. The time that the
    /// node gives is by another clock, and some reporters never update it.
    pub fn condition_since(&self, condition: &Text) -> Timestamp {
        let changed = self.changed_conditions.iter().find(|(name, _)| name == condition);
        changed.map_or(self.watched_since, |(_, at)| *at)
    }

    /// Notes what is lost when `node` replaces the last version.
    fn note_change(&mut self, node: &Node, has_work: bool, now: Timestamp) {
        self.was_used |= has_work;
        self.failed_at_work |= self.node.ready && !node.ready && has_work;
        if node.ready && self.first_ready.is_none() {
            self.first_ready = Some(if self.node.ready { self.born() } else { now });
        }
        self.added_taints.retain(|(key, _)| node.has_taint(key));
        let added = node.taints.iter().filter(|taint| !self.node.has_taint(&taint.key));
        self.added_taints.extend(added.map(|taint| (taint.key.clone(), now)));
        if node.labels != self.node.labels {
            self.lost_labels.extend(self.node.labels.iter().map(|(key, _)| key.clone()));
            self.lost_labels.retain(|key| node.labels.get(key).is_none());
        }
        let is_unchanged =
            |name: &Text| node.conditions.get(name) == self.node.conditions.get(name);
        self.changed_conditions.retain(|(name, _)| is_unchanged(name));
        let changed = node.conditions.iter().filter(|(name, _)| !is_unchanged(name));
        self.changed_conditions.extend(changed.map(|(name, _)| (name.clone(), now)));
        if node.is_held() && !self.node.is_held() {
            self.held_late = node.is_open().then_some(now);
        }
    }
}

impl Cluster {
    pub fn pods_on(&self, node: &NodeName) -> &[Arc<Pod>] {
        self.bound.get(node).map_or(&[], |pods| pods)
    }

    /// The pods of one namespace, or of all.
    pub fn pods_in<'a>(
        &'a self,
        namespace: Option<&'a Text>,
    ) -> impl Iterator<Item = &'a Arc<Pod>> {
        let first = ObjectKey::new(namespace.cloned().unwrap_or_default(), "");
        let pods = self.pods.range(first..).map(|(_, pod)| pod);
        pods.take_while(move |pod| namespace.is_none_or(|name| *name == pod.key.namespace))
    }

    pub(super) fn without_pods(&self) -> Self {
        Self {
            link: self.link.clone(),
            link_lost: self.link_lost,
            was_read: self.was_read,
            rights: self.rights,
            nodes: self.nodes.clone(),
            by_machine: self.by_machine.clone(),
            ..Self::default()
        }
    }

    pub fn node_of(&self, machine: &MachineId) -> Option<&Arc<NodeState>> {
        self.nodes.get(self.by_machine.get(machine)?)
    }

    /// All nodes that name a machine. There is seldom more than one.
    pub(super) fn nodes_naming(&self, machine: &MachineId) -> Vec<Arc<Node>> {
        if self.by_machine.len() == self.nodes.len() {
            return self.node_of(machine).map(|entry| entry.node.clone()).into_iter().collect();
        }
        let nodes = self.nodes.values().map(|entry| &entry.node);
        nodes.filter(|node| node.machine == *machine).cloned().collect()
    }

    pub fn has_node(&self, machine: &MachineId) -> bool {
        self.by_machine.contains_key(machine)
    }

    /// When the watch first showed that the pod is being deleted, if it has yet.
    pub fn terminating_since(&self, pod: &Pod) -> Option<Timestamp> {
        let watched = self.pods.get(&pod.key)?;
        // A snapshot written at logic version 0 lacks these times.
        (watched.uid == pod.uid && watched.deleting.is_some())
            .then(|| self.terminating.get(&pod.key).copied().unwrap_or_default())
    }

    /// The pods that are being deleted, each with when the watch first showed that.
    pub fn terminating(&self) -> impl Iterator<Item = (&Arc<Pod>, Timestamp)> {
        self.terminating.iter().filter_map(|(key, since)| Some((self.pods.get(key)?, *since)))
    }

    /// Whether an owner wants more pods than it has. `None` if it has not been seen.
    pub fn wants_more(&self, namespace: &Text, owner: &OwnerRef) -> Option<bool> {
        let key = ObjectKey::new(namespace.clone(), owner.name.clone());
        Some(match self.object(owner.kind.watched()?, key)? {
            Object::Owner(seen) => seen.desired > self.replicas(namespace, owner),
            _ => false,
        })
    }

    pub(super) fn forget_finished_growth(&mut self) {
        for id in self.growing.clone().keys() {
            let owner = OwnerRef { kind: OwnerKind::ReplicaSet, name: id.key.name.clone() };
            if self.wants_more(&id.key.namespace, &owner) != Some(true) {
                self.growing.remove(id);
            }
        }
    }

    /// How many pods an owner has that are not being deleted.
    pub fn replicas(&self, namespace: &Text, owner: &OwnerRef) -> u32 {
        self.count(&(namespace.clone(), owner.clone())).all
    }

    pub fn owners_with_pods(&self) -> impl Iterator<Item = (&WorkloadId, &ReplicaCount)> {
        self.replicas.iter()
    }

    pub fn nodes_of(&self, workload: &WorkloadId) -> &[(NodeName, u32)] {
        self.spread.get(workload).map_or(&[], |nodes| nodes)
    }

    pub fn count(&self, workload: &WorkloadId) -> ReplicaCount {
        self.replicas.get(workload).copied().unwrap_or_default()
    }

    pub fn object(&self, kind: Kind, key: ObjectKey) -> Option<&Object> {
        self.objects.get(&ObjectRef { kind, key }).map(|entry| &*entry.object)
    }

    /// The objects of one kind in one namespace, or in all.
    pub fn objects_of<'a>(
        &'a self,
        kind: Kind,
        namespace: Option<&'a Text>,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a Object)> {
        let key = ObjectKey::new(namespace.cloned().unwrap_or_default(), "");
        self.objects
            .range(ObjectRef { kind, key }..)
            .take_while(move |(id, _)| {
                id.kind == kind && namespace.is_none_or(|n| *n == id.key.namespace)
            })
            .map(|(id, entry)| (&id.key, &*entry.object))
    }

    pub(super) fn node_mut(&mut self, name: &NodeName) -> Option<&mut NodeState> {
        self.nodes.get_mut(name).map(Arc::make_mut)
    }

    /// Returns whether the pod is new.
    pub(super) fn put_pod(&mut self, pod: &Arc<Pod>, now: Timestamp) -> bool {
        let old = self.pods.insert(pod.key.clone(), pod.clone());
        match &old {
            Some(old) if is_indexed_alike(old, pod) => self.swap(old, pod),
            _ => {
                old.iter().for_each(|old| self.unindex(old));
                self.index(pod);
            }
        }
        let same = old.as_ref().is_some_and(|old| old.uid == pod.uid);
        if !same || pod.deleting.is_some() {
            self.forget_eviction(&pod.key);
        }
        let was_deleting = old.as_ref().is_some_and(|old| old.deleting.is_some());
        if pod.deleting.is_some() && !(same && was_deleting) {
            self.terminating.insert(pod.key.clone(), now);
        } else if pod.deleting.is_none() && was_deleting {
            self.terminating.remove(&pod.key);
        }
        let was_unbound = old.is_some_and(|old| old.node().is_none());
        let waited = if was_unbound { self.unbound.remove(&pod.key) } else { None };
        let waited = waited.filter(|was| was.pod.uid == pod.uid);
        if let Some(node) = pod.node() {
            if waited.as_ref().is_some_and(|was| was.assumed.is_some())
                && let Some(entry) = self.node_mut(node)
            {
                entry.pinned = now;
            }
            if waited.is_some_and(|was| was.pod.placement == Placement::Unschedulable) {
                self.relieved = now;
            }
            return !same;
        }
        let moved = waited.as_ref().is_none_or(|was| was.pod.placement != pod.placement);
        let fresh = || Unbound {
            pod: pod.clone(),
            since: now,
            reason: None,
            explained: now,
            bans: vec![],
            assumed: None,
        };
        let mut entry = Unbound { pod: pod.clone(), ..waited.unwrap_or_else(fresh) };
        if moved {
            entry.since = now;
        }
        self.unbound.insert(pod.key.clone(), entry);
        !same
    }

    pub(super) fn drop_pod(&mut self, key: &ObjectKey) {
        if let Some(old) = self.pods.remove(key) {
            self.unindex(&old);
            self.unbound.remove(key);
            self.terminating.remove(key);
            self.forget_eviction(key);
        }
    }

    pub(super) fn forget_eviction(&mut self, pod: &ObjectKey) {
        if !self.evicting.is_empty() {
            self.evicting.remove(pod);
        }
    }

    pub(super) fn put_node(&mut self, node: &Arc<Node>, seq: Seq, now: Timestamp) {
        let known = self.drop_node(&node.name).filter(|old| old.node.created == node.created);
        let appeared = if self.link == Link::Synced { now } else { Timestamp::default() };
        let new = || {
            let mut requested = Resources::default();
            self.pods_on(&node.name).iter().for_each(|pod| requested += &pod.spec.requests);
            NodeState {
                node: node.clone(),
                held_late: (node.is_held() && node.is_open()).then_some(now),
                seen: seq,
                appeared,
                watched_since: now,
                requested,
                never_ready: self.was_read,
                ..Default::default()
            }
        };
        let mut entry = known.map_or_else(new, Arc::unwrap_or_clone);
        let has_work = self.pods_on(&node.name).iter().any(|pod| !pod.is_node_local());
        entry.note_change(node, has_work, now);
        entry.never_ready &= !node.ready;
        entry.node = node.clone();
        self.nodes.insert(node.name.clone(), Arc::new(entry));
        self.link_machine(node);
    }

    pub(super) fn drop_node(&mut self, name: &NodeName) -> Option<Arc<NodeState>> {
        let old = self.nodes.remove(name)?;
        self.by_machine.remove(&old.node.machine);
        // Two nodes can name one machine, as when it registers again under a new name.
        self.nodes_naming(&old.node.machine).iter().for_each(|twin| self.link_machine(twin));
        Some(old)
    }

    /// Indexes a node by its machine. If two nodes name the same machine, the newer one wins.
    fn link_machine(&mut self, node: &Node) {
        let rival = self.node_of(&node.machine).map(|rival| (rival.node.created, &rival.node.name));
        if rival < Some((node.created, &node.name)) {
            self.by_machine.insert(node.machine.clone(), node.name.clone());
        }
    }

    pub(super) fn put_object(&mut self, id: &ObjectRef, object: &Arc<Object>, now: Timestamp) {
        let old = self.objects.insert(
            id.clone(),
            ObjectState { object: crate::sharing::deduplicated(object), changed: now },
        );
        old.iter().for_each(|old| self.devices.remove(&id.key, &old.object));
        self.devices.add(&id.key, object);
        let desired =
            |object: &Object| if let Object::Owner(owner) = object { owner.desired } else { 0 };
        let rose = desired(object) > old.map_or(0, |old| desired(&old.object));
        if rose && id.kind == Kind::ReplicaSet && self.link == Link::Synced {
            self.growing.insert(id.clone(), now);
        }
    }

    pub(super) fn drop_object(&mut self, id: &ObjectRef) {
        if let Some(old) = self.objects.remove(id) {
            self.devices.remove(&id.key, &old.object);
        }
    }

    fn index(&mut self, pod: &Arc<Pod>) {
        self.capacity_type.readers += u32::from(pod.spec.reads_capacity_type());
        self.capacity_type.shunners += u32::from(pod.spec.shuns_capacity_type());
        if let Some(owner) = counted_under(pod) {
            let count = self.replicas.entry(owner).or_default();
            count.all += 1;
            count.ready += u32::from(pod.ready);
        }
        let Some(node) = pod.node() else { return };
        self.note_spread(pod, node, 1);
        let pods = Arc::make_mut(self.bound.entry(node.clone()).or_default());
        pods.insert(pods.partition_point(|other| other.key < pod.key), pod.clone());
        if let Some(entry) = self.node_mut(node) {
            entry.requested += &pod.spec.requests;
            entry.was_used |= !pod.is_node_local();
        }
        self.repellers.add(pod);
    }

    fn unindex(&mut self, pod: &Arc<Pod>) {
        self.capacity_type.readers -= u32::from(pod.spec.reads_capacity_type());
        self.capacity_type.shunners -= u32::from(pod.spec.shuns_capacity_type());
        if let Some(owner) = counted_under(pod) {
            match self.replicas.get_mut(&owner) {
                Some(count) if count.all > 1 => {
                    count.all -= 1;
                    count.ready -= u32::from(pod.ready);
                }
                _ => drop(self.replicas.remove(&owner)),
            }
        }
        let Some(node) = pod.node() else { return };
        self.note_spread(pod, node, -1);
        if let Some(pods) = self.bound.get_mut(node).map(Arc::make_mut) {
            pods.retain(|other| !Arc::ptr_eq(other, pod));
            if pods.is_empty() {
                self.bound.remove(node);
            }
        }
        if let Some(entry) = self.node_mut(node) {
            entry.requested -= &pod.spec.requests;
        }
        self.repellers.remove(pod);
    }

    fn note_spread(&mut self, pod: &Pod, node: &NodeName, change: i32) {
        let Some(workload) = pod.workload().filter(|_| pod.deleting.is_none()) else { return };
        let nodes = Arc::make_mut(self.spread.entry(workload.clone()).or_default());
        match nodes.binary_search_by(|(other, _)| other.cmp(node)) {
            Ok(at) if change < 0 && nodes[at].1 == 1 => drop(nodes.remove(at)),
            Ok(at) => nodes[at].1 = nodes[at].1.saturating_add_signed(change),
            Err(at) => nodes.insert(at, (node.clone(), 1)),
        }
        if nodes.is_empty() {
            self.spread.remove(&workload);
        }
    }

    /// Puts a pod in the place of one that is indexed alike.
    fn swap(&mut self, old: &Arc<Pod>, pod: &Arc<Pod>) {
        if old.ready != pod.ready
            && let Some(count) = counted_under(pod).and_then(|owner| self.replicas.get_mut(&owner))
        {
            count.ready = count.ready + u32::from(pod.ready) - u32::from(old.ready);
        }
        let pods = pod.node().and_then(|node| self.bound.get_mut(node)).map(Arc::make_mut);
        if let Some(place) = pods.into_iter().flatten().find(|other| Arc::ptr_eq(other, old)) {
            *place = pod.clone();
        }
    }
}

/// Most changes to a pod, such as becoming ready, move it in no index.
fn is_indexed_alike(old: &Pod, new: &Pod) -> bool {
    (old.node(), &old.spec, &old.owner, old.deleting.is_some())
        == (new.node(), &new.spec, &new.owner, new.deleting.is_some())
}

fn counted_under(pod: &Pod) -> Option<WorkloadId> {
    if pod.deleting.is_some() {
        return None;
    }
    Some((pod.key.namespace.clone(), pod.owner.clone()?))
}

impl Serialize for Cluster {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Cluster {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut cluster = Self::deserialize(deserializer)?;
        cluster.pods.clone().values().for_each(|pod| cluster.index(pod));
        cluster.nodes.clone().values().for_each(|entry| cluster.link_machine(&entry.node));
        cluster.objects.iter().for_each(|(id, entry)| cluster.devices.add(&id.key, &entry.object));
        Ok(cluster)
    }
}
