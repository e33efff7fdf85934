//! Grants or refuses each claim, in journal order, against the state as it is now.

use std::collections::BTreeSet;

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Proposal, Stage};

use crate::{
    ClusterStatus, Condition, Output, expansion,
    limits::{NodeCapacity, ResourceLimits},
    provisioning,
    simulation::SchedulingSimulation,
};

/// What is left to give. A refused claim may leave it a little short, until the next decision.
struct Arbiter<'a> {
    status: &'a ClusterStatus<'a>,
    ceilings: ResourceLimits,
    floors: Option<ResourceLimits>,
    simulation: Option<SchedulingSimulation<'a>>,
    /// Nodes that are being drained, and nodes that pods are on their way to.
    sources: BTreeSet<&'a NodeName>,
    destinations: BTreeSet<&'a NodeName>,
    new_groups: usize,
}

pub fn arbitrate(status: &ClusterStatus<'_>, stopped: bool, out: &mut Output) {
    let work = &status.state.work;
    if work.proposals.is_empty() {
        return;
    }
    let mut arbiter = Arbiter {
        status,
        ceilings: ResourceLimits::ceilings(status),
        floors: None,
        simulation: None,
        sources: work.drains.keys().collect(),
        destinations: work
            .reservations
            .values()
            .filter_map(|reservation| reservation.node.as_ref())
            .collect(),
        new_groups: provisioning::room(status.state),
    };
    for (&proposal, request) in &work.proposals {
        let verdict = match request {
            Proposal::Disruption(disruption) if !stopped || disruption.kind.is_urgent() => {
                arbiter.admit_move(disruption)
            }
            _ if stopped => Err(Refusal::Stopped {}),

            Proposal::Plan(plan) => arbiter.admit_plan(plan),
            Proposal::Group(_) => arbiter.admit_group(),
            Proposal::Disruption(_) => Err(Refusal::Stopped {}),
        };
        out.emit(match verdict {
            Ok(()) => Event::ProposalGranted { proposal },
            Err(reason) => Event::ProposalRefused { proposal, reason },
        });
    }
}

impl<'a> Arbiter<'a> {
    fn admit_plan(&mut self, plan: &Plan) -> Result<(), Refusal> {
        let unbound = &self.status.state.cluster.unbound;
        let is_moot = |new_node: &NewNode| {
            !new_node.pods.is_empty() && !new_node.pods.iter().any(|pod| unbound.contains_key(pod))
        };
        if plan.new_nodes.iter().any(is_moot) {
            return Err(Refusal::Overtaken {});
        }
        self.admit_new_nodes(&plan.new_nodes)
    }

    fn admit_new_nodes(&mut self, new_nodes: &[NewNode]) -> Result<(), Refusal> {
        let mut counts = std::collections::BTreeMap::<_, u32>::new();
        new_nodes.iter().for_each(|new_node| *counts.entry(&new_node.group).or_default() += 1);
        for (id, count) in counts {
            let refusal =
                |exclusion| Refusal::Group { group: id.clone(), exclusion: Box::new(exclusion) };
            let group =
                self.status.group(id).ok_or_else(|| Refusal::GroupGone { group: id.clone() })?;
            expansion::unavailable(self.status, group)
                .map_or(Ok(()), |exclusion| Err(refusal(exclusion)))?;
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

    fn admit_move(&mut self, disruption: &'a Disruption) -> Result<(), Refusal> {
        let (status, forced) = (self.status, disruption.kind == DisruptionReason::Interruption);
        let taken = |node: &NodeName| Refusal::NodeTaken { node: node.clone() };
        for name in &disruption.nodes {
            let is_free =
                !self.sources.contains(name) && (forced || !self.destinations.contains(name));
            let view = status.node(name).filter(|view| {
                is_free && view.group.is_some() && view.condition != Condition::Leaving
            });
            let machine = NodeCapacity::of_node(status, view.ok_or_else(|| taken(name))?);
            let floors =
                self.floors.get_or_insert_with(|| ResourceLimits::floors(status, Stage::Waiting));
            floors
                .take(&floors.usage(machine))
                .or_else(|limit| if forced { Ok(()) } else { Err(Refusal::Limit(limit)) })?;
        }
        for Transfer { node, pods } in &disruption.transfers {
            let simulation = self
                .simulation
                .get_or_insert_with(|| SchedulingSimulation::new(status, std::iter::empty()));
            let is_open = |host: &_| simulation.open.contains(host) && !self.sources.contains(node);
            let host = simulation.snapshot.find(node).filter(is_open).ok_or_else(|| taken(node))?;
            for pod in pods.iter().filter_map(|key| status.state.cluster.pods.get(key)) {
                if !simulation.snapshot.free(host).holds(&pod.spec.requests) {
                    return Err(taken(node));
                }
                simulation.put(pod, host, 1);
            }
        }
        self.admit_new_nodes(&disruption.new_nodes)?;
        self.sources.extend(&disruption.nodes);
        self.destinations.extend(disruption.transfers.iter().map(|transfer| &transfer.node));
        Ok(())
    }
}
