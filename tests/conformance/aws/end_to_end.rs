//! The daemon with a real control plane. The test plays the part of the instances' kubelets.

use std::collections::BTreeSet;

use serde_json::Value;
use testbed::{ControlPlane, Daemon, Kubelet, Parts, objects, until_async};

use super::{
    Fake, NO_CAPACITY,
    fake::{Account, ZONE},
    moto::{Moto, texts},
    resizing::deliver_before,
    with_moto::INTERRUPTION,
};
use crate::stub::busy_pod;

/// Its credentials are in a file, as on OKD, and every service is at `url`.
pub fn daemon(plane: &ControlPlane, url: &str) -> Daemon {
    let mut daemon = Daemon::new(env!("CARGO_BIN_EXE_plimsoll"));
    let credentials = daemon.dir().join("credentials");
    let text = "[default]\naws_access_key_id = AKIDEXAMPLE\naws_secret_access_key = dummy-secret\n";
    std::fs::write(&credentials, text).unwrap();
    daemon.cluster(plane).hurried().args(["--cloud-provider=aws"]);
    daemon.env("AWS_SHARED_CREDENTIALS_FILE", credentials).env("AWS_REGION", "eu-west-1");
    daemon.env("AWS_ENDPOINT_URL", url).env("AWS_EC2_METADATA_DISABLED", "true");
    daemon
}

pub fn node(instance: &str) -> Value {
    objects::node(instance, &format!("aws:///{ZONE}/{instance}"), 4, 16)
}

