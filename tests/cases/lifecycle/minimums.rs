//! Replacing nodes while their group, or the cluster, is at a minimum.

use super::*;

/// Three empty nodes at their group's minimum, of which all may be replaced at once.
fn at_minimum(supply: Supply) -> (Case, Vec<NodeName>) {
    let mut case = Case::with([group("a", 3..=9).supply(supply)], rolling(vec![budget("3")]));
    let nodes = case.add_nodes("a", 3);
    case.run_minutes(1);
    (case, nodes)
}

#[test]
fn no_node_is_given_up_for_the_broken_successor_of_another() {
    let (mut case, nodes) = at_minimum(Supply::NeverReady);
    nodes.iter().for_each(|node| case.retire(node));
    // They are given up after a boot and 15 minutes, and the next try comes 5 minutes later.
    case.run_minutes(19);
    assert_eq!((case.bought("a"), case.left_of(&nodes), case.size("a")), (3, 3, 3));
}

#[test]
fn after_a_lost_journal_a_starting_successor_neither_frees_a_node_nor_is_bought_again() {
    let (mut case, nodes) = at_minimum(Supply::NeverReady);
    case.retire(&nodes[0]);
    case.run_minutes(3);
    case.crash(Recovery::Empty);
    case.start();
    case.run_minutes(12);
    assert_eq!((case.bought("a"), case.left_of(&nodes)), (0, 3));
}

#[test]
fn a_successor_that_dies_before_the_drain_begins_calls_it_off() {
    let (mut case, nodes) = at_minimum(Supply::Plenty);
    case.retire(&nodes[0]);
    let successor = |sim: &Sim| {
        let mut all = sim.world.cluster.hosts().map(|host| &host.node);
        all.find(|node| node.ready && !nodes.contains(&node.name)).map(|node| node.name.clone())
    };
    assert!(case.run_until(Span::minutes(5), |sim| successor(sim).is_some()));
    case.run_for(Span::secs(1));
    let successor = successor(&case).unwrap();
    case.world.cluster.break_node(&successor);
    case.run_minutes(3);
    assert_eq!(case.left_of(&nodes), 3);
}

#[test]
fn rolls_of_several_groups_at_the_clusters_minimum_buy_one_machine_each() {
    let ids = ["a", "b", "c"];
    let mut case = Case::with(ids.map(|id| group(id, 0..=9)), |settings| {
        rolling(vec![budget("3")])(settings);
        settings.cores_total.min = 12;
    });
    let nodes: Vec<_> = ids.iter().flat_map(|id| case.add_nodes(id, 1)).collect();
    ids.iter().for_each(|id| case.world.cloud.revise(id));
    assert_eq!(case.roll_off(&nodes), 3);
    assert_eq!(ids.map(|id| case.bought(id)), [1; 3]);
}

#[test]
fn scale_down_takes_the_broken_node_above_a_minimum_and_not_an_empty_one_that_works() {
    let (mut case, nodes) = at_minimum(Supply::Plenty);
    let extra = case.add_nodes("a", 1).remove(0);
    case.run_minutes(1);
    case.world.cluster.break_node(&extra);
    case.run_minutes(60);
    assert_eq!((case.left_of(&nodes), case.has_node(&extra)), (3, false));
}

#[test]
fn a_group_at_its_minimum_is_rolled_and_never_goes_below_it() {
    for pods_each in [0, 3] {
        let mut case =
            Case::with([group("a", 3..=4), group("cheap", 0..=5).price(0.1)], rolling(vec![]));
        let nodes = case.fill("a", 3, pods_each, &web());
        case.world.cloud.revise("a");
        case.roll_off(&nodes);
        assert_eq!((case.size("a"), case.bought("a"), case.bought("cheap")), (3, 3, 0));
    }
}

#[test]
fn a_successor_for_a_minimum_that_never_comes_costs_no_eviction() {
    for supply in [Supply::NeverJoins, Supply::NeverReady] {
        let mut case = Case::with([group("a", 2..=4).supply(supply)], allow_single_node);
        let nodes = case.fill("a", 2, 1, &web());
        case.retire(&nodes[0]);
        case.run_minutes(40);
        assert!(case.bought("a") > 0);
        assert_eq!((case.first_eviction(), case.left_of(&nodes)), (None, 2));
    }
}

