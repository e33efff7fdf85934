//! Plans a move for which machines may be bought.

use plimsoll_event::*;
use plimsoll_model::*;

use super::{candidate::Candidate, relocation::disruption};
use crate::{
    expansion::ExpansionOptions,
    new_node::{ScaleUpPlan, Suitability},
    simulation::{SchedulingSimulation, tainted},
    spot,
};

/// How long a group is left out of replacements after one did not work out, each time.
const MISS_MEMORY: Span = Span::minutes(24 * 60);

/// Without `budget` any price will do. An interruption goes ahead even if pods are left over.
pub fn replace<'a>(
    mut simulation: SchedulingSimulation<'a>,
    kind: DisruptionReason,
    sources: &[&Candidate<'a>],
    budget: Option<Price>,
) -> Option<Disruption> {
    let (status, state) = (simulation.status, simulation.status.state);
    simulation.open.retain(|host| !sources.iter().any(|source| source.host == *host));
    for source in sources {
        simulation.snapshot.retaint(source.host, tainted(source.view.node));
        source.movers.iter().for_each(|pod| simulation.put(pod, source.host, -1));
    }
    let (mut pod_groups, mut placed) = (
        simulation.pod_groups(sources.iter().flat_map(|source| source.movers.iter().copied())),
        vec![],
    );
    for pod_group in &mut pod_groups {
        let spec = simulation.snapshot.class(pod_group.class).spec();
        let restored = kind == DisruptionReason::SpotRestore && spot::wants_spot(state, spec);
        pod_group.spot =
            if restored { Some(true) } else { (!spot::may_use_spot(state, spec)).then_some(false) };
    }
    simulation.settle_all(&mut pod_groups, &mut placed);

    let mut expansion = ExpansionOptions::new(status);
    let missed = |group| {
        state
            .work
            .missed
            .get(group)
            .is_some_and(|&(at, times)| state.now < at + MISS_MEMORY.times(times))
    };
    let options = std::mem::take(&mut expansion.options).into_iter();
    let excluded: Vec<_> = state
        .work
        .missed
        .keys()
        .filter(|group| kind == DisruptionReason::Replacement && missed(*group))
        .collect();
    expansion.options =
        options.filter(|option| option.lot() == 1 && !excluded.contains(&&option.id)).collect();
    let mut plan = ScaleUpPlan::new(simulation, expansion, pod_groups);
    let suits = Suitability::new(&mut plan);
    if budget.is_some_and(|budget| plan.least_price(&suits) >= budget) {
        return None;
    }
    let mut plan = plan.solve(&suits);
    if (plan.unplaced() > 0 && kind != DisruptionReason::Interruption)
        || budget.is_some_and(|budget| plan.price() >= budget)
    {
        return None;
    }
    if kind == DisruptionReason::Replacement && is_like_for_like(&plan, sources) {
        return None;
    }
    placed.append(&mut plan.placed);
    let mut planned = disruption(&plan.simulation, kind, sources, &placed);
    for (host, pods) in ScaleUpPlan::by_host(&placed) {
        if let Some(option) =
            plan.machines.get(&host).map(|&option| &plan.expansion.options[option])
        {
            planned.new_nodes.push(option.new_node(state, Purpose::Replacement, &pods));
        }
    }
    planned.saving = planned.saving.saturating_sub(plan.price());
    Some(planned)
}

/// Buying fewer of the very machines that go would move every pod for the sake of a repacking.
fn is_like_for_like(plan: &ScaleUpPlan<'_>, sources: &[&Candidate<'_>]) -> bool {
    let mut bought = plan.machines.values().map(|&option| &plan.expansion.options[option]);
    !plan.machines.is_empty()
        && bought.all(|option| {
            sources.iter().all(|source| {
                option.price >= source.group.price
                    && option.template_node.node.capacity == source.view.node.capacity
            })
        })
}
