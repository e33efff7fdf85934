//! Applies one record. A decision may be folded after the world has moved on, so whatever it names
//! may be gone by then.

mod decisions;
mod effects;
mod facts;

use std::sync::Arc;

use plimsoll_event::*;
use plimsoll_model::*;

use super::{Link, Proposal, State};

impl State {
    pub fn apply(&mut self, record: &Record) {
        if record.at.since(self.now) > self.settings.settling_step().times(2) {
            self.restart_settling(record.at);
        }
        (self.seq, self.now) = (record.seq, record.at);
        let (seq, now) = (self.seq, self.now);
        match &record.event {
            Event::Started { version } => {
                self.version = version.clone();
                self.restart();
            }
            Event::Configured { settings } => self.settings = settings.clone(),
            Event::Tick {} => self.forget_the_old(),

            Event::PodSeen { pod } => {
                if self.cluster.put_pod(pod, now) {
                    self.work.assign_successor(pod, now);
                }
            }
            Event::PodGone { pod } => self.cluster.drop_pod(pod),
            Event::NodeSeen { node } => self.see_node(node),
            Event::NodeGone { node } => self.lose_node(node),
            Event::ObjectSeen { id, object } => self.cluster.put_object(id, object, now),
            Event::ObjectGone { id } => drop(self.cluster.objects.remove(id)),
            Event::RightsSeen { rights } => self.cluster.rights = *rights,
            Event::ClusterSynced {} => {
                (self.cluster.link, self.cluster.was_read) = (Link::Synced, true)
            }
            Event::ClusterLost { message } => self.cluster.link = Link::Lost(message.clone()),

            Event::GroupSeen { group } => {
                self.cloud.put_group(group, seq, now);
                group.created_as.as_ref().map(|name| self.work.creations.remove(name));
            }
            Event::GroupGone { group } => self.lose_group(group),
            Event::GroupUnreadable { group, message } => {
                let unknown = || super::GroupState {
                    group: Arc::new(Group { id: group.clone(), ..Default::default() }),
                    ..Default::default()
                };
                let entry =
                    self.cloud.groups.entry(group.clone()).or_insert_with(|| Arc::new(unknown()));
                Arc::make_mut(entry).unreadable = Some(message.clone());
            }
            Event::MachinesSeen { group, target, changed, gone, shortfall } => {
                self.see_machines(group, *target, changed, gone, shortfall.as_ref());
            }
            Event::CloudSeen { cloud } => self.cloud.info = cloud.clone(),
            Event::CatalogSeen { catalog } => self.cloud.catalog = catalog.clone(),
            Event::NoticeSeen { notice } => self.see_notice(notice),
            Event::CloudSynced {} => self.cloud.link = Link::Synced,
            Event::CloudLost { message } => self.cloud.link = Link::Lost(message.clone()),

            Event::Planned { plan } => {
                drop(self.work.proposals.insert(seq, Proposal::Plan(plan.clone())))
            }
            Event::GroupWanted { spec } => {
                drop(self.work.proposals.insert(seq, Proposal::Group(spec.clone())))
            }
            Event::PodsWaiting { pods, reason } => self.explain(pods, Some(reason)),

            Event::NodeUnneeded { node } => {
                if let Some(node) = self.cluster.node_mut(node) {
                    node.unneeded_since.get_or_insert(now);
                    node.kept = None;
                }
            }
            Event::NodeKept { node, reason } => {
                if let Some(node) = self.cluster.node_mut(node) {
                    (node.unneeded_since, node.kept) = (None, Some(reason.clone()));
                }
            }
            Event::DisruptionProposed { disruption } => {
                self.work.proposals.insert(seq, Proposal::Disruption(disruption.clone()));
                if matches!(
                    disruption.kind,
                    DisruptionReason::Compaction | DisruptionReason::Replacement
                ) {
                    (self.work.compacted, self.work.compacting) = (Some(now), true);
                }
            }
            Event::DisruptionSuggested { disruption } => {
                (self.work.compacted, self.work.compacting) = (Some(now), false);
                self.work.suggested.clone_from(&disruption.nodes);
            }
            Event::CompactionPassed {} => {
                (self.work.compacted, self.work.compacting) = (Some(now), false)
            }
            Event::NodeDrained { node } => self.advance_drain(node, super::Stage::Drained),
            Event::DrainAbandoned { node, reason } => self.abandon_drain(node, reason),

            Event::ProposalGranted { proposal } => self.grant(*proposal),
            Event::ProposalRefused { proposal, .. } => {
                self.work.proposals.remove(proposal);
                self.work.refused = Some(now);
            }
            Event::ReservationClosed { reservation, reason } => {
                self.close_reservation(reservation, reason)
            }
            Event::TemplateLearned { group, template } => {
                let read = record.basis.map_or(seq, |basis| basis.read);
                if let Some(group) =
                    self.cloud.group_mut(group).filter(|group| group.redefined <= read)
                {
                    group.learned = Some(template.clone());
                }
            }
            Event::ScaleUpTimedOut { group, machines, unnamed } => {
                self.time_out_machines(group, machines, *unnamed)
            }
            Event::RemovalLapsed { group, machines } => self.lapse(group, machines),
            Event::Halted { .. } => self.halt(),
            Event::Resumed {} => self.halted = false,

            Event::Intent { action } => self.intend(action),
            Event::Outcome { intent, outcome, .. } => self.conclude(*intent, outcome),
            Event::Settled { intent, group, confirmed } => self.settle(*intent, group, *confirmed),

            Event::BackedOff { cause, scope, backoff } => {
                self.failures.remove(cause);
                self.backoffs.insert(scope.clone(), backoff.clone());
            }
        }
    }

    fn fail(&mut self, group: &GroupId, failure: Failure) {
        self.failures.entry(self.seq).or_insert((group.clone(), failure));
    }

    /// Keeps the state bounded.
    fn forget_the_old(&mut self) {
        const GROWTH_MEMORY: Span = Span::minutes(1);
        let (now, reset) = (self.now, self.settings.node_group_backoff_reset_timeout);
        retain(&mut self.cluster.growing, |&rose| now < rose + GROWTH_MEMORY);
        retain(&mut self.backoffs, |backoff| now < backoff.until.max(backoff.failed_at + reset));
        let settling = self.settings.max_node_provision_time;
        retain(&mut self.work.creations, |creation| {
            creation.asked.is_none_or(|asked| now < asked + settling)
        });
    }
}

fn retain<K: Ord + Clone, V: Clone>(map: &mut imbl::OrdMap<K, V>, keep: impl Fn(&V) -> bool) {
    for (key, _) in map.clone().iter().filter(|(_, value)| !keep(value)) {
        map.remove(key);
    }
}
