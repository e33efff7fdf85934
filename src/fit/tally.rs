//! Running counts of certain pods in each domain of a topology.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{AffinityTerm, Node, Pod, PodSpec, Shared, Spread, Text};
use plimsoll_state::Cluster;
use rustc_hash::FxHashMap;

use super::{NodeIndex, node_rules, peers::Identity};

/// A value of a topology key, numbered.
pub type Domain = u32;

/// Which pods a tally counts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Counted {
    /// Those that all these terms select.
    Selected(Vec<AffinityTerm>),
    /// Those that have this anti-affinity term.
    Repelling(AffinityTerm),
    /// Those that one of a pod's spread rules selects, on the nodes that the pod may count.
    Spread { namespace: Text, spec: Shared<PodSpec>, rule: usize },
}

impl Counted {
    pub fn counts(&self, identity: &Identity, pod: &Pod, cluster: &Cluster) -> bool {
        let is_passed_over = pod.deleting.is_some() && matches!(self, Self::Spread { .. });
        !is_passed_over && self.includes(identity, &pod.spec, cluster)
    }

    /// The namespaces that hold all the bound pods it counts, where `None` is every one.
    pub fn namespaces(&self, cluster: &Cluster) -> BTreeSet<Option<Text>> {
        match self {
            Self::Selected(terms) => match terms.iter().find(|t| t.namespace_selector.is_none()) {
                Some(term) => term.namespaces.iter().cloned().map(Some).collect(),
                None => [None].into(),
            },
            Self::Repelling(term) => {
                cluster.repellers.namespaces_with(term).cloned().map(Some).collect()
            }
            Self::Spread { namespace, .. } => [Some(namespace.clone())].into(),
        }
    }

    pub fn includes(&self, identity: &Identity, spec: &PodSpec, cluster: &Cluster) -> bool {
        match self {
            Self::Selected(terms) => terms.iter().all(|term| identity.is_selected(term, cluster)),
            Self::Repelling(term) => spec.anti_affinity.contains(term),
            Self::Spread { namespace, spec, rule } => {
                identity.is_counted(&spec.spread[*rule], namespace)
            }
        }
    }
}

/// Whether a node is part of the domains over which a rule spreads a pod.
pub fn is_eligible(node: &Node, spec: &PodSpec, rule: &Spread) -> bool {
    spec.spread.iter().all(|rule| node.labels.get(&rule.topology_key).is_some())
        && !(rule.honor_node_affinity && node_rules::label_failure(node, spec).is_some())
        && !(rule.honor_taints && node_rules::untolerated(node, spec).is_some())
}

#[derive(Clone)]
pub struct Tally {
    pub counted: Counted,
    /// An index into the topologies.
    pub topology: usize,
    /// Over all domains.
    pub total: i32,
    in_domain: FxHashMap<Domain, i32>,
    evenness: Option<Evenness>,
}

/// What a spread rule needs to find its emptiest domain without a pass over all of them.
#[derive(Clone, Default)]
struct Evenness {
    on_host: FxHashMap<NodeIndex, i32>,
    eligible: Vec<bool>,
    /// How many eligible hosts each domain has.
    hosts: Vec<u32>,
    /// How many domains have each count.
    histogram: BTreeMap<i32, u32>,
}

impl Evenness {
    fn note(&mut self, count: i32, change: i32) {
        let domains = self.histogram.entry(count).or_default();
        *domains = domains.saturating_add_signed(change);
        if *domains == 0 {
            self.histogram.remove(&count);
        }
    }
}

impl Tally {
    pub fn new(counted: Counted, topology: usize) -> Self {
        let evenness = matches!(counted, Counted::Spread { .. }).then(Evenness::default);
        Self { counted, topology, total: 0, in_domain: FxHashMap::default(), evenness }
    }

    pub fn count(&self, domain: Domain) -> i32 {
        self.in_domain.get(&domain).copied().unwrap_or(0)
    }

    pub fn add(&mut self, host: NodeIndex, domain: Domain, pods: i32) {
        let before = self.count(domain);
        if let Some(evenness) = &mut self.evenness {
            *evenness.on_host.entry(host).or_default() += pods;
            if evenness.eligible.get(host.0) != Some(&true) {
                return;
            }
            evenness.note(before + pods, 1);
            evenness.note(before, -1);
        }
        self.in_domain.insert(domain, before + pods);
        self.total += pods;
    }

    /// Updates whether a host counts towards a spread rule. `node` is `None` if it was removed.
    pub fn see_host(&mut self, host: NodeIndex, domain: Domain, node: Option<&Node>) {
        let (Counted::Spread { spec, rule, .. }, Some(evenness)) =
            (&self.counted, &mut self.evenness)
        else {
            return;
        };
        let eligible = node.is_some_and(|node| is_eligible(node, spec, &spec.spread[*rule]));
        if std::mem::replace(grown_to(&mut evenness.eligible, host.0), eligible) == eligible {
            return;
        }
        let sign = if eligible { 1 } else { -1 };
        let pods = evenness.on_host.get(&host).map_or(0, |pods| pods * sign);
        let before = self.in_domain.get(&domain).copied().unwrap_or(0);
        let hosts = grown_to(&mut evenness.hosts, domain as usize);
        let had = *hosts;
        let has = hosts.saturating_add_signed(sign);
        *hosts = has;
        if has > 0 {
            evenness.note(before + pods, 1);
        }
        if had > 0 {
            evenness.note(before, -1);
        }
        if pods != 0 {
            self.in_domain.insert(domain, before + pods);
        }
    }

    pub fn has_domain(&self, domain: Domain) -> bool {
        self.evenness
            .as_ref()
            .is_some_and(|e| e.hosts.get(domain as usize).is_some_and(|&hosts| hosts > 0))
    }

    pub fn domains(&self) -> u32 {
        self.evenness.as_ref().map_or(0, |evenness| evenness.histogram.values().sum())
    }

    /// The smallest count of any domain, if `extra` pods were added to one that has `own`.
    pub fn smallest(&self, own: i32, extra: i32) -> i32 {
        let mut counts = self.evenness.iter().flat_map(|evenness| &evenness.histogram);
        match counts.next() {
            Some((&count, 1)) if count == own => {
                counts.next().map_or(own + extra, |(&next, _)| next.min(own + extra))
            }
            Some((&count, _)) => count,
            None => 0,
        }
    }
}

fn grown_to<T: Clone + Default>(values: &mut Vec<T>, index: usize) -> &mut T {
    if values.len() <= index {
        values.resize(index + 1, T::default());
    }
    &mut values[index]
}
