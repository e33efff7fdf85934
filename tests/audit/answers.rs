//! `why` gives the answer that would work, to the question as it is typed.

use plimsoll::{
    config::Settings,
    event::Event,
    model::*,
    sim::{Availability, Sim, SimGroup, Workload},
};
use serde_json::json;

use crate::{support::*, why::finding};

fn ask(sim: &Sim, words: &str) -> Ran {
    Stopped::with(sim.records()).ask(words)
}

#[track_caller]
fn in_order(text: &str, phrases: &[&str]) {
    let mut rest = text;
    for phrase in phrases {
        let Some((_, after)) = rest.split_once(phrase) else {
            panic!("no {phrase:?} at its place in:\n{text}")
        };
        rest = after;
    }
}

/// A busy node whose pods would all fit on the only other, which is at its group's minimum.
fn busy_node(settings: Settings, workloads: Vec<Workload>, names: &[&str]) -> (Sim, NodeName) {
    let mut sim = Sim::new(settings);
    sim.add_group(SimGroup::new("base", 1..=1).cpus(16).memory_gib(64));
    sim.add_group(SimGroup::new("w", 0..=5));
    sim.add_nodes("base", 1);
    let node = sim.add_nodes("w", 1).remove(0);
    workloads.into_iter().for_each(|workload| sim.add(workload));
    names.iter().for_each(|name| drop(sim.place(name, &node)));
    (sim, node)
}

#[test]
fn a_busy_node_names_each_pod_that_keeps_it_before_its_load() {
    let workloads = vec![
        Workload::deployment("shop/kafka", 0).cpu(2500),
        Workload::deployment("kube-system/dns", 0).cpu(100),
    ];
    let (mut sim, node) =
        busy_node(Settings::default(), workloads, &["shop/kafka", "kube-system/dns"]);
    sim.add_budget("shop/kafka", Availability::MaxUnavailable(0));
    sim.run_to(minute(20));
    let daemon = Stopped::with(sim.records());
    in_order(
        &daemon.ask(&format!("why {node}")).text(),
        &[
            "It stays because pod kube-system/dns-",
            "- pod shop/kafka-",
            "under budget kafka, which allows no disruption",
            "- more than 50% of it is requested",
            "Give it a PodDisruptionBudget.",
            "loosen budget kafka",
            "raise --scale-down-utilization-threshold",
        ],
    );
    let kept = finding(&daemon.ask(&format!("why {node} -o json")).json(), "kept");
    assert_eq!(kept["reason"], json!({"busy": {"threshold_percent": 50}}));
    assert_eq!(kept["causes"].as_array().unwrap().len(), 3);
    in_order(&daemon.ask("status").text(), &["BUSY, AND BLOCKED", &node, "kube-system/dns-"]);
    daemon.ask("why deploy kafka").says(&["Its pods keep nodes:", "under budget kafka"]);
    let pod = kept["causes"][1]["blocked"]["pod"].as_str().unwrap();
    daemon.ask(&format!("why {pod}")).says(&["The node stays because", "loosen budget kafka"]);
}

#[test]
fn doing_what_the_remedy_says_frees_the_node() {
    let mut settings = Settings::default();
    settings.policy.node_downscaler.evictor.enabled = true;
    let database = Workload::stateful_set("shop/db", 0).cpu(3000);
    let (mut sim, node) = busy_node(settings.clone(), vec![database], &["shop/db"]);
    sim.run_to(minute(30));
    let answer = ask(&sim, &format!("why {node}")).text();
    in_order(&answer, &["Compaction is on, but pod shop/db-0", "evictor.aggressive_mode"]);
    // Neither would work: it is on already, and a StatefulSet's replicas do not count.
    assert!(!answer.contains("turn on") && !answer.contains("Add a replica"), "{answer}");

    settings.policy.node_downscaler.evictor.aggressive_mode = true;
    sim.configure(settings);
    sim.run_to(minute(60));
    ask(&sim, &format!("why {node}")).says(&["has been gone since", "packed onto other nodes"]);
}

#[test]
fn a_node_whose_pods_fit_nowhere_else_is_not_put_down_to_the_threshold_alone() {
    let answer = Stopped::with(&MORNING).ask("why small-1").text();
    in_order(&answer, &["It stays because pod shop/web-", "- more than 50%", "replace_nodes"]);
}

