use plimsoll::config::{ConditionStatus, RepairRule};

use super::*;

fn sicken(case: &mut Case, node: &NodeName, condition: &str) {
    case.world.cluster.edit_node(node, |node| {
        node.conditions = node.conditions.with([(condition, "True")]);
    });
}

fn has_evicted(case: &Case, workload: &str) -> bool {
    case.actions()
        .any(|(_, action)| matches!(action, Action::Evict { pod, .. } if pod.key.name.starts_with(workload)))
}

#[test]
fn a_retired_node_is_replaced_by_the_cheapest_machine_before_its_first_eviction() {
    let mut case = Case::new([group("dear", 0..=5), group("cheap", 0..=5).price(0.5)]);
    let nodes = case.fill("dear", 2, 3, &web());
    case.retire(&nodes[0]);
    case.roll_off(&nodes[..1]);
    assert_eq!((case.size("dear"), case.size("cheap")), (1, 1));
    assert!(case.ready_times("cheap")[0] < case.first_eviction().unwrap());
    assert!(!case.bought_late());
}

#[test]
fn a_group_that_cannot_grow_says_so_and_evicts_nothing() {
    let mut case = Case::new([group("a", 0..=2)]);
    let nodes = case.fill("a", 2, 3, &web());
    case.retire(&nodes[0]);
    case.run_minutes(30);
    let exclusion = Box::new(Exclusion::Limit(Limit::GroupSize { size: 2 }));
    assert_eq!(case.why_not("retired", &nodes[0]), KeepReason::GroupCannotGrow { exclusion });
    assert_eq!(case.first_eviction(), None);
}

#[test]
fn a_bad_image_stops_the_roll_at_one_machine_and_a_mended_one_resumes_it() {
    for supply in [Supply::NeverReady, Supply::NeverJoins] {
        let groups = [group("a", 0..=12), group("dear", 0..=12).price(3.0)];
        let mut case = Case::with(groups, rolling(vec![budget("3")]));
        let nodes = case.fill("a", 6, 3, &web());
        case.world.cloud.revise("a");
        case.world.cloud.set_supply("a", supply);
        case.run_minutes(12 * 60);
        assert_eq!((case.bought("a"), case.bought("dear"), case.size("a")), (1, 0, 6));
        assert_eq!(case.first_eviction(), None);
        assert!(matches!(case.why_not("drifted", &nodes[5]), KeepReason::RevisionFailed { .. }));

        case.world.cloud.revise("a");
        case.world.cloud.set_supply("a", Supply::Plenty);
        assert_eq!(case.roll_off(&nodes), 3);
    }
}

#[test]
fn a_roll_stands_back_while_the_platform_rolls_and_survives_a_lost_journal() {
    let mut case = Case::with([group("a", 0..=9)], rolling(vec![]));
    let nodes = case.fill("a", 4, 3, &web());
    case.world.cloud.revise("a");
    case.world.cloud.edit_group("a", |group| group.rolled_by = Some("a refresh".into()));
    case.run_minutes(30);
    assert_eq!(
        case.why_not("drifted", &nodes[0]),
        KeepReason::PlatformRolling { by: "a refresh".into() }
    );
    assert_eq!(case.orders(), []);

    case.world.cloud.edit_group("a", |group| group.rolled_by = None);
    assert!(case.run_until(Span::minutes(30), |sim| sim.world.cluster.host(&nodes[0]).is_none()));
    case.crash(Recovery::Empty);
    case.start();
    case.roll_off(&nodes);
    case.run_minutes(60);
    assert_eq!(case.size("a"), 4);
}

#[test]
fn nothing_but_retirement_is_on_by_default() {
    let mut case = Case::new([group("a", 0..=9)]);
    let nodes = case.fill("a", 5, 3, &web());
    case.world.cloud.revise("a");
    sicken(&mut case, &nodes[0], "KernelDeadlock");
    case.add(Workload::daemon_set("kube-system/logs").cpu(1000));
    case.run_minutes(48 * 60);
    assert_eq!((case.left_of(&nodes), case.orders()), (5, vec![]));
}

