//! Each group's next write to the cloud, one at a time.

use plimsoll_event::*;
use plimsoll_model::*;
use plimsoll_state::{Answer, Stage, State, Write};

use crate::{
    ClusterStatus, GroupView, Output,
    evictor::{INSPECTION_LIFE, is_vacant},
    expansion,
    limits::{NodeCapacity, ResourceLimits},
};

/// How long the cloud gets to remove the machine of an interrupted node that we may not remove.
const INTERRUPTION_WAIT: Span = Span::minutes(10);

pub fn tend_groups(status: &ClusterStatus<'_>, stopped: bool, out: &mut Output) {
    let state = status.state;
    let (mut floors, mut ceilings) = (None, None);
    for group in status.groups.iter().filter(|group| group.state.unreadable.is_none()) {
        time_out(state, group, out);
        if let Some(write) = &group.state.write {
            settle(state, group, write, out);
        } else if out.due_or_requeue(group.state.rest_until) {
            let may_shrink = state.settings.policy.enabled && group.is_autoscaled();
            let mut action = cancel(group)
                .filter(|_| may_shrink && out.due_or_requeue(group.state.cancel_after));
            action = action.or_else(|| grow(status, group, stopped, &mut ceilings, out));
            if action.is_none() && may_shrink && out.due_or_requeue(group.state.remove_after) {
                action =
                    remove(status, group, &mut floors, out).or_else(|| delete(state, group, out));
            }
            action.into_iter().for_each(|action| out.emit(action));
        }
    }
    for creation in
        state.work.creations.values().filter(|creation| creation.asked.is_none() && !stopped)
    {
        out.emit(Action::CreateGroup { spec: creation.spec.clone() });
    }
}

fn settle(state: &State, group: &GroupView<'_>, write: &Write, out: &mut Output) {
    let Some((answer, at)) = write.answer else { return };
    // Deleting a group can take long, and shows only in its going.
    let slow = matches!((&write.action, answer), (Action::DeleteGroup { .. }, Answer::Accepted));
    let patience =
        if slow { group.provision_time(&state.settings) } else { state.settings.settling_time };
    if write.confirmed || out.due_or_requeue(at + patience) {
        out.emit(Event::Settled {
            intent: write.intent,
            group: group.id.clone(),
            confirmed: write.confirmed,
        });
    } else {
        out.due_or_requeue(state.now + state.settings.settling_step());
    }
}

/// Gives up on machines that have not brought a node in time, and on removals that have not happened.
fn time_out(state: &State, group: &GroupView<'_>, out: &mut Output) {
    let limit = group.provision_time(&state.settings);
    let mut machines = vec![];
    if group.unregistered + group.long_unregistered > 0 {
        let nodeless = group
            .state
            .members()
            .filter(|(id, machine)| !machine.is_dead() && !state.cluster.has_node(id));
        machines.extend(
            nodeless
                .filter(|(_, machine)| out.due_or_requeue(machine.since + limit))
                .map(|(id, _)| id.clone()),
        );
    }
    if group.state.machines.len() > group.members as usize {
        let lingering = group.state.machines.iter().filter(|(_, machine)| {
            machine.state != MachineState::Deleting
                && machine.removed.is_some_and(|at| out.due_or_requeue(at + limit))
        });
        let machines: Vec<_> = lingering.map(|(id, _)| id.clone()).collect();
        if !machines.is_empty() {
            out.emit(Event::RemovalLapsed { group: group.id.clone(), machines });
        }
    }
    let awaited = group.state.unnamed_since.filter(|_| !group.state.unnamed_timed_out);
    let unnamed = if awaited.is_some_and(|since| out.due_or_requeue(since + limit)) {
        group.state.unnamed()
    } else {
        0
    };
    if unnamed > 0 || !machines.is_empty() {
        out.emit(Event::ScaleUpTimedOut { group: group.id.clone(), machines, unnamed });
    }
}

fn cancel(group: &GroupView<'_>) -> Option<Action> {
    let (from, to) = (group.state.target, group.members.max(group.min));
    (group.state.unnamed_timed_out && to < from).then(|| Action::Cancel {
        group: group.id.clone(),
        from,
        to,
    })
}

