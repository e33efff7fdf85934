//! Part of invariant 6: a node that can go does go.
//!
//! Packing is a search, and two planners may rightly differ on a close call. So a node counts only
//! if one other node could take all of its pods, and the headroom would survive wherever they went.

use std::collections::BTreeSet;

use plimsoll_config::Settings;
use plimsoll_model::*;

use super::{availability, harm, headroom, limits, rest::may_use, schedules};
use crate::{Controller, Host, SimGroup, World};

pub(super) fn node_that_could_go(world: &World, settings: &Settings) -> Option<String> {
    let policy = &settings.policy;
    let is_on = settings.scale_down_enabled && policy.enabled && policy.node_downscaler.enabled;
    if !is_on || settings.dry_run {
        return None;
    }
    world.cluster.hosts().find_map(|host| {
        let group = world.group_of(host)?;
        let pods = movers(host, settings);
        let why = why_it_is_wanted_gone(host, &pods, world, settings)?;
        let could_go = host.node.marks.protected_by.is_none()
            && settings.own_node.as_deref() != Some(&host.node.name)
            && limits::may_shrink(host, group, world, settings)
            && may_be_evicted(host, world, settings)
            && (!limits::is_sold_whole(&group.group, settings)
                || could_all_go(group, world, settings))
            && have_one_destination(host, &pods, world, settings)
            && schedules::can_spare(host, &pods, world, settings)
            && leaves_the_headroom(host, &pods, world, settings);
        could_go.then(|| format!("node {} stays, though {why}", host.node.name))
    })
}

/// The pods that would need another node.
pub(super) fn movers<'a>(host: &'a Host, settings: &Settings) -> Vec<&'a Pod> {
    (host.pods.iter().map(|pod| &**pod))
        .filter(|pod| !pod.is_node_local())
        .filter(|pod| pod.spec.priority >= settings.expendable_pods_priority_cutoff)
        .collect()
}

/// Whether all of a group's nodes are empty, and no minimum or spare room can need any of them.
fn could_all_go(group: &SimGroup, world: &World, settings: &Settings) -> bool {
    let is_its =
        |host: &&Host| world.group_of(host).is_some_and(|own| own.group.id == group.group.id);
    let mut pods = world.cluster.hosts().filter(is_its).flat_map(|host| &host.pods);
    pods.all(|pod| pod.is_node_local())
        && settings.cores_total.min == 0
        && headroom::buffers(world, settings).is_empty()
        && settings.policy.schedules.is_empty()
}

fn why_it_is_wanted_gone(
    host: &Host,
    pods: &[&Pod],
    world: &World,
    settings: &Settings,
) -> Option<&'static str> {
    let mut used = Resources::default();
    let node_local_pods = host.pods.iter().map(|pod| &**pod).filter(|pod| pod.is_node_local());
    node_local_pods.chain(pods.iter().copied()).for_each(|pod| used += &pod.spec.requests);
    let share = |name| used.get(name) as f64 / host.node.allocatable.get(name) as f64;
    let utilization = match host.devices.len() {
        0 => share("cpu").max(share("memory")),
        all => world.cluster.devices_claimed(pods.iter().copied()) as f64 / all as f64,
    };
    let is_idle = utilization <= settings.scale_down_utilization_threshold;

    let downscaler = &settings.policy.node_downscaler;
    let is_redundant = |pod: &&Pod| {
        let mut owners = world.cluster.workloads().filter(|owner| owner.labels == pod.labels);
        owners.any(|owner| owner.controller == Controller::Deployment && owner.replicas > 1)
    };
    let compacts = downscaler.evictor.enabled && !downscaler.evictor.dry_run;
    if !host.node.ready {
        (is_idle && settings.scale_down_unready_enabled).then_some("it is not ready")
    } else if host.pods.iter().all(|pod| pod.is_node_local()) {
        (is_idle && downscaler.empty_nodes.enabled).then_some("it is empty")
    } else if is_idle {
        Some("it is under-used and its pods fit elsewhere")
    } else {
        let pays = downscaler.evictor.eviction_cost.is_none_or(|cost| {
            // A steady cluster's saving counts for 24 periods. Half of that is no close call.
            let saving = world.group_of(host).map_or(0.0, |group| group.price.per_hour())
                * downscaler.evictor.payback_period.times(12).0.as_secs_f64();
            let all = world.cluster.pods().filter(|pod| !pod.is_node_local()).count().max(1);
            let share = pods.len() as f64 / all as f64;
            saving > world.cloud.hourly().per_hour() * share * cost.0.as_secs_f64()
        });
        (compacts && pays && pods.iter().all(is_redundant)).then_some("compaction could empty it")
    }
}

