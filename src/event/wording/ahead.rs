//! Schedules and forecasts.

use std::fmt::{self, Display, Formatter};

use plimsoll_model::Rise;

use crate::{Evidence, OpenForecast, ScheduleOpening, Withheld};

impl Display for ScheduleOpening {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { name, ready_by, until, boot, unseen } = self;
        write!(f, "schedule {name} wants its capacity Ready from {ready_by} to {until}")?;
        match (unseen, boot) {
            (Some(workload), _) => {
                write!(f, ", and buys nothing until a pod of {workload} is seen")
            }
            (None, Some(boot)) => write!(f, ", and machines have taken up to {boot}"),
            (None, None) => Ok(()),
        }
    }
}

impl Display for OpenForecast {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { forecast, from, pods, stake, withheld } = self;
        let to = from.saturating_add(*pods);
        write!(f, "{} is to go from {from} to {to} pods at {}, ", forecast.workload, forecast.at)?;
        match &forecast.evidence {
            Evidence::CronJob { schedule } => write!(f, "by its CronJob's schedule {schedule}")?,
            Evidence::Days { rises } => {
                let times: Vec<_> = rises.iter().map(|Rise { at, .. }| at.to_string()).collect();
                write!(f, "as it rose at {}", times.join(", "))?;
            }
        }
        let dollars = |millionths: &u64| *millionths as f64 / 1e6;
        match withheld {
            None => Ok(()),
            Some(Withheld::Misses { hit_percentage }) => write!(
                f,
                "; nothing is bought, as only {hit_percentage}% of its recent forecasts came true"
            ),
            Some(Withheld::Budget { left }) => write!(
                f,
                "; nothing is bought, as a miss would cost ${:.3} and \
                 policy.forecast.max_cost_percentage leaves ${:.3}",
                dollars(stake),
                dollars(left)
            ),
        }
    }
}