#[test]
fn a_pod_that_waited_gets_the_failed_order_the_machine_and_the_cheaper_choice() {
    let daemon = Stopped::with(&MORNING);
    let waiting = daemon.ask(&format!("replay --until {} -o json", minute(20) + Span::secs(30)));
    let pod = waiting.json()["waiting"][0]["pod"].as_str().unwrap().to_owned();
    // While it runs, and when it has gone.
    for at in [minute(35), minute(60)] {
        let question = format!("why {pod} --at {at}");
        in_order(
            &daemon.ask(&question).text(),
            &[
                "It waited 1m",
                "a machine of group large for it, at $0.700/h, but it did not come (quota:",
                "a machine of group small for it, at $0.200/h. It became node small-",
                "- large: $0.700/h with room for 4 such pods, but group large is backed off",
                "- small: $0.200/h with room for 1 such pod",
                "- gpu: the pod does not tolerate the taint gpu",
            ],
        );
        let why = daemon.ask(&format!("{question} -o json")).json();
        let place = finding(&why, if at < minute(40) { "bound" } else { "gone" });
        assert_eq!(finding(&why, "bought")["node"], place["node"]);
    }
}

#[test]
fn the_nearest_miss_comes_first_with_the_wanted_and_the_actual_value() {
    let mut sim = Sim::new(Settings::default());
    for (name, cpus) in [("a", 2), ("b", 4), ("c", 8), ("d", 4)] {
        sim.add_group(SimGroup::new(name, 0..=5).cpus(cpus).zone("zone-a"));
    }
    sim.add_group(SimGroup::new("z", 0..=0).cpus(16).zone("zone-b"));
    sim.add(Workload::stateful_set("ml/train", 1).cpu(12_000));
    sim.add(Workload::stateful_set("ml/lost", 1).cpu(3000).select(ZONE_LABEL, "zone-d"));
    sim.run_to(minute(2));
    let daemon = Stopped::with(sim.records());
    in_order(
        &daemon.ask("why train-0").text(),
        &[
            "The nearest is z: raise its maximum.",
            "- z: it would pass the group's bound of 0 machines",
            "- c: not enough cpu: the pod requests 12, and a new node has 8 free",
            "- b: ",
            "- a: ",
        ],
    );
    let wants = "the pod wants topology.kubernetes.io/zone=zone-d, and a new node has zone-a";
    in_order(
        &daemon.ask("why lost-0").text(),
        &[&format!("- b: {wants}\n"), &format!("- a: {wants}; not enough cpu")],
    );
    in_order(
        &daemon.ask("status").text(),
        &["no group can take it; z: it would pass", "; and 2 more groups"],
    );
}

#[test]
fn a_name_may_be_typed_as_for_kubectl() {
    let daemon = Stopped::with(&MORNING);
    for (typed, meant) in [
        ("small-1", "node/small-1"),
        ("small-2", "node/small-2"),
        ("no small-1 -n shop", "node/small-1"),
        ("large", "group/large"),
        ("model-0", "pod/lab/model-0"),
        ("model-0 -n lab", "pod/lab/model-0"),
        ("lab/model-0", "pod/lab/model-0"),
        ("pod/model-0", "pod/lab/model-0"),
        ("Pod model-0 --namespace lab", "pod/lab/model-0"),
        ("deployment/web", "deployment/shop/web"),
        ("deployment.apps/web -n shop", "deployment/shop/web"),
        ("sts/lab/model", "statefulset/lab/model"),
        ("ns lab", "namespace/lab"),
        ("#12", "record/12"),
    ] {
        assert_eq!(daemon.ask(&format!("why {typed} -o json")).json()["subject"], meant, "{typed}");
    }
    daemon.ask("why deploy/web").says(&["shop/web has 4 pods: 4 on 2 nodes, and 0 waiting"]);
    daemon.ask("why deploy/orders").says(&["shop/orders has 0 pods"]);
    daemon.ask("why sts/model").says(&["and 1 waiting", "No group can take it"]);
    for (typed, code, cause) in [
        ("pod model-0 -n shop", 1, "pod/shop/model-0 is unknown"),
        ("deploy/shop/wbe", 1, "did you mean deployment/shop/web?"),
        ("node/smal-2", 1, "did you mean node/small-2 (gone)?"),
        ("pod/shop/orders", 1, "did you mean pod/shop/orders-"),
        ("pod/lab/model", 1, "did you mean pod/lab/model-0?"),
        ("job/shop/orders", 1, "did you mean deployment/shop/orders?"),
        ("service/gateway", 1, "write a name, pod/NAMESPACE/NAME"),
        ("service gateway", 2, "names nothing"),
        ("record/x", 2, "names nothing"),
    ] {
        daemon.ask(&format!("why {typed}")).fails(code, cause);
    }

    let mut sim = Sim::new(Settings::default());
    sim.add(Workload::deployment("blue/web", 0));
    sim.add(Workload::deployment("green/web", 0));
    sim.run_to(minute(1));
    ask(&sim, "why web").fails(2, "any of deployment/blue/web, deployment/green/web");
    ask(&sim, "why web -n green").says(&["green/web has 0 pods"]);
}

