//! What holds whatever the provider: clouds that list strangers, lag, retry and are resized by others.

use super::*;

fn removals(case: &Case) -> usize {
    let counts = case.actions().filter_map(|(_, action)| match action {
        Action::Remove { machines, .. } => Some(machines.len()),
        _ => None,
    });
    counts.sum()
}

fn newest(case: &Case, group: &str) -> MachineId {
    case.world.cloud.machines(group).last().unwrap().id.clone()
}

fn backoffs(case: &Case) -> Vec<&Failure> {
    let failures = case.events().filter_map(|event| match event {
        Event::BackedOff { backoff, .. } => Some(&backoff.failure),
        _ => None,
    });
    failures.collect()
}

fn cheap_and_dear(cheap: Supply) -> [SimGroup; 2] {
    [SimGroup::new("cheap", 0..=10).supply(cheap), SimGroup::new("dear", 0..=10).price(2.0)]
}

#[test]
fn another_clusters_machines_stay_and_are_warned_of_once() {
    let mut case = Case::new([SimGroup::new("theirs", 0..=10).supply(Supply::NeverJoins)]);
    case.resize("theirs", 4);
    case.run_minutes(120);
    assert_eq!((case.size("theirs"), removals(&case)), (4, 0));
    let warnings = case.events().filter(|event| matches!(event, Event::MachinesSpared { .. }));
    assert_eq!(warnings.count(), 1);
}

#[test]
fn a_group_that_may_be_another_clusters_is_the_last_resort() {
    let mut case = Case::new(cheap_and_dear(Supply::NeverJoins));
    case.resize("cheap", 2);
    case.run_minutes(24 * 60);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(5);
    assert_eq!((case.bought("cheap"), case.pending()), (0, 0));
}

#[test]
fn of_a_group_that_never_had_a_node_only_what_we_ordered_is_removed() {
    let mut case = Case::new(cheap_and_dear(Supply::NeverJoins));
    case.world.cloud.set_supply("dear", Supply::Fails(FailureClass::NoCapacity));
    case.resize("cheap", 2);
    let theirs: Vec<_> = case.world.cloud.machines("cheap").map(|m| m.id.clone()).collect();
    case.run_minutes(120);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(5);
    case.world.cloud.set_supply("dear", Supply::Plenty);
    case.run_minutes(60);
    let left: Vec<_> = case.world.cloud.machines("cheap").map(|m| m.id.clone()).collect();
    assert_eq!((case.bought("cheap"), left, case.pending()), (1, theirs, 0));
}

#[test]
fn a_machine_without_a_node_goes_once_its_group_has_had_one() {
    let mut case = Case::new([SimGroup::new("w", 0..=10).supply(Supply::NeverJoins)]);
    case.resize("w", 1);
    case.run_minutes(60);
    case.world.cloud.set_supply("w", Supply::Plenty);
    case.resize("w", 2);
    case.run_minutes(60);
    assert_eq!(case.size("w"), 0);
}

#[test]
fn dead_machines_go_down_to_the_minimum_though_the_target_lags() {
    let failing = Supply::Fails(FailureClass::NoCapacity);
    let mut case = Case::new([SimGroup::new("w", 2..=10).supply(failing)]);
    case.conditions().observation_lag = Span::secs(8);
    case.resize("w", 4);
    case.run_minutes(30);
    assert_eq!((case.size("w"), removals(&case)), (2, 2));
}

#[test]
fn an_order_times_out_though_the_cloud_keeps_replacing_its_machine() {
    let mut case = Case::new(cheap_and_dear(Supply::NeverJoins));
    case.add(Workload::deployment("web", 1));
    for _ in 0..4 {
        case.run_minutes(3);
        let machine = newest(&case, "cheap");
        case.world.cloud.replace(&machine);
    }
    assert_eq!(case.bought("dear"), 0);
    case.run_minutes(4);
    assert_eq!((case.size("cheap"), case.bought("dear")), (0, 1));
}

#[test]
fn a_machine_that_is_destroyed_before_it_joins_fails_its_order() {
    for names_late in [false, true] {
        let mut groups = cheap_and_dear(Supply::NeverJoins);
        (groups[0].boot, groups[0].names_late) = (Span::secs(20), names_late);
        let mut case = Case::new(groups);
        case.add(Workload::deployment("web", 1));
        case.run_minutes(1);
        let machine = newest(&case, "cheap");
        case.world.cloud.destroy(&machine);
        case.run_minutes(1);
        assert_eq!((case.size("cheap"), case.bought("dear")), (0, 1), "{names_late}");
    }
}