#[test]
fn nodes_that_were_bought_together_expire_apart_and_never_early() {
    let day = Span::minutes(24 * 60);
    let mut case = Case::with([group("a", 0..=20)], |settings| {
        lifecycle(settings).max_node_age = Some(day);
        settings.policy.node_downscaler.evictor.disruption_budgets = vec![budget("100%")];
    });
    let nodes = case.fill("a", 8, 3, &web());
    case.run_for(day);
    assert_eq!(case.orders(), []);
    case.run_minutes(3 * 60);
    assert_eq!((case.left_of(&nodes), case.moves("expired")), (0, 8));
    let orders = case.orders();
    assert!(orders[orders.len() - 1].0.since(orders[0].0) > Span::minutes(60));
    assert!(!case.bought_late());
}

#[test]
fn a_sick_node_is_replaced_after_its_rules_time_unless_it_recovers() {
    let mut case = Case::with([group("a", 0..=20)], |settings| {
        let rule = RepairRule {
            condition: "GpuFault".into(),
            status: Some(ConditionStatus::True),
            after: Some(Span::minutes(20)),
        };
        lifecycle(settings).repair = vec![rule];
    });
    let nodes = case.fill("a", 10, 3, &web());
    case.run_minutes(60);
    sicken(&mut case, &nodes[0], "GpuFault");
    sicken(&mut case, &nodes[1], "GpuFault");
    sicken(&mut case, &nodes[2], "KernelDeadlock");
    case.run_minutes(19);
    assert_eq!(case.orders(), []);
    case.world.cluster.edit_node(&nodes[1], |node| node.conditions = Labels::default());
    case.run_minutes(60);
    assert_eq!((case.left_of(&nodes[..1]), case.left_of(&nodes[1..])), (0, 9));
}

#[test]
fn a_repair_does_not_wait_for_the_successor_of_a_stateful_pod_that_cannot_stop() {
    let mut case =
        Case::with([group("a", 0..=9)], |settings| lifecycle(settings).repair_defaults = true);
    let nodes = case.fill("a", 3, 1, &Workload::stateful_set("db", 0).cpu(3000));
    case.run_minutes(1);
    sicken(&mut case, &nodes[2], "ContainerRuntimeUnhealthy");
    case.run_to_intent(Span::minutes(20), |action| matches!(action, Action::Evict { .. }));
    case.run_for(Span::secs(1));
    case.world.cluster.break_node(&nodes[2]);
    case.roll_off(&nodes[2..]);
    case.run_minutes(5);
    assert_eq!((case.bought("a"), case.moves("unhealthy"), case.pending()), (1, 1, 0));
}

#[test]
fn repair_stops_while_too_many_are_sick() {
    let groups = [group("a", 0..=20), group("b", 0..=20)];
    let mut case = Case::with(groups, |settings| lifecycle(settings).repair_defaults = true);
    let nodes = case.fill("a", 5, 3, &web());
    case.fill("b", 10, 3, &web());
    nodes[..2].iter().for_each(|node| sicken(&mut case, node, "KernelDeadlock"));
    case.run_minutes(60);
    let too_many = KeepReason::TooManyUnhealthy { group: Some("a".into()), unhealthy: 2, nodes: 5 };
    assert_eq!((case.why_not("unhealthy", &nodes[0]), case.orders()), (too_many, vec![]));
    case.world.cluster.edit_node(&nodes[1], |node| node.conditions = Labels::default());
    case.roll_off(&nodes[..1]);
}

#[test]
fn nodes_with_no_room_for_a_new_daemon_set_are_replaced_by_ones_that_have_it() {
    let groups = [group("a", 0..=9), group("tiny", 0..=20).resource("cpu", 1300).price(0.1)];
    let mut case = Case::with(groups, |settings| lifecycle(settings).replace_for_daemonsets = true);
    let nodes = case.fill("a", 3, 3, &web());
    case.run_minutes(1);
    case.add(Workload::daemon_set("kube-system/logs").cpu(1500));
    case.roll_off(&nodes);
    case.run_minutes(120);
    assert_eq!((case.pending(), case.bought("tiny"), case.moves("daemonsets")), (0, 0, 3));
}

