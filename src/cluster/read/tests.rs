use proptest::prelude::*;
use serde_json::json;

use super::*;

fn event(kind: &str, mut object: Value) -> Event {
    object["kind"] = kind.into();
    object["metadata"]["name"] = "it".into();
    convert(&object).unwrap().unwrap()
}

fn pod(object: Value) -> Arc<Pod> {
    let Event::PodSeen { pod } = event("Pod", object) else { panic!("not a pod") };
    pod
}

fn node(object: Value) -> Arc<Node> {
    let Event::NodeSeen { node } = event("Node", object) else { panic!("not a node") };
    node
}

fn object(kind: &str, object: Value) -> Object {
    let Event::ObjectSeen { object, .. } = event(kind, object) else { panic!("not an object") };
    Object::clone(&object)
}

fn asking(name: &str, cpu: u32) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn requests_are_totalled_as_the_scheduler_does() {
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": 2}}});
    let app = [asking("a", 1), asking("b", 2)];
    let limited = json!([{"resources": {"limits": {"cpu": 4}}}]);
    let pod_limit = json!({"limits": {"cpu": 9}});
    for (case, spec, cores) in [
        ("apps add up", json!({"containers": app}), 3),
        ("init is alone", json!({"containers": app, "initContainers": [asking("i", 4)]}), 4),
        (
            "sidecar first",
            json!({"containers": app, "initContainers": [sidecar, asking("i", 4)]}),
            6,
        ),
        (
            "sidecar last",
            json!({"containers": app, "initContainers": [asking("i", 4), sidecar]}),
            5,
        ),
        ("overhead", json!({"resources": {"requests": {"cpu": 7}}, "overhead": {"cpu": "1"}}), 8),
        ("a limit is the default", json!({"containers": limited}), 4),
        ("the pod's limit too", json!({"containers": [{}], "resources": pod_limit}), 9),
        ("unless containers ask", json!({"containers": app, "resources": pod_limit}), 3),
        ("nulls", json!({"containers": [{"resources": null}], "volumes": null}), 0),
        ("negative", json!({"overhead": {"cpu": "-1"}}), 0),
    ] {
        let pod = pod(json!({"spec": spec}));
        assert_eq!((pod.spec.requests.cpu, &pod.spec.unmodelled), (cores * 1000, &None), "{case}");
    }
}

#[test]
fn amounts_are_rounded_after_adding_and_are_bounded() {
    let memory = |amount: &str| {
        let container = json!({"resources": {"requests": {"memory": amount}}});
        pod(json!({"spec": {"containers": [container, container]}})).spec.requests.memory
    };
    assert_eq!((memory("1500m"), memory("8Ei")), (3, 1 << 50));
}

#[test]
fn a_resize_costs_the_largest_total_unless_it_is_infeasible() {
    let has = |name: &str, cpu: u32| json!({"name": name, "allocatedResources": {"cpu": cpu}, "resources": {"requests": {"cpu": cpu}}});
    let infeasible =
        json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    for (desired, conditions, cores) in [
        ([1, 1], json!([]), 4),
        ([3, 1], json!([]), 4),
        ([9, 1], json!([]), 10),
        ([9, 1], infeasible, 4),
    ] {
        let pod = pod(json!({
            "spec": {"containers": [asking("a", desired[0]), asking("b", desired[1])]},
            "status": {"containerStatuses": [has("a", 1), has("b", 3)], "conditions": conditions},
        }));
        assert_eq!(pod.spec.requests.cpu, cores * 1000, "{desired:?}");
    }
}

#[test]
fn placement_follows_the_first_rule_that_applies() {
    let verdict = |reason| json!([{"type": "PodScheduled", "status": "False", "reason": reason}]);
    let refused = verdict("Unschedulable");
    for (object, placement) in [
        (json!({}), Placement::Untried),
        (json!({"status": {"conditions": verdict("SchedulerError")}}), Placement::Untried),
        (json!({"status": {"conditions": refused}}), Placement::Unschedulable),
        (json!({"spec": {"schedulingGates": [{"name": "g"}]}}), Placement::Gated),
        (
            json!({"status": {"conditions": refused, "nominatedNodeName": "n"}}),
            Placement::Nominated("n".into()),
        ),
        (
            json!({"spec": {"nodeName": "n"}, "status": {"conditions": refused}}),
            Placement::Bound("n".into()),
        ),
    ] {
        assert_eq!(pod(object).placement, placement);
    }
    let finished = event("Pod", json!({"status": {"phase": "Succeeded"}}));
    assert_eq!(finished, Event::PodGone { pod: "default/it".into() });
}

