//! The watches of the cluster and the polls of the cloud.

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::Input;

use super::{Driver, Task, up_to};
use crate::World;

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
    pub fn sense(&mut self, world: &mut World) {
        let (now, facts) = (world.now(), std::mem::take(&mut world.cluster.facts));
        let Some(process) = &mut self.process else { return };
        let senses = &process.senses;
        let (is_watching, is_current) =
            (senses.is_watching, senses.observed == Some(world.cloud.version));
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

    pub(super) fn list(&mut self, world: &World) {
        if !self.store.state.cluster.was_read {
            self.first_read = world.now();
        }
        for (kind, inputs) in world.cluster.lists() {
            inputs.into_iter().for_each(|input| self.deliver(watch_of(kind), input, world.now()));
        }
        self.after_every_watch(Event::RightsSeen { rights: world.cluster.rights });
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
        (senses.observed, senses.cloud_back) = (None, senses.cloud_back.max(now + outage));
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

    pub(super) fn poll(&mut self, world: &World) {
        let Some(process) = &mut self.process else { return };
        let (senses, now) = (&mut process.senses, world.now());
        if senses.next_poll.take_if(|next| *next <= now).is_none() || now < senses.cloud_back {
            return;
        }
        (senses.observed, senses.last_poll) = (Some(world.cloud.version), now);
        let arrival = now + up_to(&mut self.rng, self.conditions.observation_lag);
        senses.last_arrival = senses.last_arrival.max(arrival);
        let notices = world.cloud.notices().iter().cloned();
        let notices = notices.map(|notice| Event::NoticeSeen { notice }).collect();
        let seen = Input::Observed(world.cloud.observe());
        for input in [seen, Input::Events(Actor::NodegroupManager, notices)] {
            process.tasks.set(senses.last_arrival, Task::Fold(input));
        }
    }
}
