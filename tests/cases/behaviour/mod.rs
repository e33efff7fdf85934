//! What Cluster Autoscaler's flags and annotations make the deciders do.

mod backoff;
mod scale_down;
mod scale_up;

use super::*;

pub fn group(id: &str) -> SimGroup {
    SimGroup::new(id, 0..=20)
}

/// Pods that each need a node of their own.
pub fn big(name: &str, replicas: u32) -> Workload {
    Workload::deployment(name, replicas).cpu(3000)
}

/// The groups' sizes, five minutes after the workloads land on an empty cluster.
pub fn sizes_for<const N: usize>(
    groups: [SimGroup; N],
    workloads: impl IntoIterator<Item = Workload>,
    change: impl Fn(&mut Settings),
) -> [u32; N] {
    let ids = groups.each_ref().map(|group| group.group.id.clone());
    let mut case = Case::with(groups, change);
    workloads.into_iter().for_each(|workload| case.add(workload));
    case.run_minutes(5);
    ids.map(|id| case.size(&id))
}

/// When the first removal was asked for.
pub fn first_removal(case: &Case) -> Option<Span> {
    case.actions()
        .find(|(_, action)| matches!(action, Action::Remove { .. }))
        .map(|(at, _)| at.since(START))
}

/// The whole minutes until the first removal.
pub fn minutes_to_removal(case: &Case) -> Option<u64> {
    first_removal(case).map(|span| span.0.as_secs() / 60)
}
