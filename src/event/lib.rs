//! What the journal holds: facts, decisions, intents and outcomes.
//!
//! Names and fields are public, so a Rust name that changes keeps its wire name by a `rename`. A new
//! field needs `#[serde(default)]`, so that old journals open.

mod action;
mod ahead;
mod cooldown;
mod disruption;
mod json;
mod nearness;
mod plan;
mod reason;
mod request;
mod subject;
mod wording;

use std::sync::Arc;

pub use action::*;
pub use ahead::*;
pub use cooldown::*;
pub use disruption::*;
pub use json::UnknownEvent;
pub use plan::*;
use plimsoll_config::{Change, Settings};
use plimsoll_model::*;
pub use reason::*;
pub use request::*;
use serde::{Deserialize, Serialize};
pub use subject::Subject;
pub use subject::{answered, subjects};

/// The version of the fold and the deciders. `replay --verify` recomputes only decisions that this
/// logic made, so it rises with any change that decides otherwise on the same records.
pub const LOGIC: u32 = 2;

/// An event at its place in the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seq: Seq,
    /// Never earlier than the record before.
    pub at: Timestamp,
    pub actor: Actor,
    /// Set on the output of a decider. Adjacent records with one basis are one decision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    pub event: Event,
}

/// Who decided, and the last record that it had read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Basis {
    pub decider: Decider,
    pub read: Seq,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Actor {
    /// The process itself: its start, its settings and its clock.
    Daemon,
    PodWatcher,
    Estimator,
    NodegroupManager,
    Evictor,
    BackoffTracker,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Decider {
    Backoff,
    Manager,
    Estimator,
    /// The evictor's periodic look at every node.
    #[serde(rename = "survey")]
    #[strum(serialize = "survey")]
    ScaleDownPlanner,
    /// The evictor's work on the drains that are under way.
    Drainer,
}

impl Decider {
    pub fn actor(self) -> Actor {
        match self {
            Self::Backoff => Actor::BackoffTracker,
            Self::Manager => Actor::NodegroupManager,
            Self::Estimator => Actor::Estimator,
            Self::ScaleDownPlanner | Self::Drainer => Actor::Evictor,
        }
    }
}

#[derive(
    Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    /// A process began to lead. What it knew is stale until cluster and cloud are read again.
    Started {
        version: Text,
        /// Its [`LOGIC`]. Journals from before that was recorded have 0.
        #[serde(default)]
        logic: u32,
    },
    Configured {
        settings: Arc<Settings>,
        /// How they differ from the journal's last settings, if it has any.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        changes: Vec<Change>,
    },
    /// The configuration file has changed and cannot be used. With no message, it is valid again.
    ConfigRejected {
        message: Option<Text>,
    },
    /// Only time has passed.
    Tick {},
    /// The clock jumped or the process was frozen, so writes in flight get their settling time anew.
    TimeLeapt {},

    PodSeen {
        pod: Arc<Pod>,
    },
    PodGone {
        pod: ObjectKey,
    },
    NodeSeen {
        node: Arc<Node>,
    },
    NodeGone {
        node: NodeName,
    },
    ObjectSeen {
        id: ObjectRef,
        object: Arc<Object>,
    },
    ObjectGone {
        id: ObjectRef,
    },
    RightsSeen {
        rights: Rights,
    },
    /// Every kind has been listed whole, and is being watched.
    ClusterSynced {},
    ClusterLost {
        message: Text,
    },
    /// Changes to a kind that scaling can go on without are not arriving. With no message, they are.
    WatchStalled {
        kind: Kind,
        message: Option<Text>,
    },

    GroupSeen {
        group: Arc<Group>,
    },
    GroupGone {
        group: GroupId,
    },
    GroupUnreadable {
        group: GroupId,
        message: Text,
    },
    /// A group's target, and the machines that differ from the last such event.
    MachinesSeen {
        group: GroupId,
        target: u32,
        changed: Vec<Machine>,
        gone: Vec<MachineId>,
        shortfall: Option<Failure>,
    },
    CloudSeen {
        cloud: CloudInfo,
    },
    CatalogSeen {
        catalog: Arc<[Offering]>,
    },
    NoticeSeen {
        notice: Notice,
    },
    CloudSynced {},
    CloudLost {
        message: Text,
    },

    /// A proposal to buy machines.
    Planned {
        plan: Arc<Plan>,
    },
    /// The CPU and memory that the pods on all nodes request, for the trend.
    RequestsSampled {
        requested: Resources,
    },
    /// It is time to buy for a schedule.
    ScheduleOpened {
        opening: Arc<ScheduleOpening>,
    },
    /// What the pods are like of a workload that a schedule or the forecast may buy for.
    WorkloadLearned {
        workload: WorkloadRef,
        pod: Arc<Pod>,
    },
    WorkloadsForgotten {
        histories: Vec<WorkloadRef>,
        templates: Vec<WorkloadRef>,
    },
    /// The workloads that want another number of pods than at the last count.
    PodsCounted {
        counts: Vec<PodCount>,
    },
    /// A sharp rise, for the forecast to learn from.
    RiseSeen {
        workload: WorkloadRef,
        rise: Rise,
    },
    /// The rises that are expected in the next hour. They replace those that have not opened.
    ForecastsMade {
        forecasts: Vec<Arc<Forecast>>,
    },
    ForecastOpened {
        open: Arc<OpenForecast>,
    },
    /// With no score, there was nothing to buy for, or nobody saw whether the pods came.
    ForecastClosed {
        workload: WorkloadRef,
        at: Timestamp,
        score: Option<Score>,
    },
    /// What all machines cost from now on, and those that wait for forecast pods.
    ForecastMetered {
        bill: Price,
        spend: Price,
    },
    /// The forecast was turned off, and what it had learned is dropped.
    ForecastStopped {},
    /// A proposal to create a group.
    GroupWanted {
        spec: Arc<GroupSpec>,
    },
    /// These pods get no machine, for a reason that differs from the one given before.
    PodsWaiting {
        pods: Vec<ObjectKey>,
        reason: Arc<WaitReason>,
    },
    /// Nothing can be bought for room that the CapacityBuffer lacks. With no reason, that is over.
    BufferShort {
        buffer: ObjectKey,
        reason: Option<Arc<WaitReason>>,
    },
    /// A ProvisioningRequest has reached another stage, or has placed another order.
    RequestAdvanced {
        request: ObjectKey,
        uid: Uid,
        progress: Arc<RequestProgress>,
    },

    /// The node's unneeded clock starts.
    NodeUnneeded {
        node: NodeName,
    },
    /// The node stays, for a reason that differs from the one given before.
    NodeKept {
        node: NodeName,
        reason: KeepReason,
    },
    /// A method leaves these nodes, for a new reason. With none, the last reason no longer holds.
    NodesPassedOver {
        method: DisruptionReason,
        nodes: Vec<NodeName>,
        reason: Option<KeepReason>,
    },
    /// A method looks at no node, for a new reason. With none, it looks again.
    MethodHeld {
        method: DisruptionReason,
        reason: Option<KeepReason>,
    },
    CooldownSet {
        subject: CooldownSubject,
        cooldown: Cooldown,
    },
    /// A proposal to remove nodes, and to reserve room for their pods.
    #[serde(rename = "move_proposed")]
    #[strum(serialize = "move_proposed")]
    DisruptionProposed {
        #[serde(rename = "proposal")]
        disruption: Arc<Disruption>,
    },
    /// What the evictor would propose if it were not in its dry run.
    #[serde(rename = "move_suggested")]
    #[strum(serialize = "move_suggested")]
    DisruptionSuggested {
        #[serde(rename = "proposal")]
        disruption: Arc<Disruption>,
    },
    /// A pass of compaction found nothing new to do.
    CompactionPassed {
        /// Unless something changes, no pass before this time can find more.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        until: Option<Timestamp>,
    },
    /// A pass of steering. New pods are kept off the `avoided` nodes by a soft taint.
    Steered {
        avoided: Vec<NodeName>,
        /// Another pass follows.
        is_active: bool,
    },
    /// The clock of the drain deadline starts for a node that is to be replaced, or is cleared.
    DrainBlocked {
        node: NodeName,
        is_blocked: bool,
    },
    /// The node has been blocked for longer than the drain deadline.
    DrainOverdue {
        node: NodeName,
        due: Due,
        reason: KeepReason,
        since: Timestamp,
    },
    /// A fresh read found nothing on the node that must not be lost.
    NodeDrained {
        node: NodeName,
    },
    DrainAbandoned {
        node: NodeName,
        reason: AbandonReason,
    },

    /// `proposal` is the sequence number of the event that made it.
    #[serde(rename = "claim_granted")]
    #[strum(serialize = "claim_granted")]
    ProposalGranted {
        #[serde(rename = "claim")]
        proposal: Seq,
    },
    #[serde(rename = "claim_refused")]
    #[strum(serialize = "claim_refused")]
    ProposalRefused {
        #[serde(rename = "claim")]
        proposal: Seq,
        reason: Refusal,
    },
    /// The room that a plan or a disruption reserved is free again.
    #[serde(rename = "slot_closed")]
    #[strum(serialize = "slot_closed")]
    ReservationClosed {
        #[serde(rename = "slot")]
        reservation: ReservationId,
        reason: ReservationEnd,
    },
    TemplateLearned {
        group: GroupId,
        template: Arc<Template>,
    },
    /// These pods could not use the node that was bought for them, so its group is not tried for
    /// them until then, or until that node or the group changes.
    GroupBanned {
        group: GroupId,
        node: NodeName,
        pods: Vec<ObjectKey>,
        failure: FilterFailure,
        until: Timestamp,
        /// How often the group has failed them, this time included.
        count: u32,
    },
    /// Only what was learned from its nodes rules the group out for a pod, so one machine is bought
    /// to see whether that still holds.
    GroupRetried {
        group: GroupId,
        /// How many such tries there have been in a row, this one included.
        count: u32,
    },
    /// Machines did not become ready nodes in time, and are no longer waited for.
    ScaleUpTimedOut {
        group: GroupId,
        machines: Vec<MachineId>,
        unnamed: u32,
    },
    /// The Nodes of these machines were deleted, and are no longer expected back. The group is not
    /// to blame.
    MachinesOrphaned {
        group: GroupId,
        machines: Vec<MachineId>,
    },
    /// These machines have no node, and stay: we did not order them, and their group has never had
    /// a node in this cluster.
    MachinesSpared {
        group: GroupId,
        machines: Vec<MachineId>,
    },
    /// Someone else has set the group's target back after a resize of ours.
    ResizeUndone {
        group: GroupId,
        from: u32,
        to: u32,
        by: Option<Text>,
    },
    /// The cloud took a request to remove these machines, and has not acted on it.
    RemovalLapsed {
        group: GroupId,
        machines: Vec<MachineId>,
    },
    /// These groups have not been read since they were written, so the writes get their settling time anew.
    LookOverdue {
        groups: Vec<GroupId>,
    },
    /// The cloud took a request to create the group, and has not shown it in time.
    GroupCreationLapsed {
        name: Text,
    },
    /// The world moved on while the decision in record `cause` was made, so it has no effect.
    Overtaken {
        cause: Seq,
        reason: Overtaking,
    },
    /// Too many nodes are unready: nothing is added or removed.
    Halted {
        unready: Vec<NodeName>,
        nodes: u32,
        percentage_max: f64,
    },
    Resumed {},

    /// On disk before the action is taken. Its sequence number is its id.
    Intent {
        action: Action,
    },
    Outcome {
        intent: Seq,
        action: Action,
        outcome: Outcome,
    },
    /// The cloud has shown a write, or the settling time has passed without its doing so.
    Settled {
        intent: Seq,
        group: GroupId,
        confirmed: bool,
    },

    /// `cause` is the sequence number of the event that showed the failure.
    BackedOff {
        cause: Seq,
        scope: Scope,
        backoff: Backoff,
    },
    /// The scope has not failed for so long that its next backoff starts from the shortest.
    BackoffForgotten {
        scope: Scope,
    },

    /// A record that a newer version wrote. It is never written by this one.
    #[serde(skip)]
    Unknown(Arc<UnknownEvent>),
}

impl Event {
    /// This version's start.
    pub fn started() -> Self {
        Self::Started { version: env!("CARGO_PKG_VERSION").into(), logic: LOGIC }
    }

    /// Settings that follow no others.
    pub fn configured(settings: Arc<Settings>) -> Self {
        Self::Configured { settings, changes: vec![] }
    }

    /// The last part of its NATS subject.
    pub fn name(&self) -> &str {
        match self {
            Self::Unknown(unknown) => &unknown.name,
            _ => self.into(),
        }
    }
}

impl From<Action> for Event {
    fn from(action: Action) -> Self {
        Self::Intent { action }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    pub failure: Failure,
    pub failed_at: Timestamp,
    /// The length of this backoff, which the next one doubles.
    pub delay: Span,
    pub until: Timestamp,
    /// For a server group: how many members its hosts were found to hold.
    pub ceiling: Option<u32>,
}