#[test]
fn a_tool_that_keeps_undoing_orders_is_named_and_backed_off_from() {
    let by_argo = |group: &mut SimGroup| group.group.resized_by = Some("argocd".into());
    let mut case = Case::new([SimGroup::new("w", 0..=10).boot(Span::minutes(3)).with(by_argo)]);
    case.add(Workload::deployment("web", 2).cpu(3000));
    for _ in 0..120 {
        case.run_for(Span::secs(10));
        case.resize("w", 0);
    }
    let failures = backoffs(&case);
    let classes: Vec<_> = failures.iter().map(|failure| failure.class).take(2).collect();
    assert_eq!(classes, [FailureClass::Throttled, FailureClass::Misconfigured]);
    assert!(failures[1].message.starts_with("argocd set the size of w back from 2 to 0"));
    // At once, after 10 s, after 5 minutes and after 10 more.
    assert_eq!(case.orders().len(), 4);
}

#[test]
fn our_own_removals_and_others_growth_undo_nothing() {
    let mut case = Case::new([SimGroup::new("w", 0..=10)]);
    case.conditions().observation_lag = Span::secs(5);
    for _ in 0..3 {
        case.add(Workload::deployment("web", 3).cpu(3000));
        case.run_minutes(5);
        case.resize("w", 5);
        case.scale("web", 0);
        case.run_minutes(40);
    }
    assert_eq!((case.size("w"), backoffs(&case).len()), (0, 0));
    assert!(!case.events().any(|event| matches!(event, Event::ResizeUndone { .. })));
}

#[test]
fn a_nightly_resize_undoes_nothing() {
    let mut case = Case::new([SimGroup::new("w", 0..=10)]);
    for _ in 0..3 {
        case.add_nodes("w", 1);
        case.run_minutes(24 * 60);
        assert_eq!(case.size("w"), 0);
    }
    assert!(!case.events().any(|event| matches!(event, Event::ResizeUndone { .. })));
}

#[test]
fn a_tool_that_keeps_undoing_removals_is_not_fought() {
    let mut case = Case::new([SimGroup::new("w", 0..=10)]);
    case.add_nodes("w", 1);
    for _ in 0..24 * 60 {
        case.run_minutes(1);
        case.resize("w", 1);
    }
    // Without the doubling wait, it would be one every quarter of an hour.
    assert!((2..=10).contains(&removals(&case)), "{}", removals(&case));
}

#[test]
fn no_drain_starts_without_the_right_to_evict() {
    let mut case = Case::with([SimGroup::new("w", 0..=10)], allow_single_node);
    case.world.cluster.rights.cannot_evict = true;
    let busy = case.fill("w", 2, 1, &Workload::deployment("web", 0));
    case.add_nodes("w", 1);
    case.run_minutes(60);
    assert_eq!((case.size("w"), case.first_eviction()), (2, None));
    let KeepReason::RemovalRefused { message } = case.why_kept(&busy[0]) else { panic!() };
    assert!(message.contains("pods/eviction"), "{message}");
}

#[test]
fn a_refused_removal_stops_the_drains_of_other_nodes() {
    let mut case = Case::with([SimGroup::new("w", 0..=10)], allow_single_node);
    case.world.cloud.forbids_removal = true;
    case.fill("w", 6, 1, &Workload::deployment("web", 0).cpu(500));
    case.run_minutes(12 * 60);
    // The node that was drained for nothing is tried again, with no pod left to evict.
    assert_eq!((case.size("w"), case.totals().evictions), (6, 1));
    case.world.cloud.forbids_removal = false;
    case.run_minutes(36 * 60);
    assert_eq!(case.size("w"), 1);
}

#[test]
fn a_failed_machine_goes_though_its_groups_nodes_may_not() {
    let rolling = |group: &mut SimGroup| group.group.removal_refused = Some("a rollout".into());
    let failing = Supply::Fails(FailureClass::NoCapacity);
    let mut case = Case::new([SimGroup::new("w", 0..=10).supply(failing).with(rolling)]);
    case.add_nodes("w", 1);
    case.resize("w", 2);
    case.run_minutes(60);
    assert_eq!((case.size("w"), case.world.cluster.hosts().len()), (1, 1));
}

#[test]
fn a_machine_that_the_cloud_builds_again_is_not_bought_twice() {
    let mut case = Case::new([SimGroup::new("w", 0..=10).boot(Span::minutes(3))]);
    case.fill("w", 1, 3, &Workload::deployment("web", 0));
    case.run_minutes(5);
    let machine = newest(&case, "w");
    case.world.cloud.rebuild(&machine);
    case.run_minutes(10);
    assert_eq!((case.bought("w"), case.pending()), (0, 0));
}

#[test]
fn a_machine_that_comes_back_from_a_warm_pool_is_used() {
    let mut case = Case::new([SimGroup::new("w", 0..=1)]);
    case.world.cluster.keeps_dead_nodes = true;
    let node = case.add_nodes("w", 1).remove(0);
    let machine = newest(&case, "w");
    case.run_minutes(30);
    assert_eq!(case.size("w"), 0);
    case.world.cloud.adopt("w", Some(machine));
    case.world.cluster.mend_node(&node);
    case.run_minutes(1);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(2);
    assert_eq!((case.pending(), case.bought("w")), (0, 0));
}
