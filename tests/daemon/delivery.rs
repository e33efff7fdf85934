//! How records reach the actors: through a real nats-server, from the journal, or in process.

use std::{fs, time::Duration};

use async_nats::{Client, HeaderMap, Message};
use futures::StreamExt;
use plimsoll::{
    event::{Action, Actor, Event, Record},
    journal::Head,
    model::Timestamp,
};
use testbed::{Daemon, Group, Nats, Parts, World, objects::pod, until_async};
use tokio::time::timeout;

use crate::{
    large_cluster,
    support::{daemon_at, give_file, header, journal, leads, lone_daemon, messages},
};

/// Counts of records, from one scrape.
#[derive(Clone, Copy, Debug)]
struct Counts {
    journalled: u64,
    nats: u64,
    journal: u64,
    process: u64,
}

async fn counts(daemon: &Daemon) -> Counts {
    assert!(daemon.is_running(), "the daemon has exited");
    let metrics = daemon.metrics().await;
    let read = |series: &str| {
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.map_or(0, |value| value.parse().unwrap())
    };
    let from = |source| read(&format!("plimsoll_bus_deliveries_total{{source=\"{source}\"}}"));
    Counts {
        journalled: read("plimsoll_journal_sequence"),
        nats: from("nats"),
        journal: from("journal"),
        process: from("process"),
    }
}

/// Waits until the actors have every record, and the condition holds.
async fn delivered(daemon: &Daemon, what: &str, holds: impl Fn(Counts) -> bool) -> Counts {
    let mut found = None;
    until_async(what, async || {
        let now = *found.insert(counts(daemon).await);
        now.nats + now.journal + now.process == now.journalled && holds(now)
    })
    .await;
    found.unwrap()
}

