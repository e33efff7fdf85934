//! Why things were or were not done.

use std::fmt::{self, Display, Formatter};

use super::counted;
use crate::*;

/// A pod's reason has to fit in a line of `status` and in a Kubernetes Event. `why` has them all.
const MISSES_NAMED: usize = 3;

impl Display for FilterFailure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordoned {} => write!(f, "the node is cordoned"),
            Self::Taint { key } => write!(f, "the pod does not tolerate the taint {key}"),
            Self::NodeLabel { key } => write!(f, "the label {key} is missing or has another value"),
            Self::NodeAffinity {} => write!(f, "no term of the pod's node affinity matches"),
            Self::Insufficient { resource } => write!(f, "not enough {resource}"),
            Self::HostPort { port } => write!(f, "host port {port} is taken"),
            Self::PodAffinity { topology_key } => {
                write!(f, "pod affinity on {topology_key} is not met")
            }
            Self::AntiAffinity { topology_key } => {
                write!(f, "anti-affinity on {topology_key} forbids it")
            }
            Self::Spread { topology_key } => write!(f, "the spread over {topology_key} forbids it"),
            Self::VolumeTopology { key } => {
                write!(f, "a volume of the pod needs another {key}")
            }
            Self::AttachLimit { driver } => write!(f, "no more {driver} volumes can be attached"),
            Self::StorageCapacity { class } => write!(f, "not enough storage of class {class}"),
            Self::ClaimUnusable { claim } => {
                write!(f, "claim {claim} is missing, unbound or in use")
            }
            Self::NoDevices { class } => {
                write!(f, "too few devices of class {class} meet the pod's claims")
            }
            Self::DevicesTaken { class } => write!(f, "the devices of class {class} are in use"),
            Self::DeviceClaimElsewhere { claim } => {
                write!(f, "ResourceClaim {claim} is tied to another node's devices")
            }
            Self::DeviceClaimUnusable { object, problem } => write!(f, "{object} {problem}"),
            Self::Unmodelled { what } => write!(f, "Plimsoll cannot simulate the pod ({what})"),
        }
    }
}

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::GroupSize { size } => {
                write!(f, "the group's bound of {size} machine{}", plural(*size))
            }
            Self::PoolSize { pool, size } => {
                write!(f, "pool {pool}'s bound of {size} machine{}", plural(*size))
            }
            Self::Nodes { count } => {
                write!(f, "the cluster's limit of {count} node{}", plural(*count))
            }

            Self::Cores { count } => {
                write!(f, "the cluster's limit of {count} core{}", plural(*count))
            }
            Self::Memory { gib } => write!(f, "the cluster's limit of {gib} GiB"),
            Self::Gpus { kind, count } => {
                write!(f, "the cluster's limit of {count} {kind} GPU{}", plural(*count))
            }
            Self::Quota { resource } => write!(f, "the project's quota of {resource}"),
            Self::CapacityQuota { name, resource, amount } => {
                let amount = plimsoll_model::quantity_of(resource, *amount);
                write!(f, "CapacityQuota {name}'s limit of {amount} {resource}")
            }
            Self::ServerGroup { name, policy, members } => {
                let s = plural(*members);
                write!(f, "the ceiling of {members} member{s} in server group {name} ({policy})")
            }
            Self::CreatedGroups { count } => {
                write!(f, "the limit of {count} created group{}", plural(*count))
            }
        }
    }
}

impl Display for Exclusion {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::FilterFailure(failure) => failure.fmt(f),
            Self::Limit(limit) => write!(f, "it would pass {limit}"),
            Self::BackedOff { scope, failure, until } => {
                write!(f, "{scope} is backed off until {until} ({failure})")
            }
            Self::NoTemplate {} => write!(f, "it has no template and has never had a ready node"),
            Self::Unreadable { message } => write!(f, "it cannot be read: {message}"),
            Self::Unhealthy { unready: 1 } => write!(f, "1 of its nodes is unready"),
            Self::Unhealthy { unready } => write!(f, "{unready} of its nodes are unready"),
            Self::DidNotHelp { spans_zones, until } => {
                f.write_str(if *spans_zones {
                    "it spans zones and cannot be steered to the one that the pod needs"
                } else {
                    "the pod could not use the machine that was bought from it"
                })?;
                until.map_or(Ok(()), |until| write!(f, ", so it is not tried until {until}"))
            }
            Self::Policy { key } => write!(f, "policy.{key} rules it out"),
        }
    }
}