#[test]
fn pods_that_keep_coming_do_not_end_a_replacement_that_waits_for_its_machine() {
    let mut case = Case::new([group("a", 0..=9).boot(Span::minutes(5))]);
    let nodes = case.fill("a", 2, 3, &web());
    case.add(Workload::deployment("small", 0).cpu(50));
    case.retire(&nodes[0]);
    for replicas in 1..=5 {
        case.run_minutes(1);
        case.scale("small", replicas);
    }
    case.roll_off(&nodes[..1]);
    assert_eq!(case.moves("retired"), 1);
}

#[test]
fn a_retirement_that_is_taken_back_in_time_evicts_nothing() {
    let mut case = Case::new([group("a", 0..=9)]);
    let nodes = case.fill("a", 2, 3, &web());
    case.retire(&nodes[0]);
    case.run_to_intent(Span::minutes(1), |action| matches!(action, Action::Grow { .. }));
    case.world.cluster.edit_node(&nodes[0], |node| node.marks.retire = false);
    case.settle();
    assert_eq!((case.first_eviction(), case.size("a")), (None, 2));
}

#[test]
fn a_roll_keeps_the_headroom() {
    let mut case = Case::with([group("a", 0..=9)], |settings| {
        rolling(vec![])(settings);
        headroom(30)(settings);
    });
    let nodes = case.fill("a", 3, 2, &web());
    case.run_minutes(1);
    case.world.cloud.revise("a");
    case.roll_off(&nodes);
    assert!(!case.bought_late());
}

#[test]
fn a_deleted_node_that_comes_back_keeps_its_machine() {
    // The group cannot shrink or grow, so the machine outlasts the wait.
    let mut case = Case::new([group("a", 1..=1)]);
    let node = case.add_nodes("a", 1).remove(0);
    let machine = case.world.cluster.host(&node).unwrap().machine.clone();
    case.run_minutes(1);
    case.world.cluster.delete_node(&node);
    case.run_minutes(20);
    assert!(case.state().cloud.machine(&machine).unwrap().is_dead());
    case.world.register(&machine, true);
    case.run_minutes(1);
    assert!(!case.state().cloud.machine(&machine).unwrap().is_dead());
}

#[test]
fn pods_are_evicted_from_the_lowest_priority_up_each_with_its_tiers_grace() {
    let mut case = Case::with([group("a", 0..=9)], |settings| {
        settings.drain_priority_config = Some("1000:20,0:400".into());
    });
    let slow = |name, priority| {
        Workload::deployment(name, 0).with(|workload| {
            workload.spec.priority = priority;
            workload.spec.grace_seconds = Some(3600);
            workload.stops_after = Span::minutes(60);
        })
    };
    let node = case.fill("a", 1, 1, &slow("high", 5000)).remove(0);
    case.add(slow("low", -5));
    case.place("low", &node);
    case.retire(&node);
    case.roll_off(&[node]);
    let evictions = case.actions().filter_map(|(at, action)| match action {
        Action::Evict { pod, grace_seconds, .. } => Some((at, &pod.key.name[..3], *grace_seconds)),
        _ => None,
    });
    let [(first, "low", 400), (second, "hig", 20)] = evictions.collect::<Vec<_>>()[..] else {
        panic!("the evictions are not as the tiers say");
    };
    assert!(second.since(first) >= Span::secs(400));
    assert_eq!(case.moves("retired"), 1);
}

