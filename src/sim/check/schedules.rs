//! The room that schedules ask for, counted as docs/ahead.md defines it.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_config::{Schedule, Settings};
use plimsoll_model::*;

use super::{headroom, rest::may_use};
use crate::{Host, SimGroup, World};

fn open<'a>(world: &World, settings: &'a Settings) -> Vec<&'a Schedule> {
    let now = world.now();
    let is_open =
        |one: &&Schedule| one.window().current_or_next(now).is_some_and(|w| w.opens <= now);
    settings.policy.schedules.iter().filter(is_open).collect()
}

/// The pods that each scheduled workload still wants room for.
fn of_workloads<'a>(world: &World, settings: &'a Settings) -> BTreeMap<&'a str, Vec<Pod>> {
    let mut schedules = open(world, settings);
    schedules.sort_by_key(|schedule| schedule.pods);
    let named = schedules.into_iter().filter_map(|one| Some((one.workload.as_deref()?, one.pods)));
    named.map(|(name, count)| (name, of_workload(name, count, world, settings))).collect()
}

fn of_workload(name: &str, count: u32, world: &World, settings: &Settings) -> Vec<Pod> {
    let present = world.cluster.pods_of(name).iter().filter(|pod| pod.deleting.is_none()).count();
    let workload = world.cluster.workloads().find(|workload| workload.key.to_string() == name);
    let workload = workload.filter(|w| w.spec.priority >= settings.expendable_pods_priority_cutoff);
    let pod = workload.map(|workload| Pod {
        key: workload.key.clone(),
        labels: workload.labels.clone(),
        spec: Shared::new(workload.spec.clone()),
        ..Pod::default()
    });
    pod.map_or_else(Vec::new, |pod| vec![pod; (count as usize).saturating_sub(present)])
}

/// The pieces that the scheduled cores and memory come to, beside all pods and the `expected` ones.
fn of_amounts(expected: &[Pod], world: &World, settings: &Settings) -> Vec<Pod> {
    let most =
        |of: fn(&Schedule) -> u32| open(world, settings).into_iter().map(of).max().unwrap_or(0);
    let mut cpu = i64::from(most(|schedule| schedule.cpu_cores)) * 1000;
    let mut memory = i64::from(most(|schedule| schedule.memory_gb)) * GIB;
    let running = world.cluster.hosts().flat_map(|host| &host.pods).map(|pod| &**pod);
    for pod in running.chain(expected) {
        if !pod.is_node_local() && pod.spec.priority >= settings.expendable_pods_priority_cutoff {
            cpu = (cpu - pod.spec.requests.cpu).max(0);
            memory = (memory - pod.spec.requests.memory).max(0);
        }
    }
    let count = ((cpu + 999) / 1000).max((memory + 4 * GIB - 1) / (4 * GIB));
    let share = |amount: i64| amount / count.max(1);
    let piece = Resources { cpu: share(cpu), memory: share(memory), pods: 1, ..Default::default() };
    vec![requesting(piece); count as usize]
}

fn requesting(requests: Resources) -> Pod {
    Pod { spec: Shared::new(PodSpec { requests, ..Default::default() }), ..Pod::default() }
}

/// Puts the pod on the first host that takes it, and says whether one did.
fn place(pod: &Pod, hosts: &mut [Host], world: &World, suits: impl Fn(&Host) -> bool) -> bool {
    let filter = world.cluster.filter_among(pod, hosts.iter());
    let found = hosts.iter().position(|host| suits(host) && filter.admits(host));
    found.inspect(|&index| hosts[index].put(Arc::new(pod.clone()))).is_some()
}

fn spare_hosts(world: &World, settings: &Settings) -> Vec<Host> {
    let cutoff = settings.expendable_pods_priority_cutoff;
    world.cluster.hosts().map(|host| host.without_pods_below(cutoff)).collect()
}

/// What a schedule lacks room for that the group's next machine has.
pub(super) fn short_of<'a>(
    group: &SimGroup,
    next: &Host,
    world: &World,
    settings: &'a Settings,
) -> Option<&'a str> {
    let mut wanted = of_workloads(world, settings);
    let expected: Vec<_> = wanted.values().flatten().cloned().collect();
    // A workload that has no pod may never have shown what its pods are like.
    wanted.retain(|name, _| !world.cluster.pods_of(name).is_empty());
    wanted.insert("cores and memory", of_amounts(&expected, world, settings));
    let short = wanted.into_iter().find(|(_, pods)| {
        let mut hosts = spare_hosts(world, settings);
        let left_over = pods.iter().find(|pod| !place(pod, &mut hosts, world, |_| true));
        left_over.is_some_and(|pod| {
            let filter = world.cluster.filter_among(pod, hosts.iter().chain([next]));
            may_use(pod, group, settings) && filter.admits(next)
        })
    });
    short.map(|(name, _)| name)
}

/// One pod of each workload that a schedule still wants room for, under that workload's name.
pub(super) fn expected_pods(world: &World, settings: &Settings) -> Vec<Pod> {
    of_workloads(world, settings).into_values().filter_map(|mut pods| pods.pop()).collect()
}

/// Whether the other nodes hold this node's pods, the headroom, and the schedules' room with all that
/// those pods could spoil of it, twice over. Then its removal is no close call.
pub(super) fn can_spare(source: &Host, pods: &[&Pod], world: &World, settings: &Settings) -> bool {
    let mut scheduled = vec![];
    let rooms = of_workloads(world, settings).into_values();
    for room in rooms.chain([of_amounts(&[], world, settings)]) {
        let Some(piece) = room.first() else { continue };
        let spoilt = pods.iter().map(|pod| headroom::spoilt(&piece.spec.requests, pod));
        scheduled.extend(vec![piece.clone(); room.len() + spoilt.sum::<i64>() as usize]);
    }
    if scheduled.is_empty() {
        return true;
    }
    let mut hosts = spare_hosts(world, settings);
    hosts.retain(|host| host.node.name != source.node.name);
    let buffers = headroom::buffers(world, settings);
    (0..2).all(|_| {
        let mut all = pods.iter().copied().chain(&scheduled);
        all.all(|pod| place(pod, &mut hosts, world, |_| true))
            && buffers.iter().all(|buffer| {
                let piece = requesting(buffer.piece.clone());
                let suits =
                    |host: &Host| buffer.spot.is_none_or(|spot| world.is_spot(host) == spot);
                (0..buffer.pieces).all(|_| place(&piece, &mut hosts, world, suits))
            })
    })
}
