//! What each group's machines were like, how long they took, and when there were none to be had.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_decide::{ClusterStatus, GroupView};
use plimsoll_event::{Action, Event, Record};
use plimsoll_model::*;
use plimsoll_sim::{SimGroup, Supply};
use plimsoll_state::{NodeState, State};

use super::recording::{Script, Step};
use crate::phrase;

#[derive(Default)]
pub(super) struct Machines {
    groups: BTreeMap<GroupId, SimGroup>,
    /// New nodes that have not been timed: when each registered, and when it became ready.
    arrivals: BTreeMap<NodeName, (Timestamp, Option<Timestamp>)>,
    /// From the order to the node, and from the node to its being ready.
    boots: BTreeMap<GroupId, Vec<(Span, Span)>>,
    order_times: BTreeMap<Seq, Timestamp>,
    last_orders: BTreeMap<GroupId, Seq>,
    delivered: BTreeSet<Seq>,
    outages: Vec<Outage>,
    nodes_lost: usize,
}

struct Outage {
    group: GroupId,
    class: FailureClass,
    order: Option<Seq>,
    failed: Timestamp,
    until: Timestamp,
}

impl Machines {
    pub fn new(start: &State) -> Self {
        let mut this = Self::default();
        this.describe(start);
        this
    }

    pub fn before(&mut self, state: &State, record: &Record) {
        match &record.event {
            Event::GroupGone { .. } => self.describe(state),
            Event::NodeSeen { node } => {
                if !state.cluster.nodes.contains_key(&node.name) {
                    self.arrivals.insert(node.name.clone(), (record.at, None));
                }
                if node.ready
                    && let Some((_, ready)) = self.arrivals.get_mut(&node.name)
                {
                    ready.get_or_insert(record.at);
                }
            }
            Event::NodeGone { node } => {
                self.arrivals.remove(node);
                self.nodes_lost +=
                    usize::from(state.cluster.nodes.get(node).is_some_and(|n| !n.deleting));
            }
            Event::Intent { action: Action::Grow { group, .. } } => {
                self.order_times.insert(record.seq, record.at);
                self.last_orders.insert(group.clone(), record.seq);
            }
            Event::BackedOff { cause, backoff, .. } => {
                self.outages.extend(state.failures.get(cause).map(|(group, failure)| Outage {
                    group: group.clone(),
                    class: failure.class,
                    order: self.last_orders.get(group).copied(),
                    failed: record.at,
                    until: backoff.until,
                }));
            }
            _ => {}
        }
    }

    /// A node can be timed once it is ready and its machine is known, in either order.
    pub fn after(&mut self, state: &State, record: &Record) {
        if matches!(record.event, Event::NodeSeen { .. } | Event::MachinesSeen { .. }) {
            let mut arrivals = std::mem::take(&mut self.arrivals);
            arrivals.retain(|name, &mut (registered, ready)| {
                let entry = ready.and_then(|_| state.cluster.nodes.get(name));
                entry.and_then(|entry| self.time(state, entry, registered, ready?)).is_none()
            });
            self.arrivals = arrivals;
        }
    }

    fn time(
        &mut self,
        state: &State,
        entry: &NodeState,
        registered: Timestamp,
        ready: Timestamp,
    ) -> Option<()> {
        let group = state.group_of(&entry.node)?;
        let listed = group.machines.get(&entry.node.machine)?.since;
        let order = entry
            .bought
            .and_then(|(reservation, _)| state.work.reservations.get(&reservation)?.order);
        self.delivered.extend(order);
        let ordered = order.and_then(|order| self.order_times.get(&order)).unwrap_or(&listed);
        let times = (registered.since(*ordered), ready.since(registered));
        self.boots.entry(group.group.id.clone()).or_default().push(times);
        Some(())
    }

    fn describe(&mut self, state: &State) {
        for view in ClusterStatus::of(state).groups {
            self.groups.extend(sim_group(&view).map(|group| (view.id.clone(), group)));
        }
    }

    pub fn finish(
        mut self,
        end: &State,
        script: &mut Script,
        notes: &mut Vec<String>,
    ) -> BTreeMap<GroupId, SimGroup> {
        self.describe(end);
        let overall = median(&self.boots.values().flatten().copied().collect::<Vec<_>>());
        for (id, group) in &mut self.groups {
            let times = self.boots.get(id).and_then(|boots| median(boots)).or(overall);
            (group.boot, group.startup) = times.unwrap_or((group.boot, group.startup));
        }
        if overall.is_none()
            && let Some(group) = self.groups.values().next()
        {
            let assumed = Span(group.boot.0 + group.startup.0);
            notes.push(format!(
                "No machine booted in the journal, so a boot is taken as {assumed}."
            ));
        }
        let unknown = end.cloud.groups.keys().filter(|id| !self.groups.contains_key(*id));
        notes.extend(unknown.map(|id| format!("Group {id} has no template, and is left out.")));
        if self.nodes_lost > 0 {
            let count = phrase::count(self.nodes_lost, "node");
            notes.push(format!(
                "The loss of {count} that Plimsoll did not remove is not simulated."
            ));
        }
        for Outage { group, class, order, failed, until } in self.outages {
            // An order that brought nothing must fail in the simulation too, which may place it early.
            let barren = order.filter(|order| !self.delivered.contains(order));
            let ordered = barren.and_then(|order| self.order_times.get(&order));
            let from = ordered.map_or(failed, |at| Timestamp(at.0.saturating_sub(EARLY_MILLIS)));
            let supply = match class {
                FailureClass::Timeout => Supply::Silent,
                _ => Supply::Fails(class),
            };
            let until = Timestamp(until.0.saturating_sub(EARLY_MILLIS)).max(failed);
            script.push((from, Step::Supply(group.clone(), supply)));
            script.push((until, Step::Supply(group, Supply::Plenty)));
        }
        self.groups
    }
}

/// `None` if the group has no template.
pub(crate) fn sim_group(view: &GroupView<'_>) -> Option<SimGroup> {
    let template = view.template.as_deref()?;
    // The simulator has no static pods, so their room is taken off the node.
    let mut node = Template { node_local_pods: vec![], ..template.clone() };
    let statics = template.node_local_pods.iter().filter(|seen| seen.daemon_set.is_none());
    statics.for_each(|seen| node.allocatable -= &seen.requests);
    Some(SimGroup::like(Group::clone(&view.state.group), node, view.price))
}

/// How much sooner than the recorded daemon the simulated one may act.
const EARLY_MILLIS: i64 = 2_000;

fn median(boots: &[(Span, Span)]) -> Option<(Span, Span)> {
    let (mut boots, mut startups): (Vec<_>, Vec<_>) = boots.iter().copied().unzip();
    boots.sort();
    startups.sort();
    boots.get(boots.len() / 2).copied().zip(startups.get(startups.len() / 2).copied())
}
