//! The promises to CapacityQuotas and ProvisioningRequests, as docs/capacity.md makes them.

use std::collections::BTreeMap;

use plimsoll_config::Settings;
use plimsoll_event::{Action, Event, RequestStage};
use plimsoll_model::*;

use super::{limits, rest::may_use};
use crate::{Life, SimGroup, Store, World};

/// The quota that the group's machines pass, with `extra` more of them.
pub(super) fn quota_passed(group: &SimGroup, extra: u32, world: &World) -> Option<String> {
    world.cluster.capacity_objects().find_map(|(key, object)| {
        let CapacitySpec::Quota(QuotaSpec { nodes, limits }) = &object.spec else { return None };
        // A failed machine counts as it does for the other limits.
        let machines = world.cloud.all_machines().iter();
        let live =
            machines.filter(|m| m.is_member() && (extra > 0 || !matches!(m.life, Life::Failed(_))));
        let all = live.filter_map(|machine| world.cloud.group(&machine.group));
        let all =
            all.chain((0..extra).map(|_| group)).filter(|one| nodes.matches(&one.node.labels));
        let all: Vec<_> = all.collect();
        let used = |name: &str| -> i64 {
            all.iter()
                .map(|one| if name == "nodes" { 1 } else { one.node.capacity.get(name) })
                .sum()
        };
        let (name, most) = limits.iter().find(|(name, most)| used(name) > **most)?;
        let passed = format!("{} {name}, where CapacityQuota {key} allows {most}", used(name));
        nodes.matches(&group.node.labels).then_some(passed)
    })
}

/// At rest every object has a status, and no request waits that one group could serve alone.
pub(super) fn unserved(world: &World, settings: &Settings) -> Option<String> {
    world.cluster.capacity_objects().find_map(|(key, object)| {
        let status = &object.status;
        if status.conditions.is_empty() {
            return Some(format!("{key} has no status"));
        }
        let CapacitySpec::Request(spec) = &object.spec else { return None };
        if status.holding("BookingExpired").or(status.holding("Failed")).is_some() {
            return None;
        } else if status.holding("Provisioned").is_some() {
            return Some(format!("request {key} is still booked"));
        }
        let serves = |group: &&SimGroup| {
            let next = world.next_host(group);
            let mut free = next.node.allocatable.clone();
            free -= &next.requested;
            let machines = spec.pod_sets.iter().map(|(name, count)| {
                let pod = world.cluster.pod_like(key.sibling(name))?;
                let suits = may_use(&pod, group, settings)
                    && world.cluster.filter(&pod, Some(&next)).admits(&next);
                let by_devices =
                    next.devices.len().checked_div(world.cluster.devices_claimed([&pod]));
                let each = holds(&free, &pod.spec.requests).min(by_devices.unwrap_or(1000) as u32);
                suits.then(|| count.div_ceil(each))
            });
            let machines: Option<u32> = machines.sum();
            // At worst each of these spoils one machine, and so costs one of an attempt's four orders.
            let mut templates = spec.pod_sets.iter().map(|(name, _)| key.sibling(name));
            let never_preempts = templates.any(|name| {
                world.cluster.pod_like(name).is_some_and(|pod| pod.spec.marks.never_preempts)
            });
            let takes_room = |pod: &&Pod| {
                pod.spec.priority < settings.expendable_pods_priority_cutoff
                    && (never_preempts || !pod.spec.device_claims.is_empty())
                    && world.cluster.filter(pod, Some(&next)).admits(&next)
            };
            let spoilt = world.cluster.pending().map(|pod| -> &Pod { pod }).filter(takes_room);
            let spoilt = spoilt.count() as u32;
            spoilt < 4
                && machines
                    .is_some_and(|own| limits::may_grow_by(group, own + spoilt, world, settings))
        };
        let group =
            world.cloud.groups().filter(|_| object.class == ATOMIC_SCALE_UP).find(serves)?;
        Some(format!("request {key} waits, and group {} could serve it", group.group.id))
    })
}

/// The pod sets for which room is booked.
pub(super) fn booked(world: &World) -> impl Iterator<Item = (Pod, u32)> {
    world.cluster.capacity_objects().flat_map(move |(key, object)| {
        let holds = |name| object.status.holding(name).is_some();
        let sets = match &object.spec {
            CapacitySpec::Request(spec) if holds("Provisioned") && !holds("BookingExpired") => {
                &spec.pod_sets[..]
            }
            _ => &[],
        };
        sets.iter().filter_map(move |(name, count)| {
            Some((world.cluster.pod_like(key.sibling(name))?, *count))
        })
    })
}

fn holds(free: &Resources, requests: &Resources) -> u32 {
    requests.iter().map(|(name, size)| free.get(name).max(0) / size).min().unwrap_or(0) as u32
}

/// A request is called provisioned only if ready nodes had room for it, by the facts that were known
/// when it was booked. The world may rightly have changed by the time that its status is written.
pub(super) fn empty_promise(action: &Action, store: &Store, world: &World) -> Option<String> {
    let Action::Report { object: id, uid, status } = action else { return None };
    status.holding("Provisioned")?;
    let booked = store.records.iter().find(|record| {
        matches!(&record.event, Event::RequestAdvanced { uid: own, progress, .. }
            if own == uid && matches!(progress.stage, RequestStage::Booked { .. }))
    })?;
    let (mut nodes, mut pods) = (BTreeMap::new(), BTreeMap::new());
    let mut request = None;
    for record in &store.records[..booked.basis?.read as usize] {
        match &record.event {
            Event::NodeSeen { node } => drop(nodes.insert(&node.name, node)),
            Event::NodeGone { node } => drop(nodes.remove(node)),
            Event::PodSeen { pod } => drop(pods.insert(&pod.key, pod)),
            Event::PodGone { pod } => drop(pods.remove(pod)),
            Event::ObjectSeen { id: seen, object } if seen == id => request = object.as_capacity(),
            _ => {}
        }
    }
    // A booking that the status already showed was made by an earlier journal.
    let request = request.filter(|request| request.status.holding("Provisioned").is_none())?;
    let CapacitySpec::Request(spec) = &request.spec else { return None };
    let free = |node: &Node| {
        let mut free = node.allocatable.clone();
        for pod in pods.values().filter(|pod| pod.node() == Some(&node.name)) {
            if pod.spec.priority >= store.state.settings.expendable_pods_priority_cutoff {
                free -= &pod.spec.requests;
            }
        }
        free
    };
    spec.pod_sets.iter().find_map(|(name, count)| {
        let pod = world.cluster.pod_like(id.key.sibling(name))?;
        let ready = nodes.values().filter(|node| node.ready);
        let room: u32 = ready.map(|node| holds(&free(node), &pod.spec.requests)).sum();
        (room < *count)
            .then(|| format!("{} was booked with room for {room} of {count} pods", id.key))
    })
}
