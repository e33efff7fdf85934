//! A cluster to try placements in.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use plimsoll_event::FilterFailure;
use plimsoll_model::{
    Kind, Node, NodeName, Object, ObjectKey, Placement, Pod, PodSpec, Resources, Text,
};
use plimsoll_state::Cluster;
use rustc_hash::FxHashMap;

use super::{
    PodClass, PodClassId,
    class::PodClassKey,
    devices::{DeviceNeeds, Devices},
    node_failure,
    peers::LabelFilter,
    topology::Tallies,
    volumes::{Attachment, Volumes},
};

/// Real nodes come first, in the order of their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeIndex(pub usize);

#[derive(Clone)]
pub(super) struct Host<'a> {
    pub node: Cow<'a, Arc<Node>>,
    /// How its pods differ from the real cluster's. A negative count is of bound pods taken off.
    pub changes: Vec<(PodClassId, i32)>,
    free: Resources,
    /// Pods whose `nominatedNodeName` is this node: they wait for a preemption to free room on it.
    nominees: Vec<&'a Arc<Pod>>,
    /// The template's volume limits, for a node whose CSINode has not reported any.
    attach_limits: Option<Arc<BTreeMap<Text, u32>>>,
    /// Its CSI drivers may have yet to say how much storage it has.
    is_new: bool,
}

impl<'a> Host<'a> {
    fn new(node: Cow<'a, Arc<Node>>, requested: &Resources) -> Self {
        let mut free = node.allocatable.clone();
        free -= requested;
        Self { node, changes: vec![], free, nominees: vec![], attach_limits: None, is_new: false }
    }

    /// The scheduler reserves a nominee's room against pods of equal or lower priority.
    pub fn nominees_over(&self, class: &PodClass) -> impl Iterator<Item = &Arc<Pod>> {
        let outranks = |pod: &&Arc<Pod>| {
            pod.spec.priority >= class.spec().priority && pod.uid != class.pod.uid
        };
        self.nominees.iter().copied().filter(outranks)
    }
}

#[derive(Clone)]
pub struct ClusterSnapshot<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) hosts: Vec<Host<'a>>,
    pub(super) classes: Vec<PodClass>,
    pub(super) label_filter: LabelFilter,
    pub(super) tallies: Tallies,
    pub(super) devices: Devices<'a>,
    class_ids: FxHashMap<PodClassKey, PodClassId>,
    volumes: Volumes<'a>,
}

