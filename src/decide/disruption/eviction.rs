//! Asks for evictions no faster than their budgets allow, and never for a workload's last Ready pod.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Drain, EvictionStatus, State};

use super::{
    availability::{guarded_workload, warming_workload},
    deadline,
    drainability::{budgets, grace, surged_by},
};
use crate::Output;

const RETRY_DEFAULT: Span = Span::secs(10);
/// The wait before a retry when the budget says that it would now succeed.
const RETRY_PROMPT: Span = Span::millis(500);

/// The disruptions that are asked for and not yet answered, by budget.
pub struct Evictions<'a> {
    state: &'a State,
    asked: BTreeMap<&'a ObjectKey, u32>,
    /// The pods that the watch shows Ready, though they may have been evicted.
    leaving: BTreeMap<WorkloadId, BTreeSet<&'a ObjectKey>>,
}

impl<'a> Evictions<'a> {
    pub fn new(state: &'a State) -> Self {
        let mut evictions = Self { state, asked: BTreeMap::new(), leaving: BTreeMap::new() };
        for (key, &at) in &state.cluster.evicting {
            if state.now < at + state.settings.max_pod_eviction_time {
                state.cluster.pods.get(key).into_iter().for_each(|pod| evictions.note_leaving(pod));
            }
        }
        for action in state.work.intents.values() {
            if let Action::Evict { pod, .. } = action {
                state.cluster.pods.get(&pod.key).into_iter().for_each(|pod| evictions.count(pod));
            }
        }
        evictions
    }

    fn count(&mut self, pod: &'a Pod) {
        budgets(self.state, pod).for_each(|(key, _)| *self.asked.entry(key).or_default() += 1);
    }

    fn note_leaving(&mut self, pod: &'a Pod) {
        if let Some(workload) = pod.workload().filter(|_| pod.ready) {
            self.leaving.entry(workload).or_default().insert(&pod.key);
        }
    }

    /// Whether no other replica would be Ready once the evictions so far have taken effect.
    pub fn is_last_ready(&self, pod: &Pod, terms: Terms) -> bool {
        let Some(workload) = guarded_workload(self.state, pod, terms) else { return false };
        let leaving = self.leaving.get(&workload).into_iter().flatten();
        let others = leaving.filter(|key| ***key != pod.key).count() as u32;
        self.state.cluster.count(&workload).ready <= others + 1
    }

    /// Past a budget, pods go one at a time, each once the successor of the last is Ready.
    fn may_bypass(&self, drain: &Drain, pod: &Pod, budgets: &[(&ObjectKey, &Budget)]) -> bool {
        let state = self.state;
        let mut leaving =
            pod.workload().and_then(|own| self.leaving.get(&own)).into_iter().flatten();
        drain.terms().bypasses_pdbs
            && deadline::bypass_after(state).is_some()
            && !budgets.is_empty()
            && budgets.iter().all(|(key, _)| !self.asked.contains_key(key))
            && leaving.all(|key| **key == pod.key)
            && warming_workload(state, drain).is_none()
    }

    /// Asks for a pod to go, if it has not been asked to or it is time to ask again.
    pub fn ask(&mut self, node: &NodeName, drain: &Drain, pod: &'a Pod, out: &mut Output) {
        let state = self.state;
        let last = drain.evictions.get(&pod.uid);
        if last.is_some_and(|last| !matches!(last.status, EvictionStatus::Refused(_))) {
            return;
        }
        let interval = state
            .settings
            .policy
            .node_downscaler
            .evictor
            .pod_eviction_failure_back_off_interval
            .unwrap_or(RETRY_DEFAULT);
        let surged = surged_by(state, pod, drain.terms());
        // A rolling restart is no eviction, so no budget has a say in it.
        let budgets: Vec<_> = if surged.is_some() { vec![] } else { budgets(state, pod).collect() };
        let allowed = budgets
            .iter()
            .all(|(key, budget)| budget.allowed > self.asked.get(key).copied().unwrap_or(0));
        let changed_around = |at: Timestamp| {
            let entries = budgets.iter().filter_map(|(key, _)| {
                state
                    .cluster
                    .objects
                    .get(&ObjectRef { kind: Kind::PodDisruptionBudget, key: (*key).clone() })
            });
            entries.into_iter().any(|entry| entry.changed + RETRY_PROMPT >= at)
        };
        // Only the API server knows for sure, so a budget that seems spent is still tried now and then.
        let due = match last {
            None if allowed || !pod.ready => state.now,
            None => drain.progressed + interval,
            Some(last) if allowed && changed_around(last.at) => {
                last.at + RETRY_PROMPT.min(interval)
            }
            Some(last) => last.at + interval.max(RETRY_PROMPT),
        };
        if out.due_or_requeue(due) {
            let bypass_pdb = (last.is_some() || !allowed) && self.may_bypass(drain, pod, &budgets);
            self.note_leaving(pod);
            self.count(pod);
            let node = node.clone();
            let grace_seconds = grace(state, pod).0.as_secs() as u32;
            out.emit(match surged {
                Some(deployment) => Action::Restart { node, pod: pod.into(), deployment },
                None => Action::Evict { node, pod: pod.into(), grace_seconds, bypass_pdb },
            });
        }
    }
}
