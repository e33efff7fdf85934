//! Schedules and the forecast. The clock starts on a Monday at midnight.

use plimsoll::config::{Schedule, Weekday};

use crate::*;

const BOOT: Span = Span::minutes(3);

fn general() -> [SimGroup; 1] {
    [SimGroup::new("general", 0..=30).boot(BOOT)]
}

fn at(day: u64, hour: u64, minute: u64) -> Timestamp {
    START + Span::minutes((day * 24 + hour) * 60 + minute)
}

fn at_nine(schedule: Schedule) -> Schedule {
    Schedule { name: "morning".into(), start: Some("09:00".into()), ..schedule }
}

fn pods_of(workload: &str, pods: u32) -> Schedule {
    let workload = Some(format!("default/{workload}"));
    Schedule { workload, pods, ..Default::default() }
}

fn ready_nodes(case: &Case) -> usize {
    case.world.cluster.hosts().filter(|host| host.node.ready).count()
}

fn kept_for(case: &Case, reason: KeepReason) -> usize {
    case.state().cluster.nodes.values().filter(|node| node.kept.as_ref() == Some(&reason)).count()
}

#[test]
fn scheduled_cores_are_ready_on_time_by_the_boots_seen_and_pods_use_them_up() {
    let mut case = Case::with(general(), |settings| {
        let (days, time_zone) = (vec![Weekday::Mon], Some("Europe/Berlin".into()));
        let schedule = Schedule { cpu_cores: 16, days, time_zone, ..Default::default() };
        settings.policy.schedules = vec![at_nine(schedule)];
    });
    case.add(Workload::deployment("web", 4));
    case.run_to(at(0, 7, 54));
    assert_eq!(case.size("general"), 1, "a boot of three minutes needs no lead of six");
    case.run_to(at(0, 8, 0));
    assert_eq!(ready_nodes(&case), 4);
    case.run_minutes(30);
    assert_eq!(kept_for(&case, KeepReason::Schedule {}), 3);

    case.scale("web", 16);
    case.run_for(Span::secs(5));
    assert_eq!(case.pending(), 0);
    case.run_minutes(5);
    case.scale("web", 0);
    case.run_to(at(0, 8, 59));
    assert_eq!((case.bought("general"), case.size("general")), (4, 4));
    case.run_to(at(1, 8, 30));
    assert_eq!((case.bought("general"), case.size("general")), (4, 0), "not on a Tuesday");
}

#[test]
fn a_scheduled_workload_gets_its_own_kind_of_machine_though_it_has_no_pod_by_then() {
    let taint = Taint::no_schedule("dedicated", "yes");
    let special = SimGroup::new("special", 0..=9).label("dedicated", "yes").taint(taint);
    let mut case = Case::with(general().into_iter().chain([special]), |settings| {
        settings.policy.schedules = vec![at_nine(pods_of("web", 3))];
    });
    let web = Workload::deployment("web", 1).select("dedicated", "yes").tolerate("dedicated");
    case.add(web.one_per(HOSTNAME_LABEL));
    case.run_minutes(10);
    case.scale("web", 0);
    case.run_to(at(0, 5, 0));
    case.restart();
    case.run_to(at(0, 9, 0));
    assert_eq!((ready_nodes(&case), case.size("general")), (3, 0));
    // One node has the cores for all three, and their anti-affinity keeps the other two.
    case.run_minutes(55);
    assert_eq!((case.bought("special"), case.size("special")), (1 + 3, 3));
}

#[test]
fn scale_down_leaves_the_sum_of_several_rooms() {
    let mut case = Case::with(general(), |settings| {
        let other = Schedule { name: "other".into(), ..at_nine(pods_of("api", 8)) };
        settings.policy.schedules = vec![at_nine(pods_of("web", 8)), other];
    });
    case.add(Workload::deployment("web", 1));
    case.add(Workload::deployment("api", 1));
    case.run_to(at(0, 9, 59));
    assert_eq!((case.bought("general"), case.size("general")), (4, 4));
}

#[test]
fn a_pod_that_fits_no_machine_does_not_use_up_a_schedule() {
    let mut case = Case::with(general(), |settings| {
        settings.policy.schedules = vec![at_nine(Schedule { cpu_cores: 8, ..Default::default() })];
    });
    case.add(Workload::deployment("huge", 1).cpu(64_000));
    case.run_to(at(0, 9, 0));
    assert_eq!(ready_nodes(&case), 2);
}

/// Eight pods that are always there, and a workload at zero.
fn forecasting(max_cost_percentage: f64) -> Case {
    let mut case = Case::with(general(), |settings| {
        settings.policy.forecast.enabled = true;
        settings.policy.forecast.max_cost_percentage = max_cost_percentage;
    });
    case.add(Workload::deployment("base", 8));
    case.add(Workload::deployment("web", 0));
    case
}

