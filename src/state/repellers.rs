//! The anti-affinity terms of bound pods, by a label that they require.
//!
//! A new pod must be checked against all of them. This finds the few that could select it.

use std::sync::Arc;

use imbl::OrdMap;
use plimsoll_model::{AffinityTerm, Labels, Operator, Pod, PodSpec, Shared, Text};

/// A label's key and value. `None` for a term that requires no value.
type Anchor = Option<(Text, Text)>;

/// The bound pods of one namespace that have one spec.
#[derive(Clone, Debug)]
struct Repeller {
    namespace: Text,
    spec: Shared<PodSpec>,
    pods: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Repellers {
    by_anchor: OrdMap<Anchor, Arc<Vec<Repeller>>>,
    /// How many repellers have a rule that reads each label key.
    keys: OrdMap<Text, u32>,
}

/// A pod that the term selects has one of these. There is at least one.
fn anchors(term: &AffinityTerm) -> Vec<Anchor> {
    let mut required = term.selector.0.iter();
    match required.find(|wanted| wanted.operator == Operator::In && !wanted.values.is_empty()) {
        Some(wanted) => {
            wanted.values.iter().map(|value| Some((wanted.key.clone(), value.clone()))).collect()
        }
        None => vec![None],
    }
}

impl Repeller {
    fn includes(&self, pod: &Pod) -> bool {
        self.spec == pod.spec && self.namespace == pod.key.namespace
    }
}

impl Repellers {
    pub fn is_empty(&self) -> bool {
        self.by_anchor.is_empty()
    }

    /// Whether a bound pod in the same namespace has this pod's spec, and so its terms.
    pub fn covers(&self, pod: &Pod) -> bool {
        let first = pod.spec.anti_affinity.first();
        first.is_some_and(|term| self.at(&anchors(term)[0]).iter().any(|one| one.includes(pod)))
    }

    /// The label keys that any rule of these pods reads.
    pub fn label_keys(&self) -> impl Iterator<Item = &Text> {
        self.keys.keys()
    }

    /// Every term that selects these labels, and some others. In no order, and with repeats.
    pub fn terms_near(&self, labels: &Labels) -> impl Iterator<Item = &AffinityTerm> {
        let anchors = labels.owned().map(Some).chain([None]);
        anchors.flat_map(|anchor| self.at(&anchor)).flat_map(|one| &one.spec.anti_affinity)
    }

    /// The namespaces of the pods that have a term. In no order, and with repeats.
    pub fn namespaces_with(&self, term: &AffinityTerm) -> impl Iterator<Item = &Text> {
        let near = self.at(&anchors(term)[0]).iter();
        near.filter(|one| one.spec.anti_affinity.contains(term)).map(|one| &one.namespace)
    }

    fn at(&self, anchor: &Anchor) -> &[Repeller] {
        self.by_anchor.get(anchor).map_or(&[], |repellers| repellers)
    }

    pub(crate) fn add(&mut self, pod: &Pod) {
        for anchor in pod.spec.anti_affinity.iter().flat_map(anchors) {
            let all = self.by_anchor.entry(anchor).or_insert_with(|| Vec::with_capacity(1).into());
            let all = Arc::make_mut(all);
            if let Some(known) = all.iter_mut().find(|one| one.includes(pod)) {
                known.pods += 1;
                continue;
            }
            all.push(Repeller {
                namespace: pod.key.namespace.clone(),
                spec: pod.spec.clone(),
                pods: 1,
            });
            pod.spec
                .label_keys_read()
                .for_each(|key| *self.keys.entry(key.clone()).or_default() += 1);
        }
    }

    pub(crate) fn remove(&mut self, pod: &Pod) {
        for anchor in pod.spec.anti_affinity.iter().flat_map(anchors) {
            let Some(all) = self.by_anchor.get_mut(&anchor).map(Arc::make_mut) else { continue };
            let Some(index) = all.iter().position(|one| one.includes(pod)) else { continue };
            all[index].pods -= 1;
            if all[index].pods > 0 {
                continue;
            }
            all.swap_remove(index);
            if all.is_empty() {
                self.by_anchor.remove(&anchor);
            }
            for key in pod.spec.label_keys_read() {
                match self.keys.get_mut(key) {
                    Some(count @ 2..) => *count -= 1,
                    _ => drop(self.keys.remove(key)),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_model::{ObjectKey, Selector};

    use super::*;

    #[test]
    fn a_term_is_found_by_its_label_until_its_last_pod_has_gone() {
        let term = |selector| AffinityTerm { selector, ..Default::default() };
        let terms = vec![term(Selector::equals("app", "web")); 2];
        let pod = |namespace: &str, anti_affinity| Pod {
            key: ObjectKey::new(namespace, "pod"),
            spec: Shared::new(PodSpec { anti_affinity, ..Default::default() }),
            ..Default::default()
        };
        let (web, shy) = (pod("a", terms.clone()), pod("b", vec![term(Selector::default())]));
        let mut repellers = Repellers::default();
        [&web, &web, &shy].into_iter().for_each(|pod| repellers.add(pod));
        let near = |repellers: &Repellers, app| {
            repellers.terms_near(&[("app", app)].into_iter().collect()).count()
        };
        assert_eq!((near(&repellers, "web"), near(&repellers, "db")), (3, 1));
        assert!(repellers.namespaces_with(&terms[0]).eq(["a"].iter()));

        repellers.remove(&web);
        assert!(repellers.covers(&web) && repellers.label_keys().eq(["app"].iter()));
        [&web, &shy].into_iter().for_each(|pod| repellers.remove(pod));
        assert!(repellers.is_empty() && repellers.label_keys().next().is_none());
    }
}
