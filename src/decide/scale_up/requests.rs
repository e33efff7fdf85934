//! Takes each ProvisioningRequest from new to booked, or to a miss.
//!
//! An order is never tracked machine by machine. Each look places the request's pods on what exists
//! and is on its way, and whatever lacks room is ordered whole or not at all. So a failed machine, a
//! refused call and a crash all lead to the same step. After a miss the request holds no room, and
//! the evictor gives back the machines that did come.

use std::sync::Arc;

use plimsoll_event::{Event, Purpose, RequestMiss, RequestProgress, RequestStage, WaitReason};
use plimsoll_model::{CapacitySpec, Span, Timestamp};
use plimsoll_state::{State, Unbound};

use super::{
    options::ExpansionOptions,
    order,
    plan::ScaleUpPlan,
    rehearsal::{self, Landing},
    stopped_by,
};
use crate::{
    ClusterStatus, Condition, Output, View,
    demand::{
        Room,
        requests::{self, BOOKING, Request},
    },
    simulation::{SchedulingSimulation, booking::Booking},
    status::template::falls_short,
};

const LIFETIME: Span = Span::minutes(7 * 24 * 60);
/// Some versions of Kueue create a request before its PodTemplates.
const TEMPLATE_WAIT: Span = Span::minutes(2);
/// The most orders of one attempt: the first, and those that make up for its failed machines.
const ORDERS_MAX: u32 = 4;
/// The most attempts that begin in one look. Their records lead to the next look.
const ATTEMPTS_MAX: usize = 16;

/// Advances the requests that hold room. They come before all other demand, since they would take
/// whatever was bought for that. Returns whether other plans can follow in this look.
pub fn advance_holding(view: &View, out: &mut Output) -> bool {
    let due = due(view, true, out);
    if due.is_empty() {
        return true;
    }
    let mut simulation = SchedulingSimulation::new(view.status(), []);
    simulation.open.append(&mut simulation.held);
    let bookings = simulation.place_bookings();
    due.iter().all(|(request, _)| {
        let booking = bookings.get(request.key);
        booking.is_none_or(|booking| advance(request, booking, &simulation, out))
            && !out.has_proposal()
    })
}

/// Tries the requests that hold no room yet, after the pending pods in `asking`.
pub fn try_others(view: &View, asking: &[&Unbound], out: &mut Output) {
    let due = due(view, false, out);
    // A second plan would count on the same room and limits as the first.
    if due.is_empty() || out.has_proposal() {
        return;
    }
    let mut simulation = SchedulingSimulation::new(view.status(), []);
    simulation.open.append(&mut simulation.held);
    simulation.place_bookings();
    let mut pending = simulation.pod_groups(asking.iter().map(|waiting| &waiting.pod));
    simulation.place_all(&mut pending, &mut vec![]);
    for (request, rooms) in due.into_iter().take(ATTEMPTS_MAX) {
        let mut trial = simulation.clone();
        let booking = trial.book(&request, rooms);
        if advance(&request, &booking, &trial, out) {
            simulation = trial;
        }
        if out.has_proposal() {
            return;
        }
    }
}

/// The requests whose pods are to be placed now, of those that hold room or of the others.
fn due<'a>(view: &'a View, holding: bool, out: &mut Output) -> Vec<(Request<'a>, Vec<Room>)> {
    let state = &**view.state();
    let all = requests::all(state).into_iter().filter(|one| one.holds_room(state) == holding);
    let with_rooms = |request| due_rooms(state, &request, out).map(|rooms| (request, rooms));
    let due: Vec<_> = all.filter_map(with_rooms).collect();
    if due.is_empty() || view.status().outage().is_some() {
        return vec![];
    }
    let settling = view.status().nodes.iter().filter_map(|view| view.settling_until);
    settling.for_each(|at| out.requeue_at(at));
    due
}

/// The room to look for now. `None` if the request waits or has ended, which time alone decides.
fn due_rooms(state: &State, request: &Request<'_>, out: &mut Output) -> Option<Vec<Room>> {
    use RequestStage::*;
    // A manifest that `plan` reads has no creation time.
    let created = request.object.created;
    let stage = match (&request.progress.stage, request.rooms(state)) {
        (BookingExpired {} | Failed { .. }, _) => return None,
        (Booked { until }, _) if out.due_or_requeue(*until) => BookingExpired {},
        (Booked { .. }, Ok(rooms)) if request.has_new_consumers(&rooms) => {
            let unused = rooms.iter().map(|room| room.count as u32).collect();
            record(
                request,
                RequestProgress { unused, ..RequestProgress::clone(&request.progress) },
                out,
            );
            return None;
        }
        (Booked { .. }, rooms) => return rooms.ok().filter(|_| request.is_atomic()),
        _ if created > Timestamp::default() && out.due_or_requeue(created + LIFETIME) => {
            Failed { reason: RequestMiss::Expired {} }
        }
        (Missed { reason: RequestMiss::NoMachines { reason, .. }, .. }, Ok(rooms))
            if matches!(**reason, WaitReason::Paused { .. }) && state.full_pause().is_none() =>
        {
            return Some(rooms);
        }
        (Missed { until, .. }, _) if !out.due_or_requeue(*until) => return None,
        (_, Ok(rooms)) => return Some(rooms),
        // The template may well exist.
        (Incomplete { .. }, _) if state.cluster.rights.cannot_read_pod_templates => return None,
        (Incomplete { until, .. }, _) if !out.due_or_requeue(*until) => return None,
        (New {} | Ordered {} | Missed { .. }, Err(RequestMiss::NoTemplate { template })) => {
            Incomplete { template, until: state.now + TEMPLATE_WAIT }
        }
        (_, Err(reason)) => Failed { reason },
    };
    let misses = request.progress.misses;
    record(request, RequestProgress { stage, misses, ..Default::default() }, out);
    None
}

