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
    pub claims: OrdMap<Seq, Request>,
    /// When a claim was last refused, so that it is not made again at once.
    pub refused: Option<Timestamp>,
    pub slots: OrdMap<SlotId, Arc<Slot>>,
    pub drains: OrdMap<NodeName, Arc<Drain>>,
    /// Groups that are granted and not yet seen, by name.
    pub creations: OrdMap<Text, Creation>,
    /// The seats that each owner's next new pods take.
    pub vacated: OrdMap<(Text, OwnerRef), Vec<(SlotId, usize)>>,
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
pub enum Request {
    Plan(Arc<Plan>),
    Move(Arc<Move>),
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
pub struct Slot {
    /// The group that its machine is bought from. `None` for room on a node that was there.
    pub group: Option<GroupId>,
    pub purpose: Purpose,
    /// The kind of move that it serves. `None` for a scale-up.
    pub serves: Option<MoveKind>,
    /// The intent that ordered its machine.
    pub order: Option<Seq>,
    pub node: Option<NodeName>,
    pub seats: Vec<Seat>,
    /// When it last came closer to its end.
    pub progressed: Timestamp,
    /// A hold or a binding failed, so its pods are left to the scheduler.
    pub unpinned: bool,
    /// Its machine was ordered in a dry run, and so only seems to be on its way.
    pub shadowed: bool,
    /// Its machine makes up for headroom that a move may have taken.
    #[serde(default)]
    pub makes_up: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seat {
    /// The pod as it was planned for.
    pub pod: Arc<Pod>,
    /// The pod that takes the seat: that one itself or, in a move, its successor once there is one.
    pub occupant: Option<ObjectKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drain {
    /// The move that it is part of.
    pub claim: Seq,
    pub kind: MoveKind,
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
    pub fn slots_of(&self, claim: Seq) -> impl Iterator<Item = (&SlotId, &Arc<Slot>)> {
        self.slots.range(SlotId { claim, index: 0 }..=SlotId { claim, index: u32::MAX })
    }

    pub(super) fn slot_mut(&mut self, id: &SlotId) -> Option<&mut Slot> {
        self.slots.get_mut(id).map(Arc::make_mut)
    }

    pub(super) fn drain_mut(&mut self, node: &NodeName) -> Option<&mut Drain> {
        self.drains.get_mut(node).map(Arc::make_mut)
    }

    pub(super) fn update_slots(
        &mut self,
        wanted: impl Fn(&SlotId, &Slot) -> bool,
        change: impl Fn(&mut Slot),
    ) {
        for (id, _) in self.slots.clone().iter().filter(|(id, slot)| wanted(id, slot)) {
            self.slot_mut(id).map(&change);
        }
    }

    pub(super) fn drop_slots(&mut self, unwanted: impl Fn(&SlotId, &Slot) -> bool) {
        for (id, _) in self.slots.clone().iter().filter(|(id, slot)| unwanted(id, slot)) {
            self.drop_slot(id);
        }
    }

    /// A move cannot go on without the room that its remaining pods were given.
    pub(super) fn drop_slot(&mut self, id: &SlotId) -> Option<Arc<Slot>> {
        let slot = self.slots.remove(id)?;
        let unmoved = slot.seats.iter().filter(|seat| seat.occupant.is_none());
        for seat in unmoved.filter(|_| slot.serves != Some(MoveKind::Interruption)) {
            let Some(drain) = seat.pod.node().and_then(|node| self.drain_mut(node)) else {
                continue;
            };
            let evicted = drain
                .evictions
                .get(&seat.pod.uid)
                .is_some_and(|e| e.status == EvictionStatus::Accepted);
            if drain.claim == id.claim && drain.stage < Stage::Drained && !evicted {
                drain.failure.get_or_insert(AbandonReason::RoomLost {});
            }
        }
        if self.slots.is_empty() {
            self.vacated.clear();
        }
        Some(slot)
    }

    /// Offers the seat of a pod that is leaving to its successor.
    pub(super) fn vacate(&mut self, claim: Seq, uid: &Uid, rolled: Option<&ObjectKey>) {
        let found = self.slots_of(claim).find_map(|(id, slot)| {
            let index = slot
                .seats
                .iter()
                .position(|seat| seat.pod.uid == *uid && seat.occupant.is_none())?;
            let pod = &slot.seats[index].pod;
            let owner =
                rolled.map(|deployment| any_revision(&deployment.name)).or(pod.owner.clone())?;
            Some(((pod.key.namespace.clone(), owner), (*id, index)))
        });
        if let Some((owner, seat)) = found {
            let seats = self.vacated.entry(owner).or_default();
            if !seats.contains(&seat) {
                seats.push(seat);
            }
        }
    }

    /// Gives a new pod the first seat that one of its siblings has left.
    pub(super) fn seat_successor(&mut self, pod: &Pod, now: Timestamp) {
        let Some(owner) = pod.owner.as_ref().filter(|_| !self.vacated.is_empty()) else { return };
        // A Deployment names its ReplicaSets after itself, with a hash.
        let deployment = owner.name.rsplit_once('-').map(|(name, _)| any_revision(name));
        let mut owners = [owner.clone()]
            .into_iter()
            .chain(deployment)
            .map(|owner| (pod.key.namespace.clone(), owner));
        let Some(owner) = owners.find(|owner| self.vacated.contains_key(owner)) else { return };
        let Some(mut seats) = self.vacated.remove(&owner) else { return };
        seats.retain(|(id, _)| self.slots.contains_key(id));
        if !seats.is_empty() {
            let (id, index) = seats.remove(0);
            if let Some(slot) = self.slot_mut(&id)
                && let Some(seat) = slot.seats.get_mut(index)
            {
                seat.occupant = Some(pod.key.clone());
                slot.progressed = now;
            }
        }
        if !seats.is_empty() {
            self.vacated.insert(owner, seats);
        }
    }
}

/// Stands for whichever ReplicaSet a Deployment makes next.
fn any_revision(deployment: &str) -> OwnerRef {
    OwnerRef { kind: OwnerKind::Custom, name: deployment.into() }
}
