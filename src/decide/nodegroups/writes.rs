//! Each group's next write to the cloud, one at a time.

use std::cell::OnceCell;

use plimsoll_event::{AbandonReason, Action, Event, Outcome, ReservationEnd};
use plimsoll_model::{FailureClass, MachineId, MachineState, Scope, Span, Timestamp};
use plimsoll_state::{Answer, Stage, State, Write};

use super::{dead_machines, reservations};
use crate::{
    ClusterStatus, GroupView, Output,
    disruption::{INSPECTION_LIFE, abandon, is_paused, is_vacant},
    scale_up::options::unavailable,
    status::limits::{NodeCapacity, ResourceLimits},
};

/// Long enough for the next poll to show what a write ran into.
const RETRY_AFTER_CONFLICT: Span = Span::secs(1);
const RETRY_AFTER_THROTTLING: Span = Span::secs(10);
/// How long the cloud gets to take a machine away that we have drained but may not remove.
const RECLAIM_WAIT: Span = Span::minutes(10);

pub fn advance_all(status: &ClusterStatus<'_>, stopped: bool, out: &mut Output) {
    let state = status.state;
    let mut writer = Writer { state, status, stopped, ceilings: OnceCell::new(), floors: None };
    for group in status.groups.iter().filter(|group| group.state.unreadable.is_none()) {
        time_out(state, group, out);
        if let Some(write) = &group.state.write {
            settle(state, group, write, out);
        } else if let Some(action) = writer.next_write(group, out) {
            out.emit(action);
        }
    }
    for (name, creation) in &state.work.creations {
        match creation.asked {
            None if stopped => {}
            None => out.emit(Action::CreateGroup { spec: creation.spec.clone() }),
            Some(at) => {
                if out.due_or_requeue(at + state.settings.max_node_provision_time) {
                    out.emit(Event::GroupCreationLapsed { name: name.clone() });
                }
            }
        }
    }
}

fn settle(state: &State, group: &GroupView<'_>, write: &Write, out: &mut Output) {
    let Some((answer, at)) = write.answer else { return };
    let timeout = match (&write.action, answer) {
        // Deleting a group can take long, and shows only in its going.
        (Action::DeleteGroup { .. }, Answer::Accepted) => group.provision_time(&state.settings),
        _ => state.settings.settling_time,
    };
    let Write { intent, confirmed, .. } = *write;
    if confirmed || out.due_or_requeue(at + timeout) {
        out.emit(Event::Settled { intent, group: group.id.clone(), confirmed });
    } else {
        // Small steps of time tell a quiet wait from a clock that has jumped.
        out.requeue_at(state.now + state.settings.settling_step());
    }
}

/// Gives up on machines that have not brought a node in time, and on removals that have not happened.
fn time_out(state: &State, group: &GroupView<'_>, out: &mut Output) {
    let limit = group.provision_time(&state.settings);
    let mut lingering = vec![];
    if group.state.machines.len() > group.members as usize {
        for (id, machine) in &group.state.machines {
            if let Some(at) = machine.removed
                && machine.state != MachineState::Deleting
                && out.due_or_requeue(at + limit)
            {
                lingering.push(id.clone());
            }
        }
    }
    if !lingering.is_empty() {
        out.emit(Event::RemovalLapsed { group: group.id.clone(), machines: lingering });
    }

    let (mut machines, mut orphans) = (vec![], vec![]);
    if group.unregistered + group.long_unregistered > 0 {
        for (id, machine) in group.state.members() {
            let is_awaited = !machine.is_dead() && !state.cluster.has_node(id);
            if is_awaited && out.due_or_requeue(machine.since + limit) {
                if machine.has_worked() { &mut orphans } else { &mut machines }.push(id.clone());
            }
        }
    }
    if !orphans.is_empty() {
        out.emit(Event::MachinesOrphaned { group: group.id.clone(), machines: orphans });
    }
    let mut unnamed = 0;
    if let Some(since) = group.state.unnamed_since
        && !group.state.unnamed_timed_out
        && out.due_or_requeue(since + limit)
    {
        unnamed = group.state.unnamed();
    }
    if unnamed > 0 || !machines.is_empty() {
        out.emit(Event::ScaleUpTimedOut { group: group.id.clone(), machines, unnamed });
    }
}

/// When a shrink that changed nothing may be tried again.
fn retry_at(state: &State, rejected: Option<&(Timestamp, Outcome)>) -> Timestamp {
    let Some((at, outcome)) = rejected else { return Timestamp::default() };
    *at + match outcome {
        Outcome::Conflict { .. } => RETRY_AFTER_CONFLICT,
        Outcome::Failed { failure } if failure.class == FailureClass::Throttled => {
            RETRY_AFTER_THROTTLING
        }
        _ => state.settings.scale_down_delay_after_failure.max(RETRY_AFTER_THROTTLING),
    }
}

struct Writer<'a> {
    state: &'a State,
    status: &'a ClusterStatus<'a>,
    stopped: bool,
    ceilings: OnceCell<ResourceLimits>,
    floors: Option<ResourceLimits>,
}

