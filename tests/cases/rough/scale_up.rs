//! Nothing stops scale-up for good, and nothing is bought that is already coming.

use super::*;

fn labelled_after(delay: Span) -> SimGroup {
    let group = SimGroup::new("w", 0..=20).label(FEATURE, "yes");
    group.with(|group| group.late.label = Some((FEATURE.into(), delay)))
}

fn picky(name: &str, replicas: u32) -> Workload {
    Workload::deployment(name, replicas).select(FEATURE, "yes")
}

#[test]
fn slow_nodes_with_start_up_taints_and_daemons_are_bought_once() {
    let group = SimGroup::new("w", 0..=20).boot(Span::secs(50)).with(|group| {
        group.late.provider_id = Some(Span::secs(5));
        group.late.taint = Some(("node.cilium.io/agent-not-ready".into(), Span::secs(12)));
    });
    let mut case = Case::new([group]);
    case.add(Workload::daemon_set("cni").cpu(100).tolerate(""));
    case.add(Workload::daemon_set("logs").cpu(100));
    case.add(Workload::deployment("web", 6).cpu(1500));
    case.add(Workload::deployment("tiny", 24).cpu(100));
    case.run_minutes(5);
    assert_eq!((case.bought("w"), case.ready("logs"), case.pending()), (3, 3, 0));
    assert_eq!(case.unfinished_business(), None);
}

#[test]
fn a_label_that_comes_a_little_late_only_delays_the_pods() {
    let mut case = Case::new([labelled_after(Span::secs(70))]);
    case.add(picky("small", 3).cpu(1200).priority(10));
    case.add(picky("large", 3).cpu(2500));
    case.run_minutes(4);
    assert_eq!((case.bought("w"), case.pending()), (3, 0));
    case.scale("large", 8);
    case.run_minutes(4);
    assert_eq!((case.bought("w"), case.pending()), (8, 0));
}

#[test]
fn a_ban_lifts_when_the_label_comes_after_all() {
    let mut case = Case::with([labelled_after(Span::minutes(7))], |settings| {
        settings.initial_node_group_backoff_duration = Span::minutes(30);
    });
    case.add(picky("small", 3).cpu(1200).priority(10));
    case.add(picky("large", 3).cpu(2500));
    case.run_minutes(7);
    let WaitReason::NoGroup { groups } = case.why_waiting("large") else { panic!("no ban") };
    assert_eq!(groups.len(), 1);
    assert!(case.events().any(|event| matches!(event, Event::GroupBanned { .. })));
    // The scheduler packs them worse than the plan did, so one is left over and needs a machine.
    case.run_minutes(12);
    assert_eq!(case.pending(), 0);
}

/// Its machines land in zone a, though the provider says that they may land in b.
fn unsteerable() -> SimGroup {
    SimGroup::new("wide", 0..=9).zone("b").with(|group| {
        group.group.zones = vec!["b".into(), "a".into()];
        group.node.labels = group.node.labels.with([(ZONE_LABEL, "a")]);
    })
}

#[test]
fn a_ban_doubles_and_stays_with_the_pod_that_earned_it() {
    let mut case = Case::new([unsteerable()]);
    case.add(Workload::deployment("db", 1).select(ZONE_LABEL, "b"));
    case.run_minutes(200);
    let lengths = case.records().iter().filter_map(|record| match &record.event {
        Event::GroupBanned { until, .. } => Some(until.since(record.at).0.as_secs_f64() / 60.0),
        _ => None,
    });
    let minutes: Vec<_> = lengths.map(|minutes| minutes.round() as u32).collect();
    assert_eq!(minutes, [5, 10, 20, 40, 80, 160]);

    let bought = case.bought("wide");
    case.scale("db", 2);
    case.run_for(Span::secs(10));
    assert_eq!(case.bought("wide"), bought + 1);
}

#[test]
fn a_maintenance_taint_is_not_learned() {
    for is_cordoned in [true, false] {
        let mut case = Case::new(one_group());
        let node = case.fill("w", 1, 1, &Workload::deployment("job", 0)).remove(0);
        case.run_minutes(2);
        case.world.cluster.cordon(&node, is_cordoned);
        let taint = Taint::no_schedule("example.com/maintenance", "");
        case.world.cluster.edit_node(&node, |node| node.taints.push(taint));
        case.scale("job", 0);
        case.run_minutes(15);
        assert_eq!(case.size("w"), 0);
        case.restart();
        case.add(Workload::deployment("next", 1));
        case.run_until_ready("next", 1, Span::minutes(2));
        assert!(!case.events().any(|event| matches!(event, Event::GroupRetried { .. })));
    }
}

