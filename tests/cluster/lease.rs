use std::time::{Duration, Instant};

use plimsoll::{
    cluster::{Leadership, lead, perform},
    config::{LockKind, Runtime},
    event::{Action, Marking, Outcome},
    model::Span,
};
use serde_json::{Value, json};
use testbed::{ControlPlane, Parts, objects};
use tokio::time::timeout;

use crate::{PATIENCE, client_with, old_role};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler";
const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler";
const RECORD: &str = "control-plane.alpha.kubernetes.io/leader";

/// A lease far longer than the test, so that no takeover can be due to its running out.
fn lasting(lock: LockKind) -> Runtime {
    Runtime {
        leader_elect_resource_lock: lock,
        leader_elect_lease_duration: Span::secs(3600),
        leader_elect_renew_deadline: Span::secs(1800),
        leader_elect_retry_period: Span::millis(200),
        ..Runtime::default()
    }
}

async fn win(client: &kube::Client, runtime: &Runtime) -> Leadership {
    timeout(PATIENCE, lead(client.clone(), runtime)).await.expect("the lock").unwrap()
}

async fn is_kept_out(client: &kube::Client, runtime: &Runtime) -> bool {
    timeout(Duration::from_secs(2), lead(client.clone(), runtime)).await.is_err()
}

#[tokio::test(flavor = "multi_thread")]
async fn one_process_leads_at_a_time() {
    if !testbed::require(&["kube-scheduler"]) {
        return;
    }
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    let client = client_with(&plane, "old", old_role()).await;
    let hasty = Runtime { leader_elect_lease_duration: Span::secs(10), ..Runtime::default() };
    assert!(lead(client.clone(), &hasty).await.is_err());

    for lock in [LockKind::Leases, LockKind::ConfigMaps] {
        a_release_hands_over_at_once(&client, &lasting(lock)).await;
    }
    an_old_lock_is_waited_out(&plane, &client).await;
    client_go_and_we_exclude_each_other(&plane, &client).await;
    a_leader_that_is_replaced_writes_nothing(&plane, &client).await;
    a_leader_that_cannot_renew_stops(&plane, &client).await;
}

async fn a_release_hands_over_at_once(client: &kube::Client, runtime: &Runtime) {
    let first = win(client, runtime).await;
    let permit = first.permit();
    assert!(is_kept_out(client, runtime).await && permit.is_valid());
    first.release().await;
    assert!(!permit.is_valid());
    let second = win(client, runtime).await;
    second.release().await;
}

async fn an_old_lock_is_waited_out(plane: &ControlPlane, client: &kube::Client) {
    let record = async || -> Value {
        let map = plane.get(CONFIG_MAP).await.unwrap();
        serde_json::from_str(objects::text(&map["metadata"]["annotations"][RECORD])).unwrap()
    };
    testbed::until_async("the release", async || record().await["holderIdentity"] == "").await;
    let theirs = json!({
        "holderIdentity": "cluster-autoscaler-1",
        "leaseDurationSeconds": 2,
        "acquireTime": "2001-01-01T00:00:00Z",
        "renewTime": "2001-01-01T00:00:00Z",
        "leaderTransitions": 7,
    });
    plane
        .patch(CONFIG_MAP, json!({"metadata": {"annotations": {RECORD: theirs.to_string()}}}))
        .await;
    let began = Instant::now();
    let _leader = win(client, &lasting(LockKind::ConfigMaps)).await;
    assert!(began.elapsed() >= Duration::from_secs(2), "the holder's own clock was trusted");
    assert_eq!(record().await["leaderTransitions"], 8);
}

/// kube-scheduler elects its leader with the library that Cluster Autoscaler uses.
async fn client_go_and_we_exclude_each_other(plane: &ControlPlane, client: &kube::Client) {
    let runtime = lasting(LockKind::Leases);
    let holder = async || plane.get(LEASE).await.unwrap()["spec"]["holderIdentity"].clone();
    let leader = win(client, &runtime).await;
    let ours = holder().await;
    let mut command = std::process::Command::new("kube-scheduler");
    command.args(["--secure-port=0", "--leader-elect-resource-name=cluster-autoscaler"]);
    command.args(["--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=30m"]);
    command.args(["--leader-elect-retry-period=200ms", "--kubeconfig"]).arg(plane.kubeconfig());
    let rival = testbed::Process::spawn("kube-scheduler", &mut command);
    testbed::until("the rival to stand", || {
        rival.log().to_lowercase().contains("attempting to acquire")
    })
    .await;
    testbed::stays("we lead", Duration::from_secs(2), || leader.permit().is_valid()).await;
    assert_eq!(holder().await, ours);

    leader.release().await;
    testbed::until_async("the rival to lead", async || {
        ![ours.clone(), json!("")].contains(&holder().await)
    })
    .await;
    assert!(is_kept_out(client, &runtime).await);
}

async fn a_leader_that_is_replaced_writes_nothing(plane: &ControlPlane, client: &kube::Client) {
    plane.create(objects::node("n", "n", 1, 1)).await;
    let runtime =
        Runtime { leader_elect_resource_name: "replaced".into(), ..lasting(LockKind::Leases) };
    let leader = win(client, &runtime).await;
    let lease = LEASE.replace("cluster-autoscaler", "replaced");
    plane.patch(&lease, json!({"spec": {"holderIdentity": "another"}})).await;
    timeout(PATIENCE, leader.lost()).await.expect("the loss to be noticed");
    let hold = Action::Mark { node: "n".into(), marking: Marking::Hold };
    assert!(matches!(perform(client, &hold, &leader.permit()).await, Outcome::Conflict { .. }));
    assert_eq!(plane.get("/api/v1/nodes/n").await.unwrap()["spec"]["unschedulable"], Value::Null);
    leader.release().await;
    assert_eq!(plane.get(&lease).await.unwrap()["spec"]["holderIdentity"], "another");
}

async fn a_leader_that_cannot_renew_stops(plane: &ControlPlane, client: &kube::Client) {
    let deadline = Span::secs(4);
    let runtime = Runtime {
        leader_elect_resource_name: "cut-off".into(),
        leader_elect_renew_deadline: deadline,
        ..lasting(LockKind::Leases)
    };
    let leader = win(client, &runtime).await;
    plane.stop_api_server();
    tokio::time::sleep(deadline.0).await;
    assert!(!leader.permit().is_valid());
}