/// Orders the machines that were granted, unless the world has since closed the way.
fn grow(
    status: &ClusterStatus<'_>,
    group: &GroupView<'_>,
    stopped: bool,
    ceilings: &mut Option<ResourceLimits>,
    out: &mut Output,
) -> Option<Action> {
    let template = group.template.as_ref().filter(|_| group.unordered > 0);
    let within_limits = template.is_some_and(|template| {
        let ceilings = ceilings.get_or_insert_with(|| ResourceLimits::ceilings(status));
        // The granted machines are already counted, so a limit is passed only if it is overdrawn.
        ceilings
            .passed_by(
                &ceilings.usage(NodeCapacity::of_template(Some(&group.state.group), template)),
                0,
            )
            .is_none()
    });
    if within_limits && !stopped && expansion::unavailable(status, group).is_none() {
        let from = group.state.target;
        return Some(Action::Grow {
            group: group.id.clone(),
            from,
            to: from.saturating_add(group.unordered),
        });
    }
    let reservations = status.state.work.reservations.iter().filter(|_| group.unordered > 0);
    for (&reservation, _) in reservations.filter(|(_, reservation)| {
        reservation.order.is_none() && reservation.group.as_ref() == Some(group.id)
    }) {
        out.emit(Event::ReservationClosed { reservation, reason: ReservationEnd::NoMachine {} });
    }
    None
}

/// Removes dead machines or drained nodes. Some clouds refuse the one while there is the other, so
/// after a refusal they take turns.
fn remove(
    status: &ClusterStatus<'_>,
    group: &GroupView<'_>,
    floors: &mut Option<ResourceLimits>,
    out: &mut Output,
) -> Option<Action> {
    let mut drains = status.state.work.drains.values();
    let overtaken = drains.any(|drain| {
        drain.group == *group.id
            && drain.stage == Stage::Drained
            && drain.progressed < group.state.remove_after
    });
    let mut machines = if overtaken { vec![] } else { dead(status, group) };
    if machines.is_empty() {
        machines = drained(status, group, floors, out);
    }
    (!machines.is_empty()).then(|| Action::Remove { group: group.id.clone(), machines })
}

fn drained(
    status: &ClusterStatus<'_>,
    group: &GroupView<'_>,
    floors: &mut Option<ResourceLimits>,
    out: &mut Output,
) -> Vec<MachineId> {
    let state = status.state;
    let mut machines = vec![];
    for (name, drain) in state
        .work
        .drains
        .iter()
        .filter(|(_, drain)| drain.group == *group.id && drain.stage == Stage::Drained)
    {
        let fresh =
            drain.inspection.as_ref().is_some_and(|read| state.now < read.asked + INSPECTION_LIFE);
        let Some(view) = status.node(name).filter(|_| fresh && is_vacant(state, name, drain))
        else {
            continue;
        };
        let floors = floors.get_or_insert_with(|| ResourceLimits::floors(status, Stage::Removing));
        match floors.take(&floors.usage(NodeCapacity::of_node(status, view))) {
            Ok(()) => machines.push(drain.machine.clone()),
            Err(_)
                if drain.kind == DisruptionReason::Interruption
                    && !out.due_or_requeue(drain.progressed + INTERRUPTION_WAIT) => {}
            Err(limit) => out.emit(Event::DrainAbandoned {
                node: name.clone(),
                reason: AbandonReason::AtMinimum(limit),
            }),
        }
    }
    machines
}

fn dead(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> Vec<MachineId> {
    let state = status.state;
    if group.long_unregistered == 0 || group.state.group.removal_refused.is_some() {
        return vec![];
    }
    // A node without a provider ID may be the very machine that seems not to have registered.
    let in_doubt = status.nodes.iter().any(|view| {
        view.group.is_none()
            && view.node.machine.0 == view.node.name.0
            && !view.node.is_control_plane()
    });
    let dead = group.state.members().filter(|(id, machine)| {
        !state.cluster.has_node(id)
            && machine.is_dead()
            && !(in_doubt && machine.state == MachineState::Running)
    });
    let above_minimum = group.state.target.saturating_sub(group.min) as usize;
    let most =
        if state.settings.force_delete_unregistered_nodes { usize::MAX } else { above_minimum };
    dead.take(most).map(|(id, _)| id.clone()).collect()
}

fn delete(state: &State, group: &GroupView<'_>, out: &mut Output) -> Option<Action> {
    let policy = &state.settings.policy.cluster_autoscaling;
    let since = group
        .state
        .empty_since
        .filter(|_| policy.enabled && group.state.group.created_as.is_some())?;
    let wanted = group.size > 0 || !state.work.proposals.is_empty();
    // A group that is backed off is kept, or it would be created again and tried at once.
    let backoff =
        state.backoffs.get(&Scope::Group(group.id.clone())).map_or(since, |backoff| backoff.until);
    (!wanted && out.due_or_requeue((since + policy.empty_group_delay).max(backoff)))
        .then(|| Action::DeleteGroup { group: group.id.clone() })
}
