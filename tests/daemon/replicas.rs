//! Each copy of the stream holds every record, whatever came between two of them.

use std::time::Duration;

use async_nats::jetstream;
use serde_json::Value;
use testbed::{Nats, port, until, until_async};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::{
    stream::printed,
    support::{lone_daemon, published},
};

const DUPLICATE_WINDOW: Duration = Duration::from_millis(200);

/// How many messages one server has in its own store. The stream's leader can be wrong about that.
async fn stored(monitor: u16) -> u64 {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let answer = client.get(format!("http://127.0.0.1:{monitor}/jsz?streams=true")).send().await;
    let report: Value = answer.unwrap().json().await.unwrap();
    let stream = &report["account_details"][0]["stream_detail"][0];
    stream["state"]["messages"].as_u64().unwrap_or(0)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_was_down_past_the_duplicate_window_stores_what_follows() {
    let (peers, monitors) = ([port(), port(), port()], [port(), port(), port()]);
    let routes = peers.map(|port| format!("\"nats://127.0.0.1:{port}\"")).join(", ");
    let mut servers = vec![];
    for (peer, monitor) in peers.iter().zip(monitors) {
        let config = format!(
            "http: \"127.0.0.1:{monitor}\"\n\
             cluster {{ name: test, listen: \"127.0.0.1:{peer}\", routes: [{routes}] }}"
        );
        let Some(server) = Nats::with_config(&config).await else { return };
        servers.push(server);
    }
    until("a leader", || servers.iter().any(|it| it.log().contains("metadata leader"))).await;
    let context = jetstream::new(async_nats::connect(servers[0].url()).await.unwrap());
    let config = jetstream::stream::Config {
        name: "plimsoll_default".into(),
        num_replicas: 3,
        duplicate_window: DUPLICATE_WINDOW,
        ..Default::default()
    };
    until_async("the stream", async || context.create_stream(config.clone()).await.is_ok()).await;
    let stream = context.get_stream(&config.name).await.unwrap();
    let name = stream.cached_info().cluster.clone().and_then(|cluster| cluster.leader).unwrap();
    let leader = servers.iter().position(|it| format!("n{}", it.port()) == name).unwrap();
    let follower = (leader + 1) % 3;

    let (mut daemon, _cloud) = lone_daemon().await;
    daemon.args([format!("--nats-url={}", servers[leader].url())]);
    published(daemon.args(["--nats-replicas=3", "--scan-interval=100ms"]).start()).await;
    let await_messages = async |server: usize, count: u64| {
        let what = format!("server {server} to hold {count} messages");
        until_async(&what, async || stored(monitors[server]).await >= count).await;
    };
    await_messages(follower, stored(monitors[leader]).await).await;
    servers[follower].stop();
    // At a tick for each scan interval, five messages outlast the window.
    await_messages(leader, stored(monitors[leader]).await + 5).await;
    servers[follower].restart().await;
    await_messages(follower, stored(monitors[leader]).await + 5).await;
    daemon.finish().await;
}

/// Passes a client's messages on, with a stranger's just before the third chunk of a record.
async fn slip_a_message_in(listener: TcpListener, server: u16) -> std::io::Result<()> {
    let (from_client, mut to_client) = listener.accept().await?.0.into_split();
    let (mut from_server, mut to_server) =
        TcpStream::connect(("127.0.0.1", server)).await?.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
    let mut from_client = BufReader::new(from_client);
    loop {
        let mut line = String::new();
        if from_client.read_line(&mut line).await? == 0 {
            return Ok(());
        }
        let size = line.split_whitespace().last().filter(|_| line.starts_with("HPUB "));
        let mut body = vec![0; size.map_or(0, |size| size.parse().unwrap())];
        from_client.read_exact(&mut body).await?;
        let is_the_place = String::from_utf8_lossy(&body).contains("Plimsoll-Chunk: 3/");
        if is_the_place {
            to_server.write_all(b"PUB plimsoll.default.stranger 1\r\nx\r\n").await?;
        }
        to_server.write_all(&[line.as_bytes(), &body].concat()).await?;
        if is_the_place {
            return tokio::io::copy(&mut from_client, &mut to_server).await.map(drop);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_lost_a_chunks_place_to_a_stranger_is_sent_again() {
    let Some(nats) = Nats::with_config("max_payload: 1400").await else { return };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mut daemon, _cloud) = lone_daemon().await;
    daemon.args([format!("--nats-url=nats://{}", listener.local_addr().unwrap())]);
    tokio::spawn(slip_a_message_in(listener, nats.port()));
    let last = published(daemon.args(["--scan-interval=100ms"]).start()).await.max(2) + 1;

    let client = async_nats::connect(nats.url()).await.unwrap();
    let stream = jetstream::new(client.clone()).get_stream("plimsoll_default").await.unwrap();
    stream.get_last_raw_message_by_subject("plimsoll.default.stranger").await.unwrap();
    // A reader that takes only the record that is next must get them all.
    let take = |next, (_, record): &(u64, Value)| next + u64::from(record["seq"] == next);
    assert!(printed(&client, "default", 1, last).await.iter().fold(1, take) > last);
    daemon.finish().await;
}
