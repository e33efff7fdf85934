use super::*;

/// The threshold is zero, so that only the evictor moves pods.
fn evictor(keys: &str) -> impl Fn(&mut Settings) + use<> {
    let policy = policy(&format!("node_downscaler: {{evictor: {{{keys}}}}}"));
    move |settings| {
        policy(settings);
        settings.scale_down_utilization_threshold = 0.0;
    }
}

fn two_half_empty_nodes(keys: &str) -> Case {
    let mut case = Case::with([group("w")], |settings| {
        evictor(keys)(settings);
        allow_single_node(settings);
    });
    case.fill("w", 2, 2, &Workload::deployment("web", 0));
    case
}

#[test]
fn its_switches_and_waits_decide_when_a_node_is_emptied() {
    let minutes = |keys: &str| {
        let mut case = two_half_empty_nodes(keys);
        case.run_minutes(60);
        let suggested = case
            .events()
            .filter(|event| matches!(event, Event::DisruptionSuggested { .. }))
            .count();
        (minutes_to_removal(&case), suggested)
    };
    check(
        minutes,
        [
            ("", (None, 0)),
            ("enabled: true", (Some(5), 0)),
            ("enabled: true, dry_run: true", (None, 1)),
            ("enabled: true, scoped_mode: true", (None, 0)),
            ("enabled: true, node_grace_period_minutes: 20", (Some(20), 0)),
            ("enabled: true, cycle_interval: 12m", (Some(12), 0)),
            ("enabled: true, disruption_budgets: [{nodes: '0'}]", (None, 0)),
            ("enabled: true, disruption_budgets: [{nodes: '0', duration: 30m}]", (Some(30), 0)),
            (
                "enabled: true, disruption_budgets: [{nodes: '0', start: '00:02', duration: 30m}]",
                (Some(32), 0),
            ),
            ("enabled: true, disruption_budgets: [{nodes: '0', days: [mon]}]", (None, 0)),
            ("enabled: true, disruption_budgets: [{nodes: '0', days: [tue]}]", (Some(5), 0)),
        ],
    );
}

/// One pod alone on a node, with room for it on a node that cannot go.
fn lone_pod(keys: &str, workload: &Workload) -> Case {
    let mut case = Case::with(
        [group("w"), SimGroup::new("fixed", 1..=1)],
        evictor(&format!("enabled: true, {keys}")),
    );
    case.add_nodes("fixed", 1);
    case.fill("w", 1, 1, workload);
    case
}

#[test]
fn aggressive_mode_moves_more_but_never_a_bare_pod_that_is_not_disposable() {
    let disposable = |workload: Workload| workload.with(|this| this.spec.marks.disposable = true);
    for (workload, normal, aggressive) in [
        (Workload::deployment("single", 0), false, true),
        (Workload::stateful_set("set", 0), false, true),
        (Workload::stateful_set("db", 0).with(|this| this.has_volume = true), false, false),
        (Workload::deployment("marked", 0).with(|this| this.protected = true), false, false),
        (Workload::bare("bare", 0), false, false),
        (disposable(Workload::bare("scratch", 0)), true, true),
    ] {
        let moved = |keys: &str| {
            let mut case = lone_pod(keys, &workload);
            case.run_minutes(20);
            case.size("w") == 0
        };
        assert_eq!(
            (moved(""), moved("aggressive_mode: true")),
            (normal, aggressive),
            "{}",
            workload.key
        );
    }
}

#[test]
fn ignoring_budgets_means_trying_at_the_back_off_interval_and_never_forcing() {
    let tries = |keys: &str| {
        let mut case =
            lone_pod(&format!("aggressive_mode: true, {keys}"), &Workload::deployment("web", 0));
        case.add_budget("web", Availability::MinAvailable(1));
        case.run_minutes(10);
        assert_eq!((case.totals().evictions, case.size("w")), (0, 1));
        case.actions().filter(|(_, action)| matches!(action, Action::Evict { .. })).count()
    };
    // The drain is given up two minutes after the first try.
    check(
        tries,
        [
            ("", 0),
            ("ignore_pod_disruption_budgets: true", 12),
            ("ignore_pod_disruption_budgets: true, pod_eviction_failure_back_off_interval: 50s", 3),
        ],
    );
}

#[test]
fn a_single_replica_is_rolled_instead_of_evicted_when_asked() {
    let moved = |keys: &str| {
        let mut case =
            lone_pod(keys, &Workload::deployment("web", 0).ready_after(Span::minutes(1)));
        case.run_minutes(20);
        (case.size("w"), case.totals().evictions)
    };
    check(moved, [("aggressive_mode: true", (0, 1)), ("surge_single_replicas: true", (0, 0))]);
}

#[test]
fn a_replacement_must_save_more_than_the_margin() {
    let swapped = |keys: &str| {
        let mut case = Case::with(
            [group("dear"), group("cheap").price(0.9)],
            evictor(&format!("enabled: true, {keys}")),
        );
        case.fill("dear", 1, 4, &Workload::deployment("web", 0));
        case.run_minutes(20);
        (case.size("dear"), case.size("cheap"))
    };
    check(
        swapped,
        [
            ("", (1, 0)),
            ("replace_nodes: true, min_saving_percentage: 9", (0, 1)),
            ("replace_nodes: true, min_saving_percentage: 10", (1, 0)),
        ],
    );
}

#[test]
fn a_budget_caps_the_nodes_that_are_drained_at_once() {
    let peak = |nodes: &str| {
        let mut case = Case::with(
            [group("w")],
            evictor(&format!("enabled: true, disruption_budgets: [{{nodes: '{nodes}'}}]")),
        );
        case.fill("w", 20, 1, &Workload::deployment("web", 0));
        let mut peak = 0;
        let compacted = case.run_until(Span::minutes(60), |sim| {
            peak = peak.max(sim.state().work.drains.len());
            sim.world.cloud.target("w") == 5
        });
        assert!(compacted);
        peak
    };
    check(peak, [("2", 2), ("25%", 5)]);
}
