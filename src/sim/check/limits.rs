//! Invariant 3: the bounds on a group and on the cluster.

use std::ops::RangeInclusive;

use plimsoll_config::Settings;
use plimsoll_event::Action;
use plimsoll_model::*;

use super::capacity;
use crate::{Host, Life, SimGroup, World};

/// A total, and the range that the settings allow it.
struct Gauge {
    what: &'static str,
    amount: i64,
    min: i64,
    max: i64,
}

pub(super) fn group_bounds(group: &Group, settings: &Settings) -> RangeInclusive<u32> {
    let pool = settings.policy.node_pools.iter().find(|pool| *pool.name == *group.id);
    let min = pool.and_then(|pool| pool.min_count).unwrap_or(group.min);
    min..=pool.and_then(|pool| pool.max_count).unwrap_or(group.max)
}

/// With `extra` more machines in the group. Those on their way count. A failed one passes no limit,
/// but leaves no room for an extra one either, since its cloud may yet replace it.
fn gauges(group: &SimGroup, extra: u32, world: &World, settings: &Settings) -> [Gauge; 4] {
    let World { cloud, cluster, .. } = world;
    let machines = cloud.all_machines().iter();
    let live =
        machines.filter(|m| m.is_member() && (extra > 0 || !matches!(m.life, Life::Failed(_))));
    let managed = live.filter_map(|machine| Some(&cloud.group(&machine.group)?.node.capacity));
    // A node may not name its machine yet.
    let strangers = cluster.hosts().filter(|host| cloud.machine(&host.machine).is_none());
    let unmanaged = strangers.map(|host| &host.node).filter(|node| !node.is_control_plane());
    let sizes: Vec<_> = (managed.chain(unmanaged.map(|node| &node.capacity)))
        .chain((0..extra).map(|_| &group.node.capacity))
        .collect();

    let limits = &settings.policy.cluster_limits;
    let made = &settings.policy.cluster_autoscaling;
    let bound = |flag: u32, policy: [Option<u32>; 2], tighter: fn(u32, u32) -> u32| {
        let policy = policy.into_iter().zip([limits.enabled, made.enabled]);
        i64::from(
            policy
                .filter_map(|(bound, is_on)| if is_on { bound } else { None })
                .fold(flag, tighter),
        )
    };
    let size = group_bounds(&group.group, settings);
    let cores = settings.cores_total;
    let memory = settings.memory_total;
    let nodes_max = if settings.max_nodes_total == 0 { u32::MAX } else { settings.max_nodes_total };
    [
        Gauge {
            what: "machines in the group",
            amount: (cloud.target(&group.group.id) + extra).into(),
            min: (*size.start()).into(),
            max: (*size.end()).into(),
        },
        Gauge { what: "nodes", amount: sizes.len() as i64, min: 0, max: nodes_max.into() },
        Gauge {
            what: "cores",
            amount: sizes.iter().map(|size| size.cpu).sum::<i64>() / 1000,
            min: bound(cores.min, [limits.cpu.min_cores, made.min_cpu_cores], u32::max),
            max: bound(cores.max, [limits.cpu.max_cores, made.max_cpu_cores], u32::min),
        },
        Gauge {
            what: "GiB",
            amount: sizes.iter().map(|size| size.memory).sum::<i64>() / GIB,
            min: bound(memory.min, [None, made.min_memory_gb], u32::max),
            max: bound(memory.max, [None, made.max_memory_gb], u32::min),
        },
    ]
}

pub(super) fn may_grow(group: &SimGroup, world: &World, settings: &Settings) -> bool {
    may_grow_by(group, 1, world, settings)
}

pub(super) fn may_grow_by(
    group: &SimGroup,
    extra: u32,
    world: &World,
    settings: &Settings,
) -> bool {
    let rest = group_bounds(&group.group, settings)
        .end()
        .saturating_sub(world.cloud.target(&group.group.id));
    let extra = if is_sold_whole(&group.group, settings) { extra.max(rest) } else { extra };
    gauges(group, extra, world, settings).iter().all(|gauge| gauge.amount <= gauge.max)
        && capacity::quota_passed(group, extra, world).is_none()
}

pub(super) fn is_sold_whole(group: &Group, settings: &Settings) -> bool {
    let pool = settings.policy.node_pools.iter().find(|pool| *pool.name == *group.id);
    pool.and_then(|pool| pool.all_or_nothing).unwrap_or(group.options.all_or_nothing)
}

/// Whether the nodes that would be left meet every minimum.
pub(super) fn may_shrink(
    gone: &Host,
    group: &SimGroup,
    world: &World,
    settings: &Settings,
) -> bool {
    meets_floors(gone, group, 0, world, settings)
}

/// Whether the group can grow by so much that every minimum is met without the node.
pub(super) fn may_replace(
    gone: &Host,
    group: &SimGroup,
    world: &World,
    settings: &Settings,
) -> bool {
    let mut allowed = (1..).take_while(|&extra| may_grow_by(group, extra, world, settings));
    allowed.any(|extra| meets_floors(gone, group, extra, world, settings))
}

fn meets_floors(
    gone: &Host,
    group: &SimGroup,
    extra: u32,
    world: &World,
    settings: &Settings,
) -> bool {
    let [size, _, cores, memory] = gauges(group, 0, world, settings);
    let mut left = Resources::default();
    left.add_times(&group.node.capacity, extra.into());
    let mut members = i64::from(extra);
    // A node that works is not given up for one that does not, unless it gets a successor.
    let counts = |host: &&Host| {
        host.node.name != gone.node.name && (host.node.ready || !gone.node.ready || extra > 0)
    };
    for host in world.cluster.hosts().filter(counts) {
        left += &host.node.capacity;
        members +=
            i64::from(world.group_of(host).is_some_and(|own| own.group.id == group.group.id));
    }
    members >= size.min && left.cpu / 1000 >= cores.min && left.memory / GIB >= memory.min
}

pub(super) fn ceiling_passed(id: &GroupId, world: &World, settings: &Settings) -> Option<String> {
    let group = world.cloud.group(id)?;
    let gauges = gauges(group, 0, world, settings);
    let Some(Gauge { what, amount, max, .. }) =
        gauges.iter().find(|gauge| gauge.amount > gauge.max)
    else {
        return capacity::quota_passed(group, 0, world);
    };
    Some(format!("{amount} {what}, with a maximum of {max}"))
}

pub(super) fn floor_passed(id: &GroupId, world: &World, settings: &Settings) -> Option<String> {
    let gauges = gauges(world.cloud.group(id)?, 0, world, settings);
    let Gauge { what, amount, min, .. } = gauges.iter().find(|gauge| gauge.amount < gauge.min)?;
    Some(format!("{amount} {what}, with a minimum of {min}"))
}

/// A floor does not protect a machine that is of no use, or is about to be reclaimed.
pub(super) fn takes_capacity(action: &Action, world: &World) -> bool {
    let Action::Remove { machines, .. } = action else { return false };
    let mut machines = machines.iter().filter_map(|id| world.cloud.machine(id));
    machines.any(|machine| {
        machine.is_member()
            && !machine.interrupted
            && world.cluster.host_of(&machine.id).is_some_and(|host| host.node.ready)
    })
}
