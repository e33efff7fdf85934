//! The drain rules: which pods keep their node.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_event::{Blocker, KeepReason, Terms};
use plimsoll_model::{
    Budget, CORDON_TAINT, DRAIN_TAINT, Kind, Labels, Object, ObjectKey, ObjectRef, Owner,
    OwnerKind, Pod, SafeToEvict, Span, Taint, Text, Timestamp,
};
use plimsoll_state::{ObjectState, State};
use rustc_hash::FxHashMap;

use super::{
    availability::{cannot_keep_zone, guarded_workload, unready_predecessor},
    candidate::Candidate,
    method::Method,
    rollouts::Rollouts,
};
use crate::Output;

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
    pod.spec
        .grace()
        .min(Span::secs(state.settings.drain_tier(pod.spec.priority).grace_seconds.into()))
}

/// When a pod that is being deleted counts as stuck. Its deadline is by the API server's clock,
/// which ours may be ahead of, so it also gets its grace period from when we saw the deletion.
pub fn overdue_at(state: &State, pod: &Pod) -> Option<Timestamp> {
    let deadline = pod.deleting?;
    let seen = state.cluster.terminating_since(pod).unwrap_or(state.now);
    // A tier shortens only the grace period of our own evictions.
    let drain = pod.node().and_then(|node| state.work.drains.get(node));
    let mut grace = grace(state, pod);
    if !drain.is_some_and(|drain| drain.has_evicted(&pod.uid)) {
        let longest = Span::secs(state.settings.max_graceful_termination_sec.into());
        grace = grace.max(pod.spec.grace().min(longest));
    }
    Some((deadline + TERMINATION_MARGIN).max(seen) + grace)
}

/// The rules that hold for as long as a drain lasts. Budgets are left to the Eviction API.
pub fn blocker(state: &State, pod: &Pod, terms: Terms) -> Option<Blocker> {
    blocker_under(state, pod, owner_of(state, pod).map(|(owner, _)| owner), terms)
}