#[test]
fn marks_against_disruption_are_read_from_every_autoscaler() {
    let started = json!({"startTime": "1970-01-01T00:00:01Z"});
    let karpenter = |value| json!({"annotations": {"karpenter.sh/do-not-disrupt": value}});
    let never = Some(Timestamp::NEVER);
    for (metadata, status, until) in [
        (karpenter("true"), &started, never),
        (karpenter("1m"), &started, Some(Timestamp(61_000))),
        (karpenter("1m"), &json!({}), never),
        (karpenter("soon"), &started, None),
        (json!({"labels": {"autoscaling.cast.ai/removal-disabled": "true"}}), &started, never),
        (
            json!({"annotations": {"beta.evictor.cast.ai/eviction-disabled": "true"}}),
            &started,
            never,
        ),
    ] {
        assert_eq!(
            pod(json!({"metadata": metadata, "status": status})).protected_until,
            until,
            "{metadata}"
        );
    }
    for key in
        ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"]
    {
        let marked = |value| node(json!({"metadata": {"annotations": {key: value}}}));
        assert_eq!(marked("true").marks.protected_by, Some(key.into()));
        assert_eq!(marked("false").marks.protected_by, None);
    }
}

#[test]
fn volumes_give_claims_and_the_first_local_one_that_is_not_excused() {
    let pod = pod(json!({
        "metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "a, c"}},
        "spec": {"volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": "disk"}},
            {"name": "scratch", "ephemeral": {}},
            {"name": "a", "hostPath": {"path": "/"}},
            {"name": "b", "emptyDir": {"medium": "Memory"}},
            {"name": "c", "emptyDir": {}},
        ]},
    }));
    assert_eq!(pod.claims, ["disk", "it-scratch"]);
    assert_eq!(pod.spec.marks.local_volume, Some("c".into()));
}

#[test]
fn label_keys_are_merged_into_a_manifest_but_not_again_into_a_stored_pod() {
    let selector = |version: &str| {
        let term = json!({"labelSelector": {}, "matchLabelKeys": ["rev", "absent"]});
        let rules = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        let metadata = json!({"resourceVersion": version, "labels": {"rev": "2"}});
        let pod = pod(json!({"metadata": metadata, "spec": {"affinity": {"podAffinity": rules}}}));
        pod.spec.affinity[0].selector.clone()
    };
    assert_eq!((selector(""), selector("7")), (Selector::equals("rev", "2"), Selector::default()));
}

#[test]
fn the_bound_pods_of_a_daemon_set_share_one_spec() {
    let on = |node: &str, bound: bool| {
        let term =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let rules = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "controller": true});
        let spec = json!({"nodeName": bound.then_some(node), "affinity": {"nodeAffinity": rules}});
        pod(json!({"metadata": {"ownerReferences": [owner]}, "spec": spec})).spec.clone()
    };
    assert_eq!(on("a", true), on("b", true));
    assert_ne!(on("a", false), on("b", false));
}

#[test]
fn a_daemon_set_gets_what_its_pods_would_be_given() {
    let container =
        json!({"ports": [{"containerPort": 53}], "resources": {"limits": {"cpu": "50m"}}});
    let template = json!({"spec": {"hostNetwork": true, "containers": [container]}});
    let Object::DaemonSet(set) = object("DaemonSet", json!({"spec": {"template": template}}))
    else {
        panic!("not a DaemonSet")
    };
    assert_eq!((set.spec.requests.cpu, set.spec.host_ports[0].port), (50, 53));
    assert!(set.spec.tolerates(&Taint::no_schedule(CORDON_TAINT, "")));
    assert!(!set.spec.tolerates(&Taint::no_schedule(DRAIN_TAINT, "1")));
}

#[test]
fn what_is_not_understood_errs_on_the_side_of_keeping_nodes() {
    for spec in [
        json!({"nodeName": "n", "resourceClaims": [{"name": "gpu"}]}),
        json!({"nodeName": "n", "volumes": [{"name": "v", "cinder": {}}]}),
        json!({"nodeName": "n", "overhead": {"cpu": "plenty"}}),
        json!({"nodeName": "n", "containers": 7}),
    ] {
        let pod = pod(json!({"spec": spec}));
        assert!(pod.spec.unmodelled.is_some() && pod.node().is_some(), "{spec}");
    }
    let node = node(json!({"spec": {"providerID": "p"}, "status": {"capacity": {"cpu": "many"}}}));
    assert!(node.marks.unreadable.is_some() && &*node.machine == "p");
    let budget = object("PodDisruptionBudget", json!({"spec": {"selector": 7}}));
    assert_eq!(
        budget,
        Object::Budget(Budget { selector: Selector::default(), allowed: 0, spares_unready: false })
    );
    assert!(convert(&json!({"kind": "Pod"})).is_err());
    let borrowed_name = json!({"apiVersion": "apps.kruise.io/v1beta1", "kind": "StatefulSet"});
    assert_eq!(convert(&borrowed_name).unwrap(), None);
}

#[test]
fn a_budget_allows_nothing_while_its_status_lags() {
    for (observed, allowed) in [(1, 0), (2, 3)] {
        let status = json!({"observedGeneration": observed, "disruptionsAllowed": 3});
        let budget =
            object("PodDisruptionBudget", json!({"metadata": {"generation": 2}, "status": status}));
        let selector = Selector::nothing();
        assert_eq!(budget, Object::Budget(Budget { selector, allowed, spares_unready: false }));
    }
}