#[test]
fn a_bad_image_costs_a_group_at_its_minimum_none_of_its_nodes() {
    for (count, pods_each) in [(1, 0), (3, 0), (3, 1)] {
        let mut case = Case::with([group("a", count..=9)], rolling(vec![budget("3")]));
        let nodes = case.fill("a", count, pods_each, &web());
        case.world.cloud.revise("a");
        case.world.cloud.set_supply("a", Supply::NeverReady);
        case.run_minutes(12 * 60);
        assert_eq!((case.bought("a"), case.size("a")), (1, count));
        assert_eq!((case.first_eviction(), case.left_of(&nodes)), (None, nodes.len()));
    }
}

#[test]
fn a_node_that_is_down_is_replaced_even_at_the_minimum() {
    let mut case =
        Case::with([group("a", 4..=6)], |settings| lifecycle(settings).repair_defaults = true);
    let nodes = case.fill("a", 4, 1, &web());
    case.run_minutes(1);
    case.world.cluster.break_node(&nodes[0]);
    case.roll_off(&nodes[..1]);
    assert_eq!((case.moves("unhealthy"), case.size("a")), (1, 4));
}

#[test]
fn a_deleted_nodes_machine_goes_without_a_backoff_even_at_the_minimum() {
    for min in [0, 3] {
        let mut case =
            Case::with([group("a", min..=5)], |settings| settings.scale_down_enabled = false);
        let nodes = case.add_nodes("a", 3);
        case.run_minutes(1);
        let machine = case.world.cluster.host(&nodes[0]).unwrap().machine.clone();
        case.world.cluster.delete_node(&nodes[0]);
        case.run_minutes(14);
        assert!(case.world.cloud.machine(&machine).is_some());
        case.run_minutes(5);
        assert!(case.world.cloud.machine(&machine).is_none());
        assert_eq!(case.size("a"), min.max(2));
        assert!(!case.events().any(|event| matches!(event, Event::BackedOff { .. })));
    }
}

#[test]
fn a_node_that_never_became_ready_is_repaired_at_the_minimum() {
    let mut case = Case::with([group("a", 1..=3).supply(Supply::NeverReady)], |settings| {
        lifecycle(settings).repair_defaults = true;
        settings.enforce_node_group_min_size = true;
    });
    case.run_minutes(5);
    case.world.cloud.set_supply("a", Supply::Plenty);
    case.run_minutes(60);
    let ready: Vec<_> = case.world.cluster.hosts().map(|host| host.node.ready).collect();
    assert_eq!((ready, case.bought("a")), (vec![true], 2));
}

#[test]
fn a_group_below_its_minimum_gets_all_that_it_lacks_in_one_order() {
    let mut case = Case::new([group("a", 4..=9)]);
    let nodes = case.fill("a", 1, 3, &web());
    case.retire(&nodes[0]);
    case.roll_off(&nodes);
    assert_eq!((case.orders().len(), case.moves("retired"), case.size("a")), (1, 1, 4));
}

#[test]
fn another_group_makes_up_the_clusters_minimum_when_the_nodes_own_cannot() {
    let groups = [group("a", 0..=2), group("b", 0..=5).price(2.0)];
    let mut case = Case::with(groups, |settings| settings.cores_total.min = 7);
    let nodes = case.fill("a", 1, 3, &web());
    case.retire(&nodes[0]);
    case.roll_off(&nodes);
    assert_eq!((case.moves("retired"), case.bought("a"), case.bought("b")), (1, 1, 1));
}

#[test]
fn the_clusters_minimum_is_not_made_up_with_an_image_that_has_failed() {
    let groups =
        [group("a", 0..=2), group("bad", 1..=5).cpus(2).price(0.1), group("b", 0..=5).price(2.0)];
    let mut case = Case::with(groups, rolling(vec![]));
    let nodes = case.fill("a", 1, 3, &web());
    case.add_nodes("bad", 1);
    case.world.cloud.revise("bad");
    case.world.cloud.set_supply("bad", Supply::NeverReady);
    case.run_minutes(45);
    let mut settings = Settings::clone(&case.state().settings);
    settings.cores_total.min = 9;
    case.configure(settings);
    case.retire(&nodes[0]);
    case.roll_off(&nodes);
    assert_eq!((case.bought("bad"), case.bought("a"), case.bought("b")), (1, 1, 1));
}

#[test]
fn an_unready_node_that_must_stay_does_not_keep_another_from_being_swapped() {
    let mut case = Case::new([group("a", 3..=4)]);
    let nodes = case.add_nodes("a", 3);
    case.run_minutes(1);
    case.world.cluster.edit_node(&nodes[2], |node| node.marks.protected_by = Some("a mark".into()));
    case.world.cluster.break_node(&nodes[2]);
    case.run_minutes(20);
    case.retire(&nodes[0]);
    case.roll_off(&nodes[..1]);
    assert_eq!((case.bought("a"), case.size("a")), (1, 3));
}
