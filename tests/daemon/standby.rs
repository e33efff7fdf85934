//! Replicas as real processes, with a real control plane and real NATS servers.

use std::{fs, time::Duration};

use plimsoll::{
    event::{Action, Event, Record},
    journal::Reader,
};
use serde_json::{Value, json};
use testbed::{
    Daemon, Fault, Group, Nats, Parts, Supply, With, World, objects::pod, stays, until_async,
};

use crate::support::{give_file, header, journal, leads, logged, lone_daemon, messages, published};

const KEY: &str = "a secret of sufficient length";
const ORDER: &str = "NodeGroupIncreaseSize";
const DELAY_DELETION: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/test";

/// Not yet started. Its lease is so long that no slow machine can take it away.
fn replica(world: &World, servers: &[Nats]) -> Daemon {
    let mut daemon = Daemon::new(crate::PLIMSOLL);
    daemon.cluster(&world.plane).cloud(&world.cloud).args([
        "--leader-elect=true",
        "--leader-elect-lease-duration=10m",
        "--leader-elect-renew-deadline=9m",
        "--leader-elect-retry-period=500ms",
        "--scan-interval=500ms",
        "--scale-down-unneeded-time=1s",
        "--scale-down-delay-after-add=0s",
        "--node-delete-delay-after-taint=0s",
        "--node-deletion-delay-timeout=10m",
    ]);
    if !servers.is_empty() {
        let urls: Vec<_> = servers.iter().map(Nats::url).collect();
        daemon.args([format!("--nats-url={}", urls.join(","))]);
        daemon.args([format!("--nats-replicas={}", servers.len())]);
        give_file(&mut daemon, "nats-signing-key", KEY);
    }
    daemon
}

/// `kill -9`, and then cuts the wait for the dead leader's lease short.
async fn crash(world: &World, leader: &mut Daemon) {
    leader.kill();
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler";
    world.plane.patch(lease, json!({"spec": {"leaseDurationSeconds": 1}})).await;
}

async fn follows(daemon: &Daemon, epoch: u64) {
    logged(daemon, &format!("in epoch {epoch}, from record")).await;
    assert_eq!(daemon.metric("plimsoll_leader").await, Some(0.0));
    assert_eq!(daemon.health().await, Some(200));
}

async fn runs(world: &World, leader: &Daemon, app: &str) {
    leader.until(app, || world.kubelet.running(app) == 1).await;
}

fn orders(world: &World) -> Vec<String> {
    world.cloud.orders().iter().map(|(group, count)| format!("{group}+{count}")).collect()
}

