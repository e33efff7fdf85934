//! Pod affinity, anti-affinity and topology spread.

use std::{rc::Rc, sync::Arc};

use plimsoll_event::FilterFailure;
use plimsoll_model::{Node, Pod, PodSpec, Shared, Spread, Text};
use rustc_hash::FxHashMap;

use super::{
    ClusterSnapshot, NodeIndex, PodClass, PodClassId,
    peers::Identity,
    tally::{Counted, Domain, Tally, is_eligible},
};

/// A pod class's inter-pod rules, as indexes into [`Tallies`].
#[derive(Clone, Default)]
pub(super) struct Rules {
    /// One for each affinity term.
    attracted: Vec<usize>,
    /// Its own anti-affinity terms, and those of others that select it.
    repelled: Vec<usize>,
    /// One for each spread rule.
    spread: Vec<usize>,
    /// The tallies that count this class's pods.
    feeds: Vec<usize>,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.attracted.is_empty() && self.repelled.is_empty() && self.spread.is_empty()
    }
}

#[derive(Clone)]
struct Topology {
    key: Text,
    domains: FxHashMap<Text, Domain>,
    of_host: Vec<Option<Domain>>,
}

impl Topology {
    fn add_host(&mut self, node: &Node) {
        let next = self.domains.len() as Domain;
        let value = node.labels.get(&self.key);
        self.of_host.push(value.map(|value| *self.domains.entry(value.clone()).or_insert(next)));
    }
}

/// Bound pods that no rule can tell apart, with the host of each and whether it is terminating.
struct BoundPods {
    identity: Identity,
    spec: Shared<PodSpec>,
    members: Vec<(NodeIndex, bool)>,
}

/// Everything here is built on first need, so plain pods pay for none of it.
#[derive(Clone, Default)]
pub(super) struct Tallies {
    topologies: Vec<Topology>,
    all: Vec<Tally>,
    ids: FxHashMap<(Counted, usize), usize>,
    /// By namespace, where `None` is every one.
    bound_pods: FxHashMap<Option<Text>, Rc<[BoundPods]>>,
}

impl Tallies {
    fn domain(&self, tally: usize, host: NodeIndex) -> Option<Domain> {
        self.topologies[self.all[tally].topology].of_host[host.0]
    }

    fn key(&self, tally: usize) -> Text {
        self.topologies[self.all[tally].topology].key.clone()
    }

    fn add(&mut self, tally: usize, host: NodeIndex, pods: i32) {
        if let Some(domain) = self.domain(tally, host) {
            self.all[tally].add(host, domain, pods);
        }
    }

    pub fn place(&mut self, rules: &Rules, host: NodeIndex, pods: i32) {
        rules.feeds.iter().for_each(|&tally| self.add(tally, host, pods));
    }

    pub fn add_host(&mut self, host: NodeIndex, node: &Node) {
        self.topologies.iter_mut().for_each(|topology| topology.add_host(node));
        self.see_host(host, Some(node));
    }

    pub fn pop_host(&mut self, host: NodeIndex) {
        self.see_host(host, None);
        self.topologies.iter_mut().for_each(|topology| topology.of_host.truncate(host.0));
    }

    pub fn see_host(&mut self, host: NodeIndex, node: Option<&Node>) {
        for tally in &mut self.all {
            if let Some(domain) = self.topologies[tally.topology].of_host[host.0] {
                tally.see_host(host, domain, node);
            }
        }
    }
}

