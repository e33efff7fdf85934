//! Which of the machines that brought no node may be removed.

use plimsoll_event::Event;
use plimsoll_model::{MachineId, MachineState};
use plimsoll_state::{GroupState, MachineRecord};

use crate::{ClusterStatus, GroupView, Output};

pub fn removable(status: &ClusterStatus<'_>, group: &GroupView<'_>) -> Vec<MachineId> {
    let state = status.state;
    if group.long_unregistered == 0 {
        return vec![];
    }
    // A node without a provider ID may be the very machine that seems not to have registered.
    let nameless = status.nodes.iter().filter(|view| {
        view.group.is_none()
            && view.node.machine.0 == view.node.name.0
            && !view.node.is_control_plane()
            && !view.node.is_virtual()
    });
    let newest = nameless.map(|view| view.state.born()).max();
    // A cloud may list a machine only some time after it has started.
    let lead = group.provision_time(&state.settings);
    let in_doubt = |machine: &MachineRecord| {
        machine.state == MachineState::Running
            && newest
                .is_some_and(|born| machine.found || machine.joined || machine.since <= born + lead)
    };
    let is_proven = group.state.has_had_node();
    // What stops the removal of nodes, such as a rollout, may be waiting for a failed machine to go.
    let is_refused = group.state.group.removal_refused.is_some();
    let dead = group.state.members().filter(|(id, machine)| {
        !state.cluster.has_node(id)
            && machine.is_dead()
            && (machine.has_failed() || (!is_refused && (is_proven || machine.ordered)))
            && !in_doubt(machine)
    });
    // The target may not show our last removal yet.
    let above_minimum = group.state.target.min(group.members).saturating_sub(group.min) as usize;
    let most =
        if state.settings.force_delete_unregistered_nodes { usize::MAX } else { above_minimum };
    dead.take(most).map(|(id, _)| id.clone()).collect()
}

/// Warns of machines that may well be another cluster's nodes.
pub fn report_spared(group: &GroupView<'_>, out: &mut Output) {
    if group.long_unregistered == 0 {
        return;
    }
    let unreported = spared(group.state).filter(|(_, machine)| !machine.spared);
    let machines: Vec<_> = unreported.map(|(id, _)| id.clone()).collect();
    if !machines.is_empty() {
        out.emit(Event::MachinesSpared { group: group.id.clone(), machines });
    }
}

/// The timed-out machines that we did not order, if their group has never had a node here.
pub fn spared(group: &GroupState) -> impl Iterator<Item = (&MachineId, &MachineRecord)> {
    let is_proven = group.has_had_node();
    group.members().filter(move |(_, machine)| {
        !is_proven && machine.timed_out && !machine.has_failed() && !machine.ordered
    })
}
