use super::*;

fn delays(supply: Supply, minutes: u64) -> Vec<Span> {
    let mut case = Case::new([group("w").supply(supply)]);
    case.add(big("web", 3));
    case.run_minutes(minutes);
    let mut all: Vec<_> = (case.events())
        .filter_map(|event| {
            if let Event::BackedOff { backoff, .. } = event { Some(backoff.delay) } else { None }
        })
        .collect();
    all.dedup();
    all
}

#[test]
fn a_backoff_doubles_up_to_its_limit_whichever_way_the_cloud_fails() {
    for supply in [
        Supply::Refused(FailureClass::Quota),
        Supply::Fails(FailureClass::NoCapacity),
        Supply::NeverJoins,
    ] {
        assert_eq!(delays(supply, 180), [5, 10, 20, 30].map(Span::minutes), "{supply:?}");
    }
}

#[test]
fn throttling_is_retried_within_seconds() {
    assert_eq!(
        delays(Supply::Refused(FailureClass::Throttled), 60),
        [10, 20, 40, 80, 160, 300].map(Span::secs)
    );
}

#[test]
fn failed_machines_are_cleared_and_the_backoff_outlasts_a_restart() {
    let mut case = Case::new([
        group("best").supply(Supply::Fails(FailureClass::Quota)),
        group("next").price(2.0),
    ]);
    case.add(big("web", 1));
    case.run_minutes(3);
    case.restart();
    case.scale("web", 2);
    case.run_minutes(2);
    assert_eq!(
        (case.bought("best"), case.size("best"), case.size("next"), case.pending()),
        (1, 0, 2, 0)
    );
}

#[test]
fn an_order_that_a_crash_cut_off_is_not_placed_twice() {
    let mut case = Case::new([group("w")]);
    case.add(big("web", 3));
    case.run_to_intent(Span::secs(10), |action| matches!(action, Action::Grow { .. }));
    case.restart();
    case.run_minutes(5);
    assert_eq!((case.size("w"), case.pending(), case.unfinished_business()), (3, 0, None));
}
