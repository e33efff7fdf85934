//! What the scheduler cannot be asked about devices: several pods at once, a pod's successor, and
//! objects that its API server would refuse.

use std::{borrow::Cow, sync::Arc};

use plimsoll::{
    cluster::convert,
    event::Actor,
    fit::{ClusterSnapshot, NodeIndex},
    model::{ObjectKey, Pod, Timestamp},
    state::{Cluster, Input, State},
};
use serde_json::{Value, json};
use testbed::{
    With,
    devices::{self, DRIVER, from_template, gpus, naming, selectors, wanting},
    objects,
};

pub const A: NodeIndex = NodeIndex(0);
const B: NodeIndex = NodeIndex(1);

/// Nodes `a` and `b` with two devices each, and then `more`, which may replace their slices.
pub fn cluster(more: impl IntoIterator<Item = Value>) -> Cluster {
    let node = |name| [objects::node(name, name, 8, 32), devices::slice(name, name, gpus(2, 40))];
    let all =
        ["a", "b"].into_iter().flat_map(node).chain([devices::class("gpu", DRIVER)]).chain(more);
    let events = all.map(|object| convert(&object).unwrap().unwrap()).collect();
    let mut state = State::default();
    state.accept(Input::Events(Actor::PodWatcher, events), Timestamp(0));
    state.cluster
}

fn snapshot(cluster: &Cluster) -> ClusterSnapshot<'_> {
    ClusterSnapshot::new(cluster, cluster.nodes.values().map(|e| Cow::Borrowed(&e.node)), [])
}

pub fn pod(name: &str, claims: Value) -> Value {
    objects::pod(name, 100, 64).with(claims)
}

fn named<'c>(cluster: &'c Cluster, name: &str) -> &'c Arc<Pod> {
    &cluster.pods[&ObjectKey::new(objects::NAMESPACE, name)]
}

/// Why the pod `it` does not fit the host, or nothing if it does.
pub fn refusal(cluster: &Cluster, host: NodeIndex) -> String {
    let mut snapshot = snapshot(cluster);
    let class = snapshot.class_of(named(cluster, "it"));
    snapshot.check(class, host).err().map(|failure| failure.to_string()).unwrap_or_default()
}

/// The pod `it` on node `a`, and the claim `held` that gives it both devices there.
fn running(claims: Value, users: usize) -> [Value; 2] {
    let given = |device| json!({"driver": DRIVER, "pool": "a", "device": device});
    let here =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]});
    let allocation = json!({
        "devices": {"results": [given("gpu-0"), given("gpu-1")]},
        "nodeSelector": {"nodeSelectorTerms": [here]},
    });
    let claim = devices::claim("held", wanting(json!({"count": 2}))).with(json!({
        "metadata": {
            "ownerReferences": [{"kind": "Pod", "uid": "u", "controller": true}],
            "annotations": {"resource.kubernetes.io/pod-claim-name": "gpu"},
        },
        "status": {"allocation": allocation, "reservedFor": vec![json!({}); users]},
    }));
    [pod("it", claims).with(json!({"metadata": {"uid": "u"}, "spec": {"nodeName": "a"}})), claim]
}

#[test]
fn pods_that_share_a_claim_share_its_devices_and_its_node() {
    let cluster = cluster([
        devices::claim("both", wanting(json!({"count": 2}))),
        pod("it", naming(&["both"])),
    ]);
    let mut snapshot = snapshot(&cluster);
    let class = snapshot.class_of(named(&cluster, "it"));
    assert_eq!([A, B].map(|host| snapshot.fill(class, host, 5)), [5, 0]);
    snapshot.place(class, A, -5);
    assert_eq!(snapshot.fill(class, B, 5), 5);
}

#[test]
fn two_pods_fit_only_if_they_do_whichever_the_scheduler_takes_first() {
    let large = format!("device.capacity['{DRIVER}'].memory == quantity('80Gi')");
    for (large_one, fits) in [(0, false), (1, true)] {
        let mut mixed = gpus(2, 40);
        mixed[large_one]["capacity"]["memory"]["value"] = "80Gi".into();
        let cluster = cluster([
            devices::slice("a", "a", mixed),
            devices::template("any", wanting(json!({}))),
            devices::template("large", wanting(json!({"selectors": selectors(&large)}))),
            pod("any", from_template("any")),
            pod("large", from_template("large")),
        ]);
        for order in [["any", "large"], ["large", "any"]] {
            let mut snapshot = snapshot(&cluster);
            let [first, second] = order.map(|name| snapshot.class_of(named(&cluster, name)));
            assert_eq!(
                (snapshot.fill(first, A, 1), snapshot.fits(second, A)),
                (1, fits),
                "{order:?}"
            );
        }
    }
}

