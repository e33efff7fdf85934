//! A drain starts only if it can finish, and then it does.

use super::*;

#[test]
fn a_pod_whose_template_names_its_node_keeps_it() {
    let mut case = Case::new(one_group());
    case.anchor("w", 1000);
    let node = case.fill("w", 1, 1, &Workload::deployment("web", 0)).remove(0);
    case.run_minutes(1);
    let id = ObjectRef { kind: Kind::ReplicaSet, key: "default/web-r1".into() };
    let owner = Owner { desired: 1, names_node: true, ..Owner::default() };
    case.world.cluster.put_object(id, Object::Owner(owner));
    case.run_minutes(30);
    let reason = case.why_kept(&node);
    assert!(matches!(reason, KeepReason::Blocked { blocker: Blocker::NamesItsNode {}, .. }));
}

/// A node that stays, and an under-used one with a replica of each workload.
fn under_used_with(workloads: impl IntoIterator<Item = Workload>) -> (Case, NodeName) {
    let mut case = Case::new(one_group());
    case.anchor("w", 2200);
    let node = case.add_nodes("w", 1).remove(0);
    for workload in workloads {
        let name = workload.key.to_string();
        case.add(workload.cpu(200));
        case.place(&name, &node);
    }
    (case, node)
}

fn blocker(case: &Case, node: &NodeName) -> Blocker {
    match case.why_kept(node) {
        KeepReason::Blocked { blocker, .. } => blocker,
        other => panic!("{other}"),
    }
}

#[test]
fn a_pod_that_tolerates_every_taint_keeps_its_node_and_its_neighbours_stay() {
    let operator = Workload::deployment("operator", 0).tolerate("");
    let (mut case, node) = under_used_with([operator, Workload::deployment("web", 0)]);
    case.run_minutes(60);
    assert_eq!((blocker(&case, &node), case.first_eviction()), (Blocker::ToleratesDrain {}, None));
}

#[test]
fn a_pod_under_two_budgets_keeps_its_node_and_its_neighbours_stay() {
    let (mut case, node) =
        under_used_with(["gateway", "web"].map(|name| Workload::deployment(name, 0)));
    for name in ["default/chart", "default/platform"] {
        let selector = Selector::equals("app", "gateway");
        case.world.cluster.add_budget(name.into(), selector, Availability::MaxUnavailable(1));
    }
    case.run_minutes(60);
    let budgets = vec!["chart".into(), "platform".into()];
    assert_eq!(
        (blocker(&case, &node), case.first_eviction()),
        (Blocker::SeveralBudgets { budgets }, None)
    );
}

#[test]
fn a_pod_that_is_not_ready_goes_if_its_budget_lets_such_pods_go() {
    use Availability::*;
    for (budget, goes) in [(MaxUnavailableHealthy(0), true), (MaxUnavailable(0), false)] {
        let mut case = Case::new(one_group());
        case.anchor("w", 2200);
        let node = case.add_nodes("w", 1).remove(0);
        case.add(Workload::deployment("broken", 1).cpu(100).ready_after(Span::minutes(6000)));
        case.add_budget("broken", budget);
        case.run_minutes(30);
        assert_eq!((!case.has_node(&node), case.abandoned().len()), (goes, 0));
    }
}

#[test]
fn a_machine_goes_only_after_its_volumes_have_detached_or_had_the_time_to() {
    for (detaches, waited) in [(true, 12..20), (false, 120..130)] {
        let (mut case, node) =
            under_used_with([Workload::stateful_set("db", 0).with(|db| db.has_volume = true)]);
        case.world.cluster.detaches_nothing = !detaches;
        let is_empty = |sim: &Sim| sim.world.cluster.host(&node).unwrap().pods.is_empty();
        assert!(case.run_until(Span::minutes(20), is_empty));
        let emptied = case.now();
        case.run_to_intent(Span::minutes(5), |action| matches!(action, Action::Remove { .. }));
        assert!(waited.contains(&case.now().since(emptied).0.as_secs()), "{detaches}");
    }
}