impl Writer<'_> {
    fn next_write(&mut self, group: &GroupView<'_>, out: &mut Output) -> Option<Action> {
        let state = self.state;
        let rejected = &group.state.rejected;
        if let Some(at) = rejected.any
            && !out.due_or_requeue(at + RETRY_AFTER_CONFLICT)
        {
            return None;
        }
        let may_shrink = !state.is_stopped() && group.is_autoscaled();
        if may_shrink
            && let Some(action) = cancel(group)
            && out.due_or_requeue(retry_at(state, rejected.cancel.as_ref()))
        {
            return Some(action);
        }
        if let Some(action) = self.grow(group, out) {
            return Some(action);
        }
        if !may_shrink || !out.due_or_requeue(retry_at(state, rejected.removal.as_ref())) {
            return None;
        }
        self.remove(group, out).or_else(|| delete_group(state, group, out))
    }

    /// Orders the machines that were granted, unless the world has since closed the way.
    fn grow(&self, group: &GroupView<'_>, out: &mut Output) -> Option<Action> {
        if group.unordered == 0 {
            return None;
        }
        let is_within_limits = group.template.as_ref().is_some_and(|template| {
            let ceilings = self.ceilings.get_or_init(|| ResourceLimits::ceilings(self.status));
            let usage =
                ceilings.usage(NodeCapacity::of_template(Some(&group.state.group), template));
            // The granted machines are already counted, so a limit is passed only if it is overdrawn.
            ceilings.passed_by(&usage, 0).is_none()
        });
        if is_within_limits && !self.stopped && unavailable(self.status, group).is_none() {
            let from = group.state.target;
            let to = from.saturating_add(group.unordered);
            return Some(Action::Grow { group: group.id.clone(), from, to });
        }
        for (&id, reservation) in &self.state.work.reservations {
            if reservation.awaits_order(group.id) {
                reservations::close(self.state, id, ReservationEnd::NoMachine {}, out);
            }
        }
        None
    }

    /// Removes dead machines, or else drained nodes. Some clouds refuse the one while there is the
    /// other, so a node that was drained before the last refusal ran out goes first.
    fn remove(&mut self, group: &GroupView<'_>, out: &mut Output) -> Option<Action> {
        let retried = retry_at(self.state, group.state.rejected.removal.as_ref());
        let drained_go_first = self.state.work.drains.values().any(|drain| {
            drain.group == *group.id && drain.stage == Stage::Drained && drain.progressed < retried
        });
        let mut machines =
            if drained_go_first { vec![] } else { dead_machines::removable(self.status, group) };
        if machines.is_empty() {
            machines = self.drained_machines(group, out);
        }
        (!machines.is_empty()).then(|| Action::Remove { group: group.id.clone(), machines })
    }

    fn drained_machines(&mut self, group: &GroupView<'_>, out: &mut Output) -> Vec<MachineId> {
        let Self { state, status, .. } = *self;
        let mut machines = vec![];
        for (name, drain) in &state.work.drains {
            let is_removable = drain.group == *group.id
                && drain.stage == Stage::Drained
                && !is_paused(state, drain)
                && drain
                    .inspection
                    .as_ref()
                    .is_some_and(|read| state.now < read.asked + INSPECTION_LIFE)
                && is_vacant(state, name, drain);
            if !is_removable {
                continue;
            }
            let Some(view) = status.node(name) else { continue };
            let floors =
                self.floors.get_or_insert_with(|| ResourceLimits::floors(status, Stage::Removing));
            let Err(limit) = floors.take_node(status, view) else {
                machines.push(drain.machine.clone());
                continue;
            };
            if !drain.terms().may_pass_floor || out.due_or_requeue(drain.progressed + RECLAIM_WAIT)
            {
                abandon(state, name, drain, AbandonReason::AtMinimum(limit), out);
            }
        }
        machines
    }
}

/// Gives up the machines that the cloud never named.
fn cancel(group: &GroupView<'_>) -> Option<Action> {
    let from = group.state.target;
    let to = group.members.max(group.min);
    (group.state.unnamed_timed_out && to < from).then(|| Action::Cancel {
        group: group.id.clone(),
        from,
        to,
    })
}

fn delete_group(state: &State, group: &GroupView<'_>, out: &mut Output) -> Option<Action> {
    let policy = &state.settings.policy.cluster_autoscaling;
    let since = group.state.empty_since?;
    let may_be_wanted = group.size > 0 || !state.work.proposals.is_empty();
    if !policy.enabled || group.state.group.created_as.is_none() || may_be_wanted {
        return None;
    }
    // A group that is backed off is kept, or it would be created again and tried at once.
    let backoff = state.backoffs.get(&Scope::Group(group.id.clone()));
    let due =
        (since + policy.empty_group_delay).max(backoff.map_or(since, |backoff| backoff.until));
    out.due_or_requeue(due).then(|| Action::DeleteGroup { group: group.id.clone() })
}
