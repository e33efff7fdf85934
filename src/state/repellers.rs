//! The anti-affinity terms of bound pods, by a label that they require.
//!
//! A new pod must be checked against all of them. This finds the few that could select it.

use std::sync::Arc;

use imbl::OrdMap;
use plimsoll_model::{AffinityTerm, Labels, Operator, Pod, PodSpec, Shared, Text};

use crate::Index;

/// A namespace, and a spec that bound pods in it have.
type Repeller = (Text, Shared<PodSpec>);
/// A label's key and value. `None` for a term that requires no value.
type Anchor = Option<(Text, Text)>;

#[derive(Clone, Debug, Default)]
pub struct Repellers {
    pods: Index<Repeller, u32>,
    by_anchor: Index<Anchor, Arc<Vec<Repeller>>>,
    /// How often their rules read each label key.
    keys: OrdMap<Text, u32>,
}

/// A pod that the term selects has one of these.
fn anchors(term: &AffinityTerm) -> Vec<Anchor> {
    match term.selector.0.iter().find(|wanted| wanted.operator == Operator::In) {
        Some(wanted) => {
            wanted.values.iter().map(|value| Some((wanted.key.clone(), value.clone()))).collect()
        }
        None => vec![None],
    }
}

impl Repellers {
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    /// Whether a bound pod in the same namespace has this pod's spec, and so its terms.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.pods.contains_key(&(pod.key.namespace.clone(), pod.spec.clone()))
    }

    /// The label keys that any rule of these pods reads.
    pub fn label_keys(&self) -> impl Iterator<Item = &Text> {
        self.keys.keys()
    }

    /// Every term that selects these labels, and some others. In no order, and with repeats.
    pub fn terms_near(&self, labels: &Labels) -> impl Iterator<Item = &AffinityTerm> {
        let anchors = labels.owned().map(Some).chain([None]);
        anchors.flat_map(|anchor| self.at(&anchor)).flat_map(|(_, spec)| &spec.anti_affinity)
    }

    /// The namespaces of the pods that have a term, unless it selects nothing. In no order, and
    /// with repeats.
    pub fn namespaces_with(&self, term: &AffinityTerm) -> impl Iterator<Item = &Text> {
        let near = anchors(term).first().map_or(&[][..], |anchor| self.at(anchor));
        near.iter().filter(|(_, spec)| spec.anti_affinity.contains(term)).map(|(name, _)| name)
    }

    fn at(&self, anchor: &Anchor) -> &[Repeller] {
        self.by_anchor.get(anchor).map_or(&[], |repellers| repellers)
    }

    pub(crate) fn add(&mut self, pod: &Pod) {
        if pod.spec.anti_affinity.is_empty() {
            return;
        }
        let repeller = (pod.key.namespace.clone(), pod.spec.clone());
        let count = self.pods.entry(repeller.clone()).or_default();
        *count += 1;
        if *count > 1 {
            return;
        }
        for anchor in pod.spec.anti_affinity.iter().flat_map(anchors) {
            let all = self.by_anchor.entry(anchor).or_insert_with(|| Vec::with_capacity(1).into());
            Arc::make_mut(all).push(repeller.clone());
        }
        pod.spec.label_keys_read().for_each(|key| *self.keys.entry(key.clone()).or_default() += 1);
    }

    pub(crate) fn remove(&mut self, pod: &Pod) {
        if pod.spec.anti_affinity.is_empty() {
            return;
        }
        let repeller = (pod.key.namespace.clone(), pod.spec.clone());
        if let Some(count @ 2..) = self.pods.get_mut(&repeller) {
            *count -= 1;
            return;
        }
        self.pods.remove(&repeller);
        for anchor in pod.spec.anti_affinity.iter().flat_map(anchors) {
            let Some(all) = self.by_anchor.get_mut(&anchor).map(Arc::make_mut) else { continue };
            all.retain(|other| *other != repeller);
            if all.is_empty() {
                self.by_anchor.remove(&anchor);
            }
        }
        for key in pod.spec.label_keys_read() {
            match self.keys.get_mut(key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.keys.remove(key)),
            }
        }
    }
}
