//! Saving over a day: priced evictions, steering, and the trend.

use super::*;

fn priced(cost: Span) -> impl Fn(&mut Settings) {
    move |settings| {
        let evictor = &mut settings.policy.node_downscaler.evictor;
        (evictor.enabled, evictor.replace_nodes, evictor.eviction_cost) = (true, true, Some(cost));
    }
}

fn steered(settings: &mut Settings) {
    let steering = &mut settings.policy.node_downscaler.steering;
    (steering.soft_taints, steering.pod_deletion_cost) = (true, true);
    // No node goes by eviction.
    settings.scale_down_utilization_threshold = 0.0;
}

fn pods_on(case: &Case, node: &NodeName) -> usize {
    case.world.cluster.host(node).map_or(0, |host| host.pods.len())
}

fn ranks(case: &Case) -> usize {
    case.actions().filter(|(_, action)| matches!(action, Action::Rank { .. })).count()
}

/// Five nodes that are three quarters full, and a last one with a single replica.
fn five_and_one(change: impl Fn(&mut Settings)) -> (Case, NodeName) {
    let mut case = Case::with([SimGroup::new("w", 0..=10)], change);
    let web = Workload::deployment("web", 0);
    case.fill("w", 5, 3, &web);
    let last = case.fill("w", 1, 1, &web).remove(0);
    (case, last)
}

#[test]
fn a_small_saving_waits_until_it_is_likely_to_last() {
    // Swapping a node saves 0.5 an hour. Its 4 pods cost 1 an hour, and repacking counts as 24 minutes.
    let groups = || [SimGroup::new("dear", 0..=9), SimGroup::new("cheap", 0..=9).price(0.5)];
    for (minutes, in_first_hour, in_the_end) in [(1, 0, 0), (30, 2, 0), (24 * 60, 2, 2)] {
        let mut case = Case::with(groups(), priced(Span::minutes(minutes)));
        let nodes = case.fill("dear", 2, 4, &Workload::deployment("web", 0));
        case.run_minutes(55);
        assert_eq!(case.size("dear"), in_first_hour, "{minutes}");
        case.run_minutes(6 * 60);
        assert_eq!(case.size("dear"), in_the_end, "{minutes}");
        if let Some(entry) = case.state().cluster.nodes.get(&nodes[0]) {
            let reason = entry.passed_over_by(&DisruptionReason::new("replacement"));
            assert_eq!(reason, Some(&KeepReason::NotWorthEvictions {}));
        }
    }
}

#[test]
fn nodes_that_cannot_be_replaced_do_not_hide_one_that_can() {
    let special = SimGroup::new("special", 0..=20).label("special", "yes").price(5.0);
    let groups = [special, SimGroup::new("dear", 0..=9).price(2.0), SimGroup::new("cheap", 0..=9)];
    let mut case = Case::with(groups, priced(Span::minutes(5)));
    case.fill(
        "special",
        12,
        1,
        &Workload::deployment("picky", 0).cpu(4000).select("special", "yes"),
    );
    case.fill("dear", 2, 2, &Workload::deployment("web", 0).cpu(2000));
    case.run_minutes(150);
    assert_eq!((case.size("special"), case.size("dear"), case.size("cheap")), (12, 0, 2));
}

#[test]
fn scale_in_takes_the_pod_of_the_emptiest_node() {
    for (may_patch, left) in [(true, 0), (false, 1)] {
        let (mut case, last) = five_and_one(steered);
        case.world.cluster.rights.patch_pods = may_patch;
        case.run_minutes(2);
        case.scale("web", 12);
        case.run_minutes(1);
        assert_eq!((pods_on(&case, &last), case.totals().evictions), (left, 0));
    }
}

#[test]
fn a_new_pod_keeps_off_the_emptiest_node() {
    for (change, there) in
        [(steered as fn(&mut Settings), 1), (|s| s.scale_down_enabled = false, 2)]
    {
        let (mut case, last) = five_and_one(change);
        case.run_minutes(2);
        case.scale("web", 17);
        case.run_minutes(1);
        assert_eq!(pods_on(&case, &last), there);
    }
}

#[test]
fn steering_never_leaves_a_workload_on_one_node() {
    let mut case = Case::with([SimGroup::new("w", 0..=10)], steered);
    let web = Workload::deployment("web", 0);
    case.fill("w", 1, 3, &web);
    let lone = case.fill("w", 1, 1, &web).remove(0);
    case.run_minutes(2);
    case.scale("web", 2);
    case.run_minutes(1);
    assert_eq!(pods_on(&case, &lone), 1);
}

#[test]
fn a_workload_with_a_users_cost_is_left_alone() {
    let (mut case, _) = five_and_one(steered);
    let pod = case.world.cluster.pods_of("web")[0].key.clone();
    case.world.cluster.edit_pod(&pod, |pod| pod.deletion_cost = DeletionCost::Theirs);
    case.run_minutes(10);
    assert_eq!(ranks(&case), 0);
}

