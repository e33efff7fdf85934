//! A random cluster, workload and policy. They are small, so that a seed is cheap and its limits
//! are often reached.

use fastrand::Rng;
use plimsoll_config::{Headroom, PredictionSource, Settings};
use plimsoll_model::*;

use super::{one_of, pick};
use crate::{Availability, Controller, SPOT_TOLERATION, Sim, SimGroup, VOLUME_DRIVER, Workload};

const DEDICATED: &str = "example.com/dedicated";
/// A label that every node is meant to have.
pub(super) const FEATURE: &str = "example.com/feature";
const DEVICE: &str = "example.com/device";

pub(super) fn random(rng: &mut Rng, start: Timestamp) -> Sim {
    let settings = settings(rng);
    let is_spot_opt_in = settings.policy.spot_instances.enabled.is_some();
    let mut sim = Sim::starting_at(start, settings, rng.u64(..));
    sim.world.cluster.rights.bind_pods = rng.u8(..4) > 0;
    sim.world.cloud.reports_quota = rng.bool();
    for index in 0..rng.u32(1..=4) {
        let group = group(&format!("g{index}"), index == 0, rng);
        let id = group.group.id.clone();
        let size = group.group.min + rng.u32(..2);
        sim.add_group(group);
        sim.add_nodes(&id, size);
    }
    for (machine_type, cpus) in [("m-2", 2), ("m-16", 16)] {
        let group = SimGroup::new(machine_type, 0..=0).cpus(cpus).memory_gib(cpus * 4).zone("a");
        sim.world.cloud.catalog.push(group.price(cpus as f64 * 0.04).offering());
    }
    if rng.bool() {
        let agent = Workload::daemon_set("kube-system/agent").cpu(100).memory_mib(128);
        sim.add(agent.with(|agent| agent.spec.tolerations.push(Toleration::default())));
    }
    for index in 0..rng.u32(2..=5) {
        let mut workload = workload(&format!("w{index}"), rng);
        if is_spot_opt_in && rng.bool() {
            workload = workload.tolerate(SPOT_TOLERATION);
        }
        let key = workload.key.clone();
        let name = key.to_string();
        sim.add(workload);
        match rng.u8(..6) {
            0 => sim.add_budget(&name, Availability::MinAvailable(rng.u32(1..=3))),
            1 => sim.add_budget(&name, Availability::MaxUnavailable(1)),
            2 if rng.u8(..4) == 0 => {
                let selector = Selector::equals("app", key.name.clone());
                let second = key.sibling(&format!("{}-too", key.name).into());
                sim.add_budget(&name, Availability::MaxUnavailableHealthy(1));
                if rng.bool() {
                    sim.world.cluster.add_budget(second, selector, Availability::MaxUnavailable(2));
                }
            }
            _ => {}
        }
    }
    sim
}

/// The first group takes any pod, and is never spot.
fn group(id: &str, is_first: bool, rng: &mut Rng) -> SimGroup {
    let min = one_of(rng, [0, 0, 1, 2]);
    let cpus = one_of(rng, [2, 4, 4, 8]);
    let price = cpus as f64 * f64::from(rng.u32(35..=60)) / 1000.0;
    let mut group = SimGroup::new(id, min..=min + rng.u32(2..=8))
        .cpus(cpus)
        .memory_gib(cpus * one_of(rng, [2, 4]))
        .zone(one_of(rng, ["a", "b"]))
        .label(FEATURE, "yes")
        .price(price)
        .boot(Span::secs(rng.u64(20..=150)))
        .shaped(|node| node.attach_limits = [(VOLUME_DRIVER.into(), 3)].into());
    group.group.launches = vec!["image-0".into()];
    group.names_late = rng.u8(..3) == 0;
    // All of it within the shortest `max_node_startup_time`, which is the user's word on how long that takes.
    let mut late = || (rng.u8(..5) == 0).then(|| Span::secs(one_of(rng, [5, 40, 75, 200, 270])));
    group.late.label = late().map(|delay| (FEATURE.into(), delay));
    let undeclared = late().map(|delay| ("example.com/starting".into(), delay));
    group.late.taint = undeclared
        .or(late().map(|delay| ("example.com/agent-not-ready".into(), delay.min(Span::secs(75)))));
    group.late.provider_id = late().map(|delay| delay.min(Span::secs(40)));
    if let Some(delay) = late() {
        group = group.resource(DEVICE, 2);
        group.late.devices = Some(delay.min(Span::secs(200)));
    }
    if rng.u8(..4) == 0 {
        // The provider's template promises more than a real node has.
        group.node.allocatable.cpu -= 200;
    }
    match rng.u8(..5) {
        _ if is_first => group,
        0 => group.label(DEDICATED, "yes").taint(Taint::no_schedule(DEDICATED, "yes")),
        1 | 2 => group.spot().price(price * 0.4),
        _ => group,
    }
}

