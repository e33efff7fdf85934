//! The machines that must come before a node at or below a minimum may go.

use std::iter::once;

use plimsoll_event::{Disruption, Exclusion, KeepReason, Purpose};

use crate::{
    disruption::{candidate::Candidate, round::Round},
    scale_up::options::ExpansionOption,
    status::limits::ResourceLimits,
};

/// Bounds the search where a minimum is absurd.
const MACHINES_MAX: usize = 1000;

/// One of its own group, and as many more as the minimums lack: of that group while it can grow,
/// and then the cheapest of the others.
pub fn machines<'r, 'a>(
    source: &Candidate<'a>,
    own: &'r ExpansionOption<'a>,
    round: &'r Round<'a>,
    mut may_buy: impl FnMut(&ExpansionOption<'_>) -> bool,
) -> Result<Vec<&'r ExpansionOption<'a>>, KeepReason> {
    let lacking = |floors: &ResourceLimits| floors.lacking_without(round.status, source.view);
    let mut others: Vec<_> = round.options().options.iter().collect();
    others.retain(|one| one.is_group_itself() && one.unavailable.is_none() && may_buy(one));
    others.sort_by_key(|option| option.price);

    let mut limits = round.options().limits.clone();
    let mut floors = round.floors().clone();
    floors.count_all_nodes();
    round.status.groups.iter().for_each(|group| floors.add_machines(group, group.upcoming));
    let mut bought = vec![];
    while bought.is_empty() || lacking(&floors) > 0 {
        let mut useful = once(own).chain(others.iter().copied()).filter(|option| {
            bought.is_empty() || lacking(&with(&floors, option)) < lacking(&floors)
        });
        let next = useful.find(|option| limits.take(&option.usage).is_ok());
        let Some(next) = next.filter(|_| bought.len() < MACHINES_MAX) else {
            let limit = limits.passed_by(&own.usage, 1);
            let exclusion = Box::new(limit.map_or(Exclusion::NoTemplate {}, Exclusion::Limit));
            return Err(KeepReason::GroupCannotGrow { exclusion });
        };
        floors = with(&floors, next);
        bought.push(next);
    }
    Ok(bought)
}

/// The floors once one more such machine is there.
fn with(floors: &ResourceLimits, option: &ExpansionOption<'_>) -> ResourceLimits {
    let mut floors = floors.clone();
    if let Some(group) = option.group() {
        floors.add_machines(group, 1);
    }
    floors
}

/// Adds those of the machines that the plan does not buy already.
pub fn add(
    mut planned: Disruption,
    machines: &[&ExpansionOption<'_>],
    source: &Candidate<'_>,
) -> Disruption {
    let mut present: Vec<_> = planned.new_nodes.iter().map(|new| new.group.clone()).collect();
    for option in machines {
        if present.extract_if(.., |group| *group == option.id).next().is_none() {
            planned.new_nodes.push(option.new_node(source.state, Purpose::Replacement, &[]));
            planned.saving = planned.saving.saturating_sub(option.price);
        }
    }
    planned
}
