//! What the fault simulation has found, in the deciders or in its own checker. A seed means another
//! run as soon as the generator changes, so each finding is a scenario of its own.

use super::{behaviour::*, *};

const SPOT: &str = "scheduling.cast.ai/spot";

fn expendable(name: &str, replicas: u32) -> Workload {
    Workload::deployment(name, replicas).with(|workload| workload.spec.priority = -100)
}

fn is_order(action: &Action) -> bool {
    matches!(action, Action::Grow { .. })
}

#[test]
fn a_node_counts_against_a_limit_until_the_cloud_has_taken_its_removal() {
    let mut case = Case::with([group("w"), group("wide").cpus(8)], |s| s.max_nodes_total = 1);
    case.add_nodes("w", 1);
    case.run_minutes(9);
    case.add(Workload::deployment("web", 1).cpu(8000));
    case.run_to_intent(Span::minutes(5), |action| matches!(action, Action::Remove { .. }));
    // The removal is turned away, after the estimator has had time to count on it.
    (case.conditions().throttling, case.conditions().reply_lag) = (100, Span::secs(10));
    case.run_for(Span::millis(50));
    *case.conditions() = Conditions::default();
    let is_over = |sim: &Sim| sim.world.cloud.target("w") + sim.world.cloud.target("wide") > 1;
    assert!(!case.run_until(Span::minutes(30), is_over));
    assert_eq!((case.size("w"), case.size("wide"), case.pending()), (0, 1, 0));
}

#[test]
fn a_pod_gets_its_grace_period_when_our_clock_is_ahead_of_the_clusters() {
    let mut case = Case::new([group("w"), SimGroup::new("fixed", 1..=1)]);
    case.shift_clock(20 * 60_000);
    case.add_nodes("fixed", 1);
    let slow = Workload::deployment("web", 0).with(|web| web.stops_after = Span::secs(25));
    case.fill("w", 1, 1, &slow);
    case.run_minutes(20);
    let removed = START + first_removal(&case).unwrap();
    assert!(removed.since(case.first_eviction().unwrap()) >= Span::secs(25));
}

#[test]
fn expendable_pods_that_fill_the_headroom_buy_nothing() {
    let mut case = Case::with([group("w")], headroom(50));
    case.fill("w", 1, 2, &Workload::deployment("web", 0));
    case.add(expendable("filler", 8));
    case.settle();
    assert_eq!((case.bought("w"), case.size("w"), case.totals().evictions), (0, 1, 0));
}

#[test]
fn a_node_is_not_drained_for_expendable_pods_that_their_budget_will_not_spare() {
    let mut case = Case::new([group("w")]);
    let node = case.fill("w", 1, 2, &expendable("filler", 0)).remove(0);
    case.add_budget("filler", Availability::MinAvailable(1));
    case.settle();
    assert_eq!(case.first_eviction(), None);
    let reason = case.why_kept(&node);
    assert!(matches!(reason, KeepReason::Blocked { blocker: Blocker::NotEnoughPdb { .. }, .. }));
}

#[test]
fn a_machine_that_no_pod_can_use_does_not_take_the_last_of_a_limit() {
    // The spread lets zone a, which is the cheaper, have only one of the pods.
    let groups = [group("a").zone("a").cpus(2).price(0.1), group("b").zone("b").cpus(2)];
    let mut case = Case::with(groups, |settings| settings.max_nodes_total = 3);
    case.fill("b", 1, 1, &Workload::bare("anchor", 0).cpu(2000));
    case.add(Workload::deployment("web", 2).cpu(2000).spread_over(ZONE_LABEL));
    case.run_for(Span::secs(15));
    assert_eq!((case.bought("a"), case.bought("b")), (1, 1));
}

