//! Turns the demand that fits nowhere into a proposal, and gives a reason to the pods left out.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use plimsoll_event::{Alternative, Event, NewNode, Plan, RequestMiss, Verdict, WaitReason};
use plimsoll_model::{ObjectKey, Price};

use super::{
    Answers,
    options::{ExpansionOption, Origin},
    plan::{Negotiation, ScaleUpPlan, Suitability, has_wishes},
    provisioning,
    retries::retry_groups,
};
use crate::{
    Output,
    demand::{Demand, Source, Want},
    simulation::{Placed, PodGroup, by_host, real_pods, replicas::Replicas},
};

/// Creating groups just to save money must bring the price down to this percentage, or less.
const CLEARLY_CHEAPER: u64 = 85;
/// The most groups that one scale-up creates. Each outlasts it, and adds to every cloud poll.
const NEW_GROUPS_MAX: usize = 3;

pub fn propose(
    wanted: ScaleUpPlan<'_>,
    demands: &[Demand],
    answers: &mut Answers,
    out: &mut Output,
) {
    let state = wanted.simulation.status.state;
    let pod_groups = wanted.pod_groups.clone();
    let start = has_wishes(&pod_groups).then(|| wanted.clone());
    let (mut plan, mut suits) = cheapest(wanted);
    let least = plan.lower_bound(&suits, &pod_groups);
    let alternatives = alternatives(&mut plan, &suits, &pod_groups);
    let mut given_up = vec![];
    if let Some(start) = start.filter(|_| !plan.machines.is_empty()) {
        let staying = Replicas::of(&start.simulation, pod_groups.iter().flat_map(|g| &g.pods));
        let agreed = Negotiation::new(&start, &cheapest, staying).run((plan, suits), &[]);
        let Ok(agreed) = agreed else { return };
        ((plan, suits), given_up) = agreed;
    }
    let mut new_nodes = new_nodes(&plan, answers, out);
    new_nodes.extend(retry_groups(&mut plan, out));
    top_up(&mut plan, demands, &mut new_nodes);
    if !new_nodes.is_empty() {
        let price = new_nodes.iter().map(|new_node| new_node.price).sum();
        // If only part of the plan is ordered now, scale its lower bound down in proportion.
        let share = Price::min(price, plan.price()).per_hour() / plan.price().per_hour();
        let lower_bound = Price::hourly(least.per_hour() * share).min(price);
        out.emit(Event::Planned {
            plan: Arc::new(Plan {
                new_nodes,
                price,
                lower_bound,
                alternatives,
                given_up,
                request: None,
            }),
        });
    }
    answers.fitting(
        &plan.simulation,
        plan.placed.iter().filter(|placed| !plan.machines.contains_key(&placed.host)),
        out,
    );
    for index in 0..plan.pod_groups.len() {
        let PodGroup { source, pods, .. } = &plan.pod_groups[index];
        match (*source, pods.first().cloned()) {
            (Source::Pods, Some(_)) => {
                let reason = why_left(&mut plan, &suits, index);
                answers.give(state, plan.pod_groups[index].pods.iter().map(|pod| &**pod), reason);
            }
            (Source::Buffer, Some(chunk)) => {
                answers.give_buffer(&chunk.key, why_left(&mut plan, &suits, index));
            }
            _ => {}
        }
    }
}

/// Proposes machines for all of a request's pods, or for none. Returns where those pods go, or
/// `None` while a group that they need is being created.
pub fn propose_whole(
    wanted: ScaleUpPlan<'_>,
    request: &ObjectKey,
    out: &mut Output,
) -> Result<Option<Vec<Placed>>, RequestMiss> {
    let most = wanted.simulation.status.state.settings.max_nodes_per_scaleup;
    let pod_groups = wanted.pod_groups.clone();
    let (mut plan, suits) = solve_whole(wanted);
    if let Some(index) = plan.pod_groups.iter().position(|left| !left.pods.is_empty()) {
        let reason = Box::new(why_left(&mut plan, &suits, index));
        let left = &plan.pod_groups[index].pods;
        let (template, pods) = (left[0].key.name.clone(), left.len() as u32);
        return Err(RequestMiss::NoMachines { template, pods, reason });
    }
    let machines = plan.machines.len() as u32;
    if (1..machines).contains(&most) {
        return Err(RequestMiss::TooLarge { machines, most });
    }
    let mut new_nodes = new_nodes(&plan, &mut Answers::default(), out);
    if new_nodes.len() < plan.machines.len() {
        return Ok(None);
    }
    top_up(&mut plan, &[], &mut new_nodes);
    if !new_nodes.is_empty() {
        let whole = Plan {
            price: new_nodes.iter().map(|new_node| new_node.price).sum(),
            new_nodes,
            lower_bound: plan.lower_bound(&suits, &pod_groups),
            alternatives: alternatives(&mut plan, &suits, &pod_groups),
            given_up: vec![],
            request: Some(request.clone()),
        };
        out.emit(Event::Planned { plan: Arc::new(whole) });
    }
    Ok(Some(plan.placed))
}

