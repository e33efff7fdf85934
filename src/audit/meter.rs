//! Follows a history, and keeps its cost, waiting and evictions.

use plimsoll_decide::group_costs;
use plimsoll_event::{Action, Event, Outcome, Record};
use plimsoll_model::Price;
use plimsoll_state::State;
use serde::Serialize;

pub(super) const MILLIS_PER_HOUR: f64 = 3_600_000.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    /// In the provider's currency.
    pub cost: f64,
    /// The time that pods spent without a node, summed.
    pub waiting_seconds: f64,
    /// Without DaemonSets' pods.
    pub evictions: u64,
    pub nodes_peak: usize,
}

pub(super) struct Meter {
    pub state: State,
    /// What the machines cost now.
    pub rate: Price,
    pub totals: Totals,
    /// The evictions that have been asked for and would count.
    asked: std::collections::BTreeSet<plimsoll_model::Seq>,
}

impl Meter {
    pub fn new(state: State) -> Self {
        let totals = Totals { nodes_peak: state.cluster.nodes.len(), ..Totals::default() };
        Self { rate: rate(&state), state, totals, asked: Default::default() }
    }

    pub fn apply(&mut self, record: &Record) {
        self.pass_to(record.at);
        match &record.event {
            Event::Intent { action: Action::Evict { pod, .. } | Action::Restart { pod, .. } }
                if self
                    .state
                    .cluster
                    .pods
                    .get(&pod.key)
                    .is_some_and(|pod| !pod.is_node_local()) =>
            {
                self.asked.insert(record.seq);
            }
            Event::Outcome { intent, outcome, .. } if self.asked.remove(intent) => {
                self.totals.evictions += u64::from(*outcome == Outcome::Done {});
            }
            Event::Started { .. } => self.asked.clear(),
            _ => {}
        }
        self.state.apply(record);
        self.totals.nodes_peak = self.totals.nodes_peak.max(self.state.cluster.nodes.len());
        if may_change_rate(&record.event) {
            self.rate = rate(&self.state);
        }
    }

    pub fn pass_to(&mut self, time: plimsoll_model::Timestamp) {
        // Before the first record there is no time to count from.
        if self.state.seq > 0 {
            let passed = time.since(self.state.now).0;
            self.totals.cost += self.rate.per_hour() * passed.as_millis() as f64 / MILLIS_PER_HOUR;
            self.totals.waiting_seconds +=
                self.state.cluster.unbound.len() as f64 * passed.as_secs_f64();
        }
        self.state.now = self.state.now.max(time);
    }
}

pub(super) fn may_change_rate(event: &Event) -> bool {
    matches!(
        event,
        Event::Configured { .. }
            | Event::GroupSeen { .. }
            | Event::GroupGone { .. }
            | Event::MachinesSeen { .. }
            | Event::TemplateLearned { .. }
            | Event::Outcome { action: Action::Remove { .. }, .. }
            | Event::RemovalLapsed { .. }
            | Event::ClusterSynced {}
    )
}

fn rate(state: &State) -> Price {
    group_costs(state).into_iter().sum()
}
