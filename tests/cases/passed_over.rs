//! Every node that a disruption method leaves has a journalled reason.

use plimsoll::config::DisruptionBudget;

use super::{behaviour::*, *};

fn compacting(change: impl Fn(&mut Settings)) -> Case {
    let groups = [group("w"), SimGroup::new("fixed", 1..=1), group("cheap").price(0.98)];
    Case::with(groups, |settings| {
        settings.policy.node_downscaler.evictor.enabled = true;
        settings.scale_down_utilization_threshold = 0.0;
        change(settings);
    })
}

fn why_passed_over(case: &Case, node: &NodeName, method: &str) -> Option<KeepReason> {
    case.state().cluster.nodes[node].passed_over_by(&DisruptionReason(method.into())).cloned()
}

#[test]
fn compaction_names_the_pod_that_it_may_not_move() {
    let database = Workload::stateful_set("db", 0).with(|set| set.has_volume = true);
    for (workload, aggressive, blocker) in [
        (Workload::deployment("single", 0), false, Blocker::NeedsAggressiveMode {}),
        (database, true, Blocker::HasVolumeClaim {}),
        (Workload::bare("bare", 0), true, Blocker::NotReplicated {}),
    ] {
        let mut case =
            compacting(|s| s.policy.node_downscaler.evictor.aggressive_mode = aggressive);
        case.add_nodes("fixed", 1);
        let node = case.fill("w", 1, 1, &workload).remove(0);
        case.run_minutes(20);
        let pod = case.world.cluster.pods().next().unwrap().key.clone();
        let expected = KeepReason::Blocked { pod, blocker };
        assert_eq!(why_passed_over(&case, &node, "compaction"), Some(expected));
    }
}

#[test]
fn the_reason_follows_the_node_and_is_journalled_only_when_it_changes() {
    let mut case = compacting(|s| s.policy.node_downscaler.evictor.replace_nodes = true);
    let node = case.fill("w", 1, 4, &Workload::deployment("web", 0)).remove(0);
    case.run_minutes(2);
    let until = START + Span::minutes(5);
    assert_eq!(why_passed_over(&case, &node, "compaction"), Some(KeepReason::TooYoung { until }));

    case.run_minutes(10);
    let reason = why_passed_over(&case, &node, "compaction");
    assert!(matches!(reason, Some(KeepReason::NoRoom { .. })), "{reason:?}");
    let reason = why_passed_over(&case, &node, "replacement");
    assert!(matches!(reason, Some(KeepReason::NoSaving { .. })), "{reason:?}");

    let told = |case: &Case| case.events().filter(|e| e.name() == "nodes_passed_over").count();
    let before = told(&case);
    case.add(Workload::deployment("unfit", 1).cpu(64_000));
    case.run_minutes(120);
    assert_eq!(told(&case), before);

    case.configure(Settings::default());
    case.run_minutes(1);
    assert_eq!(case.state().cluster.nodes[&node].passed_over, []);
}

#[test]
fn a_rescaled_workload_gets_one_cooldown_however_many_nodes_it_is_on() {
    let mut case = compacting(|_| {});
    for steady in ["a", "b", "c", "d"] {
        case.fill("w", 1, 4, &Workload::deployment(steady, 0));
    }
    case.fill("w", 10, 4, &Workload::deployment("web", 0).cpu(990));
    case.run_minutes(20);
    let known = case.records().len();
    case.scale("web", 39);
    case.run_minutes(5);
    let count = |name| case.records()[known..].iter().filter(|r| r.event.name() == name).count();
    assert_eq!(count("cooldown_set"), 1);
    assert!(count("nodes_passed_over") <= 1, "at most the node that lost a pod has a new reason");
}

#[test]
fn a_method_that_looks_at_no_node_says_why() {
    let mut case = compacting(|settings| {
        let budget = DisruptionBudget {
            nodes: "0".into(),
            duration: Some(Span::minutes(30)),
            ..Default::default()
        };
        settings.policy.node_downscaler.evictor.disruption_budgets = vec![budget];
        allow_single_node(settings);
    });
    case.fill("w", 2, 2, &Workload::deployment("web", 0));
    case.run_minutes(20);
    let held = case.state().work.methods_held.get(&DisruptionReason::new("compaction"));
    assert_eq!(held, Some(&KeepReason::DisruptionBudget { nodes: 0 }));
    case.run_minutes(30);
    assert_eq!((case.size("w"), case.state().work.methods_held.len()), (1, 0));
}
