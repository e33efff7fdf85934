//! Holds the autoscaler to its promises. It judges by the world, and shares no logic with the
//! deciders.

mod availability;
mod capacity;
mod harm;
mod headroom;
mod lifecycle;
mod limits;
mod orders;
mod replay;
mod rest;
mod schedules;
mod surplus;
mod watched;
mod wiring;

use std::{collections::BTreeMap, fmt};

pub(super) use lifecycle::SICKNESS;
use plimsoll_config::Settings;
use plimsoll_event::*;
use plimsoll_model::*;
pub(super) use rest::{
    leftovers, looks_like_an_outage, mirages, unfinished_business, unproven_groups,
};
use serde::Serialize;

pub(super) use watched::Watched;
pub use wiring::Wiring;

use super::{Call, Store, World};

/// How long a change that the autoscaler did not make can go unseen under the worst conditions.
const BLIND_SPELL: Span = Span::secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Invariant {
    /// No machine is removed from under a pod, and no pod is moved that must stay.
    Work = 1,
    /// No eviction or removal breaks a disruption budget, and no call a pause.
    Budgets,
    /// No order or removal passes a bound.
    Limits,
    /// No order is placed twice, and no request is promised room that is not there.
    Orders,
    /// Every effect has an earlier, durable intent, and a replay gives the same decisions.
    Journal,
    /// Without faults, what can run does, what can go does, nothing of ours is left behind, and
    /// changes end.
    Settles,
    /// No move by choice takes a workload's last Ready pod, and no hold cordons running work.
    Availability,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub invariant: Invariant,
    pub at: Timestamp,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invariant {} broke at {}: {}", self.invariant as u8, self.at, self.detail)
    }
}

/// How things stood when a call was sent.
struct Effect {
    intent: Seq,
    history: u32,
    clock_jumps: u32,
    stated: orders::Stated,
}

#[derive(Default)]
pub(super) struct Checker {
    /// The first, since the rest may follow from it.
    pub violation: Option<Violation>,
    pub wiring: Wiring,
    /// When the cluster was first listed into the present journal.
    pub first_read: Timestamp,
    /// By the id of their call.
    in_flight: BTreeMap<u64, Effect>,
    orders: orders::Orders,
    /// Until then, a limit may be passed because of what the autoscaler cannot know.
    blind_until: Timestamp,
    clock_jumps: u32,
    last_clock_jump: Option<Timestamp>,
    /// The decisions up to here have been recomputed.
    replayed: Seq,
}

impl Checker {
    pub fn report(&mut self, invariant: Invariant, at: Timestamp, detail: String) {
        self.violation.get_or_insert(Violation { invariant, at, detail });
    }

    pub fn note_foreign_resize(&mut self, now: Timestamp) {
        self.blind_until = now + BLIND_SPELL;
        self.orders.clear();
    }

    pub fn note_clock_jump(&mut self, world: &World) {
        self.last_clock_jump = Some(world.now());
        self.clock_jumps += 1;
        self.orders.note_clock_jump(world);
    }

    pub fn replay(&mut self, records: &[Record]) {
        if let Err(violation) = replay::recompute(records, self.replayed, self.wiring) {
            self.violation.get_or_insert(violation);
        }
        self.replayed = records.len() as Seq;
    }

    pub fn forget_after(&mut self, seq: Seq) {
        self.replayed = self.replayed.min(seq);
    }

    fn note_call(&mut self, call: &Call, store: &Store, now: Timestamp) {
        let Call { id, intent, ref action, .. } = *call;
        let on_disk = &store.records[..store.durable as usize];
        let record = on_disk.get(intent as usize - 1).map(|record| &record.event);
        if !matches!(record, Some(Event::Intent { action: intended }) if intended == action) {
            self.report(Invariant::Journal, now, format!("no intent on disk to {action}"));
        }

        let effect = Effect {
            intent,
            history: store.history,
            clock_jumps: self.clock_jumps,
            stated: orders::Stated::of(intent, store),
        };
        self.in_flight.insert(id, effect);
    }

    /// Lets a call take effect, and judges what it did.
    fn watch(
        &mut self,
        call: &Call,
        world: &mut World,
        settings: &Settings,
        history: u32,
    ) -> Outcome {
        let effect = &self.in_flight.remove(&call.id).expect("a call is sent before it lands");
        let action = &call.action;
        let now = world.now();
        let harm = harm::of(action, world, settings, self.last_clock_jump).or_else(|| {
            Some((Invariant::Availability, availability::harm(action, world, settings)?))
        });
        let harm =
            harm.or_else(|| Some((Invariant::Budgets, lifecycle::broken_pause(action, world)?)));
        let size = action.group().map(|group| world.cloud.target(group));
        let takes_capacity = limits::takes_capacity(action, world);
        let outcome = (self.wiring.perform)(world, action);
        let mut found = if outcome == (Outcome::Done {}) { harm } else { None };
        if let Some((group, size)) = action.group().zip(size)
            && size != world.cloud.target(group)
        {
            if effect.history != history {
                // Its intent was lost with the journal, so the daemon sees an outside change.
                self.note_foreign_resize(now);
            }
            let (limit, repeat) = match action {
                Action::Grow { .. } => (
                    limits::ceiling_passed(group, world, settings),
                    self.orders.place(effect, (group, size), world, settings),
                ),
                _ => {
                    self.orders.forget(group);
                    (
                        takes_capacity
                            .then(|| limits::floor_passed(group, world, settings))
                            .flatten(),
                        None,
                    )
                }
            };
            if effect.clock_jumps != self.clock_jumps {
                self.orders.note_clock_jump(world);
            }
            if self.blind_until <= now {
                let fault = limit.map(|detail| (Invariant::Limits, detail));
                found = found.or(fault).or(repeat.map(|detail| (Invariant::Orders, detail)));
            }
        }
        if let Some((invariant, detail)) = found {
            self.report(invariant, now, format!("#{} ({action}): {detail}", effect.intent));
        }
        outcome
    }
}
