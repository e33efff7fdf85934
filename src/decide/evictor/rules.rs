//! The drain rules: which pods keep their node.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use plimsoll_event::{Blocker, DisruptionReason};
use plimsoll_model::*;
use plimsoll_state::{ObjectState, State};

/// A rollout that has not moved for this long is stuck, and no longer protects its pods.
const ROLLOUT_DEADLINE: Span = Span::minutes(10);
/// Cluster Autoscaler's allowance, on top of the grace period, for a pod to disappear.
const TERMINATION_MARGIN: Span = Span::secs(30);

/// What a drain must do about a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Nothing: it goes with its node, or should have gone long ago.
    Stays,
    /// Wait for it, until this time at the latest.
    Terminating(Timestamp),
    /// Evict it, with no new place.
    Expendable,
    /// Find it a place, and evict it.
    Mover,
}

pub fn role(state: &State, pod: &Pod) -> Role {
    match overdue_at(state, pod) {
        _ if pod.is_node_local() => Role::Stays,
        Some(overdue) if state.now >= overdue => Role::Stays,
        Some(overdue) => Role::Terminating(overdue),
        None if state.settings.is_expendable(pod) => Role::Expendable,
        None => Role::Mover,
    }
}

pub fn grace(state: &State, pod: &Pod) -> Span {
    pod.spec.grace().min(Span::secs(state.settings.max_graceful_termination_sec.into()))
}

pub fn overdue_at(state: &State, pod: &Pod) -> Option<Timestamp> {
    pod.deleting.map(|deadline| deadline + grace(state, pod) + TERMINATION_MARGIN)
}

/// The rules that hold for as long as a drain lasts. Budgets are left to the Eviction API.
pub fn blocker(state: &State, pod: &Pod, kind: DisruptionReason) -> Option<Blocker> {
    let (settings, marks) = (&state.settings, &pod.spec.marks);
    if pod.deleting.is_some() {
        return None;
    }
    if marks.safe_to_evict == Some(SafeToEvict::No) {
        return Some(Blocker::NotSafeToEvictAnnotation {});
    }
    if pod.protected_until.is_some_and(|until| state.now < until) {
        return Some(Blocker::DoNotDisrupt {});
    }
    if role(state, pod) != Role::Mover {
        return None;
    }
    if let Some(what) = pod.spec.unmodelled.clone() {
        return Some(Blocker::Unmodelled { what });
    }
    if marks.disposable && kind.is_steered() {
        return None;
    }
    let strict = settings.skip_nodes_with_custom_controller_pods;
    let kind = pod.owner.as_ref().map(|owner| owner.kind);
    if strict && kind.is_some_and(|kind| kind != OwnerKind::Custom) {
        let Some((owner, _)) = owner_of(state, pod) else {
            return Some(Blocker::ControllerNotFound {});
        };
        if is_replicated(pod) && owner.desired < settings.min_replica_count {
            return Some(Blocker::MinReplicasReached { replicas_min: settings.min_replica_count });
        }
    }
    match marks.safe_to_evict {
        Some(SafeToEvict::Yes) => return None,
        Some(SafeToEvict::OnCompletion) => return Some(Blocker::AwaitingCompletion {}),
        _ => {}
    }
    if kind.is_none_or(|kind| strict && kind == OwnerKind::Custom) {
        return Some(Blocker::NotReplicated {});
    }
    let is_system = settings.skip_nodes_with_system_pods && pod.key.namespace == "kube-system";
    let is_young = || {
        settings
            .blocking_system_pod_distruption_timeout
            .is_none_or(|age| state.now < pod.created + age)
    };
    if is_system && is_young() && budgets(state, pod).next().is_none() {
        return Some(Blocker::UnmovableKubeSystemPod {});
    }
    let volume = marks.local_volume.clone().filter(|_| settings.skip_nodes_with_local_storage)?;
    Some(Blocker::LocalStorageRequested { volume })
}

/// When a blocker ends by itself, if it does.
pub fn lapses_at(state: &State, pod: &Pod, blocker: &Blocker) -> Option<Timestamp> {
    match blocker {
        Blocker::DoNotDisrupt {} => pod.protected_until,
        Blocker::UnmovableKubeSystemPod {} => {
            state.settings.blocking_system_pod_distruption_timeout.map(|age| pod.created + age)
        }
        _ => None,
    }
}

fn is_replicated(pod: &Pod) -> bool {
    pod.owner.as_ref().is_some_and(|owner| {
        matches!(owner.kind, OwnerKind::ReplicaSet | OwnerKind::ReplicationController)
    })
}

/// The pod's controller, and when that last changed.
fn owner_of<'a>(state: &'a State, pod: &Pod) -> Option<(&'a Owner, Timestamp)> {
    let owner = pod.owner.as_ref()?;
    let id = ObjectRef { kind: owner.kind.watched()?, key: pod.key.sibling(&owner.name) };
    as_owner(state.cluster.objects.get(&id)?)
}