#[test]
fn a_replacement_whose_new_node_other_pods_took_is_planned_again_soon() {
    let mut case = Case::new([group("a", 0..=9)]);
    case.world.cluster.rights.bind_pods = false;
    let node = case.fill("a", 2, 3, &web()).remove(0);
    case.retire(&node);
    case.run_for(Span::secs(20));
    case.scale("web", 8);
    case.roll_off(&[node]);
    let is_miss = |event: &Event| {
        matches!(event, Event::DrainAbandoned { reason: AbandonReason::PlanMissed { .. }, .. })
    };
    assert!(case.events().any(is_miss));
}

#[test]
fn a_new_node_that_is_deleted_before_it_was_ready_is_a_failed_scale_up() {
    let mut case = Case::new([group("a", 0..=5).supply(Supply::NeverReady)]);
    case.add(Workload::deployment("web", 1));
    assert!(case.run_until(Span::minutes(5), |sim| sim.world.cluster.hosts().len() == 1));
    case.run_for(Span::secs(10));
    let node = case.world.cluster.hosts().next().unwrap().node.name.clone();
    case.world.cluster.delete_node(&node);
    case.run_minutes(20);
    assert!(!case.events().any(|event| matches!(event, Event::MachinesOrphaned { .. })));
    assert!(case.events().any(|event| matches!(event, Event::BackedOff { .. })));
}

#[test]
fn expendable_pods_that_take_the_new_node_are_preempted_or_else_not_bought_for_again() {
    for (can_pin, preempts) in [(false, true), (true, true), (false, false), (true, false)] {
        let mut late = group("a", 0..=9);
        late.late.provider_id = Some(Span::secs(40));
        let mut case = Case::new([late]);
        case.world.cluster.rights.bind_pods = can_pin;
        let mut web = web().with(|web| web.preempts = preempts);
        web.spec.marks.never_preempts = !preempts;
        let nodes = case.fill("a", 2, 3, &web);
        let slow_to_stop = |filler: &mut Workload| {
            (filler.stops_after, filler.spec.grace_seconds) = (Span::secs(80), Some(90));
        };
        case.add(Workload::deployment("filler", 9).cpu(1000).priority(-100).with(slow_to_stop));
        case.retire(&nodes[0]);
        case.run_minutes(3 * 24 * 60);
        assert_eq!((case.bought("a"), case.has_node(&nodes[0])), (1, !preempts), "{can_pin}");
        if !preempts {
            assert!(matches!(case.why_not("retired", &nodes[0]), KeepReason::Contested { .. }));
            assert!(!has_evicted(&case, "web"));
        }
    }
}

#[test]
fn a_groups_only_node_is_replaced_though_it_has_lost_the_label_that_its_pod_selects() {
    let mut case = Case::new([group("a", 0..=3).label("disk", "ssd")]);
    let nodes = case.fill("a", 1, 1, &web().select("disk", "ssd"));
    case.run_minutes(10);
    let unlabel = |node: &mut Node| node.labels = node.labels.filtered(|key| key != "disk");
    case.world.cluster.edit_node(&nodes[0], unlabel);
    case.retire(&nodes[0]);
    case.roll_off(&nodes);
    assert_eq!((case.bought("a"), case.pending()), (1, 0));
}

#[test]
fn after_a_miss_a_node_gets_one_successor_though_two_small_ones_cost_less() {
    let tiny = group("tiny", 0..=5).cpus(3).price(0.1);
    let mut case = Case::new([group("a", 0..=5).cpus(8), group("fixed", 2..=2), tiny]);
    case.fill("fixed", 1, 1, &Workload::bare("light", 0).cpu(1500));
    case.fill("fixed", 1, 1, &Workload::bare("heavy", 0).cpu(3000));
    // The small pod's successor comes first, and takes the only room for the large one.
    let nodes = case.fill("a", 1, 1, &Workload::deployment("small", 0));
    case.add(Workload::stateful_set("large", 0).cpu(2500));
    case.place("large", &nodes[0]);
    case.run_minutes(15);
    case.scale("small", 0);
    case.run_minutes(1);
    case.place("small", &nodes[0]);
    case.run_minutes(25 * 60);
    assert_eq!(case.why_kept(&nodes[0]), KeepReason::MissedBefore {});
    case.retire(&nodes[0]);
    case.roll_off(&nodes);
    assert_eq!((case.bought("a"), case.bought("tiny")), (1, 0));
}

