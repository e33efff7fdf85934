//! What the bus hands to the actors.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use plimsoll_state::State;

use super::StateReceiver;

/// In journal order. It ends when the journal has closed.
pub type Deliveries = BoxStream<'static, Delivery>;

/// One or more whole commits, so never a part of a decision.
pub struct Delivery {
    pub state: Arc<State>,
    /// How many records have been folded since the delivery before.
    pub records: u64,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    /// The records came through the broker.
    Nats,
    /// The broker was late, or lost a record.
    Journal,
    /// No broker is configured.
    Process,
}

/// Delivers each commit from now on, without a broker.
pub fn in_process(mut committed: StateReceiver) -> Deliveries {
    let start = committed.borrow_and_update().seq;
    let deliveries = stream::unfold((committed, start), |(mut committed, before)| async move {
        committed.changed().await.ok()?;
        let state = committed.borrow_and_update().clone();
        let seq = state.seq;
        Some((Delivery { state, records: seq - before, source: Source::Process }, (committed, seq)))
    });
    deliveries.boxed()
}