impl ClusterSnapshot<'_> {
    pub(super) fn rules_for(&mut self, pod: &Pod, identity: &Identity) -> Rules {
        let spec = &pod.spec;
        let mut rules = Rules::default();
        for term in &spec.affinity {
            rules
                .attracted
                .push(self.tally(Counted::Selected(spec.affinity.clone()), &term.topology_key));
        }
        for term in &spec.anti_affinity {
            rules
                .repelled
                .push(self.tally(Counted::Selected(vec![term.clone()]), &term.topology_key));
        }
        let of_bound_pods = self.cluster.repellers.terms_near(&identity.labels);
        let terms = of_bound_pods.chain(&self.label_filter.anti_affinity_terms);
        let mut aimed: Vec<_> =
            terms.filter(|term| identity.is_selected(term, self.cluster)).cloned().collect();
        // The key that a failure names must not depend on the order in which pods were seen.
        aimed.sort_by(|one, other| one.topology_key.cmp(&other.topology_key));
        let own = rules.repelled.len();
        for term in aimed {
            let key = term.topology_key.clone();
            let tally = self.tally(Counted::Repelling(term), &key);
            if !rules.repelled[own..].contains(&tally) {
                rules.repelled.push(tally);
            }
        }
        for (rule, spread) in spec.spread.iter().enumerate() {
            let counted =
                Counted::Spread { namespace: identity.namespace.clone(), spec: spec.clone(), rule };
            rules.spread.push(self.tally(counted, &spread.topology_key));
        }
        let feeds =
            |&tally: &usize| self.tallies.all[tally].counted.counts(identity, pod, self.cluster);
        rules.feeds = (0..self.tallies.all.len()).filter(feeds).collect();
        rules
    }

    fn tally(&mut self, counted: Counted, key: &Text) -> usize {
        let topology = self.topology(key);
        let id = self.tallies.all.len();
        let known = *self.tallies.ids.entry((counted.clone(), topology)).or_insert(id);
        if known != id {
            return known;
        }
        let is_spread = matches!(counted, Counted::Spread { .. });
        let mut tally = Tally::new(counted.clone(), topology);
        if is_spread {
            for host in self.hosts() {
                if let Some(domain) = self.tallies.topologies[topology].of_host[host.0] {
                    tally.see_host(host, domain, Some(self.node(host)));
                }
            }
        }
        self.tallies.all.push(tally);
        let namespaces = counted.namespaces(self.cluster).into_iter();
        let bound: Vec<_> = namespaces.map(|namespace| self.bound_pods(namespace)).collect();
        for alike in bound
            .iter()
            .flat_map(|pods| pods.iter())
            .filter(|c| counted.includes(&c.identity, &c.spec, self.cluster))
        {
            for &(host, _) in
                alike.members.iter().filter(|(_, terminating)| !(is_spread && *terminating))
            {
                self.tallies.add(id, host, 1);
            }
        }
        for (index, class) in self.classes.iter_mut().enumerate() {
            if counted.counts(&class.identity, &class.pod, self.cluster) {
                class.rules.feeds.push(id);
                for (host, entry) in self.hosts.iter().enumerate() {
                    if let Some(&(_, pods)) =
                        entry.changes.iter().find(|(class, _)| class.0 == index)
                    {
                        self.tallies.add(id, NodeIndex(host), pods);
                    }
                }
            }
        }
        id
    }

    fn topology(&mut self, key: &Text) -> usize {
        let all = &mut self.tallies.topologies;
        all.iter().position(|topology| topology.key == *key).unwrap_or_else(|| {
            let mut topology =
                Topology { key: key.clone(), domains: Default::default(), of_host: vec![] };
            self.hosts.iter().for_each(|host| topology.add_host(&host.node));
            all.push(topology);
            all.len() - 1
        })
    }

    fn bound_pods(&mut self, namespace: Option<Text>) -> Rc<[BoundPods]> {
        if let Some(known) = self.tallies.bound_pods.get(&namespace) {
            return known.clone();
        }
        let mut bound_pods = Vec::<BoundPods>::new();
        let mut ids = FxHashMap::default();
        for pod in self.cluster.pods_in(namespace.as_ref()) {
            let Some(host) = pod.node().and_then(|node| self.find(node)) else { continue };
            let repels = (!pod.spec.anti_affinity.is_empty()).then(|| pod.spec.clone());
            let id = ids.entry((self.label_filter.identity(pod), repels)).or_insert_with_key(
                |(identity, _)| {
                    let (identity, spec) = (identity.clone(), pod.spec.clone());
                    bound_pods.push(BoundPods { identity, spec, members: vec![] });
                    bound_pods.len() - 1
                },
            );
            bound_pods[*id].members.push((host, pod.deleting.is_some()));
        }
        self.tallies.bound_pods.entry(namespace).or_insert(bound_pods.into()).clone()
    }

    /// How many pods a tally counts among a host's nominees of equal or higher priority.
    fn nominees_in(&self, tally: usize, class: &PodClass, host: NodeIndex) -> i32 {
        let counted = |pod: &&Arc<Pod>| match &self.tallies.all[tally].counted {
            // An empty selector, which counts no bound pod, does count a nominee.
            Counted::Spread { namespace, spec, rule } => {
                pod.key.namespace == *namespace && spec.spread[*rule].selector.matches(&pod.labels)
            }
            counted => {
                let identity =
                    Identity { namespace: pod.key.namespace.clone(), labels: pod.labels.clone() };
                counted.includes(&identity, &pod.spec, self.cluster)
            }
        };
        self.hosts[host.0].nominees_over(class).filter(counted).count() as i32
    }

    pub(super) fn spread_failure(
        &self,
        class: &PodClass,
        host: NodeIndex,
    ) -> Option<FilterFailure> {
        let too_skewed = |&(rule, &id): &(&Spread, &usize)| {
            let Some(domain) = self.tallies.domain(id, host) else { return true };
            let tally = &self.tallies.all[id];
            let own = tally.count(domain);
            let extra = self.nominees_in(id, class, host);
            let smallest =
                if tally.domains() < rule.min_domains { 0 } else { tally.smallest(own, extra) };
            let itself = i32::from(rule.selector.matches(&class.identity.labels));
            i64::from(own + extra + itself - smallest) > rule.max_skew.into()
        };
        let (rule, _) = class.spec().spread.iter().zip(&class.rules.spread).find(too_skewed)?;
        Some(FilterFailure::Spread { topology_key: rule.topology_key.clone() })
    }

    pub(super) fn affinity_failure(
        &self,
        class: &PodClass,
        host: NodeIndex,
    ) -> Option<FilterFailure> {
        let tallies = &self.tallies;
        let attracted = &class.rules.attracted;
        // A pod that matches its own affinity terms may go anywhere while no other pod does.
        let first_of_its_kind = || {
            attracted
                .iter()
                .all(|&id| tallies.all[id].total == 0 && class.rules.feeds.contains(&id))
        };
        let unmet = attracted.iter().find(|&&id| {
            tallies
                .domain(id, host)
                .is_none_or(|domain| tallies.all[id].count(domain) <= 0 && !first_of_its_kind())
        })?;
        Some(FilterFailure::PodAffinity { topology_key: tallies.key(*unmet) })
    }

    pub(super) fn anti_affinity_failure(
        &self,
        class: &PodClass,
        host: NodeIndex,
    ) -> Option<FilterFailure> {
        let spec = class.spec();
        let repelled = &class.rules.repelled;
        // kube-scheduler skips InterPodAffinity, and so ignores nominated pods, unless this pod has
        // such terms or a bound pod's anti-affinity selects it.
        let heeds_nominees = || {
            !(spec.affinity.is_empty() && spec.anti_affinity.is_empty())
                || repelled.iter().any(|&id| self.tallies.all[id].total > 0)
        };
        let broken = repelled.iter().find(|&&id| {
            self.tallies.domain(id, host).is_some_and(|domain| {
                self.tallies.all[id].count(domain) > 0
                    || (self.nominees_in(id, class, host) > 0 && heeds_nominees())
            })
        })?;
        Some(FilterFailure::AntiAffinity { topology_key: self.tallies.key(*broken) })
    }

    /// The topology keys over which a pod of one class keeps a pod of another away.
    pub fn repulsions(&self, class: PodClassId, other: PodClassId) -> impl Iterator<Item = Text> {
        let feeds = &self.class(other).rules.feeds;
        self.class(class)
            .rules
            .repelled
            .iter()
            .filter(|id| feeds.contains(id))
            .map(|&id| self.tallies.key(id))
    }

    /// The topology keys of the affinity terms of one class that select the pods of another.
    pub fn attractions(&self, class: PodClassId, other: PodClassId) -> impl Iterator<Item = Text> {
        let feeds = &self.class(other).rules.feeds;
        let attracted = self.class(class).rules.attracted.iter();
        attracted.filter(|id| feeds.contains(id)).map(|&id| self.tallies.key(id))
    }

    /// Whether the class has affinity to pods of which none has a node.
    pub fn lacks_peers(&self, class: PodClassId) -> bool {
        self.class(class).rules.attracted.iter().any(|&id| self.tallies.all[id].total <= 0)
    }

    /// Whether moving one of its pods could break an affinity or a spread, its own or another's.
    pub fn is_anchored(&self, class: PodClassId) -> bool {
        let rules = &self.class(class).rules;
        let is_relied_on = |id: &usize| {
            matches!(self.tallies.all[*id].counted, Counted::Spread { .. })
                || self.classes.iter().any(|other| other.rules.attracted.contains(id))
        };
        !rules.attracted.is_empty()
            || !rules.spread.is_empty()
            || rules.feeds.iter().any(is_relied_on)
    }

    /// Whether the class's own pods count in one of its spread rules.
    pub fn spreads_itself(&self, class: PodClassId, rule: usize) -> bool {
        let rules = &self.class(class).rules;
        rules.feeds.contains(&rules.spread[rule])
    }

    /// The domains of one of a pod class's spread rules, each with its count.
    pub fn spread_counts(
        &self,
        class: PodClassId,
        rule: usize,
    ) -> std::collections::BTreeMap<Text, i32> {
        let tally = &self.tallies.all[self.class(class).rules.spread[rule]];
        let domains = self.tallies.topologies[tally.topology].domains.iter();
        let present = domains.filter(|(_, domain)| tally.has_domain(**domain));
        present.map(|(value, &domain)| (value.clone(), tally.count(domain))).collect()
    }

    /// The domain that a node would be part of, under one of a pod class's spread rules.
    pub fn spread_domain<'n>(
        &self,
        class: PodClassId,
        rule: usize,
        node: &'n Node,
    ) -> Option<&'n Text> {
        let spec = self.class(class).spec();
        let rule = &spec.spread[rule];
        if is_eligible(node, spec, rule) { node.labels.get(&rule.topology_key) } else { None }
    }
}
