use plimsoll::{
    config::Settings,
    event::{Action, Event},
    model::*,
    sim::{Sim, SimGroup, Supply, Workload},
};
use serde_json::{Value, json};

use crate::support::*;

pub fn finding(explanation: &Value, kind: &str) -> Value {
    let found = explanation["findings"].as_array().unwrap().iter().find(|f| f["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {explanation:#}"))["data"].clone()
}

#[test]
fn a_waiting_pod_gets_the_rule_that_rules_out_each_group() {
    let daemon = Stopped::with(&MORNING);
    daemon.ask("why pod/lab/model-0").says(&[
        "It requests 32 CPU",
        "- small: not enough cpu",
        "- gpu: the pod does not tolerate the taint gpu",
    ]);
    let reason =
        &finding(&daemon.ask("why pod/lab/model-0 -o json").json(), "no_machine")["reason"];
    assert_eq!(
        reason["no_group"]["groups"][0],
        json!(["gpu", {"misfit": {"taint": {"key": "gpu"}}}])
    );
}

#[test]
fn a_node_that_stays_gets_its_blocker_its_cost_and_the_remedy() {
    let daemon = Stopped::with(&MORNING);
    let blocker = "keeps data in the local volume scratch";
    let remedy = "safe-to-evict-local-volumes=scratch";
    daemon.ask("why node/small-3").says(&[
        blocker,
        "That costs $146 a month.",
        remedy,
        "no purchase",
    ]);
    let kept = finding(&daemon.ask("why node/small-3 -o json").json(), "kept");
    let pod = kept["reason"]["blocked"]["pod"].as_str().unwrap();
    daemon.ask(&format!("why pod/{pod}")).says(&["is on node small-3", blocker, remedy]);
    daemon.ask("status").says(&["small-3", "$146 a month", blocker, "lab/model-0"]);
}

#[test]
fn a_node_that_is_gone_gets_its_purchase_and_the_alternatives() {
    let daemon = Stopped::with(&MORNING);
    let bought =
        first(|event| matches!(event, Event::NodeSeen { node } if node.created > minute(20)));
    let Event::NodeSeen { node } = &bought.event else { unreachable!() };
    daemon.ask(&format!("why node/{}", node.name)).says(&[
        "has been gone since",
        "for $0.200/h, to hold 1 pod.",
        "- shop/orders-",
        "- large: group large is backed off until",
        "as it was empty. That saves $146 a month.",
        "Plimsoll asked the cloud to remove its machine",
    ]);
    daemon
        .ask(&format!("why node/{} --at {}", node.name, minute(35)))
        .says(&["is ready, with 1 pod"]);
    daemon
        .ask(&format!("why node/{} --at {}", node.name, minute(45)))
        .says(&["By scale_down_unneeded_time, it may go at 2026-01-05T00:50:"]);
}

#[test]
fn a_drained_node_says_where_its_pods_went_and_the_pod_says_why() {
    let daemon = Stopped::with(&MORNING);
    let eviction = first(|event| matches!(event, Event::Intent { action: Action::Evict { .. } }));
    let Event::Intent { action: Action::Evict { pod, .. } } = &eviction.event else {
        unreachable!()
    };
    let moved = finding(&daemon.ask("why node/small-2 -o json").json(), "moved")["pods"].clone();
    assert_eq!(moved[0]["pod"], pod.key.to_string());
    let (successor, node) =
        (moved[0]["successor"].as_str().unwrap(), moved[0]["node"].as_str().unwrap());
    daemon.ask(&format!("why pod/{successor}")).says(&[&format!("is on node {node}.")]);
    daemon.ask(&format!("why pod/{}", pod.key)).says(&[
        "It ran on small-2.",
        "Plimsoll evicted it at",
        "to remove node small-2, as it was under-used",
    ]);
    let during = daemon.ask(&format!("why node/small-2 --at {}", eviction.seq));
    during.says(&["Its pods are being evicted."]);
}

#[test]
fn what_plimsoll_did_not_do_is_not_put_down_to_it() {
    let mut sim = Sim::new(Settings::default());
    sim.add_group(SimGroup::new("w", 0..=3));
    let node = sim.add_nodes("w", 1).remove(0);
    sim.add(Workload::bare("solo", 0).cpu(3000));
    let pod = sim.place("solo", &node);
    sim.run_for(Span::minutes(1));
    sim.resize("w", 0);
    sim.run_for(Span::minutes(2));
    let daemon = Stopped::with(sim.records());
    daemon.ask(&format!("why node/{node}")).says(&["no removal by Plimsoll"]);
    daemon.ask(&format!("why pod/{pod}")).says(&["Plimsoll did not evict it."]);
}

