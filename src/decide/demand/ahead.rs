//! Room for the pods that a schedule or a forecast expects, as far as they have not come.

use std::{cmp::Reverse, collections::BTreeMap};

use plimsoll_event::WaitReason;
use plimsoll_model::{GIB, Placement, Pod, Resources, WorkloadRef};
use plimsoll_state::State;

use super::{
    Demand, Room, Source, Want, headroom,
    pods::{may_be_expected, would_ask},
};
use crate::{
    ahead::{self, forecasts, schedules, workloads},
    simulation::bulk,
};

pub fn demands(state: &State) -> Vec<Demand> {
    if !ahead::is_open(state) {
        return vec![];
    }
    let mut rooms = for_workloads(state);
    rooms.sort_by_key(|(_, room)| Reverse(bulk(&room.template.spec.requests)));
    rooms.extend(for_amounts(state, &rooms).map(|room| (Source::Schedule, room)));
    rooms.into_iter().map(|(source, room)| Demand { source, want: Want::Room(room) }).collect()
}

/// Schedules and forecasts of one workload speak of the same pods, so they do not add up.
fn for_workloads(state: &State) -> Vec<(Source, Room)> {
    let census = workloads::census(state);
    let mut missing = BTreeMap::<WorkloadRef, (u32, u32)>::new();
    for (schedule, _) in schedules::in_force(state) {
        let Some(workload) = schedule.workload_ref() else { continue };
        let present = census.get(&workload).map_or(0, |replicas| replicas.pods);
        let (scheduled, _) = missing.entry(workload).or_default();
        *scheduled = schedule.pods.saturating_sub(present).max(*scheduled);
    }
    for ((workload, _), (open, peak)) in &state.ahead.forecaster.open {
        if state.settings.policy.forecast.enabled
            && open.withheld.is_none()
            && state.now < open.forecast.until
        {
            let (_, forecast) = missing.entry(workload.clone()).or_default();
            *forecast = (open.pods - forecasts::came(open, *peak, &census)).max(*forecast);
        }
    }
    let mut rooms = vec![];
    for (workload, (scheduled, forecast)) in missing {
        let template = workloads::template(state, &workload);
        let Some(template) = template.filter(|pod| may_be_expected(state, pod)) else { continue };
        let beyond = forecast.saturating_sub(scheduled);
        for (source, count) in [(Source::Schedule, scheduled), (Source::Forecast, beyond)] {
            let count = u64::from(count).min(headroom::PIECES_MAX) as usize;
            if count > 0 {
                rooms.push((source, Room { template: template.clone(), count, spot: None }));
            }
        }
    }
    rooms
}

/// The largest amounts that schedules ask for, less what pods and the `other` rooms take.
fn for_amounts(state: &State, other: &[(Source, Room)]) -> Option<Room> {
    let mut wanted = Resources::default();
    for (schedule, _) in schedules::in_force(state) {
        wanted.cpu = wanted.cpu.max(i64::from(schedule.cpu_cores) * 1000);
        wanted.memory = wanted.memory.max(i64::from(schedule.memory_gb) * GIB);
    }
    if wanted == Resources::default() {
        return None;
    }
    let pods = state.cluster.pods.values().filter(|pod| takes_room(state, pod));
    pods.for_each(|pod| wanted -= &pod.spec.requests);
    for (_, room) in other {
        wanted.add_times(&room.template.spec.requests, -(room.count as i64));
    }
    let room = headroom::pieces(wanted.cpu.max(0), wanted.memory.max(0), false)?;
    Some(Room { spot: None, ..room })
}

/// A pod that will get no node must not use up the schedule.
fn takes_room(state: &State, pod: &Pod) -> bool {
    let gets_none = || {
        let reason = state.cluster.unbound.get(&pod.key).and_then(|w| w.reason.as_deref());
        pod.placement == Placement::Gated
            || !would_ask(state, pod)
            || matches!(reason, Some(WaitReason::NoGroup { .. } | WaitReason::Unplaceable(_)))
    };
    !pod.is_node_local()
        && pod.deleting.is_none()
        && !state.settings.is_expendable(pod)
        && (pod.node().is_some() || !gets_none())
}
