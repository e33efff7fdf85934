//! The schedules of CronJobs.

use croner::{
    Cron, Weekday,
    parser::{CronParser, Seconds, Year},
};
use jiff::tz::TimeZone;
use plimsoll_model::Timestamp;

use crate::time_zone;

const MINUTE_MILLIS: i64 = 60_000;

pub struct CronSchedule {
    cron: Cron,
    zone: TimeZone,
}

impl CronSchedule {
    /// With no zone, the controller manager's clock is taken to show UTC.
    pub fn parse(schedule: &str, zone: Option<&str>) -> Result<Self, String> {
        // Servers refuse this prefix in new CronJobs, and honour it in old ones.
        let prefixed = ["CRON_TZ=", "TZ="].iter().find_map(|key| schedule.strip_prefix(key));
        let (zone, fields) = match prefixed.and_then(|rest| rest.split_once(' ')) {
            Some((zone, fields)) => (zone, fields),
            None => (zone.unwrap_or("UTC"), schedule),
        };
        let zone = time_zone(zone).ok_or_else(|| format!("{zone:?} is not an IANA time zone"))?;
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        // Kubernetes takes `?` for `*` in any field, and `5/10` for `5-59/10`.
        let cron = parser.sloppy_ranges(true).build().parse(&fields.trim().replace('?', "*"));
        let cron = cron.map_err(|error| format!("the schedule {schedule:?}: {error}"))?;
        Ok(Self { cron, zone })
    }

    /// Its runs after `from`, up to `to`. It tries each minute, so the span should be short.
    pub fn runs(&self, from: Timestamp, to: Timestamp) -> impl Iterator<Item = Timestamp> {
        let minutes = from.0.div_euclid(MINUTE_MILLIS) + 1..=to.0.div_euclid(MINUTE_MILLIS);
        let times = minutes.map(|minute| Timestamp(minute * MINUTE_MILLIS));
        times.filter(|&time| self.runs_at(time) == Some(true))
    }

    fn runs_at(&self, time: Timestamp) -> Option<bool> {
        let time = self.zone.to_datetime(jiff::Timestamp::from_millisecond(time.0).ok()?);
        let [month, day, hour, minute] =
            [time.month(), time.day(), time.hour(), time.minute()].map(|part| part as u32);
        let weekday = Weekday::from_days_from_sunday(time.weekday().to_sunday_zero_offset() as u32);
        let pattern = &self.cron.pattern;
        Some(
            pattern.minute_match(minute).ok()?
                && pattern.hour_match(hour).ok()?
                && pattern.month_match(month).ok()?
                && pattern.day_match(time.year().into(), month, day, weekday).ok()?,
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// From Friday, 2027-03-26, for three days. Berlin's clocks skip from 02:00 to 03:00 on Sunday.
    fn runs(schedule: &str, zone: Option<&str>) -> Result<Vec<String>, String> {
        let at = |time: &str| Timestamp::from(time.parse::<jiff::Timestamp>().unwrap());
        let schedule = CronSchedule::parse(schedule, zone)?;
        let runs = schedule.runs(at("2027-03-26T00:00Z"), at("2027-03-28T23:59Z"));
        Ok(runs.map(|run| run.to_string()[8..16].to_owned()).collect())
    }

    #[test]
    fn a_schedule_runs_when_kubernetes_runs_it() {
        let berlin = Some("Europe/Berlin");
        for (schedule, zone, want) in [
            ("@daily", None, &["27T00:00", "28T00:00"][..]),
            ("0 9 * * *", berlin, &["26T08:00", "27T08:00", "28T07:00"]),
            ("30 2 * * *", berlin, &["26T01:30", "27T01:30"]),
            ("CRON_TZ=Asia/Kolkata 0 9 ? * mon-fri", None, &["26T03:30"]),
            ("10/25 6 * MAR 0", None, &["28T06:10", "28T06:35"]),
            // Either the day of the month or that of the week.
            ("0 1 26 * sun", None, &["26T01:00", "28T01:00"]),
            ("0 0 30 2 *", None, &[]),
        ] {
            assert_eq!(runs(schedule, zone).unwrap(), want, "{schedule}");
        }
    }

    #[test]
    fn what_names_no_times_of_day_is_refused_by_name() {
        assert!(runs("@every 90m", None).unwrap_err().contains("@every 90m"));
        assert!(runs("0 0 * * *", Some("Mars/Olympus")).unwrap_err().contains("Mars/Olympus"));
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn any_text_is_read_or_refused(text in "(TZ=|@)?([-*/,?#LW0-9é]{0,4} ){0,6}") {
            if let Ok(schedule) = CronSchedule::parse(&text, None) {
                prop_assert!(schedule.runs(Timestamp(0), Timestamp(3_600_000)).count() <= 60);
            }
        }
    }
}
