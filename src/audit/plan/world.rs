//! A cluster and cloud in which every plan comes true at once: a machine is a ready node as soon as
//! it is ordered, and a pod goes to its planned place under its own name.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use plimsoll_config::Settings;
use plimsoll_decide::{ClusterStatus, Condition, GroupView, next_node};
use plimsoll_event::{Action, Actor, DisruptionReason, Event, Outcome, PodRef, Record, WaitReason};
use plimsoll_fit::ClusterSnapshot;
use plimsoll_model::{
    Device, DeviceSlice, GroupId, GroupSpec, GroupStatus, HOSTNAME_LABEL, Kind, Machine, MachineId,
    MachineState, Node, NodeName, Notice, Object, ObjectKey, ObjectRef, Observation, OwnerKind,
    OwnerRef, Placement, Pod, PodSpec, Rights, Seq, Shared, Timestamp,
};
use plimsoll_sim::{Call, Environment, SimGroup, Store, labelled, marked};
use plimsoll_state::{Input, State, Unbound};

/// The daemon's own state is the truth of the cluster, since every change reaches it at once.
pub struct PlanWorld {
    now: Timestamp,
    cloud: Observation,
    cloud_version: u64,
    rights: Rights,
    facts: Vec<Event>,
    /// How many of the journal's records the scheduler has read.
    records_read: usize,
    pub added: Vec<NodeName>,
    pub removed: BTreeMap<NodeName, DisruptionReason>,
    pub notes: Vec<String>,
}

impl PlanWorld {
    /// What is on its way comes true too. Time passes in a plan, and it would otherwise time out.
    pub fn new(state: &State, cloud: Observation) -> Self {
        let mut world = Self {
            now: state.now,
            cloud,
            cloud_version: 0,
            // A plan may do anything, but knows no more than could be read.
            rights: Rights {
                bind_pods: true,
                restart_deployments: true,
                cannot_read_devices: state.cluster.rights.cannot_read_devices,
                cannot_read_claim_templates: state.cluster.rights.cannot_read_claim_templates,
                ..Rights::default()
            },
            facts: vec![],
            records_read: 0,
            added: vec![],
            removed: BTreeMap::new(),
            notes: vec![],
        };
        let status = ClusterStatus::of(state);
        for view in status.nodes.iter().filter(|view| view.condition == Condition::Starting) {
            let template = status.group_of(view).and_then(|group| group.template.as_ref());
            let taints = template.map_or(&view.node.taints, |template| &template.taints).clone();
            let node = Arc::new(Node { ready: true, taints, ..Node::clone(view.node) });
            world.facts.push(Event::NodeSeen { node });
            if let Some(template) = status.awaited_devices(view) {
                world.publish(state, &view.node.name, &template.devices);
            }
        }
        for group in &status.groups {
            let booting = group
                .state
                .members()
                .filter(|(id, machine)| !machine.is_dead() && !state.cluster.has_node(id));
            let unnamed =
                (1..=group.state.unnamed()).map(|n| format!("{} coming {n}", group.id).into());
            for machine in booting.map(|(id, _)| id.clone()).chain(unnamed) {
                world.boot(&status, group, machine);
            }
        }
        let untried =
            state.cluster.unbound.values().filter(|w| w.pod.placement == Placement::Untried);
        untried.for_each(|waiting| world.place(&waiting.pod, Placement::Unschedulable));
        world
    }

    /// The changes that it starts with.
    pub fn take_opening(&mut self) -> [Input; 2] {
        let facts = std::mem::take(&mut self.facts);
        [Input::Events(Actor::PodWatcher, facts), Input::Observed(self.cloud.clone())]
    }

    fn group_mut(&mut self, id: &GroupId) -> Option<&mut GroupStatus> {
        self.cloud_version += 1;
        self.cloud.groups.iter_mut().find(|status| status.group.id == *id)
    }

    fn place(&mut self, pod: &Pod, placement: Placement) {
        let ready = matches!(placement, Placement::Bound(_));
        self.facts.push(Event::PodSeen { pod: Arc::new(Pod { placement, ready, ..pod.clone() }) });
    }

    fn bind(&mut self, state: &State, key: &ObjectKey, node: &NodeName) {
        if let Some(waiting) = state.cluster.unbound.get(key) {
            self.place(&waiting.pod, Placement::Bound(node.clone()));
        }
    }