impl<'a> ClusterSnapshot<'a> {
    /// `nodes` has one entry for each of the cluster's nodes, in order, possibly altered.
    /// `movers` must include every bound pod that may be placed elsewhere, except DaemonSets' pods,
    /// because the labels that their rules read must be known before pod classes are formed.
    pub fn new<'p>(
        cluster: &'a Cluster,
        nodes: impl Iterator<Item = Cow<'a, Arc<Node>>>,
        movers: impl IntoIterator<Item = &'p Pod>,
    ) -> Self {
        // Spare capacity, so that adding a few hosts does not reallocate.
        let mut hosts = Vec::with_capacity(cluster.nodes.len() + 16);
        hosts.extend(
            nodes
                .zip(cluster.nodes.values())
                .map(|(node, entry)| Host::new(node, &entry.requested)),
        );
        let mut snapshot = Self {
            cluster,
            hosts,
            classes: vec![],
            label_filter: LabelFilter::new(&cluster.repellers),
            tallies: Tallies::default(),
            devices: Devices::default(),
            class_ids: FxHashMap::default(),
            volumes: Volumes::new(cluster),
        };
        for pod in movers.into_iter().filter(|pod| !cluster.repellers.covers(pod)) {
            snapshot.label_filter.learn(&pod.spec);
        }
        for (_, object) in cluster.objects_of(Kind::DaemonSet, None) {
            if let Object::DaemonSet(set) = object {
                snapshot.label_filter.learn(&set.spec);
            }
        }
        for (_, object) in cluster.objects_of(Kind::PodTemplate, None) {
            if let Object::PodTemplate(template) = object {
                snapshot.label_filter.learn(&template.spec);
            }
        }
        for waiting in cluster.unbound.values() {
            snapshot.label_filter.learn(&waiting.pod.spec);
            if let Placement::Nominated(node) = &waiting.pod.placement
                && waiting.assumed.is_none()
                && let Some(host) = snapshot.find(node)
            {
                snapshot.hosts[host.0].nominees.push(&waiting.pod);
            }
        }
        snapshot
    }

    pub fn hosts(&self) -> impl DoubleEndedIterator<Item = NodeIndex> + use<> {
        (0..self.hosts.len()).map(NodeIndex)
    }

    /// Finds a real node.
    pub fn find(&self, name: &NodeName) -> Option<NodeIndex> {
        let real = &self.hosts[..self.cluster.nodes.len().min(self.hosts.len())];
        real.binary_search_by(|host| host.node.name.cmp(name)).ok().map(NodeIndex)
    }

    pub fn node(&self, host: NodeIndex) -> &Arc<Node> {
        &self.hosts[host.0].node
    }

    pub fn free(&self, host: NodeIndex) -> &Resources {
        &self.hosts[host.0].free
    }

    pub fn class(&self, class: PodClassId) -> &PodClass {
        &self.classes[class.0]
    }

    pub fn class_of(&mut self, pod: &Arc<Pod>) -> PodClassId {
        let key = PodClassKey {
            spec: pod.spec.clone(),
            identity: self.label_filter.identity(pod),
            volumes: self.volumes.needs(pod),
            devices: (!pod.spec.device_claims.is_empty())
                .then(|| Arc::new(DeviceNeeds::of(self.cluster, pod))),
            terminating: pod.deleting.is_some(),
        };
        if let Some(&known) = self.class_ids.get(&key) {
            return known;
        }
        let rules = self.rules_for(pod, &key.identity);
        let id = PodClassId(self.classes.len());
        self.classes.push(PodClass {
            pod: pod.clone(),
            identity: key.identity.clone(),
            volumes: key.volumes.clone(),
            devices: key.devices.clone(),
            unmodelled: self.cluster.unmodelled(pod),
            rules,
        });
        self.class_ids.insert(key, id);
        id
    }

    /// The class of a pod that is not in the cluster. Its rules may read only labels that those of
    /// the cluster's pods or their preferences read, and labels that no pod in the cluster has.
    pub fn class_of_new(&mut self, pod: &Arc<Pod>) -> PodClassId {
        self.label_filter.learn(&pod.spec);
        self.class_of(pod)
    }

    pub fn add_host(&mut self, node: Arc<Node>) -> NodeIndex {
        let id = NodeIndex(self.hosts.len());
        self.tallies.add_host(id, &node);
        self.hosts.push(Host::new(Cow::Owned(node), &Resources::default()));
        id
    }

    /// Takes away the host that was added last, with whatever was placed on it.
    pub fn pop_host(&mut self) {
        let Some(host) = self.hosts().next_back() else { return };
        for (class, pods) in self.hosts[host.0].changes.clone() {
            self.place(class, host, -pods);
        }
        self.tallies.pop_host(host);
        self.devices.forget(host);
        self.hosts.pop();
    }

    /// Until its CSI drivers report, the host has these attach limits and room for any volume.
    pub fn assume_new(&mut self, host: NodeIndex, limits: Arc<BTreeMap<Text, u32>>) {
        self.hosts[host.0].attach_limits = Some(limits);
        self.hosts[host.0].is_new = true;
    }

    /// Swaps a host's node for one that differs in its taints alone, and returns the old one.
    pub fn retaint(&mut self, host: NodeIndex, node: Arc<Node>) -> Arc<Node> {
        self.tallies.see_host(host, Some(&node));
        std::mem::replace(&mut self.hosts[host.0].node, Cow::Owned(node)).into_owned()
    }

    /// Places pods without asking whether they fit. A negative count takes them off.
    pub fn place(&mut self, id: PodClassId, host: NodeIndex, pods: i32) {
        let class = &self.classes[id.0];
        let entry = &mut self.hosts[host.0];
        entry.free.add_times(&class.spec().requests, (-pods).into());
        match entry.changes.iter_mut().find(|(other, _)| *other == id) {
            Some((_, count)) => *count += pods,
            None => entry.changes.push((id, pods)),
        }
        self.tallies.place(&class.rules, host, pods);
        if let Some(needs) = &class.devices {
            self.devices.place(needs, host, pods);
        }
    }

    /// Places as many pods as fit, up to `wanted`, and returns how many that was.
    pub fn fill(&mut self, id: PodClassId, host: NodeIndex, wanted: u32) -> u32 {
        let mut placed = 0;
        while placed < wanted && self.fits(id, host) {
            self.place(id, host, 1);
            placed += 1;
        }
        placed
    }

    pub fn fits(&self, id: PodClassId, host: NodeIndex) -> bool {
        self.has_room(id, host) && self.check(id, host).is_ok()
    }

    /// The quickest test, and the one that most often fails.
    pub fn has_room(&self, id: PodClassId, host: NodeIndex) -> bool {
        self.free(host).holds(&self.class(id).spec().requests)
    }

    pub fn check(&self, id: PodClassId, host: NodeIndex) -> Result<(), FilterFailure> {
        self.check_final(id, host)?;
        let class = self.class(id);
        self.spread_failure(class, host)
            .or_else(|| self.affinity_failure(class, host))
            .map_or(Ok(()), Err)
    }

    /// Checks only the filters whose failure is final. Pod affinity and topology spread are left
    /// out, because placing other pods can make them pass.
    pub fn check_final(&self, id: PodClassId, host: NodeIndex) -> Result<(), FilterFailure> {
        let class = self.class(id);
        let entry = &self.hosts[host.0];
        let failure = (class.unplaceable())
            .or_else(|| node_failure(&entry.node, class.spec()))
            .or_else(|| self.resource_failure(class, entry))
            .or_else(|| self.port_failure(class, entry))
            .or_else(|| class.volumes.topology_failure(&entry.node))
            .or_else(|| class.volumes.capacity_failure(&entry.node, entry.is_new))
            .or_else(|| self.attach_failure(class, entry))
            .or_else(|| self.anti_affinity_failure(class, host))
            .or_else(|| self.device_failure(class, host));
        failure.map_or(Ok(()), Err)
    }

    fn resource_failure(&self, class: &PodClass, host: &Host<'_>) -> Option<FilterFailure> {
        let requests = &class.spec().requests;
        if host.nominees.is_empty() && host.free.holds(requests) {
            return None;
        }
        let mut free = host.free.clone();
        host.nominees_over(class).for_each(|pod| free -= &pod.spec.requests);
        free.lacks(requests)
            .map(|resource| FilterFailure::Insufficient { resource: resource.into() })
    }

    fn port_failure(&self, class: &PodClass, host: &Host<'_>) -> Option<FilterFailure> {
        let taken = class.spec().host_ports.iter().find(|port| {
            let uses =
                |spec: &PodSpec| spec.host_ports.iter().any(|other| other.conflicts_with(port));
            let present = self
                .cluster
                .pods_on(&host.node.name)
                .iter()
                .chain(host.nominees_over(class))
                .filter(|pod| uses(&pod.spec));
            let changed = host.changes.iter().filter(|(other, _)| uses(self.class(*other).spec()));
            present.count() as i32 + changed.map(|(_, pods)| pods).sum::<i32>() > 0
        })?;
        Some(FilterFailure::HostPort { port: taken.port })
    }

    fn attach_failure(&self, class: &PodClass, host: &Host<'_>) -> Option<FilterFailure> {
        let over = class.drivers().find(|driver| {
            let Some(limit) = self.attach_limit(host, driver) else { return false };
            let mut attached = FxHashMap::<Attachment, i32>::default();
            let present =
                self.cluster.pods_on(&host.node.name).iter().chain(host.nominees_over(class));
            for attachment in present.flat_map(|pod| self.volumes.attachments(pod)) {
                *attached.entry(attachment).or_default() += 1;
            }
            for &(other, pods) in &host.changes {
                for attachment in &self.class(other).volumes.attachments {
                    *attached.entry(attachment.clone()).or_default() += pods;
                }
            }
            attached.retain(|attachment, pods| attachment.driver == **driver && *pods > 0);
            let used: i32 =
                attached.iter().map(|(a, &pods)| if a.shared.is_some() { 1 } else { pods }).sum();
            let is_new = |a: &&Attachment| {
                a.driver == **driver && (a.shared.is_none() || !attached.contains_key(a))
            };
            let new = class.volumes.attachments.iter().filter(is_new).count() as i64;
            new > 0 && i64::from(used) + new > limit.into()
        })?;
        Some(FilterFailure::AttachLimit { driver: over.clone() })
    }

    fn attach_limit(&self, host: &Host<'_>, driver: &Text) -> Option<u32> {
        let reported =
            match self.cluster.object(Kind::CsiNode, ObjectKey::global(host.node.name.0.clone())) {
                Some(Object::AttachLimits(limits)) => limits.get(driver),
                _ => None,
            };
        reported.or_else(|| host.attach_limits.as_ref()?.get(driver)).copied()
    }
}
