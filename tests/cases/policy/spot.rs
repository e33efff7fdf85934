use super::*;

const SPOT: &str = "scheduling.cast.ai/spot";

fn spot(keys: &str) -> impl Fn(&mut Settings) + use<> {
    policy(&format!("spot_instances: {{{keys}}}"))
}

fn groups() -> [SimGroup; 3] {
    [group("demand"), group("spot").spot().price(0.30), group("other").spot().price(0.36)]
}

#[test]
fn its_keys_decide_which_pods_get_which_machines() {
    check(
        |keys| sizes_for(groups(), [big("batch", 4).tolerate(SPOT), big("web", 1)], spot(keys)),
        [
            ("", [0, 5, 0]),
            ("enabled: false", [5, 0, 0]),
            ("enabled: true", [1, 4, 0]),
            ("enabled: true, max_reclaim_rate: 10, reclaim_rates: {spot: 10}", [1, 0, 4]),
            ("enabled: true, max_reclaim_rate: 10, reclaim_rates: {spot: 9}", [1, 4, 0]),
            ("enabled: true, spot_diversity_enabled: true", [1, 2, 2]),
            (
                "enabled: true, spot_diversity_enabled: true, spot_diversity_price_increase_limit: 6",
                [1, 3, 1],
            ),
        ],
    );
}

#[test]
fn backups_return_to_spot_at_the_restore_rate() {
    let minutes = |keys: &str| {
        let [demand, spot_group, _] = groups();
        let out = spot_group.supply(Supply::Refused(FailureClass::NoCapacity));
        let mut case =
            Case::with([demand, out], spot(&format!("enabled: true, spot_backups: {{{keys}}}")));
        case.add(big("batch", 1).tolerate(SPOT));
        case.run_minutes(3);
        assert_eq!((case.size("demand"), case.pending()), (1, 0));
        case.world.cloud.set_supply("spot", Supply::Plenty);
        case.run_minutes(60);
        minutes_to_removal(&case)
    };
    check(
        minutes,
        [
            ("enabled: false", None),
            ("enabled: true", Some(32)),
            ("enabled: true, spot_backup_restore_rate_seconds: 600", Some(12)),
        ],
    );
}

/// Six spot machines with a pod each, of which the cloud reclaims two.
fn after_two_reclaims(keys: &str) -> Case {
    let mut case = Case::with(groups(), spot(&format!("enabled: true, {keys}")));
    case.add(big("batch", 6).tolerate(SPOT));
    case.run_minutes(5);
    let interrupted: Vec<_> =
        case.world.cloud.machines("spot").take(2).map(|machine| machine.id.clone()).collect();
    interrupted.iter().for_each(|machine| case.world.cloud.reclaim(machine));
    case
}

#[test]
fn an_interruption_starts_the_replacement_and_the_drain_at_once() {
    let mut case = after_two_reclaims("");
    case.run_for(Span::secs(15));
    assert_eq!((case.bought("spot"), case.totals().evictions), (8, 2));
    case.run_minutes(5);
    assert_eq!((case.bought("spot"), case.pending()), (8, 0));
}

#[test]
fn a_rebalance_notice_drains_its_machine_only_if_it_is_the_chosen_prediction() {
    let outcome = |keys: &str| {
        let keys = format!("enabled: true, spot_interruption_predictions: {{{keys}}}");
        let mut case = Case::with(groups(), spot(&keys));
        case.add(big("batch", 2).tolerate(SPOT));
        case.run_minutes(5);
        let warned = case.world.cloud.machines("spot").next().unwrap().id.clone();
        case.world.cloud.warn(&warned, NoticeKind::Rebalance);
        case.run_minutes(10);
        assert_eq!(case.pending(), 0);
        let stays = case.world.cloud.machines("spot").any(|machine| machine.id == warned);
        (stays, case.totals().evictions)
    };
    check(
        outcome,
        [
            ("enabled: true", (true, 0)),
            (
                "enabled: true, spot_interruption_predictions_type: AWSRebalanceRecommendations",
                (false, 1),
            ),
        ],
    );
}

#[test]
fn reclaims_in_our_own_journal_steer_purchases_and_predictions() {
    let sizes = |keys: &str| {
        let mut case = after_two_reclaims(keys);
        case.run_minutes(30);
        (case.size("spot"), case.size("other"))
    };
    check(
        sizes,
        [
            ("max_reclaim_rate: 34", (6, 0)),
            ("max_reclaim_rate: 33", (4, 2)),
            ("spot_interruption_predictions: {enabled: true}", (0, 6)),
            (
                "spot_interruption_predictions: {enabled: true, spot_interruption_predictions_type: AWSRebalanceRecommendations}",
                (6, 0),
            ),
        ],
    );
}

#[test]
fn an_interrupted_node_whose_drain_fails_is_tried_again_without_another_purchase() {
    let slow = group("spot").spot().boot(Span::minutes(3));
    let mut case = Case::with([slow], spot("enabled: true"));
    case.fill("spot", 1, 1, &big("batch", 0).tolerate(SPOT));
    case.run_minutes(1);
    interrupt_and_fail_the_drain(&mut case, "spot");
    case.run_minutes(10);
    assert_eq!((case.moves("interruption"), case.bought("spot"), case.pending()), (2, 1, 0));
}

#[test]
fn a_backup_that_the_headroom_needs_does_not_return_to_spot() {
    let [demand, spot_group, _] = groups();
    let out = spot_group.supply(Supply::Refused(FailureClass::NoCapacity));
    let mut case = Case::with([demand, out], |settings| {
        spot("enabled: true, spot_backups: {enabled: true}")(settings);
        headroom(20)(settings);
    });
    let busy = Workload::deployment("web", 0).cpu(4000).with(|this| this.protected = true);
    case.add(Workload::deployment("batch", 2).cpu(500).tolerate(SPOT));
    case.run_minutes(3);
    case.fill("demand", 1, 1, &busy);
    case.world.cloud.set_supply("spot", Supply::Plenty);
    case.run_minutes(3 * 60);
    assert_eq!((case.size("demand"), case.size("spot"), case.totals().evictions), (2, 0, 0));
}
