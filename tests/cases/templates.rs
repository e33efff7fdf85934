//! The node that is planned for is not the node that comes.

use super::*;

fn without_template(group: SimGroup) -> SimGroup {
    group.with(|group| group.group.template = None)
}

fn control_plane_node() -> Node {
    const ROLE: &str = "node-role.kubernetes.io/control-plane";
    let room = Resources { cpu: 4000, memory: 16 * GIB, pods: 110, ..Default::default() };
    Node {
        name: "master".into(),
        machine: "vm-master".into(),
        labels: [(ROLE, "")].into_iter().collect(),
        taints: vec![Taint::no_schedule(ROLE, "")],
        ready: true,
        capacity: room.clone(),
        allocatable: room,
        ..Default::default()
    }
}

#[test]
fn a_cordoned_worker_serves_as_its_groups_template() {
    let mut case = Case::new([without_template(SimGroup::new("w", 1..=3))]);
    case.add_node(control_plane_node(), None);
    let worker = case.add_nodes("w", 1).remove(0);
    case.world.cluster.edit_node(&worker, |node| node.cordoned = true);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(5);
    assert_eq!((case.size("w"), case.pending()), (2, 0));
}

#[test]
fn a_control_plane_node_is_never_a_template_and_never_removed() {
    let mut case = Case::new([without_template(SimGroup::new("masters", 0..=3))]);
    case.add_node(control_plane_node(), Some("masters"));
    case.add(Workload::deployment("big", 2).cpu(3000).tolerate(""));
    case.run_minutes(30);
    assert_eq!(case.pending(), 1);
    case.scale("big", 0);
    case.run_minutes(60);
    assert_eq!(case.actions().count(), 0);
    assert_eq!(case.why_kept(&"master".into()), KeepReason::ControlPlane {});
}

#[test]
fn a_group_with_no_template_is_reported_and_skipped() {
    let groups = [without_template(SimGroup::new("a", 1..=3)), SimGroup::new("b", 1..=3)];
    let mut case = Case::new(groups);
    let sick = case.add_nodes("a", 1).remove(0);
    case.world.cluster.break_node(&sick);
    case.fill("b", 1, 4, &Workload::deployment("web", 0));
    case.run_minutes(16);
    case.restart();
    case.scale("web", 12);
    case.run_minutes(3);
    assert_eq!((case.size("a"), case.size("b"), case.pending()), (1, 3, 0));
    let skipped =
        Alternative { group: "a".into(), verdict: Verdict::RuledOut(Exclusion::NoTemplate {}) };
    assert!(
        case.events()
            .any(|e| matches!(e, Event::Planned { plan } if plan.alternatives.contains(&skipped)))
    );
}

/// Its real nodes carry a label that the provider knows nothing of.
fn group_with_a_hidden_role() -> SimGroup {
    SimGroup::new("mini", 0..=2).with(|g| g.node.labels = g.node.labels.with([("role", "mini")]))
}

#[test]
fn a_label_learned_from_a_node_outlives_the_node_and_a_restart() {
    let mut case = Case::new([group_with_a_hidden_role()]);
    case.add_nodes("mini", 1);
    case.run_minutes(15);
    assert_eq!(case.size("mini"), 0);
    case.restart();
    case.add(Workload::deployment("picky", 1).select("role", "mini"));
    case.run_minutes(3);
    assert_eq!((case.size("mini"), case.pending()), (1, 0));
}

#[test]
fn a_label_that_cannot_be_known_is_named_in_the_pods_reason() {
    let mut case = Case::new([group_with_a_hidden_role()]);
    case.add(Workload::deployment("picky", 1).select("role", "mini"));
    case.run_minutes(3);
    let missing = Exclusion::FilterFailure(FilterFailure::NodeLabel { key: "role".into() });
    assert_eq!(
        case.why_waiting("picky"),
        WaitReason::NoGroup { groups: vec![("mini".into(), missing)] }
    );
    assert_eq!(case.size("mini"), 0);
}

#[test]
fn a_node_smaller_than_its_template_is_bought_once_and_remembered() {
    let small = SimGroup::new("small", 0..=5).memory_gib(8);
    let small = small.with(|group| group.node.allocatable.memory = 7578 * MIB);
    let mut case = Case::new([small, SimGroup::new("large", 0..=5).price(2.0)]);
    case.add(Workload::deployment("cache", 1).memory_mib(7885));
    case.run_minutes(5);
    assert_eq!((case.bought("small"), case.bought("large"), case.pending()), (1, 1, 0));

    case.scale("cache", 0);
    case.run_minutes(30);
    assert_eq!((case.size("small"), case.size("large")), (0, 0));
    case.restart();
    case.scale("cache", 1);
    case.run_minutes(3);
    assert_eq!((case.bought("small"), case.bought("large"), case.pending()), (1, 2, 0));
}

