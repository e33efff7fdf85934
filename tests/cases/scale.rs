//! Large clusters, in simulated time. The benchmarks measure real time and memory.

use plimsoll::state::Stage;

use super::*;

#[test]
fn hopeless_pods_do_not_delay_a_large_burst() {
    let mut case = Case::new([SimGroup::new("w", 0..=1000).cpus(64).memory_gib(256)]);
    case.add(Workload::deployment("hopeless", 5000).cpu(100_000));
    for shape in 0..50 {
        let workload = Workload::deployment(&format!("app{shape}"), 600).cpu(100 + shape * 10);
        case.add(if shape % 5 == 0 { workload.one_per(HOSTNAME_LABEL) } else { workload });
    }
    case.run_to_intent(Span::secs(3), |action| matches!(action, Action::Grow { .. }));
    let seats: usize = case
        .state()
        .work
        .reservations
        .values()
        .map(|reservation| reservation.planned_pods.len())
        .sum();
    assert_eq!((case.orders()[0].2, seats), (600, 30_000));
    assert!(matches!(case.why_waiting("hopeless"), WaitReason::NoGroup { .. }));
}

#[test]
fn the_drain_budget_sets_the_pace_and_every_node_is_examined() {
    let mut case = Case::with([SimGroup::new("w", 0..=700)], |s| s.max_drain_parallelism = 10);
    // Two pods on each node are what is left of five.
    case.fill("w", 700, 2, &Workload::deployment("web", 0).cpu(800));
    case.run_minutes(1);
    let nodes = &case.state().cluster.nodes;
    assert!(nodes.values().all(|node| node.unneeded_since.is_some() || node.kept.is_some()));

    let mut most = 0;
    // A round is the taint's delay, the pods' stopping, the machines' end and a scan: under a minute.
    let three_rounds_are_over = case.run_until(Span::minutes(12), |sim| {
        let drains = sim.state().work.drains.values();
        most = most.max(drains.filter(|drain| drain.stage < Stage::Removing).count());
        sim.world.cluster.hosts().len() <= 670
    });
    assert!(three_rounds_are_over, "{} nodes are left", case.size("w"));
    assert_eq!((most, case.bought("w")), (10, 0));
}
