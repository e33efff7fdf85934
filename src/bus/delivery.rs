//! Hands each commit to the actors once NATS has carried it.

use std::time::Duration;

use async_nats::Message;
use futures::StreamExt;
use plimsoll_journal::Reader;
use plimsoll_model::Seq;
use tokio::sync::watch;

use super::{Broker, Live};

/// How long a commit waits for the broker before it is taken from the journal.
const GRACE: Duration = Duration::from_millis(20);

/// The bus that the actors listen to. `committed` is the writer's.
pub fn deliver(broker: &Broker, reader: Reader, mut committed: Live) -> Live {
    let (echo, mut echoed) = watch::channel(0);
    let (delivery, live) = watch::channel(committed.borrow_and_update().clone());
    let listener = tokio::spawn(listen(broker.clone(), reader, echo));
    tokio::spawn(async move {
        while committed.changed().await.is_ok() {
            let state = committed.borrow_and_update().clone();
            // A broker that still owes an earlier commit is not waited for again.
            if *echoed.borrow() >= delivery.borrow().seq {
                tokio::time::timeout(GRACE, echoed.wait_for(|&seq| seq >= state.seq)).await.ok();
            }
            delivery.send_replace(state);
        }
        listener.abort();
    });
    live
}

/// Notes the last event to have come back.
async fn listen(broker: Broker, reader: Reader, echo: watch::Sender<Seq>) {
    let Ok(mut messages) = broker.client.subscribe(broker.wire.event_subjects()).await else {
        return;
    };
    while let Some(message) = messages.next().await {
        let last = *echo.borrow();
        if let Some(seq) = journalled(&broker, &reader, &message, last) {
            echo.send_replace(seq);
        }
    }
}

/// The event's sequence number, unless it is a duplicate or does not match the journal.
fn journalled(broker: &Broker, reader: &Reader, message: &Message, last: Seq) -> Option<Seq> {
    let label = broker.wire.label(&message.subject, message.headers.as_ref()?)?;
    let is_new = label.is_last_chunk() && label.head.seq > last;
    (is_new && reader.contains(&label.head).ok()?).then_some(label.head.seq)
}
