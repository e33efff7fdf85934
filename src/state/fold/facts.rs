//! Folds the facts that touch both cluster and cloud.

use std::sync::Arc;

use plimsoll_model::*;

use crate::{Answer, EvictionStatus, Link, Stage, State};

const RECLAIM_MEMORY: Span = Span::minutes(30 * 24 * 60);

impl State {
    /// The calls of the last leader may or may not have been made.
    pub(super) fn restart(&mut self) {
        let now = self.now;
        self.started = now;
        (self.cluster.link, self.cloud.link) = (Link::Unread, Link::Unread);
        self.work.intents.clear();
        // A standby's copy can end before an order that was placed, so what was only planned or
        // granted is planned again from what the cloud shows.
        self.work.proposals.clear();
        self.work.drop_reservations(|_, reservation| {
            reservation.group.is_some() && reservation.order.is_none()
        });
        for id in self.cloud.groups.clone().keys() {
            if let Some(write) = self.cloud.group_mut(id).and_then(|group| group.write.as_mut()) {
                write.answer.get_or_insert((Answer::Orphaned, now));
            }
        }
        for name in self.work.creations.clone().keys() {
            if let Some(creation) = self.work.creations.get_mut(name) {
                creation.asked = None;
            }
        }
        for (key, _) in self.cluster.unbound.clone().iter().filter(|(_, pod)| pod.assumed.is_some())
        {
            if let Some(pod) = self.cluster.unbound.get_mut(key) {
                pod.assumed = None;
            }
        }
        for node in self.work.drains.clone().keys() {
            let Some(drain) = self.work.drain_mut(node) else { continue };
            super::retain(&mut drain.evictions, |eviction| {
                eviction.status != EvictionStatus::Asked
            });
            (drain.inspection, drain.progressed) = (None, now);
            if drain.stage == Stage::Drained {
                drain.stage = Stage::Evicting;
            }
        }
    }

    pub(super) fn see_node(&mut self, node: &Arc<Node>) {
        let old = self.cluster.nodes.get(&node.name).map(|old| old.node.clone());
        if old.as_ref().is_some_and(|old| old.created != node.created) {
            self.lose_node(&node.name);
        }
        self.cluster.put_node(node, self.seq, self.now);
        self.note_group(node);
        self.join(&node.machine);
        if old.is_some_and(|old| {
            (old.ready, &old.taints, &old.allocatable)
                != (node.ready, &node.taints, &node.allocatable)
        }) {
            let now = self.now;
            self.work.update_reservations(
                |_, reservation| reservation.node.as_ref() == Some(&node.name),
                |reservation| reservation.progressed = now,
            );
        }
    }

    pub(super) fn lose_node(&mut self, name: &NodeName) {
        let Some(old) = self.cluster.drop_node(name) else { return };
        let now = self.now;
        let group = self.cloud.group_of_mut(&old.node.machine);
        if let Some(machine) = group.and_then(|group| group.machines.get_mut(&old.node.machine)) {
            machine.since = now;
        }
        self.work.drains.remove(name);
        self.work.drop_reservations(|_, reservation| reservation.node.as_ref() == Some(name));
    }

    /// Once a machine and its node are both known, the node answers the oldest order still open.
    fn join(&mut self, machine: &MachineId) {
        let Some(node) = self.cluster.node_of(machine).cloned() else { return };
        if self.cloud.machine(machine).is_none_or(|machine| machine.joined) {
            return;
        }
        let now = self.now;
        let Some(group) = self.cloud.group_of_mut(machine) else { return };
        if let Some(machine) = group.machines.get_mut(machine) {
            (machine.joined, machine.timed_out) = (true, false);
        }
        if group.group.spot {
            remember(&mut group.launches, now);
        }
        let group = Some(&group.group.id);
        let open = self.work.reservations.iter().find(|(_, reservation)| {
            reservation.node.is_none()
                && reservation.group.as_ref() == group
                && reservation.order.is_some_and(|order| order < node.seen)
        });
        let Some((id, purpose)) = open.map(|(id, reservation)| (*id, reservation.purpose)) else {
            return;
        };
        if let Some(node) =
            self.cluster.node_mut(&node.node.name).filter(|node| node.bought.is_none())
            && let Some(reservation) = self.work.reservation_mut(&id)
        {
            node.bought = Some((id, purpose));
            // Emptying it again would only start the same round anew.
            if reservation.makes_up {
                node.undisturbed_until = now + super::decisions::REST_MAX;
            }
            (reservation.node, reservation.progressed) = (Some(node.node.name.clone()), now);
        }
    }

    pub(super) fn see_machines(
        &mut self,
        id: &GroupId,
        target: u32,
        changed: &[Machine],
        gone: &[MachineId],
        shortfall: Option<&Failure>,
    ) {
        let now = self.now;
        if !self.cloud.groups.contains_key(id) {
            return;
        }
        for machine in gone {
            self.cloud.drop_machine(id, machine);
            self.note_group_of(machine);
            if let Some(node) = self.cluster.node_of(machine) {
                self.work.drains.remove(&node.node.name);
            }
        }
        for machine in changed {
            let failure = self.cloud.put_machine(id, machine, now);
            self.note_group_of(&machine.id);
            self.join(&machine.id);
            if let Some(failure) = failure.filter(|_| !self.cluster.has_node(&machine.id)) {
                self.fail(id, failure);
            }
        }
        let Some(group) = self.cloud.group_mut(id) else { return };
        if target > group.target {
            (group.unnamed_since, group.unnamed_timed_out) = (None, false);
        }
        (group.target, group.shortfall) = (target, shortfall.cloned());
        group.reconcile(now);
        if let Some(failure) = shortfall.filter(|_| group.unnamed() > 0 && !group.unnamed_timed_out)
        {
            group.unnamed_timed_out = true;
            self.fail(id, failure.clone());
        }
    }

    pub(super) fn lose_group(&mut self, id: &GroupId) {
        self.cloud.drop_group(id);
        let nodes = self.cluster.nodes.clone();
        nodes
            .values()
            .filter(|entry| entry.group.as_ref() == Some(id))
            .for_each(|entry| self.note_group(&entry.node));
        self.work.missed.remove(id);
        self.work.drop_reservations(|_, reservation| {
            reservation.group.as_ref() == Some(id) && reservation.node.is_none()
        });
        super::retain(&mut self.work.drains, |drain| drain.group != *id);
    }

    pub(super) fn see_notice(&mut self, notice: &Notice) {
        let now = self.now;
        let Some(group) = self.cloud.group_of_mut(&notice.machine) else { return };
        let Some(machine) = group.machines.get_mut(&notice.machine) else { return };
        machine.notice = Some(notice.kind);
        if notice.kind == NoticeKind::Interruption && !machine.is_leaving() && group.group.spot {
            remember(&mut group.reclaims, now);
        }
    }
}

fn remember(times: &mut imbl::Vector<Timestamp>, now: Timestamp) {
    while times.front().is_some_and(|&first| first + RECLAIM_MEMORY < now) {
        times.pop_front();
    }
    times.push_back(now);
}
