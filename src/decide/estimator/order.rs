//! Turns the pods that fit nowhere into a claim, and gives a reason to those that it leaves out.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use plimsoll_event::*;
use plimsoll_model::*;

use super::Answers;
use crate::{
    Output,
    expansion::{ExpansionOption, Source},
    headroom,
    new_node::{ScaleUpPlan, Suitability},
    provisioning,
    simulation::PodGroup,
};

/// New groups are made for price alone only if the order then costs at most this share, in percent.
const CLEARLY_CHEAPER: u64 = 85;
/// Each group is a lasting thing to look after, so one order makes few.
const NEW_GROUPS_MAX: usize = 3;

pub fn place(wanted: ScaleUpPlan<'_>, answers: &mut Answers, out: &mut Output) {
    let (state, pod_groups) = (wanted.simulation.status.state, wanted.pod_groups.clone());
    let (mut plan, suits) = cheapest(wanted);
    let new_nodes = new_nodes(&mut plan, answers, out);
    if !new_nodes.is_empty() {
        let price = new_nodes.iter().map(|new_node| new_node.price).sum();
        // A plan that was cut short keeps the share of the bound that it pays for.
        let share = Price::min(price, plan.price()).per_hour() / plan.price().per_hour();
        let lower_bound =
            Price::hourly(plan.lower_bound(&suits, &pod_groups).per_hour() * share).min(price);
        let alternatives = alternatives(&mut plan, &suits, &pod_groups);
        out.emit(Event::Planned {
            plan: Arc::new(Plan { new_nodes, price, lower_bound, alternatives }),
        });
    }
    answers.fitting(
        &plan.simulation,
        plan.placed.iter().filter(|(host, _)| !plan.machines.contains_key(host)),
    );
    for index in 0..plan.pod_groups.len() {
        if plan.pod_groups[index].pods.is_empty() {
            continue;
        }
        let unplaceable =
            plan.simulation.snapshot.class(plan.pod_groups[index].class).unplaceable();
        let reason = unplaceable.map_or_else(
            || WaitReason::NoGroup { groups: plan.exclusions(&suits, index) },
            WaitReason::Unplaceable,
        );
        answers.give(state, plan.pod_groups[index].pods.iter().map(|pod| &**pod), reason);
    }
}

/// Shops among the groups that exist and, where that clearly pays, those that could.
fn cheapest(wanted: ScaleUpPlan<'_>) -> (ScaleUpPlan<'_>, Suitability) {
    fn solve<'a>(
        mut plan: ScaleUpPlan<'a>,
        more: Vec<ExpansionOption<'a>>,
    ) -> (ScaleUpPlan<'a>, Suitability) {
        plan.expansion.options.extend(more);
        let suits = Suitability::new(&mut plan);
        (plan.solve(&suits), suits)
    }
    let (status, existing) = (wanted.simulation.status, wanted.expansion.options.len());
    let creatable = provisioning::options(status, &wanted.expansion);
    if creatable.is_empty() || wanted.pod_groups.is_empty() {
        return solve(wanted, vec![]);
    }
    let (plain, mut wide) = (solve(wanted.clone(), vec![]), solve(wanted.clone(), creatable));
    let mut spent = BTreeMap::<usize, u64>::new();
    for &option in wide.0.machines.values().filter(|&&option| option >= existing) {
        *spent.entry(option).or_default() += wide.0.expansion.options[option].price.0;
    }
    let allowed =
        (provisioning::room(status.state) + status.state.work.creations.len()).min(NEW_GROUPS_MAX);
    if spent.len() > allowed {
        let mut by_spend: Vec<_> = spent.into_iter().collect();
        by_spend.sort_by_key(|&(_, spent)| Reverse(spent));
        wide = solve(
            wanted,
            by_spend[..allowed]
                .iter()
                .map(|&(option, _)| wide.0.expansion.options[option].clone())
                .collect(),
        );
    }
    let pays =
        wide.0.price().0.saturating_mul(100) <= plain.0.price().0.saturating_mul(CLEARLY_CHEAPER);
    let (left, left_without) = (wide.0.unplaced(), plain.0.unplaced());
    if left < left_without || (left == left_without && pays) { wide } else { plain }
}

/// The machines to buy now. Those of groups that do not exist yet become claims on the groups.
fn new_nodes(plan: &mut ScaleUpPlan<'_>, answers: &mut Answers, out: &mut Output) -> Vec<NewNode> {
    let state = plan.simulation.status.state;
    let most = Some(state.settings.max_nodes_per_scaleup as usize)
        .filter(|&most| most > 0)
        .unwrap_or(usize::MAX);
    let (mut new_nodes, mut wanted) = (vec![], BTreeMap::new());
    let mut bought = vec![0_u32; plan.expansion.options.len()];
    for (host, pods) in ScaleUpPlan::by_host(&plan.placed) {
        let Some(&index) = plan.machines.get(&host) else { continue };
        let option = &plan.expansion.options[index];
        if let Source::New(spec, _) = &option.source {
            answers.give(state, pods, WaitReason::AwaitingGroup { name: spec.name.clone() });
            wanted.insert(&spec.name, spec);
        } else if new_nodes.len() < most {
            let real: Vec<_> = pods.into_iter().filter(|pod| !headroom::is_piece(pod)).collect();
            new_nodes.push(option.new_node(
                state,
                if real.is_empty() { Purpose::Headroom } else { Purpose::Pods },
                &real,
            ));
            bought[index] += 1;
        }
    }
    for spec in wanted.into_values().filter(|spec| !state.work.creations.contains_key(&spec.name)) {
        out.emit(Event::GroupWanted { spec: spec.clone() });
    }
    for (option, bought) in
        plan.expansion.options.iter().zip(bought).filter(|(option, _)| option.unavailable.is_none())
    {
        let Some(group) = option.group() else { continue };
        let short = if state.settings.enforce_node_group_min_size {
            group.min.saturating_sub(group.size)
        } else {
            0
        };
        let due = if short + bought > 0 { short.max(option.lot()) } else { 0 };
        let granted =
            (bought..due).take_while(|_| plan.expansion.limits.take(&option.usage).is_ok());
        new_nodes.extend(granted.map(|_| option.new_node(state, Purpose::GroupMinimum, &[])));
    }
    new_nodes
}

/// How each group compares for the demand of which most pods were placed.
fn alternatives(
    plan: &mut ScaleUpPlan<'_>,
    suits: &Suitability,
    wanted: &[PodGroup],
) -> Vec<Alternative> {
    let placed = |index: &usize| wanted[*index].pods.len() - plan.pod_groups[*index].pods.len();
    let Some(index) = (0..wanted.len()).rev().max_by_key(placed) else { return vec![] };
    let requests = &plan.simulation.snapshot.class(wanted[index].class).spec().requests;
    let unknown =
        plan.expansion.unknown.iter().map(|(group, why)| (group, Verdict::RuledOut(why.clone())));
    let known = plan
        .expansion
        .options
        .iter()
        .enumerate()
        .filter(|(_, option)| option.group().is_some())
        .map(|(number, option)| {
            let held = requests
                .iter()
                .map(|(name, amount)| suits.room[number].get(name) / amount)
                .min()
                .unwrap_or(0);
            let usable = |_| Verdict::Usable {
                price: option.price,
                pods: held.try_into().unwrap_or(u32::MAX),
            };
            (
                &option.id,
                suits.verdict(index, number).clone().map_or_else(Verdict::RuledOut, usable),
            )
        });
    known
        .chain(unknown)
        .map(|(group, verdict)| Alternative { group: group.clone(), verdict })
        .collect()
}