#[test]
fn a_budget_spares_unready_pods_while_it_is_met_or_if_it_says_so() {
    for (policy, healthy, desired, want) in
        [("", 2, 2, true), ("", 1, 2, false), ("", 0, 0, false), ("AlwaysAllow", 0, 2, true)]
    {
        let spec = json!({"unhealthyPodEvictionPolicy": policy});
        let status = json!({"currentHealthy": healthy, "desiredHealthy": desired});
        let budget = object("PodDisruptionBudget", json!({"spec": spec, "status": status}));
        let Object::Budget(budget) = budget else { panic!("not a budget") };
        assert_eq!(budget.spares_unready, want, "{policy:?}, {healthy} of {desired}");
    }
}

#[test]
fn preferences_are_read_with_their_weights_and_apart_from_requirements() {
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    let selector = json!({"matchLabels": {"app": "web"}});
    let on_pods = |weight| json!({PREFERRED: [{"weight": weight, "podAffinityTerm": {"topologyKey": "rack", "labelSelector": selector}}]});
    let ssd = json!({"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]});
    let spread =
        |when| json!({"topologyKey": when, "whenUnsatisfiable": when, "labelSelector": selector});
    let pod = pod(json!({"spec": {
        "affinity": {
            "nodeAffinity": {PREFERRED: [{"weight": 10, "preference": ssd}]},
            "podAffinity": on_pods(20),
            "podAntiAffinity": on_pods(30),
        },
        "topologySpreadConstraints": [spread("ScheduleAnyway"), spread("DoNotSchedule")],
    }}));
    let read = pod
        .spec
        .preferences
        .iter()
        .map(|p| format!("{} {}", p.weight, plimsoll_event::PreferenceKind::from(&p.rule)));
    assert_eq!(
        read.collect::<Vec<_>>(),
        [
            "10 preferred node affinity on disk",
            "20 preferred affinity on rack",
            "30 preferred anti-affinity on rack",
            "100 preferred spread over ScheduleAnyway",
        ]
    );
    assert_eq!((pod.spec.spread.len(), pod.spec.anti_affinity.len()), (1, 0));
}

#[test]
fn the_schedulers_refusal_is_the_same_however_many_nodes_there_are() {
    for message in [
        "0/5 nodes are available: 2 Insufficient cpu, 3 node(s) were unschedulable. preemption: 0/5 nodes are available: 5 No preemption victims found for incoming pod.",
        "0/13 nodes are available: 1 node(s) were unschedulable, 12 Insufficient cpu.",
    ] {
        let verdict = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
        let pod = pod(json!({"status": {"conditions": [verdict]}}));
        assert_eq!(pod.refusal.as_deref().unwrap(), "Insufficient cpu, node(s) were unschedulable");
    }
}

#[test]
fn a_gangs_pod_and_a_rollouts_replica_set_are_known() {
    let labels = json!({"scheduling.x-k8s.io/pod-group": "train"});
    assert!(pod(json!({"metadata": {"labels": labels}})).spec.marks.gang);
    assert!(!pod(json!({})).spec.marks.gang);
    let rollout = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web", "controller": true});
    for (kind, parent) in [("ReplicaSet", Some("web".into())), ("StatefulSet", None)] {
        let read = object(kind, json!({"metadata": {"ownerReferences": [rollout]}}));
        assert_eq!(read, Object::Owner(Owner { desired: 1, parent, ..Owner::default() }));
    }
}

#[test]
fn a_job_wants_no_more_pods_than_it_has_work_for() {
    for (spec, status, desired) in [
        (json!({"parallelism": 5, "completions": 9}), json!({"succeeded": 7}), 2),
        (json!({"parallelism": 5}), json!({}), 5),
        (json!({"parallelism": 5}), json!({"succeeded": 1, "active": 3}), 3),
        (json!({"suspend": true}), json!({}), 0),
        (json!({}), json!({"conditions": [{"type": "Failed", "status": "True"}]}), 0),
    ] {
        let job = object("Job", json!({"spec": spec, "status": status}));
        assert_eq!(job, Object::Owner(Owner { desired, ..Owner::default() }), "{spec}");
    }
}

#[test]
fn a_bad_priority_table_says_why() {
    let read = |text: &str| {
        objects::priorities(serde_json::from_value(json!({"data": {"priorities": text}})).unwrap())
    };
    let tiers = read("50:\n  - .*spot.*\n10: [a, 7]\n").tiers;
    assert_eq!(tiers, [(10, vec!["a".into(), "7".into()]), (50, vec![".*spot.*".into()])]);
    for bad in ["", "high: [a]", "1: ['(']"] {
        assert!(read(bad).invalid.is_some(), "{bad}");
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let key =
        "containers|resources|requests|cpu|volumes|taints|selector|replicas|capacity|template|spec";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        "[-0-9.eEGim]{0,8}".prop_map(Value::from)
    ];
    leaf.prop_recursive(5, 24, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded::config())]

    #[test]
    fn a_named_object_of_any_shape_gives_a_fact(spec in any_json(), status in any_json()) {
        let json = json!({"metadata": {"name": "it"}, "spec": spec, "status": status}).to_string();
        for kind in <Kind as strum::IntoEnumIterator>::iter() {
            prop_assert!(fact(kind, &json).is_ok());
        }
    }
}
