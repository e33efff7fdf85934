//! Runs the deciders until they rest, and reports the net change.

use std::sync::Arc;

use plimsoll_config::Settings;
use plimsoll_decide::{
    ClusterStatus, Decision, View, capacity_statuses, decide, group_price, price_basis,
};
use plimsoll_event::{Decider, Event, RequestStage};
use plimsoll_model::{NodeName, Observation, Span, StatusCondition, Timestamp};
use plimsoll_sim::{Conditions, Driver, Environment};
use plimsoll_state::{Input, State};

use super::{Addition, PlanInput, PlanResult, Relocation, Removal, world::PlanWorld};
use crate::{Detail, Status, status::cost_basis};

/// Some timers never end, such as those of a budget's window. So a plan is over once nothing has
/// been done for this long, and then for so many more timers.
const STILLNESS: Span = Span::minutes(60);
const IDLE_TIMERS_MAX: u32 = 32;
/// With `max_node_age` there is always a next node to replace, so the plan looks only this far.
const EXPIRY_HORIZON: Span = Span::minutes(24 * 60);
/// Moves that undo each other would otherwise go on for ever.
const CALLS_MAX_PER_OBJECT: usize = 100;

pub(super) fn run(given: PlanInput, cloud: Observation) -> PlanResult {
    let PlanInput { state: mut before, mut notes } = given;
    before.accept(Input::Observed(cloud.clone()), before.now);
    let mut world = PlanWorld::new(&before, cloud);
    // Soft taints only steer a scheduler, and there is none here.
    let mut settings =
        Settings { max_bulk_soft_taint_count: 0, ..Settings::clone(&before.settings) };
    settings.policy.node_downscaler.steering = Default::default();
    stop_the_calendar(&mut settings, before.now);
    let mut driver = Driver::new(settings, 0);
    driver.decide = decide_between_drains;
    driver.conditions = Conditions::IDEAL;
    driver.store.state = before.clone();
    for input in world.take_opening() {
        driver.store.state.accept(input, before.now);
    }
    driver.start(before.now);

    let objects =
        before.cluster.pods.len() + before.cluster.nodes.len() + before.cloud.groups.len();
    let mut horizon = Timestamp::NEVER;
    if before.settings.policy.node_lifecycle.max_node_age.is_some() {
        horizon = before.now + EXPIRY_HORIZON;
        notes.push(format!("Nodes that pass max_node_age within {EXPIRY_HORIZON} are replaced."));
    }
    let mut calls = 0;
    let mut end = before.now + STILLNESS;
    let mut idle_timers = 0;
    while calls <= objects * CALLS_MAX_PER_OBJECT {
        if !driver.step(&mut world, end) {
            if driver.next() >= horizon || idle_timers == IDLE_TIMERS_MAX {
                break;
            }
            idle_timers += 1;
            end = driver.next() + Span::minutes(1);
        }
        if driver.calls_made() > calls {
            calls = driver.calls_made();
            end = world.now() + STILLNESS;
            idle_timers = 0;
        }
    }
    if driver.runaway.is_some() || world.now() < end {
        notes.push("The deciders did not come to rest, so the plan is not whole.".into());
    }
    notes.append(&mut world.notes);
    for record in &driver.store.records {
        let given_up = match &record.event {
            Event::Planned { plan } => &plan.given_up,
            Event::DisruptionProposed { disruption } => &disruption.given_up,
            Event::DisruptionSuggested { .. } => {
                notes.push(format!("Out of its dry run, {}.", record.event));
                continue;
            }
            _ => continue,
        };
        notes.extend(given_up.iter().map(|given_up| format!("In this plan, {given_up}.")));
    }
    result(&before, driver.store.state, world, notes)
}

/// A plan is of one moment, though its deciders run for hours. So only the schedules that are open
/// count, and they stay open.
fn stop_the_calendar(settings: &mut Settings, now: Timestamp) {
    let policy = &mut settings.policy;
    policy.forecast.enabled = false;
    policy
        .schedules
        .retain(|one| one.window().current_or_next(now).is_some_and(|w| w.opens <= now));
    for schedule in &mut policy.schedules {
        (schedule.days, schedule.duration) = (vec![], Span::minutes(24 * 60));
    }
}

/// Examining every node is most of the work, and nothing is gained by it half-way through a drain.
fn decide_between_drains(decider: Decider, view: &View) -> Decision {
    if decider == Decider::ScaleDownPlanner && !view.state().work.drains.is_empty() {
        return Decision::default();
    }
    let mut decision = decide(decider, view);
    decision.events.iter_mut().for_each(hold_booking);
    decision
}

/// A plan is of one moment, so a ProvisioningRequest's booking does not run out in it.
fn hold_booking(event: &mut Event) {
    if let Event::RequestAdvanced { progress, .. } = event
        && matches!(progress.stage, RequestStage::Booked { .. } | RequestStage::BookingExpired {})
    {
        Arc::make_mut(progress).stage = RequestStage::Booked { until: Timestamp::NEVER };
    }
}

/// The buffers, quotas and requests that are not served, each with the cause.
fn unserved(state: &State) -> impl Iterator<Item = String> {
    capacity_statuses(state).into_iter().filter_map(|(id, status)| {
        let is_fault = |one: &&StatusCondition| match one.name.as_str() {
            "Failed" | "LimitedByQuotas" => one.holds,
            _ => !one.holds,
        };
        let fault = status.conditions.iter().find(is_fault)?;
        Some(format!("{} {}: {}.", id.kind, id.key, fault.message))
    })
}

/// Only the net change counts: a pod that is moved twice is moved once.
fn result(
    before: &State,
    mut after: State,
    world: PlanWorld,
    mut notes: Vec<String>,
) -> PlanResult {
    notes.extend(unserved(&after));
    after.now = before.now;
    let priced = |state: &State, name: &NodeName| {
        let group = state.group_of(&state.cluster.nodes.get(name)?.node)?;
        Some((group.group.id.clone(), group_price(state, group), price_basis(state, group)))
    };
    let add = world.added.into_iter().filter_map(|node| {
        let (group, price, price_basis) = priced(&after, &node)?;
        let pods = after.cluster.pods_on(&node).iter().filter(|pod| !pod.is_node_local());
        Some(Addition {
            group,
            price,
            price_basis,
            pods: pods.map(|pod| pod.key.clone()).collect(),
            node,
        })
    });
    let remove = world.removed.into_iter().filter_map(|(node, kind)| {
        let (group, price, price_basis) = priced(before, &node)?;
        Some(Removal { node, group, price, price_basis, kind })
    });
    let moved = before.cluster.pods.values().filter_map(|pod| {
        let from = pod.node()?;
        let to = after.cluster.pods.get(&pod.key)?.node()?;
        (from != to).then(|| Relocation {
            pod: pod.key.clone(),
            from: from.clone(),
            to: to.clone(),
        })
    });
    if !after.settings.prices.commitments.is_empty() {
        notes.push("The totals count commitments, and each node's own price does not.".into());
    }
    notes.dedup();
    let status = Status::of(&after, Detail::Nodes);
    PlanResult {
        cost_before: ClusterStatus::of(before).hourly_cost(),
        cost_after: status.cost,
        cost_basis: cost_basis(before).max(status.cost_basis),
        add: add.collect(),
        r#move: moved.collect(),
        remove: remove.collect(),
        after: status,
        notes,
    }
}