/// The cheapest plan, or a dearer one if only that places every pod.
pub fn solve_whole(wanted: ScaleUpPlan<'_>) -> (ScaleUpPlan<'_>, Suitability) {
    let best = cheapest(wanted.clone());
    if best.0.unplaced() > 0 && !best.0.machines.is_empty() {
        return from_one_group(&wanted).unwrap_or(best);
    }
    best
}

/// The cheapest plan that buys from one group and places every pod. Under a limit, the machines that
/// are the best value can use it up and yet hold too few.
fn from_one_group<'a>(wanted: &ScaleUpPlan<'a>) -> Option<(ScaleUpPlan<'a>, Suitability)> {
    let plans = wanted.expansion.options.iter().map(|option| {
        let mut plan = wanted.clone();
        plan.expansion.options = vec![option.clone()];
        let suits = Suitability::new(&mut plan);
        (plan.solve(&suits), suits)
    });
    plans.filter(|(plan, _)| plan.unplaced() == 0).min_by_key(|(plan, _)| plan.price())
}

/// Why the pods that are left of a pod group get no machine.
fn why_left(plan: &mut ScaleUpPlan<'_>, suits: &Suitability, index: usize) -> WaitReason {
    let unplaceable = plan.simulation.snapshot.class(plan.pod_groups[index].class).unplaceable();
    unplaceable.map_or_else(
        || WaitReason::NoGroup { groups: plan.exclusions(suits, index) },
        WaitReason::Unplaceable,
    )
}

/// Chooses among the groups that exist and, where that clearly pays, those that could.
fn cheapest(wanted: ScaleUpPlan<'_>) -> (ScaleUpPlan<'_>, Suitability) {
    fn solve<'a>(
        mut plan: ScaleUpPlan<'a>,
        more: Vec<ExpansionOption<'a>>,
    ) -> (ScaleUpPlan<'a>, Suitability) {
        plan.expansion.options.extend(more);
        let suits = Suitability::new(&mut plan);
        (plan.solve(&suits), suits)
    }
    let status = wanted.simulation.status;
    let existing = wanted.expansion.options.len();
    let creatable = provisioning::options(status, &wanted.expansion);
    if creatable.is_empty() || wanted.pod_groups.is_empty() {
        return solve(wanted, vec![]);
    }
    let plain = solve(wanted.clone(), vec![]);
    let mut wide = solve(wanted.clone(), creatable);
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
    let left = wide.0.unplaced();
    let left_without = plain.0.unplaced();
    if left < left_without || (left == left_without && pays) { wide } else { plain }
}

/// The machines to buy now. Groups that do not exist yet are proposed first.
fn new_nodes(plan: &ScaleUpPlan<'_>, answers: &mut Answers, out: &mut Output) -> Vec<NewNode> {
    let state = plan.simulation.status.state;
    let most = match state.settings.max_nodes_per_scaleup {
        0 => usize::MAX,
        most => most as usize,
    };
    let mut new_nodes = vec![];
    let mut new_groups = BTreeMap::new();
    // A group's first node to join answers its first reservation, so the most urgent pods have that.
    let mut hosts: Vec<_> = by_host(&plan.placed).into_iter().collect();
    hosts.sort_by_cached_key(|(_, placed)| {
        Reverse(placed.iter().map(|p| p.pod.spec.priority).max())
    });
    for (host, placed) in hosts {
        let Some(option) = plan.option_of(host) else { continue };
        let source = placed.iter().map(|placed| placed.source).min().unwrap_or(Source::Pods);
        let pods = real_pods(placed);
        if let Origin::New(spec, _) = &option.origin {
            answers.give(state, pods, WaitReason::AwaitingGroup { name: spec.name.clone() });
            new_groups.insert(&spec.name, spec);
        } else if new_nodes.len() < most {
            new_nodes.push(option.new_node(state, source.purpose(), &pods));
        }
    }
    for (name, spec) in new_groups {
        if !state.work.creations.contains_key(name) {
            out.emit(Event::GroupWanted { spec: spec.clone() });
        }
    }
    new_nodes
}

/// Adds nodes that no pod asked for: to meet a demand for a node count, such as a group's minimum,
/// and to take an all-or-nothing group to its full size.
fn top_up(plan: &mut ScaleUpPlan<'_>, demands: &[Demand], new_nodes: &mut Vec<NewNode>) {
    let state = plan.simulation.status.state;
    let mut bought = BTreeMap::<_, u32>::new();
    new_nodes.iter().for_each(|new| *bought.entry(new.group.clone()).or_default() += 1);
    let mut wanted = BTreeMap::new();
    for Demand { source, want } in demands {
        if let Want::Nodes { group, count } = want {
            wanted.insert(group, (*source, *count));
        }
    }
    for option in
        plan.expansion.options.iter().filter(|o| o.is_group_itself() && o.unavailable.is_none())
    {
        let bought = bought.get(&option.id).copied().unwrap_or(0);
        let (source, count) = wanted.get(&option.id).copied().unwrap_or((Source::GroupMinimum, 0));
        if bought + count == 0 {
            continue;
        }
        for _ in bought..count.max(option.lot()) {
            if plan.expansion.limits.take(&option.usage).is_err() {
                break;
            }
            new_nodes.push(option.new_node(state, source.purpose(), &[]));
        }
    }
}

/// How each group compares for the pod group of which most pods were placed.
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
        .filter(|(_, option)| option.is_group_itself())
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
