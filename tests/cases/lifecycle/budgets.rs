use plimsoll::config::Weekday;

use super::*;

fn of_reason(reason: &str, nodes: &str) -> DisruptionBudget {
    DisruptionBudget { reasons: vec![reason.into()], ..budget(nodes) }
}

#[test]
fn twelve_nodes_roll_within_their_budget_and_each_pod_moves_once() {
    for (budgets, most) in
        [(vec![], 1), (vec![of_reason("drifted", "3"), of_reason("expired", "0")], 3)]
    {
        let mut case = Case::with([group("a", 0..=20)], rolling(budgets));
        let nodes = case.fill("a", 12, 3, &web());
        case.world.cloud.revise("a");
        assert_eq!(case.roll_off(&nodes), most);
        assert_eq!((case.bought("a"), case.totals().evictions), (12, 36));
        assert!(!case.bought_late());
    }
}

#[test]
fn a_budget_for_one_group_leaves_the_others_free() {
    let frozen = DisruptionBudget { groups: vec!["db".into()], ..budget("0") };
    let mut case =
        Case::with([group("db", 0..=9), group("a", 0..=9).price(0.9)], rolling(vec![frozen]));
    let databases = case.fill("db", 2, 3, &web());
    let others = case.fill("a", 2, 3, &web());
    ["db", "a"].into_iter().for_each(|group| case.world.cloud.revise(group));
    case.roll_off(&others);
    case.run_minutes(60);
    assert_eq!(case.why_not("drifted", &databases[0]), KeepReason::DisruptionBudget { nodes: 0 });
}

#[test]
fn compaction_keeps_to_a_budget_of_its_own_reason_or_group() {
    let of_group = DisruptionBudget { groups: vec!["a".into()], ..budget("0") };
    for (budget, moves) in [
        (of_reason("compaction", "0"), false),
        (of_group, false),
        (of_reason("drifted", "0"), true),
    ] {
        let mut case = Case::with([group("a", 0..=9), group("b", 0..=0)], |settings| {
            settings.scale_down_utilization_threshold = 0.1;
            settings.policy.node_downscaler.evictor.enabled = true;
            settings.policy.node_downscaler.evictor.disruption_budgets = vec![budget.clone()];
        });
        case.fill("a", 4, 1, &web());
        case.run_minutes(60);
        assert_eq!(case.moves("compaction") > 0, moves, "{budget:?}");
    }
}

#[test]
fn empty_nodes_count_only_against_a_budget_that_names_them() {
    for (budget, left) in [(budget("0"), 0), (of_reason("empty", "0"), 2)] {
        let mut case = Case::with([group("a", 0..=9)], rolling(vec![budget]));
        case.add_nodes("a", 2);
        case.run_minutes(30);
        assert_eq!(case.size("a"), left);
    }
}

#[test]
fn disruption_waits_for_the_first_of_its_maintenance_windows() {
    let window = |day, start: &str| DisruptionBudget {
        maintenance_window: true,
        days: vec![day],
        start: Some(start.into()),
        duration: Some(Span::minutes(120)),
        time_zone: Some("Asia/Tokyo".into()),
        ..budget("2")
    };
    let windows = vec![window(Weekday::Sat, "00:00"), window(Weekday::Tue, "03:00")];
    let mut case = Case::with([group("a", 0..=9)], rolling(windows));
    let nodes = case.fill("a", 3, 3, &web());
    case.world.cloud.revise("a");
    // Tuesday at three in Tokyo is Monday at 18:00 in UTC.
    let opens = START + Span::minutes(18 * 60);
    case.run_minutes(18 * 60 - 1);
    assert_eq!(case.why_not("drifted", &nodes[0]), KeepReason::OutsideWindow { opens });
    assert_eq!(case.orders(), []);
    assert_eq!(case.roll_off(&nodes), 2);
}