#[test]
fn a_standby_whose_copy_ends_at_a_grant_does_not_order_it_again() {
    let mut ended_at_the_grant = 0;
    for seed in 0..20 {
        let mut case = Case(Sim::starting_at(START, Settings::default(), seed));
        case.add_group(group("w"));
        case.add(big("web", 2));
        assert!(case.run_until(Span::minutes(1), |sim| sim.world.cloud.target("w") == 2));
        case.crash(Recovery::Behind(2));
        let mut reservations = case.state().work.reservations.values();
        ended_at_the_grant += u32::from(reservations.any(|granted| granted.order.is_none()));
        case.run_for(Span::secs(15));
        case.start();
        case.run_minutes(5);
        assert_eq!((case.size("w"), case.pending()), (2, 0), "seed {seed}");
    }
    assert!(ended_at_the_grant > 0);
}

#[test]
fn moves_and_headroom_do_not_undo_each_other() {
    for may_bind in [true, false] {
        for (replicas, cpu) in [(3, 1850), (5, 1500), (8, 1000), (8, 250), (5, 3000)] {
            let groups = [
                group("s").cpus(2).price(0.09),
                group("m").price(0.2),
                group("l").cpus(8).price(0.35),
            ];
            let mut case = Case::with(groups, |settings| {
                eager_evictor(settings);
                headroom(20)(settings);
            });
            case.world.cluster.rights.bind_pods = may_bind;
            case.fill("m", replicas, 1, &Workload::deployment("web", 0).cpu(cpu));
            case.run_minutes(6 * 60);
            let calls = case.actions().count();
            case.settle();
            assert_eq!(case.actions().count(), calls, "{replicas} of {cpu}m, binding: {may_bind}");
        }
    }
}

#[test]
fn a_node_goes_whose_share_of_the_headroom_another_node_can_hold() {
    let mut case = Case::with([group("w")], headroom(25));
    case.fill("w", 1, 4, &Workload::deployment("web", 0));
    case.add_nodes("w", 2);
    case.run_minutes(30);
    assert_eq!((case.size("w"), case.bought("w")), (2, 0));
}

#[test]
fn an_interruption_buys_nothing_for_pods_that_fit_a_machine_on_its_way() {
    let mut case = Case::new([group("w").spot().boot(Span::minutes(3))]);
    let node = case.fill("w", 1, 1, &big("web", 0)).remove(0);
    case.add(big("brief", 1));
    case.run_minutes(1);
    case.scale("brief", 0);
    case.run_for(Span::secs(10));
    let machine = case.state().cluster.nodes[&node].node.machine.clone();
    case.world.cloud.reclaim(&machine);
    case.run_minutes(5);
    assert_eq!((case.moves("interruption"), case.bought("w"), case.pending()), (1, 1, 0));
}

#[test]
fn a_group_that_is_sold_whole_stays_whole_when_one_node_is_protected_during_an_outage() {
    let mut case = Case::new([group("tpu").with(|tpu| tpu.group.options.all_or_nothing = true)]);
    let nodes = case.add_nodes("tpu", 3);
    case.run_minutes(5);
    case.crash(Recovery::Whole);
    case.world.cluster.edit_node(&nodes[0], |node| node.marks.protected_by = Some("mark".into()));
    case.run_minutes(10);
    case.start();
    case.run_minutes(30);
    assert_eq!(case.size("tpu"), 3);

    case.world.cluster.edit_node(&nodes[0], |node| node.marks.protected_by = None);
    case.run_minutes(15);
    assert_eq!(case.size("tpu"), 0);
}

#[test]
fn a_pod_does_not_wait_long_for_a_node_whose_taint_cannot_be_lifted() {
    let mut case = Case::new([group("w")]);
    case.rewire(Wiring {
        perform: |world, action| match action {
            Action::Inspect { .. } | Action::Mark { marking: Marking::Untaint, .. } => {
                Outcome::Conflict { message: "a webhook refuses".into() }
            }
            _ => world.perform(action),
        },
        ..Wiring::default()
    });
    case.add_nodes("w", 1);
    let is_untaint = |a: &Action| matches!(a, Action::Mark { marking: Marking::Untaint, .. });
    case.run_to_intent(Span::minutes(15), is_untaint);
    case.add(big("web", 1));
    case.run_minutes(3);
    assert_eq!((case.bought("w"), case.pending()), (1, 0));
}

