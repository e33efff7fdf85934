//! Tells which pods are part of a rollout, whose surge would make a drain's plan wrong.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use plimsoll_model::{ObjectKey, Owner, Pod, Span, Text, Timestamp, WorkloadId};
use plimsoll_state::State;

use super::drainability::as_owner;

pub struct Rollouts<'a> {
    state: &'a State,
    deployments: OnceCell<BTreeMap<ObjectKey, Revisions>>,
    /// The owners that have a pod which is not ready yet.
    warming: OnceCell<BTreeSet<ObjectKey>>,
    failed_newcomers: OnceCell<BTreeMap<WorkloadId, &'a Pod>>,
}

/// The ReplicaSets of a Deployment, or of another controller that rolls them.
#[derive(Default)]
struct Revisions {
    /// How many want pods.
    live: u32,
    changed: Timestamp,
    /// When one last came to want none.
    retired: Option<Timestamp>,
}

impl<'a> Rollouts<'a> {
    pub fn new(state: &'a State) -> Self {
        Self {
            state,
            deployments: OnceCell::new(),
            warming: OnceCell::new(),
            failed_newcomers: OnceCell::new(),
        }
    }

    /// A pod that has had its time and is not Ready, and is newer than any of the workload's that is.
    /// It shows that a successor would not work either.
    pub fn failed_newcomer(&self, workload: &WorkloadId) -> Option<Text> {
        let State { cluster, settings, now, .. } = self.state;
        let count = cluster.count(workload);
        if count.ready == count.all {
            return None;
        }
        let all = self.failed_newcomers.get_or_init(|| {
            // Half, so that it is known by the time that a drain gives up waiting for it.
            let patience = Span(settings.policy.node_downscaler.rollout_timeout.0 / 2);
            let running =
                || cluster.pods.values().filter(|p| p.node().is_some() && p.deleting.is_none());
            let mut newest = BTreeMap::<_, &Pod>::new();
            for pod in running().filter(|pod| !pod.ready && pod.created + patience <= *now) {
                let Some(workload) = pod.workload() else { continue };
                let known = newest.entry(workload).or_insert(pod);
                if pod.created > known.created {
                    *known = pod;
                }
            }
            for pod in running().filter(|pod| pod.ready) {
                if let Some(workload) = pod.workload()
                    && newest.get(&workload).is_some_and(|failed| failed.created <= pod.created)
                {
                    newest.remove(&workload);
                }
            }
            newest
        });
        all.get(workload).map(|pod| pod.key.name.clone())
    }

    /// When the pod's rollout counts as stuck, unless it moves again. `changed` is when its owner did.
    pub fn protects_until(
        &self,
        pod: &Pod,
        owner: &Owner,
        changed: Timestamp,
    ) -> Option<Timestamp> {
        let timeout = self.state.settings.policy.node_downscaler.rollout_timeout;
        let Some(deployment) = owner.deployment.as_ref().or(owner.parent.as_ref()) else {
            return owner.updating.then_some(changed + timeout);
        };
        let revisions = self.deployments().get(&pod.key.sibling(deployment))?;
        if revisions.live > 1 {
            return Some(revisions.changed + timeout);
        }
        // The old revision is gone before the last pods of the new one are ready.
        let until = revisions.retired? + timeout;
        (self.state.now < until && self.is_warming(pod)).then_some(until)
    }

    fn deployments(&self) -> &BTreeMap<ObjectKey, Revisions> {
        self.deployments.get_or_init(|| {
            let mut all = BTreeMap::<_, Revisions>::new();
            for (id, entry) in &self.state.cluster.objects {
                if let Some((Owner { deployment, parent, desired, .. }, changed)) = as_owner(entry)
                    && let Some(name) = deployment.as_ref().or(parent.as_ref())
                {
                    let revisions = all.entry(id.key.sibling(name)).or_default();
                    revisions.changed = revisions.changed.max(changed);
                    if *desired > 0 {
                        revisions.live += 1;
                    } else {
                        revisions.retired = revisions.retired.max(Some(changed));
                    }
                }
            }
            all
        })
    }

    fn is_warming(&self, pod: &Pod) -> bool {
        let owners = self.warming.get_or_init(|| {
            let pods = self.state.cluster.pods.values();
            let unready = pods.filter(|pod| !pod.ready && pod.deleting.is_none());
            unready.filter_map(|pod| Some(pod.key.sibling(&pod.owner.as_ref()?.name))).collect()
        });
        pod.owner.as_ref().is_some_and(|owner| owners.contains(&pod.key.sibling(&owner.name)))
    }
}
