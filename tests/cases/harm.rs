//! The wrong thing is killed.

use super::*;

#[test]
fn machines_that_appear_just_before_a_shrink_cost_no_busy_node() {
    let group = SimGroup::new("w", 1..=10).supply(Supply::Silent).boot(Span::ZERO);
    let mut case = Case::new([group.with(|group| group.names_late = true)]);
    let busy = case.fill("w", 4, 4, &Workload::deployment("web", 0));
    case.scale("web", 32);
    case.run_to_intent(Span::minutes(20), |action| matches!(action, Action::Cancel { .. }));
    case.world.cloud.set_supply("w", Supply::Plenty);
    case.run_minutes(30);
    assert!(busy.iter().all(|node| case.has_node(node)));
    assert_eq!((case.size("w"), case.pending(), case.totals().pods_lost), (8, 0, 0));
}

#[test]
fn a_fresh_read_finds_the_pod_that_the_watch_has_not_shown() {
    let mut case = Case::new([SimGroup::new("w", 0..=3)]);
    let node = case.add_nodes("w", 1).remove(0);
    case.add(Workload::job("render", 0, Span::minutes(600)).with(|job| job.protected = true));
    let is_taint = |a: &Action| matches!(a, Action::Mark { marking: Marking::Taint { .. }, .. });
    case.run_to_intent(Span::minutes(15), is_taint);
    case.stall_watch(Kind::Pod, Span::secs(10));
    let pod = case.place("render", &node);
    case.run_for(Span::secs(9));
    assert!(!case.state().cluster.pods.contains_key(&pod), "the watch was to lag");
    assert!(case.events().any(|event| matches!(event, Event::DrainAbandoned { .. })));

    case.run_minutes(30);
    assert!(case.world.cluster.pod(&pod).is_some_and(|pod| pod.ready));
    assert_eq!(case.unfinished_business(), None);
}

/// One replica that takes a minute to be ready, alone on its node, with room for it elsewhere.
fn lone_replica(change: impl Fn(&mut Settings)) -> (Case, NodeName) {
    let mut case = Case::with([SimGroup::new("w", 1..=3)], change);
    case.fill("w", 1, 1, &Workload::bare("anchor", 0).cpu(2500));
    let web = Workload::deployment("web", 0).ready_after(Span::secs(60));
    let node = case.fill("w", 1, 1, &web).remove(0);
    (case, node)
}

#[test]
fn a_lone_replica_without_a_budget_is_moved() {
    let (mut case, node) = lone_replica(|_| {});
    case.run_minutes(15);
    assert!(!case.has_node(&node));
    assert_eq!((case.totals().evictions, case.pending()), (1, 0));
}

#[test]
fn a_budget_that_spares_no_pod_keeps_the_node_and_is_named() {
    let (mut case, node) = lone_replica(|_| {});
    case.add_budget("web", Availability::MinAvailable(1));
    case.run_minutes(60);
    assert_eq!(case.first_eviction(), None);
    let pod = case.world.cluster.pods_of("web")[0].key.clone();
    let blocker = Blocker::NotEnoughPdb { budget: "web".into() };
    assert_eq!(case.why_kept(&node), KeepReason::Blocked { pod, blocker });
}

#[test]
fn a_surged_replica_is_ready_before_the_old_one_leaves() {
    for has_budget in [false, true] {
        let (mut case, node) = lone_replica(|settings| {
            let evictor = &mut settings.policy.node_downscaler.evictor;
            (evictor.enabled, evictor.surge_single_replicas) = (true, true);
        });
        if has_budget {
            case.add_budget("web", Availability::MinAvailable(1));
        }
        let is_down = |sim: &Sim| !sim.world.cluster.pods_of("web").iter().any(|pod| pod.ready);
        assert!(!case.run_until(Span::minutes(30), is_down), "with a budget: {has_budget}");
        assert!(!case.has_node(&node), "with a budget: {has_budget}");
    }
}

#[test]
fn a_dry_run_shows_each_action_writes_nothing_and_names_a_halt() {
    let mut case = Case::with([SimGroup::new("w", 1..=20)], |settings| settings.dry_run = true);
    let nodes = case.fill("w", 9, 4, &Workload::deployment("web", 0));
    let empty = case.add_nodes("w", 1).remove(0);
    case.run_minutes(20);
    assert!(case.actions().any(|(_, action)| action.node() == Some(&empty)));
    case.scale("web", 48);
    case.run_minutes(1);
    assert_eq!(case.orders().first().map(|order| order.2), Some(2));

    nodes[..5].iter().for_each(|node| case.world.cluster.break_node(node));
    case.run_minutes(1);
    let halt = Event::Halted { unready: nodes[..5].to_vec(), nodes: 10, percentage_max: 45.0 };
    assert!(case.events().any(|event| *event == halt));
    let is_real =
        |e: &Event| matches!(e, Event::Outcome { outcome, .. } if *outcome != Outcome::DryRun {});
    assert!(!case.events().any(is_real));
    assert!(case.state().backoffs.is_empty());
    assert_eq!((case.size("w"), case.totals().evictions), (10, 0));
}

/// A replacement of the one node, whose new machine another pod takes before the drain begins.
fn replacement_overtaken() -> (Case, NodeName) {
    let cheap = SimGroup::new("cheap", 0..=1).price(0.1);
    let mut case =
        Case::with([SimGroup::new("dear", 0..=1).spot().price(1.0), cheap], eager_evictor);
    case.world.cluster.rights.bind_pods = false;
    let node = case.fill("dear", 1, 4, &Workload::deployment("web", 0)).remove(0);
    case.run_to_intent(Span::minutes(20), |action| matches!(action, Action::Grow { .. }));
    case.add(Workload::deployment("late", 2));
    case.run_minutes(20);
    (case, node)
}

#[test]
fn no_pod_is_evicted_for_room_that_others_have_taken() {
    let (case, node) = replacement_overtaken();
    assert_eq!((case.totals().evictions, case.pending()), (0, 0));
    assert!(matches!(case.why_kept(&node), KeepReason::Cooldown { .. }));
}

#[test]
fn a_node_that_is_left_alone_after_a_miss_still_goes_once_empty() {
    let (mut case, node) = replacement_overtaken();
    case.scale("web", 0);
    case.run_minutes(20);
    assert!(!case.has_node(&node));
}

#[test]
fn a_node_that_is_left_alone_after_a_miss_is_still_drained_on_an_interruption() {
    let (mut case, node) = replacement_overtaken();
    let machine = case.state().cluster.nodes[&node].node.machine.clone();
    case.world.cloud.reclaim(&machine);
    case.run_for(Span::secs(15));
    assert_eq!(case.moves("interruption"), 1);
}
