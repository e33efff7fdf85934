//! What became of the machines that a plan bought.

use plimsoll_event::*;
use plimsoll_model::*;
use serde::Serialize;

use super::{Inquiry, bases::Bases};
use crate::Result;

/// How long a plan's machines are followed.
const PATIENCE: Span = Span::minutes(60);
/// How long after a machine was given up its pods' next plan is looked for.
const REPLANNING: Span = Span::minutes(2);

/// The fate of one machine.
#[derive(Clone, Default, Serialize)]
pub(super) struct Delivery {
    pub node: Option<NodeName>,
    /// Why it did not come, or did not help.
    pub failure: Option<String>,
    /// The later plans that bought for its pods.
    pub instead: Vec<Seq>,
    #[serde(skip)]
    ended: Option<Timestamp>,
}

impl Inquiry<'_> {
    /// One for each of `new_nodes`, which `proposal` made in the state of `bases`.
    pub(super) fn deliveries(
        &self,
        proposal: &Record,
        new_nodes: &[NewNode],
        bases: &Bases,
    ) -> Result<Vec<Delivery>> {
        let mut state = bases.state().clone();
        let mut all = vec![Delivery::default(); new_nodes.len()];
        let mut backoffs = Vec::<(Scope, Failure)>::new();
        for record in self.history.records(proposal.seq + 1..=self.seq) {
            let record = record?;
            let is_over = |each: &Delivery| {
                let awaits_plan = each.failure.is_some() && each.instead.is_empty();
                each.ended.is_some_and(|at| !awaits_plan || at + REPLANNING < record.at)
            };
            if all.iter().all(is_over) || proposal.at + PATIENCE < record.at {
                break;
            }
            match &record.event {
                Event::ProposalRefused { proposal: refused, reason }
                    if *refused == proposal.seq =>
                {
                    let failure = Some(format!("the plan was refused ({reason})"));
                    all.fill(Delivery { failure, ended: Some(record.at), ..Delivery::default() });
                }
                Event::BackedOff { scope, backoff, .. } => {
                    backoffs.push((scope.clone(), backoff.failure.clone()))
                }
                Event::ReservationClosed { reservation, reason }
                    if reservation.proposal == proposal.seq
                        && let Some(each) = all.get_mut(reservation.index as usize) =>
                {
                    each.ended = Some(record.at);
                    each.failure = match reason {
                        ReservationEnd::NoMachine {} => Some(NO_MACHINE.into()),
                        ReservationEnd::DidNotHelp { .. } => {
                            Some("its pods could not use it".into())
                        }
                        ReservationEnd::Filled {} | ReservationEnd::Expired {} => None,
                    };
                }
                // A call that is refused takes its reservations with it, and no record closes them.
                Event::Outcome { intent, outcome: Outcome::Failed { failure }, .. } => {
                    for (id, reservation) in state.work.reservations_of(proposal.seq) {
                        if reservation.order == Some(*intent)
                            && reservation.node.is_none()
                            && let Some(each) = all.get_mut(id.index as usize)
                        {
                            each.ended = Some(record.at);
                            each.failure = Some(format!("{NO_MACHINE} ({failure})"));
                        }
                    }
                }
                Event::Planned { plan } => {
                    let failed = all.iter_mut().zip(new_nodes).filter(|(d, _)| d.failure.is_some());
                    for (each, ordered) in failed {
                        let mut pods = plan.new_nodes.iter().flat_map(|new_node| &new_node.pods);
                        if pods.any(|pod| ordered.pods.contains(pod)) {
                            each.instead.push(record.seq);
                        }
                    }
                }
                _ => {}
            }
            state.apply(&record);
            if matches!(record.event, Event::NodeSeen { .. } | Event::MachinesSeen { .. }) {
                for (id, reservation) in state.work.reservations_of(proposal.seq) {
                    if let Some(each) = all.get_mut(id.index as usize) {
                        each.node = reservation.node.clone().or(each.node.take());
                    }
                }
            }
        }
        // The cloud's own words come with the backoff, which may be before or after the closing.
        for (each, ordered) in all.iter_mut().zip(new_nodes) {
            let own =
                backoffs.iter().find(|(scope, _)| *scope == Scope::Group(ordered.group.clone()));
            let wider = || backoffs.iter().find(|(scope, _)| !matches!(scope, Scope::Group(_)));
            if each.failure.as_deref() == Some(NO_MACHINE)
                && let Some((_, failure)) = own.or_else(wider)
            {
                each.failure = Some(format!("{NO_MACHINE} ({failure})"));
            }
        }
        Ok(all)
    }
}

const NO_MACHINE: &str = "it did not come";
