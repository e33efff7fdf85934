//! Applies one record.
//!
//! The fold only records. It reads no setting and holds no policy, so a change of policy never
//! changes what an old journal means. A decision may be folded after the world has moved on: what it
//! names may be gone by then, and if it would now do harm it is noted as overtaken.

mod decisions;
mod effects;
mod facts;

use std::sync::Arc;

use plimsoll_event::{CooldownSubject, DisruptionClass, Event, LOGIC, Overtaking, Record};
use plimsoll_model::{Failure, Group, GroupId, Kind, ObjectKey, Placement, Pod};

use crate::{Ban, GroupState, Link, Proposal, State, SteeringPass, drains::Step};

const SAMPLES_MAX: usize = 64;

impl State {
    pub fn apply(&mut self, record: &Record) {
        let is_first = self.seq == 0;
        let Record { seq, at: now, .. } = *record;
        self.seq = seq;
        self.now = self.now.max(now);
        if !self.is_routine(&record.event) {
            self.stirred = seq;
        }
        match &record.event {
            Event::Started { version, logic } => {
                let is_exact = *logic == LOGIC && (is_first || self.is_exact());
                self.logic = if is_exact { LOGIC } else { 0 };
                self.version = version.clone();
                self.restart();
            }
            Event::Configured { settings, .. } => self.settings = settings.clone(),
            Event::ConfigRejected { message } => self.rejected_config.clone_from(message),
            Event::Tick {} => self.cluster.forget_finished_growth(),
            Event::TimeLeapt {} => self.restamp_writes(|write| Some(write.answer?.0)),
            Event::Unknown(_) => {
                self.logic = 0;
                self.has_gaps = true;
            }

            Event::PodSeen { pod } => self.see_pod(pod),
            Event::PodGone { pod } => self.lose_pod(pod),
            Event::NodeSeen { node } => self.see_node(node),
            Event::NodeGone { node } => self.lose_node(node),
            Event::ObjectSeen { id, object } => {
                self.forget_capacity(id, Some(object));
                self.see_object(id, object, now);
            }
            Event::ObjectGone { id } => {
                self.forget_capacity(id, None);
                self.cluster.drop_object(id);
                self.cooldowns.forget(&CooldownSubject::Owner(id.clone()));
            }
            Event::RightsSeen { rights } => self.cluster.rights = *rights,
            Event::ClusterSynced {} => {
                self.cluster.link = Link::Synced;
                self.cluster.was_read = true;
            }
            Event::ClusterLost { message } => {
                self.cluster.link = Link::Lost(message.clone());
                self.cluster.link_lost = now;
            }
            Event::WatchStalled { kind, message: Some(message) } => {
                self.cluster.stalled.insert(*kind, message.clone());
            }
            Event::WatchStalled { kind, message: None } => drop(self.cluster.stalled.remove(kind)),
            Event::GroupSeen { group } => {
                self.cloud.put_group(group, self.seq, now);
                if let Some(name) = &group.created_as {
                    self.work.creations.remove(name);
                }
            }
            Event::GroupGone { group } => self.lose_group(group),
            Event::GroupUnreadable { group, message } => {
                let unknown = || {
                    let group = Arc::new(Group { id: group.clone(), ..Default::default() });
                    Arc::new(GroupState { group, ..Default::default() })
                };
                let entry = self.cloud.groups.entry(group.clone()).or_insert_with(unknown);
                Arc::make_mut(entry).unreadable = Some(message.clone());
            }
            Event::MachinesSeen { group, target, changed, gone, shortfall } => {
                self.see_machines(group, *target, changed, gone, shortfall.as_ref());
            }
            Event::CloudSeen { cloud } => self.cloud.info = cloud.clone(),
            Event::CatalogSeen { catalog } => self.cloud.catalog = catalog.clone(),
            Event::NoticeSeen { notice } => self.see_notice(notice),
            Event::CloudSynced {} => self.cloud.link = Link::Synced,
            Event::CloudLost { message } => {
                self.cloud.link = Link::Lost(message.clone());
                self.cloud.link_lost = now;
            }

            Event::Planned { plan } => self.propose(Proposal::Plan(plan.clone())),
            Event::RequestsSampled { requested } => {
                self.work.samples.push_back((now, requested.clone()));
                if self.work.samples.len() > SAMPLES_MAX {
                    self.work.samples.pop_front();
                }
            }
            Event::ScheduleOpened { opening } => self.ahead.open_schedule(opening, now),
            Event::WorkloadLearned { workload, pod } => {
                self.ahead.templates.insert(workload.clone(), pod.clone());
            }
            Event::WorkloadsForgotten { histories, templates } => {
                self.ahead.forget(histories, templates);
            }
            Event::PodsCounted { counts } => self.ahead.forecaster.count(counts, now),
            Event::RiseSeen { workload, rise } => {
                self.ahead.forecaster.note_rise(workload, *rise, now);
            }
            Event::ForecastsMade { forecasts } => self.ahead.forecaster.expect(forecasts, now),
            Event::ForecastOpened { open } => self.ahead.forecaster.open(open),
            Event::ForecastClosed { workload, at, score } => {
                self.ahead.forecaster.close(&(workload.clone(), *at), *score, now);
            }
            Event::ForecastMetered { bill, spend } => {
                self.ahead.forecaster.ledger.meter(*bill, *spend, now);
            }
            Event::ForecastStopped {} => self.ahead.forecaster = Default::default(),
            Event::GroupWanted { spec } => self.propose(Proposal::Group(spec.clone())),
            Event::PodsWaiting { pods, reason } => self.explain(pods, Some(reason)),
            Event::BufferShort { buffer, reason } => self.note_buffer(buffer, reason.as_ref()),
            Event::RequestAdvanced { request, uid, progress } => {
                self.note_request(request, uid, progress);
            }

            Event::NodeUnneeded { node } => {
                if let Some(node) = self.cluster.node_mut(node) {
                    node.unneeded_since.get_or_insert(now);
                    node.kept = None;
                }
            }
            Event::NodeKept { node, reason } => {
                if let Some(node) = self.cluster.node_mut(node) {
                    node.unneeded_since = None;
                    node.kept = Some(reason.clone());
                }
            }
            Event::NodesPassedOver { method, nodes, reason } => {
                self.pass_over(method, nodes, reason.as_ref());
            }
            Event::MethodHeld { method, reason: Some(reason) } => {
                self.work.methods_held.insert(method.clone(), reason.clone());
            }
            Event::MethodHeld { method, reason: None } => {
                self.work.methods_held.remove(method);
            }
            Event::CooldownSet { subject, cooldown } => self.set_cooldown(subject, *cooldown),
            Event::DisruptionProposed { disruption } => {
                self.propose(Proposal::Disruption(disruption.clone()));
                if disruption.terms.class == DisruptionClass::Consolidation {
                    self.note_consolidation(true, None);
                }
            }
            Event::DisruptionSuggested { disruption } => {
                self.note_consolidation(false, Some(now));
                self.work.suggested.clone_from(&disruption.nodes);
            }
            Event::CompactionPassed { until } => self.note_consolidation(false, *until),
            Event::Steered { avoided, is_active } => {
                let avoided = avoided.as_slice().into();
                self.work.steering = SteeringPass { at: now, avoided, is_active: *is_active };
            }
            Event::DrainBlocked { node, is_blocked } => {
                if let Some(node) = self.cluster.node_mut(node) {
                    node.blocked_since = is_blocked.then_some(now);
                    (node.overdue_since, node.overdue_for_pdb) = (None, false);
                }
            }
            Event::DrainOverdue { node, reason, .. } => {
                if let Some(node) = self.cluster.node_mut(node) {
                    (node.overdue_since, node.overdue_for_pdb) = (Some(now), reason.is_pdb());
                }
            }
            Event::NodeDrained { node } => self.step_drain(node, Step::Drained),
            Event::DrainAbandoned { node, reason } => self.abandon_drain(node, reason),

            Event::ProposalGranted { proposal } => self.grant(*proposal),
            Event::ProposalRefused { proposal, .. } => {
                self.work.proposals.remove(proposal);
                self.work.refused = Some(now);
            }
            Event::ReservationClosed { reservation, reason } => {
                self.close_reservation(reservation, reason);
            }
            Event::TemplateLearned { group, template } => {
                self.learn(group, template, record.basis.map_or(seq, |basis| basis.read));
            }
            Event::GroupBanned { group, node, pods, failure, until, count } => {
                let labels = self.cluster.nodes.get(node).map(|entry| entry.node.labels.clone());
                let ban = Ban {
                    group: group.clone(),
                    node: node.clone(),
                    labels: labels.unwrap_or_default(),
                    failure: failure.clone(),
                    seq,
                    until: *until,
                    count: *count,
                };
                self.ban(pods, ban);
            }
            Event::GroupRetried { group, count } => {
                if let Some(group) = self.cloud.group_mut(group) {
                    group.retried = Some((now, *count));
                }
            }
            Event::ScaleUpTimedOut { group, machines, unnamed } => {
                self.time_out_machines(group, machines, *unnamed);
            }
            Event::MachinesOrphaned { group, machines } => self.orphan_machines(group, machines),
            Event::MachinesSpared { group, machines } => self.spare_machines(group, machines),
            Event::ResizeUndone { group, .. } => {
                if let Some(undone) =
                    self.cloud.group_mut(group).and_then(|g| g.orders.undone.as_mut())
                {
                    undone.is_announced = true;
                }
            }
            Event::RemovalLapsed { group, machines } => self.lapse_removal(group, machines),
            Event::LookOverdue { groups } => groups.iter().for_each(|id| self.restamp_write(id)),
            Event::GroupCreationLapsed { name } => drop(self.work.creations.remove(name)),
            Event::Overtaken { cause, .. } => drop(self.work.overtaken.remove(cause)),
            Event::Halted { .. } => self.halt(),
            Event::Resumed {} => self.halted = false,

            Event::Intent { action } => self.intend(action),
            Event::Outcome { intent, outcome, .. } => self.conclude(*intent, outcome),
            Event::Settled { intent, group, confirmed } => {
                self.settle_write(*intent, group, *confirmed);
            }
            Event::BackedOff { cause, scope, backoff } => {
                self.failures.remove(cause);
                self.backoffs.insert(scope.clone(), backoff.clone());
            }
            Event::BackoffForgotten { scope } => drop(self.backoffs.remove(scope)),
        }
    }