#[test]
fn a_group_that_only_a_learned_taint_rules_out_is_tried_again() {
    let mut case = Case::new(one_group());
    // It was tainted before Plimsoll came, so it seems to have been born so.
    let node = case.add_nodes("w", 1).remove(0);
    let taint = Taint::no_schedule("example.com/maintenance", "");
    case.world.cluster.edit_node(&node, |node| node.taints.push(taint));
    case.run_minutes(15);
    assert_eq!(case.size("w"), 0);
    case.add(Workload::deployment("web", 8));
    case.run_minutes(10);
    assert_eq!(case.orders().iter().map(|order| order.2).collect::<Vec<_>>(), [1, 1]);
    assert_eq!(case.pending(), 0);
}

#[test]
fn a_node_is_kept_for_its_pods_until_an_undeclared_start_up_taint_is_lifted() {
    let taint = Some(("example.com/starting".into(), Span::minutes(5)));
    let group = SimGroup::new("w", 0..=3).with(|group| group.late.taint = taint);
    let mut case = Case::with([group], |settings| {
        settings.scale_down_delay_after_add = Span::ZERO;
        settings.scale_down_unneeded_time = Span::secs(10);
    });
    case.add(Workload::deployment("web", 1));
    case.run_minutes(8);
    assert_eq!((case.bought("w"), case.pending()), (1, 0));
}

#[test]
fn a_promised_label_that_all_of_a_groups_nodes_have_lost_is_tried_for() {
    let mut case = Case::new([SimGroup::new("w", 0..=9).label(FEATURE, "yes")]);
    for node in case.fill("w", 3, 4, &Workload::deployment("base", 0)) {
        case.world.cluster.edit_node(&node, |n| n.labels = n.labels.filtered(|key| key != FEATURE));
    }
    case.run_minutes(30);
    case.add(picky("web", 1));
    case.run_until_ready("web", 1, Span::minutes(2));
}

#[test]
fn what_a_retry_bears_out_is_retried_ever_more_rarely() {
    let dedicated = Taint::no_schedule("example.com/dedicated", "");
    let mut case = Case::new([SimGroup::new("w", 0..=3).with(|g| g.node.taints.push(dedicated))]);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(6 * 24 * 60);
    let gaps = gaps(case.orders().iter().map(|order| order.0));
    assert!(
        gaps.len() < 16 && gaps[gaps.len() - 3..].iter().all(|gap| gap.0.as_secs() / 3600 == 24)
    );
}

#[test]
fn one_node_without_a_label_does_not_take_it_from_its_group() {
    let mut case = Case::new([SimGroup::new("w", 0..=9).with(|group| {
        group.node.labels = group.node.labels.with([(FEATURE, "yes")]);
    })]);
    let nodes = case.fill("w", 3, 4, &Workload::deployment("base", 0));
    case.world.cluster.edit_node(&nodes[1], |n| n.labels = n.labels.filtered(|key| key != FEATURE));
    case.run_minutes(10);
    case.add(picky("web", 1));
    case.run_until_ready("web", 1, Span::minutes(2));
}

#[test]
fn a_start_up_taint_in_a_template_does_not_keep_a_group_at_zero() {
    const KEY: &str = "example.com/starting";
    let group = SimGroup::new("w", 0..=3).with(|group| {
        group.group.template.as_mut().unwrap().taints.push(Taint::no_schedule(KEY, ""));
        group.late.taint = Some((KEY.into(), Span::secs(20)));
    });
    let mut case = Case::with([group], |settings| settings.startup_taint = vec![KEY.into()]);
    case.add(Workload::deployment("web", 1));
    case.run_minutes(3);
    assert_eq!((case.bought("w"), case.pending()), (1, 0));
}

#[test]
fn a_template_that_is_silent_on_scratch_space_is_taken_to_have_some() {
    let group = SimGroup::new("w", 0..=3).with(|group| group.node.allocatable.storage = 80 * GIB);
    let mut case = Case::new([group]);
    case.add(Workload::deployment("build", 1).with(|build| build.spec.requests.storage = GIB));
    case.add(Workload::deployment("train", 1).with(|w| w.spec.requests.set(NVIDIA_GPU, 1)));
    case.run_minutes(3);
    assert_eq!((case.bought("w"), case.ready("build"), case.pending()), (1, 1, 1));
}

