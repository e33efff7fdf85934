//! Standing buffers of spare capacity.

use std::sync::Arc;

use plimsoll_config::{Headroom, Settings};
use plimsoll_model::{GIB, Pod, PodSpec, Resources, Toleration};

use super::{Demand, Room, Source, Want};
use crate::{ClusterStatus, spot::SPOT_KEY};

/// A buffer is cut into equal pieces no larger than this, so that crumbs of room do not count.
const PIECE_MILLICORES: u64 = 1000;
const PIECE_BYTES: u64 = 4 * GIB as u64;
pub const PIECES_MAX: u64 = 100_000;

/// Each buffer that is on, and whether it is of spot capacity.
fn buffers(settings: &Settings) -> impl Iterator<Item = (bool, &Headroom)> {
    let policy = &settings.policy.unschedulable_pods;
    [(false, &policy.headroom), (true, &policy.headroom_spot)].into_iter().filter(|(_, buffer)| {
        buffer.enabled && (buffer.cpu_percentage > 0 || buffer.memory_percentage > 0)
    })
}

pub fn is_on(settings: &Settings) -> bool {
    buffers(settings).next().is_some()
}

pub fn demands(status: &ClusterStatus<'_>) -> Vec<Demand> {
    let rooms = buffers(&status.state.settings)
        .filter_map(|(spot, buffer)| room(&requested(status, spot), buffer, spot));
    rooms.map(|room| Demand { source: Source::Headroom, want: Want::Room(room) }).collect()
}

/// A buffer is a share of what pods request, not of capacity, so that it does not feed on itself.
fn requested(status: &ClusterStatus<'_>, spot: bool) -> Resources {
    let state = status.state;
    let mut requested = Resources::default();
    for view in status.nodes.iter().filter(|view| status.is_spot(view) == spot) {
        for pod in state.cluster.pods_on(&view.node.name) {
            if !pod.is_node_local() && pod.deleting.is_none() && !state.settings.is_expendable(pod)
            {
                requested += &pod.spec.requests;
            }
        }
    }
    requested
}

fn room(requested: &Resources, buffer: &Headroom, spot: bool) -> Option<Room> {
    let cpu = requested.cpu.saturating_mul(buffer.cpu_percentage.into()) / 100;
    let memory = requested.memory.saturating_mul(buffer.memory_percentage.into()) / 100;
    pieces(cpu, memory, spot)
}

/// Room for so many millicores and bytes.
pub fn pieces(cpu: i64, memory: i64, spot: bool) -> Option<Room> {
    let by_cpu = cpu.unsigned_abs().div_ceil(PIECE_MILLICORES);
    let by_memory = memory.unsigned_abs().div_ceil(PIECE_BYTES);
    let count = by_cpu.max(by_memory).min(PIECES_MAX) as i64;
    if count == 0 {
        return None;
    }
    let requests =
        Resources { cpu: cpu / count, memory: memory / count, pods: 1, ..Default::default() };
    let mut spec = PodSpec { requests, ..Default::default() };
    if spot {
        spec.tolerations.push(Toleration { key: SPOT_KEY.into(), ..Default::default() });
    }
    let template = Arc::new(Pod { spec: spec.into(), ..Default::default() });
    Some(Room { template, count: count as usize, spot: Some(spot) })
}
