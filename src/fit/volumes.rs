//! What a pod's volume claims ask of a node.

use std::cell::OnceCell;

use plimsoll_event::FilterFailure;
use plimsoll_model::{
    Claim, HOSTNAME_LABEL, Kind, Node, NodeName, NodeTerm, Object, ObjectKey, Operator, Placement,
    Pod, REGION_LABEL, Requirement, Selector, StorageCapacity, StorageClass, Text, Volume,
    ZONE_LABEL,
};
use plimsoll_state::Cluster;
use rustc_hash::FxHashMap;

use super::node_rules::{meets_any, unmet_key};

/// Labels that give a volume's zone or region in place of node affinity, each with its GA name.
const LEGACY_TOPOLOGY: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", ZONE_LABEL),
    ("failure-domain.beta.kubernetes.io/region", REGION_LABEL),
    (ZONE_LABEL, ZONE_LABEL),
    (REGION_LABEL, REGION_LABEL),
];

/// What a pod's claims require of a node. The names of unshared claims are left out, so that the
/// replicas of a StatefulSet fall into one pod class.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeNeeds {
    /// A claim that keeps the pod off every node.
    pub unusable: Option<Text>,
    /// A volume is still to be bound, which only the scheduler can do.
    pub unbound: bool,
    pub attachments: Vec<Attachment>,
    /// For each volume, terms of which one must match.
    places: Vec<Vec<NodeTerm>>,
    /// The unbound claims, smallest first.
    unbound_claims: Vec<UnboundClaim>,
    /// Indexes into `LEGACY_TOPOLOGY`, with the volume's value.
    legacy: Vec<(usize, Text)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attachment {
    pub driver: Text,
    /// Set when other pods mount the claim too, for it is attached to a node only once.
    pub shared: Option<ObjectKey>,
}

/// The ways in which one unbound claim could get a volume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct UnboundClaim {
    bytes: i64,
    /// The free volumes that suit it, smallest first, each with its node affinity.
    free: Vec<(Text, Vec<NodeTerm>)>,
    /// The nodes for which a volume can be provisioned. `None` without a provisioner.
    provisionable: Option<Vec<NodeTerm>>,
    /// Its class and that class's CSIStorageCapacity objects, if the driver publishes them.
    capacity: Option<(Text, Vec<StorageCapacity>)>,
}

impl VolumeNeeds {
    /// The unbound claims that need a new volume on this node. As in kube-scheduler, each claim
    /// takes the smallest free volume left, or else has one provisioned.
    fn to_provision<'s>(&'s self, node: &Node) -> impl Iterator<Item = &'s UnboundClaim> {
        let mut taken = vec![];
        self.unbound_claims.iter().filter(move |claim| {
            let mut free = claim.free.iter();
            let free = free.find(|(name, terms)| !taken.contains(&name) && meets_any(node, terms));
            taken.extend(free.map(|(name, _)| name));
            free.is_none()
        })
    }

    /// The node affinity of the first unbound claim that can get no volume on this node.
    fn unbindable_claim(&self, node: &Node) -> Option<&[NodeTerm]> {
        let unmet = self.to_provision(node).find(|claim| {
            !claim.provisionable.as_ref().is_some_and(|terms| meets_any(node, terms))
        })?;
        unmet.provisionable.as_deref().or(unmet.free.first().map(|(_, terms)| terms.as_slice()))
    }

    /// A node that `is_new` passes until some capacity is published for it.
    pub fn capacity_failure(&self, node: &Node, is_new: bool) -> Option<FilterFailure> {
        self.to_provision(node).find_map(|claim| {
            let (class, published) = claim.capacity.as_ref()?;
            let local = published.iter().filter(|capacity| capacity.nodes.matches(&node.labels));
            let fits = local
                .map(|capacity| capacity.bytes)
                .max()
                .map_or(is_new, |largest| largest >= claim.bytes);
            (!fits).then(|| FilterFailure::StorageCapacity { class: class.clone() })
        })
    }

    pub fn topology_failure(&self, node: &Node) -> Option<FilterFailure> {
        let unmet = self.places.iter().find(|terms| !meets_any(node, terms));
        if let Some(terms) = unmet.map(Vec::as_slice).or_else(|| self.unbindable_claim(node)) {
            return Some(FilterFailure::VolumeTopology {
                key: unmet_key(node, terms).unwrap_or(HOSTNAME_LABEL.into()),
            });
        }
        let (index, _) = self.legacy.iter().find(|(index, allowed)| {
            let (key, modern) = LEGACY_TOPOLOGY[*index];
            let value = node.labels.get(key).or_else(|| node.labels.get(modern));
            !value.is_some_and(|value| allowed.split("__").any(|zone| zone.trim() == value))
        })?;
        let has_topology = LEGACY_TOPOLOGY.iter().any(|(key, _)| node.labels.get(key).is_some());
        has_topology
            .then(|| FilterFailure::VolumeTopology { key: LEGACY_TOPOLOGY[*index].0.into() })
    }
}

