use super::*;

const HOUR: Span = Span::minutes(60);

/// A retired node whose three pods are under a budget that allows no disruption.
fn blocked(bypass_after: Option<Span>) -> (Case, NodeName) {
    let mut case = Case::with([group("a", 0..=9)], |settings| {
        lifecycle(settings).drain_deadline.after = Some(HOUR);
        lifecycle(settings).drain_deadline.bypass_pod_disruption_budgets_after = bypass_after;
    });
    let node = case.fill("a", 2, 3, &web().ready_after(Span::secs(30))).remove(0);
    case.add_budget("web", Availability::MinAvailable(6));
    case.retire(&node);
    (case, node)
}

fn reports(case: &Case) -> Vec<Timestamp> {
    let reports = case.records().iter().filter(|r| matches!(r.event, Event::DrainOverdue { .. }));
    reports.map(|record| record.at).collect()
}

#[test]
fn a_deadline_reports_once_and_by_itself_bypasses_nothing() {
    let (mut case, node) = blocked(None);
    case.run_minutes(59);
    assert_eq!(reports(&case), []);
    case.run_minutes(48 * 60);
    assert_eq!((reports(&case).len(), case.first_eviction(), case.orders()), (1, None, vec![]));

    case.world.cluster.edit_node(&node, |node| node.marks.retire = false);
    case.run_minutes(1);
    assert_eq!(case.state().cluster.nodes[&node].overdue_since, None);
}

#[test]
fn a_bypass_comes_after_the_report_and_takes_one_pod_at_a_time() {
    let (mut case, node) = blocked(Some(HOUR));
    case.run_minutes(110);
    let mut fewest = 6;
    assert!(case.run_until(HOUR, |sim| {
        fewest = fewest.min(sim.world.cluster.pods().filter(|pod| pod.ready).count());
        sim.world.cluster.host(&node).is_none()
    }));
    assert_eq!((fewest, case.moves("retired")), (5, 1));
    assert!(case.first_eviction().unwrap() >= reports(&case)[0] + HOUR);
}

#[test]
fn a_bypass_passes_no_mark_and_needs_its_right() {
    let (mut marked, node) = blocked(Some(HOUR));
    let pod = marked.world.cluster.host(&node).unwrap().pods[0].key.clone();
    marked.world.cluster.edit_pod(&pod, |pod| pod.protected_until = Some(Timestamp::NEVER));
    let (mut forbidden, _) = blocked(Some(HOUR));
    forbidden.world.cluster.rights.delete_pods = false;
    for mut case in [marked, forbidden] {
        case.run_minutes(24 * 60);
        assert_eq!((reports(&case).len(), case.first_eviction(), case.orders()), (1, None, vec![]));
    }
}

#[test]
fn waiting_for_a_budget_of_nodes_is_not_being_blocked() {
    let mut case = Case::with([group("a", 0..=9)], |settings| {
        rolling(vec![budget("0")])(settings);
        lifecycle(settings).drain_deadline.after = Some(HOUR);
    });
    case.fill("a", 2, 3, &web());
    case.world.cloud.revise("a");
    case.run_minutes(24 * 60);
    assert_eq!(reports(&case), []);
}

#[test]
fn time_that_a_mark_or_a_pause_took_does_not_count_towards_a_bypass() {
    let mut marked = Case::with([group("a", 0..=9)], |settings| {
        lifecycle(settings).drain_deadline.after = Some(HOUR);
        lifecycle(settings).drain_deadline.bypass_pod_disruption_budgets_after = Some(HOUR);
    });
    let node = marked.fill("a", 2, 3, &web()).remove(0);
    let pod = marked.world.cluster.host(&node).unwrap().pods[0].key.clone();
    let until = marked.now() + HOUR.times(5);
    marked.world.cluster.edit_pod(&pod, |pod| pod.protected_until = Some(until));
    marked.retire(&node);
    marked.run_minutes(4 * 60);
    marked.add_budget("web", Availability::MinAvailable(6));

    let (mut paused, _) = blocked(Some(HOUR));
    paused.run_minutes(90);
    let pause = Pause { scope: PauseScope::ScaleDown, until, reason: "".into(), invalid: None };
    paused.world.cluster.set_pause(Some(pause));

    for mut case in [marked, paused] {
        case.run_to(until + HOUR.times(3));
        assert_eq!(reports(&case).len(), 2);
        assert!(case.first_eviction().unwrap() >= reports(&case)[1] + HOUR);
    }
}
