//! CapacityBuffers, CapacityQuotas, ProvisioningRequests and all-or-nothing groups, with only the
//! rights that docs/capacity.md names.

use plimsoll::config::parse_yaml;
use serde_json::{Value, json};
use testbed::{
    Fault, Group, Parts, Supply, With, World,
    cloud::GROUP_LABEL,
    devices, grant,
    objects::{NAMESPACE, items, name, pod, text},
    until_async, until_some,
};

use crate::PLIMSOLL;

const GROUP: &str = "autoscaling.x-k8s.io";
const BUFFERS: &str = "/apis/autoscaling.x-k8s.io/v1beta1/namespaces/work/capacitybuffers";
const QUOTAS: &str = "/apis/autoscaling.x-k8s.io/v1alpha1/capacityquotas";
const REQUESTS: &str = "/apis/autoscaling.x-k8s.io/v1/namespaces/work/provisioningrequests";
const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

const RIGHTS: &str = "
    core pods,nodes,namespaces,persistentvolumeclaims,persistentvolumes,replicationcontrollers list,watch
    apps,batch,policy,storage.k8s.io,resource.k8s.io * list,watch
    core nodes,configmaps get,update
    core events,configmaps,pods/eviction,pods/binding create
    core podtemplates,resourcequotas list,watch
    autoscaling.x-k8s.io capacitybuffers,capacityquotas,provisioningrequests get,list,watch
    autoscaling.x-k8s.io capacitybuffers/status,capacityquotas/status,provisioningrequests/status update";

async fn world(flags: &[&str]) -> Option<World> {
    world_of(Parts::Scheduler, flags).await
}

async fn world_of(parts: Parts, flags: &[&str]) -> Option<World> {
    let mut world = World::start(parts, PLIMSOLL).await?;
    grant(&world.plane, "autoscaler", None, RIGHTS).await;
    let identity = format!("--kubeconfig={}", world.plane.kubeconfig_for("autoscaler").display());
    world.daemon.hurried().args(flags).args([identity]);
    Some(world)
}

async fn install_crds(world: &World) {
    for crd in parse_yaml::<Vec<Value>>(include_str!("capacity-crds.yaml")).unwrap() {
        let (plural, version) = (text(&crd["plural"]), text(&crd["version"]));
        let properties = json!({
            "spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            "status": {"type": "object", "properties": crd["status"]},
        });
        let served = json!({
            "name": version, "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
        });
        let names = json!({"kind": crd["kind"], "plural": plural});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{GROUP}")},
            "spec": {"group": GROUP, "scope": crd["scope"], "names": names, "versions": [served]},
        });
        world.plane.create(definition).await;
        let path = format!("/apis/{GROUP}/{version}/{plural}");
        until_async("the CRD", async || world.plane.get(&path).await.is_some()).await;
    }
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let (version, namespace) = match kind {
        "CapacityBuffer" => ("v1beta1", Some(NAMESPACE)),
        "CapacityQuota" => ("v1alpha1", None),
        _ => ("v1", Some(NAMESPACE)),
    };
    let metadata = json!({"name": name, "namespace": namespace});
    json!({"apiVersion": format!("{GROUP}/{version}"), "kind": kind, "metadata": metadata, "spec": spec})
}

fn request(name: &str, class: &str, pod_sets: &[(&str, i32)]) -> Value {
    let set =
        |(name, count): &(&str, i32)| json!({"podTemplateRef": {"name": name}, "count": count});
    let pod_sets: Vec<_> = pod_sets.iter().map(set).collect();
    object(
        "ProvisioningRequest",
        name,
        json!({"provisioningClassName": class, "podSets": pod_sets}),
    )
}

fn template_of(pod: Value) -> Value {
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": pod["metadata"], "template": template})
}

fn pod_in(group: &str) -> Value {
    pod(group, 3000, 64).with(json!({"spec": {"nodeSelector": {GROUP_LABEL: group}}}))
}

/// Waits for a condition that reads, as `Type=Status: message`, with both of these in it.
async fn condition(world: &World, path: String, [verdict, words]: [&str; 2]) -> Value {
    let mut status = Value::Null;
    let has_it = async || {
        status = world.plane.get(&path).await.unwrap()["status"].take();
        items(&status["conditions"]).iter().any(|one| {
            verdict == format!("{}={}", text(&one["type"]), text(&one["status"]))
                && text(&one["message"]).contains(words)
        })
    };
    until_async(&format!("{verdict} ({words}) on {path}"), has_it).await;
    status
}

