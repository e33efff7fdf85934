//! The contract with subscribers, against a real nats-server.

use std::sync::{Arc, Mutex};

use async_nats::{Client, jetstream};
use plimsoll::event::{Event, Record};
use serde_json::Value;
use testbed::{Daemon, Group, Nats, Parts, World, objects::pod, until};

use crate::{
    subscriber::subscribe,
    support::{header, journal, lone_daemon, messages, published},
};

/// What the example prints, from a position up to record `last`.
pub async fn printed(client: &Client, cluster: &str, start: u64, last: u64) -> Vec<(u64, Value)> {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let print = |position, record| lines.lock().unwrap().push((position, record));
    let has_last = || lines.lock().unwrap().iter().any(|line: &(u64, Value)| line.1["seq"] == last);
    tokio::select! {
        result = subscribe(client.clone(), cluster, start, print) => panic!("it ended: {result:?}"),
        () = until("the last record", has_last) => lines.lock().unwrap().clone(),
    }
}

/// Stops the daemon, once the stream has caught up.
async fn assert_stream_is_journal(client: &Client, cluster: &str, daemon: &mut Daemon) {
    let last = published(daemon).await;
    let lines = printed(client, cluster, 1, last).await;
    daemon.finish().await;
    let parse = |(_, record): (u64, Value)| serde_json::from_value::<Record>(record).unwrap();
    let streamed: Vec<_> = lines.into_iter().map(parse).collect();
    let outline = |records: &[Record]| -> Vec<_> {
        records
            .iter()
            .map(|record| (record.seq, record.at, record.event.name().to_owned()))
            .collect()
    };
    assert_eq!(outline(&streamed), outline(&journal(daemon)[..streamed.len()]));
}

