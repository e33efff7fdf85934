//! What a pod's ResourceClaims ask of a node.

use plimsoll_event::FilterFailure;
use plimsoll_model::{
    ClaimSource, ClaimSpec, DeviceClaim, Kind, Node, NodeTerm, Object, ObjectKey, Pod, Shared, Text,
};
use plimsoll_state::Cluster;

use super::selector;
use crate::node_rules::meets_any;

/// With the API's bound on a claim's requests, it bounds the allocator's recursion.
const CLAIMS_MAX: usize = 16;
const REQUESTS_MAX: usize = 32;

/// The names of claims that came from templates are left out, so that replicas share a pod class.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceNeeds {
    /// What keeps the pod off every node.
    pub(crate) obstacle: Option<Obstacle>,
    /// The claims that have their devices, each with the nodes that reach those.
    pub(super) allocated: Vec<(Text, Vec<NodeTerm>)>,
    pub(super) open: Vec<OpenClaim>,
}

/// A claim that is still to get its devices.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct OpenClaim {
    pub spec: Shared<ClaimSpec>,
    /// Set when other pods may name it too, and so share its devices and its node.
    pub shared: Option<ObjectKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Obstacle {
    object: Text,
    problem: Text,
}

impl Obstacle {
    fn new(kind: Kind, name: &str, problem: impl Into<Text>) -> Self {
        Self { object: format!("{kind} {name}").into(), problem: problem.into() }
    }

    pub fn failure(&self) -> FilterFailure {
        let Self { object, problem } = self.clone();
        FilterFailure::DeviceClaimUnusable { object, problem }
    }
}

impl DeviceNeeds {
    /// For a pod that has a node, this is what its successor would need.
    pub fn of(cluster: &Cluster, pod: &Pod) -> Self {
        let mut needs = Self::default();
        let sources = &pod.spec.device_claims;
        needs.obstacle = if sources.len() > CLAIMS_MAX {
            Some(Obstacle::new(Kind::Pod, "spec", format!("has more than {CLAIMS_MAX} claims")))
        } else {
            sources.iter().try_for_each(|source| needs.add(cluster, pod, source)).err()
        };
        needs
    }

    /// What a pod on this node takes beyond what the watch shows it to have been given.
    pub(super) fn unseen(cluster: &Cluster, pod: &Pod, node: Option<&Node>) -> Self {
        let mut needs = Self::default();
        for source in pod.spec.device_claims.iter().take(CLAIMS_MAX) {
            let claim = cluster.device_claim(pod, source).map(|(_, claim)| claim);
            let given = claim.and_then(|claim| claim.allocation.as_ref()).zip(node);
            if given.is_some_and(|(given, node)| meets_any(node, &given.nodes)) {
                continue;
            }
            let (kind, name) = object_of(source);
            let spec = claim.map(|claim| &claim.spec).or_else(|| template(cluster, pod, source));
            let added = spec.ok_or_else(|| Obstacle::new(kind, name, "is missing"));
            let added = added.and_then(|spec| needs.open(cluster, pod, source, spec));
            needs.obstacle = needs.obstacle.or(added.err());
        }
        needs
    }

    fn add(&mut self, cluster: &Cluster, pod: &Pod, source: &ClaimSource) -> Result<(), Obstacle> {
        let (kind, name) = object_of(source);
        let missing = || Obstacle::new(kind, name, "is missing");
        let is_successor = pod.node().is_some();
        let is_own = matches!(source, ClaimSource::Template { .. });
        let Some((claim_name, claim)) = cluster.device_claim(pod, source) else {
            let spec = template(cluster, pod, source).ok_or_else(missing)?;
            return self.open(cluster, pod, source, spec);
        };
        if is_own && is_successor {
            // The template may have been replaced or deleted since this claim was made from it.
            let unread = cluster.rights.cannot_read_claim_templates.then_some(&claim.spec);
            let spec = template(cluster, pod, source).or(unread).ok_or_else(missing)?;
            return self.open(cluster, pod, source, spec);
        }
        if claim.deleting {
            return Err(Obstacle::new(Kind::ResourceClaim, &claim_name, "is being deleted"));
        }
        match &claim.allocation {
            // Kubernetes frees a claim's devices when its last user has gone.
            Some(given) if !(is_successor && is_only_user(cluster, pod, source, claim)) => {
                self.allocated.push((claim_name, given.nodes.clone()));
                Ok(())
            }
            _ => self.open(cluster, pod, source, &claim.spec),
        }
    }

    fn open(
        &mut self,
        cluster: &Cluster,
        pod: &Pod,
        source: &ClaimSource,
        spec: &Shared<ClaimSpec>,
    ) -> Result<(), Obstacle> {
        let (kind, name) = object_of(source);
        let selectors = spec.requests.iter().flatten().flat_map(|request| &request.selectors);
        check(kind, name, spec.unmodelled.as_ref(), selectors)?;
        if spec.requests.len() > REQUESTS_MAX {
            return Err(Obstacle::new(kind, name, format!("has over {REQUESTS_MAX} requests")));
        }
        for name in spec.requests.iter().flatten().map(|request| &request.class) {
            let kind = Kind::DeviceClass;
            let Some(Object::DeviceClass(class)) =
                cluster.object(kind, ObjectKey::global(name.clone()))
            else {
                return Err(Obstacle::new(kind, name, "is missing"));
            };
            check(kind, name, class.unmodelled.as_ref(), &class.selectors)?;
        }
        let shared = (kind == Kind::ResourceClaim).then(|| pod.key.sibling(name));
        let claim = OpenClaim { spec: spec.clone(), shared };
        if claim.shared.is_none() || !self.open.contains(&claim) {
            self.open.push(claim);
        }
        Ok(())
    }

    pub(super) fn shared(&self) -> impl Iterator<Item = &ObjectKey> {
        self.open.iter().filter_map(|claim| claim.shared.as_ref())
    }
}

fn check<'s>(
    kind: Kind,
    name: &str,
    unmodelled: Option<&Text>,
    selectors: impl IntoIterator<Item = &'s Text>,
) -> Result<(), Obstacle> {
    if let Some(what) = unmodelled {
        return Err(Obstacle::new(kind, name, format!("cannot be simulated: it has {what}")));
    }
    let checked = selectors.into_iter().try_for_each(selector::check);
    checked.map_err(|cause| Obstacle::new(kind, name, format!("has a selector that {cause}")))
}

/// The object that the pod's spec names.
fn object_of(source: &ClaimSource) -> (Kind, &Text) {
    match source {
        ClaimSource::Template { template, .. } => (Kind::ResourceClaimTemplate, template),
        ClaimSource::Named(name) => (Kind::ResourceClaim, name),
    }
}

fn template<'c>(
    cluster: &'c Cluster,
    pod: &Pod,
    source: &ClaimSource,
) -> Option<&'c Shared<ClaimSpec>> {
    let ClaimSource::Template { template, .. } = source else { return None };
    match cluster.object(Kind::ResourceClaimTemplate, pod.key.sibling(template))? {
        Object::ClaimTemplate(spec) => Some(spec),
        _ => None,
    }
}

fn is_only_user(cluster: &Cluster, pod: &Pod, source: &ClaimSource, claim: &DeviceClaim) -> bool {
    let names_it = |other: &Pod| {
        other.key.namespace == pod.key.namespace && other.spec.device_claims.contains(source)
    };
    claim.users == 1 && !cluster.unbound.values().any(|waiting| names_it(&waiting.pod))
}
