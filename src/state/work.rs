//! What the deciders have under way.

use std::sync::Arc;

use imbl::OrdMap;
use plimsoll_event::{
    Action, Disruption, DisruptionReason, KeepReason, Overtaking, Plan, ReservationId,
};
use plimsoll_model::{GroupSpec, NodeName, OwnerRef, Resources, Seq, Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Capacity, Drain, Reservation};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    /// Intents of the present leader that have no outcome yet. Its actors carry each out once.
    pub intents: OrdMap<Seq, Action>,
    /// Proposals that await the nodegroup manager.
    #[serde(rename = "claims")]
    pub proposals: OrdMap<Seq, Proposal>,
    /// When a proposal was last refused, so that it is not made again at once.
    pub refused: Option<Timestamp>,
    /// Decisions that had no effect, until the nodegroup manager has journalled that.
    pub overtaken: OrdMap<Seq, Overtaking>,
    #[serde(rename = "slots")]
    pub reservations: OrdMap<ReservationId, Arc<Reservation>>,
    pub drains: OrdMap<NodeName, Arc<Drain>>,
    /// Groups that are granted and not yet seen, by name.
    pub creations: OrdMap<Text, Creation>,
    /// For each owner with evicted pods, the planned places that its next new pods take.
    pub vacated: OrdMap<(Text, OwnerRef), Vec<(ReservationId, usize)>>,
    pub capacity: Capacity,
    /// Why a disruption method looks at no node.
    pub methods_held: OrdMap<DisruptionReason, KeepReason>,
    pub last_consolidation: Option<ConsolidationPass>,
    /// The nodes that consolidation last suggested in its dry run.
    pub suggested: Vec<NodeName>,
    pub steering: SteeringPass,
    /// The last few totals of what pods request, oldest first.
    pub samples: imbl::Vector<(Timestamp, Resources)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SteeringPass {
    pub at: Timestamp,
    /// In the order of their names.
    pub avoided: Arc<[NodeName]>,
    pub is_active: bool,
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ConsolidationPass {
    pub seq: Seq,
    pub at: Timestamp,
    pub proposed: bool,
    /// Unless something changes, no pass before this time can find more.
    pub until: Option<Timestamp>,
}
