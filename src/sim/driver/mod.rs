//! Stands in for the actors on a virtual clock: it feeds the real fold and the real deciders, and
//! makes their calls. The simulator and `plan` both run on it.

mod calls;
mod conditions;
mod environment;
mod senses;
mod store;

use std::sync::Arc;

pub use conditions::Conditions;
pub(super) use conditions::up_to;
pub use environment::{Call, Environment};
use fastrand::Rng;
use plimsoll_config::Settings;
use plimsoll_decide::{Decision, View, decide, pace};
use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Input, State};
pub use store::{Recovery, Store};
use strum::IntoEnumIterator;

use super::timers::Timers;

/// From a record's being folded to a decider's seeing it.
const DELIVERY: Span = Span::millis(2);
/// More ticks and decisions than this in a minute mean that the deciders are going round in circles.
const TURNS_MAX: u32 = 5000;

pub struct Driver {
    pub settings: Arc<Settings>,
    pub store: Store,
    pub conditions: Conditions,
    /// The last event, if the deciders went round in circles and the process was stopped for it.
    pub runaway: Option<String>,
    pub decide: fn(Decider, &View) -> Decision,
    pub pace: fn(Decider, &State) -> Span,
    /// How many milliseconds the daemon's clock is ahead of the world's.
    pub(crate) skew: i64,
    process: Option<Process>,
    /// Counts the processes that have run.
    epoch: u32,
    /// These outlive the process that made them.
    calls: Timers<Call>,
    calls_made: u64,
    rng: Rng,
}

/// What is lost in a crash.
#[derive(Default)]
struct Process {
    tasks: Timers<Task>,
    actors: Vec<DeciderActor>,
    senses: senses::Senses,
    is_syncing: bool,
    /// Intents up to here have been carried out.
    dispatched: Seq,
    /// The ticks and decisions of the present minute.
    turns: (i64, u32),
}

/// What the daemon's actor for a decider would remember between runs.
struct DeciderActor {
    decider: Decider,
    /// A look is due, or a decision is on its way to the journal.
    is_busy: bool,
    /// It does not run again before this, however many records arrive.
    next_run: Timestamp,
    /// When it asked to be requeued, by the daemon's clock.
    wake: Timestamp,
}

enum Task {
    Fold(Input),
    Look(usize),
    Decided(usize, Input),
    Sync,
    List,
    Poll,
}

impl Driver {
    pub fn new(settings: Settings, seed: u64) -> Self {
        Self {
            settings: Arc::new(settings),
            store: Store::default(),
            runaway: None,
            decide,
            pace,
            calls_made: 0,
            conditions: Conditions::default(),

            skew: 0,
            process: None,
            epoch: 0,
            calls: Timers::default(),
            rng: Rng::with_seed(seed),
        }
    }

    pub fn has_ever_run(&self) -> bool {
        self.epoch > 0
    }