fn workload(name: &str, rng: &mut Rng) -> Workload {
    let replicas = rng.u32(..=5);
    let workload = match rng.u8(..12) {
        0 => Workload::bare(name, replicas.min(2)),
        1 => Workload::deployment(&format!("kube-system/{name}"), replicas.min(2)),
        2 | 3 => Workload::job(name, replicas, Span::secs(rng.u64(30..=900))),
        4 | 5 => Workload::stateful_set(name, replicas).with(|set| set.has_volume = rng.bool()),
        _ => Workload::deployment(name, replicas),
    };
    let mut workload = workload
        .cpu(one_of(rng, [250, 500, 1000, 1000, 1500, 1850, 3000]))
        .memory_mib(one_of(rng, [256, 1024, 3072]))
        .ready_after(Span::secs(one_of(rng, [2, 10, 60, 200])));
    workload.stops_after = Span::secs(one_of(rng, [1, 5, 25, 80]));
    workload.spec.grace_seconds = (workload.stops_after > Span::secs(30)).then_some(90);
    workload.is_zonal = rng.bool();
    workload.preempts = rng.bool();
    workload.spec.marks.never_preempts = !workload.preempts;
    let marks = &mut workload.spec.marks;
    match rng.u8(..16) {
        0 => marks.safe_to_evict = Some(SafeToEvict::No),
        1 => marks.safe_to_evict = Some(SafeToEvict::Yes),
        2 => marks.local_volume = Some("scratch".into()),
        3 => workload.protected = true,
        4 => workload.spec.priority = -100,
        5 | 6 => workload.spec.priority = 1000,
        7 if rng.bool() => workload.spec.tolerations.push(Toleration::default()),
        _ => {}
    }
    let port = HostPort { port: 8080, protocol: "TCP".into(), address: None };
    match rng.u8(..20) {
        0 => workload.one_per(HOSTNAME_LABEL),
        1 => workload.spread_over(ZONE_LABEL),
        2 => workload.select(ZONE_LABEL, one_of(rng, ["a", "b"])),
        3 => workload.select(DEDICATED, "yes").tolerate(DEDICATED),
        4 => workload.with(|workload| workload.spec.host_ports.push(port)),
        5 | 6 => workload.select(FEATURE, "yes"),
        7 => workload.with(|workload| workload.spec.requests.set(DEVICE, 1)),
        8 => workload.one_per(HOSTNAME_LABEL).if_possible().spread_over(ZONE_LABEL).if_possible(),
        9 => workload.one_per(ZONE_LABEL).if_possible(),
        10 => workload.prefer(ZONE_LABEL, one_of(rng, ["a", "b"])),
        _ => workload,
    }
}