#[test]
fn the_marks_are_set_once_and_come_off_when_idle_or_turned_off() {
    for is_turned_off in [false, true] {
        let (mut case, last) = five_and_one(steered);
        case.run_minutes(30);
        assert!(case.world.cluster.host(&last).unwrap().node.has_taint(CANDIDATE_TAINT));
        if is_turned_off {
            case.configure(Settings {
                scale_down_utilization_threshold: 0.0,
                ..Settings::default()
            });
        }
        case.run_minutes(if is_turned_off { 3 } else { 100 });
        // A fifth of 16 pods, on and off.
        assert_eq!((ranks(&case), case.unfinished_business()), (8, None));
    }
}

#[test]
fn a_steady_rise_buys_larger_machines_and_a_single_step_does_not() {
    let groups = || {
        [SimGroup::new("small", 0..=99).cpus(2), SimGroup::new("large", 0..=99).cpus(8).price(3.0)]
    };
    for (window, steps, buys_large) in
        [(Some(60), 18, true), (Some(60), 1, false), (None, 18, false)]
    {
        let mut case = Case::with(groups(), |settings| {
            settings.policy.unschedulable_pods.trend_window = window.map(|m| Span::minutes(m * 2));
        });
        case.add(Workload::deployment("web", 0).cpu(2000));
        case.run_minutes(130);
        for replicas in 1..=steps * 4 {
            case.scale("web", replicas);
            case.run_minutes(2);
        }
        assert_eq!(case.bought("large") > 0, buys_large, "{window:?}, {steps}");
    }
}

#[test]
fn soft_taints_leave_a_new_workload_more_than_one_node() {
    let mut case = Case::with([SimGroup::new("w", 0..=10)], steered);
    for (name, nodes, cpu) in [("full", 5, 3900), ("most", 1, 3000), ("half", 2, 2300)] {
        case.fill("w", nodes, 1, &Workload::deployment(name, 0).cpu(cpu));
    }
    case.run_minutes(5);
    case.add(Workload::deployment("new", 3).cpu(200));
    case.run_minutes(1);
    assert!(case.nodes_of("new") > 1);
}

#[test]
fn soft_taints_leave_a_small_pool_a_node_in_each_zone() {
    let pool = |zone: &str| SimGroup::new(zone, 0..=3).zone(zone).label("pool", "yes");
    let groups = [SimGroup::new("w", 0..=10).zone("a"), pool("a"), pool("b"), pool("c")];
    let mut case = Case::with(groups, steered);
    case.fill("w", 5, 3, &Workload::deployment("web", 0));
    for zone in ["a", "b", "c"] {
        case.fill(zone, 1, 1, &Workload::deployment("app", 0).cpu(100).select("pool", "yes"));
    }
    case.run_minutes(5);
    case.roll("app");
    case.run_minutes(5);
    let is_tainted = |host: &&Host| host.node.has_taint(CANDIDATE_TAINT);
    assert_eq!(case.world.cluster.hosts().filter(is_tainted).count(), 0);
    assert!(case.nodes_of("app") > 1);
}

#[test]
fn a_busy_node_that_can_never_go_is_not_steered_from() {
    let (mut case, last) = five_and_one(steered);
    case.add(Workload::bare("keeper", 0).cpu(100));
    case.place("keeper", &last);
    case.run_minutes(5);
    let host = case.world.cluster.host(&last).unwrap();
    assert!(!host.node.has_taint(CANDIDATE_TAINT));
    assert!(host.pods.iter().all(|pod| pod.deletion_cost == DeletionCost::Unset));
}

#[test]
fn marks_come_off_after_a_restart_with_no_journal_and_the_key_off() {
    let (mut case, _) = five_and_one(steered);
    let marked = |case: &Case| {
        let pods = case.world.cluster.pods_of("web");
        pods.iter().filter(|pod| pod.deletion_cost == DeletionCost::Ours).count()
    };
    case.run_minutes(5);
    assert_eq!(marked(&case), 4);
    case.crash(Recovery::Empty);
    case.configure(Settings { scale_down_utilization_threshold: 0.0, ..Settings::default() });
    case.start();
    case.run_minutes(3);
    assert_eq!(marked(&case), 0);
}

#[test]
fn room_is_kept_through_short_dips_and_given_up_in_long_ones() {
    for (dip, bought) in [(8, 4 + 4), (40, 6 * 4)] {
        let mut case = Case::with([SimGroup::new("w", 0..=20)], |settings| {
            priced(Span::minutes(10))(settings);
            settings.policy.node_downscaler.empty_nodes.delay_seconds = Some(60);
        });
        case.fill("w", 4, 1, &Workload::deployment("web", 0).cpu(4000));
        case.add(Workload::deployment("batch", 0).cpu(4000));
        for _ in 0..6 {
            case.scale("batch", 4);
            case.run_minutes(5);
            case.scale("batch", 0);
            case.run_minutes(dip);
        }
        case.run_minutes(30);
        assert_eq!((case.bought("w"), case.size("w")), (bought, 4), "{dip}");
    }
}

#[test]
fn a_dry_run_of_the_evictor_leaves_the_delay_after_adding() {
    let mut case = Case::with([SimGroup::new("w", 0..=20)], |settings| {
        priced(Span::minutes(10))(settings);
        settings.policy.node_downscaler.evictor.dry_run = true;
        settings.policy.node_downscaler.empty_nodes.delay_seconds = Some(60);
    });
    case.add(Workload::deployment("batch", 1));
    case.run_minutes(3);
    case.scale("batch", 0);
    case.run_minutes(6);
    assert_eq!(case.size("w"), 1);
}
