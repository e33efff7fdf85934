//! The nodegroup manager: the arbiter of claims, and the only source of writes to the cloud.

mod claims;
mod pinner;
mod writes;

pub(super) use pinner::is_pinning;
use plimsoll_event::*;
use plimsoll_state::State;

use super::{Agenda, Census};

pub(super) fn decide(state: &State, out: &mut Agenda) {
    let census = Census::of(state);
    let outage = census.outage();
    let stopped = outage.is_some() || !state.settings.policy.enabled;
    match (outage, state.halted) {
        (Some(unready), false) => out.emit(Event::Halted {
            unready,
            nodes: census.nodes.len() as u32,
            percentage_max: state.settings.max_total_unready_percentage,
        }),
        (None, true) => out.emit(Event::Resumed {}),
        _ => {}
    }
    for group in
        census.groups.iter().filter(|group| group.sampled && group.template != group.state.learned)
    {
        if let Some(template) = group.template.clone() {
            out.emit(Event::TemplateLearned { group: group.id.clone(), template });
        }
    }
    pinner::tend_slots(&census, out);
    // A failure that has no backoff yet would not stop an order to the same group.
    if state.failures.is_empty() {
        writes::tend_groups(&census, stopped, out);
        claims::arbitrate(&census, stopped, out);
    }
}
