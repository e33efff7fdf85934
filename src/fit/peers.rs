//! Pods as affinity and spread rules see them: a namespace and the labels that some rule reads.

use plimsoll_model::{
    AffinityTerm, Kind, Labels, Object, ObjectKey, Pod, PodSpec, Shared, Spread, Text,
};
use plimsoll_state::{Cluster, Repellers};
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

    /// Whether a spread rule counts this pod. As in kube-scheduler, an empty selector counts none.
    pub fn is_counted(&self, rule: &Spread, namespace: &Text) -> bool {
        self.namespace == *namespace
            && !rule.selector.0.is_empty()
            && rule.selector.matches(&self.labels)
    }
}

/// Collects the label keys that some affinity or spread rule reads. Pods that differ only in other
/// labels, such as a StatefulSet's pod name, can then share a pod class.
#[derive(Clone, Default)]
pub struct LabelFilter {
    has_rules: bool,
    specs: FxHashSet<Shared<PodSpec>>,
    keys: FxHashSet<Text>,
    filtered: FxHashMap<Labels, Labels>,
    /// The distinct anti-affinity terms of the specs that it has learned.
    pub anti_affinity_terms: Vec<AffinityTerm>,
    known_anti_affinity_terms: FxHashSet<AffinityTerm>,
}

impl LabelFilter {
    pub fn new(bound: &Repellers) -> Self {
        let keys = bound.label_keys().cloned().collect();
        Self { has_rules: !bound.is_empty(), keys, ..Self::default() }
    }

    pub fn learn(&mut self, spec: &Shared<PodSpec>) {
        let plain = spec.affinity.is_empty()
            && spec.anti_affinity.is_empty()
            && spec.spread.is_empty()
            && spec.preferences.is_empty();
        if plain || self.specs.contains(spec) {
            return;
        }
        self.specs.insert(spec.clone());
        self.has_rules = true;
        self.keys.extend(spec.label_keys_read().cloned());
        for term in &spec.anti_affinity {
            if self.known_anti_affinity_terms.insert(term.clone()) {
                self.anti_affinity_terms.push(term.clone());
            }
        }
    }

    pub fn identity(&mut self, pod: &Pod) -> Identity {
        if !self.has_rules {
            return Identity::default();
        }
        let labels = self.filtered.get(&pod.labels).cloned().unwrap_or_else(|| {
            let labels = pod.labels.filtered(|key| self.keys.contains(key));
            self.filtered.insert(pod.labels.clone(), labels.clone());
            labels
        });
        Identity { namespace: pod.key.namespace.clone(), labels }
    }
}
