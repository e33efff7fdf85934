//! Why things were or were not done. One value feeds the journal, Events, metrics and `why`.

use plimsoll_model::*;
use serde::{Deserialize, Serialize};

use crate::CooldownCause;

macro_rules! reason {
    ($(#[$doc:meta])* $name:ident $variants:tt) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name $variants
    };
}

reason!(
    /// The scheduling rule that keeps a pod off a node.
    FilterFailure {
        Cordoned {},
        Taint { key: Text },
        NodeLabel { key: Text },
        NodeAffinity {},
        Insufficient { resource: Text },
        HostPort { port: u16 },
        PodAffinity { topology_key: Text },
        AntiAffinity { topology_key: Text },
        Spread { topology_key: Text },
        VolumeTopology { key: Text },
        AttachLimit { driver: Text },
        StorageCapacity { class: Text },
        /// Missing, being deleted, waiting to be bound, or held by another pod.
        ClaimUnusable { claim: Text },
        /// Even unused, the node's devices could not meet the pod's ResourceClaims.
        NoDevices { class: Text },
        DevicesTaken { class: Text },
        /// The claim has its devices, or is to get them, on another node.
        DeviceClaimElsewhere { claim: Text },
        /// A claim, its template or a DeviceClass is missing, or cannot be simulated.
        DeviceClaimUnusable { object: Text, problem: Text },
        Unmodelled { what: Text },
    }
);

reason!(
    /// A bound on what may be bought or removed.
    Limit {
        GroupSize { size: u32 },
        PoolSize { pool: Text, size: u32 },
        Nodes { count: u32 },

        Cores { count: u32 },
        Memory { gib: u32 },
        Gpus { kind: Text, count: u32 },
        Quota { resource: Text },
        /// The amount of `cpu` is in millicores.
        CapacityQuota { name: Text, resource: Text, amount: i64 },
        ServerGroup { name: Text, policy: ServerGroupPolicy, members: u32 },
        CreatedGroups { count: u32 },
    }
);

reason!(
    /// Why a group was not used for a pod.
    Exclusion {
        #[serde(rename = "misfit")]
        #[strum(serialize = "misfit")]
        FilterFailure(FilterFailure),
        Limit(Limit),
        BackedOff { scope: Scope, failure: Failure, until: Timestamp },
        NoTemplate {},
        Unreadable { message: Text },
        Unhealthy { unready: u32 },
        /// A machine was bought from it for this pod, and the pod could not use it.
        DidNotHelp {
            spans_zones: bool,
            /// Records of logic 0 have no end.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            until: Option<Timestamp>,
        },
        /// The named key of the policy rules it out.
        Policy { key: Text },
    }
);

reason!(
    /// Why a pending pod gets no machine.
    WaitReason {
        NoGroup { groups: Vec<(GroupId, Exclusion)> },
        /// It fits no node, old or new.
        Unplaceable(FilterFailure),
        FitsExisting {},
        FitsUpcoming {},
        /// It fits once pods that are stopping have gone.
        FitsAfterStops {},
        /// It seems to fit a node, and the scheduler keeps saying otherwise.
        SchedulerRefuses { message: Text },
        AwaitingGroup { name: Text },
        Expendable { cutoff: i32 },
        DaemonSet {},
        OtherScheduler { name: Text },
        /// It is to use the room of this ProvisioningRequest.
        ConsumesRequest { request: Text },
        TooYoung { delay: Span },
        Paused { until: Timestamp },
        /// The named setting turns scale-up off for it.
        Disabled { key: Text },
    }
);

reason!(
    /// The drain rule by which a pod keeps its node.
    Blocker {
        ControllerNotFound {},
        MinReplicasReached { replicas_min: u32 },
        NotReplicated {},
        UnmovableKubeSystemPod {},
        NotSafeToEvictAnnotation {},
        DoNotDisrupt {},
        AwaitingCompletion {},
        LocalStorageRequested { volume: Text },
        NotEnoughPdb { budget: Text },
        Unmodelled { what: Text },
        /// Compaction moves it only in aggressive mode.
        NeedsAggressiveMode {},
        /// Compaction never moves a single replica, Job or StatefulSet with a volume claim.
        HasVolumeClaim {},
        RolloutInProgress {},
        /// Its successor could land on the very node that is being drained.
        ToleratesDrain {},
        /// The Eviction API refuses any pod that more than one budget covers.
        SeveralBudgets { budgets: Vec<Text> },
        LastReadyPod {},
        /// Another pod of its workload is not Ready, so its successor would not start, or not work.
        SiblingNotReady { sibling: Text },
        NamesItsNode {},
    }
);

reason!(
    /// Why a node stays.
    KeepReason {
        NotInGroup {},
        ControlPlane {},
        /// The daemon runs on it.
        OwnNode {},
        Protected { mark: Text },
        /// The named setting turns its removal off.
        Disabled { key: Text },
        Paused { until: Timestamp },
        Unreadable { message: Text },
        RemovalRefused { message: Text },
        Starting {},
        /// Pods are on their way to it.
        Reserved {},
        /// This ProvisioningRequest holds room on it.
        Booked { request: ObjectKey },
        /// A CapacityBuffer needs its room. Where several may, none is named.
        Buffer { buffer: Option<ObjectKey> },
        Busy { threshold_percent: u32 },
        Blocked { pod: ObjectKey, blocker: Blocker },
        /// The PodDisruptionBudget allows a disruption, and a node that goes first has it.
        PdbTaken { budget: Text },
        NoRoom { pod: ObjectKey, #[serde(rename = "misfit")] failure: Option<FilterFailure> },
        AtMinimum(Limit),
        Headroom {},
        /// A schedule asks for its room.
        Schedule {},
        /// Pods are forecast to need its room.
        Forecast {},
        /// Records of logic 0 have no cause.
        #[serde(rename = "resting")]
        #[strum(serialize = "resting")]
        Cooldown {
            until: Timestamp,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            cause: Option<CooldownCause>,
        },
        /// The named setting pauses scale-down after a change of size.
        ScaleDownDelay { key: Text },
        /// It is within `node_grace_period_minutes`.
        TooYoung { until: Timestamp },
        /// Its group is either empty or at its maximum.
        SoldWhole {},
        /// A commitment pays for it, so removing it would save nothing, or less than another node.
        Committed {},
        /// What its removal or replacement would save does not pay for its evictions.
        NotWorthEvictions {},
        /// As many nodes are being disrupted as may be at once.
        DisruptionBudget { nodes: u32 },
        /// It may be disrupted only in a maintenance window, and the next opens then.
        OutsideWindow { opens: Timestamp },
        /// Another node is replaced first.
        Queued {},
        /// The platform is itself replacing its group's machines.
        PlatformRolling { by: Text },
        /// The first machine of its group's new revision is on its way.
        RevisionOnTrial {},
        /// A machine of its group's new revision did not become a ready node.
        RevisionFailed { until: Timestamp },
        /// It can go only once its own group has one more machine, or no other group will do.
        GroupCannotGrow { exclusion: Box<Exclusion> },
        /// So many nodes are sick, in this group or in all, that the cause is unlikely to be theirs.
        TooManyUnhealthy { group: Option<GroupId>, unhealthy: u32, nodes: u32 },
        /// Consolidation is moving pods, or waits to.
        Consolidating {},
        /// Another disruption saves more, or disturbs less.
        BetterChoice {},
        /// No machine that can be bought now takes the pod.
        NoReplacement { pod: ObjectKey },
        NoSaving { percent: u32 },
        /// Its replacement would be of its own size, and cost no less.
        LikeForLike {},
        /// A machine that was bought for the pod is still booting, so another would be one too many.
        MachineOnItsWay { pod: ObjectKey },
        /// These pods missed their planned places before, and this plan could be missed too.
        MissedBefore {},
        /// This expendable pod waits, and would take a replacement and keep it.
        Contested { pod: ObjectKey },
        /// All the replicas of the pod's workload would be left on one node.
        SingleNode { pod: ObjectKey },
        /// The pod's workload would be left in fewer zones than it asks for.
        FewerZones { pod: ObjectKey },
    }
);

reason!(
    /// Why a node is to be replaced.
    Due {
        Retired {},
        Unhealthy { condition: Text, status: Text, since: Timestamp },
        Drifted { revision: Text },
        DaemonSet { pod: ObjectKey },
        Expired { max_age: Span },
    }
);

reason!(
    /// Why a drain was given up and its taint lifted.
    AbandonReason {
        Blocked { pod: ObjectKey, blocker: Blocker },
        /// A fresh read found a pod that the move had no room for.
        PodArrived { pod: ObjectKey },
        Protected { mark: Text },
        /// Someone else lifted the taint.
        TaintLost {},
        EvictionRefused { pod: ObjectKey, message: Text },
        PodLingered { pod: ObjectKey },
        /// The room that its pods were to go to did not come, or went.
        RoomLost {},
        /// Pods that were moved before did not end up where the plan needs them.
        PlanMissed { pod: ObjectKey },
        SuccessorsNotReady { owner: ObjectKey },
        /// No machine can be removed while the cloud cannot be read.
        CloudLost {},
        CallFailed { message: Text },
        AtMinimum(Limit),
        Paused {},
        /// What it was to be replaced for no longer holds.
        NoLongerDue {},
        /// Scale-down was turned off, or has halted.
        Stopped {},
        #[serde(rename = "shadowed")]
        #[strum(serialize = "shadowed")]
        DryRun {},
    }
);

reason!(
    /// What happened between a decider's reading the state and its decision's being folded.
    Overtaking {
        /// The machine to remove has a node that is not drained, or no longer is.
        NotDrained { node: NodeName },
        /// The drain to give up had got as far as the removal.
        RemovalUnderWay { node: NodeName },
        /// The template was learned from nodes of an earlier definition.
        GroupRedefined { group: GroupId },
    }
);

reason!(
    /// Why the nodegroup manager turned a proposal down.
    Refusal {
        Group { group: GroupId, exclusion: Box<Exclusion> },
        Limit(Limit),
        /// The node is gone, claimed by another, or no longer has the room.
        NodeTaken { node: NodeName },
        GroupGone { group: GroupId },
        /// The pods that a machine was for no longer need it.
        Overtaken {},
        Stopped {},
    }
);

reason!(
    /// Why room is no longer set aside.
    ReservationEnd {
        /// Every pod has a node, or is gone.
        Filled {},
        /// Its machine will not come, or has gone.
        NoMachine {},
        /// The node is ready, and these pods cannot use it.
        DidNotHelp { pods: Vec<ObjectKey> },
        /// What is left is up to the scheduler.
        Expired {},
    }
);

impl KeepReason {
    /// Whether only PodDisruptionBudgets stand in the way.
    pub fn is_pdb(&self) -> bool {
        use crate::Blocker::{NotEnoughPdb, SeveralBudgets};
        matches!(
            self,
            Self::PdbTaken { .. }
                | Self::Blocked { blocker: NotEnoughPdb { .. } | SeveralBudgets { .. }, .. }
        )
    }
}
