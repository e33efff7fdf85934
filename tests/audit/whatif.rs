use plimsoll::{
    config::Settings,
    model::*,
    sim::{Sim, SimGroup, Workload},
};
use serde_json::Value;

use crate::support::*;

/// Simulated over recorded.
pub fn ratio(comparison: &Value, figure: &str) -> f64 {
    comparison["simulated"][figure].as_f64().unwrap()
        / comparison["recorded"][figure].as_f64().unwrap()
}

fn replay(daemon: &Stopped, policy: &str, origin: &str) -> Value {
    daemon.write("other.yaml", policy);
    daemon.run(&format!("replay --config other.yaml {origin} -o json")).json()
}

#[test]
fn the_same_policy_gives_what_happened_with_its_quota_failure() {
    let daemon = Stopped::with(&MORNING);
    let same = replay(&daemon, "{}", "--data-dir=data");
    for figure in ["cost", "waiting_seconds", "evictions", "nodes_peak"] {
        assert!((ratio(&same, figure) - 1.0).abs() < 0.02, "{figure}: {same:#}");
    }
    // Two nodes throughout, one for 10 minutes, and four for 30 and a half.
    let hours = MORNING.last().unwrap().at.since(minute(0)).0.as_secs_f64() / 3600.0;
    let wanted = 0.2 * (2.0 * hours + 10.0 / 60.0 + 4.0 * 30.5 / 60.0);
    assert!((same["recorded"]["cost"].as_f64().unwrap() / wanted - 1.0).abs() < 0.02, "{same:#}");

    daemon.ask(&format!("export part --since {}", minute(25))).text();
    let part = replay(&daemon, "{}", "--from=part");
    assert!((ratio(&part, "cost") - 1.0).abs() < 0.02, "{part:#}");
}

#[test]
fn another_policy_gives_what_it_would_have_done() {
    let daemon = Stopped::with(&MORNING);
    let hasty = "scale_down_unneeded_time: 1m";
    let lived =
        morning(Settings { scale_down_unneeded_time: Span::minutes(1), ..Settings::default() });
    let guessed = replay(&daemon, hasty, "--data-dir=data");
    assert!(ratio(&guessed, "cost") < 0.9, "{guessed:#}");
    // The simulator also bills teardown, and its morning goes on after the journal's last record.
    let after = minute(60).since(MORNING.last().unwrap().at).0.as_secs_f64() / 3600.0;
    let truth = lived.totals().cost - 0.4 * after;
    assert!(
        (guessed["simulated"]["cost"].as_f64().unwrap() / truth - 1.0).abs() < 0.03,
        "{truth} {guessed:#}"
    );

    daemon.write("other.yaml", "scale_down_enabled: false");
    daemon
        .ask("replay --config other.yaml")
        .says(&["RECORDED", "Evictions      1         0          -100.0%"]);
    daemon.write("other.yaml", "scale_down_enable: false");
    daemon.ask("replay --config other.yaml").fails(2, "scale_down_enabled");
}

#[test]
fn machines_take_as_long_as_they_did() {
    let mut sim = Sim::new(Settings::default());
    sim.add_group(SimGroup::new("slow", 0..=9).boot(Span::minutes(7)));
    sim.add(Workload::daemon_set("agent").cpu(1000));
    sim.run_for(Span::minutes(1));
    sim.add(Workload::job("crunch", 8, Span::minutes(20)));
    sim.run_for(Span::minutes(60));
    let same = replay(&Stopped::with(sim.records()), "{}", "--data-dir=data");
    assert!(same["recorded"]["waiting_seconds"].as_f64() > Some(8.0 * 7.0 * 60.0), "{same:#}");
    for figure in ["cost", "waiting_seconds", "nodes_peak"] {
        assert!((ratio(&same, figure) - 1.0).abs() < 0.02, "{figure}: {same:#}");
    }
}
