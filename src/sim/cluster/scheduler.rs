//! A scheduler that filters as the real one does, and spreads.
//!
//! It shares no code with `fit`, so that a mistake there shows here as a pod left waiting.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use plimsoll_model::*;

use super::{Cluster, Host, controllers::pinned_to};

impl Cluster {
    pub(super) fn schedule(&mut self) {
        let retries = std::mem::take(&mut self.has_new_room);
        let is_due = |pod: &Pod| retries || pod.placement == Placement::Untried;
        let mut queue: Vec<_> = self.pending().filter(|pod| is_due(pod)).cloned().collect();
        queue.sort_by_key(|pod| Reverse((pod.is_daemon(), pod.spec.priority)));
        let mut refused = None;
        let mut has_bound = false;
        for pod in queue {
            if let Some(message) = self.workloads[self.pods[&pod.key].workload].def.refusal.clone()
            {
                self.edit_pod(&pod.key, |pod| {
                    pod.placement = Placement::Unschedulable;
                    pod.refusal = Some(Shared::new(message));
                });
                continue;
            }
            let shape = Some((pod.spec.clone(), pod.labels.clone()));
            let is_alike =
                pod.claims.is_empty() && !matches!(pod.placement, Placement::Nominated(_));
            let best = (shape != refused || !is_alike).then(|| self.best_node(&pod)).flatten();
            if let Some(node) = best {
                self.bind(&pod.key, &node);
                has_bound = true;
                continue;
            }
            refused = shape;
            let preempts = self.workloads[self.pods[&pod.key].workload].def.preempts;
            if !preempts || self.preempt_for(&pod).is_none() {
                self.edit_pod(&pod.key, |pod| pod.placement = Placement::Unschedulable);
            }
        }
        if has_bound {
            self.retry_the_sociable();
        }
    }

    /// A pod that gets a node can be the neighbour that another was waiting for.
    pub(super) fn retry_the_sociable(&mut self) {
        if self.pending().any(|pod| !pod.spec.spread.is_empty() || !pod.spec.affinity.is_empty()) {
            self.has_new_room = true;
            self.stir();
        }
    }

    fn best_node(&self, pod: &Pod) -> Option<NodeName> {
        let filter = self.filter(pod, None);
        let best = match pinned_to(pod) {
            Some(node) => self.host(node).filter(|host| filter.admits(host)),
            None => {
                self.best_of(pod, &self.hosts().filter(|h| filter.admits(h)).collect::<Vec<_>>())
            }
        };
        best.map(|host| host.node.name.clone())
    }

    /// The rules for one pod in this cluster, perhaps with one more node in it.
    pub(crate) fn filter<'a>(&'a self, pod: &'a Pod, extra: Option<&'a Host>) -> Filter<'a> {
        self.filter_among(pod, self.hosts().chain(extra))
    }

    /// The rules for one pod, if the cluster had these nodes.
    pub(crate) fn filter_among<'a>(
        &'a self,
        pod: &'a Pod,
        hosts: impl Iterator<Item = &'a Host> + Clone,
    ) -> Filter<'a> {
        let spread = pod.spec.spread.iter().map(|rule| skew(pod, rule, hosts.clone())).collect();
        let outranks = |other: &&Arc<Pod>| {
            matches!(other.placement, Placement::Nominated(_))
                && other.key != pod.key
                && other.spec.priority >= pod.spec.priority
        };
        let any_preempts = self.workloads().any(|def| def.preempts);
        let nominees =
            if any_preempts { self.pending().filter(outranks).collect() } else { vec![] };
        let volume = self.volume_affinity(pod);
        let mut filter = Filter {
            cluster: self,
            pod,
            repelled: vec![],
            attracted: vec![],
            spread,
            nominees,
            volume,
        };
        let any_repels = self.workloads().any(|def| !def.spec.anti_affinity.is_empty());
        if any_repels || !pod.spec.affinity.is_empty() {
            for host in hosts {
                host.pods.iter().for_each(|other| filter.meet(other, &host.node.labels));
            }
        }
        filter
    }
}

pub(crate) struct Filter<'a> {
    cluster: &'a Cluster,
    pod: &'a Pod,
    /// The domains, as keys and values, that anti-affinity closes and that affinity opens.
    repelled: Vec<(&'a Text, &'a Text)>,
    attracted: Vec<(&'a Text, &'a Text)>,
    spread: Vec<Skew<'a>>,
    /// The pods that room is being made for, and that this one must leave it to.
    nominees: Vec<&'a Arc<Pod>>,
    volume: Option<&'a NodeTerm>,
}

struct Skew<'a> {
    key: &'a Text,
    counts: BTreeMap<&'a Text, u32>,
    /// The most pods that a domain may already have.
    count_max: u32,
}

impl<'a> Filter<'a> {
    fn meet(&mut self, other: &'a Pod, node: &'a Labels) {
        let domain =
            |term: &'a AffinityTerm| Some((&term.topology_key, node.get(&term.topology_key)?));
        let own = &self.pod.spec;
        let mine = own.anti_affinity.iter().filter(|term| selects(term, other));
        let theirs = other.spec.anti_affinity.iter().filter(|term| selects(term, self.pod));
        self.repelled.extend(mine.chain(theirs).filter_map(domain));
        if own.affinity.iter().all(|term| selects(term, other)) {
            self.attracted.extend(own.affinity.iter().filter_map(domain));
        }
    }

