//! A cluster to try placements in.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use plimsoll_event::Misfit;
use plimsoll_model::*;
use plimsoll_state::Cluster;
use rustc_hash::FxHashMap;

use super::{
    Shape, ShapeId, node_misfit,
    peers::Lens,
    shape::ShapeKey,
    topology::Tallies,
    volumes::{Attachment, Volumes},
};

/// Real nodes come first, in the order of their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub usize);

#[derive(Clone)]
pub(super) struct Host<'a> {
    pub node: Cow<'a, Arc<Node>>,
    /// Pods placed, and as negative counts bound pods lifted.
    pub changes: Vec<(ShapeId, i32)>,
    free: Resources,
    nominees: Vec<&'a Arc<Pod>>,
    /// Those of its template, for a node that has not reported its own.
    attach_limits: Option<Arc<BTreeMap<Text, u32>>>,
}

impl<'a> Host<'a> {
    fn new(node: Cow<'a, Arc<Node>>, requested: &Resources) -> Self {
        let mut free = node.allocatable.clone();
        free -= requested;
        Self { node, changes: vec![], free, nominees: vec![], attach_limits: None }
    }

    /// The scheduler reserves a nominee's room against pods of equal or lower priority.
    pub fn nominees_over(&self, shape: &Shape) -> impl Iterator<Item = &Arc<Pod>> {
        let outranks = |pod: &&Arc<Pod>| {
            pod.spec.priority >= shape.spec().priority && pod.uid != shape.pod.uid
        };
        self.nominees.iter().copied().filter(outranks)
    }
}

#[derive(Clone)]
pub struct Sandbox<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) hosts: Vec<Host<'a>>,
    pub(super) shapes: Vec<Shape>,
    pub(super) lens: Lens,
    pub(super) tallies: Tallies,
    shape_ids: FxHashMap<ShapeKey, ShapeId>,
    volumes: Volumes<'a>,
}

