//! Removing nodes leaves every workload serving, and on more than one node.

use super::*;

fn slow_web() -> Workload {
    Workload::deployment("web", 0).cpu(600).ready_after(Span::minutes(3))
}

#[test]
fn a_compaction_never_takes_the_last_ready_pod() {
    let mut case = Case::with(one_group(), compaction);
    case.anchor("w", 1500);
    case.anchor("w", 1000);
    case.fill("w", 2, 1, &slow_web());
    let is_down = |sim: &Sim| !sim.world.cluster.pods_of("web").iter().any(|pod| pod.ready);
    assert!(!case.run_until(Span::minutes(30), is_down));
    assert_eq!((case.size("w"), case.nodes_of("web"), case.abandoned().len()), (2, 2, 0));
}

#[test]
fn a_node_goes_only_once_its_pods_successors_are_ready() {
    let mut case = Case::new(one_group());
    case.anchor("w", 2100);
    case.fill("w", 1, 3, &slow_web());
    case.run_to_intent(Span::minutes(30), |action| matches!(action, Action::Remove { .. }));
    assert_eq!((case.ready("web"), case.totals().evictions, case.abandoned().len()), (3, 3, 0));
}

#[test]
fn a_drain_whose_successors_never_become_ready_leaves_the_last_pod() {
    let mut case = Case::new(one_group());
    case.anchor("w", 2100);
    let node = case.fill("w", 1, 3, &slow_web().ready_after(Span::minutes(6000))).remove(0);
    case.run_minutes(120);
    assert_eq!((case.ready("web"), case.abandoned().len()), (1, 1));
    let reason = case.why_kept(&node);
    assert!(matches!(reason, KeepReason::Blocked { blocker: Blocker::LastReadyPod {}, .. }));
}

#[test]
fn one_successor_that_never_works_ends_the_moves_of_its_workload() {
    let mut case = Case::new(one_group());
    case.fill("w", 4, 1, &slow_web().ready_after(Span::minutes(6000)));
    case.run_minutes(6 * 60);
    assert_eq!((case.ready("web"), case.totals().evictions), (3, 1));
}

#[test]
fn the_only_working_pod_of_a_stuck_rollout_stays() {
    let mut case = Case::new(one_group());
    case.anchor("w", 1000);
    case.fill("w", 1, 1, &slow_web().ready_after(Span::minutes(6000)));
    case.run_minutes(1);
    case.roll("web");
    case.run_minutes(120);
    assert_eq!(case.ready("web"), 1);
}

#[test]
fn a_stateful_sets_pod_stays_while_an_earlier_one_is_not_ready() {
    let mut case = Case::new(one_group());
    let db = Workload::stateful_set("db", 0).cpu(500);
    let nodes = case.fill("w", 3, 1, &db);
    case.world.cluster.edit_node(&nodes[0], |node| node.marks.protected_by = Some("test".into()));
    case.run_minutes(1);
    case.world.cluster.edit_pod(&"default/db-0".into(), |pod| pod.ready = false);
    case.run_minutes(60);
    let KeepReason::Blocked { blocker, .. } = case.why_kept(&nodes[2]) else { panic!() };
    assert_eq!(blocker, Blocker::SiblingNotReady { sibling: "db-0".into() });
    assert_eq!(case.totals().evictions, 0);
}

#[test]
fn a_successor_that_its_predecessor_repels_is_kept_in_its_zone() {
    for (pins, machines) in [(true, 1), (false, 2)] {
        let vast = SimGroup::new("a", 2..=2).cpus(64).zone("a");
        let mut case = Case::with([vast, SimGroup::new("b", 0..=2).zone("b")], |settings| {
            settings.policy.unschedulable_pods.pod_pinner.enabled = pins;
        });
        let web = Workload::deployment("web", 0).cpu(500).one_per(ZONE_LABEL).if_possible();
        case.fill("a", 1, 1, &web);
        case.add_nodes("a", 1);
        case.anchor("b", 3000);
        case.fill("b", 1, 1, &web);
        case.run_minutes(30);
        assert_eq!((case.size("b"), case.zones_of("web")), (machines, 2), "{pins}");
    }
}

#[test]
fn replicas_are_not_merged_onto_one_node_unless_that_is_allowed() {
    for change in [|_: &mut Settings| {}, eager_evictor] {
        for (is_allowed, nodes) in [(false, 2), (true, 1)] {
            let mut case = Case::with(one_group(), |settings| {
                change(settings);
                settings.policy.availability.allow_single_node = is_allowed;
            });
            case.fill("w", 4, 1, &Workload::deployment("web", 0).cpu(100));
            case.run_minutes(120);
            assert_eq!((case.size("w"), case.nodes_of("web")), (nodes, nodes as usize));
            let kept: Vec<_> =
                case.state().cluster.nodes.keys().map(|n| case.why_kept(n)).collect();
            assert_eq!(matches!(kept[0], KeepReason::SingleNode { .. }), !is_allowed);
        }
    }
}

#[test]
fn a_replacement_buys_two_machines_for_replicas_that_had_two() {
    let tiny = SimGroup::new("tiny", 0..=9).cpus(2).price(0.1);
    let mut case = Case::with([SimGroup::new("dear", 0..=9), tiny], eager_evictor);
    case.fill("dear", 2, 1, &Workload::deployment("web", 0).cpu(500));
    let is_single = |sim: &Sim| {
        let pods = sim.world.cluster.pods_of("web");
        pods.len() == 2 && pods[0].node().is_some() && pods[0].node() == pods[1].node()
    };
    assert!(!case.run_until(Span::minutes(120), is_single));
    assert_eq!((case.size("dear"), case.size("tiny")), (0, 2));
}

#[test]
fn a_successor_is_kept_off_the_only_node_that_its_siblings_are_on() {
    for may_bind in [true, false] {
        let mut case =
            Case::new([SimGroup::new("w", 0..=3), SimGroup::new("vast", 1..=1).cpus(64)]);
        case.world.cluster.rights.bind_pods = may_bind;
        // The scheduler's favourite is the vast node, for the other has a soft taint.
        let shunned = case.anchor("w", 3000);
        let soft =
            Taint { effect: Effect::PreferNoSchedule, ..Taint::no_schedule("example.com/old", "") };
        case.world.cluster.edit_node(&shunned, |node| node.taints.push(soft));
        let web = Workload::deployment("web", 0).cpu(500);
        case.fill("vast", 1, 1, &web);
        case.fill("w", 1, 1, &web);
        case.run_minutes(15);
        assert_eq!(
            (case.size("w"), case.nodes_of("web"), case.unfinished_business()),
            (1, 2, None)
        );
    }
}

#[test]
fn a_workload_keeps_the_zones_that_it_asks_for() {
    let asks = |web: Workload| web.spread_over(ZONE_LABEL).if_possible();
    let plain = Workload::deployment("web", 0).cpu(100);
    for (web, is_allowed, zones) in
        [(asks(plain.clone()), false, 3), (asks(plain.clone()), true, 2), (plain, false, 2)]
    {
        let mut case = Case::with(three_zones(4), |settings| {
            eager_evictor(settings);
            settings.policy.availability.allow_fewer_zones = is_allowed;
        });
        ["a", "b", "c"].iter().for_each(|zone| drop(case.fill(zone, 1, 1, &web)));
        case.run_minutes(120);
        assert_eq!(case.zones_of("web"), zones, "{is_allowed}");
    }
}
