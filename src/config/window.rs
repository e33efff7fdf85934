//! Times of the week, by the clocks of a time zone.

use std::sync::LazyLock;

use jiff::{
    SignedDuration, ToSpan,
    civil::{DateTime, Time},
    tz::{TimeZone, TimeZoneDatabase},
};
use plimsoll_model::{Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DAY: Span = Span::minutes(24 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Weekday {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// The zone of this IANA name, from the rules that are built into the binary.
pub fn time_zone(name: &str) -> Option<TimeZone> {
    static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);
    ZONES.get(name).ok().filter(|zone| !zone.is_unknown())
}

/// A time that comes back on some days of each week.
#[derive(Clone, Copy, Debug)]
pub struct Window<'a> {
    /// The days on which it opens. Empty is every day.
    pub days: &'a [Weekday],
    /// `HH:MM`. `None` is midnight.
    pub start: Option<&'a str>,
    /// At most a week. `None` is a day.
    pub duration: Option<Span>,
    /// `None` is UTC.
    pub time_zone: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    pub opens: Timestamp,
    pub closes: Timestamp,
}

impl Window<'_> {
    pub fn is_always_open(&self) -> bool {
        self.days.is_empty() && self.duration.is_none_or(|duration| duration >= DAY)
    }

    /// The opening that `now` is in, or else the next. `None` if the window is malformed.
    pub fn current_or_next(&self, now: Timestamp) -> Option<Opening> {
        let (zone, start) = (self.zone()?, self.start_time()?);
        let length = SignedDuration::try_from(self.duration.unwrap_or(DAY).0).ok()?;
        let today = zone.to_datetime(jiff::Timestamp::from_millisecond(now.0).ok()?).date();
        let instant = |time: DateTime| zone.to_timestamp(time).ok().map(Timestamp::from);
        let days = (-7..=7).filter_map(|offset: i64| today.checked_add(offset.days()).ok());
        days.filter(|day| {
            let weekday = day.weekday().to_monday_zero_offset();
            self.days.is_empty() || self.days.iter().any(|&listed| listed as i8 == weekday)
        })
        .filter_map(|day| {
            // Both ends follow the wall clock, so office hours stay put when the clocks change.
            let opens = day.to_datetime(start);
            let closes = opens.checked_add(length).ok()?;
            Some(Opening { opens: instant(opens)?, closes: instant(closes)? })
        })
        .find(|opening| now < opening.closes && opening.opens < opening.closes)
    }

    pub(crate) fn zone(&self) -> Option<TimeZone> {
        self.time_zone.map_or(Some(TimeZone::UTC), time_zone)
    }

    pub(crate) fn start_time(&self) -> Option<Time> {
        let (hours, minutes) = self.start.unwrap_or("0:0").split_once(':')?;
        Time::new(hours.parse().ok()?, minutes.parse().ok()?, 0, 0).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Timestamp {
        time.parse::<jiff::Timestamp>().unwrap().into()
    }

    #[test]
    fn a_window_follows_the_wall_clock_across_a_change_of_the_clocks() {
        let window = |days, start, hours: u64| Window {
            days,
            start: Some(start),
            duration: Some(Span::minutes(hours * 60)),
            time_zone: Some("Europe/Berlin"),
        };
        let office = window(&[Weekday::Mon, Weekday::Fri], "09:00", 8);
        let sunday = window(&[Weekday::Sun], "00:00", 24);
        // Berlin's clocks go forward on Sunday, 2027-03-28.
        for (window, now, opens, closes) in [
            (office, "2027-03-26T15:59Z", "2027-03-26T08:00Z", "2027-03-26T16:00Z"),
            (office, "2027-03-26T16:00Z", "2027-03-29T07:00Z", "2027-03-29T15:00Z"),
            (sunday, "2027-03-28T12:00Z", "2027-03-27T23:00Z", "2027-03-28T22:00Z"),
        ] {
            let wanted = Opening { opens: at(opens), closes: at(closes) };
            assert_eq!(window.current_or_next(at(now)), Some(wanted), "{now}");
        }
    }
}