/// Returns whether the request goes on holding the room that it has in the simulation.
fn advance(
    request: &Request<'_>,
    booking: &Booking,
    simulation: &SchedulingSimulation<'_>,
    out: &mut Output,
) -> bool {
    let status = simulation.status;
    let mut next = RequestProgress::clone(&request.progress);
    let is_booked = matches!(next.stage, RequestStage::Booked { .. });
    let is_ready =
        booking.unmet.is_empty() && booking.placed.iter().all(|p| status.is_ready(p.host));
    if !booking.unmet.is_empty() {
        match order_the_rest(request, booking, simulation, &mut next, out) {
            Ok(true) => {}
            Ok(false) => return true,
            // Its pods may be starting by now, so a booking is never taken back.
            Err(_) if is_booked => {
                out.requeue_after_backoffs(status.state);
                return true;
            }
            Err(reason) => {
                record(request, missed(status, request, reason), out);
                return false;
            }
        }
    }
    if !is_booked {
        let until = status.state.now + BOOKING;
        next.stage =
            if is_ready { RequestStage::Booked { until } } else { RequestStage::Ordered {} };
    }
    if next != *request.progress {
        record(request, next, out);
    }
    true
}

/// Returns whether it has proposed the machines. If not, it waits for a group or for its new nodes.
fn order_the_rest(
    request: &Request<'_>,
    booking: &Booking,
    simulation: &SchedulingSimulation<'_>,
    next: &mut RequestProgress,
    out: &mut Output,
) -> Result<bool, RequestMiss> {
    let status = simulation.status;
    let left = &booking.unmet[0].pods;
    let (template, pods) = (left[0].key.name.clone(), left.len() as u32);
    if !request.is_atomic() {
        return Err(RequestMiss::NoRoom { template, pods });
    }
    if let Some(reason) = stopped_by(status).map(Box::new) {
        return Err(RequestMiss::NoMachines { template, pods, reason });
    }
    if next.orders > 0 && awaits_start_up(status, out) {
        return Ok(false);
    }
    if next.orders >= ORDERS_MAX {
        return Err(RequestMiss::FellShort { orders: next.orders });
    }
    let options = ExpansionOptions::new(status);
    let wanted = ScaleUpPlan::new(simulation.clone(), options, booking.unmet.clone());
    // The first attempt hopes for the best. Later ones must not buy the same machines in vain again.
    let landing = if next.misses == 0 { Landing::Packed } else { Landing::Spread };
    let orders = ORDERS_MAX - next.orders;
    let wanted = match rehearsal::avoid_contested(&wanted, &booking.rooms, orders, landing) {
        Ok(narrowed) => narrowed,
        Err(pod) if next.orders == 0 => return Err(RequestMiss::Contested { pod }),
        Err(_) => wanted,
    };
    let Some(placed) = order::propose_whole(wanted, request.key, out)? else { return Ok(false) };
    next.orders += 1;
    next.layout = booking.layout(&placed);
    Ok(true)
}

/// Whether a node that a request bought may yet lose a start-up taint, or gain a label. Giving it
/// back now would only have the next attempt buy another like it.
fn awaits_start_up(status: &ClusterStatus<'_>, out: &mut Output) -> bool {
    status.nodes.iter().any(|view| {
        let promised = status.group_of(view).and_then(|group| group.state.group.template.as_ref());
        matches!(view.state.bought, Some((_, Purpose::Request)))
            && view.condition == Condition::Ready
            && !view.state.was_used
            && promised.is_some_and(|own| falls_short(view.state, own, &status.state.settings))
            && !out.due_or_requeue(status.startup_deadline(view))
    })
}

fn missed(
    status: &ClusterStatus<'_>,
    request: &Request<'_>,
    reason: RequestMiss,
) -> RequestProgress {
    let settings = &status.state.settings;
    let misses = request.progress.misses;
    let wait = settings.provisioning_request_initial_backoff_time.times(1 << misses.min(20));
    // A wait of nothing would have the estimator spin.
    let wait = wait.min(settings.provisioning_request_max_backoff_time).max(Span::secs(1));
    let stage = match &request.object.spec {
        CapacitySpec::Request(spec) if spec.no_retry && !request.is_atomic() => {
            RequestStage::Failed { reason }
        }
        _ => RequestStage::Missed { reason, until: status.state.now + wait },
    };
    RequestProgress { stage, misses: misses.saturating_add(1), ..Default::default() }
}

fn record(request: &Request<'_>, progress: RequestProgress, out: &mut Output) {
    out.emit(Event::RequestAdvanced {
        request: request.key.clone(),
        uid: request.object.uid.clone(),
        progress: Arc::new(progress),
    });
}