    /// Makes a machine a ready node of the same name, with the pods that come with it.
    fn boot(&mut self, status: &ClusterStatus<'_>, group: &GroupView<'_>, machine: MachineId) {
        let Some((blank, pods)) = next_node(status, group) else { return };
        let Some(listed) = self.group_mut(group.id) else { return };
        listed.machines.retain(|other| other.id != machine);
        listed.machines.push(Machine::new(machine.clone(), MachineState::Running));
        let name = NodeName(machine.0.clone());
        let labels = blank.labels.with([(HOSTNAME_LABEL, name.0.clone())]);
        let node = Node { name: name.clone(), machine, labels, created: self.now, ..blank };
        self.facts.push(Event::NodeSeen { node: Arc::new(node) });
        if let Some(template) = &group.template {
            self.publish(status.state, &name, &template.devices);
        }
        for (index, pod) in pods.iter().enumerate() {
            self.place(&node_local_pod(pod, &name, index), Placement::Bound(name.clone()));
        }
    }

    /// Stands in for the DRA drivers that have yet to publish a node's devices.
    fn publish(&mut self, state: &State, node: &NodeName, devices: &[Shared<Device>]) {
        let by_driver = devices.chunk_by(|one, next| one.driver == next.driver);
        for devices in by_driver.filter(|devices| state.cluster.awaits_driver(node, devices)) {
            let driver = devices[0].driver.clone();
            let key = ObjectKey::global(format!("{driver} on {node}"));
            let slice = DeviceSlice {
                driver,
                pool: key.name.clone(),
                generation: 0,
                slices: 1,
                node: Some(node.clone()),
                devices: devices.to_vec(),
            };
            let id = ObjectRef { kind: Kind::ResourceSlice, key };
            self.facts.push(Event::ObjectSeen { id, object: Object::DeviceSlice(slice).into() });
        }
    }

    fn grow(&mut self, state: &State, intent: Seq, id: &GroupId, to: u32) {
        let status = ClusterStatus::of(state);
        let Some(group) = status.group(id) else { return };
        self.set_target(id, to);
        for reservation in state.work.reservations.values().filter(|r| r.order == Some(intent)) {
            // No real node has a space in its name.
            let name = NodeName::from(format!("new {}", self.added.len() + 1));
            self.boot(&status, group, MachineId(name.0.clone()));
            for key in reservation.planned_pods.iter().filter_map(|p| p.taken_by.as_ref()) {
                self.bind(state, key, &name);
            }
            self.added.push(name);
        }
    }

    fn set_target(&mut self, id: &GroupId, target: u32) {
        if let Some(listed) = self.group_mut(id) {
            listed.target = target;
        }
    }

    fn remove(&mut self, state: &State, id: &GroupId, machines: &[MachineId]) {
        if let Some(listed) = self.group_mut(id) {
            listed.machines.retain(|machine| !machines.contains(&machine.id));
            listed.target = listed.target.saturating_sub(machines.len() as u32);
        }
        for entry in machines.iter().filter_map(|machine| state.node_of(machine)) {
            let node = entry.node.name.clone();
            let pods = state.cluster.pods_on(&node).iter();
            self.facts.extend(pods.map(|pod| Event::PodGone { pod: pod.key.clone() }));
            if let Some(drain) = state.work.drains.get(&node) {
                self.removed.insert(node.clone(), drain.reason.clone());
            }
            self.facts.push(Event::NodeGone { node });
        }
    }

    fn create_group(&mut self, spec: &GroupSpec) {
        let offering = self.cloud.catalog.iter().find(|offering| {
            (&offering.machine_type, &offering.zone, offering.spot)
                == (&spec.machine_type, &spec.zone, spec.spot)
        });
        if let Some(offering) = offering {
            let group = SimGroup::made_from(offering, spec).group;
            self.notes.push(format!("Group {} of {} is created.", spec.name, spec.machine_type));
            self.cloud.groups.push(GroupStatus { group, ..GroupStatus::default() });
            self.cloud_version += 1;
        }
    }

    fn evict(&mut self, state: &State, node: &NodeName, evicted: &PodRef) {
        let Some(pod) = state.cluster.pods.get(&evicted.key) else { return };
        let drain = state.work.drains.get(node);
        let mut reservations = drain.iter().flat_map(|d| state.work.reservations_of(d.proposal));
        let room = reservations.find(|(_, r)| r.planned_pods.iter().any(|p| p.pod.uid == pod.uid));
        if let Some(destination) = room.and_then(|(_, reservation)| reservation.node.clone()) {
            let successor = Pod { uid: format!("{}'", pod.uid).into(), ..Pod::clone(pod) };
            return self.place(&successor, Placement::Bound(destination));
        }
        if !pod.is_node_local() {
            self.notes.push(format!("Pod {} is evicted with no room kept for it.", pod.key));
        }
        self.facts.push(Event::PodGone { pod: pod.key.clone() });
    }

