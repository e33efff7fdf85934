//! Which of the nodes that admit a pod the scheduler picks, by the default profile's weights.

use plimsoll_model::*;

use super::{Cluster, Host};

impl Cluster {
    pub(super) fn best_of<'a>(&self, pod: &Pod, feasible: &[&'a Host]) -> Option<&'a Host> {
        let crowding = default_spread(pod, feasible, self);
        let (least, most) = (*crowding.iter().min()?, *crowding.iter().max()?);
        let spread = |own: i64| if most == 0 { 100 } else { 100 * (most + least - own) / most };
        let score = |(host, crowding): &(&&Host, i64)| {
            let is_shunned = host.node.taints.iter().any(|taint| !pod.spec.tolerates(taint));
            let total = resource_score(pod, host)
                + 2 * spread(*crowding)
                + if is_shunned { 0 } else { 300 }
                + self.preference_score(pod, host);
            (total, shuffled((&pod.uid, &host.node.name)))
        };
        feasible.iter().zip(crowding).max_by_key(score).map(|(host, _)| *host)
    }

    /// Node affinity and the rules about other pods each weigh 2.
    fn preference_score(&self, pod: &Pod, host: &Host) -> i64 {
        let peers = |key: &Text, selector: &Selector| {
            let domain = host.node.labels.get(key);
            let near = self.hosts().filter(|other| other.node.labels.get(key) == domain);
            near.flat_map(|other| &other.pods).filter(|p| selector.matches(&p.labels)).count()
                as i64
        };
        let score = |preference: &Preference| match &preference.rule {
            PreferredRule::NodeAffinity(term) => {
                200 * i64::from(term.labels.matches(&host.node.labels))
            }
            PreferredRule::Affinity(term) => 200 * peers(&term.topology_key, &term.selector).min(1),
            PreferredRule::AntiAffinity(term) => {
                200 / (1 + peers(&term.topology_key, &term.selector))
            }
            PreferredRule::Spread(rule) => 200 / (1 + peers(&rule.topology_key, &rule.selector)),
        };
        pod.spec.preferences.iter().map(score).sum()
    }
}

/// Stands in for the chance by which the control plane breaks ties, and is the same in every run.
pub(super) fn shuffled(value: impl std::hash::Hash) -> u64 {
    let hash = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, value);
    fastrand::Rng::with_seed(hash).u64(..)
}

/// LeastAllocated and BalancedAllocation, which each weigh 1.
fn resource_score(pod: &Pod, host: &Host) -> i64 {
    let share = |of: fn(&Resources) -> i64| {
        let used = of(&host.requested).saturating_add(of(&pod.spec.requests));
        (used as f64 / of(&host.node.allocatable).max(1) as f64).min(1.0)
    };
    let (cpu, memory) = (share(|r| r.cpu), share(|r| r.memory));
    (100.0 - 50.0 * (cpu + memory)) as i64 + (100.0 - 50.0 * (cpu - memory).abs()) as i64
}

/// How crowded each node is with the pod's siblings. A pod with no spread rule of its own is spread
/// over nodes with a skew of 3, and over zones with one of 5.
fn default_spread(pod: &Pod, feasible: &[&Host], cluster: &Cluster) -> Vec<i64> {
    let states_one = |own: &Preference| matches!(own.rule, PreferredRule::Spread(_));
    if pod.workload().is_none()
        || !pod.spec.spread.is_empty()
        || pod.spec.preferences.iter().any(states_one)
    {
        return vec![0; feasible.len()];
    }
    let siblings = cluster.siblings(pod);
    let homes: Vec<_> =
        siblings.iter().filter_map(|sibling| cluster.host(sibling.node()?)).collect();
    let mut crowding = vec![0.0; feasible.len()];
    for (key, skew) in [(HOSTNAME_LABEL, 3.0), (ZONE_LABEL, 5.0)] {
        let mut counts = std::collections::BTreeMap::new();
        let domains: Vec<_> = feasible.iter().map(|host| host.node.labels.get(key)).collect();
        counts.extend(domains.iter().map(|&domain| (domain, 0.0)));
        let weight = (counts.len() as f64 + 2.0).ln();
        for home in &homes {
            counts.entry(home.node.labels.get(key)).and_modify(|count| *count += 1.0);
        }
        for (sum, domain) in crowding.iter_mut().zip(domains).filter(|(_, d)| d.is_some()) {
            *sum += counts[&domain] * weight + skew - 1.0;
        }
    }
    crowding.into_iter().map(|sum: f64| sum.round() as i64).collect()
}