    pub fn calls_made(&self) -> usize {
        self.calls_made as usize
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn start(&mut self, now: Timestamp) {
        if self.is_running() {
            return;
        }
        let actor = |decider| DeciderActor {
            decider,
            is_busy: false,
            next_run: now,
            wake: Timestamp::NEVER,
        };
        self.epoch += 1;
        self.process =
            Some(Process { actors: Decider::iter().map(actor).collect(), ..Default::default() });
        let started = Event::started();
        let configured = Event::configured(self.settings.clone());
        self.fold(Input::Events(Actor::Daemon, vec![started, configured]), now);
        self.set(now, Task::List);
    }

    /// Fails if a snapshot does not read back.
    pub(crate) fn crash(&mut self, recovery: Recovery) -> Result<(), String> {
        self.process = None;
        self.store.recover(recovery, &mut self.rng)
    }

    pub fn configure(&mut self, settings: Settings, now: Timestamp) {
        self.settings = Arc::new(settings);
        let configured = Event::configured(self.settings.clone());
        self.fold(Input::Events(Actor::Daemon, vec![configured]), now);
    }

    /// When it next has something to do. [`Timestamp::NEVER`] if it only waits for news.
    pub fn next(&self) -> Timestamp {
        let process = self.process.as_ref().map(|p| p.tasks.next().min(self.next_tick(p)));
        process.unwrap_or(Timestamp::NEVER).min(self.calls.next())
    }

    fn next_tick(&self, process: &Process) -> Timestamp {
        match process.actors.iter().map(|actor| actor.wake).min() {
            Some(wake) if wake != Timestamp::NEVER => Timestamp(wake.0.saturating_sub(self.skew)),
            _ => Timestamp::NEVER,
        }
    }

    /// Does the next thing that is due by `end`, and says whether there was one. With none, it moves
    /// the clock there. It does one thing only, so that a crash can come between any two.
    pub fn step(&mut self, environment: &mut dyn Environment, end: Timestamp) -> bool {
        self.sense(environment);
        let now = environment.now();
        let next = environment.next().min(self.next());
        if next > now || environment.next() <= now {
            environment.advance_to(next.min(end).max(now));
        } else {
            self.do_task(environment);
        }
        next <= end
    }

    fn do_task(&mut self, environment: &mut dyn Environment) {
        let now = environment.now();
        if let Some(call) = self.calls.pop(now) {
            return self.land(call, environment);
        }
        let Some(process) = &mut self.process else { return };
        match process.tasks.pop(now) {
            Some(Task::Fold(input)) => self.fold(input, now),
            Some(Task::Look(index)) => self.look(index, now),
            Some(Task::Decided(index, input)) => {
                process.actors[index].is_busy = false;
                self.fold(input, now);
                self.count_turn(now);
            }
            Some(Task::Sync) => {
                process.is_syncing = false;
                self.store.sync();
                self.dispatch(now, environment);
            }
            Some(Task::List) => self.list(environment),
            Some(Task::Poll) => self.poll(environment),
            None => self.tick(now),
        }
    }

    fn clock(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0 + self.skew)
    }

    fn set(&mut self, at: Timestamp, task: Task) {
        if let Some(process) = &mut self.process {
            process.tasks.set(at, task);
        }
    }

    fn fold(&mut self, input: Input, now: Timestamp) {
        let clock = self.clock(now);
        let Some(process) = &mut self.process else { return };
        if self.store.accept(input, clock).is_empty() {
            return;
        }
        if !std::mem::replace(&mut process.is_syncing, true) {
            process.tasks.set(now + up_to(&mut self.rng, self.conditions.sync_lag), Task::Sync);
        }
        for (index, actor) in process.actors.iter_mut().enumerate() {
            if !std::mem::replace(&mut actor.is_busy, true) {
                process.tasks.set(actor.next_run.max(now + DELIVERY), Task::Look(index));
            }
        }
    }

    fn look(&mut self, index: usize, now: Timestamp) {
        let Some(process) = &mut self.process else { return };
        let actor = &mut process.actors[index];
        let view = self.store.view();
        let state = view.state();
        let decision = (self.decide)(actor.decider, view);
        actor.next_run = now + (self.pace)(actor.decider, state);
        actor.wake = decision.wake.unwrap_or(Timestamp::NEVER);
        actor.is_busy = !decision.events.is_empty();
        if actor.is_busy {
            let basis = Basis { decider: actor.decider, read: state.seq };
            let folded = now + up_to(&mut self.rng, self.conditions.decision_lag);
            process.tasks.set(folded, Task::Decided(index, Input::Decided(basis, decision.events)));
        }
    }

    fn tick(&mut self, now: Timestamp) {
        let clock = self.clock(now);
        let Some(process) = &mut self.process else { return };
        let mut any_due = false;
        for actor in &mut process.actors {
            if actor.wake <= clock {
                actor.wake = Timestamp::NEVER;
                any_due = true;
            }
        }
        if any_due {
            self.tick_now(now);
        }
    }

    pub fn tick_now(&mut self, now: Timestamp) {
        self.fold(Input::Events(Actor::Daemon, vec![Event::Tick {}]), now);
        self.count_turn(now);
    }

    fn count_turn(&mut self, now: Timestamp) {
        let Some(Process { turns, .. }) = &mut self.process else { return };
        let minute = now.0 / 60_000;
        *turns = (minute, if turns.0 == minute { turns.1 + 1 } else { 1 });
        if turns.1 > TURNS_MAX {
            self.runaway = self.store.records.last().map(|record| record.event.to_string());
            self.process = None;
        }
    }
}
