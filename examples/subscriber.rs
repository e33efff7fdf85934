//! Prints Plimsoll's events as lines of JSON. It uses only what docs/events.md promises.
//!
//!     cargo run --example subscriber -- nats://127.0.0.1:4222 [CLUSTER] [POSITION]
//!
//! Each line starts with the event's position in the stream: pass the last one plus 1 to resume.

use async_nats::{
    Client, Error,
    jetstream::{
        self,
        consumer::{DeliverPolicy, pull::OrderedConfig},
    },
};
use futures::TryStreamExt;
use serde_json::Value;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().ok_or("usage: subscriber URL [CLUSTER] [POSITION]")?;
    let cluster = arguments.next().unwrap_or_else(|| "default".into());
    let start = arguments.next().map_or(Ok(1), |position| position.parse())?;
    let client = async_nats::connect(url).await?;
    subscribe(client, &cluster, start, |position, record| println!("{position} {record}")).await
}

pub async fn subscribe(
    client: Client,
    cluster: &str,
    start: u64,
    mut handle: impl FnMut(u64, Value),
) -> Result<(), Error> {
    let stream = jetstream::new(client).get_stream(format!("plimsoll_{cluster}")).await?;
    let config = OrderedConfig {
        filter_subject: format!("plimsoll.{cluster}.>"),
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: start },
        ..Default::default()
    };
    let mut messages = stream.create_consumer(config).await?.messages().await?;
    let mut payload = Vec::new();
    while let Some(message) = messages.try_next().await? {
        let header = |name| Some(message.headers.as_ref()?.get(name)?.as_str());
        if header("Plimsoll-Format") != Some("1") {
            continue;
        }
        let chunk = header("Plimsoll-Chunk").and_then(|chunk| chunk.split_once('/'));
        let (index, count) = chunk.unwrap_or(("1", "1"));
        if index == "1" {
            payload.clear();
        }
        payload.extend_from_slice(&message.payload);
        if index != count {
            continue;
        }
        let record = match header("Content-Type") {
            Some("application/json") => serde_json::from_slice(&payload).map_err(Error::from),
            _ => rmp_serde::from_slice(&payload).map_err(Error::from),
        };
        let position = message.info()?.stream_sequence;
        match record {
            Ok(record) => handle(position, record),
            Err(error) => eprintln!("passing over message {position}: {error}"),
        }
    }
    Ok(())
}
