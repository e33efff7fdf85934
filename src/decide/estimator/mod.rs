//! The estimator: which pending pods need machines, the cheapest ones, and why a pod gets none.

mod order;
pub(super) mod pending;

use std::sync::Arc;

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Proposal, State, Unbound};
use rustc_hash::FxHashSet;

use super::{
    ClusterStatus, Condition, Output, expansion::ExpansionOptions, headroom, new_node::ScaleUpPlan,
    planned::PlannedPodStatus, simulation::SchedulingSimulation,
};

/// So that a disagreement with the nodegroup manager cannot spin.
pub(super) const REST_AFTER_REFUSAL: Span = Span::secs(1);

pub(super) fn decide(view: &crate::View, out: &mut Output) {
    let state = &**view.state();
    let (settings, work) = (&state.settings, &state.work);
    let unsettled = !state.failures.is_empty()
        || work.proposals.values().any(|proposal| !matches!(proposal, Proposal::Disruption(_)));
    if state.halted
        || unsettled
        || work.refused.is_some_and(|at| !out.due_or_requeue(at + REST_AFTER_REFUSAL))
    {
        return;
    }
    let planned_pods = work.reservations.iter().flat_map(|(&id, reservation)| {
        reservation.planned_pods.iter().map(move |planned| (id, planned))
    });
    let reserved_for: FxHashSet<_> = planned_pods
        .filter_map(|(id, planned)| Some(&PlannedPodStatus::of(state, id, planned)?.pod().key))
        .collect();
    let mut answers = Answers::default();
    let mut asking: Vec<&Unbound> = vec![];
    for waiting in state
        .cluster
        .unbound
        .values()
        .filter(|w| pending::is_pending(state, w) && !reserved_for.contains(&w.pod.key))
    {
        match pending::skip_reason(state, waiting, out) {
            Some(reason) => answers.give(state, [&*waiting.pod], reason),
            None => asking.push(waiting),
        }
    }
    let standing = headroom::is_wanted(settings) || settings.enforce_node_group_min_size;
    let mut backlog = pending::backlog(state, &asking, out);
    backlog.retain(|waiting| !reserved_for.contains(&waiting.pod.key));
    if !backlog.is_empty()
        || ((standing || !asking.is_empty()) && pending::burst_is_over(state, &asking, out))
    {
        asking.extend(backlog);
        plan(view.status(), &asking, &mut answers, out);
        state.backoffs.values().for_each(|backoff| _ = out.due_or_requeue(backoff.until));
    }
    answers
        .0
        .into_iter()
        .for_each(|(reason, pods)| out.emit(Event::PodsWaiting { pods, reason: Arc::new(reason) }));
}

fn plan(status: &ClusterStatus<'_>, asking: &[&Unbound], answers: &mut Answers, out: &mut Output) {
    let state = status.state;
    if let Some(key) = pending::disabled_by(status) {
        return answers.give(
            state,
            asking.iter().map(|waiting| &*waiting.pod),
            WaitReason::Disabled { key: key.into() },
        );
    }
    if status.outage().is_some() {
        return;
    }
    let mut simulation = SchedulingSimulation::new(status, std::iter::empty());
    let (mut pod_groups, mut placed) =
        (simulation.pod_groups(asking.iter().rev().map(|waiting| &waiting.pod)), vec![]);
    simulation.settle_all(&mut pod_groups, &mut placed);
    pod_groups.extend(headroom::settle(&mut simulation, &mut placed));
    answers.fitting(&simulation, &placed);
    if pod_groups.iter().any(|pod_group| !pod_group.pods.is_empty())
        || state.settings.enforce_node_group_min_size
    {
        order::place(
            ScaleUpPlan::new(simulation, ExpansionOptions::new(status), pod_groups),
            answers,
            out,
        );
    }
}

/// The reasons that differ from those already given, with the pods of each.
#[derive(Default)]
struct Answers(Vec<(WaitReason, Vec<ObjectKey>)>);

impl Answers {
    fn give<'p>(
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

    /// Answers pods that fit hosts which the scene already had.
    fn fitting<'p>(
        &mut self,
        simulation: &SchedulingSimulation<'_>,
        placed: impl IntoIterator<Item = &'p (plimsoll_fit::NodeIndex, Arc<Pod>)>,
    ) {
        let is_ready =
            |host| simulation.view(host).is_some_and(|view| view.condition == Condition::Ready);
        let (existing, upcoming): (Vec<_>, Vec<_>) =
            placed.into_iter().partition(|(host, _)| is_ready(*host));
        for (pods, reason) in
            [(existing, WaitReason::FitsExisting {}), (upcoming, WaitReason::FitsUpcoming {})]
        {
            self.give(simulation.status.state, pods.into_iter().map(|(_, pod)| &**pod), reason);
        }
    }
}
