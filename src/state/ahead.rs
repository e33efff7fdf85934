//! What schedules and the forecast remember. All of it is bounded, and is in every snapshot.

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use plimsoll_event::{Forecast, OpenForecast, PodCount, ScheduleOpening, Score};
use plimsoll_model::{Pod, Price, Rise, Span, Text, Timestamp, WorkloadRef};
use serde::{Deserialize, Serialize};

const DAY: Span = Span::minutes(24 * 60);
/// Enough to see a weekly rise twice.
pub const RISES_KEPT: Span = Span::minutes(15 * 24 * 60);
const RISES_MAX: usize = 512;
const SCORES_MAX: usize = 12;
const LEDGER_DAYS: i64 = 7;
/// The meter is read more often than this, so a longer gap is time in which no daemon ran.
const METER_GAP_MAX: Span = Span::minutes(60);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ahead {
    /// The last opening of each schedule.
    pub schedules: OrdMap<Text, Arc<ScheduleOpening>>,
    /// What a workload's pods are like, for the times when it has none.
    pub templates: OrdMap<WorkloadRef, Arc<Pod>>,
    pub forecaster: Forecaster,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Forecaster {
    pub counted: Option<Timestamp>,
    /// Of each workload that wants pods.
    pub counts: OrdMap<WorkloadRef, PodCount>,
    pub histories: OrdMap<WorkloadRef, History>,
    /// When `upcoming` was made.
    pub made: Option<Timestamp>,
    pub upcoming: OrdMap<ForecastId, Arc<Forecast>>,
    /// Each with the most pods that its workload has wanted since it opened.
    pub open: OrdMap<ForecastId, (Arc<OpenForecast>, u32)>,
    pub ledger: Ledger,
}

pub type ForecastId = (WorkloadRef, Timestamp);

/// Oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub rises: Vector<Rise>,
    pub scores: Vector<Score>,
    pub updated: Timestamp,
}

/// The bill, and the forecast's part of it, in millionths of the currency unit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub read: Option<Timestamp>,
    /// The rates since then.
    pub bill: Price,
    pub spend: Price,
    /// By the number of the day: what was billed, and what was spent.
    days: OrdMap<i64, (u64, u64)>,
}

impl Ahead {
    pub(crate) fn open_schedule(&mut self, opening: &Arc<ScheduleOpening>, now: Timestamp) {
        crate::retain(&mut self.schedules, |other| now < other.until);
        self.schedules.insert(opening.name.clone(), opening.clone());
    }

    pub(crate) fn forget(&mut self, histories: &[WorkloadRef], templates: &[WorkloadRef]) {
        histories.iter().for_each(|workload| drop(self.forecaster.histories.remove(workload)));
        templates.iter().for_each(|workload| drop(self.templates.remove(workload)));
    }
}

impl Forecaster {
    pub(crate) fn count(&mut self, counts: &[PodCount], now: Timestamp) {
        self.counted = Some(now);
        for count in counts {
            match count.pods {
                0 => self.counts.remove(&count.workload),
                _ => self.counts.insert(count.workload.clone(), count.clone()),
            };
        }
        for (id, (open, peak)) in &self.open.clone() {
            let pods = self.counts.get(&id.0).map_or(0, |count| count.pods);
            if pods > *peak {
                self.open.insert(id.clone(), (open.clone(), pods));
            }
        }
    }

    /// A rise that goes on replaces its own beginning.
    pub(crate) fn note_rise(&mut self, workload: &WorkloadRef, rise: Rise, now: Timestamp) {
        let History { rises, updated, .. } = self.histories.entry(workload.clone()).or_default();
        *updated = now;
        if rises.back().is_some_and(|last| last.at == rise.at) {
            rises.pop_back();
        }
        rises.push_back(rise);
        while rises.len() > RISES_MAX || rises.front().is_some_and(|old| old.at + RISES_KEPT < now)
        {
            rises.pop_front();
        }
    }

    pub(crate) fn expect(&mut self, forecasts: &[Arc<Forecast>], now: Timestamp) {
        self.made = Some(now);
        let all = forecasts.iter().map(|one| ((one.workload.clone(), one.at), one.clone()));
        self.upcoming = all.filter(|(id, _)| !self.open.contains_key(id)).collect();
    }

    pub(crate) fn open(&mut self, open: &Arc<OpenForecast>) {
        let id = (open.forecast.workload.clone(), open.forecast.at);
        self.upcoming.remove(&id);
        self.open.insert(id, (open.clone(), open.from));
    }

    pub(crate) fn close(&mut self, id: &ForecastId, score: Option<Score>, now: Timestamp) {
        self.upcoming.remove(id);
        self.open.remove(id);
        let Some(score) = score else { return };
        let History { scores, updated, .. } = self.histories.entry(id.0.clone()).or_default();
        *updated = now;
        scores.push_back(score);
        if scores.len() > SCORES_MAX {
            scores.pop_front();
        }
    }
}

impl Ledger {
    pub(crate) fn meter(&mut self, bill: Price, spend: Price, now: Timestamp) {
        let passed = self.read.map_or(Span::ZERO, |read| now.since(read)).min(METER_GAP_MAX);
        let today = now.0.div_euclid(DAY.0.as_millis() as i64);
        self.days = self.days.split(&(today - LEDGER_DAYS)).1;
        let (billed, spent) = self.days.entry(today).or_default();
        *billed = billed.saturating_add(self.bill.over(passed));
        *spent = spent.saturating_add(self.spend.over(passed));
        (self.read, self.bill, self.spend) = (Some(now), bill, spend);
    }

    /// What was billed and what was spent, in the week up to the last reading.
    pub fn totals(&self) -> (u64, u64) {
        self.days.values().fold((0, 0), |(billed, spent), day| {
            (day.0.saturating_add(billed), day.1.saturating_add(spent))
        })
    }
}
