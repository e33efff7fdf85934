//! Asks one decider, again and again, about the newest state.

use std::{future, sync::Arc, time::Instant};

use actix::{Actor, Handler, Message, MessageResult, SyncArbiter, SyncContext};
use plimsoll_decide::{Decision, View, decide, pace};
use plimsoll_event::{Basis, Decider};
use plimsoll_model::{Span, Timestamp};
use plimsoll_state::{Input, State};

use super::{Links, clock::tick_input};

/// Keeps a decider whose time has already come from filling the journal with ticks.
const OVERDUE_WAKE: Span = Span::millis(100);

/// A decider's own thread, so that a long look blocks nothing else.
struct Planner(Decider);

struct Look(Arc<State>);

impl Message for Look {
    type Result = Decision;
}

impl Actor for Planner {
    type Context = SyncContext<Self>;
}

impl Handler<Look> for Planner {
    type Result = MessageResult<Look>;

    fn handle(&mut self, Look(state): Look, _: &mut SyncContext<Self>) -> Self::Result {
        MessageResult(decide(self.0, &View::new(state)))
    }
}

pub(super) async fn deliberate(decider: Decider, links: Links) {
    let mut stopping = links.stopping.clone();
    tokio::select! {
        biased;
        _ = stopping.wait_for(|&stopping| stopping) => {}
        _ = take_turns(decider, links) => {}
    }
}

/// Ends only when the journal has closed.
async fn take_turns(decider: Decider, mut links: Links) -> Option<()> {
    let planner = SyncArbiter::start(1, move || Planner(decider));
    loop {
        let state = links.live.borrow_and_update().clone();
        let (read, now) = (state.seq, state.now);
        // A look at a half-read cluster is no reason to put off the first real one.
        let rest = if state.is_synced() { pace(decider, &state) } else { Span::ZERO };

        let began = Instant::now();
        links.pulse.looking(decider);
        let Decision { events, wake } = planner.send(Look(state)).await.ok()?;
        links.pulse.looked(decider);
        links.telemetry.decided(decider, began.elapsed());

        let mut awaited = read + 1;
        if !events.is_empty() {
            let input = Input::Decided(Basis { decider, read }, events);
            awaited = awaited.max(links.scribe.commit(input).await.ok()?);
        }
        if rest > Span::ZERO {
            tokio::time::sleep(rest.0).await;
        }
        let wake = wake.map(|wake| if wake > now { wake } else { now + OVERDUE_WAKE });
        await_record(&mut links, awaited, wake).await?;
    }
}

/// Waits for a record to be delivered, and journals a tick if `wake` comes first.
async fn await_record(links: &mut Links, seq: u64, wake: Option<Timestamp>) -> Option<()> {
    let alarm = async {
        if let Some(wake) = wake {
            links.clock.reach(wake).await;
            links.scribe.enqueue(tick_input()).await.ok();
        }
        future::pending().await
    };
    tokio::select! {
        biased;
        delivered = links.live.wait_for(|state| state.seq >= seq) => delivered.ok().map(drop),
        never = alarm => never,
    }
}