fn blocker_under(state: &State, pod: &Pod, owner: Option<&Owner>, terms: Terms) -> Option<Blocker> {
    let settings = &state.settings;
    let marks = &pod.spec.marks;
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
    if let Some(what) = state.cluster.unmodelled(pod) {
        return Some(Blocker::Unmodelled { what });
    }
    if marks.disposable && terms.evictor_options {
        return None;
    }
    let strict = settings.skip_nodes_with_custom_controller_pods;
    let kind = pod.owner.as_ref().map(|owner| owner.kind);
    if strict && kind.is_some_and(|kind| kind != OwnerKind::Custom) {
        let Some(owner) = owner else {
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
    match &marks.local_volume {
        Some(volume) if settings.skip_nodes_with_local_storage => {
            Some(Blocker::LocalStorageRequested { volume: volume.clone() })
        }
        _ => None,
    }
}

/// When a blocker ends by itself, if it does.
fn lapses_at(state: &State, pod: &Pod, blocker: &Blocker) -> Option<Timestamp> {
    match blocker {
        Blocker::DoNotDisrupt {} => pod.protected_until,
        Blocker::UnmovableKubeSystemPod {} => {
            state.settings.blocking_system_pod_distruption_timeout.map(|age| pod.created + age)
        }
        _ => None,
    }
}

pub fn is_replicated(pod: &Pod) -> bool {
    pod.owner.as_ref().is_some_and(|owner| {
        matches!(owner.kind, OwnerKind::ReplicaSet | OwnerKind::ReplicationController)
    })
}

/// The pod's controller, and when that last changed.
pub fn owner_of<'a>(state: &'a State, pod: &Pod) -> Option<(&'a Owner, Timestamp)> {
    as_owner(state.cluster.objects.get(&owner_id(pod)?)?)
}

pub fn owner_id(pod: &Pod) -> Option<ObjectRef> {
    let owner = pod.owner.as_ref()?;
    Some(ObjectRef { kind: owner.kind.watched()?, key: pod.key.sibling(&owner.name) })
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
pub fn surged_by(state: &State, pod: &Pod, terms: Terms) -> Option<ObjectKey> {
    let wanted = state.settings.policy.node_downscaler.evictor.surge_single_replicas
        && terms.evictor_options;
    // No room is kept for an expendable pod, so its new one might never start.
    let can_surge =
        pod.claims.is_empty() && !pod.spec.shares_devices() && !state.settings.is_expendable(pod);
    if !wanted || !can_surge || !state.cluster.rights.restart_deployments {
        return None;
    }
    let (owner, _) = owner_of(state, pod).filter(|(owner, _)| owner.desired == 1)?;
    owner.deployment.as_ref().map(|name| pod.key.sibling(name))
}

/// Fails if a drain could be started, and never be finished.
pub fn check_evictable(state: &State, pod: &Pod) -> Result<(), Blocker> {
    let tolerates = |key| pod.spec.tolerates(&Taint::no_schedule(key, ""));
    let would_return = pod.owner.is_some()
        && tolerates(DRAIN_TAINT)
        && (tolerates(CORDON_TAINT) || !state.settings.cordon_node_before_terminating);
    if would_return {
        return Err(Blocker::ToleratesDrain {});
    }
    if owner_of(state, pod).is_some_and(|(owner, _)| owner.names_node) {
        return Err(Blocker::NamesItsNode {});
    }

    Ok(())
}

/// The rules for choosing a node to drain. They go beyond those that hold while the drain lasts.
pub struct DrainabilityRules<'a> {
    state: &'a State,
    rollouts: Rollouts<'a>,
    /// The budgets that cover a namespace's pods with these labels, which replicas share.
    covering: FxHashMap<(&'a Text, &'a Labels), Vec<(&'a ObjectKey, &'a Budget)>>,
}

impl<'a> DrainabilityRules<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, rollouts: Rollouts::new(state), covering: FxHashMap::default() }
    }

    /// Fails on the first pod that keeps the node from this method.
    pub fn check_pods(
        &mut self,
        candidate: &mut Candidate<'a>,
        method: &dyn Method,
        out: &mut Output,
    ) -> Result<(), KeepReason> {
        let (state, terms) = (self.state, method.terms_for(candidate));
        let blocked = |pod: &Pod, blocker| KeepReason::Blocked { pod: pod.key.clone(), blocker };
        // A rule that will last is named before one that may pass.
        for pod in candidate.pods() {
            self.check_pod(pod, method, out).map_err(|blocker| blocked(pod, blocker))?;
        }
        for &pod in candidate.expendable.iter().chain(&candidate.movers) {
            let covering = self.covering.entry((&pod.key.namespace, &pod.labels));
            let covering = covering.or_insert_with(|| budgets(state, pod).collect());
            if covering.len() > 1 && !terms.bypasses_pdbs && surged_by(state, pod, terms).is_none()
            {
                let budgets = covering.iter().map(|(key, _)| key.name.clone()).collect();
                return Err(blocked(pod, Blocker::SeveralBudgets { budgets }));
            }
            candidate.budgets.extend(covering.iter().map(|&(key, budget)| (&**pod, key, budget)));
        }
        for pod in &candidate.movers {
            self.check_siblings(pod, terms).map_err(|blocker| blocked(pod, blocker))?;
            if cannot_keep_zone(state, pod, terms) {
                return Err(KeepReason::FewerZones { pod: pod.key.clone() });
            }
        }
        PdbTracker::default().check(candidate, terms)
    }

    /// Every pod that keeps the node until someone acts, and one pod for each spent budget.
    pub fn lasting_blockers(&mut self, candidate: &Candidate<'a>, terms: Terms) -> Vec<KeepReason> {
        let state = self.state;
        let blocked = |pod: &Pod, blocker| KeepReason::Blocked { pod: pod.key.clone(), blocker };
        let rules = candidate.pods().iter();
        let mut found: Vec<_> =
            rules.filter_map(|pod| Some(blocked(pod, blocker(state, pod, terms)?))).collect();
        let mut alone = Candidate { movers: vec![], expendable: vec![], ..candidate.clone() };
        let mut spent = vec![];
        for &pod in candidate.expendable.iter().chain(&candidate.movers) {
            found.extend(check_evictable(state, pod).err().map(|blocker| blocked(pod, blocker)));
            let covering = self.covering.entry((&pod.key.namespace, &pod.labels));
            match covering.or_insert_with(|| budgets(state, pod).collect())[..] {
                [(key, budget)] if !spent.contains(&key) => {
                    alone.budgets = vec![(&**pod, key, budget)];
                    if let Err(reason) = PdbTracker::default().check(&alone, terms) {
                        found.push(reason);
                        spent.push(key);
                    }
                }
                ref all if all.len() > 1 && surged_by(state, pod, terms).is_none() => {
                    let budgets = all.iter().map(|(key, _)| key.name.clone()).collect();
                    found.push(blocked(pod, Blocker::SeveralBudgets { budgets }));
                }
                _ => {}
            }
        }
        found
    }

    /// Fails if evicting the pod would leave its workload with fewer Ready pods for good, or none.
    fn check_siblings(&self, pod: &Pod, terms: Terms) -> Result<(), Blocker> {
        let Some(workload) = guarded_workload(self.state, pod, terms) else { return Ok(()) };
        if self.state.cluster.count(&workload).ready <= 1 {
            return Err(Blocker::LastReadyPod {});
        }
        let sibling = unready_predecessor(self.state, pod, &workload)
            .or_else(|| self.rollouts.failed_newcomer(&workload));
        sibling.map_or(Ok(()), |sibling| Err(Blocker::SiblingNotReady { sibling }))
    }

    fn check_pod(&self, pod: &Pod, method: &dyn Method, out: &mut Output) -> Result<(), Blocker> {
        let state = self.state;
        let terms = method.terms();
        let owner = owner_of(state, pod);
        if let Some(blocker) = blocker_under(state, pod, owner.map(|(owner, _)| owner), terms) {
            if let Some(end) = lapses_at(state, pod, &blocker) {
                out.requeue_at(end);
            }
            return Err(blocker);
        }
        let role = role(state, pod);
        if matches!(role, Role::Mover | Role::Expendable) {
            check_evictable(state, pod)?;
        }
        if role != Role::Mover || terms.node_is_down {
            return Ok(());
        }
        if let Some(until) =
            owner.and_then(|(owner, changed)| self.rollouts.protects_until(pod, owner, changed))
            && !out.due_or_requeue(until)
        {
            return Err(Blocker::RolloutInProgress {});
        }
        method.check_pod(state, pod, owner.map(|(owner, _)| owner))
    }
}

