//! The nodegroup manager: the arbiter of claims, and the only source of writes to the cloud.

mod pinner;
mod proposals;
mod writes;

pub(super) use pinner::is_pinning;
use plimsoll_event::*;

use super::Output;

pub(super) fn decide(view: &crate::View, out: &mut Output) {
    let (state, status) = (&**view.state(), view.status());
    let outage = status.outage();
    let stopped = outage.is_some() || !state.settings.policy.enabled;
    match (outage, state.halted) {
        (Some(unready), false) => out.emit(Event::Halted {
            unready,
            nodes: status.nodes.len() as u32,
            percentage_max: state.settings.max_total_unready_percentage,
        }),
        (None, true) => out.emit(Event::Resumed {}),
        _ => {}
    }
    for group in
        status.groups.iter().filter(|group| group.sampled && group.template != group.state.learned)
    {
        if let Some(template) = group.template.clone() {
            out.emit(Event::TemplateLearned { group: group.id.clone(), template });
        }
    }
    pinner::tend_reservations(status, out);
    // A failure that has no backoff yet would not stop an order to the same group.
    if state.failures.is_empty() {
        writes::tend_groups(status, stopped, out);
        proposals::arbitrate(status, stopped, out);
    }
}
