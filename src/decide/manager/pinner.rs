//! The pod pinner: holds a node back from the scheduler, binds its planned pods, and lets it go.

use std::collections::BTreeSet;

use plimsoll_event::*;
use plimsoll_fit::{HostId, Sandbox};
use plimsoll_model::*;
use plimsoll_state::{Slot, Stage, State};

use crate::{
    Agenda, Census, Condition, NodeView,
    blueprint::{reserve_daemons, spans_zones},
    census::{is_schedulable, startup_time},
    scene::released,
    seat::{Occupant, purchases_are_ready},
};

/// How long the scheduler gets to notice our bindings before a release, and at least to notice a hold.
const SCHEDULER_LAG: Span = Span::secs(1);
/// How long a ready node's room stays set aside with nothing happening.
const PATIENCE: Span = Span::minutes(1);

pub fn is_pinning(state: &State) -> bool {
    state.settings.policy.unschedulable_pods.pod_pinner.enabled
        && state.cluster.rights.bind_pods
        && !state.settings.dry_run
}

pub fn tend_slots(census: &Census<'_>, out: &mut Agenda) {
    let state = census.state;
    close_unanswered(census, out);
    let mut holds = BTreeSet::new();
    let slots: Vec<_> = state
        .work
        .slots
        .iter()
        .filter_map(|(&id, slot)| Some((id, &**slot, census.node(slot.node.as_ref()?)?)))
        .collect();
    if !slots.is_empty() {
        let mut pinner = Pinner::new(census, &slots);
        holds.extend(
            slots
                .iter()
                .filter(|&&(id, slot, view)| pinner.tend(id, slot, view, out))
                .map(|(.., view)| &view.node.name),
        );
    }
    for view in census.nodes.iter().filter(|_| !state.settings.dry_run) {
        let releasing = matches!(view.state.marked, Some((Marking::Release, _)));
        match (holds.contains(&view.node.name), view.node.marks.held) {
            (true, held) if !held || releasing => _ = out.mark(state, view.state, Marking::Hold),
            (false, true) => _ = out.mark(state, view.state, Marking::Release),
            _ => {}
        }
    }
}

/// Closes the slots for which no machine is on its way any more, the newest first.
fn close_unanswered(census: &Census<'_>, out: &mut Agenda) {
    let state = census.state;
    let mut coming: Vec<u32> =
        census.groups.iter().map(|group| group.upcoming - group.unordered).collect();
    for (&id, slot) in
        state.work.slots.iter().filter(|(_, slot)| slot.node.is_none() && slot.order.is_some())
    {
        let Some(group) = slot.group.as_ref().and_then(|group| census.group_index(group)) else {
            continue;
        };
        let outlived = slot.shadowed && {
            let wanted = slot.seats.is_empty()
                || slot.seats.iter().any(|seat| Occupant::of(state, id, seat).is_some());
            !wanted
                || out
                    .reached(slot.progressed + census.groups[group].provision_time(&state.settings))
        };
        if outlived || coming[group] == 0 {
            out.emit(Event::SlotClosed { slot: id, reason: SlotEnd::NoMachine {} });
        }
        coming[group] = coming[group].saturating_sub(1);
    }
}

/// Sees the cluster as the scheduler does, but for our holds and bindings.
struct Pinner<'a> {
    census: &'a Census<'a>,
    sandbox: Sandbox<'a>,
    bound: BTreeSet<&'a ObjectKey>,
}