#[test]
fn a_backoff_shows_while_it_lasts() {
    let daemon = Stopped::with(&MORNING);
    let backoff = first(|event| matches!(event, Event::BackedOff { .. }));
    let then = minute(20) + Span::secs(30);
    daemon.ask(&format!("why group/large --at {then}")).says(&["It cannot grow", "quota exceeded"]);
    // No record comes between its end and this moment.
    let later = daemon.ask(&format!("why group/large --at {}", minute(26))).text();
    assert!(!later.contains("It cannot grow") && later.contains("As of 2026-01-05T00:26:00Z"));
    daemon.ask(&format!("why record/{}", backoff.seq)).says(&["group large is backed off for 5m"]);

    let status = daemon.ask(&format!("replay --until {then} -o json")).json();
    assert_eq!(status["backoffs"][0]["scope"], json!({"group": "large"}));
    assert_eq!(
        (&status["orders"][0]["group"], &status["orders"][0]["machines"]),
        (&json!("small"), &json!(4))
    );
    assert_eq!((&status["waiting_count"], &status["cost"]), (&json!(4), &json!(1_200_000)));
    assert_eq!(status["nodes"][0]["node"], "small-1");
    assert!(status["nodes"][0]["pods"][0].as_str().unwrap().starts_with("shop/web-"));
    let pod = status["waiting"][0]["pod"].as_str().unwrap();
    daemon
        .ask(&format!("why pod/{pod} --at {then}"))
        .says(&["a machine of group small is on its way"]);
}

#[test]
fn a_wrong_question_says_what_is_wrong() {
    let daemon = Stopped::with(&MORNING);
    daemon.ask("why node/smal-3").fails(1, "did you mean node/small-3?");
    daemon.ask("why pod/lab/").fails(2, "pod/NAMESPACE/NAME");
    daemon
        .ask("why node/small-1 --at 2020-01-01T00:00:00Z")
        .fails(1, "too early: the journal has records 1 to");
    daemon.ask("why node/small-1 --at yesterday").fails(2, "is not a moment");
    daemon.ask("why record/18446744073709551615").fails(1, "there is no record");
    daemon.run("status --data-dir=nowhere").fails(1, "there is no journal in nowhere");
    assert!(!daemon.path("nowhere").exists());
}

#[test]
fn text_from_the_cluster_cannot_drive_the_terminal() {
    let daemon = Stopped::with(&with_odd_text(&MORNING));
    for words in ["status", "log --tail=2", "why node/small-1"] {
        for form in ["text", "json"] {
            let text = daemon.ask(&format!("{words} -o {form}")).text();
            assert!(text.contains("forged line") && !text.contains("\nforged"), "{text}");
            assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text}");
        }
    }
    let status = daemon.ask("status -o json").json();
    assert!(status["warnings"][0].as_str().unwrap().ends_with(ESCAPES));
}

#[test]
fn a_node_that_is_not_compacted_gets_the_pod_and_the_setting_that_would_move_it() {
    let mut settings = Settings::default();
    settings.policy.node_downscaler.evictor.enabled = true;
    let mut sim = Sim::new(settings);
    sim.add_group(SimGroup::new("w", 0..=5));
    sim.add(Workload::deployment("shop/single", 0).cpu(3000));
    let node = sim.add_nodes("w", 1).remove(0);
    let pod = sim.place("shop/single", &node);
    sim.run_to(minute(20));

    let daemon = Stopped::with(sim.records());
    daemon.ask(&format!("why node/{node}")).says(&["compaction", "aggressive_mode"]);
    let why = daemon.ask(&format!("why node/{node} -o json")).json();
    let reason = json!({"blocked": {"pod": pod, "blocker": {"needs_aggressive_mode": {}}}});
    assert_eq!(finding(&why, "passed_over"), json!({"method": "compaction", "reason": reason}));
}

fn warnings_of(sim: &Sim) -> Value {
    Stopped::with(sim.records()).ask("status -o json").json()["warnings"].clone()
}

#[test]
fn status_names_a_commitment_that_applies_to_no_group() {
    let commitment = |name: &str| plimsoll::config::Commitment {
        applies_to: vec![name.into()],
        machines: Some(1),
        cores: None,
        price: 0.1,
    };
    let mut settings = Settings::default();
    settings.prices.commitments = vec![commitment("m5.large"), commitment("m5.lrage")];
    let mut sim = Sim::new(settings);
    sim.add_group(SimGroup::new("small", 0..=3).label(INSTANCE_TYPE_LABEL, "m5.large"));
    sim.run_to(minute(1));
    let expected = "The entry prices.commitments[1] applies to no on-demand group.";
    assert_eq!(warnings_of(&sim), json!([expected]));
}

#[test]
fn status_says_why_a_failed_machine_stays_at_the_minimum() {
    let mut sim = Sim::new(Settings::default());
    sim.add_group(SimGroup::new("small", 2..=3));
    sim.add_nodes("small", 1);
    sim.run_to(minute(1));
    assert_eq!(warnings_of(&sim), json!([]));
    sim.world.cloud.set_supply("small", Supply::Fails(FailureClass::NoCapacity));
    sim.resize("small", 2);
    sim.run_to(minute(30));
    let warnings = warnings_of(&sim).to_string();
    assert!(warnings.contains("is at its minimum, so it keeps 1 failed machine"), "{warnings}");
}