/// In which leader's time, counted from 1, each such event was journalled.
fn epochs_of(records: &[Record], wanted: impl Fn(&Event) -> bool) -> Vec<usize> {
    let terms = records.split(|record| matches!(record.event, Event::Started { .. })).enumerate();
    let found = terms.flat_map(|(epoch, term)| term.iter().map(move |record| (epoch, record)));
    found.filter(|(_, record)| wanted(&record.event)).map(|(epoch, _)| epoch).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_inherits_backoffs_and_an_open_order_though_a_nats_server_dies() {
    let Some(mut servers) = Nats::cluster().await else { return };
    let Some(world) = World::start(Parts::Scheduler, crate::PLIMSOLL).await else { return };
    world.cloud.offer(Group { supply: Supply::Refused, ..Group::new("cheap", 2, 8, 0.1) });
    world.cloud.offer(Group::new("dear", 2, 8, 0.2));
    let (mut first, mut second) = (replica(&world, &servers), replica(&world, &servers));
    leads(first.start()).await;
    published(&first).await;
    let client = async_nats::connect(servers[0].url()).await.unwrap();
    let stream = async_nats::jetstream::new(client).get_stream("plimsoll_default").await.unwrap();
    let info = stream.cached_info();
    assert_eq!(info.config.num_replicas, 3);
    let holder = info.cluster.as_ref().and_then(|cluster| cluster.leader.clone()).unwrap();
    servers.iter_mut().find(|server| format!("n{}", server.port()) == holder).unwrap().stop();

    world.cloud.fail_always(ORDER, Some("dear"), Fault::Silent);
    world.plane.create(pod("first", 1500, 64)).await;
    first.until("the unanswered order", || world.cloud.target("dear") == 1).await;
    published(&first).await;
    follows(second.start(), 1).await;
    crash(&world, &mut first).await;
    world.cloud.heal();

    leads(&second).await;
    world.plane.create(pod("second", 1500, 64)).await;
    runs(&world, &second, "first").await;
    runs(&world, &second, "second").await;
    published(&second).await;
    second.finish().await;
    assert_eq!(orders(&world), ["cheap+1", "dear+1", "dear+1"]);
    let is_order = |event: &Event| matches!(event, Event::Intent { action: Action::Grow { .. } });
    assert_eq!(epochs_of(&journal(&second), is_order), [1, 1, 2]);
    world.kubelet.assert_no_harm();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_finishes_the_drain_that_the_leader_began() {
    let Some(servers) = Nats::cluster().await else { return };
    let Some(world) = World::start(Parts::Scheduler, crate::PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("small", 4, 8, 0.1));
    let (busy, idle) =
        (world.cloud.add_machine("small").await, world.cloud.add_machine("small").await);
    let on = |node: &str| json!({"spec": {"nodeName": node}});
    let movable = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"});
    world.plane.create(pod("anchor", 3000, 64).with(on(&busy))).await;
    let guest = pod("guest", 100, 64).with(json!({"metadata": {"annotations": movable}}));
    world.plane.create(guest.with(on(&idle))).await;
    let path = format!("/api/v1/nodes/{idle}");
    let delay = |value: Value| json!({"metadata": {"annotations": {DELAY_DELETION: value}}});
    world.plane.patch(&path, delay("true".into())).await;

    let (mut first, mut second) = (replica(&world, &servers), replica(&world, &servers));
    leads(first.args(["--nats-payload=json"]).start()).await;
    follows(second.start(), 1).await;
    first.until("the eviction", || world.kubelet.evicted() == ["guest"]).await;
    published(&first).await;
    crash(&world, &mut first).await;

    leads(&second).await;
    assert_eq!((world.kubelet.fenced(), world.cloud.removed()), (vec![idle.clone()], vec![]));
    world.plane.patch(&path, delay(Value::Null)).await;
    second.until("the node to go", || world.kubelet.node(&idle).is_none()).await;
    second.finish().await;
    assert_eq!((world.cloud.removed(), world.cloud.machines("small")), (vec![idle], vec![busy]));
    let records = journal(&second);
    assert_eq!(epochs_of(&records, |event| matches!(event, Event::DisruptionProposed { .. })), [1]);
    let is_removal =
        |event: &Event| matches!(event, Event::Intent { action: Action::Remove { .. } });
    assert_eq!(epochs_of(&records, is_removal), [2]);
    world.kubelet.assert_no_harm();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_frozen_past_its_lease_wakes_to_do_nothing_and_sets_its_tail_aside() {
    let Some(mut servers) = Nats::start().await.map(|nats| vec![nats]) else { return };
    let Some(world) = World::start(Parts::Scheduler, crate::PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("small", 2, 8, 0.1));
    let (mut old, mut new) = (replica(&world, &servers), replica(&world, &servers));
    old.args(["--leader-elect-lease-duration=25s", "--leader-elect-renew-deadline=24s"]);
    leads(old.start()).await;
    follows(new.start(), 1).await;

    // What it journals while the broker is away is the tail that nobody else gets.
    servers[0].stop();
    let lag = async || old.metric("plimsoll_bus_lag_records").await;
    until_async("an unpublished tail", async || lag().await > Some(3.0)).await;
    old.signal("STOP");
    servers[0].restart().await;
    leads(&new).await;
    published(&new).await;

    // With both frozen, the pod is the old leader's to act on if it ever would.
    new.signal("STOP");
    world.plane.create(pod("late", 1500, 64)).await;
    old.signal("CONT");
    assert_eq!(old.wait().await.code(), Some(1));
    assert_eq!(orders(&world), [""; 0]);
    new.signal("CONT");
    runs(&world, &new, "late").await;
    assert_eq!(orders(&world), ["small+1"]);

    follows(old.start(), 2).await;
    old.finish().await;
    new.finish().await;
    let names = fs::read_dir(old.data_dir()).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().starts_with("forked-")).count(), 1);
    let [followed, led] = [&old, &new].map(|daemon| Reader::open(&daemon.data_dir()).unwrap());
    assert!(led.contains(&followed.head()).unwrap());
    let client = async_nats::connect(servers[0].url()).await.unwrap();
    let messages = messages(&client, "plimsoll_default").await;
    assert!(messages.iter().map(|message| header(message, "Plimsoll-Term")).is_sorted());
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_stream_that_it_can_trust_a_standby_starts_from_what_it_observes() {
    let Some(servers) = Nats::start().await.map(|nats| vec![nats]) else { return };
    let Some(world) = World::start(Parts::Scheduler, crate::PLIMSOLL).await else { return };
    world.cloud.offer(Group { supply: Supply::NeverJoins, ..Group::new("small", 2, 8, 0.1) });
    let mut leader = replica(&world, &servers);
    leads(leader.start()).await;
    world.plane.create(pod("web", 1500, 64)).await;
    leader.until("the order", || world.cloud.target("small") == 1).await;

    let (mut other_key, without_nats) = (replica(&world, &servers), replica(&world, &[]));
    give_file(&mut other_key, "nats-signing-key", "another secret, just as long");
    for (mut standby, sign) in [(other_key, "did not sign"), (without_nats, "standing by")] {
        logged(standby.start(), sign).await;
        assert_eq!(standby.metric("plimsoll_leader").await, Some(0.0));
        leader.finish().await;
        leads(&standby).await;
        let synced = async || standby.metric("plimsoll_synced").await == Some(2.0);
        until_async("a whole view", synced).await;
        stays("one order", Duration::from_secs(2), || orders(&world) == ["small+1"]).await;
        let is_start = |event: &Event| matches!(event, Event::Configured { .. });
        assert_eq!(epochs_of(&journal(&leader), is_start), [1], "a history of its own");
        leader = standby;
    }
    leader.finish().await;
}

/// Neither takes the lock here, so only the broker stands in the first one's way.
#[tokio::test(flavor = "multi_thread")]
async fn the_stream_refuses_a_leader_that_does_not_know_that_it_is_deposed() {
    let Some(nats) = Nats::start().await else { return };
    let ((mut old, _cloud), (mut new, _other)) = (lone_daemon().await, lone_daemon().await);
    for daemon in [&mut old, &mut new] {
        daemon.args([format!("--nats-url={}", nats.url()), "--scan-interval=100ms".into()]);
        give_file(daemon, "nats-signing-key", KEY);
    }
    published(old.start()).await;
    old.signal("STOP");
    published(new.start()).await;
    old.signal("CONT");
    logged(&old, "a later leader is writing").await;
    old.finish().await;
    published(&new).await;
    new.finish().await;

    let client = async_nats::connect(nats.url()).await.unwrap();
    let messages = messages(&client, "plimsoll_default").await;
    let mut terms: Vec<_> =
        messages.iter().map(|message| header(message, "Plimsoll-Term")).collect();
    terms.dedup();
    assert_eq!(terms.len(), 2);
}
