//! A Kubernetes cluster: the store of objects, and the kubelets that run its pods.

mod api;
mod budgets;
mod capacity;
mod controllers;
mod devices;
mod preemption;
mod scheduler;
mod scoring;
mod startup;
mod volumes;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use api::{labelled, marked};
pub use budgets::Availability;
use controllers::Managed;
pub(super) use controllers::pinned_to;
pub use devices::DEVICE_CLASS;
use plimsoll_event::Event;
use plimsoll_model::*;
use startup::Arrival;
pub use startup::Late;
pub(super) use workload::key_of;
pub use workload::{Controller, VOLUME_DRIVER, Workload};

use super::timers::Timers;

/// How long pods tolerate a node that is not ready.
const TOLERATION: Span = Span::minutes(5);
/// How long the controllers and the scheduler take to react.
const REACTION: Span = Span::millis(20);

#[derive(Default)]
pub struct Cluster {
    /// Read by the autoscaler when it lists the cluster.
    pub rights: Rights,
    /// No cloud controller deletes the Node of a machine that has ended.
    pub keeps_dead_nodes: bool,
    pub detaches_nothing: bool,
    pods: BTreeMap<ObjectKey, Entry>,
    hosts: BTreeMap<NodeName, Host>,
    objects: BTreeMap<ObjectRef, Arc<Object>>,
    workloads: Vec<Managed>,
    workload_index: BTreeMap<ObjectKey, usize>,
    budgets: BTreeMap<ObjectKey, (Selector, Availability)>,
    /// Pods without a node, oldest first.
    unbound: BTreeMap<u64, ObjectKey>,
    /// Workloads that their controller has yet to look at.
    stale: BTreeSet<usize>,
    /// Something has changed that may let an unschedulable pod in.
    has_new_room: bool,
    is_stirred: bool,
    now: Timestamp,
    serial: u64,
    timers: Timers<Due>,
    /// What the watches have yet to send.
    pub(super) facts: Vec<Event>,
    /// The pause, and when it was set.
    pub(super) paused: Option<(Pause, Timestamp)>,
    pub(super) evictions: u32,
    pub(super) pods_lost: u32,
    pub(super) pods_misplaced: u32,
}

struct Entry {
    pod: Arc<Pod>,
    workload: usize,
    serial: u64,
}

/// A node and what runs on it.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub node: Arc<Node>,
    /// The machine that it runs on, even while the node does not say.
    pub machine: MachineId,
    pub pods: Vec<Arc<Pod>>,
    /// When a pod was last bound to it.
    pub last_bound: Timestamp,
    /// Another controller has cordoned it, and has not uncordoned it.
    pub cordoned_by_another: bool,
    pub requested: Resources,
    /// What its DRA drivers have published.
    pub devices: Vec<Shared<Device>>,
    attach_limit: Option<u32>,
    /// The autoscaler's note that the cordon came with its drain taint.
    drain_cordon: bool,
    unready_since: Option<Timestamp>,
}

impl Host {
    pub(super) fn new(node: Node, attach_limits: &BTreeMap<Text, u32>) -> Self {
        let attach_limit = attach_limits.get(VOLUME_DRIVER).copied();
        Self {
            machine: node.machine.clone(),
            node: Arc::new(node),
            attach_limit,
            ..Default::default()
        }
    }

    pub(super) fn put(&mut self, pod: Arc<Pod>) {
        self.requested += &pod.spec.requests;
        self.pods.push(pod);
    }

    /// As it would be once the pods below this priority had given way.
    pub(super) fn without_pods_below(&self, priority: i32) -> Self {
        let mut host = self.clone();
        self.pods.iter().filter(|pod| pod.spec.priority < priority).for_each(|pod| host.take(pod));
        host
    }

    fn take(&mut self, pod: &Arc<Pod>) {
        self.pods.retain(|held| !Arc::ptr_eq(held, pod));
        self.requested -= &pod.spec.requests;
    }

    /// It was ready once, and its kubelet has stopped answering.
    pub fn is_broken(&self) -> bool {
        self.unready_since.is_some()
    }
}

enum Due {
    Control,
    PodReady(ObjectKey, u64),
    PodFinished(ObjectKey, u64),
    PodStopped(ObjectKey, u64),
    NodeReady(NodeName),
    NodeGivenUp(NodeName),
    Arrival(NodeName, Arrival),
    Detached(NodeName),
    Published(NodeName, Vec<Shared<Device>>),
}

