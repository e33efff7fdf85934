//! A forecast's life: it is made within the hour before its rise, opened a boot before, and scored.

use std::sync::Arc;

use jiff::tz::TimeZone;
use plimsoll_config::{CronSchedule, time_zone};
use plimsoll_event::{Event, Evidence, Forecast, OpenForecast, Score, Withheld};
use plimsoll_model::{Kind, Object, ObjectRef, Span, Timestamp, WorkloadKind, WorkloadRef};
use plimsoll_state::State;

use super::{
    boot, budget, recurrence, rises,
    workloads::{self, Census},
};
use crate::{ClusterStatus, Output, demand::pods::may_be_expected};

const HORIZON: Span = Span::minutes(60);
/// Forecasts are made anew after this long, so each is known for at least the longest lead.
const LEAD_MAX: Span = Span::minutes(30);
/// While the journal has seen no boot.
const BOOT_DEFAULT: Span = Span::minutes(3);
const LEAD_MARGIN: Span = Span::secs(5);
/// Forecasts that are due this close together open together, and so share their machines.
const BATCH: Span = Span::secs(15);
/// A CronJob that runs more often than this keeps its machines anyway.
const RUN_GAP_MIN: Span = Span::minutes(5);
/// How long a CronJob's pods are waited for.
const RUN_PATIENCE: Span = Span::minutes(2);
/// A forecast came true if this share of its pods did.
const HIT_PERCENTAGE: u64 = 75;

pub fn decide(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    let census = workloads::census(state);
    let is_stale = is_stale(state, out);
    // First, so that a history which this decision adds to is not the one that it forgets.
    rises::prune(state, is_stale, out);
    rises::follow(state, &census, out);
    budget::meter(status, out);
    score(state, &census, out);
    if is_stale {
        out.emit(Event::ForecastsMade { forecasts: make(status) });
    } else {
        open(status, &census, out);
    }
}

fn is_stale(state: &State, out: &mut Output) -> bool {
    let Some(made) = state.ahead.forecaster.made else { return true };
    let first = ObjectRef { kind: Kind::CronJob, key: Default::default() };
    let objects = state.cluster.objects.range(first..);
    let mut cron_jobs = objects.take_while(|(id, _)| id.kind == Kind::CronJob);
    // The pause lets a burst of changes, such as a chart's installation, cost one pass.
    out.due_or_requeue(made + LEAD_MAX)
        || (cron_jobs.any(|(_, entry)| entry.changed >= made)
            && out.due_or_requeue(made + LEAD_MARGIN))
}

fn make(status: &ClusterStatus<'_>) -> Vec<Arc<Forecast>> {
    let state = status.state;
    let span = (state.now, state.now + HORIZON);
    let mut forecasts = vec![];
    let mut add = |workload: &WorkloadRef, (at, until), (level, gain_max), evidence| {
        if let Some(pod) =
            workloads::template(state, workload).filter(|pod| may_be_expected(state, pod))
        {
            let boot = boot::usual(status, &pod.spec).unwrap_or(BOOT_DEFAULT);
            let lead = Span(boot.0.saturating_add(LEAD_MARGIN.0)).min(LEAD_MAX);
            let workload = workload.clone();
            forecasts
                .push(Forecast { workload, at, until, lead, level, gain_max, evidence }.into());
        }
    };
    let zone = state.settings.policy.forecast.time_zone.as_deref().and_then(time_zone);
    let zone = zone.unwrap_or(TimeZone::UTC);
    for (workload, history) in &state.ahead.forecaster.histories {
        if workloads::cron_job(state, workload).is_none() {
            for found in recurrence::between(&history.rises, &zone, span) {
                let evidence = Evidence::Days { rises: found.rises };
                add(workload, (found.at, found.until), (found.level, found.gain_max), evidence);
            }
        }
    }
    for (key, object) in state.cluster.objects_of(Kind::CronJob, None) {
        let workload = WorkloadRef { kind: WorkloadKind::Job, key: key.clone() };
        if let Object::CronJob(job) = object
            && workloads::cron_job(state, &workload).is_some_and(|job| job.pods > 0)
            && let Ok(schedule) = CronSchedule::parse(&job.schedule, job.time_zone.as_deref())
        {
            let follows_another = |&at: &Timestamp| schedule.runs(at - RUN_GAP_MIN, at).count() > 1;
            for at in schedule.runs(span.0, span.1).filter(|at| !follows_another(at)) {
                let evidence = Evidence::CronJob { schedule: job.schedule.clone() };
                add(&workload, (at, at + RUN_PATIENCE), (job.pods, job.pods), evidence);
            }
        }
    }
    forecasts
}