impl<'a> Pinner<'a> {
    fn new(census: &'a Census<'a>, slots: &[(SlotId, &'a Slot, &NodeView<'_>)]) -> Self {
        let state = census.state;
        let seats = slots.iter().flat_map(|(_, slot, _)| &slot.seats).map(|seat| &*seat.pod);
        let mut sandbox = Sandbox::new(
            &state.cluster,
            census.nodes.iter().map(|view| released(view.node)),
            seats,
        );
        for waiting in state.cluster.unbound.values() {
            if let Some(host) = waiting.assumed.as_ref().and_then(|node| sandbox.find(node)) {
                let shape = sandbox.shape_of(&waiting.pod);
                sandbox.place(shape, host, 1);
            }
        }
        for (.., view) in slots.iter().filter(|(_, slot, _)| slot.group.is_some()) {
            if let Some(host) = sandbox.find(&view.node.name) {
                reserve_daemons(
                    state,
                    &mut sandbox,
                    host,
                    census.group_of(view).and_then(|group| group.template.as_deref()),
                );
            }
        }
        Self { census, sandbox, bound: BTreeSet::new() }
    }

    /// Moves one slot along, and returns whether its node is to be held.
    fn tend(&mut self, id: SlotId, slot: &'a Slot, view: &NodeView<'_>, out: &mut Agenda) -> bool {
        let (census, state, node) = (self.census, self.census.state, view.node);
        let Some(host) = self.sandbox.find(&node.name).filter(|_| self.is_viable(slot, view, out))
        else {
            out.emit(Event::SlotClosed { slot: id, reason: SlotEnd::NoMachine {} });
            return false;
        };
        let occupants: Vec<_> =
            slot.seats.iter().filter_map(|seat| Occupant::of(state, id, seat)).collect();
        let pinnable: Vec<_> = (occupants.iter())
            .filter(|occupant| {
                let shape = self.sandbox.shape_of(occupant.pod());
                !self.sandbox.shape(shape).needs_scheduler()
            })
            .collect();
        let steers = match slot.serves {
            None | Some(MoveKind::Interruption) => slot.group.is_some(),
            // A pod that we cannot bind would wait for the release, and the move for that pod.
            Some(kind) => {
                kind.is_steered()
                    && pinnable.len() == occupants.len()
                    && (slot.group.is_some() || purchases_are_ready(census, id.claim))
            }
        };
        // The scheduler already has these pods in hand, and binding beside it could overfill the node.
        let too_late =
            if node.marks.held { view.state.held_late.is_some() } else { node.is_open() };
        let pins =
            steers && is_pinning(state) && !slot.unpinned && !(too_late && slot.serves.is_none());
        if pins && is_schedulable(node, &state.settings) && self.is_held(view, out) {
            self.bind(&node.name, host, &pinnable, out);
        }
        // When watches lag, the scheduler's does too, so its time runs from when ours caught up.
        let lingers =
            node.marks.held && !out.reached(slot.progressed.max(view.state.pinned) + SCHEDULER_LAG);
        let end = (view.condition == Condition::Ready && !lingers)
            .then(|| self.end(id, slot, view, host, &occupants, out))
            .flatten();
        let ended = end.map(|reason| out.emit(Event::SlotClosed { slot: id, reason })).is_some();
        lingers || (pins && !ended && !pinnable.is_empty())
    }

    /// Whether the node may still take the slot's pods. One that never became ready is written off.
    fn is_viable(&self, slot: &Slot, view: &NodeView<'_>, out: &mut Agenda) -> bool {
        let (state, group) = (self.census.state, self.census.group_of(view));
        match view.condition {
            _ if self.census.is_draining(view.node) => false,
            Condition::Ready => true,
            Condition::Starting => !out.reached(
                view.state.born()
                    + startup_time(&state.settings, group.map(|group| &*group.state.group)),
            ),
            Condition::Unready
                if !view.stillborn
                    && state
                        .cluster
                        .pods_on(&view.node.name)
                        .iter()
                        .all(|pod| pod.is_resident()) =>
            {
                let timed_out = |group: &GroupId| Event::ScaleUpTimedOut {
                    group: group.clone(),
                    machines: vec![view.node.machine.clone()],
                    unnamed: 0,
                };
                slot.group.iter().for_each(|group| out.emit(timed_out(group)));
                false
            }
            _ => false,
        }
    }

