//! Finds the rises that come back: on each workday, on each day of the weekend, or each week.

use std::collections::BTreeSet;

use imbl::Vector;
use jiff::{ToSpan, Zoned, tz::TimeZone};
use plimsoll_model::{Rise, Span, Timestamp};

const HALF_DAY: Span = Span::minutes(12 * 60);
/// Rises count as the same within this share of the mean time between the workload's rises, so
/// that chance matches as seldom for a restless workload as for a calm one.
const TOLERANCES_PER_GAP: u32 = 20;
const TOLERANCE_MIN: Span = Span::minutes(2);
const TOLERANCE_MAX: Span = Span::minutes(20);
const LIKE_DAYS_MAX: usize = 5;
/// With this many days to go by, one may lack the rise: a holiday, or an outage.
const DAYS_TO_EXCUSE_ONE: usize = 4;
/// A rise that comes no more often than this in a day is cheap to be early for.
const RARE: u32 = 4;
/// How long pods are waited for after the latest time at which they have come.
const PATIENCE: Span = Span::minutes(1);
const PATIENCE_IF_RARE: Span = Span::minutes(10);

#[derive(Debug, PartialEq)]
pub struct Recurrence {
    pub at: Timestamp,
    pub until: Timestamp,
    pub level: u32,
    pub gain_max: u32,
    /// The latest first.
    pub rises: Vec<Rise>,
}

/// A past rise, and how many milliseconds earlier its day is than the one to forecast.
type Match = (Rise, i64);

/// Those that are due after `from`, up to `to`.
pub fn between(
    rises: &Vector<Rise>,
    zone: &TimeZone,
    (from, to): (Timestamp, Timestamp),
) -> Vec<Recurrence> {
    let mut search = Search { rises, zone, used: BTreeSet::new() };
    let mut anchors = vec![];
    for days in 1..=7 {
        let Some(shift) = search.shift(from, days) else { continue };
        let margin = TOLERANCE_MAX.times(3);
        let then =
            search.within(Timestamp(from.0 - shift) - margin, Timestamp(to.0 - shift) + margin);
        anchors.extend(then.map(|rise| (days, *rise)));
    }
    let found = anchors.into_iter().filter_map(|(days, anchor)| search.recurrence(anchor, days));
    found.filter(|found| from < found.at && found.at <= to).collect()
}

struct Search<'a> {
    rises: &'a Vector<Rise>,
    zone: &'a TimeZone,
    /// Each rise is evidence for one forecast.
    used: BTreeSet<Timestamp>,
}

impl<'a> Search<'a> {
    /// Whether `anchor`, which is so many days before the one to forecast, is one of a series.
    fn recurrence(&mut self, anchor: Rise, days_ago: i64) -> Option<Recurrence> {
        if self.used.contains(&anchor.at) {
            return None;
        }
        let due = Timestamp(anchor.at.0 - self.shift(anchor.at, -days_ago)?);
        let is_alike = |rise: &&Rise| {
            rise.pods() >= anchor.pods().div_ceil(2) && anchor.pods() >= rise.pods().div_ceil(2)
        };
        let that_day = self.within(anchor.at - HALF_DAY, anchor.at + HALF_DAY).filter(is_alike);
        let each_day = (that_day.count() as u32).max(1);
        let tolerance = Span(HALF_DAY.0 * 2 / each_day / TOLERANCES_PER_GAP);
        let tolerance = tolerance.clamp(TOLERANCE_MIN, TOLERANCE_MAX);

        // The outer `None` is a day before the history begins.
        let first = self.rises.front()?.at;
        let on = |days: i64| -> Option<Option<Match>> {
            let shift = self.shift(due, days)?;
            let then = Timestamp(due.0 - shift);
            let mut near = self.within(then - tolerance, then + tolerance).filter(is_alike);
            let rise = near.find(|rise| !self.used.contains(&rise.at));
            (first <= then + tolerance).then_some(rise.map(|rise| (*rise, shift)))
        };
        let weekday = i64::from(self.zoned(due)?.weekday().to_monday_zero_offset());
        let is_weekend = |days: i64| (weekday - days).rem_euclid(7) >= 5;
        let like_days = (1..=14).filter(|&days| is_weekend(days) == is_weekend(0));
        let daily: Vec<_> = like_days.map_while(on).take(LIKE_DAYS_MAX).collect();
        let weekly: Vec<_> = [7, 14].into_iter().map_while(on).collect();

        let skips_this_weekday = !weekly.is_empty() && weekly.iter().all(Option::is_none);
        let holds = |days: &Vec<Option<Match>>| {
            let absent = days.iter().filter(|day| day.is_none()).count();
            days.len() >= 2 && absent <= usize::from(days.len() >= DAYS_TO_EXCUSE_ONE)
        };
        let series = [daily, weekly].into_iter().find(holds).filter(|_| !skips_this_weekday)?;
        let matches: Vec<_> = series.into_iter().flatten().collect();
        self.used.extend(matches.iter().map(|(rise, _)| rise.at));
        summarise(&matches, each_day <= RARE)
    }

