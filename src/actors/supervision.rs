//! Runs an actor's tasks, and has its supervisor restart it when one of them ends.
//!
//! A restart drops the tasks and starts them afresh. The actor's fields and its mailbox stay.

use std::{convert::Infallible, future, time::Duration};

use actix::{ActorContext, ActorFutureExt, AsyncContext, Supervised, fut::wrap_future};
use futures::future::{LocalBoxFuture, select_all};
use plimsoll_event::Actor;
use tokio::{sync::watch::error::RecvError, time::sleep};

use super::{
    Context,
    panics::{Panic, catch_async},
    writer::Closed,
};

const PAUSE_FIRST: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(30);

/// A task is meant to run for as long as its actor, so it can only end in an error.
pub(super) type TaskResult = Result<Infallible, TaskError>;
pub(super) type Task = LocalBoxFuture<'static, TaskResult>;

#[derive(Debug, thiserror::Error)]
pub(super) enum TaskError {
    #[error(transparent)]
    Panicked(#[from] Panic),
    #[error(transparent)]
    Journal(#[from] Closed),
    #[error("its {0} has ended")]
    Ended(&'static str),
}

impl From<RecvError> for TaskError {
    fn from(_: RecvError) -> Self {
        Self::Ended("source of states")
    }
}

/// Call it from `started`, which the supervisor calls again after each restart.
pub(super) fn run_tasks<A>(
    actor: Actor,
    context: &Context,
    scope: &mut actix::Context<A>,
    tasks: Vec<Task>,
) where
    A: Supervised<Context = actix::Context<A>>,
{
    let context = context.clone();
    let run = async move {
        let first_to_end = async { select_all(tasks).await.0 };
        let Err(error) = catch_async(first_to_end).await.unwrap_or_else(|panic| Err(panic.into()));
        // The daemon is stopping, or has already reported that it cannot write.
        if !context.journal.is_open() {
            return future::pending().await;
        }
        let pause = pause_after(context.health.actor_failed(actor, error.to_string()));
        context.telemetry.restarted(actor);
        tracing::error!("restarting the {actor} in {pause:?}, because {error}");
        sleep(pause).await;
    };
    scope.spawn(wrap_future::<_, A>(run).map(|(), _, scope| scope.stop()));
}

/// Doubles with each recent failure, so that a bug that strikes every time cannot fill a core.
fn pause_after(failures: usize) -> Duration {
    (1..failures).fold(PAUSE_FIRST, |pause, _| PAUSE_MAX.min(pause * 2))
}