#[test]
fn a_young_node_that_has_worked_and_failed_is_not_on_its_way() {
    let mut case = Case::new(one_group());
    case.add(Workload::deployment("web", 3));
    case.run_minutes(2);
    let node = case.world.cluster.hosts().next().unwrap().node.name.clone();
    case.world.cluster.break_node(&node);
    case.run_minutes(7);
    assert_eq!((case.bought("w"), case.ready("web")), (2, 3));
}

#[test]
fn nodes_that_never_worked_do_not_halt_scaling_though_tolerant_pods_land_on_them() {
    let mut case = Case::new([
        SimGroup::new("bad", 0..=5).supply(Supply::NeverReady),
        SimGroup::new("w", 0..=5).price(2.0),
    ]);
    case.add(Workload::deployment("operator", 5).cpu(3000).tolerate(""));
    case.run_minutes(20);
    case.add(Workload::deployment("web", 1).cpu(3000));
    case.run_until_ready("web", 1, Span::minutes(2));
}

#[test]
fn nodes_that_outlive_their_machines_do_not_halt_scaling() {
    for were_ours_to_remove in [true, false] {
        let mut case = Case::new([SimGroup::new("w", 1..=10)]);
        case.world.cluster.keeps_dead_nodes = true;
        case.add_nodes("w", 5);
        if !were_ours_to_remove {
            case.resize("w", 1);
        }
        case.run_minutes(20);
        assert_eq!((case.size("w"), case.world.cluster.hosts().len()), (1, 5));
        case.crash(Recovery::Empty);
        case.start();
        case.add(Workload::deployment("web", 3).cpu(3000));
        case.run_until_ready("web", 3, Span::minutes(2));
    }
}

#[test]
fn similar_groups_balance_whether_their_templates_were_learned_or_declared() {
    for has_template in [true, false] {
        let mut groups = three_zones(4).map(|group| {
            group.with(|group| {
                group.node.labels = group.node.labels.with([("beta.kubernetes.io/os", "linux")]);
                group.node.capacity.memory = 15 * GIB;
                group.node.allocatable.memory = 15 * GIB;
            })
        });
        groups[0].group.template.take_if(|_| !has_template);
        let mut case = Case::with(groups, |settings| settings.balance_similar_node_groups = true);
        // Jobs, since replicas would be given other zones even without balancing.
        case.fill("a", 2, 1, &Workload::job("run", 0, Span::minutes(60)).cpu(3000));
        case.run_minutes(6);
        case.scale("run", 6);
        case.run_minutes(3);
        assert_eq!(["a", "b", "c"].map(|group| case.size(group)), [2, 2, 2], "{has_template}");
    }
}

fn beside(workload: Workload, other: &Workload, topology_key: &str) -> Workload {
    let term = other.clone().one_per(topology_key).spec.anti_affinity.remove(0);
    workload.with(|workload| workload.spec.affinity.push(term))
}

fn small_and_large() -> [SimGroup; 2] {
    [SimGroup::new("small", 0..=9), SimGroup::new("large", 0..=9).cpus(16).price(4.5)]
}

#[test]
fn waiting_pods_that_must_share_a_node_get_one_that_holds_them_all() {
    let hub = Workload::deployment("hub", 1);
    let herd = Workload::deployment("herd", 4).cpu(2000);
    let spoke = beside(Workload::deployment("spoke", 3).cpu(2000), &hub, HOSTNAME_LABEL);
    for workloads in [vec![hub, spoke], vec![beside(herd.clone(), &herd, HOSTNAME_LABEL)]] {
        let mut case = Case::new(small_and_large());
        workloads.into_iter().for_each(|workload| case.add(workload));
        case.run_minutes(3);
        assert_eq!((case.bought("small"), case.bought("large"), case.pending()), (0, 1, 0));
    }
}

#[test]
fn a_waiting_pod_goes_to_a_zone_that_its_followers_can_reach() {
    let gpu = SimGroup::new("gpu", 0..=3).zone("b").resource(NVIDIA_GPU, 1).price(5.0);
    let mut case = Case::new([SimGroup::new("cpu", 0..=3).zone("a"), gpu]);
    let feeder = Workload::deployment("feeder", 1);
    let train = Workload::deployment("train", 1).with(|w| w.spec.requests.set(NVIDIA_GPU, 1));
    case.add(beside(train, &feeder, ZONE_LABEL));
    case.add(feeder);
    case.run_minutes(3);
    assert_eq!((case.bought("cpu"), case.bought("gpu"), case.pending()), (0, 1, 0));
}