/// Scales a workload or rolls it.
pub(super) fn change_workload(sim: &mut Sim, rng: &mut Rng) {
    let scalable = sim.world.cluster.workloads().filter(|w| w.controller != Controller::DaemonSet);
    let workloads: Vec<_> = scalable.map(|w| (w.key.to_string(), w.controller)).collect();
    match pick(rng, &workloads) {
        Some((name, Controller::Deployment)) if rng.u8(..6) == 0 => sim.roll(name),
        Some((name, _)) => sim.scale(name, one_of(rng, [0, 0, 1, 1, 2, 3, 5, 8])),
        None => {}
    }
}

fn settings(rng: &mut Rng) -> Settings {
    let mut settings = Settings {
        scale_down_unneeded_time: Span::secs(one_of(rng, [10, 60, 180, 600])),
        scale_down_unready_time: Span::minutes(one_of(rng, [2, 20])),
        scale_down_delay_after_add: Span::secs(one_of(rng, [0, 60, 600])),
        scale_down_delay_type_local: rng.bool(),
        scale_down_utilization_threshold: one_of(rng, [0.5, 0.5, 0.9]),
        max_node_provision_time: Span::minutes(one_of(rng, [5, 15])),
        max_node_startup_time: Span::minutes(one_of(rng, [5, 15])),
        max_drain_parallelism: one_of(rng, [1, 3]),
        max_bulk_soft_taint_count: one_of(rng, [0, 10]),
        cordon_node_before_terminating: rng.bool(),
        balance_similar_node_groups: rng.bool(),
        enforce_node_group_min_size: rng.bool(),
        max_nodes_total: one_of(rng, [0, 0, 6, 10]),
        ..Default::default()
    };
    match rng.u8(..6) {
        0 => settings.cores_total.max = rng.u32(16..=40),
        1 => settings.cores_total.min = rng.u32(4..=12),
        2 => settings.memory_total.max = rng.u32(48..=128),
        _ => {}
    }
    if rng.u8(..3) > 0 {
        choose_policy(&mut settings, rng);
    }
    super::lifecycle::choose_policy(&mut settings, rng);
    settings
}

fn choose_policy(settings: &mut Settings, rng: &mut Rng) {
    let policy = &mut settings.policy;
    policy.availability.allow_single_node = rng.u8(..3) == 0;
    policy.availability.allow_fewer_zones = rng.bool();
    let evictor = &mut policy.node_downscaler.evictor;
    evictor.enabled = rng.u8(..4) > 0;
    evictor.aggressive_mode = rng.bool();
    evictor.replace_nodes = rng.bool();
    evictor.surge_single_replicas = rng.u8(..4) == 0;
    evictor.node_grace_period_minutes = one_of(rng, [1, 5]);
    evictor.eviction_cost = one_of(rng, [None, None, Some(Span::minutes(30))]);
    policy.node_downscaler.steering.soft_taints = rng.bool();
    policy.node_downscaler.steering.pod_deletion_cost = rng.bool();
    policy.unschedulable_pods.trend_window = one_of(rng, [None, None, Some(Span::minutes(20))]);
    if rng.u8(..4) == 0 {
        let headroom = Headroom { enabled: true, cpu_percentage: 20, memory_percentage: 10 };
        policy.unschedulable_pods.headroom = headroom;
    }
    if rng.u8(..3) == 0 {
        let spot = &mut policy.spot_instances;
        spot.enabled = Some(true);
        spot.spot_backups.enabled = true;
        spot.spot_backups.spot_backup_restore_rate_seconds = 600;
        spot.spot_diversity_enabled = rng.bool();
        spot.spot_interruption_predictions.enabled = rng.bool();
        spot.spot_interruption_predictions.spot_interruption_predictions_type =
            one_of(rng, [PredictionSource::History, PredictionSource::Rebalance]);
    }
    if rng.u8(..4) == 0 {
        let provisioning = &mut policy.cluster_autoscaling;
        provisioning.enabled = true;
        provisioning.max_cpu_cores = Some(rng.u32(32..=96));
        provisioning.max_memory_gb = Some(384);
        provisioning.empty_group_delay = Span::minutes(one_of(rng, [1, 10]));
    }
}
