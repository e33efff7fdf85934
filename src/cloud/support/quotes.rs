//! Reads a cloud's price API in the background, so that no look at the groups waits for it.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, task::JoinSet, time::sleep};

use super::CallError;

const REFRESH: Duration = Duration::from_secs(24 * 3600);
const RETRY_PASSING: Duration = Duration::from_secs(3600);

/// The last table that was read whole. It is empty until then.
pub struct Quotes<T> {
    latest: watch::Receiver<Arc<T>>,
    /// Dropping it ends the reading.
    _task: JoinSet<()>,
}

impl<T: Default + Send + Sync + 'static> Quotes<T> {
    /// With nothing to `read` from, it stays empty.
    pub fn follow<F>(read: Option<impl Fn() -> F + Send + 'static>) -> Self
    where
        F: Future<Output = Result<T, CallError>> + Send + 'static,
    {
        let (sender, latest) = watch::channel(Arc::default());
        let mut task = JoinSet::new();
        if let Some(read) = read {
            task.spawn(refresh(read, sender));
        }
        Self { latest, _task: task }
    }

    pub fn latest(&self) -> Arc<T> {
        self.latest.borrow().clone()
    }
}

async fn refresh<T, F>(read: impl Fn() -> F, latest: watch::Sender<Arc<T>>)
where
    F: Future<Output = Result<T, CallError>>,
{
    let mut is_failing = false;
    loop {
        let result = read().await;
        let was_failing = std::mem::replace(&mut is_failing, result.is_err());
        let pause = match result {
            Ok(table) => {
                latest.send_replace(Arc::new(table));
                REFRESH
            }
            Err(error) => {
                if !was_failing {
                    tracing::info!("list prices are not refreshed: {error}");
                }
                if error.is_transient() { RETRY_PASSING } else { REFRESH }
            }
        };
        sleep(pause).await;
    }
}
