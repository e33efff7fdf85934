//! How far the replacement of old, changed and sick nodes has got.

use std::{cmp::Reverse, collections::BTreeMap};

use plimsoll_decide::{ClusterStatus, Standing, progress};
use plimsoll_event::{DisruptionReason, KeepReason};
use plimsoll_model::NodeName;
use serde::{Deserialize, Serialize};

/// The most causes that are listed for one method. JSON's counts cover all.
const CAUSES_MAX: usize = 10;

/// The nodes that one method is to replace.
#[derive(Debug, Serialize, Deserialize)]
pub struct RollRow {
    pub kind: DisruptionReason,
    pub nodes: u32,
    pub under_way: u32,
    pub waiting: u32,
    pub blocked: u32,
    /// Of the blocked, those that have passed the drain deadline.
    pub overdue: u32,
    /// What blocks come first, and then what holds the most nodes.
    pub causes: Vec<RollCause>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RollCause {
    pub blocks: bool,
    pub reason: KeepReason,
    pub text: String,
    pub nodes: u32,
    /// One of them.
    pub node: NodeName,
}

pub(super) fn rolls(status: &ClusterStatus<'_>) -> Vec<RollRow> {
    let mut rows = BTreeMap::<_, (RollRow, BTreeMap<String, RollCause>)>::new();
    for view in &status.nodes {
        let Some(progress) = progress(status, view) else { continue };
        let (row, causes) = (rows.entry(progress.method.clone()))
            .or_insert_with(|| (RollRow::new(progress.method), BTreeMap::new()));
        let (count, reason) = match progress.standing {
            Standing::UnderWay => (&mut row.under_way, None),
            Standing::Waiting(reason) => (&mut row.waiting, reason),
            Standing::Blocked(reason) => (&mut row.blocked, Some(reason)),
        };
        *count += 1;
        let blocks = matches!(progress.standing, Standing::Blocked(_));
        row.nodes += 1;
        row.overdue += u32::from(blocks && view.state.overdue_since.is_some());
        if let Some(reason) = reason {
            let (text, node) = (reason.to_string(), view.node.name.clone());
            let first =
                RollCause { blocks, reason: reason.clone(), text: text.clone(), nodes: 0, node };
            causes.entry(text).or_insert(first).nodes += 1;
        }
    }
    let with_causes = |(mut row, causes): (RollRow, BTreeMap<_, RollCause>)| {
        row.causes = causes.into_values().collect();
        row.causes.sort_by_key(|cause| Reverse((cause.blocks, cause.nodes)));
        row.causes.truncate(CAUSES_MAX);
        row
    };
    rows.into_values().map(with_causes).collect()
}

impl RollRow {
    fn new(kind: DisruptionReason) -> Self {
        Self { kind, nodes: 0, under_way: 0, waiting: 0, blocked: 0, overdue: 0, causes: vec![] }
    }
}

/// Settings of disruption that cannot do what they say.
pub(super) fn warnings(status: &ClusterStatus<'_>) -> Vec<String> {
    let state = status.state;
    let policy = &state.settings.policy;
    let lifecycle = &policy.node_lifecycle;
    let mut all = vec![];
    if lifecycle.drain_deadline.bypass_pod_disruption_budgets_after.is_some()
        && !(state.cluster.rights.delete_pods || state.settings.dry_run)
    {
        all.push("No PodDisruptionBudget is bypassed: that needs the right to delete pods.".into());
    }
    if status.groups.is_empty() {
        return all;
    }
    let blind = status.groups.iter().filter(|group| group.state.group.launches.is_empty());
    let blind = crate::phrase::some(blind.map(|group| group.id));
    if lifecycle.replace_drifted && !blind.is_empty() {
        let groups = blind.join(", ");
        all.push(format!("The provider cannot tell drift, so replace_drifted skips {groups}."));
    }
    let budgets = &policy.node_downscaler.evictor.disruption_budgets;
    let is_known = |name: &String| {
        status.groups.iter().any(|group| group.answers_to(name))
            || policy.node_templates.iter().any(|template| template.name == *name)
    };
    let unknown = budgets.iter().flat_map(|budget| &budget.groups).filter(|name| !is_known(name));
    all.extend(unknown.map(|name| format!("A disruption budget names {name}, which is no group.")));
    all
}
