//! Room that is set aside for named pods, from its grant to its end.
//!
//! ```text
//! granted ─► ordered ─► has its node ─► closed
//! ```
//!
//! Room on a node that is already there starts with its node. Any stage can end in a closing.

use std::sync::Arc;

use plimsoll_event::{
    Disruption, DisruptionReason, NewNode, Purpose, ReservationEnd, ReservationId, Terms,
};
use plimsoll_model::{GroupId, NodeName, ObjectKey, OwnerKind, OwnerRef, Pod, Seq, Timestamp, Uid};
use serde::{Deserialize, Serialize};

use crate::{NodeState, State, Work, drains::Step};

const BOOTS_KEPT: usize = 15;

/// Room on one node, perhaps one that is still to come. Every later plan starts from the
/// reservations, so that no pod is bought for twice and a drain's room is not given away.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    /// The group that its machine is bought from. `None` for room on a node that was there.
    pub group: Option<GroupId>,
    pub purpose: Purpose,
    /// The disruption that it serves. `None` for a scale-up.
    serves: Option<DisruptionReason>,
    /// That disruption's, except in a snapshot of logic 0.
    #[serde(default)]
    terms: Option<Terms>,
    /// The intent that ordered its machine.
    pub order: Option<Seq>,
    /// When that was.
    #[serde(default)]
    pub ordered: Option<Timestamp>,
    pub node: Option<NodeName>,
    #[serde(rename = "seats")]
    pub planned_pods: Vec<PlannedPod>,
    /// When it was granted or ordered, its node came or changed, or a pod was last bound or evicted.
    pub progressed: Timestamp,
    /// A hold or a binding failed, so its pods are left to the scheduler.
    pub unpinned: bool,
    /// Its machine was ordered in a dry run, and so only seems to be on its way.
    #[serde(rename = "shadowed")]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedPod {
    /// The pod as it was planned for.
    pub pod: Arc<Pod>,
    /// The pod that takes the place: that one itself or, in a disruption, its successor once there
    /// is one.
    #[serde(rename = "occupant")]
    pub taken_by: Option<ObjectKey>,
}

impl Reservation {
    /// The terms of the disruption that it serves. `None` for a scale-up.
    pub fn terms(&self) -> Option<Terms> {
        self.terms.or_else(|| self.serves.as_ref().map(Terms::implied_by))
    }

    /// Whether its machine is granted from this group, and not yet ordered.
    pub fn awaits_order(&self, group: &GroupId) -> bool {
        self.order.is_none() && self.group.as_ref() == Some(group)
    }
}

impl Work {
    pub fn reservations_of(
        &self,
        proposal: Seq,
    ) -> impl Iterator<Item = (&ReservationId, &Arc<Reservation>)> {
        let id = |index| ReservationId { proposal, index };
        self.reservations.range(id(0)..=id(u32::MAX))
    }

    fn reservation_mut(&mut self, id: &ReservationId) -> Option<&mut Reservation> {
        self.reservations.get_mut(id).map(Arc::make_mut)
    }

    /// Changes up to `most` of the wanted reservations, the oldest first.
    fn update_reservations(
        &mut self,
        wanted: impl Fn(&Reservation) -> bool,
        most: usize,
        change: impl Fn(&mut Reservation),
    ) {
        for (id, _) in self.reservations.clone().iter().filter(|(_, r)| wanted(r)).take(most) {
            if let Some(reservation) = self.reservation_mut(id) {
                change(reservation);
            }
        }
    }

    pub(crate) fn note_order(&mut self, intent: Seq, group: &GroupId, count: u32, now: Timestamp) {
        self.update_reservations(
            |reservation| reservation.awaits_order(group),
            count as usize,
            |reservation| {
                reservation.order = Some(intent);
                reservation.ordered = Some(now);
                reservation.progressed = now;
            },
        );
    }

    pub(crate) fn note_dry_run(&mut self, intent: Seq) {
        self.update_reservations(|r| r.order == Some(intent), usize::MAX, |r| r.dry_run = true);
    }

    pub(crate) fn note_progress(&mut self, node: &NodeName, now: Timestamp) {
        let is_there = |reservation: &Reservation| reservation.node.as_ref() == Some(node);
        self.update_reservations(is_there, usize::MAX, |r| r.progressed = now);
    }

    pub(crate) fn unpin(&mut self, node: &NodeName) {
        let is_there = |reservation: &Reservation| reservation.node.as_ref() == Some(node);
        self.update_reservations(is_there, usize::MAX, |r| r.unpinned = true);
    }

    /// Offers the planned place of a pod that is leaving to its successor.
    pub(crate) fn vacate(&mut self, proposal: Seq, uid: &Uid, rolled: Option<&ObjectKey>) {
        let found = self.reservations_of(proposal).find_map(|(id, reservation)| {
            let is_its =
                |planned: &PlannedPod| planned.pod.uid == *uid && planned.taken_by.is_none();
            let index = reservation.planned_pods.iter().position(is_its)?;
            let pod = &reservation.planned_pods[index].pod;
            let owner =
                rolled.map(|deployment| any_revision(&deployment.name)).or(pod.owner.clone())?;
            Some(((pod.key.namespace.clone(), owner), (*id, index)))
        });
        if let Some((owner, place)) = found {
            let places = self.vacated.entry(owner).or_default();
            if !places.contains(&place) {
                places.push(place);
            }
        }
    }