#[test]
fn compaction_does_not_count_on_the_pinner_to_keep_a_pod_off_the_headroom() {
    let groups = [SimGroup::new("w", 1..=5).cpus(2), SimGroup::new("spot", 1..=1).spot()];
    let mut case = Case::with(groups, |settings| {
        eager_evictor(settings);
        headroom(20)(settings);
    });
    let web = Workload::deployment("web", 0).cpu(1850);
    case.fill("spot", 1, 1, &web);
    case.fill("w", 1, 1, &web);
    case.settle();
    assert_eq!((case.bought("w"), case.totals().evictions), (1, 0));
}

#[test]
fn a_replacement_is_not_bought_while_the_pods_last_machine_is_still_booting() {
    let cheap = group("cheap").price(0.1).boot(Span::minutes(10));
    let mut case = Case::with([group("dear"), cheap], |settings| {
        eager_evictor(settings);
        settings.scale_down_delay_after_add = Span::ZERO;
    });
    let node = case.add_nodes("dear", 1).remove(0);
    // Not a taint: on a young node, that could be a start-up taint, which is waited for.
    case.world.cluster.edit_node(&node, |node| node.cordoned = true);
    case.add(Workload::deployment("web", 3));
    case.run_minutes(1);
    case.world.cluster.edit_node(&node, |node| node.cordoned = false);
    case.run_minutes(8);
    let replacement = DisruptionReason::new("replacement");
    let reason = case.state().cluster.nodes[&node].passed_over_by(&replacement);
    assert!(matches!(reason, Some(KeepReason::MachineOnItsWay { .. })), "{reason:?}");
    assert_eq!(case.bought("cheap"), 1);
    case.run_minutes(40);
    assert_eq!((case.size("cheap"), case.size("dear")), (1, 0));
}

#[test]
fn an_expendable_single_replica_is_evicted_and_not_rolled() {
    let mut case = Case::with([group("w")], |settings| {
        let evictor = &mut settings.policy.node_downscaler.evictor;
        (evictor.enabled, evictor.surge_single_replicas) = (true, true);
    });
    case.fill("w", 1, 1, &expendable("filler", 0));
    case.settle();
    assert_eq!((case.size("w"), case.totals().evictions), (0, 1));
}

#[test]
fn a_compaction_takes_no_more_expendable_pods_than_their_budget_spares() {
    let mut case = Case::with([group("w")], eager_evictor);
    case.fill("w", 2, 1, &expendable("filler", 0).cpu(3000));
    case.add_budget("filler", Availability::MaxUnavailable(1));
    case.settle();
    assert!(!case.events().any(|event| matches!(event, Event::DrainAbandoned { .. })));
    assert_eq!(case.size("w"), 1);
}

#[test]
fn a_plan_that_the_scheduler_has_spoilt_is_tried_again_only_once_it_cannot_be() {
    let mut case = Case::new([group("w").cpus(8), SimGroup::new("fixed", 2..=2)]);
    let roomy = case.fill("fixed", 1, 1, &Workload::bare("light", 0).cpu(1500)).remove(0);
    case.fill("fixed", 1, 1, &Workload::bare("heavy", 0).cpu(3000));
    // The small pod's successor comes first, and takes the only room for the large one.
    let node = case.fill("w", 1, 1, &Workload::deployment("small", 0)).remove(0);
    case.add(Workload::stateful_set("large", 0).cpu(2500));
    case.place("large", &node);
    let small_again = |case: &mut Case| {
        case.scale("small", 0);
        case.run_minutes(1);
        case.place("small", &node);
    };
    case.run_minutes(15);
    small_again(&mut case);
    case.settle();
    assert_eq!(
        (case.moves("underutilized"), case.why_kept(&node)),
        (1, KeepReason::MissedBefore {})
    );

    let light = case.world.cluster.host(&roomy).unwrap().pods[0].key.clone();
    case.world.cluster.delete_pod(&light);
    case.run_minutes(15);
    assert_eq!((case.has_node(&node), case.pending()), (false, 0));
}