#[tokio::test(flavor = "multi_thread")]
async fn scaling_outlasts_the_broker_and_the_stream_catches_up() {
    let Some(mut nats) = Nats::start().await else { return };
    let Some(mut world) = World::start(Parts::Scheduler, crate::PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("small", 2, 8, 0.1));
    let dead_collector = format!("http://127.0.0.1:{}", testbed::port());
    world.daemon.env("OTEL_EXPORTER_OTLP_ENDPOINT", dead_collector);
    world.daemon.args([format!("--nats-url={}", nats.url())]).start();
    world.plane.create(pod("before", 1500, 64)).await;
    world.running("before", 1).await;
    published(&world.daemon).await;

    nats.stop();
    world.plane.create(pod("during", 1500, 64)).await;
    world.running("during", 1).await;
    assert!(world.daemon.metric("plimsoll_bus_lag_records").await > Some(0.0));
    nats.restart().await;
    published(&world.daemon).await;

    world.daemon.kill();
    world.daemon.start();
    world.plane.create(pod("after", 1500, 64)).await;
    world.running("after", 1).await;
    let client = async_nats::connect(nats.url()).await.unwrap();
    assert_stream_is_journal(&client, "default", &mut world.daemon).await;
    assert_eq!(world.cloud.target("small"), 3);
    world.kubelet.assert_no_harm();

    let messages = messages(&client, "plimsoll_default").await;
    let subject = "plimsoll.default.estimator.planned";
    let plan = messages.iter().find(|message| message.subject.as_str() == subject).unwrap();
    let record: Record = rmp_serde::from_slice(&plan.payload).unwrap();
    assert_eq!(header(plan, "Plimsoll-Seq"), Some(record.seq.to_string().as_str()));
    assert_eq!(header(plan, "Plimsoll-Epoch"), Some("1"));
    let trace = |message| header(message, "traceparent").and_then(|text| text.split('-').nth(1));
    let mut later = messages.iter().filter(|message| message.sequence > plan.sequence);
    let order = later.find(|message| message.subject.ends_with(".intent")).unwrap();
    assert_eq!((trace(plan).map(str::len), trace(plan)), (Some(32), trace(order)));
    assert_eq!(header(messages.last().unwrap(), "Plimsoll-Epoch"), Some("2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_strangers_publish_changes_nothing() {
    let Some(nats) = Nats::start().await else { return };
    let (mut daemon, cloud) = lone_daemon().await;
    cloud.offer(Group::new("small", 2, 8, 0.1));
    daemon.args([format!("--nats-url={}", nats.url()), "--scan-interval=100ms".into()]).start();
    published(&daemon).await;

    let client = async_nats::connect(nats.url()).await.unwrap();
    let stranger = jetstream::new(client.clone());
    let genuine = messages(&client, "plimsoll_default").await.remove(0);
    let mut headers = async_nats::HeaderMap::new();
    for (name, values) in genuine.headers.iter() {
        if name.to_string().starts_with("Plimsoll-") {
            headers.insert(name.clone(), values[0].clone());
        }
    }
    let mut forged: Record = rmp_serde::from_slice(&genuine.payload).unwrap();
    forged.event = plimsoll::event::Action::Grow { group: "small".into(), from: 0, to: 5 }.into();
    let subject = "plimsoll.default.nodegroup_manager.intent";
    let mut positions = Vec::new();
    for payload in [rmp_serde::to_vec_named(&forged).unwrap(), b"nonsense".into()] {
        let sent = stranger.publish_with_headers(subject, headers.clone(), payload.into()).await;
        positions.push(sent.unwrap().await.unwrap().sequence);
    }
    testbed::until_async("an event after the stranger's", async || {
        messages(&client, "plimsoll_default").await.len() as u64 > positions[1]
    })
    .await;
    published(&daemon).await;
    daemon.finish().await;

    assert_eq!(cloud.orders(), []);
    let records = journal(&daemon);
    assert!(!records.iter().any(|record| matches!(record.event, Event::Intent { .. })));
    let messages = messages(&client, "plimsoll_default").await;
    let ours = messages.iter().filter(|message| !positions.contains(&message.sequence));
    let ours: Vec<Record> =
        ours.map(|ours| rmp_serde::from_slice(&ours.payload).unwrap()).collect();
    assert_eq!(ours, records[..ours.len()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn json_travels_in_chunks_and_a_wiped_stream_is_filled_again() {
    let Some(mut nats) = Nats::with_config("max_payload: 2500").await else { return };
    let (mut daemon, _cloud) = lone_daemon().await;
    daemon.args([format!("--nats-url={}", nats.url())]);
    daemon.args(["--nats-payload=json", "--cluster-name=eu.prod *", "--scan-interval=100ms"]);
    daemon.args(["--journal-max-mib=7", "--journal-max-age=3h"]).start();
    published(&daemon).await;
    nats.stop();
    nats.wipe();
    nats.restart().await;
    let client = async_nats::connect(nats.url()).await.unwrap();
    let find = async || jetstream::new(client.clone()).get_stream("plimsoll_eu_prod__").await;
    testbed::until_async("a new stream", async || find().await.is_ok()).await;
    let lines = printed(&client, "eu_prod__", 1, 3).await;
    assert_stream_is_journal(&client, "eu_prod__", &mut daemon).await;

    let config = find().await.unwrap().cached_info().config.clone();
    assert_eq!((config.max_bytes, config.max_age.as_secs()), (7 << 20, 3 * 3600));
    assert_eq!(lines[0].1["format"], 1);
    assert!(lines[1].1["event"]["configured"].is_object() && lines[1].0 > 2, "in several chunks");
    let resumed = printed(&client, "eu_prod__", lines[1].0 + 1, 3).await;
    assert_eq!(resumed[0], lines[2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_has_a_stream_of_its_own() {
    let Some(nats) = Nats::start().await else { return };
    let (mut daemon, _cloud) = lone_daemon().await;
    daemon.args([format!("--nats-url={}", nats.url()), "--dry-run".into()]);
    daemon.args(["--leader-elect=true"]).start();
    published(&daemon).await;
    daemon.finish().await;

    let client = async_nats::connect(nats.url()).await.unwrap();
    let first = messages(&client, "plimsoll-dry-run_default").await.remove(0);
    assert_eq!(first.subject.as_str(), "plimsoll-dry-run.default.daemon.started");
    assert!(jetstream::new(client).get_stream("plimsoll_default").await.is_err());
}

#[test]
fn the_docs_name_every_event() {
    let docs = include_str!("../../docs/events.md");
    // `Event::Unknown` stands for a newer version's events, and is never published.
    let names = <Event as strum::VariantNames>::VARIANTS;
    for name in names.iter().filter(|name| **name != "unknown") {
        assert!(docs.contains(&format!("| `{name}` |")), "docs/events.md lacks {name}");
    }
}