    /// Gives a new pod the first place that one of its siblings has left.
    pub(crate) fn assign_successor(&mut self, pod: &Pod, now: Timestamp) {
        if self.vacated.is_empty() {
            return;
        }
        let Some(owner) = &pod.owner else { return };
        // A Deployment names its ReplicaSets after itself, with a hash.
        let deployment = owner.name.rsplit_once('-').map(|(name, _)| any_revision(name));
        let owners = [owner.clone()].into_iter().chain(deployment);
        let mut owners = owners.map(|owner| (pod.key.namespace.clone(), owner));
        let Some(owner) = owners.find(|owner| self.vacated.contains_key(owner)) else { return };
        let Some(mut places) = self.vacated.remove(&owner) else { return };
        places.retain(|(id, _)| self.reservations.contains_key(id));
        if !places.is_empty() {
            let (id, index) = places.remove(0);
            if let Some(reservation) = self.reservation_mut(&id)
                && let Some(planned) = reservation.planned_pods.get_mut(index)
            {
                planned.taken_by = Some(pod.key.clone());
                reservation.progressed = now;
            }
        }
        if !places.is_empty() {
            self.vacated.insert(owner, places);
        }
    }
}

impl State {
    pub(crate) fn open_reservations(
        &mut self,
        proposal: Seq,
        new_nodes: &[NewNode],
        disruption: Option<&Disruption>,
    ) {
        let bought = new_nodes.iter().map(|new| (Some(&new.group), None, new.purpose, &new.pods));
        let transfers = disruption.iter().flat_map(|disruption| &disruption.transfers);
        let existing = transfers.map(|to| (None, Some(&to.node), Purpose::Pods, &to.pods));
        for (index, (group, node, purpose, pods)) in (0..).zip(bought.chain(existing)) {
            let plan_for = |pod: &Arc<Pod>| PlannedPod {
                pod: pod.clone(),
                taken_by: disruption.is_none().then(|| pod.key.clone()),
            };
            let pods = pods.iter().filter_map(|key| self.cluster.pods.get(key));
            let reservation = Reservation {
                group: group.cloned(),
                purpose,
                serves: disruption.map(|disruption| disruption.reason.clone()),
                terms: disruption.map(|disruption| disruption.terms),
                order: None,
                ordered: None,
                node: node.cloned(),
                planned_pods: pods.map(plan_for).collect(),
                progressed: self.now,
                unpinned: false,
                dry_run: false,
            };
            self.work.reservations.insert(ReservationId { proposal, index }, Arc::new(reservation));
        }
    }

    /// A group's new node answers the oldest of its orders that has none yet.
    pub(crate) fn assign_node(&mut self, group: &GroupId, entry: &NodeState) {
        let is_open = |reservation: &Reservation| {
            reservation.node.is_none()
                && reservation.group.as_ref() == Some(group)
                && reservation.order.is_some_and(|order| order < entry.seen)
        };
        let open = self.work.reservations.iter().find(|(_, reservation)| is_open(reservation));
        if entry.bought.is_none()
            && let Some(id) = open.map(|(id, _)| *id)
            && let Some(node) = self.cluster.node_mut(&entry.node.name)
            && let Some(reservation) = self.work.reservation_mut(&id)
        {
            node.bought = Some((id, reservation.purpose));
            reservation.node = Some(entry.node.name.clone());
            reservation.progressed = self.now;
        }
    }

    pub(crate) fn close_reservation(&mut self, id: &ReservationId, reason: &ReservationEnd) {
        match reason {
            // Every pod has its node, so no drain depends on the room any more.
            ReservationEnd::Filled {} => {
                self.work.reservations.remove(id).inspect(|filled| self.note_boot(filled));
            }
            _ => self.drop_reservation(id),
        }
    }

    /// A disruption's reservation also waits for its drain, and an earlier leader's for this one.
    fn note_boot(&mut self, filled: &Reservation) {
        if let Some(ordered) = filled.ordered.filter(|&at| at >= self.started)
            && filled.serves.is_none()
            && let Some(group) = filled.group.as_ref().and_then(|id| self.cloud.group_mut(id))
        {
            group.boots.push(self.now.since(ordered));
            group.boots.drain(..group.boots.len().saturating_sub(BOOTS_KEPT));
        }
    }

    pub(crate) fn drop_reservations(&mut self, unwanted: impl Fn(&Reservation) -> bool) {
        for (id, _) in self.work.reservations.clone().iter().filter(|(_, r)| unwanted(r)) {
            self.drop_reservation(id);
        }
    }

    fn drop_reservation(&mut self, id: &ReservationId) {
        let Some(reservation) = self.work.reservations.remove(id) else { return };
        for PlannedPod { pod, taken_by } in &reservation.planned_pods {
            if let (Some(source), None) = (pod.node(), taken_by) {
                self.step_drain(source, Step::RoomLost(id.proposal, &pod.uid));
            }
        }
        if self.work.reservations.is_empty() {
            self.work.vacated.clear();
        }
    }
}

/// Stands for whichever ReplicaSet a Deployment makes next.
fn any_revision(deployment: &str) -> OwnerRef {
    OwnerRef { kind: OwnerKind::Custom, name: deployment.into() }
}