pub fn as_owner(entry: &ObjectState) -> Option<(&Owner, Timestamp)> {
    match &*entry.object {
        Object::Owner(owner) => Some((owner, entry.changed)),
        _ => None,
    }
}

pub fn budgets<'a>(
    state: &'a State,
    pod: &'a Pod,
) -> impl Iterator<Item = (&'a ObjectKey, &'a Budget)> {
    let all = state.cluster.objects_of(Kind::PodDisruptionBudget, Some(&pod.key.namespace));
    all.filter_map(|(key, object)| match object {
        Object::Budget(budget) if budget.selector.matches(&pod.labels) => Some((key, budget)),
        _ => None,
    })
}

/// The Deployment to roll, if the pod is its only replica and is to be moved with no downtime.
pub fn surged_by(state: &State, pod: &Pod, kind: DisruptionReason) -> Option<ObjectKey> {
    let wanted =
        state.settings.policy.node_downscaler.evictor.surge_single_replicas && kind.is_steered();
    if !wanted || !state.cluster.rights.restart_deployments || !pod.claims.is_empty() {
        return None;
    }
    let (owner, _) = owner_of(state, pod).filter(|(owner, _)| owner.desired == 1)?;
    owner.deployment.as_ref().map(|name| pod.key.sibling(name))
}

/// The further rules for choosing a node to drain.
pub struct DrainabilityRules<'a> {
    state: &'a State,
    deployments: OnceCell<BTreeMap<ObjectKey, Revisions>>,
    /// The owners that have a pod which is not ready yet.
    warming: OnceCell<BTreeSet<ObjectKey>>,
}

/// A Deployment's ReplicaSets.
#[derive(Default)]
struct Revisions {
    /// How many want pods.
    live: u32,
    changed: Timestamp,
    /// When one last came to want none.
    retired: Option<Timestamp>,
}

impl<'a> DrainabilityRules<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, deployments: OnceCell::new(), warming: OnceCell::new() }
    }

    /// The blocker, with the time at which it may have passed.
    pub fn against(
        &self,
        pod: &Pod,
        kind: DisruptionReason,
    ) -> Option<(Blocker, Option<Timestamp>)> {
        let state = self.state;
        if let Some(blocker) = blocker(state, pod, kind) {
            return Some((blocker.clone(), lapses_at(state, pod, &blocker)));
        }
        if role(state, pod) != Role::Mover || kind == DisruptionReason::Unready {
            return None;
        }
        let owner = owner_of(state, pod);
        let rolling = owner
            .and_then(|(owner, changed)| self.rollout(pod, owner, changed))
            .map(|at| at + ROLLOUT_DEADLINE);
        let compacting =
            matches!(kind, DisruptionReason::Compaction | DisruptionReason::Replacement);
        let evictor = &state.settings.policy.node_downscaler.evictor;
        let steady = compacting.then(|| {
            owner.map_or(pod.created, |(_, changed)| changed.max(pod.created))
                + evictor.cycle_interval
        });
        if let Some(until) = rolling.max(steady).filter(|&until| state.now < until) {
            return Some((Blocker::RolloutInProgress {}, Some(until)));
        }
        let redundant = is_replicated(pod) && owner.is_some_and(|(owner, _)| owner.desired > 1);
        if !compacting
            || redundant
            || pod.spec.marks.disposable
            || surged_by(state, pod, kind).is_some()
        {
            None
        } else if pod.owner.is_none() {
            Some((Blocker::NotReplicated {}, None))
        } else if !evictor.aggressive_mode {
            Some((Blocker::NeedsAggressiveMode {}, None))
        } else {
            (!pod.claims.is_empty()).then_some((Blocker::HasVolumeClaim {}, None))
        }
    }

    /// When the rollout that a pod is part of last moved.
    fn rollout(&self, pod: &Pod, owner: &Owner, changed: Timestamp) -> Option<Timestamp> {
        let Some(deployment) = &owner.deployment else { return owner.updating.then_some(changed) };
        let all = self.deployments.get_or_init(|| {
            let mut all = BTreeMap::<_, Revisions>::new();
            for (id, entry) in &self.state.cluster.objects {
                if let Some((Owner { deployment: Some(name), desired, .. }, changed)) =
                    as_owner(entry)
                {
                    let sets = all.entry(id.key.sibling(name)).or_default();
                    sets.live += u32::from(*desired > 0);
                    sets.changed = sets.changed.max(changed);
                    sets.retired = sets.retired.max((*desired == 0).then_some(changed));
                }
            }
            all
        });
        let sets = all.get(&pod.key.sibling(deployment))?;
        // The old revision is gone before the last pods of the new one are ready.
        let is_last_step =
            |at: &Timestamp| self.state.now < *at + ROLLOUT_DEADLINE && self.is_warming(pod);
        if sets.live > 1 { Some(sets.changed) } else { sets.retired.filter(is_last_step) }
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
