//! How things stand at one moment.

use std::collections::BTreeMap;

use plimsoll_cost::{BlockedNode, blocked_busy_nodes, blocked_nodes};
use plimsoll_decide::{
    ClusterStatus, Condition, GroupView, NodeView, price_basis, would_have_been_removed,
};
use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Reservation, Stage, State};
use serde::{Deserialize, Serialize};

use super::{History, Moment, Reach, Result, Saving, extended::Extended, phrase};

const WAITING_MAX: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StatusQuery {
    pub at: Option<Moment>,
    pub detail: Detail,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    /// Groups, and what needs attention
    #[default]
    Summary,
    /// Also every node
    Nodes,
    /// Also every pod
    Pods,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub seq: Seq,
    pub at: Timestamp,
    #[serde(default)]
    pub dry_run: bool,
    /// What a dry run would have saved, once that has been worked out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saving: Option<Saving>,
    pub warnings: Vec<String>,
    pub cost: Price,
    /// The least sure basis of any price in `cost`.
    #[serde(default)]
    pub cost_basis: PriceBasis,
    pub node_count: usize,
    pub ready_count: u32,
    pub waiting_count: usize,
    pub groups: Vec<GroupRow>,
    pub orders: Vec<OrderRow>,
    /// Those that have waited longest.
    pub waiting: Vec<WaitingRow>,
    pub backoffs: Vec<BackoffRow>,
    pub drains: Vec<DrainRow>,
    pub blockers: Vec<BlockedNode>,
    #[serde(default)]
    pub rolls: Vec<crate::RollRow>,
    #[serde(default)]
    pub pause: Option<Pause>,
    /// Nodes that are too busy to go, and that a pod would keep even if they were not.
    #[serde(default)]
    pub busy_blockers: Vec<BlockedNode>,
    pub nodes: Vec<NodeRow>,
    /// How far back the journal goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Reach>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GroupRow {
    pub id: GroupId,
    pub min: u32,
    pub max: u32,
    pub target: u32,
    pub ready: u32,
    /// Machines that are ordered or booting, and nodes that are starting.
    pub coming: u32,
    /// Nodes that are not what it would launch now.
    #[serde(default)]
    pub drifted: usize,
    pub price: Price,
    #[serde(default)]
    pub price_basis: PriceBasis,
    pub cost: Price,
    pub text: Option<String>,
}

