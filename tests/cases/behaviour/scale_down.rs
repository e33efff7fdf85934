use plimsoll::config::Bounds;

use super::*;

/// An hour of one pod alone on a node, with room for it on an unmanaged node.
fn lone_pod(workload: Workload, change: impl Fn(&mut Settings)) -> (Case, NodeName) {
    let mut case = Case::with([group("w"), SimGroup::new("fixed", 1..=1)], change);
    case.add_nodes("fixed", 1);
    let node = case.fill("w", 1, 1, &workload).remove(0);
    case.run_minutes(60);
    (case, node)
}

fn blocker(workload: Workload, change: impl Fn(&mut Settings)) -> Option<Blocker> {
    let (case, node) = lone_pod(workload, change);
    case.has_node(&node).then(|| match case.why_kept(&node) {
        KeepReason::Blocked { blocker, .. } => blocker,
        other => panic!("kept because {other}"),
    })
}

fn web() -> Workload {
    Workload::deployment("web", 0)
}

fn marked(workload: Workload, mark: SafeToEvict) -> Workload {
    workload.with(|this| this.spec.marks.safe_to_evict = Some(mark))
}

#[test]
fn each_drain_rule_keeps_its_node_until_its_flag_lifts_it() {
    let scratch = web().with(|this| this.spec.marks.local_volume = Some("scratch".into()));
    let system = || Workload::deployment("kube-system/dns", 0);
    type Row<'a> = (Workload, Blocker, &'a dyn Fn(&mut Settings));
    let rows: [Row<'_>; 4] = [
        (scratch, Blocker::LocalStorageRequested { volume: "scratch".into() }, &|s| {
            s.skip_nodes_with_local_storage = false
        }),
        (system(), Blocker::UnmovableKubeSystemPod {}, &|s| s.skip_nodes_with_system_pods = false),
        (system(), Blocker::UnmovableKubeSystemPod {}, &|s| {
            s.blocking_system_pod_distruption_timeout = Some(Span::minutes(20))
        }),
        (Workload::new(Controller::Custom, "db", 0), Blocker::NotReplicated {}, &|s| {
            s.skip_nodes_with_custom_controller_pods = false
        }),
    ];
    for (workload, rule, lift) in rows {
        assert_eq!(blocker(workload.clone(), |_| {}), Some(rule));
        assert_eq!(blocker(workload, lift), None);
    }
    assert_eq!(
        blocker(web(), |s| s.min_replica_count = 2),
        Some(Blocker::MinReplicasReached { replicas_min: 2 })
    );
}

#[test]
fn marks_on_a_pod_outrank_the_other_rules() {
    let old_system_pod = marked(Workload::deployment("kube-system/dns", 0), SafeToEvict::No);
    let timeout = |s: &mut Settings| s.blocking_system_pod_distruption_timeout = Some(Span::ZERO);
    assert_eq!(blocker(old_system_pod, timeout), Some(Blocker::NotSafeToEvictAnnotation {}));
    for (workload, rule) in [
        (web(), None),
        (Workload::bare("one", 0), Some(Blocker::NotReplicated {})),
        (marked(Workload::bare("one", 0), SafeToEvict::Yes), None),
        (marked(web(), SafeToEvict::OnCompletion), Some(Blocker::AwaitingCompletion {})),
        (web().with(|this| this.protected = true), Some(Blocker::DoNotDisrupt {})),
        (
            web().with(|this| this.spec.unmodelled = Some("claims".into())),
            Some(Blocker::Unmodelled { what: "claims".into() }),
        ),
    ] {
        assert_eq!(blocker(workload, |_| {}), rule);
    }
}

#[test]
fn a_node_goes_at_the_threshold_and_stays_just_above_it() {
    let (case, _) = lone_pod(web().cpu(2000), |_| {});
    assert_eq!(
        (minutes_to_removal(&case), case.totals().evictions, case.pending()),
        (Some(10), 1, 0)
    );
    let (case, node) = lone_pod(web().cpu(2001), |_| {});
    assert_eq!(case.why_kept(&node), KeepReason::Busy { threshold_percent: 50 });
}

#[test]
fn daemon_sets_count_towards_utilisation_unless_ignored() {
    let size_with = |ignore| {
        let mut case =
            Case::with([group("w")], |settings| settings.ignore_daemonsets_utilization = ignore);
        case.add(Workload::daemon_set("agent").cpu(2500));
        case.add_nodes("w", 1);
        case.run_minutes(15);
        case.size("w")
    };
    assert_eq!((size_with(false), size_with(true)), (1, 0));
}

#[test]
fn the_daemon_never_drains_its_own_node() {
    let mut case = Case::new([group("w")]);
    let node = case.add_nodes("w", 2).remove(0);
    case.configure(Settings { own_node: Some(node.to_string()), ..Default::default() });
    case.run_minutes(15);
    assert_eq!((case.size("w"), case.why_kept(&node)), (1, KeepReason::OwnNode {}));
}

#[test]
fn floors_stop_scale_down() {
    let size_with = |min: u32, change: &dyn Fn(&mut Settings)| {
        let mut case = Case::with([SimGroup::new("w", min..=9)], change);
        case.add_nodes("w", 5);
        case.run_minutes(30);
        case.size("w")
    };
    assert_eq!(size_with(2, &|_| {}), 2);
    assert_eq!(size_with(0, &|s| s.cores_total = Bounds { min: 9, max: 99 }), 3);
    assert_eq!(size_with(0, &|s| s.memory_total = Bounds { min: 64, max: 999 }), 4);
    assert_eq!(size_with(0, &|s| s.scale_down_enabled = false), 5);
}

#[test]
fn the_unneeded_clock_survives_a_restart() {
    let mut case = Case::new([group("w")]);
    case.add_nodes("w", 1);
    case.run_minutes(9);
    case.restart();
    case.run_minutes(15);
    assert_eq!(minutes_to_removal(&case), Some(10));
}

#[test]
fn a_drain_carries_on_after_a_restart_at_each_step() {
    let steps: [fn(&Action) -> bool; 4] = [
        |action| matches!(action, Action::Mark { marking: Marking::Taint { .. }, .. }),
        |action| matches!(action, Action::Inspect { .. }),
        |action| matches!(action, Action::Evict { .. }),
        |action| matches!(action, Action::Remove { .. }),
    ];
    for step in steps {
        let mut case = Case::with([group("w")], allow_single_node);
        case.fill("w", 2, 1, &web());
        case.run_to_intent(Span::minutes(11), step);
        case.restart();
        case.run_minutes(3);
        assert_eq!(
            (case.size("w"), case.totals().evictions, case.unfinished_business()),
            (1, 1, None)
        );
    }
}

#[test]
fn an_unhealthy_cluster_halts_scaling_in_both_directions() {
    let size_with = |broken: usize| {
        let mut case = Case::new([group("w"), group("other").label("other", "true")]);
        let nodes = case.add_nodes("w", 8);
        case.configure(Settings {
            scale_down_unneeded_time: Span::minutes(25),
            ..Default::default()
        });
        case.run_minutes(16);
        nodes[..broken].iter().for_each(|node| case.world.cluster.break_node(node));
        case.add(big("web", 1).select("other", "true"));
        case.run_minutes(60);
        (case.size("w"), case.size("other"), case.state().halted)
    };
    assert_eq!((size_with(3), size_with(4)), ((0, 1, false), (8, 0, true)));
}
