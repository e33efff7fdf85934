//! The rules of schedules and of the forecast.

use plimsoll_model::{ObjectKey, WorkloadKind};

use super::Rules;
use crate::{Policy, Schedule, Window};

/// As many pieces of room as are planned for at once.
const AMOUNT_MAX: u32 = 100_000;

impl Rules {
    pub(super) fn ahead(&mut self, Policy { schedules, forecast, .. }: &Policy) {
        self.named("policy.schedules", "name", schedules.iter().map(|schedule| &schedule.name));
        for (n, schedule) in schedules.iter().enumerate() {
            self.schedule(&format!("policy.schedules[{n}]"), schedule);
        }
        let share = forecast.max_cost_percentage;
        self.within("policy.forecast.max_cost_percentage", share, 0.0..=100.0);
        self.within("policy.forecast.min_hit_percentage", forecast.min_hit_percentage, 0..=100);
        let time_zone = forecast.time_zone.as_deref();
        let every_day = Window { days: &[], start: None, duration: None, time_zone };
        self.window("policy.forecast.", every_day);
    }

    fn schedule(&mut self, path: &str, schedule: &Schedule) {
        let at = |key: &str| format!("{path}.{key}");
        self.window(&at(""), schedule.window());
        self.within(&at("cpu_cores"), schedule.cpu_cores, 0..=AMOUNT_MAX);
        self.within(&at("memory_gb"), schedule.memory_gb, 0..=4 * AMOUNT_MAX);
        let has_amount = schedule.cpu_cores > 0 || schedule.memory_gb > 0;
        let Some(workload) = schedule.workload.as_deref() else {
            let is_unset = schedule.pods == 0 && schedule.kind == WorkloadKind::default();
            self.require(is_unset, &at("workload"), "is missing, and pods and kind need it");
            let message = "asks for nothing: give cpu_cores or memory_gb, or workload and pods";
            return self.require(has_amount || !is_unset, path, message);
        };
        let ObjectKey { namespace, name } = workload.into();
        let is_key = !namespace.is_empty() && !name.is_empty() && !name.contains('/');
        self.require(is_key, &at("workload"), format_args!("{workload:?} is not NAMESPACE/NAME"));
        self.require(!has_amount, &at("workload"), "give either this or cpu_cores and memory_gb");
        self.within(&at("pods"), schedule.pods, 1..=AMOUNT_MAX);
    }
}
