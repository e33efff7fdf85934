//! The pod pinner's holds harm nobody, and always end.

use super::*;

fn is_cordoned(sim: &Sim, node: &NodeName) -> bool {
    sim.world.cluster.host(node).is_some_and(|host| host.node.cordoned)
}

fn binds(case: &Case) -> usize {
    case.actions().filter(|(_, action)| matches!(action, Action::Bind { .. })).count()
}

#[test]
fn held_nodes_are_filled_and_released_while_the_cloud_is_away() {
    let mut case = Case::new(one_group());
    case.add(Workload::deployment("web", 6).cpu(1200));
    case.run_for(Span::secs(70));
    assert_eq!(case.world.cluster.hosts().filter(|host| host.node.is_held()).count(), 2);
    case.lose_cloud(Span::minutes(30));
    case.run_for(Span::secs(20));
    assert_eq!((case.ready("web"), case.unfinished_business()), (6, None));
}

#[test]
fn held_nodes_are_released_while_the_cluster_cannot_be_read() {
    let mut case = Case::new(one_group());
    case.add(Workload::deployment("web", 6).cpu(1200));
    case.run_for(Span::secs(70));
    case.drop_watches(Span::minutes(30));
    case.run_minutes(1);
    assert_eq!(case.ready("web"), 6);
}

#[test]
fn under_a_limit_the_machine_suits_the_pod_of_highest_priority() {
    let groups = [SimGroup::new("small", 0..=9), SimGroup::new("large", 0..=9).cpus(8).price(3.0)];
    let mut case = Case::with(groups, |settings| settings.max_nodes_total = 1);
    case.add(Workload::deployment("batch", 3).cpu(1200));
    case.add(Workload::deployment("urgent", 1).cpu(7500).priority(1000));
    case.run_minutes(3);
    assert_eq!(case.ready("urgent"), 1);
}

#[test]
fn no_node_is_cordoned_while_it_has_a_pod() {
    let mut case = Case::new(one_group());
    case.add(Workload::daemon_set("logs").cpu(100));
    case.add(Workload::deployment("web", 6).cpu(1200));
    let is_harmed = |sim: &Sim| {
        let has_work = |host: &Host| host.pods.iter().any(|pod| !pod.is_node_local());
        sim.world.cluster.hosts().any(|host| host.node.cordoned && has_work(host))
    };
    assert!(!case.run_until(Span::minutes(3), is_harmed));
    assert_eq!((binds(&case), case.ready("logs"), case.pending()), (2, 2, 0));
}

#[test]
fn the_last_machine_goes_to_the_urgent_pod_that_came_while_it_booted() {
    for preempts in [false, true] {
        let mut case = Case::new([SimGroup::new("w", 0..=1)]);
        case.add(Workload::deployment("batch", 3).cpu(1200));
        case.run_for(Span::secs(20));
        case.add(
            Workload::deployment("urgent", 1)
                .cpu(3000)
                .priority(1000)
                .with(|w| w.preempts = preempts),
        );
        case.run_minutes(2);
        assert_eq!((case.ready("urgent"), case.ready("batch"), binds(&case)), (1, 0, 1));
    }
}

#[test]
fn an_urgent_pod_does_not_wait_long_for_a_slower_machine_of_its_own() {
    let slow = SimGroup::new("slow", 0..=1).cpus(3).price(0.5).boot(Span::minutes(5));
    let mut case = Case::new([SimGroup::new("quick", 0..=1), slow]);
    case.add(Workload::deployment("batch", 1).cpu(3500));
    case.add(Workload::deployment("urgent", 1).cpu(3000).priority(1000));
    case.run_until_ready("urgent", 1, Span::secs(100));
}

#[test]
fn a_pod_that_tolerates_the_start_up_taint_gets_onto_the_held_node() {
    const KEY: &str = "example.com/no-mesh";
    let group =
        SimGroup::new("w", 0..=3).with(|g| g.late.taint = Some((KEY.into(), Span::minutes(10))));
    let mut case = Case::with([group], |settings| settings.startup_taint = vec![KEY.into()]);
    case.add(Workload::deployment("istiod", 1).tolerate(KEY));
    case.add(Workload::deployment("web", 2));
    case.run_until_ready("istiod", 1, Span::secs(90));
    assert_eq!((case.bought("w"), case.ready("web")), (1, 0));
}

#[test]
fn a_gangs_pods_are_left_to_the_scheduler() {
    let mut case = Case::new(one_group());
    case.add(Workload::job("train", 4, Span::minutes(60)).with(|job| job.spec.marks.gang = true));
    case.run_minutes(3);
    assert_eq!((binds(&case), case.pending()), (0, 0));
}

#[test]
fn a_compaction_neither_cordons_its_destination_nor_keeps_a_newcomer_off_it() {
    let mut case = Case::with(one_group(), compaction);
    let database = case.anchor("w", 1500);
    let web = Workload::deployment("web", 0).cpu(300).ready_after(Span::secs(40));
    let source = case.fill("w", 1, 4, &web).remove(0);
    case.add_budget("web", Availability::MaxUnavailable(1));
    case.run_to_intent(Span::minutes(10), |action| matches!(action, Action::Bind { .. }));
    assert!(case.world.cluster.host(&database).unwrap().node.is_held());
    case.add(Workload::deployment("newcomer", 1).cpu(100));
    assert!(!case.run_until(Span::minutes(5), |sim| is_cordoned(sim, &database)));
    assert_eq!((case.has_node(&source), case.bought("w"), case.pending()), (false, 0, 0));
}

#[test]
fn a_node_that_another_has_cordoned_gets_no_pod_and_keeps_its_cordon() {
    let mut case = Case::with(one_group(), compaction);
    let database = case.anchor("w", 1500);
    case.fill("w", 1, 4, &Workload::deployment("web", 0).cpu(300).ready_after(Span::secs(40)));
    case.add_budget("web", Availability::MaxUnavailable(1));
    case.run_to_intent(Span::minutes(10), |action| matches!(action, Action::Bind { .. }));
    case.run_for(Span::secs(5));
    case.world.cluster.cordon(&database, true);
    case.run_minutes(5);
    assert_eq!((is_cordoned(&case, &database), binds(&case), case.ready("web")), (true, 1, 4));
}

#[test]
fn a_hold_never_makes_a_successor_preempt() {
    let mut case = Case::with(one_group(), |settings| {
        eager_evictor(settings);
        allow_single_node(settings);
    });
    case.fill("w", 2, 1, &Workload::deployment("urgent", 0).cpu(1500).priority(1000));
    let batch = Workload::deployment("batch", 0).cpu(3000).with(|this| this.protected = true);
    let node = case.fill("w", 1, 1, &batch).remove(0);
    let pods = |case: &Case| case.world.cluster.host(&node).unwrap().pods[0].uid.clone();
    let before = pods(&case);
    case.run_minutes(30);
    assert_eq!((case.size("w"), case.bought("w"), pods(&case)), (2, 0, before));
}