/// Stops the daemon, and asks its journal.
async fn why(world: &mut World, subject: &str) -> String {
    world.finish().await;
    let data = format!("--data-dir={}", world.daemon.data_dir().display());
    let answer = world.daemon.command(["why", subject, &data]).await;
    String::from_utf8([answer.stdout, answer.stderr].concat()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_buffer_is_kept_and_refilled_within_a_quota_whose_crds_came_late() {
    let flags = [
        "--capacity-buffer-controller-enabled",
        "--capacity-buffer-pod-injection-enabled",
        "--capacity-quotas-enabled",
    ];
    let Some(mut world) = world(&flags).await else { return };
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    world.daemon.start();
    world.plane.create(pod("first", 3000, 64)).await;
    world.running("first", 1).await;
    assert!(!world.daemon.log().contains("cannot follow"), "{}", world.daemon.log());

    install_crds(&world).await;
    let selector = json!({"matchLabels": {GROUP_LABEL: "general"}});
    let limits = json!({"resources": {"cpu": 12, "memory": "1Ti"}});
    let bad_term = json!({"matchExpressions": [{"key": "pool", "operator": "In"}]});
    let chunk = json!({"podTemplateRef": {"name": "chunk"}});
    for (kind, name, spec) in [
        ("CapacityQuota", "cap", json!({"selector": selector, "limits": limits})),
        (
            "CapacityQuota",
            "bad",
            json!({"selector": bad_term, "limits": {"resources": {"nodes": 0}}}),
        ),
        ("CapacityBuffer", "bad", chunk.clone().with(json!({"limits": {"cpu": "lots"}}))),
        (
            "CapacityBuffer",
            "theirs",
            chunk.clone().with(json!({"replicas": 9, "provisioningStrategy": "other"})),
        ),
        ("CapacityBuffer", "spare", chunk.with(json!({"replicas": 1}))),
    ] {
        world.plane.create(object(kind, name, spec)).await;
    }
    let spare = || format!("{BUFFERS}/spare");
    condition(&world, format!("{QUOTAS}/bad"), ["Valid=False", "\"pool\""]).await;
    condition(&world, format!("{BUFFERS}/bad"), ["ReadyForProvisioning=False", "limits.cpu"]).await;
    condition(&world, spare(), ["ReadyForProvisioning=False", "no PodTemplate chunk"]).await;
    world.plane.create(template_of(pod("chunk", 3000, 64))).await;
    let status = condition(&world, spare(), ["Provisioning=True", ""]).await;
    assert_eq!(
        (&status["replicas"], &status["podTemplateRef"]["name"]),
        (&json!(1), &json!("chunk"))
    );

    // Each pod takes the buffer's room, which is bought again until the quota forbids it.
    for (name, nodes) in [("second", 2), ("third", 3)] {
        world.daemon.until("the buffer's node", || world.kubelet.nodes().len() == nodes).await;
        world.plane.create(pod(name, 3000, 64)).await;
        world.running(name, 1).await;
    }
    condition(&world, spare(), ["Provisioning=False", "CapacityQuota cap's limit of 12 cpu"]).await;
    let used = json!({"cpu": "12", "memory": "48Gi"});
    let cap = async || world.plane.get(&format!("{QUOTAS}/cap")).await.unwrap();
    until_async("the quota's use", async || cap().await["status"]["used"]["resources"] == used)
        .await;
    assert_eq!(world.plane.get(&format!("{BUFFERS}/theirs")).await.unwrap()["status"], Value::Null);

    for name in ["second", "third"] {
        world.plane.delete(&format!("/api/v1/namespaces/work/pods/{name}")).await;
    }
    world
        .daemon
        .until("one of the two empty nodes to go", || world.cloud.removed().len() == 1)
        .await;
    let answer = why(&mut world, "capacitybuffer/work/spare").await;
    assert!(answer.contains("CapacityBuffer work/spare asks for 1 chunk."), "{answer}");
    assert_eq!((world.cloud.orders().len(), world.cloud.target("general")), (3, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_gets_all_its_machines_or_none_across_a_crash() {
    let flags = [
        "--enable-provisioning-requests",
        "--provisioning-request-initial-backoff-time=1h",
        "--provisioning-request-max-backoff-time=1h",
        "--scale-down-unneeded-time=1h",
    ];
    let Some(mut world) = world(&flags).await else { return };
    world.cloud.offer(Group::new("good", 4, 16, 0.2));
    world.cloud.offer(Group { supply: Supply::OutOfQuota, ..Group::new("dry", 4, 16, 0.2) });
    install_crds(&world).await;
    for group in ["good", "dry"] {
        world.plane.create(template_of(pod_in(group))).await;
    }
    world.plane.create(request("empty", ATOMIC, &[("good", 0)])).await;
    world.plane.create(request("half", ATOMIC, &[("good", 2), ("dry", 2)])).await;

    // The cloud takes one part of the order, and the daemon dies without hearing so.
    world.cloud.fail("NodeGroupIncreaseSize", Fault::Silent);
    world.daemon.start();
    world.daemon.until("the order", || world.cloud.orders().len() == 2).await;
    world.daemon.kill();
    world.daemon.start();
    condition(&world, format!("{REQUESTS}/empty"), ["Failed=True", "podSets[0]"]).await;
    condition(&world, format!("{REQUESTS}/half"), ["Provisioned=False", "dry is backed off"]).await;
    let size = |world: &World| world.cloud.target("good") + world.cloud.target("dry");
    world.daemon.until("the order to be given back", || size(&world) == 0).await;
    assert_eq!(world.cloud.orders().len(), 2);

    // As Kueue does it: the request, and once that is provisioned, pods that name it.
    world.plane.create(request("job", ATOMIC, &[("good", 2)])).await;
    condition(&world, format!("{REQUESTS}/job"), ["Provisioned=True", ""]).await;
    let check = request("check", "check-capacity.autoscaling.x-k8s.io", &[("good", 1)]);
    world.plane.create(check.with(json!({"spec": {"parameters": {"noRetry": "true"}}}))).await;
    condition(&world, format!("{REQUESTS}/check"), ["Failed=True", "no ready node has room"]).await;
    let annotations = json!({"autoscaling.x-k8s.io/consume-provisioning-request": "job"});
    for name in ["good-0", "good-1", "good-2"] {
        let metadata = json!({"name": name, "annotations": annotations});
        world.plane.create(pod_in("good").with(json!({"metadata": metadata}))).await;
    }
    world.running("good", 2).await;
    let waits = || world.daemon.log().contains("is to use the room of ProvisioningRequest job");
    world.daemon.until("the third pod's reason", waits).await;

    let answer = why(&mut world, "provisioningrequest/work/half").await;
    for words in ["is tried again at", "plan: 2 x dry, 2 x good for ProvisioningRequest work/half"]
    {
        assert!(answer.contains(words), "{answer}");
    }
    // A group's target can lag behind its last removal, and the order then comes in two parts.
    let bought: u32 = world.cloud.orders()[2..].iter().map(|(_, machines)| machines).sum();
    assert_eq!((bought, size(&world)), (2, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_gets_the_devices_that_it_claims_once_it_may_be_answered() {
    // The controller manager makes each pod's claim from the template.
    let flags = ["--enable-provisioning-requests"];
    let Some(mut world) = world_of(Parts::Full, &flags).await else { return };
    world.cloud.offer(Group::new("gpu", 4, 16, 2.0));
    install_crds(&world).await;
    let first = world.cloud.add_machine("gpu").await;
    world.plane.create(devices::class("gpu", devices::DRIVER)).await;
    world.plane.create(devices::slice(&first, &first, devices::gpus(1, 40))).await;
    world.plane.create(devices::template("one", devices::wanting(json!({})))).await;
    let train = pod("train", 100, 64).with(devices::from_template("one"));
    world.plane.create(template_of(train.clone())).await;
    world.plane.create(request("job", ATOMIC, &[("train", 2)])).await;

    grant(&world.plane, "mute", None, RIGHTS.rsplit_once('\n').unwrap().0).await;
    let [mute, able] = ["mute", "autoscaler"].map(|user| world.plane.kubeconfig_for(user));
    world.daemon.args([format!("--kubeconfig={}", mute.display())]).start();
    let status = ["status", "--server", &world.daemon.api_url()];
    until_async("the warning", async || {
        let text = String::from_utf8(world.daemon.command(status).await.stdout).unwrap();
        text.contains("No ProvisioningRequest is served") && text.contains("gpu ")
    })
    .await;
    world.daemon.finish().await;
    assert_eq!(world.cloud.orders(), []);

    world.daemon.args([format!("--kubeconfig={}", able.display())]).start();
    let new_node = || world.kubelet.nodes().into_iter().find(|node| name(node) != first);
    let second = name(&until_some("a second node", new_node).await).to_owned();
    condition(&world, format!("{REQUESTS}/job"), ["Provisioned=False", ""]).await;
    world.plane.create(devices::slice(&second, &second, devices::gpus(1, 40))).await;
    condition(&world, format!("{REQUESTS}/job"), ["Provisioned=True", ""]).await;
    let annotations = json!({"autoscaling.x-k8s.io/consume-provisioning-request": "job"});
    for name in ["train-0", "train-1"] {
        let metadata = json!({"name": name, "annotations": annotations});
        world.plane.create(train.clone().with(json!({"metadata": metadata}))).await;
    }
    world.running("train", 2).await;
    world.finish().await;
    assert_eq!(world.cloud.target("gpu"), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_policy_makes_any_group_all_or_nothing() {
    let Some(mut world) = World::start(Parts::ApiServer, PLIMSOLL).await else { return };
    world.cloud.offer(Group { max: 3, ..Group::new("slice", 4, 16, 0.2) });
    let config = world.daemon.dir().join("policy.yaml");
    std::fs::write(&config, "policy: {node_pools: [{name: slice, all_or_nothing: true}]}").unwrap();
    world.daemon.hurried().args([format!("--config={}", config.display())]).start();
    world.plane.create_unschedulable(pod("train", 1000, 64)).await;
    world.running("train", 1).await;
    world.daemon.until("the whole group", || world.kubelet.nodes().len() == 3).await;
    testbed::stays("its empty nodes stay", crate::QUIET, || world.cloud.removed().is_empty()).await;
    world.plane.delete("/api/v1/namespaces/work/pods/train").await;
    world.daemon.until("the whole group to go", || world.cloud.target("slice") == 0).await;
    assert_eq!(world.cloud.orders(), [("slice".to_owned(), 3)]);
    world.finish().await;
}
