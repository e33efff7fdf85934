//! The waiting pods that a hold may keep from a node which the scheduler would give them.

use std::collections::BTreeMap;

use plimsoll_event::WaitReason;
use plimsoll_fit::{ClusterSnapshot, NodeIndex, PodClassId};
use plimsoll_model::{NOT_READY_TAINT, Placement, Taint};
use plimsoll_state::Unbound;
use rustc_hash::FxHashMap;

use crate::{ClusterStatus, simulation::planned_pod::PlannedPodStatus, status::is_schedulable};

/// What has been set aside for a waiting pod.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Room {
    None,
    Booting,
    /// On a node that can take pods now.
    Open,
}

/// Why a hold should give way, from the weakest claim to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// A pod with no room of its own fits beside the planned ones.
    Spare,
    /// A pod of higher priority fits in their place, and its own machine is still booting.
    OutranksForNow,
    /// Such a pod has no room of its own.
    Outranks,
}

#[derive(Default)]
pub struct Rivals<'a>(BTreeMap<(PodClassId, Room), Vec<&'a Unbound>>);

impl<'a> Rivals<'a> {
    pub fn new(status: &ClusterStatus<'a>, snapshot: &mut ClusterSnapshot<'_>) -> Self {
        let state = status.state;
        let mut rooms = FxHashMap::default();
        for (&id, reservation) in &state.work.reservations {
            let node = reservation.node.as_ref().and_then(|node| status.node(node));
            let is_open = node.is_some_and(|view| is_schedulable(view.node, &state.settings));
            let room = if is_open { Room::Open } else { Room::Booting };
            let planned = PlannedPodStatus::all(state, id, reservation);
            rooms.extend(planned.map(|planned| (&planned.pod().key, room)));
        }
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (key, waiting) in &state.cluster.unbound {
            let pod = &waiting.pod;
            if pod.placement == Placement::Unschedulable
                && pod.deleting.is_none()
                && waiting.assumed.is_none()
                && !pod.is_node_local()
                && !state.settings.is_expendable(pod)
                && !matches!(waiting.reason.as_deref(), Some(WaitReason::SchedulerRefuses { .. }))
            {
                let room = rooms.get(key).copied().unwrap_or(Room::None);
                all.entry((snapshot.class_of(pod), room)).or_default().push(waiting);
            }
        }
        Self(all)
    }

    /// Whether any waiting pod could use the host as it is now. A node that is not Ready counts as
    /// having the taint for that, which may lag behind.
    pub fn any_fits(&self, snapshot: &ClusterSnapshot<'_>, host: NodeIndex) -> bool {
        let not_ready = Taint::no_schedule(NOT_READY_TAINT, "");
        self.0.keys().any(|&(class, _)| {
            (snapshot.node(host).ready || snapshot.class(class).spec().tolerates(&not_ready))
                && snapshot.fits(class, host)
        })
    }

    /// The pods with no open room of their own that fit the host and outrank one of the `planned`.
    /// `None` if one of them is not ours to bind.
    pub fn outranking(
        &self,
        snapshot: &ClusterSnapshot<'_>,
        host: NodeIndex,
        planned: &[PodClassId],
    ) -> Option<Vec<&'a Unbound>> {
        let lowest = planned.iter().map(|&class| snapshot.class(class).spec().priority).min()?;
        let mut pods = vec![];
        for (&(id, room), waiting) in &self.0 {
            let class = snapshot.class(id);
            if room != Room::Open && class.spec().priority > lowest && snapshot.fits(id, host) {
                if class.needs_scheduler() {
                    return None;
                }
                pods.extend(waiting);
            }
        }

        Some(pods)
    }

    /// The strongest claim on a host that is held for the `planned` pods.
    pub fn claim(
        &self,
        snapshot: &mut ClusterSnapshot<'_>,
        host: NodeIndex,
        planned: &[PodClassId],
    ) -> Option<Claim> {
        let priority = |class: PodClassId| snapshot.class(class).spec().priority;
        let lowest = planned.iter().map(|&class| priority(class)).min().unwrap_or(i32::MAX);
        let fitting: Vec<_> = (self.0.keys())
            .map(|&(class, room)| (class, room, priority(class) > lowest))
            .filter(|&(_, room, outranks)| {
                room == Room::None || (outranks && room == Room::Booting)
            })
            .filter(|&(class, ..)| snapshot.fits(class, host))
            .collect();
        if fitting.is_empty() {
            return None;
        }
        planned.iter().for_each(|&class| snapshot.place(class, host, 1));
        let claims = fitting.into_iter().filter_map(|(class, room, outranks)| {
            match (snapshot.fits(class, host), room) {
                (true, Room::None) => Some(Claim::Spare),
                (false, Room::None) if outranks => Some(Claim::Outranks),
                (false, Room::Booting) => Some(Claim::OutranksForNow),
                _ => None,
            }
        });
        let strongest = claims.max();
        planned.iter().for_each(|&class| snapshot.place(class, host, -1));
        strongest
    }
}
