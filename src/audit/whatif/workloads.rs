//! The demand for pods, without the dips that the recorded evictions made in it.

use std::{collections::VecDeque, sync::Arc};

use plimsoll_event::{Action, Event, Outcome, Record};
use plimsoll_model::*;
use plimsoll_sim::{Controller, Workload};
use plimsoll_state::State;
use rustc_hash::{FxHashMap, FxHashSet};

use super::recording::{Script, Step};
use crate::{lineage::controller, phrase};

/// A new pod within this long of an eviction is the evicted one's successor.
const SUCCESSION: Span = Span::minutes(15);

/// A pod without a controller is a workload of its own, named by its uid.
type Key = (Text, Option<OwnerKind>, Text, Shared<PodSpec>);

#[derive(Default)]
pub(super) struct Workloads {
    index: FxHashMap<Key, usize>,
    all: Vec<Tracked>,
    /// For each pod, its workload and when it was last bound or deleted.
    pods: FxHashMap<Uid, (usize, Timestamp)>,
    evicted: FxHashSet<Uid>,
    daemon_sets: FxHashSet<ObjectKey>,
    /// A pod's departure is erased once a successor shows that it was evicted, not scaled in.
    script: Vec<Option<(Timestamp, Step)>>,
    with_volumes: usize,
    daemon_sets_deleted: usize,
}

struct Tracked {
    workload: Workload,
    /// Oldest first.
    live: Vec<Uid>,
    /// When evicted pods left, and their places in the script.
    owed: VecDeque<(Timestamp, usize)>,
}

impl Workloads {
    pub fn new(start: &State) -> Self {
        let mut this = Self::default();
        for (key, object) in start.cluster.objects_of(Kind::DaemonSet, None) {
            this.daemon_set(key, object, start.now);
        }
        let mut pods: Vec<_> = start.cluster.pods.values().collect();
        pods.sort_by_key(|pod| pod.created);
        pods.into_iter().for_each(|pod| this.arrive(start, pod, pod.node(), start.now));
        this
    }

    pub fn before(&mut self, state: &State, Record { at, event, .. }: &Record) {
        let known = |key| state.cluster.pods.get(key);
        match event {
            Event::PodSeen { pod } => match known(&pod.key) {
                Some(old) if old.uid == pod.uid => self.change(old, pod, *at),
                old => {
                    old.inspect(|old| self.end(old, *at));
                    self.arrive(state, pod, None, *at);
                }
            },
            Event::PodGone { pod } => {
                if let Some(pod) = known(pod) {
                    self.end(pod, *at);
                }
            }
            Event::Intent { action: Action::Evict { pod, .. } } => {
                self.evicted.insert(pod.uid.clone());
            }
            Event::Outcome { action: Action::Evict { pod, .. }, outcome, .. }
                if !matches!(outcome, Outcome::Done {} | Outcome::Unknown { .. }) =>
            {
                self.evicted.remove(&pod.uid);
            }
            Event::ObjectSeen { id, object } => self.daemon_set(&id.key, object, *at),
            Event::ObjectGone { id } if id.kind == Kind::DaemonSet => self.daemon_sets_deleted += 1,
            _ => {}
        }
    }

    pub fn finish(self, script: &mut Script, notes: &mut Vec<String>) -> Vec<Workload> {
        if self.with_volumes > 0 {
            let count = phrase::count(self.with_volumes, "workload");
            notes.push(format!("The volumes of {count} are simulated without their zones."));
        }
        if self.daemon_sets_deleted > 0 {
            let count = phrase::count(self.daemon_sets_deleted, "DaemonSet");
            notes.push(format!("The deletion of {count} is not simulated."));
        }
        script.extend(self.script.into_iter().flatten());
        self.all.into_iter().map(|tracked| tracked.workload).collect()
    }

    fn add(&mut self, workload: Workload, at: Timestamp) -> usize {
        self.with_volumes += usize::from(workload.has_volume);
        self.script.push(Some((at, Step::Add(self.all.len()))));
        self.all.push(Tracked { workload, live: vec![], owed: VecDeque::new() });
        self.all.len() - 1
    }

    fn daemon_set(&mut self, key: &ObjectKey, object: &Object, at: Timestamp) {
        let Object::DaemonSet(DaemonSet { labels, spec }) = object else { return };
        if self.daemon_sets.insert(key.clone()) {
            let blank = Workload::new(Controller::DaemonSet, &self.name(&key.namespace), 0);
            self.add(Workload { labels: labels.clone(), spec: PodSpec::clone(spec), ..blank }, at);
        }
    }

    fn name(&self, namespace: &str) -> String {
        format!("{}/workload{}", namespace.replace('/', ""), self.all.len())
    }

    fn arrive(&mut self, state: &State, pod: &Arc<Pod>, node: Option<&NodeName>, at: Timestamp) {
        if pod.is_node_local() || pod.deleting.is_some() {
            return;
        }
        let (kind, name) = controller(state, pod).unzip();
        let name = name.unwrap_or_else(|| pod.uid.0.clone());
        let key = (pod.key.namespace.clone(), kind, name, pod.spec.clone());
        let index = self.index.get(&key).copied().unwrap_or_else(|| {
            let workload = Workload::like(&self.name(&pod.key.namespace), pod);
            self.add(Workload { stops_after: Span::ZERO, ..workload }, at)
        });
        self.index.insert(key, index);
        self.pods.insert(pod.uid.clone(), (index, at));
        let Tracked { live, owed, .. } = &mut self.all[index];
        live.push(pod.uid.clone());
        owed.retain(|&(left, _)| at < left + SUCCESSION);
        match owed.pop_front() {
            Some((_, step)) => self.script[step] = None,
            None => self.script.push(Some((at, Step::Arrive(index, node.cloned())))),
        }
    }

    fn change(&mut self, old: &Pod, pod: &Pod, at: Timestamp) {
        let Some((index, since)) = self.pods.get_mut(&pod.uid) else { return };
        if old.node().is_none() {
            *since = at;
        }
        if pod.deleting.is_some() && old.deleting.is_none() {
            *since = at;
            self.leave(&pod.uid, at);
        } else if pod.ready && !old.ready && *since != Timestamp::NEVER {
            // A pod that becomes ready a second time says nothing of how long it takes to start.
            self.all[*index].workload.ready_after = at.since(*since);
            *since = Timestamp::NEVER;
        } else if old.ready && pod.deleting.is_none() {
            *since = Timestamp::NEVER;
        }
    }

    fn end(&mut self, pod: &Pod, at: Timestamp) {
        self.leave(&pod.uid, at);
        self.evicted.remove(&pod.uid);
        let tracked = self.pods.remove(&pod.uid);
        if pod.deleting.is_some()
            && let Some((index, since)) = tracked
        {
            self.all[index].workload.stops_after = at.since(since);
        }
    }

    fn leave(&mut self, uid: &Uid, at: Timestamp) {
        let Some(&(index, _)) = self.pods.get(uid) else { return };
        let Tracked { live, owed, .. } = &mut self.all[index];
        let Some(rank) = live.iter().position(|other| other == uid) else { return };
        live.remove(rank);
        if self.evicted.contains(uid) {
            owed.push_back((at, self.script.len()));
        }
        self.script.push(Some((at, Step::Leave(index, rank))));
    }
}
