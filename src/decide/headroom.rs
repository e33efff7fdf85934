//! Spare capacity, kept by planning for pods that do not exist.

use std::sync::Arc;

use plimsoll_config::{Headroom, Settings};
use plimsoll_model::*;

use super::{
    simulation::{Placements, PodGroup, SchedulingSimulation},
    spot::SPOT_KEY,
};

/// The buffer is cut into pieces no larger than this, so that crumbs of room do not count for it.
const PIECE: (i64, i64) = (1000, 4 * GIB);
const PIECES_MAX: i64 = 100_000;

fn buffers(settings: &Settings) -> impl Iterator<Item = (bool, &Headroom)> {
    let policy = &settings.policy.unschedulable_pods;
    [(false, &policy.headroom), (true, &policy.headroom_spot)].into_iter().filter(|(_, buffer)| {
        buffer.enabled && (buffer.cpu_percentage > 0 || buffer.memory_percentage > 0)
    })
}

pub fn is_wanted(settings: &Settings) -> bool {
    buffers(settings).next().is_some()
}

/// Puts what it can of the buffers on open hosts, and returns the rest.
///
/// Expendable pods give way to others, so their room counts as spare. Otherwise one that filled the
/// buffer would have a machine bought, be evicted as unneeded, and fill the buffer again.
pub fn settle(simulation: &mut SchedulingSimulation<'_>, placed: &mut Placements) -> Vec<PodGroup> {
    let (mut pod_groups, state) = (pod_groups(simulation), simulation.status.state);
    let hosts = simulation
        .snapshot
        .hosts()
        .zip(&simulation.status.nodes)
        .filter(|_| !pod_groups.is_empty());
    let pods = hosts.flat_map(|(host, view)| {
        state.cluster.pods_on(&view.node.name).iter().map(move |pod| (host, pod))
    });
    let expendable: Vec<_> = pods.filter(|(_, pod)| state.settings.is_expendable(pod)).collect();
    expendable.iter().for_each(|&(host, pod)| simulation.put(pod, host, -1));
    pod_groups.iter_mut().for_each(|pod_group| simulation.settle(pod_group, placed));
    expendable.iter().for_each(|&(host, pod)| simulation.put(pod, host, 1));
    pod_groups
}

/// The buffers are a share of what pods request, so they do not feed on themselves.
fn pod_groups(simulation: &mut SchedulingSimulation<'_>) -> Vec<PodGroup> {
    let (status, mut pod_groups) = (simulation.status, vec![]);
    for (spot, buffer) in buffers(&status.state.settings) {
        let mut requested = Resources::default();
        for (_, view) in simulation
            .snapshot
            .hosts()
            .zip(&status.nodes)
            .filter(|(host, _)| simulation.is_spot(*host) == spot)
        {
            let pods = status.state.cluster.pods_on(&view.node.name).iter();
            pods.filter(|pod| {
                !pod.is_node_local()
                    && pod.deleting.is_none()
                    && !status.state.settings.is_expendable(pod)
            })
            .for_each(|pod| requested += &pod.spec.requests);
        }
        let cpu = requested.cpu.saturating_mul(buffer.cpu_percentage.into()) / 100;
        let memory = requested.memory.saturating_mul(buffer.memory_percentage.into()) / 100;
        let pieces_for = |amount: i64, piece: i64| amount / piece + i64::from(amount % piece > 0);
        let pieces @ 1.. =
            pieces_for(cpu, PIECE.0).max(pieces_for(memory, PIECE.1)).min(PIECES_MAX)
        else {
            continue;
        };
        let spec = PodSpec {
            requests: Resources {
                cpu: cpu / pieces,
                memory: memory / pieces,
                pods: 1,
                ..Default::default()
            },
            tolerations: spot
                .then(|| Toleration { key: SPOT_KEY.into(), ..Default::default() })
                .into_iter()
                .collect(),
            ..Default::default()
        };
        let piece = Arc::new(Pod { spec: spec.into(), ..Default::default() });
        let class = simulation.snapshot.class_of(&piece);
        pod_groups.push(PodGroup { class, pods: vec![piece; pieces as usize], spot: Some(spot) });
    }
    pod_groups
}

pub fn is_piece(pod: &Pod) -> bool {
    pod.key.name.is_empty()
}