    /// Stands in for the scheduler, for the pods that the estimator expects it to place.
    fn schedule(&mut self, state: &State) {
        let fits =
            |waiting: &&Unbound| waiting.reason.as_deref() == Some(&WaitReason::FitsExisting {});
        let fitting: Vec<_> = state.cluster.unbound.values().filter(fits).collect();
        if fitting.is_empty() {
            return;
        }
        let nodes = state.cluster.nodes.values().map(|entry| Cow::Borrowed(&entry.node));
        let mut snapshot = ClusterSnapshot::new(&state.cluster, nodes, []);
        for waiting in fitting {
            let class = snapshot.class_of(&waiting.pod);
            if let Some(host) = snapshot.hosts().find(|&host| snapshot.fits(class, host)) {
                snapshot.place(class, host, 1);
                self.place(&waiting.pod, Placement::Bound(snapshot.node(host).name.clone()));
            }
        }
    }
}

impl Environment for PlanWorld {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn next(&self) -> Timestamp {
        Timestamp::NEVER
    }

    fn advance_to(&mut self, now: Timestamp) {
        self.now = now;
    }

    fn list(&mut self, _: &Store) -> Vec<(Kind, [Input; 2])> {
        vec![]
    }

    fn rights(&self) -> Rights {
        self.rights
    }

    fn take_facts(&mut self, store: &Store) -> Vec<Event> {
        let news = &store.records[std::mem::replace(&mut self.records_read, store.records.len())..];
        let may_open_room = |record: &Record| {
            use Event::{NodeSeen, PodsWaiting, ReservationClosed};
            matches!(record.event, PodsWaiting { .. } | NodeSeen { .. } | ReservationClosed { .. })
        };
        if news.iter().any(may_open_room) {
            self.schedule(&store.state);
        }
        std::mem::take(&mut self.facts)
    }

    fn cloud_version(&self) -> u64 {
        self.cloud_version
    }

    fn observe(&self) -> (Observation, Vec<Notice>) {
        (self.cloud.clone(), vec![])
    }

    fn perform(&mut self, call: &Call, store: &Store, _: &Settings) -> Outcome {
        let state = &store.state;
        let node_named = |name| state.cluster.nodes.get(name).map(|entry| entry.node.clone());
        match &call.action {
            Action::Grow { group, to, .. } => self.grow(state, call.intent, group, *to),
            Action::Cancel { group, to, .. } => self.set_target(group, *to),
            Action::Remove { group, machines } => self.remove(state, group, machines),
            Action::CreateGroup { spec } => self.create_group(spec),
            Action::DeleteGroup { group } => {
                self.cloud.groups.retain(|status| status.group.id != *group);
                self.cloud_version += 1;
            }
            Action::Mark { node, marking } => {
                let node = node_named(node).map(|node| Arc::new(marked(&node, *marking, self.now)));
                self.facts.extend(node.map(|node| Event::NodeSeen { node }));
            }
            Action::Label { node, key, value } => {
                let node = node_named(node).map(|node| Arc::new(labelled(&node, key, value)));
                self.facts.extend(node.map(|node| Event::NodeSeen { node }));
            }
            Action::Bind { node, pods } => {
                pods.iter().for_each(|pod| self.bind(state, &pod.key, node))
            }
            Action::Report { .. } => {}
            // There is no scale-in here to steer.
            Action::Rank { .. } => {}
            Action::Inspect { node } => {
                let pods = state.cluster.pods_on(node).to_vec();
                return Outcome::Inspected { node: node_named(node), pods };
            }
            Action::Evict { node, pod, .. } | Action::Restart { node, pod, .. } => {
                self.evict(state, node, pod)
            }
        }
        Outcome::Done {}
    }
}

/// The pod that a DaemonSet, or the kubelet itself, would start on a new node.
fn node_local_pod(template: &Pod, node: &NodeName, index: usize) -> Pod {
    let key = template.key.sibling(&format!("{} {index} on {node}", template.key.name).into());
    let owner = (!template.key.name.is_empty())
        .then(|| OwnerRef { kind: OwnerKind::DaemonSet, name: template.key.name.clone() });
    let mut spec = PodSpec::clone(&template.spec);
    spec.marks.mirror = owner.is_none();
    Pod { uid: key.to_string().into(), key, owner, spec: spec.into(), ..template.clone() }
}