/// The machines of one plan and group that are not ready yet.
#[derive(Debug, Serialize, Deserialize)]
pub struct OrderRow {
    #[serde(rename = "claim")]
    pub proposal: Seq,
    pub group: GroupId,
    pub machines: u32,
    pub pods: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WaitingRow {
    pub pod: ObjectKey,
    pub since: Timestamp,
    pub reason: Option<WaitReason>,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BackoffRow {
    pub scope: Scope,
    pub name: String,
    pub until: Timestamp,
    pub failure: Failure,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DrainRow {
    pub node: NodeName,
    #[serde(rename = "claim")]
    pub proposal: Seq,
    pub kind: DisruptionReason,
    pub stage: Stage,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeRow {
    pub node: NodeName,
    pub group: Option<GroupId>,
    pub pod_count: usize,
    /// The share of what is allocatable that is requested.
    pub cpu_percent: u32,
    pub memory_percent: u32,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<ObjectKey>,
}

pub fn status(history: &dyn History, query: &StatusQuery) -> Result<Status> {
    let extended = Extended::of(history);
    let history = extended.history();
    let mut status = Status::of(&history.state_as_of(history.locate(query.at)?)?, query.detail);
    if status.seq < history.whole_after() {
        status.warnings.push(phrase::WITHOUT_PODS.into());
    }
    status.history = Some(extended.reach()?);
    Ok(status)
}

impl Status {
    pub(super) fn of(state: &State, detail: Detail) -> Self {
        let status = ClusterStatus::of(state);
        let backoffs = state.backoffs.iter().filter(|(_, backoff)| state.now < backoff.until);
        let listed = if detail >= Detail::Nodes { status.nodes.iter() } else { [].iter() };
        Self {
            seq: state.seq,
            at: state.now,
            dry_run: state.settings.dry_run,
            saving: None,
            warnings: phrase::all_warnings(&status),
            cost: status.hourly_cost(),
            cost_basis: cost_basis(state),
            node_count: status.nodes.len(),
            ready_count: status.count(None, Condition::Ready),
            waiting_count: state.cluster.unbound.len(),
            groups: (status.groups.iter().zip(plimsoll_decide::group_costs(state)))
                .map(|(group, cost)| GroupRow::of(&status, group, cost))
                .collect(),
            orders: orders(&status),
            waiting: waiting(state, if detail == Detail::Pods { usize::MAX } else { WAITING_MAX }),
            backoffs: backoffs
                .map(|(scope, backoff)| BackoffRow {
                    scope: scope.clone(),
                    name: scope.to_string(),
                    until: backoff.until,
                    failure: backoff.failure.clone(),
                })
                .collect(),
            drains: (state.work.drains.iter())
                .map(|(node, drain)| DrainRow {
                    node: node.clone(),
                    proposal: drain.proposal,
                    kind: drain.reason.clone(),
                    stage: drain.stage,
                })
                .collect(),
            blockers: blocked_nodes(&status),
            rolls: crate::rolls::rolls(&status),
            pause: state.pause().cloned(),
            busy_blockers: blocked_busy_nodes(&status),
            nodes: listed.map(|view| NodeRow::of(&status, view, detail)).collect(),
            history: None,
        }
    }
}

pub(super) fn cost_basis(state: &State) -> PriceBasis {
    let billed = state.cloud.groups.values().filter(|group| group.billed() > 0);
    billed.map(|group| price_basis(state, group)).max().unwrap_or_default()
}

impl GroupRow {
    pub(super) fn of(status: &ClusterStatus<'_>, group: &GroupView<'_>, cost: Price) -> Self {
        let drifted =
            group.nodes.iter().filter(|&&node| status.nodes[node].drifted.is_some()).count();
        let text = match &group.state.unreadable {
            Some(cause) => Some(format!("cannot be read: {cause}")),
            None if !group.is_autoscaled() => Some("not autoscaled".into()),
            None if group.template.is_none() => Some("no template".into()),
            None => (group.size >= group.max).then(|| "at its maximum".into()),
        };
        let notes = text.into_iter().chain((drifted > 0).then(|| format!("{drifted} drifted")));
        let text = notes.reduce(|first, next| format!("{first}; {next}"));
        Self {
            id: group.id.clone(),
            min: group.min,
            max: group.max,
            target: group.state.target,
            ready: status.count(Some(group), Condition::Ready),
            coming: group.upcoming.saturating_add(status.count(Some(group), Condition::Starting)),
            drifted,
            price: group.price,
            price_basis: price_basis(status.state, group.state),
            cost,
            text,
        }
    }
}

impl NodeRow {
    fn of(status: &ClusterStatus<'_>, view: &NodeView<'_>, detail: Detail) -> Self {
        let state = status.state;
        let node = view.node;

        let percent = |name: &str| {
            let requested = view.state.requested.get(name);
            (100.0 * requested as f64 / node.allocatable.get(name).max(1) as f64).round() as u32
        };
        let text = match (view.condition, state.work.drains.get(&node.name), &view.state.kept) {
            (Condition::Leaving, ..) => "leaving".into(),
            _ if would_have_been_removed(state, view.state) => "would have been removed".into(),
            (_, Some(drain), _) => format!("draining ({})", drain.reason),
            (Condition::Starting, ..) => "starting".into(),
            (Condition::Unready, ..) => "not ready".into(),
            (Condition::Suspended, ..) => "suspended".into(),
            (.., Some(reason)) => format!("stays: {reason}"),
            _ if view.state.unneeded_since.is_some() => "unneeded".into(),
            _ => "ready".into(),
        };
        let pods = state.cluster.pods_on(&node.name);
        let listed = if detail == Detail::Pods { pods } else { &[] };
        Self {
            node: node.name.clone(),
            group: status.group_of(view).map(|group| group.id.clone()),
            pod_count: pods.len(),
            cpu_percent: percent("cpu"),
            memory_percent: percent("memory"),
            text,
            pods: listed.iter().map(|pod| pod.key.clone()).collect(),
        }
    }
}

fn orders(status: &ClusterStatus<'_>) -> Vec<OrderRow> {
    let mut orders = BTreeMap::<_, (u32, usize)>::new();
    for (id, reservation) in &status.state.work.reservations {
        let node = reservation.node.as_ref().and_then(|node| status.node(node));
        let is_ready = node.is_some_and(|node| node.condition == Condition::Ready);
        if !is_ready && let Some(group) = &reservation.group {
            let (machines, pods) = orders.entry((id.proposal, group.clone())).or_default();
            *machines += 1;
            *pods += reservation.planned_pods.len();
        }
    }
    let row = |((proposal, group), (machines, pods))| OrderRow { proposal, group, machines, pods };
    orders.into_iter().map(row).collect()
}

/// Where each waiting pod is to go.
pub(super) fn planned_pods(state: &State) -> BTreeMap<&ObjectKey, (Seq, &Reservation)> {
    let mut planned_pods = BTreeMap::new();
    for (id, reservation) in &state.work.reservations {
        let occupants =
            reservation.planned_pods.iter().filter_map(|planned| planned.taken_by.as_ref());
        planned_pods.extend(occupants.map(|pod| (pod, (id.proposal, &**reservation))));
    }
    planned_pods
}

pub(super) fn destination(reservation: &Reservation) -> String {
    match (&reservation.node, &reservation.group) {
        (Some(node), _) => format!("room on node {node} is set aside for it"),
        (None, Some(group)) => format!("a machine of group {group} is on its way for it"),
        (None, None) => "room is set aside for it".into(),
    }
}

fn waiting(state: &State, most: usize) -> Vec<WaitingRow> {
    let mut pods: Vec<_> = state.cluster.unbound.values().collect();
    pods.sort_by_key(|unbound| unbound.since);
    let planned_pods = planned_pods(state);
    (pods.into_iter().take(most))
        .map(|unbound| WaitingRow {
            pod: unbound.pod.key.clone(),
            since: unbound.since,
            reason: unbound.reason.as_deref().cloned(),
            text: (planned_pods.get(&unbound.pod.key)).map_or_else(
                || phrase::waiting(unbound),
                |(_, reservation)| destination(reservation),
            ),
        })
        .collect()
}
