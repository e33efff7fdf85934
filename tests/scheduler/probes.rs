//! For each scheduling rule, a way to make a pod that puts it to the test.

use plimsoll::model::ObjectKey;
use serde_json::{Value, json};
use testbed::With;

use crate::{dice::*, scene::Scene, volumes};

pub struct Probe {
    pub key: ObjectKey,
    pub rule: &'static Rule,
}

pub struct Rule {
    pub name: &'static str,
    /// The names of the misfits by which it refuses.
    pub misfits: &'static [&'static str],
    /// A patch on a pod that fits everywhere.
    pub generate: fn(&mut Scene) -> Value,
}

const fn rule(
    name: &'static str,
    misfits: &'static [&'static str],
    generate: fn(&mut Scene) -> Value,
) -> Rule {
    Rule { name, misfits, generate }
}

const ROOM: &[&str] = &["insufficient"];
const LABELS: &[&str] = &["node_label", "node_affinity"];
const PEERS: &[&str] = &["pod_affinity", "anti_affinity"];
const PLACE: &[&str] = &["volume_topology"];

pub const RULES: &[Rule] = &[
    rule("requests", ROOM, |s| spec(requests(&mut s.dice))),
    rule("init and sidecar containers", ROOM, |s| spec(init_containers(&mut s.dice))),
    rule("pod-level resources", ROOM, |s| spec(pod_level(&mut s.dice))),
    rule("overhead", ROOM, |s| {
        spec(requests(&mut s.dice).with(json!({"runtimeClassName": "sandbox"})))
    }),
    rule("extended resources", ROOM, |s| spec(extended(&mut s.dice))),
    rule("host ports", &["host_port"], |s| spec(s.dice.with_port())),
    rule("host ports", &["host_port"], |s| spec(s.dice.with_port())),
    rule("node affinity", LABELS, |s| spec(node_affinity(&mut s.dice))),
    rule("matchFields", LABELS, |s| spec(by_name(&mut s.dice))),
    rule("Gt and Lt", LABELS, |s| spec(by_number(&mut s.dice))),
    rule("tolerations", &["taint"], |s| spec(tolerations(&mut s.dice))),
    rule("cordons", &["cordoned"], |s| spec(cordons(&mut s.dice))),
    rule("spread", &["spread"], |s| spread(&mut s.dice, |_| json!({}))),
    rule("minDomains", &["spread"], |s| {
        spread(
            &mut s.dice,
            |dice| json!({"minDomains": dice.number(2..=7), "whenUnsatisfiable": "DoNotSchedule"}),
        )
    }),
    rule("nodeAffinityPolicy", &["spread"], affinity_policy),
    rule("nodeAffinityPolicy", &["spread"], affinity_policy),
    rule("nodeTaintsPolicy", &["spread"], |s| policy(&mut s.dice, "nodeTaintsPolicy", tolerations)),
    rule("matchLabelKeys in spread", &["spread"], |s| {
        spread(&mut s.dice, |dice| label_keys(dice, "matchLabelKeys"))
    }),
    rule("matchLabelKeys in affinity", PEERS, |s| affinity_by_keys(&mut s.dice)),
    rule("affinity", PEERS, |s| peers("podAffinity", s.dice.several(1..=2, Dice::pod_term))),
    rule("anti-affinity", PEERS, |s| {
        peers("podAntiAffinity", s.dice.several(1..=2, Dice::pod_term))
    }),
    rule("anti-affinity symmetry", PEERS, |s| guest(&mut s.dice)),
    rule("namespaceSelector", PEERS, |s| across_namespaces(&mut s.dice)),
    rule("first pod", PEERS, |s| first_pod(&mut s.dice)),
    rule("bound volumes", PLACE, volumes::bound),
    rule("legacy zone labels", PLACE, volumes::labelled),
    rule("unbound claims", PLACE, volumes::unbound),
    rule("free volumes", PLACE, volumes::free),
    rule("storage capacity", &["storage_capacity"], volumes::scarce),
    rule("unusable claims", &["claim_unusable"], volumes::doubtful),
    rule("attach limits", &["attach_limit"], volumes::attached),
    rule("attach limits", &["attach_limit"], volumes::attached),
    rule("several rules at once", &["insufficient", "spread", "anti_affinity", "taint"], mixture),
];

pub fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

fn requests(dice: &mut Dice) -> Value {
    json!({"containers": [dice.container("app", 0..=4), dice.container("second", 0..=4)]})
}

fn init_containers(dice: &mut Dice) -> Value {
    let mut make = |name| match dice.chance(50) {
        true => dice.container(name, 0..=3).with(json!({"restartPolicy": "Always"})),
        false => dice.container(name, 1..=7),
    };
    let all = ["first", "second", "third"].map(&mut make);
    json!({"initContainers": all, "containers": [dice.container("app", 0..=2)]})
}

fn pod_level(dice: &mut Dice) -> Value {
    let amounts = match dice.chance(50) {
        true => json!({"cpu": dice.cpu(3..=10)}),
        false => json!({"memory": format!("{}Gi", dice.number(2..=5))}),
    };
    let app = dice.maybe(60, |dice| json!([dice.container("app", 0..=3)]));
    let resources = json!({"resources": {dice.pick(&["requests", "requests", "limits"]): amounts}});
    if app.is_null() { resources } else { resources.with(json!({"containers": app})) }
}