#[derive(Clone, Copy, Default)]
struct Users {
    all: u32,
    bound: u32,
}

#[derive(Clone)]
pub struct Volumes<'a> {
    cluster: &'a Cluster,
    users: OnceCell<FxHashMap<ObjectKey, Users>>,
}

impl<'a> Volumes<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, users: OnceCell::new() }
    }

    pub fn needs(&self, pod: &Pod) -> VolumeNeeds {
        let mut needs = VolumeNeeds::default();
        for name in distinct(&pod.claims) {
            let key = pod.key.sibling(name);
            if self.add_claim(pod, &key, &mut needs).is_none() {
                needs.unusable.get_or_insert(name.clone());
            }
            needs.attachments.extend(self.attachment(key));
        }
        needs.unbound_claims.sort_by_key(|claim| claim.bytes);
        needs
    }

    pub fn attachments(&self, pod: &Pod) -> impl Iterator<Item = Attachment> {
        distinct(&pod.claims).filter_map(|name| self.attachment(pod.key.sibling(name)))
    }

    fn add_claim(&self, pod: &Pod, key: &ObjectKey, needs: &mut VolumeNeeds) -> Option<()> {
        let claim = self.claim(key).filter(|claim| !claim.deleting)?;
        let exclusive = claim.access_modes.iter().any(|mode| mode == "ReadWriteOncePod");
        if exclusive && self.users(key).bound > pod.node().is_some().into() {
            return None;
        }
        if exclusive && self.users(key).all > 1 {
            needs
                .places
                .extend(self.nominated_users(pod, key).map(|node| vec![on(Operator::NotIn, node)]));
        }
        let Some(volume) = &claim.volume else {
            needs.unbound = true;
            needs.unbound_claims.push(self.unbound_claim(claim)?);
            return Some(());
        };
        let volume = self.volume(volume)?;
        let labelled = LEGACY_TOPOLOGY.iter().enumerate();
        needs.legacy.extend(
            labelled.filter_map(|(i, (key, _))| Some((i, volume.labels.get(key)?.clone()))),
        );
        if !volume.affinity.is_empty() {
            needs.places.push(volume.affinity.clone());
        }
        Some(())
    }

    /// The nodes on which a nominee that outranks the pod has the claim reserved.
    fn nominated_users(&self, pod: &Pod, claim: &ObjectKey) -> impl Iterator<Item = &NodeName> {
        self.cluster.unbound.values().map(|waiting| &waiting.pod).filter_map(|other| {
            let Placement::Nominated(node) = &other.placement else { return None };
            let mounts =
                other.key.namespace == claim.namespace && other.claims.contains(&claim.name);
            (mounts && other.uid != pod.uid && other.spec.priority >= pod.spec.priority)
                .then_some(node)
        })
    }

    /// `None` if the claim can get a volume on no node.
    fn unbound_claim(&self, claim: &Claim) -> Option<UnboundClaim> {
        let class = self.class(claim).filter(|class| class.waits_for_pod)?;
        let anywhere = claim.selected_node.as_ref().map(|node| on(Operator::In, node));
        let provisionable = class.provisioner.is_some().then(|| {
            let within = |labels: &Selector| NodeTerm {
                labels: labels.clone(),
                ..anywhere.clone().unwrap_or_default()
            };
            match class.topologies.as_slice() {
                [] => anywhere.iter().cloned().collect(),
                allowed => allowed.iter().map(within).collect(),
            }
        });
        let mut free = vec![];
        for (key, object) in self.cluster.objects_of(Kind::PersistentVolume, None) {
            if let Object::Volume(volume) = object
                && claim.selected_node.is_none()
                && suits(volume, claim)
            {
                free.push((&key.name, volume));
            }
        }
        free.sort_by_key(|(_, volume)| volume.bytes);
        let free: Vec<_> = free
            .into_iter()
            .map(|(name, volume)| (name.clone(), volume.affinity.clone()))
            .collect();
        (provisionable.is_some() || !free.is_empty()).then_some(UnboundClaim {
            bytes: claim.bytes,
            free,
            provisionable,
            capacity: self.capacity(claim, class),
        })
    }

    fn capacity(
        &self,
        claim: &Claim,
        class: &StorageClass,
    ) -> Option<(Text, Vec<StorageCapacity>)> {
        let name = claim.class.clone()?;
        let driver = ObjectKey::global(class.provisioner.clone()?);
        let is_published = self.cluster.object(Kind::CsiDriver, driver)
            == Some(&Object::CsiDriver { publishes_capacity: true });
        if !is_published || claim.bytes == 0 {
            return None;
        }
        let all = self.cluster.objects_of(Kind::CsiStorageCapacity, None);
        let of_class = all.filter_map(|(_, object)| match object {
            Object::StorageCapacity(capacity) if capacity.class == name => Some(capacity.clone()),
            _ => None,
        });
        let published = of_class.collect();
        Some((name, published))
    }

    fn attachment(&self, key: ObjectKey) -> Option<Attachment> {
        let claim = self.claim(&key)?;
        let driver = match claim.volume.as_ref().and_then(|name| self.volume(name)) {
            Some(volume) => volume.driver.clone()?,
            None => self.class(claim)?.provisioner.clone()?,
        };
        Some(Attachment { driver, shared: (self.users(&key).all > 1).then_some(key) })
    }

    fn users(&self, claim: &ObjectKey) -> Users {
        let all = self.users.get_or_init(|| {
            let mut all = FxHashMap::<ObjectKey, Users>::default();
            for pod in self.cluster.pods.values() {
                for name in distinct(&pod.claims) {
                    let users = all.entry(pod.key.sibling(name)).or_default();
                    users.all += 1;
                    users.bound += u32::from(pod.node().is_some());
                }
            }
            all
        });
        all.get(claim).copied().unwrap_or_default()
    }

    fn claim(&self, key: &ObjectKey) -> Option<&'a Claim> {
        match self.cluster.object(Kind::PersistentVolumeClaim, key.clone())? {
            Object::Claim(claim) => Some(claim),
            _ => None,
        }
    }

    fn volume(&self, name: &Text) -> Option<&'a Volume> {
        match self.cluster.object(Kind::PersistentVolume, ObjectKey::global(name.clone()))? {
            Object::Volume(volume) => Some(volume),
            _ => None,
        }
    }

    fn class(&self, claim: &Claim) -> Option<&'a StorageClass> {
        match self.cluster.object(Kind::StorageClass, ObjectKey::global(claim.class.clone()?))? {
            Object::StorageClass(class) => Some(class),
            _ => None,
        }
    }
}

fn on(operator: Operator, node: &NodeName) -> NodeTerm {
    let name = Requirement { operator, ..Requirement::equals("metadata.name", &**node) };
    NodeTerm { name: vec![name], ..NodeTerm::default() }
}

fn suits(volume: &Volume, claim: &Claim) -> bool {
    volume.free
        && volume.class == claim.class
        && volume.block == claim.block
        && volume.bytes >= claim.bytes
        && claim.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
        && claim.selector.matches(&volume.labels)
}

fn distinct(names: &[Text]) -> impl Iterator<Item = &Text> {
    names
        .iter()
        .enumerate()
        .filter(|(index, name)| !names[..*index].contains(name))
        .map(|(_, name)| name)
}