fn open(status: &ClusterStatus<'_>, census: &Census, out: &mut Output) {
    let state = status.state;
    let upcoming = || state.ahead.forecaster.upcoming.values();
    let first = upcoming().map(|forecast| forecast.at - forecast.lead).min();
    if !first.is_some_and(|first| out.due_or_requeue(first)) {
        return;
    }
    let mut left = budget::left(status);
    for forecast in upcoming().filter(|forecast| forecast.at - forecast.lead <= state.now + BATCH) {
        let Forecast { workload, at, until, level, gain_max, evidence, .. } = &**forecast;
        let from = census.get(workload).map_or(0, |replicas| replicas.wanted);
        // It may follow another rise that has yet to come.
        let earlier = state.ahead.forecaster.open.iter().filter(|((of, _), _)| of == workload);
        let awaited = earlier.map(|(_, (open, peak))| open.pods - came(open, *peak, census)).max();
        let pods = level.saturating_sub(from).min(gain_max.saturating_add(awaited.unwrap_or(0)));
        let is_withdrawn = matches!(evidence, Evidence::CronJob { .. })
            && workloads::cron_job(state, workload).is_none();
        let template = workloads::template(state, workload);
        let Some(template) = template.filter(|_| pods > 0 && state.now < *at && !is_withdrawn)
        else {
            out.emit(Event::ForecastClosed { workload: workload.clone(), at: *at, score: None });
            continue;
        };
        let idle = (*until + state.settings.scale_down_unneeded_time).since(state.now);
        let stake = boot::price(status, &template.spec, pods).unwrap_or_default().over(idle);
        let withheld = misses(state, workload)
            .or_else(|| (stake > left || left == 0).then_some(Withheld::Budget { left }));
        if withheld.is_none() {
            left -= stake;
        }
        let open = OpenForecast { forecast: forecast.clone(), from, pods, stake, withheld };
        out.emit(Event::ForecastOpened { open: open.into() });
    }
}

/// Each forecast weighs as much as it has pods, so noise does not discredit a large step.
fn misses(state: &State, workload: &WorkloadRef) -> Option<Withheld> {
    let scores = state.ahead.forecaster.histories.get(workload)?.scores.iter();
    let pods = |score: &Score| u64::from(score.expected);
    let hit: u64 = scores.clone().filter(|score| score.is_hit).map(pods).sum();
    let hit_percentage = (100 * hit).checked_div(scores.map(pods).sum())? as u32;
    (hit_percentage < state.settings.policy.forecast.min_hit_percentage)
        .then_some(Withheld::Misses { hit_percentage })
}

/// How many of an open forecast's pods have come. `peak` is the most that were counted.
pub fn came(open: &OpenForecast, peak: u32, census: &Census) -> u32 {
    let present = census.get(&open.forecast.workload).map_or(0, |replicas| replicas.wanted);
    peak.max(present).saturating_sub(open.from).min(open.pods)
}

fn score(state: &State, census: &Census, out: &mut Output) {
    for ((workload, at), (open, peak)) in &state.ahead.forecaster.open {
        let (expected, came) = (open.pods, came(open, *peak, census));
        if came == expected || out.due_or_requeue(open.forecast.until) {
            let is_hit = u64::from(came) * 100 >= u64::from(expected) * HIT_PERCENTAGE;
            // The pods may have come and gone while no daemon was looking.
            let is_known = is_hit || state.started < *at;
            let score = is_known.then_some(Score { expected, came, is_hit });
            out.emit(Event::ForecastClosed { workload: workload.clone(), at: *at, score });
        }
    }
}
