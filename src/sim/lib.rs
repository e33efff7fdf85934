//! A simulated cluster and cloud on a virtual clock, with the real deciders in charge.
//!
//! Time jumps from one timer to the next, and all chance comes from one seed, so a run is cheap and
//! can be repeated exactly. A method that is given a name which the scenario has not added panics.

mod check;
mod cloud;
mod cluster;
mod demo;
mod driver;
mod settling;
mod timers;
mod trial;
mod world;

use std::{collections::BTreeMap, fmt::Write, path::Path};

pub use check::{Invariant, Violation, Wiring};
pub use cloud::{Cloud, Life, SimGroup, SimMachine, SimProvider, Supply};
pub use cluster::{
    Availability, Cluster, Controller, DEVICE_CLASS, Host, Late, VOLUME_DRIVER, Workload, labelled,
    marked,
};
pub use demo::{Day, play_a_day};
pub use driver::{Call, Conditions, Driver, Environment, Recovery, Store};
use plimsoll_config::Settings;
use plimsoll_event::{Action, Decider, Event, Record};
use plimsoll_journal::{Journal, JournalError, Snapshot};
use plimsoll_model::*;
use plimsoll_state::State;
pub use trial::{Fault, Trial};
pub use world::{Totals, World};

use self::{
    check::{Checker, Watched},
    cluster::key_of,
};

const SPOT_TOLERATION: &str = "scheduling.cast.ai/spot";

/// A Monday at midnight.
pub const START: Timestamp = Timestamp(1_767_571_200_000);

pub struct Sim {
    pub world: World,
    driver: Driver,
    checker: Checker,
}

/// Setting a scenario up.
impl Sim {
    /// The daemon starts when time first passes.
    pub fn new(settings: Settings) -> Self {
        Self::starting_at(START, settings, 0)
    }

    pub fn starting_at(now: Timestamp, settings: Settings, seed: u64) -> Self {
        Self {
            world: World::starting_at(now),
            driver: Driver::new(settings, seed),
            checker: Checker::default(),
        }
    }

    pub fn add_group(&mut self, group: SimGroup) {
        self.world.cloud.add_group(group);
    }

    /// Adds machines that are ready nodes already.
    pub fn add_nodes(&mut self, group: &str, count: u32) -> Vec<NodeName> {
        let mut add = || {
            let machine = self.world.cloud.adopt(group, None)?;
            self.world.register(&machine, true)
        };
        (0..count).map(|_| add().unwrap_or_else(|| panic!("there is no group {group}"))).collect()
    }

    /// Adds a node as it is. It is unmanaged unless its group is one that has been added.
    pub fn add_node(&mut self, node: Node, group: Option<&str>) {
        let cloud = &mut self.world.cloud;
        group.and_then(|group| cloud.adopt(group, Some(node.machine.clone())));
        let like = group.and_then(|group| cloud.group(group)).map(|group| &group.node);
        let limits = like.map(|like| &like.attach_limits);
        let name = node.name.clone();
        self.world.cluster.register(
            node,
            limits.unwrap_or(&BTreeMap::new()),
            None,
            &Late::default(),
        );
        like.inspect(|like| self.world.cluster.start_drivers(&name, &like.devices, None));
    }

    pub fn add(&mut self, workload: Workload) {
        self.world.cluster.add(workload);
    }

    /// Announces runs of a Job. It is for the scenario to start them, or not.
    pub fn add_cron_job(&mut self, job: &Workload, schedule: &str, pods: u32) {
        let (labels, spec) = (job.labels.clone(), Shared::new(job.spec.clone()));
        let cron_job = CronJob { schedule: schedule.into(), time_zone: None, pods, labels, spec };
        let id = ObjectRef { kind: Kind::CronJob, key: job.key.clone() };
        self.world.cluster.put_object(id, Object::CronJob(cron_job));
    }

    /// Adds a replica that is already running on the node.
    pub fn place(&mut self, workload: &str, node: &NodeName) -> ObjectKey {
        let pod = self.world.cluster.place(&key_of(workload), node);
        pod.unwrap_or_else(|| panic!("there is no workload {workload}, or no node {node}"))
    }

    pub fn scale(&mut self, workload: &str, replicas: u32) {
        let scaled = self.world.cluster.scale(&key_of(workload), replicas);
        scaled.unwrap_or_else(|| panic!("there is no workload {workload}"));
    }

    pub fn roll(&mut self, deployment: &str) {
        let rolled = self.world.cluster.roll(&key_of(deployment));
        rolled.unwrap_or_else(|| panic!("there is no Deployment {deployment}"));
    }

    /// Covers a workload's pods with a disruption budget of the same name.
    pub fn add_budget(&mut self, workload: &str, availability: Availability) {
        let key = key_of(workload);
        let selector = Selector::equals("app", key.name.clone());
        self.world.cluster.add_budget(key, selector, availability);
    }

    /// The deciders look less often than the daemon's do, which makes a long run several times as
    /// quick. A step then takes up to half a second longer, and a scale-down a scan interval.
    pub fn hurry(&mut self) {
        self.driver.conditions = Conditions::IDEAL;
        self.driver.pace = |decider, state| match decider {
            Decider::ScaleDownPlanner => state.settings.scan_interval,
            _ => plimsoll_decide::pace(decider, state).max(Span::millis(500)),
        };
    }