pub(super) fn may_be_evicted(host: &Host, world: &World, settings: &Settings) -> bool {
    let evicted = || host.pods.iter().filter(|pod| !pod.is_node_local());
    evicted().all(|pod| {
        // An expendable pod's successor may never run, and so never give its disruption back.
        let is_expendable = pod.spec.priority < settings.expendable_pods_priority_cutoff;
        let siblings = evicted().filter(|other| other.labels == pod.labels).count() as i64;
        let needed = if is_expendable { siblings } else { 1 };
        let would_return = pod.spec.tolerations.iter().any(|any| any.key.is_empty());
        let is_set =
            world.cluster.controller_of(pod).is_some_and(|c| c.0 == Controller::StatefulSet);
        let bodes_ill = |other: &&std::sync::Arc<Pod>| {
            let is_newer_failure = other.node().is_some() && other.created > pod.created;
            !other.ready && (is_newer_failure || (is_set && other.key < pod.key))
        };
        let may_get_no_successor = pod.ready && world.cluster.siblings(pod).iter().any(bodes_ill);
        harm::must_stay(pod, world, settings).is_none()
            && !may_get_no_successor
            && !would_return
            && !availability::is_last_ready(pod, world, settings)
            && world.cluster.budgets_of(pod).count() < 2
            && world.cluster.budgets_of(pod).all(|(_, spare)| spare >= needed)
    })
}

fn have_one_destination(source: &Host, pods: &[&Pod], world: &World, settings: &Settings) -> bool {
    let mut others = world.cluster.hosts().filter(|other| other.node.name != source.node.name);
    pods.is_empty()
        || others
            .any(|other| takes_all(other, world.group_of(other), source, pods, world, settings))
}

/// `group` is the destination's.
pub(super) fn takes_all(
    destination: &Host,
    group: Option<&SimGroup>,
    source: &Host,
    pods: &[&Pod],
    world: &World,
    settings: &Settings,
) -> bool {
    let mut destination = destination.clone();
    group.is_none_or(|group| pods.iter().all(|pod| may_use(pod, group, settings)))
        && pods.iter().all(|pod| stays_spread(pod, source, &destination, world, settings))
        && pods.iter().all(|&pod| {
            // A spread rule still counts the source's zone while the node is being drained.
            let emptied = Host::new(Node::clone(&source.node), &Default::default());
            let others = world.cluster.hosts().filter(|other| {
                ![&source.node.name, &destination.node.name].contains(&&other.node.name)
            });
            let hosts = others.chain([&emptied, &destination]);
            let fits = world.cluster.filter_among(pod, hosts).admits(&destination);
            destination.put(pod.clone().into());
            fits
        })
}

/// Whether the pod's workload keeps two nodes, and the zones that it asks for, after such a move.
fn stays_spread(pod: &Pod, from: &Host, to: &Host, world: &World, settings: &Settings) -> bool {
    let policy = &settings.policy.availability;
    let siblings = world.cluster.siblings(pod);
    let before: Vec<_> = siblings.iter().filter_map(|p| world.cluster.host(p.node()?)).collect();
    let moved = before.iter().map(|&host| if host.node.name == from.node.name { to } else { host });
    let after: Vec<_> = moved.collect();
    let count = |hosts: &[&Host], key| {
        hosts.iter().map(|host| host.node.labels.get(key)).collect::<BTreeSet<_>>().len()
    };
    let is_zonal = |preference: &Preference| match &preference.rule {
        PreferredRule::Spread(rule) => rule.topology_key == ZONE_LABEL,
        PreferredRule::AntiAffinity(term) => term.topology_key == ZONE_LABEL,
        _ => false,
    };
    let asks_for_zones = pod.spec.preferences.iter().any(is_zonal)
        || pod.spec.spread.iter().any(|rule| rule.topology_key == ZONE_LABEL)
        || pod.spec.anti_affinity.iter().any(|term| term.topology_key == ZONE_LABEL);
    let keeps_nodes = count(&after, HOSTNAME_LABEL) >= count(&before, HOSTNAME_LABEL).min(2);
    let keeps_zones = !asks_for_zones || count(&after, ZONE_LABEL) >= count(&before, ZONE_LABEL);
    !availability::is_replica(pod, world)
        || ((keeps_nodes || policy.allow_single_node) && (keeps_zones || policy.allow_fewer_zones))
}

fn leaves_the_headroom(source: &Host, pods: &[&Pod], world: &World, settings: &Settings) -> bool {
    headroom::buffers(world, settings).iter().all(|buffer| {
        let others = world.cluster.hosts().filter(|other| other.node.name != source.node.name);
        let spoilt: i64 = pods.iter().map(|pod| buffer.pieces_spoilt_by(pod)).sum();
        buffer.shortfall(others) + spoilt <= 0
    })
}
