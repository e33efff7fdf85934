//! Turns preferences into requirements, so that the scheduler's filters can tell where they are met.

use std::{collections::BTreeSet, sync::Arc};

use plimsoll_fit::{NodeIndex, PodClassId, admits};
use plimsoll_model::{HOSTNAME_LABEL, Node, NodeTerm, Pod, PodSpec, PreferredRule, Spread, Text};

use super::{Placed, SchedulingSimulation};

/// There is no end to the nodes that could be bought, so a spread over nodes asks for this many.
const SPREAD_NODES: u32 = 3;

/// Adds a term to each of the alternatives of the required node affinity.
pub fn require_of_node(spec: &mut PodSpec, term: &NodeTerm) {
    if spec.node_affinity.is_empty() {
        spec.node_affinity.push(NodeTerm::default());
    }
    for required in &mut spec.node_affinity {
        required.labels.0.extend(term.labels.0.iter().cloned());
        required.name.extend(term.name.iter().cloned());
    }
}

impl SchedulingSimulation<'_> {
    /// The pod with these of its preferences required. `on_offer` are nodes that could be bought.
    pub fn requiring<'r>(
        &self,
        pod: &Pod,
        rules: impl IntoIterator<Item = &'r PreferredRule>,
        on_offer: &[&Node],
    ) -> Pod {
        let mut spec = PodSpec::clone(&pod.spec);
        // A spread is met by a single zone if there is no other, so it must name how many there can be.
        let domains = |key: &Text| {
            let open = self.open.iter().map(|&host| &**self.snapshot.node(host));
            let nodes = open.chain(on_offer.iter().copied()).filter(|n| admits(n, &pod.spec));
            nodes.filter_map(|node| node.labels.get(key)).collect::<BTreeSet<_>>().len() as u32
        };
        let widened = |rule: Spread| {
            let replicas =
                pod.workload().map_or(1, |own| self.status.state.cluster.count(&own).all);
            let min_domains = match rule.topology_key == HOSTNAME_LABEL {
                true => (replicas / rule.max_skew.max(1)).clamp(1, SPREAD_NODES),
                false => domains(&rule.topology_key),
            };
            Spread { min_domains, ..rule }
        };
        for rule in rules {
            match rule {
                PreferredRule::NodeAffinity(term) => require_of_node(&mut spec, term),
                PreferredRule::Affinity(term) => spec.affinity.push(term.clone()),
                // There are often more replicas than zones, and an even spread is then the nearest.
                PreferredRule::AntiAffinity(term)
                    if term.topology_key != HOSTNAME_LABEL
                        && term.selector.matches(&pod.labels) =>
                {
                    spec.spread.push(widened(Spread {
                        topology_key: term.topology_key.clone(),
                        selector: term.selector.clone(),
                        max_skew: 1,
                        min_domains: 1,
                        honor_node_affinity: true,
                        honor_taints: true,
                    }));
                }
                PreferredRule::AntiAffinity(term) => spec.anti_affinity.push(term.clone()),
                // Nodes that the pod may not use, such as one being drained, can take no share.
                PreferredRule::Spread(rule) => {
                    spec.spread.push(widened(Spread { honor_taints: true, ..rule.clone() }));
                }
            }
        }
        Pod { spec: spec.into(), ..pod.clone() }
    }

    /// The class of such a pod. It only answers questions, so its anti-affinity repels no other pod.
    pub fn probe(&mut self, pod: &Pod, rule: &PreferredRule, on_offer: &[&Node]) -> PodClassId {
        let strict = Arc::new(self.requiring(pod, [rule], on_offer));
        self.snapshot.class_of(&strict)
    }

    /// Whether a placed pod would pass the probe's rules on this host.
    pub fn would_meet(&mut self, probe: PodClassId, placed: &Placed, host: NodeIndex) -> bool {
        self.snapshot.place(placed.class, placed.host, -1);
        let is_met = self.snapshot.fits(probe, host);
        self.snapshot.place(placed.class, placed.host, 1);
        is_met
    }
}
