//! Reads the cloud: briskly while something is expected of it, and seldom otherwise.

use std::{collections::HashSet, future, sync::Arc, time::Duration};

use plimsoll_event::{Actor, Event};
use plimsoll_model::MachineId;
use plimsoll_provider::{CloudError, Provider};
use plimsoll_state::{Input, Link, State};
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, sleep, sleep_until},
};

use super::{
    JournalHandle,
    clock::scan_interval,
    dispatch::ViewReceiver,
    effects::within,
    supervision::{TaskError, TaskResult},
    writer::Closed,
};

/// Holds when a provider fails to keep its own deadline.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(180);
/// The least and the most time between polls while a change is expected.
const BRISK: Duration = Duration::from_millis(250);
const EASED: Duration = Duration::from_secs(5);
/// The gap between polls is this share of the time that has been spent waiting.
const EASING: u32 = 10;
/// Gathers a burst of new nodes, or of watched changes, into one poll.
const GAP_MIN: Duration = Duration::from_millis(100);

/// Orders the outcomes of cloud writes against observations.
#[derive(Clone, Default)]
pub(super) struct Writes {
    /// How many may have changed the cloud. It is locked while either is put in the journal's queue.
    count: Arc<Mutex<u64>>,
    concluded: Arc<Notify>,
}

impl Writes {
    /// Journals an outcome, and asks for a poll. If the write may have `changed` the cloud, any
    /// observation that is under way is void: after the outcome it would seem to undo the write.
    pub async fn conclude<T>(&self, changed: bool, journalled: impl Future<Output = T>) -> T {
        let mut count = self.count.lock().await;
        *count += u64::from(changed);
        self.concluded.notify_one();
        journalled.await
    }

    async fn count(&self) -> u64 {
        *self.count.lock().await
    }

    async fn unless_overtaken<T>(
        &self,
        seen: u64,
        journalled: impl Future<Output = T>,
    ) -> Option<T> {
        let count = self.count.lock().await;
        if *count == seen { Some(journalled.await) } else { None }
    }
}

pub(super) struct Poller {
    provider: Arc<dyn Provider>,
    journal: JournalHandle,
    views: ViewReceiver,
    writes: Writes,
    /// The machines of the nodes that the last observation was given.
    machines: HashSet<MachineId>,
    /// Since when the cloud has been expected to change, or has failed to answer.
    expectant: Option<Instant>,
    /// The last poll was refused for coming too often.
    is_throttled: bool,
}

impl Poller {
    pub fn new(
        provider: Arc<dyn Provider>,
        journal: JournalHandle,
        views: ViewReceiver,
        writes: Writes,
    ) -> Self {
        let machines = HashSet::new();
        Self { provider, journal, views, writes, machines, expectant: None, is_throttled: false }
    }

    pub async fn run(mut self) -> TaskResult {
        // Providers name machines after their nodes, so those come first.
        self.views.wait_for(|view| view.state().cluster.link == Link::Synced).await?;
        loop {
            let began = Instant::now();
            self.observe().await?;
            self.await_next_poll(began.elapsed()).await?;
        }
    }

    async fn observe(&mut self) -> Result<(), Closed> {
        let seen = self.writes.count().await;
        let known = self.views.borrow().state().cluster.nodes.clone();
        let nodes: Vec<_> = known.values().map(|entry| entry.node.clone()).collect();
        self.machines = nodes.iter().map(|node| node.machine.clone()).collect();
        let observed = within(READ_TIMEOUT, self.provider.observe(&nodes)).await;
        self.is_throttled = observed.as_ref().is_err_and(CloudError::is_throttled);
        let input = match observed {
            Ok(observation) => Input::Observed(observation),
            Err(error) => {
                let lost = Event::CloudLost { message: error.to_string().into() };
                Input::Events(Actor::NodegroupManager, vec![lost])
            }
        };
        let journalled = self.writes.unless_overtaken(seen, self.journal.enqueue(input));
        journalled.await.unwrap_or(Ok(()))
    }

    async fn await_next_poll(&mut self, took: Duration) -> Result<(), TaskError> {
        let ended = Instant::now();
        loop {
            let state = self.views.borrow_and_update().state().clone();
            let gap = self.gap(&state, ended, took);
            drop(state);
            let due = async {
                match gap.and_then(|gap| ended.checked_add(gap)) {
                    Some(due) => sleep_until(due).await,
                    None => future::pending().await,
                }
            };
            let delivered = async {
                // The pause keeps a busy cluster from having its nodes walked on every commit.
                sleep(GAP_MIN).await;
                self.views.changed().await
            };
            tokio::select! {
                biased;
                () = self.writes.concluded.notified() => {
                    self.expectant = Some(Instant::now());
                    return Ok(());
                }
                () = due => return Ok(()),
                () = self.provider.changed() => {
                    sleep_until(ended + GAP_MIN).await;
                    return Ok(());
                }
                delivered = delivered => delivered?,
            }
        }
    }

    /// How long after the last poll, which `ended` and `took` this long, the next is due.
    fn gap(&mut self, state: &State, ended: Instant, took: Duration) -> Option<Duration> {
        let is_watched = self.provider.is_watched();
        let idle = scan_interval(state);
        let lost = matches!(state.cloud.link, Link::Lost(_));
        let expects = lost || (state.awaits_cloud() && !is_watched);
        self.expectant = expects.then(|| self.expectant.unwrap_or_else(Instant::now));
        let wanted = if self.is_throttled {
            Some(idle)
        } else if self.has_stray_node(state) {
            Some(GAP_MIN.max(took).min(idle))
        } else if let Some(since) = self.expectant {
            Some(brisk_gap(ended.saturating_duration_since(since), took).min(idle))
        } else {
            let partial = state.cloud.groups.values().any(|group| group.unreadable.is_some());
            (partial || !is_watched).then_some(idle)
        };
        wanted.map(|gap| gap.max(self.provider.poll_gap_min()))
    }

    /// Whether a node that the last observation was not told of is in no group.
    fn has_stray_node(&self, state: &State) -> bool {
        let mut machines = state.cluster.nodes.values().map(|entry| &entry.node.machine);
        machines.any(|id| !self.machines.contains(id) && state.cloud.group_of(id).is_none())
    }
}

/// A slow cloud is left alone for at least as long as it took to answer.
fn brisk_gap(waited: Duration, took: Duration) -> Duration {
    (waited / EASING).clamp(BRISK, EASED).max(took)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_starts_briskly_and_eases_off() {
        let millis = Duration::from_millis;
        for (waited, took, want) in
            [(0, 5, 250), (10_000, 5, 1000), (600_000, 5, 5000), (0, 8000, 8000)]
        {
            assert_eq!(brisk_gap(millis(waited), millis(took)), millis(want));
        }
    }

    #[tokio::test]
    async fn an_observation_is_void_once_a_write_may_have_changed_the_cloud() {
        let writes = Writes::default();
        let seen = writes.count().await;
        writes.conclude(false, async {}).await;
        assert_eq!(writes.unless_overtaken(seen, async { "kept" }).await, Some("kept"));
        writes.conclude(true, async {}).await;
        assert_eq!(writes.unless_overtaken(seen, async { "kept" }).await, None);
    }
}