    fn is_held(&self, view: &NodeView<'_>, out: &mut Agenda) -> bool {
        let notice = SCHEDULER_LAG.max(self.census.state.settings.node_delete_delay_after_taint);
        view.node.marks.held
            && view.node.cordoned
            && !matches!(view.state.marked, Some((Marking::Release, _)))
            && view.state.held_late.is_none_or(|at| out.reached(at + notice))
    }

    fn bind(
        &mut self,
        node: &NodeName,
        host: HostId,
        occupants: &[&Occupant<'a>],
        out: &mut Agenda,
    ) {
        let mut pods = vec![];
        for occupant in occupants {
            let Occupant::Waiting(waiting) = occupant else { continue };
            let is_free =
                matches!(waiting.pod.placement, Placement::Untried | Placement::Unschedulable)
                    && waiting.assumed.is_none();
            let shape = self.sandbox.shape_of(&waiting.pod);
            if is_free && self.sandbox.fits(shape, host) && self.bound.insert(&waiting.pod.key) {
                self.sandbox.place(shape, host, 1);
                pods.push(PodRef::from(&*waiting.pod));
            }
        }
        if !pods.is_empty() {
            out.emit(Action::Bind { node: node.clone(), pods });
        }
    }

    /// Why the slot of a ready node is over, if it is.
    fn end(
        &mut self,
        id: SlotId,
        slot: &Slot,
        view: &NodeView<'_>,
        host: HostId,
        occupants: &[Occupant<'a>],
        out: &mut Agenda,
    ) -> Option<SlotEnd> {
        if occupants.is_empty() {
            return Some(SlotEnd::Filled {});
        }
        let mut misfits = vec![];
        for occupant in occupants {
            if let Occupant::Waiting(waiting) = occupant
                && waiting.assumed.is_none()
                && !self.bound.contains(&waiting.pod.key)
            {
                let shape = self.sandbox.shape_of(&waiting.pod);
                misfits.extend(
                    self.sandbox.check(shape, host).err().map(|misfit| (&waiting.pod, misfit)),
                );
            }
        }
        // Labels, taints, devices and other pods may yet change, but the node will not grow.
        let too_small = |misfit: &Misfit| matches!(misfit, Misfit::Insufficient { resource } if !resource.contains('/'));
        let hopeless =
            misfits.len() == occupants.len() && misfits.iter().all(|(_, misfit)| too_small(misfit));
        let drains =
            || self.census.state.work.drains.values().filter(|drain| drain.claim == id.claim);
        let moving = drains().next().is_some();
        // A drain that can still give its node back must see that a successor is stranded.
        let is_watched = drains()
            .any(|drain| drain.stage < Stage::Removing && drain.kind != MoveKind::Interruption);
        if is_watched || (!hopeless && (moving || !out.reached(slot.progressed + PATIENCE))) {
            return None;
        }
        let unsteerable =
            self.census.group_of(view).is_some_and(|group| spans_zones(self.census, group));
        let blames_group = |(pod, misfit): &&(&std::sync::Arc<Pod>, Misfit)| match misfit {
            Misfit::Insufficient { .. } => !view.node.allocatable.holds(&pod.spec.requests),
            Misfit::Taint { .. }
            | Misfit::NodeLabel { .. }
            | Misfit::NodeAffinity {}
            | Misfit::VolumeTopology { .. } => true,
            Misfit::Spread { .. } | Misfit::PodAffinity { .. } | Misfit::AntiAffinity { .. } => {
                unsteerable
            }
            _ => false,
        };
        let pods: Vec<_> =
            misfits.iter().filter(blames_group).map(|(pod, _)| pod.key.clone()).collect();
        Some(if pods.is_empty() || slot.group.is_none() {
            SlotEnd::Expired {}
        } else {
            SlotEnd::DidNotHelp { pods }
        })
    }
}
