//! Folds the decisions that start and end pieces of work.

use std::sync::Arc;

use plimsoll_event::*;
use plimsoll_model::*;

use crate::{Creation, Drain, PlannedPod, Proposal, Reservation, Stage, State};

/// A node rests twice as long after each drain that is given up, up to this.
pub(super) const REST_MAX: Span = Span::minutes(24 * 60);

impl State {
    pub(super) fn explain(&mut self, pods: &[ObjectKey], reason: Option<&Arc<WaitReason>>) {
        for key in pods {
            if let Some(waiting) = self.cluster.unbound.get_mut(key) {
                waiting.reason = reason.cloned();
            }
        }
    }

    pub(super) fn grant(&mut self, proposal: Seq) {
        match self.work.proposals.remove(&proposal) {
            Some(Proposal::Plan(plan)) => {
                self.open_reservations(proposal, None, &plan.new_nodes, &[]);
                plan.new_nodes.iter().for_each(|new_node| self.explain(&new_node.pods, None));
            }
            Some(Proposal::Disruption(disruption)) => {
                let now = self.now;
                for transfer in disruption
                    .transfers
                    .iter()
                    .filter(|_| disruption.kind == DisruptionReason::Replacement)
                {
                    if let Some(node) = self.cluster.node_mut(&transfer.node) {
                        node.received = Some(now);
                    }
                }
                disruption
                    .nodes
                    .iter()
                    .for_each(|node| self.open_drain(proposal, &disruption, node));
                self.open_reservations(
                    proposal,
                    Some(disruption.kind),
                    &disruption.new_nodes,
                    &disruption.transfers,
                );
            }
            Some(Proposal::Group(spec)) => {
                self.work.creations.insert(spec.name.clone(), Creation { spec, asked: None });
            }
            None => {}
        }
    }

    fn open_reservations(
        &mut self,
        proposal: Seq,
        serves: Option<DisruptionReason>,
        new_nodes: &[NewNode],
        transfers: &[Transfer],
    ) {
        let is_moving = self.work.drains.values().any(|drain| !drain.planned.is_empty());
        let bought = new_nodes.iter().map(|p| (Some(p.group.clone()), None, p.purpose, &p.pods));
        let standing =
            transfers.iter().map(|t| (None, Some(t.node.clone()), Purpose::Pods, &t.pods));
        for (index, (group, node, purpose, pods)) in (0..).zip(bought.chain(standing)) {
            let planned_pods = (pods.iter().filter_map(|key| self.cluster.pods.get(key)))
                .map(|pod| PlannedPod {
                    pod: pod.clone(),
                    taken_by: serves.is_none().then(|| pod.key.clone()),
                })
                .collect();
            let reservation = Reservation {
                group,
                purpose,
                serves,
                order: None,
                node,
                planned_pods,
                progressed: self.now,
                unpinned: false,
                dry_run: false,
                makes_up: is_moving && purpose == Purpose::Headroom,
            };
            self.work.reservations.insert(ReservationId { proposal, index }, Arc::new(reservation));
        }
    }

    fn open_drain(&mut self, proposal: Seq, disruption: &Disruption, name: &NodeName) {
        let Some(node) = self.cluster.nodes.get(name).map(|entry| &entry.node) else { return };
        let Some(group) = self.group_of(node) else { return };
        let planned_pods = disruption
            .new_nodes
            .iter()
            .map(|p| &p.pods)
            .chain(disruption.transfers.iter().map(|t| &t.pods));
        let seated: std::collections::BTreeSet<_> = planned_pods.flatten().collect();
        let planned = self.cluster.pods_on(name).iter().filter(|pod| seated.contains(&pod.key));
        let drain = Drain {
            proposal,
            kind: disruption.kind,
            group: group.group.id.clone(),
            machine: node.machine.clone(),
            stage: Stage::Waiting,
            progressed: self.now,
            planned: planned.map(|pod| pod.uid.clone()).collect(),
            daemons: self
                .cluster
                .pods_on(name)
                .iter()
                .filter(|pod| pod.is_daemon())
                .map(|pod| pod.uid.clone())
                .collect(),
            evictions: Default::default(),
            inspection: None,
            failure: None,
        };
        self.work.drains.insert(name.clone(), Arc::new(drain));
    }

    pub(super) fn advance_drain(&mut self, node: &NodeName, stage: Stage) {
        let now = self.now;
        if let Some(drain) = self.work.drain_mut(node).filter(|drain| drain.stage < stage) {
            (drain.stage, drain.progressed) = (stage, now);
        }
    }

    pub(super) fn abandon_drain(&mut self, name: &NodeName, reason: &AbandonReason) {
        // The evictor may not have known that the removal was already asked for.
        if self.work.drains.get(name).is_none_or(|drain| drain.stage == Stage::Removing) {
            return;
        }
        let Some(drain) = self.work.drains.remove(name) else { return };
        let (now, recheck) = (self.now, self.settings.unremovable_node_recheck_timeout);
        if let Some(node) = self.cluster.node_mut(name) {
            let before = node.abandoned.map_or(0, |(_, count)| count);
            if matches!(reason, AbandonReason::PlanMissed { .. }) {
                node.undisturbed_until = now + REST_MAX;
            }
            let rest = recheck.times(1 << before.min(16)).min(REST_MAX.max(recheck));
            (node.abandoned, node.rest_until) = (Some((now, before.saturating_add(1))), now + rest);
            node.unneeded_since = None;
        }
        if *reason != (AbandonReason::DryRun {})
            && let Some(group) = self.cloud.group_mut(&drain.group)
        {
            group.last_drain_failed = Some(now);
        }
        if matches!(reason, AbandonReason::PlanMissed { .. }) {
            let bought = self
                .work
                .reservations_of(drain.proposal)
                .filter_map(|(_, reservation)| reservation.group.clone());
            for group in bought.collect::<std::collections::BTreeSet<_>>() {
                let (at, count) = self.work.missed.entry(group).or_default();
                (*at, *count) = (now, count.saturating_add((*at != now).into()));
            }
        }
    }

    pub(super) fn close_reservation(&mut self, id: &ReservationId, reason: &ReservationEnd) {
        // Every pod of a filled slot is settled, so no drain depends on it.
        let reservation = match reason {
            ReservationEnd::Filled {} => self.work.reservations.remove(id),
            _ => self.work.drop_reservation(id),
        };
        if let (Some(group), ReservationEnd::DidNotHelp { pods }) =
            (reservation.and_then(|reservation| reservation.group.clone()), reason)
        {
            for key in pods {
                if let Some(waiting) = self.cluster.unbound.get_mut(key) {
                    waiting.failed_groups.push(group.clone());
                }
            }
        }
    }

    pub(super) fn time_out_machines(&mut self, id: &GroupId, machines: &[MachineId], unnamed: u32) {
        let Some(group) = self.cloud.group_mut(id) else { return };
        group.unnamed_timed_out |= unnamed > 0;
        for machine in machines {
            if let Some(machine) = group.machines.get_mut(machine) {
                machine.timed_out = true;
            }
        }
        let count = machines.len() + unnamed as usize;
        self.fail(
            id,
            Failure::new(FailureClass::Timeout, format!("{count} machines were not ready in time")),
        );
    }

    pub(super) fn halt(&mut self) {
        self.halted = true;
        for (name, _) in
            self.cluster.nodes.clone().iter().filter(|(_, node)| node.unneeded_since.is_some())
        {
            if let Some(node) = self.cluster.node_mut(name) {
                node.unneeded_since = None;
            }
        }
    }
}
