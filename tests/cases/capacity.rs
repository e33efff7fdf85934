//! Capacity runs out.

use plimsoll::config::Expander;

use super::*;

const SOLD_OUT: Supply = Supply::Fails(FailureClass::NoCapacity);

/// Three spot groups that deliver nothing, ranked above one that is on demand.
fn assert_on_demand_is_ordered_within(limit: Span, supply: Supply) {
    let spot =
        ["spot-a", "spot-b", "spot-c"].map(|id| SimGroup::new(id, 0..=5).spot().supply(supply));
    let mut case =
        Case::with(spot.into_iter().chain([SimGroup::new("steady", 0..=5)]), |settings| {
            settings.expander = vec![Expander::Priority];
            settings.max_node_provision_time = Span::minutes(5);
        });
    let tiers = vec![(50, vec!["^spot".into()]), (40, vec!["^steady".into()])];
    let key = "kube-system/cluster-autoscaler-priority-expander".into();
    let priorities = Object::Priorities(Priorities { tiers, invalid: None });
    case.world.cluster.put_object(ObjectRef { kind: Kind::Priorities, key }, priorities);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(30);

    let mut groups: Vec<_> = case.orders().iter().map(|order| order.1).collect();
    assert_eq!(groups.pop(), Some("steady"));
    groups.sort();
    assert_eq!(groups, ["spot-a", "spot-b", "spot-c"]);
    let ordered = case.orders()[3].0.since(START);
    assert!(ordered <= limit, "on-demand was ordered after {ordered}");
    assert_eq!(case.pending(), 0);
}

#[test]
fn on_demand_is_tried_before_any_silent_spot_group_is_tried_again() {
    // Three timeouts of five minutes, and the moments between them.
    assert_on_demand_is_ordered_within(Span::secs(15 * 60 + 10), Supply::Silent);
}

#[test]
fn on_demand_is_tried_within_seconds_when_the_cloud_says_that_spot_is_out() {
    assert_on_demand_is_ordered_within(Span::secs(10), SOLD_OUT);
    assert_on_demand_is_ordered_within(Span::secs(10), Supply::Refused(FailureClass::NoCapacity));
}

#[test]
fn spot_pods_fall_back_to_on_demand_and_return_once_spot_is_ready() {
    let spot = SimGroup::new("spot", 0..=5).spot().price(0.3).supply(SOLD_OUT);
    let mut case = Case::with([spot, SimGroup::new("steady", 0..=5)], |settings| {
        settings.policy.spot_instances.enabled = Some(true);
        settings.policy.spot_instances.spot_backups.enabled = true;
    });
    case.add(Workload::deployment("web", 8).tolerate("scheduling.cast.ai/spot"));
    case.run_minutes(2);
    assert_eq!((case.size("steady"), case.pending()), (2, 0));
    case.run_minutes(38);
    assert_eq!(case.first_eviction(), None);

    case.world.cloud.set_supply("spot", Supply::Plenty);
    case.run_minutes(120);
    assert_eq!((case.size("spot"), case.size("steady"), case.pending()), (2, 0, 0));
    assert_eq!((case.bought("steady"), case.totals().evictions), (2, 8));
    // Each on-demand node drains only when the spot node that takes its place is ready.
    let evictions = case.actions().filter(|(_, action)| matches!(action, Action::Evict { .. }));
    let drains = evictions.step_by(4).map(|(at, _)| at);
    assert!(case.ready_times("spot").into_iter().zip(drains).all(|(ready, drain)| ready <= drain));
}

#[test]
fn a_cheaper_type_that_never_launches_costs_no_pod_and_is_tried_less_and_less() {
    let cheap = SimGroup::new("a", 0..=20).price(0.5).supply(SOLD_OUT);
    let mut case = Case::with([cheap, SimGroup::new("b", 0..=20)], eager_evictor);
    case.fill("b", 10, 1, &Workload::deployment("web", 0).cpu(3000));
    case.run_minutes(6 * 60);
    assert_eq!((case.first_eviction(), case.bought("b"), case.size("b")), (None, 0, 10));
    let gaps = gaps(case.orders().iter().map(|order| order.0));
    assert!((3..=16).contains(&gaps.len()), "{gaps:?}");
    assert!(gaps[gaps.len() - 1] >= Span::minutes(30), "{gaps:?}");
}

#[test]
fn machines_that_never_become_ready_are_reaped_within_the_cap_and_retried_ever_slower() {
    let group = SimGroup::new("w", 0..=20).supply(Supply::NeverReady);
    let mut case = Case::with([group], |settings| settings.max_nodes_total = 6);
    case.fill("w", 2, 4, &Workload::deployment("web", 0));
    case.scale("web", 20);
    assert!(!case.run_until(Span::minutes(120), |sim| sim.world.cloud.all_machines().len() > 6));

    let gaps = gaps(case.orders().iter().map(|order| order.0));
    assert!(gaps.len() >= 2 && gaps.is_sorted_by(|one, next| one < next), "{gaps:?}");
    let nodes = case.world.cluster.hosts().map(|host| &host.node);
    let oldest = nodes.filter(|node| !node.ready).map(|node| case.now().since(node.created)).max();
    assert!(oldest < Some(Span::minutes(20)), "a dead node is {oldest:?} old");
}

#[test]
fn a_clock_that_is_ahead_of_the_clusters_lets_new_nodes_start() {
    let mut case = Case::new([SimGroup::new("w", 0..=5)]);
    case.shift_clock(20 * 60_000);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(3);
    assert_eq!((case.bought("w"), case.size("w"), case.pending()), (1, 1, 0));
}

#[test]
fn nodes_that_someone_else_added_and_that_never_work_do_not_halt_scaling() {
    let broken = SimGroup::new("broken", 0..=5).supply(Supply::NeverReady).price(9.0);
    let mut case = Case::new([SimGroup::new("w", 0..=5), broken]);
    case.run_minutes(1);
    case.resize("broken", 5);
    case.run_minutes(20);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(40);
    assert!(!case.events().any(|event| matches!(event, Event::Halted { .. })));
    assert_eq!((case.size("w"), case.size("broken"), case.pending()), (1, 0, 0));
}
