//! Why a node is to be replaced, and what that is waiting for.

use plimsoll_decide::{ClusterStatus, Condition, NodeView, Standing, progress};
use plimsoll_event::KeepReason;
use plimsoll_model::NodeName;
use plimsoll_state::{Stage, State};
use serde_json::json;

use super::Finding;
use crate::Subject;

pub(super) fn findings(state: &State, name: &NodeName) -> Vec<Finding> {
    let status = ClusterStatus::of(state);
    let Some(view) = status.node(name) else { return vec![] };
    let due = due(&status, view).or_else(|| drifted(view));
    due.into_iter()
        .chain(remedy(&status, view))
        .chain(overdue(view))
        .chain(awaited(&status, name))
        .collect()
}

fn due(status: &ClusterStatus<'_>, view: &NodeView<'_>) -> Option<Finding> {
    let progress = progress(status, view)?;
    let outlook = match progress.standing {
        Standing::UnderWay => "That is under way.".into(),
        Standing::Waiting(None) => "That has yet to be planned.".into(),
        Standing::Waiting(Some(reason)) => format!("It waits: {reason}."),
        Standing::Blocked(reason) => format!("It is blocked: {reason}."),
    };
    let text = format!("It is to be replaced, as {}. {outlook}", progress.due);
    let standing: &str = progress.standing.into();
    let data = json!({"method": progress.method, "due": progress.due, "standing": standing});
    Some(Finding::new("due", text, data))
}

fn remedy(status: &ClusterStatus<'_>, view: &NodeView<'_>) -> Option<Finding> {
    let Standing::Blocked(reason) = progress(status, view)?.standing else { return None };
    let text = match reason {
        KeepReason::NoReplacement { .. } => "Leave room for one more machine that fits it.".into(),
        _ => super::node::remedy(status.state, view.state, reason)?,
    };
    Some(Finding::new("remedy", text, json!({})))
}

fn drifted(view: &NodeView<'_>) -> Option<Finding> {
    let revision = view.drifted.filter(|_| view.condition != Condition::Leaving)?;
    let text = format!(
        "It was launched from {revision}, which its group no longer launches. \
         To have such nodes replaced, set policy.node_lifecycle.replace_drifted."
    );
    Some(Finding::new("drifted", text, json!({"revision": revision})))
}

fn overdue(view: &NodeView<'_>) -> Option<Finding> {
    let (blocked, overdue) = view.state.blocked_since.zip(view.state.overdue_since)?;
    let text =
        format!("It has been blocked since {blocked}, and passed its deadline at {overdue}.");
    Some(Finding::new("overdue", text, json!({"since": blocked, "at": overdue})))
}

/// The machines that must be ready nodes before its drain starts.
fn awaited(status: &ClusterStatus<'_>, name: &NodeName) -> Vec<Finding> {
    let work = &status.state.work;
    let drain = work.drains.get(name).filter(|drain| drain.stage == Stage::Waiting);
    let reservations = drain.into_iter().flat_map(|drain| work.reservations_of(drain.proposal));
    let awaited = reservations.filter_map(|(_, reservation)| {
        let group = reservation.group.as_ref()?;
        let text = match reservation.node.as_ref().and_then(|node| status.node(node)) {
            Some(view) if view.condition == Condition::Ready => return None,
            Some(view) => format!("It waits for node {} to be Ready.", view.node.name),
            None => format!("It waits for a machine of group {group} to bring a node."),
        };
        let data = json!({"group": group, "node": reservation.node});
        let related = reservation.node.clone().map_or(Subject::Group(group.clone()), Subject::Node);
        Some(Finding::new("awaits_replacement", text, data).related([related]))
    });
    awaited.collect()
}