impl Display for WaitReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoGroup { groups } if groups.is_empty() => write!(f, "there is no node group"),
            Self::NoGroup { groups } => {
                write!(f, "no group can take it")?;
                for (group, why) in self.misses().into_iter().take(MISSES_NAMED) {
                    write!(f, "; {group}: {why}")?;
                }
                match groups.len().saturating_sub(MISSES_NAMED) {
                    0 => Ok(()),
                    more => write!(f, "; and {}", counted(more, "more group")),
                }
            }
            Self::Unplaceable(failure) => failure.fmt(f),
            Self::FitsExisting {} => write!(f, "it fits a node that the cluster already has"),
            Self::FitsUpcoming {} => write!(f, "it fits a machine that is on its way"),
            Self::FitsAfterStops {} => write!(f, "it fits the room that stopping pods will free"),
            Self::SchedulerRefuses { message } => {
                write!(f, "it seems to fit a node, but the scheduler keeps refusing it: {message}")
            }
            Self::AwaitingGroup { name } => write!(f, "group {name} is being created for it"),
            Self::Expendable { cutoff } => {
                write!(f, "its priority is below the cutoff of {cutoff}")
            }
            Self::DaemonSet {} => {
                write!(f, "it is a DaemonSet's pod, which a new node would not help")
            }
            Self::OtherScheduler { name } => {
                write!(f, "its scheduler, {name}, is not an allowed one")
            }
            Self::ConsumesRequest { request } => {
                write!(f, "it is to use the room of ProvisioningRequest {request}, and buys none")
            }
            Self::TooYoung { delay } => {
                write!(f, "it is younger than the scale-up delay of {delay}")
            }
            Self::Paused { until } => write!(f, "scaling is paused {}", until_resumed(*until)),
            Self::Disabled { key } => write!(f, "{key} turns scale-up off for it"),
        }
    }
}

impl Display for Blocker {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::ControllerNotFound {} => write!(f, "has a controller that no longer exists"),
            Self::MinReplicasReached { replicas_min } => {
                write!(f, "has fewer than {replicas_min} replica{}", plural(*replicas_min))
            }
            Self::NotReplicated {} => write!(f, "has no controller that is known to recreate it"),
            Self::UnmovableKubeSystemPod {} => {
                write!(f, "is in kube-system with no disruption budget")
            }
            Self::NotSafeToEvictAnnotation {} => write!(f, "is marked safe-to-evict=false"),
            Self::DoNotDisrupt {} => write!(f, "is marked do-not-disrupt or removal-disabled"),
            Self::AwaitingCompletion {} => write!(f, "is to run to completion"),
            Self::LocalStorageRequested { volume } => {
                write!(f, "keeps data in the local volume {volume}")
            }
            Self::NotEnoughPdb { budget } => {
                write!(f, "is under budget {budget}, which allows no disruption")
            }
            Self::Unmodelled { what } => write!(f, "cannot be simulated ({what})"),
            Self::NeedsAggressiveMode {} => {
                write!(f, "is a single replica, a Job's or a StatefulSet's")
            }
            Self::HasVolumeClaim {} => write!(f, "has a volume claim and no replica to stand in"),
            Self::RolloutInProgress {} => write!(f, "is part of a rollout or a change of scale"),
            Self::ToleratesDrain {} => {
                write!(
                    f,
                    "tolerates the drain's taint, so its successor could land on the same node"
                )
            }
            Self::SeveralBudgets { budgets } => {
                write!(f, "cannot be evicted, as it is under budgets {}", budgets.join(" and "))
            }
            Self::SiblingNotReady { sibling } => {
                write!(f, "may get no working successor while {sibling} is not Ready")
            }
            Self::NamesItsNode {} => write!(f, "would come back, as its template names the node"),
            Self::LastReadyPod {} => write!(f, "is the last Ready pod of its workload"),
        }
    }
}

impl Blocker {
    /// What would let the node go.
    pub fn remedy(&self) -> String {
        const PREFIX: &str = "cluster-autoscaler.kubernetes.io";
        match self {
            Self::ControllerNotFound {} => "Delete the pod, or recreate its controller.".into(),
            Self::MinReplicasReached { .. } => "Add replicas, or lower --min-replica-count.".into(),
            Self::NotReplicated {} => {
                format!("Run it under a controller, or annotate it {PREFIX}/safe-to-evict=true.")
            }
            Self::UnmovableKubeSystemPod {} => "Give it a PodDisruptionBudget.".into(),
            Self::NotSafeToEvictAnnotation {} | Self::DoNotDisrupt {} => {
                "Remove the mark once the pod may be moved.".into()
            }
            Self::AwaitingCompletion {} | Self::RolloutInProgress {} => {
                "Wait for it to finish.".into()
            }
            Self::LocalStorageRequested { volume } => {
                format!(
                    "If that data may be lost, annotate it {PREFIX}/safe-to-evict-local-volumes={volume}."
                )
            }
            Self::NotEnoughPdb { budget } => format!("Add a replica, or loosen budget {budget}."),
            Self::Unmodelled { .. } | Self::HasVolumeClaim {} => "Drain the node by hand.".into(),
            Self::ToleratesDrain {} => {
                "Give its tolerations keys, in place of one that matches every taint.".into()
            }
            Self::SeveralBudgets { .. } => "Leave it under one budget.".into(),
            Self::SiblingNotReady { sibling } => format!("Find out why {sibling} is not Ready."),
            Self::NamesItsNode {} => {
                "Replace nodeName in its template with a node selector.".into()
            }
            Self::LastReadyPod {} => "Find out why the other replicas are not Ready.".into(),
            Self::NeedsAggressiveMode {} => {
                "Add a replica, or set policy.node_downscaler.evictor.aggressive_mode.".into()
            }
        }
    }
}

