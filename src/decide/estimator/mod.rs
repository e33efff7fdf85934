//! The estimator: which pending pods need machines, the cheapest ones, and why a pod gets none.

mod order;
pub(super) mod pending;

use std::sync::Arc;

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Request, State, Unbound};
use rustc_hash::FxHashSet;

use super::{
    Agenda, Census, Condition, headroom, market::Market, purchase::Basket, scene::Scene,
    seat::Occupant,
};

/// So that a disagreement with the nodegroup manager cannot spin.
pub(super) const REST_AFTER_REFUSAL: Span = Span::secs(1);

pub(super) fn decide(state: &State, out: &mut Agenda) {
    let (settings, work) = (&state.settings, &state.work);
    let unsettled = !state.failures.is_empty()
        || work.claims.values().any(|claim| !matches!(claim, Request::Move(_)));
    if state.halted
        || unsettled
        || work.refused.is_some_and(|at| !out.reached(at + REST_AFTER_REFUSAL))
    {
        return;
    }
    let seats =
        work.slots.iter().flat_map(|(&id, slot)| slot.seats.iter().map(move |seat| (id, seat)));
    let seated: FxHashSet<_> =
        seats.filter_map(|(id, seat)| Some(&Occupant::of(state, id, seat)?.pod().key)).collect();
    let mut answers = Answers::default();
    let mut asking: Vec<&Unbound> = vec![];
    for waiting in state
        .cluster
        .unbound
        .values()
        .filter(|w| pending::is_pending(state, w) && !seated.contains(&w.pod.key))
    {
        match pending::excuse(state, waiting, out) {
            Some(reason) => answers.give(state, [&*waiting.pod], reason),
            None => asking.push(waiting),
        }
    }
    let standing = headroom::is_wanted(settings) || settings.enforce_node_group_min_size;
    let mut backlog = pending::backlog(state, &asking, out);
    backlog.retain(|waiting| !seated.contains(&waiting.pod.key));
    if !backlog.is_empty()
        || ((standing || !asking.is_empty()) && pending::burst_is_over(state, &asking, out))
    {
        asking.extend(backlog);
        plan(&Census::of(state), &asking, &mut answers, out);
        state.backoffs.values().for_each(|backoff| _ = out.reached(backoff.until));
    }
    answers
        .0
        .into_iter()
        .for_each(|(reason, pods)| out.emit(Event::PodsWaiting { pods, reason: Arc::new(reason) }));
}

fn plan(census: &Census<'_>, asking: &[&Unbound], answers: &mut Answers, out: &mut Agenda) {
    let state = census.state;
    if let Some(key) = pending::disabled_by(census) {
        return answers.give(
            state,
            asking.iter().map(|waiting| &*waiting.pod),
            WaitReason::Disabled { key: key.into() },
        );
    }
    if census.outage().is_some() {
        return;
    }
    let mut scene = Scene::new(census, std::iter::empty());
    let (mut demands, mut placed) =
        (scene.demands(asking.iter().rev().map(|waiting| &waiting.pod)), vec![]);
    scene.settle_all(&mut demands, &mut placed);
    demands.extend(headroom::settle(&mut scene, &mut placed));
    answers.fitting(&scene, &placed);
    if demands.iter().any(|demand| !demand.pods.is_empty())
        || state.settings.enforce_node_group_min_size
    {
        order::place(Basket::new(scene, Market::new(census), demands), answers, out);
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
        scene: &Scene<'_>,
        placed: impl IntoIterator<Item = &'p (plimsoll_fit::HostId, Arc<Pod>)>,
    ) {
        let is_ready =
            |host| scene.view(host).is_some_and(|view| view.condition == Condition::Ready);
        let (existing, upcoming): (Vec<_>, Vec<_>) =
            placed.into_iter().partition(|(host, _)| is_ready(*host));
        for (pods, reason) in
            [(existing, WaitReason::FitsExisting {}), (upcoming, WaitReason::FitsUpcoming {})]
        {
            self.give(scene.census.state, pods.into_iter().map(|(_, pod)| &**pod), reason);
        }
    }
}
