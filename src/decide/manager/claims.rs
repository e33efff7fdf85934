//! Grants or refuses each claim, in journal order, against the state as it is now.

use std::collections::BTreeSet;

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Request, Stage};

use crate::{
    Agenda, Census, Condition,
    limits::{Allowance, Footprint},
    market, provisioning,
    scene::Scene,
};

/// What is left to give. A refused claim may leave it a little short, until the next decision.
struct Arbiter<'a> {
    census: &'a Census<'a>,
    ceilings: Allowance,
    floors: Option<Allowance>,
    scene: Option<Scene<'a>>,
    /// Nodes that are being drained, and nodes that pods are on their way to.
    sources: BTreeSet<&'a NodeName>,
    destinations: BTreeSet<&'a NodeName>,
    new_groups: usize,
}

pub fn arbitrate(census: &Census<'_>, stopped: bool, out: &mut Agenda) {
    let work = &census.state.work;
    if work.claims.is_empty() {
        return;
    }
    let mut arbiter = Arbiter {
        census,
        ceilings: Allowance::ceilings(census),
        floors: None,
        scene: None,
        sources: work.drains.keys().collect(),
        destinations: work.slots.values().filter_map(|slot| slot.node.as_ref()).collect(),
        new_groups: provisioning::room(census.state),
    };
    for (&claim, request) in &work.claims {
        let verdict = match request {
            Request::Move(proposal) if !stopped || proposal.kind.is_urgent() => {
                arbiter.admit_move(proposal)
            }
            _ if stopped => Err(Refusal::Stopped {}),

            Request::Plan(plan) => arbiter.admit_plan(plan),
            Request::Group(_) => arbiter.admit_group(),
            Request::Move(_) => Err(Refusal::Stopped {}),
        };
        out.emit(match verdict {
            Ok(()) => Event::ClaimGranted { claim },
            Err(reason) => Event::ClaimRefused { claim, reason },
        });
    }
}

impl<'a> Arbiter<'a> {
    fn admit_plan(&mut self, plan: &Plan) -> Result<(), Refusal> {
        let unbound = &self.census.state.cluster.unbound;
        let is_moot = |purchase: &Purchase| {
            !purchase.pods.is_empty() && !purchase.pods.iter().any(|pod| unbound.contains_key(pod))
        };
        if plan.purchases.iter().any(is_moot) {
            return Err(Refusal::Overtaken {});
        }
        self.admit_purchases(&plan.purchases)
    }

    fn admit_purchases(&mut self, purchases: &[Purchase]) -> Result<(), Refusal> {
        let mut counts = std::collections::BTreeMap::<_, u32>::new();
        purchases.iter().for_each(|purchase| *counts.entry(&purchase.group).or_default() += 1);
        for (id, count) in counts {
            let refusal =
                |exclusion| Refusal::Group { group: id.clone(), exclusion: Box::new(exclusion) };
            let group =
                self.census.group(id).ok_or_else(|| Refusal::GroupGone { group: id.clone() })?;
            market::barrier(self.census, group)
                .map_or(Ok(()), |exclusion| Err(refusal(exclusion)))?;
            let template =
                group.template.as_ref().ok_or_else(|| refusal(Exclusion::NoTemplate {}))?;
            let draws =
                self.ceilings.draws(Footprint::of_template(Some(&group.state.group), template));
            (0..count).try_for_each(|_| self.ceilings.take(&draws)).map_err(Refusal::Limit)?;
        }
        Ok(())
    }

    fn admit_group(&mut self) -> Result<(), Refusal> {
        let count = self.census.state.settings.policy.cluster_autoscaling.max_groups;
        self.new_groups =
            self.new_groups.checked_sub(1).ok_or(Refusal::Limit(Limit::CreatedGroups { count }))?;
        Ok(())
    }

    fn admit_move(&mut self, proposal: &'a Move) -> Result<(), Refusal> {
        let (census, forced) = (self.census, proposal.kind == MoveKind::Interruption);
        let taken = |node: &NodeName| Refusal::NodeTaken { node: node.clone() };
        for name in &proposal.nodes {
            let is_free =
                !self.sources.contains(name) && (forced || !self.destinations.contains(name));
            let view = census.node(name).filter(|view| {
                is_free && view.group.is_some() && view.condition != Condition::Leaving
            });
            let machine = Footprint::of_node(census, view.ok_or_else(|| taken(name))?);
            let floors =
                self.floors.get_or_insert_with(|| Allowance::floors(census, Stage::Waiting));
            floors
                .take(&floors.draws(machine))
                .or_else(|limit| if forced { Ok(()) } else { Err(Refusal::Limit(limit)) })?;
        }
        for Transfer { node, pods } in &proposal.transfers {
            let scene = self.scene.get_or_insert_with(|| Scene::new(census, std::iter::empty()));
            let is_open = |host: &_| scene.open.contains(host) && !self.sources.contains(node);
            let host = scene.sandbox.find(node).filter(is_open).ok_or_else(|| taken(node))?;
            for pod in pods.iter().filter_map(|key| census.state.cluster.pods.get(key)) {
                if !scene.sandbox.free(host).holds(&pod.spec.requests) {
                    return Err(taken(node));
                }
                scene.put(pod, host, 1);
            }
        }
        self.admit_purchases(&proposal.purchases)?;
        self.sources.extend(&proposal.nodes);
        self.destinations.extend(proposal.transfers.iter().map(|transfer| &transfer.node));
        Ok(())
    }
}
