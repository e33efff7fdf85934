//! One seed's fault simulation: a random scenario, an hour of faults, then none until it settles.

mod ahead;
mod capacity;
mod devices;
mod faults;
mod lifecycle;
mod scenario;

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use capacity::CapacityDraws;
use fastrand::Rng;
pub use faults::Fault;
use plimsoll_event::Event;
use plimsoll_model::*;
use strum::IntoEnumIterator;

use super::{Conditions, Invariant, Sim, Supply, Violation, driver::up_to};

const STORM: Span = Span::minutes(60);

pub struct Trial {
    pub sim: Sim,
    /// How often each fault struck.
    pub faults: BTreeMap<Fault, u32>,
    rng: Rng,
    capacity: CapacityDraws,
    ahead: ahead::Ahead,
}

impl Trial {
    /// Equal seeds give equal runs, on every machine.
    pub fn run(seed: u64) -> (Self, Result<(), Violation>) {
        let mut rng = Rng::with_seed(seed);
        let mut ahead = ahead::Ahead::draw(seed);
        let mut sim = scenario::random(&mut rng, ahead.start());
        let capacity = CapacityDraws::begin(seed, &mut sim);
        ahead.set_up(&mut sim);
        let mut trial = Self { sim, faults: BTreeMap::new(), rng, capacity, ahead };
        devices::add(&mut trial.sim, seed);
        let played = catch_unwind(AssertUnwindSafe(|| {
            trial.ahead.play_earlier_days(&mut trial.sim);
            trial.storm();
            trial.end_the_faults();
            trial.sim.settle();
            trial.sim.verify()
        }));
        let panicked = |_| {
            let detail = "a panic stopped the run".into();
            Err(Violation { invariant: Invariant::Settles, at: trial.sim.now(), detail })
        };
        let verdict = played.unwrap_or_else(panicked);
        (trial, verdict)
    }

    fn has_failed(&self) -> bool {
        self.sim.checker.violation.is_some()
    }

    /// Each seed has only some kinds of fault, so that the harsh ones do not hide the subtle.
    fn storm(&mut self) {
        let kinds: Vec<_> = Fault::iter().filter(|_| self.rng.u8(..5) < 2).collect();
        let end = self.sim.now() + STORM;
        while self.sim.now() < end && !self.has_failed() {
            let next = self.sim.now() + up_to(&mut self.rng, Span::minutes(3));
            self.ahead.run_to(&mut self.sim, next);
            if self.rng.bool() {
                scenario::change_workload(&mut self.sim, &mut self.rng);
            }
            self.capacity.change(&mut self.sim);
            if let Some(&fault) = pick(&mut self.rng, &kinds) {
                if self.rng.bool() {
                    self.await_a_delicate_moment();
                }
                // A failed run keeps the journal that shows why.
                if !self.has_failed() && fault.strike(&mut self.sim, &mut self.rng).is_some() {
                    *self.faults.entry(fault).or_default() += 1;
                }
            }
        }
    }

    /// Runs to a few steps after one of the next intents.
    fn await_a_delicate_moment(&mut self) {
        let known = self.sim.state().seq;
        let intents = self.rng.u32(1..=4);
        let mut read = known as usize;
        let mut seen = 0;
        let mut steps = self.rng.u32(..16);
        let _ = self.sim.run_until(Span::minutes(3), |sim| {
            let new = sim.records()[read..].iter();
            seen +=
                new.filter(|record| matches!(record.event, Event::Intent { .. })).count() as u32;
            read = sim.records().len();
            steps = steps.saturating_sub(u32::from(seen >= intents));
            seen >= intents && steps == 0
        });
    }

    /// Machines that were born defective stay so: it is for the autoscaler to clear them.
    fn end_the_faults(&mut self) {
        *self.sim.conditions() = Conditions::default();
        lifecycle::calm(&mut self.sim);
        let world = &mut self.sim.world;
        world.cloud.set_quota(Quota::default());
        for group in world.cloud.groups().map(|g| g.group.id.clone()).collect::<Vec<_>>() {
            world.cloud.set_supply(&group, Supply::Plenty);
        }
        let broken = world.cluster.hosts().filter(|host| host.is_broken());
        for node in broken.map(|host| host.node.name.clone()).collect::<Vec<_>>() {
            world.cluster.mend_node(&node);
        }
        // A label that a node has lost stays lost.
        for node in world.cluster.hosts().map(|host| host.node.name.clone()).collect::<Vec<_>>() {
            faults::maintain(&mut self.sim, &node, false, false);
        }
    }
}

/// Draws a `u32`, since a `usize` would make a seed mean something else on a 32-bit machine.
fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> Option<&'a T> {
    items.get(rng.u32(..items.len().max(1) as u32) as usize)
}

fn one_of<T: Copy, const N: usize>(rng: &mut Rng, items: [T; N]) -> T {
    items[rng.u32(..N as u32) as usize]
}
