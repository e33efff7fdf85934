//! Records why each pending pod gets no new node, whenever that reason changes.

use std::sync::Arc;

use plimsoll_event::{Event, WaitReason};
use plimsoll_model::{ObjectKey, Pod};
use plimsoll_state::State;

use crate::{
    Condition, Output,
    simulation::{Placed, SchedulingSimulation, real_pods},
};

/// The reasons that differ from those already given, with the pods of each.
#[derive(Default)]
pub struct Answers(Vec<(WaitReason, Vec<ObjectKey>)>);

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
        match self.0.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, pods)) => pods.extend(news),
            None if news.is_empty() => {}
            None => self.0.push((reason, news)),
        }
    }

    /// Answers pods that fit nodes which are there, or on their way.
    pub fn fitting<'p>(
        &mut self,
        simulation: &SchedulingSimulation<'_>,
        placed: impl IntoIterator<Item = &'p Placed>,
    ) {
        let is_on_ready_node = |placed: &&Placed| {
            simulation.view(placed.host).is_some_and(|view| view.condition == Condition::Ready)
        };
        let (existing, upcoming): (Vec<_>, Vec<_>) = placed.into_iter().partition(is_on_ready_node);
        self.give(simulation.status.state, real_pods(existing), WaitReason::FitsExisting {});
        self.give(simulation.status.state, real_pods(upcoming), WaitReason::FitsUpcoming {});
    }

    pub fn emit(self, out: &mut Output) {
        for (reason, pods) in self.0 {
            out.emit(Event::PodsWaiting { pods, reason: Arc::new(reason) });
        }
    }
}
