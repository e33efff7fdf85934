//! Lets a past state share with the present one whatever has not changed since.
//!
//! Otherwise each question about the past would hold a second copy of the cluster. serde has no way
//! to hand a value down to a field, so the present is lent to the thread.

use std::{cell::RefCell, collections::VecDeque, fmt, sync::Arc};

use imbl::OrdMap;
use plimsoll_event::Event;
use plimsoll_model::{Object, ObjectKey, ObjectRef, Pod};
use serde::{
    Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};

use crate::{Cluster, ObjectState, State};

const RECENT_MAX: usize = 32;

thread_local! {
    static RECENT: RefCell<VecDeque<Arc<Object>>> = const { RefCell::new(VecDeque::new()) };
    static PRESENT: RefCell<Option<Cluster>> = const { RefCell::new(None) };
}

struct Loan(Option<Cluster>);

impl Drop for Loan {
    fn drop(&mut self) {
        PRESENT.set(self.0.take());
    }
}

impl State {
    /// The states that `rebuild` decodes and folds share with this one. Their values are the same.
    pub fn lend<T>(&self, rebuild: impl FnOnce() -> T) -> T {
        let _loan = Loan(PRESENT.replace(Some(self.cluster.clone())));
        rebuild()
    }
}

/// Swaps what an event holds for its equal in the state that is lent, if there is one.
pub fn share_with_present(event: &mut Event) {
    fn share<T: PartialEq>(own: &mut Arc<T>, theirs: Option<&Arc<T>>) {
        if let Some(theirs) = theirs.filter(|theirs| **theirs == *own) {
            own.clone_from(theirs);
        }
    }
    PRESENT.with_borrow(|present| match (event, present) {
        (Event::PodSeen { pod }, Some(present)) => share(pod, present.pods.get(&pod.key)),
        (Event::ObjectSeen { id, object }, Some(present)) => {
            share(object, present.objects.get(id).map(|entry| &entry.object));
        }
        _ => {}
    });
}

/// An equal object that was seen lately, or else this one. Most volumes, CSINodes and owners are
/// like many others.
pub(crate) fn deduplicated(object: &Arc<Object>) -> Arc<Object> {
    RECENT.with_borrow_mut(|recent| {
        let known = recent.iter().position(|known| known == object);
        let object = known.and_then(|index| recent.remove(index)).unwrap_or_else(|| object.clone());
        recent.push_front(object.clone());
        recent.truncate(RECENT_MAX);
        object
    })
}

/// Changes a map until it holds the entries that `next` gives, in the order of their keys.
fn overlay<K: Ord + Clone, V: PartialEq + Clone, E>(
    old: Option<OrdMap<K, V>>,
    mut next: impl FnMut() -> Result<Option<(K, V)>, E>,
) -> Result<OrdMap<K, V>, E> {
    let old = old.unwrap_or_default();
    let mut map = old.clone();
    let mut rest = old.iter().peekable();
    while let Some((key, value)) = next()? {
        while let Some((gone, _)) = rest.next_if(|(other, _)| **other < key) {
            map.remove(gone);
        }
        if rest.next_if(|(other, _)| **other == key).is_none_or(|(_, known)| *known != value) {
            map.insert(key, value);
        }
    }
    rest.for_each(|(gone, _)| drop(map.remove(gone)));
    Ok(map)
}

type Pods = OrdMap<ObjectKey, Arc<Pod>>;
type Objects = OrdMap<ObjectRef, ObjectState>;

/// Pods carry their own keys, so a snapshot lists them.
pub(crate) fn serialize_pods<S: serde::Serializer>(pods: &Pods, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(pods.values())
}

pub(crate) fn deserialize_pods<'de, D: Deserializer<'de>>(from: D) -> Result<Pods, D::Error> {
    struct List;
    impl<'de> Visitor<'de> for List {
        type Value = Pods;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of pods")
        }
        fn visit_seq<A: SeqAccess<'de>>(self, mut pods: A) -> Result<Pods, A::Error> {
            let old = PRESENT.with_borrow(|present| Some(present.as_ref()?.pods.clone()));
            overlay(old, || Ok(pods.next_element::<Arc<Pod>>()?.map(|pod| (pod.key.clone(), pod))))
        }
    }
    from.deserialize_seq(List)
}

pub(crate) fn deserialize_objects<'de, D: Deserializer<'de>>(from: D) -> Result<Objects, D::Error> {
    struct Map;
    impl<'de> Visitor<'de> for Map {
        type Value = Objects;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map of objects")
        }
        fn visit_map<A: MapAccess<'de>>(self, mut objects: A) -> Result<Objects, A::Error> {
            let old = PRESENT.with_borrow(|present| Some(present.as_ref()?.objects.clone()));
            let shared = |(id, entry): (_, ObjectState)| {
                (id, ObjectState { object: deduplicated(&entry.object), ..entry })
            };
            overlay(old, || Ok(objects.next_entry()?.map(shared)))
        }
    }
    from.deserialize_map(Map)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overlay_has_the_new_entries_and_keeps_the_old_values_that_are_equal() {
        let entries = |pairs: &[(u8, u8)]| -> Vec<_> {
            pairs.iter().map(|&(key, value)| (key, Arc::new(value))).collect()
        };
        let old: OrdMap<u8, Arc<u8>> = entries(&[(1, 1), (2, 2), (4, 4), (6, 6)]).into();
        let wanted = entries(&[(0, 0), (2, 2), (4, 5), (5, 5)]);
        let mut next = wanted.iter().cloned();
        let map = overlay(Some(old.clone()), || Ok::<_, ()>(next.next())).unwrap();
        assert!(Arc::ptr_eq(&map[&2], &old[&2]));
        assert_eq!(map.into_iter().collect::<Vec<_>>(), wanted);
    }
}