impl Cluster {
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.values().map(|entry| &entry.pod)
    }

    pub fn pod(&self, key: &ObjectKey) -> Option<&Arc<Pod>> {
        self.pods.get(key).map(|entry| &entry.pod)
    }

    /// Pods without a node, oldest first.
    pub fn pending(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.unbound.values().map(|key| &self.pods[key].pod)
    }

    pub fn hosts(&self) -> impl ExactSizeIterator<Item = &Host> + Clone {
        self.hosts.values()
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.get(name)
    }

    pub fn host_of(&self, machine: &MachineId) -> Option<&Host> {
        self.hosts().find(|host| host.machine == *machine)
    }

    pub fn put_object(&mut self, id: ObjectRef, object: Object) {
        if self.objects.get(&id).is_none_or(|old| **old != object) {
            let object = Arc::new(object);
            self.objects.insert(id.clone(), object.clone());
            self.facts.push(Event::ObjectSeen { id, object });
        }
    }

    fn drop_object(&mut self, kind: Kind, key: ObjectKey) {
        let id = ObjectRef { kind, key };
        if self.objects.remove(&id).is_some() {
            self.facts.push(Event::ObjectGone { id });
        }
    }

    /// Changes a node, and keeps the taints that mirror its conditions in step.
    pub fn edit_node(&mut self, name: &NodeName, change: impl FnOnce(&mut Node)) {
        let Some(host) = self.hosts.get_mut(name) else { return };
        let mut node = Node::clone(&host.node);
        change(&mut node);
        for (key, holds) in [(NOT_READY_TAINT, !node.ready), (CORDON_TAINT, node.cordoned)] {
            set_taint(&mut node, Taint::no_schedule(key, ""), holds);
        }
        if node.ready != host.node.ready || node.name != host.node.name {
            let status = if host.unready_since.is_some() { "Unknown" } else { "False" };
            let others = node.conditions.filtered(|name| name != "Ready");
            node.conditions = others.with((!node.ready).then_some(("Ready", status)));
        }
        if node != *host.node {
            host.node = Arc::new(node);
            self.facts.push(Event::NodeSeen { node: host.node.clone() });
            self.stir_nodes();
        }
    }

    /// Another controller cordons the node, or lifts its cordon.
    pub fn cordon(&mut self, name: &NodeName, cordoned: bool) {
        let Some(host) = self.hosts.get_mut(name) else { return };
        host.cordoned_by_another = cordoned;
        self.edit_node(name, |node| node.cordoned = cordoned);
    }

    /// Its kubelet stops answering.
    pub fn break_node(&mut self, name: &NodeName) {
        let Some(host) = self.hosts.get_mut(name).filter(|host| host.node.ready) else { return };
        host.unready_since = Some(self.now);
        for pod in host.pods.clone() {
            self.note_disturbance(&pod.key);
            self.edit_pod(&pod.key, |pod| pod.ready = false);
        }
        self.edit_node(name, |node| node.ready = false);
        self.timers.set(self.now + TOLERATION, Due::NodeGivenUp(name.clone()));
    }

    pub fn mend_node(&mut self, name: &NodeName) {
        let Some(host) = self.hosts.get_mut(name).filter(|host| !host.node.ready) else { return };
        host.unready_since = None;
        let pods = host.pods.clone();
        self.edit_node(name, |node| node.ready = true);
        for pod in pods {
            match pod.deleting {
                Some(_) => self.drop_pod(&pod.key),
                None => self.start_pod(&pod.key),
            }
        }
    }

    /// A graceful deletion, which no budget stands in the way of.
    pub fn delete_pod(&mut self, key: &ObjectKey) {
        if let Some(grace) = self.pod(key).map(|pod| pod.spec.grace()) {
            self.note_disturbance(key);
            self.terminate(key, grace);
        }
    }

    /// `startup` is how long a node that is not ready takes to become so, if it ever does.
    pub(super) fn register(
        &mut self,
        mut node: Node,
        attach_limits: &BTreeMap<Text, u32>,
        startup: Option<Span>,
        late: &Late,
    ) {
        let name = node.name.clone();
        let is_ready = node.ready;
        let blank = Node { machine: node.machine.clone(), ..Node::default() };
        self.hosts.insert(name.clone(), Host::new(blank, attach_limits));
        if !is_ready {
            self.withhold(&mut node, late, startup.unwrap_or_default());
        }
        self.edit_node(&name, |blank| *blank = node);
        if !attach_limits.is_empty() {
            let id = ObjectRef { kind: Kind::CsiNode, key: ObjectKey::global(name.0.clone()) };
            self.put_object(id, Object::AttachLimits(attach_limits.clone()));
        }
        if !is_ready && let Some(startup) = startup {
            self.timers.set(self.now + startup, Due::NodeReady(name));
        }
    }

    /// The machine has ended, and whatever ran on it with it. On a machine that the cloud still
    /// runs, this is `kubectl delete node`.
    pub fn unregister(&mut self, machine: &MachineId) {
        let Some(Host { node, pods, .. }) = self.host_of(machine).cloned() else { return };
        for pod in pods {
            self.pods_lost += u32::from(!pod.is_node_local() && pod.deleting.is_none());
            self.note_disturbance(&pod.key);
            self.drop_pod(&pod.key);
        }
        if self.keeps_dead_nodes {
            self.break_node(&node.name)
        } else {
            self.delete_node(&node.name)
        }
    }

    /// The Node object goes, and the pods that are bound to it, whatever becomes of its machine.
    pub fn delete_node(&mut self, name: &NodeName) {
        for pod in self.host(name).map(|host| host.pods.clone()).unwrap_or_default() {
            self.note_disturbance(&pod.key);
            self.drop_pod(&pod.key);
        }
        if let Some(host) = self.hosts.remove(name) {
            self.withdraw_devices(name, &host.devices);
        }
        self.facts.push(Event::NodeGone { node: name.clone() });
        self.drop_object(Kind::CsiNode, ObjectKey::global(name.0.clone()));
        self.stir_nodes();
    }

    /// An operator sets a pause, or with `None` lifts it.
    pub fn set_pause(&mut self, pause: Option<Pause>) {
        let key = ObjectKey::global(PAUSE_NAMESPACE);
        self.paused = pause.as_ref().map(|pause| (pause.clone(), self.now));
        match pause {
            Some(pause) => {
                self.put_object(ObjectRef { kind: Kind::Pause, key }, Object::Pause(pause))
            }
            None => self.drop_object(Kind::Pause, key),
        }
    }

    pub(super) fn next(&self) -> Timestamp {
        self.timers.next()
    }

    pub(super) fn advance_to(&mut self, now: Timestamp) {
        self.now = now;
        while let Some(due) = self.timers.pop(now) {
            match due {
                Due::Control => self.control(),
                Due::PodReady(key, serial) if self.is_running(&key, serial) => {
                    self.edit_pod(&key, |pod| pod.ready = pod.deleting.is_none());
                }
                Due::PodFinished(key, serial) if self.is_running(&key, serial) => self.finish(&key),
                Due::PodStopped(key, serial) if self.is_running(&key, serial) => {
                    self.drop_pod(&key);
                }
                Due::PodReady(..) | Due::PodFinished(..) | Due::PodStopped(..) => {}
                Due::NodeReady(name) => self.mend_node(&name),
                Due::NodeGivenUp(name) => self.give_up(&name),
                Due::Arrival(name, arrival) => self.arrive(&name, arrival),
                Due::Detached(name) => self.finish_detach(&name),
                Due::Published(name, devices) => self.publish_devices(&name, devices),
            }
        }
    }

    /// One round of the control plane.
    pub(super) fn control(&mut self) {
        self.is_stirred = false;
        let mut changed = std::mem::take(&mut self.stale);
        for &index in &changed {
            self.reconcile(index);
        }
        self.schedule();
        changed.extend(&self.stale);
        self.publish_budgets(&changed);
    }

    fn give_up(&mut self, name: &NodeName) {
        let is_overdue = |since: Timestamp| since + TOLERATION <= self.now;
        let Some(host) = self.host(name).filter(|h| h.unready_since.is_some_and(is_overdue)) else {
            return;
        };
        for pod in host.pods.clone().iter().filter(|pod| !pod.is_node_local()) {
            self.delete_pod(&pod.key);
        }
    }

    /// Whether this very pod is still there, with a kubelet to speak for it.
    fn is_running(&self, key: &ObjectKey, serial: u64) -> bool {
        let entry = self.pods.get(key).filter(|entry| entry.serial == serial);
        entry.and_then(|entry| self.host(entry.pod.node()?)).is_some_and(|host| host.node.ready)
    }

    fn stir(&mut self) {
        if !std::mem::replace(&mut self.is_stirred, true) {
            self.timers.set(self.now + REACTION, Due::Control);
        }
    }

    fn stir_nodes(&mut self) {
        let workloads = self.workloads.iter().enumerate();
        let daemons = workloads.filter(|(_, w)| w.def.controller == Controller::DaemonSet);
        self.stale.extend(daemons.map(|(index, _)| index));
        self.has_new_room = true;
        self.stir();
    }

    pub fn edit_pod(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Pod)) {
        let Some(entry) = self.pods.get_mut(key) else { return };
        let mut pod = Pod::clone(&entry.pod);
        change(&mut pod);
        if pod == *entry.pod {
            return;
        }
        let old = std::mem::replace(&mut entry.pod, Arc::new(pod));
        if let Some(host) = entry.pod.node().and_then(|node| self.hosts.get_mut(node)) {
            if let Some(held) = host.pods.iter_mut().find(|held| Arc::ptr_eq(held, &old)) {
                *held = entry.pod.clone();
            } else {
                host.put(entry.pod.clone());
                self.unbound.remove(&entry.serial);
            }
        }
        self.facts.push(Event::PodSeen { pod: entry.pod.clone() });
        if (old.ready, old.deleting) != (entry.pod.ready, entry.pod.deleting) {
            self.stale.insert(entry.workload);
            self.stir();
        }
    }

    fn bind(&mut self, key: &ObjectKey, node: &NodeName) {
        if let Some(pod) = self.pod(key).cloned() {
            self.put_claim(&pod, Some(node));
        }
        self.edit_pod(key, |pod| {
            pod.placement = Placement::Bound(node.clone());
            pod.refusal = None;
        });
        if let Some((entry, host)) = self.pods.get(key).zip(self.hosts.get_mut(node)) {
            host.last_bound = self.now;
            self.attach(&entry.pod.clone(), node, self.workloads[entry.workload].def.is_zonal);
        }
        self.start_pod(key);
    }

    fn start_pod(&mut self, key: &ObjectKey) {
        let Some(entry) = self.pods.get(key) else { return };
        let def = &self.workloads[entry.workload].def;
        self.timers.set(self.now + def.ready_after, Due::PodReady(key.clone(), entry.serial));
        if let Controller::Job(Some(runs)) = def.controller {
            self.timers.set(self.now + runs, Due::PodFinished(key.clone(), entry.serial));
        }
    }

    fn terminate(&mut self, key: &ObjectKey, grace: Span) {
        let Some(entry) = self.pods.get(key).filter(|e| e.pod.deleting.is_none()) else { return };
        let def = &mut self.workloads[entry.workload].def;
        if def.controller == Controller::None {
            def.replicas = def.replicas.saturating_sub(1);
        }
        if entry.pod.node().is_none() {
            return self.drop_pod(key);
        }
        let stopped = self.now + def.stops_after.min(grace);
        let deadline = self.now + grace;
        self.timers.set(stopped, Due::PodStopped(key.clone(), entry.serial));
        self.edit_pod(key, |pod| (pod.deleting, pod.ready) = (Some(deadline), false));
        self.has_new_room = true;
    }

    fn drop_pod(&mut self, key: &ObjectKey) {
        let Some(Entry { pod, workload, serial }) = self.pods.remove(key) else { return };
        self.unbound.remove(&serial);
        if let Some(host) = pod.node().and_then(|node| self.hosts.get_mut(node)) {
            host.take(&pod);
            self.has_new_room = true;
        }
        self.facts.push(Event::PodGone { pod: key.clone() });
        self.begin_detach(&pod);
        self.drop_claim(&pod);
        self.disown(workload, &pod);
        self.stir();
    }
}

fn set_taint(node: &mut Node, taint: Taint, is_wanted: bool) {
    if !is_wanted {
        node.taints.retain(|other| other.key != taint.key);
    } else if !node.has_taint(&taint.key) {
        node.taints.push(taint);
    }
}
