//! The policy's blocks for capacity that comes before its pods.

use plimsoll_model::{Span, WorkloadKind, WorkloadRef};

use crate::{Weekday, Window};

block!(Schedule {
    /// What `why` and the log call it.
    name: String,
    /// The days on which it starts, `mon` to `sun`. Empty is every day.
    days: Vec<Weekday>,
    /// When the capacity must be Ready, as `HH:MM`. Left out, midnight.
    start: Option<String>,
    /// How long it is kept from then.
    duration: Span = Span::minutes(60),
    /// The IANA time zone of `days` and `start`, such as `Europe/Berlin`. Left out, UTC.
    time_zone: Option<String>,
    /// Room for pods that request this many cores in all. Those that exist count.
    cpu_cores: u32,
    /// The same for memory, in GiB.
    memory_gb: u32,
    /// Instead of cores and memory: a workload, as `NAMESPACE/NAME`.
    workload: Option<String>,
    /// Its kind. A CronJob's is `Job`.
    kind: WorkloadKind,
    /// Room for this many of its pods. Those that exist count.
    pods: u32,
});

impl Schedule {
    pub fn window(&self) -> Window<'_> {
        Window {
            days: &self.days,
            start: self.start.as_deref(),
            duration: Some(self.duration),
            time_zone: self.time_zone.as_deref(),
        }
    }

    pub fn workload_ref(&self) -> Option<WorkloadRef> {
        Some(WorkloadRef { kind: self.kind, key: self.workload.as_deref()?.into() })
    }
}

block!(Forecasting {
    /// Learn the workloads' daily and weekly rises, and have machines Ready just before them.
    enabled: bool,
    /// Also go by CronJobs' schedules. Needs `list` and `watch` on them, and a restart to turn on.
    cron_jobs: bool = true,
    /// Machines that wait for forecast pods may cost this percentage of the last week's bill.
    max_cost_percentage: f64 = 2.0,
    /// Nothing is bought for a workload while less than this percentage of its recent forecasts came true.
    min_hit_percentage: u32 = 75,
    /// The IANA time zone whose clocks and weekends the rises follow. Left out, UTC.
    time_zone: Option<String>,
});

impl Forecasting {
    pub fn reads_cron_jobs(&self) -> bool {
        self.enabled && self.cron_jobs
    }
}
