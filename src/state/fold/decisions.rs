//! Folds the deciders' verdicts and proposals.

use std::sync::Arc;

use plimsoll_event::{
    Cooldown, CooldownSubject, DisruptionReason, KeepReason, Overtaking, WaitReason,
};
use plimsoll_model::{
    Failure, FailureClass, GroupId, MachineId, NodeName, ObjectKey, Seq, Template, Timestamp,
};

use crate::{ConsolidationPass, Creation, Proposal, State};

impl State {
    pub(super) fn explain(&mut self, pods: &[ObjectKey], reason: Option<&Arc<WaitReason>>) {
        for key in pods {
            if let Some(waiting) = self.cluster.unbound.get_mut(key) {
                waiting.reason = reason.cloned();
                waiting.explained = self.now;
            }
        }
    }

    pub(super) fn pass_over(
        &mut self,
        method: &DisruptionReason,
        nodes: &[NodeName],
        reason: Option<&KeepReason>,
    ) {
        for name in nodes {
            let Some(node) = self.cluster.node_mut(name) else { continue };
            node.passed_over.retain(|(other, _)| other != method);
            node.passed_over.extend(reason.map(|reason| (method.clone(), reason.clone())));
        }
    }

    pub(super) fn set_cooldown(&mut self, subject: &CooldownSubject, cooldown: Cooldown) {
        let exists = match subject {
            CooldownSubject::Cluster => true,
            CooldownSubject::Owner(id) => self.cluster.objects.contains_key(id),
            CooldownSubject::Group(id) => self.cloud.groups.contains_key(id),
            CooldownSubject::Node(name) => self.cluster.nodes.contains_key(name),
        };
        if exists {
            self.cooldowns.set(subject, cooldown);
        }
    }

    pub(super) fn note_consolidation(&mut self, proposed: bool, until: Option<Timestamp>) {
        self.work.last_consolidation =
            Some(ConsolidationPass { seq: self.seq, at: self.now, proposed, until });
    }

    pub(super) fn grant(&mut self, proposal: Seq) {
        match self.work.proposals.remove(&proposal) {
            Some(Proposal::Plan(plan)) => {
                self.open_reservations(proposal, &plan.new_nodes, None);
                plan.new_nodes.iter().for_each(|new| self.explain(&new.pods, None));
            }
            Some(Proposal::Disruption(disruption)) => {
                disruption
                    .nodes
                    .iter()
                    .for_each(|node| self.open_drain(proposal, &disruption, node));
                self.open_reservations(proposal, &disruption.new_nodes, Some(&disruption));
            }
            Some(Proposal::Group(spec)) => {
                self.work.creations.insert(spec.name.clone(), Creation { spec, asked: None });
            }
            None => {}
        }
    }

    /// `read` is the last record that the decider had read.
    pub(super) fn learn(&mut self, id: &GroupId, template: &Arc<Template>, read: Seq) {
        match self.cloud.group_mut(id) {
            Some(group) if group.redefined <= read => {
                group.learned = Some(template.clone());
                group.learned_at = self.now;
                group.former_devices.clear();
            }
            Some(_) => self.overtake(Overtaking::GroupRedefined { group: id.clone() }),
            None => {}
        }
    }

    pub(super) fn time_out_machines(&mut self, id: &GroupId, machines: &[MachineId], unnamed: u32) {
        let now = self.now;
        let Some(group) = self.cloud.group_mut(id) else { return };
        group.unnamed_timed_out |= unnamed > 0;
        for machine in machines {
            group.note_failed_launch(machine, now);
            if let Some(machine) = group.machines.get_mut(machine) {
                machine.timed_out = true;
            }
        }
        let message = match machines.len() + unnamed as usize {
            1 => "a machine was not ready in time".into(),
            count => format!("{count} machines were not ready in time"),
        };
        self.fail(id, Failure::new(FailureClass::Timeout, message));
    }

    pub(super) fn orphan_machines(&mut self, id: &GroupId, machines: &[MachineId]) {
        for machine in machines.iter().filter(|machine| !self.cluster.has_node(machine)) {
            if let Some(machine) =
                self.cloud.group_mut(id).and_then(|g| g.machines.get_mut(machine))
            {
                machine.timed_out = true;
            }
        }
    }

    pub(super) fn spare_machines(&mut self, id: &GroupId, machines: &[MachineId]) {
        let Some(group) = self.cloud.group_mut(id) else { return };
        for machine in machines {
            if let Some(machine) = group.machines.get_mut(machine) {
                machine.spared = true;
            }
        }
    }

    pub(super) fn halt(&mut self) {
        self.halted = true;
        for (name, entry) in &self.cluster.nodes.clone() {
            if entry.unneeded_since.is_some()
                && let Some(node) = self.cluster.node_mut(name)
            {
                node.unneeded_since = None;
            }
        }
    }
}
