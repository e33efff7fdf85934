//! Pods as affinity and spread rules see them: a namespace and the labels that some rule reads.

use plimsoll_model::*;
use plimsoll_state::Cluster;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub namespace: Text,
    pub labels: Labels,
}

impl Identity {
    pub fn is_selected(&self, term: &AffinityTerm, cluster: &Cluster) -> bool {
        term.selector.matches(&self.labels)
            && (term.namespaces.contains(&self.namespace)
                || term.namespace_selector.as_ref().is_some_and(|selector| {
                    match cluster.object(Kind::Namespace, ObjectKey::global(self.namespace.clone()))
                    {
                        Some(Object::Namespace(labels)) => selector.matches(labels),
                        _ => selector.matches(&Labels::default()),
                    }
                }))
    }

    /// The scheduler counts no pod for an empty selector.
    pub fn is_counted(&self, rule: &Spread, namespace: &Text) -> bool {
        self.namespace == *namespace
            && !rule.selector.0.is_empty()
            && rule.selector.matches(&self.labels)
    }
}

/// Knows which labels matter, so that pods that differ only in others count as one shape.
#[derive(Clone, Default)]
pub struct Lens {
    specs: FxHashSet<Shared<PodSpec>>,
    keys: FxHashSet<Text>,
    focused: FxHashMap<Labels, Labels>,
    /// Every distinct anti-affinity term, in the order met.
    pub repellents: Vec<AffinityTerm>,
    known_repellents: FxHashSet<AffinityTerm>,
}

impl Lens {
    pub fn learn(&mut self, spec: &Shared<PodSpec>) {
        let plain =
            spec.affinity.is_empty() && spec.anti_affinity.is_empty() && spec.spread.is_empty();
        if plain || self.specs.contains(spec) {
            return;
        }
        self.specs.insert(spec.clone());
        let terms = spec.affinity.iter().chain(&spec.anti_affinity).map(|term| &term.selector);
        let selectors = terms.chain(spec.spread.iter().map(|rule| &rule.selector));
        self.keys.extend(selectors.flat_map(Selector::keys).cloned());
        for term in &spec.anti_affinity {
            if self.known_repellents.insert(term.clone()) {
                self.repellents.push(term.clone());
            }
        }
    }

    pub fn identity(&mut self, pod: &Pod) -> Identity {
        if self.specs.is_empty() {
            return Identity::default();
        }
        let labels = self.focused.get(&pod.labels).cloned().unwrap_or_else(|| {
            let labels = pod.labels.filtered(|key| self.keys.contains(key));
            self.focused.insert(pod.labels.clone(), labels.clone());
            labels
        });
        Identity { namespace: pod.key.namespace.clone(), labels }
    }
}
