//! Follows each workload's pods, and journals its sharp rises.

use std::cmp::Reverse;

use plimsoll_event::{Event, PodCount};
use plimsoll_model::{Rise, Span, Timestamp, WorkloadRef};
use plimsoll_state::{History, RISES_KEPT, State};

use super::workloads::{self, Census};
use crate::{Output, simulation::bulk};

const COUNT_INTERVAL: Span = Span::secs(5);
/// Steps that follow each other this closely are one rise, as when a pod autoscaler catches up.
const STEP_GAP_MAX: Span = Span::secs(90);
const RISE_LENGTH_MAX: Span = Span::minutes(15);
/// A controller creates one step's pods within this time.
const STEP_LENGTH: Span = Span::secs(20);
/// A smaller gain is a pod autoscaler's noise.
const SHARP_PERCENTAGE: u64 = 20;
const WORKLOADS_MAX: usize = 1000;

pub fn follow(state: &State, census: &Census, out: &mut Output) {
    let forecaster = &state.ahead.forecaster;
    let known = |workload| forecaster.counts.get(workload);
    let gone = forecaster.counts.keys().filter(|workload| !census.contains_key(*workload));
    let present = census.iter().map(|(workload, replicas)| (workload, replicas.wanted));
    let mut counts = vec![];
    for (workload, pods) in present.chain(gone.map(|workload| (workload, 0))) {
        let (before, last) = known(workload).map_or((0, None), |count| (count.pods, count.rise));
        // Whatever changed while no daemon was counting did so at an unknown time.
        let is_followed = forecaster.counted >= Some(state.started);
        if pods != before {
            let rise = (is_followed && pods > before).then(|| rise(last, before, pods, state.now));
            counts.push(PodCount { workload: workload.clone(), pods, rise });
        }
        // A rise's pods may come only after their controller has asked for them.
        if last.is_some_and(|last| state.now < last.ended + STEP_GAP_MAX)
            && forecaster
                .histories
                .get(workload)
                .is_some_and(|all| all.rises.back() == last.as_ref())
        {
            workloads::note_template(state, workload, out);
        }
    }
    let is_due = match forecaster.counted.filter(|&at| at >= state.started) {
        Some(at) => !counts.is_empty() && out.due_or_requeue(at + COUNT_INTERVAL),
        None => true,
    };
    if !is_due {
        return;
    }
    for PodCount { workload, rise, .. } in &counts {
        if let Some(rise) = rise.filter(is_sharp)
            && workloads::cron_job(state, workload).is_none()
        {
            out.emit(Event::RiseSeen { workload: workload.clone(), rise });
        }
    }
    out.emit(Event::PodsCounted { counts });
}

fn rise(last: Option<Rise>, from: u32, to: u32, now: Timestamp) -> Rise {
    let goes_on = |last: &Rise| {
        // A flicker just before a large step must not date that step.
        let is_dwarfed = now > last.ended + STEP_LENGTH && (to - from) / 2 > last.pods();
        now <= last.ended + STEP_GAP_MAX && now < last.at + RISE_LENGTH_MAX && !is_dwarfed
    };
    let begun = last.filter(goes_on).unwrap_or(Rise { at: now, ended: now, from, to });
    Rise { ended: now, to, ..begun }
}

fn is_sharp(rise: &Rise) -> bool {
    u64::from(rise.pods()) * 100 >= u64::from(rise.from) * SHARP_PERCENTAGE
}

/// Forgets the workloads that have long been still and, if there are too many, those whose rises
/// ask for least.
pub fn prune(state: &State, is_thorough: bool, out: &mut Output) {
    let histories = &state.ahead.forecaster.histories;
    // With some slack, so that a stream of one-off Jobs does not cost a sort for each.
    if !is_thorough && histories.len() <= WORKLOADS_MAX + WORKLOADS_MAX / 10 {
        return;
    }
    let worth = |(workload, history): &(&WorkloadRef, &History)| {
        let size = workloads::template(state, workload).map_or(0, |pod| bulk(&pod.spec.requests));
        let risen = history.rises.iter().map(Rise::pods);
        let pods = risen.chain(history.scores.iter().map(|score| score.expected));
        Reverse(size.saturating_mul(pods.map(i64::from).sum()))
    };
    let (mut recent, mut dropped): (Vec<_>, Vec<_>) =
        histories.iter().partition(|(_, history)| state.now < history.updated + RISES_KEPT);
    if recent.len() > WORKLOADS_MAX {
        recent.sort_by_cached_key(worth);
        dropped.extend(recent.drain(WORKLOADS_MAX..));
    }
    workloads::forget(state, dropped.into_iter().map(|(workload, _)| workload), out);
}
