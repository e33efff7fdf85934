//! Reads the cloud: briskly while something is expected of it, and seldom otherwise.

use std::{
    collections::{BTreeSet, HashSet},
    future,
    sync::Arc,
    time::Duration,
};

use plimsoll_event::{Actor, Event};
use plimsoll_model::{GroupId, GroupStatus, MachineId, Node, Observation};
use plimsoll_provider::{CloudError, Provider};
use plimsoll_state::{Input, Link, State};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    JournalHandle,
    clock::scan_interval,
    dispatch::ViewReceiver,
    effects::within,
    supervision::{TaskError, TaskResult},
    writer::Closed,
    writes::{Writes, Written},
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

/// How soon a group that was missing from the list is looked for again.
const SECOND_LOOK: Duration = Duration::from_secs(1);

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
    /// When the last look at every group ended. `None` if the next look is to be one.
    surveyed: Option<Instant>,
    /// The groups that it did not list, and that are not yet believed to be gone.
    missed: BTreeSet<GroupId>,
}

impl Poller {
    pub fn new(
        provider: Arc<dyn Provider>,
        journal: JournalHandle,
        views: ViewReceiver,
        writes: Writes,
    ) -> Self {
        let machines = HashSet::new();
        Self {
            provider,
            journal,
            views,
            writes,
            machines,
            expectant: None,
            is_throttled: false,
            surveyed: None,
            missed: BTreeSet::new(),
        }
    }

    pub async fn run(mut self) -> TaskResult {
        // Providers name machines after their nodes, so those come first.
        self.views.wait_for(|view| view.state().cluster.link == Link::Synced).await?;
        loop {
            let began = Instant::now();
            self.observe_patiently().await?;
            self.await_next_poll(began.elapsed()).await?;
        }
    }

    /// A write that no look has had the chance to show must not count as one that the cloud dropped.
    async fn observe_patiently(&mut self) -> Result<(), Closed> {
        let written = self.writes.begin_look().await;
        let (writes, journal, before) =
            (self.writes.clone(), self.journal.clone(), written.changed.clone());
        let step = self.views.borrow().state().settings.settling_step().0;
        let excuse = async move {
            loop {
                sleep(step).await;
                let groups: Vec<_> =
                    writes.since_look().await.changed.union(&before).cloned().collect();
                if !groups.is_empty() {
                    let overdue = vec![Event::LookOverdue { groups }];
                    journal.enqueue(Input::Events(Actor::NodegroupManager, overdue)).await?;
                }
            }
        };
        tokio::select! {
            observed = self.observe(written) => observed,
            closed = excuse => closed,
        }
    }

    async fn observe(&mut self, written: Written) -> Result<(), Closed> {
        let state = self.views.borrow().state().clone();
        let nodes: Vec<_> = state.cluster.nodes.values().map(|entry| entry.node.clone()).collect();
        let few = self.groups_that_will_do(&state, written);
        drop(state);
        if let Some(groups) = few
            && let Ok(Some(mut seen)) =
                timeout(READ_TIMEOUT, self.provider.observe_groups(&groups, &nodes)).await
        {
            let written = self.writes.since_look().await;
            seen.retain(|status| !written.changed.contains(&status.group.id));
            return self.journal.enqueue(Input::GroupsObserved(seen)).await;
        }
        self.observe_all(&nodes).await
    }

    /// `None` if every group is to be read.
    fn groups_that_will_do(&self, state: &State, written: Written) -> Option<BTreeSet<GroupId>> {
        let mut groups = state.awaited_groups()?;
        groups.extend(written.changed.into_iter().chain(written.refused));
        let rest_is_known = self.surveyed?.elapsed() < scan_interval(state)
            && state.cloud.link == Link::Synced
            && !written.is_reshaped
            && self.missed.is_empty()
            && !self.has_stray_node(state);
        (rest_is_known && !groups.is_empty()).then_some(groups)
    }

    async fn observe_all(&mut self, nodes: &[Arc<Node>]) -> Result<(), Closed> {
        self.machines = nodes.iter().map(|node| node.machine.clone()).collect();
        let mut observed = within(READ_TIMEOUT, self.provider.observe(nodes)).await;
        self.is_throttled = observed.as_ref().is_err_and(CloudError::is_throttled);
        self.surveyed = observed.is_ok().then(Instant::now);
        if let Ok(seen) = &mut observed {
            self.doubt_absences(seen);
        }
        let written = self.writes.since_look().await;
        let input = match observed {
            _ if written.is_reshaped => return Ok(()),
            Ok(mut seen) => {
                seen.groups.retain(|status| !written.changed.contains(&status.group.id));
                seen.unreadable.retain(|(id, _)| !written.changed.contains(id));
                seen.unread.extend(written.changed.iter().cloned());
                Input::Observed(seen)
            }
            Err(error) => {
                let lost = Event::CloudLost { message: error.to_string().into() };
                Input::Events(Actor::NodegroupManager, vec![lost])
            }
        };
        self.journal.enqueue(input).await
    }

    /// A group that goes takes its template and its clocks with it, so one list is not enough.
    fn doubt_absences(&mut self, seen: &mut Observation) {
        let state = self.views.borrow().state().clone();
        let readable = seen.groups.iter().map(|GroupStatus { group, .. }| &group.id);
        let listed: HashSet<_> = readable.chain(seen.unreadable.iter().map(|(id, _)| id)).collect();
        let missed = state.cloud.groups.iter().filter(|(id, group)| {
            // After a start, a group may be missing because the configuration has changed.
            let is_expected = state.cloud.link == Link::Unread || group.is_being_deleted();
            !listed.contains(id) && !is_expected && !self.missed.contains(*id)
        });
        self.missed = missed.map(|(id, _)| id.clone()).collect();
        if let Some(first) = self.missed.first() {
            let count = self.missed.len();
            tracing::warn!(
                "the cloud no longer lists {count} of its groups, such as {first}; looking again"
            );
        }
        seen.unread.extend(self.missed.iter().cloned());
    }

    async fn await_next_poll(&mut self, took: Duration) -> Result<(), TaskError> {
        let ended = Instant::now();
        loop {
            let state = self.views.borrow_and_update().state().clone();
            let gap = self.gap(&state, ended, took);
            let seq = state.seq;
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
                self.views.wait_for(|view| view.state().stirred > seq).await.map(drop)
            };
            tokio::select! {
                biased;
                () = self.writes.concluded() => {
                    self.expectant = Some(Instant::now());
                    return Ok(());
                }
                () = due => return Ok(()),
                () = self.provider.changed() => {
                    self.surveyed = None;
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
        let survey =
            idle.saturating_sub(ended.saturating_duration_since(self.surveyed.unwrap_or(ended)));
        let wanted = if self.is_throttled {
            Some(idle)
        } else if self.has_stray_node(state) {
            Some(GAP_MIN.max(took).min(idle))
        } else if !self.missed.is_empty() {
            Some(SECOND_LOOK.min(idle))
        } else if let Some(since) = self.expectant {
            Some(brisk_gap(ended.saturating_duration_since(since), took).min(survey))
        } else {
            let partial = state.cloud.groups.values().any(|group| group.unreadable.is_some());
            (partial || !is_watched).then_some(survey)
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
}