/// Gives each instance of `w` a node and takes the nodes of those that are gone, until `done`.
async fn run_until(
    moto: &Moto,
    kubelet: &Kubelet,
    what: &str,
    done: impl Fn(&BTreeSet<String>) -> bool,
) {
    until_async(what, async || {
        let instances: BTreeSet<_> = moto.instances("w").await.into_iter().collect();
        let nodes: BTreeSet<_> = kubelet.nodes().iter().map(|n| objects::name(n).into()).collect();
        for instance in instances.difference(&nodes) {
            kubelet.register(node(instance)).await;
        }
        for gone in nodes.difference(&instances) {
            kubelet.power_off(gone).await;
        }
        testbed::until("the nodes to match", || kubelet.nodes().len() == instances.len()).await;
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        done(&instances)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn against_moto_a_group_grows_survives_an_interruption_shrinks_and_gets_a_sibling() {
    let Some(moto) = Moto::start().await else { return };
    let Some(plane) = ControlPlane::start(Parts::Full).await else { return };
    let kubelet = Kubelet::start(&plane).await;
    moto.add_template("worker", "m5.xlarge", "").await;
    let more = "LaunchTemplate.LaunchTemplateName=worker LaunchTemplate.Version=$Latest \
        Tags.member.2.Key=plimsoll:blueprint Tags.member.2.Value=yes";
    moto.add_group("w", more).await;
    let queue = moto.add_queue().await;
    let mut daemon = daemon(&plane, &moto.url);
    daemon.args(["--node-group-auto-discovery=asg:tag=ours", "--cluster-name=blue"]);
    daemon.args([format!("--aws-interruption-queue={queue}")]).start();

    plane.create(objects::deployment(objects::pod("web", 3000, 1024), 3)).await;
    run_until(&moto, &kubelet, "three pods to run", |_| kubelet.running("web") == 3).await;
    let first = moto.instances("w").await;
    assert_eq!(first.len(), 3);

    // Delivery can repeat.
    for _ in 0..2 {
        moto.announce(&queue, INTERRUPTION, &first[1]).await;
    }
    let replaced = |now: &BTreeSet<_>| !now.contains(&first[1]) && kubelet.running("web") == 3;
    run_until(&moto, &kubelet, "the interrupted instance to be replaced", replaced).await;
    let second = moto.instances("w").await;
    assert!(second.contains(&first[0]) && second.contains(&first[2]), "{first:?} {second:?}");
    assert_eq!((second.len(), kubelet.evicted().len()), (3, 1));
    until_async("the queue to be emptied", async || moto.backlog(&queue).await == 0).await;

    plane.scale("web", 1).await;
    run_until(&moto, &kubelet, "the empty nodes to go", |now| now.len() == 1).await;
    assert_eq!(texts(&moto.describe("w").await, "DesiredCapacity"), ["1"]);
    assert_eq!((kubelet.running("web"), kubelet.evicted().len()), (1, 1));
    daemon.finish().await;

    a_pod_that_fits_no_group_gets_a_new_one(&mut daemon, &plane, &moto).await;
    kubelet.assert_no_harm();
    assert!(!daemon.log().contains("dummy-secret"));
}

async fn a_pod_that_fits_no_group_gets_a_new_one(
    daemon: &mut Daemon,
    plane: &ControlPlane,
    moto: &Moto,
) {
    let file = daemon.dir().join("config.yaml");
    let limits = "{enabled: true, max_cpu_cores: 64, max_memory_gb: 512}";
    std::fs::write(&file, format!("policy: {{cluster_autoscaling: {limits}}}")).unwrap();
    daemon.args([format!("--config={}", file.display())]).start();
    plane.create(objects::pod("large", 6000, 1024)).await;
    until_async("a created group to have an instance", async || {
        let ours =
            "Filters.member.1.Name=tag:plimsoll:cluster Filters.member.1.Values.member.1=blue";
        let created = moto.call("autoscaling", "DescribeAutoScalingGroups", ours).await;
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        texts(&created, "DesiredCapacity") == ["1"]
    })
    .await;
    daemon.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_failed_order_falls_over_at_no_cost_to_busy_nodes_and_a_hook_waits_for_a_drain() {
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    let kubelet = Kubelet::start(&plane).await;
    let (fake, elsewhere) = (Fake::sized(4).await, Fake::start(Account::default()).await);
    let busy = fake.with(|account| {
        account.add("spare", 0);
        account.group("w").failure = Some(NO_CAPACITY);
        account.group("w").live()
    });
    for instance in &busy {
        kubelet.register(node(instance)).await;
        plane.create(busy_pod(instance)).await;
    }
    for n in 0..4 {
        plane.create_unschedulable(objects::pod(&format!("new-{n}"), 3000, 1024)).await;
    }
    // An endpoint for one service wins over the one for all.
    let mut daemon = daemon(&plane, &elsewhere.url);
    daemon.env("AWS_ENDPOINT_URL_AUTO_SCALING", &fake.url).env("AWS_ENDPOINT_URL_EC2", &fake.url);
    let file = fake.file("config.yaml", "prices: {machines: {w: 1, spare: 2}}");
    daemon.args([&format!("--config={}", file.display()), "--nodes=0:8:w", "--nodes=0:8:spare"]);
    daemon.env("AWS_ENDPOINT_URL_SQS", &fake.url);
    daemon.args([format!("--aws-interruption-queue={}/1/events", fake.url)]).start();

    let desired = |name| fake.with(|account| account.group(name).desired);
    daemon.until("the order", || desired("w") == 8).await;
    fake.with(|account| {
        account.settle();
        deliver_before(account, "SetDesiredCapacity");
    });
    daemon.until("the order to move", || (desired("w"), desired("spare")) == (4, 4)).await;
    let is_unprotected =
        |account: &mut Account| account.group("w").instances.iter().all(|i| !i.protected);
    daemon.until("the protection to be lifted", || fake.with(is_unprotected)).await;
    fake.with(|account| {
        assert_eq!(account.group("w").instances.len(), 8, "the late instances came");
        assert_eq!(account.group("w").live(), busy);
    });

    daemon.until("the withdrawal to end", || daemon.log().contains("from 8 to 4: done")).await;
    fake.with(|account| account.calls.clear());
    let has_looked = |account: &mut Account| account.count("DescribeAutoScalingGroups") >= 2;
    daemon.until("the group to be seen at rest", || fake.with(has_looked)).await;

    // An instance refresh takes a busy instance, and a hook holds it.
    fake.with(|account| {
        account.group("w").terminate_hook = Some("drain");
        account.group("w").instances[0].stage = "Terminating:Wait";
        account.queue.announce_hook(&busy[0], "drain");
    });
    let is_released =
        |account: &mut Account| account.group("w").instances[0].stage == "Terminating";
    daemon.until("the hook to be completed", || fake.with(is_released)).await;
    assert_eq!(kubelet.evicted().len(), 1);
    assert_eq!((desired("w"), desired("spare")), (4, 4), "AWS brings the replacement");
    assert_eq!(elsewhere.with(|account| account.calls.len()), 0);
    daemon.finish().await;
}
