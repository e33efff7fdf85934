//! Invariant 6: how the world must look once it has had time to settle.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_config::Settings;
use plimsoll_event::{Action, Event, Outcome, Record};
use plimsoll_model::*;

use super::{capacity, headroom, lifecycle, limits, schedules, surplus};
use crate::{Host, Life, SPOT_TOLERATION, SimGroup, SimMachine, World};

/// The first thing that the autoscaler has left undone.
pub(crate) fn unfinished_business(
    world: &World,
    settings: &Settings,
    unproven: &Unproven,
) -> Option<String> {
    leftovers(world, settings, unproven)
        .or_else(|| unmet_demand(world, settings))
        .or_else(|| capacity::unserved(world, settings))
        .or_else(|| surplus::node_that_could_go(world, settings))
        .or_else(|| lifecycle::node_that_could_be_replaced(world, settings))
}

/// For each group that has had no node in the journal's time, how many more machines it has had
/// than the journal shows ordered. So many may be another cluster's, for all the autoscaler knows.
pub(crate) type Unproven = BTreeMap<GroupId, u32>;

pub(crate) fn unproven_groups(world: &World, records: &[Record]) -> Unproven {
    let mut unproven = world.cloud.enrolled.clone();
    let mut groups = BTreeMap::new();
    let mut with_nodes = BTreeSet::new();
    for record in records {
        match &record.event {
            Event::NodeSeen { node } => drop(with_nodes.insert(&node.machine)),
            Event::MachinesSeen { group, changed, .. } => {
                groups.extend(changed.iter().map(|machine| (&machine.id, group)));
            }
            Event::Outcome {
                action: Action::Grow { group, from, to },
                outcome: Outcome::Done {},
                ..
            } => {
                unproven.entry(group.clone()).and_modify(|n| *n = n.saturating_sub(to - from));
            }
            _ => {}
        }
    }
    for group in with_nodes.iter().filter_map(|machine| groups.get(machine)) {
        unproven.remove(*group);
    }
    unproven
}

/// Marks, machines and groups of ours that have outlived their use. A halt excuses none of them.
pub(crate) fn leftovers(world: &World, settings: &Settings, unproven: &Unproven) -> Option<String> {
    let World { cluster, cloud, .. } = world;
    for Host { node, cordoned_by_another, .. } in cluster.hosts() {
        let ours = [DRAIN_TAINT, CANDIDATE_TAINT, HOLD_TAINT];
        if let Some(taint) = ours.iter().find(|key| node.has_taint(key)) {
            return Some(format!("node {} still has {taint}", node.name));
        }
        if node.cordoned && !cordoned_by_another {
            return Some(format!("node {} still has a cordon", node.name));
        }
    }
    if let Some(pod) = cluster.pods().find(|pod| pod.deletion_cost == DeletionCost::Ours) {
        return Some(format!("pod {} still has our deletion cost", pod.key));
    }
    for SimGroup { group, .. } in cloud.groups() {
        if group.created_as.is_some() && cloud.machines(&group.id).next().is_none() {
            return Some(format!("group {} of ours is empty", group.id));
        }
        if cloud.target(&group.id) <= *limits::group_bounds(group, settings).start() {
            continue;
        }
        let has_failed = |machine: &&SimMachine| matches!(machine.life, Life::Failed(_));
        let nodeless = cloud.machines(&group.id).filter(|machine| {
            (machine.defective || machine.life == Life::Running)
                && !has_failed(machine)
                && cluster.host_of(&machine.id).is_none()
        });
        let strangers = unproven.get(&group.id).copied().unwrap_or(0) as usize;
        let mut dead = cloud.machines(&group.id).filter(has_failed).chain(nodeless.skip(strangers));
        if let Some(machine) = dead.next() {
            return Some(format!("dead machine {} is still there", machine.id));
        }
    }
    None
}

fn unmet_demand(world: &World, settings: &Settings) -> Option<String> {
    let World { cluster, cloud, .. } = world;
    let can_grow = |group: &&SimGroup| {
        group.group.template.is_some() && limits::may_grow(group, world, settings)
    };
    for group in cloud.groups().filter(can_grow) {
        let id = &group.group.id;
        let next = world.next_host(group);
        let could_run = |pod: &Pod| {
            !pod.is_daemon()
                && pod.spec.priority >= settings.expendable_pods_priority_cutoff
                && may_use(pod, group, settings)
                && cluster.filter(pod, Some(&next)).admits(&next)
        };
        if let Some(pod) = cluster.pending().find(|pod| could_run(pod)) {
            return Some(format!("pod {} waits, and group {id} could run it", pod.key));
        }
        let min = *limits::group_bounds(&group.group, settings).start();
        if settings.enforce_node_group_min_size && cloud.target(id) < min {
            return Some(format!("group {id} is below its minimum of {min}"));
        }
        for buffer in headroom::buffers(world, settings) {
            if !buffer.is_met_by(cluster.hosts()) && buffer.pieces_on_new(group, &next) > 0 {
                return Some(format!("the headroom is short, and group {id} could add to it"));
            }
        }
        if let Some(name) = schedules::short_of(group, &next, world, settings) {
            return Some(format!(
                "the schedule of {name} is short of room, and group {id} could add to it"
            ));
        }
    }
    None
}

/// The waiting or scheduled pods that a provider's template promises a place which its real nodes do not have.
/// The autoscaler cannot know that this will stay so, and rightly tries again now and then.
pub(crate) fn mirages(world: &World, settings: &Settings) -> Vec<ObjectKey> {
    let expected = schedules::expected_pods(world, settings);
    let mut pods = vec![];
    for group in world.cloud.groups() {
        let Some(node) = group.group.template.clone() else { continue };
        let hosts =
            [&SimGroup { node, ..group.clone() }, group].map(|group| world.next_host(group));
        let takes = |pod: &Pod, host| world.cluster.filter(pod, Some(host)).admits(host);
        let wanting = world.cluster.pending().map(|pod| &**pod).chain(&expected);
        let misled = wanting.filter(|p| takes(p, &hosts[0]) && !takes(p, &hosts[1]));
        pods.extend(misled.map(|pod| pod.key.clone()));
    }
    pods
}

/// Whether the spot policy lets a pod be planned onto a group's machines.
pub(super) fn may_use(pod: &Pod, group: &SimGroup, settings: &Settings) -> bool {
    let opts_in = pod.spec.tolerations.iter().any(|toleration| toleration.key == SPOT_TOLERATION);
    !group.group.spot || settings.policy.spot_instances.enabled.is_none_or(|on| on && opts_in)
}

/// Whether so many nodes have been unready since before the journal began that scaling must halt.
/// Without a journal, a node that never worked cannot be told from one that has failed.
pub(crate) fn looks_like_an_outage(world: &World, settings: &Settings, began: Timestamp) -> bool {
    let hosts = world.cluster.hosts();
    let unready =
        hosts.clone().filter(|host| !host.node.ready && host.node.created <= began).count();
    let share = 100.0 * unready as f64 / hosts.len().max(1) as f64;
    unready > settings.ok_total_unready_count as usize
        && share > settings.max_total_unready_percentage
}
