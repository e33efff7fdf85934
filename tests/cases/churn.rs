//! Pods are moved for nothing.

use super::*;

#[test]
fn a_pod_is_not_moved_to_a_crumb_when_the_scheduler_would_put_it_in_the_headroom() {
    let mut case = Case::with(
        [
            SimGroup::new("w", 0..=9).cpus(2),
            SimGroup::new("tight", 0..=1).cpus(1),
            SimGroup::new("one", 0..=1).shaped(|n| n.allocatable.cpu = 1500),
        ],
        |settings| {
            eager_evictor(settings);
            settings.policy.node_downscaler.evictor.replace_nodes = false;
            headroom(50)(settings);
        },
    );
    // Half of the 1.9 cores that are requested is one piece. Only the empty node has room for it.
    case.fill("w", 1, 1, &Workload::bare("full", 0).cpu(1300));
    case.fill("tight", 1, 1, &Workload::deployment("web", 0).cpu(600));
    case.add_nodes("one", 1);
    case.run_minutes(12 * 60);
    assert!(case.totals().evictions == 0 && case.orders().is_empty(), "{:?}", case.orders());
}

#[test]
fn a_plan_for_a_group_that_goes_before_its_grant_is_folded_is_made_again() {
    let mut case = Case::new([SimGroup::new("w", 0..=9), SimGroup::new("dear", 0..=9).price(2.0)]);
    case.run_minutes(1);
    case.add(Workload::deployment("web", 1));
    assert!(case.run_until(Span::minutes(1), |sim| !sim.state().work.proposals.is_empty()));
    let mut state = case.state().clone();
    let proposal = *state.work.proposals.keys().next().unwrap();
    let events = vec![Event::GroupGone { group: "w".into() }, Event::ProposalGranted { proposal }];
    state.accept(plimsoll::state::Input::Events(Actor::NodegroupManager, events), state.now);
    let decision = plimsoll::decide::decide(Decider::Manager, &plimsoll::decide::View::new(state));
    assert!(matches!(decision.events[..], [Event::ReservationClosed { .. }]), "{decision:?}");
}

#[test]
fn a_well_packed_steady_cluster_is_a_fixed_point() {
    let twin = SimGroup::new("twin", 0..=30);
    let mut case = Case::with([SimGroup::new("w", 0..=30), twin], |settings| {
        eager_evictor(settings);
        settings.policy.node_downscaler.evictor.cycle_interval = Span::minutes(15);
    });
    case.add_nodes("w", 20);
    for (name, replicas, cpu) in [("web", 40, 900), ("api", 40, 600), ("tiny", 60, 200)] {
        case.add(Workload::deployment(name, replicas).cpu(cpu));
    }
    case.run_minutes(60);
    let (evictions, actions) = (case.totals().evictions, case.actions().count());
    case.run_minutes(23 * 60);
    assert_eq!((case.totals().evictions, case.actions().count()), (evictions, actions));
    assert_eq!((case.bought("w"), case.bought("twin"), case.pending()), (0, 0, 0));
}

/// Two nodes can give way to a larger one only if the small pod goes to a third, which is nearly
/// full and so is the scheduler's last choice.
fn a_swap_that_hangs_on_one_placement(may_bind: bool, small_pods_node: usize) -> Case {
    let larger = SimGroup::new("larger", 0..=1).cpus(6).price(1.3);
    let groups = [SimGroup::new("fixed", 1..=1), SimGroup::new("w", 0..=2), larger];
    let mut case = Case::with(groups, |settings| {
        eager_evictor(settings);
        allow_single_node(settings);
    });
    case.world.cluster.rights.bind_pods = may_bind;
    case.fill("fixed", 1, 1, &Workload::bare("anchor", 0).cpu(3000));
    let nodes = case.fill("w", 2, 1, &Workload::deployment("big", 0).cpu(3000));
    case.add(Workload::deployment("small", 0));
    case.place("small", &nodes[small_pods_node]);
    // So that the nodes are drained in the order of their names.
    *case.conditions() = Conditions::IDEAL;
    case.run_minutes(12 * 60);
    case
}

#[test]
fn a_swap_that_the_scheduler_may_spoil_is_attempted_at_most_once() {
    // If the small pod moves first, it takes the room of the second large one.
    for (small_pods_node, is_spoilt) in [(0, true), (1, false)] {
        let case = a_swap_that_hangs_on_one_placement(false, small_pods_node);
        let is_miss = |event: &Event| {
            matches!(event, Event::DrainAbandoned { reason: AbandonReason::PlanMissed { .. }, .. })
        };
        assert_eq!((case.bought("larger"), case.events().any(is_miss)), (1, is_spoilt));
        let buys_for_a_pod = case.events().any(|event| matches!(event, Event::Planned { .. }));
        assert!(!buys_for_a_pod, "a stranded pod gets its old node back");
        let cost = if is_spoilt { 3.0 } else { 2.3 };
        assert_eq!(case.world.cloud.hourly(), Price::hourly(cost));
        assert_eq!(case.unfinished_business(), None);
    }
}

#[test]
fn the_same_swap_succeeds_when_pods_can_be_pinned() {
    let case = a_swap_that_hangs_on_one_placement(true, 0);
    assert_eq!(case.moves("replacement"), 1);
    assert_eq!((case.size("w"), case.size("larger"), case.pending()), (0, 1, 0));
}

#[test]
fn a_rollout_is_left_alone_and_its_surplus_goes_afterwards() {
    let mut case = Case::with([SimGroup::new("w", 1..=30).cpus(8)], |settings| {
        eager_evictor(settings);
        settings.scale_down_unneeded_time = Span::minutes(1);
        settings.scale_down_delay_after_add = Span::ZERO;
    });
    let web = Workload::deployment("web", 0).cpu(400).ready_after(Span::minutes(8));
    case.fill("w", 10, 20, &web);
    case.run_minutes(10);
    case.roll("web");
    let is_over = |sim: &Sim| {
        let is_new = |pod: &Pod| pod.owner.as_ref().is_some_and(|owner| owner.name == "web-r2");
        sim.world.cluster.pods().all(|pod| is_new(pod) && pod.ready)
    };
    assert!(case.run_until(Span::minutes(60), is_over));
    assert_eq!(case.first_eviction(), None);
    assert!(case.totals().nodes_peak > 10, "the surge was to need more nodes");

    case.run_minutes(90);
    assert_eq!((case.size("w"), case.pending()), (10, 0));
}

#[test]
fn headroom_costs_a_pinned_compaction_no_more_than_its_own_room() {
    let mut case = Case::with([SimGroup::new("w", 0..=30)], |settings| {
        eager_evictor(settings);
        headroom(10)(settings);
        settings.scale_down_utilization_threshold = 0.0;
    });
    case.fill("w", 10, 7, &Workload::deployment("web", 0).cpu(300));
    case.settle();
    // 21 cores of pods and 2.1 of headroom fill six nodes.
    assert_eq!((case.size("w"), case.moves("replacement")), (6, 0));
}
