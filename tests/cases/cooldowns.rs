//! Each wait that shapes scale-down follows its setting.

use plimsoll::config::PredictionSource;

use super::{behaviour::*, *};

/// How long each of the cooldowns with this cause was set for.
fn lengths(case: &Case, wanted: CooldownCause) -> Vec<u64> {
    let set = case.records().iter().filter_map(|record| match &record.event {
        Event::CooldownSet { subject: CooldownSubject::Node(_), cooldown }
            if cooldown.cause == wanted =>
        {
            Some(cooldown.until.since(record.at).0.as_secs_f64().round() as u64)
        }
        _ => None,
    });
    set.collect()
}

#[test]
fn a_node_that_a_replacement_bought_is_not_swapped_again_before_cooldown_after_move() {
    for minutes in [30, 90] {
        let mut case = Case::with([group("dear"), group("cheap").price(0.5)], |settings| {
            eager_evictor(settings);
            settings.policy.node_downscaler.evictor.cooldown_after_move = Span::minutes(minutes);
        });
        case.fill("dear", 1, 4, &Workload::deployment("web", 0));
        case.run_minutes(10);
        case.add_group(group("cheaper").price(0.1));
        case.run_minutes(120);
        let &[(first, "cheap", 1), (second, "cheaper", 1)] = &case.orders()[..] else {
            panic!("{:?}", case.orders())
        };
        // The wait runs from the node's joining, a minute after its order.
        assert_eq!(second.since(first).0.as_secs() / 60, minutes + 1);
    }
}

/// A drain whose successor finds its room taken by a pod of higher standing.
fn stranded_successor(change: impl Fn(&mut Settings)) -> Case {
    let mut case = Case::with([SimGroup::new("w", 0..=1), SimGroup::new("fixed", 1..=1)], change);
    let destination = case.add_nodes("fixed", 1).remove(0);
    case.fill("w", 1, 1, &Workload::deployment("web", 0));
    case.add(Workload::bare("intruder", 0).cpu(4000));
    case.run_to_intent(Span::minutes(15), |action| matches!(action, Action::Evict { .. }));
    let intruder = case.place("intruder", &destination);
    case.run_minutes(5);
    case.world.cluster.delete_pod(&intruder);
    case
}

#[test]
fn a_stranded_successor_gets_its_node_back_after_successor_timeout() {
    for seconds in [45, 120] {
        let case = stranded_successor(|settings| {
            settings.policy.node_downscaler.successor_timeout = Span::secs(seconds);
        });
        let given_up = case.records().iter().find(|r| r.event.name() == "drain_abandoned").unwrap();
        assert_eq!(given_up.at.since(case.first_eviction().unwrap()).0.as_secs(), seconds);
        assert_eq!(case.pending(), 0);
    }
}

#[test]
fn a_node_whose_plan_missed_goes_only_after_cooldown_after_miss() {
    for hours in [2, 24] {
        let mut case = stranded_successor(|settings| {
            settings.policy.node_downscaler.cooldown_after_miss = Span::minutes(hours * 60);
        });
        case.run_minutes(25 * 60);
        assert_eq!(lengths(&case, CooldownCause::PlanMissed), [hours * 3600]);
        assert_eq!(minutes_to_removal(&case).map(|minutes| minutes / 60), Some(hours));
    }
}

#[test]
fn the_cooldown_after_a_failed_drain_doubles_up_to_cooldown_after_miss() {
    let mut case = Case::with([group("w")], |settings| {
        settings.policy.node_downscaler.cooldown_after_miss = Span::minutes(30);
    });
    case.add_nodes("w", 1);
    case.conditions().throttling = 100;
    case.run_minutes(150);
    assert_eq!(lengths(&case, CooldownCause::DrainFailed)[..5], [300, 600, 1200, 1800, 1800]);
}

#[test]
fn a_stuck_rollout_keeps_its_node_until_rollout_timeout() {
    for minutes in [10, 40] {
        let mut case = Case::with([group("w"), SimGroup::new("fixed", 1..=1).cpus(8)], |s| {
            s.policy.node_downscaler.rollout_timeout = Span::minutes(minutes);
            s.scale_down_unneeded_time = Span::minutes(1);
        });
        case.add_nodes("fixed", 1);
        // The old pods stay, since the new one never becomes ready.
        case.fill(
            "w",
            1,
            2,
            &Workload::deployment("web", 0).cpu(500).ready_after(Span::minutes(600)),
        );
        case.run_for(Span::millis(100));
        case.roll("web");
        case.run_minutes(60);
        let evicted = case.first_eviction().map(|at| at.since(START).0.as_secs() / 60);
        assert_eq!(evicted, Some(minutes + 1));
    }
}

#[test]
fn reclaims_predict_another_only_within_reclaim_window() {
    for (minutes, replaced) in [(10, 0), (30, 1)] {
        let mut case = Case::with([group("spot").spot(), group("demand").price(3.0)], |settings| {
            let predictions = &mut settings.policy.spot_instances.spot_interruption_predictions;
            predictions.enabled = true;
            predictions.spot_interruption_predictions_type = PredictionSource::History;
            predictions.reclaim_window = Span::minutes(minutes);
        });
        case.fill("spot", 1, 1, &big("web", 0));
        for _ in 0..2 {
            let idle = case.add_nodes("spot", 1).remove(0);
            case.run_minutes(1);
            let machine = case.state().cluster.nodes[&idle].node.machine.clone();
            case.world.cloud.reclaim(&machine);
            case.run_minutes(15);
        }
        assert_eq!(case.moves("at_risk"), replaced, "within {minutes} minutes");
    }
}