    fn within(&self, from: Timestamp, to: Timestamp) -> impl Iterator<Item = &'a Rise> + use<'a> {
        let rises = self.rises;
        let start = rises.binary_search_by(|rise| rise.at.cmp(&from)).unwrap_or_else(|at| at);
        (start..).map_while(|index| rises.get(index)).take_while(move |rise| rise.at <= to)
    }

    /// The milliseconds since the clocks showed the same time so many days before.
    fn shift(&self, time: Timestamp, days: i64) -> Option<i64> {
        let earlier = self.zoned(time)?.checked_sub(days.days()).ok()?;
        Some(time.0 - earlier.timestamp().as_millisecond())
    }

    fn zoned(&self, time: Timestamp) -> Option<Zoned> {
        Some(jiff::Timestamp::from_millisecond(time.0).ok()?.to_zoned(self.zone.clone()))
    }
}

fn summarise(matches: &[Match], is_rare: bool) -> Option<Recurrence> {
    let starts = matches.iter().map(|(rise, shift)| Timestamp(rise.at.0 + shift));
    let (earliest, latest) = (starts.clone().min()?, starts.max()?);
    let ended = matches.iter().map(|(rise, shift)| Timestamp(rise.ended.0 + shift)).max()?;
    // The fewer the days, the less they show of the range in which a rise wanders.
    let unseen = Span(latest.since(earliest).0 * 2 / (matches.len() as u32 - 1).max(1));
    let (slack, patience) = if is_rare {
        (unseen.min(TOLERANCE_MAX), PATIENCE_IF_RARE)
    } else {
        (Span::ZERO, PATIENCE)
    };
    // A machine too many idles for many minutes, and one too few only boots as it would have. So
    // the level is a low one of those seen.
    let mut levels: Vec<_> = matches.iter().map(|(rise, _)| rise.to).collect();
    levels.sort_unstable();
    Some(Recurrence {
        at: earliest - slack,
        until: ended + slack.max(patience),
        level: levels[(levels.len() - 1) / 3],
        gain_max: matches.iter().map(|(rise, _)| rise.pods()).max()?,
        rises: matches.iter().map(|(rise, _)| *rise).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin() -> TimeZone {
        plimsoll_config::time_zone("Europe/Berlin").unwrap()
    }

    /// March 2027 begins on a Monday, and the clocks go forward on the 28th.
    fn march(day: i8, hour: i8) -> Timestamp {
        berlin().to_timestamp(jiff::civil::date(2027, 3, day).at(hour, 0, 0, 0)).unwrap().into()
    }

    #[test]
    fn a_rise_is_expected_on_the_days_that_are_like_those_on_which_it_came() {
        for (case, seen, day, relied_on) in [
            ("once is no pattern", &[1][..], 2, &[][..]),
            ("two workdays", &[1, 2], 3, &[2, 1]),
            ("workdays say nothing of a Saturday", &[1, 2, 3, 4, 5], 6, &[]),
            ("nor does a weekend of a Monday", &[1, 2, 3, 4, 5], 8, &[5, 4, 3, 2, 1]),
            ("a holiday is excused", &[1, 2, 3, 4, 5], 9, &[5, 4, 3, 2]),
            ("two days without it are not", &[1, 2, 3, 4, 5], 10, &[]),
            ("never on Fridays", &[1, 2, 3, 4, 8, 9, 10, 11], 12, &[]),
            ("weekends", &[6, 7], 13, &[7, 6]),
            ("each Wednesday", &[3, 10], 17, &[10, 3]),
            ("and no other day", &[3, 10], 11, &[]),
            ("the clocks have changed", &[25, 26], 29, &[26, 25]),
        ] {
            let rise = |&day: &i8| Rise { at: march(day, 8), ended: march(day, 8), from: 2, to: 9 };
            let rises = seen.iter().map(rise).collect();
            let found = between(&rises, &berlin(), (march(day, 7), march(day, 9)));
            let want = (!relied_on.is_empty()).then(|| Recurrence {
                at: march(day, 8),
                until: march(day, 8) + PATIENCE_IF_RARE,
                level: 9,
                gain_max: 7,
                rises: relied_on.iter().map(rise).collect(),
            });
            assert_eq!(found, Vec::from_iter(want), "{case}");
        }
    }
}
