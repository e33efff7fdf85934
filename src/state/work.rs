//! What the deciders have under way: claims, room set aside, drains and open intents.

use std::sync::Arc;

use imbl::OrdMap;
use plimsoll_event::*;
use plimsoll_model::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    /// Intents of the present leader that have no outcome yet. Its shells carry each out once.
    pub intents: OrdMap<Seq, Action>,
    /// Claims that await the nodegroup manager.
    #[serde(rename = "claims")]
    pub proposals: OrdMap<Seq, Proposal>,
    /// When a claim was last refused, so that it is not made again at once.
    pub refused: Option<Timestamp>,
    #[serde(rename = "slots")]
    pub reservations: OrdMap<ReservationId, Arc<Reservation>>,
    pub drains: OrdMap<NodeName, Arc<Drain>>,
    /// Groups that are granted and not yet seen, by name.
    pub creations: OrdMap<Text, Creation>,
    /// The seats that each owner's next new pods take.
    pub vacated: OrdMap<(Text, OwnerRef), Vec<(ReservationId, usize)>>,
    /// When compaction last made a pass, and whether that proposed a move.
    pub compacted: Option<Timestamp>,
    pub compacting: bool,
    /// What it last suggested in its dry run.
    pub suggested: Vec<NodeName>,
    /// Groups whose machines a move of the evictor's did not work out with: when, and how often.
    pub missed: OrdMap<GroupId, (Timestamp, u32)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proposal {
    Plan(Arc<Plan>),
    #[serde(rename = "move")]
    Disruption(Arc<Disruption>),
    Group(Arc<GroupSpec>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Creation {
    pub spec: Arc<GroupSpec>,
    /// When it was asked of the cloud.
    pub asked: Option<Timestamp>,
}

/// Room on one node, perhaps one that is still to come, that is set aside for certain pods.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    /// The group that its machine is bought from. `None` for room on a node that was there.
    pub group: Option<GroupId>,
    pub purpose: Purpose,
    /// The kind of move that it serves. `None` for a scale-up.
    pub serves: Option<DisruptionReason>,
    /// The intent that ordered its machine.
    pub order: Option<Seq>,
    pub node: Option<NodeName>,
    #[serde(rename = "seats")]
    pub planned_pods: Vec<PlannedPod>,
    /// When it last came closer to its end.
    pub progressed: Timestamp,
    /// A hold or a binding failed, so its pods are left to the scheduler.
    pub unpinned: bool,
    /// Its machine was ordered in a dry run, and so only seems to be on its way.
    #[serde(rename = "shadowed")]
    pub dry_run: bool,
    /// Its machine makes up for headroom that a move may have taken.
    #[serde(default)]
    pub makes_up: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedPod {
    /// The pod as it was planned for.
    pub pod: Arc<Pod>,
    /// The pod that takes the seat: that one itself or, in a move, its successor once there is one.
    #[serde(rename = "occupant")]
    pub taken_by: Option<ObjectKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drain {
    /// The move that it is part of.
    #[serde(rename = "claim")]
    pub proposal: Seq,
    pub kind: DisruptionReason,
    pub group: GroupId,
    pub machine: MachineId,
    pub stage: Stage,
    /// When the stage began or, while evicting, when an eviction was last accepted.
    pub progressed: Timestamp,
    /// The pods that were on the node when the move was granted, and that it provides for.
    pub planned: Vec<Uid>,
    /// Its DaemonSets' pods at that time. Those made to replace them are not evicted in turn.
    pub daemons: Vec<Uid>,
    pub evictions: OrdMap<Uid, Eviction>,
    pub inspection: Option<Inspection>,
    /// Why it cannot go on.
    pub failure: Option<AbandonReason>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// For the room that its pods need, and then for its taint.
    Waiting,
    Tainted,
    Evicting,
    Drained,
    /// The cloud has been asked to remove the machine.
    Removing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Eviction {
    pub at: Timestamp,
    pub status: EvictionStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvictionStatus {
    Asked,
    Accepted,
    Refused(Text),
}

/// A node and its pods, as read past every cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspection {
    /// When the read was asked for: it is no older than this.
    pub asked: Timestamp,
    /// `None` until the answer has come.
    pub found: Option<Found>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub node: Option<Arc<Node>>,
    pub pods: Vec<Arc<Pod>>,
}

impl Work {
    /// The slots of one claim.
    pub fn reservations_of(
        &self,
        proposal: Seq,
    ) -> impl Iterator<Item = (&ReservationId, &Arc<Reservation>)> {
        self.reservations.range(
            ReservationId { proposal, index: 0 }..=ReservationId { proposal, index: u32::MAX },
        )
    }

    pub(super) fn reservation_mut(&mut self, id: &ReservationId) -> Option<&mut Reservation> {
        self.reservations.get_mut(id).map(Arc::make_mut)
    }

    pub(super) fn drain_mut(&mut self, node: &NodeName) -> Option<&mut Drain> {
        self.drains.get_mut(node).map(Arc::make_mut)
    }

    pub(super) fn update_reservations(
        &mut self,
        wanted: impl Fn(&ReservationId, &Reservation) -> bool,
        change: impl Fn(&mut Reservation),
    ) {
        for (id, _) in
            self.reservations.clone().iter().filter(|(id, reservation)| wanted(id, reservation))
        {
            self.reservation_mut(id).map(&change);
        }
    }

    pub(super) fn drop_reservations(
        &mut self,
        unwanted: impl Fn(&ReservationId, &Reservation) -> bool,
    ) {
        for (id, _) in
            self.reservations.clone().iter().filter(|(id, reservation)| unwanted(id, reservation))
        {
            self.drop_reservation(id);
        }
    }

    /// A move cannot go on without the room that its remaining pods were given.
    pub(super) fn drop_reservation(&mut self, id: &ReservationId) -> Option<Arc<Reservation>> {
        let reservation = self.reservations.remove(id)?;
        let unmoved = reservation.planned_pods.iter().filter(|planned| planned.taken_by.is_none());
        for planned in
            unmoved.filter(|_| reservation.serves != Some(DisruptionReason::Interruption))
        {
            let Some(drain) = planned.pod.node().and_then(|node| self.drain_mut(node)) else {
                continue;
            };
            let evicted = drain
                .evictions
                .get(&planned.pod.uid)
                .is_some_and(|e| e.status == EvictionStatus::Accepted);
            if drain.proposal == id.proposal && drain.stage < Stage::Drained && !evicted {
                drain.failure.get_or_insert(AbandonReason::RoomLost {});
            }
        }
        if self.reservations.is_empty() {
            self.vacated.clear();
        }
        Some(reservation)
    }

    /// Offers the seat of a pod that is leaving to its successor.
    pub(super) fn vacate(&mut self, proposal: Seq, uid: &Uid, rolled: Option<&ObjectKey>) {
        let found = self.reservations_of(proposal).find_map(|(id, reservation)| {
            let index = reservation
                .planned_pods
                .iter()
                .position(|planned| planned.pod.uid == *uid && planned.taken_by.is_none())?;
            let pod = &reservation.planned_pods[index].pod;
            let owner =
                rolled.map(|deployment| any_revision(&deployment.name)).or(pod.owner.clone())?;
            Some(((pod.key.namespace.clone(), owner), (*id, index)))
        });
        if let Some((owner, planned)) = found {
            let planned_pods = self.vacated.entry(owner).or_default();
            if !planned_pods.contains(&planned) {
                planned_pods.push(planned);
            }
        }
    }

    /// Gives a new pod the first seat that one of its siblings has left.
    pub(super) fn assign_successor(&mut self, pod: &Pod, now: Timestamp) {
        let Some(owner) = pod.owner.as_ref().filter(|_| !self.vacated.is_empty()) else { return };
        // A Deployment names its ReplicaSets after itself, with a hash.
        let deployment = owner.name.rsplit_once('-').map(|(name, _)| any_revision(name));
        let mut owners = [owner.clone()]
            .into_iter()
            .chain(deployment)
            .map(|owner| (pod.key.namespace.clone(), owner));
        let Some(owner) = owners.find(|owner| self.vacated.contains_key(owner)) else { return };
        let Some(mut planned_pods) = self.vacated.remove(&owner) else { return };
        planned_pods.retain(|(id, _)| self.reservations.contains_key(id));
        if !planned_pods.is_empty() {
            let (id, index) = planned_pods.remove(0);
            if let Some(reservation) = self.reservation_mut(&id)
                && let Some(planned) = reservation.planned_pods.get_mut(index)
            {
                planned.taken_by = Some(pod.key.clone());
                reservation.progressed = now;
            }
        }
        if !planned_pods.is_empty() {
            self.vacated.insert(owner, planned_pods);
        }
    }
}

/// Stands for whichever ReplicaSet a Deployment makes next.
fn any_revision(deployment: &str) -> OwnerRef {
    OwnerRef { kind: OwnerKind::Custom, name: deployment.into() }
}
