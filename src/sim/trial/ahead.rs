//! Random schedules, and rises for the forecast: some that it has seen on earlier days, and some
//! that a CronJob announces. Either may then fail to come.

use std::collections::VecDeque;

use fastrand::Rng;
use plimsoll_config::{Schedule, Settings, Weekday};
use plimsoll_model::*;

use super::{one_of, pick};
use crate::{Controller, START, Sim, Workload};

const DAY: Span = Span::minutes(24 * 60);
const RISING: &str = "rising";

pub(super) struct Ahead {
    rng: Rng,
    foresight: Option<Foresight>,
    /// When the rising workload is scaled, and to what.
    script: VecDeque<(Timestamp, u32)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Foresight {
    EarlierDays,
    CronJob,
}

impl Ahead {
    pub fn draw(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed ^ u64::from_be_bytes(*b"forecast"));
        let foresight = [Foresight::EarlierDays, Foresight::CronJob].get(rng.u8(..14) as usize);
        Self { foresight: foresight.copied(), rng, script: VecDeque::new() }
    }

    /// The storm is on a Monday, so the workdays before it are Thursday and Friday.
    pub fn start(&self) -> Timestamp {
        if self.foresight == Some(Foresight::EarlierDays) { START - DAY.times(4) } else { START }
    }

    pub fn set_up(&mut self, sim: &mut Sim) {
        let mut settings = Settings::clone(&sim.driver.settings);
        if self.rng.u8(..6) == 0 {
            let count = self.rng.u32(1..=2);
            settings.policy.schedules = (0..count).map(|n| self.schedule(n, sim)).collect();
        }
        if let Some(foresight) = self.foresight {
            settings.policy.forecast.enabled = true;
            settings.policy.forecast.max_cost_percentage = one_of(&mut self.rng, [2.0, 50.0, 50.0]);
            self.add_rising_workload(foresight, sim);
        }
        sim.driver.settings = settings.into();
    }

    /// It opens during the storm, and either closes soon or outlasts the run.
    fn schedule(&mut self, number: u32, sim: &Sim) -> Schedule {
        let rng = &mut self.rng;
        let schedule = Schedule {
            name: format!("s{number}"),
            days: vec![Weekday::Mon],
            start: Some(format!("00:{:02}", rng.u32(..50))),
            duration: one_of(
                rng,
                [Span::minutes(5), Span::minutes(30), DAY.times(6), DAY.times(6)],
            ),
            ..Schedule::default()
        };
        let named =
            sim.world.cluster.workloads().filter_map(|workload| match workload.controller {
                Controller::Deployment => {
                    Some((WorkloadKind::Deployment, workload.key.to_string()))
                }
                Controller::StatefulSet => {
                    Some((WorkloadKind::StatefulSet, workload.key.to_string()))
                }
                _ => None,
            });
        match pick(rng, &named.collect::<Vec<_>>()).cloned().filter(|_| rng.bool()) {
            Some((kind, name)) => {
                Schedule { kind, workload: Some(name), pods: rng.u32(1..=8), ..schedule }
            }
            None => {
                let memory_gb = one_of(rng, [0, 8, 40]);
                Schedule { cpu_cores: rng.u32(1..=16), memory_gb, ..schedule }
            }
        }
    }

    fn add_rising_workload(&mut self, foresight: Foresight, sim: &mut Sim) {
        let rng = &mut self.rng;
        let (minute, pods) = (rng.u64(10..50), rng.u32(2..=8));
        let at = START + Span::minutes(minute);
        let cpu = one_of(rng, [500, 1000, 1500]);
        let workload = match foresight {
            Foresight::EarlierDays => {
                for then in [at - DAY.times(4), at - DAY.times(3)] {
                    self.script.extend([(then, pods), (then + Span::minutes(30), 0)]);
                }
                Workload::deployment(RISING, 0).cpu(cpu)
            }
            Foresight::CronJob => {
                let job = Workload::job(RISING, 0, Span::minutes(5)).cpu(cpu);
                sim.add_cron_job(&job, &format!("{minute} 0 * * mon"), pods);
                job
            }
        };
        sim.add(workload);
        self.script.push_back((at, one_of(rng, [pods, pods, pods / 2, pods + 2, 0])));
    }

    pub fn play_earlier_days(&mut self, sim: &mut Sim) {
        if sim.now() < START {
            // Days of replacing nodes for their age would make the seed slow, and show nothing new.
            let settings = Settings::clone(&sim.driver.settings);
            let mut calm = settings.clone();
            calm.policy.node_lifecycle = Default::default();
            sim.configure(calm);
            self.run_to(sim, START);
            sim.configure(settings);
        }
    }

    pub fn run_to(&mut self, sim: &mut Sim, end: Timestamp) {
        while let Some(&(at, replicas)) = self.script.front().filter(|(at, _)| *at <= end) {
            self.script.pop_front();
            sim.run_to(at);
            sim.scale(RISING, replicas);
        }
        sim.run_to(end);
    }
}
