//! Folds the facts that touch both cluster and cloud.

use std::sync::Arc;

use plimsoll_event::CooldownSubject;
use plimsoll_model::{
    CORDON_TAINT, Failure, GroupId, HOLD_TAINT, Machine, MachineId, MachineState, Node, NodeName,
    Notice, NoticeKind, Object, ObjectKey, ObjectRef, Pod, Taint, Timestamp, Uid,
};

use crate::{Answer, Link, RECLAIM_HISTORY, State, drains::Step, orders::launch_failure};

impl State {
    /// A new leader has started. It cannot know which of the last leader's calls were made.
    pub(super) fn restart(&mut self) {
        self.started = self.now;
        self.rejected_config = None;
        let had_gaps = std::mem::take(&mut self.has_gaps);
        self.cluster.link = Link::Unread;
        self.cluster.stalled.clear();
        self.cloud.link = Link::Unread;
        self.cloud.link_lost = self.now;
        self.work.intents.clear();
        // A standby's journal may lack an order that the last leader placed. Drop whatever is not
        // known to be ordered, and plan again from what the cloud shows, so as not to buy twice.
        self.work.proposals.clear();
        self.drop_reservations(|r| r.group.is_some() && r.order.is_none());
        self.restamp_writes(|write| write.answer.is_none().then_some(Answer::Orphaned));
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
            self.step_drain(node, Step::LeaderChanged);
            if had_gaps {
                self.step_drain(node, Step::RecordsSkipped);
            }
        }
    }

    pub(super) fn see_pod(&mut self, pod: &Arc<Pod>) {
        self.note_departure(&pod.key, Some(&pod.uid));
        let was_unready = || self.cluster.pods.get(&pod.key).is_none_or(|old| !old.ready);
        let has_warmed = !self.work.drains.is_empty() && pod.ready && was_unready();
        if self.cluster.put_pod(pod, self.now) {
            self.work.assign_successor(pod, self.now);
        }
        if has_warmed && let Some(workload) = pod.workload() {
            self.note_warmed(&workload);
        }
    }

    pub(super) fn lose_pod(&mut self, key: &ObjectKey) {
        self.note_departure(key, None);
        self.cluster.drop_pod(key);
    }

    /// Tells a drain that the pod of this name has left its node, unless `present` is that pod.
    fn note_departure(&mut self, key: &ObjectKey, present: Option<&Uid>) {
        if !self.work.drains.is_empty()
            && let Some(pod) = self.cluster.pods.get(key)
            && Some(&pod.uid) != present
            && !pod.is_node_local()
            && let Some(node) = pod.node().cloned()
        {
            self.step_drain(&node, Step::PodLeft);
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
        // A machine that was given up for its deleted Node is wanted again once that is back.
        if old.is_none()
            && self.cloud.machine(&node.machine).is_some_and(|machine| machine.timed_out)
            && let Some(group) = self.cloud.group_of_mut(&node.machine)
            && let Some(machine) = group.machines.get_mut(&node.machine)
        {
            machine.timed_out = false;
        }
        if old.is_some_and(|old| admits_otherwise(&old, node)) {
            self.work.note_progress(&node.name, self.now);
        }
    }

    pub(super) fn see_object(&mut self, id: &ObjectRef, object: &Arc<Object>, now: Timestamp) {
        self.cluster.put_object(id, object, now);
        if let Object::DeviceSlice(slice) = &**object
            && let Some(node) = &slice.node
        {
            self.work.note_progress(node, self.now);
        }
    }

    pub(super) fn lose_node(&mut self, name: &NodeName) {
        let Some(old) = self.cluster.drop_node(name) else { return };
        let now = self.now;
        if let Some(group) = self.cloud.group_of_mut(&old.node.machine)
            && let Some(machine) = group.machines.get_mut(&old.node.machine)
        {
            machine.since = now;
            machine.failed_to_start = (machine.ordered || !machine.found) && old.never_ready;
            if machine.state == MachineState::Creating {
                machine.await_again(now);
            }
            if !machine.is_leaving() {
                group.node_lost = Some(now);
            }
        }
        self.end_drain(name);
        self.drop_reservations(|reservation| reservation.node.as_ref() == Some(name));
        self.cooldowns.forget(&CooldownSubject::Node(name.clone()));
    }

    /// Links a machine and its node, once both are known.
    fn join(&mut self, machine: &MachineId) {
        let Some(node) = self.cluster.node_of(machine).cloned() else { return };
        if self.cloud.machine(machine).is_none_or(|machine| machine.joined) {
            return;
        }
        let now = self.now;
        let Some(group) = self.cloud.group_of_mut(machine) else { return };
        if let Some(machine) = group.machines.get_mut(machine) {
            if machine.ordered {
                group.last_boot = Some(now.since(machine.since));
            }
            machine.joined = true;
            machine.timed_out = false;
        }
        group.had_node = true;
        if group.group.spot {
            remember(&mut group.launches, now);
        }
        let id = group.group.id.clone();
        self.assign_node(&id, &node);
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
        let Some(group) = self.cloud.group_mut(id) else { return };
        for machine in changed.iter().filter(|seen| seen.state == MachineState::Deleting) {
            group.note_going(&machine.id, true);
        }
        gone.iter().for_each(|machine| group.note_going(machine, false));
        for machine in gone {
            self.cloud.drop_machine(id, machine);
            self.note_group_of(machine);
            if let Some(entry) = self.cluster.node_of(machine).cloned() {
                self.end_drain(&entry.node.name);
                if let Some(node) = self.cluster.node_mut(&entry.node.name) {
                    node.machine_gone = node.group.is_none();
                }
            }
        }
        for machine in changed {
            self.note_return(machine);
            let has_node = self.cluster.has_node(&machine.id);
            let failure = self.cloud.put_machine(id, machine, has_node, now);
            self.note_group_of(&machine.id);
            self.join(&machine.id);
            if let Some(failure) = failure.filter(|_| !has_node) {
                self.fail(id, failure);
            }
        }
        let Some(group) = self.cloud.group_mut(id) else { return };
        let undone = group.set_target(target, now);
        group.shortfall = shortfall.cloned();
        group.reconcile(now);
        let shortfall = (shortfall.cloned())
            .or_else(|| group.awaits_only_retries().then(launch_failure))
            .filter(|_| group.unnamed() > 0 && !group.unnamed_timed_out);
        group.unnamed_timed_out |= shortfall.is_some();
        if let Some(failure) = shortfall.or(undone) {
            self.fail(id, failure);
        }
    }

    /// A machine that we removed can come back, from a warm pool. If its Node outlived the stay,
    /// that starts afresh.
    fn note_return(&mut self, machine: &Machine) {
        let entry = self.cluster.node_of(&machine.id).filter(|e| e.deleting && e.machine_gone);
        if let Some(node) = entry.map(|entry| entry.node.clone())
            && matches!(machine.state, MachineState::Creating | MachineState::Running)
        {
            self.lose_node(&node.name);
            self.see_node(&node);
        }
    }

    pub(super) fn lose_group(&mut self, id: &GroupId) {
        self.cloud.drop_group(id);
        let nodes = self.cluster.nodes.clone();
        nodes
            .values()
            .filter(|entry| entry.group.as_ref() == Some(id))
            .for_each(|entry| self.note_group(&entry.node));
        self.cooldowns.forget(&CooldownSubject::Group(id.clone()));
        self.drop_reservations(|r| r.group.as_ref() == Some(id) && r.node.is_none());
        self.end_drains_of(id);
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

/// Whether the change bears on which pods the node takes. Our own holds do not count, or each would
/// restart the very wait that led to it.
fn admits_otherwise(old: &Node, new: &Node) -> bool {
    let is_foreign = |taint: &&Taint| taint.key != HOLD_TAINT && taint.key != CORDON_TAINT;
    (old.ready, &old.labels, &old.allocatable) != (new.ready, &new.labels, &new.allocatable)
        || old.taints.iter().filter(is_foreign).ne(new.taints.iter().filter(is_foreign))
}

fn remember(times: &mut imbl::Vector<Timestamp>, now: Timestamp) {
    while times.front().is_some_and(|&first| first + RECLAIM_HISTORY < now) {
        times.pop_front();
    }
    times.push_back(now);
}