/// Has so many pods for ten minutes. Returns whether any was still waiting after five seconds.
fn rise(case: &mut Case, time: Timestamp, pods: u32) -> bool {
    case.run_to(time);
    case.scale("web", pods);
    case.run_for(Span::secs(5));
    let waits = case.pending() > 0;
    case.run_minutes(10);
    case.scale("web", 0);
    waits
}

fn opened(case: &Case) -> Vec<&OpenForecast> {
    let all = case.events().filter_map(|event| match event {
        Event::ForecastOpened { open } => Some(&**open),
        _ => None,
    });
    all.collect()
}

#[test]
fn a_morning_step_is_met_from_its_third_day_and_across_restarts() {
    let mut case = forecasting(2.0);
    let mut waited = vec![];
    for day in [0, 1, 2, 3, 4, 7] {
        waited.push(rise(&mut case, at(day, 8, 0), 8));
        case.restart();
    }
    assert_eq!(waited, [true, true, false, false, false, false]);
    assert_eq!(case.bought("general"), 2 + 6 * 2, "nothing is bought for the weekend, or twice");
    let (ordered, ..) = *case.orders().last().unwrap();
    assert!(at(7, 8, 0).since(ordered) < Span::minutes(4), "it was ordered at {ordered}");
    let Evidence::Days { rises } = &opened(&case).last().unwrap().forecast.evidence else {
        panic!("no days were relied on");
    };
    let days: Vec<_> = rises.iter().map(|rise| rise.at.since(START).0.as_secs() / 86_400).collect();
    assert_eq!(days, [4, 3, 2, 1, 0]);
}

#[test]
fn forecasts_that_miss_stop_buying_until_they_come_true_again() {
    let mut case = forecasting(50.0);
    let job = Workload::job("report", 0, Span::minutes(5));
    case.add_cron_job(&job, "30 * * * *", 8);
    case.add(job);
    case.run_to(at(0, 3, 0));
    assert_eq!((case.bought("general"), case.size("general")), (2 + 2, 2), "it missed once");
    for hour in 3..=12 {
        case.run_to(at(0, hour, 30));
        assert_eq!(ready_nodes(&case), if hour < 12 { 2 } else { 4 }, "at {hour}:30");
        case.scale("report", 8);
    }
    // Nine hits outweigh three misses.
    let withheld: Vec<_> = opened(&case).iter().map(|open| open.withheld).collect();
    assert_eq!(withheld[11], Some(Withheld::Misses { hit_percentage: 100 * 8 / 11 }));
}

#[test]
fn the_forecast_costs_no_more_than_its_share() {
    let cost = |share| {
        let mut case = forecasting(share);
        let waits = (0..5 * 12).filter(|n| rise(&mut case, at(0, 1 + 2 * n, 0), 16)).count();
        let is_refused =
            |open: &&OpenForecast| matches!(open.withheld, Some(Withheld::Budget { .. }));
        (case.totals().cost, waits, opened(&case).iter().any(is_refused))
    };
    let (none, little, plenty) = (cost(0.0), cost(1.0), cost(50.0));
    assert!(plenty.0 > none.0 * 1.02 && !plenty.2, "{plenty:?} is no strain beside {none:?}");
    assert!(little.0 <= none.0 * 1.01 && little.2, "{little:?} beside {none:?}");
    assert!(plenty.1 < little.1 && little.1 < none.1);
}

#[test]
fn a_forecast_that_is_turned_off_keeps_nothing_and_writes_nothing() {
    let mut case = forecasting(2.0);
    rise(&mut case, at(0, 8, 0), 8);
    assert_eq!(case.state().ahead.forecaster.histories.len(), 1);
    case.configure(Settings::default());
    case.run_minutes(60);
    let ahead = &case.state().ahead;
    assert!(ahead.forecaster.histories.is_empty() && ahead.templates.is_empty());
    let known = case.records().len();
    case.run_minutes(24 * 60);
    assert_eq!(case.records().len(), known);
}

#[test]
fn a_node_whose_provider_id_is_late_does_not_count_twice_as_room() {
    let mut late = SimGroup::new("general", 0..=30);
    late.late.provider_id = Some(Span::secs(40));
    let mut case = Case::with([late], |settings| {
        let duration = Span::minutes(120);
        let schedule = Schedule { cpu_cores: 8, duration, ..Default::default() };
        settings.policy.schedules =
            vec![Schedule { start: Some("00:00".into()), ..at_nine(schedule) }];
        settings.scale_down_unneeded_time = Span::secs(10);
        settings.scale_down_delay_after_add = Span::ZERO;
    });
    case.add_nodes("general", 1);
    case.run_minutes(60);
    assert_eq!((case.bought("general"), case.size("general")), (1, 2));
}