    pub fn admits(&self, host: &Host) -> bool {
        self.has_room(host)
            && suits(&self.pod.spec, &host.node)
            && self.likes(&host.node.labels)
            && self.leaves_room_for_nominees(host)
    }

    fn leaves_room_for_nominees(&self, host: &Host) -> bool {
        let here = Placement::Nominated(host.node.name.clone());
        let mut with_them = None;
        for &nominee in self.nominees.iter().filter(|nominee| nominee.placement == here) {
            with_them.get_or_insert_with(|| host.clone()).put(nominee.clone());
        }
        with_them.is_none_or(|host| self.has_room(&host))
    }

    /// What a kubelet checks too.
    pub(super) fn has_room(&self, host: &Host) -> bool {
        let spec = &self.pod.spec;
        let node = &host.node;
        let used = &host.requested;
        let fits = |(name, wanted)| wanted <= node.allocatable.get(name) - used.get(name);
        let clashes = |port: &HostPort| {
            host.pods.iter().flat_map(|pod| &pod.spec.host_ports).any(|p| p.conflicts_with(port))
        };
        let attached = || host.pods.iter().map(|pod| pod.claims.len()).sum::<usize>();
        let volumes = self.pod.claims.len();
        spec.requests.cpu <= (node.allocatable.cpu - used.cpu).max(0)
            && spec.requests.iter().all(fits)
            && !spec.host_ports.iter().any(clashes)
            && self.cluster.has_devices_for(self.pod, host)
            && (volumes == 0
                || host.attach_limit.is_none_or(|n| attached() + volumes <= n as usize))
    }

    /// The rules that depend on the pods around it, and on its volume.
    pub(super) fn likes(&self, node: &Labels) -> bool {
        let affinity = &self.pod.spec.affinity;
        let is_first = self.attracted.is_empty() && affinity.iter().all(|t| selects(t, self.pod));
        let is_near = |term: &AffinityTerm| {
            let value = node.get(&term.topology_key);
            value.is_some_and(|v| is_first || self.attracted.contains(&(&term.topology_key, v)))
        };
        let is_even = |skew: &Skew| {
            let value = node.get(skew.key);
            value.is_some_and(|v| skew.counts.get(v).is_none_or(|count| *count <= skew.count_max))
        };
        !self.repelled.iter().any(|(key, value)| node.get(key) == Some(value))
            && self.volume.is_none_or(|term| term.labels.matches(node))
            && affinity.iter().all(is_near)
            && self.spread.iter().all(is_even)
    }
}

fn skew<'a>(pod: &Pod, rule: &'a Spread, hosts: impl Iterator<Item = &'a Host>) -> Skew<'a> {
    let mut counts = BTreeMap::new();
    for Host { node, pods, .. } in hosts {
        let is_domain = pod.spec.spread.iter().all(|r| node.labels.get(&r.topology_key).is_some())
            && (!rule.honor_node_affinity || is_selected(&pod.spec, node))
            && (!rule.honor_taints || is_tolerated(&pod.spec, node));
        if is_domain && let Some(value) = node.labels.get(&rule.topology_key) {
            let peers = pods.iter().filter(|other| {
                other.deleting.is_none()
                    && other.key.namespace == pod.key.namespace
                    && rule.selector.matches(&other.labels)
            });
            *counts.entry(value).or_insert(0) += peers.count() as u32;
        }
    }
    let has_enough_domains = counts.len() as u32 >= rule.min_domains;
    let least = if has_enough_domains { counts.values().min() } else { None };
    let itself = u32::from(rule.selector.matches(&pod.labels));
    let count_max = (least.unwrap_or(&0) + rule.max_skew).saturating_sub(itself);
    Skew { key: &rule.topology_key, counts, count_max }
}

fn selects(term: &AffinityTerm, pod: &Pod) -> bool {
    let namespace = &pod.key.namespace;
    let labels = || [("kubernetes.io/metadata.name", namespace.clone())].into_iter().collect();
    term.selector.matches(&pod.labels)
        && (term.namespaces.contains(namespace)
            || term.namespace_selector.as_ref().is_some_and(|wanted| wanted.matches(&labels())))
}

/// The rules that depend on the node alone.
pub(super) fn suits(spec: &PodSpec, node: &Node) -> bool {
    is_tolerated(spec, node) && is_selected(spec, node)
}

fn is_selected(spec: &PodSpec, node: &Node) -> bool {
    let terms = &spec.node_affinity;
    spec.node_selector.matches(&node.labels)
        && (terms.is_empty() || terms.iter().any(|term| term.matches(&node.name.0, &node.labels)))
}

fn is_tolerated(spec: &PodSpec, node: &Node) -> bool {
    node.taints.iter().all(|t| t.effect == Effect::PreferNoSchedule || spec.tolerates(t))
}
