//! Gives some scenarios groups with devices, and workloads that claim them.

use fastrand::Rng;
use plimsoll_model::*;

use super::{one_of, scenario::FEATURE};
use crate::{Availability, Sim, SimGroup, Workload};

const TAINT: &str = "example.com/gpu";

pub(super) fn add(sim: &mut Sim, seed: u64) {
    let rng = &mut Rng::with_seed(seed ^ u64::from_be_bytes(*b"devices."));
    if rng.u8(..4) > 0 {
        return;
    }
    for model in ["small", "large"].into_iter().take(rng.u32(1..=2) as usize) {
        let id = format!("gpu-{model}");
        let count = one_of(rng, [1, 2, 4]);
        let mut group = SimGroup::new(&id, 0..=rng.u32(2..=5))
            .devices(count, model)
            .zone(one_of(rng, ["a", "b"]))
            .label(FEATURE, "yes")
            .price(0.2 + f64::from(count * rng.u32(3..=6)) / 10.0)
            .boot(Span::secs(rng.u64(20..=150)));
        if rng.bool() {
            group = group.taint(Taint::no_schedule(TAINT, ""));
        }
        group.late.devices = Some(Span::secs(one_of(rng, [0, 5, 75, 200])));
        sim.add_group(group);
        sim.add_nodes(&id, rng.u32(..2));
    }
    for index in 0..rng.u32(1..=2) {
        let name = format!("train{index}");
        let replicas = rng.u32(..=4);
        let workload = match rng.u8(..4) {
            0 => Workload::job(&name, replicas, Span::secs(rng.u64(30..=900))),
            1 => Workload::stateful_set(&name, replicas),
            _ => Workload::deployment(&name, replicas),
        };
        let model = one_of(rng, [None, None, Some("small"), Some("large")]);
        let workload = workload.claim_devices(one_of(rng, [1, 1, 2]), model).tolerate(TAINT);
        let mut workload = workload.cpu(one_of(rng, [250, 1000, 1500]));
        workload.spec.marks.never_preempts = !workload.preempts;
        sim.world.cluster.add_pod_template(&workload);
        sim.add(workload);
        if rng.u8(..4) == 0 {
            sim.add_budget(&name, Availability::MaxUnavailable(1));
        }
    }
}