#[test]
fn a_successor_claims_anew_from_the_template_unless_others_hold_its_claim() {
    let template = |count| Some(devices::template("t", wanting(json!({"count": count}))));
    for (claims, users, more, want) in [
        (from_template("t"), 1, template(2), ""),
        (from_template("t"), 1, template(3), "too few devices of class gpu meet the pod's claims"),
        (from_template("t"), 1, None, "ResourceClaimTemplate t is missing"),
        (naming(&["held"]), 1, None, ""),
        (naming(&["held"]), 2, None, "ResourceClaim held is tied to another node's devices"),
        (
            naming(&["held"]),
            1,
            Some(pod("next", naming(&["held"]))),
            "ResourceClaim held is tied to another node's devices",
        ),
    ] {
        assert_eq!(refusal(&cluster(running(claims, users).into_iter().chain(more)), B), want);
    }
    let mut unread = cluster(running(from_template("t"), 1));
    unread.rights.cannot_read_claim_templates = true;
    assert_eq!(refusal(&unread, B), "");
}

#[test]
fn a_pod_holds_its_devices_until_it_is_taken_off_even_if_its_claim_is_not_seen_yet() {
    for objects_seen in [2, 1] {
        let seen = running(from_template("t"), 1).into_iter().take(objects_seen);
        let template = devices::template("t", wanting(json!({"count": 2})));
        let cluster = cluster(seen.chain([template, pod("next", from_template("t"))]));
        let mut snapshot = snapshot(&cluster);
        let [it, next] = ["it", "next"].map(|name| snapshot.class_of(named(&cluster, name)));
        assert!(!snapshot.fits(next, A));
        snapshot.place(it, A, -1);
        assert_eq!(snapshot.fill(next, A, 9), 1);
    }
}

#[test]
fn what_is_malformed_or_not_modelled_is_named_and_stops_no_other_pod() {
    let template = |devices| devices::template("t", devices);
    let slice =
        |device: Value| devices::slice("a", "a", json!([device.with(json!({"name": "x"}))]));
    let other_class = template(wanting(json!({"deviceClassName": "other"})));
    let other =
        |selectors| devices::class("other", DRIVER).with(json!({"spec": {"selectors": selectors}}));
    let remote = devices::slice("far", "far", gpus(4, 40))
        .with(json!({"spec": {"nodeName": null, "allNodes": true}}));
    let partial = json!({"spec": {"pool": {"resourceSliceCount": 2}}});
    let request =
        |name, count| json!({"name": name, "exactly": {"deviceClassName": "gpu", "count": count}});
    let tangled = json!({
        "requests": [request("many", 15), request("last", 1)],
        "constraints": [{"matchAttribute": "example.com/absent", "requests": ["last"]}],
    });
    for (objects, want) in [
        (
            vec![template(wanting(json!({"count": "two"})))],
            "Template t cannot be simulated: it has an unreadable field",
        ),
        (vec![template(wanting(json!({"count": -1})))], "a negative count"),
        (vec![template(wanting(json!({"count": i64::MAX})))], "too few devices"),
        (vec![template(wanting(json!({"allocationMode": "Some"})))], "an unknown allocationMode"),
        (vec![template(wanting(json!({"capacity": {}})))], "a request for a device's capacity"),
        (vec![template(json!({"requests": [{"name": "x"}]}))], "exactly and firstAvailable"),
        (
            vec![template(json!({"constraints": [{"distinctAttribute": "a/b"}]}))],
            "other than matchAttribute",
        ),
        (
            vec![template(wanting(json!({"selectors": selectors("device.attributes['a'].b")})))],
            "no such key: b",
        ),
        (vec![other_class.clone()], "DeviceClass other is missing"),
        (
            vec![other_class.clone(), other(selectors("("))],
            "DeviceClass other has a selector that is not valid CEL",
        ),
        (
            vec![other_class, other(json!(7))],
            "DeviceClass other cannot be simulated: it has an unreadable",
        ),
        (vec![slice(json!({"consumesCounters": [{}]}))], "a partitionable device"),
        (vec![slice(json!({"allowMultipleAllocations": true}))], "a device that claims can share"),
        (vec![slice(json!({"taints": [{"effect": "NoSchedule"}]}))], "a tainted device"),
        (vec![slice(json!({})).with(partial)], "too few devices"),
        (vec![remote, template(wanting(json!({"count": 3})))], "not local to one node"),
        (vec![devices::slice("a", "a", gpus(64, 40)), template(tangled)], "too many ways"),
    ] {
        let plain = wanting(json!({}));
        let sound =
            [devices::template("sound", plain.clone()), pod("sound", from_template("sound"))];
        let base = [template(plain), pod("it", from_template("t"))];
        let cluster = cluster(base.into_iter().chain(sound).chain(objects));
        assert!(refusal(&cluster, A).contains(want), "{want}: {:?}", refusal(&cluster, A));
        let mut snapshot = snapshot(&cluster);
        let class = snapshot.class_of(named(&cluster, "sound"));
        assert_eq!(snapshot.fill(class, B, 9), 2, "{want}");
    }
}
