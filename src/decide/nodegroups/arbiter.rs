//! Grants or refuses each proposal, in journal order, against the state as it is now.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_event::{Disruption, Event, Exclusion, Limit, NewNode, Plan, Refusal, Transfer};
use plimsoll_model::NodeName;
use plimsoll_state::{Proposal, Stage};

use crate::{
    ClusterStatus, Condition, Output,
    disruption::cooldown,
    scale_up::{options::unavailable, provisioning},
    simulation::SchedulingSimulation,
    status::limits::{NodeCapacity, ResourceLimits},
};

/// What is left to give. A refused proposal may leave it a little short, until the next decision.
struct Arbiter<'a> {
    status: &'a ClusterStatus<'a>,
    ceilings: ResourceLimits,
    floors: Option<ResourceLimits>,
    simulation: Option<SchedulingSimulation<'a>>,
    /// Nodes that are being drained.
    sources: BTreeSet<&'a NodeName>,
    /// Nodes that pods are on their way to.
    destinations: BTreeSet<&'a NodeName>,
    new_groups: usize,
}

pub fn answer_all(status: &ClusterStatus<'_>, stopped: bool, out: &mut Output) {
    let state = status.state;
    let work = &state.work;
    if work.proposals.is_empty() {
        return;
    }
    let mut arbiter = Arbiter {
        status,
        ceilings: ResourceLimits::ceilings(status),
        floors: None,
        simulation: None,
        sources: work.drains.keys().collect(),
        destinations: work.reservations.values().filter_map(|r| r.node.as_ref()).collect(),
        new_groups: provisioning::room(state),
    };
    for (&proposal, open) in &work.proposals {
        let verdict = match open {
            Proposal::Disruption(disruption)
                if !disruption.terms.urgent && state.pause().is_some() =>
            {
                Err(Refusal::Stopped {})
            }
            Proposal::Disruption(disruption) if !stopped || disruption.terms.urgent => {
                arbiter.admit_disruption(disruption)
            }
            Proposal::Plan(plan) if !stopped => arbiter.admit_plan(plan),
            Proposal::Group(_) if !stopped => arbiter.admit_group(),
            _ => Err(Refusal::Stopped {}),
        };
        if let Err(reason) = verdict {
            out.emit(Event::ProposalRefused { proposal, reason });
            continue;
        }
        out.emit(Event::ProposalGranted { proposal });
        if let Proposal::Disruption(disruption) = open
            && disruption.terms.cools_destinations
        {
            for transfer in &disruption.transfers {
                cooldown::after_receiving_pods(state, &transfer.node, state.now, out);
            }
        }
    }
}

fn taken(node: &NodeName) -> Refusal {
    Refusal::NodeTaken { node: node.clone() }
}

impl<'a> Arbiter<'a> {
    fn admit_plan(&mut self, plan: &Plan) -> Result<(), Refusal> {
        let unbound = &self.status.state.cluster.unbound;
        let is_moot = |new: &NewNode| {
            !new.pods.is_empty() && !new.pods.iter().any(|pod| unbound.contains_key(pod))
        };
        if plan.new_nodes.iter().any(is_moot) {
            return Err(Refusal::Overtaken {});
        }
        self.admit_new_nodes(&plan.new_nodes)
    }

    fn admit_new_nodes(&mut self, new_nodes: &[NewNode]) -> Result<(), Refusal> {
        let mut counts = BTreeMap::<_, u32>::new();
        new_nodes.iter().for_each(|new| *counts.entry(&new.group).or_default() += 1);
        for (id, count) in counts {
            let refusal = |why| Refusal::Group { group: id.clone(), exclusion: Box::new(why) };
            let group =
                self.status.group(id).ok_or_else(|| Refusal::GroupGone { group: id.clone() })?;
            if let Some(exclusion) = unavailable(self.status, group) {
                return Err(refusal(exclusion));
            }
            let template =
                group.template.as_ref().ok_or_else(|| refusal(Exclusion::NoTemplate {}))?;
            let usage =
                self.ceilings.usage(NodeCapacity::of_template(Some(&group.state.group), template));
            (0..count).try_for_each(|_| self.ceilings.take(&usage)).map_err(Refusal::Limit)?;
        }
        Ok(())
    }

    fn admit_group(&mut self) -> Result<(), Refusal> {
        let count = self.status.state.settings.policy.cluster_autoscaling.max_groups;
        self.new_groups =
            self.new_groups.checked_sub(1).ok_or(Refusal::Limit(Limit::CreatedGroups { count }))?;
        Ok(())
    }

    fn admit_disruption(&mut self, disruption: &'a Disruption) -> Result<(), Refusal> {
        let status = self.status;
        let terms = disruption.terms;
        for name in &disruption.nodes {
            let view = status.node(name).ok_or_else(|| taken(name))?;
            let is_awaited = self.destinations.contains(name) && !terms.best_effort;
            let is_going = self.sources.contains(name) || view.condition == Condition::Leaving;
            if is_awaited || is_going || view.group.is_none() {
                return Err(taken(name));
            }
            let floors =
                self.floors.get_or_insert_with(|| ResourceLimits::floors(status, Stage::Waiting));
            if let Err(limit) = floors.take_node(status, view)
                && !terms.may_pass_floor
            {
                return Err(Refusal::Limit(limit));
            }
        }
        disruption.transfers.iter().try_for_each(|transfer| self.admit_transfer(transfer))?;
        self.admit_new_nodes(&disruption.new_nodes)?;
        self.sources.extend(&disruption.nodes);
        self.destinations.extend(disruption.transfers.iter().map(|transfer| &transfer.node));
        Ok(())
    }

    fn admit_transfer(&mut self, Transfer { node, pods }: &Transfer) -> Result<(), Refusal> {
        let status = self.status;
        let simulation =
            self.simulation.get_or_insert_with(|| SchedulingSimulation::new(status, []));
        let host = simulation.snapshot.find(node).ok_or_else(|| taken(node))?;
        if !simulation.open.contains(&host) || self.sources.contains(node) {
            return Err(taken(node));
        }
        for pod in pods.iter().filter_map(|key| status.state.cluster.pods.get(key)) {
            let class = simulation.snapshot.class_of(pod);
            let snapshot = &simulation.snapshot;
            if !snapshot.has_room(class, host)
                || snapshot.device_failure(snapshot.class(class), host).is_some()
            {
                return Err(taken(node));
            }
            simulation.put(pod, host, 1);
        }
        Ok(())
    }
}
