use super::*;

fn pause(case: &mut Case, scope: PauseScope, minutes: u64) -> Timestamp {
    let until = case.now() + Span::minutes(minutes);
    case.world.cluster.set_pause(Some(Pause {
        scope,
        until,
        reason: "a launch".into(),
        invalid: None,
    }));
    until
}

#[test]
fn a_pause_of_scale_down_still_buys_and_ends_by_itself() {
    let mut case =
        Case::new([group("a", 0..=9), group("idle", 0..=9).taint(Taint::no_schedule("x", ""))]);
    let idle = case.add_nodes("idle", 1).remove(0);
    let until = pause(&mut case, PauseScope::ScaleDown, 60);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(59);
    assert_eq!((case.pending(), case.why_kept(&idle)), (0, KeepReason::Paused { until }));
    case.run_minutes(15);
    assert!(!case.has_node(&idle));
}

#[test]
fn a_pause_of_everything_outlasts_the_journal_and_buys_as_soon_as_it_ends() {
    let mut case = Case::new([group("a", 0..=9)]);
    let until = pause(&mut case, PauseScope::All, 60);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(10);
    case.crash(Recovery::Empty);
    case.start();
    case.run_minutes(49);
    assert_eq!((case.orders(), case.why_waiting("web")), (vec![], WaitReason::Paused { until }));
    case.run_minutes(2);
    assert!(case.orders()[0].0 < until + Span::secs(1));
}

#[test]
fn a_pause_gives_a_drain_up_and_resuming_needs_no_cooldown() {
    let mut case = Case::new([group("a", 0..=9)]);
    let nodes = case.fill("a", 2, 3, &web());
    case.retire(&nodes[0]);
    case.run_to_intent(Span::minutes(5), |action| {
        matches!(action, Action::Mark { marking: Marking::Taint { .. }, .. })
    });
    pause(&mut case, PauseScope::ScaleDown, 600);
    case.run_minutes(1);
    assert!(case.world.cluster.hosts().all(|host| host.node.taints.is_empty()));
    assert_eq!(case.first_eviction(), None);

    case.world.cluster.set_pause(None);
    case.run_minutes(2);
    assert_eq!((case.has_node(&nodes[0]), case.bought("a")), (false, 1));
}

#[test]
fn a_machine_that_is_being_reclaimed_is_drained_in_a_pause_of_scale_down() {
    let mut case = Case::new([group("a", 0..=9).spot()]);
    let nodes = case.fill("a", 2, 1, &web());
    pause(&mut case, PauseScope::ScaleDown, 600);
    case.run_minutes(5);
    let machine = case.world.cluster.host(&nodes[0]).unwrap().machine.clone();
    case.world.cloud.reclaim(&machine);
    case.run_minutes(5);
    assert_eq!((case.totals().evictions, case.totals().pods_lost), (1, 0));
}
