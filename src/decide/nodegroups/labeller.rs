//! Puts `karpenter.sh/capacity-type` on the nodes that lack it.

use plimsoll_event::Action;
use plimsoll_model::{CAPACITY_TYPE_LABEL, Span};

use crate::{ClusterStatus, Output, status::capacity_type};

/// How long the watch gets to show a label, and the wait before one that was refused is tried again.
const RETRY_AFTER: Span = Span::secs(15);
/// So that labelling a large cluster leaves the API server's turns to holds and drains.
const IN_FLIGHT_MAX: usize = 16;

pub fn label_nodes(status: &ClusterStatus<'_>, out: &mut Output) {
    let state = status.state;
    if state.settings.dry_run || !capacity_type::is_in_use(state) {
        return;
    }
    let in_flight = state.work.intents.values().filter(|it| matches!(it, Action::Label { .. }));
    let room = IN_FLIGHT_MAX.saturating_sub(in_flight.count());
    let mut due = vec![];
    for view in &status.nodes {
        if let Some(value) = capacity_type::missing(status, view)
            && view.state.labelled.is_none_or(|at| out.due_or_requeue(at + RETRY_AFTER))
        {
            due.push((view, value));
        }
    }
    // Nodes that refuse the label must not keep the others from their turn.
    due.sort_by_key(|(view, _)| view.state.labelled);
    for (view, value) in due.into_iter().take(room) {
        let node = view.node.name.clone();
        out.emit(Action::Label { node, key: CAPACITY_TYPE_LABEL.into(), value: value.into() });
    }
}