/// Rewrites the configuration file, which makes one `configured` record, and returns whether that
/// came through NATS.
async fn reload(daemon: &Daemon, more: &str) -> bool {
    let before = delivered(daemon, "a first record", |now| now.journalled > 0).await;
    let text = format!("max_nodes_total: {}\n{more}", before.journalled);
    fs::write(daemon.dir().join("config"), text).unwrap();
    daemon.signal("HUP");
    let after = delivered(daemon, "the reload", |now| now.journalled > before.journalled).await;
    after.journal == before.journal
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_broker_every_record_is_delivered_in_process() {
    let (mut daemon, _cloud) = lone_daemon().await;
    daemon.args(["--scan-interval=100ms"]).start();
    let counts = delivered(&daemon, "some ticks", |now| now.journalled > 5).await;
    assert_eq!(counts.process, counts.journalled);
    daemon.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cold_start_of_a_large_cluster_comes_through_nats() {
    let Some(nats) = Nats::start().await else { return };
    let (mut daemon, _cloud) = daemon_at(large_cluster::serve().await).await;
    daemon.args([format!("--nats-url={}", nats.url())]).start();
    let has_pods = |now: Counts| now.journalled > large_cluster::PODS as u64;
    delivered(&daemon, "the pods", has_pods).await;
    let is_synced = async || daemon.metric("plimsoll_synced").await == Some(2.0);
    until_async("cluster and cloud to be read", is_synced).await;
    let counts = delivered(&daemon, "the rest", has_pods).await;
    assert!(counts.nats * 100 >= counts.journalled * 99, "{counts:?}");
    daemon.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn either_payload_comes_through_nats_in_chunks_signed_or_not() {
    for (payload, is_signed) in
        [("msgpack", false), ("msgpack", true), ("json", false), ("json", true)]
    {
        let Some(nats) = Nats::with_config("max_payload: 1500").await else { return };
        let (mut daemon, _cloud) = lone_daemon().await;
        give_file(&mut daemon, "config", "{}");
        if is_signed {
            give_file(&mut daemon, "nats-signing-key", "a secret of sufficient length");
        }
        daemon.args([format!("--nats-url={}", nats.url()), format!("--nats-payload={payload}")]);
        leads(daemon.args(["--scan-interval=1h"]).start()).await;
        // With `cluster_lost` delivered, only reloads make records.
        delivered(&daemon, "the first records", |now| now.journalled == 3).await;
        let what = format!("{payload} (signed: {is_signed}) to come through NATS");
        until_async(&what, async || reload(&daemon, "").await).await;
        daemon.finish().await;

        let client = async_nats::connect(nats.url()).await.unwrap();
        let last = messages(&client, "plimsoll_default").await.pop().unwrap();
        assert_eq!(last.subject.as_str(), "plimsoll.default.daemon.configured");
        assert!(header(&last, "Plimsoll-Chunk").is_some());
        assert_eq!(header(&last, "Plimsoll-Signature").is_some(), is_signed);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_whose_messages_are_too_small_gets_none() {
    let Some(nats) = Nats::with_config("max_payload: 1024").await else { return };
    let (mut daemon, _cloud) = lone_daemon().await;
    daemon.args([format!("--nats-url={}", nats.url())]).start();
    crate::support::logged(&daemon, "max_payload is 1024 bytes, and must be at least 1280").await;
    daemon.finish().await;
    let client = async_nats::connect(nats.url()).await.unwrap();
    assert_eq!(messages(&client, "plimsoll_default").await.len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn scaling_goes_on_from_the_journal_and_returns_to_nats() {
    let Some(mut nats) = Nats::start().await else { return };
    let Some(mut world) = World::start(Parts::Scheduler, crate::PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("small", 2, 8, 0.1));
    world.daemon.args([format!("--nats-url={}", nats.url()), "--scan-interval=100ms".into()]);
    world.daemon.start();
    let daemon = &world.daemon;
    let scale_up = async |app| {
        world.plane.create(pod(app, 1500, 64)).await;
        world.running(app, 1).await;
    };
    // Ticks come faster than the broker is given to answer. If every commit waited for it, the
    // actors would never have them all.
    let scale_up_without_nats = async |app| {
        let start = counts(daemon).await;
        let before = delivered(daemon, "the fallback", |now| now.journal > start.journal).await;
        scale_up(app).await;
        let after = delivered(daemon, "no commit to wait", |_| true).await;
        assert_eq!(after.nats, before.nats, "{app}");
        after
    };

    scale_up("healthy").await;
    delivered(daemon, "deliveries by NATS", |now| now.nats > 0).await;
    nats.signal("STOP");
    let frozen = scale_up_without_nats("frozen").await;
    nats.signal("CONT");
    delivered(daemon, "the return after a freeze", |now| now.nats > frozen.nats).await;

    nats.stop();
    let stopped = scale_up_without_nats("stopped").await;
    nats.restart().await;
    delivered(daemon, "the return after a restart", |now| now.nats > stopped.nats).await;
    scale_up("again").await;
    assert_eq!(world.cloud.target("small"), 4);
    world.finish().await;
}

/// An order for machines, chained on to a genuine record as the daemon itself would chain it.
fn forge_after(genuine: &Message) -> (HeaderMap, Vec<u8>) {
    let old = genuine.headers.as_ref().unwrap();
    let text = |name| old.get(name).unwrap().as_str();
    let mut head = Head {
        journal: text("Plimsoll-Journal").into(),
        epoch: text("Plimsoll-Epoch").parse().unwrap(),
        seq: text("Plimsoll-Seq").parse().unwrap(),
        hash: text("Plimsoll-Hash").parse().unwrap(),
    };
    let record = Record {
        seq: head.seq + 1,
        at: Timestamp(text("Plimsoll-Term").parse().unwrap()),
        actor: Actor::NodegroupManager,
        basis: None,
        event: Action::Grow { group: "small".into(), from: 0, to: 5 }.into(),
    };
    let envelope = head.seal(&[record]).remove(0);
    let mut headers = HeaderMap::new();
    for name in ["Plimsoll-Format", "Plimsoll-Journal", "Plimsoll-Epoch", "Plimsoll-Term"] {
        headers.insert(name, text(name));
    }
    headers.insert("Plimsoll-Seq", envelope.seq.to_string());
    headers.insert("Plimsoll-Hash", envelope.hash.to_string());
    headers.insert("Content-Type", "application/msgpack");
    (headers, envelope.body)
}

/// Keeps offering a successor to the newest `configured` record.
async fn keep_forging(client: Client, mut configured: async_nats::Subscriber) {
    let mut forged = forge_after(&configured.next().await.unwrap());
    loop {
        if let Ok(genuine) = timeout(Duration::from_millis(20), configured.next()).await {
            forged = forge_after(&genuine.unwrap());
        }
        let (headers, payload) = forged.clone();
        let subject = "plimsoll.default.nodegroup_manager.intent";
        client.publish_with_headers(subject, headers, payload.into()).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_well_chained_forgery_does_not_take_the_place_of_a_lost_record() {
    // The daemon never gets its ticks back, so the forgery is all that comes while it waits.
    let users = r#"authorization { users: [
        {user: daemon, password: a,
         permissions: {subscribe: {deny: "plimsoll.default.daemon.tick"}}},
        {user: stranger, password: b},
    ]}"#;
    let Some(nats) = Nats::with_config(users).await else { return };
    let (mut daemon, cloud) = lone_daemon().await;
    cloud.offer(Group::new("small", 2, 8, 0.1));
    give_file(&mut daemon, "config", "scan_interval: 1h");
    daemon.args([format!("--nats-url=nats://daemon:a@127.0.0.1:{}", nats.port())]).start();
    delivered(&daemon, "the first records", |now| now.journalled == 3).await;
    until_async("deliveries by NATS", async || reload(&daemon, "scan_interval: 1h").await).await;

    let options = async_nats::ConnectOptions::with_user_and_password("stranger".into(), "b".into());
    let client = options.connect(nats.url()).await.unwrap();
    let configured = client.subscribe("plimsoll.default.daemon.configured").await.unwrap();
    // A round trip, after which the server has the subscription.
    async_nats::jetstream::new(client.clone()).get_stream("plimsoll_default").await.unwrap();
    let stranger = tokio::spawn(keep_forging(client, configured));
    let before = counts(&daemon).await;
    reload(&daemon, "scan_interval: 1s").await;
    let after = delivered(&daemon, "two ticks", |now| now.journalled > before.journalled + 2).await;
    assert!(!stranger.is_finished());
    stranger.abort();
    daemon.finish().await;

    assert_eq!(cloud.orders(), []);
    assert!(after.nats <= before.nats + 1, "only the reload came through NATS: {after:?}");
    assert!(!journal(&daemon).iter().any(|record| matches!(record.event, Event::Outcome { .. })));
}
