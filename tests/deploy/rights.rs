//! The daemon under a ServiceAccount's own token, through a scale-up and a drain.

use std::{fs, path::Path};

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use testbed::{
    ControlPlane, Group, Parts, World,
    objects::{deployment, fields, items, pod, text},
    require, until, until_async,
};

use crate::{PLIMSOLL, chart::CHART, command, run_against, saved};

const SYSTEM: &str = "/api/v1/namespaces/kube-system";

const QUICK: [&str; 4] = [
    "--scan-interval=1s",
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=1s",
    "--node-delete-delay-after-taint=1s",
];

#[tokio::test(flavor = "multi_thread")]
async fn the_charts_arguments_and_rights_are_enough() {
    let Some((mut world, home)) = one_node_world().await else { return };
    let values = json!({
        "cloudProvider": "externalgrpc",
        "cloudConfig": fs::read_to_string(world.cloud.config()).unwrap(),
        "extraArgs": {"expander": "priority", "max-drain-parallelism": 2},
        "expanderPriorities": {"10": [".*"]},
        "customArgs": QUICK,
        "policy": {
            "cluster_limits": {"cpu": {"max_cores": 12}},
            "availability": {"allow_single_node": true},
        },
    });
    let values = saved(".json", &values.to_string());
    let install =
        ["install", "plimsoll", CHART, "-n=kube-system", "-f", values.path().to_str().unwrap()];
    run_against(&world.plane, "helm", &install).await;
    until("the chart's pod", || !world.kubelet.pods_on(&home).is_empty()).await;

    let pod = world.kubelet.pods_on(&home).remove(0);
    let (container, root) = (&pod["spec"]["containers"][0], world.daemon.dir().join("root"));
    mount(&world.plane, &pod["spec"], &root).await;
    let arguments = items(&container["args"]).iter().skip(1).map(text);
    let moved = format!("={}/", root.display());
    world.daemon.args(arguments.map(|argument| argument.replace("=/", &moved)));
    for variable in items(&container["env"]) {
        let field = text(&variable["valueFrom"]["fieldRef"]["fieldPath"]).replace('.', "/");
        world.daemon.env(text(&variable["name"]), text(pod.pointer(&format!("/{field}")).unwrap()));
    }

    scale_up_and_drain(&mut world, text(&pod["spec"]["serviceAccountName"])).await;
    assert_eq!(world.cloud.machines("small"), [home], "its own node stays");
    assert!(world.daemon.log().contains("pod pinner is available"));
}

#[tokio::test(flavor = "multi_thread")]
async fn cluster_autoscalers_own_rights_are_enough() {
    let Some((mut world, _)) = one_node_world().await else { return };
    let apply = ["apply", "-f", "tests/deploy/cluster-autoscaler-rbac.yaml"];
    run_against(&world.plane, "kubectl", &apply).await;
    let upstream = ["--logtostderr=true", "--stderrthreshold=info", "--v=4"];
    let policy = saved(".yaml", "policy: {availability: {allow_single_node: true}}");
    world.daemon.args(upstream).args(QUICK).args([format!("--config={}", policy.path().display())]);
    scale_up_and_drain(&mut world, "cluster-autoscaler").await;
}

async fn one_node_world() -> Option<(World, String)> {
    require(&["helm", "kubectl"]).then_some(())?;
    let world = World::start(Parts::Full, PLIMSOLL).await?;
    world.cloud.offer(Group::new("small", 4, 16, 1.0));
    let node = world.cloud.add_machine("small").await;
    Some((world, node))
}

/// Writes the pod's ConfigMaps and Secrets under `root`, as a kubelet would mount them.
async fn mount(plane: &ControlPlane, spec: &Value, root: &Path) {
    for mount in items(&spec["containers"][0]["volumeMounts"]) {
        let directory = root.join(text(&mount["mountPath"]).trim_start_matches('/'));
        fs::create_dir_all(&directory).unwrap();
        let volume = items(&spec["volumes"]).iter().find(|it| it["name"] == mount["name"]).unwrap();
        if let Some(name) = volume["configMap"]["name"].as_str() {
            let map = plane.get(&format!("{SYSTEM}/configmaps/{name}")).await.unwrap();
            for (key, value) in fields(&map["data"]) {
                fs::write(directory.join(key), text(value)).unwrap();
            }
        } else if let Some(name) = volume["secret"]["secretName"].as_str() {
            let secret = plane.get(&format!("{SYSTEM}/secrets/{name}")).await.unwrap();
            for (key, value) in serde_json::from_value::<Secret>(secret).unwrap().data.unwrap() {
                fs::write(directory.join(key), value.0).unwrap();
            }
        }
    }
}

async fn kubeconfig_of(plane: &ControlPlane, account: &str) -> String {
    let path = format!("{SYSTEM}/serviceaccounts/{account}/token");
    let request =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
    let issued = plane.request("POST", &path, Some(request)).await.unwrap();
    let mut kubeconfig: Value =
        serde_json::from_slice(&fs::read(plane.kubeconfig()).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] = json!({"token": issued["status"]["token"]});
    kubeconfig.to_string()
}

/// By the API server's own count. Every other client is an administrator.
async fn forbidden_requests(plane: &ControlPlane) -> u64 {
    let request = http::Request::get("/metrics").body(vec![]).unwrap();
    let metrics = plane.client().request_text(request).await.unwrap();
    let counts =
        metrics.lines().filter_map(|line| line.strip_prefix("authorization_attempts_total"));
    let refused = counts.filter(|line| !line.contains("allowed"));
    refused.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

async fn scale_up_and_drain(world: &mut World, account: &str) {
    let kubeconfig = saved(".json", &kubeconfig_of(&world.plane, account).await);
    let identity = format!("--kubeconfig={}", kubeconfig.path().display());
    let before = forbidden_requests(&world.plane).await;
    // A starved API server must not cost the daemon its lease.
    let patient = ["--leader-elect-lease-duration=5m", "--leader-elect-renew-deadline=4m"];
    world.daemon.without("--leader-elect").args(patient).args([&identity]).start();

    // Each node has room for one heavy pod and one light one, so two light ones must be evicted.
    world.plane.create(deployment(pod("heavy", 3000, 512), 3)).await;
    world.running("heavy", 3).await;
    world.plane.create(deployment(pod("light", 600, 512), 3)).await;
    world.running("light", 3).await;
    assert_eq!(world.cloud.machines("small").len(), 3);
    world.plane.scale("heavy", 0).await;
    world.daemon.until("one node", || world.cloud.machines("small").len() == 1).await;
    world.running("light", 3).await;
    let evicted = world.kubelet.evicted();
    assert!(evicted.len() >= 2 && evicted.iter().all(|pod| pod.contains("light")), "{evicted:?}");

    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler";
    assert!(world.plane.get(lease).await.is_some());
    let status = format!("{SYSTEM}/configmaps/cluster-autoscaler-status");
    until_async("the status", async || world.plane.get(&status).await.is_some()).await;
    let events = "/api/v1/events?fieldSelector=reason=TriggeredScaleUp";
    until_async("an Event", async || !world.plane.list(events).await.is_empty()).await;
    world.finish().await;
    assert_eq!(forbidden_requests(&world.plane).await, before, "{}", world.daemon.log());

    // The count can rise, and the token is not an administrator's.
    let secrets = command("kubectl", &["get", "--raw", "/api/v1/secrets", &identity]).output();
    assert!(!secrets.unwrap().status.success());
    assert!(forbidden_requests(&world.plane).await > before);
}