impl<'a> Sandbox<'a> {
    /// `nodes` are the cluster's, in order, as they are to be seen. Pods that may be placed must be
    /// among `movers`, unless they are unbound or a DaemonSet's.
    pub fn new<'p>(
        cluster: &'a Cluster,
        nodes: impl Iterator<Item = Cow<'a, Arc<Node>>>,
        movers: impl IntoIterator<Item = &'p Pod>,
    ) -> Self {
        // Room for a few new hosts saves moving all the others.
        let mut hosts = Vec::with_capacity(cluster.nodes.len() + 16);
        hosts.extend(
            nodes
                .zip(cluster.nodes.values())
                .map(|(node, entry)| Host::new(node, &entry.requested)),
        );
        let mut sandbox = Self {
            cluster,
            hosts,
            shapes: vec![],
            lens: Lens::default(),
            tallies: Tallies::default(),
            shape_ids: FxHashMap::default(),
            volumes: Volumes::new(cluster),
        };
        movers.into_iter().for_each(|pod| sandbox.lens.learn(&pod.spec));
        cluster.repelling.values().for_each(|pod| sandbox.lens.learn(&pod.spec));
        for (_, object) in cluster.objects_of(Kind::DaemonSet, None) {
            if let Object::DaemonSet(set) = object {
                sandbox.lens.learn(&set.spec);
            }
        }
        for waiting in cluster.unbound.values() {
            sandbox.lens.learn(&waiting.pod.spec);
            if let Placement::Nominated(node) = &waiting.pod.placement
                && let Some(host) = sandbox.find(node).filter(|_| waiting.assumed.is_none())
            {
                sandbox.hosts[host.0].nominees.push(&waiting.pod);
            }
        }
        sandbox
    }

    pub fn hosts(&self) -> impl DoubleEndedIterator<Item = HostId> + use<> {
        (0..self.hosts.len()).map(HostId)
    }

    /// Finds a real node.
    pub fn find(&self, name: &NodeName) -> Option<HostId> {
        let real = &self.hosts[..self.cluster.nodes.len().min(self.hosts.len())];
        real.binary_search_by(|host| host.node.name.cmp(name)).ok().map(HostId)
    }

    pub fn node(&self, host: HostId) -> &Arc<Node> {
        &self.hosts[host.0].node
    }

    pub fn free(&self, host: HostId) -> &Resources {
        &self.hosts[host.0].free
    }

    pub fn shape(&self, shape: ShapeId) -> &Shape {
        &self.shapes[shape.0]
    }

    pub fn shape_of(&mut self, pod: &Arc<Pod>) -> ShapeId {
        let key = ShapeKey {
            spec: pod.spec.clone(),
            identity: self.lens.identity(pod),
            volumes: self.volumes.needs(pod),
        };
        if let Some(&known) = self.shape_ids.get(&key) {
            return known;
        }
        let rules = self.rules_for(pod, &key.identity);
        let id = ShapeId(self.shapes.len());
        self.shapes.push(Shape {
            pod: pod.clone(),
            identity: key.identity.clone(),
            volumes: key.volumes.clone(),
            rules,
        });
        self.shape_ids.insert(key, id);
        id
    }

    pub fn add_host(&mut self, node: Arc<Node>) -> HostId {
        let id = HostId(self.hosts.len());
        self.tallies.add_host(id, &node);
        self.hosts.push(Host::new(Cow::Owned(node), &Resources::default()));
        id
    }

    /// Takes away the host that was added last, with whatever was placed on it.
    pub fn pop_host(&mut self) {
        let Some(host) = self.hosts().next_back() else { return };
        for (shape, pods) in self.hosts[host.0].changes.clone() {
            self.place(shape, host, -pods);
        }
        self.tallies.pop_host(host);
        self.hosts.pop();
    }

    pub fn assume_attach_limits(&mut self, host: HostId, limits: Arc<BTreeMap<Text, u32>>) {
        self.hosts[host.0].attach_limits = Some(limits);
    }

    /// Swaps a host's node for one that differs in its taints alone, and returns the old one.
    pub fn retaint(&mut self, host: HostId, node: Arc<Node>) -> Arc<Node> {
        self.tallies.see_host(host, Some(&node));
        std::mem::replace(&mut self.hosts[host.0].node, Cow::Owned(node)).into_owned()
    }

    /// Places pods without asking whether they fit. A negative count lifts them.
    pub fn place(&mut self, id: ShapeId, host: HostId, pods: i32) {
        let (shape, entry) = (&self.shapes[id.0], &mut self.hosts[host.0]);
        entry.free.add_times(&shape.spec().requests, (-pods).into());
        match entry.changes.iter_mut().find(|(other, _)| *other == id) {
            Some((_, count)) => *count += pods,
            None => entry.changes.push((id, pods)),
        }
        self.tallies.place(&shape.rules, host, pods);
    }

    /// Places as many pods as fit, up to `wanted`, and returns how many that was.
    pub fn fill(&mut self, id: ShapeId, host: HostId, wanted: u32) -> u32 {
        let mut placed = 0;
        while placed < wanted && self.fits(id, host) {
            self.place(id, host, 1);
            placed += 1;
        }
        placed
    }

    pub fn fits(&self, id: ShapeId, host: HostId) -> bool {
        self.has_room(id, host) && self.check(id, host).is_ok()
    }

    /// The quickest test, and the one that most often fails.
    pub fn has_room(&self, id: ShapeId, host: HostId) -> bool {
        self.free(host).holds(&self.shape(id).spec().requests)
    }

    pub fn check(&self, id: ShapeId, host: HostId) -> Result<(), Misfit> {
        self.check_for_good(id, host)?;
        let shape = self.shape(id);
        self.spread_misfit(shape, host)
            .or_else(|| self.affinity_misfit(shape, host))
            .map_or(Ok(()), Err)
    }

    /// The rules that, once broken, no further placement can mend.
    pub fn check_for_good(&self, id: ShapeId, host: HostId) -> Result<(), Misfit> {
        let (shape, entry) = (self.shape(id), &self.hosts[host.0]);
        let misfit = (shape.unplaceable())
            .or_else(|| node_misfit(&entry.node, shape.spec()))
            .or_else(|| self.resource_misfit(shape, entry))
            .or_else(|| self.port_misfit(shape, entry))
            .or_else(|| shape.volumes.topology_misfit(&entry.node))
            .or_else(|| self.attach_misfit(shape, entry))
            .or_else(|| self.anti_affinity_misfit(shape, host));
        misfit.map_or(Ok(()), Err)
    }

    fn resource_misfit(&self, shape: &Shape, host: &Host<'_>) -> Option<Misfit> {
        let requests = &shape.spec().requests;
        if host.nominees.is_empty() && host.free.holds(requests) {
            return None;
        }
        let mut free = host.free.clone();
        host.nominees_over(shape).for_each(|pod| free -= &pod.spec.requests);
        free.lacks(requests).map(|resource| Misfit::Insufficient { resource: resource.into() })
    }

    fn port_misfit(&self, shape: &Shape, host: &Host<'_>) -> Option<Misfit> {
        let taken = shape.spec().host_ports.iter().find(|port| {
            let uses =
                |spec: &PodSpec| spec.host_ports.iter().any(|other| other.conflicts_with(port));
            let present = self
                .cluster
                .pods_on(&host.node.name)
                .iter()
                .chain(host.nominees_over(shape))
                .filter(|pod| uses(&pod.spec));
            let changed = host.changes.iter().filter(|(other, _)| uses(self.shape(*other).spec()));
            present.count() as i32 + changed.map(|(_, pods)| pods).sum::<i32>() > 0
        })?;
        Some(Misfit::HostPort { port: taken.port })
    }

    fn attach_misfit(&self, shape: &Shape, host: &Host<'_>) -> Option<Misfit> {
        let over = shape.drivers().find(|driver| {
            let Some(limit) = self.attach_limit(host, driver) else { return false };
            let mut attached = FxHashMap::<Attachment, i32>::default();
            let present =
                self.cluster.pods_on(&host.node.name).iter().chain(host.nominees_over(shape));
            for attachment in present.flat_map(|pod| self.volumes.attachments(pod)) {
                *attached.entry(attachment).or_default() += 1;
            }
            for &(other, pods) in &host.changes {
                for attachment in &self.shape(other).volumes.attachments {
                    *attached.entry(attachment.clone()).or_default() += pods;
                }
            }
            attached.retain(|attachment, pods| attachment.driver == **driver && *pods > 0);
            let used: i32 =
                attached.iter().map(|(a, &pods)| if a.shared.is_some() { 1 } else { pods }).sum();
            let is_new = |a: &&Attachment| {
                a.driver == **driver && (a.shared.is_none() || !attached.contains_key(a))
            };
            let new = shape.volumes.attachments.iter().filter(is_new).count() as i64;
            new > 0 && i64::from(used) + new > limit.into()
        })?;
        Some(Misfit::AttachLimit { driver: over.clone() })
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
