use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Body, extract::Query, http::Uri};
use futures::{StreamExt, stream};
use plimsoll::{
    config::Config,
    event::Event,
    model::*,
    state::{Link, State},
};
use serde_json::{Value, json};
use testbed::{ControlPlane, Parts, With, objects};

use crate::{client_with, old_role, rule, view::View};

/// More than one page.
const PODS: usize = 260;

#[tokio::test(flavor = "multi_thread")]
async fn the_watcher_follows_a_real_server() {
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    let create =
        async |index| drop(plane.create(objects::pod(&format!("p{index}"), 100, 64)).await);
    stream::iter(0..PODS).for_each_concurrent(8, create).await;
    plane.create(objects::node("n", "cloud://n", 4, 8)).await;

    let view = View::start(plane.client(), &Config::default());
    the_first_view_is_whole(&view).await;
    changes_arrive(&plane, &view).await;
    a_restart_of_the_server_is_survived(&plane, &view).await;
    drop(view);
    an_old_role_is_enough(&plane).await;
    nothing_is_synced_without_budgets(&plane).await;
    a_watch_that_stalls_is_reported(&plane).await;
}

fn has(state: &State, pod: &str) -> bool {
    state.cluster.pods.contains_key(&ObjectKey::new("work", pod))
}

async fn the_first_view_is_whole(view: &View) {
    let state = view.synced().await;
    assert_eq!(
        state.cluster.rights,
        Rights {
            bind_pods: true,
            restart_deployments: true,
            patch_pods: true,
            delete_pods: true,
            ..Rights::default()
        }
    );
    let events = &view.folded.lock().unwrap().1;
    let before = || events.iter().take_while(|event| **event != Event::ClusterSynced {});
    assert_eq!(before().filter(|event| matches!(event, Event::PodSeen { .. })).count(), PODS);
    assert_eq!(before().filter(|event| matches!(event, Event::NodeSeen { .. })).count(), 1);
}

async fn changes_arrive(plane: &ControlPlane, view: &View) {
    plane
        .patch("/api/v1/namespaces/work/pods/p0/status", json!({"status": {"phase": "Failed"}}))
        .await;
    plane.delete("/api/v1/namespaces/work/pods/p1").await;
    plane.create(objects::daemon_set(objects::pod("agent", 100, 64))).await;
    plane
        .create(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"},
            "data": {"priorities": "10: [spot]"},
        }))
        .await;
    view.until("every change", |state| {
        let count = |kind| state.cluster.objects_of(kind, None).count();
        !has(state, "p0")
            && !has(state, "p1")
            && count(Kind::DaemonSet) == 1
            && count(Kind::Priorities) == 1
    })
    .await;
}

async fn a_restart_of_the_server_is_survived(plane: &ControlPlane, view: &View) {
    plane.stop_api_server();
    view.until("the loss to be noticed", |state| matches!(state.cluster.link, Link::Lost(_))).await;
    let known = view.folded.lock().unwrap().1.len();
    plane.start_api_server().await;
    plane.delete("/api/v1/namespaces/work/pods/p2").await;
    plane.create(objects::pod("late", 100, 64)).await;
    view.until("the changes after the restart", |state| {
        state.cluster.link == Link::Synced && has(state, "late") && !has(state, "p2")
    })
    .await;
    let events = &view.folded.lock().unwrap().1[known..];
    for event in events {
        let differs = match event {
            Event::PodSeen { pod } => pod.key.name == "late" || pod.key.name == "p2",
            Event::PodGone { pod } => pod.name == "p2",
            event => !matches!(event, Event::NodeSeen { .. } | Event::ObjectGone { .. }),
        };
        assert!(differs, "a relist journals only what differs, not {event}");
    }
}

async fn an_old_role_is_enough(plane: &ControlPlane) {
    let term = json!({
        "topologyKey": HOSTNAME_LABEL,
        "labelSelector": {},
        "namespaceSelector": {"matchLabels": {"team": "red"}},
    });
    let rules =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    plane.create(objects::pod("choosy", 100, 64).with(json!({"spec": {"affinity": rules}}))).await;
    let client = client_with(plane, "old", old_role()).await;
    let state = View::start(client, &Config::default()).synced().await;
    // That role is older than resource.k8s.io.
    let blind = Rights {
        cannot_read_devices: true,
        cannot_read_claim_templates: true,
        ..Rights::default()
    };
    assert_eq!(state.cluster.rights, blind);
    assert_eq!(state.cluster.objects_of(Kind::DaemonSet, None).count(), 1);
    let unmodelled = state.cluster.pods.values().filter(|pod| pod.spec.unmodelled.is_some());
    assert_eq!(unmodelled.map(|pod| &pod.key.name).collect::<Vec<_>>(), ["choosy"]);
}