impl Display for KeepReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotInGroup {} => write!(f, "it is in no group that Plimsoll scales"),
            Self::ControlPlane {} => write!(f, "it is part of the control plane"),
            Self::OwnNode {} => write!(f, "Plimsoll runs on it"),
            Self::Protected { mark } => write!(f, "it is marked {mark}"),
            Self::Disabled { key } => write!(f, "{key} turns its removal off"),
            Self::Unreadable { message } => write!(f, "it or its group cannot be read: {message}"),
            Self::Paused { until } => write!(f, "scale-down is paused {}", until_resumed(*until)),
            Self::RemovalRefused { message } => message.fmt(f),
            Self::Starting {} => write!(f, "it is still starting"),
            Self::Reserved {} => write!(f, "pods are on their way to it"),
            Self::Busy { threshold_percent } => {
                write!(f, "more than {threshold_percent}% of it is requested")
            }
            Self::Blocked { pod, blocker } => write!(f, "pod {pod} {blocker}"),
            Self::PdbTaken { budget } => {
                write!(f, "a node that goes first has taken what budget {budget} allows")
            }
            Self::NoRoom { pod, failure: None } => {
                write!(f, "pod {pod} has no other node to go to")
            }
            Self::NoRoom { pod, failure: Some(failure) } => {
                write!(f, "pod {pod} fits no other node: {failure}")
            }
            Self::Booked { request } => write!(f, "ProvisioningRequest {request} holds room on it"),
            Self::Buffer { buffer: Some(buffer) } => {
                write!(f, "CapacityBuffer {buffer} would lack room without it")
            }
            Self::Buffer { buffer: None } => {
                write!(f, "a CapacityBuffer would lack room without it")
            }
            Self::AtMinimum(limit) => write!(f, "removing it would go below {limit}"),
            Self::Headroom {} => write!(f, "it is part of the headroom"),
            Self::Schedule {} => write!(f, "a schedule asks for its room"),
            Self::Forecast {} => write!(f, "pods are forecast to need its room"),
            Self::Cooldown { until, cause: None } => {
                write!(f, "a move did not work out, and it is left alone until {until}")
            }
            Self::Cooldown { cause: Some(CooldownCause::DryRun), .. } => {
                write!(f, "this is a dry run, or it would have been removed")
            }
            Self::Cooldown { until, cause: Some(cause) } => {
                write!(f, "{cause}, and a cooldown lasts until {until}")
            }
            Self::ScaleDownDelay { key } => write!(f, "{key} has yet to pass"),
            Self::TooYoung { until } => write!(f, "it is in its grace period until {until}"),
            Self::NotWorthEvictions {} => {
                write!(f, "the saving would not pay for evicting its pods")
            }
            Self::Committed {} => write!(f, "a commitment pays for it, so other nodes go first"),
            Self::SoldWhole {} => write!(f, "its group can only be given back whole"),
            Self::DisruptionBudget { nodes: 0 } => {
                write!(f, "a disruption budget allows no drain now")
            }
            Self::DisruptionBudget { nodes } => {
                write!(f, "the limit of {nodes} on nodes disrupted at once is reached")
            }
            Self::OutsideWindow { opens } => write!(f, "its maintenance window opens at {opens}"),
            Self::Queued {} => write!(f, "other nodes are replaced first"),
            Self::PlatformRolling { by } => {
                write!(f, "the platform is replacing its group's machines itself ({by})")
            }
            Self::RevisionOnTrial {} => {
                write!(f, "the first machine of its group's new revision has yet to be Ready")
            }
            Self::RevisionFailed { until } => write!(
                f,
                "a machine of its group's new revision did not become Ready, so no other is tried until {until}"
            ),
            Self::GroupCannotGrow { exclusion } => {
                write!(f, "its group cannot add a machine in its place: {exclusion}")
            }
            Self::TooManyUnhealthy { group, unhealthy, nodes } => {
                let whole = group.as_ref().map_or("the cluster".into(), |id| format!("group {id}"));
                write!(f, "{unhealthy} of the {nodes} nodes of {whole} are sick, so repair stops")
            }
            Self::Consolidating {} => write!(f, "consolidation goes first"),
            Self::BetterChoice {} => write!(f, "other nodes were the better choice"),
            Self::MachineOnItsWay { pod } => {
                write!(f, "a machine that was bought for pod {pod} is still on its way")
            }
            Self::Contested { pod } => {
                write!(f, "the waiting pod {pod} would take its replacement, and not be preempted")
            }
            Self::MissedBefore {} => write!(
                f,
                "its pods missed their planned places before, and no one node is sure to take them all"
            ),
            Self::SingleNode { pod } => {
                write!(f, "pod {pod} and all its replicas would be left on one node")
            }
            Self::FewerZones { pod } => {
                write!(
                    f,
                    "pod {pod} and its replicas would be left in fewer zones than they ask for"
                )
            }
            Self::NoReplacement { pod } => write!(f, "no machine can be bought for pod {pod}"),
            Self::NoSaving { percent } => {
                write!(
                    f,
                    "no set of machines was found that holds its pods for over {percent}% less"
                )
            }
            Self::LikeForLike {} => {
                write!(f, "it would only be swapped for machines of its own size")
            }
        }
    }
}

