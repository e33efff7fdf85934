//! Which workload a pod belongs to, how many pods each has, and what they are like.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_event::Event;
use plimsoll_model::*;
use plimsoll_state::State;

use crate::Output;

/// What the API server's generated names end in.
const GENERATED_LETTERS: &str = "bcdfghjklmnpqrstvwxz";
const GENERATED_LENGTH: usize = 5;
/// A pod's name starts with its controller's, cut short if that is long.
const NAME_PREFIX_CHARS: usize = 40;

#[derive(Clone, Copy, Default)]
pub struct Replicas {
    /// Those that exist and are not being deleted.
    pub pods: u32,
    /// Also those that its controllers have yet to create, so an eviction does not change it.
    pub wanted: u32,
}

pub type Census = BTreeMap<WorkloadRef, Replicas>;

/// It takes a pass over the controllers, and none over the pods.
pub fn census(state: &State) -> Census {
    let cluster = &state.cluster;
    let mut census = Census::new();
    let mut add = |namespace: &Text, owner: &OwnerRef, pods: u32, wanted: u32| {
        if let Some(workload) = workload_of(state, namespace, owner) {
            let all = census.entry(workload).or_default();
            all.pods = all.pods.saturating_add(pods);
            all.wanted = all.wanted.saturating_add(wanted);
        }
    };
    for ((namespace, owner), count) in cluster.owners_with_pods() {
        add(namespace, owner, count.all, count.all);
    }
    for kind in [OwnerKind::ReplicaSet, OwnerKind::StatefulSet, OwnerKind::Job] {
        for (key, object) in kind.watched().into_iter().flat_map(|k| cluster.objects_of(k, None)) {
            if let &Object::Owner(Owner { desired: desired @ 1.., .. }) = object {
                let owner = OwnerRef { kind, name: key.name.clone() };
                let to_come = desired.saturating_sub(cluster.replicas(&key.namespace, &owner));
                if to_come > 0 {
                    add(&key.namespace, &owner, 0, to_come);
                }
            }
        }
    }
    census
}

fn workload_of(state: &State, namespace: &Text, owner: &OwnerRef) -> Option<WorkloadRef> {
    let key = ObjectKey::new(namespace.clone(), owner.name.clone());
    let (kind, name) = match owner.kind {
        OwnerKind::DaemonSet => return None,
        OwnerKind::StatefulSet => (WorkloadKind::StatefulSet, key.name),
        OwnerKind::Job => (WorkloadKind::Job, stem(&key.name)),
        OwnerKind::Custom => (WorkloadKind::Other, stem(&key.name)),
        OwnerKind::ReplicationController => (WorkloadKind::Other, key.name),
        OwnerKind::ReplicaSet => match state.cluster.object(Kind::ReplicaSet, key.clone()) {
            Some(Object::Owner(Owner { deployment, parent, .. })) => {
                let name = deployment.as_ref().or(parent.as_ref()).cloned();
                name.map_or((WorkloadKind::Other, key.name), |n| (WorkloadKind::Deployment, n))
            }
            // The watch of ReplicaSets may lag behind that of pods.
            _ => (WorkloadKind::Deployment, key.name.rsplit_once('-')?.0.into()),
        },
    };
    Some(WorkloadRef { kind, key: ObjectKey::new(namespace.clone(), name) })
}

/// A name without the number or the generated letters by which each run differs.
fn stem(name: &Text) -> Text {
    let is_generated = |ending: &str| {
        ending.contains(|c: char| c.is_ascii_digit())
            || (ending.len() == GENERATED_LENGTH
                && ending.chars().all(|c| GENERATED_LETTERS.contains(c)))
    };
    let split = name.rsplit_once('-').filter(|(_, ending)| is_generated(ending));
    split.map_or_else(|| name.clone(), |(stem, _)| stem.into())
}

pub fn cron_job<'a>(state: &'a State, workload: &WorkloadRef) -> Option<&'a CronJob> {
    let is_read =
        workload.kind == WorkloadKind::Job && state.settings.policy.forecast.reads_cron_jobs();
    match state.cluster.object(Kind::CronJob, workload.key.clone()) {
        Some(Object::CronJob(cron_job)) if is_read => Some(cron_job),
        _ => None,
    }
}

/// What the workload's next pod is expected to be like.
pub fn template(state: &State, workload: &WorkloadRef) -> Option<Arc<Pod>> {
    let declared = cron_job(state, workload).map(|job| stand_in(workload, &job.labels, &job.spec));
    declared.or_else(|| state.ahead.templates.get(workload).cloned())
}

/// A preference keeps no pod off a node, so it is no reason to buy other room.
fn stand_in(workload: &WorkloadRef, labels: &Labels, spec: &PodSpec) -> Arc<Pod> {
    let spec = PodSpec { preferences: vec![], ..spec.clone() }.into();
    let key = ObjectKey::new(workload.key.namespace.clone(), "");
    Arc::new(Pod { key, labels: labels.clone(), spec, ..Pod::default() })
}

/// Journals what the workload's newest pod is like, if that is news. Returns whether it has one.
pub fn note_template(state: &State, workload: &WorkloadRef, out: &mut Output) -> bool {
    let namespace = &workload.key.namespace;
    let length = if workload.kind == WorkloadKind::Other { 0 } else { NAME_PREFIX_CHARS };
    let prefix: Text = workload.key.name.chars().take(length).collect();
    let named = state.cluster.pods.range(workload.key.sibling(&prefix)..).map(|(_, pod)| pod);
    let named = named
        .take_while(|pod| pod.key.namespace == *namespace && pod.key.name.starts_with(&*prefix));
    let is_its = |pod: &&Arc<Pod>| {
        let owner = pod.owner.as_ref().filter(|_| !pod.is_node_local());
        owner.and_then(|owner| workload_of(state, namespace, owner)).as_ref() == Some(workload)
    };
    let Some(newest) = named.filter(is_its).max_by_key(|pod| pod.created) else { return false };
    let pod = stand_in(workload, &newest.labels, &newest.spec);
    if state.ahead.templates.get(workload).is_none_or(|known| known.spec != pod.spec) {
        out.emit(Event::WorkloadLearned { workload: workload.clone(), pod });
    }
    true
}

/// Forgets these workloads' histories, and the templates that no history or schedule needs.
pub fn forget<'a>(
    state: &'a State,
    workloads: impl IntoIterator<Item = &'a WorkloadRef>,
    out: &mut Output,
) {
    let schedules = &state.settings.policy.schedules;
    let is_unused = |workload: &&WorkloadRef| {
        !state.ahead.forecaster.histories.contains_key(*workload)
            && schedules.iter().all(|one| one.workload_ref().as_ref() != Some(workload))
    };
    let histories: Vec<_> = workloads.into_iter().cloned().collect();
    let templates: Vec<_> = state.ahead.templates.keys().filter(is_unused).cloned().collect();
    if !histories.is_empty() || !templates.is_empty() {
        out.emit(Event::WorkloadsForgotten { histories, templates });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_one_job_share_a_stem_and_different_jobs_do_not() {
        for (name, want) in [
            ("report-2-29471520", "report-2"),
            ("etl-x7k2p", "etl"),
            ("etl-bcdfg", "etl"),
            ("nightly-build", "nightly-build"),
            ("backup", "backup"),
        ] {
            assert_eq!(stem(&name.into()), want);
        }
    }
}
