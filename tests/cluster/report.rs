use std::{sync::Arc, time::Instant};

use plimsoll::{
    cluster::Permit,
    config::{Runtime, Settings, parse_yaml},
    event::*,
    model::*,
    state::{Input, State},
    telemetry::Reporter,
};
use serde_json::Value;
use testbed::{ControlPlane, Parts, objects};

use crate::{client_with, old_role};

pub const STATUS: &str = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status";

pub async fn events(plane: &ControlPlane, reason: &str) -> Vec<Value> {
    plane
        .list(&format!(
            "/api/v1/events?fieldSelector=source%3Dcluster-autoscaler,reason%3D{reason}"
        ))
        .await
}

pub async fn status(plane: &ControlPlane) -> Value {
    let map = plane.get(STATUS).await;
    map.map(|map| parse_yaml(objects::text(&map["data"]["status"])).unwrap()).unwrap_or_default()
}

fn trouble() -> Vec<Event> {
    let keys: Vec<_> =
        (0..10_000).map(|index| ObjectKey::new("work", format!("p{index}"))).collect();
    let pod = |key: &ObjectKey| Pod {
        key: key.clone(),
        placement: Placement::Unschedulable,
        ..Pod::default()
    };
    let halted = Event::Halted { unready: vec!["n".into()], nodes: 1, percentage_max: 45.0 };
    let backoff = Backoff {
        failure: Failure::new(FailureClass::Quota, "no: \"cores\"\nleft"),
        failed_at: Timestamp(0),
        delay: Span::minutes(5),
        until: Timestamp::NEVER,
        ceiling: None,
    };
    let mut events = vec![
        Event::configured(Arc::new(Settings {
            scan_interval: Span::secs(1),
            ..Settings::default()
        })),
        Event::GroupSeen { group: Arc::new(Group { id: "no".into(), max: 5, ..Group::default() }) },
        Event::ClusterSynced {},
        Event::CloudSynced {},
    ];
    events.extend(keys.iter().map(|key| Event::PodSeen { pod: Arc::new(pod(key)) }));
    events.extend([
        Event::PodsWaiting { pods: keys, reason: Arc::new(WaitReason::NoGroup { groups: vec![] }) },
        halted.clone(),
        halted,
        Event::BackedOff { cause: 1, scope: Scope::Project, backoff },
    ]);
    events
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_pending_pods_neither_flood_the_server_nor_hide_other_news() {
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    let client = client_with(&plane, "old", old_role()).await;
    let reporter = Reporter::start(client, &Runtime::default(), Permit::always());
    let initializing = async || status(&plane).await["autoscalerStatus"] == "Initializing";
    testbed::until_async("the first status", initializing).await;

    let mut state = State::default();
    let records = state.accept(Input::Events(Actor::Daemon, trouble()), Timestamp(1));
    let began = Instant::now();
    reporter.observe(&records, &state);
    let on_pods = async || events(&plane, "NotTriggerScaleUp").await.len();
    testbed::until_async("more Events than one burst", async || on_pods().await >= 40).await;
    let sent = on_pods().await as f64;
    assert!(sent <= 26.0 + 5.0 * began.elapsed().as_secs_f64(), "{sent} in {:?}", began.elapsed());
    assert_eq!(events(&plane, "ScaleUpFailed").await.len(), 1);
    assert_eq!(events(&plane, "ClusterUnhealthy").await.len(), 1, "a duplicate is dropped");

    let running = async || status(&plane).await["autoscalerStatus"] == "Running";
    testbed::until_async("the next status", running).await;
    let status = status(&plane).await;
    let group = &status["nodeGroups"][0];
    assert_eq!(status["clusterWide"]["health"]["status"], "Unhealthy");
    assert_eq!((&group["name"], &group["health"]["maxSize"]), (&"no".into(), &5.into()));
    assert_eq!(group["scaleUp"]["status"], "Backoff");
    assert_eq!(group["scaleUp"]["backoffInfo"]["errorMessage"], "no: \"cores\"\nleft");
    reporter.stop().await;
    testbed::until_async("the ConfigMap to go", async || plane.get(STATUS).await.is_none()).await;
}