#[test]
fn a_group_says_what_keeps_it_from_being_balanced() {
    let mut settings = Settings::default();
    let mut sim = Sim::new(settings.clone());
    for (name, min, cpus, team) in
        [("a", 3, 4, "red"), ("b", 0, 4, "red"), ("big", 0, 16, "red"), ("c", 0, 4, "blue")]
    {
        let group = SimGroup::new(name, min..=9).zone(name).cpus(cpus).label("team", team);
        sim.add_group(group.label(INSTANCE_TYPE_LABEL, &format!("m{cpus}")));
    }
    sim.add_nodes("a", 3);
    let mut with = |settings: &Settings| {
        sim.configure(settings.clone());
        sim.run_for(Span::minutes(1));
        ask(&sim, "why group/a").text()
    };
    in_order(&with(&settings), &["(b has 0), as --balance-similar-node-groups is off"]);
    settings.balance_similar_node_groups = true;
    in_order(
        &with(&settings),
        &[
            "It is balanced with the groups like it (b has 0)",
            "set --balancing-ignore-label=team",
            "- c: the label team is red here and blue there",
            "- big: the capacity of cpu is 4 here and 16 there",
        ],
    );
    settings.balancing_ignore_label = vec!["team".into()];
    in_order(&with(&settings), &["It is balanced with the groups like it (b has 0, c has 0)"]);
}

#[test]
fn a_group_says_why_it_is_below_its_minimum() {
    let mut sim = Sim::new(Settings::default());
    sim.add_group(SimGroup::new("w", 6..=20));
    sim.add_nodes("w", 2);
    sim.run_to(minute(5));
    ask(&sim, "why w").says(&["4 machines below its minimum", "set --enforce-node-group-min-size"]);

    let enforced = Settings { enforce_node_group_min_size: true, ..Settings::default() };
    sim.configure(Settings { max_nodes_total: 5, ..enforced });
    sim.run_to(minute(10));
    ask(&sim, "why w").says(&["1 machine below its minimum", "the cluster's limit of 5 nodes"]);
}

#[test]
fn a_machine_that_outlived_its_node_is_followed_to_its_removal() {
    let mut sim = Sim::new(Settings::default());
    sim.add_group(SimGroup::new("w", 0..=3));
    let node = sim.add_nodes("w", 2).remove(0);
    sim.run_to(minute(1));
    let machine = sim.state().cluster.nodes[&node].node.machine.clone();
    sim.world.cluster.unregister(&machine);
    sim.run_to(minute(40));
    let daemon = Stopped::with(sim.records());
    daemon.ask(&format!("why {node} --at {}", minute(2))).says(&["still has its machine"]);
    daemon
        .ask(&format!("why {node}"))
        .says(&["Something else deleted the Node", "Plimsoll asked the cloud to remove"]);
}

#[test]
fn the_log_has_plain_words_and_right_plurals() {
    let jargon = regex::Regex::new(r"\b(claim|intent) #|\bplace \d|\b1 (pod|machine|node|core)s\b");
    let jargon = jargon.unwrap();
    for record in MORNING.iter().chain(&*DAY) {
        let text = record.event.to_string();
        assert!(!jargon.is_match(&text), "{text}");
    }
    let plan = first(|event| matches!(event, Event::Planned { .. })).seq;
    Stopped::with(&MORNING).ask("log --decisions").says(&[
        &format!("plan #{plan} goes ahead"),
        &format!("the 1st node of plan #{plan} will not come"),
        "bind 1 pod to",
    ]);
}

#[test]
fn an_order_that_the_cloud_refused_outright_is_told_as_failed() {
    let mut sim = Sim::new(Settings::default());
    let refused = plimsoll::sim::Supply::Refused(FailureClass::Quota);
    sim.add_group(SimGroup::new("cheap", 0..=5).price(0.1).supply(refused));
    sim.add_group(SimGroup::new("dear", 0..=5));
    sim.add(Workload::stateful_set("db", 1));
    sim.run_to(minute(5));
    let text = ask(&sim, "why pod/default/db-0").text();
    in_order(&text, &["group cheap for it", "it did not come (quota:", "group dear for it"]);
}

#[test]
fn a_node_that_is_due_gets_the_remedy_for_its_replacement_alone() {
    let mut sim = Sim::new(Settings::default());
    sim.add_group(SimGroup::new("w", 0..=1));
    let node = sim.add_nodes("w", 1).remove(0);
    sim.add(Workload::deployment("web", 3));
    sim.world.cluster.edit_node(&node, |node| node.marks.retire = true);
    sim.run_to(minute(5));
    let text = ask(&sim, &format!("why node/{node}")).text();
    assert!(text.contains("leave room for one more machine") && !text.contains("Lower"), "{text}");
}
