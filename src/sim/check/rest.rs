//! Invariant 6: how the world must look once it has had time to settle.

use plimsoll_config::Settings;
use plimsoll_model::*;

use super::limits::may_grow;
use crate::{Controller, Host, Life, SPOT_TOLERATION, SimGroup, World};

/// The first thing that the autoscaler has left undone.
pub(crate) fn unfinished_business(world: &World, settings: &Settings) -> Option<String> {
    let World { cluster, cloud, .. } = world;
    let stranded = cluster.pending().find_map(|pod| {
        let group = cloud.groups().find(|group| could_run(pod, group, world, settings))?;
        Some(format!("pod {} waits, and group {} could run it", pod.key, group.group.id))
    });
    let marked = cluster.hosts().find_map(|Host { node, .. }| {
        let taint = [DRAIN_TAINT, CANDIDATE_TAINT].into_iter().find(|key| node.has_taint(key));
        Some(format!(
            "node {} still has {}",
            node.name,
            taint.or(node.cordoned.then_some("a cordon"))?
        ))
    });
    let shrinkable = cloud.groups().map(|g| &g.group).filter(|g| cloud.target(&g.id) > g.min);
    let mut machines = shrinkable.flat_map(|group| cloud.machines(&group.id));
    let failed = machines.find(|machine| matches!(machine.life, Life::Failed(_)));
    let failed = failed.map(|machine| format!("failed machine {} is still there", machine.id));
    let mut made = cloud.groups().map(|g| &g.group).filter(|group| group.created_as.is_some());
    let empty = made.find(|group| cloud.machines(&group.id).next().is_none());
    let empty = empty.map(|group| format!("group {} of ours is empty", group.id));
    stranded.or(marked).or(failed).or(empty)
}

/// Without the journal, nodes that never worked cannot be told from an outage, which halts scaling.
pub(crate) fn looks_like_an_outage(world: &World, settings: &Settings) -> bool {
    let unready = world.cluster.hosts().filter(|host| !host.node.ready).count();
    let share = 100.0 * unready as f64 / world.cluster.hosts().count().max(1) as f64;
    unready > settings.ok_total_unready_count as usize
        && share > settings.max_total_unready_percentage
}

/// Whether the scheduler would put the pod on one more machine that the settings allow.
fn could_run(pod: &Pod, group: &SimGroup, world: &World, settings: &Settings) -> bool {
    let is_owed = !pod.is_daemon() && pod.spec.priority >= settings.expendable_pods_priority_cutoff;
    let is_known = group.group.template.is_some();
    let is_allowed = !group.group.spot
        || settings.policy.spot_instances.enabled.is_none_or(|enabled| {
            enabled
                && pod.spec.tolerations.iter().any(|toleration| toleration.key == SPOT_TOLERATION)
        });
    if !(is_owed && is_known && is_allowed && may_grow(group, world, settings)) {
        return false;
    }
    let node = Node { ready: true, ..group.node_for(&"vm-next".into(), world.now()) };
    let mut host = Host::new(node, &group.node.attach_limits);
    for daemon in world.cluster.workloads().filter(|w| w.controller == Controller::DaemonSet) {
        let resident = Pod { spec: Shared::new(daemon.spec.clone()), ..Default::default() };
        if world.cluster.filter(&resident, None).admits(&host) {
            host.requested += &daemon.spec.requests;
            host.pods.push(resident.into());
        }
    }
    world.cluster.filter(pod, Some(&host)).admits(&host)
}