    pub fn configure(&mut self, settings: Settings) {
        self.driver.configure(settings, self.now());
    }
}

/// Faults.
impl Sim {
    pub fn conditions(&mut self) -> &mut Conditions {
        &mut self.driver.conditions
    }

    pub fn rewire(&mut self, wiring: Wiring) {
        self.driver.decide = wiring.decide;
        self.checker.wiring = wiring;
    }

    /// The daemon stays down until [`Self::start`]. Calls that it has made still take effect.
    pub fn crash(&mut self, recovery: Recovery) {
        // Records that are about to be lost are checked first.
        if recovery != Recovery::Whole {
            self.checker.replay(&self.driver.store.records);
        }
        if let Err(error) = self.driver.crash(recovery) {
            let detail = format!("a snapshot does not read back: {error}");
            self.checker.report(Invariant::Journal, self.now(), detail);
        }
        self.checker.forget_after(self.driver.store.durable);
    }

    pub fn start(&mut self) {
        self.driver.start(self.now());
    }

    pub fn restart(&mut self) {
        self.crash(Recovery::Whole);
        self.start();
    }

    /// Holds back the watch of one kind, without the daemon's knowing.
    pub fn stall_watch(&mut self, kind: Kind, span: Span) {
        self.driver.stall_watch(kind, self.now() + span);
    }

    /// Closes every watch. The cluster is listed again after the outage.
    pub fn drop_watches(&mut self, outage: Span) {
        self.driver.drop_watches(self.now(), outage);
    }

    pub fn lose_cloud(&mut self, outage: Span) {
        self.driver.lose_cloud(self.now(), outage);
    }

    /// Moves the daemon's clock, and nobody else's.
    pub fn shift_clock(&mut self, millis: i64) {
        self.driver.skew += millis;
        self.checker.note_clock_jump(&self.world);
    }

    /// Someone else sets a group's size.
    pub fn resize(&mut self, group: &str, target: u32) {
        self.world.cloud.resize(group, target);
        self.checker.note_foreign_resize(self.world.now());
    }
}

/// Letting time pass.
impl Sim {
    pub fn run_for(&mut self, span: Span) {
        self.run_to(self.now() + span);
    }

    pub fn run_to(&mut self, end: Timestamp) {
        while self.step(end) {}
    }

    /// Stops after the first step at which the condition holds, and says whether there was one.
    #[must_use]
    pub fn run_until(&mut self, limit: Span, mut condition: impl FnMut(&Self) -> bool) -> bool {
        let end = self.now() + limit;
        while self.step(end) {
            if condition(self) {
                return true;
            }
        }
        false
    }

    /// Does the next thing that is due by `end`. With none, it moves the clock there.
    fn step(&mut self, end: Timestamp) -> bool {
        if !self.driver.has_ever_run() {
            self.world.cluster.control();
            self.start();
        }
        let Self { world, driver, checker } = self;
        let was_due = driver.step(&mut Watched { world, checker }, end);
        if let Some(last) = driver.runaway.take() {
            let detail = format!("the deciders do not come to rest: {last}");
            checker.report(Invariant::Settles, world.now(), detail);
        }
        was_due
    }
}

/// What came of it.
impl Sim {
    pub fn now(&self) -> Timestamp {
        self.world.now()
    }

    /// False after a crash, or once the deciders have gone round in circles.
    pub fn is_running(&self) -> bool {
        self.driver.is_running()
    }

    pub fn state(&self) -> &State {
        &self.driver.store.state
    }

    /// The present journal.
    pub fn records(&self) -> &[Record] {
        &self.driver.store.records
    }

    /// Every intent in it.
    pub fn actions(&self) -> impl DoubleEndedIterator<Item = (Timestamp, &Action)> {
        self.records().iter().filter_map(|record| match &record.event {
            Event::Intent { action } => Some((record.at, action)),
            _ => None,
        })
    }

    pub fn totals(&self) -> Totals {
        self.world.totals()
    }

    /// The first breach of an invariant, once every decision so far has been recomputed.
    pub fn verify(&mut self) -> Result<(), Violation> {
        self.checker.replay(&self.driver.store.records);
        self.checker.violation.clone().map_or(Ok(()), Err)
    }

    /// The journal without its ticks, a record to a line.
    pub fn story(&self) -> String {
        let records = self.records().iter().filter(|r| !matches!(r.event, Event::Tick {}));
        records.fold(String::new(), |mut story, Record { seq, at, event, .. }| {
            let _ = writeln!(story, "{seq:>6} {:>12} {event}", at.since(START));
            story
        })
    }

    /// Writes the present journal into a data directory that has none.
    pub fn write_journal(&self, directory: &Path) -> Result<(), JournalError> {
        let mut journal = Journal::create(directory, &Snapshot::empty())?;
        // A commit costs far more than a record, so each holds ten minutes.
        let period = |record: &Record| record.at.0 / 600_000;
        for commit in self.records().chunk_by(|one, next| period(one) == period(next)) {
            journal.append_unsynced(commit)?;
        }
        journal.sync()
    }
}
