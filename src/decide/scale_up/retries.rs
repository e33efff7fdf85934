//! Keeps a group from being ruled out for good by what was learned from its nodes.

use plimsoll_event::{Event, NewNode};
use plimsoll_model::{Span, Timestamp};
use plimsoll_state::State;

use super::{
    options::{ExpansionOption, ExpansionOptions},
    plan::{ScaleUpPlan, Suitability},
};
use crate::{
    GroupView, Output,
    simulation::{PodGroup, real_pods},
    status::{template::hoped_for, template_node::TemplateNode},
};

/// The wait that follows so many failures in a row.
pub fn wait_after(state: &State, failures: u32) -> Span {
    let settings = &state.settings;
    let doubled =
        settings.initial_node_group_backoff_duration.times(1 << (failures.clamp(1, 20) - 1));
    doubled.min(settings.policy.unschedulable_pods.max_retry_interval)
}

/// Buys one machine from each group that is due another try, and that would meet demand which the
/// plan leaves out if its provider's template were true. Those pods are taken out of the plan.
pub fn retry_groups(plan: &mut ScaleUpPlan<'_>, out: &mut Output) -> Vec<NewNode> {
    let status = plan.simulation.status;
    let state = status.state;
    let mut new_nodes = vec![];
    for index in 0..plan.expansion.options.len() {
        let is_left = |left: &&PodGroup| !left.pods.is_empty();
        if !plan.pod_groups.iter().any(|left| is_left(&left)) {
            break;
        }
        let option = &plan.expansion.options[index];
        let Some(group) = option.group().filter(|_| option.unavailable.is_none()) else { continue };
        let Some(template) = hoped_for(state, group).filter(|_| option.is_group_itself()) else {
            continue;
        };
        let (due, count) = next_try(state, group);
        if !out.due_or_requeue(due) {
            continue;
        }
        let template_node = TemplateNode::in_group(status, group, &template);
        let option = ExpansionOption { template_node, ..option.clone() };
        let expansion = ExpansionOptions {
            options: vec![option.clone()],
            limits: plan.expansion.limits.clone(),
            unknown: vec![],
        };
        let left = plan.pod_groups.iter().filter(is_left).cloned().collect();
        let mut trial = ScaleUpPlan::new(plan.simulation.clone(), expansion, left);
        let suits = Suitability::new(&mut trial);
        trial.buy_one(&suits);
        let pods = real_pods(&trial.placed);
        if let Some(source) = trial.placed.iter().map(|placed| placed.source).min() {
            drop(plan.expansion.limits.take(&option.usage));
            for left in &mut plan.pod_groups {
                left.pods.retain(|pod| pods.iter().all(|taken| taken.key != pod.key));
            }
            new_nodes.push(option.new_node(state, source.purpose(), &pods));
            out.emit(Event::GroupRetried { group: group.id.clone(), count });
        }
    }
    new_nodes
}

/// Whether a retry's machine is on its way for spare room. The simulation goes by what was learned,
/// and so does not count it. A pod needs no such care, as its place is reserved.
pub fn is_open_for_room(state: &State) -> bool {
    state.work.reservations.values().filter(|r| r.purpose.is_spare_room()).any(|reservation| {
        let group = reservation.group.as_ref().and_then(|id| state.cloud.groups.get(id));
        let last = group.and_then(|group| group.retried).map(|(at, _)| at);
        last.is_some_and(|at| reservation.progressed < at + state.settings.max_node_provision_time)
    })
}

/// When the next try is due, and its number.
fn next_try(state: &State, group: &GroupView<'_>) -> (Timestamp, u32) {
    let longest = state.settings.policy.unschedulable_pods.max_retry_interval;
    let recent = group.state.retried.filter(|&(at, _)| state.now < at + longest.times(3));
    let (last, count) = recent.unwrap_or_default();
    let count = count.saturating_add(1);
    (last.max(group.state.learned_at) + wait_after(state, count), count)
}
