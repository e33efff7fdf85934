//! What a pod's volume claims ask of a node.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::node_rules::{meets_any, unmet_key};
use crate::{event::Misfit, model::*, state::Cluster};

/// The labels by which old volumes name their place, each with its present spelling.
const LEGACY_TOPOLOGY: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", ZONE_LABEL),
    ("failure-domain.beta.kubernetes.io/region", REGION_LABEL),
    (ZONE_LABEL, ZONE_LABEL),
    (REGION_LABEL, REGION_LABEL),
];

/// It names no claim of the pod's own, so that the replicas of a StatefulSet have equal needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeNeeds {
    pub unusable: Option<Text>,
    /// A volume is still to be bound, which only the scheduler can do.
    pub unbound: bool,
    pub attachments: Vec<Attachment>,
    /// For each volume, terms of which one must match.
    places: Vec<Vec<NodeTerm>>,
    /// Indexes into `LEGACY_TOPOLOGY`, with the volume's value.
    legacy: Vec<(usize, Text)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attachment {
    pub driver: Text,
    /// Set when other pods mount the claim too, for it is attached to a node only once.
    pub shared: Option<ObjectKey>,
}

impl VolumeNeeds {
    pub fn topology_misfit(&self, node: &Node) -> Option<Misfit> {
        if let Some(terms) = self.places.iter().find(|terms| !meets_any(node, terms)) {
            return Some(Misfit::VolumeTopology {
                key: unmet_key(node, terms).unwrap_or(HOSTNAME_LABEL.into()),
            });
        }
        let (index, _) = self.legacy.iter().find(|(index, allowed)| {
            let (key, modern) = LEGACY_TOPOLOGY[*index];
            let value = node.labels.get(key).or_else(|| node.labels.get(modern));
            !value.is_some_and(|value| allowed.split("__").any(|zone| zone.trim() == value))
        })?;
        let has_topology = LEGACY_TOPOLOGY.iter().any(|(key, _)| node.labels.get(key).is_some());
        has_topology.then(|| Misfit::VolumeTopology { key: LEGACY_TOPOLOGY[*index].0.into() })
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
        let terms = if let Some(volume) = &claim.volume {
            let volume = self.volume(volume)?;
            let labelled = LEGACY_TOPOLOGY.iter().enumerate();
            needs.legacy.extend(
                labelled.filter_map(|(i, (key, _))| Some((i, volume.labels.get(key)?.clone()))),
            );
            volume.affinity.clone()
        } else {
            needs.unbound = true;
            self.places_to_bind(claim)?
        };
        if !terms.is_empty() {
            needs.places.push(terms);
        }
        Some(())
    }

    /// Where a volume could be made for the claim, or a free one suits it.
    fn places_to_bind(&self, claim: &Claim) -> Option<Vec<NodeTerm>> {
        let class = self.class(claim).filter(|class| class.waits_for_pod)?;
        let anywhere =
            |terms: Vec<NodeTerm>| if terms.is_empty() { vec![NodeTerm::default()] } else { terms };
        let mut terms = vec![];
        if class.provisioner.is_some() {
            let allowed = class
                .topologies
                .iter()
                .map(|labels| NodeTerm { labels: labels.clone(), name: vec![] });
            terms = anywhere(allowed.collect());
        }
        if let Some(node) = &claim.selected_node {
            terms
                .iter_mut()
                .for_each(|term| term.name.push(Requirement::equals("metadata.name", &**node)));
        } else {
            for (_, object) in self.cluster.objects_of(Kind::PersistentVolume, None) {
                if let Object::Volume(volume) = object
                    && suits(volume, claim)
                {
                    terms.extend(anywhere(volume.affinity.clone()));
                }
            }
        }
        (!terms.is_empty()).then_some(terms)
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

fn suits(volume: &Volume, claim: &Claim) -> bool {
    volume.free
        && volume.class == claim.class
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
