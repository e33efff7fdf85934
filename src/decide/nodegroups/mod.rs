//! The nodegroup manager: the arbiter of proposals, and the only source of writes to the cloud.

mod arbiter;
mod dead_machines;
mod labeller;
mod pinner;
mod reservations;
mod rivals;
mod writes;

pub use dead_machines::spared as spared_machines;
pub use pinner::{SCHEDULER_LAG, advance_all as pin, release_all, releases_on_stop};
use plimsoll_event::Event;

use crate::{ClusterStatus, Output, status::template::milestones};

pub fn decide(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    for (&cause, reason) in &state.work.overtaken {
        out.emit(Event::Overtaken { cause, reason: reason.clone() });
    }
    let outage = status.outage();
    let stopped = outage.is_some() || state.is_stopped();
    match (outage, state.halted) {
        (Some(unready), false) => out.emit(Event::Halted {
            unready,
            nodes: status.nodes.len() as u32,
            percentage_max: state.settings.max_total_unready_percentage,
        }),
        (None, true) => out.emit(Event::Resumed {}),
        _ => {}
    }
    for group in &status.groups {
        for entry in group.nodes.iter().map(|&node| status.nodes[node].state) {
            milestones(entry, group, &state.settings).into_iter().for_each(|at| out.requeue_at(at));
        }
        dead_machines::report_spared(group, out);
        if let Some(undone) = group.state.orders.undone.filter(|undone| !undone.is_announced) {
            out.emit(Event::ResizeUndone {
                group: group.id.clone(),
                from: undone.ours,
                to: undone.theirs,
                by: group.state.group.resized_by.clone(),
            });
        }
        if group.samples > 0
            && group.template != group.state.learned
            && let Some(template) = group.template.clone()
        {
            out.emit(Event::TemplateLearned { group: group.id.clone(), template });
        }
    }
    labeller::label_nodes(status, out);
    reservations::close_unanswered(status, out);
    pinner::advance_all(status, out);
    // A failure that has no backoff yet would not stop an order to the same group.
    if state.failures.is_empty() {
        writes::advance_all(status, stopped, out);
        arbiter::answer_all(status, stopped, out);
    }
}
