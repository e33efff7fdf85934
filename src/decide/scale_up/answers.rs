//! Records why each pending pod gets no new node, whenever that reason changes.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_event::{Event, WaitReason};
use plimsoll_model::{ObjectKey, Pod, Span, Text};
use plimsoll_state::State;

use crate::{
    Output,
    simulation::{Placed, SchedulingSimulation, real_pods},
};

/// How long the scheduler gets to place a pod that fits. Its own backoff is at most 10 s.
const SCHEDULER_PATIENCE: Span = Span::minutes(1);

/// What the scheduler says of a pod that has seemed to fit a node for a while.
fn lasting_refusal(state: &State, pod: &Pod, out: &mut Output) -> Option<Text> {
    let waiting = state.cluster.unbound.get(&pod.key)?;
    let is_lasting = match waiting.reason.as_deref()? {
        WaitReason::FitsExisting {} => out.due_or_requeue(waiting.explained + SCHEDULER_PATIENCE),
        reason => matches!(reason, WaitReason::SchedulerRefuses { .. }),
    };
    pod.refusal.as_deref().filter(|_| is_lasting).cloned()
}

/// The reasons that differ from those already given, with the pods of each.
#[derive(Default)]
pub struct Answers {
    pods: Vec<(WaitReason, Vec<ObjectKey>)>,
    /// Every CapacityBuffer that is short, whether or not that is news.
    buffers: BTreeMap<ObjectKey, WaitReason>,
}

impl Answers {
    pub fn give<'p>(
        &mut self,
        state: &State,
        pods: impl IntoIterator<Item = &'p Pod>,
        reason: WaitReason,
    ) {
        // Pods that were answered together share one reason, so most need no deep comparison.
        let mut same = None;
        let is_news =
            |pod: &&Pod| match state.cluster.unbound.get(&pod.key).map(|waiting| &waiting.reason) {
                Some(Some(given))
                    if same.is_some_and(|same| Arc::ptr_eq(same, given)) || **given == reason =>
                {
                    same = Some(given);
                    false
                }
                known => known.is_some(),
            };
        let news: Vec<_> = pods.into_iter().filter(is_news).map(|pod| pod.key.clone()).collect();
        match self.pods.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, pods)) => pods.extend(news),
            None if news.is_empty() => {}
            None => self.pods.push((reason, news)),
        }
    }

    /// Answers pods that fit nodes which are there, or on their way.
    pub fn fitting<'p>(
        &mut self,
        simulation: &SchedulingSimulation<'_>,
        placed: impl IntoIterator<Item = &'p Placed>,
        out: &mut Output,
    ) {
        let status = simulation.status;
        let state = status.state;
        let (existing, upcoming): (Vec<_>, Vec<_>) =
            placed.into_iter().partition(|placed| status.is_ready(placed.host));
        let mut fitting = vec![];
        for pod in real_pods(existing) {
            match lasting_refusal(state, pod, out) {
                Some(message) => self.give(state, [pod], WaitReason::SchedulerRefuses { message }),
                None => fitting.push(pod),
            }
        }
        self.give(state, fitting, WaitReason::FitsExisting {});

        self.give(state, real_pods(upcoming), WaitReason::FitsUpcoming {});
    }

    pub fn give_buffer(&mut self, buffer: &ObjectKey, reason: WaitReason) {
        self.buffers.insert(buffer.clone(), reason);
    }

    /// To be called only after a plan, since a buffer without a reason is taken to have its room.
    pub fn emit_for_buffers(&mut self, state: &State, out: &mut Output) {
        let known = &state.work.capacity.short_buffers;
        for buffer in known.keys().filter(|buffer| !self.buffers.contains_key(buffer)) {
            out.emit(Event::BufferShort { buffer: buffer.clone(), reason: None });
        }
        for (buffer, reason) in std::mem::take(&mut self.buffers) {
            if known.get(&buffer).is_none_or(|known| **known != reason) {
                out.emit(Event::BufferShort { buffer, reason: Some(Arc::new(reason)) });
            }
        }
    }

    pub fn emit(self, out: &mut Output) {
        for (reason, pods) in self.pods {
            out.emit(Event::PodsWaiting { pods, reason: Arc::new(reason) });
        }
    }
}