impl Display for Due {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retired {} => write!(f, "it is marked {RETIRE_ANNOTATION}"),
            Self::Unhealthy { condition, status, since } => {
                write!(f, "it has had {condition}={status} since {since}")
            }
            Self::Drifted { revision } => {
                write!(f, "it was launched from {revision}, which its group no longer launches")
            }
            Self::DaemonSet { pod } => write!(f, "it has no room for the DaemonSet's pod {pod}"),
            Self::Expired { max_age } => write!(f, "it is older than {max_age}"),
        }
    }
}

impl Display for CooldownCause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DrainFailed => "a drain was given up",
            Self::DryRun => "it would have been removed, but this is a dry run",
            Self::PlanMissed => "pods did not end up where a move planned them",
            Self::ReceivedPods => "pods were moved to it lately",
            Self::WorkloadChanged => "one of its workloads has just changed",
            Self::WorkloadsRescaling => "many workloads are being rescaled",
        })
    }
}

impl Display for CooldownSubject {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => write!(f, "the cluster"),
            Self::Group(group) => write!(f, "group {group}"),
            Self::Node(node) => write!(f, "node {node}"),
            Self::Owner(owner) => write!(f, "{} {}", owner.kind, owner.key),
        }
    }
}

impl Display for Overtaking {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotDrained { node } => write!(f, "node {node} is not drained"),
            Self::RemovalUnderWay { node } => write!(f, "node {node} is already being removed"),
            Self::GroupRedefined { group } => write!(f, "group {group} has been redefined"),
        }
    }
}

impl Display for AbandonReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked { pod, blocker } => write!(f, "pod {pod} {blocker}"),
            Self::PodArrived { pod } => write!(f, "pod {pod} arrived after the move was planned"),
            Self::Protected { mark } => write!(f, "it is marked {mark}"),
            Self::TaintLost {} => write!(f, "someone lifted its taint"),
            Self::EvictionRefused { pod, message } => {
                write!(f, "pod {pod} could not be evicted: {message}")
            }
            Self::PodLingered { pod } => write!(f, "pod {pod} did not leave in time"),
            Self::RoomLost {} => write!(f, "the room for its pods did not come, or went"),
            Self::PlanMissed { pod } => {
                write!(f, "pod {pod} did not find the place that was planned")
            }
            Self::SuccessorsNotReady { owner } => {
                write!(f, "the new pods of {owner} did not become Ready in time")
            }
            Self::CloudLost {} => write!(f, "the cloud cannot be read"),
            Self::CallFailed { message } => write!(f, "a call failed: {message}"),
            Self::AtMinimum(limit) => write!(f, "removing it would go below {limit}"),
            Self::Paused {} => write!(f, "scale-down is paused"),
            Self::NoLongerDue {} => write!(f, "it is no longer to be replaced"),
            Self::Stopped {} => write!(f, "scale-down is off or halted, or its window has closed"),
            Self::DryRun {} => write!(f, "this is a dry run"),
        }
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group { group, exclusion } => write!(f, "{group}: {exclusion}"),
            Self::Limit(limit) => write!(f, "it would pass {limit}"),
            Self::NodeTaken { node } => write!(f, "node {node} is gone or spoken for"),
            Self::GroupGone { group } => write!(f, "group {group} is gone"),
            Self::Overtaken {} => write!(f, "its pods no longer wait"),
            Self::Stopped {} => write!(f, "scaling has stopped"),
        }
    }
}

fn plural(count: u32) -> &'static str {
    if count == 1 { "" } else { "s" }
}
