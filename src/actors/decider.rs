//! Asks one decider, again and again, about the newest state.

use std::{
    future,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, Addr, Handler, Message, SyncArbiter, SyncContext};
use futures::FutureExt;
use plimsoll_decide::{Decision, View, decide, pace, routine_pace};
use plimsoll_event::{Basis, Decider};
use plimsoll_model::{Seq, Span, Timestamp};
use plimsoll_state::{Input, Link};
use tokio::time::{sleep, timeout};

use super::{
    Context,
    clock::tick_input,
    dispatch::{ViewReceiver, ViewSender},
    panics::{Panic, catch},
    supervision::{Task, TaskError, TaskResult},
};

/// Keeps a decider whose time has already come from filling the journal with ticks.
const OVERDUE_WAKE: Span = Span::millis(100);

/// An idle decider may skip pauses that add up to this, so that the few quick steps from a pod to
/// its order are not held up. Under steady churn it keeps its pace.
const PAUSES_SKIPPED: Duration = Duration::from_millis(250);

/// The pauses that a decider has skipped, less the time that it has been idle since.
#[derive(Default)]
pub(super) struct PauseDebt(Duration);

impl PauseDebt {
    /// How long to pause after a look that followed `idle` without one.
    pub fn pause(&mut self, idle: Duration, pace: Duration) -> Duration {
        let owed = self.0.saturating_sub(idle) + pace;
        self.0 = owed.min(PAUSES_SKIPPED);
        owed - self.0
    }
}

pub(super) type DecideFn = fn(Decider, &View) -> Decision;

/// A decider's own thread, so that a long decision blocks nothing else.
struct Planner {
    decider: Decider,
    decide: DecideFn,
    context: Context,
}

struct Decide(Arc<View>);

impl Message for Decide {
    type Result = Result<Decision, Panic>;
}

impl Actor for Planner {
    type Context = SyncContext<Self>;
}

impl Handler<Decide> for Planner {
    type Result = Result<Decision, Panic>;

    fn handle(&mut self, Decide(view): Decide, _: &mut SyncContext<Self>) -> Self::Result {
        let began = Instant::now();
        self.context.health.decision_began(self.decider);
        let decision = catch(|| (self.decide)(self.decider, &view));
        self.context.health.decision_ended(self.decider);
        self.context.telemetry.decided(self.decider, began.elapsed());
        decision
    }
}

#[derive(Clone)]
pub(super) struct DeciderRunner {
    decider: Decider,
    planner: Addr<Planner>,
    context: Context,
    views: ViewReceiver,
}

impl DeciderRunner {
    pub fn new(decider: Decider, context: &Context, views: &ViewSender) -> Self {
        Self::with(decide, decider, context, views)
    }

    pub fn with(decide: DecideFn, decider: Decider, context: &Context, views: &ViewSender) -> Self {
        let shared = context.clone();
        let planner =
            SyncArbiter::start(1, move || Planner { decider, decide, context: shared.clone() });
        Self { decider, planner, context: context.clone(), views: views.subscribe() }
    }

    /// Decides until the daemon stops.
    pub fn task(&self) -> Task {
        let runner = self.clone();
        let mut stopping = self.context.stopping.clone();
        let task = async move {
            tokio::select! {
                biased;
                _ = stopping.wait_for(|&stopping| stopping) => {}
                error = runner.run_decider() => return error,
            }
            future::pending().await
        };
        task.boxed_local()
    }

    async fn run_decider(mut self) -> TaskResult {
        // After a restart, the last decision may still be on its way through the journal and the
        // bus. Deciding on a state without it would make the same decision twice.
        let journalled = self.context.journal.flush().await?;
        self.await_record(journalled, None).await?;
        let (mut debt, mut idle) = (PauseDebt::default(), Duration::ZERO);
        loop {
            let view = self.views.borrow_and_update().clone();
            let state = view.state();
            let read = state.seq;
            let now = state.now;
            // Until the cluster is read a decision costs nothing, so none is put off.
            let is_read = state.cluster.link == Link::Synced;
            let pause = if is_read { pace(self.decider, state) } else { Span::ZERO };

            let routine = routine_pace(state);

            let answer = self.planner.send(Decide(view)).await;
            let Decision { events, wake } = answer.map_err(|_| TaskError::Ended("planner"))??;

            let mut awaited = read + 1;
            if !events.is_empty() {
                let input = Input::Decided(Basis { decider: self.decider, read }, events);
                awaited = awaited.max(self.context.journal.commit(input).await?);
            }
            let pause = debt.pause(idle, pause.0);
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let wake = wake.map(|wake| if wake > now { wake } else { now + OVERDUE_WAKE });
            let idle_since = Instant::now();
            self.await_record(awaited, wake).await?;
            self.await_stir(read, idle_since + routine.0, wake).await?;
            idle = idle_since.elapsed();
        }
    }

    /// While only routine records follow `read`, waits until `latest` or until the decider's time.
    async fn await_stir(
        &mut self,
        read: Seq,
        latest: Instant,
        wake: Option<Timestamp>,
    ) -> Result<(), TaskError> {
        let mut wait = latest.saturating_duration_since(Instant::now());
        if let Some(wake) = wake {
            wait = wait.min(wake.since(self.context.clock.now()).0);
        }
        if !wait.is_zero() {
            let stirred = self.views.wait_for(|view| view.state().stirred > read);
            timeout(wait, stirred).await.ok().transpose()?;
        }
        Ok(())
    }

    /// Waits for a record to be delivered, and journals a tick if `wake` comes first.
    async fn await_record(&mut self, seq: Seq, wake: Option<Timestamp>) -> Result<(), TaskError> {
        let alarm = async {
            if let Some(wake) = wake {
                self.context.clock.reach(wake).await;
                self.context.journal.enqueue(tick_input()).await.ok();
            }
            future::pending().await
        };
        tokio::select! {
            biased;
            delivered = self.views.wait_for(|view| view.state().seq >= seq) => {
                Ok(delivered.map(drop)?)
            }
            never = alarm => never,
        }
    }
}