#[test]
fn a_replacement_that_a_waiting_pod_has_taken_is_not_bought_again_while_it_waits() {
    let mut case = Case::with([group("dear"), group("cheap").price(0.1)], eager_evictor);
    case.world.cluster.rights.bind_pods = false;
    case.fill("dear", 1, 4, &Workload::deployment("web", 0));
    case.add(expendable("filler", 2).cpu(3000));
    case.run_minutes(5 * 24 * 60);
    assert_eq!((case.bought("cheap"), case.size("dear")), (1, 1));
}

#[test]
fn a_pod_whose_order_fails_may_take_the_headrooms_machine() {
    let sold_out =
        group("tiny").cpus(1).price(0.01).supply(Supply::Fails(FailureClass::NoCapacity));
    let mut case = Case::with([group("w"), sold_out], headroom(100));
    case.fill("w", 1, 4, &Workload::deployment("web", 0));
    case.add(Workload::deployment("late", 1));
    case.run_minutes(30);
    assert_eq!((case.size("w"), case.pending()), (3, 0));
}

#[test]
fn a_clock_that_jumps_during_an_order_costs_no_pod_and_leaves_nothing_over() {
    let mut case = Case::new([group("w")]);
    case.add(big("web", 1));
    case.run_to_intent(Span::minutes(1), is_order);
    case.shift_clock(20 * 60_000);
    case.settle();
    assert_eq!((case.size("w"), case.pending()), (1, 0));
}

#[test]
fn nodes_that_never_worked_halt_a_daemon_that_has_lost_its_journal() {
    let mut case = Case::new([group("w").supply(Supply::NeverReady)]);
    case.add(big("web", 5));
    case.run_minutes(5);
    case.crash(Recovery::Empty);
    case.start();
    case.settle();
    assert!(case.state().halted);
    assert_eq!((case.size("w"), case.actions().filter(|(_, a)| is_order(a)).count()), (5, 0));
}

#[test]
fn a_failed_machine_stays_in_a_group_that_is_at_its_minimum() {
    let failing = SimGroup::new("w", 1..=1).supply(Supply::Fails(FailureClass::NoCapacity));
    let mut case = Case::new([failing]);
    case.add(big("web", 1));
    case.run_minutes(1);
    case.world.cloud.set_supply("w", Supply::Plenty);
    case.settle();
    assert_eq!((case.size("w"), first_removal(&case), case.pending()), (1, None, 1));
}

#[test]
fn a_pod_that_has_not_asked_for_spot_waits_beside_a_spot_group() {
    let mut case = Case::with([group("spot").spot().taint(Taint::no_schedule(SPOT, ""))], |s| {
        s.policy.spot_instances.enabled = Some(true);
    });
    case.add(big("web", 1).with(|web| web.spec.tolerations.push(Toleration::default())));
    case.settle();
    assert_eq!((case.bought("spot"), case.pending()), (0, 1));
}

#[test]
fn a_removal_that_a_late_pod_overtakes_is_journalled_as_such_and_never_sent() {
    let mut case = Case::new([group("w")]);
    let node = case.add_nodes("w", 1).remove(0);
    case.add(Workload::bare("late", 0));
    let is_drained = |sim: &Sim| sim.records().iter().any(|r| r.event.name() == "node_drained");
    case.run_minutes(9);
    case.conditions().watch_lag = Span::ZERO;
    assert!(case.run_until(Span::minutes(5), is_drained));
    // The manager has read the state by now, and its decision is on its way.
    case.conditions().decision_lag = Span::secs(5);
    case.run_for(Span::millis(20));
    case.place("late", &node);
    case.run_minutes(5);

    let removal = case
        .records()
        .iter()
        .find(|record| matches!(&record.event, Event::Intent { action: Action::Remove { .. } }));
    let reason = Overtaking::NotDrained { node: node.clone() };
    let overtaken = Event::Overtaken { cause: removal.unwrap().seq, reason };
    assert!(case.events().any(|event| *event == overtaken));
    assert!(case.has_node(&node));
}