async fn a_watch_that_stalls_is_reported(plane: &ControlPlane) {
    let mut rules = old_role();
    rules.push(rule("batch", &["jobs"], &["list"]));
    let view = View::start(client_with(plane, "blind", rules).await, &Config::default());
    let is_reported = |state: &State| state.cluster.stalled.keys().eq([&Kind::Job]);
    view.until("the stall", |state| state.cluster.link == Link::Synced && is_reported(state)).await;
}

async fn nothing_is_synced_without_budgets(plane: &ControlPlane) {
    let rules = vec![rule("", &["pods", "nodes"], &["list", "watch"])];
    let view = View::start(client_with(plane, "narrow", rules).await, &Config::default());
    let lost = |state: &State| matches!(&state.cluster.link, Link::Lost(why) if why.contains("poddisruptionbudgets"));
    view.until("the refusal to be named", |state| lost(state) && has(state, "late")).await;
    assert!(!view.folded.lock().unwrap().1.contains(&Event::ClusterSynced {}));
}

/// A proxy that drops the stream answers each watch with 200 and nothing else.
#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_delivers_nothing_is_told_from_a_quiet_one() {
    let answer = async move |uri: Uri, Query(query): Query<BTreeMap<String, String>>| {
        let pod = json!({"metadata": {"name": "a", "namespace": "work", "resourceVersion": "1"}});
        let items = if uri.path() == "/api/v1/pods" { vec![pod] } else { vec![] };
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": items});
        if query.contains_key("watch") { String::new() } else { list.to_string() }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());

    let client = kube::Config::new(url.parse().unwrap()).try_into().unwrap();
    let view = View::start(client, &Config::default());
    let state = view.until("the stall", |s| matches!(s.cluster.link, Link::Lost(_))).await;
    assert_eq!(
        state.cluster.link,
        Link::Lost("pods: the watch connects, and delivers nothing".into())
    );
}

/// A real server cannot be made to do either on cue, so this one plays a script.
#[tokio::test(flavor = "multi_thread")]
async fn a_cut_or_throttled_watch_is_resumed_and_an_expired_one_is_listed_anew() {
    let pod = |name: &str, version: &str| json!({"metadata": {"name": name, "namespace": "work", "resourceVersion": version}});
    let list = |version: &str, items: Vec<Value>| {
        json!({"metadata": {"resourceVersion": version}, "items": items}).to_string()
    };
    let added = json!({"type": "ADDED", "object": pod("b", "2")});
    let expired = json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired"}});
    let busy = json!({"type": "ERROR", "object": {"code": 429, "reason": "TooManyRequests"}});
    let more = json!({"type": "ADDED", "object": pod("d", "3")});
    let mut script = vec![
        list("1", vec![pod("a", "1")]),
        format!("{added}\n{{\"type\": \"ADD"),
        format!("{more}\n{busy}\n"),
        format!("{expired}\n"),
        list("9", vec![pod("b", "2"), pod("c", "8").with(json!({"spec": {"containers": 7}}))]),
    ];
    script.reverse();
    let pods = Arc::new(Mutex::new((script, vec![])));
    let (shared, empty) = (pods.clone(), list("1", vec![]));
    let answer = async move |uri: Uri, Query(query): Query<BTreeMap<String, String>>| {
        let text = if uri.path() == "/api/v1/pods" {
            let (script, asked) = &mut *shared.lock().unwrap();
            asked.push(query.get("resourceVersion").map_or("list".into(), String::clone));
            script.pop()
        } else {
            (!query.contains_key("watch")).then(|| empty.clone())
        };
        text.map_or_else(
            || Body::from_stream(stream::pending::<Result<String, Infallible>>()),
            Body::from,
        )
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());

    let client = kube::Config::new(url.parse().unwrap()).try_into().unwrap();
    let view = View::start(client, &Config::default());
    let state =
        view.until("the second list", |s| s.cluster.link == Link::Synced && has(s, "c")).await;
    assert!(has(&state, "b") && !has(&state, "a"));
    assert_eq!(pods.lock().unwrap().1, ["list", "1", "2", "3", "list", "9"]);
    let events = &view.folded.lock().unwrap().1;
    assert!(events.iter().any(|event| matches!(event, Event::ClusterLost { .. })));
    assert!(events.contains(&Event::PodGone { pod: "work/d".into() }), "it came before the error");
}