#[test]
fn a_new_daemon_set_buys_nothing_and_takes_room_on_new_nodes() {
    let mut case = Case::new([SimGroup::new("w", 1..=10)]);
    case.fill("w", 3, 1, &Workload::deployment("base", 0).cpu(3900));
    case.run_minutes(2);
    case.add(Workload::daemon_set("agent").cpu(500));
    case.run_minutes(2);
    assert_eq!((case.size("w"), case.why_waiting("agent")), (3, WaitReason::DaemonSet {}));

    case.add(Workload::deployment("web", 8));
    case.run_minutes(3);
    assert_eq!(case.orders().iter().map(|order| order.2).collect::<Vec<_>>(), [3]);
    assert!(case.world.cluster.pending().all(|pod| pod.is_daemon()));
}

#[test]
fn attach_limits_are_counted_in_one_decision() {
    let limit = |node: &mut Template| node.attach_limits = [(VOLUME_DRIVER.into(), 25)].into();
    let mut case = Case::new([SimGroup::new("w", 1..=10).with(|group| limit(&mut group.node))]);
    case.add_nodes("w", 1);
    case.add(
        Workload::stateful_set("shard", 60).cpu(10).memory_mib(16).with(|w| w.has_volume = true),
    );
    case.run_minutes(5);
    assert_eq!((case.size("w"), case.orders().len(), case.pending()), (3, 1, 0));
}

fn pair_in_two_zones() -> Workload {
    let pair = Workload::deployment("pair", 2).spread_over(ZONE_LABEL);
    pair.with(|pair| pair.spec.spread[0].min_domains = 2)
}

#[test]
fn a_spread_that_needs_another_zone_buys_in_that_zone() {
    let zb = SimGroup::new("zb", 0..=3).zone("b").price(2.0);
    let mut case = Case::new([SimGroup::new("za", 1..=3).zone("a"), zb]);
    case.add_nodes("za", 1);
    case.add(pair_in_two_zones());
    case.run_minutes(60);
    assert_eq!(
        (case.bought("za"), case.bought("zb"), case.size("zb"), case.pending()),
        (0, 1, 1, 0)
    );
}

#[test]
fn a_group_that_cannot_be_steered_to_a_zone_is_tried_ever_more_rarely() {
    // The template promises zone b, and the cloud puts every machine in a.
    let wide = SimGroup::new("wide", 0..=5).zone("b").with(|group| {
        group.group.zones = vec!["b".into(), "a".into()];
        group.node.labels = group.node.labels.with([(ZONE_LABEL, "a")]);
    });
    let mut case = Case::new([SimGroup::new("za", 1..=1).zone("a"), wide]);
    case.add_nodes("za", 1);
    case.add(pair_in_two_zones());
    case.run_minutes(240);
    // At once, and after bans of 5, 10, 20, 40 and 80 minutes.
    assert_eq!((case.bought("wide"), case.pending()), (6, 1));
    let WaitReason::NoGroup { groups } = case.why_waiting("pair") else {
        panic!("no groups named")
    };
    let (_, why) = groups.iter().find(|(group, _)| **group == *"wide").unwrap();
    assert!(matches!(why, Exclusion::DidNotHelp { spans_zones: true, until: Some(_) }), "{why}");
}

fn five_idle_nodes_with_a_spread(honor_taints: bool) -> (Case, Vec<NodeName>) {
    let mut case = Case::new([SimGroup::new("w", 1..=10)]);
    let web = Workload::deployment("web", 0).cpu(100).spread_over(HOSTNAME_LABEL);
    let nodes =
        case.fill("w", 5, 1, &web.with(|web| web.spec.spread[0].honor_taints = honor_taints));
    case.run_minutes(180);
    (case, nodes)
}

#[test]
fn a_spread_that_honours_taints_lets_idle_nodes_go() {
    let (case, _) = five_idle_nodes_with_a_spread(true);
    // The replicas keep two nodes.
    assert_eq!((case.size("w"), case.bought("w"), case.pending()), (2, 0, 0));
}

#[test]
fn a_spread_that_counts_the_draining_node_keeps_it_and_says_so() {
    let (case, nodes) = five_idle_nodes_with_a_spread(false);
    assert_eq!((case.size("w"), case.bought("w"), case.totals().evictions), (5, 0, 0));
    for node in nodes {
        let reason = case.why_kept(&node);
        let is_spread = matches!(
            reason,
            KeepReason::NoRoom { failure: Some(FilterFailure::Spread { .. }), .. }
        );
        assert!(is_spread, "{reason:?}");
    }
}
