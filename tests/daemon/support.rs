use std::fs;

use async_nats::{
    Client,
    jetstream::{self, message::StreamMessage},
};
use plimsoll::{event::Record, journal::Reader};
use serde_json::json;
use testbed::{Cloud, CloudOptions, Daemon, port, until_async};

/// A daemon whose API server never answers. It still leads, journals and publishes.
pub async fn lone_daemon() -> (Daemon, Cloud) {
    daemon_at(port()).await
}

/// A daemon whose API server is at this loopback port.
pub async fn daemon_at(port: u16) -> (Daemon, Cloud) {
    let cloud = Cloud::start(CloudOptions::default()).await;
    let mut daemon = Daemon::new(crate::PLIMSOLL);
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
        "users": [{"name": "u", "user": {}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    });
    give_file(&mut daemon, "kubeconfig", &kubeconfig.to_string());
    daemon.cloud(&cloud);
    (daemon, cloud)
}

/// Writes a file named after a flag, and passes it with that flag.
pub fn give_file(daemon: &mut Daemon, flag: &str, text: &str) {
    let path = daemon.dir().join(flag);
    fs::write(&path, text).unwrap();
    daemon.args([format!("--{flag}={}", path.display())]);
}

pub async fn logged(daemon: &Daemon, text: &str) {
    daemon.until(text, || daemon.log().contains(text)).await;
}

/// Every record of a stopped daemon.
pub fn journal(daemon: &Daemon) -> Vec<Record> {
    let reader = Reader::open(&daemon.data_dir()).unwrap();
    reader.records(reader.base().head.seq + 1).map(Result::unwrap).collect()
}

pub async fn leads(daemon: &Daemon) {
    until_async("the daemon to lead", async || {
        assert!(daemon.is_running(), "the daemon has exited");
        daemon.metric("plimsoll_leader").await == Some(1.0)
    })
    .await;
}

/// Waits until the stream has everything that is journalled now, and returns the last of that.
pub async fn published(daemon: &Daemon) -> u64 {
    leads(daemon).await;
    let read = async |name| daemon.metric(name).await.expect(name) as u64;
    let goal = read("plimsoll_journal_sequence").await;
    until_async("the stream to catch up", async || {
        read("plimsoll_journal_sequence").await >= goal + read("plimsoll_bus_lag_records").await
    })
    .await;
    goal
}

pub async fn messages(client: &Client, stream: &str) -> Vec<StreamMessage> {
    let stream = jetstream::new(client.clone()).get_stream(stream).await.unwrap();
    let state = &stream.cached_info().state;
    let mut messages = Vec::new();
    for position in state.first_sequence.max(1)..=state.last_sequence {
        messages.push(stream.get_raw_message(position).await.unwrap());
    }
    messages
}

pub fn header<'a>(message: &'a StreamMessage, name: &str) -> Option<&'a str> {
    message.headers.get(name).map(|value| value.as_str())
}
