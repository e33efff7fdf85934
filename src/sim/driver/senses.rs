//! The watches of the cluster and the polls of the cloud.

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::Input;

use super::{Driver, Environment, Task, up_to};

const BRISK_POLL: Span = Span::secs(1);

#[derive(Default)]
pub(super) struct Senses {
    is_watching: bool,
    /// When the watches of pods, of nodes and of all else deliver what they last took. Each keeps
    /// its own order.
    delivered: [Timestamp; 3],
    /// The version of the cloud that was last read.
    observed: Option<u64>,
    next_poll: Option<Timestamp>,
    last_poll: Timestamp,
    last_arrival: Timestamp,
    cloud_back: Timestamp,
}

fn watch_of(kind: Kind) -> usize {
    match kind {
        Kind::Pod => 0,
        Kind::Node => 1,
        _ => 2,
    }
}

fn watch_for(fact: &Event) -> usize {
    watch_of(match fact {
        Event::ObjectSeen { id, .. } | Event::ObjectGone { id } => id.kind,
        Event::NodeSeen { .. } | Event::NodeGone { .. } => Kind::Node,
        _ => Kind::Pod,
    })
}

impl Driver {
    /// Takes up what has changed in the world since the last step.
    pub(super) fn sense(&mut self, environment: &mut dyn Environment) {
        let now = environment.now();
        let facts = environment.take_facts(&self.store);
        let Some(process) = &mut self.process else { return };
        let is_watching = process.senses.is_watching;
        let is_current = process.senses.observed == Some(environment.cloud_version());
        if is_watching && !facts.is_empty() {
            let mut watches = [vec![], vec![], vec![]];
            facts.into_iter().for_each(|fact| watches[watch_for(&fact)].push(fact));
            for (watch, facts) in watches.into_iter().enumerate().filter(|(_, f)| !f.is_empty()) {
                self.deliver(watch, Input::Events(Actor::PodWatcher, facts), now);
            }
        }
        // A poll that would find nothing new leaves no trace, so it is skipped.
        if !is_current {
            let is_brisk = self.store.state.awaits_cloud();
            self.poll_within(if is_brisk { BRISK_POLL } else { self.settings.scan_interval }, now);
        }
    }

    fn deliver(&mut self, watch: usize, input: Input, now: Timestamp) {
        let Some(process) = &mut self.process else { return };
        let delivered = &mut process.senses.delivered[watch];
        *delivered = (now + up_to(&mut self.rng, self.conditions.watch_lag)).max(*delivered);
        process.tasks.set(*delivered, Task::Fold(input));
    }

    /// Nothing of this kind reaches the journal before `until`, and the daemon does not notice.
    pub fn stall_watch(&mut self, kind: Kind, until: Timestamp) {
        if let Some(process) = &mut self.process {
            let delivered = &mut process.senses.delivered[watch_of(kind)];
            *delivered = until.max(*delivered);
        }
    }

    pub fn drop_watches(&mut self, now: Timestamp, outage: Span) {
        let Some(process) = self.process.as_mut().filter(|p| p.senses.is_watching) else { return };
        process.senses.is_watching = false;
        let lost = self.after_every_watch(Event::ClusterLost { message: "watch closed".into() });
        self.set(lost.max(now) + outage, Task::List);
    }

    pub(super) fn list(&mut self, environment: &mut dyn Environment) {
        let now = environment.now();
        for (kind, inputs) in environment.list(&self.store) {
            inputs.into_iter().for_each(|input| self.deliver(watch_of(kind), input, now));
        }
        self.after_every_watch(Event::RightsSeen { rights: environment.rights() });
        self.after_every_watch(Event::ClusterSynced {});
        self.process.iter_mut().for_each(|process| process.senses.is_watching = true);
    }

    fn after_every_watch(&mut self, event: Event) -> Timestamp {
        let delivered = self.process.iter().flat_map(|process| process.senses.delivered);
        let at = delivered.max().unwrap_or_default();
        self.set(at, Task::Fold(Input::Events(Actor::PodWatcher, vec![event])));
        at
    }

    pub fn lose_cloud(&mut self, now: Timestamp, outage: Span) {
        let Some(process) = &mut self.process else { return };
        let senses = &mut process.senses;
        senses.observed = None;
        senses.cloud_back = senses.cloud_back.max(now + outage);
        let lost = vec![Event::CloudLost { message: "service unavailable".into() }];
        let input = Input::Events(Actor::NodegroupManager, lost);
        process.tasks.set(senses.last_arrival.max(now), Task::Fold(input));
    }

    /// Makes sure of a poll at the next multiple of `interval` since the last one.
    pub(super) fn poll_within(&mut self, interval: Span, now: Timestamp) {
        let Some(process) = &mut self.process else { return };
        let senses = &mut process.senses;
        let interval = (interval.0.as_millis() as i64).max(1);
        let wait = senses.observed.map_or(0, |_| (senses.last_poll.0 - now.0).rem_euclid(interval));
        let due = Timestamp(now.0 + wait).max(senses.cloud_back);
        if senses.next_poll.is_none_or(|next| due < next) {
            senses.next_poll = Some(due);
            process.tasks.set(due, Task::Poll);
        }
    }

    pub(super) fn poll(&mut self, environment: &dyn Environment) {
        let Some(process) = &mut self.process else { return };
        let senses = &mut process.senses;
        let now = environment.now();
        if senses.next_poll.take_if(|next| *next <= now).is_none() || now < senses.cloud_back {
            return;
        }
        senses.observed = Some(environment.cloud_version());
        senses.last_poll = now;
        let arrival = now + up_to(&mut self.rng, self.conditions.observation_lag);
        senses.last_arrival = senses.last_arrival.max(arrival);
        let (seen, notices) = environment.observe();
        let notices = notices.into_iter().map(|notice| Event::NoticeSeen { notice }).collect();
        let seen = Input::Observed(seen);
        for input in [seen, Input::Events(Actor::NodegroupManager, notices)] {
            process.tasks.set(senses.last_arrival, Task::Fold(input));
        }
    }
}
