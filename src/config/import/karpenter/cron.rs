//! A budget's cron schedule, as the days and times of day at which a window opens.

use std::{collections::BTreeSet, ops::RangeInclusive};

const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// Each takes a budget of its own.
const STARTS_MAX: usize = 24;

pub struct Weekly {
    /// Empty is every day.
    pub days: Vec<&'static str>,
    /// Each as `HH:MM`.
    pub starts: Vec<String>,
}

/// `Ok(None)` for a schedule that is not the same each week, or fires too often.
pub fn weekly(schedule: &str) -> Result<Option<Weekly>, String> {
    let expanded = match schedule.trim() {
        "@hourly" => "0 * * * *",
        "@daily" | "@midnight" => "0 0 * * *",
        "@weekly" => "0 0 * * 0",
        "@monthly" | "@yearly" | "@annually" => return Ok(None),
        other => other,
    };
    let malformed = || format!("{schedule:?} is not a cron schedule, like \"0 9 * * mon-fri\"");
    let [minute, hour, day, month, weekday] = expanded.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return Err(malformed());
    };
    let minutes = field(minute, 0..=59, &[]).ok_or_else(malformed)?;
    let hours = field(hour, 0..=23, &[]).ok_or_else(malformed)?;
    let weekdays = field(weekday, 0..=6, &DAYS).ok_or_else(malformed)?;
    let is_weekly = [day, month].iter().all(|field| matches!(*field, "*" | "?"));
    if !is_weekly || minutes.len() * hours.len() > STARTS_MAX {
        return Ok(None);
    }
    let starts = hours
        .iter()
        .flat_map(|hour| minutes.iter().map(move |minute| format!("{hour:02}:{minute:02}")));
    let days = weekdays.iter().filter(|_| weekdays.len() < DAYS.len()).map(|&day| DAYS[day]);
    Ok(Some(Weekly { days: days.collect(), starts: starts.collect() }))
}

/// A list of values, ranges and steps.
fn field(text: &str, all: RangeInclusive<usize>, names: &[&str]) -> Option<BTreeSet<usize>> {
    let number = |word: &str| {
        let named = names.iter().position(|name| name.eq_ignore_ascii_case(word));
        named.or(word.parse().ok()).filter(|number| all.contains(number))
    };
    let mut values = BTreeSet::new();
    for part in text.split(',') {
        let (range, step) =
            part.split_once('/').map_or((part, None), |(it, step)| (it, Some(step)));
        let range = match range.split_once('-') {
            _ if matches!(range, "*" | "?") => all.clone(),
            Some((first, last)) => number(first)?..=number(last)?,
            None if step.is_some() => number(range)?..=*all.end(),
            None => number(range)?..=number(range)?,
        };
        let step =
            step.unwrap_or("1").parse().ok().filter(|&step| step > 0 && !range.is_empty())?;
        values.extend(range.step_by(step));
    }
    Some(values)
}
