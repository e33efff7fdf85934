//! Capacity that comes before its pods: schedules and forecasts.

use std::sync::Arc;

use plimsoll_model::{Rise, Span, Text, Timestamp, WorkloadRef};
use serde::{Deserialize, Serialize};

/// One occurrence of a schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduleOpening {
    pub name: Text,
    pub ready_by: Timestamp,
    pub until: Timestamp,
    /// The slowest recent boot, if the journal has seen one.
    pub boot: Option<Span>,
    /// Its workload, if no pod of that has been seen, so that nothing can be bought yet.
    pub unseen: Option<WorkloadRef>,
}

/// How many pods a workload wants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodCount {
    pub workload: WorkloadRef,
    pub pods: u32,
    /// The rise that led here, which may go on.
    pub rise: Option<Rise>,
}

/// A rise that is expected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub workload: WorkloadRef,
    pub at: Timestamp,
    /// Pods that have not come by then are no longer waited for.
    pub until: Timestamp,
    /// How long before `at` machines are ordered.
    pub lead: Span,
    /// How many pods the workload will have.
    pub level: u32,
    /// The most that it is taken to gain.
    pub gain_max: u32,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The same rise on earlier days, the latest first.
    Days {
        rises: Vec<Rise>,
    },
    CronJob {
        schedule: Text,
    },
}

/// A forecast whose time to buy has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenForecast {
    pub forecast: Arc<Forecast>,
    /// The pods that the workload had then.
    pub from: u32,
    /// How many more are expected.
    pub pods: u32,
    /// What their machines would cost if none came, in millionths of the currency unit.
    pub stake: u64,
    /// Why nothing is bought. It is scored all the same.
    pub withheld: Option<Withheld>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Withheld {
    /// Only this share of the workload's recent forecasts came true.
    Misses { hit_percentage: u32 },
    /// What is left of the budget, in millionths of the currency unit, is less than the stake.
    Budget { left: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub expected: u32,
    pub came: u32,
    pub is_hit: bool,
}