#[test]
fn a_pod_that_the_scheduler_keeps_refusing_gets_its_message_as_the_reason() {
    let mut case = Case::new([SimGroup::new("w", 1..=3)]);
    case.add_nodes("w", 1);
    case.add(Workload::deployment("web", 1).with(|web| web.refusal = Some("over quota".into())));
    case.run_for(Span::secs(30));
    assert_eq!(case.why_waiting("web"), WaitReason::FitsExisting {});
    case.run_minutes(1);
    assert_eq!(
        case.why_waiting("web"),
        WaitReason::SchedulerRefuses { message: "over quota".into() }
    );
}

#[test]
fn the_room_of_stopping_pods_is_waited_for_but_not_for_long() {
    for (stops_after, bought) in [(20, 0), (600, 2)] {
        let mut case = Case::new(one_group());
        let web = Workload::deployment("web", 0).cpu(3000).with(|web| {
            web.stops_after = Span::secs(stops_after);
            web.spec.grace_seconds = Some(900);
        });
        case.fill("w", 4, 1, &web);
        case.run_minutes(1);
        for pod in &case.world.cluster.pods_of("web")[..2] {
            case.world.cluster.delete_pod(&pod.key);
        }
        case.run_for(Span::secs(10));
        assert_eq!(case.why_waiting("web"), WaitReason::FitsAfterStops {});
        case.run_minutes(4);
        assert_eq!((case.bought("w"), case.ready("web")), (bought, 4));
    }
}

#[test]
fn a_machine_that_the_cloud_replaces_is_not_bought_as_well() {
    let mut case = Case::new(one_group());
    case.fill("w", 3, 1, &Workload::deployment("web", 0).cpu(3000));
    case.run_minutes(2);
    case.conditions().observation_lag = Span::secs(5);
    let machine = case.world.cloud.machines("w").next().unwrap().id.clone();
    case.world.cloud.replace(&machine);
    case.run_minutes(3);
    assert_eq!((case.bought("w"), case.ready("web")), (0, 3));
}

#[test]
fn a_node_without_a_provider_id_keeps_only_machines_that_it_could_be() {
    let virtual_kubelet = [("type", "virtual-kubelet")].into_iter().collect();
    for (labels, age, is_removed) in
        [(Labels::default(), 0, false), (Labels::default(), 60, true), (virtual_kubelet, 0, true)]
    {
        let mut case = Case::new([SimGroup::new("w", 0..=1).supply(Supply::NeverJoins)]);
        let created = case.now();
        let node = Node {
            name: "odd".into(),
            machine: "odd".into(),
            labels,
            created,
            ready: true,
            ..Default::default()
        };
        case.add_node(node, None);
        case.run_minutes(age);
        case.add(Workload::deployment("web", 1));
        case.run_minutes(18);
        assert_eq!(case.size("w") == 0, is_removed, "{age} minutes old");
    }
}

#[test]
fn an_old_node_whose_gpus_come_through_a_dra_driver_is_ready() {
    let mut case = Case::new([SimGroup::new("w", 5..=9).label("gpu-type", "a100")]);
    case.world.cloud.gpu_label = Some("gpu-type".into());
    case.fill("w", 5, 4, &Workload::deployment("base", 0));
    case.run_minutes(20);
    case.scale("base", 21);
    case.run_minutes(3);
    assert_eq!((case.state().halted, case.pending()), (false, 0));
}

#[test]
fn a_machine_whose_order_was_lost_is_not_ruled_out_by_a_sibling_under_maintenance() {
    let mut case = Case::new([SimGroup::new("w", 0..=5), SimGroup::new("dear", 0..=5).price(2.0)]);
    let node = case.fill("w", 1, 1, &Workload::deployment("web", 0).cpu(3000)).remove(0);
    case.scale("web", 2);
    case.run_for(Span::secs(10));
    let taint = Taint::no_schedule("example.com/maintenance", "");
    case.world.cluster.edit_node(&node, |node| node.taints.push(taint));
    case.crash(Recovery::Empty);
    case.start();
    case.run_minutes(5);
    assert_eq!((case.size("w"), case.size("dear"), case.pending()), (2, 0, 0));
}
