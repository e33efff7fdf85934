//! The estimator: the cheapest machines for all demand, and why a pod gets none.

mod answers;
mod batch;
pub mod options;
mod order;
mod packing;
pub mod plan;
pub mod provisioning;
mod rehearsal;
mod requests;
pub mod retries;
pub mod survey;

use answers::Answers;
use options::ExpansionOptions;
use plan::ScaleUpPlan;
use plimsoll_event::WaitReason;
use plimsoll_model::Kind;
use plimsoll_state::{Proposal, Unbound};
use rustc_hash::FxHashSet;

use crate::{
    ClusterStatus, Condition, Output, View,
    demand::{self, Demand, Source, Want, buffers, pods},
    simulation::{SchedulingSimulation, planned_pod::PlannedPodStatus, real_pods},
};

pub fn decide(view: &View, out: &mut Output) {
    let state = &**view.state();
    // Wait until the last proposal is granted or refused, and each failure has its backoff.
    // Otherwise this plan could buy for the same pods again, or from a group that just failed.
    let awaits_answer = !state.failures.is_empty()
        || state.work.proposals.values().any(|open| !matches!(open, Proposal::Disruption(_)));
    if state.halted || awaits_answer || !out.may_propose_or_requeue(state) {
        return;
    }
    if !requests::advance_holding(view, out) {
        return;
    }
    let mut reserved_for = FxHashSet::default();
    for (&id, reservation) in &state.work.reservations {
        let planned = PlannedPodStatus::all(state, id, reservation);
        reserved_for.extend(planned.map(|planned| &planned.pod().key));
    }
    let lacks_room = |waiting: &&Unbound| !reserved_for.contains(&waiting.pod.key);

    let mut answers = Answers::default();
    let mut asking = vec![];
    for waiting in
        state.cluster.unbound.values().filter(|w| pods::is_pending(state, w)).filter(lacks_room)
    {
        match pods::skip_reason(state, waiting, out) {
            Some(reason) => answers.give(state, [&*waiting.pod], reason),
            None => {
                pods::bans_in_force(state, waiting).for_each(|ban| out.requeue_at(ban.until));
                asking.push(waiting);
            }
        }
    }
    if (!asking.is_empty()
        || demand::may_be_standing(&state.settings)
        || crate::ahead::is_open(state)
        || buffers::is_on(state)
        || demand::minimum::has_orphans(state))
        && let Some(backlog) = batch::close(state, &asking, out)
    {
        asking.extend(backlog.into_iter().filter(lacks_room));
        plan(view.status(), &asking, &mut answers, out);
        out.requeue_after_backoffs(state);
        answers.emit_for_buffers(state, out);
    }
    requests::try_others(view, &asking, out);
    answers.emit(out);
}

fn plan(status: &ClusterStatus<'_>, asking: &[&Unbound], answers: &mut Answers, out: &mut Output) {
    if let Some(reason) = stopped_by(status) {
        let pods = asking.iter().map(|waiting| &*waiting.pod);
        for (buffer, _) in status.state.cluster.objects_of(Kind::CapacityBuffer, None) {
            answers.give_buffer(buffer, reason.clone());
        }
        return answers.give(status.state, pods, reason);
    }
    if status.outage().is_some() {
        return;
    }
    // Reversed, because pods are placed from the end of their pod group.
    let demands = demand::all(status, asking.iter().rev().map(|w| w.pod.clone()).collect());
    let mut simulation = SchedulingSimulation::new(status, []);
    // The pinner lifts a hold for a pod that fits beside those that the node is held for.
    simulation.open.append(&mut simulation.held);
    simulation.place_bookings();
    let (mut unmet, placed) = simulation.place_demands(&demands);
    answers.fitting(&simulation, &placed, out);
    if !unmet.is_empty() && simulation.free_stopping_pods(out) {
        let mut placed = vec![];
        simulation.place_all(&mut unmet, &mut placed);
        unmet.retain(|pod_group| !pod_group.pods.is_empty());
        answers.give(status.state, real_pods(&placed), WaitReason::FitsAfterStops {});
    }
    status.nodes.iter().filter_map(|view| view.settling_until).for_each(|at| out.requeue_at(at));
    for lost in status.groups.iter().filter_map(|group| group.state.node_lost) {
        out.requeue_at(lost + status.state.settings.settling_time);
    }
    if retries::is_open_for_room(status.state) {
        unmet.retain(|pod_group| pod_group.source == Source::Pods);
    }
    let wants_nodes = |demand: &Demand| matches!(demand.want, Want::Nodes { .. });
    if !unmet.is_empty() || demands.iter().any(wants_nodes) {
        let mut plan = ScaleUpPlan::new(simulation, ExpansionOptions::new(status), unmet);
        plan.growth = crate::trend::growth_to_buy_for(status.state);
        order::propose(plan, &demands, answers, out);
    }
}

/// Why nothing at all is bought.
fn stopped_by(status: &ClusterStatus<'_>) -> Option<WaitReason> {
    let paused = status.state.full_pause().map(|pause| WaitReason::Paused { until: pause.until });
    disabled_by(status).map(|key| WaitReason::Disabled { key: key.into() }).or(paused)
}

/// The setting that turns all scale-up off.
fn disabled_by(status: &ClusterStatus<'_>) -> Option<&'static str> {
    let settings = &status.state.settings;
    if !settings.policy.enabled {
        Some("policy.enabled")
    } else if !settings.policy.unschedulable_pods.enabled {
        Some("policy.unschedulable_pods.enabled")
    } else if !settings.scale_up_from_zero && status.count(None, Condition::Ready) == 0 {
        Some("scale_up_from_zero")
    } else {
        None
    }
}