/// The disruptions that nodes already chosen will use up, by budget.
#[derive(Default)]
pub struct PdbTracker<'a>(BTreeMap<&'a ObjectKey, u32>);

impl<'a> PdbTracker<'a> {
    /// Fails on the first pod whose budget would stop the drain.
    pub fn check(&self, candidate: &Candidate<'a>, terms: Terms) -> Result<(), KeepReason> {
        let state = candidate.state;
        let evictor = &state.settings.policy.node_downscaler.evictor;
        if terms.bypasses_pdbs || (terms.evictor_options && evictor.ignore_pod_disruption_budgets) {
            return Ok(());
        }
        // A mover's successor gives its disruption back, so one is enough for any number of them.
        // An expendable pod's successor may find no room, so each keeps the one that it takes.
        let mut kept = BTreeMap::<_, u32>::new();
        for &(pod, key, budget) in &candidate.budgets {
            if (budget.spares_unready && !pod.ready) || surged_by(state, pod, terms).is_some() {
                continue;
            }
            let taken = self.0.get(key).copied().unwrap_or(0);
            let kept = kept.entry(key).or_insert(taken);
            if budget.allowed <= *kept && budget.allowed > *kept - taken {
                return Err(KeepReason::PdbTaken { budget: key.name.clone() });
            }
            if budget.allowed <= *kept {
                let blocker = Blocker::NotEnoughPdb { budget: key.name.clone() };
                return Err(KeepReason::Blocked { pod: pod.key.clone(), blocker });
            }
            *kept += u32::from(state.settings.is_expendable(pod));
        }
        Ok(())
    }

    pub fn spend(&mut self, state: &'a State, pods: &[&'a Arc<Pod>]) {
        for pod in pods {
            for (key, _) in budgets(state, pod) {
                *self.0.entry(key).or_default() += 1;
            }
        }
    }
}