#[test]
fn nothing_is_evicted_towards_expendable_pods_that_the_scheduler_would_not_preempt() {
    for has_devices in [false, true] {
        let mut case = Case::new([group("a", 0..=9).devices(3, "small")]);
        case.world.cluster.rights.bind_pods = false;
        let mut web = web().with(|web| web.preempts = true);
        let mut filler = Workload::deployment("filler", 9).cpu(1000).priority(-100);
        if has_devices {
            (web, filler) = (web.claim_devices(1, None), filler.cpu(10).claim_devices(1, None));
        }
        let nodes = case.fill("a", 2, 3, &web);
        case.add(filler);
        if !has_devices {
            case.add_budget("filler", Availability::MaxUnavailable(1));
        }
        case.retire(&nodes[0]);
        case.run_minutes(3 * 24 * 60);
        assert_eq!((case.bought("a"), has_evicted(&case, "web")), (u32::from(!has_devices), false));
        assert!(matches!(case.why_not("retired", &nodes[0]), KeepReason::Contested { .. }));
    }
}

#[test]
fn an_expendable_pod_that_tolerates_the_drain_is_not_evicted_again_and_again() {
    let mut case = Case::new([group("a", 0..=3)]);
    let nodes = case.fill("a", 2, 3, &web());
    case.retire(&nodes[0]);
    case.run_to_intent(Span::minutes(5), |action| matches!(action, Action::Evict { .. }));
    case.add(Workload::deployment("filler", 9).cpu(1000).priority(-100).tolerate(""));
    case.run_minutes(30);
    assert!(!has_evicted(&case, "filler"));
    assert!(case.state().work.drains.is_empty());
}

#[test]
fn expendable_pods_are_evicted_after_every_tier() {
    let mut case = Case::with([group("a", 0..=9), group("fixed", 1..=1)], |settings| {
        settings.drain_priority_config = Some("0:60,-1000:60".into());
    });
    case.add_nodes("fixed", 1);
    let nodes = case.fill("a", 1, 1, &Workload::deployment("web", 0).cpu(1900));
    case.add(Workload::deployment("filler", 0).cpu(2100).priority(-100));
    case.place("filler", &nodes[0]);
    case.add(Workload::daemon_set("logs").cpu(1).select(INSTANCE_TYPE_LABEL, "fixed"));
    case.roll_off(&nodes);
    assert!(!case.events().any(|event| matches!(event, Event::DrainAbandoned { .. })));
}

#[test]
fn a_replacement_that_is_booting_is_not_bought_again_after_a_lost_journal() {
    let mut case = Case::new([group("a", 0..=9).boot(Span::minutes(5))]);
    let nodes = case.fill("a", 2, 3, &web());
    case.retire(&nodes[0]);
    case.run_minutes(1);
    case.crash(Recovery::Empty);
    case.start();
    case.roll_off(&nodes[..1]);
    assert_eq!((case.bought("a"), case.size("a")), (0, 2));
}

#[test]
fn a_tier_does_not_shorten_the_wait_for_a_pod_that_someone_else_has_deleted() {
    let mut case = Case::with([group("a", 0..=9)], |settings| {
        settings.drain_priority_config = Some("0:10".into());
    });
    let slow = |web: &mut Workload| {
        (web.stops_after, web.spec.grace_seconds) = (Span::secs(80), Some(90));
    };
    let nodes = case.fill("a", 1, 1, &web().with(slow));
    case.run_minutes(1);
    case.shift_clock(20 * 60_000);
    case.run_minutes(1);
    case.scale("web", 0);
    let deleted = case.now();
    case.retire(&nodes[0]);
    case.run_to_intent(Span::minutes(5), |action| matches!(action, Action::Remove { .. }));
    assert!(case.now().since(deleted) >= Span::secs(80));
}