    fn is_routine(&self, event: &Event) -> bool {
        let is_stuck =
            |pod: &Pod| matches!(pod.placement, Placement::Unschedulable | Placement::Nominated(_));
        let was_stuck = |key: &ObjectKey| {
            self.cluster
                .unbound
                .get(key)
                .is_some_and(|was| was.assumed.is_some() || is_stuck(&was.pod))
        };
        match event {
            Event::PodSeen { pod } => !is_stuck(pod) && !was_stuck(&pod.key),
            Event::PodGone { pod } => !was_stuck(pod),
            Event::ObjectSeen { id, .. } | Event::ObjectGone { id } if id.kind == Kind::Pause => {
                false
            }
            Event::ObjectSeen { .. } | Event::ObjectGone { .. } => true,
            _ => false,
        }
    }

    fn propose(&mut self, proposal: Proposal) {
        self.work.proposals.insert(self.seq, proposal);
    }

    /// Leaves a failure for the backoff tracker to answer.
    pub(crate) fn fail(&mut self, group: &GroupId, failure: Failure) {
        self.failures.entry(self.seq).or_insert((group.clone(), failure));
    }

    /// Notes that the present record has no effect, for the nodegroup manager to journal.
    pub(crate) fn overtake(&mut self, reason: Overtaking) {
        self.work.overtaken.insert(self.seq, reason);
    }
}
