//! Lets a run come to rest, and checks what it has come to.

use std::collections::BTreeMap;

use plimsoll_config::Settings;
use plimsoll_event::{Action, Event, Record};
use plimsoll_model::Span;

use crate::{Invariant, Sim, check};

const HOUR: Span = Span::minutes(60);
/// Twice the longest that a first cooldown lasts, so that churn which recurs daily shows.
const STILLNESS: Span = Span::minutes(48 * 60);
/// Time for a day's cooldown to end, and for what it held up to be done.
const SETTLING_MAX: Span = Span::minutes(30 * 60);
/// A rise that has stopped coming is still bought for on the second day: after three hits, one miss
/// leaves the 75% that `min_hit_percentage` asks for.
const UNLEARNING: Span = Span::minutes(24 * 60);

impl Sim {
    /// Runs until no call has been made for 48 hours. [`Self::verify`] then has the verdict.
    pub fn settle(&mut self) {
        let mut deadline = self.now() + SETTLING_MAX;
        if self.driver.settings.policy.forecast.enabled {
            deadline = deadline + UNLEARNING;
        }
        let mut still_since = self.now();
        while self.now() < still_since + STILLNESS {
            if self.checker.violation.is_some() {
                return;
            }
            let known = self.records().len();
            self.run_for(HOUR);
            let is_call = |record: &&Record| matches!(record.event, Event::Intent { .. });
            if let Some(call) = self.records()[known..].iter().rfind(is_call) {
                if self.now() > deadline {
                    let last = call.event.to_string();
                    if !self.end_rare_retries() {
                        return self.fail(format!("a steady workload still changes: {last}"));
                    }
                    deadline = self.now() + SETTLING_MAX;
                }
                still_since = self.now();
            }
            // The daemon ticks every few seconds, and so finds what time alone has changed.
            self.driver.tick_now(self.world.now());
        }
        if let Some(undone) = self.unfinished_business() {
            self.fail(undone);
        }
    }

    /// If a group is being retried for pods that it only seems to fit, and no more than twice a day,
    /// withdraws those pods so that the rest can be judged.
    fn end_rare_retries(&mut self) -> bool {
        let mut orders = BTreeMap::<_, u32>::new();
        for (_, action) in self.actions().filter(|(at, _)| self.now() < *at + HOUR.times(24)) {
            if let Action::Grow { group, .. } = action {
                *orders.entry(group).or_default() += 1;
            }
        }
        let mirages = check::mirages(&self.world, &self.driver.settings);
        let is_retrying = !mirages.is_empty() && orders.values().all(|&count| count <= 2);
        if is_retrying {
            mirages.iter().for_each(|pod| self.world.cluster.withdraw(pod));
            // A schedule of such pods would go on asking for their room.
            let mut settings = Settings::clone(&self.driver.settings);
            settings.policy.schedules.retain(|schedule| {
                let named = schedule.workload.as_ref();
                named
                    .is_none_or(|name| !mirages.iter().any(|key| key.to_string().starts_with(name)))
            });
            if settings != *self.driver.settings {
                self.configure(settings);
            }
        }
        is_retrying
    }

    /// What the autoscaler still has to do before the world is at rest.
    pub fn unfinished_business(&self) -> Option<String> {
        let world = &self.world;
        let settings = &self.driver.settings;
        let unproven = check::unproven_groups(world, self.records());
        if check::looks_like_an_outage(world, settings, self.checker.first_read) {
            check::leftovers(world, settings, &unproven)
        } else {
            check::unfinished_business(world, settings, &unproven)
        }
    }

    fn fail(&mut self, detail: String) {
        self.checker.report(Invariant::Settles, self.world.now(), detail);
    }
}
