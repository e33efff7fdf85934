//! Journals the cloud's interruption notices, and acknowledges them once they are on disk.

use std::{future, sync::Arc, time::Duration};

use plimsoll_event::{Actor, Event};
use plimsoll_provider::Provider;
use plimsoll_state::{Input, Link};
use tokio::time::sleep;

use super::{
    JournalHandle,
    dispatch::ViewReceiver,
    effects::{Fence, within},
    poller::READ_TIMEOUT,
    supervision::TaskResult,
};

const PAUSE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

pub(super) async fn relay_notices(
    provider: Arc<dyn Provider>,
    journal: JournalHandle,
    mut views: ViewReceiver,
    fence: Fence,
) -> TaskResult {
    loop {
        // A notice for a machine that is not known yet would be dropped.
        views.wait_for(|view| view.state().cloud.link == Link::Synced).await?;
        let result = match fence.guard(provider.notices()).await {
            Some(Ok(received)) => {
                let events =
                    received.notices.into_iter().map(|notice| Event::NoticeSeen { notice });
                journal.commit(Input::Events(Actor::NodegroupManager, events.collect())).await?;
                fence.guard(within(READ_TIMEOUT, provider.acknowledge(&received.receipts))).await
            }
            Some(Err(error)) => Some(Err(error)),
            None => None,
        };
        match result {
            Some(Ok(())) => sleep(PAUSE).await,
            Some(Err(error)) => {
                tracing::warn!("cannot take interruption notices: {error}");
                sleep(PAUSE_AFTER_ERROR).await;
            }
            // The process no longer leads, which is no failure of the actor.
            None => return future::pending().await,
        }
    }
}