fn stops_slowly(workload: Workload) -> Workload {
    workload.with(|workload| {
        workload.stops_after = Span::secs(100);
        workload.spec.grace_seconds = Some(300);
    })
}

#[test]
fn a_successor_that_its_predecessor_keeps_out_is_waited_for() {
    let mut case = Case::new([SimGroup::new("w", 0..=3).zone("a")]);
    case.anchor("w", 2200);
    let lone = stops_slowly(Workload::deployment("lone", 0).one_per(ZONE_LABEL));
    let node = case.fill("w", 1, 1, &lone).remove(0);
    case.run_minutes(15);
    assert_eq!((case.has_node(&node), case.abandoned().len(), case.bought("w")), (false, 0, 0));
}

#[test]
fn slow_pods_under_a_budget_and_a_stateful_set_are_all_moved() {
    let web = stops_slowly(Workload::deployment("web", 0).ready_after(Span::secs(150)));
    let db = stops_slowly(Workload::stateful_set("db", 0));
    let (mut case, node) = under_used_with([web, db, Workload::deployment("quick", 0)]);
    (0..2).for_each(|_| drop(case.place("web", &node)));
    case.add_budget("web", Availability::MaxUnavailable(1));
    case.run_minutes(25);
    assert_eq!((case.has_node(&node), case.abandoned().len(), case.bought("w")), (false, 0, 0));
}

#[test]
fn a_node_is_given_back_to_a_stateful_sets_pod_that_finds_no_other() {
    let (mut case, node) = under_used_with([stops_slowly(Workload::stateful_set("db", 0))]);
    case.run_to_intent(Span::minutes(15), |action| matches!(action, Action::Evict { .. }));
    // Its successor does not exist until the old pod has gone, and by then its room is taken.
    case.add(Workload::bare("intruder", 1).cpu(1800));
    case.run_minutes(10);
    assert_eq!((case.has_node(&node), case.bought("w"), case.ready("db")), (true, 0, 1));
}

#[test]
fn no_pod_is_evicted_for_a_replacement_that_a_taint_keeps_it_off() {
    for (minutes, is_replaced) in [(7, true), (600, false)] {
        let taint = Some(("example.com/starting".into(), Span::minutes(minutes)));
        let cheap = SimGroup::new("cheap", 0..=1).price(0.1).with(|group| group.late.taint = taint);
        let mut case = Case::with([SimGroup::new("dear", 0..=1), cheap], eager_evictor);
        case.fill("dear", 1, 1, &Workload::deployment("web", 0));
        case.run_minutes(40);
        assert_eq!(
            (case.size("dear") == 0, case.totals().evictions),
            (is_replaced, is_replaced.into())
        );
    }
}

#[test]
fn a_drain_outlasts_a_busy_api_server_for_a_while() {
    for (busy, goes) in [(30, true), (300, false)] {
        let (mut case, node) = under_used_with([Workload::deployment("web", 0)]);
        case.run_to_intent(Span::minutes(15), |action| matches!(action, Action::Evict { .. }));
        case.run_for(Span::secs(1));
        case.conditions().throttling = 100;
        case.run_for(Span::secs(busy));
        case.conditions().throttling = 0;
        case.run_minutes(1);
        assert_eq!((!case.has_node(&node), case.abandoned().is_empty()), (goes, goes));
    }
}

#[test]
fn a_drain_gives_its_node_back_during_a_long_cloud_outage() {
    let (mut case, node) = under_used_with([Workload::deployment("web", 0)]);
    case.run_to_intent(Span::minutes(15), |action| matches!(action, Action::Evict { .. }));
    case.lose_cloud(Span::minutes(60));
    case.run_minutes(3);
    let node = &case.world.cluster.host(&node).unwrap().node;
    assert!(!node.cordoned && !node.has_taint(DRAIN_TAINT));
    assert_eq!(case.abandoned(), [&AbandonReason::CloudLost {}]);
}
