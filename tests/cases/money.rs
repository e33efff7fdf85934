//! Nodes that cost more than they should, and spare room that is paid for on purpose.

use super::*;

fn one_pod_on_a_large_node(change: impl Fn(&mut Settings)) -> Case {
    let large = SimGroup::new("large", 0..=3).cpus(16).price(4.0);
    let mut case = Case::with([large, SimGroup::new("small", 0..=3)], change);
    case.fill("large", 1, 1, &Workload::deployment("web", 0).cpu(2000));
    case.run_minutes(180);
    case
}

#[test]
fn an_oversized_node_is_swapped_once_after_its_replacement_is_ready() {
    let case = one_pod_on_a_large_node(eager_evictor);
    assert_eq!((case.size("large"), case.size("small"), case.orders().len()), (0, 1, 1));
    assert_eq!((case.totals().evictions, case.pending()), (1, 0));
    assert!(Some(case.ready_times("small")[0]) <= case.first_eviction());
}

#[test]
fn an_oversized_node_stays_unless_replacement_is_turned_on() {
    let case = one_pod_on_a_large_node(|_| {});
    assert_eq!((case.size("large"), case.actions().count()), (1, 0));
}

/// Returns when the empty node went, if it did, and the node that a pod's scratch space holds.
fn beside_a_growing_gpu_group(is_local: bool) -> (Case, Option<Span>, NodeName) {
    let gpu = SimGroup::new("gpu", 0..=20).resource(NVIDIA_GPU, 1).price(3.0);
    let gpu = gpu.taint(Taint::no_schedule(NVIDIA_GPU, ""));
    let mut case = Case::with([gpu, SimGroup::new("cpu", 0..=5)], |settings| {
        settings.scale_down_delay_type_local = is_local;
    });
    let cache = Workload::deployment("cache", 0);
    let cache = cache.with(|cache| cache.spec.marks.local_volume = Some("scratch".into()));
    let held = case.fill("cpu", 1, 1, &cache).remove(0);
    case.add_nodes("cpu", 1);
    let train = Workload::deployment("train", 0).tolerate(NVIDIA_GPU);
    case.add(train.with(|train| train.spec.requests.set(NVIDIA_GPU, 1)));
    for replicas in 1..=6 {
        case.scale("train", replicas);
        case.run_minutes(5);
    }
    assert_eq!(case.size("gpu"), 6);
    let removal = case.actions().find(|(_, action)| matches!(action, Action::Remove { .. }));
    let removed = removal.map(|(at, _)| at.since(START));
    (case, removed, held)
}

#[test]
fn another_groups_growth_holds_an_empty_node_only_with_a_shared_cooldown() {
    let (_, removed, _) = beside_a_growing_gpu_group(true);
    assert!((Some(Span::minutes(10))..Some(Span::minutes(11))).contains(&removed), "{removed:?}");
    assert_eq!(beside_a_growing_gpu_group(false).1, None);
}

#[test]
fn a_node_held_by_local_storage_names_the_pod_the_rule_and_the_remedy() {
    let (case, _, held) = beside_a_growing_gpu_group(true);
    let pod = case.world.cluster.pods_of("cache")[0].key.clone();
    let blocker = Blocker::LocalStorageRequested { volume: "scratch".into() };
    assert!(blocker.remedy().contains("safe-to-evict-local-volumes"));
    assert_eq!(case.why_kept(&held), KeepReason::Blocked { pod, blocker });
}

#[test]
fn headroom_starts_a_pod_at_once_refills_and_survives_scale_down() {
    let mut case = Case::with([SimGroup::new("w", 0..=20)], |settings| {
        let headroom = Headroom { enabled: true, cpu_percentage: 10, memory_percentage: 10 };
        settings.policy.unschedulable_pods.headroom = headroom;
    });
    case.fill("w", 10, 4, &Workload::deployment("web", 0));
    case.run_minutes(60);
    assert_eq!((case.size("w"), case.bought("w")), (11, 1));

    case.add(Workload::deployment("urgent", 1).cpu(2000));
    case.run_for(Span::secs(1));
    assert_eq!(case.pending(), 0);
    case.run_minutes(180);
    assert_eq!((case.size("w"), case.bought("w")), (12, 2));
}

#[test]
fn a_jump_of_the_clock_does_not_write_off_an_order_that_has_yet_to_show() {
    let mut case = Case::new([SimGroup::new("w", 0..=5), SimGroup::new("x", 0..=5).price(9.0)]);
    case.add(Workload::deployment("web", 1));
    let is_done = |e: &Event| matches!(e, Event::Outcome { action: Action::Grow { .. }, .. });
    assert!(
        case.run_until(Span::minutes(1), |sim| sim.records().iter().any(|r| is_done(&r.event)))
    );
    case.shift_clock(4 * 60_000);
    case.run_minutes(5);
    assert_eq!((case.bought("w"), case.bought("x"), case.pending()), (1, 0, 0));
}