fn extended(dice: &mut Dice) -> Value {
    let count = dice.number(1..=3);
    let (name, amount) = dice.pick(&[
        ("example.com/gpu", count.to_string()),
        ("hugepages-2Mi", format!("{}Mi", count * 2)),
        ("ephemeral-storage", format!("{count}Gi")),
    ]);
    let limits = json!({name: amount, "cpu": "1m"});
    json!({"containers": [{"name": "app", "image": "app", "resources": {"limits": limits}}]})
}

fn node_terms(terms: Value) -> Value {
    json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}})
}

fn node_affinity(dice: &mut Dice) -> Value {
    let term = |dice: &mut Dice| {
        let count = if dice.chance(15) { 0..=0 } else { 1..=2 };
        json!({"matchExpressions": dice.several(count, Dice::node_expression)})
    };
    let selector = dice.maybe(30, |_| json!({"tier": "gold"}));
    node_terms(dice.several(1..=2, term)).with(json!({"nodeSelector": selector}))
}

fn by_name(dice: &mut Dice) -> Value {
    let field = |dice: &mut Dice| json!({"key": "metadata.name", "operator": dice.pick(&["In", "NotIn"]), "values": [dice.pick(&NODES)]});
    let term = |dice: &mut Dice| json!({"matchFields": dice.several(1..=2, field), "matchExpressions": dice.several(0..=1, Dice::node_expression)});
    node_terms(dice.several(1..=2, term))
}

fn by_number(dice: &mut Dice) -> Value {
    let bound = dice.pick(&["1", "2", "2", "3", "3", "9", "x"]);
    let expression =
        json!({"key": "rack", "operator": dice.pick(&["Gt", "Lt"]), "values": [bound]});
    node_terms(json!([{"matchExpressions": [expression]}]))
}

fn tolerations(dice: &mut Dice) -> Value {
    let cordon = json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"});
    json!({"tolerations": [cordon, dice.toleration()]})
}

fn cordons(dice: &mut Dice) -> Value {
    let effect = dice.pick(&["NoSchedule", "NoExecute", "NoExecute", "PreferNoSchedule"]);
    json!({"tolerations": [{"operator": "Exists", "effect": effect}]})
}

fn spread(dice: &mut Dice, more: impl Fn(&mut Dice) -> Value) -> Value {
    let keys = dice.pick(&[&[ZONE][..], &[HOSTNAME], &[HOSTNAME], &[ZONE, HOSTNAME], &["tier"]]);
    let constraints = keys.iter().map(|key| {
        let constraint = json!({
            "topologyKey": key,
            "maxSkew": dice.pick(&[1, 1, 1, 2]),
            "whenUnsatisfiable": if dice.chance(10) { "ScheduleAnyway" } else { "DoNotSchedule" },
            "labelSelector": dice.pod_selector(),
        });
        constraint.with(more(dice))
    });
    spec(json!({"topologySpreadConstraints": constraints.collect::<Value>()}))
}

fn policy(dice: &mut Dice, key: &str, narrowing: fn(&mut Dice) -> Value) -> Value {
    let chosen = |dice: &mut Dice| {
        let everyone = json!({"matchLabels": null, "matchExpressions": [{"key": "app", "operator": "Exists"}]});
        json!({key: dice.pick(&[None, Some("Honor"), Some("Ignore")]), "labelSelector": everyone})
    };
    spread(dice, chosen).with(spec(narrowing(dice)))
}

fn affinity_policy(scene: &mut Scene) -> Value {
    let tier = |dice: &mut Dice| json!({"nodeSelector": {"tier": dice.pick(&["gold", "iron"])}});
    policy(&mut scene.dice, "nodeAffinityPolicy", tier)
}

fn label_keys(dice: &mut Dice, field: &str) -> Value {
    let keys = dice.pick(&[&["rev"][..], &["rev", "absent"]]);
    json!({field: keys, "labelSelector": {"matchLabels": {"app": dice.app()}}})
}

fn peers(kind: &str, terms: Value) -> Value {
    spec(json!({"affinity": {kind: {REQUIRED: terms}}}))
}

fn either_kind(dice: &mut Dice, more: Value) -> Value {
    peers(dice.pick(&["podAffinity", "podAntiAffinity"]), json!([dice.pod_term().with(more)]))
}

fn affinity_by_keys(dice: &mut Dice) -> Value {
    let field = dice.pick(&["matchLabelKeys", "mismatchLabelKeys"]);
    let keys = label_keys(dice, field);
    either_kind(dice, keys)
}

fn across_namespaces(dice: &mut Dice) -> Value {
    let scope = dice.namespace_scope();
    either_kind(dice, scope).with(json!({"metadata": {"namespace": dice.pick(&NAMESPACES)}}))
}

fn guest(dice: &mut Dice) -> Value {
    json!({"metadata": {"namespace": dice.pick(&["work", "work", "red"]), "labels": {"role": "guest"}}})
}

fn first_pod(dice: &mut Dice) -> Value {
    let term = |dice: &mut Dice| {
        let app = dice.pick(&["new", "new", "new", "other"]);
        json!({"topologyKey": dice.topology_key(), "labelSelector": {"matchLabels": {"app": app}}})
    };
    peers("podAffinity", dice.several(1..=2, term))
        .with(json!({"metadata": {"labels": {"app": "new"}}}))
}

fn mixture(scene: &mut Scene) -> Value {
    (0..2).fold(json!({}), |pod, _| {
        // Not itself, and not pod-level resources, which must cover whatever the containers ask.
        let rule = &RULES[scene.dice.number(3..=RULES.len() as u32 - 2) as usize];
        pod.with((rule.generate)(scene))
    })
}
